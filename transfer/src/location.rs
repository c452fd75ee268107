//! Files, standard streams and objects in buckets.
//!
//! Input that cannot be read twice is first copied to a temporary file. Output gets its name only when it is whole.

use std::fs::{self, File, Permissions};
use std::io::{self, IsTerminal, Read, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use futures::TryStreamExt;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use tarn_platform::{Bucket, BucketError, ObjectPath, StoreError};
use tempfile::NamedTempFile;
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};

use crate::report::{Extent, Report};

const EXISTS: &str = "it exists already; pass --overwrite to replace it";
const MIN_PART_BYTES: u64 = 8 << 20;
const MAX_PARTS: u64 = 10_000;

pub fn is_standard_stream(location: &Path) -> bool {
    location == Path::new("-")
}

/// It has no name, so it goes with the process.
pub fn scratch_file() -> Result<File> {
    tempfile::tempfile().with_context(scratch_failure)
}

pub fn scratch_failure() -> String {
    format!("cannot fill a temporary file in {} (TMPDIR chooses the folder)", std::env::temp_dir().display())
}

/// The input, as a file that can be read many times.
pub fn open(location: &Path, report: Report) -> Result<File> {
    if let Some(object) = Object::at(location)? {
        return object.download(report);
    }
    let mut file = if is_standard_stream(location) {
        ensure!(!io::stdin().is_terminal(), "standard input is a terminal; name a file, or use a pipe");
        File::from(io::stdin().as_fd().try_clone_to_owned()?)
    } else {
        File::open(location)?
    };
    let metadata = file.metadata()?;
    ensure!(!metadata.is_dir(), "it is a folder; import its files one at a time");
    if metadata.is_file() && file.stream_position()? == 0 {
        return Ok(file);
    }
    let mut copy = scratch_file()?;
    let mut counted = report.progress("Receiving", Extent::UnknownBytes).wrap_read(file);
    io::copy(&mut counted, &mut copy).with_context(scratch_failure)?;
    Ok(copy)
}

pub struct Output {
    target: Target,
    may_overwrite: bool,
}

enum Target {
    /// Standard output, a pipe or a device.
    Stream(File),
    File {
        draft: NamedTempFile,
        path: PathBuf,
        _watcher: Runtime,
    },
    Object {
        draft: File,
        object: Object,
    },
}

impl Output {
    pub fn create(location: &Path, may_overwrite: bool) -> Result<Self> {
        let target = if is_standard_stream(location) {
            Target::Stream(io::stdout().as_fd().try_clone_to_owned()?.into())
        } else if let Some(object) = Object::at(location)? {
            ensure!(may_overwrite || !object.runtime.block_on(object.exists())?, EXISTS);
            Target::Object { draft: scratch_file()?, object }
        } else {
            match fs::metadata(location) {
                Ok(old) if old.is_dir() => bail!("it is a folder"),
                Ok(old) if !old.is_file() => Target::Stream(File::options().write(true).open(location)?),
                Ok(_) if !may_overwrite => bail!(EXISTS),
                Ok(old) => Target::file(fs::canonicalize(location)?, Some(old.permissions()))?,
                Err(_) => Target::file(std::path::absolute(location)?, None)?,
            }
        };
        Ok(Self { target, may_overwrite })
    }

    pub fn file(&self) -> &File {
        match &self.target {
            Target::Stream(file) | Target::Object { draft: file, .. } => file,
            Target::File { draft, .. } => draft.as_file(),
        }
    }

    pub fn publish(self, report: Report) -> Result<()> {
        match self.target {
            Target::Stream(_) => Ok(()),
            Target::Object { draft, object } => object.upload(draft, self.may_overwrite, report),
            Target::File { draft, path, _watcher } => {
                draft.as_file().sync_all()?;
                let persisted = if self.may_overwrite { draft.persist(&path) } else { draft.persist_noclobber(&path) };
                match persisted.map_err(|failure| failure.error) {
                    Err(error) if error.kind() == io::ErrorKind::AlreadyExists => bail!(EXISTS),
                    outcome => Ok(outcome.map(drop)?),
                }
            }
        }
    }
}

