//! Counts the time of a job's tasks towards its database, also of those that DataFusion starts for itself.

use std::any::Any;
use std::sync::Arc;

use datafusion_common_runtime::{JoinSetTracer, set_join_set_tracer};
use futures::future::BoxFuture;
use tarn_platform::usage::Meter;

use crate::pool;

tokio::task_local! {
    static METER: Arc<Meter>;
}

/// For a task's whole future. The tasks that DataFusion's `JoinSet` and `SpawnedTask` start from it are measured too.
pub async fn measured<F: Future>(meter: Arc<Meter>, task: F) -> F::Output {
    METER.scope(meter.clone(), meter.measure_polls(task)).await
}

pub fn install() {
    // It fails only if an earlier engine has done the same.
    set_join_set_tracer(&Inheritance).ok();
}

/// A process can have only one, so it also keeps a job's tasks in their tenant's share of the pool.
struct Inheritance;

type Output = Box<dyn Any + Send>;

impl JoinSetTracer for Inheritance {
    fn trace_future(&self, task: BoxFuture<'static, Output>) -> BoxFuture<'static, Output> {
        let Ok(meter) = METER.try_get() else { return pool::inherit(task) };
        pool::inherit(Box::pin(measured(meter, task)))
    }

    fn trace_block(&self, work: Box<dyn FnOnce() -> Output + Send>) -> Box<dyn FnOnce() -> Output + Send> {
        let Ok(meter) = METER.try_get() else { return work };
        Box::new(move || meter.measure(work))
    }
}
