//! Connects, and says what to do when that fails.

use anyhow::{Result, anyhow};
use postgres::Client;
use postgres::config::Host;
use postgres::error::SqlState;
use tarn_connect::{configure, tls};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::report::without_controls;

pub fn connect(url: Option<&str>) -> Result<Client> {
    let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    let (config, root_certificate) = configure(url, variable)?;
    config.connect(MakeRustlsConnect::new(tls(root_certificate.as_deref())?)).map_err(|error| {
        let host = match config.get_hosts().first() {
            Some(Host::Tcp(name)) => name.clone(),
            Some(Host::Unix(folder)) => folder.display().to_string(),
            None => config.get_hostaddrs()[0].to_string(),
        };
        let is_refused_password = error.code() == Some(&SqlState::INVALID_PASSWORD);
        let cause = format!("{:#}", explained(error.into()));
        let advice = if is_refused_password || cause.contains("password missing") {
            "Give the password in PGPASSWORD, or set TARN_DATABASE_URL to the URL that `tarn start` prints"
        } else if cause.contains("certificate") {
            "Name the certificate to trust in PGSSLROOTCERT, or do without TLS by PGSSLMODE=disable"
        } else {
            "Name the server with --url or TARN_DATABASE_URL"
        };
        anyhow!("cannot connect to {host}:{}: {cause}. {advice}", config.get_ports()[0])
    })
}

/// Replaces an error that the server caused with the server's own words.
pub fn explained(error: anyhow::Error) -> anyhow::Error {
    let wrapped = error.downcast_ref::<std::io::Error>().and_then(|error| error.get_ref()?.downcast_ref());
    let Some(refusal) = wrapped.or(error.downcast_ref()).and_then(postgres::Error::as_db_error) else { return error };
    let parts: Vec<_> = [Some(refusal.message()), refusal.detail(), refusal.hint()].into_iter().flatten().collect();
    anyhow!(without_controls(parts.join(". ").trim_end_matches('.')))
}
