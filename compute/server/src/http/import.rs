//! `POST /v1/import`: `tarn import`, run on the request's body.
//!
//! It runs as a process of its own, so a file that is costly to read cannot take the server's memory or hold a core. It
//! starts only once the whole body has come, and reaches one session of the caller's through a socket that only this
//! user can open. If the client leaves, the process is killed, and its transaction rolls back.

use std::collections::HashSet;
use std::io::{self, Seek};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::{FromRequest, Request};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tarn_exec::session::Login;
use tarn_format::TenantId;
use tarn_http::{ApiError, Describe, Operation};
use tarn_platform::fiber::Interrupt;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixListener;
use tokio::process::{Child, Command};
use tokio_util::task::AbortOnDropHandle;

use super::caller::Caller;
use super::{State, sql_error};
use crate::Shared;
use crate::pgwire::{self, Socket};

const MAX_FILE_BYTES: u64 = 1 << 30;
const MAX_IMPORTS: usize = 4;
const MAX_MEMORY_BYTES: libc::rlim_t = 4 << 30;
const SILENCE: Duration = Duration::from_secs(60);
const PIPE_BYTES: usize = 64 << 10;
/// Not `--url`, which would let a client point the server at any address.
const FLAGS_WITH_VALUES: [&str; 13] = [
    "table",
    "format",
    "type",
    "encoding",
    "decimal",
    "unit",
    "null",
    "date-order",
    "time-zone",
    "delimiter",
    "skip",
    "header-rows",
    "footer-rows",
];
const SWITCHES: [&str; 7] =
    ["keep-names", "ignore-extra-columns", "serial-dates", "pad-rows", "keep-empty-rows", "keep-spaces", "spreadsheet"];

/// The tenants that have one running on this node.
#[derive(Default)]
pub(crate) struct Imports(Mutex<HashSet<TenantId>>);

struct Turn(Arc<Shared>, TenantId);

pub(super) struct Upload {
    database: Option<String>,
    flags: Vec<String>,
    file: Body,
}

/// Dropping it ends the import.
pub(super) struct Running {
    child: Child,
    _held: (Turn, TempDir, AbortOnDropHandle<io::Result<()>>),
}

pub(super) async fn run(caller: Caller, shared: State, upload: Upload) -> Result<Running, ApiError> {
    let login = caller.login(upload.database).map_err(sql_error)?;
    let turn = Turn::take(&shared, login.tenant)?;
    let file = receive(upload.file, &shared).await?;
    // A socket's path is short, and the data folder's may not be.
    let folder = tempfile::Builder::new().permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700)).tempdir();
    let folder = folder.map_err(internal)?;
    let listener = UnixListener::bind(folder.path().join(".s.PGSQL.5433")).map_err(internal)?;
    let session = AbortOnDropHandle::new(tokio::spawn(serve_one(listener, login, shared.0.clone())));

    let mut command = Command::new(std::env::current_exe().map_err(internal)?);
    command.args(["import", "-", "--json"]).args(upload.flags);
    command.env_clear().env("PGHOST", folder.path()).envs([("PGPORT", "5433"), ("PGSSLMODE", "disable")]);
    command.stdin(file).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    // SAFETY: the closure makes two system calls, which are safe between fork and exec.
    unsafe {
        command.pre_exec(|| {
            libc::setrlimit(
                libc::RLIMIT_DATA,
                &libc::rlimit { rlim_cur: MAX_MEMORY_BYTES, rlim_max: MAX_MEMORY_BYTES },
            );
            libc::nice(10);
            Ok(())
        });
    }
    Ok(Running { child: command.spawn().map_err(internal)?, _held: (turn, folder, session) })
}

async fn receive(body: Body, shared: &Shared) -> Result<std::fs::File, ApiError> {
    let check = |bytes: u64| {
        let message = format!("the file is larger than {} MiB", MAX_FILE_BYTES >> 20);
        let refusal = ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", message);
        if bytes > MAX_FILE_BYTES { Err(refusal.hint("tarn import takes a file of any size.")) } else { Ok(()) }
    };
    check(body.size_hint().lower())?;
    let mut file = tokio::fs::File::from_std(tempfile::tempfile_in(shared.node.temp_dir()).map_err(internal)?);
    let late = |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "timeout", "the file did not arrive in time");
    let (mut chunks, mut bytes) = (body.into_data_stream(), 0);
    while let Some(chunk) = tokio::time::timeout(SILENCE, chunks.next()).await.map_err(late)? {
        let chunk = chunk.map_err(ApiError::invalid)?;
        bytes += chunk.len() as u64;
        check(bytes)?;
        file.write_all(&chunk).await.map_err(internal)?;
    }
    file.flush().await.map_err(internal)?;
    let mut file = file.into_std().await;
    file.rewind().map_err(internal)?;
    Ok(file)
}

