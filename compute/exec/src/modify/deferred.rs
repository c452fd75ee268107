//! The checks and triggers that wait for the commit, and SET CONSTRAINTS.

use std::cell::{Cell, RefCell};

use tarn_sql::ast::ConstraintsSetStmt;
use tarn_sql::catalog::{Name, Timing};
use tarn_types::{Oid, Result};

use super::events::{Changes, Event};
use super::foreign_key::Statements;
use crate::context::{Context, check};
use crate::session::{Session, Severity};

#[derive(Default)]
pub struct Deferred {
    /// Each with the round in which it ran, once it has. A rollback to before that round makes it due again.
    events: RefCell<Vec<(Event, Option<u64>)>>,
    rounds: Cell<u64>,
    /// What SET CONSTRAINTS has said, in order: a constraint or `None` for all, and whether it is deferred.
    modes: RefCell<Vec<(Option<Oid>, bool)>>,
    pub(super) statements: Statements,
}

#[derive(Clone, Copy, Default)]
pub struct DeferredMark {
    events: usize,
    rounds: u64,
    modes: usize,
}

impl Deferred {
    pub fn mark(&self) -> DeferredMark {
        DeferredMark { events: self.events.borrow().len(), rounds: self.rounds.get(), modes: self.modes.borrow().len() }
    }

    pub fn roll_back(&self, mark: DeferredMark) {
        let mut events = self.events.borrow_mut();
        events.truncate(mark.events);
        if self.rounds.get() > mark.rounds {
            events.iter_mut().for_each(|(_, round)| *round = round.filter(|round| *round <= mark.rounds));
        }
        self.modes.borrow_mut().truncate(mark.modes);
    }

    pub fn clear(&self) {
        self.events.take();
        self.modes.take();
    }

    pub fn has_pending(&self, table: Oid) -> bool {
        self.events.borrow().iter().any(|(event, round)| event.table == table && round.is_none())
    }

    /// Whether a foreign key's own statement is being planned, which must see every row.
    pub fn is_enforcing_key(&self) -> bool {
        self.statements.is_planning.get()
    }

    fn is_deferred(&self, cx: &Context, event: &Event) -> bool {
        // A partition's copy of a constraint follows the original.
        let parent = |cause: &Oid| {
            let table = cx.catalog.holder(*cause)?.as_relation()?;
            let of_constraint = table
                .constraints
                .iter()
                .find(|constraint| constraint.oid == *cause)
                .and_then(|constraint| constraint.parent);
            of_constraint.or_else(|| table.triggers.iter().find(|trigger| trigger.oid == *cause)?.parent)
        };
        let concerns = |named: Option<Oid>| {
            named.is_none_or(|named| std::iter::successors(Some(event.cause), parent).any(|cause| cause == named))
        };
        event.timing.deferrable
            && self
                .modes
                .borrow()
                .iter()
                .rfind(|mode| concerns(mode.0))
                .map_or(event.timing.initially_deferred, |mode| mode.1)
    }

    /// Keeps the event if it is deferred, and otherwise gives it back.
    pub(super) fn unless_deferred(&self, cx: &Context, event: Event) -> Result<Option<Event>> {
        if !self.is_deferred(cx, &event) {
            return Ok(Some(event));
        }
        cx.session.refuse_if_restricted("fire deferred trigger")?;
        self.events.borrow_mut().push((event, None));
        Ok(None)
    }

    fn run_due(&self, session: &Session, is_commit: bool) -> Result<()> {
        let round = self.rounds.get() + 1;
        self.rounds.set(round);
        for index in 0.. {
            check()?;
            let Some((event, ran)) = self.events.borrow().get(index).cloned() else { break };
            let cx = Context::new(session)?;
            if ran.is_none() && (is_commit || !self.is_deferred(&cx, &event)) {
                self.events.borrow_mut()[index].1 = Some(round);
                let mut changes = Changes::default();
                changes.run(&cx, &event)?;
                changes.settle(&cx)?;
            }
        }
        Ok(())
    }
}

pub fn run_deferred(session: &Session) -> Result<()> {
    let deferred = &session.state().deferred;
    if deferred.events.borrow().is_empty() { Ok(()) } else { deferred.run_due(session, true) }
}

pub fn set_constraints(session: &Session, statement: &ConstraintsSetStmt) -> Result<()> {
    if !session.in_transaction_block() {
        session.notice(
            Severity::Warning,
            err!(NO_ACTIVE_SQL_TRANSACTION, "SET CONSTRAINTS can only be used in transaction blocks"),
        );
    }
    let (cx, deferred) = (Context::new(session)?, &session.state().deferred);
    let mut named = if statement.constraints.is_empty() { vec![None] } else { Vec::new() };
    for range in nodes!(RangeVar, statement.constraints) {
        let name = Name::from_range(&cx, range)?;
        let found = name
            .schemas(&cx)?
            .into_iter()
            .map(|schema| constraints_named(&cx, schema, name.name))
            .find(|found| !found.is_empty());
        for (oid, timing) in
            found.ok_or_else(|| err!(UNDEFINED_OBJECT, "constraint \"{}\" does not exist", name.name))?
        {
            if statement.deferred && !timing.deferrable {
                bail!(WRONG_OBJECT_TYPE, "constraint \"{}\" is not deferrable", name.name);
            }
            named.push(Some(oid));
        }
    }
    deferred.modes.borrow_mut().extend(named.into_iter().map(|named| (named, statement.deferred)));
    if statement.deferred { Ok(()) } else { deferred.run_due(session, false) }
}

fn constraints_named(cx: &Context, schema: Oid, name: &str) -> Vec<(Oid, Timing)> {
    let mut found = Vec::new();
    for table in cx.catalog.relations().filter(|table| table.schema == schema) {
        found.extend(table.constraint_named(name).map(|constraint| (constraint.oid, constraint.timing)));
        found.extend(
            table
                .triggers
                .iter()
                .filter(|trigger| trigger.name == name)
                .filter_map(|trigger| Some((trigger.oid, trigger.constraint?))),
        );
    }
    found
}
