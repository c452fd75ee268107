//! Deletes the chunks that no database of their tenant can need.
//!
//! Each database lists in `tarn.blob_chunk` what it has, and what it had within its restore window. A branch inherits that
//! list, and a dropped or restored database's stays with its sealed stream. So a chunk is garbage if no stream lists it.
//! Whatever cannot be read ends the sweep, and nothing is deleted.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tarn_format::{DatabaseId, TenantId};
use tarn_platform::control::Database;
use tarn_platform::{ObjectPath, layout};
use tarn_types::Result;

use super::chunks::{Digest, failed};
use crate::Shared;
use crate::sql::{Identity, parameters};

/// A node that is often restarted must get to sweep too.
const FIRST_DELAY: Duration = Duration::from_secs(600);
const DELETIONS_AT_ONCE: usize = 256;

pub(crate) async fn sweep_forever(shared: &Arc<Shared>, interval: Duration) {
    tokio::time::sleep(interval.min(FIRST_DELAY)).await;
    loop {
        let folders = shared.chunks.bucket.list_folders(&layout::all_blobs()).await.unwrap_or_default();
        for tenant in folders.iter().filter_map(|name| name.parse().ok().map(TenantId)) {
            let shelf = shared.chunks.shelf(tenant);
            shelf.pins.lock().released = Some(HashSet::new());
            if let Err(error) = sweep(shared, tenant, interval).await {
                tracing::warn!(tenant = tenant.0, %error, "blobs were not collected");
            }
            shelf.pins.lock().released = None;
            shelf.stored_bytes.lock().take();
        }
        tokio::time::sleep(interval).await;
    }
}

async fn sweep(shared: &Shared, id: TenantId, interval: Duration) -> Result<()> {
    let (control, bucket) = (shared.server.node().control(), &shared.chunks.bucket);
    if control.tenant(id).is_none() {
        // Ids rise, so a node that knows a later tenant cannot merely have missed this one.
        if control.tenants().last().is_some_and(|last| last.id > id) && control.tenant(id).is_none() {
            bucket.delete_all(bucket.list(&layout::blobs(id)).await.map_err(failed)?).await.map_err(failed)?;
        }
        return Ok(());
    }
    // A restore that begins later writes chunks that are too young to go, and a backup reads what a stream lists now.
    if shared.server.serves(id).await != Some(true) || shared.server.node().is_copying(id) {
        return Ok(());
    }
    let (mut needed, mut read) = (HashSet::new(), HashSet::new());
    // Branches and restores go on meanwhile.
    while let streams = unread_streams(shared, id, &read)?
        && !streams.is_empty()
    {
        for (stream, database) in streams {
            needed.extend(needed_by(shared, id, stream, database, interval).await?);
            read.insert(stream);
        }
    }
    let objects = bucket.list_dated(&layout::blobs(id)).await.map_err(failed)?;
    let is_old = |written: &SystemTime| written.elapsed().is_ok_and(|age| age > interval);
    let garbage = objects.into_iter().filter(|(_, _, written)| is_old(written)).filter_map(|(path, ..)| {
        let digest: Digest = hex::decode(path.filename()?).ok()?.try_into().ok()?;
        (!needed.contains(&digest)).then_some((digest, path))
    });
    let shelf = shared.chunks.shelf(id);
    for batch in garbage.collect::<Vec<_>>().chunks(DELETIONS_AT_ONCE) {
        let (_here, _no_pinning) = (shared.server.hold(id).await?, shelf.gate.write().await);
        let paths: Vec<ObjectPath> = {
            let pins = shelf.pins.lock();
            let is_spared =
                |digest| pins.held.contains_key(digest) || pins.released.iter().any(|it| it.contains(digest));
            batch.iter().filter(|(digest, _)| !is_spared(digest)).map(|(_, path)| path.clone()).collect()
        };
        bucket.delete_all(paths).await.map_err(failed)?;
    }
    Ok(())
}

/// Each with its database, unless it is sealed.
fn unread_streams(
    shared: &Shared,
    id: TenantId,
    read: &HashSet<DatabaseId>,
) -> Result<Vec<(DatabaseId, Option<Database>)>> {
    let tenant = shared.server.node().control().tenant(id).ok_or_else(|| crate::sql::missing("the tenant"))?;
    let live = tenant.databases.values().map(|database| (database.id, Some(database.clone())));
    Ok(live.chain(tenant.formers.keys().map(|stream| (*stream, None))).filter(|it| !read.contains(&it.0)).collect())
}

/// What a live database then forgets is deleted by the next sweep.
async fn needed_by(
    shared: &Shared,
    tenant: TenantId,
    stream: DatabaseId,
    database: Option<Database>,
    interval: Duration,
) -> Result<Vec<Digest>> {
    let listed = shared.server.blob_chunks_of(tenant, stream).await?;
    if let Some(database) = database.filter(|database| !listed.is_empty() && database.allow_connections) {
        // The log keeps up to an eighth more than the window, which a longer window would bring within reach.
        let grace_seconds = u64::from(database.restore_window_seconds) * 5 / 4 + interval.as_secs();
        let review = "SELECT tarn.review_chunks(make_interval(secs => $1))";
        let keeper = Identity::keeper(tenant, &database.name);
        shared.transact(&keeper, move |sql| sql.rows(review, parameters![grace_seconds])).await?;
    }
    Ok(listed)
}
