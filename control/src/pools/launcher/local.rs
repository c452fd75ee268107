//! Compute nodes as processes of this machine, each with a folder of its own.
//!
//! A node's standard input is a locked file that holds its pool and its process id. The lock lasts exactly as long as
//! the process, so any control service can tell whether the node runs, and whether that id is still its own.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use tokio::process::Command;

use super::{Launched, Launcher};

const RECORD: &str = "launched";
/// A second SIGTERM would cut a node's stop short.
const STOPPING: &str = "stopping";
const LOG: &str = "log";

pub struct LocalLauncher {
    folder: PathBuf,
    command: Box<dyn Fn() -> Command + Send + Sync>,
}

impl LocalLauncher {
    /// `command` gives `tarn compute` with everything but its `--data`, pool and name.
    pub fn new(folder: &Path, command: impl Fn() -> Command + Send + Sync + 'static) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        Ok(Self { folder: folder.to_owned(), command: Box::new(command) })
    }

    /// Tells the nodes in a launcher's folder to stop, and returns whether any still runs.
    pub fn stop_all(folder: &Path) -> io::Result<bool> {
        homes(folder)?.iter().try_fold(false, |any_runs, home| Ok(stop(home)? || any_runs))
    }
}

#[async_trait]
impl Launcher for LocalLauncher {
    async fn list(&self) -> Result<Vec<Launched>> {
        let mut nodes = Vec::new();
        for home in homes(&self.folder)? {
            let name = home.file_name().unwrap_or_default().to_string_lossy().into_owned();
            match (running(&home)?, home.join(STOPPING).exists()) {
                (Some(record), false) => nodes.push(Launched { name, pool: record.pool }),
                (Some(_), true) => {}
                (None, was_stopped) => {
                    if !was_stopped {
                        let log = fs::read_to_string(home.join(LOG)).unwrap_or_default();
                        tracing::warn!(node = name, last_words = log.lines().last(), "a launched node has ended");
                    }
                    tokio::fs::remove_dir_all(&home).await?;
                }
            }
        }
        Ok(nodes)
    }

    async fn start(&self, node: &Launched, template: Option<&str>) -> Result<()> {
        ensure!(template.is_none(), "the pool has a template, which only the Kubernetes launcher can use");
        let home = self.folder.join(&node.name);
        fs::create_dir(&home).with_context(|| format!("cannot create {}", home.display()))?;
        let (mut record, log) = (File::create(home.join(RECORD))?, File::create(home.join(LOG))?);
        record.lock()?;
        let mut command = (self.command)();
        command.arg("--data").arg(home.join("data")).envs(node.variables());
        let mut child = command.stdin(record.try_clone()?).stdout(log.try_clone()?).stderr(log).spawn()?;
        let text = format!("{} {}", node.pool, child.id().unwrap_or_default());
        if let Err(error) = record.write_all(text.as_bytes()) {
            child.kill().await.ok();
            return Err(error.into());
        }
        tokio::spawn(async move { child.wait().await });
        Ok(())
    }

    async fn stop(&self, name: &str) -> Result<()> {
        Ok(stop(&self.folder.join(name)).map(drop)?)
    }
}

struct Record {
    pool: String,
    pid: libc::pid_t,
}

/// Whatever else is in the folder is left alone.
fn homes(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    Ok(paths.into_iter().filter(|path| path.join(RECORD).is_file()).collect())
}

fn running(home: &Path) -> io::Result<Option<Record>> {
    let mut file = match File::open(home.join(RECORD)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    let mut text = String::new();
    match file.try_lock_shared() {
        Ok(()) => return Ok(None),
        Err(TryLockError::WouldBlock) => file.read_to_string(&mut text)?,
        Err(TryLockError::Error(error)) => return Err(error),
    };
    let fields = text.split_once(' ').and_then(|(pool, pid)| Some((pool, pid.parse().ok().filter(|pid| *pid > 0)?)));
    let (pool, pid) = fields.ok_or_else(|| io::Error::other(format!("{} names no process", home.display())))?;
    Ok(Some(Record { pool: pool.to_owned(), pid }))
}

/// Returns whether it still runs.
fn stop(home: &Path) -> io::Result<bool> {
    let Some(Record { pid, .. }) = running(home)? else { return Ok(false) };
    match File::create_new(home.join(STOPPING)) {
        // SAFETY: the call takes no pointer.
        Ok(_) => _ = unsafe { libc::kill(pid, libc::SIGTERM) },
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
        Err(error) => return Err(error),
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn another_launcher_finds_and_stops_a_node_and_clears_away_one_that_has_ended() {
        let folder = tempfile::tempdir().unwrap();
        let launcher = |script: &'static str| {
            let command = move || {
                let mut command = Command::new("sh");
                command.args(["-c", script, "sh"]);
                command
            };
            LocalLauncher::new(folder.path(), command).unwrap()
        };
        let [lasting, brief] = ["lasting", "brief"].map(|name| Launched { name: name.into(), pool: "acme".into() });
        launcher("exec sleep 120").start(&lasting, None).await.unwrap();
        let other = launcher("exit 1");
        other.start(&brief, None).await.unwrap();
        let await_homes = async |count| {
            while other.list().await.and(Ok(homes(folder.path()).unwrap().len())).unwrap() > count {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        await_homes(1).await;
        assert_eq!(other.list().await.unwrap(), [lasting]);
        other.stop("lasting").await.unwrap();
        assert_eq!(other.list().await.unwrap(), []);
        tokio::time::timeout(Duration::from_secs(60), await_homes(0)).await.unwrap();
    }
}
