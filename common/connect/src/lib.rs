//! Where a command finds a PostgreSQL server: by the URL, then the `PG*` variables, then the defaults of `tarn start`.
//!
//! Whenever TLS is used the server's certificate and name are verified, whatever `sslmode` says.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use postgres::Config;
use postgres::config::SslMode;
use rustls_platform_verifier::BuilderVerifierExt;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto};

/// Also gives the file of certificates to trust.
pub fn configure(url: Option<&str>, variable: impl Fn(&str) -> Option<String>) -> Result<(Config, Option<String>)> {
    let (mut ssl_mode, mut root_certificate) = (variable("PGSSLMODE"), variable("PGSSLROOTCERT"));
    let mut config = Config::new();
    if let Some(url) = url.filter(|url| !url.is_empty()) {
        let has_scheme = url.starts_with("postgresql://") || url.starts_with("postgres://");
        ensure!(has_scheme, "--url must have the form postgresql://user:password@host:port/database");
        // The driver refuses `sslrootcert`, and the modes that verify.
        let (address, parameters) = url.split_once('?').unwrap_or((url, ""));
        let mut others = Vec::new();
        for parameter in parameters.split('&') {
            match url::form_urlencoded::parse(parameter.as_bytes()).next() {
                Some((name, value)) if name == "sslmode" => ssl_mode = Some(value.into_owned()),
                Some((name, value)) if name == "sslrootcert" => root_certificate = Some(value.into_owned()),
                _ => others.push(parameter),
            }
        }
        config = format!("{address}?{}", others.join("&")).parse().context("--url is not valid")?;
    }
    let setting = |name: &str, default: &str| variable(name).unwrap_or_else(|| default.to_owned());
    if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
        config.host(&setting("PGHOST", "127.0.0.1"));
    }
    if config.get_ports().is_empty() {
        config.port(setting("PGPORT", "5433").parse().context("PGPORT is not a port")?);
    }
    if config.get_user().is_none() {
        config.user(&setting("PGUSER", "postgres"));
    }
    if let (None, Some(database)) = (config.get_dbname(), variable("PGDATABASE")) {
        config.dbname(&database);
    }
    if let (None, Some(password)) = (config.get_password(), variable("PGPASSWORD")) {
        config.password(password);
    }
    if let (None, Some(options)) = (config.get_options(), variable("PGOPTIONS")) {
        config.options(&options);
    }
    if config.get_application_name().is_none() {
        config.application_name(&setting("PGAPPNAME", "tarn"));
    }
    if config.get_connect_timeout().is_none() {
        let seconds = setting("PGCONNECT_TIMEOUT", "30").parse().context("PGCONNECT_TIMEOUT is not a number")?;
        if seconds > 0 {
            config.connect_timeout(Duration::from_secs(seconds));
        }
    }
    config.ssl_mode(match ssl_mode.as_deref() {
        Some("disable") => SslMode::Disable,
        None | Some("allow" | "prefer") => SslMode::Prefer,
        Some("require" | "verify-ca" | "verify-full") => SslMode::Require,
        Some(other) => bail!("sslmode must be disable, prefer, require or verify-full, not {other:?}"),
    });
    Ok((config, root_certificate.filter(|file| file != "system")))
}

pub fn tls(root_certificate: Option<&str>) -> Result<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(Arc::new(crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?;
    let trusting = match root_certificate {
        Some(file) => builder.with_root_certificates(tarn_rpc::read_roots(file.as_ref())?),
        // A system with no certificates trusts nobody, but can still reach a server that has no TLS.
        None => match builder.clone().with_platform_verifier() {
            Ok(trusting) => trusting,
            Err(_) => builder.with_root_certificates(RootCertStore::empty()),
        },
    };
    Ok(trusting.with_no_client_auth())
}

#[cfg(test)]
mod tests {
    use postgres::config::Host;

    use super::*;

    #[test]
    fn the_url_comes_before_the_variables_and_they_before_the_defaults() {
        let (config, _) = configure(None, |_| None).unwrap();
        assert_eq!((config.get_hosts(), config.get_ports()), (&[Host::Tcp("127.0.0.1".into())][..], &[5433][..]));
        assert_eq!(config.get_user(), Some("postgres"));

        let url = "postgresql://ann@localhost:7/shop?sslmode=verify-full&application_name=a&sslrootcert=%2Fca.pem";
        let variables = |name: &str| ["PGUSER", "PGPASSWORD", "PGSSLMODE"].contains(&name).then(|| "x".to_owned());
        let (config, root) = configure(Some(url), variables).unwrap();
        assert_eq!((config.get_user(), config.get_password()), (Some("ann"), Some(&b"x"[..])));
        assert_eq!((config.get_ssl_mode(), root.as_deref()), (SslMode::Require, Some("/ca.pem")));
    }
}
