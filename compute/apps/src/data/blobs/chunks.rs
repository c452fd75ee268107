//! Pieces of blobs in the bucket, each stored once for its tenant under its SHA-256, and checked against that when read.
//!
//! An upload *pins* a chunk before it looks whether the bucket has it, and until its row is committed. A sweep spares
//! whatever has been pinned at any moment since it began.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use bytes::Bytes;
use parking_lot::Mutex;
use tarn_exec::session::Node;
use tarn_format::TenantId;
use tarn_platform::control::Limit;
use tarn_platform::{Bucket, BucketError, layout};
use tarn_types::{Error, Result};
use tokio::sync::RwLock;

/// All but a blob's last have this size, so it is part of the stored format.
pub(super) const CHUNK_BYTES: usize = 4 << 20;

pub(super) type Digest = [u8; 32];

pub(crate) struct Chunks {
    pub(super) bucket: Bucket,
    tenants: Mutex<HashMap<TenantId, Arc<Shelf>>>,
}

/// One tenant's.
#[derive(Default)]
pub(super) struct Shelf {
    /// Held to pin a chunk, and exclusively to delete some.
    pub gate: RwLock<()>,
    pub pins: Mutex<Pins>,
    /// Counted once the tenant has a quota of storage, and again after each sweep.
    pub stored_bytes: Mutex<Option<u64>>,
}

#[derive(Default)]
pub(super) struct Pins {
    pub held: HashMap<Digest, usize>,
    /// Present during a sweep.
    pub released: Option<HashSet<Digest>>,
}

pub(super) struct Upload {
    bucket: Bucket,
    tenant: TenantId,
    shelf: Arc<Shelf>,
    /// What the quota leaves for all the tenant's blobs.
    room_bytes: Option<u64>,
    pinned: Mutex<Vec<Digest>>,
}

pub(super) fn failed(error: BucketError) -> Error {
    tarn_txn::Error::from(error).into()
}

fn digest_of(bytes: &[u8]) -> Digest {
    digest(&SHA256, bytes).as_ref().try_into().expect("it has 32 bytes")
}

impl Chunks {
    pub fn new(bucket: Bucket) -> Self {
        Self { bucket, tenants: Mutex::default() }
    }

    pub(super) fn shelf(&self, tenant: TenantId) -> Arc<Shelf> {
        self.tenants.lock().entry(tenant).or_default().clone()
    }

    pub(super) async fn read(&self, tenant: TenantId, digest: Digest) -> Result<Bytes> {
        let path = layout::blob_chunk(tenant, &digest);
        match self.bucket.get(&path).await {
            Ok(bytes) if digest_of(&bytes) == digest => Ok(bytes),
            Ok(_) | Err(BucketError::NotFound(_)) => {
                tracing::error!("object {path} is damaged or missing");
                Err(err!(DATA_CORRUPTED, "a chunk of the blob is damaged or missing"))
            }
            Err(error) => Err(failed(error)),
        }
    }

    pub(super) async fn begin_upload(&self, node: &Node, id: TenantId) -> Result<Arc<Upload>> {
        let (tenant, shelf) = (node.control().tenant(id).unwrap_or_default(), self.shelf(id));
        let in_databases = || tenant.databases.values().map(|database| node.stored_bytes(database.id)).sum();
        let room_bytes = tenant.quota().get(Limit::Storage).map(|max_bytes| max_bytes.saturating_sub(in_databases()));
        if room_bytes.is_some() && shelf.stored_bytes.lock().is_none() {
            let objects = self.bucket.list_dated(&layout::blobs(id)).await.map_err(failed)?;
            shelf.stored_bytes.lock().get_or_insert(objects.iter().map(|(_, bytes, _)| bytes).sum());
        }
        Ok(Arc::new(Upload { bucket: self.bucket.clone(), tenant: id, shelf, room_bytes, pinned: Mutex::default() }))
    }
}

impl Upload {
    pub async fn store(self: Arc<Self>, chunk: Bytes) -> Result<Digest> {
        let (digest, length) = (digest_of(&chunk), chunk.len() as u64);
        let gate = self.shelf.gate.read().await;
        *self.shelf.pins.lock().held.entry(digest).or_default() += 1;
        self.pinned.lock().push(digest);
        drop(gate);
        let path = layout::blob_chunk(self.tenant, &digest);
        match self.bucket.size(&path).await {
            Ok(_) => {}
            Err(BucketError::NotFound(_)) => self.claim_room(length)?,
            Err(error) => return Err(failed(error)),
        }
        // Writing it again mends one that is damaged, and makes it too young for a sweep on any node.
        self.bucket.put(&path, chunk).await.map_err(failed).map(|()| digest)
    }

    fn claim_room(&self, length: u64) -> Result<()> {
        let mut stored_bytes = self.shelf.stored_bytes.lock();
        if self
            .room_bytes
            .zip(*stored_bytes)
            .is_some_and(|(room_bytes, stored_bytes)| stored_bytes + length > room_bytes)
        {
            bail!(DISK_FULL, "out of storage: the blob would pass the tenant's quota {}", Limit::Storage.name());
        }
        stored_bytes.iter_mut().for_each(|stored_bytes| *stored_bytes += length);
        Ok(())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        let Pins { held, released } = &mut *self.shelf.pins.lock();
        for digest in self.pinned.get_mut().drain(..) {
            match held.remove(&digest) {
                Some(count @ 2..) => _ = held.insert(digest, count - 1),
                _ => released.iter_mut().for_each(|released| _ = released.insert(digest)),
            }
        }
    }
}
