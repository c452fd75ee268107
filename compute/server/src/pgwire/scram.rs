//! The server's side of SCRAM-SHA-256 (RFC 5802), which needs only the stored verifier.

use aws_lc_rs::{digest, hmac};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use subtle::ConstantTimeEq;
use tarn_platform::control::ScramVerifier;
use tarn_types::{Error, Result, bail};

use super::violation;
use super::wire::Wire;

const MECHANISM: &str = "SCRAM-SHA-256";
const BINDING_MECHANISM: &str = "SCRAM-SHA-256-PLUS";
const OFFER: u32 = 10;
const CHALLENGE: u32 = 11;
const SIGNATURE: u32 = 12;

/// Whether the client proves that it knows the password. `channel_binding` is given on a connection that has one.
pub async fn authenticate(wire: &Wire, verifier: &ScramVerifier, channel_binding: Option<&[u8]>) -> Result<bool> {
    let binding_offer = if channel_binding.is_some() { format!("{BINDING_MECHANISM}\0") } else { String::new() };
    let first = exchange(wire, OFFER, &format!("{binding_offer}{MECHANISM}\0\0")).await?;
    let mut fields = first.fields();
    let (mechanism, client_first) = (fields.string()?, tarn_types::utf8(fields.value()?.ok_or_else(malformed)?)?);
    fields.end()?;

    let (binding_flag, client_first_bare) = client_first.split_once(",,").ok_or_else(malformed)?;
    let bound_data = match (mechanism, binding_flag, channel_binding) {
        (BINDING_MECHANISM, "p=tls-server-end-point", Some(data)) => data,
        (MECHANISM, "n", _) | (MECHANISM, "y", None) => &[],
        // The client could have bound the channel and thinks that we cannot: someone removed the offer.
        (MECHANISM, "y", Some(_)) => {
            bail!(INVALID_AUTHORIZATION_SPECIFICATION, "SCRAM channel binding negotiation error")
        }
        _ => return Err(malformed()),
    };
    let client_nonce = attribute(client_first_bare, 0, "n=").and(attribute(client_first_bare, 1, "r="))?;
    let nonce = format!("{client_nonce}{}", BASE64.encode(rand::random::<[u8; 18]>()));
    let server_first = format!("r={nonce},s={},i={}", BASE64.encode(&verifier.salt), verifier.iterations);

    let last = exchange(wire, CHALLENGE, &server_first).await?;
    let (unproven, proof) = tarn_types::utf8(last.fields().0)?.rsplit_once(",p=").ok_or_else(malformed)?;
    if attribute(unproven, 0, "c=")? != BASE64.encode([binding_flag.as_bytes(), b",,", bound_data].concat()) {
        bail!(INVALID_AUTHORIZATION_SPECIFICATION, "SCRAM channel binding check failed");
    }
    let proof = BASE64.decode(proof).ok().filter(|proof| proof.len() == 32).ok_or_else(malformed)?;
    if attribute(unproven, 1, "r=")? != nonce {
        return Err(malformed());
    }

    let transcript = format!("{client_first_bare},{server_first},{unproven}");
    let sign = |key| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), transcript.as_bytes());
    let client_key: Vec<_> =
        proof.iter().zip(sign(&verifier.stored_key).as_ref()).map(|(left, right)| left ^ right).collect();
    let is_proven = bool::from(digest::digest(&digest::SHA256, &client_key).as_ref().ct_eq(&verifier.stored_key));
    if is_proven {
        wire.output().authentication(SIGNATURE, format!("v={}", BASE64.encode(sign(&verifier.server_key))).as_bytes());
    }
    Ok(is_proven)
}

/// A verifier that no password matches, with a salt that is the same at every attempt for `user`.
pub fn mock_verifier(user: &str, secret: &[u8]) -> ScramVerifier {
    let salt = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), user.as_bytes()).as_ref()[..16].to_vec();
    ScramVerifier {
        iterations: const { std::num::NonZero::new(4096).unwrap() },
        salt,
        stored_key: rand::random(),
        server_key: rand::random(),
    }
}

async fn exchange(wire: &Wire, code: u32, data: &str) -> Result<super::wire::Message> {
    wire.output().authentication(code, data.as_bytes());
    wire.flush().await?;
    match wire.message().await? {
        reply if reply.kind == b'p' => Ok(reply),
        reply => Err(violation(format!("expected SASL response, got message type {}", reply.kind))),
    }
}

fn attribute<'a>(message: &'a str, position: usize, prefix: &str) -> Result<&'a str> {
    message.split(',').nth(position).and_then(|attribute| attribute.strip_prefix(prefix)).ok_or_else(malformed)
}

fn malformed() -> Error {
    violation("malformed SCRAM message")
}
