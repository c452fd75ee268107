//! What the commands and the Terraform provider share: the server's URL, its routes, and the HTTP client's settings.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use reqwest::{Client, ClientBuilder, redirect};
use url::{Host, Url};

const CONNECT_TIME: Duration = Duration::from_secs(10);

/// `None` unless it is an http:// or https:// URL.
pub fn parse(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

pub fn is_local(server: &Url) -> bool {
    match server.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

/// A local server is reached without a proxy.
pub fn client_builder(server: &Url) -> ClientBuilder {
    let mut client = Client::builder().connect_timeout(CONNECT_TIME).redirect(redirect::Policy::none());
    if is_local(server) {
        client = client.no_proxy();
    }
    if server.scheme() == "http" {
        // Loading the system's certificates takes longer than most commands.
        client = client.tls_certs_only([]);
    }
    client
}

/// The route with these parts after `/v1`.
pub fn route(server: &Url, parts: &[&str]) -> Result<Url> {
    // A URL would drop it, and so name something else.
    if let Some(name) = parts.iter().find(|part| matches!(**part, "" | "." | "..")) {
        bail!("\"{name}\" is not a name");
    }
    let mut url = server.clone();
    url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().push("v1").extend(parts);
    Ok(url)
}

pub fn unanswered(server: &Url, error: reqwest::Error) -> anyhow::Error {
    let origin = server.origin().ascii_serialization();
    anyhow!("no answer from {origin}: {}", anyhow::Error::new(error).root_cause())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_loopback_is_local() {
        let is_local = |host| is_local(&parse(&format!("http://{host}:8433")).unwrap());
        assert_eq!(["127.0.0.2", "[::1]", "LOCALHOST", "localhost.test"].map(is_local), [true, true, true, false]);
    }
}
