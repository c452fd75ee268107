//! What is yet to happen between the hosts, in order of time.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use crate::kernel;

/// A machine's place in the cluster's list.
pub type Host = usize;

/// Returns the host that it gave something to do.
type Event = Box<dyn FnOnce() -> Option<Host>>;

thread_local! {
    static AGENDA: RefCell<Agenda> = RefCell::default();
}

#[derive(Default)]
struct Agenda {
    /// Those of one moment keep the order in which they were planned.
    events: BTreeMap<(Duration, u64), Event>,
    planned: u64,
}

pub fn after(delay: Duration, event: impl FnOnce() -> Option<Host> + 'static) {
    AGENDA.with_borrow_mut(|agenda| {
        agenda.planned += 1;
        agenda.events.insert((kernel::now() + delay, agenda.planned), Box::new(event));
    });
}

pub fn next_time() -> Option<Duration> {
    AGENDA.with_borrow(|agenda| agenda.events.first_key_value().map(|((time, _), _)| *time))
}

pub fn run_next() -> Option<Host> {
    AGENDA.with_borrow_mut(|agenda| agenda.events.pop_first())?.1()
}

/// Events hold connections, whose ends plan more events as they are dropped.
pub fn clear() {
    while AGENDA.with_borrow_mut(|agenda| agenda.events.pop_first()).is_some() {}
}

pub fn random_ms(range: std::ops::Range<u64>) -> Duration {
    Duration::from_micros(rand::random_range(range.start * 1000..range.end * 1000))
}
