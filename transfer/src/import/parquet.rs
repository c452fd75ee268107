//! The rows of a Parquet file. A list of scalars becomes an array, and anything nested deeper becomes `jsonb`.

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use indicatif::ProgressBar;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::{ConvertedType, LogicalType, Type as PhysicalType};
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor, Type as ParquetType, TypePtr};
use postgres::types::{Kind as TypeKind, Type};

use super::parquet_values::{Leaves, UNREADABLE, Writer, is_interval, is_json, is_uuid};
use super::source::{FileColumn, Kind, MAX_COLUMNS, Place, Row, Source};
use crate::family::Family;
use crate::report::{Extent, shown};
use crate::{TYPE_OID_KEY, names};

const BATCH_BYTES: i64 = 4 << 20;
const MAX_BATCH_ROWS: i64 = 1024;
const MAX_DEPTH: usize = 100;

pub struct Parquet<'a> {
    file: File,
    nulls: &'a [String],
    metadata: ArrowReaderMetadata,
    /// As the file declares them, which says more than Arrow's types do.
    leaves: Vec<ColumnDescPtr>,
    columns: Vec<FileColumn>,
}

impl<'a> Parquet<'a> {
    pub fn open(file: File, nulls: &'a [String]) -> Result<Self> {
        let stored = guarded(|| ArrowReaderMetadata::load(&file, ArrowReaderOptions::new()))?;
        let leaves = stored.parquet_schema().columns().to_vec();
        ensure!(stored.schema().fields().len() <= MAX_COLUMNS, "it has more than {MAX_COLUMNS} columns");
        let is_shallow = leaves.iter().all(|leaf| leaf.path().parts().len() <= MAX_DEPTH);
        ensure!(is_shallow, "it is nested more than {MAX_DEPTH} deep");

        let root = without_lossy_types(&stored.parquet_schema().root_schema_ptr())?;
        let options = ArrowReaderOptions::new().with_parquet_schema(Arc::new(SchemaDescriptor::new(root)));
        let whole = guarded(|| ArrowReaderMetadata::load(&file, options))?;
        let (mut rest, mut fields, mut columns) = (leaves.iter(), Vec::new(), Vec::new());
        for field in whole.schema().fields() {
            let first_leaf = rest.clone().next().context(UNREADABLE)?;
            let field = simplified(field, &mut rest)?;
            let declared = sql_type(&field, first_leaf).with_context(|| format!("column {}", shown(field.name())))?;
            columns.push(FileColumn { name: field.name().clone(), declared: Some(declared) });
            fields.push(field);
        }
        let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
        let metadata = guarded(|| ArrowReaderMetadata::try_new(whole.metadata().clone(), options))?;
        Ok(Self { file, nulls, metadata, leaves, columns })
    }

    fn visit_batch(&self, batch: &RecordBatch, before: u64, visit: &mut dyn FnMut(&Row) -> Result<()>) -> Result<()> {
        let mut leaves = self.leaves.iter();
        let writers =
            batch.columns().iter().map(|array| Writer::new(array, &mut leaves)).collect::<Result<Vec<_>>>()?;
        let (mut row, mut text) = (Row::new(), String::new());
        for at in 0..batch.num_rows() {
            row.reset(Place::Row(before + at as u64 + 1));
            for (column, writer) in writers.iter().enumerate().filter(|(_, writer)| !writer.is_null(at)) {
                text.clear();
                (writer.write)(at, &mut text);
                if writer.kind != Kind::Untyped || !self.nulls.contains(&text) {
                    row.set(column, writer.kind, &text);
                }
            }
            visit(&row)?;
        }
        Ok(())
    }
}

impl Source for Parquet<'_> {
    fn scan(&mut self, progress: &ProgressBar, visit: &mut dyn FnMut(&Row) -> Result<()>) -> Result<()> {
        let groups = self.metadata.metadata().row_groups().iter();
        let row_bytes = groups.map(|group| group.total_byte_size() / group.num_rows().max(1)).max().unwrap_or(0);
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(self.file.try_clone()?, self.metadata.clone());
        let batch_rows = (BATCH_BYTES / row_bytes.max(1)).clamp(1, MAX_BATCH_ROWS);
        let (mut batches, mut rows) = (guarded(|| builder.with_batch_size(batch_rows as usize).build())?, 0);
        while let Some(batch) = guarded(|| batches.next().transpose())? {
            self.visit_batch(&batch, rows, visit)?;
            rows += batch.num_rows() as u64;
            progress.set_position(rows);
        }
        let declared: i128 =
            self.metadata.metadata().row_groups().iter().map(|group| i128::from(group.num_rows())).sum();
        ensure!(declared == rows.into(), "{UNREADABLE}: it has {rows} of the {declared} rows that it declares");
        Ok(())
    }

    fn columns(&self) -> Vec<FileColumn> {
        self.columns.clone()
    }

    fn extent(&self) -> Extent {
        Extent::Rows(self.metadata.metadata().file_metadata().num_rows().max(0) as u64)
    }
}

