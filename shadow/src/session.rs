//! One client's connection: its login, and then its requests to both servers.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::answers::{Answer, Answers, difference};
use crate::requests::{Request, Requests};
use crate::server::{Link, Server, send};
use crate::wire::{self, MAX_MESSAGE_BYTES};
use crate::{Mode, Proxy};

const CANCEL: u32 = 80_877_102;
const ENCRYPTION: [u32; 2] = [80_877_103, 80_877_104];
const LOGIN_TIME: Duration = Duration::from_secs(60);
/// A follower that is further behind than either is given up.
const MAX_BACKLOG_BYTES: usize = 256 << 20;
const MAX_UNMATCHED: usize = 500_000;
/// How long a follower may go on after its client has left.
const PARTING_TIME: Duration = Duration::from_secs(600);

type Settings = Vec<(String, String)>;
type Backlog = mpsc::UnboundedReceiver<(Bytes, OwnedSemaphorePermit)>;

enum Follower {
    Postgres(Link),
    /// Its place among the proxy's logins. It is reached only once the client is being served.
    Tarn(usize, Settings),
}

/// `number` rises from session to session.
pub async fn serve(proxy: Arc<Proxy>, number: u64, socket: TcpStream) {
    socket.set_nodelay(true).ok();
    let mut client = Link::over(socket);
    match timeout(LOGIN_TIME, admit(&proxy, &mut client)).await {
        Ok(Ok(Some((leader, follower)))) => relay(proxy, number, client, leader, follower).await,
        Ok(Err(error)) => drop(client.send(&wire::fatal("08006", &format!("{error:#}"))).await),
        Ok(Ok(None)) | Err(_) => {}
    }
}

/// `None` for a request to cancel, or a login that PostgreSQL has refused.
async fn admit(proxy: &Proxy, client: &mut Link) -> Result<Option<(Link, Option<Follower>)>> {
    let (startup, code) = loop {
        let startup = client.reader.first().await?;
        match (&startup[4..]).try_get_u32()? {
            code if ENCRYPTION.contains(&code) => client.send(b"N").await?,
            code => break (startup, code),
        }
    };
    if code == CANCEL {
        // Only the server that made the key knows it.
        for server in proxy.tarn.iter().filter(|_| proxy.mode == Mode::Primary).chain([&proxy.postgres]) {
            server.connect().await?.send(&startup).await?;
        }
        return Ok(None);
    }
    let strings: Vec<_> = wire::strings(&startup[8..]).map(|text| String::from_utf8_lossy(text).into_owned()).collect();
    let pairs = strings.as_chunks().0.iter().filter(|[name, _]| !name.is_empty());
    let settings: Settings = pairs.map(|[name, value]| (name.clone(), value.clone())).collect();
    let mut postgres = proxy.postgres.connect().await.context("the proxy cannot reach PostgreSQL")?;
    postgres.send(&startup).await?;
    let Some(greeting) = pass_login(client, &mut postgres).await? else { return Ok(None) };
    let (leader, follower, greeting) = match (proxy.mode, login_for(proxy, &settings)) {
        (Mode::Off, _) | (_, None) => (postgres, None, greeting),
        (Mode::Shadow, Some(Ok(login))) => (postgres, Some(Follower::Tarn(login, settings)), greeting),
        (Mode::Shadow, Some(Err(cause))) => {
            proxy.report.lock().note_incomplete(cause);
            (postgres, None, greeting)
        }
        (Mode::Primary, Some(Ok(login))) => {
            let (tarn, greeting) =
                proxy.tarn[login].log_in(&settings).await.context("the proxy cannot log in to Tarn")?;
            (tarn, Some(Follower::Postgres(postgres)), greeting)
        }
        (Mode::Primary, Some(Err(cause))) => bail!("the proxy cannot serve this session, as {cause}"),
    };
    client.send(&greeting.concat()).await?;
    Ok(Some((leader, follower)))
}

