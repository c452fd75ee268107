//! A statement as a request gives it, and the way it goes through a session.

use serde_json::value::RawValue;
use tarn_exec::Context;
use tarn_exec::session::{Binding, ResultColumn, Session};
use tarn_types::{Array, Result, TypeCatalog, bail, format_type, oid, push_array_element};

use super::format::Column;

/// As in PostgreSQL.
const MAX_PARAMETERS: usize = u16::MAX as usize;

pub struct Statement {
    sql: String,
    parameters: Vec<Option<Parameter>>,
}

/// Made from the request's own text, so that no number passes through a float.
struct Parameter {
    text: String,
    /// A JSON array means this SQL array, unless the parameter's type turns out to be JSON.
    array: Option<String>,
}

impl Statement {
    pub fn new(sql: String, parameters: &[Box<RawValue>]) -> Result<Self> {
        check_text(&sql)?;
        if parameters.len() > MAX_PARAMETERS {
            bail!(PROGRAM_LIMIT_EXCEEDED, "a statement has at most {MAX_PARAMETERS} parameters");
        }
        let parameter = |json: &RawValue| {
            let Some(text) = text_of(json)? else { return Ok(None) };
            Ok(Some(Parameter { text, array: array_of(json, Array::MAX_DIMENSIONS)? }))
        };
        Ok(Self { sql, parameters: parameters.iter().map(|json| parameter(json)).collect::<Result<_>>()? })
    }

    /// Leaves the statement in the unnamed portal, and returns its columns.
    pub fn bind(&self, session: &Session) -> Result<Vec<ResultColumn>> {
        session.parse("", &self.sql, &[]).map_err(|error| match error.message.contains("multiple commands") {
            true => error.hint("Send them as a batch of separate statements."),
            false => error,
        })?;
        let mut types = Vec::new();
        if self.parameters.iter().flatten().any(|parameter| parameter.array.is_some()) {
            session.describe_statement("", |inferred, _| types = inferred.to_vec())?;
            let cx = Context::new(session)?;
            types.iter_mut().for_each(|type_oid| *type_oid = cx.base_oid(*type_oid));
        }
        let text = |position: usize| {
            let Parameter { text, array } = self.parameters[position].as_ref()?;
            let is_json = matches!(types.get(position), Some(&(oid::JSON | oid::JSONB)));
            Some(array.as_ref().filter(|_| !is_json).unwrap_or(text).as_bytes())
        };
        let parameters = &(0..self.parameters.len()).map(text).collect::<Vec<_>>();
        session.bind(&Binding {
            portal: "",
            statement: "",
            parameter_formats: &[],
            parameters,
            result_formats: &[],
        })?;
        let mut columns = Vec::new();
        session.describe_portal("", |rows| columns.extend(rows.iter().flat_map(|(columns, _)| *columns).cloned()))?;
        Ok(columns)
    }
}

pub(super) fn check_text(sql: &str) -> Result<()> {
    if sql.contains('\0') {
        bail!(CHARACTER_NOT_IN_REPERTOIRE, "invalid byte sequence for encoding \"UTF8\": 0x00");
    }
    Ok(())
}

pub(super) fn with_type_names(columns: Vec<ResultColumn>, session: &Session) -> Result<Vec<Column>> {
    let named =
        |result: ResultColumn| Ok(Column { type_name: format_type(result.ty, &Context::new(session)?), result });
    columns.into_iter().map(named).collect()
}

/// A string's contents, `None` for null, and anything else as it was written.
fn text_of(json: &RawValue) -> Result<Option<String>> {
    match json.get() {
        "null" => Ok(None),
        string if string.starts_with('"') => match serde_json::from_str(string) {
            Ok(text) => Ok(Some(text)),
            Err(cause) => bail!(CHARACTER_NOT_IN_REPERTOIRE, "a parameter is not valid Unicode: {cause}"),
        },
        other => Ok(Some(other.to_owned())),
    }
}

fn array_of(json: &RawValue, dimensions_left: usize) -> Result<Option<String>> {
    if dimensions_left == 0 || !json.get().starts_with('[') {
        return Ok(None);
    }
    let mut literal = String::from("{");
    for element in serde_json::from_str::<Vec<&RawValue>>(json.get()).expect("it has been parsed once") {
        literal.push_str(if literal.len() > 1 { "," } else { "" });
        if let Some(inner) = array_of(element, dimensions_left - 1)? {
            literal.push_str(&inner);
        } else if let Some(text) = text_of(element)? {
            push_array_element(&text, &mut literal);
        } else {
            literal.push_str("NULL");
        }
    }
    Ok(Some(literal + "}"))
}
