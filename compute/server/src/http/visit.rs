//! Runs requests in a session on a core.
//!
//! A request's last bytes are sent only after its commit, and after its session has closed if it is going to. Whoever
//! drops the [`Answer`] before then ends the session, which stops the statement and rolls back.

use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tarn_exec::session::{Login, Session, TransactionStatus};
use tarn_platform::fiber::{self, Interrupt};
use tarn_types::{Error, Result, err};
use tokio::sync::{mpsc, oneshot};

use super::collector::Collector;
use super::format::Format;
use super::statement::{Statement, with_type_names};
use crate::Shared;
use crate::metrics::CoreMetrics;
use crate::pgwire::internal_error;

/// What one request does.
#[derive(Default)]
pub(super) struct Work {
    /// A `BEGIN` to run first.
    pub begin: Option<String>,
    pub statements: Vec<Statement>,
    /// The results go in `{"results": […]}`.
    pub is_batch: bool,
    pub script: Option<String>,
    /// There is one if there are statements or a script.
    pub format: Option<Box<dyn Format>>,
    pub end: Option<End>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    Commit,
    Rollback,
}

pub(super) struct Failure {
    pub error: Error,
    /// Which of a batch's it was.
    pub statement: Option<usize>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, statement: None }
    }
}

/// Work, and the way back to the request that it came with.
pub(super) struct Order {
    work: Work,
    chunks: mpsc::Sender<Vec<u8>>,
    rest: oneshot::Sender<Result<Vec<u8>, Failure>>,
}

pub(super) struct Answer {
    /// Only a streamed format has any.
    pub chunks: mpsc::Receiver<Vec<u8>>,
    rest: oneshot::Receiver<Result<Vec<u8>, Failure>>,
}

impl Work {
    pub fn order(self) -> (Order, Answer) {
        let ((chunks, chunks_out), (rest, rest_out)) = (mpsc::channel(1), oneshot::channel());
        (Order { work: self, chunks, rest }, Answer { chunks: chunks_out, rest: rest_out })
    }

    /// Does it in a session of its own.
    pub fn start(self, shared: &Shared, login: Login) -> Answer {
        let (order, answer) = self.order();
        let stay = shared.prolong_stay(login.tenant);
        shared.on_a_core(async |shared, core| {
            serve(shared, core, login, order, None).await;
            drop(stay);
        });
        answer
    }
}

impl Order {
    pub fn refuse(self, error: Error) {
        self.rest.send(Err(error.into())).ok();
    }
}

impl Answer {
    /// What follows the chunks.
    pub async fn rest(self) -> Result<Vec<u8>, Failure> {
        let never_started = || err!(CANNOT_CONNECT_NOW, "the database system is shutting down").into();
        self.rest.await.unwrap_or_else(|_| Err(never_started()))
    }
}

/// The later requests of a transaction, and how long to wait for each.
pub(super) type Sequel<'a> = (&'a mut mpsc::Receiver<Order>, Duration);

pub(super) async fn serve(
    shared: Arc<Shared>,
    core: usize,
    login: Login,
    mut order: Order,
    mut sequel: Option<Sequel<'_>>,
) {
    let (interrupt, client) = (Arc::<Interrupt>::default(), Rc::<Collector>::default());
    let (node, flag, collector) = (shared.node.clone(), interrupt.clone(), client.clone());
    let opened = on_fiber(&interrupt, order.rest.closed(), move || Session::open(node, login, flag, collector));
    let session = match opened.await.flatten() {
        Ok(session) => session,
        Err(error) => return order.refuse(error),
    };
    let last_words = loop {
        let Order { work, chunks, mut rest } = order;
        let visit = (session.clone(), client.clone(), shared.clone(), sequel.is_some());
        let ran = on_fiber(&interrupt, rest.closed(), move || {
            let (session, client, shared, may_stay) = visit;
            Visit { session: &session, client: &client, metrics: &shared.metrics.cores[core], may_stay }
                .run(work, chunks)
        });
        let (outcome, is_in_transaction) =
            session.meter().measure_polls(ran).await.unwrap_or_else(|error| (Err(error.into()), false));
        let Some(sequel) = sequel.as_mut().filter(|_| is_in_transaction && !session.must_end()) else {
            break Some((rest, outcome));
        };
        // A client that has missed an answer cannot know what it would commit.
        let Ok(()) = rest.send(outcome) else { break None };
        let Some(next) = next_order(&session, sequel).await else { break None };
        order = next;
    };
    on_fiber(&interrupt, std::future::pending(), move || session.close()).await.ok();
    if let Some((rest, outcome)) = last_words {
        rest.send(outcome).ok();
    }
}

