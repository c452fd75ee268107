//! `/v1/collections`: the rows of any table with a primary key, as JSON records.

mod declare;
mod embed;
mod listing;
mod shape;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::value::RawValue;
use tarn_http::{Body, NoContent};
use tarn_types::{Result, quote_identifier};

pub(crate) use self::declare::apply;
pub use self::embed::EmbeddingSettings;
pub(crate) use self::embed::{Embedder, Embedding};
pub(crate) use self::listing::list;
use self::shape::Shape;
use crate::request::{Asker, Document, MAX_BODY_BYTES, Names, Reply};
use crate::sql::{Parameter, Sql, missing};

const MAX_RECORDS: usize = 10_000;

/// A record, or to create several at once a list of them.
#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub(crate) struct Records(#[schemars(with = "serde_json::Value")] Box<RawValue>);

pub(crate) async fn manifest(asker: Asker) -> Reply<Document> {
    let describing = asker.transact(|sql| {
        let readable = "SELECT c.oid, CASE WHEN pg_table_is_visible(c.oid) THEN '' ELSE n.nspname || '.' END || c.relname \
            FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace \
            WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition AND has_table_privilege(c.oid, 'SELECT') \
            AND has_schema_privilege(n.oid, 'USAGE') \
            AND n.nspname NOT IN ('pg_catalog', 'information_schema', 'tarn', 'cron', 'kv', 'blobs') ORDER BY 2";
        let mut described = Vec::new();
        for row in sql.rows(readable, &[])? {
            let table = sql.context()?.catalog.find_relation(row[0].as_oid()).cloned();
            if let Some(table) = table.filter(|table| table.primary_key().is_some()) {
                described.push(Shape::of(sql, table)?.describe(sql, row[1].as_str())?);
            }
        }
        Ok(serde_json::json!({ "collections": described }).to_string())
    });
    describing.await.map(Document)
}

pub(crate) async fn get(asker: Asker, Names((name, id)): Names<(String, String)>) -> Reply<Document> {
    let getting = asker.transact(move |sql| {
        let shape = Shape::named(sql, &name)?;
        let (condition, parameters) = shape.identify(&id)?;
        one(shape.records(
            sql,
            &format!("SELECT {} FROM {} t WHERE {condition}", shape.outputs(), shape.name),
            &parameters,
        )?)
    });
    getting.await.map(Document)
}

pub(crate) async fn create(
    asker: Asker,
    Names(name): Names<String>,
    Body(Records(body)): Body<Records, MAX_BODY_BYTES>,
) -> Reply<Document<201>> {
    let creating = asker.transact(move |sql| {
        let shape = Shape::named(sql, &name)?;
        let Ok(several) = serde_json::from_str::<Vec<&RawValue>>(body.get()) else { return insert(sql, &shape, &body) };
        if several.len() > MAX_RECORDS {
            bail!(PROGRAM_LIMIT_EXCEEDED, "a request creates at most {MAX_RECORDS} records");
        }
        let created = several.into_iter().map(|record| insert(sql, &shape, record));
        Ok(format!("[{}]", created.collect::<Result<Vec<_>>>()?.join(",")))
    });
    creating.await.map(Document)
}

fn insert(sql: &Sql, shape: &Shape, record: &RawValue) -> Result<String> {
    let (source, parameters) = match given(sql, shape, record, 1)? {
        Some(Given { columns, source }) => (format!("({columns}) {source}"), vec![record.get().into()]),
        None => ("DEFAULT VALUES".to_owned(), Vec::new()),
    };
    let insert = format!("INSERT INTO {} AS t {source} RETURNING {}", shape.name, shape.outputs());
    shape
        .records(sql, &insert, &parameters)?
        .pop()
        .ok_or_else(|| err!(TRIGGERED_ACTION_EXCEPTION, "a trigger skipped the record"))
}

pub(crate) async fn patch(
    asker: Asker,
    Names((name, id)): Names<(String, String)>,
    Body(Records(record)): Body<Records, MAX_BODY_BYTES>,
) -> Reply<Document> {
    let patching = asker.transact(move |sql| {
        let shape = Shape::named(sql, &name)?;
        let (condition, mut parameters) = shape.identify(&id)?;
        let number = parameters.len() + 1;
        let assignment = match given(sql, &shape, &record, number)? {
            None => bail!(INVALID_PARAMETER_VALUE, "the patch has no field"),
            Some(_) if shape.is_schemaless() => format!("data = t.data || ${number}::jsonb"),
            Some(Given { columns, source }) => format!("({columns}) = ({source})"),
        };
        parameters.push(Parameter::from(record.get()));
        let update =
            format!("UPDATE {} t SET {assignment} WHERE {condition} RETURNING {}", shape.name, shape.outputs());
        one(shape.records(sql, &update, &parameters)?)
    });
    patching.await.map(Document)
}

pub(crate) async fn delete(asker: Asker, Names((name, id)): Names<(String, String)>) -> Reply<NoContent> {
    let deleting = asker.transact(move |sql| {
        let shape = Shape::named(sql, &name)?;
        let (condition, parameters) = shape.identify(&id)?;
        sql.rows(&format!("DELETE FROM {} t WHERE {condition}", shape.name), &parameters)
    });
    deleting.await.map(|_| NoContent)
}

fn one(mut records: Vec<String>) -> Result<String> {
    records.pop().ok_or_else(|| missing("the record"))
}

/// Some columns, and a query for their values.
struct Given {
    columns: String,
    source: String,
}

/// The record will be the parameter of this number. `None` if it has no field.
fn given(sql: &Sql, shape: &Shape, record: &RawValue, number: usize) -> Result<Option<Given>> {
    let fields: serde_json::Result<std::collections::BTreeMap<String, &RawValue>> = serde_json::from_str(record.get());
    let fields = fields.map_err(|_| err!(INVALID_PARAMETER_VALUE, "a record is a JSON object"))?;
    if let Some(owned) = fields.keys().find(|field| shape.is_servers(field)) {
        bail!(GENERATED_ALWAYS, "the server sets field \"{owned}\"");
    } else if fields.is_empty() {
        return Ok(None);
    } else if shape.is_schemaless() {
        return Ok(Some(Given { columns: "data".to_owned(), source: format!("SELECT ${number}::jsonb") }));
    }
    let (cx, mut names, mut types) = (sql.context()?, Vec::new(), Vec::new());
    for field in fields.keys() {
        let (name, column) = (quote_identifier(field), shape.column(field)?);
        types.push(format!("{name} {}", tarn_sql::deparse::type_name(&cx, column.ty, true)));
        names.push(name);
    }
    let source = format!("SELECT * FROM json_to_record(${number}) AS given ({})", types.join(", "));
    Ok(Some(Given { columns: names.join(", "), source }))
}
