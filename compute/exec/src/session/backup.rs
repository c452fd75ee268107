//! Work on streams that no session can reach: for a backup, a restore, or the collection of blobs.

use futures::{StreamExt, TryStreamExt, stream};
use sha2::{Digest, Sha256};
use tarn_format::backup::{Content, Entries, PART_BYTES};
use tarn_format::{DatabaseId, TenantId};
use tarn_platform::compute::Load;
use tarn_platform::control::Limit;
use tarn_platform::fair::Share;
use tarn_platform::{BucketError, fiber, layout};
use tarn_txn::{Access, Attachment, Database, Isolation};
use tarn_types::{Oid, Result};

use super::Node;
use crate::context::interrupted;
use crate::store::Copying;

/// No session has it.
const PID: u32 = 0;
/// No key starts with it. After it, a backup's place is among the chunks of blobs.
const IN_CHUNKS: &[u8] = &[0xff; 8];
const MAX_CHUNKS_IN_PART: usize = 1024;
const CHUNKS_AT_ONCE: usize = 4;

impl Node {
    pub fn roles_named_in(&self, tenant: TenantId, id: DatabaseId) -> Result<Vec<Oid>> {
        self.copying(tenant, id, |copying| copying.roles())
    }

    pub fn read_for_backup(&self, tenant: TenantId, id: DatabaseId, mut after: Vec<u8>) -> Result<(Content, Vec<u8>)> {
        if let Some(after) = after.strip_prefix(IN_CHUNKS) {
            return self.read_chunks(tenant, id, after);
        }
        match self.copying(tenant, id, |copying| copying.read(&mut after))? {
            Content::End => self.read_chunks(tenant, id, &[]),
            content => Ok((content, after)),
        }
    }

    /// One that is missing is passed over: any writer of a bucket can list a chunk, and must not stop all backups by that.
    fn read_chunks(&self, tenant: TenantId, id: DatabaseId, after: &[u8]) -> Result<(Content, Vec<u8>)> {
        let listed = self.copying(tenant, id, |copying| copying.blob_chunks(after, MAX_CHUNKS_IN_PART))?;
        let bucket = &self.environment.bucket().uncached();
        let read = async |(key, digest): (Vec<u8>, [u8; 32])| {
            (key, digest, bucket.get(&layout::blob_chunk(tenant, &digest)).await)
        };
        let mut chunks = std::pin::pin!(stream::iter(listed).map(read).buffered(CHUNKS_AT_ONCE));
        let (mut entries, mut last) = (Entries::default(), None);
        while entries.size_bytes() < PART_BYTES
            && let Some((key, digest, chunk)) = fiber::wait_interruptibly(chunks.next()).map_err(interrupted)?
        {
            match chunk {
                Err(BucketError::NotFound(path)) => {
                    tracing::error!("object {path} is missing, and is not in the backup")
                }
                chunk => entries.push(&digest, &chunk.map_err(tarn_txn::Error::from)?),
            }
            last = Some(key);
        }
        Ok(last.map_or((Content::End, Vec::new()), |key| (Content::Chunks(entries), [IN_CHUNKS, &key].concat())))
    }

    /// Each goes under its true hash, so no backup can change another database's blob.
    fn store_chunks(&self, tenant: TenantId, entries: &Entries) -> Result<()> {
        let damaged = |cause| err!(INVALID_BINARY_REPRESENTATION, "the backup is not valid: {cause}");
        let chunks = entries.iter().collect::<std::result::Result<Vec<_>, _>>().map_err(damaged)?;
        let bucket = &self.environment.bucket().uncached();
        let storing = stream::iter(chunks).map(Ok).try_for_each_concurrent(CHUNKS_AT_ONCE, async |(_, chunk)| {
            bucket.put(&layout::blob_chunk(tenant, &Sha256::digest(chunk)), chunk.to_vec().into()).await
        });
        Ok(fiber::wait_interruptibly(storing).map_err(interrupted)?.map_err(tarn_txn::Error::from)?)
    }