/// `None` once the session must end.
async fn next_order(session: &Session, (orders, timeout): &mut Sequel<'_>) -> Option<Order> {
    let deadline = std::time::Instant::now() + *timeout;
    let deadline = session.idle_limit().map_or(deadline, |(limit, _)| limit.min(deadline));
    tokio::select! {
        biased;
        _ = poll_fn(|context| session.poll_idle(context, true)) => None,
        order = orders.recv() => order,
        () = tokio::time::sleep_until(deadline.into()) => None,
    }
}

pub(super) async fn on_fiber<T: 'static>(
    interrupt: &Arc<Interrupt>,
    client_lost: impl Future<Output = ()>,
    body: impl FnOnce() -> T + 'static,
) -> Result<T> {
    let fiber = fiber::run(interrupt.clone(), body);
    let mut fiber = fiber.map_err(|cause| err!(OUT_OF_MEMORY, "could not allocate a stack: {cause}"))?;
    tokio::select! {
        biased;
        () = client_lost => interrupt.lose_client(),
        outcome = &mut fiber => return outcome.map_err(internal_error),
    }
    fiber.await.map_err(internal_error)
}

/// One request's turn in the session.
struct Visit<'a> {
    session: &'a Rc<Session>,
    client: &'a Collector,
    metrics: &'a CoreMetrics,
    /// The session may be left in a transaction.
    may_stay: bool,
}

impl Visit<'_> {
    /// Also says whether a transaction is open.
    fn run(&self, mut work: Work, chunks: mpsc::Sender<Vec<u8>>) -> (Result<Vec<u8>, Failure>, bool) {
        self.session.wake();
        self.client.open(work.format.take(), chunks, work.script.is_some().then_some(self.session));
        let outcome = fiber::catch(|| self.perform(&work)).unwrap_or_else(|panic| Err(internal_error(panic).into()));
        if let Err(Failure { error, .. }) = &outcome {
            self.metrics.errors.add(1);
            self.session.log_failure(error);
            self.session.abort();
        }
        let bytes = self.client.close();
        let is_in_transaction = self.session.become_idle() != TransactionStatus::Idle;
        if outcome.is_ok() && is_in_transaction && !self.may_stay {
            let error = err!(INVALID_TRANSACTION_STATE, "the request left a transaction open, so it was rolled back");
            return (Err(error.hint("Send a batch, or begin with POST /v1/transactions.").into()), true);
        }
        (outcome.map(|()| bytes), is_in_transaction)
    }

    fn perform(&self, work: &Work) -> Result<(), Failure> {
        work.begin.iter().try_for_each(|begin| self.session.simple_query(begin))?;
        if let Some(script) = &work.script {
            self.metrics.queries.add(1);
            self.session.simple_query(script)?;
            return Ok(self.client.check()?);
        }
        let punctuate = |text: &str| {
            if work.is_batch {
                self.client.write(|output| output.bytes.extend(text.bytes()));
            }
        };
        punctuate("{\"results\":[");
        for (position, statement) in work.statements.iter().enumerate() {
            punctuate(if position > 0 { "," } else { "" });
            self.execute(statement).map_err(|error| Failure { error, statement: work.is_batch.then_some(position) })?;
        }
        punctuate("]}");
        let Some(end) = work.end else { return Ok(()) };
        self.session.simple_query(if end == End::Commit { "COMMIT" } else { "ROLLBACK" })?;
        if end == End::Commit && self.client.completion.take().0 == "ROLLBACK" {
            return Err(err!(IN_FAILED_SQL_TRANSACTION, "the transaction had failed, so it was rolled back").into());
        }
        Ok(())
    }

    fn execute(&self, statement: &Statement) -> Result<()> {
        self.metrics.queries.add(1);
        let columns = with_type_names(statement.bind(self.session)?, self.session)?;
        self.client.write(|output| output.format.begin(columns, &mut output.bytes))?;
        self.client.rows_sent.set(0);
        self.session.execute("", None)?;
        self.session.close_portal("");
        let (tag, rows) = self.client.completion.take();
        let rows = rows.or(Some(self.client.rows_sent.get()).filter(|sent| *sent > 0));
        // What can fail in writing the result must fail before the commit.
        self.client.write(|output| output.format.end(&tag, rows, &mut output.bytes).and(output.check_size()))?;
        self.session.sync()
    }
}
