//! The server's certificate.

use std::io;
use std::sync::Arc;

use aws_lc_rs::digest;
use tokio_rustls::TlsAcceptor;

use crate::TlsFiles;

pub const APPLICATION_PROTOCOL: &[u8] = b"postgresql";

pub(crate) struct Tls {
    pub acceptor: TlsAcceptor,
    /// What ties a SCRAM exchange to this certificate (RFC 5929), if its signature has a hash that we know.
    pub channel_binding: Option<Vec<u8>>,
}

impl Tls {
    pub fn load(files: &TlsFiles) -> io::Result<Self> {
        let (mut config, own) = tarn_rpc::server_config(&files.certificate, &files.key)?;
        let channel_binding = signature_hash(&own).map(|hash| digest::digest(hash, &own).as_ref().to_vec());
        config.alpn_protocols = vec![APPLICATION_PROTOCOL.to_vec()];
        Ok(Self { acceptor: Arc::new(config).into(), channel_binding })
    }
}

impl TlsFiles {
    /// The same certificate, for the HTTP port.
    pub fn http_acceptor(&self) -> io::Result<TlsAcceptor> {
        let (mut config, _) = tarn_rpc::server_config(&self.certificate, &self.key)?;
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Arc::new(config).into())
    }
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
