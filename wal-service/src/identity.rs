//! The small files that say whose log a folder holds.

use serde::{Deserialize, Serialize};
use tarn_format::Versioned;
use uuid::Uuid;

use crate::disk::{Disk, create_whole};
use crate::journal::{JournalError, segment_numbers};

/// Tells this disk from every other, in raft and in the journal's checksums.
const IDENTITY_FILE: &str = "identity";
/// Only a replica has one. Its group's id takes the place of the disk's in the bucket's claims.
const GROUP_FILE: &str = "group";
const DAMAGED_PREFIX: &str = "damaged-";
const DAMAGED_SUFFIX: &str = ".old";

#[derive(Serialize, Deserialize)]
struct Identity(Uuid);

impl Versioned for Identity {
    const MAGIC: [u8; 4] = *b"TWID";
    const VERSION: u8 = 1;
    const WHAT: &'static str = "the log's identity file";
}

pub(crate) async fn read_or_create(disk: &dyn Disk) -> Result<Uuid, JournalError> {
    if let Some(identity) = read(disk, IDENTITY_FILE).await? {
        return Ok(identity);
    }
    if !segment_numbers(disk).await?.is_empty() {
        return Err(JournalError::Damaged(format!("file {IDENTITY_FILE} is missing")));
    }
    let identity = Identity(Uuid::new_v4());
    create_whole(disk, IDENTITY_FILE, identity.seal().into()).await?;
    Ok(identity.0)
}

pub(crate) async fn read_group(disk: &dyn Disk) -> Result<Option<Uuid>, JournalError> {
    read(disk, GROUP_FILE).await
}

pub(crate) async fn write_group(disk: &dyn Disk, group: Uuid) -> std::io::Result<()> {
    create_whole(disk, GROUP_FILE, Identity(group).seal().into()).await
}

/// Makes the folder blank, and keeps the files of this one log for an operator to look at.
///
/// The identity goes first. Without it the rest counts as damaged, so a crash half-way cannot revive part of a log.
pub(crate) async fn set_aside(disk: &dyn Disk) -> std::io::Result<()> {
    let (earlier, mut names): (Vec<_>, Vec<_>) =
        disk.list().await?.into_iter().partition(|name| name.starts_with(DAMAGED_PREFIX));
    for name in earlier {
        disk.remove(&name).await?;
    }
    names.sort_by_key(|name| (name != IDENTITY_FILE, name != GROUP_FILE));
    for name in names {
        disk.rename(&name, &format!("{DAMAGED_PREFIX}{name}{DAMAGED_SUFFIX}")).await?;
        disk.sync_names().await?;
    }
    Ok(())
}

async fn read(disk: &dyn Disk, file: &str) -> Result<Option<Uuid>, JournalError> {
    if disk.list().await?.iter().all(|name| name != file) {
        return Ok(None);
    }
    Ok(Some(Identity::unseal(&disk.read(file).await?)?.0))
}
