//! Describes each table's Parquet as an Iceberg table, of format version 2, for other tools. Tarn never reads this.
//!
//! A version stands alone: one schema and one snapshot, in which every file is new. Stale rows are position deletes,
//! with one delete file for each data file, so no row is rewritten for Iceberg's sake.

mod manifest;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tarn_columnar::{DataFile, DeleteFile, position_deletes};
use tarn_format::{CellKind, Lsn, TableLayout};
use tarn_platform::control::DEFAULT_TENANT;
use tarn_platform::{Bucket, BucketError, Control, layout};
use tokio::sync::Mutex;
use uuid::Uuid;

use self::manifest::{Content, Manifest};
use crate::StorageError;
use crate::tables::Fold;

/// A table's newest metadata.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Version {
    /// It is also the version's number, its snapshot's id and its sequence number.
    pub lsn: Lsn,
    pub location: String,
    /// The paths of the metadata file and the manifests.
    pub objects: Vec<String>,
}

pub(crate) fn location(fold: &Fold, table: u32) -> String {
    fold.bucket.url(&layout::table(fold.database, table))
}

/// Writes everything but the hint, so readers do not find it yet. The files must agree with the layout.
pub(crate) async fn write_version(
    fold: &Fold,
    table: &TableLayout,
    files: &mut [Arc<DataFile>],
    commit_time_us: i64,
) -> Result<Version, StorageError> {
    let bucket = fold.bucket.uncached();
    for file in files.iter_mut() {
        let positions = file.stale.len();
        if positions != file.deletes.as_ref().map_or(0, |deletes| deletes.positions) {
            let bytes = position_deletes(&bucket.url(&file.path()), &file.stale)?;
            let path = layout::parquet_file(fold.database, table.table, fold.lsn, Uuid::now_v7());
            let deletes = DeleteFile { path: path.to_string(), size_bytes: bytes.len() as u64, positions };
            bucket.put(&path, bytes).await?;
            Arc::make_mut(file).deletes = Some(deletes);
        }
    }

    let (schema, location) = (schema(table), location(fold, table.table));
    let path_of = |role| layout::iceberg_manifest(fold.database, table.table, fold.lsn, role);
    let (mut objects, mut manifests) = (Vec::new(), Vec::new());
    for (content, role) in [(Content::Data, "data"), (Content::Deletes, "deletes")] {
        let manifest = Manifest::new(&bucket, content, &schema, files, fold.lsn)?;
        if manifest.files > 0 {
            objects.push((path_of(role), manifest.bytes.clone()));
            manifests.push((bucket.url(&path_of(role)), manifest));
        }
    }
    objects.push((path_of("snapshot"), manifest::list(&manifests, fold.lsn)?));
    let (id, time_ms) = (fold.lsn.0, commit_time_us / 1000);
    let metadata = json!({
        "format-version": 2,
        "table-uuid": Uuid::new_v5(&Uuid::NAMESPACE_URL, location.as_bytes()),
        "location": location,
        "last-sequence-number": id,
        "last-updated-ms": time_ms,
        "last-column-id": table.columns.last().map_or(0, |column| column.id),
        "current-schema-id": 0,
        "schemas": [schema],
        "default-spec-id": 0,
        "partition-specs": [{"spec-id": 0, "fields": []}],
        "last-partition-id": 999,
        "default-sort-order-id": 0,
        "sort-orders": [{"order-id": 0, "fields": []}],
        "properties": {"tarn.schema": table.schema, "tarn.table": table.name},
        "current-snapshot-id": id,
        "refs": {"main": {"snapshot-id": id, "type": "branch"}},
        "snapshots": [{
            "snapshot-id": id,
            "sequence-number": id,
            "timestamp-ms": time_ms,
            "schema-id": 0,
            "manifest-list": bucket.url(&path_of("snapshot")),
            "summary": {"operation": "overwrite"},
        }],
        "snapshot-log": [{"snapshot-id": id, "timestamp-ms": time_ms}],
        "metadata-log": [],
    });
    objects.push((layout::iceberg_metadata(fold.database, table.table, fold.lsn), pretty(&metadata)));
    try_join_all(objects.iter().map(|(path, bytes)| bucket.put(path, bytes.clone())).collect::<Vec<_>>()).await?;
    Ok(Version { lsn: fold.lsn, location, objects: objects.into_iter().map(|(path, _)| path.into()).collect() })
}

pub(crate) async fn write_hint(fold: &Fold, table: u32, version: &Version) -> Result<(), BucketError> {
    let path = layout::iceberg_version_hint(fold.database, table);
    fold.bucket.uncached().put(&path, version.lsn.to_string().into()).await
}

/// Locations by schema, then by name.
pub(crate) fn table_index(tables: &[(&TableLayout, &Version)]) -> Bytes {
    let mut schemas = BTreeMap::<_, BTreeMap<_, _>>::new();
    for (table, version) in tables {
        schemas.entry(&table.schema).or_default().insert(&table.name, &version.location);
    }
    pretty(&json!({"version": 1, "schemas": schemas}))
}

/// The databases' folders by name, which only control knows.
#[derive(Default)]
pub(crate) struct DatabaseIndex {
    pub control: OnceLock<Arc<dyn Control>>,
    /// What the bucket holds, once that is known.
    stored: Mutex<Option<Bytes>>,
}

impl DatabaseIndex {
    pub(crate) async fn refresh(&self, bucket: &Bucket) -> Result<(), BucketError> {
        let mut stored = self.stored.lock().await;
        let Some(tenant) = self.control.get().and_then(|control| control.tenant_named(DEFAULT_TENANT)) else {
            return Ok(());
        };
        let folders: BTreeMap<_, _> = (tenant.databases.values())
            .map(|database| (&database.name, bucket.url(&layout::database(database.id))))
            .collect();
        let index = pretty(&json!({"version": 1, "tenants": {&tenant.name: folders}}));
        // Taken, as a write that fails may still have landed.
        if stored.take().as_ref() != Some(&index) {
            bucket.uncached().put(&layout::database_index(), index.clone()).await?;
        }
        *stored = Some(index);
        Ok(())
    }
}

fn schema(table: &TableLayout) -> Value {
    let fields = (table.columns.iter()).map(
        |column| json!({"id": column.id, "name": column.name, "required": false, "type": type_name(&column.kind)}),
    );
    json!({"type": "struct", "schema-id": 0, "fields": fields.collect::<Vec<_>>()})
}

fn type_name(kind: &CellKind) -> String {
    let name = match kind {
        CellKind::Bool => "boolean",
        CellKind::Int32 => "int",
        CellKind::Int64 => "long",
        CellKind::Float32 => "float",
        CellKind::Float64 => "double",
        CellKind::Decimal { precision, scale } => return format!("decimal({precision}, {scale})"),
        CellKind::Date => "date",
        CellKind::Time => "time",
        CellKind::Timestamp => "timestamp",
        CellKind::Timestamptz => "timestamptz",
        CellKind::Uuid => "uuid",
        CellKind::Text | CellKind::Printed(_) | CellKind::Label(_) => "string",
        CellKind::Bytes | CellKind::Opaque => "binary",
    };
    name.to_owned()
}

fn pretty(value: &Value) -> Bytes {
    format!("{value:#}\n").into()
}
