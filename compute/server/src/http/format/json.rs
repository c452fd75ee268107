//! A result as one JSON document, or as lines: the columns, each row, and the count.
//!
//! Many clients read every JSON number as a double, so what a double might round is written as a string.

use schemars::JsonSchema;
use schemars::r#gen::SchemaGenerator;
use schemars::schema::Schema;
use serde::Serialize;
use serde_json::json;
use tarn_types::{Dimension, Env, Oid, Result, Value, oid, output_string};

use super::{Column, Format, separated};

const MAX_SAFE_INTEGER: u64 = (1 << 53) - 1;

pub(in crate::http) struct Json {
    is_lines: bool,
    is_text: bool,
    columns: Vec<Column>,
    has_rows: bool,
}

impl Json {
    pub fn document() -> Self {
        Self { is_lines: false, is_text: false, columns: Vec::new(), has_rows: false }
    }

    pub fn lines() -> Self {
        Self { is_lines: true, ..Self::document() }
    }

    /// If so, every value but NULL is written as PostgreSQL's text.
    pub fn with_text(self, is_text: bool) -> Self {
        Self { is_text, ..self }
    }
}

impl Format for Json {
    fn is_streamed(&self) -> bool {
        self.is_lines
    }

    fn begin(&mut self, columns: Vec<Column>, out: &mut Vec<u8>) -> Result<()> {
        let described = |column: &Column| json!({ "name": column.result.name, "type": column.type_name });
        out.extend(b"{\"columns\":");
        write(&columns.iter().map(described).collect::<Vec<_>>(), out);
        out.extend(if self.is_lines { "}\n" } else { ",\"rows\":[" }.bytes());
        (self.columns, self.has_rows) = (columns, false);
        Ok(())
    }

    fn row(&mut self, values: &[Value], env: &dyn Env, out: &mut Vec<u8>) -> Result<()> {
        out.extend(if std::mem::replace(&mut self.has_rows, true) && !self.is_lines { ",[" } else { "[" }.bytes());
        let cells = values.iter().zip(&self.columns);
        separated(cells, out, |(value, column), out| match self.is_text && !matches!(value, Value::Null) {
            true => write(&output_string(value, column.result.ty.oid, env), out),
            false => write_value(value, column.result.ty.oid, env, out),
        });
        out.extend(if self.is_lines { "]\n" } else { "]" }.bytes());
        Ok(())
    }

    fn end(&mut self, command: &str, rows: Option<u64>, out: &mut Vec<u8>) -> Result<()> {
        out.extend(if self.is_lines { "{" } else { "]," }.bytes());
        out.extend(format!("\"row_count\":{},\"command\":{}}}", rows.unwrap_or(0), json!(command)).bytes());
        out.extend(self.is_lines.then_some(b'\n'));
        Ok(())
    }
}

/// The documents that it writes.
impl JsonSchema for Json {
    fn schema_name() -> String {
        "QueryResult".to_owned()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let (text, list) = (json!({ "type": "string" }), |items| json!({ "type": "array", "items": items }));
        let column = json!({ "type": "object", "properties": { "name": text, "type": text } });
        let one = json!({ "type": "object", "required": ["columns", "rows", "row_count", "command"], "properties": {
            "columns": list(column), "rows": list(list(json!({}))), "row_count": { "type": "integer" }, "command": text,
        } });
        let batch =
            json!({ "type": "object", "required": ["results"], "properties": { "results": list(one.clone()) } });
        serde_json::from_value(json!({ "oneOf": [one, batch] })).expect("it is a schema")
    }
}

pub(super) fn write(value: &impl Serialize, out: &mut Vec<u8>) {
    serde_json::to_writer(out, value).expect("a vector takes any bytes");
}

pub(super) fn write_value(value: &Value, type_oid: Oid, env: &dyn Env, out: &mut Vec<u8>) {
    let text = || output_string(value, type_oid, env);
    match (value, type_oid) {
        (Value::Null, _) => out.extend(b"null"),
        (Value::Bool(flag), _) => write(flag, out),
        (Value::Int(number), oid::INT2 | oid::INT4 | oid::INT8 | oid::OID)
            if number.unsigned_abs() <= MAX_SAFE_INTEGER =>
        {
            write(number, out);
        }
        (Value::Float4(number), _) if number.is_finite() => write(number, out),
        (Value::Float8(number), _) if number.is_finite() => write(number, out),
        // In valid JSON a line break can only be white space.
        (_, oid::JSON | oid::JSONB) => out.extend(text().replace(['\n', '\r'], " ").bytes()),
        (Value::Array(array), _) => match env.element_type(type_oid) {
            Some(element) => write_array(&array.elements, &array.dimensions, env.base_oid(element), env, out),
            None => write(&text(), out),
        },
        _ => write(&text(), out),
    }
}

fn write_array(elements: &[Value], dimensions: &[Dimension], element: Oid, env: &dyn Env, out: &mut Vec<u8>) {
    out.push(b'[');
    if let [outer, inner @ ..] = dimensions
        && !inner.is_empty()
    {
        let slices = elements.chunks(elements.len() / outer.length as usize);
        separated(slices, out, |slice, out| write_array(slice, inner, element, env, out));
    } else {
        separated(elements, out, |value, out| write_value(value, element, env, out));
    }
    out.push(b']');
}
