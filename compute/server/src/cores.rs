//! The threads that run sessions. Each has a runtime of its own, and nothing moves between them.

use std::io;
use std::sync::Arc;

use futures::future::LocalBoxFuture;
use tarn_platform::affinity;
use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinSet;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::Shared;

/// The parser runs on the thread's own stack.
const THREAD_STACK_BYTES: usize = 64 << 20;

/// Serves one connection, or one session over HTTP, given the number of its core.
pub(crate) type Task = Box<dyn FnOnce(Arc<Shared>, usize) -> LocalBoxFuture<'static, ()> + Send>;

/// A task, and the token that keeps a shutdown waiting for it.
type Assignment = (Task, TaskTrackerToken);

pub(crate) fn task(serve: impl AsyncFnOnce(Arc<Shared>, usize) + Send + 'static) -> Task {
    Box::new(|shared, core| Box::pin(serve(shared, core)))
}

impl Shared {
    /// Once a shutdown has begun, `serve` is dropped instead.
    pub(crate) fn on_a_core(&self, serve: impl AsyncFnOnce(Arc<Self>, usize) + Send + 'static) {
        self.tasks.send(task(serve)).ok();
    }
}

/// Once this is dropped, each thread ends with its last connection.
pub(crate) struct Cores {
    queues: Vec<UnboundedSender<Assignment>>,
    shared: Arc<Shared>,
}

impl Cores {
    pub fn start(shared: &Arc<Shared>, binds: bool) -> io::Result<Self> {
        let count = shared.metrics.cores.len();
        let start_core = |core| {
            let ((queue, assignments), shared) = (mpsc::unbounded_channel(), shared.clone());
            let thread = std::thread::Builder::new().name(format!("tarn-core-{core}")).stack_size(THREAD_STACK_BYTES);
            thread.spawn(move || {
                if binds {
                    affinity::bind(core, count);
                }
                let mut builder = Builder::new_current_thread();
                let runtime =
                    builder.on_thread_start(affinity::unbind).enable_all().build_local(LocalOptions::default());
                runtime.expect("a core's runtime can be built at start-up").block_on(serve(assignments, shared, core));
            })?;
            Ok(queue)
        };
        Ok(Self { queues: (0..count).map(start_core).collect::<io::Result<_>>()?, shared: shared.clone() })
    }

    /// Hands the connection to the core that has the fewest.
    pub fn assign(&self, task: Task) {
        let cores = self.shared.metrics.cores.iter().zip(&self.queues);
        let (metrics, queue) = cores.min_by_key(|(metrics, _)| metrics.open_connections()).expect("there is a core");
        metrics.connections_opened.add(1);
        if queue.send((task, self.shared.connections.token())).is_err() {
            tracing::error!("a core has stopped, so its connection is dropped");
        }
    }
}

async fn serve(mut assignments: UnboundedReceiver<Assignment>, shared: Arc<Shared>, core: usize) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some((task, token)) = assignments.recv() => {
                let shared = shared.clone();
                connections.spawn_local(async move {
                    task(shared, core).await;
                    drop(token);
                });
            }
            Some(_) = connections.join_next() => shared.metrics.cores[core].connections_closed.add(1),
            else => return,
        }
    }
}
