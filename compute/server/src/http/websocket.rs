//! `GET /v2`: PostgreSQL's protocol inside a WebSocket.
//!
//! The driver adds `?address=host:port` for proxies that dial it. This is the database itself, and never reads it.

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::FromRequestParts;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use bytes::BytesMut;
use futures::{SinkExt, StreamExt};
use tarn_http::{ApiError, Describe, Operation, Peer};
use tarn_platform::fiber::Interrupt;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

use super::{MAX_BODY_BYTES, State};
use crate::pgwire::{self, Socket};

const PIPE_BYTES: usize = 64 << 10;
const READ_BYTES: usize = 4 << 10;
/// Lets a short statement finish for a client that did not wait.
const GRACE_TIME: Duration = Duration::from_millis(100);

pub struct Upgrade(pub WebSocketUpgrade);

pub struct Switched(pub Response);

pub(super) async fn open(
    Upgrade(upgrade): Upgrade,
    shared: State,
    Extension(peer): Extension<Peer>,
) -> Result<Switched, ApiError> {
    let upgrade = upgrade.read_buffer_size(READ_BYTES).max_frame_size(MAX_BODY_BYTES).max_message_size(MAX_BODY_BYTES);
    Ok(Switched(upgrade.on_upgrade(async move |socket| {
        let ((near, far), interrupt) = (tokio::io::duplex(PIPE_BYTES), Arc::<Interrupt>::default());
        let (tunnel, flag) = (Socket::Tunnel(far, Box::new(peer.addresses)), interrupt.clone());
        shared.on_a_core(async |shared, core| pgwire::serve_socket(tunnel, None, flag, shared, core).await);
        relay(socket, near).await;
        interrupt.lose_client();
        drop(peer);
    })))
}

/// Returns when either side has left, and the client has had the session's last words.
async fn relay(socket: WebSocket, session: DuplexStream) {
    let ((mut to_client, mut from_client), (mut from_session, mut to_session)) =
        (socket.split(), tokio::io::split(session));
    let inward = async {
        while let Some(Ok(message)) = from_client.next().await {
            match message {
                Message::Binary(bytes) => _ = to_session.write_all(&bytes).await,
                Message::Ping(_) | Message::Pong(_) | Message::Close(_) => {}
                Message::Text(_) => break,
            }
        }
        to_session.shutdown().await.ok();
        tokio::time::sleep(GRACE_TIME).await;
    };
    let outward = async {
        let mut bytes = BytesMut::with_capacity(READ_BYTES);
        while let Ok(length @ 1..) = from_session.read_buf(&mut bytes).await {
            // A client that has left is the other direction's to notice.
            to_client.send(Message::Binary(bytes.split().freeze())).await.ok();
            bytes.reserve((2 * length).clamp(READ_BYTES, PIPE_BYTES));
        }
        tokio::time::timeout(GRACE_TIME, to_client.close()).await.ok();
    };
    tokio::select! {
        () = inward => {}
        () = outward => {}
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Upgrade {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let refusal = |cause: WebSocketUpgradeRejection| ApiError::invalid(format!("this is a WebSocket: {cause}"));
        WebSocketUpgrade::from_request_parts(parts, state).await.map(Self).map_err(refusal)
    }
}

impl Describe for Upgrade {
    fn describe(operation: &mut Operation) {
        operation.security(&[], "The login is PostgreSQL's own, inside the WebSocket, with the password in clear.");
    }
}

impl IntoResponse for Switched {
    fn into_response(self) -> Response {
        self.0
    }
}

impl Describe for Switched {
    fn describe(operation: &mut Operation) {
        operation.reply(StatusCode::SWITCHING_PROTOCOLS, &[]);
    }
}
