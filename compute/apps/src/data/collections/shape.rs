//! How a table's columns make a record.
//!
//! A declared collection has `id` and `created`, then its fields or, if it is schemaless, a column `data` that holds them.
//! Its columns that begin with `_` serve search, and are no part of a record.

use std::sync::Arc;

use serde_json::json;
use serde_json::value::RawValue;
use tarn_sql::catalog::{Column, Relation};
use tarn_types::{Result, Value, format_type, output_string, quote_identifier};

use crate::sql::{Parameter, Sql, Table, object, parameters};

pub(super) const SERVERS_FIELDS: [&str; 2] = ["id", "created"];

pub(super) struct Shape {
    pub table: Arc<Relation>,
    /// For SQL.
    pub name: String,
    pub declared: Option<Declared>,
}

pub(super) struct Declared {
    pub is_schemaless: bool,
    pub embed: Vec<String>,
    pub model: Option<String>,
}

impl Shape {
    pub fn named(sql: &Sql, name: &str) -> Result<Self> {
        Self::of(sql, sql.relation(name)?)
    }

    pub fn of(sql: &Sql, table: Arc<Relation>) -> Result<Self> {
        if table.primary_key().is_none() {
            bail!(WRONG_OBJECT_TYPE, "\"{}\" has no primary key, so it is no collection", table.name);
        }
        let select = "SELECT schemaless, embed, model FROM tarn.collection WHERE relation = $1::oid";
        let row = if sql.has_extension("tarn")? { sql.row(select, parameters![table.oid])? } else { None };
        let declared = row.map(|row| Declared {
            is_schemaless: row[0].is_true(),
            embed: row[1]
                .as_array()
                .elements
                .iter()
                .filter_map(Value::non_null)
                .map(|it| it.as_str().to_owned())
                .collect(),
            model: row[2].non_null().map(|model| model.as_str().to_owned()),
        });
        Ok(Self { name: sql.name_of(&table)?, table, declared })
    }

    pub fn is_schemaless(&self) -> bool {
        self.declared.as_ref().is_some_and(|declared| declared.is_schemaless)
    }

    pub fn is_servers(&self, field: &str) -> bool {
        self.declared.is_some() && SERVERS_FIELDS.contains(&field)
    }

    /// Those that are fields.
    pub fn columns(&self) -> impl Iterator<Item = &Column> {
        self.table.live_columns().filter(|column| match &self.declared {
            Some(Declared { is_schemaless: true, .. }) => self.is_servers(&column.name),
            Some(_) => !column.name.starts_with('_'),
            None => true,
        })
    }

    pub fn column(&self, field: &str) -> Result<&Column> {
        let column = self.columns().find(|column| column.name == field);
        column.ok_or_else(|| err!(UNDEFINED_COLUMN, "collection \"{}\" has no field \"{field}\"", self.table.name))
    }

    pub fn key(&self) -> impl Iterator<Item = &Column> {
        let attributes = self.table.primary_key().and_then(|(_, index)| index.attributes()).unwrap_or_default();
        attributes.into_iter().map(|attribute| self.table.column(attribute))
    }

    /// A select list over the table as `t`.
    pub fn outputs(&self) -> String {
        let names = self.columns().map(|column| &*column.name).chain(self.is_schemaless().then_some("data"));
        names.map(|name| format!("t.{}", quote_identifier(name))).collect::<Vec<_>>().join(", ")
    }

    pub fn records(&self, sql: &Sql, statement: &str, parameters: &[Parameter]) -> Result<Vec<String>> {
        self.as_records(sql, &sql.query(statement, parameters)?)
    }

    /// The result's columns begin with the outputs.
    pub fn as_records(&self, sql: &Sql, Table { columns, rows }: &Table) -> Result<Vec<String>> {
        let (cx, count) = (sql.context()?, self.columns().count());
        let record = |row: &Vec<Value>| {
            let record = object(&cx, columns.iter().zip(row).take(count))?;
            let data = self.is_schemaless().then(|| row[count].non_null()).flatten();
            let data = data.map(|data| output_string(data, columns[count].ty.oid, &cx));
            Ok(match data.as_deref().and_then(|data| data.strip_prefix('{')).filter(|fields| *fields != "}") {
                Some(fields) => format!("{},{fields}", &record[..record.len() - 1]),
                None => record,
            })
        };
        rows.iter().map(record).collect()
    }

    /// A condition on `t`, with its parameters. A key of several columns is a JSON array.
    pub fn identify(&self, id: &str) -> Result<(String, Vec<Parameter>)> {
        let terms =
            self.key().zip(1..).map(|(column, number)| format!("t.{} = ${number}", quote_identifier(&column.name)));
        let terms: Vec<_> = terms.collect();
        if terms.len() == 1 {
            return Ok((terms.concat(), vec![id.into()]));
        }
        let parts = serde_json::from_str::<Vec<&RawValue>>(id).ok().filter(|parts| parts.len() == terms.len());
        let parts = parts
            .ok_or_else(|| err!(INVALID_PARAMETER_VALUE, "an id here is a JSON array of {} values", terms.len()))?;
        let text = |part: &RawValue| serde_json::from_str(part.get()).unwrap_or_else(|_| part.get().to_owned());
        Ok((terms.join(" AND "), parts.into_iter().map(|part| Parameter::Text(text(part))).collect()))
    }

    pub fn describe(&self, sql: &Sql, name: &str) -> Result<serde_json::Value> {
        let (cx, embed) = (sql.context()?, self.declared.as_ref().map_or(&[][..], |declared| &declared.embed));
        let fields = self.columns().map(|column| {
            let is_computed = column.generated.is_some() || column.identity.is_some_and(|identity| identity.always);
            json!({
                "name": column.name,
                "type": format_type(column.ty, &cx),
                "required": column.not_null && column.default.is_none() && column.identity.is_none(),
                "read_only": is_computed || self.is_servers(&column.name),
            })
        });
        Ok(json!({
            "name": name,
            "declared": self.declared.is_some(),
            "mode": if self.is_schemaless() { "schemaless" } else { "strict" },
            "key": self.key().map(|column| &column.name).collect::<Vec<_>>(),
            "fields": fields.collect::<Vec<_>>(),
            "embed": embed,
        }))
    }
}
