//! Reads the tokens of one statement from left to right.

use tarn_sql::ast::{NodeEnum, NodeExt};
use tarn_sql::parser::Grammar;
use tarn_types::{Error, Result};

use crate::lexer::{Kind, Token};
use crate::parsing;
use crate::session::constant_text;

pub(super) struct Words<'a> {
    /// The last is a semicolon or the end of the text, and is never passed.
    tokens: &'a [Token],
    position: usize,
}

impl<'a> Words<'a> {
    pub fn new(tokens: &'a [Token]) -> Self {
        Self { tokens, position: 0 }
    }

    pub fn rewind(&mut self) {
        self.position = 0;
    }

    /// Passes these keywords or symbols, given in lower case, if all of them come next.
    pub fn take(&mut self, expected: &[&str]) -> bool {
        let rest = &self.tokens[self.position..];
        let is_next = expected.len() < rest.len() && expected.iter().zip(rest).all(|(word, token)| token.is(word));
        self.position += if is_next { expected.len() } else { 0 };
        is_next
    }

    pub fn expect(&mut self, expected: &[&str]) -> Result<()> {
        expected.iter().try_for_each(|word| if self.take(&[word]) { Ok(()) } else { Err(self.unexpected()) })
    }

    pub fn name(&mut self) -> Result<String> {
        let token = &self.tokens[self.position];
        if !token.is_name() || token.text.is_empty() || token.kind == Kind::Word && token.text.starts_with('$') {
            return Err(self.unexpected());
        }
        self.position += 1;
        Ok(token.text.clone())
    }

    /// The value of a quoted string or a number, as text.
    pub fn constant(&mut self) -> Result<String> {
        let token = &self.tokens[self.position];
        let is_constant = matches!(token.kind, Kind::String | Kind::Number);
        let parsed = is_constant.then(|| parsing::parse_as(&token.text, Grammar::Expression).ok()?.pop()).flatten();
        let value = parsed.and_then(|statement| {
            let NodeEnum::SelectStmt(select) = statement.node else { return None };
            let NodeEnum::ResTarget(target) = select.target_list.first()?.get()? else { return None };
            constant_text(target.val.get()?)
        });
        value.ok_or_else(|| self.unexpected()).inspect(|_| self.position += 1)
    }

    pub fn is_at_end(&self) -> bool {
        self.position + 1 == self.tokens.len()
    }

    pub fn end(&self) -> Result<()> {
        if self.is_at_end() { Ok(()) } else { Err(self.unexpected()) }
    }

    pub fn unexpected(&self) -> Error {
        let token = &self.tokens[self.position];
        let mut error = match token.kind {
            Kind::End => err!(SYNTAX_ERROR, "syntax error at end of input"),
            _ => err!(SYNTAX_ERROR, "syntax error at or near \"{}\"", token.text),
        };
        error.position = Some(token.span.start);
        error
    }
}
