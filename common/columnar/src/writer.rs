//! Makes Parquet files, in memory. Encoding yields after each column, so that it shares its thread.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryViewBuilder, DictionaryArray, Int8Array, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{Schema, SchemaRef};
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves};
use parquet::basic::{Compression, Encoding};
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::ColumnPath;
use roaring::{RoaringBitmap, RoaringTreemap};
use tarn_format::row::{RowReader, RowWriter};
use tarn_format::{CellKind, DatabaseId, FormatError, Lsn, TableLayout};
use tarn_platform::BucketError;
use tarn_types::datetime::DAY;
use tarn_types::decode_integer;
use uuid::Uuid;

use crate::schema::{self, CHECKSUMS_KEY, ROW_ID_NAME, VERSION, VERSION_KEY};
use crate::{ColumnBuilder, DataFile, FileColumn};

pub(crate) const GROUP_ROWS: usize = 65_536;
/// The least that a reader of a few rows decodes.
pub(crate) const PAGE_ROWS: usize = 4096;
/// Of stored rows. A reader may decode a whole group, so this bounds its memory when rows are wide.
pub(crate) const GROUP_BYTES: usize = 16 << 20;
/// A larger dictionary saves little, so the rest of the column is written plain.
const DICTIONARY_BYTES: usize = 128 << 10;
const BLOOM_FILTER_FALSE_POSITIVES: f64 = 0.01;
/// The most that a cell takes in a builder, beside its own bytes.
pub(crate) const SLOT_BYTES: usize = 16;
/// Iceberg's ids for the columns of a position delete file.
pub const DELETED_PATH_FIELD: u32 = 2_147_483_546;
const DELETED_POSITION_FIELD: u32 = 2_147_483_545;

/// One file of a table's rows.
pub struct FileWriter {
    layout: Arc<TableLayout>,
    columns: Vec<FileColumn>,
    rows: RoaringTreemap,
    row_bytes: u64,
    group: Group,
    /// Made with the first row group, as a clustered table has many writers with a few rows each.
    encoder: Option<Encoder>,
}

/// The rows that are not encoded yet.
struct Group {
    columns: Vec<ColumnBuilder>,
    row_ids: Vec<i64>,
    escapes: BinaryViewBuilder,
    row_bytes: usize,
}

struct Encoder {
    schema: SchemaRef,
    file: SerializedFileWriter<Vec<u8>>,
    groups: ArrowRowGroupWriterFactory,
}

impl FileWriter {
    pub fn new(layout: Arc<TableLayout>) -> Self {
        let columns = (layout.columns.iter())
            .map(|column| FileColumn {
                id: column.id,
                kind: column.kind.clone(),
                nulls: 0,
                range: None,
                has_escapes: false,
            })
            .collect();
        let group = Group {
            columns: layout.columns.iter().map(|column| ColumnBuilder::new(&column.kind)).collect(),
            row_ids: Vec::new(),
            escapes: BinaryViewBuilder::with_capacity(0),
            row_bytes: 0,
        };
        Self { layout, columns, rows: RoaringTreemap::new(), row_bytes: 0, group, encoder: None }
    }

    /// Takes a stored row, whose id must be above all before it. After an error the writer is of no further use.
    pub async fn push(&mut self, id: u64, row: &[u8]) -> Result<(), BucketError> {
        self.take_apart(row).ok_or(FormatError::Damaged { what: "a row" })?;
        self.rows.try_push(id).expect("the rows of a file ascend");
        self.group.row_ids.push(id as i64);
        self.group.row_bytes += row.len();
        self.row_bytes += row.len() as u64;
        if self.group.row_ids.len() == GROUP_ROWS || self.group.row_bytes >= GROUP_BYTES {
            Box::pin(self.encode_group()).await.map_err(unwritable)?;
        }
        Ok(())
    }

    /// The size of the row groups that are complete.
    pub fn encoded_bytes(&self) -> usize {
        self.encoder.as_ref().map_or(0, |encoder| encoder.file.bytes_written())
    }

    /// Roughly.
    pub fn memory_bytes(&self) -> usize {
        let empty_bytes = size_of::<ColumnBuilder>() + size_of::<FileColumn>() + 256;
        let column_bytes = empty_bytes + self.group.row_ids.len() * SLOT_BYTES;
        self.encoded_bytes() + self.group.row_bytes + (self.columns.len() + 2) * column_bytes
    }

