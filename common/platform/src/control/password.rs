//! SCRAM-SHA-256 verifiers (RFC 5802), in PostgreSQL's text form.

use std::fmt;
use std::num::NonZeroU32;

use aws_lc_rs::{digest, hmac, pbkdf2};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

const ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).unwrap();

/// A verifier for `password` with a fresh salt, ready to store in a role.
pub fn scram_verifier(password: &str) -> String {
    ScramVerifier::derive(password, &rand::random::<[u8; 16]>(), ITERATIONS).to_string()
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScramVerifier {
    pub iterations: NonZeroU32,
    pub salt: Vec<u8>,
    pub stored_key: [u8; 32],
    pub server_key: [u8; 32],
}

impl ScramVerifier {
    pub fn derive(password: &str, salt: &[u8], iterations: NonZeroU32) -> Self {
        // Clients use a password as it is when SASLprep rejects it.
        let password = stringprep::saslprep(password).unwrap_or(password.into());
        let mut salted = [0; 32];
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, iterations, salt, password.as_bytes(), &mut salted);
        let key = hmac::Key::new(hmac::HMAC_SHA256, &salted);
        let stored_key = digest::digest(&digest::SHA256, hmac::sign(&key, b"Client Key").as_ref());
        let array = |bytes: &[u8]| bytes.try_into().expect("SHA-256 gives 32 bytes");
        Self {
            iterations,
            salt: salt.to_vec(),
            stored_key: array(stored_key.as_ref()),
            server_key: array(hmac::sign(&key, b"Server Key").as_ref()),
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (parameters, keys) = text.strip_prefix("SCRAM-SHA-256$")?.split_once('$')?;
        let (iterations, salt) = parameters.split_once(':')?;
        let (stored_key, server_key) = keys.split_once(':')?;
        Some(Self {
            iterations: iterations.parse().ok()?,
            salt: BASE64.decode(salt).ok()?,
            stored_key: BASE64.decode(stored_key).ok()?.try_into().ok()?,
            server_key: BASE64.decode(server_key).ok()?.try_into().ok()?,
        })
    }
}

impl fmt::Display for ScramVerifier {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [salt, stored, server] = [&self.salt[..], &self.stored_key, &self.server_key].map(|key| BASE64.encode(key));
        write!(formatter, "SCRAM-SHA-256${}:{salt}${stored}:{server}", self.iterations)
    }
}
