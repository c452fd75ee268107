//! `POST /v1/collections/_meta`: compares the declared collections with a declaration, and makes them as it says.

use std::collections::BTreeMap;

use axum::Json;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tarn_http::{ApiError, Body};
use tarn_sql::catalog::{Column, ConstraintKind};
use tarn_types::{Oid, Result, oid, quote_identifier, quote_literal};

use super::shape::{SERVERS_FIELDS, Shape};
use crate::request::{Asker, Reply, check_name};
use crate::sql::{Sql, array, parameters};

const MAX_DECLARATION_BYTES: usize = 1 << 20;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Declaration {
    /// All of them, by name. One that has been declared before and is not here is dropped.
    collections: BTreeMap<String, Collection>,
    /// Only tells what would change.
    #[serde(default)]
    dry_run: bool,
    /// Without it, nothing changes if any step could lose data.
    #[serde(default)]
    allow_drop: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Collection {
    #[serde(default)]
    mode: CollectionMode,
    /// A schemaless collection lists only those to embed.
    #[serde(default)]
    fields: BTreeMap<String, Field>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum CollectionMode {
    #[default]
    Strict,
    Schemaless,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Field {
    #[serde(rename = "type")]
    ty: FieldType,
    required: bool,
    unique: bool,
    /// Search looks in it.
    embed: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum FieldType {
    #[default]
    Text,
    Integer,
    Number,
    Boolean,
    Date,
    Timestamp,
    Uuid,
    Json,
}

impl FieldType {
    fn in_sql(self) -> (&'static str, Oid) {
        match self {
            Self::Text => ("text", oid::TEXT),
            Self::Integer => ("bigint", oid::INT8),
            Self::Number => ("numeric", oid::NUMERIC),
            Self::Boolean => ("boolean", oid::BOOL),
            Self::Date => ("date", oid::DATE),
            Self::Timestamp => ("timestamptz", oid::TIMESTAMPTZ),
            Self::Uuid => ("uuid", oid::UUID),
            Self::Json => ("jsonb", oid::JSONB),
        }
    }
}

#[derive(Default, Serialize, JsonSchema)]
pub(crate) struct Plan {
    steps: Vec<Step>,
}

#[derive(Serialize, JsonSchema)]
struct Step {
    collection: String,
    change: String,
    /// It may lose data, or a rule about it.
    drops: bool,
    #[serde(skip)]
    statements: String,
}

pub(crate) async fn apply(asker: Asker, Body(wanted): Body<Declaration, MAX_DECLARATION_BYTES>) -> Reply<Json<Plan>> {
    wanted.collections.iter().try_for_each(|(name, collection)| collection.check(name))?;
    let applying = asker.transact(move |sql| {
        sql.rows("SELECT pg_advisory_xact_lock(hashtextextended('tarn.collection', 0))", &[])?;
        let steps = plan(sql, &wanted)?;
        if wanted.dry_run || steps.is_empty() {
            return Ok(Plan { steps });
        }
        if let Some(Step { collection, change, .. }) = steps.iter().find(|step| step.drops && !wanted.allow_drop) {
            return Err(err!(
                OBJECT_NOT_IN_PREREQUISITE_STATE,
                "nothing was changed, as \"{collection}\" would {change}"
            )
            .hint("Allow that with --allow-drop, or \"allow_drop\": true."));
        }
        sql.install_extension()?;
        for step in &steps {
            sql.script(&step.statements).map_err(|mut error| {
                (error.message, error.position) =
                    (format!("\"{}\" cannot {}: {}", step.collection, step.change, error.message), None);
                error
            })?;
        }
        Ok(Plan { steps })
    });
    applying.await.map(Json)
}

fn plan(sql: &Sql, wanted: &Declaration) -> Result<Vec<Step>> {
    let own = "SELECT relation FROM tarn.collection JOIN pg_catalog.pg_class c ON c.oid = relation \
        WHERE pg_has_role(c.relowner, 'USAGE') AND pg_table_is_visible(c.oid)";
    let (mut existing, mut steps) = (BTreeMap::new(), Vec::new());
    for row in if sql.has_extension("tarn")? { sql.rows(own, &[])? } else { Vec::new() } {
        let shape = Shape::of(sql, sql.context()?.catalog.relation(row[0].as_oid())?.clone())?;
        existing.insert(shape.table.name.to_string(), shape);
    }
    for (name, collection) in &wanted.collections {
        let shape = existing.remove(name);
        let table = shape.as_ref().map_or_else(|| quote_identifier(name).into_owned(), |shape| shape.name.clone());
        Planner { name, table, steps: &mut steps }.collection(sql, shape.as_ref(), collection)?;
    }
    for (collection, Shape { name, table, .. }) in existing {
        let statements = format!("DELETE FROM tarn.collection WHERE relation = {}::oid; DROP TABLE {name}", table.oid);
        steps.push(Step { collection, change: "be dropped with all its records".to_owned(), drops: true, statements });
    }
    Ok(steps)
}

impl Collection {
    fn check(&self, name: &str) -> Reply<()> {
        let check = |name: &str| match name.starts_with('_') || name.contains('\0') {
            true => Err(ApiError::invalid(format!("the name {name:?} is reserved"))),
            false => check_name(name),
        };
        check(name)?;
        for (field_name, field) in &self.fields {
            check(field_name)?;
            let obstacle = match self.mode {
                _ if SERVERS_FIELDS.contains(&field_name.as_str()) => "is set by the server, and is not declared",
                _ if field.embed && field.ty != FieldType::Text => "is not text, so it cannot be embedded",
                CollectionMode::Schemaless if !field.embed || field.required || field.unique => {
                    "can only be marked embed, as the collection is schemaless"
                }
                _ => continue,
            };
            return Err(ApiError::invalid(format!("field \"{field_name}\" of \"{name}\" {obstacle}")));
        }
        Ok(())
    }
}

struct Planner<'a> {
    name: &'a str,
    table: String,
    steps: &'a mut Vec<Step>,
}

impl Planner<'_> {
    fn step(&mut self, change: impl Into<String>, statements: String) -> &mut Step {
        self.steps.push(Step { collection: self.name.to_owned(), change: change.into(), drops: false, statements });
        self.steps.last_mut().expect("it was just added")
    }

    fn alter(&mut self, change: String, action: String) -> &mut Step {
        self.step(change, format!("ALTER TABLE {} {action}", self.table))
    }

    fn record(&self, assignments: &str) -> String {
        format!(
            "UPDATE tarn.collection SET owner = current_user, {assignments} WHERE relation = {}::regclass",
            quote_literal(&self.table)
        )
    }

    fn collection(&mut self, sql: &Sql, old: Option<&Shape>, new: &Collection) -> Result<()> {
        let (table, is_schemaless) = (self.table.clone(), new.mode == CollectionMode::Schemaless);
        let embed: Vec<String> =
            new.fields.iter().filter(|(_, field)| field.embed).map(|(name, _)| name.clone()).collect();
        let old_embed = old.and_then(|old| old.declared.as_ref()).map_or(&[][..], |declared| &declared.embed);
        let converts = old.is_some_and(|old| old.is_schemaless() != is_schemaless);
        let renews_search = converts || old_embed != embed;
        if renews_search && !old_embed.is_empty() {
            let drops = ["_embedding", "_embedded", "_digest", "_words"]
                .map(|column| format!("DROP COLUMN IF EXISTS {column}"));
            let record = self.record("embed = '{}', model = NULL");
            self.step("stop its present search", format!("ALTER TABLE {table} {}; {record}", drops.join(", ")));
        }
        match old {
            None => self.create(sql, is_schemaless)?,
            Some(old) if converts && is_schemaless => self.loosen(old),
            Some(_) if converts => self.tighten(sql, new)?,
            Some(_) => {}
        }
        if !is_schemaless {
            let old = old.filter(|_| !converts);
            for (name, field) in &new.fields {
                let column = old.and_then(|old| Some((old, old.column(name).ok()?)));
                if column.is_none() && !converts {
                    self.alter(
                        format!("get field \"{name}\""),
                        format!("ADD {} {}", quote_identifier(name), field.ty.in_sql().0),
                    );
                }
                self.field(name, field, column);
            }
            for name in old.iter().flat_map(|old| fields_of(old)).filter(|name| !new.fields.contains_key(*name)) {
                self.alter(format!("lose field \"{name}\""), format!("DROP {}", quote_identifier(name))).drops = true;
            }
        }
        if renews_search && !embed.is_empty() {
            let (text, record) = (
                searched_text(&embed, is_schemaless),
                self.record(&format!("embed = {}", quote_literal(&array(&embed)))),
            );
            let words = format!("ADD _words tsvector GENERATED ALWAYS AS (to_tsvector('english', {text})) STORED");
            let digest = format!("ADD _digest text GENERATED ALWAYS AS (md5({text})) STORED");
            let statements =
                format!("ALTER TABLE {table} {words}, {digest}; CREATE INDEX ON {table} USING gin (_words); {record}");
            self.step(format!("be searched by {}", embed.join(" and ")), statements);
        }
        Ok(())
    }

    fn create(&mut self, sql: &Sql, is_schemaless: bool) -> Result<()> {
        let (table, data) = (&self.table, if is_schemaless { ", data jsonb NOT NULL DEFAULT '{}'" } else { "" });
        if !sql.value("SELECT to_regclass($1)", parameters![table])?.is_null() {
            bail!(DUPLICATE_TABLE, "\"{}\" exists, and is not a collection that this role has declared", self.name);
        }
        let statements = format!(
            "CREATE TABLE {table} (id uuid PRIMARY KEY DEFAULT uuidv7(), created timestamptz NOT NULL DEFAULT now(){data}); \
             INSERT INTO tarn.collection (relation, schemaless, embed) VALUES ({}::regclass, {is_schemaless}, '{{}}')",
            quote_literal(table)
        );
        self.step("be created", statements);
        Ok(())
    }

    fn loosen(&mut self, old: &Shape) {
        let (table, record) = (&self.table, self.record("schemaless = true"));
        let drops: String =
            fields_of(old).map(|name| format!("ALTER TABLE {table} DROP {}; ", quote_identifier(name))).collect();
        let statements = format!(
            "SET LOCAL row_security = off; ALTER TABLE {table} ADD _data jsonb NOT NULL DEFAULT '{{}}'; \
             UPDATE {table} AS _record SET _data = to_jsonb(_record) - ARRAY['id', 'created', '_data']; \
             {drops}ALTER TABLE {table} RENAME _data TO data; {record}"
        );
        self.step("become schemaless", statements);
    }

    fn tighten(&mut self, sql: &Sql, new: &Collection) -> Result<()> {
        let (table, record) = (self.table.clone(), self.record("schemaless = false"));
        // No field may arrive, or be hidden, between this look and the conversion.
        sql.script(&format!("LOCK {table} IN SHARE MODE; SET LOCAL row_security = off"))?;
        let strays = format!(
            "SELECT DISTINCT key FROM {table}, jsonb_each(data) WHERE value <> 'null' AND key <> ALL ($1) ORDER BY 1 LIMIT 100"
        );
        for stray in sql.rows(&strays, parameters![array(new.fields.keys())])? {
            self.step(format!("lose field \"{}\"", stray[0].as_str()), String::new()).drops = true;
        }
        let (mut additions, mut assignments) = (String::new(), "_data = _data".to_owned());
        for (name, field) in &new.fields {
            let (column, ty, member) = (quote_identifier(name), field.ty.in_sql().0, quote_literal(name));
            let arrow = if field.ty == FieldType::Json { "->" } else { "->>" };
            additions += &format!("ALTER TABLE {table} ADD {column} {ty}; ");
            assignments += &format!(", {column} = (_data {arrow} {member})::{ty}");
        }
        let statements = format!(
            "ALTER TABLE {table} RENAME data TO _data; {additions}UPDATE {table} SET {assignments}; \
             ALTER TABLE {table} DROP _data; {record}"
        );
        self.step("become strict", statements);
        Ok(())
    }

    fn field(&mut self, name: &str, field: &Field, old: Option<(&Shape, &Column)>) {
        let (column, (ty, type_oid)) = (quote_identifier(name), field.ty.in_sql());
        if old.is_some_and(|(_, old)| old.ty.oid != type_oid) {
            let cast =
                if field.ty == FieldType::Json { format!("to_jsonb({column})") } else { format!("{column}::{ty}") };
            self.alter(format!("convert field \"{name}\" to {ty}"), format!("ALTER {column} TYPE {ty} USING {cast}"))
                .drops = true;
        }
        match (old.is_some_and(|(_, old)| old.not_null), field.required) {
            (false, true) => {
                _ = self.alter(format!("require field \"{name}\""), format!("ALTER {column} SET NOT NULL"))
            }
            (true, false) => {
                _ = self.alter(format!("let field \"{name}\" be absent"), format!("ALTER {column} DROP NOT NULL"))
            }
            _ => {}
        }
        let uniqueness = old.and_then(|(shape, old)| {
            let is_own =
                |index| shape.table.index(index).and_then(|index| index.attributes()) == Some(vec![old.attribute]);
            shape.table.constraints.iter().find(|it| matches!(it.kind, ConstraintKind::Unique(index) if is_own(index)))
        });
        match (uniqueness, field.unique) {
            (None, true) => _ = self.alter(format!("keep field \"{name}\" unique"), format!("ADD UNIQUE ({column})")),
            (Some(constraint), false) => {
                let action = format!("DROP CONSTRAINT {}", quote_identifier(&constraint.name));
                self.alter(format!("stop keeping field \"{name}\" unique"), action).drops = true;
            }
            _ => {}
        }
    }
}

fn fields_of(shape: &Shape) -> impl Iterator<Item = &str> {
    shape.columns().map(|column| &*column.name).filter(|name| !shape.is_servers(name))
}

/// An expression for the text that is embedded and searched.
pub(super) fn searched_text(fields: &[String], is_schemaless: bool) -> String {
    let text = |field: &String| match is_schemaless {
        true => format!("coalesce(data ->> {}, '')", quote_literal(field)),
        false => format!("coalesce({}, '')", quote_identifier(field)),
    };
    fields.iter().map(text).collect::<Vec<_>>().join(" || chr(10) || ")
}
