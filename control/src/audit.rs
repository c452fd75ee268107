//! The latest changes made through the management API. They are entries of control's stream, and so survive restarts.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Deserialize, Serialize};
use tarn_format::TenantId;
use tarn_platform::control::ControlError;

use crate::ControlService;
use crate::entry::{Edits, Entry};

/// The first bound keeps one tenant from crowding out the others' events.
const MAX_TENANT_EVENTS: usize = 1000;
const MAX_EVENTS: usize = 100_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct AuditEvent {
    /// Microseconds since 1970. No two events have the same.
    pub time_us: i64,
    pub tenant: TenantId,
    /// The id of the API key, or `None` for the operator.
    pub key: Option<String>,
    pub method: String,
    pub path: String,
    pub status: u16,
}

#[derive(Default)]
pub(crate) struct AuditLog {
    by_time: BTreeMap<i64, AuditEvent>,
    times_by_tenant: HashMap<TenantId, BTreeSet<i64>>,
}

impl AuditLog {
    pub(crate) fn insert(&mut self, event: AuditEvent) {
        self.times_by_tenant.entry(event.tenant).or_default().insert(event.time_us);
        self.by_time.insert(event.time_us, event);
    }

    fn remove(&mut self, event: &AuditEvent) {
        self.by_time.remove(&event.time_us);
        let times = self.times_by_tenant.get_mut(&event.tenant).expect("every event is in both maps");
        times.remove(&event.time_us);
        if times.is_empty() {
            self.times_by_tenant.remove(&event.tenant);
        }
    }

    /// The event that must go to make room for one more of `tenant`.
    fn displaced_by(&self, tenant: TenantId) -> Option<&AuditEvent> {
        match self.times_by_tenant.get(&tenant) {
            Some(times) if times.len() >= MAX_TENANT_EVENTS => self.by_time.get(times.first()?),
            _ => self.by_time.values().next().filter(|_| self.by_time.len() >= MAX_EVENTS),
        }
    }

    /// Newest first.
    pub(crate) fn before(&self, time_us: i64, tenant: Option<TenantId>, count: usize) -> Vec<AuditEvent> {
        let Some(tenant) = tenant else {
            return self.by_time.range(..time_us).rev().take(count).map(|(_, event)| event.clone()).collect();
        };
        let times = self.times_by_tenant.get(&tenant).into_iter().flat_map(|times| times.range(..time_us).rev());
        times.take(count).map(|time_us| self.by_time[time_us].clone()).collect()
    }
}

impl ControlService {
    /// The caller must not give up on it, or the log could be left ahead of memory.
    pub(crate) async fn record(&self, mut event: AuditEvent) -> Result<(), ControlError> {
        let mut writer = self.0.writer.lock().await;
        let displaced = {
            let log = self.0.audit.read();
            event.time_us = event.time_us.max(log.by_time.last_key_value().map_or(0, |(last_us, _)| last_us + 1));
            log.displaced_by(event.tenant).cloned()
        };
        let deletes = displaced.iter().cloned().map(Entry::Audit).collect();
        writer.stream.write(Edits { puts: vec![Entry::Audit(event.clone())], deletes }).await?;
        let mut log = self.0.audit.write();
        displaced.iter().for_each(|displaced| log.remove(displaced));
        log.insert(event);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_tenant_displaces_only_its_own_events() {
        let (mut log, quiet, busy) = (AuditLog::default(), TenantId(1), TenantId(2));
        for time_us in 0..=MAX_TENANT_EVENTS as i64 {
            let (tenant, text) = (if time_us == 0 { quiet } else { busy }, String::new);
            assert!(log.displaced_by(tenant).is_none());
            log.insert(AuditEvent { time_us, tenant, key: None, method: text(), path: text(), status: 200 });
        }
        assert_eq!(log.displaced_by(busy).map(|event| event.time_us), Some(1));
        assert!(log.displaced_by(quiet).is_none());
    }
}
