//! `GET /v1/live`: a query's result over a WebSocket, and then what changes in it, by key.
//!
//! A subscriber has no queue. It remembers the result that it last sent, and sends the difference to the newest once its
//! client has taken that. So a slow client costs one old result and holds nobody up.

mod hub;
mod result;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use axum::Extension;
use axum::extract::ws::{Message, WebSocket};
use serde::Deserialize;
use serde_json::value::RawValue;
use tarn_http::Peer;
use tarn_server::{Switched, Upgrade};
use tarn_types::Result;
use tokio::time::{sleep, timeout};

pub(crate) use self::hub::Hubs;
use self::result::Version;
use crate::Shared;
use crate::listeners::{Activity, Listener};
use crate::request::{Asker, Reply, refusal};
use crate::sql::Identity;

const MAX_QUERY_BYTES: usize = 64 << 10;
const READ_BYTES: usize = 4 << 10;
const QUERY_TIME: Duration = Duration::from_secs(60);
/// A client that takes longer than this over a message counts as conflating.
const PROMPT: Duration = Duration::from_millis(100);
const PARTING_TIME: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Subscription {
    sql: String,
    #[serde(default)]
    params: Vec<Box<RawValue>>,
    /// The columns that tell the rows apart.
    key: Option<Vec<String>>,
}

pub(crate) async fn open(
    Asker { shared, identity }: Asker,
    Upgrade(upgrade): Upgrade,
    Extension(peer): Extension<Peer>,
) -> Reply<Switched> {
    let mut listener = shared.listeners.admit(identity.login.tenant, Activity::Live).map_err(refusal)?;
    let upgrade = upgrade.protocols(["tarn"]).read_buffer_size(READ_BYTES);
    let upgrade = upgrade.max_frame_size(MAX_QUERY_BYTES).max_message_size(MAX_QUERY_BYTES);
    Ok(Switched(upgrade.on_upgrade(async move |mut socket| {
        let outcome = tokio::select! {
            outcome = serve(&shared, identity, &mut socket, &mut listener) => outcome,
            () = shared.server.stopping() => Err(err!(ADMIN_SHUTDOWN, "the server is shutting down")),
        };
        let last_words =
            outcome.err().map(|error| serde_json::to_string(&refusal(error)).expect("plain data serialises"));
        for message in last_words.map(Message::text).into_iter().chain([Message::Close(None)]) {
            timeout(PARTING_TIME, socket.send(message)).await.ok();
        }
        drop(peer);
    })))
}

/// Returns when the client has left.
async fn serve(
    shared: &Arc<Shared>,
    identity: Identity,
    socket: &mut WebSocket,
    listener: &mut Listener,
) -> Result<()> {
    let Ok(Some(text)) = timeout(QUERY_TIME, receive(socket)).await else { return Ok(()) };
    let subscription = serde_json::from_slice(&text);
    let subscription =
        subscription.map_err(|cause| err!(PROTOCOL_VIOLATION, "the subscription is not valid: {cause}"))?;
    let (mut versions, mut sent) = (shared.hubs.subscribe(shared, identity, subscription).await?, None::<Arc<Version>>);
    loop {
        let version = versions.borrow_and_update().clone()?;
        let skipped = sent.as_ref().map_or(0, |sent| version.number.saturating_sub(sent.number + 1));
        shared.listeners.conflated.fetch_add(skipped, Ordering::Relaxed);
        if let Some(text) = version.message_after(sent.take().as_deref()) {
            let mut sending = std::pin::pin!(socket.send(Message::Text(text)));
            let outcome = match timeout(PROMPT, &mut sending).await {
                Ok(outcome) => outcome,
                Err(_) => {
                    listener.turn_to(Activity::Conflating);
                    let Ok(outcome) = timeout(version.rules.max_lag.saturating_sub(PROMPT), sending).await else {
                        shared.listeners.dropped.fetch_add(1, Ordering::Relaxed);
                        bail!(CONFIGURATION_LIMIT_EXCEEDED, "the client fell further behind than tarn.live_max_lag");
                    };
                    listener.turn_to(Activity::Live);
                    outcome
                }
            };
            let Ok(()) = outcome else { return Ok(()) };
        }
        let interval = sent.insert(version).rules.interval;
        let next = async {
            if !interval.is_zero() {
                sleep(interval).await;
            }
            versions.changed().await
        };
        tokio::select! {
            next = next => next.map_err(|_| err!(CANNOT_CONNECT_NOW, "the query is no longer followed"))?,
            more = receive(socket) => match more {
                Some(_) => bail!(PROTOCOL_VIOLATION, "a connection follows one query"),
                None => return Ok(()),
            },
        }
    }
}

async fn receive(socket: &mut WebSocket) -> Option<bytes::Bytes> {
    loop {
        match socket.recv().await?.ok()? {
            Message::Ping(_) | Message::Pong(_) => {}
            Message::Close(_) => return None,
            data => return Some(data.into_data()),
        }
    }
}
