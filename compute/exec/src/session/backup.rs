//! Work on streams that no session can reach: for a backup, a restore, or the collection of blobs.

use tarn_format::backup::Content;
use tarn_format::{DatabaseId, TenantId};
use tarn_platform::compute::Load;
use tarn_platform::control::Limit;
use tarn_platform::fair::Share;
use tarn_platform::fiber;
use tarn_txn::{Access, Attachment, Database, Isolation};
use tarn_types::{Oid, Result};

use super::Node;
use crate::store::Copying;

/// No session has it.
const PID: u32 = 0;

impl Node {
    pub fn roles_named_in(&self, tenant: TenantId, id: DatabaseId) -> Result<Vec<Oid>> {
        self.copying(tenant, id, |copying| copying.roles())
    }

    pub fn read_for_backup(&self, tenant: TenantId, id: DatabaseId, mut after: Vec<u8>) -> Result<(Content, Vec<u8>)> {
        Ok((self.copying(tenant, id, |copying| copying.read(&mut after))?, after))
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
                Load::End => copying.transaction.database().checkpoint()?,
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
        let chunks = Copying { transaction, shared: &Default::default() }.blob_chunks();
        fiber::wait(database.close())?;
        chunks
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