async fn serve_one(listener: UnixListener, login: Login, shared: Arc<Shared>) -> io::Result<()> {
    struct Parting(Arc<Interrupt>);
    impl Drop for Parting {
        fn drop(&mut self) {
            self.0.lose_client();
        }
    }
    let (mut socket, _) = listener.accept().await?;
    drop(listener);
    let ((mut near, far), parting) = (tokio::io::duplex(PIPE_BYTES), Parting(Arc::default()));
    let addresses = login.addresses.expect("a request has addresses");
    let (tunnel, interrupt) = (Socket::Tunnel(far, Box::new(addresses)), parting.0.clone());
    shared.on_a_core(async |shared, core| pgwire::serve_socket(tunnel, Some(login), interrupt, shared, core).await);
    tokio::io::copy_bidirectional(&mut socket, &mut near).await.map(drop)
}

fn internal(error: io::Error) -> ApiError {
    ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", format!("cannot run the import: {error}"))
}

impl Turn {
    fn take(shared: &Arc<Shared>, tenant: TenantId) -> Result<Self, ApiError> {
        let mut running = shared.imports.0.lock();
        if running.len() >= MAX_IMPORTS || !running.insert(tenant) {
            let rule = format!("a tenant runs one import at a time, and a node {MAX_IMPORTS}");
            return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, "limit_reached", rule));
        }
        Ok(Self(shared.clone(), tenant))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.0.imports.0.lock().remove(&self.1);
    }
}

impl<S: Sync> FromRequest<S> for Upload {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        let (mut database, mut flags) = (None, Vec::new());
        for (name, value) in url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes()) {
            match (&*name, &*value) {
                (_, value) if value.contains('\0') => return Err(ApiError::invalid(format!("{name} has a zero byte"))),
                ("database", value) => database = Some(value.to_owned()),
                (name, value) if FLAGS_WITH_VALUES.contains(&name) => flags.push(format!("--{name}={value}")),
                (name, "" | "true") if SWITCHES.contains(&name) => flags.push(format!("--{name}")),
                (name, _) if SWITCHES.contains(&name) => {
                    return Err(ApiError::invalid(format!("{name} takes no value")));
                }
                (name, _) => return Err(ApiError::invalid(format!("an import has no option {name}"))),
            }
        }
        if !["--table=", "--format="].iter().all(|needed| flags.iter().any(|flag| flag.starts_with(needed))) {
            return Err(ApiError::invalid("an import needs a table and a format"));
        }
        Ok(Self { database, flags, file: request.into_body() })
    }
}

impl Describe for Upload {
    fn describe(operation: &mut Operation) {
        let meaning = "The file, of at most 1 GiB. The query has `database`, `table`, `format`, and any other flags of \
            `tarn import` without their dashes.";
        operation.raw_body("application/octet-stream", meaning);
    }
}

impl Running {
    /// The answer's last line.
    async fn outcome(self) -> io::Result<Vec<u8>> {
        let Self { child, _held } = self;
        let ended = child.wait_with_output().await?;
        if ended.status.success() {
            return Ok(b"{\"done\":true}\n".to_vec());
        }
        let said = String::from_utf8_lossy(&ended.stderr);
        let message = said.lines().next().unwrap_or("the import was stopped").trim_start_matches("error: ");
        let failure = ApiError::invalid(message.trim_start_matches("cannot import standard input: "));
        Ok([serde_json::to_vec(&failure)?, b"\n".to_vec()].concat())
    }
}

impl IntoResponse for Running {
    fn into_response(mut self) -> Response {
        let lines = BufReader::new(self.child.stdout.take().expect("it is piped")).lines();
        let lines = stream::unfold(lines, async |mut lines| {
            let line = lines.next_line().await.transpose()?;
            Some((line.map(|line| (line + "\n").into_bytes()), lines))
        });
        let body = Body::from_stream(lines.chain(stream::once(self.outcome())));
        ([(header::CONTENT_TYPE, "application/x-ndjson")], body).into_response()
    }
}

impl Describe for Running {
    fn describe(operation: &mut Operation) {
        operation.reply(StatusCode::OK, &["application/x-ndjson"]);
    }
}
