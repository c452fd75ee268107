//! Writes Parquet, without rounding anything.
//!
//! A Parquet decimal has a fixed scale and no NaN, and a list has one dimension. So rows with `numeric` or array
//! columns go to a temporary file first, and what they turn out to hold decides the schema. A column that no Parquet
//! type can hold is written as text.

use std::borrow::Cow;
use std::io::{BufReader, BufWriter, Seek, Write};
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, FixedSizeBinaryArray, ListArray, PrimitiveArray, RecordBatch, StringArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::*;
use parquet::arrow::ArrowSchemaConverter;
use parquet::arrow::arrow_writer::{ArrowWriter, ArrowWriterOptions};
use parquet::basic::{Compression, LogicalType, ZstdLevel};
use parquet::file::properties::WriterProperties;
use parquet::schema::types::{SchemaDescriptor, Type as ParquetType, TypePtr};
use postgres::Column;
use postgres::types::{Kind, Type};

use super::{BUFFER_BYTES, Lines, array};
use crate::family::Family;
use crate::location::{scratch_failure, scratch_file};
use crate::report::{Extent, Report, shown};
use crate::{TYPE_OID_KEY, calendar, copy_text};

const BATCH_BYTES: usize = 1 << 20;
const ROW_GROUP_BYTES: usize = 64 << 20;

type Values<'a> = [Option<Cow<'a, str>>];

/// Returns warnings.
pub(super) fn write(
    columns: &[Column],
    lines: &mut Lines,
    out: &mut (impl Write + Send),
    report: Report,
) -> Result<Vec<String>> {
    let mut plans: Vec<_> = columns.iter().map(Plan::new).collect();
    if !plans.iter().any(Plan::depends_on_values) {
        return write_rows(&plans, lines, out).map(|()| Vec::new());
    }
    let mut spool = BufWriter::with_capacity(BUFFER_BYTES, scratch_file()?);
    while let Some(line) = lines.next()? {
        for (value, plan) in copy_text::values(line).zip(&mut plans) {
            value.inspect(|text| plan.observe(text));
        }
        spool.write_all(line.as_bytes()).with_context(scratch_failure)?;
    }
    spool.rewind().with_context(scratch_failure)?;
    let progress = report.progress("Writing", Extent::Rows(lines.count));
    write_rows(&plans, &mut Lines::new(BufReader::with_capacity(BUFFER_BYTES, spool.get_ref()), progress), out)?;
    let warning = |plan: &Plan| Some(format!("column {} is written as text, as {}", shown(plan.name), plan.misfit()?));
    Ok(plans.iter().filter_map(warning).collect())
}

fn write_rows(plans: &[Plan], lines: &mut Lines, out: &mut (impl Write + Send)) -> Result<()> {
    let schema = Arc::new(Schema::new(plans.iter().map(Plan::field).collect::<Vec<_>>()));
    let plain = ArrowSchemaConverter::new().convert(&schema)?;
    let fields = plain.root_schema().get_fields().iter().zip(plans).map(|(field, plan)| match plan.annotation() {
        Some(annotation) => annotated(field, &annotation),
        None => Ok(field.clone()),
    });
    let root = ParquetType::group_type_builder("schema").with_fields(fields.collect::<Result<_>>()?).build()?;
    let properties = WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::default()));
    let options = ArrowWriterOptions::new()
        .with_properties(properties.build())
        .with_parquet_schema(SchemaDescriptor::new(Arc::new(root)));
    let mut writer = ArrowWriter::try_new_with_options(out, schema.clone(), options)?;
    let mut batch = String::new();
    loop {
        batch.clear();
        while batch.len() < BATCH_BYTES
            && let Some(line) = lines.next()?
        {
            batch.push_str(line);
        }
        let mut columns = vec![Vec::new(); plans.len()];
        for line in batch.split_terminator('\n') {
            copy_text::values(line).zip(&mut columns).for_each(|(value, column)| column.push(value));
        }
        let arrays = schema.fields().iter().zip(&columns).map(|(field, values)| {
            build(field.data_type(), values).with_context(|| format!("column {}", shown(field.name())))
        });
        writer.write(&RecordBatch::try_new(schema.clone(), arrays.collect::<Result<_>>()?)?)?;
        if batch.len() < BATCH_BYTES {
            return Ok(writer.close().map(drop)?);
        }
        if writer.memory_size() >= ROW_GROUP_BYTES {
            writer.flush()?;
        }
    }
}

