//! The part of a session that other sessions, on any thread, may see and signal.

use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tarn_format::TenantId;
use tarn_platform::control::Actor;
use tarn_platform::fiber::Interrupt;
use tarn_txn::Database;
use tarn_types::{ArcStr, Oid};

use super::listen::Inbox;

/// As `track_activity_query_size` says, less the byte that would end the string.
const SHOWN_QUERY_BYTES: usize = 1023;

pub struct Backend {
    pub pid: u32,
    pub interrupt: Arc<Interrupt>,
    /// The role that logged in.
    pub role: Oid,
    pub(super) actor: Option<Actor>,
    /// The client's address, and ours.
    pub addresses: Option<(SocketAddr, SocketAddr)>,
    /// It has no client, and stands in the way of neither logins nor `DROP DATABASE`.
    pub(super) is_worker: bool,
    pub database: Arc<Database>,
    pub(super) tenant: TenantId,
    pub database_oid: Oid,
    pub(super) database_name: ArcStr,
    pub(super) cancel_key: Vec<u8>,
    pub(super) started_at: i64,
    pub(super) activity: Mutex<Activity>,
    pub(super) inbox: Inbox,
}

impl Backend {
    /// The start of the latest request's text.
    pub fn query(&self) -> String {
        self.activity.lock().query.clone()
    }
}

/// What `pg_stat_activity` shows.
#[derive(Clone, Default)]
pub(super) struct Activity {
    pub state: &'static str,
    pub changed_at: i64,
    pub query: String,
    pub query_started_at: Option<i64>,
    pub transaction_started_at: Option<i64>,
    pub application_name: String,
}

impl Activity {
    pub const ACTIVE: &str = "active";

    pub fn start_query(&mut self, sql: &str, now: i64, transaction_started_at: Option<i64>) {
        self.query.clear();
        self.query.push_str(&sql[..sql.floor_char_boundary(SHOWN_QUERY_BYTES)]);
        self.query_started_at = Some(now);
        self.enter(Self::ACTIVE, now, transaction_started_at.or(Some(now)));
    }

    pub fn enter(&mut self, state: &'static str, now: i64, transaction_started_at: Option<i64>) {
        (self.state, self.changed_at, self.transaction_started_at) = (state, now, transaction_started_at);
    }
}
