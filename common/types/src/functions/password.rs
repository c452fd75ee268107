//! The password hashes of the extension `pgcrypto`. Of its algorithms there is only bcrypt.

use base64::Engine;
use base64::alphabet::BCRYPT;
use base64::engine::general_purpose::{GeneralPurpose, NO_PAD};
use blowfish::Blowfish;

use crate::{Call, Error, Registry, Result, Value};

/// A salt's last character has bits to spare, which some programs leave set.
const ENCODING: GeneralPurpose = GeneralPurpose::new(&BCRYPT, NO_PAD.with_decode_allow_trailing_bits(true));
const COSTS: std::ops::RangeInclusive<i64> = 4..=31;
const DEFAULT_COST: i64 = 6;
const SALT_CHARACTERS: usize = 22;
const MAX_KEY_BYTES: usize = 72;

pub(super) fn declare(registry: &mut Registry) {
    let first = registry.all().len();
    registry.define("crypt(text, text) -> text", |call, args| crypt(call, args[0].as_bytes(), args[1].as_str()));
    registry
        .define("gen_salt(text) -> text; gen_salt(text, int4) -> text", |_, args| {
            new_salt(args[0].as_str(), args.get(1).map(Value::as_int).filter(|cost| *cost != 0).unwrap_or(DEFAULT_COST))
        })
        .volatile();
    registry.since(first).extension("pgcrypto");
}

fn other_algorithm() -> Error {
    Error::unsupported("a password hash other than bcrypt").hint("Use gen_salt('bf').")
}

fn new_salt(algorithm: &str, cost: i64) -> Result<Value> {
    match algorithm.to_ascii_lowercase().as_str() {
        "bf" if COSTS.contains(&cost) => {
            Ok(format!("$2a${cost:02}${}", ENCODING.encode(rand::random::<[u8; 16]>())).into())
        }
        "bf" => bail!(INVALID_PARAMETER_VALUE, "the cost of bcrypt must be from {} to {}", COSTS.start(), COSTS.end()),
        "des" | "xdes" | "md5" | "sha256crypt" | "sha512crypt" => Err(other_algorithm()),
        _ => bail!(INVALID_PARAMETER_VALUE, "unknown salt algorithm \"{algorithm}\""),
    }
}

/// `setting` is a salt or an earlier hash.
fn crypt(call: &Call, password: &[u8], setting: &str) -> Result<Value> {
    let invalid = || err!(INVALID_PARAMETER_VALUE, "invalid salt");
    let Some(rest) = setting.strip_prefix("$2a$") else {
        return Err(if setting.len() < 2 { invalid() } else { other_algorithm() });
    };
    let is_cost = |digits: &str| digits.len() == 2 && digits.bytes().all(|digit| digit.is_ascii_digit());
    let (cost, salt) = rest.split_once('$').filter(|parts| is_cost(parts.0)).ok_or_else(invalid)?;
    let cost = cost.parse().ok().filter(|cost| COSTS.contains(cost)).ok_or_else(invalid)?;
    let salt = salt.get(..SALT_CHARACTERS).and_then(|salt| ENCODING.decode(salt).ok()).ok_or_else(invalid)?;
    let key: Vec<u8> = password.iter().copied().chain([0]).take(MAX_KEY_BYTES).collect();

    // The rounds are run here, and not by a crate for bcrypt, so that a high cost can be cancelled.
    let mut cipher = Blowfish::bc_init_state();
    cipher.salted_expand_key(&salt, &key);
    for _ in 0..1_u64 << cost {
        call.env.check_interrupts()?;
        cipher.bc_expand_key(&key);
        cipher.bc_expand_key(&salt);
    }
    let mut hash = Vec::new();
    for block in b"OrpheanBeholderScryDoubt".as_chunks::<4>().0.chunks(2) {
        let plain = [block[0], block[1]].map(u32::from_be_bytes);
        hash.extend((0..64).fold(plain, |words, _| cipher.bc_encrypt(words)).into_iter().flat_map(u32::to_be_bytes));
    }
    hash.pop();
    Ok(format!("$2a${cost:02}${}{}", ENCODING.encode(salt), ENCODING.encode(hash)).into())
}
