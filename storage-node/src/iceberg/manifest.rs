//! Iceberg's two kinds of Avro file: manifests, which list data or delete files, and a snapshot's list of them.

use std::sync::Arc;

use apache_avro::types::Value;
use apache_avro::writer::datum::GenericDatumWriter;
use apache_avro::{AvroResult, Schema, Writer};
use bytes::Bytes;
use serde_json::{Value as Json, json};
use tarn_columnar::{DELETED_PATH_FIELD, DataFile, FileColumn};
use tarn_format::{CellKind, Lsn};
use tarn_platform::Bucket;
use uuid::Uuid;

const STATUS_ADDED: i32 = 1;

/// Iceberg's numbers, for a manifest and for its entries.
#[derive(Clone, Copy)]
pub(super) enum Content {
    Data = 0,
    Deletes = 1,
}

pub(super) struct Manifest {
    content: Content,
    pub files: usize,
    rows: u64,
    pub bytes: Bytes,
}

/// One file. The maps are by field id.
#[derive(Default)]
struct Entry {
    url: String,
    rows: u64,
    size_bytes: u64,
    value_counts: Vec<(u32, Value)>,
    null_counts: Vec<(u32, Value)>,
    lower_bounds: Vec<(u32, Value)>,
    upper_bounds: Vec<(u32, Value)>,
}

impl Manifest {
    pub(super) fn new(
        bucket: &Bucket,
        content: Content,
        table_schema: &Json,
        files: &[Arc<DataFile>],
        snapshot: Lsn,
    ) -> AvroResult<Self> {
        let (entries, content_name): (Vec<_>, _) = match content {
            Content::Data => (files.iter().map(|file| Entry::data(bucket, file)).collect(), "data"),
            Content::Deletes => (files.iter().filter_map(|file| Entry::deletes(bucket, file)).collect(), "deletes"),
        };
        let (files, rows) = (entries.len(), entries.iter().map(|entry| entry.rows).sum());
        let metadata = [
            ("schema", &*table_schema.to_string()),
            ("schema-id", "0"),
            ("partition-spec", "[]"),
            ("partition-spec-id", "0"),
            ("content", content_name),
        ];
        let records = entries.into_iter().map(|entry| entry.into_record(content, snapshot));
        Ok(Self { content, files, rows, bytes: container(&entry_schema(), &metadata, records)? })
    }
}

/// Takes each manifest with its URL.
pub(super) fn list(manifests: &[(String, Manifest)], snapshot: Lsn) -> AvroResult<Bytes> {
    let records = manifests.iter().map(|(url, manifest)| {
        record([
            ("manifest_path", url.as_str().into()),
            ("manifest_length", long(manifest.bytes.len() as u64)),
            ("partition_spec_id", Value::Int(0)),
            ("content", Value::Int(manifest.content as i32)),
            ("sequence_number", long(snapshot.0)),
            ("min_sequence_number", long(snapshot.0)),
            ("added_snapshot_id", long(snapshot.0)),
            ("added_files_count", Value::Int(manifest.files as i32)),
            ("existing_files_count", Value::Int(0)),
            ("deleted_files_count", Value::Int(0)),
            ("added_rows_count", long(manifest.rows)),
            ("existing_rows_count", long(0)),
            ("deleted_rows_count", long(0)),
        ])
    });
    let fields = [
        field(500, "manifest_path", "string"),
        field(501, "manifest_length", "long"),
        field(502, "partition_spec_id", "int"),
        field(517, "content", "int"),
        field(515, "sequence_number", "long"),
        field(516, "min_sequence_number", "long"),
        field(503, "added_snapshot_id", "long"),
        field(504, "added_files_count", "int"),
        field(505, "existing_files_count", "int"),
        field(506, "deleted_files_count", "int"),
        field(512, "added_rows_count", "long"),
        field(513, "existing_rows_count", "long"),
        field(514, "deleted_rows_count", "long"),
    ];
    let id = snapshot.to_string();
    container(&record_type("manifest_file", &fields), &[("snapshot-id", &id), ("sequence-number", &id)], records)
}

impl Entry {
    fn data(bucket: &Bucket, file: &DataFile) -> Self {
        let by_column = |value: &dyn Fn(&FileColumn) -> Option<Value>| {
            file.columns.iter().filter_map(|column| Some((column.id.into(), value(column)?))).collect()
        };
        Self {
            url: bucket.url(&file.path()),
            rows: file.rows.len(),
            size_bytes: file.size_bytes,
            value_counts: by_column(&|_| Some(long(file.rows.len()))),
            null_counts: by_column(&|column| Some(long(column.nulls))),
            lower_bounds: by_column(&|column| Some(bound(&column.kind, column.range?.0))),
            upper_bounds: by_column(&|column| Some(bound(&column.kind, column.range?.1))),
        }
    }

