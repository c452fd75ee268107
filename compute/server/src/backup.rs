//! Runs each step of a backup or a restore on a core, where it takes turns with the sessions.

use std::sync::Arc;

use tarn_exec::session::Node;
use tarn_platform::fiber::{self, Interrupt};
use tarn_types::{Result, err};
use tokio::sync::oneshot;

use crate::pgwire::internal_error;
use crate::{Server, Shared};

impl Server {
    pub(crate) async fn copy_step<T: Send + 'static>(
        &self,
        step: impl FnOnce(&Node) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, outcome) = oneshot::channel();
        self.0.on_a_core(async move |shared, _| _ = reply.send(on_fiber(&shared, step).await));
        outcome.await.unwrap_or_else(|_| Err(err!(ADMIN_SHUTDOWN, "the server is shutting down")))
    }
}

async fn on_fiber<T: 'static>(shared: &Shared, step: impl FnOnce(&Node) -> Result<T> + 'static) -> Result<T> {
    let (interrupt, node) = (Arc::<Interrupt>::default(), shared.node.clone());
    let fiber = fiber::run(interrupt.clone(), move || step(&node));
    let mut fiber = fiber.map_err(|cause| err!(OUT_OF_MEMORY, "could not allocate a stack: {cause}"))?;
    tokio::select! {
        outcome = &mut fiber => return outcome.map_err(internal_error)?,
        () = shared.draining.cancelled() => interrupt.terminate(),
    }
    fiber.await.map_err(internal_error)?
}
