//! The simple query protocol: a string of statements, which share a transaction unless they say otherwise.
//!
//! A short statement that comes again is not parsed or planned again, even if its literals differ.

use std::rc::Rc;

use tarn_sql::ast::NodeEnum;
use tarn_types::{Result, Type, Value, oid, sqlstate};

use super::calls::Tracking;
use super::literals::{self, Literals};
use super::output::Destination;
use super::statement::{Cached, MAX_CACHED_BYTES, Statement};
use super::transaction::Block;
use super::{RowLayout, Session, own_statements, unlocated};
use crate::context::check;
use crate::execution::Execution;
use crate::prepare::{self, Prepared};
use crate::utility::Done;

/// How often a statement or a shape comes before its plan is kept.
const SIGHTINGS_BEFORE_CACHING: u8 = 2;
/// A plan that costs more is made anew for each set of literals: knowing them may give a better one, and planning is a
/// small part of its time.
const MAX_SHARED_PLAN_COST: f64 = 1000.0;

impl Session {
    pub fn simple_query(&self, sql: &str) -> Result<()> {
        self.start_request(sql);
        self.statements.unnamed.take();
        self.portals.remove("");
        self.run_text(sql).map_err(|error| self.failure(error, sql))
    }

    fn run_text(&self, sql: &str) -> Result<()> {
        check()?;
        if sql.len() <= MAX_CACHED_BYTES && self.block() != Block::Failed {
            let mut key = self.statements.key.take();
            let outcome = self.run_cached(sql, &mut key);
            self.statements.key.set(key);
            if let Some(done) = outcome? {
                return self.complete_last(&done);
            }
        }
        let statements = own_statements::parse(sql)?;
        let count = statements.len();
        if count == 0 {
            self.sync()?;
            self.client.empty_query();
        }
        for (index, statement) in statements.into_iter().enumerate() {
            if count > 1 && self.block() == Block::None {
                self.transactions.block.set(Block::Implicit);
            }
            let node = Rc::new(statement.node);
            let done = self.run_parsed(node.clone(), sql)?;
            self.end_call(Some(&node), &Tracking::default(), &sql[statement.span], done.rows);
            if index + 1 == count {
                return self.complete_last(&done);
            }
            self.complete(&done.tag, done.rows)?;
            self.start_call();
            self.start_timer();
        }
        Ok(())
    }

    /// The client hears of the last statement's success only once its implicit transaction has committed.
    fn complete_last(&self, done: &Done) -> Result<()> {
        self.sync()?;
        self.complete(&done.tag, done.rows)
    }

    fn run_parsed(&self, node: Rc<NodeEnum>, sql: &str) -> Result<Done> {
        self.check_accepts(&node)?;
        self.count_statement(Some(&node))?;
        if !prepare::is_plannable(&node) {
            return self.run_command(&node, sql, &[], &mut announced());
        }
        self.run_prepared(&Prepared::without_parameters(self, node)?)
    }

    fn run_prepared(&self, prepared: &Prepared) -> Result<Done> {
        let (cx, plan) = prepared.ready(self)?;
        announced().send_all(&cx, Execution::start(&cx, plan, Vec::new())?)
    }

    /// `None` if nothing has run, and the statement must go the long way.
    fn run_cached(&self, sql: &str, key: &mut String) -> Result<Option<Done>> {
        let literals = literals::lift(sql, key).unwrap_or_else(|| {
            key.clear();
            key.push_str(sql);
            Literals::new()
        });
        let text_bytes = key.len();
        key.push('\0');
        key.extend(literals.iter().filter_map(|literal| char::from_u32(literal.type_oid)));
        let Some(statement) = self.cached_statement(key, text_bytes, &literals)? else { return Ok(None) };
        let done = self.run_kept(&statement, sql, key, &literals)?;
        Ok(done.inspect(|done| self.end_call(statement.node.as_deref(), &statement.tracking, sql, done.rows)))
    }

    fn run_kept(&self, statement: &Statement, sql: &str, key: &str, literals: &Literals) -> Result<Option<Done>> {
        self.count_statement(statement.node.as_deref())?;
        let Some(planned) = &statement.planned else {
            let node = statement.node.as_ref().expect("only commands are cached");
            return self.run_command(node, sql, &[], &mut announced()).map(Some);
        };
        if literals.is_empty() {
            return self.run_prepared(&planned.prepared).map(Some);
        }
        let (cx, plan) = planned.prepared.ready(self).map_err(unlocated)?;
        if plan.root.cost > MAX_SHARED_PLAN_COST {
            self.statements.remember(key, Cached::Unliftable(self.stamp()?));
            return Ok(None);
        }
        let typed = literals.iter().zip(&statement.parameter_types);
        let values = typed.map(|(literal, oid)| tarn_types::input(&literal.text(sql), Type::of(*oid), &cx));
        // The long way reports a bad literal with its position.
        let Some(values) = unless_interrupted(values.collect::<Result<Vec<Value>>>())? else { return Ok(None) };
        let execution = Execution::start(&cx, plan, values).map_err(unlocated)?;
        announced().send_all(&cx, execution).map(Some).map_err(unlocated)
    }

    /// The first `text_bytes` of the key are the statement.
    fn cached_statement(&self, key: &str, text_bytes: usize, literals: &Literals) -> Result<Option<Rc<Statement>>> {
        let seen = |count| {
            self.statements.remember(key, Cached::Seen(count));
            Ok(None)
        };
        let node = match self.statements.cached(key) {
            None => return seen(1),
            Some(Cached::Seen(count)) if count < SIGHTINGS_BEFORE_CACHING => return seen(count + 1),
            // Only the types of parameters can go stale: a plan looks after itself.
            Some(Cached::Ready(statement, stamp)) if literals.is_empty() || stamp == self.stamp()? => {
                return Ok(Some(statement));
            }
            Some(Cached::Unliftable(stamp)) if stamp == self.stamp()? => return Ok(None),
            Some(Cached::Ready(statement, _)) => statement.node.clone(),
            Some(_) => match unless_interrupted(own_statements::parse(&key[..text_bytes]))? {
                Some(mut statements) if statements.len() == 1 => {
                    statements.pop().map(|statement| Rc::new(statement.node))
                }
                _ => None,
            },
        };
        let (stamp, declared) = (self.stamp()?, literals.iter().map(|literal| literal.type_oid).collect::<Vec<_>>());
        let statement = match node.filter(|node| literals.is_empty() || prepare::is_plannable(node)) {
            None => None,
            node => unless_interrupted(self.statement(
                Default::default(),
                node,
                (!declared.is_empty()).then_some(&declared),
            ))?,
        };
        // How an interval's text is read depends on the modifier, which a parameter does not carry.
        let statement = statement.filter(|statement| !statement.parameter_types.contains(&oid::INTERVAL)).map(Rc::new);
        self.statements
            .remember(key, statement.clone().map_or(Cached::Unliftable(stamp), |ready| Cached::Ready(ready, stamp)));
        Ok(statement)
    }
}

fn announced() -> Destination<'static> {
    Destination::Announced(RowLayout::new())
}

/// Forgets an error that the long way would meet again. A cancel is reported only once, so it is not one of them.
fn unless_interrupted<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.state.matches(sqlstate::OPERATOR_INTERVENTION) => Err(unlocated(error)),
        outcome => Ok(outcome.ok()),
    }
}
