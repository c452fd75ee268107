//! Decides which of a thread's fibers runs, so that a core is shared by tenant and not by connection.
//!
//! A *round* ends when the runtime has looked at its sockets. While nobody waits, a fiber just runs. Otherwise fibers
//! wait in a fair queue, and one at a time is let go until a slice has been spent in the round. A tenant that has had
//! less than its share does not queue, so its statement waits for one slice of the others, however many they are.
//! Within a tenant, fibers that have run for less than a slice go first.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use crate::fair::{FairQueue, Share};

pub(super) const SLICE: Duration = Duration::from_micros(500);
/// How long a round may go on before fibers queue. A busy core of point queries ends its rounds sooner by itself.
const LONGEST_ROUND: Duration = Duration::from_millis(2);

thread_local! {
    static CORE: RefCell<Core> = RefCell::new(Core {
        queue: FairQueue::new(SLICE.as_nanos() as u64),
        spent: Duration::ZERO,
        has_granted: false,
        is_round_ending: false,
    });
    static END_OF_ROUND: Waker = Arc::new(EndOfRound).into();
}

struct Core {
    queue: FairQueue<Rc<Ticket>>,
    /// In this round.
    spent: Duration,
    /// A fiber has been let go, and has yet to run.
    has_granted: bool,
    is_round_ending: bool,
}

struct Ticket {
    /// Taken when the fiber is let go, or dropped.
    waker: RefCell<Option<Waker>>,
    is_granted: Cell<bool>,
}

/// Why a fiber stops running.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stop {
    /// It has finished, or something else will wake it.
    Waits,
    SliceIsOver,
    /// The same, but others of its tenant are waiting for what it does.
    HoldsOthersUp,
}

/// One fiber's standing with its core.
#[derive(Default)]
pub(super) struct Turns {
    ticket: Option<Rc<Ticket>>,
    ran: Duration,
}

impl Turns {
    /// Whether it may run now. If not, `waker` is woken when it may.
    #[inline]
    pub fn begin(&mut self, share: Share, waker: &Waker) -> bool {
        if let Some(ticket) = &self.ticket {
            ticket.waker.borrow_mut().iter_mut().for_each(|stored| stored.clone_from(waker));
            return ticket.is_granted.get();
        }
        let may_run = CORE.with_borrow(|core| match core.is_contended() {
            true => core.queue.is_owed(share.tenant),
            false => core.spent < LONGEST_ROUND,
        });
        if !may_run {
            CORE.with_borrow_mut(|core| self.ticket = Some(core.enqueue(share, waker, self.ran < SLICE)));
            carry_on();
        }
        may_run
    }

    #[inline]
    pub fn end(&mut self, share: Share, waker: &Waker, ran: Duration, stop: Stop) {
        self.ran += ran;
        let has_more_to_do = CORE.with_borrow_mut(|core| {
            core.spent += ran;
            if core.is_contended() || stop != Stop::Waits {
                core.queue.charge(share, ran.as_nanos() as u64);
            }
            core.has_granted &= self.ticket.take().is_none();
            self.ticket = (stop != Stop::Waits).then(|| core.enqueue(share, waker, stop == Stop::HoldsOthersUp));
            core.spent >= SLICE || !core.queue.is_empty()
        });
        if has_more_to_do {
            carry_on();
        }
    }
}

impl Drop for Turns {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket.take()
            && ticket.waker.take().is_none()
            && CORE.try_with(|core| core.borrow_mut().has_granted = false).is_ok()
        {
            grant();
        }
    }
}

impl Core {
    fn is_contended(&self) -> bool {
        self.has_granted || !self.queue.is_empty()
    }

    fn enqueue(&mut self, share: Share, waker: &Waker, is_urgent: bool) -> Rc<Ticket> {
        let ticket = Rc::new(Ticket { waker: RefCell::new(Some(waker.clone())), is_granted: Cell::new(false) });
        match is_urgent {
            true => self.queue.push_urgent(share.tenant, ticket.clone()),
            false => self.queue.push(share.tenant, ticket.clone()),
        }
        ticket
    }
}

