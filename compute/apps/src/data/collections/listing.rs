//! Lists a collection's records: filtered, and either in some order by pages or ranked by a search.
//!
//! A cursor holds the last record's sort keys, so a page costs the same however far in it is, and writes between pages
//! make no record repeat or go missing.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use tarn_http::{ApiError, Describe, Operation, Query, page_size};
use tarn_types::{Result, output_string, quote_identifier, quote_literal};

use super::shape::Shape;
use crate::request::{Asker, Document, Names, Reply, refusal};
use crate::sql::{Parameter, Sql};

const MAX_TERMS: usize = 32;

#[derive(Clone, Default)]
pub(crate) struct Wanted {
    /// Each field with its `operator.value`.
    filters: Vec<(String, String)>,
    order: Option<String>,
    after: Option<String>,
    search: Option<String>,
    limit: usize,
}

impl<S: Send + Sync> FromRequestParts<S> for Wanted {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Reply<Self> {
        let Query::<Vec<(String, String)>>(pairs) = Query::from_request_parts(parts, state).await?;
        let (mut wanted, mut limit) = (Self::default(), None);
        for (name, value) in pairs {
            match name.as_str() {
                "database" => {}
                "order" => wanted.order = Some(value),
                "after" => wanted.after = Some(value),
                "search" => wanted.search = Some(value),
                "limit" => limit = Some(value.parse().unwrap_or(0)),
                field => wanted.filters.push((field.strip_prefix("where.").unwrap_or(field).to_owned(), value)),
            }
        }
        if wanted.search.is_some() && (wanted.order.is_some() || wanted.after.is_some()) {
            return Err(ApiError::invalid("a search has its own order, and one page"));
        } else if wanted.filters.len() + wanted.order.iter().flat_map(|order| order.split(',')).count() > MAX_TERMS {
            return Err(ApiError::invalid(format!("a list has at most {MAX_TERMS} filters and sort keys")));
        }
        Ok(Self { limit: page_size(limit)?, ..wanted })
    }
}

impl Describe for Wanted {
    fn describe(operation: &mut Operation) {
        let operators = "`eq`, `neq`, `gt`, `gte`, `lt`, `lte`, `like`, `ilike`, `in` or `is`";
        let filter = format!("For any field, also without `where.`: `operator.value`, with {operators}.");
        operation.query_parameter("where.FIELD", &filter);
        operation.query_parameter("order", "Fields with commas between them, each perhaps followed by `.desc`.");
        operation.query_parameter("limit", "The default is 100, and the most is 1,000.");
        operation.query_parameter("after", "The `next` of the page before.");
        operation
            .query_parameter("search", "Ranks the records by the meaning, or the words, of the fields marked `embed`.");
    }
}

pub(crate) async fn list(asker: Asker, Names(name): Names<String>, wanted: Wanted) -> Reply<Document> {
    let mut meaning = None;
    if let Some((text, embedder)) = wanted.search.as_ref().zip(asker.shared.embedder.as_ref()) {
        let name = name.clone();
        let model = asker.transact(move |sql| Ok(Shape::named(sql, &name)?.declared.and_then(|it| it.model))).await?;
        if model.as_deref() == Some(embedder.model()) {
            meaning = embedder.embed_query(text).await.map_err(refusal)?;
        }
    }
    asker.transact(move |sql| Select::new(&Shape::named(sql, &name)?).run(sql, &wanted, meaning)).await
}

struct Select<'a> {
    shape: &'a Shape,
    conditions: Vec<String>,
    parameters: Vec<Parameter>,
}

struct SortKey {
    expr: String,
    is_descending: bool,
    may_be_null: bool,
}

impl<'a> Select<'a> {
    fn new(shape: &'a Shape) -> Self {
        Self { shape, conditions: vec!["true".to_owned()], parameters: Vec::new() }
    }

    fn bind(&mut self, value: impl Into<Parameter>) -> String {
        self.parameters.push(value.into());
        format!("${}", self.parameters.len())
    }

    /// `meaning` is the search's embedding.
    fn run(mut self, sql: &Sql, wanted: &Wanted, meaning: Option<String>) -> Result<Document> {
        wanted.filters.iter().try_for_each(|(field, filter)| self.filter(field, filter))?;
        let (shape, limit) = (self.shape, wanted.limit);
        if let Some(text) = &wanted.search {
            let ranking = self.rank(text, meaning)?;
            let select = self.text("", &ranking, limit);
            return Ok(Document::page(&shape.records(sql, &select, &self.parameters)?, None));
        }
        let keys = self.sort_keys(wanted.order.as_deref())?;
        wanted.after.iter().try_for_each(|cursor| self.resume(&keys, &wanted.order, cursor))?;
        let extra: String = keys.iter().map(|key| format!(", {}", key.expr)).collect();
        let order = keys.iter().map(|key| format!("{} {}", key.expr, if key.is_descending { "DESC" } else { "ASC" }));
        let mut table =
            sql.query(&self.text(&extra, &order.collect::<Vec<_>>().join(", "), limit + 1), &self.parameters)?;
        let (has_more, cx) = (table.rows.len() > limit, sql.context()?);
        table.rows.truncate(limit);
        let next = table.rows.last().filter(|_| has_more).map(|last| {
            let values = last.iter().zip(&table.columns).skip(last.len() - keys.len());
            let texts =
                values.map(|(value, column)| value.non_null().map(|value| output_string(value, column.ty.oid, &cx)));
            BASE64.encode(serde_json::json!([wanted.order, texts.collect::<Vec<_>>()]).to_string())
        });
        Ok(Document::page(&shape.as_records(sql, &table)?, next))
    }

