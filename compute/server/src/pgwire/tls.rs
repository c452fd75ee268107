//! The server's certificate.

use std::io;
use std::path::Path;
use std::sync::Arc;

use aws_lc_rs::digest;
use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::{ServerConfig, crypto};

use crate::TlsFiles;

pub const APPLICATION_PROTOCOL: &[u8] = b"postgresql";

pub(crate) struct Tls {
    pub acceptor: TlsAcceptor,
    /// What ties a SCRAM exchange to this certificate (RFC 5929), if its signature has a hash that we know.
    pub channel_binding: Option<Vec<u8>>,
}

impl Tls {
    pub fn load(files: &TlsFiles) -> io::Result<Self> {
        let chain = CertificateDer::pem_file_iter(&files.certificate).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let chain = chain.map_err(|cause| unusable(&files.certificate, cause))?;
        let key = PrivateKeyDer::from_pem_file(&files.key).map_err(|cause| unusable(&files.key, cause))?;
        let channel_binding =
            chain.first().and_then(|leaf| Some(digest::digest(signature_hash(leaf)?, leaf).as_ref().to_vec()));
        let builder = ServerConfig::builder_with_provider(Arc::new(crypto::aws_lc_rs::default_provider()));
        let config = builder
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
        let mut config = config.map_err(|cause| unusable(&files.certificate, cause))?;
        config.alpn_protocols = vec![APPLICATION_PROTOCOL.to_vec()];
        Ok(Self { acceptor: Arc::new(config).into(), channel_binding })
    }
}

impl TlsFiles {
    /// The same certificate, for the HTTP port.
    pub fn http_acceptor(&self) -> io::Result<TlsAcceptor> {
        let mut config = ServerConfig::clone(Tls::load(self)?.acceptor.config());
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Arc::new(config).into())
    }
}

fn unusable(path: &Path, cause: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("cannot use {} for TLS: {cause}", path.display()))
}

/// A certificate is a sequence of its contents, its signature's algorithm and the signature.
fn signature_hash(certificate: &[u8]) -> Option<&'static digest::Algorithm> {
    const RSA: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x01";
    const ECDSA: &[u8] = b"\x2a\x86\x48\xce\x3d\x04\x03";
    let (_, after_contents) = split_element(split_element(certificate)?.0)?;
    let (identifier, _) = split_element(split_element(after_contents)?.0)?;
    match identifier.split_last()? {
        (4 | 5 | 11, RSA) | (2, ECDSA) => Some(&digest::SHA256),
        (12, RSA) | (3, ECDSA) => Some(&digest::SHA384),
        (13, RSA) | (4, ECDSA) => Some(&digest::SHA512),
        _ => None,
    }
}

/// The body of the first DER element, and what follows it.
fn split_element(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (&[_tag, first], rest) = bytes.split_first_chunk()?;
    if first < 0x80 {
        return rest.split_at_checked(first.into());
    }
    let (digits, rest) = rest.split_at_checked(usize::from(first & 0x7f))?;
    rest.split_at_checked(digits.iter().fold(0, |length, digit| length << 8 | usize::from(*digit)))
}
