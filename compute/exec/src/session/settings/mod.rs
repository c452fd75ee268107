//! A session's settings.
//!
//! The values are one immutable, shared structure, so a transaction or savepoint saves them by keeping a pointer, and
//! whoever depends on them notices a change by comparing one.

mod definition;
mod table;

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tarn_sql::planner::Executor;
use tarn_txn::Isolation;
use tarn_types::{ArcStr, Formats, Oid, Result, bail, err};

pub use definition::{Access, Definition, Kind, List, parse_encoding, parse_flag, show_flag};

use super::Severity;
use crate::functions::split_names;

/// A login's wish for a read replica.
pub const REPLICA: &str = "tarn.replica";
const MAX_CUSTOM_SETTINGS: usize = 10_000;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// By name in lower case.
    assigned: BTreeMap<ArcStr, Assigned>,
    has_local_values: bool,
    /// A hash of the values that a plan or a catalog's rows may depend on.
    pub fingerprint: u64,
    pub formats: Arc<Formats>,
    pub search_path: ArcStr,
    pub statement_timeout_ms: u64,
    pub lock_timeout_ms: u64,
    pub transaction_timeout_ms: u64,
    pub idle_in_transaction_timeout_ms: u64,
    pub idle_session_timeout_ms: u64,
    pub work_mem_bytes: usize,
    pub query_memory_bytes: usize,
    pub spreading: crate::analytics::Spreading,
    pub executor: Executor,
    pub least_severity_sent: Severity,
    pub default_mode: Mode,
    pub session_role: Oid,
    /// From `SET ROLE`.
    pub role: Option<Oid>,
}

/// The value in force is the first of these that is set, and otherwise the definition's default.
#[derive(Clone, Debug, Default)]
struct Assigned {
    local: Option<ArcStr>,
    session: Option<ArcStr>,
    login: Option<ArcStr>,
}

/// How long an assignment lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scope {
    /// Until the transaction ends.
    Local,
    Session,
    /// For the session, and it is what `RESET` returns to.
    Login,
}

impl Settings {
    pub fn new(login_role: Oid, is_replica: bool) -> Rc<Self> {
        let mut settings = Self::default();
        let identity = Assigned { login: Some(login_role.to_string().into()), ..Assigned::default() };
        settings.assigned.insert("session_authorization".into(), identity);
        for key in [REPLICA, "in_hot_standby"].into_iter().filter(|_| is_replica) {
            settings.assigned.insert(key.into(), Assigned { login: Some("on".into()), ..Assigned::default() });
        }
        table::EFFECTIVE.iter().for_each(|definition| settings.refresh(&definition.name.to_ascii_lowercase()));
        Rc::new(settings)
    }

    /// Every assignment that outlasts a transaction, as [`assign`](Self::assign) takes it.
    pub fn lasting(&self) -> Vec<(ArcStr, Option<ArcStr>, Scope)> {
        let both = |(key, assigned): (&ArcStr, &Assigned)| {
            [
                (key.clone(), assigned.login.clone(), Scope::Login),
                (key.clone(), assigned.session.clone(), Scope::Session),
            ]
        };
        self.assigned.iter().flat_map(both).collect()
    }

    pub fn current_role(&self) -> Oid {
        self.role.unwrap_or(self.session_role)
    }

    pub fn has_local_values(&self) -> bool {
        self.has_local_values
    }

    /// The value as it is stored, with numbers in the setting's own unit. `key` is a name in lower case.
    pub fn get(&self, key: &str) -> Option<&str> {
        let assigned = self.assigned.get(key);
        let value = assigned.and_then(|assigned| assigned.local.as_deref().or(assigned.session.as_deref()));
        value.or_else(|| self.reset_value(key))
    }

    /// What `RESET` would give. A custom setting, once named, stays known with an empty value.
    pub fn reset_value(&self, key: &str) -> Option<&str> {
        let assigned = self.assigned.get(key);
        let login = assigned.and_then(|assigned| assigned.login.as_deref());
        login.or_else(|| Definition::find(key).map(|definition| definition.default)).or(assigned.map(|_| ""))
    }

    pub fn is_on(&self, key: &str) -> bool {
        self.get(key) == Some("on")
    }