    /// The file's entry in a listing, and what to store at its path.
    pub async fn finish(
        mut self,
        database: DatabaseId,
        written_for: Lsn,
        period: Option<i64>,
    ) -> Result<(DataFile, Bytes), BucketError> {
        self.encode_group().await.map_err(unwritable)?;
        let encoder = self.encoder.expect("a file has rows");
        let (bytes, footer_at) = encoder.finish().await.map_err(unwritable)?;
        self.rows.optimize();
        let file = DataFile {
            database,
            table: self.layout.table,
            written_for,
            id: Uuid::now_v7(),
            size_bytes: bytes.len() as u64,
            row_bytes: self.row_bytes,
            footer_bytes: (bytes.len() - footer_at) as u32,
            footer_checksum: crc32c::crc32c(&bytes[footer_at..]),
            period,
            rows: self.rows,
            stale: RoaringBitmap::new(),
            deletes: None,
            columns: self.columns,
        };
        Ok((file, bytes))
    }

    fn take_apart(&mut self, row: &[u8]) -> Option<()> {
        let all_cells = RowReader::new(row).ok()?;
        let (mut cells, mut escaped) = (all_cells.clone(), Vec::new());
        for (index, (column, builder)) in self.layout.columns.iter().zip(&mut self.group.columns).enumerate() {
            // Cells are nearly always in the order of the columns, so the search starts where the last one ended.
            let mut found = find_cell(&mut cells, column.id)?;
            if found.is_none() {
                cells = all_cells.clone();
                found = find_cell(&mut cells, column.id)?;
            }
            let cell = found.unwrap_or(column.missing.as_deref());
            if builder.push(cell) != Ok(true) {
                self.columns[index].has_escapes = true;
                escaped.push((column.id, cell));
            }
        }
        if escaped.is_empty() {
            self.group.escapes.append_null();
        } else {
            let mut bytes = Vec::new();
            let mut row = RowWriter::new(&mut bytes);
            escaped.into_iter().for_each(|(column, cell)| row.push(column, cell));
            self.group.escapes.append_value(bytes);
        }
        Some(())
    }

    async fn encode_group(&mut self) -> Result<(), ParquetError> {
        if self.group.row_ids.is_empty() {
            return Ok(());
        }
        let mut arrays: Vec<_> = self.group.columns.iter_mut().map(ColumnBuilder::finish).collect();
        self.columns.iter_mut().zip(&arrays).for_each(|(column, array)| column.nulls += array.null_count() as u64);
        arrays.push(Arc::new(Int64Array::from(std::mem::take(&mut self.group.row_ids))));
        arrays.push(Arc::new(self.group.escapes.finish()));
        self.group.row_bytes = 0;

        let encoder = match &mut self.encoder {
            Some(encoder) => encoder,
            absent => absent.insert(Encoder::new(&self.layout)?),
        };
        encoder.write(arrays).await?;
        let written = encoder.file.flushed_row_groups().last().expect("a group was just written");
        for (column, chunk) in self.columns.iter_mut().zip(written.columns()) {
            let ranges = column.range.into_iter().chain(schema::value_range(&column.kind, chunk));
            column.range = ranges.reduce(|left, right| (left.0.min(right.0), left.1.max(right.1)));
        }
        Ok(())
    }
}

/// The period of a stored row, unless the table is not clustered or the row has no time.
#[inline]
pub fn period_of(layout: &TableLayout, row: &[u8]) -> Option<i64> {
    let clustering = layout.clustering?;
    let column = layout.columns.iter().find(|column| column.id == clustering.column)?;
    let cell = find_cell(&mut RowReader::new(row).ok()?, column.id)?.unwrap_or(column.missing.as_deref())?;
    let unit_us = if column.kind == CellKind::Date { DAY } else { 1 };
    let period =
        (i128::from(decode_integer(cell)?) * i128::from(unit_us)).checked_div_euclid(clustering.period_us.into())?;
    Some(period.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
}

/// `None` if the row is damaged, and `Some(None)` if the rest of it does not have the column.
#[inline]
pub(crate) fn find_cell<'a>(cells: &mut RowReader<'a>, column: u16) -> Option<Option<Option<&'a [u8]>>> {
    for cell in cells {
        let (id, cell) = cell.ok()?;
        if id == column {
            return Some(Some(cell));
        }
    }
    Some(None)
}

