//! Runs the live queries of one role in one database: each once for all its subscribers, and again after any commit that
//! wrote to a table which it read. Between such commits it holds no session.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tarn_format::{DatabaseId, Lsn, StorageId, TenantId};
use tarn_server::Statement;
use tarn_types::{Error, Oid, Result};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep};

use super::Subscription;
use super::result::{Rows, Rules, Version, rows_by_key};
use crate::Shared;
use crate::sql::{Identity, Sql};

/// After a quota has turned the queries away.
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// It rests for this part of the time that it has worked, so that commits gather and others get the core.
const REST_SHARE: u32 = 2;

type Versions = watch::Receiver<Result<Arc<Version>>>;
type Place = (TenantId, String, Oid, Option<String>);

#[derive(Default)]
pub(crate) struct Hubs(Mutex<HashMap<Place, mpsc::UnboundedSender<Request>>>);

struct Request {
    /// The same for the same query.
    text: String,
    query: Query,
    reply: oneshot::Sender<Result<Versions>>,
}

struct Query {
    statement: Statement,
    key: Option<Vec<String>>,
}

struct Followed {
    query: Arc<Query>,
    /// Absent before its first run.
    versions: Option<watch::Sender<Result<Arc<Version>>>>,
    /// They get a result that was read after they asked.
    newcomers: Vec<oneshot::Sender<Result<Versions>>>,
    storages: Vec<StorageId>,
    is_due: bool,
}

struct Hub {
    shared: Arc<Shared>,
    identity: Identity,
    queries: HashMap<String, Followed>,
    /// The commit up to which the log has been looked at.
    seen: Option<(DatabaseId, Lsn)>,
}

impl Hubs {
    pub(super) async fn subscribe(
        &self,
        shared: &Arc<Shared>,
        identity: Identity,
        asked: Subscription,
    ) -> Result<Versions> {
        let text = serde_json::to_string(&(&asked.sql, &asked.params, &asked.key)).expect("plain data serialises");
        let query = Query { statement: Statement::new(asked.sql, &asked.params)?, key: asked.key };
        let (login, key) = (&identity.login, identity.caller.as_ref().and_then(|caller| caller.key()));
        let place = (login.tenant, login.database.clone(), login.role, key.map(str::to_owned));
        let (reply, answer) = oneshot::channel();
        let start = |place: &Place| {
            let (requests, queue) = mpsc::unbounded_channel();
            let hub = Hub { shared: shared.clone(), identity, queries: HashMap::new(), seen: None };
            tokio::spawn(hub.run(place.clone(), queue));
            requests
        };
        self.0.lock().entry(place).or_insert_with_key(start).send(Request { text, query, reply }).ok();
        answer.await.unwrap_or_else(|_| Err(err!(INTERNAL_ERROR, "the live query was lost")))
    }
}

impl Hub {
    async fn run(mut self, place: Place, mut requests: mpsc::UnboundedReceiver<Request>) {
        loop {
            while let Ok(request) = requests.try_recv() {
                self.admit(request);
            }
            let began = Instant::now();
            let outcome = match self.queries.values().any(|followed| followed.is_due) {
                true => self.refresh().await.map(|()| began.elapsed() / REST_SHARE),
                false => Ok(Duration::ZERO),
            };
            match outcome {
                Ok(rest) if rest < Duration::from_millis(1) => {}
                Ok(rest) => sleep(rest).await,
                Err(error) if is_quota(&error) => {
                    self.queries.values_mut().for_each(|followed| followed.refuse_newcomers(&error));
                    sleep(RETRY_DELAY).await;
                }
                Err(error) => self.fail(&error),
            }
            self.queries.retain(|_, followed| followed.versions.as_ref().is_some_and(|versions| !versions.is_closed()));
            if self.queries.is_empty() {
                let mut hubs = self.shared.hubs.0.lock();
                if requests.is_empty() {
                    hubs.remove(&place);
                    return;
                }
                self.seen = None;
            } else if let Err(error) = self.wait(&mut requests).await {
                self.fail(&error);
            }
        }
    }

    fn admit(&mut self, Request { text, query, reply }: Request) {
        let (query, newcomers, storages) = (Arc::new(query), Vec::new(), Vec::new());
        let followed =
            self.queries.entry(text).or_insert(Followed { query, versions: None, newcomers, storages, is_due: true });
        followed.newcomers.push(reply);
        followed.is_due = true;
    }