/// `None` for a session that is not of the database that is shadowed, or is for replication.
fn login_for(proxy: &Proxy, settings: &Settings) -> Option<Result<usize, &'static str>> {
    let setting = |name: &str| settings.iter().rfind(|setting| setting.0 == name).map(|setting| setting.1.as_str());
    let user = setting("user")?;
    let is_shadowed =
        setting("database").unwrap_or(user) == proxy.postgres.database() && setting("replication").is_none();
    is_shadowed.then(|| proxy.tarn.iter().position(|it: &Server| it.logs_in_as(user)).ok_or("no --tarn has their role"))
}

/// Gives what PostgreSQL said once it had accepted the client.
async fn pass_login(client: &mut Link, postgres: &mut Link) -> Result<Option<Vec<Bytes>>> {
    let mut greeting = Vec::new();
    loop {
        let message = postgres.reader.one().await?;
        let (tag, body) = wire::messages(&message).next().expect("it is whole");
        match (tag, body.first_chunk().copied().map(u32::from_be_bytes)) {
            (b'E', _) => return client.send(&message).await.map(|()| None).map_err(Into::into),
            (b'v', _) | (b'R', Some(0 | 12)) => client.send(&message).await?,
            (b'R', kind) => {
                // A proof that is bound to a TLS channel cannot pass a proxy.
                let unbound = (kind == Some(10)).then(|| wire::message(b'R', b"\0\0\0\x0aSCRAM-SHA-256\0\0"));
                client.send(unbound.as_deref().unwrap_or(&message)).await?;
                postgres.send(&client.reader.one().await?).await?;
            }
            _ => greeting.push(message),
        }
        if tag == b'Z' {
            return Ok(Some(greeting));
        }
    }
}

async fn relay(proxy: Arc<Proxy>, number: u64, mut client: Link, mut leader: Link, follower: Option<Follower>) {
    (client.reader.max_bytes, leader.reader.max_bytes) = (MAX_MESSAGE_BYTES, MAX_MESSAGE_BYTES);
    let ((queue, backlog), room) = (mpsc::unbounded_channel(), Arc::new(Semaphore::new(MAX_BACKLOG_BYTES)));
    let comparison = Arc::new(Comparison {
        proxy: proxy.clone(),
        number,
        unmatched: Mutex::default(),
        over: CancellationToken::new(),
    });
    let following = follower.map(|follower| tokio::spawn(comparison.clone().follow(follower, backlog)));
    let is_compared = || following.is_some() && !comparison.over.is_cancelled();
    let inward = async {
        let mut requests = Requests::default();
        while let Ok(batch) = client.reader.batch().await {
            if is_compared() {
                comparison.note_requests(wire::messages(&batch).filter_map(|(tag, body)| requests.read(tag, body)));
                match room.clone().try_acquire_many_owned(batch.len() as u32) {
                    Ok(room) => drop(queue.send((batch.clone(), room))),
                    Err(_) => comparison.give_up("the second server fell too far behind"),
                }
            }
            if send(&mut leader.writer, &batch).await.is_err() {
                break;
            }
        }
    };
    let outward = async {
        let mut answers = Answers::default();
        while let Ok(batch) = leader.reader.batch().await {
            if is_compared() {
                comparison.note_answers(0, &batch, &mut answers);
            }
            if send(&mut client.writer, &batch).await.is_err() {
                break;
            }
        }
    };
    tokio::select! {
        () = inward => {}
        () = outward => {}
    }
    let Some(following) = following else { return };
    proxy.stragglers.send_modify(|numbers| _ = numbers.insert(number));
    drop((client, leader, queue));
    if timeout(PARTING_TIME, following).await.is_err() {
        comparison.give_up("the second server fell too far behind");
    }
    proxy.stragglers.send_modify(|numbers| _ = numbers.remove(&number));
}

struct Comparison {
    proxy: Arc<Proxy>,
    number: u64,
    unmatched: Mutex<Unmatched>,
    over: CancellationToken,
}

