//! Functions that return sets, in FROM and in the select list.

use tarn_sql::query::{Computed, Output, TableFunction};
use tarn_types::{Record, Result, Rows, TypeCatalog, Value, format_type};

use super::{Boxed, Operator};
use crate::context::{Context, check};
use crate::eval::{Frame, convert, eval_set};

pub struct Functions<'p> {
    calls: &'p [TableFunction],
    columns: &'p [Output],
    ordinality: bool,
    sets: Vec<Rows>,
    count: i64,
}

impl<'p> Functions<'p> {
    pub fn new(calls: &'p [TableFunction], columns: &'p [Output], ordinality: bool) -> Self {
        Self { calls, columns, ordinality, sets: Vec::new(), count: 0 }
    }
}

impl<'p> Operator<'p> for Functions<'p> {
    fn start(&mut self, _: &Context, _: &mut Frame<'p>) -> Result<()> {
        self.sets.clear();
        self.count = 0;
        Ok(())
    }

    fn next(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<bool> {
        check()?;
        for call in &self.calls[self.sets.len()..] {
            self.sets.push(Box::new(eval_set(&call.expr, cx, frame)?.fuse()));
        }
        let (mut found, mut rest) = (false, self.columns);
        for (call, set) in self.calls.iter().zip(&mut self.sets) {
            let columns;
            (columns, rest) = rest.split_at(call.width);
            let value = set.next().transpose()?;
            found |= value.is_some();
            match value {
                Some(Value::Record(record)) if record.type_oid == call.expr.ty().oid && !call.attributes.is_empty() => {
                    for (column, attribute) in columns.iter().zip(&call.attributes) {
                        let position = record.fields.iter().position(|field| field.id == *attribute);
                        frame[column.slot] = position.map_or(Value::Null, |position| record.values[position].clone());
                    }
                }
                Some(Value::Record(record)) if call.composite => spread(&record, columns, call.defined, cx, frame)?,
                Some(value) if !call.composite => frame[columns[0].slot] = value,
                _ => columns.iter().for_each(|column| frame[column.slot] = Value::Null),
            }
        }
        self.count += 1;
        if self.ordinality {
            frame[rest[0].slot] = Value::Int(self.count);
        }
        Ok(found)
    }
}

fn spread(record: &Record, columns: &[Output], is_defined: bool, cx: &Context, frame: &mut Frame) -> Result<()> {
    let mismatch = || err!(DATATYPE_MISMATCH, "function return row and query-specified return row do not match");
    if record.values.len() < columns.len() || is_defined && record.values.len() > columns.len() {
        let (returned, expected) = (record.values.len(), columns.len());
        return Err(mismatch()
            .detail(format_args!("Returned row contains {returned} attributes, but query expects {expected}.")));
    }
    for (position, (column, (value, field))) in
        columns.iter().zip(record.values.iter().zip(record.fields.iter())).enumerate()
    {
        if is_defined
            && cx.base_oid(field.ty.oid) != cx.base_oid(column.ty.oid)
            && field.ty.oid != tarn_types::oid::UNKNOWN
        {
            let (returned, expected) = (format_type(field.ty, cx), format_type(column.ty, cx));
            let number = position + 1;
            return Err(mismatch().detail(format_args!(
                "Returned type {returned} at ordinal position {number}, but query expects {expected}."
            )));
        }
        frame[column.slot] = if is_defined { convert(cx, value.clone(), field.ty, column.ty)? } else { value.clone() };
    }
    Ok(())
}

pub struct Expand<'p> {
    pub input: Boxed<'p>,
    pub items: &'p [Computed],
    pub sets: Vec<Rows>,
}

impl<'p> Operator<'p> for Expand<'p> {
    fn start(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<()> {
        self.sets.clear();
        self.input.start(cx, frame)
    }

    fn next(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<bool> {
        loop {
            check()?;
            let mut found = false;
            for (item, set) in self.items.iter().zip(&mut self.sets) {
                let value = set.next().transpose()?;
                found |= value.is_some();
                frame[item.slot] = value.into();
            }
            if found || !self.input.next(cx, frame)? {
                return Ok(found);
            }
            self.sets.clear();
            for item in self.items {
                self.sets.push(Box::new(eval_set(&item.expr, cx, frame)?.fuse()));
            }
        }
    }
}
