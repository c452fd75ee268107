//! `tarn tenant usage`.

use anyhow::{Context, Result};
use clap::Args;
use serde_json::Value;
use url::Url;

use crate::api::Api;

const FIELDS: &[&str] = &[
    "compute_seconds",
    "statements",
    "rows_read",
    "rows_returned",
    "rows_written",
    "bucket_requests",
    "stored_bytes",
    "stored_byte_hours",
];

#[derive(Args)]
pub struct Options {
    name: Option<String>,
    /// Only this database's.
    #[arg(long, short)]
    database: Option<String>,
    /// In UTC [default: day]
    #[arg(long, value_parser = ["hour", "day", "month"])]
    period: Option<String>,
    /// Such as 2030-01-01T00:00:00Z [default: the last 24 hours, this month's days, or the last 12 months]
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// [default: now]
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
    /// Every tenant's total for one month.
    #[arg(long, conflicts_with_all = ["name", "database", "period", "from", "to"])]
    all: bool,
    /// Such as 2030-01 [default: this month]
    #[arg(long, requires = "all")]
    month: Option<String>,
}

impl Options {
    pub fn run(self, api: &Api) -> Result<()> {
        if self.all {
            let tenants = api.list(self.with_query(api.route(&["usage"])?))?;
            return api.print(&tenants, &[&["tenant"], FIELDS].concat());
        }
        let mut parts = vec!["tenants", self.name.as_ref().unwrap_or(&api.tenant)];
        parts.extend(self.database.iter().flat_map(|database| ["databases", database]).chain(["usage"]));
        let mut usage = api.get(self.with_query(api.route(&parts)?))?;
        if api.prints_json {
            return api.print(&usage, &[]);
        }
        let mut rows = usage["items"].as_array().context("the server did not answer with usage")?.clone();
        usage["total"]["from"] = "total".into();
        rows.push(usage["total"].take());
        api.print(&Value::Array(rows), &[&["from"], FIELDS].concat())
    }

    fn with_query(&self, mut route: Url) -> Url {
        let options = [("period", &self.period), ("from", &self.from), ("to", &self.to), ("month", &self.month)];
        route.query_pairs_mut().extend_pairs(options.iter().filter_map(|(name, value)| Some((name, value.as_ref()?))));
        route
    }
}
