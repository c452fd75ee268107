//! The other ends of streams, live queries and outbound requests.

use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderMap, StatusCode, Uri};
use parking_lot::Mutex;
use serde_json::Value;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{self, WebSocket};
use tokio_util::task::AbortOnDropHandle;

use crate::web::{RUNTIME, Web};

const PATIENCE: Duration = Duration::from_secs(120);

pub struct Lines(reqwest::Response, Vec<u8>);

impl Lines {
    pub fn of(request: reqwest::RequestBuilder) -> Self {
        let response = RUNTIME.block_on(async { request.send().await }).unwrap();
        assert_eq!(response.status(), 200, "{}", RUNTIME.block_on(response.text()).unwrap());
        Self(response, Vec::new())
    }

    pub fn follow(web: &Web, path: &str) -> Self {
        Self::of(web.request(&format!("GET /v1/streams/{path}")))
    }

    /// `None` once the connection has ended.
    pub fn line(&mut self) -> Option<String> {
        loop {
            if let Some(length) = self.1.iter().rposition(|byte| *byte == b'\n') {
                let mut line = self.1.split_off(length);
                line.reverse();
                return Some(String::from_utf8(line).unwrap().trim_end().to_owned());
            }
            let chunk =
                RUNTIME.block_on(async { tokio::time::timeout(PATIENCE, self.0.chunk()).await }).unwrap().ok()??;
            // Backwards, so that taking a line moves nothing.
            self.1.splice(..0, chunk.iter().copied().rev());
        }
    }

    /// The next change or error.
    pub fn event(&mut self) -> Option<Value> {
        let mut lines = std::iter::from_fn(|| self.line()).map(|line| line.parse::<Value>().unwrap());
        lines.find(|line| line.get("op").or(line.get("error")).is_some())
    }

    /// Each as its operation with the old and the new row, or as an error's code.
    pub fn take(&mut self, count: usize) -> Vec<String> {
        let events = (0..count).map(|_| self.event().unwrap());
        let brief = |event: Value| match event["op"].as_str() {
            Some(operation) => format!("{operation} {} {}", event["old"], event["new"]).replace('"', ""),
            None => event["error"]["code"].as_str().unwrap().to_owned(),
        };
        events.map(brief).collect()
    }
}

pub struct Socket(WebSocket<std::net::TcpStream>);

impl Socket {
    pub fn subscribe(address: &str, token: &str, subscription: Value) -> Self {
        let mut request = format!("ws://{address}/v1/live").into_client_request().unwrap();
        request.headers_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
        let stream = std::net::TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut socket = tungstenite::client(request, stream).unwrap().0;
        socket.send(subscription.to_string().into()).unwrap();
        Self(socket)
    }

    pub fn next(&mut self) -> Value {
        serde_json::from_slice(&self.0.read().unwrap().into_data()).unwrap()
    }
}

/// An HTTP server on loopback, which keeps the requests that it has accepted.
pub struct Receiver {
    pub url: String,
    pub accepted: Arc<Mutex<Vec<(HeaderMap, String)>>>,
    /// It refuses requests while this is not 200.
    pub status: Arc<Mutex<u16>>,
    _serving: AbortOnDropHandle<std::io::Result<()>>,
}

impl Receiver {
    pub fn start() -> Self {
        Self::answering(|_| String::new())
    }

    /// `/STATUS/HOST` redirects to that host, on its own port.
    pub fn answering(reply: fn(&str) -> String) -> Self {
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (address, accepted, status) =
            (listener.local_addr().unwrap(), Arc::<Mutex<Vec<_>>>::default(), Arc::new(Mutex::new(200)));
        let (kept, wanted) = (accepted.clone(), status.clone());
        let answer = async move |uri: Uri, headers: HeaderMap, body: String| {
            let (status, host) = uri.path()[1..]
                .split_once('/')
                .map_or((*wanted.lock(), ""), |(status, host)| (status.parse().unwrap(), host));
            let answer = reply(&body);
            kept.lock().extend((status == 200).then_some((headers, body)));
            (
                StatusCode::from_u16(status).unwrap(),
                [("location", format!("http://{host}:{}/", address.port()))],
                answer,
            )
        };
        let serving = RUNTIME.spawn(async { axum::serve(listener, axum::Router::new().fallback(answer)).await });
        Self { url: format!("http://{address}/"), accepted, status, _serving: AbortOnDropHandle::new(serving) }
    }

    pub fn events(&self) -> Vec<Value> {
        let bodies = self.accepted.lock().iter().map(|(_, body)| body.parse::<Value>().unwrap()).collect::<Vec<_>>();
        bodies.iter().flat_map(|body| body["events"].as_array().unwrap().clone()).collect()
    }
}
