//! A result as `@neondatabase/serverless` reads it.

use serde_json::json;
use tarn_types::{Env, Result, Value, output_string};

use super::json::{write, write_value};
use super::{Column, Format, separated};

pub(in crate::http) struct Neon {
    /// Every value is PostgreSQL's text, which the driver parses itself.
    is_raw: bool,
    /// A row is an array, and otherwise an object.
    is_array: bool,
    columns: Vec<Column>,
    has_rows: bool,
}

impl Neon {
    pub fn new(is_raw: bool, is_array: bool) -> Self {
        Self { is_raw, is_array, columns: Vec::new(), has_rows: false }
    }
}

impl Format for Neon {
    fn is_streamed(&self) -> bool {
        false
    }

    fn begin(&mut self, columns: Vec<Column>, out: &mut Vec<u8>) -> Result<()> {
        let field = |Column { result, .. }: &Column| {
            json!({
                "name": result.name,
                "tableID": result.origin.0,
                "columnID": result.origin.1,
                "dataTypeID": result.ty.oid,
                "dataTypeSize": result.length,
                "dataTypeModifier": result.ty.typmod,
                "format": "text",
            })
        };
        out.extend(b"{\"fields\":");
        write(&columns.iter().map(field).collect::<Vec<_>>(), out);
        out.extend(b",\"rows\":[");
        (self.columns, self.has_rows) = (columns, false);
        Ok(())
    }

    fn row(&mut self, values: &[Value], env: &dyn Env, out: &mut Vec<u8>) -> Result<()> {
        out.extend(std::mem::replace(&mut self.has_rows, true).then_some(b','));
        out.push(if self.is_array { b'[' } else { b'{' });
        separated(values.iter().zip(&self.columns), out, |(value, Column { result, .. }), out| {
            if !self.is_array {
                write(&result.name, out);
                out.push(b':');
            }
            if self.is_raw && !value.is_null() {
                write(&output_string(value, result.ty.oid, env), out);
            } else {
                write_value(value, result.ty.oid, env, out);
            }
        });
        out.push(if self.is_array { b']' } else { b'}' });
        Ok(())
    }

    fn end(&mut self, command: &str, rows: Option<u64>, out: &mut Vec<u8>) -> Result<()> {
        // Like node-postgres, it gives only the first word of `CREATE TABLE`.
        let (command, rows) = (json!(command.split(' ').next()), json!(rows));
        out.extend(format!("],\"command\":{command},\"rowCount\":{rows},\"rowAsArray\":{}}}", self.is_array).bytes());
        Ok(())
    }
}
