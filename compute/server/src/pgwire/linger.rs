//! Keeps a core awake for a client that answers at once.
//!
//! Waking a sleeping processor costs more than a cached query does, above all in a virtual machine. So a core that is
//! serving one client alone polls briefly for its next request. Each time that is in vain, it tries less often, which
//! leaves distant clients and busy machines next to no cost.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::{Duration, Instant};

const POLL_TIME: Duration = Duration::from_micros(100);
/// How many requests in a row must have come from one client.
const SOLITARY_REQUESTS: u32 = 16;
const LONGEST_PAUSE_REQUESTS: u32 = 1024;

thread_local! {
    /// The session that this core served last, and how many times in a row.
    static SERVED: Cell<(u32, u32)> = const { Cell::new((0, 0)) };
}

#[derive(Default)]
pub struct Linger {
    /// How many requests to let pass after a poll in vain, and how many of those are left.
    pause: u32,
    pause_left: u32,
}

impl Linger {
    /// Waits for the next request of session `pid`.
    pub async fn wait<T>(&mut self, pid: u32, request: impl Future<Output = T>) -> T {
        let mut request = pin!(request);
        if self.is_due(pid) {
            let began = Instant::now();
            while began.elapsed() < POLL_TIME {
                // This has the runtime look at the sockets without sleeping.
                tokio::task::yield_now().await;
                if let Poll::Ready(arrived) = poll_fn(|context| Poll::Ready(request.as_mut().poll(context))).await {
                    self.pause /= 2;
                    return arrived;
                }
            }
            self.pause_left = self.pause;
            self.pause = LONGEST_PAUSE_REQUESTS.min(2 * self.pause + 1);
        }
        request.await
    }

    fn is_due(&mut self, pid: u32) -> bool {
        let (last, count) = SERVED.get();
        let in_a_row = if last == pid { count.saturating_add(1) } else { 1 };
        SERVED.set((pid, in_a_row));
        let is_pausing = self.pause_left > 0;
        self.pause_left = self.pause_left.saturating_sub(1);
        in_a_row >= SOLITARY_REQUESTS && !is_pausing
    }
}
