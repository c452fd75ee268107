//! A branch's hold on its ancestors' SlateDB files.
//!
//! The log's loans are what keep those files. SlateDB also puts a checkpoint of its own in each ancestor's manifest,
//! which its collector removes once the branch has rewritten that ancestor's files, and erasure removes otherwise.

use slatedb::admin::{Admin, CloneSourceSpec};
use tarn_format::{DatabaseId, Publication};
use tarn_platform::{Bucket, layout};

use crate::StorageError;

pub(crate) fn admin(bucket: &Bucket, database: DatabaseId) -> Admin {
    Admin::builder(layout::base(database), bucket.store()).build()
}

/// Gives a branch a SlateDB that holds what `base` does, and copies no file. It finishes an interrupted attempt.
pub(crate) async fn clone_base(bucket: &Bucket, branch: DatabaseId, base: &Publication) -> Result<(), StorageError> {
    let source = CloneSourceSpec::with_checkpoint(layout::base(base.database), base.checkpoint);
    Ok(admin(bucket, branch).create_clone_builder_from_source(source).build().await?)
}

/// For a database that is about to be erased.
pub(crate) async fn leave_ancestors(bucket: &Bucket, database: DatabaseId) -> Result<(), StorageError> {
    let Some(manifest) = admin(bucket, database).read_manifest(None).await? else { return Ok(()) };
    for ancestor in manifest.external_dbs() {
        if let Some(checkpoint) = ancestor.final_checkpoint_id {
            Admin::builder(ancestor.path.as_str(), bucket.store()).build().delete_checkpoint(checkpoint).await?;
        }
    }
    Ok(())
}