/// Marks the one leaf of a field as a UUID or as JSON, which Arrow's types do not say.
fn annotated(field: &TypePtr, annotation: &LogicalType) -> Result<TypePtr> {
    let info = field.get_basic_info();
    Ok(Arc::new(match &**field {
        ParquetType::PrimitiveType { physical_type, type_length, .. } => {
            ParquetType::primitive_type_builder(info.name(), *physical_type)
                .with_repetition(info.repetition())
                .with_length(*type_length)
                .with_logical_type(Some(annotation.clone()))
                .build()?
        }
        ParquetType::GroupType { fields, .. } => {
            ParquetType::GroupType { basic_info: info.clone(), fields: vec![annotated(&fields[0], annotation)?] }
        }
    }))
}

/// A column, and what its values have shown so far.
struct Plan<'a> {
    name: &'a str,
    sql_type: &'a Type,
    /// The column's type, or that of its elements.
    scalar: &'a Type,
    is_declared: bool,
    whole_digits: usize,
    scale: usize,
    has_non_finite: bool,
    has_non_list: bool,
}

impl<'a> Plan<'a> {
    fn new(column: &'a Column) -> Self {
        let sql_type = column.type_();
        let scalar = match (sql_type.kind(), Family::of(sql_type)) {
            (Kind::Array(element), Family::Array(_)) => element,
            _ => sql_type,
        };
        // A negative scale reads as one above any precision, so such a column counts as undeclared.
        let modifier = usize::try_from(column.type_modifier() - 4).ok().filter(|_| *scalar == Type::NUMERIC);
        let declared = modifier.map(|bits| (bits >> 16, bits & 0x7ff)).filter(|(precision, scale)| scale <= precision);
        let declared = declared.filter(|(precision, _)| *precision <= DECIMAL256_MAX_PRECISION.into());
        let (precision, scale) = declared.unwrap_or_default();
        Self {
            name: column.name(),
            sql_type,
            scalar,
            is_declared: declared.is_some(),
            whole_digits: precision - scale,
            scale,
            has_non_finite: false,
            has_non_list: false,
        }
    }

    fn is_array(&self) -> bool {
        self.scalar != self.sql_type
    }

    fn depends_on_values(&self) -> bool {
        self.is_array() || *self.scalar == Type::NUMERIC
    }

    fn observe(&mut self, text: &str) {
        self.has_non_list |= self.is_array() && !array::is_list(text);
        match *self.sql_type {
            Type::NUMERIC => self.observe_number(text),
            Type::NUMERIC_ARRAY if !self.has_non_list => {
                array::elements(text).flatten().for_each(|element| self.observe_number(&element));
            }
            _ => {}
        }
    }

    fn observe_number(&mut self, text: &str) {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        self.has_non_finite |= !text.ends_with(|c: char| c.is_ascii_digit());
        self.whole_digits = self.whole_digits.max(whole.trim_start_matches(['-', '0']).len());
        self.scale = self.scale.max(fraction.len());
    }

