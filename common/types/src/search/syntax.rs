//! Reads vectors and queries: as literals, and as the functions that take a configuration read them.

use super::query::{Item, MAX_DISTANCE, operand};
use super::vector::Lexemes;
use super::{Configuration, Document, MAX_LEXEME_BYTES, Operator, Position, Term, TsQuery, TsVector, Weight, tokens};
use crate::io::is_space;
use crate::{Env, Error, Result};

/// Of parentheses and negations.
const MAX_NESTING: usize = 10_000;

pub(crate) fn vector(text: &str, env: &dyn Env) -> Result<TsVector> {
    let (mut scanner, mut lexemes) = (Scanner { whole: text, rest: text, type_name: "tsvector" }, Lexemes::new());
    while scanner.skip_spaces() {
        env.check_interrupts()?;
        let positions = lexemes.entry(scanner.word(|_| false)?).or_default();
        if scanner.eat(':') {
            positions.push(scanner.position()?);
            while scanner.eat(',') {
                positions.push(scanner.position()?);
            }
            if scanner.rest.starts_with(|c| !is_space(c)) {
                return Err(scanner.error());
            }
        }
    }
    TsVector::new(lexemes)
}

/// With operators and parentheses. Without a configuration, the words are lexemes already.
pub(crate) fn query(text: &str, configuration: Option<Configuration>, env: &dyn Env) -> Result<TsQuery> {
    let (mut scanner, mut builder) = (Scanner { whole: text, rest: text, type_name: "tsquery" }, Builder::new(env));
    if !scanner.skip_spaces() {
        return builder.finish(text);
    }
    loop {
        while scanner.skip_spaces() && scanner.rest.starts_with(['!', '(']) {
            builder.open(scanner.next().and_then(|c| (c == '!').then_some(Item::Not)))?;
        }
        if scanner.rest.is_empty() {
            bail!(SYNTAX_ERROR, "no operand in tsquery: \"{text}\"");
        } else if scanner.rest.starts_with(|c| c == ':' || is_operator(c)) {
            return Err(scanner.error());
        }
        let term = scanner.term()?;
        match configuration {
            Some(configuration) => builder.words(configuration, &term, Operator::Phrase(1))?,
            None if term.text.len() > MAX_LEXEME_BYTES => {
                bail!(PROGRAM_LIMIT_EXCEEDED, "word is too long in tsquery: \"{text}\"")
            }
            None => builder.term(Some(term)),
        }
        while scanner.skip_spaces() && scanner.eat(')') {
            builder.reduce(0);
            builder.waiting.pop().ok_or_else(|| scanner.error())?;
        }
        match scanner.operator()? {
            Some(operator) => builder.infix(operator)?,
            None if builder.waiting.contains(&None) => return Err(scanner.error()),
            None => return builder.finish(text),
        }
    }
}

/// All the words of a text, joined by one operator.
pub(crate) fn plain_query(
    text: &str,
    operator: Operator,
    configuration: Configuration,
    env: &dyn Env,
) -> Result<TsQuery> {
    let mut builder = Builder::new(env);
    if !text.is_empty() {
        builder.words(configuration, &plain_term(text), operator)?;
    }
    builder.finish(text)
}

/// As typed into a search engine: quotes, `or` and `-`. No text is a syntax error.
pub(crate) fn web_query(text: &str, configuration: Configuration, env: &dyn Env) -> Result<TsQuery> {
    let is_filler = |c: char| is_space(c) || is_operator(c);
    let (mut rest, mut builder) = (text.trim_start_matches(is_space), Builder::new(env));
    while !rest.is_empty() {
        rest = rest.trim_start_matches(is_filler);
        while let Some(after) = rest.strip_prefix('-') {
            builder.open(Some(Item::Not))?;
            rest = after.trim_start_matches(is_filler);
        }
        let (words, after) = match rest.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"').unwrap_or((quoted, "")),
            None => {
                let end = rest.char_indices().skip(1).find(|&(_, c)| is_filler(c) || matches!(c, '"' | ':'));
                rest.split_at(end.map_or(rest.len(), |end| end.0))
            }
        };
        builder.words(configuration, &plain_term(words), Operator::Phrase(1))?;
        rest = after.trim_start_matches(is_filler);
        match after_or(rest) {
            Some(after) => {
                builder.infix(Operator::Or)?;
                rest = after;
            }
            None if rest.is_empty() => {}
            None => builder.infix(Operator::And)?,
        }
    }
    builder.finish(text)
}