impl Target {
    fn file(path: PathBuf, old_permissions: Option<Permissions>) -> Result<Self> {
        let watcher = runtime()?;
        let interruption = interruption(&watcher)?;
        let folder = path.parent().context("it is a folder")?;
        ensure!(folder.is_dir(), "there is no folder {}", folder.display());
        let permissions = old_permissions.clone().unwrap_or(Permissions::from_mode(0o666));
        let draft = tempfile::Builder::new().prefix(".tarn-export-").permissions(permissions).tempfile_in(folder)?;
        // The umask applies to a new file, but should not change an old one.
        old_permissions.map(|old| draft.as_file().set_permissions(old)).transpose()?;
        let draft_path = draft.path().to_owned();
        watcher.spawn(async move {
            let status = interruption.await;
            fs::remove_file(draft_path).ok();
            std::process::exit(status);
        });
        Ok(Self::File { draft, path, _watcher: watcher })
    }
}

fn runtime() -> io::Result<Runtime> {
    Builder::new_multi_thread().worker_threads(1).enable_all().build()
}

/// Takes over SIGINT and SIGTERM. The future gives the exit status for the one that comes.
fn interruption(runtime: &Runtime) -> io::Result<impl Future<Output = i32> + use<>> {
    let _context = runtime.enter();
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => 130,
            _ = terminate.recv() => 143,
        }
    })
}

struct Object {
    store: Arc<dyn ObjectStore>,
    path: ObjectPath,
    runtime: Runtime,
}

impl Object {
    fn at(location: &Path) -> Result<Option<Self>> {
        let Some((scheme, rest)) = location.to_str().and_then(|text| text.split_once("://")) else { return Ok(None) };
        let parts = rest.split_once('/').filter(|(_, key)| !key.is_empty() && !key.ends_with('/'));
        let (bucket, key) = parts.context("a URL must have the form s3://bucket/key, gs://… or az://…")?;
        let runtime = runtime()?;
        let store = match Bucket::open(&format!("{scheme}://{bucket}"), runtime.handle().clone()) {
            Err(StoreError::UnknownScheme) => bail!("a URL must start with s3://, gs:// or az://"),
            bucket => bucket?.store(),
        };
        Ok(Some(Self { store, path: ObjectPath::parse(key)?, runtime }))
    }

    async fn exists(&self) -> Result<bool, BucketError> {
        match self.store.head(&self.path).await {
            Err(object_store::Error::NotFound { .. }) => Ok(false),
            outcome => Ok(outcome.map(|_| true)?),
        }
    }

    fn download(&self, report: Report) -> Result<File> {
        self.runtime.block_on(async {
            let object = self.store.get(&self.path).await.map_err(BucketError::from)?;
            let progress = report.progress("Downloading", Extent::Bytes(object.meta.size));
            let (mut copy, mut chunks) = (scratch_file()?, object.into_stream());
            while let Some(chunk) = chunks.try_next().await.map_err(BucketError::from)? {
                copy.write_all(&chunk).with_context(scratch_failure)?;
                progress.inc(chunk.len() as u64);
            }
            Ok(copy)
        })
    }

    fn upload(&self, mut draft: File, may_overwrite: bool, report: Report) -> Result<()> {
        let size = draft.metadata()?.len();
        let (part_bytes, progress) =
            (size.div_ceil(MAX_PARTS).max(MIN_PART_BYTES), report.progress("Uploading", Extent::Bytes(size)));
        draft.rewind()?;
        let next_part = || {
            let mut part = Vec::with_capacity(part_bytes.min(size) as usize);
            (&draft).take(part_bytes).read_to_end(&mut part).map(|_| part)
        };
        if size <= part_bytes {
            let mode = if may_overwrite { PutMode::Overwrite } else { PutMode::Create };
            return match self.runtime.block_on(self.store.put_opts(&self.path, next_part()?.into(), mode.into())) {
                Err(object_store::Error::AlreadyExists { .. }) => bail!(EXISTS),
                outcome => Ok(outcome.map(drop).map_err(BucketError::from)?),
            };
        }
        let mut upload = self.runtime.block_on(self.store.put_multipart(&self.path)).map_err(BucketError::from)?;
        let interruption = interruption(&self.runtime)?;
        self.runtime.block_on(async {
            let send = async {
                for _ in 0..size.div_ceil(part_bytes) {
                    upload.put_part(next_part()?.into()).await.map_err(BucketError::from)?;
                    progress.inc(part_bytes);
                }
                // An upload in parts cannot be made conditional, so this is as late as the check can be.
                ensure!(may_overwrite || !self.exists().await?, EXISTS);
                upload.complete().await.map_err(BucketError::from)?;
                Ok(())
            };
            let outcome = tokio::select! {
                outcome = send => outcome,
                _ = interruption => Err(anyhow::anyhow!("interrupted")),
            };
            if outcome.is_err() {
                upload.abort().await.ok();
            }
            outcome
        })
    }
}
