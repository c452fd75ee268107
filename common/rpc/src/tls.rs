//! Encryption between the services. The certificate says who answers, and the secret says who calls.

use std::io;
use std::os::fd::RawFd;
use std::path::Path;
use std::sync::Arc;

use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig, crypto};
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use crate::{Connection, Stream};

#[derive(Clone)]
pub struct Tls {
    acceptor: TlsAcceptor,
    connector: TlsConnector,
}

impl Tls {
    /// All three are PEM files. A peer's certificate must come from `authority` and name the host it is reached at.
    pub fn load(certificate: &Path, key: &Path, authority: &Path) -> io::Result<Self> {
        let roots = read_roots(authority)?;
        let client = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let client = client.map_err(io::Error::other)?.with_root_certificates(roots).with_no_client_auth();
        let (server, _) = server_config(certificate, key)?;
        Ok(Self { acceptor: Arc::new(server).into(), connector: Arc::new(client).into() })
    }

    pub(crate) async fn connect(&self, stream: Stream, address: &str) -> io::Result<Stream> {
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        Ok(Box::new(TlsStream::from(self.connector.connect(name, stream).await?)))
    }

    pub(crate) async fn accept(&self, stream: Stream) -> io::Result<Stream> {
        Ok(Box::new(TlsStream::from(self.acceptor.accept(stream).await?)))
    }
}

impl Connection for TlsStream<Stream> {
    fn descriptor(&self) -> Option<RawFd> {
        self.get_ref().0.descriptor()
    }
}

/// For any listener that shows this certificate chain. Also returns the first of the chain, which is the server's own.
pub fn server_config(certificate: &Path, key: &Path) -> io::Result<(ServerConfig, CertificateDer<'static>)> {
    let chain = read_certificates(certificate)?;
    let (own, key) = (chain[0].clone(), PrivateKeyDer::from_pem_file(key).map_err(|cause| unusable(key, cause))?);
    let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let config = builder.and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
    Ok((config.map_err(|cause| unusable(certificate, cause))?, own))
}

/// The authorities in a PEM file, which must hold at least one.
pub fn read_roots(path: &Path) -> io::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for root in read_certificates(path)? {
        roots.add(root).map_err(|cause| unusable(path, cause))?;
    }
    Ok(roots)
}

fn provider() -> Arc<crypto::CryptoProvider> {
    Arc::new(crypto::aws_lc_rs::default_provider())
}

fn read_certificates(path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(certificates) if certificates.is_empty() => Err(unusable(path, "it holds no certificate")),
        read => read.map_err(|cause| unusable(path, cause)),
    }
}

fn unusable(path: &Path, cause: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("cannot use {} for TLS: {cause}", path.display()))
}
