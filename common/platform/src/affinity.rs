//! Keeps each core's thread on a processor of its own.
//!
//! Left alone, the kernel tends to wake a thread where its waker runs, so cores that pass locks and commits to each other
//! end up queued on one processor while another sleeps. A new thread inherits its parent's processors, so any that a core
//! may start, also through a runtime's pool for blocking work, begins with [`unbind`].

/// Binds the calling thread, which is number `core` of `cores`, if the process may use exactly that many processors.
/// With fewer cores, or a quota of time in place of a set of processors, others are likely to want the same ones.
#[cfg(target_os = "linux")]
pub fn bind(core: usize, cores: usize) {
    let processors = linux::of_process();
    if processors.len() == cores {
        // Connections fill the cores in order, so processes that share a machine start at different processors.
        linux::keep_thread_on(&[processors[(core + std::process::id() as usize) % cores]]);
    }
}

/// Lets the calling thread use all of the process's processors.
#[cfg(target_os = "linux")]
pub fn unbind() {
    linux::keep_thread_on(&linux::of_process());
}

#[cfg(not(target_os = "linux"))]
pub fn bind(_core: usize, _cores: usize) {}

#[cfg(not(target_os = "linux"))]
pub fn unbind() {}

#[cfg(target_os = "linux")]
mod linux {
    use libc::cpu_set_t;

    /// The main thread is never bound. Empty if the kernel refuses to tell.
    pub fn of_process() -> Vec<usize> {
        // SAFETY: a set is plain bits, for which zero is valid. The size is its own, and no index passes it.
        unsafe {
            let mut set: cpu_set_t = std::mem::zeroed();
            libc::sched_getaffinity(libc::getpid(), size_of::<cpu_set_t>(), &raw mut set);
            (0..libc::CPU_SETSIZE as usize).filter(|processor| libc::CPU_ISSET(*processor, &set)).collect()
        }
    }

    /// If the kernel refuses, as it does an empty set, the thread stays as it was.
    pub fn keep_thread_on(processors: &[usize]) {
        // SAFETY: as above, which is where the indexes come from.
        unsafe {
            let mut set: cpu_set_t = std::mem::zeroed();
            processors.iter().for_each(|processor| libc::CPU_SET(*processor, &mut set));
            libc::sched_setaffinity(0, size_of::<cpu_set_t>(), &raw const set);
        }
    }
}
