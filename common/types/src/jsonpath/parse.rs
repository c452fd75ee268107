//! Parses a path by recursive descent.

use super::tokens::{Token, syntax_error, tokenize};
use super::{COMPARISONS, Expr, Head, MAX_DEPTH, MAX_OPERATORS, Path, Predicate, Step, regex_options};
use crate::regex::Regex;
use crate::{Error, Json, Result};

/// Each method, and the most arguments that it takes.
const METHODS: [(&str, usize); 19] = [
    ("abs", 0),
    ("bigint", 0),
    ("boolean", 0),
    ("ceiling", 0),
    ("date", 0),
    ("datetime", 1),
    ("decimal", 2),
    ("double", 0),
    ("floor", 0),
    ("integer", 0),
    ("keyvalue", 0),
    ("number", 0),
    ("size", 0),
    ("string", 0),
    ("time", 1),
    ("time_tz", 1),
    ("timestamp", 1),
    ("timestamp_tz", 1),
    ("type", 0),
];

pub(super) fn path(text: &str) -> Result<Path> {
    let mut parser =
        Parser { tokens: tokenize(text)?, next: 0, depth: 0, operators: 0, in_filter: false, in_subscript: false };
    if parser.tokens.is_empty() {
        return Err(Error::syntax("jsonpath", text));
    }
    let strict = !parser.keyword("lax") && parser.keyword("strict");
    let expr = parser.disjunction()?;
    if *parser.peek() == Token::End { Ok(Path { strict, expr }) } else { Err(parser.unexpected()) }
}

struct Parser<'a> {
    tokens: Vec<(Token, &'a str)>,
    next: usize,
    depth: usize,
    operators: usize,
    in_filter: bool,
    in_subscript: bool,
}

impl From<Head> for Expr {
    fn from(head: Head) -> Expr {
        Expr { head, steps: Vec::new() }
    }
}

impl From<Predicate> for Expr {
    fn from(predicate: Predicate) -> Expr {
        Head::Predicate(Box::new(predicate)).into()
    }
}