/// `or` is an operator only as a word of its own, with something after it.
fn after_or(text: &str) -> Option<&str> {
    let (word, after) = text.split_at_checked(2)?;
    let more = after.strip_prefix(|c| !tokens::is_alphanumeric(c) && !matches!(c, '-' | '_'))?;
    (word.eq_ignore_ascii_case("or") && more.contains(|c| !is_space(c))).then_some(after)
}

fn plain_term(text: &str) -> Term {
    Term { text: text.into(), weights: 0, is_prefix: false }
}

fn is_operator(c: char) -> bool {
    matches!(c, '!' | '&' | '|' | '(' | ')' | '<')
}

struct Scanner<'a> {
    whole: &'a str,
    rest: &'a str,
    type_name: &'static str,
}

impl<'a> Scanner<'a> {
    fn error(&self) -> Error {
        err!(SYNTAX_ERROR, "syntax error in {}: \"{}\"", self.type_name, self.whole)
    }

    /// Whether anything follows them.
    fn skip_spaces(&mut self) -> bool {
        self.take_while(is_space);
        !self.rest.is_empty()
    }

    fn take_while(&mut self, test: impl Fn(char) -> bool) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(self.rest.find(|c| !test(c)).unwrap_or(self.rest.len()));
        taken
    }

    fn next(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        chars.next().inspect(|_| self.rest = chars.as_str())
    }

    fn eat(&mut self, c: char) -> bool {
        self.rest.strip_prefix(c).inspect(|rest| self.rest = rest).is_some()
    }

    fn number(&mut self) -> Result<u32> {
        match self.take_while(|c| c.is_ascii_digit()) {
            "" => Err(self.error()),
            digits => Ok(digits.parse().unwrap_or(u32::MAX)),
        }
    }

    fn word(&mut self, is_end: fn(char) -> bool) -> Result<String> {
        let (is_quoted, mut word) = (self.eat('\''), String::new());
        loop {
            word.push(match self.next().ok_or_else(|| self.error())? {
                '\\' => self
                    .next()
                    .ok_or_else(|| err!(SYNTAX_ERROR, "there is no escaped character: \"{}\"", self.whole))?,
                '\'' if is_quoted && !self.eat('\'') => break,
                other => other,
            });
            if !is_quoted && self.rest.chars().next().is_none_or(|c| is_space(c) || c == ':' || is_end(c)) {
                break;
            }
        }
        if word.is_empty() { Err(self.error()) } else { Ok(word) }
    }

    fn position(&mut self) -> Result<Position> {
        let (place, mut weight) = (self.number()?, Weight::D);
        if place == 0 {
            bail!(SYNTAX_ERROR, "wrong position info in tsvector: \"{}\"", self.whole);
        }
        let named = |c| Weight::from_letter(if c == '*' { 'A' } else { c });
        for next in self.take_while(|c| named(c).is_some() || c.is_ascii_digit()).chars().filter_map(named) {
            if std::mem::replace(&mut weight, next) != Weight::D {
                return Err(self.error());
            }
        }
        Ok(Position::new(place as usize, weight))
    }

    fn term(&mut self) -> Result<Term> {
        let text = self.word(is_operator)?.into();
        let marks = if self.eat(':') { self.take_while(|c| c == '*' || Weight::from_letter(c).is_some()) } else { "" };
        let weights = marks.chars().filter_map(Weight::from_letter).fold(0, |bits, weight| bits | weight.bit());
        Ok(Term { text, weights, is_prefix: marks.contains('*') })
    }

    /// `None` at the end.
    fn operator(&mut self) -> Result<Option<Operator>> {
        Ok(Some(match self.next() {
            None => return Ok(None),
            Some('&') => Operator::And,
            Some('|') => Operator::Or,
            Some('<') => {
                let operator = Operator::phrase(if self.eat('-') { 1 } else { self.number()?.into() })?;
                self.eat('>').then_some(operator).ok_or_else(|| self.error())?
            }
            Some(_) => return Err(self.error()),
        }))
    }
}

/// Puts operators in postfix order, and leaves out the stop words while keeping the distances across them.
struct Builder<'a> {
    env: &'a dyn Env,
    items: Vec<Item>,
    operands: Vec<Operand>,
    /// Operators that lack their last operand. `None` is an open parenthesis.
    waiting: Vec<Option<Item>>,
}

