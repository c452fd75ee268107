//! The data source `tarn_connection_string`.

use anyhow::Result;
use async_trait::async_trait;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;
use serde_json::Value;
use tf_provider::schema::Schema;
use tf_provider::value::{ValueAny, ValueEmpty};
use tf_provider::{DataSource, Diagnostics};

use crate::api::Configured;
use crate::field::{Field, Values, from_json, schema, text};
use crate::report;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const FIELDS: &[Field] = &[
    Field::text("tenant", "The tenant's name.").required(),
    Field::text("database", "The default is `postgres`."),
    Field::text("role", "The default is `postgres`."),
    Field::text("password", "The role's, which the server cannot give.").sensitive(),
    Field::text("sslmode", "Such as `verify-full`."),
    Field::text("host", "Where the tenant's clients connect.").output(),
    Field::number("port", "Its port.").output(),
    Field::text("user", "The role and the tenant, as a client names them.").output(),
    Field::text("uri", "`postgresql://…`").output().sensitive(),
];

pub struct ConnectionString(pub Configured);

impl ConnectionString {
    async fn complete(&self, config: Values) -> Result<Values> {
        let [tenant, database, role] =
            ["tenant", "database", "role"].map(|name| text(&config, name).unwrap_or("postgres"));
        let api = self.0.get()?;
        // A name with a slip in it should fail here, and not in the application.
        api.call(Method::GET, &["tenants", tenant, "databases", database], Value::Null).await?;
        api.call(Method::GET, &["tenants", tenant, "roles", role], Value::Null).await?;
        let endpoint = api.call(Method::GET, &["tenants", tenant, "endpoint"], Value::Null).await?;
        let escape = |text: &str| utf8_percent_encode(text, ESCAPED).to_string();
        let optional =
            |prefix, name| text(&config, name).map(|it| format!("{prefix}{}", escape(it))).unwrap_or_default();
        let (user, host, port) = (format!("{role}.{tenant}"), &endpoint["host"], &endpoint["port"]);
        let (login, options) = (escape(&user) + &optional(":", "password"), optional("?sslmode=", "sslmode"));
        let uri =
            format!("postgresql://{login}@{}:{port}/{}{options}", host.as_str().unwrap_or_default(), escape(database));
        let outputs = [from_json(host), from_json(port), ValueAny::String(user), ValueAny::String(uri)];
        Ok(config
            .into_iter()
            .chain(["host", "port", "user", "uri"].map(str::to_owned).into_iter().zip(outputs))
            .collect())
    }
}

#[async_trait]
impl DataSource for ConnectionString {
    type State<'a> = Values;
    type ProviderMetaState<'a> = ValueEmpty;

    fn schema(&self, _: &mut Diagnostics) -> Option<Schema> {
        Some(schema("How a PostgreSQL client reaches a database.", FIELDS))
    }

    async fn read<'a>(&self, diagnostics: &mut Diagnostics, config: Values, _: ValueEmpty) -> Option<Values> {
        report(diagnostics, self.complete(config).await)
    }
}
