//! A value for each thread, so that threads which write do not meet, and whoever reads adds them up.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Threads beyond this many share shards, which is slower and still right.
const SHARDS: usize = 32;

/// A shard takes memory only once its thread has used it.
#[derive(Default)]
pub struct Sharded<T>([OnceLock<Box<Apart<T>>>; SHARDS]);

#[derive(Default)]
#[repr(align(128))]
struct Apart<T>(T);

impl<T: Default> Sharded<T> {
    #[inline]
    pub fn local(&self) -> &T {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local! {
            static PLACE: usize = THREADS.fetch_add(1, Ordering::Relaxed) % SHARDS;
        }
        &self.0[PLACE.with(|place| *place)].get_or_init(Box::default).0
    }

    pub fn all(&self) -> impl Iterator<Item = &T> {
        self.0.iter().filter_map(|shard| Some(&shard.get()?.0))
    }
}
