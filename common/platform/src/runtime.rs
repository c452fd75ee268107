//! Threads that the services run on.

use std::io;
use std::time::Duration;

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use crate::affinity;

/// How far a thread gives way to the others.
#[derive(Clone, Copy, Debug)]
pub enum Priority {
    /// Gets no more time than any other, but gets it sooner after waking: for short bursts that commits wait for.
    Prompt,
    Normal,
    /// Gives way, but keeps about a quarter of a busy core: somebody may be waiting for it.
    Low,
    Lowest,
}

/// One thread with a runtime of its own, whose tasks wake each other without a system call. Dropping it drops them.
#[derive(Debug)]
pub struct ServiceThread {
    handle: Handle,
    _stop: oneshot::Sender<()>,
}

impl ServiceThread {
    pub fn spawn(name: &str, priority: Priority) -> io::Result<Self> {
        let runtime =
            Builder::new_current_thread().thread_name(name).on_thread_start(affinity::unbind).enable_all().build()?;
        let handle = runtime.handle().clone();
        let (stop, stopped) = oneshot::channel();
        std::thread::Builder::new().name(name.to_owned()).spawn(move || {
            set_priority(priority);
            runtime.block_on(stopped).ok();
        })?;
        Ok(Self { handle, _stop: stop })
    }

    pub fn handle(&self) -> &Handle {
        &self.handle
    }
}

/// How long the calling thread has been on a processor.
pub fn thread_cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a valid `timespec`.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Applies to the calling thread.
///
/// The scheduler lets a waking thread interrupt one that asked for longer slices. Niceness alone does not do that: behind
/// a busy thread with the usual slices, each of the kernel's steps of a sync would wait for the next tick.
#[cfg(target_os = "linux")]
pub fn set_priority(priority: Priority) {
    let (niceness, slice_us) = match priority {
        Priority::Prompt => (0, Some(100)),
        Priority::Normal => (0, None),
        Priority::Low => (5, Some(4000)),
        Priority::Lowest => (12, Some(4000)),
    };
    // SAFETY: the attributes are plain numbers, for which zero is valid, and the pointer is to them. If a call fails,
    // the thread keeps its priority.
    unsafe {
        let sched_nice = libc::nice(niceness);
        if let Some(slice_us) = slice_us.filter(|_| libc::sched_getscheduler(0) == libc::SCHED_OTHER) {
            let (size, sched_runtime) = (size_of::<libc::sched_attr>() as u32, slice_us * 1000);
            let attributes = libc::sched_attr { size, sched_nice, sched_runtime, ..std::mem::zeroed() };
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}

/// Only Linux keeps a priority for each thread; elsewhere it would slow the whole process.
#[cfg(not(target_os = "linux"))]
pub fn set_priority(_: Priority) {}