    async fn wait(&mut self, requests: &mut mpsc::UnboundedReceiver<Request>) -> Result<()> {
        let shared = self.shared.clone();
        self.identity.caller.iter().try_for_each(|caller| shared.server.check_still_valid(caller))?;
        let Some((stream, commit)) = self.seen.as_mut().filter(|_| self.queries.values().all(|it| !it.is_due)) else {
            return Ok(());
        };
        tokio::select! {
            biased;
            touched = shared.server.node().environment().next_commits(*stream, commit) => {
                let touched = touched?;
                self.queries.values_mut().for_each(|followed| followed.is_due = touched.any_of(&followed.storages));
            }
            Some(request) = requests.recv() => self.admit(request),
        }
        Ok(())
    }

    async fn refresh(&mut self) -> Result<()> {
        let due = self.queries.iter().filter(|(_, followed)| followed.is_due);
        let (texts, queries): (Vec<_>, Vec<_>) =
            due.map(|(text, followed)| (text.clone(), followed.query.clone())).unzip();
        let seen = self.seen;
        let running = self.shared.visit(&self.identity, move |sql| {
            let present = sql.session.last_commit();
            if seen.is_some_and(|(stream, _)| stream != present.0) {
                bail!(CANNOT_CONNECT_NOW, "the database was restored");
            }
            seen.map_or(Ok(()), |(_, commit)| sql.session.wait_until_visible(commit))?;
            sql.script("BEGIN READ ONLY")?;
            let rules = Rules::of(sql)?;
            sql.script("ROLLBACK")?;
            Ok((present, rules, queries.iter().map(|query| query.run(sql)).collect::<Result<Vec<_>>>()?))
        });
        let (present, rules, outcomes) = running.await?;
        self.seen.get_or_insert(present);
        for (text, outcome) in texts.iter().zip(outcomes) {
            let followed = self.queries.get_mut(text).expect("it was due");
            match outcome {
                Ok((rows, storages)) => followed.publish(rows, storages, rules),
                Err(error) => followed.fail(&error),
            }
        }
        Ok(())
    }

    fn fail(&mut self, error: &Error) {
        self.queries.drain().for_each(|(_, mut followed)| followed.fail(error));
    }
}

/// Of connections or of the rate.
fn is_quota(error: &Error) -> bool {
    matches!(error.state.as_str(), "53300" | "53400")
}

impl Query {
    /// The inner error is this query's alone. It is rolled back, so that it leaves nothing for the next.
    fn run(&self, sql: &Sql) -> Result<Result<(Rows, Vec<StorageId>)>> {
        sql.script("BEGIN READ ONLY")?;
        let read = sql.watching(|| rows_by_key(sql, sql.run(&self.statement)?, self.key.as_deref()));
        if let Err(error) = &read {
            if is_quota(error) || sql.session.must_end() {
                return Err(error.clone());
            }
            sql.session.abort();
        }
        sql.script("ROLLBACK")?;
        Ok(read.map(|(rows, watch)| (rows, watch.storages)))
    }
}

impl Followed {
    fn publish(&mut self, rows: Rows, storages: Vec<StorageId>, rules: Rules) {
        (self.storages, self.is_due) = (storages, false);
        let last = self.versions.as_ref().and_then(|versions| versions.borrow().clone().ok());
        // A newcomer needs the rows' present order too.
        if last.as_ref().is_none_or(|last| last.rows.as_slice() != rows.as_slice()) {
            let version = Ok(Arc::new(Version::new(last.map_or(0, |last| last.number + 1), rules, rows)));
            match &self.versions {
                Some(versions) => drop(versions.send_replace(version)),
                None => self.versions = Some(watch::Sender::new(version)),
            }
        }
        for (newcomer, versions) in self.newcomers.drain(..).zip(self.versions.iter().cycle()) {
            newcomer.send(Ok(versions.subscribe())).ok();
        }
    }

    fn refuse_newcomers(&mut self, error: &Error) {
        self.newcomers.drain(..).for_each(|newcomer| drop(newcomer.send(Err(error.clone()))));
    }

    fn fail(&mut self, error: &Error) {
        self.refuse_newcomers(error);
        self.versions.take().iter().for_each(|versions| drop(versions.send_replace(Err(error.clone()))));
    }
}
