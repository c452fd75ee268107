//! PostgreSQL's protocol, versions 3.0 and 3.2.
//!
//! An idle connection is a small task that waits for its socket. Once a whole message has arrived, a fiber handles it
//! and all that came with it, and the replies leave in one write.

mod backend;
mod forward;
mod frontend;
mod linger;
mod messages;
mod scram;
mod socket;
mod startup;
mod talk;
mod tls;
mod wire;

use std::future::poll_fn;
use std::os::fd::RawFd;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tarn_exec::session::{Login, Session, Severity};
use tarn_platform::fiber::{self, Interrupt};
use tarn_types::{Error, Result, err};
use tokio::time::{Instant, Sleep};

pub(crate) use backend::Output;
pub(crate) use forward::add_routes;
pub(crate) use scram::mock_verifier;
pub(crate) use socket::Socket;
pub(crate) use startup::{parse_options, truncate};
pub(crate) use tls::Tls;

use self::forward::Venue;
use self::linger::Linger;
use self::messages::{Flow, Handler};
use self::wire::Wire;
use crate::Shared;
use crate::placement::{Phase, Stay};

const LOGIN_TIME: Duration = Duration::from_secs(60);
/// How long a client has to take the last words on a connection.
const FAREWELL_TIME: Duration = Duration::from_millis(500);
/// How often a long statement's client is checked on. It counts as gone at the second check that finds it so, which
/// lets a short statement finish for a client that did not wait.
const HANG_UP_CHECK: Duration = Duration::from_millis(50);

/// A packed session.
type Parcel = Vec<u8>;

/// How a session begins at this node.
struct Entry {
    login: Login,
    /// Empty for a new session.
    parcel: Parcel,
    /// It is at work.
    stay: Option<Stay>,
}

pub(crate) async fn serve(socket: std::net::TcpStream, shared: Arc<Shared>, core: usize) {
    let Ok(socket) = Socket::new(socket) else { return };
    serve_socket(socket, None, Arc::default(), shared, core).await;
}

/// If a login is `granted`, the client gets that one, and is asked for no password.
pub(crate) async fn serve_socket(
    socket: Socket,
    granted: Option<Login>,
    interrupt: Arc<Interrupt>,
    shared: Arc<Shared>,
    core: usize,
) {
    let (mut runner, wire) = (Runner::new(&socket, interrupt), Rc::new(Wire::new(socket, shared.clone(), core)));
    let ending = match log_in(&wire, &shared, granted).await {
        Ok(Some((login, venue))) => follow_tenant(login, venue, &wire, &shared, &mut runner).await,
        Ok(None) => Ok(()),
        Err(refusal) => Err(count_refusal(&wire, refusal)),
    };
    take_leave(&wire, ending).await;
}

async fn serve_forwarded(socket: Socket, entry: Entry, shared: Arc<Shared>, core: usize) {
    let (mut runner, wire) = (Runner::new(&socket, Arc::default()), Rc::new(Wire::new(socket, shared.clone(), core)));
    wire.is_authenticated.set(true);
    let ending = match hold_session(entry, &wire, &shared, &mut runner).await {
        Ok(Some(parcel)) => {
            shared.overdue.run_until_cancelled(forward::send_back(&wire, &parcel)).await.unwrap_or(Ok(()))
        }
        ending => ending.map(drop),
    };
    take_leave(&wire, ending).await;
}

/// `None` if the client came only to cancel a statement, or left.
async fn log_in(wire: &Rc<Wire>, shared: &Arc<Shared>, granted: Option<Login>) -> Result<Option<(Login, Venue)>> {
    let entering = async {
        let handshake = tokio::time::timeout(LOGIN_TIME, startup::handshake(wire, shared, granted)).await;
        let login = handshake.map_err(|_| err!(QUERY_CANCELED, "canceling authentication due to timeout"))??;
        let Some(login) = login else { return Ok(None) };
        forward::find_venue(shared, &login, &[]).await.map(|venue| Some((login, venue)))
    };
    let entered = shared.draining.run_until_cancelled(entering).await;
    entered.ok_or_else(|| err!(CANNOT_CONNECT_NOW, "the database system is shutting down"))?
}

/// Runs or relays the session, wherever its tenant goes.
async fn follow_tenant(
    login: Login,
    mut venue: Venue,
    wire: &Rc<Wire>,
    shared: &Arc<Shared>,
    runner: &mut Runner,
) -> Result<()> {
    let mut parcel = Parcel::new();
    loop {
        let moved = match venue {
            Venue::Here(stay) => {
                hold_session(Entry { login: login.clone(), parcel, stay }, wire, shared, runner).await?
            }
            Venue::At(owner) => {
                drop(parcel);
                owner.relay(wire, shared).await?
            }
        };
        let Some(packed) = moved else { return Ok(()) };
        let found = shared.draining.run_until_cancelled(forward::find_venue(shared, &login, &packed)).await;
        (venue, parcel) = (found.ok_or_else(forward::stopping)??, packed);
    }
}