impl Encoder {
    fn new(layout: &TableLayout) -> Result<Self, ParquetError> {
        let columns = layout.columns.iter().map(|column| (column.id, schema::name_in_file(&column.name), &column.kind));
        let schema = Arc::new(schema::file_schema(columns));
        let mut properties = properties(ROW_ID_NAME);
        for (column, field) in layout.columns.iter().zip(schema.fields()) {
            // Equal floats may differ in their bits.
            let can_filter = !matches!(column.kind, CellKind::Bool | CellKind::Float32 | CellKind::Float64);
            if column.wants_bloom_filter && can_filter {
                let path = ColumnPath::from(field.name().as_str());
                properties = properties
                    .set_column_bloom_filter_fpp(path.clone(), BLOOM_FILTER_FALSE_POSITIVES)
                    .set_column_bloom_filter_max_ndv(path, GROUP_ROWS as u64);
            }
        }
        let (file, groups) = arrow_writer(schema.clone(), properties)?.into_serialized_writer()?;
        Ok(Self { schema, file, groups })
    }

    async fn write(&mut self, arrays: Vec<ArrayRef>) -> Result<(), ParquetError> {
        let writers = self.groups.create_column_writers(self.file.flushed_row_groups().len())?;
        let mut chunks = Vec::new();
        for ((mut writer, field), array) in writers.into_iter().zip(self.schema.fields()).zip(arrays) {
            compute_leaves(field, &array)?.iter().try_for_each(|leaf| writer.write(leaf))?;
            chunks.push(writer.close()?);
            tokio::task::yield_now().await;
        }
        let mut group = self.file.next_row_group()?;
        chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
        group.close().map(drop)
    }

    /// Also returns where the footer starts.
    async fn finish(mut self) -> Result<(Bytes, usize), ParquetError> {
        self.file.flush()?;
        let mut checksums = String::new();
        for group in 0..self.file.flushed_row_groups().len() {
            for chunk in self.file.flushed_row_groups()[group].columns() {
                for extent in [schema::pages_extent(chunk), schema::bloom_filter_extent(chunk).unwrap_or_default()] {
                    let Range { start, end } = extent;
                    let checksum = crc32c::crc32c(&self.file.inner()[start as usize..end as usize]);
                    checksums.push_str(&format!("{checksum:08x}"));
                }
            }
            tokio::task::yield_now().await;
        }
        let footer_at = self.file.bytes_written();
        self.file.append_key_value_metadata(KeyValue::new(VERSION_KEY.into(), VERSION.to_string()));
        self.file.append_key_value_metadata(KeyValue::new(CHECKSUMS_KEY.into(), checksums));
        Ok((self.file.into_inner()?.into(), footer_at))
    }
}

/// An Iceberg position delete file, for the data file at `url`.
pub fn position_deletes(url: &str, positions: &RoaringBitmap) -> Result<Bytes, BucketError> {
    let encode = || {
        let positions: ArrayRef = Arc::new(Int64Array::from_iter_values(positions.iter().map(i64::from)));
        let keys = Int8Array::from_value(0, positions.len());
        let urls: ArrayRef = Arc::new(DictionaryArray::try_new(keys, Arc::new(StringArray::from(vec![url])))?);
        let schema = Arc::new(Schema::new(vec![
            schema::field(DELETED_PATH_FIELD, "file_path", urls.data_type().clone(), false),
            schema::field(DELETED_POSITION_FIELD, "pos", positions.data_type().clone(), false),
        ]));
        let mut writer = arrow_writer(schema.clone(), properties("pos"))?;
        writer.write(&RecordBatch::try_new(schema, vec![urls, positions])?)?;
        writer.into_inner()
    };
    Ok(encode().map_err(unwritable)?.into())
}

fn properties(ascending_column: &str) -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_compression(Compression::LZ4_RAW)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_data_page_row_count_limit(PAGE_ROWS)
        .set_dictionary_page_size_limit(DICTIONARY_BYTES)
        .set_column_dictionary_enabled(ascending_column.into(), false)
        .set_column_encoding(ascending_column.into(), Encoding::DELTA_BINARY_PACKED)
}

fn arrow_writer(schema: SchemaRef, properties: WriterPropertiesBuilder) -> Result<ArrowWriter<Vec<u8>>, ParquetError> {
    // Arrow's own schema would make other readers produce view arrays, which many cannot work with.
    let options = ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
    ArrowWriter::try_new_with_options(Vec::new(), schema, options)
}

fn unwritable(error: ParquetError) -> BucketError {
    BucketError::Unavailable(format!("a Parquet file could not be encoded: {error}"))
}
