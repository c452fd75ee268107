//! Requests to addresses that tenants choose. They reach only the public internet, and what the operator has allowed.
//!
//! A name is checked as it is resolved for the connection, so it cannot lead elsewhere a moment later.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use ipnet::IpNet;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::redirect::Policy;
use reqwest::{Client, RequestBuilder, StatusCode};
use url::{Host, Url};

const REQUEST_TIME: Duration = Duration::from_secs(15);
const MAX_REDIRECTS: usize = 5;

/// What IANA's registries of special addresses do not call globally reachable, and what tunnels to IPv4.
static RESERVED: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    let networks = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.0.2.0/24 \
        192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 \
        ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16 3fff::/20";
    networks.split(' ').map(|network| network.parse().expect("it is a network")).collect()
});

fn is_permitted(address: IpAddr, allowed: &[IpNet]) -> bool {
    let address = match address.to_canonical() {
        IpAddr::V6(translated) if translated.segments().starts_with(&[0x64, 0xff9b, 0, 0, 0, 0]) => {
            Ipv4Addr::from_bits(translated.to_bits() as u32).into()
        }
        plain => plain,
    };
    let has_it = |network: &IpNet| network.contains(&address);
    allowed.iter().any(has_it) || !RESERVED.iter().any(has_it)
}

#[derive(Clone)]
struct Rule(Arc<[IpNet]>);

impl Rule {
    fn check(&self, address: IpAddr) -> Result<(), String> {
        match is_permitted(address, &self.0) {
            true => Ok(()),
            false => Err("the URL leads to a private, loopback or link-local address".to_owned()),
        }
    }

    /// An address that is written out is never resolved.
    fn check_url(&self, url: &Url) -> Result<(), String> {
        match url.host() {
            Some(Host::Ipv4(address)) => self.check(address.into()),
            Some(Host::Ipv6(address)) => self.check(address.into()),
            _ => Ok(()),
        }
    }
}

impl Resolve for Rule {
    fn resolve(&self, name: Name) -> Resolving {
        let rule = self.clone();
        Box::pin(async move {
            let found: Vec<_> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            let mut permitted = found.clone();
            permitted.retain(|address| rule.check(address.ip()).is_ok());
            if let Some(refused) = found.first().filter(|_| permitted.is_empty()) {
                rule.check(refused.ip())?;
            }
            Ok(Box::new(permitted.into_iter()) as Addrs)
        })
    }
}

pub(crate) struct Outbound {
    rule: Rule,
    /// Loading the system's certificates is slow, and most nodes never need them.
    client: OnceLock<Result<Client, String>>,
}

impl Outbound {
    pub fn new(allowed: Vec<IpNet>) -> Self {
        Self { rule: Rule(allowed.into()), client: OnceLock::new() }
    }

    pub fn post(&self, url: &str) -> Result<RequestBuilder, String> {
        let url = Url::parse(url).map_err(|cause| format!("the URL is not valid: {cause}"))?;
        self.rule.check_url(&url)?;
        Ok(self.client.get_or_init(|| self.build()).as_ref()?.post(url))
    }

    fn build(&self) -> Result<Client, String> {
        let rule = self.rule.clone();
        // The other redirects would turn the request into a GET, and lose its body.
        let redirects = Policy::custom(move |attempt| {
            let keeps_body =
                matches!(attempt.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT);
            match rule.check_url(attempt.url()) {
                _ if !keeps_body || attempt.previous().len() > MAX_REDIRECTS => attempt.stop(),
                Ok(()) => attempt.follow(),
                Err(refusal) => attempt.error(refusal),
            }
        });
        let builder = Client::builder().no_proxy().timeout(REQUEST_TIME).user_agent("Tarn").redirect(redirects);
        builder.dns_resolver(self.rule.clone()).build().map_err(cause_of)
    }
}

/// The innermost, which names no URL and so no secret in one.
pub(crate) fn cause_of(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_public_addresses_are_permitted_however_they_are_written() {
        let check = |host: &str, allowed: &[&str]| {
            let rule = Rule(allowed.iter().map(|network| network.parse().unwrap()).collect());
            rule.check_url(&format!("http://{host}/").parse().unwrap()).is_ok()
        };
        let private = "127.0.0.1 127.1 2130706433 0x7f.1 0.0.0.0 10.1.2.3 172.31.255.255 192.168.0.1 169.254.0.7 100.64.0.1 \
            224.0.0.1 255.255.255.255 [::1] [::] [fe80::1] [fd00::1] [ff02::1] [::ffff:10.0.0.1] [::10.0.0.1] \
            [64:ff9b::a00:1] [2002:a00:1::]";
        private.split(' ').for_each(|host| assert!(!check(host, &[]), "{host}"));
        let public = "1.2.3.4 172.32.0.1 100.128.0.1 [2400::1] [::ffff:1.2.3.4] [64:ff9b::102:304]";
        public.split(' ').for_each(|host| assert!(check(host, &[]), "{host}"));
        assert!(check("10.1.2.3", &["10.1.0.0/16"]) && check("[::ffff:10.1.2.3]", &["10.1.0.0/16"]));
        assert!(!check("10.2.0.1", &["10.1.0.0/16"]));
    }
}