impl Parser<'_> {
    fn peek(&self) -> &Token {
        self.tokens.get(self.next).map_or(&Token::End, |token| &token.0)
    }

    fn take(&mut self) -> Token {
        let token = self.peek().clone();
        self.next += 1;
        token
    }

    fn unexpected(&self) -> Error {
        match self.tokens.get(self.next) {
            Some((_, text)) => syntax_error(text),
            None => err!(SYNTAX_ERROR, "syntax error at end of jsonpath input"),
        }
    }

    /// Refuses the token that was just taken.
    fn reject<T>(&mut self) -> Result<T> {
        self.next -= 1;
        Err(self.unexpected())
    }

    fn eat(&mut self, symbol: &str) -> bool {
        let found = matches!(self.peek(), Token::Symbol(next) if *next == symbol);
        self.next += usize::from(found);
        found
    }

    fn keyword(&mut self, word: &str) -> bool {
        let found = matches!(self.peek(), Token::Word(next) if next.eq_ignore_ascii_case(word));
        self.next += usize::from(found);
        found
    }

    fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) || self.keyword(text) { Ok(()) } else { Err(self.unexpected()) }
    }

    fn string(&mut self) -> Result<String> {
        if let Token::String(text) = self.take() { Ok(text) } else { self.reject() }
    }

    /// Counts a level of the tree. Whoever builds that part of it restores the count.
    fn deepen(&mut self) -> Result<()> {
        self.depth += 1;
        if self.depth > MAX_DEPTH { Err(Error::too_deep()) } else { Ok(()) }
    }

    fn predicate(&self, expr: Expr) -> Result<Predicate> {
        match expr.head {
            Head::Predicate(predicate) if expr.steps.is_empty() => Ok(*predicate),
            _ => Err(self.unexpected()),
        }
    }

    fn value(&self, expr: Expr) -> Result<Expr> {
        if matches!(expr.head, Head::Predicate(_)) && expr.steps.is_empty() { Err(self.unexpected()) } else { Ok(expr) }
    }

    /// Operands joined from the left by any of `symbols`.
    fn chain(&mut self, symbols: &[&str], operand: fn(&mut Self) -> Result<Expr>) -> Result<Expr> {
        let mut left = operand(self)?;
        while let Some(&symbol) = symbols.iter().find(|symbol| self.eat(symbol)) {
            self.operators += 1;
            if self.operators > MAX_OPERATORS {
                return Err(Error::too_deep());
            }
            let right = operand(self)?;
            left = match symbol {
                "||" => Predicate::Or(Box::new([self.predicate(left)?, self.predicate(right)?])).into(),
                "&&" => Predicate::And(Box::new([self.predicate(left)?, self.predicate(right)?])).into(),
                _ => Head::Arithmetic(symbol.as_bytes()[0].into(), Box::new([self.value(left)?, self.value(right)?]))
                    .into(),
            };
        }
        Ok(left)
    }

    fn disjunction(&mut self) -> Result<Expr> {
        self.chain(&["||"], |parser| parser.chain(&["&&"], Self::comparison))
    }

    fn sum(&mut self) -> Result<Expr> {
        self.chain(&["+", "-"], |parser| parser.chain(&["*", "/", "%"], Self::signed))
    }

    fn operand(&mut self) -> Result<Expr> {
        self.sum().and_then(|expr| self.value(expr))
    }

    fn comparison(&mut self) -> Result<Expr> {
        if self.eat("!") {
            let inner = self.primary()?;
            return Ok(Predicate::Not(Box::new(self.predicate(inner)?)).into());
        }
        let left = self.sum()?;
        let predicate = if let Some(&(_, comparison)) = COMPARISONS.iter().find(|(symbol, _)| self.eat(symbol)) {
            Predicate::Compare(comparison, [self.value(left)?, self.operand()?])
        } else if self.keyword("starts") {
            self.expect("with")?;
            if !matches!(self.peek(), Token::String(_) | Token::Variable(_)) {
                return Err(self.unexpected());
            }
            Predicate::StartsWith([self.value(left)?, self.primary()?])
        } else if self.keyword("like_regex") {
            self.like_regex(left)?
        } else if self.keyword("is") {
            self.expect("unknown")?;
            Predicate::IsUnknown(Box::new(self.predicate(left)?))
        } else {
            return Ok(left);
        };
        Ok(predicate.into())
    }

    fn like_regex(&mut self, subject: Expr) -> Result<Predicate> {
        const FLAGS: &str = "ismxq";
        let pattern = self.string()?;
        let written = if self.keyword("flag") { self.string()? } else { String::new() };
        if let Some(unknown) = written.chars().find(|&flag| !FLAGS.contains(flag)) {
            return Err(err!(SYNTAX_ERROR, "invalid input syntax for type jsonpath")
                .detail(format_args!("Unrecognized flag character \"{unknown}\" in LIKE_REGEX predicate.")));
        } else if written.contains('x') && !written.contains('q') {
            return Err(Error::unsupported("the \"x\" flag of LIKE_REGEX"));
        }
        Regex::for_text(&pattern, regex_options(&written), "")?;
        let flags = FLAGS.chars().filter(|&flag| written.contains(flag)).collect();
        Ok(Predicate::LikeRegex { subject: self.value(subject)?, pattern, flags })
    }

    fn signed(&mut self) -> Result<Expr> {
        self.deepen()?;
        let negative = self.eat("-");
        let expr = if negative || self.eat("+") {
            match self.signed()? {
                Expr { head: Head::Literal(Json::Number(number)), steps } if steps.is_empty() => {
                    Head::Literal(Json::Number(if negative { number.neg() } else { number })).into()
                }
                operand => Head::Sign { negative, operand: Box::new(self.value(operand)?) }.into(),
            }
        } else {
            let mut expr = self.primary()?;
            while let Some(step) = self.step()? {
                expr.steps.push(step);
            }
            expr
        };
        self.depth -= 1;
        Ok(expr)
    }

    fn parenthesized(&mut self) -> Result<Expr> {
        self.deepen()?;
        self.expect("(")?;
        let inner = self.disjunction()?;
        self.depth -= 1;
        self.expect(")").map(|()| inner)
    }

    fn primary(&mut self) -> Result<Expr> {
        if *self.peek() == Token::Symbol("(") {
            return self.parenthesized();
        } else if self.keyword("exists") {
            let inner = self.parenthesized()?;
            return Ok(Predicate::Exists(self.value(inner)?).into());
        }
        Ok(Expr::from(match self.take() {
            Token::Symbol("$") => Head::Root,
            Token::Symbol("@") if self.in_filter => Head::Current,
            Token::Symbol("@") => bail!(SYNTAX_ERROR, "@ is not allowed in root expressions"),
            Token::Variable(name) => Head::Variable(name),
            Token::String(text) => Head::Literal(Json::String(text.into())),
            Token::Number { value, .. } => Head::Literal(Json::Number(value)),
            Token::Word(word) if matches!(&*word, "null" | "true" | "false") => Head::Literal(Json::parse(&word)?),
            Token::Word(word) if word.eq_ignore_ascii_case("last") && self.in_subscript => Head::Last,
            Token::Word(word) if word.eq_ignore_ascii_case("last") => {
                bail!(SYNTAX_ERROR, "LAST is allowed only in array subscripts")
            }
            _ => return self.reject(),
        }))
    }

    fn step(&mut self) -> Result<Option<Step>> {
        Ok(Some(if self.eat("?") {
            let outer = std::mem::replace(&mut self.in_filter, true);
            let condition = self.parenthesized()?;
            self.in_filter = outer;
            Step::Filter(self.predicate(condition)?)
        } else if self.eat("[") {
            let step = if self.eat("*") { Step::AnyElement } else { self.subscripts()? };
            self.expect("]").map(|()| step)?
        } else if self.eat(".") {
            match self.take() {
                Token::Symbol("*") => Step::AnyKey,
                Token::Symbol("**") => self.descendants()?,
                Token::Word(name) if *self.peek() == Token::Symbol("(") => self.method(&name)?,
                Token::Word(key) | Token::String(key) => Step::Key(key.into()),
                _ => return self.reject(),
            }
        } else {
            return Ok(None);
        }))
    }

    fn subscripts(&mut self) -> Result<Step> {
        let (outer, mut subscripts) = (std::mem::replace(&mut self.in_subscript, true), Vec::new());
        while subscripts.is_empty() || self.eat(",") {
            subscripts.push((self.operand()?, self.keyword("to").then(|| self.operand()).transpose()?));
        }
        self.in_subscript = outer;
        Ok(Step::Elements(subscripts))
    }

    fn descendants(&mut self) -> Result<Step> {
        if !self.eat("{") {
            return Ok(Step::Descendants(0, u32::MAX));
        }
        let first = self.level()?;
        let last = if self.keyword("to") { self.level()? } else { first };
        self.expect("}").map(|()| Step::Descendants(first, last))
    }

    fn level(&mut self) -> Result<u32> {
        match self.take() {
            Token::Word(word) if word.eq_ignore_ascii_case("last") => Ok(u32::MAX),
            Token::Number { value, is_integer: true } => {
                crate::io::number::fit_integer(value.to_i64(), crate::oid::INT4).map(|level| level.as_oid())
            }
            _ => self.reject(),
        }
    }

    fn method(&mut self, name: &str) -> Result<Step> {
        let &(name, most) =
            METHODS.iter().find(|method| method.0.eq_ignore_ascii_case(name)).ok_or_else(|| self.unexpected())?;
        self.expect("(")?;
        let mut arguments = Vec::new();
        while !self.eat(")") {
            if arguments.len() == most || (!arguments.is_empty() && !self.eat(",")) {
                return Err(self.unexpected());
            }
            let negative = name == "decimal" && !self.eat("+") && self.eat("-");
            arguments.push(match self.take() {
                Token::String(template) if name == "datetime" => Json::String(template.into()),
                Token::Number { value, is_integer: true } if name != "datetime" => {
                    Json::Number(if negative { value.neg() } else { value })
                }
                _ => return self.reject(),
            });
        }
        Ok(Step::Method(name, arguments))
    }
}
