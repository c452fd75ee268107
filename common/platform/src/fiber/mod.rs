//! Runs synchronous code as a future, so that waiting suspends one statement and not its core.
//!
//! [`run`] puts a closure on a pooled stack. Anywhere inside it, [`wait`] polls a future with the task's waker and
//! switches back to the runtime while it is pending. Outside a fiber the same calls block the thread, which is how
//! tests use them.
//!
//! Code on a fiber keeps three rules: it holds no mutex or `RefCell` borrow across a wait, long loops call [`check`],
//! and unbounded recursion calls [`check_stack`]. A fiber is stopped through its [`Interrupt`], never by dropping it.
//! The fibers of a thread take [`turns`] by tenant.

mod interrupt;
mod turns;

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::future::Future;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::ptr;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use corosensei::stack::{DefaultStack, Stack};
use corosensei::{Coroutine, CoroutineResult, Yielder};

pub use self::interrupt::{Interrupt, Interrupted};
use self::turns::{SLICE, Stop, Turns};
use crate::memory::Allowance;

/// Address space of one stack. Only the pages that get touched cost memory.
const STACK_BYTES: usize = 32 << 20;
/// Depth at which [`check_stack`] refuses. The rest is for recursion that cannot fail, such as dropping a deep tree.
const USABLE_STACK_BYTES: usize = 8 << 20;
/// A stack that went deeper than this is unmapped after use, which gives its pages back.
const SHALLOW_STACK_BYTES: usize = 256 << 10;
/// What a plain thread is assumed to have left when it first asks.
const THREAD_STACK_BYTES: usize = 1 << 20;
const POOLED_STACKS: usize = 64;
/// [`check`] looks at the clock after this many calls at first, and then so that its looks are about this far apart.
const FIRST_CALLS_PER_CHECK: u32 = 4;
const CALLS_PER_CHECK: u32 = 64;
const TIME_PER_CHECK: Duration = Duration::from_micros(100);
const CALLS_PER_PAUSE: u32 = 256;

thread_local! {
    static CURRENT: Cell<*const Frame> = const { Cell::new(ptr::null()) };
    /// Addresses below this take the slow path of [`check_stack`].
    static STACK_MARK: Cell<usize> = const { Cell::new(usize::MAX) };
    static CALLS_LEFT: Cell<u32> = const { Cell::new(CALLS_PER_CHECK) };
    static PAUSES_LEFT: Cell<u32> = const { Cell::new(CALLS_PER_PAUSE) };
    static POOL: RefCell<Vec<DefaultStack>> = const { RefCell::new(Vec::new()) };
}

/// Runs `body` on a fiber that `interrupt` can stop. A panic in it becomes the future's error.
///
/// Dropping the future before it is ready leaks the fiber, because unwinding it could abandon a commit half-way.
pub fn run<T: 'static>(interrupt: Arc<Interrupt>, body: impl FnOnce() -> T + 'static) -> std::io::Result<Fiber<T>> {
    let stack = match POOL.with_borrow_mut(Vec::pop) {
        Some(stack) => stack,
        None => DefaultStack::new(STACK_BYTES)?,
    };
    let stack_base = stack.base().get();
    let owner = interrupt.clone();
    let coroutine = Coroutine::with_stack(stack, move |yielder: &Yielder<Resumption, Stop>, resumption: Resumption| {
        let frame = Frame {
            yielder,
            resumption: Cell::new(resumption),
            interrupt,
            deadline: Cell::new(None),
            allowance: RefCell::new(None),
            looked_at: Cell::new(resumption.at),
            calls_per_check: Cell::new(FIRST_CALLS_PER_CHECK),
            is_polling: Cell::new(false),
            stack_base,
            went_deep: Cell::new(false),
        };
        frame.enter();
        CALLS_LEFT.set(FIRST_CALLS_PER_CHECK);
        (catch(body), frame.went_deep.get())
    });
    Ok(Fiber { coroutine: Some(coroutine), interrupt: owner, turns: Turns::default() })
}

/// The body's outcome, and whether its stack grew.
type Finished<T> = (Result<T, Panic>, bool);

#[derive(Clone, Copy)]
struct Resumption {
    /// Of the poll that resumed the fiber.
    waker: *const Waker,
    at: Instant,
}

/// The future that [`run`] returns.
pub struct Fiber<T: 'static> {
    coroutine: Option<Coroutine<Resumption, Stop, Finished<T>>>,
    interrupt: Arc<Interrupt>,
    turns: Turns,
}

impl<T> Unpin for Fiber<T> {}

