//! Prints a path in normal form, which reads back as the same path.

use std::fmt::{self, Display, Formatter};

use super::{COMPARISONS, Expr, Head, Path, Predicate, Step};
use crate::Json;

/// How tightly something binds that needs no parentheses anywhere.
const ATOM: u8 = 6;

/// An operand, in parentheses unless it binds more tightly than this.
struct Operand<'a, T>(&'a T, u8);

trait Binding {
    fn binding(&self) -> u8;
}

impl<T: Binding + Display> Display for Operand<'_, T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.0.binding() > self.1 { self.0.fmt(f) } else { write!(f, "({})", self.0) }
    }
}

impl Binding for Predicate {
    fn binding(&self) -> u8 {
        match self {
            Predicate::Or(_) => 0,
            Predicate::And(_) => 1,
            Predicate::Compare(..) | Predicate::StartsWith(_) | Predicate::LikeRegex { .. } => 2,
            _ => ATOM,
        }
    }
}

impl Binding for Head {
    fn binding(&self) -> u8 {
        match self {
            Head::Predicate(predicate) => predicate.binding(),
            Head::Arithmetic('+' | '-', _) => 3,
            Head::Arithmetic(..) => 4,
            Head::Sign { .. } => 5,
            _ => ATOM,
        }
    }
}

impl Binding for Expr {
    fn binding(&self) -> u8 {
        if self.steps.is_empty() { self.head.binding() } else { ATOM }
    }
}

fn quoted(text: &str) -> Json {
    Json::String(text.into())
}

impl Display for Path {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.strict { "strict " } else { "" }, Operand(&self.expr, ATOM - 1))
    }
}

impl Display for Expr {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.head {
            head if self.steps.is_empty() => head.fmt(f)?,
            head @ (Head::Literal(Json::Number(_)) | Head::Predicate(_)) => write!(f, "({head})")?,
            head => Operand(head, ATOM - 1).fmt(f)?,
        }
        self.steps.iter().try_for_each(|step| step.fmt(f))
    }
}

impl Display for Head {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let own = self.binding();
        match self {
            Head::Root => f.write_str("$"),
            Head::Current => f.write_str("@"),
            Head::Last => f.write_str("last"),
            Head::Variable(name) => write!(f, "${}", quoted(name)),
            Head::Literal(json) => json.fmt(f),
            Head::Sign { negative, operand } => {
                write!(f, "{}{}", if *negative { '-' } else { '+' }, Operand(&**operand, own))
            }
            Head::Arithmetic(symbol, both) => {
                write!(f, "{} {symbol} {}", Operand(&both[0], own), Operand(&both[1], own))
            }
            Head::Predicate(predicate) => predicate.fmt(f),
        }
    }
}

impl Display for Predicate {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let own = self.binding();
        match self {
            Predicate::And(both) => write!(f, "{} && {}", Operand(&both[0], own), Operand(&both[1], own)),
            Predicate::Or(both) => write!(f, "{} || {}", Operand(&both[0], own), Operand(&both[1], own)),
            Predicate::Not(inner) => write!(f, "!({inner})"),
            Predicate::IsUnknown(inner) => write!(f, "({inner}) is unknown"),
            Predicate::Exists(inner) => write!(f, "exists ({inner})"),
            Predicate::Compare(comparison, [left, right]) => {
                let symbol = COMPARISONS.iter().find(|known| known.1 == *comparison).map_or("", |known| known.0);
                write!(f, "{left} {symbol} {right}")
            }
            Predicate::StartsWith([whole, start]) => write!(f, "{whole} starts with {start}"),
            Predicate::LikeRegex { subject, pattern, flags } => {
                write!(f, "{} like_regex {}", Operand(subject, ATOM - 1), quoted(pattern))?;
                if flags.is_empty() { Ok(()) } else { write!(f, " flag \"{flags}\"") }
            }
        }
    }
}

impl Display for Step {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let level = |level: u32| if level == u32::MAX { "last".to_owned() } else { level.to_string() };
        match self {
            Step::Key(key) => write!(f, ".{}", quoted(key)),
            Step::AnyKey => f.write_str(".*"),
            Step::AnyElement => f.write_str("[*]"),
            Step::Elements(subscripts) => {
                let one = |(first, last): &(Expr, Option<Expr>)| {
                    last.as_ref().map_or(first.to_string(), |last| format!("{first} to {last}"))
                };
                write!(f, "[{}]", subscripts.iter().map(one).collect::<Vec<_>>().join(","))
            }
            Step::Descendants(0, u32::MAX) => f.write_str(".**"),
            Step::Descendants(first, last) if first == last => write!(f, ".**{{{}}}", level(*first)),
            Step::Descendants(first, last) => write!(f, ".**{{{} to {}}}", level(*first), level(*last)),
            Step::Filter(condition) => write!(f, "?({condition})"),
            Step::Method(name, arguments) => {
                write!(f, ".{name}({})", arguments.iter().map(Json::to_string).collect::<Vec<_>>().join(","))
            }
        }
    }
}
