//! `LISTEN` and `NOTIFY`. A notification travels in its transaction's log record, and reaches the listeners in commit
//! order once that is durable.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use hashbrown::HashMap;
use parking_lot::Mutex;
use tarn_txn::Notification;
use tarn_types::{Error, Result, bail, err};

use super::{Backend, Session};

const MAX_CHANNEL_BYTES: usize = 63;
const MAX_PAYLOAD_BYTES: usize = 7999;
/// A listener that falls this far behind is disconnected, so that it cannot hold back the senders or fill the memory.
const MAX_INBOX_BYTES: usize = 256 << 20;

/// Who listens to what in one database.
#[derive(Default)]
pub(super) struct Listeners(Mutex<HashMap<String, Vec<Arc<Backend>>>>);

impl Listeners {
    pub fn deliver(&self, notification: &Notification) {
        for backend in self.0.lock().get(&*notification.channel).into_iter().flatten() {
            match backend.inbox.push(notification) {
                true => backend.interrupt.wake(),
                false => backend.interrupt.terminate(),
            }
        }
    }

    fn replace(&self, backend: &Arc<Backend>, old: &BTreeSet<String>, new: &BTreeSet<String>) {
        let mut listeners = self.0.lock();
        for channel in new.difference(old) {
            listeners.entry_ref(channel).or_default().push(backend.clone());
        }
        for channel in old.difference(new) {
            let others = listeners.get_mut(channel).expect("the session is listed");
            others.retain(|other| other.pid != backend.pid);
            if others.is_empty() {
                listeners.remove(channel);
            }
        }
    }
}

/// What waits for the session to be outside a transaction.
#[derive(Default)]
pub(super) struct Inbox {
    queue: Mutex<Vec<Notification>>,
    size_bytes: AtomicUsize,
}

impl Inbox {
    /// False if it is full.
    fn push(&self, notification: &Notification) -> bool {
        let (mut queue, size_bytes) = (self.queue.lock(), 128 + notification.payload.len());
        let fits = self.size_bytes.fetch_add(size_bytes, Ordering::SeqCst) + size_bytes <= MAX_INBOX_BYTES;
        queue.extend(fits.then(|| notification.clone()));
        fits
    }

    pub fn is_empty(&self) -> bool {
        self.size_bytes.load(Ordering::SeqCst) == 0
    }

    #[inline]
    pub fn take(&self) -> Vec<Notification> {
        if self.is_empty() {
            return Vec::new();
        }
        let mut queue = self.queue.lock();
        self.size_bytes.store(0, Ordering::SeqCst);
        std::mem::take(&mut queue)
    }

    pub fn overflow(&self) -> Option<Error> {
        (self.size_bytes.load(Ordering::SeqCst) > MAX_INBOX_BYTES).then(|| {
            err!(PROGRAM_LIMIT_EXCEEDED, "terminating connection because it left too many notifications unread")
        })
    }
}

pub(super) enum Subscription {
    Listen(String),
    Unlisten(String),
    UnlistenAll,
}

#[derive(Default)]
pub(super) struct Channels {
    /// As the database's listeners have it.
    heard: BTreeSet<String>,
    pending: Vec<Subscription>,
    /// What was heard before the commit that is under way.
    before_commit: Option<BTreeSet<String>>,
}

impl Channels {
    pub fn mark(&self) -> usize {
        self.pending.len()
    }

    pub fn roll_back(&mut self, mark: usize) {
        self.pending.truncate(mark);
    }
}

impl Session {
    pub fn notify(&self, channel: &str, payload: &str) -> Result<()> {
        self.refuse_if_confined("NOTIFY")?;
        if channel.is_empty() {
            bail!(INVALID_PARAMETER_VALUE, "channel name cannot be empty");
        }
        if channel.len() > MAX_CHANNEL_BYTES {
            bail!(INVALID_PARAMETER_VALUE, "channel name too long");
        }
        if payload.len() > MAX_PAYLOAD_BYTES {
            bail!(INVALID_PARAMETER_VALUE, "payload string too long");
        }
        self.transaction().notify(channel, payload);
        Ok(())
    }

    /// How full the fullest of the tenant's sessions' inboxes is, from 0 to 1.
    pub fn notification_queue_usage(&self) -> f64 {
        let backends = self.node.backends_of(self.tenant_id());
        let fullest = backends.iter().map(|backend| backend.inbox.size_bytes.load(Ordering::Relaxed)).max();
        fullest.unwrap_or(0).min(MAX_INBOX_BYTES) as f64 / MAX_INBOX_BYTES as f64
    }

    pub fn listening_channels(&self) -> Vec<String> {
        self.channels.borrow().heard.iter().cloned().collect()
    }

    /// Takes effect at the commit.
    pub(super) fn change_subscription(&self, change: Subscription) {
        self.with_open(|_| ());
        self.channels.borrow_mut().pending.push(change);
    }

    pub(super) fn subscribe(&self) {
        let channels = &mut *self.channels.borrow_mut();
        if channels.pending.is_empty() {
            return;
        }
        let mut wanted = channels.heard.clone();
        for change in channels.pending.drain(..) {
            match change {
                Subscription::Listen(channel) => _ = wanted.insert(channel),
                Subscription::Unlisten(channel) => _ = wanted.remove(&channel),
                Subscription::UnlistenAll => wanted.clear(),
            }
        }
        channels.before_commit = Some(self.hear(&mut channels.heard, wanted));
    }

    pub(super) fn settle_channels(&self, is_committed: bool) {
        let channels = &mut *self.channels.borrow_mut();
        channels.pending.clear();
        if let Some(before) = channels.before_commit.take().filter(|_| !is_committed) {
            self.hear(&mut channels.heard, before);
        }
    }

    pub(super) fn stop_listening(&self) {
        self.hear(&mut self.channels.borrow_mut().heard, BTreeSet::new());
    }

    /// Returns what was heard until now.
    fn hear(&self, heard: &mut BTreeSet<String>, wanted: BTreeSet<String>) -> BTreeSet<String> {
        self.database.listeners.replace(&self.backend, heard, &wanted);
        std::mem::replace(heard, wanted)
    }
}
