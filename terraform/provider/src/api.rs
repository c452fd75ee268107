//! Requests to the management API.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use reqwest::{Client, Method, StatusCode};
use serde_json::Value;
use tarn_client::endpoint;
use url::Url;

const REQUEST_TIME: Duration = Duration::from_secs(120);

pub struct Api {
    client: Client,
    url: Url,
    token: String,
}

/// Resources are made before the provider is configured.
#[derive(Clone, Default)]
pub struct Configured(Arc<OnceLock<Api>>);

impl Configured {
    pub fn set(&self, api: Api) {
        self.0.get_or_init(|| api);
    }

    pub fn get(&self) -> Result<&Api> {
        self.0.get().context("the provider's url or token is not known yet\nApply what they depend on first.")
    }
}

impl Api {
    pub fn new(url: &str, token: Option<String>) -> Result<Self> {
        let url = endpoint::parse(url).context("the provider's url must start with http:// or https://")?;
        let token = token.context("the provider needs a token\nSet `token`, or the variable TARN_TOKEN.")?;
        let client = endpoint::client_builder(&url);
        Ok(Self { client: client.timeout(REQUEST_TIME).build()?, url, token: token.trim().to_owned() })
    }

    /// `route` is the parts of the path after `/v1`.
    pub async fn call(&self, method: Method, route: &[&str], body: Value) -> Result<Value> {
        self.send(method, route, body).await?.map_err(|message| anyhow!(message))
    }

    /// `None` if it, or its tenant, does not exist.
    pub async fn find(&self, route: &[&str]) -> Result<Option<Value>> {
        Ok(self.send(Method::GET, route, Value::Null).await?.ok())
    }

    /// For undoing something, which is no error if it is gone.
    pub async fn undo(&self, method: Method, route: &[&str], body: Value) -> Result<()> {
        self.send(method, route, body).await.map(drop)
    }

    /// The inner error is the server's word that something does not exist. Any other 404, as from a wrong `url`, must
    /// not pass for that, or Terraform would forget the resource.
    async fn send(&self, method: Method, route: &[&str], body: Value) -> Result<Result<Value, String>> {
        let (url, origin) = (endpoint::route(&self.url, route)?, self.url.origin().ascii_serialization());
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let unanswered = |error| endpoint::unanswered(&self.url, error);
        let response = self.client.request(method, url).bearer_auth(&self.token).body(body).send().await;
        let response = response.map_err(unanswered)?;
        let status = response.status();
        let answer: Value = serde_json::from_slice(&response.bytes().await.map_err(unanswered)?).unwrap_or_default();
        let field = |name: &str| answer["error"][name].as_str();
        match field("message") {
            None if status == StatusCode::NO_CONTENT || status.is_success() && answer.is_object() => Ok(Ok(answer)),
            None => bail!("{origin} answered {status}, and not as Tarn does"),
            Some(message) if status == StatusCode::NOT_FOUND && message.ends_with("does not exist") => {
                Ok(Err(message.to_owned()))
            }
            Some(message) => bail!("{message}\n{}", field("hint").unwrap_or_default()),
        }
    }
}