impl<T> Future for Fiber<T> {
    type Output = Result<T, Panic>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let (share, waker) = (self.interrupt.share.get(), context.waker());
        if !self.turns.begin(share, waker) {
            return Poll::Pending;
        }
        let mut coroutine = self.coroutine.take().expect("a finished fiber is not polled");
        let outer = (CURRENT.get(), STACK_MARK.get());
        let at = Instant::now();
        let step = coroutine.resume(Resumption { waker, at });
        CURRENT.set(outer.0);
        STACK_MARK.set(outer.1);
        let stop = if let CoroutineResult::Yield(stop) = step { stop } else { Stop::Waits };
        // A login learns its tenant as it runs.
        let share = self.interrupt.share.get();
        self.turns.end(share, waker, at.elapsed(), stop);
        let CoroutineResult::Return((outcome, went_deep)) = step else {
            self.coroutine = Some(coroutine);
            return Poll::Pending;
        };
        POOL.with_borrow_mut(|pool| {
            if !went_deep && pool.len() < POOLED_STACKS {
                pool.push(coroutine.into_stack());
            }
        });
        Poll::Ready(outcome)
    }
}

impl<T> Drop for Fiber<T> {
    fn drop(&mut self) {
        if self.coroutine.as_ref().is_some_and(Coroutine::started) {
            std::mem::forget(self.coroutine.take());
        }
    }
}

/// A panic that was caught, with its message.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Panic(pub String);

/// Runs `body`, and turns a panic in it into an error.
pub fn catch<T>(body: impl FnOnce() -> T) -> Result<T, Panic> {
    catch_unwind(AssertUnwindSafe(body)).map_err(|payload: Box<dyn Any + Send>| match payload.downcast::<String>() {
        Ok(message) => Panic(*message),
        Err(payload) => Panic(payload.downcast_ref::<&str>().copied().unwrap_or("unknown panic").to_owned()),
    })
}

/// The state of a running fiber. It lives at the bottom of that fiber's stack.
struct Frame {
    yielder: *const Yielder<Resumption, Stop>,
    resumption: Cell<Resumption>,
    interrupt: Arc<Interrupt>,
    deadline: Cell<Option<Instant>>,
    allowance: RefCell<Option<Arc<Allowance>>>,
    looked_at: Cell<Instant>,
    calls_per_check: Cell<u32>,
    /// A future holds the waker, which a suspension would leave dangling.
    is_polling: Cell<bool>,
    stack_base: usize,
    went_deep: Cell<bool>,
}

/// Puts a flag back, also after a panic.
struct Restore<'a>(&'a Cell<bool>, bool);

impl Drop for Restore<'_> {
    fn drop(&mut self) {
        self.0.set(self.1);
    }
}

impl Frame {
    fn with<T>(action: impl FnOnce(Option<&Frame>) -> T) -> T {
        // SAFETY: CURRENT is non-null only while the fiber that owns the frame runs, and so encloses this call.
        action(unsafe { CURRENT.get().as_ref() })
    }

    fn enter(&self) {
        CURRENT.set(self);
        STACK_MARK.set(self.stack_base - if self.went_deep.get() { USABLE_STACK_BYTES } else { SHALLOW_STACK_BYTES });
    }

    fn yielder(&self) -> &Yielder<Resumption, Stop> {
        // SAFETY: the yielder outlives the coroutine's body, which owns this frame.
        unsafe { &*self.yielder }
    }

    fn wait<F: Future>(&self, mut future: Pin<&mut F>) -> F::Output {
        loop {
            // SAFETY: the waker belongs to the `poll` that resumed us, which does not return before we suspend.
            let waker = unsafe { &*self.resumption.get().waker };
            let polling = Restore(&self.is_polling, self.is_polling.replace(true));
            let progress = future.as_mut().poll(&mut Context::from_waker(waker));
            drop(polling);
            if let Poll::Ready(output) = progress {
                return output;
            }
            self.suspend(Stop::Waits);
        }
    }

    fn suspend(&self, stop: Stop) {
        self.resumption.set(self.yielder().suspend(stop));
        self.enter();
        self.looked_at.set(self.resumption.get().at);
        CALLS_LEFT.set(self.calls_per_check.get() - 1);
    }

    /// Not during a panic, which the thread's other fibers would take for their own.
    fn end_slice_if_over(&self, now: Instant, stop: Stop) {
        if now - self.resumption.get().at >= SLICE && !self.is_polling.get() && !std::thread::panicking() {
            self.suspend(stop);
        }
    }
}

/// Waits for `future`, whatever interrupts arrive. For steps that must finish once begun, such as a commit.
pub fn wait<F: Future>(future: F) -> F::Output {
    let future = pin!(future);
    Frame::with(|frame| match frame {
        Some(frame) => frame.wait(future),
        None => block_thread(future),
    })
}

