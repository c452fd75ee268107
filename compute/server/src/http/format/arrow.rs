//! Arrow's IPC stream. A type that Arrow cannot hold exactly is sent as its text.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Date32Array, Decimal128Array, Float32Array, Float64Array, Int16Array, Int32Array,
    Int64Array, LargeBinaryArray, LargeStringArray, RecordBatch, RecordBatchOptions, TimestampMicrosecondArray,
};
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, Schema, SchemaRef, TimeUnit};
use arrow::error::ArrowError;
use arrow::ipc::writer::StreamWriter;
use tarn_types::{Env, Error, Result, Type, Value, datetime, err, oid, output_string, precision_and_scale};

use super::{Column, Format};

const BATCH_BYTES: usize = 1 << 20;
const MICROSECONDS_PER_DAY: i64 = 86_400_000_000;

#[derive(Default)]
pub(in crate::http) struct Arrow {
    columns: Vec<Column>,
    stream: Option<(SchemaRef, StreamWriter<Vec<u8>>)>,
    /// The rows of the next batch, by column.
    pending: Vec<Vec<Value>>,
    pending_rows: usize,
    pending_bytes: usize,
}

impl Format for Arrow {
    fn is_streamed(&self) -> bool {
        true
    }

    fn begin(&mut self, columns: Vec<Column>, _: &mut Vec<u8>) -> Result<()> {
        let field = |Column { result, type_name }: &Column| {
            let metadata = HashMap::from([("postgresql.type".to_owned(), type_name.clone())]);
            Field::new(result.name.as_str(), data_type(result.ty), true).with_metadata(metadata)
        };
        let schema = Arc::new(Schema::new(columns.iter().map(field).collect::<Vec<_>>()));
        self.stream = Some((schema.clone(), StreamWriter::try_new(Vec::new(), &schema).map_err(failed)?));
        (self.pending, self.columns) = (vec![Vec::new(); columns.len()], columns);
        Ok(())
    }

    fn row(&mut self, values: &[Value], env: &dyn Env, out: &mut Vec<u8>) -> Result<()> {
        for ((value, column), pending) in values.iter().zip(&self.columns).zip(&mut self.pending) {
            let is_text = !value.is_null() && data_type(column.result.ty) == DataType::LargeUtf8;
            let value = if is_text {
                Value::Text(output_string(value, column.result.ty.oid, env).into())
            } else {
                value.clone()
            };
            self.pending_bytes += size_of::<Value>() + bytes_of(&value).map_or(0, <[u8]>::len);
            pending.push(value);
        }
        self.pending_rows += 1;
        if self.pending_bytes < BATCH_BYTES { Ok(()) } else { self.write_batch(out) }
    }

    fn end(&mut self, _: &str, _: Option<u64>, out: &mut Vec<u8>) -> Result<()> {
        if self.pending_rows > 0 {
            self.write_batch(out)?;
        }
        let (_, writer) = self.stream.take().expect("the result has begun");
        out.extend(writer.into_inner().map_err(failed)?);
        Ok(())
    }
}

impl Arrow {
    fn write_batch(&mut self, out: &mut Vec<u8>) -> Result<()> {
        let (schema, writer) = self.stream.as_mut().expect("the result has begun");
        let arrays = schema.fields().iter().zip(&self.pending).map(|(field, values)| {
            array(field.data_type(), values).ok_or_else(|| {
                err!(DATA_EXCEPTION, "column \"{}\" has a value that Arrow cannot hold", field.name())
                    .hint("Cast it to text to get NaN or infinity.")
            })
        });
        let options = RecordBatchOptions::new().with_row_count(Some(self.pending_rows));
        let batch = RecordBatch::try_new_with_options(schema.clone(), arrays.collect::<Result<_>>()?, &options);
        batch.and_then(|batch| writer.write(&batch)).map_err(failed)?;
        out.append(writer.get_mut());
        self.pending.iter_mut().for_each(Vec::clear);
        (self.pending_rows, self.pending_bytes) = (0, 0);
        Ok(())
    }
}