#[derive(Clone, Copy)]
enum Operand {
    /// Only stop words, from the first to the last of which is this far.
    Dropped(usize),
    /// With the distance that stop words took up at either end.
    Kept { before: usize, after: usize },
}

impl<'a> Builder<'a> {
    fn new(env: &'a dyn Env) -> Builder<'a> {
        Builder { env, items: Vec::new(), operands: Vec::new(), waiting: Vec::new() }
    }

    /// `None` for a stop word.
    fn term(&mut self, term: Option<Term>) {
        self.operands.push(if term.is_some() { Operand::Kept { before: 0, after: 0 } } else { Operand::Dropped(0) });
        self.items.extend(term.map(Item::Term));
    }

    /// Adds the lexemes of a term's text as one operand.
    fn words(&mut self, configuration: Configuration, written: &Term, operator: Operator) -> Result<()> {
        let (mut lexemes, mut previous) = (Vec::new(), None);
        Document::new(configuration, self.env).scan(&written.text, |lexeme, place| lexemes.push((place, lexeme)))?;
        for group in lexemes.chunk_by(|a, b| a.0 == b.0) {
            for (index, (_, lexeme)) in group.iter().enumerate() {
                self.term(Some(Term { text: lexeme.into(), ..*written }));
                if index > 0 {
                    self.join(Operator::And);
                }
            }
            match (previous.replace(group[0].0), operator) {
                (None, _) => {}
                (Some(previous), Operator::Phrase(_)) => self.join(Operator::Phrase(group[0].0 - previous)),
                (Some(_), other) => self.join(other),
            }
        }
        if lexemes.is_empty() {
            self.term(None);
        }
        Ok(())
    }

    fn join(&mut self, operator: Operator) {
        use Operand::{Dropped, Kept};
        let (right, left) = (operand(&mut self.operands), operand(&mut self.operands));
        let distance = if let Operator::Phrase(distance) = operator { Some(usize::from(distance)) } else { None };
        self.operands.push(match (left, distance, right) {
            (Dropped(left), None, Dropped(right)) => Dropped(left.max(right)),
            (Dropped(_), None, kept) | (kept, None, Dropped(_)) => kept,
            (Kept { .. }, None, Kept { .. }) => {
                self.items.push(Item::Join(operator));
                Kept { before: 0, after: 0 }
            }
            (Dropped(left), Some(own), Dropped(right)) => Dropped(left + own + right),
            (Dropped(left), Some(own), Kept { before, after }) => Kept { before: left + own + before, after },
            (Kept { before, after }, Some(own), Dropped(right)) => Kept { before, after: after + own + right },
            (Kept { before, after: left }, Some(own), Kept { before: right, after }) => {
                self.items.push(Item::Join(Operator::Phrase((left + own + right).min(MAX_DISTANCE.into()) as u16)));
                Kept { before, after }
            }
        });
    }

    fn open(&mut self, item: Option<Item>) -> Result<()> {
        self.waiting.push(item);
        if self.waiting.len() > MAX_NESTING { Err(Error::too_deep()) } else { self.env.check_interrupts() }
    }

    fn infix(&mut self, operator: Operator) -> Result<()> {
        self.reduce(Item::Join(operator).precedence());
        self.open(Some(Item::Join(operator)))
    }

    /// Applies the operators since the last open parenthesis that have at least this precedence.
    fn reduce(&mut self, least: u8) {
        while let Some(Some(item)) =
            self.waiting.pop_if(|top| top.as_ref().is_some_and(|top| top.precedence() >= least))
        {
            match (item, self.operands.last()) {
                (Item::Join(operator), _) => self.join(operator),
                (negation, Some(Operand::Kept { .. })) => self.items.push(negation),
                _ => {}
            }
        }
    }

    fn finish(mut self, text: &str) -> Result<TsQuery> {
        self.reduce(0);
        match self.operands.last() {
            Some(Operand::Kept { .. }) => {}
            Some(Operand::Dropped(_)) => self.env.notify(err!(
                SUCCESSFUL_COMPLETION,
                "text-search query contains only stop words or doesn't contain lexemes, ignored"
            )),
            None => {
                self.env.notify(err!(SUCCESSFUL_COMPLETION, "text-search query doesn't contain lexemes: \"{text}\""))
            }
        }
        TsQuery::new(self.items)
    }
}