fn block_thread<F: Future>(mut future: Pin<&mut F>) -> F::Output {
    struct Unpark(std::thread::Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let waker = Waker::from(Arc::new(Unpark(std::thread::current())));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => std::thread::park(),
        }
    }
}

/// Waits for `future`, or drops it when the fiber is interrupted or its statement runs out of time.
pub fn wait_interruptibly<F: Future>(future: F) -> Result<F::Output, Interrupted> {
    wait_bounded(future, false)
}

/// Like [`wait_interruptibly`], and also gives up after the interrupt's lock timeout.
pub fn wait_for_lock<F: Future>(future: F) -> Result<F::Output, Interrupted> {
    wait_bounded(future, true)
}

/// Like [`wait_interruptibly`], for a caller that cannot fail: the next [`check`] reports the interrupt.
pub fn wait_deferring_interrupts<F: Future>(future: F) -> Option<F::Output> {
    let outcome = wait_bounded(future, false);
    if matches!(outcome, Err(Interrupted::Canceled)) {
        Frame::with(|frame| frame.map(|frame| frame.interrupt.cancel()));
    }
    outcome.ok()
}

fn wait_bounded<F: Future>(future: F, is_lock: bool) -> Result<F::Output, Interrupted> {
    let mut future = pin!(future);
    Frame::with(|frame| {
        let Some(frame) = frame else { return Ok(block_thread(future)) };
        let statement = frame.deadline.get().map(|at| (at, Interrupted::StatementTimeout));
        let lock = frame.interrupt.lock_timeout().filter(|_| is_lock);
        let lock = lock.map(|timeout| (Instant::now() + timeout, Interrupted::LockTimeout));
        let limit = statement.into_iter().chain(lock).min_by_key(|(at, _)| *at);
        let mut timer = pin!(async {
            let Some((at, reason)) = limit else { return std::future::pending().await };
            tokio::time::sleep_until(at.into()).await;
            reason
        });
        frame.wait(pin!(std::future::poll_fn(|context| {
            if let Poll::Ready(output) = future.as_mut().poll(context) {
                return Poll::Ready(Ok(output));
            }
            frame.interrupt.waker.register(context.waker());
            frame.interrupt.take()?;
            timer.as_mut().poll(context).map(Err)
        })))
    })
}

/// Sleeps, unless interrupted.
pub fn sleep(duration: Duration) -> Result<(), Interrupted> {
    if CURRENT.get().is_null() {
        std::thread::sleep(duration);
        return Ok(());
    }
    wait_interruptibly(tokio::time::sleep(duration))
}

/// Call once per step of any long loop: notices interrupts, and lets the core's other work run between slices.
#[inline]
pub fn check() -> Result<(), Interrupted> {
    match CALLS_LEFT.get() {
        0 => check_now(),
        left => {
            CALLS_LEFT.set(left - 1);
            Ok(())
        }
    }
}

/// [`check`] for loops whose steps are slow: looks at the clock every time.
#[cold]
pub fn check_now() -> Result<(), Interrupted> {
    CALLS_LEFT.set(CALLS_PER_CHECK);
    Frame::with(|frame| {
        let Some(frame) = frame else { return Ok(()) };
        let now = Instant::now();
        let (calls, is_slow) = (frame.calls_per_check.get(), now - frame.looked_at.replace(now) > TIME_PER_CHECK);
        let calls = if is_slow { calls.div_ceil(4) } else { CALLS_PER_CHECK.min(2 * calls) };
        frame.calls_per_check.set(calls);
        CALLS_LEFT.set(calls - 1);
        frame.end_slice_if_over(now, Stop::SliceIsOver);
        frame.interrupt.take()?;
        if frame.deadline.get().is_some_and(|deadline| now >= deadline) {
            frame.deadline.set(None);
            return Err(Interrupted::StatementTimeout);
        }
        Ok(())
    })
}

/// [`check`] for quick steps that cannot fail, such as a sort's comparisons or a drop: it only lets others run.
#[inline]
pub fn pause() {
    match PAUSES_LEFT.get() {
        0 => pause_now(),
        left => PAUSES_LEFT.set(left - 1),
    }
}

/// [`pause`] for slow steps: looks at the clock every time.
#[inline(never)]
pub fn pause_now() {
    PAUSES_LEFT.set(CALLS_PER_PAUSE);
    Frame::with(|frame| frame.map(|frame| frame.end_slice_if_over(Instant::now(), Stop::SliceIsOver)));
}

