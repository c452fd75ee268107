//! Reads a Parquet file by byte range. Nothing is decoded before it has matched its checksum.

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Int32Type, Int64Type, Time64MicrosecondType, TimestampMicrosecondType,
};
use bytes::{Buf, Bytes};
use object_store::path::Path;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::Type as PhysicalType;
use parquet::bloom_filter::Sbbf;
use parquet::errors::ParquetError;
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length};
use tarn_format::{CellKind, FormatError};
use tarn_platform::{Bucket, BucketError};

use crate::schema::{self, CHECKSUMS_KEY, VERSION, VERSION_KEY};
use crate::{DataFile, arrow_type};

const WHAT: &str = "a Parquet file";

/// An open file: its footer in memory. Row groups have at most 65,536 rows.
pub struct ParquetFile {
    bucket: Bucket,
    path: Path,
    footer: ArrowReaderMetadata,
    /// The table's columns, in the order of the file's.
    columns: Vec<(u16, CellKind)>,
    groups: Vec<Range<u32>>,
    /// By row group, then by column.
    checksums: Vec<Checksums>,
}

#[derive(Clone, Copy)]
struct Checksums {
    pages: u32,
    bloom_filter: u32,
}

impl ParquetFile {
    pub async fn open(bucket: &Bucket, file: &DataFile) -> Result<Self, BucketError> {
        let path = file.path();
        let extent = file.size_bytes - u64::from(file.footer_bytes)..file.size_bytes;
        let footer = read_checked(bucket, &path, extent, file.footer_checksum).await?;
        let metadata = ParquetMetaDataReader::decode_metadata(&footer[..footer.len() - FOOTER_SIZE])
            .map_err(|error| damaged(&path, error))?;

        let entries = metadata.file_metadata().key_value_metadata();
        let entry = |key| entries?.iter().find(|entry| entry.key == key)?.value.as_deref();
        match entry(VERSION_KEY).and_then(|version| version.parse().ok()) {
            Some(VERSION) => {}
            Some(version) => return Err(FormatError::UnknownVersion { what: WHAT, version }.into()),
            None => return Err(damaged(&path, "it has no version")),
        }
        let names = metadata.file_metadata().schema_descr().columns().iter().map(|column| column.name().to_owned());
        let schema = schema::file_schema(file.columns.iter().zip(names).map(|(of, name)| (of.id, name, &of.kind)));
        let checksums = (entry(CHECKSUMS_KEY).and_then(parse_checksums))
            .filter(|checksums| checksums.len() == metadata.num_row_groups() * schema.fields().len())
            .ok_or_else(|| damaged(&path, "it lacks checksums"))?;
        let groups = (metadata.row_groups().iter())
            .scan(0, |end, group| Some(std::mem::replace(end, *end + group.num_rows() as u32)..*end))
            .collect();
        let options = ArrowReaderOptions::new().with_schema(Arc::new(schema));
        let footer =
            ArrowReaderMetadata::try_new(Arc::new(metadata), options).map_err(|error| damaged(&path, error))?;
        let columns = file.columns.iter().map(|column| (column.id, column.kind.clone())).collect();
        Ok(Self { bucket: bucket.clone(), path, footer, columns, groups, checksums })
    }

    /// The positions that each row group covers.
    pub fn groups(&self) -> &[Range<u32>] {
        &self.groups
    }

    /// One column of one row group, whole. Decodes on the calling thread. The file must have the column.
    pub async fn column(&self, group: usize, column: u16) -> Result<ArrayRef, BucketError> {
        self.column_at(group, column, self.groups[group].clone()).await
    }

    /// Some of a group's positions. The column is read whole, but only their pages are decoded.
    pub(crate) async fn column_at(
        &self,
        group: usize,
        column: u16,
        positions: Range<u32>,
    ) -> Result<ArrayRef, BucketError> {
        let index = self.index_of(column).ok_or_else(|| damaged(&self.path, format!("it lacks column {column}")))?;
        self.decode(group, index, positions).await
    }

    /// For each row with cells that do not fit their columns, a stored row of those cells.
    pub(crate) async fn escapes_at(&self, group: usize, positions: Range<u32>) -> Result<ArrayRef, BucketError> {
        self.decode(group, self.columns.len() + 1, positions).await
    }

    /// Like [`FileColumn::range`](crate::FileColumn::range), for one row group.
    pub fn range(&self, group: usize, column: u16) -> Option<(i128, i128)> {
        let index = self.index_of(column)?;
        schema::value_range(&self.columns[index].1, self.chunk(group, index))
    }

    /// Bounds of a text column's bytes in one row group. They may be cut short, and so be no values of it.
    pub fn text_range(&self, group: usize, column: u16) -> Option<(&[u8], &[u8])> {
        let index = self.index_of(column).filter(|index| self.columns[*index].1 == CellKind::Text)?;
        let statistics = self.chunk(group, index).statistics()?;
        statistics.min_bytes_opt().zip(statistics.max_bytes_opt())
    }