    /// The value as `SHOW` prints it.
    pub fn show(&self, key: &str) -> Option<String> {
        let value = self.get(key)?;
        Some(Definition::find(key).map_or_else(|| value.to_owned(), |definition| definition.show(value)))
    }

    /// As `pg_settings.source` names it.
    pub fn source(&self, key: &str) -> &'static str {
        match self.assigned.get(key) {
            Some(Assigned { local: None, session: None, login: None }) | None => "default",
            Some(Assigned { local: None, session: None, .. }) => "client",
            Some(_) => "session",
        }
    }

    /// Checks that the setting exists and may be changed, and returns the value as it would be stored.
    pub fn check(&self, key: &str, value: Option<&str>, is_superuser: bool) -> Result<Option<String>> {
        let Some(definition) = Definition::find(key) else {
            check_custom_name(key)?;
            if self.assigned.len() >= MAX_CUSTOM_SETTINGS && !self.assigned.contains_key(key) {
                bail!(PROGRAM_LIMIT_EXCEEDED, "a session cannot have more than {MAX_CUSTOM_SETTINGS} custom settings");
            }
            return Ok(value.map(str::to_owned));
        };
        let name = definition.name;
        match definition.access {
            Access::Internal => bail!(CANT_CHANGE_RUNTIME_PARAM, "parameter \"{name}\" cannot be changed"),
            Access::Server => bail!(CANT_CHANGE_RUNTIME_PARAM, "parameter \"{name}\" cannot be changed now"),
            Access::Superuser if !is_superuser => {
                bail!(INSUFFICIENT_PRIVILEGE, "permission denied to set parameter \"{name}\"")
            }
            Access::Superuser | Access::User => {}
        }
        let Some(value) = value else { return Ok(None) };
        let parsed = definition.parse(value)?;
        if definition.list == List::Names && split_names(&parsed, ',').is_none() {
            return Err(definition.invalid(value).detail("List syntax is invalid."));
        }
        Ok(Some(Formats::clone(&self.formats).set(key, &parsed)?.unwrap_or(parsed)))
    }

    /// Stores a value that [`check`](Self::check) returned. `None` resets.
    pub fn assign(self: &mut Rc<Self>, key: &str, value: Option<&str>, scope: Scope) {
        let settings = Rc::make_mut(self);
        let reset = ArcStr::from(settings.reset_value(key).unwrap_or_default());
        let (assigned, value) = (settings.assigned.entry(key.into()).or_default(), value.map(ArcStr::from));
        match scope {
            Scope::Local => assigned.local = value.or(Some(reset)),
            Scope::Session => (assigned.local, assigned.session) = (None, value),
            Scope::Login => assigned.login = value,
        }
        settings.has_local_values |= scope == Scope::Local;
        settings.refresh(key);
    }

    /// Gives one setting the local value that it had in `earlier`, as the end of a function with a `SET` clause does.
    pub fn restore_local(self: &mut Rc<Self>, key: &str, earlier: &Self) {
        let settings = Rc::make_mut(self);
        if let Some(assigned) = settings.assigned.get_mut(key).filter(|assigned| assigned.local.is_some()) {
            assigned.local = earlier.assigned.get(key).and_then(|assigned| assigned.local.clone());
            settings.refresh(key);
        }
    }

    /// Returns to `saved`. Custom settings that were first named since then stay known.
    pub fn roll_back(self: &mut Rc<Self>, saved: Rc<Self>) {
        let later = std::mem::replace(self, saved);
        if later.assigned.len() > self.assigned.len() {
            let assigned = &mut Rc::make_mut(self).assigned;
            later.assigned.keys().for_each(|key| _ = assigned.entry(key.clone()).or_default());
        }
    }

    pub fn end_transaction(self: &mut Rc<Self>) {
        Rc::make_mut(self).has_local_values = false;
        self.clear(|_, assigned| assigned.local.take().is_some());
    }

    pub fn reset_all(self: &mut Rc<Self>) {
        let is_identity = |key: &str| matches!(key, "role" | "session_authorization");
        self.clear(|key, assigned| !is_identity(key) && assigned.local.take().or(assigned.session.take()).is_some());
    }

    fn clear(self: &mut Rc<Self>, clears: impl Fn(&str, &mut Assigned) -> bool) {
        let settings = Rc::make_mut(self);
        let cleared =
            settings.assigned.iter_mut().filter_map(|(key, assigned)| clears(key, assigned).then(|| key.clone()));
        cleared.collect::<Vec<_>>().iter().for_each(|key| settings.refresh(key));
    }

    /// Brings the typed fields up to date with one setting.
    fn refresh(&mut self, key: &str) {
        if may_shape_plans(key) {
            let mut hasher = DefaultHasher::new();
            let keys = self.assigned.keys().filter(|key| may_shape_plans(key));
            let is_changed = |key: &&ArcStr| self.get(key) != Definition::find(key).map(|known| known.default);
            keys.filter(is_changed).for_each(|key| (key, self.get(key)).hash(&mut hasher));
            self.fingerprint = hasher.finish();
        }
        let value = ArcStr::from(self.get(key).unwrap_or_default());
        let number = || value.parse::<u64>().expect("the value was checked");
        match key {
            "search_path" => self.search_path = value,
            "statement_timeout" => self.statement_timeout_ms = number(),
            "lock_timeout" => self.lock_timeout_ms = number(),
            "transaction_timeout" => self.transaction_timeout_ms = number(),
            "idle_in_transaction_session_timeout" => self.idle_in_transaction_timeout_ms = number(),
            "idle_session_timeout" => self.idle_session_timeout_ms = number(),
            "tarn.query_memory" => self.query_memory_bytes = number() as usize * 1024,
            "tarn.query_nodes" => self.spreading.max_nodes = number() as usize,
            "tarn.spread_min_rows" => self.spreading.min_rows = number(),
            "tarn.executor" => {
                self.executor = match value.as_str() {
                    "row" => Executor::Row,
                    "columnar" => Executor::Columnar,
                    _ => Executor::Auto,
                }
            }
            "work_mem" => self.work_mem_bytes = number() as usize * 1024,
            "client_min_messages" => self.least_severity_sent = Severity::from_setting(&value),
            "default_transaction_isolation" | "default_transaction_read_only" | "default_transaction_deferrable" => {
                self.default_mode = self.default_mode.with(key.trim_start_matches("default_"), &value);
            }
            "session_authorization" => self.session_role = number() as Oid,
            "role" => self.role = value.parse().ok(),
            _ => drop(Arc::make_mut(&mut self.formats).set(key, &value).expect("the value was checked")),
        }
    }
}

