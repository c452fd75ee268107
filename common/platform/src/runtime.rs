//! Threads that the services run on.

use std::io;

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

/// How far a thread gives way to the others, as a Unix nice value.
#[derive(Clone, Copy, Debug)]
pub enum Priority {
    Normal = 0,
    /// Gives way, but keeps about a quarter of a busy core: somebody may be waiting for it.
    Low = 5,
    Lowest = 12,
}

/// One thread with a runtime of its own, whose tasks wake each other without a system call. Dropping it drops them.
#[derive(Debug)]
pub struct ServiceThread {
    handle: Handle,
    _stop: oneshot::Sender<()>,
}

impl ServiceThread {
    pub fn spawn(name: &str, priority: Priority) -> io::Result<Self> {
        let runtime = Builder::new_current_thread().thread_name(name).enable_all().build()?;
        let handle = runtime.handle().clone();
        let (stop, stopped) = oneshot::channel();
        std::thread::Builder::new().name(name.to_owned()).spawn(move || {
            lower_priority(priority);
            runtime.block_on(stopped).ok();
        })?;
        Ok(Self { handle, _stop: stop })
    }

    pub fn handle(&self) -> &Handle {
        &self.handle
    }
}

/// Only Linux keeps a nice value for each thread; elsewhere it would slow the whole process.
fn lower_priority(priority: Priority) {
    if cfg!(target_os = "linux") {
        // SAFETY: `nice` takes no pointers. If it fails, the thread keeps its priority.
        unsafe { libc::nice(priority as i32) };
    }
}
