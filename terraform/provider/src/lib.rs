//! `terraform-provider-tarn`.
//!
//! Each kind of resource is a table of fields and four requests, in [`kinds`]. How a plan follows from the fields is
//! written once, in [`resource`].

mod api;
mod connection;
mod field;
mod kinds;
mod resource;

use std::collections::HashMap;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use tf_provider::schema::Schema;
use tf_provider::value::{ValueAny, ValueEmpty};
use tf_provider::{Diagnostics, DynamicDataSource, DynamicResource, Provider};

use crate::api::{Api, Configured};
use crate::field::{Field, Values, schema};
use crate::resource::{Kind, Managed};

const FIELDS: &[Field] = &[
    Field::text("url", "The server's HTTP address. The default is `TARN_URL`, or `http://127.0.0.1:8433`."),
    Field::text("token", "The operator's token, or an `admin` key. The default is `TARN_TOKEN` or `TARN_ADMIN_TOKEN`.")
        .sensitive(),
];

pub fn serve() -> Result<()> {
    ensure!(std::env::var_os("TF_PLUGIN_MAGIC_COOKIE").is_some(), "this is a plugin, which Terraform or OpenTofu runs");
    #[expect(
        deprecated,
        reason = "`tf-provider` rejects Terraform's certificate, and with ring's curves none is sent"
    )]
    tokio_rustls::rustls::crypto::ring::default_provider().install_default().ok();
    tokio::runtime::Runtime::new()?.block_on(tf_provider::serve("tarn", Tarn::default()))
}

#[derive(Default)]
struct Tarn(Configured);

impl Tarn {
    fn managed<K: Kind>(&self, name: &str, kind: K) -> (String, Box<dyn DynamicResource>) {
        (name.to_owned(), Box::new(Managed { kind, api: self.0.clone() }))
    }
}

#[async_trait]
impl Provider for Tarn {
    type Config<'a> = Values;
    type MetaState<'a> = ValueEmpty;

    fn schema(&self, _: &mut Diagnostics) -> Option<Schema> {
        Some(schema("Manages a Tarn server through its HTTP API.", FIELDS))
    }

    async fn configure<'a>(&self, diagnostics: &mut Diagnostics, _: String, config: Values) -> Option<()> {
        // The server may be made in the same run. Until it is known, no default may stand in for it.
        if config.values().any(|value| *value == ValueAny::Unknown) {
            return Some(());
        }
        let setting = |name, variables: &[&str]| {
            let mut set = variables.iter().filter_map(|variable| std::env::var(variable).ok());
            field::text(&config, name).map(str::to_owned).or_else(|| set.find(|value| !value.is_empty()))
        };
        let url = setting("url", &["TARN_URL"]).unwrap_or_else(|| "http://127.0.0.1:8433".to_owned());
        let api = Api::new(&url, setting("token", &["TARN_TOKEN", "TARN_ADMIN_TOKEN"]));
        report(diagnostics, api).map(|api| self.0.set(api))
    }

    fn get_resources(&self, _: &mut Diagnostics) -> Option<HashMap<String, Box<dyn DynamicResource>>> {
        Some(HashMap::from([
            self.managed("tenant", kinds::Tenant),
            self.managed("database", kinds::Database::<false>),
            self.managed("branch", kinds::Database::<true>),
            self.managed("role", kinds::Role),
            self.managed("quota", kinds::Quota),
            self.managed("api_key", kinds::Key),
            self.managed("compute_pool", kinds::Pool),
        ]))
    }

    fn get_data_sources(&self, _: &mut Diagnostics) -> Option<HashMap<String, Box<dyn DynamicDataSource>>> {
        let source = Box::new(connection::ConnectionString(self.0.clone()));
        Some(HashMap::from([("connection_string".to_owned(), source as Box<dyn DynamicDataSource>)]))
    }
}

/// An error's first line is the summary, and the others are the detail.
fn report<T>(diagnostics: &mut Diagnostics, outcome: Result<T>) -> Option<T> {
    let tell = |error: &anyhow::Error| {
        let text = format!("{error:#}");
        let (summary, detail) = text.split_once('\n').unwrap_or((&text, ""));
        diagnostics.root_error(summary.to_owned(), detail.to_owned());
    };
    outcome.inspect_err(tell).ok()
}