/// [`pause_now`] for work that the tenant's other statements wait for, and which therefore goes on before them.
pub fn pause_briefly() {
    Frame::with(|frame| frame.map(|frame| frame.end_slice_if_over(Instant::now(), Stop::HoldsOthersUp)));
}

/// Drops many things without holding up the core.
pub fn drop_each<T>(items: impl IntoIterator<Item = T>) {
    items.into_iter().for_each(|_| pause());
}

/// Sets when the current fiber's statement runs out of time.
pub fn set_deadline(deadline: Option<Instant>) {
    Frame::with(|frame| frame.map(|frame| frame.deadline.set(deadline)));
}

/// Sets what the current fiber's reservations of memory draw on.
pub fn set_allowance(allowance: Option<Arc<Allowance>>) {
    Frame::with(|frame| frame.map(|frame| frame.allowance.replace(allowance)));
}

pub fn allowance() -> Option<Arc<Allowance>> {
    Frame::with(|frame| frame?.allowance.borrow().clone())
}

/// Call once per level of any recursion whose depth the input decides.
#[inline]
pub fn check_stack() -> Result<(), Interrupted> {
    let marker = 0u8;
    let address = ptr::from_ref(&marker).addr();
    if address >= STACK_MARK.get() { Ok(()) } else { passed_stack_mark(address) }
}

#[cold]
fn passed_stack_mark(address: usize) -> Result<(), Interrupted> {
    Frame::with(|frame| match frame {
        Some(frame) => {
            frame.went_deep.set(true);
            STACK_MARK.set(frame.stack_base - USABLE_STACK_BYTES);
        }
        None if STACK_MARK.get() == usize::MAX => STACK_MARK.set(address.saturating_sub(THREAD_STACK_BYTES)),
        None => {}
    });
    if address >= STACK_MARK.get() { Ok(()) } else { Err(Interrupted::StackDepth) }
}

/// Runs `body` on the thread's own stack, for libraries that measure it. `body` must not wait.
pub fn on_parent_stack<T>(body: impl FnOnce() -> T + Send) -> T {
    struct Reenter<'a>(&'a Frame);
    impl Drop for Reenter<'_> {
        fn drop(&mut self) {
            self.0.enter();
        }
    }
    Frame::with(|frame| {
        let Some(frame) = frame else { return body() };
        let _reenter = Reenter(frame);
        CURRENT.set(ptr::null());
        STACK_MARK.set(usize::MAX);
        frame.yielder().on_parent_stack(body)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn on_fiber<T: 'static>(interrupt: &Arc<Interrupt>, body: impl FnOnce() -> T + 'static) -> T {
        run(interrupt.clone(), body).unwrap().await.unwrap()
    }

    fn spin() -> Interrupted {
        loop {
            if let Err(reason) = check() {
                return reason;
            }
        }
    }

    #[tokio::test]
    async fn a_busy_fiber_lets_its_canceller_run() {
        let interrupt = Arc::default();
        let (reason, ()) = tokio::join!(on_fiber(&interrupt, spin), async { interrupt.cancel() });
        assert_eq!(reason, Interrupted::Canceled);
        assert_eq!(on_fiber(&interrupt, check_now).await, Ok(()), "a cancel is reported once");
    }

    #[tokio::test]
    async fn timeouts_end_loops_and_waits() {
        let interrupt = Arc::<Interrupt>::default();
        interrupt.set_lock_timeout_ms(1);
        let reasons = on_fiber(&interrupt, || {
            let lock = wait_for_lock(std::future::pending::<()>());
            set_deadline(Some(Instant::now()));
            (lock, sleep(Duration::from_secs(1000)), spin())
        });
        let timeout = Interrupted::StatementTimeout;
        assert_eq!(reasons.await, (Err(Interrupted::LockTimeout), Err(timeout), timeout));
    }

    #[tokio::test]
    async fn endless_recursion_and_panics_become_errors() {
        fn descend(depth: u64) -> Result<u64, Interrupted> {
            check_stack()?;
            if depth == u64::MAX { Ok(0) } else { Ok(std::hint::black_box(descend(depth + 1)?) + 1) }
        }
        assert_eq!(on_fiber(&Arc::default(), || descend(0)).await, Err(Interrupted::StackDepth));
        assert_eq!(on_fiber(&Arc::default(), || on_parent_stack(|| descend(0))).await, Err(Interrupted::StackDepth));
        let panicked = run(Arc::default(), || on_parent_stack(|| assert_eq!(1, 2, "broken"))).unwrap().await;
        assert!(panicked.unwrap_err().0.contains("broken"));
    }
}
