//! Tarn's own statements, which PostgreSQL's grammar does not have.
//!
//! They are looked for only in text that PostgreSQL's parser has refused, or has taken for `SHOW` of a setting. In a
//! list of syntax trees each stands as a bare string of its text. To add some, list their function in [`GRAMMARS`].

mod branches;
mod quotas;
mod words;

use tarn_sql::ast::{self, NodeEnum};
use tarn_sql::parser::Statement;
use tarn_types::{ArcStr, Result, Type, Value, sqlstate};

use self::words::Words;
use super::Session;
use super::output::Destination;
use crate::execution::Table;
use crate::lexer::{self, Kind};
use crate::parsing;
use crate::utility::Done;

/// Gives `None` unless the words are surely meant as one of its statements.
type Grammar = fn(&mut Words) -> Result<Option<Box<dyn OwnStatement>>>;

const GRAMMARS: &[Grammar] = &[branches::parse, quotas::parse];
/// No longer text is searched for them.
const MAX_TEXT_BYTES: usize = 1 << 20;

trait OwnStatement {
    fn tag(&self) -> &'static str;

    /// `None` if it returns no rows.
    fn columns(&self) -> Option<Vec<(ArcStr, Type)>> {
        None
    }

    fn run(&self, session: &Session) -> Result<Vec<Vec<Value>>>;
}

/// Like [`parsing::parse`], for a client's request.
pub(super) fn parse(sql: &str) -> Result<Vec<Statement>> {
    let mut statements = match parsing::parse(sql) {
        Err(error) if error.state == sqlstate::SYNTAX_ERROR && sql.len() <= MAX_TEXT_BYTES => {
            return parse_mixed(sql)?.ok_or(error);
        }
        parsed => parsed?,
    };
    for statement in &mut statements {
        let text = &sql[statement.span.clone()];
        if matches!(statement.node, NodeEnum::VariableShowStmt(_)) && recognise(text)?.is_some() {
            statement.node = carrier(text);
        }
    }
    Ok(statements)
}

/// `None` if the text has none of them. They are blanked out for PostgreSQL's parser, so positions stay right.
fn parse_mixed(sql: &str) -> Result<Option<Vec<Statement>>> {
    let Ok(tokens) = lexer::tokenize(sql) else { return Ok(None) };
    let (mut rest, mut statements) = (sql.to_owned(), Vec::new());
    for tokens in tokens.split_inclusive(|token| token.is(";") || token.kind == Kind::End) {
        if apply_grammars(&mut Words::new(tokens))?.is_some() {
            let span = tokens[0].span.start..tokens[tokens.len() - 1].span.start;
            rest.replace_range(span.clone(), &" ".repeat(span.len()));
            statements.push(Statement { node: carrier(&sql[span.clone()]), span });
        }
    }
    if statements.is_empty() {
        return Ok(None);
    }
    statements.extend(parsing::parse(&rest)?);
    statements.sort_by_key(|statement| statement.span.start);
    Ok(Some(statements))
}

fn carrier(text: &str) -> NodeEnum {
    let mut node = NodeEnum::String(Default::default());
    if let NodeEnum::String(string) = &mut node {
        text.clone_into(&mut string.sval);
    }
    node
}

fn recognise(text: &str) -> Result<Option<Box<dyn OwnStatement>>> {
    apply_grammars(&mut Words::new(&lexer::tokenize(text)?))
}

fn apply_grammars(words: &mut Words) -> Result<Option<Box<dyn OwnStatement>>> {
    for grammar in GRAMMARS {
        words.rewind();
        if let Some(statement) = grammar(words)? {
            return words.end().map(|()| Some(statement));
        }
    }
    Ok(None)
}

pub(super) fn columns(text: &str) -> Result<Option<Vec<(ArcStr, Type)>>> {
    Ok(recognise(text)?.ok_or_else(ast::malformed)?.columns())
}

pub(super) fn run(session: &Session, text: &str, destination: &mut Destination) -> Result<Done> {
    let statement = recognise(text)?.ok_or_else(ast::malformed)?;
    let rows = statement.run(session)?;
    if let Some(columns) = statement.columns() {
        destination.send_table(session, &Table { columns, rows })?;
    }
    Ok(Done { tag: statement.tag().into(), rows: None })
}