    fn deletes(bucket: &Bucket, file: &DataFile) -> Option<Self> {
        let deletes = file.deletes.as_ref()?;
        // Equal bounds tell a reader which data file it is for.
        let target = vec![(DELETED_PATH_FIELD, Value::Bytes(bucket.url(&file.path()).into()))];
        Some(Self {
            url: bucket.url(&deletes.path.as_str().into()),
            rows: deletes.positions,
            size_bytes: deletes.size_bytes,
            lower_bounds: target.clone(),
            upper_bounds: target,
            ..Self::default()
        })
    }

    fn into_record(self, content: Content, snapshot: Lsn) -> Value {
        let present = |value| Value::Union(1, Box::new(value));
        let map = |pairs: Vec<(u32, Value)>| {
            let pairs = pairs.into_iter().map(|(id, value)| record([("key", Value::Int(id as i32)), ("value", value)]));
            present(Value::Array(pairs.collect()))
        };
        let file = record([
            ("content", Value::Int(content as i32)),
            ("file_path", self.url.into()),
            ("file_format", "PARQUET".into()),
            ("partition", record([])),
            ("record_count", long(self.rows)),
            ("file_size_in_bytes", long(self.size_bytes)),
            ("value_counts", map(self.value_counts)),
            ("null_value_counts", map(self.null_counts)),
            ("lower_bounds", map(self.lower_bounds)),
            ("upper_bounds", map(self.upper_bounds)),
        ]);
        record([
            ("status", Value::Int(STATUS_ADDED)),
            ("snapshot_id", present(long(snapshot.0))),
            ("sequence_number", present(long(snapshot.0))),
            ("file_sequence_number", present(long(snapshot.0))),
            ("data_file", file),
        ])
    }
}

fn entry_schema() -> Json {
    let optional =
        |id: u32, name: &str, of: Json| json!({"field-id": id, "name": name, "type": ["null", of], "default": null});
    let map = |id, name, key_id: u32, values: &str| {
        let pair = [field(key_id, "key", "int"), field(key_id + 1, "value", values)];
        let items = record_type(&format!("k{key_id}_v{}", key_id + 1), &pair);
        optional(id, name, json!({"type": "array", "logicalType": "map", "items": items}))
    };
    let file = [
        field(134, "content", "int"),
        field(100, "file_path", "string"),
        field(101, "file_format", "string"),
        field(102, "partition", record_type("r102", &[])),
        field(103, "record_count", "long"),
        field(104, "file_size_in_bytes", "long"),
        map(109, "value_counts", 119, "long"),
        map(110, "null_value_counts", 121, "long"),
        map(125, "lower_bounds", 126, "bytes"),
        map(128, "upper_bounds", 129, "bytes"),
    ];
    let entry = [
        field(0, "status", "int"),
        optional(1, "snapshot_id", "long".into()),
        optional(3, "sequence_number", "long".into()),
        optional(4, "file_sequence_number", "long".into()),
        field(2, "data_file", record_type("r2", &file)),
    ];
    record_type("manifest_entry", &entry)
}

/// Iceberg's binary form of a single value.
fn bound(kind: &CellKind, value: i128) -> Value {
    Value::Bytes(match kind {
        CellKind::Int32 | CellKind::Date => (value as i32).to_le_bytes().into(),
        CellKind::Decimal { .. } => {
            let sign_bytes = ((value ^ value >> 127).leading_zeros() as usize - 1) / 8;
            value.to_be_bytes()[sign_bytes..].into()
        }
        _ => (value as i64).to_le_bytes().into(),
    })
}

/// The header is made here because the library's would lose `"logicalType": "map"` from the schema.
fn container(schema: &Json, metadata: &[(&str, &str)], records: impl Iterator<Item = Value>) -> AvroResult<Bytes> {
    let (text, marker) = (schema.to_string(), Uuid::new_v4().into_bytes());
    let common = [("avro.schema", &*text), ("avro.codec", "null"), ("format-version", "2")];
    let pairs = common.iter().chain(metadata).map(|(key, value)| ((*key).into(), Value::Bytes((*value).into())));
    let header_schema = Schema::map(Schema::Bytes).build();
    let header =
        GenericDatumWriter::builder(&header_schema).build()?.write_value_to_vec(Value::Map(pairs.collect()))?;

    let schema = Schema::parse_str(&text)?;
    let mut writer = Writer::append_to(&schema, [&b"Obj\x01"[..], &header, &marker].concat(), marker)?;
    writer.extend(records)?;
    Ok(writer.into_inner()?.into())
}

fn field(id: u32, name: &str, of: impl Into<Json>) -> Json {
    json!({"field-id": id, "name": name, "type": of.into()})
}

fn record_type(name: &str, fields: &[Json]) -> Json {
    json!({"type": "record", "name": name, "fields": fields})
}

fn record<const FIELDS: usize>(fields: [(&str, Value); FIELDS]) -> Value {
    Value::Record(fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
}

fn long(number: u64) -> Value {
    Value::Long(number as i64)
}