/// Gives a parcel if the session is to go on at another node.
async fn hold_session(entry: Entry, wire: &Rc<Wire>, shared: &Shared, runner: &mut Runner) -> Result<Option<Parcel>> {
    let Entry { login, parcel, stay } = entry;
    let (client, node, interrupt) = (wire.clone(), shared.node.clone(), runner.interrupt.clone());
    let open = move || {
        Ok(Box::new(match parcel.is_empty() {
            true => Handler::greet(Session::open(node, login, interrupt, client.clone())?, client, stay)?,
            false => Handler::resume(Session::unpack(node, &login, &parcel, interrupt, client.clone())?, client, stay),
        }))
    };
    let handler = runner.run(open).await.flatten().map_err(|refusal| count_refusal(wire, refusal))?;
    converse(handler, wire, runner).await
}

fn count_refusal(wire: &Wire, refusal: Error) -> Error {
    wire.metrics().failed_logins.add(1);
    refusal
}

async fn take_leave(wire: &Wire, ending: Result<()>) {
    if let Err(error) = ending {
        tracing::debug!(%error, "a connection ends");
        wire.report(Severity::Fatal, &error);
    }
    let _ = tokio::time::timeout(FAREWELL_TIME, wire.close()).await;
}

async fn converse(mut handler: Box<Handler>, wire: &Wire, runner: &mut Runner) -> Result<Option<Parcel>> {
    let (mut linger, meter) = (Linger::default(), handler.session.meter().clone());
    let ending = loop {
        match linger.wait(handler.session.pid(), wait_for_work(&mut handler, wire)).await {
            Ok(Call::Work) => {}
            Ok(Call::Move) => break handler.session.pack().map(Some),
            Err(error) => break Err(error),
        }
        let flow;
        (flow, handler) = meter.measure_polls(runner.run(move || (handler.handle_arrivals(), handler))).await?;
        match flow {
            Ok(Flow::Continue) => {}
            Ok(Flow::Goodbye) => break Ok(None),
            Err(error) => break Err(error),
        }
    };
    runner.run(move || handler.session.close()).await?;
    ending
}

enum Call {
    /// A whole message or a notification is there.
    Work,
    Move,
}

/// Fails when the session must end.
async fn wait_for_work(handler: &mut Handler, wire: &Wire) -> Result<Call> {
    let is_at_rest = handler.stay.is_some() && handler.is_at_rest();
    let mut stay = handler.stay.as_mut().filter(|_| is_at_rest);
    stay.iter_mut().for_each(|stay| stay.rest());
    let limit = handler.is_ready.then(|| handler.session.idle_limit()).flatten();
    let mut timeout = pin!(async {
        let Some((deadline, error)) = limit else { return std::future::pending().await };
        tokio::time::sleep_until(deadline.into()).await;
        error
    });
    poll_fn(|context| {
        // This also has the task woken when the tenant's phase changes.
        let has_news = handler.session.poll_idle(context, handler.is_ready)?.is_ready();
        if stay.as_ref().is_some_and(|stay| stay.phase() == Phase::Leaving) {
            return Poll::Ready(Ok(Call::Move));
        }
        if !has_news && wire.poll_message(context)?.is_pending() {
            return timeout.as_mut().poll(context).map(Err);
        }
        if stay.as_mut().is_none_or(|stay| stay.start_work()) { Poll::Ready(Ok(Call::Work)) } else { Poll::Pending }
    })
    .await
}

/// Runs a connection's fibers, and watches meanwhile for its client to vanish.
struct Runner {
    /// A tunnel has none, and is watched by whoever relays it.
    descriptor: Option<RawFd>,
    interrupt: Arc<Interrupt>,
    /// Kept between fibers, so that a short wait does not have to set a timer.
    timer: Pin<Box<Sleep>>,
}

impl Runner {
    fn new(socket: &Socket, interrupt: Arc<Interrupt>) -> Self {
        Self { descriptor: socket.descriptor(), interrupt, timer: Box::pin(tokio::time::sleep(HANG_UP_CHECK)) }
    }

    async fn run<T: 'static>(&mut self, body: impl FnOnce() -> T + 'static) -> Result<T> {
        let fiber = fiber::run(self.interrupt.clone(), body);
        let mut fiber = fiber.map_err(|cause| err!(OUT_OF_MEMORY, "could not allocate a stack: {cause}"))?;
        let mut has_hung_up = false;
        let outcome = poll_fn(|context| {
            let progress = Pin::new(&mut fiber).poll(context);
            while progress.is_pending() && self.timer.as_mut().poll(context).is_ready() {
                if std::mem::replace(&mut has_hung_up, self.descriptor.is_some_and(socket::has_hung_up)) {
                    self.interrupt.lose_client();
                }
                self.timer.as_mut().reset(Instant::now() + HANG_UP_CHECK);
            }
            progress
        });
        outcome.await.map_err(internal_error)
    }
}

pub(crate) fn internal_error(panic: fiber::Panic) -> Error {
    err!(INTERNAL_ERROR, "internal error: {panic}")
}

fn violation(message: impl std::fmt::Display) -> Error {
    err!(PROTOCOL_VIOLATION, "{message}")
}