/// The characteristics of a transaction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mode {
    /// The isolation level, as it was asked for.
    pub level: &'static str,
    pub is_read_only: bool,
    /// A hint: no transaction that only reads can fail to serialize.
    pub is_deferrable: bool,
}

impl Mode {
    /// The level that provides at least what was asked for.
    pub fn isolation(self) -> Isolation {
        match self.level {
            "serializable" => Isolation::Serializable,
            "repeatable read" => Isolation::RepeatableRead,
            _ => Isolation::ReadCommitted,
        }
    }

    /// With the checked value of `transaction_isolation`, `transaction_read_only` or `transaction_deferrable`.
    pub fn with(self, key: &str, value: &str) -> Self {
        match key {
            "transaction_read_only" => Self { is_read_only: value == "on", ..self },
            "transaction_deferrable" => Self { is_deferrable: value == "on", ..self },
            _ => Self {
                level: table::LEVELS.iter().find(|level| **level == value).expect("the value was checked"),
                ..self
            },
        }
    }
}

/// False for those that applications set in every transaction, and that only running code reads.
fn may_shape_plans(key: &str) -> bool {
    !key.ends_with("_timeout") && key != "application_name" && (!key.contains('.') || key.starts_with("tarn."))
}

pub fn unknown_setting(name: &str) -> tarn_types::Error {
    err!(UNDEFINED_OBJECT, "unrecognized configuration parameter \"{name}\"")
}

fn check_custom_name(key: &str) -> Result<()> {
    if !key.contains('.') {
        return Err(unknown_setting(key));
    }
    let is_letter = |letter: char| letter.is_ascii_alphabetic() || letter == '_' || !letter.is_ascii();
    let is_identifier = |part: &str| {
        part.starts_with(is_letter)
            && part.chars().all(|letter| is_letter(letter) || letter.is_ascii_digit() || letter == '$')
    };
    if !key.split('.').all(is_identifier) || key.starts_with("tarn.") {
        bail!(INVALID_NAME, "invalid configuration parameter name \"{key}\"");
    }
    Ok(())
}