/// The reader panics on some kinds of damage.
fn guarded<T, E: Into<anyhow::Error>>(read: impl FnOnce() -> Result<T, E>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(read))
        .map_err(|_| anyhow!(UNREADABLE))?
        .map_err(|error| error.into().context(UNREADABLE))
}

/// The reader would drop an interval's months, and give an enum as bytes. It is shown bytes and a string instead.
fn without_lossy_types(field: &TypePtr) -> Result<TypePtr> {
    let info = field.get_basic_info();
    Ok(Arc::new(match (&**field, info.converted_type()) {
        (ParquetType::GroupType { fields, .. }, _) => ParquetType::GroupType {
            basic_info: info.clone(),
            fields: fields.iter().map(without_lossy_types).collect::<Result<_>>()?,
        },
        (
            ParquetType::PrimitiveType { physical_type, type_length, .. },
            ConvertedType::INTERVAL | ConvertedType::ENUM,
        ) => ParquetType::primitive_type_builder(info.name(), *physical_type)
            .with_repetition(info.repetition())
            .with_length(*type_length)
            .with_logical_type((info.converted_type() == ConvertedType::ENUM).then_some(LogicalType::String))
            .build()?,
        _ => return Ok(field.clone()),
    }))
}

/// Asks for one Arrow type where the file's writer may have chosen among several.
fn simplified(field: &Field, leaves: &mut Leaves) -> Result<Field> {
    use DataType::*;
    let data_type = match field.data_type() {
        Dictionary(_, values) => return simplified(&field.clone().with_data_type((**values).clone()), leaves),
        List(item) | LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item) => {
            List(simplified(item, leaves)?.into())
        }
        Map(entries, is_sorted) => Map(simplified(entries, leaves)?.into(), *is_sorted),
        Struct(members) => Struct(members.iter().map(|member| simplified(member, leaves)).collect::<Result<_>>()?),
        scalar => match (scalar, leaves.next().context(UNREADABLE)?.physical_type()) {
            // As nanoseconds, Spark's timestamps would wrap around outside the years 1677 to 2262.
            (Timestamp(_, zone), PhysicalType::INT96) => Timestamp(TimeUnit::Microsecond, zone.clone()),
            (LargeUtf8 | Utf8View, _) => Utf8,
            (LargeBinary | BinaryView, _) => Binary,
            _ => scalar.clone(),
        },
    };
    Ok(field.clone().with_data_type(data_type))
}

fn sql_type(field: &Field, leaf: &ColumnDescPtr) -> Result<(String, Family)> {
    use DataType::*;
    // Only a built-in type is taken from the file, and never a name.
    let noted = field.metadata().get(TYPE_OID_KEY).and_then(|oid| Type::from_oid(oid.parse().ok()?));
    if let Some(noted) = noted.filter(|noted| !matches!(noted.kind(), TypeKind::Pseudo)) {
        // Unquoted, `bit` and `char` would mean a length of one.
        let name = match noted.kind() {
            TypeKind::Array(element) => format!("{}[]", names::quoted(element.name())),
            _ => names::quoted(noted.name()),
        };
        return Ok((name, Family::of(&noted)));
    }
    let (name, family) = match field.data_type() {
        List(item) if !item.data_type().is_nested() => {
            let (name, family) = sql_type(item, leaf)?;
            return Ok((format!("{name}[]"), Family::Array(family.into())));
        }
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision, scale) => {
            return Ok((format!("numeric({precision},{scale})"), Family::Decimal));
        }
        List(_) | Struct(_) | Map(..) => ("jsonb", Family::Json),
        Utf8 if is_json(leaf) => ("jsonb", Family::Json),
        Utf8 | Null => ("text", Family::Text),
        Boolean => ("boolean", Family::Boolean),
        Int8 | UInt8 | Int16 => ("smallint", Family::Integer),
        UInt16 | Int32 => ("integer", Family::Integer),
        UInt32 | Int64 => ("bigint", Family::Integer),
        UInt64 => ("numeric(20,0)", Family::Decimal),
        Float16 | Float32 => ("real", Family::Decimal),
        Float64 => ("double precision", Family::Decimal),
        Date32 | Date64 => ("date", Family::Date),
        Time32(_) | Time64(_) => ("time", Family::Token),
        Timestamp(_, None) => ("timestamp", Family::Timestamp),
        Timestamp(_, Some(_)) => ("timestamptz", Family::Zoned),
        Duration(_) => ("interval", Family::Token),
        FixedSizeBinary(12) if is_interval(leaf) => ("interval", Family::Token),
        FixedSizeBinary(16) if is_uuid(leaf) => ("uuid", Family::Token),
        Binary | FixedSizeBinary(_) => ("bytea", Family::Text),
        other => bail!("the type {other} is not supported"),
    };
    Ok((name.to_owned(), family))
}