    fn text(&self, extra: &str, order: &str, limit: usize) -> String {
        let (outputs, table, conditions) = (self.shape.outputs(), &self.shape.name, self.conditions.join(" AND "));
        format!("SELECT {outputs}{extra} FROM {table} t WHERE {conditions} ORDER BY {order} LIMIT {limit}")
    }

    /// Tells too whether it is a member of `data`.
    fn field(&self, name: &str) -> Result<(String, bool)> {
        if name.contains('\0') || !self.shape.is_schemaless() || self.shape.is_servers(name) {
            return Ok((format!("t.{}", quote_identifier(&self.shape.column(name)?.name)), false));
        }
        Ok((format!("nullif(t.data -> {}, 'null')", quote_literal(name)), true))
    }

    fn filter(&mut self, name: &str, filter: &str) -> Result<()> {
        let (field, is_json) = self.field(name)?;
        let as_text = if is_json { format!("({field} #>> '{{}}')") } else { field.clone() };
        let condition = match filter.split_once('.').unwrap_or_default() {
            ("is", "null") => format!("{field} IS NULL"),
            ("is", "not_null") => format!("{field} IS NOT NULL"),
            (operator @ ("like" | "ilike"), pattern) => format!("{as_text}::text {operator} {}", self.bind(pattern)),
            ("in", list) if let Some(items) = list.strip_prefix('(').and_then(|list| list.strip_suffix(')')) => {
                format!("{as_text} = ANY ({})", self.bind(format!("{{{items}}}")))
            }
            (name, value) => {
                let known = [("eq", "="), ("neq", "<>"), ("gt", ">"), ("gte", ">="), ("lt", "<"), ("lte", "<=")];
                let Some((_, operator)) = known.iter().find(|known| known.0 == name) else {
                    return Err(err!(INVALID_PARAMETER_VALUE, "\"{filter}\" is not a filter")
                        .hint("Write eq, neq, gt, gte, lt, lte, like or ilike, a dot and a value; or in.(a,b), is.null or is.not_null."));
                };
                if is_json {
                    self.compare_json(&field, operator, value)
                } else {
                    format!("{field} {operator} {}", self.bind(value))
                }
            }
        };
        self.conditions.push(condition);
        Ok(())
    }

    /// A value that is not JSON is a string. Values of different kinds are unequal, and have no order.
    fn compare_json(&mut self, field: &str, operator: &str, value: &str) -> String {
        let is_json = serde_json::from_str::<serde::de::IgnoredAny>(value).is_ok();
        let value = self.bind(if is_json { value.to_owned() } else { serde_json::Value::from(value).to_string() });
        let is_alike =
            if operator == "<>" { "true".to_owned() } else { format!("jsonb_typeof({field}) = jsonb_typeof({value})") };
        format!("{field} {operator} {value}::jsonb AND {is_alike}")
    }

    fn rank(&mut self, text: &str, meaning: Option<String>) -> Result<String> {
        if self.shape.declared.as_ref().is_none_or(|declared| declared.embed.is_empty()) {
            bail!(INVALID_PARAMETER_VALUE, "collection \"{}\" has no field marked embed", self.shape.table.name);
        }
        if let Some(vector) = meaning {
            self.conditions.push("t._embedding IS NOT NULL".to_owned());
            return Ok(format!("t._embedding <=> {}", self.bind(vector)));
        }
        let query = format!("websearch_to_tsquery('english', {})", self.bind(text));
        self.conditions.push(format!("t._words @@ {query}"));
        Ok(format!("ts_rank(t._words, {query}) DESC"))
    }

    /// The primary key comes last, so that no two records tie.
    fn sort_keys(&self, order: Option<&str>) -> Result<Vec<SortKey>> {
        let mut keys = Vec::<SortKey>::new();
        for term in order.iter().flat_map(|order| order.split(',')) {
            let (name, is_descending) =
                term.strip_suffix(".desc").map_or((term.trim_end_matches(".asc"), false), |it| (it, true));
            let (expr, is_json) = self.field(name)?;
            keys.push(SortKey { expr, is_descending, may_be_null: is_json || !self.shape.column(name)?.not_null });
        }
        for column in self.shape.key() {
            let expr = self.field(&column.name)?.0;
            if keys.iter().all(|key| key.expr != expr) {
                keys.push(SortKey { expr, is_descending: false, may_be_null: false });
            }
        }
        Ok(keys)
    }

    /// NULL sorts as the greatest value.
    fn resume(&mut self, keys: &[SortKey], order: &Option<String>, cursor: &str) -> Result<()> {
        let read = BASE64.decode(cursor).ok().and_then(|json| serde_json::from_slice(&json).ok());
        let read: Option<(Option<String>, Vec<Option<String>>)> = read;
        let Some((_, values)) = read.filter(|(its_order, values)| its_order == order && values.len() == keys.len())
        else {
            bail!(INVALID_PARAMETER_VALUE, "that is not a cursor of a list in this order");
        };
        let mut later = "false".to_owned();
        for (SortKey { expr, is_descending, may_be_null }, value) in keys.iter().zip(values).rev() {
            // The first half of each is a range that an index can serve.
            later = match (value.map(|value| self.bind(value)), is_descending) {
                (None, false) => format!("{expr} IS NULL AND {later}"),
                (None, true) => format!("({expr} IS NOT NULL OR {later})"),
                (Some(value), true) => format!("{expr} <= {value} AND ({expr} < {value} OR {later})"),
                (Some(value), false) if *may_be_null => {
                    format!("({expr} IS NULL OR {expr} > {value} OR {expr} = {value} AND {later})")
                }
                (Some(value), false) => format!("{expr} >= {value} AND ({expr} > {value} OR {later})"),
            };
        }
        self.conditions.push(later);
        Ok(())
    }
}