/// The leader's side is 0, and the follower's 1.
#[derive(Default)]
struct Unmatched {
    requests: VecDeque<Request>,
    answers: [VecDeque<(Answer, Instant)>; 2],
    /// A server begins a request no earlier than it has answered the one before.
    free_since: [Option<Instant>; 2],
}

impl Comparison {
    fn give_up(&self, cause: &str) {
        if !self.over.is_cancelled() {
            self.over.cancel();
            tracing::warn!("a session is no longer compared, as {cause}");
            self.proxy.report.lock().note_incomplete(cause);
            *self.unmatched.lock() = Unmatched::default();
        }
    }

    fn note_requests(&self, requests: impl Iterator<Item = Request>) {
        let requests: Vec<_> = requests.collect();
        let mut unmatched = self.unmatched.lock();
        unmatched.requests.extend(requests);
        if unmatched.requests.len() > MAX_UNMATCHED {
            drop(unmatched);
            self.give_up("the second server fell too far behind");
        }
    }

    fn note_answers(&self, side: usize, batch: &[u8], reader: &mut Answers) {
        let whole: Vec<_> = wire::messages(batch).filter_map(|(tag, body)| reader.read(tag, body)).collect();
        let Unmatched { requests, answers, free_since } = &mut *self.unmatched.lock();
        answers[side].extend(whole);
        while answers.iter().all(|answers| !answers.is_empty())
            && let Some(Request { shape, sent_at }) = requests.pop_front()
        {
            let mut sides = [0, 1].map(|side| {
                let (answer, at) = answers[side].pop_front().expect("it is not empty");
                (answer, at - free_since[side].replace(at).map_or(sent_at, |free| free.max(sent_at)))
            });
            sides.rotate_left(usize::from(self.proxy.mode == Mode::Primary));
            let [(postgres, its_time), (tarn, our_time)] = sides;
            self.proxy.report.lock().add(shape, difference(&postgres, &tarn), [its_time, our_time]);
        }
    }

    async fn follow(self: Arc<Self>, follower: Follower, backlog: Backlog) {
        if let Some(Err(cause)) = self.over.run_until_cancelled(self.replay(follower, backlog)).await {
            self.give_up(cause);
        }
    }

    async fn replay(&self, follower: Follower, mut backlog: Backlog) -> Result<(), &'static str> {
        // What an earlier session of the same program did must come first.
        self.proxy.catch_up(self.number).await;
        let Link { mut reader, mut writer } = match follower {
            Follower::Postgres(link) => link,
            Follower::Tarn(login, settings) => {
                let opened = self.proxy.tarn[login].log_in(&settings).await;
                opened
                    .inspect_err(|error| tracing::warn!("cannot log in to Tarn: {error:#}"))
                    .map_err(|_| "the login to Tarn failed")?
                    .0
            }
        };
        reader.max_bytes = MAX_MESSAGE_BYTES;
        self.unmatched.lock().free_since[1] = Some(Instant::now());
        let inward = async {
            while let Some((batch, _room)) = backlog.recv().await {
                send(&mut writer, &batch).await.ok();
            }
            send(&mut writer, &wire::message(b'X', &[])).await.ok();
            std::future::pending().await
        };
        let outward = async {
            let mut answers = Answers::default();
            while let Ok(batch) = reader.batch().await {
                self.note_answers(1, &batch, &mut answers);
            }
        };
        tokio::select! {
            () = inward => {}
            () = outward => {}
        }
        // It has closed the connection. That is in order if the client asks nothing more, and all was answered.
        let is_answered = {
            let unmatched = self.unmatched.lock();
            unmatched.answers[1].len() >= unmatched.requests.len()
        };
        let is_goodbye = |(batch, _): (Bytes, _)| batch.first() == Some(&b'X');
        if is_answered && backlog.recv().await.is_none_or(is_goodbye) {
            Ok(())
        } else {
            Err("the second server ended the session")
        }
    }
}