/// Lets the next fiber go, now or after the round.
fn carry_on() {
    if CORE.with_borrow(|core| core.spent < SLICE) {
        grant();
    } else if !CORE.with_borrow_mut(|core| std::mem::replace(&mut core.is_round_ending, true)) {
        // The runtime wakes whoever yields once it has looked at its sockets, and does so on this thread.
        END_OF_ROUND.with(|waker| _ = pin!(tokio::task::yield_now()).poll(&mut Context::from_waker(waker)));
    }
}

fn grant() {
    let next = CORE.with_borrow_mut(|core| {
        while !core.has_granted {
            let ticket = core.queue.pop()?;
            if let Some(waker) = ticket.waker.take() {
                ticket.is_granted.set(true);
                core.has_granted = true;
                return Some(waker);
            }
        }
        None
    });
    next.into_iter().for_each(Waker::wake);
}

struct EndOfRound;

impl Wake for EndOfRound {
    fn wake(self: Arc<Self>) {
        CORE.with_borrow_mut(|core| (core.spent, core.is_round_ending) = (Duration::ZERO, false));
        grant();
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;
    use std::task::Poll;

    use tokio::task::{LocalSet, spawn_local, yield_now};

    use super::*;
    use crate::fair::{Priority, share};

    /// The tenant of each turn that has been taken.
    type Taken = Rc<RefCell<Vec<u64>>>;

    /// Takes turns as a fiber would, each of which is said to last `ran`.
    async fn take(turns: usize, share: Share, ran: Duration, taken: Taken) {
        let (mut standing, mut left) = (Turns::default(), turns);
        poll_fn(|context| {
            if standing.begin(share, context.waker()) {
                taken.borrow_mut().push(share.tenant.0);
                left -= 1;
                standing.end(share, context.waker(), ran, if left == 0 { Stop::Waits } else { Stop::SliceIsOver });
            }
            if left == 0 { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    async fn until(taken: &Taken, turns: usize) {
        while taken.borrow().len() < turns {
            yield_now().await;
        }
    }

    #[tokio::test]
    async fn a_core_is_shared_by_weight_whatever_the_number_and_length_of_statements() {
        let taken = Taken::default();
        let test = async {
            for _ in 0..32 {
                spawn_local(take(usize::MAX, share(1, Priority::Standard), SLICE, taken.clone()));
                let taken = taken.clone();
                spawn_local(async move {
                    loop {
                        take(1, share(2, Priority::Bulk), SLICE / 4, taken.clone()).await;
                    }
                });
            }
            spawn_local(take(usize::MAX, share(3, Priority::Critical), SLICE, taken.clone()));
            until(&taken, 2500).await;
        };
        LocalSet::new().run_until(test).await;
        let count = |tenant| taken.borrow()[100..2500].iter().filter(|of| **of == tenant).count();
        let counts = [1, 2, 3].map(count);
        assert!(counts.iter().zip([400, 400, 1600]).all(|(got, due)| got.abs_diff(due) <= 8), "{counts:?}");
    }

    #[tokio::test]
    async fn a_new_statement_waits_for_no_round_of_the_heavy_ones() {
        let (taken, heavy) = (Taken::default(), share(1, Priority::Critical));
        let test = async {
            let busy: Vec<_> = (0..32).map(|_| spawn_local(take(usize::MAX, heavy, SLICE, taken.clone()))).collect();
            until(&taken, 100).await;
            // Those that are dropped hold nobody up.
            busy.iter().step_by(2).for_each(|task| task.abort());
            for (light, most) in [(share(2, Priority::Bulk), 0), (heavy, 1)].repeat(20) {
                let before = taken.borrow().len();
                take(1, light, SLICE / 20, Taken::default()).await;
                assert!(taken.borrow().len() - before <= most, "{light:?}");
                until(&taken, before + 3).await;
            }
        };
        LocalSet::new().run_until(test).await;
    }
}
