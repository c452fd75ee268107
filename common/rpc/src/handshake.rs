//! Each side proves that it knows the cluster's secret, without sending it.
//!
//! The caller proves it first, so that whoever can merely reach a port learns nothing to guess the secret from.

use std::io;

use aws_lc_rs::hmac;
use serde::de::DeserializeOwned;

use crate::{Stream, Tls, frame};

/// The protocol and its version, which is that of the handshake and the framing.
const GREETING: [u8; 5] = *b"TRPC\x01";
const MIN_SECRET_BYTES: usize = 16;
const MAX_FRAME_BYTES: usize = 256;

type Nonce = [u8; 32];

/// What makes a process part of a cluster.
#[derive(Clone)]
pub struct Credentials {
    key: hmac::Key,
    tls: Option<Tls>,
}

impl Credentials {
    pub fn new(secret: &str, tls: Option<Tls>) -> io::Result<Self> {
        if secret.len() < MIN_SECRET_BYTES {
            return Err(io::Error::other(format!("the secret needs at least {MIN_SECRET_BYTES} characters")));
        }
        Ok(Self { key: hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), tls })
    }

    pub(crate) async fn call(&self, stream: Stream, address: &str) -> io::Result<Stream> {
        let mut stream = match &self.tls {
            Some(tls) => tls.connect(stream, address).await?,
            None => stream,
        };
        let ours: Nonce = rand::random();
        frame::write(&mut stream, &(GREETING, ours)).await?;
        let theirs = read_greeting(&mut stream).await?;
        frame::write(&mut stream, &hmac::sign(&self.key, &claim(b'c', ours, theirs)).as_ref()).await?;
        let proof: Option<Vec<u8>> = read(&mut stream).await?;
        self.verify(&claim(b'a', ours, theirs), &proof.unwrap_or_default())?;
        Ok(stream)
    }

    pub(crate) async fn answer(&self, stream: Stream) -> io::Result<Stream> {
        let mut stream = match &self.tls {
            Some(tls) => tls.accept(stream).await?,
            None => stream,
        };
        let (theirs, ours): (_, Nonce) = (read_greeting(&mut stream).await?, rand::random());
        frame::write(&mut stream, &(GREETING, ours)).await?;
        let verdict = self.verify(&claim(b'c', theirs, ours), &read::<Vec<u8>>(&mut stream).await?);
        let proof = hmac::sign(&self.key, &claim(b'a', theirs, ours));
        frame::write(&mut stream, &verdict.is_ok().then_some(proof.as_ref())).await?;
        verdict.map(|()| stream)
    }

    fn verify(&self, claim: &[u8], proof: &[u8]) -> io::Result<()> {
        hmac::verify(&self.key, claim, proof).map_err(|_| io::Error::other("it has another TARN_CLUSTER_SECRET"))
    }
}

/// The side is part of it, so that neither can send the other's proof back.
fn claim(side: u8, caller: Nonce, answerer: Nonce) -> Vec<u8> {
    [&[side][..], &caller, &answerer].concat()
}

async fn read_greeting(stream: &mut Stream) -> io::Result<Nonce> {
    let stranger = |cause| io::Error::other(format!("it is no Tarn service, or only one side uses TLS ({cause})"));
    match read::<([u8; 5], Nonce)>(stream).await.map_err(stranger)? {
        (GREETING, nonce) => Ok(nonce),
        ([.., version], _) => Err(io::Error::other(format!("it speaks version {version} of the services' protocol"))),
    }
}

async fn read<T: DeserializeOwned>(stream: &mut Stream) -> io::Result<T> {
    Ok(frame::split(&frame::read(stream, MAX_FRAME_BYTES).await?)?.0)
}
