//! Numbers the words of one or more texts, and makes a vector of their lexemes.

use super::tokens::{Token, Tokens};
use super::vector::{Lexemes, MAX_POSITIONS};
use super::{Configuration, MAX_LEXEME_BYTES, MAX_TOTAL_BYTES, Position, TsVector, Weight};
use crate::{Env, Result};

pub struct Document<'a> {
    configuration: Configuration,
    env: &'a dyn Env,
    /// Stop words count too.
    words: usize,
    lexemes: Lexemes,
}

impl<'a> Document<'a> {
    pub fn new(configuration: Configuration, env: &'a dyn Env) -> Document<'a> {
        Document { configuration, env, words: 0, lexemes: Lexemes::new() }
    }

    /// Whether the text had any lexeme.
    pub fn add(&mut self, text: &str) -> Result<bool> {
        let (mut lexemes, mut has_any) = (std::mem::take(&mut self.lexemes), false);
        self.scan(text, |lexeme, place| {
            has_any = true;
            // More than this can never make a vector, so they need not be kept.
            if lexemes.len() <= MAX_TOTAL_BYTES / 4 {
                let positions = lexemes.entry(lexeme).or_default();
                if positions.len() < MAX_POSITIONS - 1 {
                    positions.push(Position::new(place.into(), Weight::D));
                }
            }
        })?;
        self.lexemes = lexemes;
        Ok(has_any)
    }

    /// Leaves a position free, so that no phrase reaches across.
    pub(crate) fn separate(&mut self) {
        self.words += 1;
    }

    pub fn finish(self) -> Result<TsVector> {
        TsVector::new(self.lexemes)
    }

    /// Visits each lexeme with its place.
    pub(super) fn scan(&mut self, text: &str, mut visit: impl FnMut(String, u16)) -> Result<()> {
        self.scan_tokens(text, |_, lexeme| {
            lexeme.into_iter().for_each(|(lexeme, place)| visit(lexeme, place));
            Ok(())
        })
    }

    pub(super) fn scan_tokens<'t>(
        &mut self,
        text: &'t str,
        mut visit: impl FnMut(Token<'t>, Option<(String, u16)>) -> Result<()>,
    ) -> Result<()> {
        for token in Tokens::new(text) {
            self.env.check_interrupts()?;
            if self.is_usable(token.text) {
                let dictionary = self.configuration.dictionary(token.kind);
                self.words += usize::from(dictionary.is_some());
                let lexeme = dictionary.and_then(|dictionary| dictionary.lexeme(token.text));
                let place = Position::new(self.words, Weight::D).place();
                visit(token, lexeme.filter(|lexeme| self.is_usable(lexeme)).map(|lexeme| (lexeme, place)))?;
            }
        }
        Ok(())
    }

    fn is_usable(&self, word: &str) -> bool {
        if word.len() > MAX_LEXEME_BYTES {
            let detail = format!("Words longer than {} characters are ignored.", MAX_LEXEME_BYTES + 1);
            self.env.notify(err!(PROGRAM_LIMIT_EXCEEDED, "word is too long to be indexed").detail(detail));
        }
        word.len() <= MAX_LEXEME_BYTES
    }
}
