//! Each database's budget of processor time for background work, and the turns that folds take by it.
//!
//! Nothing is refused. A fold within its budget is *short*. One that passes it becomes *long*: it gives up its place,
//! waits for one of the places for long folds, and stands still for up to half of the time that short ones are running.
//! So a backlog keeps no other database's small fold waiting, and has the whole thread when nobody else wants it.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tarn_platform::runtime::thread_cpu_time;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::Instant;

/// A database may spend this much at once, and then one part in this many of the time that passes.
const BURST: Duration = Duration::from_millis(100);
const TIME_PER_EARNED: u32 = 10;
/// A long fold may hold a few memtables, so these bound the node's memory.
const SHORT_FOLDS: usize = 8;
const LONG_FOLDS: usize = 4;
/// A long fold stands still for at most this long, and then runs for at least as long.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

tokio::task_local! {
    static TURN: Turn;
}

/// What a database has overspent, and when that was.
#[derive(Clone)]
pub(crate) struct Budget(Arc<Mutex<(Duration, Instant)>>);

impl Budget {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new((Duration::ZERO, Instant::now()))))
    }

    /// Returns whether the budget is passed. What was spent on an idle node is soon forgiven.
    fn spend(&self, time: Duration) -> bool {
        let ((spent, at), now) = (&mut *self.0.lock(), Instant::now());
        let earned = (now - std::mem::replace(at, now)) / TIME_PER_EARNED;
        *spent = (spent.saturating_sub(earned) + time).min(2 * BURST);
        *spent > BURST
    }

    /// Does `work`, and spends the time that it takes.
    pub async fn pay_for<T>(self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        poll_fn(|context| {
            let before = thread_cpu_time();
            let progress = work.as_mut().poll(context);
            self.spend(thread_cpu_time() - before);
            progress
        })
        .await
    }
}

pub(crate) struct Folds {
    short: Arc<Semaphore>,
    long: Arc<Semaphore>,
    /// How many short ones are running.
    running: watch::Sender<usize>,
}

struct Turn {
    folds: Arc<Folds>,
    budget: Budget,
    /// Parts of one fold may pace themselves at once.
    place: Arc<tokio::sync::Mutex<Option<Place>>>,
}

enum Place {
    Short { _held: Short },
    Long { _permit: OwnedSemaphorePermit, runs_until: Instant },
}

struct Short {
    _permit: OwnedSemaphorePermit,
    running: watch::Sender<usize>,
}

impl Drop for Short {
    fn drop(&mut self) {
        self.running.send_modify(|count| *count -= 1);
    }
}

impl Folds {
    pub fn new() -> Arc<Self> {
        let [short, long] = [SHORT_FOLDS, LONG_FOLDS].map(|places| Arc::new(Semaphore::new(places)));
        Arc::new(Self { short, long, running: watch::Sender::new(0) })
    }

    /// `fold` calls [`pace`] between its steps.
    pub async fn run<T>(self: Arc<Self>, budget: Budget, fold: impl Future<Output = T>) -> T {
        let place = match budget.spend(Duration::ZERO) {
            true => self.long_place().await,
            false => {
                let _permit = self.short.clone().acquire_owned().await.expect("it is never closed");
                self.running.send_modify(|count| *count += 1);
                Place::Short { _held: Short { _permit, running: self.running.clone() } }
            }
        };
        let turn = Turn { folds: self, budget: budget.clone(), place: Arc::new(Some(place).into()) };
        TURN.scope(turn, budget.pay_for(fold)).await
    }

    async fn long_place(&self) -> Place {
        let _permit = self.long.clone().acquire_owned().await.expect("it is never closed");
        Place::Long { _permit, runs_until: Instant::now() }
    }
}

/// Lets other folds run. The caller must hold nothing that another database's fold could want.
pub(crate) async fn pace() {
    tokio::task::yield_now().await;
    let turn = TURN.try_with(|turn| (turn.folds.clone(), turn.place.clone(), turn.budget.spend(Duration::ZERO)));
    let Ok((folds, place, true)) = turn else { return };
    let mut place = place.lock().await;
    place.take_if(|place| matches!(place, Place::Short { .. }));
    if place.is_none() {
        *place = Some(folds.long_place().await);
    }
    let now = Instant::now();
    if let Some(Place::Long { runs_until, .. }) = &mut *place
        && now >= *runs_until
    {
        let mut running = folds.running.subscribe();
        drop(tokio::time::timeout(LONGEST_PAUSE, running.wait_for(|count| *count == 0)).await);
        *runs_until = now + 2 * now.elapsed();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    /// Each step is said to take a whole burst.
    async fn backlog(folds: Arc<Folds>, steps: usize, done: Arc<AtomicUsize>) {
        let budget = Budget::new();
        let fold = async {
            for _ in 0..steps {
                budget.spend(BURST);
                pace().await;
                done.fetch_add(1, Ordering::Relaxed);
            }
        };
        folds.run(budget.clone(), fold).await;
    }

    #[tokio::test(start_paused = true)]
    async fn a_lone_backlog_never_waits() {
        let began = Instant::now();
        backlog(Folds::new(), 1000, Arc::default()).await;
        assert_eq!(began.elapsed(), Duration::ZERO);
    }

    #[tokio::test(start_paused = true)]
    async fn backlogs_stand_still_for_a_small_fold_but_not_for_ever() {
        let (folds, done) = (Folds::new(), Arc::<AtomicUsize>::default());
        let steps_done = || done.load(Ordering::Relaxed);
        for _ in 0..3 * SHORT_FOLDS {
            tokio::spawn(backlog(folds.clone(), 100, done.clone()));
        }
        while steps_done() < 200 {
            tokio::task::yield_now().await;
        }
        let small = async {
            let before = steps_done();
            tokio::time::sleep(LONGEST_PAUSE / 2).await;
            assert!(steps_done() <= before + LONG_FOLDS && before < 250, "{before}, {}", steps_done());
            tokio::time::sleep(100 * LONGEST_PAUSE).await;
            assert_eq!(steps_done(), 3 * SHORT_FOLDS * 100);
        };
        folds.run(Budget::new(), small).await;
    }
}
