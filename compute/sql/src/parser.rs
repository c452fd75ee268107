//! Turns text into syntax trees with PostgreSQL's own grammar.
//!
//! The C entry point is called directly because `pg_query::parse` drops the error position.
//! It measures the thread's stack, so a caller on a coroutine must switch to its parent's first.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_char, c_int};

use prost::Message;
use prost::bytes::Buf;
use tarn_types::{Error, Result, err, sqlstate};

use crate::ast::{NodeEnum, ParseResult};

/// Stack that decoding may use, which bounds how deeply a statement can nest.
const DECODE_STACK_BYTES: usize = 8 << 20;

/// One statement of a query string.
#[derive(Clone, Debug)]
pub struct Statement {
    pub node: NodeEnum,
    /// Where the statement lies in the string, in bytes. Locations in `node` count from the string's start.
    pub span: std::ops::Range<usize>,
}

/// Which production of the grammar the text must match.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grammar {
    Statements = 0,
    /// What follows `SELECT`. Yields a `SelectStmt`.
    Expression = 2,
}

pub fn parse(sql: &str) -> Result<Vec<Statement>> {
    parse_as(sql, Grammar::Statements)
}

pub fn parse_as(sql: &str, grammar: Grammar) -> Result<Vec<Statement>> {
    let input = CString::new(sql)
        .map_err(|_| err!(CHARACTER_NOT_IN_REPERTOIRE, "invalid byte sequence for encoding \"UTF8\": 0x00"))?;
    // SAFETY: the input is a terminated string, and the result is read before it is freed, once.
    let tree = unsafe {
        let result = pg_query_parse_protobuf_opts(input.as_ptr(), grammar as c_int);
        let tree = match result.error.as_ref() {
            Some(error) => Err(syntax_error(sql, &CStr::from_ptr(error.message).to_string_lossy(), error.cursor)),
            None => decode(std::slice::from_raw_parts(result.data.cast(), result.length)),
        };
        pg_query_free_protobuf_parse_result(result);
        tree
    }?;
    let statements = tree.stmts.into_iter().filter_map(|raw| {
        let start = raw.stmt_location as usize;
        let end = if raw.stmt_len == 0 { sql.len() } else { start + raw.stmt_len as usize };
        Some(Statement { node: raw.stmt?.node?, span: start..end })
    });
    Ok(statements.collect())
}

/// The text with a parameter in place of each constant. `None` if it does not parse.
pub fn normalize(sql: &str) -> Option<String> {
    pg_query::normalize(sql).ok()
}

/// The library reports only a message, so the few errors that are not 42601 are told apart by it.
fn syntax_error(sql: &str, message: &str, cursor: c_int) -> Error {
    const CODES: &[(&str, sqlstate::SqlState)] = &[
        ("stack depth limit", sqlstate::STATEMENT_TOO_COMPLEX),
        ("nested too deeply", sqlstate::STATEMENT_TOO_COMPLEX),
        ("memory exhausted", sqlstate::STATEMENT_TOO_COMPLEX),
        ("out of memory", sqlstate::OUT_OF_MEMORY),
        ("invalid byte sequence", sqlstate::CHARACTER_NOT_IN_REPERTOIRE),
        ("frame start", sqlstate::WINDOWING_ERROR),
        ("frame end", sqlstate::WINDOWING_ERROR),
        ("precision for type float", sqlstate::INVALID_PARAMETER_VALUE),
        ("unrecognized partitioning", sqlstate::INVALID_PARAMETER_VALUE),
        ("column number must", sqlstate::INVALID_PARAMETER_VALUE),
        ("role name \"", sqlstate::RESERVED_NAME),
        ("cannot be used as a role name", sqlstate::RESERVED_NAME),
        ("LIMIT #,#", sqlstate::SYNTAX_ERROR),
        ("constraints cannot be marked", sqlstate::FEATURE_NOT_SUPPORTED),
        ("not implemented", sqlstate::FEATURE_NOT_SUPPORTED),
        ("not yet implemented", sqlstate::FEATURE_NOT_SUPPORTED),
        ("not supported", sqlstate::FEATURE_NOT_SUPPORTED),
        ("only supported", sqlstate::FEATURE_NOT_SUPPORTED),
        ("no longer supported", sqlstate::FEATURE_NOT_SUPPORTED),
    ];
    let cause = message.split(" at or near ").next().unwrap_or(message);
    let code = match CODES.iter().find(|(phrase, _)| cause.contains(phrase)) {
        Some((_, code)) => *code,
        None if message == "invalid Unicode escape" && !sql.contains('&') => sqlstate::INVALID_ESCAPE_SEQUENCE,
        None => sqlstate::SYNTAX_ERROR,
    };
    let error = Error::new(code, message);
    match usize::try_from(cursor - 1) {
        Ok(characters) => error.at(sql.char_indices().nth(characters).map_or(sql.len(), |(offset, _)| offset)),
        Err(_) => error,
    }
}

fn decode(bytes: &[u8]) -> Result<ParseResult> {
    let too_deep = Cell::new(false);
    let floor = stack_position().saturating_sub(DECODE_STACK_BYTES);
    let tree = ParseResult::decode(ShallowInput { bytes, floor, too_deep: &too_deep });
    if too_deep.get() {
        return Err(err!(STATEMENT_TOO_COMPLEX, "stack depth limit exceeded"));
    }
    tree.map_err(|cause| err!(INTERNAL_ERROR, "could not decode the parser's output: {cause}"))
}

#[inline(always)]
fn stack_position() -> usize {
    let marker = 0u8;
    std::ptr::from_ref(std::hint::black_box(&marker)).addr()
}

/// Input that appears to end when it is read from too deep in the stack, which makes the recursive
/// decoder return an error where it would have overflowed.
struct ShallowInput<'a> {
    bytes: &'a [u8],
    floor: usize,
    too_deep: &'a Cell<bool>,
}

impl Buf for ShallowInput<'_> {
    fn remaining(&self) -> usize {
        if stack_position() < self.floor {
            self.too_deep.set(true);
        }
        if self.too_deep.get() { 0 } else { self.bytes.len() }
    }

    fn chunk(&self) -> &[u8] {
        self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes = &self.bytes[count..];
    }
}

#[repr(C)]
struct RawError {
    message: *const c_char,
    function: *const c_char,
    file: *const c_char,
    line: c_int,
    cursor: c_int,
    context: *const c_char,
}

#[repr(C)]
struct RawResult {
    length: usize,
    data: *const c_char,
    stderr: *const c_char,
    error: *const RawError,
}

unsafe extern "C" {
    fn pg_query_parse_protobuf_opts(input: *const c_char, options: c_int) -> RawResult;
    fn pg_query_free_protobuf_parse_result(result: RawResult);
}