    /// If the database has blobs, all the tenant's must fit its quota, as at an upload.
    fn require_room_for_blobs(&self, tenant: TenantId, id: DatabaseId, copying: &Copying) -> Result<()> {
        let has_quota = self.control().tenant(tenant).unwrap_or_default().quota().get(Limit::Storage).is_some();
        if !has_quota || copying.blob_chunks(&[], 1)?.is_empty() {
            return Ok(());
        }
        let objects = fiber::wait(self.environment.bucket().list_dated(&layout::blobs(tenant)));
        self.require_room(tenant, id, objects.map_err(tarn_txn::Error::from)?.iter().map(|(_, bytes, _)| bytes).sum())
    }

    pub fn load_backup(&self, tenant: TenantId, id: DatabaseId, step: Load) -> Result<()> {
        if let Load::Definitions(entries, _) | Load::Data(entries) = &step {
            self.require_room(tenant, id, entries.size_bytes() as u64)?;
        }
        self.copying(tenant, id, |copying| {
            match &step {
                Load::Definitions(entries, roles) => copying.load_definitions(entries, roles)?,
                Load::EndOfDefinitions => copying.settle_definitions()?,
                Load::Data(entries) => copying.load_data(entries)?,
                Load::Chunks(entries, bytes) => {
                    self.require_room(tenant, id, *bytes)?;
                    self.store_chunks(tenant, entries)?;
                }
                Load::End => {
                    self.require_room_for_blobs(tenant, id, copying)?;
                    copying.transaction.database().checkpoint()?;
                }
            }
            Ok(copying.transaction.commit().map(drop)?)
        })?;
        if matches!(step, Load::End) {
            // Counters are read when a database opens.
            self.close_database(id)?;
            self.copying(tenant, id, |copying| copying.check_counters())?;
            self.close_database(id)?;
        }
        Ok(())
    }

    /// The chunks of blobs that a stream needs, be it live or sealed. It wakes no primary.
    pub fn blob_chunks_of(&self, tenant: TenantId, id: DatabaseId) -> Result<Vec<[u8; 32]>> {
        let share = self.control().tenant(tenant).unwrap_or_default().share();
        let database = Database::open(&self.environment, id, share, Access::Still, drop)?;
        let transaction = Attachment::new(database.clone(), PID).begin(Isolation::ReadCommitted);
        let chunks = Copying { transaction, shared: &Default::default() }.blob_chunks(&[], usize::MAX);
        fiber::wait(database.close())?;
        Ok(chunks?.into_iter().map(|(_, digest)| digest).collect())
    }

    /// Whether a backup or a restore has a stream open, which the tenant's record does not name.
    pub fn is_copying(&self, id: TenantId) -> bool {
        let tenant = self.control().tenant(id).unwrap_or_default();
        let is_named =
            |stream| tenant.formers.contains_key(&stream) || tenant.databases.values().any(|it| it.id == stream);
        self.open_databases().iter().any(|open| open.database.share().tenant == id && !is_named(open.database.id()))
    }

    fn copying<T>(&self, tenant: TenantId, id: DatabaseId, work: impl FnOnce(&Copying) -> Result<T>) -> Result<T> {
        let priority = self.control().tenant(tenant).unwrap_or_default().share().priority;
        let open = self.open_database(id, Share { tenant, priority }, Access::Primary)?;
        let transaction = Attachment::new(open.database.clone(), PID).begin(Isolation::ReadCommitted);
        let outcome = work(&Copying { transaction, shared: &open.state.catalog });
        open.idleness.restart(self.clock().monotonic());
        outcome
    }

    fn close_database(&self, id: DatabaseId) -> Result<()> {
        let closed = self.find_database(id).map_or(Ok(()), |open| fiber::wait(open.database.close()));
        self.forget_database(id);
        Ok(closed?)
    }

    fn require_room(&self, tenant: TenantId, id: DatabaseId, bytes: u64) -> Result<()> {
        let tenant = self.control().tenant(tenant).unwrap_or_default();
        let Some(max_bytes) = tenant.quota().get(Limit::Storage) else { return Ok(()) };
        let streams = tenant.databases.values().map(|database| database.id).chain([id]);
        if streams.map(|id| self.stored_bytes(id)).sum::<u64>() + bytes > max_bytes {
            let (name, limit) = (&tenant.name, Limit::Storage.name());
            bail!(DISK_FULL, "out of storage: tenant \"{name}\" has the quota {limit} = {max_bytes}");
        }
        Ok(())
    }
}
