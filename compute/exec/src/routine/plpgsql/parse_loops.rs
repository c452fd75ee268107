//! Parses loops, the ways out of them, and the statements on cursors.

use tarn_sql::ast::FetchDirection;
use tarn_types::{Result, Type, oid};

use super::parse::Parser;
use super::tree::{Action, Count, Loop, Opening, VariableId};
use crate::lexer::Kind;

impl Parser<'_> {
    pub(super) fn repetition(&mut self, name: Option<String>) -> Result<(&'static str, Action)> {
        let (outer, label) = (self.scope, self.enter(name, true));
        let (keyword, kind) = if self.eat("for") {
            self.for_loop()?
        } else if self.eat("foreach") {
            ("FOREACH over array", self.foreach_loop()?)
        } else {
            let condition = self.expression_after("while", &["loop"])?;
            (if condition.is_some() { "WHILE" } else { "LOOP" }, Loop::While(condition))
        };
        self.expect("loop")?;
        let body = self.statements()?;
        self.expect("end").and_then(|()| self.expect("loop"))?;
        self.leave(outer)?;
        Ok((keyword, Action::Loop { label, kind, body }))
    }

    /// Only what follows `IN` tells whether the loop declares its variable.
    fn for_loop(&mut self) -> Result<(&'static str, Loop)> {
        let first = self.position;
        self.text_until(&["in"])?;
        let (head, is_one_name) = (self.position + 1, self.position == first + 1);
        self.position = head;
        let is_cursor = self
            .dotted_name()
            .ok()
            .and_then(|parts| self.find(&parts))
            .is_some_and(|(id, _)| self.variables[id].ty.oid == oid::REFCURSOR);
        self.position = head;
        self.text_until(&["..", "loop"])?;
        let is_range = self.peek().is("..");
        let name = self.tokens[first].text.clone();
        if !is_cursor && !is_range {
            self.position = first;
            let into = self.targets()?;
            self.expect("in")?;
            return Ok(("FOR over rows", Loop::Rows { into, source: self.source(&["loop"])? }));
        }
        if !is_one_name {
            bail!(SYNTAX_ERROR, "this kind of FOR loop must have only one target variable");
        }
        self.position = head;
        if is_cursor {
            let cursor = self.cursor()?;
            if self.variables[cursor].cursor.is_none() {
                bail!(SYNTAX_ERROR, "cursor FOR loop must use a bound cursor variable");
            }
            let opening = self.cursor_arguments(cursor)?;
            return Ok((
                "FOR over cursor",
                Loop::Cursor { row: self.add_variable(&name, Type::of(oid::RECORD))?, cursor, opening },
            ));
        }
        let (is_reverse, from) = (self.eat("reverse"), self.expression(&[".."])?);
        self.expect("..")?;
        let (to, step) = (self.expression(&["loop", "by"])?, self.expression_after("by", &["loop"])?);
        let counter = self.add_variable(&name, Type::of(oid::INT4))?;
        Ok(("FOR with integer loop variable", Loop::Integers { counter, from, to, step, is_reverse }))
    }

    fn foreach_loop(&mut self) -> Result<Loop> {
        let (into, mut slice) = (self.targets()?, 0);
        if self.eat("slice") {
            slice = self.peek().text.parse().map_err(|_| self.unexpected())?;
            self.position += 1;
        }
        self.expect("in").and_then(|()| self.expect("array"))?;
        Ok(Loop::Elements { into, slice, array: self.expression(&["loop"])? })
    }

    /// `EXIT` or `CONTINUE`.
    pub(super) fn leaving(&mut self, continues: bool) -> Result<Action> {
        let name = (self.peek().is_name() && !self.peek().is("when")).then(|| self.name()).transpose()?;
        let label =
            self.enclosing.iter().rfind(|label| if name.is_some() { label.name == name } else { label.is_loop });
        let label = match (label, name) {
            (Some(label), _) if label.is_loop || !continues => label.id,
            (Some(_), _) => bail!(SYNTAX_ERROR, "a block's label cannot be used in CONTINUE"),
            (None, Some(name)) => bail!(
                SYNTAX_ERROR,
                "there is no label \"{name}\" attached to any block or loop enclosing this statement"
            ),
            (None, None) => {
                bail!(SYNTAX_ERROR, "{} cannot be used outside a loop", if continues { "CONTINUE" } else { "EXIT" })
            }
        };
        Ok(Action::Leave { label, continues, when: self.expression_after("when", &[";"])? })
    }

    pub(super) fn cursor(&mut self) -> Result<VariableId> {
        let parts = self.dotted_name()?;
        match self.find(&parts) {
            Some((id, _)) if self.variables[id].ty.oid == oid::REFCURSOR => Ok(id),
            Some(_) => bail!(DATATYPE_MISMATCH, "variable \"{}\" must be of type cursor or refcursor", parts.join(".")),
            None => bail!(SYNTAX_ERROR, "\"{}\" is not a known variable", parts.join(".")),
        }
    }

    pub(super) fn open(&mut self) -> Result<Action> {
        let cursor = self.cursor()?;
        if self.variables[cursor].cursor.is_some() {
            return Ok(Action::Open { cursor, opening: self.cursor_arguments(cursor)? });
        }
        let scroll = self.scroll()?;
        self.expect("for")?;
        Ok(Action::Open { cursor, opening: Opening::For(self.source(&[";"])?, scroll) })
    }

    /// The arguments of a bound cursor, by position or by name.
    fn cursor_arguments(&mut self, cursor: VariableId) -> Result<Opening> {
        let declared = self.variables[cursor].cursor.iter().flat_map(|bound| &bound.arguments);
        let names: Vec<_> = declared.map(|argument| self.variables[*argument].name.clone()).collect();
        let (mut values, name) = (names.iter().map(|_| None).collect::<Vec<_>>(), self.variables[cursor].name.clone());
        let mut given = 0;
        while self.eat(if given == 0 { "(" } else { "," }) {
            let mut position = Some(given);
            if self.ahead(1).is(":=") || self.ahead(1).is("=>") {
                position = names.iter().position(|known| *known == self.peek().text);
                self.position += 2;
            }
            let place = position.and_then(|position| values.get_mut(position)).filter(|place| place.is_none());
            let place = place.ok_or_else(|| {
                err!(SYNTAX_ERROR, "cursor \"{name}\" is given an argument twice, or one that it lacks")
            })?;
            (*place, given) = (Some(self.expression(&[",", ")"])?), given + 1);
        }
        if given > 0 {
            self.expect(")")?;
        }
        let values = values.into_iter().collect::<Option<_>>();
        values.map(Opening::Bound).ok_or_else(|| err!(SYNTAX_ERROR, "not enough arguments for cursor \"{name}\""))
    }

    /// `FETCH`, or without `has_targets`, `MOVE`.
    pub(super) fn fetch(&mut self, has_targets: bool) -> Result<Action> {
        use FetchDirection::*;
        let single = [
            ("next", FetchForward, 1),
            ("prior", FetchBackward, 1),
            ("first", FetchAbsolute, 1),
            ("last", FetchAbsolute, -1),
        ];
        let counted = [
            ("absolute", FetchAbsolute),
            ("relative", FetchRelative),
            ("forward", FetchForward),
            ("backward", FetchBackward),
        ];
        let (direction, count) = match single.into_iter().find(|(word, ..)| self.eat(word)) {
            Some((_, direction, count)) => (direction, Count::Fixed(count)),
            None => {
                let direction = counted
                    .into_iter()
                    .find(|(word, _)| self.eat(word))
                    .map_or(FetchForward, |(_, direction)| direction);
                (direction, self.fetch_count()?)
            }
        };
        if has_targets && matches!(direction, FetchForward | FetchBackward) && !matches!(count, Count::Fixed(1)) {
            bail!(FEATURE_NOT_SUPPORTED, "FETCH statement cannot return multiple rows");
        }
        let _ = self.eat("from") || self.eat("in");
        let cursor = self.cursor()?;
        let into = has_targets.then(|| self.expect("into").and_then(|()| self.targets())).transpose()?;
        Ok(Action::Fetch { cursor, direction, count, into })
    }

    fn fetch_count(&mut self) -> Result<Count> {
        if self.eat("all") {
            return Ok(Count::Fixed(i64::MAX));
        }
        let mut rest =
            self.tokens[self.position..].iter().take_while(|token| !token.is(";") && token.kind != Kind::End);
        match rest.position(|token| token.is("from") || token.is("in")) {
            Some(1..) => self.expression(&["from", "in"]).map(Count::Computed),
            _ => Ok(Count::Fixed(1)),
        }
    }
}
