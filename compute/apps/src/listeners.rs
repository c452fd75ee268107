//! Counts the clients that follow streams and live queries. They hold no session, so the quota of connections misses them.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tarn_format::TenantId;
use tarn_platform::metrics::{Labels, Text};
use tarn_types::Result;

const MAX_PER_TENANT: usize = 2000;

#[derive(Clone, Copy)]
pub(crate) enum Activity {
    Stream,
    Live,
    /// A live query's client that has not taken its last message.
    Conflating,
}

#[derive(Default)]
pub(crate) struct Listeners {
    by_tenant: Arc<Mutex<HashMap<TenantId, [usize; 3]>>>,
    /// Results that a client skipped.
    pub conflated: AtomicU64,
    /// Clients that fell too far behind.
    pub dropped: AtomicU64,
}

pub(crate) struct Listener {
    by_tenant: Arc<Mutex<HashMap<TenantId, [usize; 3]>>>,
    tenant: TenantId,
    activity: Activity,
}

impl Listeners {
    pub fn admit(&self, tenant: TenantId, activity: Activity) -> Result<Listener> {
        let mut by_tenant = self.by_tenant.lock();
        let counts = by_tenant.entry(tenant).or_default();
        if counts.iter().sum::<usize>() >= MAX_PER_TENANT {
            bail!(TOO_MANY_CONNECTIONS, "a tenant has at most {MAX_PER_TENANT} streams and live queries open");
        }
        counts[activity as usize] += 1;
        Ok(Listener { by_tenant: self.by_tenant.clone(), tenant, activity })
    }

    pub fn render(&self, text: &mut Text) {
        let total = |activity: Activity| self.by_tenant.lock().values().map(|it| it[activity as usize]).sum::<usize>();
        let (none, state) = (Labels::default(), |state| Labels::default().with("state", state));
        text.family("stream_listeners", "Clients that follow a change stream.", [(&none, total(Activity::Stream))]);
        let (current, conflating) = (state("current"), state("conflating"));
        let live = [(&current, total(Activity::Live)), (&conflating, total(Activity::Conflating))];
        text.family("live_subscribers", "Clients of live queries, by whether they keep up.", live);
        for (name, help, counter) in [
            ("live_conflated_results_total", "Results that a client skipped.", &self.conflated),
            ("live_dropped_subscribers_total", "Clients that were disconnected for falling behind.", &self.dropped),
        ] {
            text.family(name, help, [(&none, counter.load(Ordering::Relaxed))]);
        }
    }
}

impl Listener {
    pub fn turn_to(&mut self, activity: Activity) {
        let mut by_tenant = self.by_tenant.lock();
        let counts = by_tenant.entry(self.tenant).or_default();
        counts[std::mem::replace(&mut self.activity, activity) as usize] -= 1;
        counts[activity as usize] += 1;
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let mut by_tenant = self.by_tenant.lock();
        let counts = by_tenant.entry(self.tenant).or_default();
        counts[self.activity as usize] -= 1;
        if *counts == [0; 3] {
            by_tenant.remove(&self.tenant);
        }
    }
}
