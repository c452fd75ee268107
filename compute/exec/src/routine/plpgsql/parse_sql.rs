//! Cuts expressions and statements of SQL out of a body, and reads the places that their results go to.

use std::rc::Rc;

use tarn_sql::parser::Grammar;
use tarn_types::Result;

use super::parse::Parser;
use super::tree::{Action, Destination, Query, Source, Step, Target};
use crate::lexer::Kind;
use crate::parsing::parse_as;
use crate::prepare::{self, Prepared};

impl<'a> Parser<'a> {
    /// The text up to one of `ends` that is outside all brackets. It must not be empty.
    pub(super) fn text_until(&mut self, ends: &[&str]) -> Result<&'a str> {
        let (start, mut depth) = (self.position, 0);
        while depth > 0 || !ends.iter().any(|end| self.peek().is(end)) {
            let token = self.peek();
            depth += i32::from(token.is("(") || token.is("[")) - i32::from(token.is(")") || token.is("]"));
            if depth < 0 || token.kind == Kind::End || token.is(";") {
                return Err(self.unexpected());
            }
            self.position += 1;
        }
        if self.position == start { Err(self.unexpected()) } else { Ok(self.text_from(start)) }
    }

    /// From the token at `start` through the last one read.
    pub(super) fn text_from(&self, start: usize) -> &'a str {
        &self.signature.routine.source[self.tokens[start].span.start..self.tokens[self.position - 1].span.end]
    }

    pub(super) fn expression(&mut self, ends: &[&str]) -> Result<Query> {
        let text = self.text_until(ends)?;
        self.expression_from(text)
    }

    pub(super) fn expression_from(&self, text: &str) -> Result<Query> {
        self.parsed(text, Grammar::Expression)
    }

    pub(super) fn query(&mut self, ends: &[&str]) -> Result<Query> {
        let text = self.text_until(ends)?;
        self.parsed(text, Grammar::Statements)
    }

    fn parsed(&self, text: &str, grammar: Grammar) -> Result<Query> {
        let statement = parse_as(text, grammar)?.pop().ok_or_else(|| self.unexpected())?;
        let node = Rc::new(statement.node);
        let prepared = prepare::is_plannable(&node).then(|| Box::new(Prepared::lazy(node.clone())));
        Ok(Query { text: text.to_owned(), node, scope: self.scope, prepared, shapes: Default::default() })
    }

    pub(super) fn perform(&mut self) -> Result<Query> {
        let rest = if self.peek().is(";") { "" } else { self.text_until(&[";"])? };
        self.parsed(&format!("SELECT {rest}"), Grammar::Statements)
    }

    /// A query, or `EXECUTE` of one.
    pub(super) fn source(&mut self, ends: &[&str]) -> Result<Source> {
        if !self.eat("execute") {
            return self.query(ends).map(Source::Fixed);
        }
        let text = self.expression(&[ends, &["using"]].concat())?;
        Ok(Source::Dynamic { text, using: self.using(ends)? })
    }

    fn using(&mut self, ends: &[&str]) -> Result<Vec<Query>> {
        let (mut values, ends) = (Vec::new(), [ends, &[","]].concat());
        while let Some(value) = self.expression_after(if values.is_empty() { "using" } else { "," }, &ends)? {
            values.push(value);
        }
        Ok(values)
    }

    /// `INTO` and `USING` may come in either order.
    pub(super) fn execute(&mut self) -> Result<Action> {
        let text = self.expression(&[";", "into", "using"])?;
        let early = self.destination()?;
        let using = self.using(&[";", "into"])?;
        let into = if early.is_some() { early } else { self.destination()? };
        Ok(Action::Sql { source: Source::Dynamic { text, using }, into })
    }

    /// Any other statement. Its `INTO`, which may stand anywhere, is taken out of it.
    pub(super) fn sql_statement(&mut self) -> Result<Action> {
        let (start, mut text, mut into) = (self.position, String::new(), None);
        let defines_routine = self.peek().is("create")
            && (1..=3).any(|at| self.ahead(at).is("function") || self.ahead(at).is("procedure"));
        let (mut piece, mut depth) = (start, 0);
        while depth > 0 || !self.peek().is(";") {
            let (token, previous) = (self.peek(), &self.tokens[self.position.saturating_sub(1)]);
            if token.kind == Kind::End {
                return Err(self.unexpected());
            }
            if token.is("into") && self.position > start && !previous.is("insert") && !previous.is("merge") {
                if into.is_some() {
                    bail!(SYNTAX_ERROR, "INTO specified more than once");
                }
                text = format!("{} ", self.text_from(piece));
                (into, piece) = (self.destination()?, self.position);
                continue;
            }
            depth += i32::from(token.is("(") || defines_routine && (token.is("begin") || token.is("case")));
            depth -= i32::from(token.is(")") || defines_routine && token.is("end"));
            self.position += 1;
        }
        if self.position > piece {
            text.push_str(self.text_from(piece));
        }
        Ok(Action::Sql { source: Source::Fixed(self.parsed(&text, Grammar::Statements)?), into })
    }

    fn destination(&mut self) -> Result<Option<Destination>> {
        self.eat("into")
            .then(|| Ok(Destination { is_strict: self.eat("strict"), targets: self.targets()? }))
            .transpose()
    }

    pub(super) fn targets(&mut self) -> Result<Vec<Target>> {
        let mut targets = vec![self.target()?];
        while self.eat(",") {
            targets.push(self.target()?);
        }
        if targets.len() > 1 && targets[0].steps.is_empty() && self.variables[targets[0].variable].is_composite {
            bail!(SYNTAX_ERROR, "record variable cannot be part of multiple-item INTO list");
        }
        Ok(targets)
    }

    pub(super) fn target(&mut self) -> Result<Target> {
        let parts = self.dotted_name()?;
        let (variable, used) =
            self.find(&parts).ok_or_else(|| err!(SYNTAX_ERROR, "\"{}\" is not a known variable", parts.join(".")))?;
        if self.variables[variable].is_constant {
            bail!(ERROR_IN_ASSIGNMENT, "variable \"{}\" is declared CONSTANT", self.variables[variable].name);
        }
        let mut steps: Vec<_> = parts.into_iter().skip(used).map(Step::Field).collect();
        loop {
            if self.eat(".") {
                steps.push(Step::Field(self.name()?));
            } else if self.peek().is("[") {
                steps.push(self.brackets()?);
            } else {
                return Ok(Target { variable, steps });
            }
        }
    }

    /// If any of the brackets is a slice, then all are.
    fn brackets(&mut self) -> Result<Step<Query>> {
        let (mut pairs, mut is_slice) = (Vec::new(), false);
        while self.eat("[") {
            let first = (!self.peek().is(":")).then(|| self.expression(&[":", "]"])).transpose()?;
            pairs.push(if self.eat(":") {
                is_slice = true;
                [first, (!self.peek().is("]")).then(|| self.expression(&["]"])).transpose()?]
            } else {
                [Some(self.expression_from("1")?), first]
            });
            self.expect("]")?;
        }
        Ok(if is_slice {
            Step::Slices(pairs)
        } else {
            Step::Subscripts(pairs.into_iter().filter_map(|[_, upper]| upper).collect())
        })
    }
}