    /// Why Parquet's type for such a column cannot hold this one.
    fn misfit(&self) -> Option<&'static str> {
        if self.has_non_list {
            Some("it has an array with several dimensions, or one that does not start at 1")
        } else if self.has_non_finite {
            Some("a Parquet decimal cannot be NaN or infinite")
        } else {
            let is_too_long = self.whole_digits + self.scale > DECIMAL256_MAX_PRECISION.into();
            is_too_long.then_some("its numbers need more than 76 digits")
        }
    }

    fn annotation(&self) -> Option<LogicalType> {
        match *self.scalar {
            _ if self.misfit().is_some() => None,
            Type::UUID => Some(LogicalType::Uuid),
            Type::JSON | Type::JSONB => Some(LogicalType::Json),
            _ => None,
        }
    }

    fn field(&self) -> Field {
        let scalar = match *self.scalar {
            _ if self.misfit().is_some() => DataType::Utf8,
            Type::BOOL => DataType::Boolean,
            Type::INT2 => DataType::Int16,
            Type::INT4 => DataType::Int32,
            Type::INT8 => DataType::Int64,
            Type::FLOAT4 => DataType::Float32,
            Type::FLOAT8 => DataType::Float64,
            Type::NUMERIC => match (self.whole_digits + self.scale) as u8 {
                precision @ 39.. => DataType::Decimal256(precision, self.scale as i8),
                precision => DataType::Decimal128(if self.is_declared { precision } else { 38 }, self.scale as i8),
            },
            Type::DATE => DataType::Date32,
            Type::TIME => DataType::Time64(TimeUnit::Microsecond),
            Type::TIMESTAMP => DataType::Timestamp(TimeUnit::Microsecond, None),
            Type::TIMESTAMPTZ => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Type::UUID => DataType::FixedSizeBinary(16),
            Type::BYTEA => DataType::Binary,
            _ => DataType::Utf8,
        };
        let is_disguised = scalar == DataType::Utf8 && !matches!(*self.sql_type, Type::TEXT | Type::VARCHAR);
        let oid = is_disguised.then(|| (TYPE_OID_KEY.to_owned(), self.sql_type.oid().to_string()));
        let field = if self.is_array() && self.misfit().is_none() {
            Field::new_list(self.name, Field::new("element", scalar, true), true)
        } else {
            Field::new(self.name, scalar, true)
        };
        field.with_metadata(oid.into_iter().collect())
    }
}

fn build(data_type: &DataType, values: &Values) -> Result<ArrayRef> {
    fn parsed<T>(values: &Values, parse: impl Fn(&str) -> Option<T>) -> Result<Vec<Option<T>>> {
        let one = |text: &str| parse(text).with_context(|| format!("Parquet cannot hold {}", shown(text)));
        values.iter().map(|value| value.as_deref().map(one).transpose()).collect()
    }
    macro_rules! primitive {
        ($arrow_type:ty, $parse:expr) => {
            Arc::new(
                PrimitiveArray::<$arrow_type>::from_iter(parsed(values, $parse)?).with_data_type(data_type.clone()),
            )
        };
    }
    let unscaled = |text: &str, scale: &i8| {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        format!("{whole}{fraction:0<width$}", width = *scale as usize)
    };
    Ok(match data_type {
        DataType::Boolean => Arc::new(BooleanArray::from(parsed(values, |text| Some(text == "t"))?)),
        DataType::Int16 => primitive!(Int16Type, |text| text.parse::<i16>().ok()),
        DataType::Int32 => primitive!(Int32Type, |text| text.parse::<i32>().ok()),
        DataType::Int64 => primitive!(Int64Type, |text| text.parse::<i64>().ok()),
        DataType::Float32 => primitive!(Float32Type, |text| text.parse::<f32>().ok()),
        DataType::Float64 => primitive!(Float64Type, |text| text.parse::<f64>().ok()),
        DataType::Decimal128(_, scale) => primitive!(Decimal128Type, |text| unscaled(text, scale).parse::<i128>().ok()),
        DataType::Decimal256(_, scale) => primitive!(Decimal256Type, |text| i256::from_string(&unscaled(text, scale))),
        DataType::Date32 => primitive!(Date32Type, calendar::date_days),
        DataType::Time64(_) => primitive!(Time64MicrosecondType, calendar::time_micros),
        DataType::Timestamp(..) => primitive!(TimestampMicrosecondType, calendar::timestamp_micros),
        DataType::FixedSizeBinary(size) => {
            let ids = parsed(values, |text| uuid::Uuid::try_parse(text).ok())?;
            Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(ids.into_iter(), *size)?)
        }
        DataType::Binary => {
            Arc::new(BinaryArray::from_iter(parsed(values, |text| hex::decode(text.strip_prefix("\\x")?).ok())?))
        }
        DataType::List(element) => {
            let (mut elements, mut lengths) = (Vec::new(), Vec::with_capacity(values.len()));
            for value in values {
                let before = elements.len();
                elements.extend(array::elements(value.as_deref().unwrap_or_default()));
                lengths.push(elements.len() - before);
            }
            let (offsets, nulls) = (OffsetBuffer::from_lengths(lengths), values.iter().map(Option::is_some));
            let elements = build(element.data_type(), &elements)?;
            Arc::new(ListArray::try_new(element.clone(), offsets, elements, Some(NullBuffer::from_iter(nulls)))?)
        }
        _ => Arc::new(StringArray::from_iter(values.iter().map(Option::as_deref))),
    })
}
