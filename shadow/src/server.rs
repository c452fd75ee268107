//! Connects to one of the two servers, and logs in to Tarn.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::{Buf, Bytes, BytesMut};
use postgres::Config;
use postgres::config::{Host, SslMode};
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;
use tarn_connect::{configure, tls};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::wire::{self, Reader};

const CONNECT_TIME: Duration = Duration::from_secs(10);

pub struct Server {
    config: Config,
    host: String,
    tls: TlsConnector,
}

pub struct Link {
    pub reader: Reader<Box<dyn AsyncRead + Send + Unpin>>,
    pub writer: Box<dyn AsyncWrite + Send + Unpin>,
}

impl Link {
    pub fn over(stream: impl AsyncRead + AsyncWrite + Send + 'static) -> Self {
        let (reader, writer) = tokio::io::split(stream);
        Self { reader: Reader::new(Box::new(reader)), writer: Box::new(writer) }
    }

    pub async fn send(&mut self, bytes: &[u8]) -> std::io::Result<()> {
        send(&mut self.writer, bytes).await
    }
}

pub async fn send(writer: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> std::io::Result<()> {
    writer.write_all(bytes).await?;
    writer.flush().await
}

impl Server {
    pub fn at(url: &str, default_port: &str) -> Result<Self> {
        let (config, root_certificate) =
            configure(Some(url), |name| (name == "PGPORT").then(|| default_port.to_owned()))?;
        let Some(Host::Tcp(host)) = config.get_hosts().first().cloned() else { bail!("it must name a host") };
        ensure!(config.get_dbname().is_some(), "it must name a database");
        Ok(Self { config, host, tls: Arc::new(tls(root_certificate.as_deref())?).into() })
    }

    pub fn database(&self) -> &str {
        self.config.get_dbname().unwrap_or_default()
    }

    /// Its user is the role, perhaps with a tenant after it.
    pub fn logs_in_as(&self, role: &str) -> bool {
        self.config.get_user().is_some_and(|user| user.rsplit_once('.').map_or(user, |(role, _)| role) == role)
    }

    pub async fn connect(&self) -> Result<Link> {
        let connecting = async {
            let mut socket = TcpStream::connect((&*self.host, self.config.get_ports()[0])).await?;
            socket.set_nodelay(true)?;
            if self.config.get_ssl_mode() != SslMode::Disable {
                let mut request = BytesMut::new();
                frontend::ssl_request(&mut request);
                socket.write_all(&request).await?;
                if socket.read_u8().await? == b'S' {
                    return Ok(Link::over(self.tls.connect(self.host.clone().try_into()?, socket).await?));
                }
                ensure!(self.config.get_ssl_mode() == SslMode::Prefer, "it has no TLS");
            }
            Ok(Link::over(socket))
        };
        tokio::time::timeout(CONNECT_TIME, connecting).await.context("it does not answer")?
    }

    /// With a client's settings, and this URL's role and database. Also gives what the server said once it had accepted.
    pub async fn log_in(&self, settings: &[(String, String)]) -> Result<(Link, Vec<Bytes>)> {
        let (mut link, mut out, mut greeting) = (self.connect().await?, BytesMut::new(), Vec::new());
        let is_passed_on = |name: &str| !matches!(name, "user" | "database") && !name.starts_with("_pq_.");
        let settings = settings.iter().map(|(name, value)| (&**name, &**value)).filter(|(name, _)| is_passed_on(name));
        let own = [("user", self.config.get_user().unwrap_or_default()), ("database", self.database())];
        frontend::startup_message(settings.chain(own), &mut out)?;
        let mut scram = ScramSha256::new(self.config.get_password().unwrap_or_default(), ChannelBinding::unsupported());
        loop {
            link.send(&out.split()).await?;
            let message =
                tokio::time::timeout(CONNECT_TIME, link.reader.one()).await.context("it does not answer")??;
            let (tag, mut body) = wire::messages(&message).next().expect("it is whole");
            match (tag, if tag == b'R' { body.try_get_u32()? } else { 0 }) {
                (b'E', _) => bail!("{}", wire::field(body, b'M')),
                (b'R', 0) => {}
                (b'R', 10) => frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), &mut out)?,
                (b'R', 11) => scram.update(body).and_then(|()| frontend::sasl_response(scram.message(), &mut out))?,
                (b'R', 12) => scram.finish(body)?,
                (b'R', _) => bail!("it asks for a kind of login other than SCRAM"),
                _ => greeting.push(message),
            }
            if tag == b'Z' {
                return Ok((link, greeting));
            }
        }
    }
}
