//! Transactions that span requests. Each answers only to the credentials that began it.

use std::collections::HashMap;
use std::time::Duration;

use axum::http::StatusCode;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tarn_http::{ApiError, Body, Created, NoContent, Path};
use tarn_types::{Error, err};
use tokio::sync::mpsc;

use super::caller::{Caller, Identity};
use super::visit::{self, Answer, End, Order, Work};
use super::{State, sql_error};

const DEFAULT_TIMEOUT_SECONDS: u64 = 30;
const MAX_TIMEOUT_SECONDS: u64 = 3600;

/// By id. A transaction's requests take turns in its queue.
#[derive(Default)]
pub(crate) struct Transactions(Mutex<HashMap<String, (Identity, mpsc::Sender<Order>)>>);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewTransaction {
    database: Option<String>,
    isolation: Option<Isolation>,
    read_only: Option<bool>,
    /// It is rolled back after this long without a request. The default is 30, and the most is 3600.
    timeout_seconds: Option<u64>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Isolation {
    ReadCommitted,
    RepeatableRead,
    Serializable,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Transaction {
    id: String,
    timeout_seconds: u64,
}

/// What is left out follows the session's defaults.
pub(super) fn begin_command(isolation: Option<Isolation>, read_only: Option<bool>) -> String {
    let isolation = isolation.map_or("", |isolation| match isolation {
        Isolation::ReadCommitted => " ISOLATION LEVEL READ COMMITTED",
        Isolation::RepeatableRead => " ISOLATION LEVEL REPEATABLE READ",
        Isolation::Serializable => " ISOLATION LEVEL SERIALIZABLE",
    });
    format!(
        "BEGIN{isolation}{}",
        read_only.map_or("", |read_only| if read_only { " READ ONLY" } else { " READ WRITE" })
    )
}

pub(super) async fn begin(
    caller: Caller,
    shared: State,
    Body(new): Body<NewTransaction>,
) -> Result<Created<Transaction>, ApiError> {
    let timeout_seconds = new.timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS);
    if !(1..=MAX_TIMEOUT_SECONDS).contains(&timeout_seconds) {
        return Err(ApiError::invalid(format!("timeout_seconds is from 1 to {MAX_TIMEOUT_SECONDS}")));
    }
    let login = caller.login(new.database).map_err(sql_error)?;
    let (first, answer) = Work { begin: Some(begin_command(new.isolation, new.read_only)), ..Work::default() }.order();
    let transaction = Transaction { id: format!("{:032x}", rand::random::<u128>()), timeout_seconds };
    let (id, stay) = (transaction.id.clone(), shared.prolong_stay(login.tenant));
    shared.on_a_core(async move |shared, core| {
        let (queue, mut orders) = mpsc::channel(1);
        shared.transactions.0.lock().insert(id.clone(), (caller.identity, queue));
        visit::serve(shared.clone(), core, login, first, Some((&mut orders, Duration::from_secs(timeout_seconds))))
            .await;
        drop(stay);
        shared.transactions.0.lock().remove(&id);
        orders.close();
        while let Some(order) = orders.recv().await {
            order.refuse(no_transaction());
        }
    });
    answer.rest().await?;
    Ok(Created(format!("/v1/transactions/{}", transaction.id), transaction))
}

pub(super) async fn commit(caller: Caller, shared: State, Path(id): Path) -> Result<NoContent, ApiError> {
    let work = Work { end: Some(End::Commit), ..Work::default() };
    shared.transactions.submit(&caller, &id, work).await?.rest().await?;
    Ok(NoContent)
}

pub(super) async fn roll_back(caller: Caller, shared: State, Path(id): Path) -> Result<NoContent, ApiError> {
    let work = Work { end: Some(End::Rollback), ..Work::default() };
    if let Ok(answer) = shared.transactions.submit(&caller, &id, work).await {
        // It can fail only by ending the session, which rolls back too.
        answer.rest().await.ok();
    }
    Ok(NoContent)
}

impl Transactions {
    pub(super) async fn submit(&self, caller: &Caller, id: &str, work: Work) -> Result<Answer, ApiError> {
        let found = self.0.lock().get(id).filter(|(owner, _)| *owner == caller.identity).cloned();
        let (order, answer) = work.order();
        match found {
            Some((_, queue)) if queue.send(order).await.is_ok() => Ok(answer),
            _ => Err(ApiError { status: StatusCode::NOT_FOUND, ..sql_error(no_transaction()) }),
        }
    }
}

fn no_transaction() -> Error {
    err!(NO_ACTIVE_SQL_TRANSACTION, "there is no such transaction")
        .hint("It has ended or timed out, or other credentials began it.")
}
