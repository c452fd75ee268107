//! The small files that say whose log a folder holds.

use serde::{Deserialize, Serialize};
use tarn_format::Versioned;
use tarn_platform::cluster::group::{Files, Group};
use uuid::Uuid;

use crate::disk::{Disk, Shelf, create_whole};
use crate::journal::{JournalError, segment_numbers};

/// Tells this log from every other, in raft and in the journal's checksums.
const IDENTITY_FILE: &str = "identity";
/// Only a replica has one. Its first group's id takes the place of the identity in the bucket's claims.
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

#[derive(Serialize, Deserialize)]
struct Membership(Group);

impl Versioned for Membership {
    const MAGIC: [u8; 4] = *b"TWGR";
    const VERSION: u8 = 1;
    const WHAT: &'static str = "the log's group file";
}

pub(crate) async fn exists(disk: &dyn Disk) -> Result<bool, JournalError> {
    Ok(read::<Identity>(disk, IDENTITY_FILE).await?.is_some())
}

pub(crate) async fn read_or_create(disk: &dyn Disk) -> Result<Uuid, JournalError> {
    if let Some(Identity(identity)) = read(disk, IDENTITY_FILE).await? {
        return Ok(identity);
    }
    if !segment_numbers(disk).await?.is_empty() {
        return Err(JournalError::Damaged(format!("file {IDENTITY_FILE} is missing")));
    }
    let identity = Identity(Uuid::new_v4());
    create_whole(disk, IDENTITY_FILE, identity.seal().into()).await?;
    Ok(identity.0)
}

pub(crate) async fn read_group(disk: &dyn Disk) -> Result<Option<Group>, JournalError> {
    Ok(read(disk, GROUP_FILE).await?.map(|Membership(group)| group))
}

pub(crate) async fn write_group(disk: &dyn Disk, group: Group) -> std::io::Result<()> {
    create_whole(disk, GROUP_FILE, Membership(group).seal().into()).await
}

/// Empties a shelf. Files that are set aside stay for an operator to look at, in place of any that were before.
///
/// The identity goes first. Without it the rest counts as damaged, so a crash half-way cannot revive part of a log.
pub(crate) async fn clear(shelf: &Shelf, files: Files) -> std::io::Result<()> {
    let (folder, mut names) = (&shelf.folder, shelf.list().await?);
    for name in folder.list().await? {
        if files == Files::SetAside && name.starts_with(DAMAGED_PREFIX) {
            folder.remove(&name).await?;
        }
    }
    names.sort_by_key(|name| (name != IDENTITY_FILE, name != GROUP_FILE));
    for name in names.iter().map(|name| shelf.full(name)) {
        match files {
            Files::Remove => folder.remove(&name).await?,
            Files::SetAside => folder.rename(&name, &format!("{DAMAGED_PREFIX}{name}{DAMAGED_SUFFIX}")).await?,
        }
        folder.sync_names().await?;
    }
    Ok(())
}

async fn read<T: Versioned>(disk: &dyn Disk, file: &str) -> Result<Option<T>, JournalError> {
    if disk.list().await?.iter().all(|name| name != file) {
        return Ok(None);
    }
    Ok(Some(T::unseal(&disk.read(file).await?)?))
}
