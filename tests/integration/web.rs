//! A blocking client for a server's HTTP API.

use std::sync::LazyLock;

use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::harness::{PASSWORD, Tarn};

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

#[derive(Clone)]
pub struct Web {
    client: reqwest::Client,
    pub address: String,
    credentials: Credentials,
}

#[derive(Clone)]
enum Credentials {
    None,
    Token(String),
    Password(String, String),
    /// A cookie, and the token against forged requests.
    Session(String, String),
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    /// `None` if the server broke it off.
    pub bytes: Option<Vec<u8>>,
}

impl Web {
    pub fn anonymous(tarn: &Tarn) -> Self {
        Self::at(tarn.http_address())
    }

    pub fn at(address: String) -> Self {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        Self { client, address, credentials: Credentials::None }
    }

    pub fn operator(tarn: &Tarn) -> Self {
        Self::anonymous(tarn).with_token(std::fs::read_to_string(tarn.data().join("admin-token")).unwrap().trim())
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self { credentials: Credentials::Token(token.to_owned()), ..self.clone() }
    }

    pub fn with_password(&self, user: &str, password: &str) -> Self {
        Self { credentials: Credentials::Password(user.to_owned(), password.to_owned()), ..self.clone() }
    }

    /// With the session that the reply has begun.
    #[track_caller]
    pub fn signed_in_by(&self, reply: &Reply) -> Self {
        assert_eq!(reply.status, 200, "{}", reply.text());
        let csrf = reply.json()["csrf_token"].as_str().unwrap().to_owned();
        Self { credentials: Credentials::Session(reply.cookie().to_owned(), csrf), ..self.clone() }
    }

    /// Makes a user by a link, and returns their session.
    #[track_caller]
    pub fn invite(&self, tenant: &str, role: &str, email: &str) -> Self {
        let link = self.ok(&format!("POST /v1/tenants/{tenant}/invitations"), json!({ "role": role }));
        self.signed_in_by(&self.accept(&link, email, PASSWORD))
    }

    pub fn accept(&self, link: &Value, email: &str, password: &str) -> Reply {
        let holder = self.with_token(link["token"].as_str().unwrap());
        holder.call("POST /v1/link", json!({ "email": email, "password": password }))
    }

    /// Creates a tenant, and returns a client that is its superuser.
    pub fn new_tenant(&self, name: &str) -> Self {
        self.ok("POST /v1/tenants", json!({ "name": name, "password": PASSWORD }));
        self.with_password(&format!("postgres.{name}"), PASSWORD)
    }

    /// Creates an API key, and returns its token.
    pub fn new_key(&self, tenant: &str, mut key: Value) -> String {
        key["name"] = "test".into();
        self.ok(&format!("POST /v1/tenants/{tenant}/keys"), key)["token"].as_str().unwrap().to_owned()
    }

    /// `route` is a method and a path.
    pub fn request(&self, route: &str) -> RequestBuilder {
        let (method, path) = route.split_once(' ').unwrap();
        let request = self.client.request(method.parse::<Method>().unwrap(), format!("http://{}{path}", self.address));
        match &self.credentials {
            Credentials::None => request,
            Credentials::Token(token) => request.bearer_auth(token),
            Credentials::Password(user, password) => request.basic_auth(user, Some(password)),
            Credentials::Session(cookie, csrf) => request.header("Cookie", cookie).header("X-Tarn-CSRF", csrf),
        }
    }

    pub fn call(&self, route: &str, body: Value) -> Reply {
        Reply::to(self.request(route).body(if body.is_null() { String::new() } else { body.to_string() }))
    }

    #[track_caller]
    pub fn ok(&self, route: &str, body: Value) -> Value {
        let reply = self.call(route, body);
        assert!((200..300).contains(&reply.status), "{route}: {} {}", reply.status, reply.text());
        reply.json()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.ok(&format!("GET {path}"), Value::Null)
    }

    /// The rows, or else the status and the error's code.
    pub fn query(&self, body: Value) -> Value {
        let reply = self.call("POST /v1/query", body);
        if reply.status == 200 { reply.json()["rows"].take() } else { reply.outcome().into() }
    }

    pub fn sql(&self, sql: &str) -> Value {
        self.query(json!({ "sql": sql }))
    }
}

impl Reply {
    pub fn to(request: RequestBuilder) -> Self {
        RUNTIME.block_on(async {
            let response = request.send().await.unwrap();
            let headers = response.headers().clone();
            Self { status: response.status().as_u16(), headers, bytes: response.bytes().await.ok().map(Vec::from) }
        })
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }

    /// Its name and value.
    pub fn cookie(&self) -> &str {
        self.header("set-cookie").split(';').next().unwrap()
    }

    pub fn text(&self) -> &str {
        str::from_utf8(self.bytes.as_ref().expect("the reply was broken off")).unwrap()
    }

    pub fn json(&self) -> Value {
        if self.text().is_empty() { Value::Null } else { serde_json::from_str(self.text()).unwrap() }
    }

    /// The status, and the code if it is an error, which must have the API's shape.
    #[track_caller]
    pub fn outcome(&self) -> String {
        if self.status < 400 {
            return self.status.to_string();
        }
        let error = self.json()["error"].take();
        assert!(error["message"].is_string() && error.get("hint").is_some(), "{}", self.text());
        format!("{} {}", self.status, error["code"].as_str().unwrap())
    }
}
