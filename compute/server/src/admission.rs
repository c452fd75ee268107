//! Accepts connections, but never so many that the log and the bucket would be left without file descriptors.

use std::io::{self, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use tarn_exec::session::Severity;
use tarn_types::err;
use tokio::net::TcpListener;
use tokio::sync::mpsc::UnboundedReceiver;

use crate::Shared;
use crate::cores::{Cores, Task, task};
use crate::pgwire::{self, Output};

/// The pause after a failed accept.
const ACCEPT_RETRY: Duration = Duration::from_millis(50);
/// Descriptors that clients may not have, unless that is more than half of all.
const RESERVED_DESCRIPTORS: u64 = 1024;
/// Enough for the most sessions, and for clients that are logging in.
const WANTED_DESCRIPTORS: libc::rlim_t = 65_536;

pub(crate) async fn accept(
    listener: TcpListener,
    mut tasks: UnboundedReceiver<Task>,
    cores: Cores,
    shared: Arc<Shared>,
    max_connections: u64,
) {
    loop {
        let accepted = tokio::select! {
            () = shared.draining.cancelled() => return,
            accepted = listener.accept() => accepted,
            Some(task) = tasks.recv() => {
                cores.assign(task);
                continue;
            }
        };
        match accepted.and_then(|(socket, _)| socket.into_std()) {
            Ok(socket) if shared.metrics.open_connections() >= max_connections => refuse(socket),
            Ok(socket) => cores.assign(task(async |shared, core| pgwire::serve(socket, shared, core).await)),
            Err(error) => {
                tracing::warn!(%error, "could not accept a connection");
                tokio::time::sleep(ACCEPT_RETRY).await;
            }
        }
    }
}

/// Does not wait for the client, who may therefore miss the reason.
fn refuse(mut socket: TcpStream) {
    let mut output = Output::default();
    output.report(Severity::Fatal, &err!(TOO_MANY_CONNECTIONS, "sorry, too many clients already"));
    socket.write_all(&output.bytes).ok();
}

pub(crate) fn max_connections() -> io::Result<u64> {
    Ok(client_descriptors()? - max_http_connections()?)
}

/// HTTP has a quarter of the clients' descriptors.
pub fn max_http_connections() -> io::Result<u64> {
    Ok(client_descriptors()? / 4)
}

/// Raises the process's limit on open files as far as it may, and returns how many connections that allows.
fn client_descriptors() -> io::Result<u64> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointer is to a valid `rlimit`.
    if unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) } != 0 {
        return Err(io::Error::last_os_error());
    }
    let raised = libc::rlimit { rlim_cur: limit.rlim_cur.max(WANTED_DESCRIPTORS.min(limit.rlim_max)), ..limit };
    // SAFETY: the pointer is to a valid `rlimit`.
    let is_raised = unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &raised) } == 0;
    let descriptors = if is_raised { raised.rlim_cur } else { limit.rlim_cur };
    Ok(descriptors - RESERVED_DESCRIPTORS.min(descriptors / 2))
}
