//! Reaches the server: its address, the credentials, and its errors.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use reqwest::{Body, Client, Method, RequestBuilder, Response};
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};
use url::Url;

use crate::endpoint;

#[derive(Args, Clone)]
#[command(next_help_heading = "Server")]
pub struct ApiOptions {
    /// The server's HTTP address.
    #[arg(long, global = true, env = "TARN_URL", default_value = "http://127.0.0.1:8433", value_parser = http_url)]
    url: Url,

    /// An API key or the operator's token [default: TARN_ADMIN_TOKEN, or the token in a local server's data folder]
    #[arg(long, global = true, env = "TARN_TOKEN", hide_env_values = true)]
    pub token: Option<String>,

    /// [default: the API key's tenant, or default]
    #[arg(long, short, global = true, env = "TARN_TENANT")]
    pub tenant: Option<String>,

    /// Print JSON, for scripts.
    #[arg(long, global = true)]
    pub json: bool,
}

fn http_url(text: &str) -> Result<Url> {
    endpoint::parse(text).context("it must be an http:// or https:// URL")
}

pub enum Credentials {
    Token(String),
    Password { user: String, password: String },
}

pub struct Api {
    pub runtime: Runtime,
    client: Client,
    url: Url,
    credentials: Credentials,
    pub tenant: String,
    pub prints_json: bool,
}

impl ApiOptions {
    /// An API key is `tarn_TENANT_ID_SECRET`.
    pub fn keys_tenant(&self) -> Option<&str> {
        self.token.as_ref()?.strip_prefix("tarn_")?.rsplitn(3, '_').nth(2)
    }

    /// A secret as `tarn start` would find it. One from the data folder never leaves this machine.
    pub fn servers_secret(&self, variable: &str, file: &str) -> Option<String> {
        let data = std::env::var_os("TARN_DATA").map_or(PathBuf::from("tarn-data"), PathBuf::from);
        let stored = || std::fs::read_to_string(data.join(file)).ok().filter(|_| endpoint::is_local(&self.url));
        std::env::var(variable).ok().or_else(|| Some(stored()?.trim().to_owned()))
    }
}

impl Api {
    pub fn managing(options: ApiOptions) -> Result<Self> {
        let token = options.token.clone().or_else(|| options.servers_secret("TARN_ADMIN_TOKEN", "admin-token"));
        let token = token.context("set TARN_TOKEN or --token to an API key or the operator's token")?;
        Self::new(options, Credentials::Token(token))
    }

    pub fn new(options: ApiOptions, credentials: Credentials) -> Result<Self> {
        let client = endpoint::client_builder(&options.url);
        Ok(Self {
            runtime: Builder::new_current_thread().enable_all().build()?,
            client: client.build()?,
            tenant: options.tenant.as_deref().or(options.keys_tenant()).unwrap_or("default").to_owned(),
            url: options.url,
            credentials,
            prints_json: options.json,
        })
    }

    /// The route with these parts after `/v1`.
    pub fn route(&self, parts: &[&str]) -> Result<Url> {
        endpoint::route(&self.url, parts)
    }

    pub fn tenant_route(&self, parts: &[&str]) -> Result<Url> {
        self.route(&[&["tenants", &self.tenant], parts].concat())
    }

    pub fn get(&self, route: Url) -> Result<Value> {
        self.call(Method::GET, route, &Value::Null)
    }

    pub fn post(&self, route: Url, body: &Value) -> Result<Value> {
        self.call(Method::POST, route, body)
    }

    /// The API's delete succeeds for any name, but a person who mistypes one should hear of it.
    pub fn delete(&self, route: Url) -> Result<()> {
        self.get(route.clone())?;
        self.copy(Method::DELETE, route, &Value::Null, &mut Vec::new())
    }

    /// Every page's items.
    pub fn list(&self, mut route: Url) -> Result<Value> {
        let (mut items, query) = (Vec::new(), route.query().map(str::to_owned));
        loop {
            let mut page = self.get(route.clone())?;
            items.append(page["items"].as_array_mut().context("the server did not answer with a list")?);
            let Some(next) = page["next"].as_str() else { return Ok(items.into()) };
            route.set_query(query.as_deref());
            route.query_pairs_mut().append_pair("limit", "1000").append_pair("after", next);
        }
    }

    pub fn call(&self, method: Method, route: Url, body: &Value) -> Result<Value> {
        let mut reply = Vec::new();
        self.copy(method, route, body, &mut reply)?;
        serde_json::from_slice(&reply).context("the server did not answer in JSON")
    }

    /// Writes the reply as it arrives.
    pub fn copy(&self, method: Method, route: Url, body: &Value, out: &mut impl Write) -> Result<()> {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        self.runtime.block_on(async {
            let mut response = self.send(method, route, body.into()).await?;
            while let Some(chunk) = response.chunk().await.context("the server broke off its answer")? {
                out.write_all(&chunk)?;
            }
            Ok(())
        })
    }

    /// A refusal is an error.
    pub async fn send(&self, method: Method, route: Url, body: Body) -> Result<Response> {
        self.submit(self.request(method, route).body(body)).await
    }

    pub fn request(&self, method: Method, route: Url) -> RequestBuilder {
        let request = self.client.request(method, route);
        match &self.credentials {
            Credentials::Token(token) => request.bearer_auth(token),
            Credentials::Password { user, password } => request.basic_auth(user, Some(password)),
        }
    }

    pub async fn submit(&self, request: RequestBuilder) -> Result<Response> {
        let response = request.send().await.map_err(|error| endpoint::unanswered(&self.url, error))?;
        let is_accepted = response.status().is_success() || response.status().is_informational();
        if is_accepted { Ok(response) } else { Err(refusal(response).await) }
    }
}

async fn refusal(response: Response) -> anyhow::Error {
    let status = response.status();
    let reply: Value = serde_json::from_slice(&response.bytes().await.unwrap_or_default()).unwrap_or_default();
    let field = |name: &str| reply["error"][name].as_str();
    let Some((message, code)) = field("message").zip(field("code")) else {
        return anyhow!("the server answered {status}");
    };
    let notes = ["detail", "hint"].into_iter().filter_map(|name| Some(format!("\n{name}: {}", field(name)?)));
    anyhow!("{message} ({code}){}", notes.collect::<String>())
}