    /// False only if the column's bloom filter rules out every one of `values`, an array in the column's Arrow form.
    pub async fn may_contain(&self, group: usize, column: u16, values: &dyn Array) -> Result<bool, BucketError> {
        let Some(index) = self.index_of(column) else { return Ok(true) };
        let chunk = self.chunk(group, index);
        let Some(extent) = schema::bloom_filter_extent(chunk) else { return Ok(true) };
        if values.null_count() > 0 || *values.data_type() != arrow_type(&self.columns[index].1) {
            return Ok(true);
        }
        let bytes = read_checked(&self.bucket, &self.path, extent, self.checksums(group, index).bloom_filter).await?;
        let filter = Sbbf::from_bytes(&bytes).map_err(|error| damaged(&self.path, error))?;
        Ok((0..values.len()).any(|position| passes(&filter, chunk, values, position)))
    }

    /// For cache accounting.
    pub fn memory_bytes(&self) -> usize {
        let own_bytes = size_of_val(&self.checksums[..]) + size_of_val(&self.columns[..]);
        self.footer.metadata().memory_size() + self.footer.schema().fields().size() + own_bytes
    }

    fn index_of(&self, column: u16) -> Option<usize> {
        self.columns.binary_search_by_key(&column, |(id, _)| *id).ok()
    }

    fn chunk(&self, group: usize, index: usize) -> &ColumnChunkMetaData {
        self.footer.metadata().row_group(group).column(index)
    }

    fn checksums(&self, group: usize, index: usize) -> Checksums {
        self.checksums[group * self.footer.schema().fields().len() + index]
    }

    async fn decode(&self, group: usize, index: usize, positions: Range<u32>) -> Result<ArrayRef, BucketError> {
        let extent = schema::pages_extent(self.chunk(group, index));
        let bytes = read_checked(&self.bucket, &self.path, extent.clone(), self.checksums(group, index).pages).await?;
        let (pages, rows) = (Excerpt { start: extent.start, bytes }, positions.len());
        let mut reader = ParquetRecordBatchReaderBuilder::new_with_metadata(pages, self.footer.clone())
            .with_row_groups(vec![group])
            .with_projection(ProjectionMask::leaves(self.footer.parquet_schema(), [index]))
            .with_batch_size(rows);
        if positions != self.groups[group] {
            reader = reader.with_offset((positions.start - self.groups[group].start) as usize).with_limit(rows);
        }
        let batch = reader.build().and_then(|mut reader| Ok(reader.next().transpose()?));
        match batch.map_err(|error| damaged(&self.path, error))? {
            Some(batch) if batch.num_rows() == rows => Ok(batch.column(0).clone()),
            _ => Err(damaged(&self.path, "a column ends early")),
        }
    }
}

/// A filter holds the hashes of values in their physical type.
fn passes(filter: &Sbbf, chunk: &ColumnChunkMetaData, values: &dyn Array, position: usize) -> bool {
    match values.data_type() {
        DataType::Int32 => filter.check(&values.as_primitive::<Int32Type>().value(position)),
        DataType::Date32 => filter.check(&values.as_primitive::<Date32Type>().value(position)),
        DataType::Int64 => filter.check(&values.as_primitive::<Int64Type>().value(position)),
        DataType::Time64(_) => filter.check(&values.as_primitive::<Time64MicrosecondType>().value(position)),
        DataType::Timestamp(..) => filter.check(&values.as_primitive::<TimestampMicrosecondType>().value(position)),
        DataType::Decimal128(..) => {
            let value = values.as_primitive::<Decimal128Type>().value(position);
            match chunk.column_type() {
                PhysicalType::INT32 => filter.check(&(value as i32)),
                PhysicalType::INT64 => filter.check(&(value as i64)),
                _ => filter.check(&value.to_be_bytes()[16 - chunk.column_descr().type_length() as usize..]),
            }
        }
        DataType::FixedSizeBinary(_) => filter.check(values.as_fixed_size_binary().value(position)),
        DataType::Utf8View => filter.check(values.as_string_view().value(position).as_bytes()),
        DataType::BinaryView => filter.check(values.as_binary_view().value(position)),
        _ => true,
    }
}

fn parse_checksums(text: &str) -> Option<Vec<Checksums>> {
    let parse = |digits| {
        let both = u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?;
        Some(Checksums { pages: (both >> 32) as u32, bloom_filter: both as u32 })
    };
    text.as_bytes().chunks(16).map(parse).collect()
}

async fn read_checked(bucket: &Bucket, path: &Path, extent: Range<u64>, checksum: u32) -> Result<Bytes, BucketError> {
    let bytes = bucket.get_range(path, extent.clone()).await?;
    if crc32c::crc32c(&bytes) != checksum {
        return Err(damaged(path, format!("bytes {extent:?} do not match their checksum")));
    }
    Ok(bytes)
}

fn damaged(path: &Path, cause: impl Display) -> BucketError {
    tracing::error!("object {path} cannot be read: {cause}");
    FormatError::Damaged { what: WHAT }.into()
}

/// Part of a file, which answers to the offsets of the whole.
struct Excerpt {
    start: u64,
    bytes: Bytes,
}

impl Length for Excerpt {
    fn len(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }
}

impl ChunkReader for Excerpt {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(self.get_bytes(start, self.len().saturating_sub(start) as usize)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let start = start.checked_sub(self.start).ok_or_else(|| ParquetError::EOF("before the column".into()))?;
        self.bytes.get_bytes(start, length)
    }
}