fn data_type(ty: Type) -> DataType {
    match ty.oid {
        oid::BOOL => DataType::Boolean,
        oid::INT2 => DataType::Int16,
        oid::INT4 => DataType::Int32,
        oid::INT8 | oid::OID => DataType::Int64,
        oid::FLOAT4 => DataType::Float32,
        oid::FLOAT8 => DataType::Float64,
        oid::BYTEA => DataType::LargeBinary,
        oid::DATE => DataType::Date32,
        oid::TIMESTAMP => DataType::Timestamp(TimeUnit::Microsecond, None),
        oid::TIMESTAMPTZ => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        oid::NUMERIC if ty.typmod >= 0 => match precision_and_scale(ty.typmod) {
            (precision, scale) if precision <= DECIMAL128_MAX_PRECISION.into() && (0..=precision).contains(&scale) => {
                DataType::Decimal128(precision as u8, scale as i8)
            }
            _ => DataType::LargeUtf8,
        },
        _ => DataType::LargeUtf8,
    }
}

fn bytes_of(value: &Value) -> Option<&[u8]> {
    match value {
        Value::Text(text) => Some(text.as_bytes()),
        Value::Bytea(bytes) => Some(bytes),
        _ => None,
    }
}

/// `None` if a value does not fit.
fn array(data_type: &DataType, values: &[Value]) -> Option<ArrayRef> {
    macro_rules! collect {
        ($array:ty, $variant:ident($inner:ident) => $cell:expr) => {
            (values.iter())
                .map(|value| {
                    if let Value::$variant($inner) = value { $cell.map(Some) } else { value.is_null().then_some(None) }
                })
                .collect::<Option<$array>>()?
        };
    }
    let unix_epoch_us = datetime::from_unix_micros(0);
    Some(match data_type {
        DataType::Boolean => Arc::new(collect!(BooleanArray, Bool(flag) => Some(*flag))),
        DataType::Int16 => Arc::new(collect!(Int16Array, Int(number) => i16::try_from(*number).ok())),
        DataType::Int32 => Arc::new(collect!(Int32Array, Int(number) => i32::try_from(*number).ok())),
        DataType::Int64 => Arc::new(collect!(Int64Array, Int(number) => Some(*number))),
        DataType::Float32 => Arc::new(collect!(Float32Array, Float4(number) => Some(*number))),
        DataType::Float64 => Arc::new(collect!(Float64Array, Float8(number) => Some(*number))),
        DataType::LargeBinary => Arc::new(collect!(LargeBinaryArray, Bytea(bytes) => Some(&**bytes))),
        DataType::Date32 => {
            let unix_epoch = (unix_epoch_us / MICROSECONDS_PER_DAY) as i32;
            Arc::new(collect!(Date32Array, Date(days) => days.checked_sub(unix_epoch).filter(|_| *days != i32::MIN)))
        }
        DataType::Timestamp(_, zone) => {
            let since_1970 = |time_us: i64| time_us.checked_sub(unix_epoch_us).filter(|_| time_us != i64::MIN);
            let times = collect!(TimestampMicrosecondArray, Timestamp(time_us) => since_1970(*time_us));
            Arc::new(times.with_timezone_opt(zone.clone()))
        }
        DataType::Decimal128(_, scale) => {
            let scaled = |(coefficient, own_scale): (i128, u16)| {
                coefficient.checked_mul(10_i128.pow((*scale as u32).checked_sub(own_scale.into())?))
            };
            let numbers = collect!(Decimal128Array, Numeric(number) => number.as_wide().and_then(scaled));
            Arc::new(numbers.with_data_type(data_type.clone()))
        }
        _ => Arc::new(collect!(LargeStringArray, Text(text) => Some(text.as_str()))),
    })
}

fn failed(cause: ArrowError) -> Error {
    err!(INTERNAL_ERROR, "could not write Arrow: {cause}")
}
