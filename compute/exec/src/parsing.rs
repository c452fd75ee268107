//! Runs the parser, which measures its thread's stack, cannot be interrupted, and builds a tree far larger than its text.

use tarn_platform::{affinity, fiber};
use tarn_sql::parser::{self, Grammar, Statement};
use tarn_types::Result;
use tokio::sync::{Semaphore, oneshot};

use crate::context::interrupted;
use crate::lexer;

/// A longer text is parsed on a thread of its own, so that its core goes on serving and a cancel takes effect.
const INLINE_BYTES: usize = 16 << 10;
const THREAD_STACK_BYTES: usize = 64 << 20;

/// Bounds the threads, also those whose statements were canceled, and the memory that they take.
static TURNS: Semaphore = Semaphore::const_new(2);

pub fn parse(sql: &str) -> Result<Vec<Statement>> {
    parse_as(sql, Grammar::Statements)
}

pub fn parse_as(sql: &str, grammar: Grammar) -> Result<Vec<Statement>> {
    if sql.len() <= INLINE_BYTES {
        return fiber::on_parent_stack(|| parser::parse_as(sql, grammar));
    }
    let turn = fiber::wait_interruptibly(TURNS.acquire()).map_err(interrupted)?;
    let (sql, (sender, parsed)) = (sql.to_owned(), oneshot::channel());
    let thread = std::thread::Builder::new().name("tarn-parse".to_owned()).stack_size(THREAD_STACK_BYTES);
    let started = thread.spawn(move || {
        affinity::unbind();
        sender.send(lexer::check_token_count(&sql).and_then(|()| parser::parse_as(&sql, grammar))).ok();
        drop(turn);
    });
    started.map_err(|cause| err!(OUT_OF_MEMORY, "could not start a thread for the parser: {cause}"))?;
    fiber::wait_interruptibly(parsed).map_err(interrupted)?.map_err(|_| err!(INTERNAL_ERROR, "the parser failed"))?
}
