//! Shares the engine's threads between tenants.
//!
//! Every task of a job is wrapped, DataFusion's own included. A wrapped task that is woken goes to a fair queue, and
//! from there to the runtime when a thread is free. While only one tenant has tasks, they pass straight through.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tarn_format::TenantId;
use tarn_platform::fair::{FairQueue, Share};

const SLICE: Duration = Duration::from_millis(5);

thread_local! {
    /// The task that this thread is polling, and since when.
    static CURRENT: RefCell<Option<(Arc<Seat>, Instant)>> = const { RefCell::new(None) };
}

pub struct Pool {
    threads: usize,
    state: Mutex<State>,
}

struct State {
    queue: FairQueue<Arc<Seat>>,
    /// How many tasks each tenant has.
    tenants: BTreeMap<TenantId, usize>,
    /// Those that have left the queue, and have not finished their poll.
    busy: usize,
}

/// One task's standing.
struct Seat {
    pool: Arc<Pool>,
    share: Share,
    /// With the runtime's waker. It is locked only under the pool's state.
    phase: Mutex<(Phase, Waker)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Idle,
    Queued,
    Granted,
    Running { was_woken: bool },
    Ended,
}

pub struct Task<T> {
    future: BoxFuture<'static, T>,
    seat: Arc<Seat>,
}

impl Pool {
    pub fn new(threads: usize) -> Arc<Self> {
        let state = State { queue: FairQueue::new(SLICE.as_nanos() as u64), tenants: BTreeMap::new(), busy: 0 };
        Arc::new(Self { threads, state: Mutex::new(state) })
    }

    pub fn task<T>(self: &Arc<Self>, share: Share, future: BoxFuture<'static, T>) -> Task<T> {
        *self.state.lock().tenants.entry(share.tenant).or_default() += 1;
        let phase = Mutex::new((Phase::Idle, Waker::noop().clone()));
        Task { future, seat: Arc::new(Seat { pool: self.clone(), share, phase }) }
    }
}

impl Seat {
    /// Moves to the phase that `next` picks, and then lets as many tasks go as there is room for.
    fn change(self: &Arc<Self>, next: impl FnOnce(Phase, &mut Waker, &mut State) -> Phase) -> Phase {
        let (mut state, mut granted) = (self.pool.state.lock(), Vec::new());
        let (before, after) = {
            let (phase, waker) = &mut *self.phase.lock();
            let after = next(*phase, waker, &mut state);
            (std::mem::replace(phase, after), after)
        };
        let is_busy = |phase| matches!(phase, Phase::Granted | Phase::Running { .. });
        state.busy -= usize::from(is_busy(before) && !is_busy(after));
        if after == Phase::Queued && before != Phase::Queued {
            state.queue.push(self.share.tenant, self.clone());
        }
        while (state.busy < self.pool.threads || state.tenants.len() <= 1)
            && let Some(seat) = state.queue.pop()
        {
            if let (phase @ Phase::Queued, waker) = &mut *seat.phase.lock() {
                (*phase, state.busy) = (Phase::Granted, state.busy + 1);
                granted.push(waker.clone());
            }
        }
        drop(state);
        granted.into_iter().for_each(Waker::wake);
        after
    }
}

impl Wake for Seat {
    fn wake(self: Arc<Self>) {
        self.change(|phase, _, _| match phase {
            Phase::Idle => Phase::Queued,
            Phase::Running { .. } => Phase::Running { was_woken: true },
            phase => phase,
        });
    }
}

impl<T> Future for Task<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        let seat = self.seat.clone();
        let phase = seat.change(|phase, waker, _| {
            waker.clone_from(context.waker());
            if phase == Phase::Granted { Phase::Running { was_woken: false } } else { Phase::Queued }
        });
        if phase == Phase::Queued {
            return Poll::Pending;
        }
        let began = Instant::now();
        CURRENT.set(Some((seat.clone(), began)));
        let progress = self.future.poll_unpin(&mut Context::from_waker(&seat.clone().into()));
        CURRENT.set(None);
        seat.change(|phase, _, state| {
            state.queue.charge(seat.share, began.elapsed().as_nanos() as u64);
            if progress.is_pending() && phase == (Phase::Running { was_woken: true }) {
                Phase::Queued
            } else {
                Phase::Idle
            }
        });
        progress
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        let tenant = self.seat.share.tenant;
        self.seat.change(|_, _, state| {
            let tasks = state.tenants.get_mut(&tenant).expect("this task is counted");
            *tasks -= 1;
            if *tasks == 0 {
                state.tenants.remove(&tenant);
            }
            Phase::Ended
        });
    }
}

/// For a future that the running task is about to spawn.
pub fn inherit<T: 'static>(future: BoxFuture<'static, T>) -> BoxFuture<'static, T> {
    match CURRENT.with_borrow(|current| Some(current.as_ref()?.0.clone())) {
        Some(seat) => seat.pool.task(seat.share, future).boxed(),
        None => future,
    }
}

/// Ends the running task's turn if it has had its slice and another tenant has tasks.
pub async fn pause() {
    let is_over =
        |(seat, began): &(Arc<Seat>, Instant)| began.elapsed() >= SLICE && seat.pool.state.lock().tenants.len() > 1;
    let mut must_yield = CURRENT.with_borrow(|current| current.as_ref().is_some_and(is_over));
    // Unlike the runtime's own yield, it is back in the queue before the next task is chosen.
    std::future::poll_fn(|context| match std::mem::take(&mut must_yield) {
        true => {
            context.waker().wake_by_ref();
            Poll::Pending
        }
        false => Poll::Ready(()),
    })
    .await;
}

#[cfg(test)]
mod tests {
    use datafusion_common_runtime::SpawnedTask;
    use tarn_platform::fair::Priority;

    use super::*;

    /// Each turn is said to take a minute, beside which its real time is nothing.
    async fn work(taken: Arc<Mutex<Vec<u64>>>) {
        std::future::poll_fn(|context| {
            let seat = CURRENT.with_borrow(|current| current.clone().unwrap().0);
            seat.pool.state.lock().queue.charge(seat.share, 60_000_000_000);
            taken.lock().push(seat.share.tenant.0);
            context.waker().wake_by_ref();
            Poll::Pending
        })
        .await
    }

    #[tokio::test]
    async fn threads_are_shared_by_weight_however_many_tasks_a_job_spawns() {
        crate::metering::install();
        let (pool, taken) = (Pool::new(1), Arc::<Mutex<Vec<u64>>>::default());
        let job = |tenant, priority, tasks| {
            let taken = taken.clone();
            let spawning = async move {
                let _tasks: Vec<_> = (0..tasks).map(|_| SpawnedTask::spawn(work(taken.clone()))).collect();
                std::future::pending::<()>().await;
            };
            tokio::spawn(pool.task(Share { tenant: TenantId(tenant), priority }, spawning.boxed()))
        };
        let jobs = [job(1, Priority::Bulk, 32), job(2, Priority::Standard, 1)];
        while taken.lock().len() < 1200 {
            tokio::task::yield_now().await;
        }
        let bulk = taken.lock()[200..1200].iter().filter(|tenant| **tenant == 1).count();
        assert!(bulk.abs_diff(200) <= 5, "{bulk}");
        jobs.iter().for_each(|job| job.abort());
        while !pool.state.lock().tenants.is_empty() {
            tokio::task::yield_now().await;
        }
        assert_eq!(pool.state.lock().busy, 0);
    }
}
