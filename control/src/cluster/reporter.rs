//! Tells every control service how this process is, and learns where the log is.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use tarn_platform::cluster::group::Verdict;
use tarn_rpc::Dialer;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::{GOODBYE, REPORT, REPORT_INTERVAL, Report, View};

const ANSWER_TIME: Duration = Duration::from_secs(1);
/// Until a process is first ready, so that the list of nodes hardly trails its `/readyz`.
const STARTING_INTERVAL: Duration = Duration::from_millis(50);
/// Control may simply be starting later.
const QUIET_FAILURES: u32 = 12;

type Describe = Arc<dyn Fn() -> Report + Send + Sync>;

pub struct Reporter {
    shared: Arc<Shared>,
    task: Mutex<JoinSet<()>>,
}

struct Shared {
    dialer: Dialer,
    controls: watch::Receiver<Vec<String>>,
    /// Each control service's last answer, which outlasts it.
    views: Mutex<BTreeMap<String, View>>,
    replicas: watch::Sender<Vec<String>>,
}

impl Reporter {
    pub fn new(dialer: Dialer, controls: watch::Receiver<Vec<String>>) -> Self {
        let shared = Shared { dialer, controls, views: Mutex::default(), replicas: watch::Sender::default() };
        Self { shared: Arc::new(shared), task: Mutex::default() }
    }

    pub fn start(&self, describe: impl Fn() -> Report + Send + Sync + 'static) {
        self.task.lock().spawn(self.shared.clone().report_to_all(Arc::new(describe)));
    }

    /// The addresses at which the log's leader may be.
    pub fn replicas(&self) -> watch::Receiver<Vec<String>> {
        self.shared.replicas.subscribe()
    }

    /// On this process's replicas, from a control service that answers and knows the log's leader.
    pub fn verdict(&self) -> Verdict {
        self.shared.views.lock().values().find_map(|view| view.verdict.clone()).unwrap_or_default()
    }

    /// Takes this process off the lists.
    pub async fn leave(&self, listen: String) {
        self.task.lock().abort_all();
        let controls = self.shared.controls.borrow().clone();
        let farewell = async |address: String| {
            self.shared.dialer.client(&address).call_within(ANSWER_TIME, GOODBYE, &listen).await
        };
        join_all(controls.into_iter().map(farewell)).await;
    }
}

impl Shared {
    async fn report_to_all(self: Arc<Self>, describe: Describe) {
        let (mut controls, mut tasks) = (self.controls.clone(), JoinSet::new());
        loop {
            let new: Vec<_> = controls.borrow_and_update().iter().skip(tasks.len()).cloned().collect();
            new.into_iter().for_each(|address| drop(tasks.spawn(self.clone().report_to(address, describe.clone()))));
            if controls.changed().await.is_err() {
                tasks.join_all().await;
                return;
            }
        }
    }

    async fn report_to(self: Arc<Self>, address: String, describe: Describe) {
        let (client, mut failures, mut is_starting) = (self.dialer.client(&address), 0, true);
        loop {
            let request = (describe(), self.controls.borrow().clone());
            match client.call_within(ANSWER_TIME, REPORT, &request).await {
                Ok(view) => {
                    failures = 0;
                    is_starting &= request.0.trouble.is_some();
                    self.note(&address, view);
                }
                Err(error) => {
                    failures += 1;
                    self.views.lock().entry(address.clone()).or_default().verdict = None;
                    if failures == QUIET_FAILURES {
                        tracing::warn!(%error, "a control service does not take this process's reports");
                    }
                }
            }
            let is_hurried = is_starting && failures == 0;
            tokio::time::sleep(if is_hurried { STARTING_INTERVAL } else { REPORT_INTERVAL }).await;
        }
    }

    fn note(&self, control: &str, view: View) {
        let mut views = self.views.lock();
        // One that has only just started knows of none.
        if !view.replicas.is_empty() {
            views.insert(control.to_owned(), view);
            let replicas: BTreeSet<_> = views.values().flat_map(|view| view.replicas.clone()).collect();
            self.replicas.send_replace(replicas.into_iter().collect());
        }
    }
}
