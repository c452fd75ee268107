//! `tarn cluster up`: every service as a process of its own on this machine, each started again if it dies.

use std::fs::File;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tarn_control::pools::LocalLauncher;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};

use crate::data_folder::{ADMIN_PASSWORD, ADMIN_TOKEN, CLUSTER_SECRET, DataFolder};
use crate::flags::UpFlags;
use crate::process::{StopSignals, say};

const POLL: Duration = Duration::from_millis(100);
const RESTART_DELAY: Duration = Duration::from_secs(3);
/// Each needs those after it to finish its work.
const STOP_ORDER: [&str; 4] = ["compute", "storage", "control", "wal"];
/// The folder of the compute nodes that control launches.
const LAUNCHED: &str = "nodes";

struct Process {
    service: &'static str,
    http_address: SocketAddr,
    log: PathBuf,
    command: Command,
    child: Option<Child>,
}

pub fn up(flags: UpFlags) -> Result<()> {
    let data = DataFolder::lock(&flags.data)?;
    let mut processes = plan(&flags, &data)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut signals = StopSignals::new()?;
        let outcome = tokio::select! {
            outcome = supervise(&mut processes, &flags, &data) => outcome,
            () = signals.next() => Ok(()),
        };
        tokio::select! {
            stopped = stop(&mut processes, &flags.data) => outcome.and(stopped),
            () = signals.next() => bail!("stopped before everything was in the bucket; it is safe in --data"),
        }
    })
}

fn plan(flags: &UpFlags, data: &DataFolder) -> Result<Vec<Process>> {
    let counts = [("control", 2), ("wal", flags.wal), ("storage", flags.storage), ("compute", flags.compute)];
    let members =
        counts.into_iter().flat_map(|(service, count)| (0..u16::from(count)).map(move |number| (service, number)));
    let after = |first: SocketAddr, steps: u16| {
        let port = first.port().checked_add(steps).with_context(|| format!("there are too few ports after {first}"));
        port.map(|port| SocketAddr::new(first.ip(), port))
    };
    let inner = |steps| after((Ipv4Addr::LOCALHOST, flags.first_port).into(), steps);
    let controls = format!("{},{}", inner(0)?, inner(2)?);
    let store = flags.store.clone().map_or(data.default_store(), PathBuf::from);
    let mut processes = Vec::new();
    for (position, (service, number)) in (0..).zip(members) {
        let (name, mut command) = (format!("{service}-{}", number + 1), Command::new(std::env::current_exe()?));
        let http_address = if position == 0 { flags.http_addr } else { inner(2 * position + 1)? };
        command.arg(service).arg("--store").arg(&store).arg("--data").arg(flags.data.join(&name));
        command.args(["--listen", &inner(2 * position)?.to_string(), "--http-addr", &http_address.to_string()]);
        match service {
            "control" => {
                command.args(["--launcher", "local", "--launch-dir"]).arg(flags.data.join(LAUNCHED));
                command.args(["--wal-replicas", &flags.wal.min(3).to_string()])
            }
            "compute" => {
                command.arg("--unbound-cores");
                command.args(["--control", &controls, "--pg-addr", &after(flags.pg_addr, number)?.to_string()])
            }
            _ => command.args(["--control", &controls]),
        };
        for secret in [ADMIN_PASSWORD, ADMIN_TOKEN, CLUSTER_SECRET] {
            command.env(secret.variable, data.obtain(secret)?.0);
        }
        // A terminal's Ctrl-C must reach only this process, which stops the others in order.
        command.stdin(Stdio::null()).process_group(0).kill_on_drop(true);
        end_with_parent(&mut command);
        let log = flags.data.join(format!("{name}.log"));
        processes.push(Process { service, http_address, log, command, child: None });
    }
    Ok(processes)
}

async fn supervise(processes: &mut [Process], flags: &UpFlags, data: &DataFolder) -> Result<()> {
    processes.iter_mut().try_for_each(Process::start)?;
    for position in 0..processes.len() {
        while !processes[position].is_ready().await {
            if let Some(ended) = processes.iter_mut().find_map(|process| process.has_ended().then_some(process)) {
                let log = std::fs::read_to_string(&ended.log)?;
                bail!(
                    "{} did not start: {}",
                    ended.log.with_extension("").display(),
                    log.lines().last().unwrap_or_default()
                );
            }
            tokio::time::sleep(POLL).await;
        }
    }
    say(format_args!("HTTP API: http://{}", flags.http_addr));
    say(format_args!("Console: http://{} (`tarn user invite --operator` makes a user)", flags.http_addr));
    if ADMIN_PASSWORD.given()?.is_none() {
        say(format_args!("The first password of role postgres is in {}", data.path_of(ADMIN_PASSWORD).display()));
    }
    say(format_args!(
        "Tarn is ready, as {} processes: postgresql://postgres@{}/postgres",
        processes.len(),
        flags.pg_addr
    ));
    loop {
        tokio::time::sleep(RESTART_DELAY).await;
        for process in processes.iter_mut() {
            if process.has_ended() {
                tracing::warn!(log = %process.log.display(), "a process has ended, and is started again");
                process.start()?;
            }
        }
    }
}

async fn stop(processes: &mut [Process], data: &Path) -> Result<()> {
    let mut outcome = Ok(());
    for service in STOP_ORDER {
        let stops = processes.iter_mut().filter(|process| process.service == service).map(Process::stop);
        outcome = futures::future::join_all(stops).await.into_iter().fold(outcome, Result::and);
        // Any sooner, control would launch others.
        while service == "control" && LocalLauncher::stop_all(&data.join(LAUNCHED)).unwrap_or(false) {
            tokio::time::sleep(POLL).await;
        }
    }
    outcome
}

impl Process {
    fn start(&mut self) -> Result<()> {
        let log = File::options().create(true).append(true).open(&self.log)?;
        self.child = Some(self.command.stdout(log.try_clone()?).stderr(log).spawn()?);
        Ok(())
    }

    fn has_ended(&mut self) -> bool {
        self.child.as_mut().is_none_or(|child| !matches!(child.try_wait(), Ok(None)))
    }

    async fn is_ready(&self) -> bool {
        let ask = async {
            let (mut stream, mut answer) = (TcpStream::connect(self.http_address).await?, [0; 12]);
            stream.write_all(b"GET /readyz HTTP/1.0\r\n\r\n").await?;
            stream.read_exact(&mut answer).await.map(|_| answer.ends_with(b" 200"))
        };
        matches!(tokio::time::timeout(RESTART_DELAY, ask).await, Ok(Ok(true)))
    }

    async fn stop(&mut self) -> Result<()> {
        let Some((pid, child)) = self.child.as_mut().and_then(|child| Some((child.id()?, child))) else {
            return Ok(());
        };
        // SAFETY: the call takes no pointer, and the child has not been waited for, so the id is still its own.
        unsafe { libc::kill(pid as libc::pid_t, libc::SIGTERM) };
        if !child.wait().await?.success() {
            bail!("a process did not stop cleanly; see {}", self.log.display());
        }
        Ok(())
    }
}

#[cfg(target_os = "linux")]
fn end_with_parent(command: &mut Command) {
    // SAFETY: the closure makes one system call, which is safe between fork and exec.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGTERM);
            Ok(())
        });
    }
}

#[cfg(not(target_os = "linux"))]
fn end_with_parent(_: &mut Command) {}
