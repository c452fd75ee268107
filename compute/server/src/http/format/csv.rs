//! CSV with a header, as `COPY` writes it: NULL is nothing, and the empty string is `""`.

use tarn_types::{Env, Result, Value, output_string};

use super::{Column, Format, separated};

#[derive(Default)]
pub(in crate::http) struct Csv {
    columns: Vec<Column>,
}

impl Format for Csv {
    fn is_streamed(&self) -> bool {
        true
    }

    fn begin(&mut self, columns: Vec<Column>, out: &mut Vec<u8>) -> Result<()> {
        if !columns.is_empty() {
            separated(&columns, out, |column, out| write_field(&column.result.name, out));
            out.push(b'\n');
        }
        self.columns = columns;
        Ok(())
    }

    fn row(&mut self, values: &[Value], env: &dyn Env, out: &mut Vec<u8>) -> Result<()> {
        separated(values.iter().zip(&self.columns), out, |(value, column), out| {
            if !value.is_null() {
                write_field(&output_string(value, column.result.ty.oid, env), out);
            }
        });
        out.push(b'\n');
        Ok(())
    }

    fn end(&mut self, _: &str, _: Option<u64>, _: &mut Vec<u8>) -> Result<()> {
        Ok(())
    }
}

fn write_field(text: &str, out: &mut Vec<u8>) {
    if text.is_empty() || text.contains([',', '"', '\n', '\r']) {
        out.extend(format!("\"{}\"", text.replace('"', "\"\"")).bytes());
    } else {
        out.extend(text.bytes());
    }
}
