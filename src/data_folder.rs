//! The `--data` folder: its lock, its parts, and the secrets kept in it.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};

/// Locked for as long as it lives. The kernel lets go when the process dies, however it dies.
#[derive(Clone)]
pub struct DataFolder {
    root: PathBuf,
    _lock: Arc<File>,
}

/// A value from the environment, or else from an owner-only file in the folder.
#[derive(Clone, Copy)]
pub struct Secret {
    pub variable: &'static str,
    file: &'static str,
}

pub const ADMIN_PASSWORD: Secret = Secret { variable: "TARN_ADMIN_PASSWORD", file: "admin-password" };
pub const ADMIN_TOKEN: Secret = Secret { variable: "TARN_ADMIN_TOKEN", file: "admin-token" };
pub const CLUSTER_SECRET: Secret = Secret { variable: "TARN_CLUSTER_SECRET", file: "cluster-secret" };

impl Secret {
    pub fn given(self) -> Result<Option<String>> {
        match std::env::var(self.variable) {
            Ok(value) if value.is_empty() => bail!("{} is empty; give it a value, or unset it", self.variable),
            Err(std::env::VarError::NotPresent) => Ok(None),
            value => Ok(Some(value.context(self.variable)?)),
        }
    }
}

impl DataFolder {
    pub fn lock(root: &Path) -> Result<Self> {
        let open = || {
            DirBuilder::new().recursive(true).mode(0o700).create(root)?;
            File::open(root)
        };
        let lock = open().with_context(|| format!("--data {} is not a usable folder", root.display()))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { root: root.to_owned(), _lock: Arc::new(lock) }),
            Err(TryLockError::WouldBlock) => bail!("--data {} is in use by another tarn process", root.display()),
            Err(TryLockError::Error(error)) => {
                Err(error).with_context(|| format!("cannot lock --data {}", root.display()))
            }
        }
    }

    pub fn log(&self) -> PathBuf {
        self.root.join("log")
    }

    pub fn cache(&self) -> PathBuf {
        self.root.join("cache")
    }

    pub fn default_store(&self) -> PathBuf {
        self.root.join("store")
    }

    /// An empty folder for queries that spill.
    pub fn fresh_temp(&self) -> Result<PathBuf> {
        let temp = self.root.join("temp");
        fs::remove_dir_all(&temp).ok();
        fs::create_dir_all(&temp).with_context(|| format!("cannot create {}", temp.display()))?;
        Ok(temp)
    }

    pub fn path_of(&self, secret: Secret) -> PathBuf {
        self.root.join(secret.file)
    }

    pub fn stored(&self, secret: Secret) -> Result<Option<String>> {
        match fs::read_to_string(self.path_of(secret)) {
            Ok(text) => Ok(Some(text.trim().to_owned()).filter(|value| !value.is_empty())),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error).with_context(|| format!("cannot read {}", self.path_of(secret).display())),
        }
    }

    /// The secret as given or stored, or else a new one that is on disk before it is used. Says whether it is new.
    pub fn obtain(&self, secret: Secret) -> Result<(String, bool)> {
        if let Some(value) = secret.given()?.or(self.stored(secret)?) {
            return Ok((value, false));
        }
        let (path, value) = (self.path_of(secret), hex::encode(rand::random::<[u8; 16]>()));
        let store = || {
            let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&path)?;
            file.write_all(format!("{value}\n").as_bytes())?;
            file.sync_all()?;
            File::open(&self.root)?.sync_all()
        };
        store().with_context(|| format!("cannot write {}", path.display()))?;
        Ok((value, true))
    }
}
