//! What applications otherwise keep beside their database: events, and APIs for data.
//!
//! Everything here is ordinary tables and the log. This code runs on the I/O runtime, and reaches a database only through
//! short [sessions](sql) as the role that it works for, so privileges, policies, quotas and branches need nothing of it.

#[macro_use]
extern crate tarn_types;

mod background;
mod data;
mod events;
mod listeners;
mod outbound;
mod request;
mod sql;

use std::sync::Arc;
use std::time::Duration;

use axum::handler::Handler;
use ipnet::IpNet;
use tarn_http::Api;
use tarn_platform::metrics::Text;
use tarn_server::Server;

use crate::data::blobs::{self, Chunks};
pub use crate::data::collections::EmbeddingSettings;
use crate::data::collections::{self, Embedder};
use crate::data::{buckets, values};
use crate::events::{live, streams, topics, webhooks};
use crate::listeners::Listeners;
use crate::outbound::Outbound;

pub struct Config {
    /// Private, loopback and link-local addresses that webhooks may reach all the same.
    pub allowed_networks: Vec<IpNet>,
    pub embeddings: Option<EmbeddingSettings>,
    pub blob_sweep_interval: Duration,
}

#[derive(Clone)]
pub struct Apps(Arc<Shared>);

struct Shared {
    server: Server,
    outbound: Outbound,
    embedder: Option<Embedder>,
    listeners: Listeners,
    hubs: live::Hubs,
    chunks: Chunks,
}

impl Apps {
    /// Its background work runs on the calling runtime, until the server stops.
    pub fn start(server: Server, config: Config) -> Self {
        let shared = Arc::new(Shared {
            outbound: Outbound::new(config.allowed_networks),
            embedder: config.embeddings.map(Embedder::new),
            listeners: Listeners::default(),
            hubs: live::Hubs::default(),
            chunks: Chunks::new(server.node().environment().bucket().uncached()),
            server,
        });
        let apps = Self(shared.clone());
        tokio::spawn(async move {
            tokio::select! {
                () = shared.server.stopping() => {}
                () = background::supervise(&shared) => {}
                () = blobs::sweep_forever(&shared, config.blob_sweep_interval) => {}
            }
        });
        apps
    }

    pub fn routes(&self) -> Api {
        api().finish(|routes| self.0.server.at_owner(routes).with_state(self.0.clone()))
    }

    /// In Prometheus's text format, after the server's own.
    pub fn metrics(&self) -> String {
        let mut text = Text(self.0.server.metrics());
        self.0.listeners.render(&mut text);
        text.0
    }

    pub fn server(&self) -> &Server {
        &self.0.server
    }
}

/// The same routes, for a process that has no compute node of its own.
pub fn routes_answered_by<T: 'static>(handler: impl Handler<T, ()>) -> Api {
    api().answered_by(handler)
}

fn api() -> Api<Arc<Shared>> {
    let events = Api::default()
        .route("PUT /v1/streams/{table}", "Begin to log a table's changes", streams::start)
        .route("GET /v1/streams/{table}", "Follow a table's changes", streams::follow)
        .route("PUT /v1/streams/{table}/consumers/{name}", "Create a consumer, or store its position", streams::store)
        .route("GET /v1/streams/{table}/consumers/{name}", "Show a consumer", streams::show)
        .route("DELETE /v1/streams/{table}/consumers/{name}", "Forget a consumer", streams::forget)
        .route("GET /v1/live", "Follow a query's result over a WebSocket", live::open)
        .route("POST /v1/webhooks", "Have a table's changes posted to a URL", webhooks::create)
        .route("GET /v1/webhooks", "List webhooks", webhooks::list)
        .route("PATCH /v1/webhooks/{name}", "Pause, resume or redirect a webhook", webhooks::change)
        .route("DELETE /v1/webhooks/{name}", "Delete a webhook", webhooks::delete)
        .route("POST /v1/webhooks/{name}/replay", "Send its dead letters again", webhooks::replay)
        .route("PUT /v1/topics/{topic}", "Create a topic, or set its retention", topics::create)
        .route("DELETE /v1/topics/{topic}", "Delete a topic", topics::delete)
        .route("POST /v1/topics/{topic}/messages", "Publish messages", topics::publish)
        .route("PUT /v1/topics/{topic}/groups/{group}", "Create a consumer group", topics::subscribe)
        .route("DELETE /v1/topics/{topic}/groups/{group}", "Delete a consumer group", topics::unsubscribe)
        .route("POST /v1/topics/{topic}/groups/{group}/receive", "Take messages for a while", topics::receive)
        .route("POST /v1/topics/{topic}/groups/{group}/acknowledge", "Finish with messages", topics::acknowledge);
    events
        .route("GET /v1/collections/_meta", "Describe the collections", collections::manifest)
        .route("POST /v1/collections/_meta", "Declare the collections", collections::apply)
        .route("GET /v1/collections/{collection}", "List or search records", collections::list)
        .route("POST /v1/collections/{collection}", "Create a record, or several", collections::create)
        .route("GET /v1/collections/{collection}/{id}", "Get a record", collections::get)
        .route("PATCH /v1/collections/{collection}/{id}", "Change some fields of a record", collections::patch)
        .route("DELETE /v1/collections/{collection}/{id}", "Delete a record", collections::delete)
        .route("PUT /v1/kv/{bucket}", "Create a bucket of values", buckets::create::<values::Kind>)
        .route("DELETE /v1/kv/{bucket}", "Delete a bucket with its values", buckets::delete::<values::Kind>)
        .route("GET /v1/kv/{bucket}", "List keys by prefix", values::scan)
        .route("GET /v1/kv/{bucket}/{*key}", "Get a value", values::get)
        .route("PUT /v1/kv/{bucket}/{*key}", "Put a value", values::put)
        .route("DELETE /v1/kv/{bucket}/{*key}", "Delete a value", values::delete)
        .route("PUT /v1/blobs/{bucket}", "Create a bucket of blobs", buckets::create::<blobs::Kind>)
        .route("DELETE /v1/blobs/{bucket}", "Delete a bucket with its blobs", buckets::delete::<blobs::Kind>)
        .route("GET /v1/blobs/{bucket}", "List blobs by prefix", blobs::list)
        .route("GET /v1/blobs/{bucket}/{*key}", "Download a blob, or a range of it", blobs::download)
        .route("PUT /v1/blobs/{bucket}/{*key}", "Upload a blob", blobs::upload)
        .route("POST /v1/blobs/{bucket}/{*key}", "Make a signed URL for a blob", blobs::share)
        .route("DELETE /v1/blobs/{bucket}/{*key}", "Delete a blob", blobs::delete)
}
