//! Digests, checksums and hashes, those of the extension `pgcrypto` included.

use hmac::{Hmac, KeyInit, Mac};
use md5::Md5;
use sha1::Sha1;
use sha2::{Digest, Sha224, Sha256, Sha384, Sha512};

use crate::{Registry, Result, Value};

const MAX_RANDOM_BYTES: i64 = 1024;

pub(super) fn declare(registry: &mut Registry) {
    let strings = ["text", "bytea"];
    registry.define_for(&strings, "md5($) -> text", |_, args| Ok(hex::encode(Md5::digest(args[0].as_bytes())).into()));
    registry.define("sha224(bytea) -> bytea", |_, args| digest("sha224", &args[0], None));
    registry.define("sha256(bytea) -> bytea", |_, args| digest("sha256", &args[0], None));
    registry.define("sha384(bytea) -> bytea", |_, args| digest("sha384", &args[0], None));
    registry.define("sha512(bytea) -> bytea", |_, args| digest("sha512", &args[0], None));
    registry.define("crc32(bytea) -> int8", |_, args| Ok(crc32fast::hash(args[0].as_bytes()).into()));
    registry.define("crc32c(bytea) -> int8", |_, args| Ok(crc32c::crc32c(args[0].as_bytes()).into()));
    registry.define_for(
        &["text", "name", "bytea", "int2", "int4", "int8"],
        "hash$($) -> int4; hash$extended($, int8) -> int8",
        |_, args| {
            let seed = args.get(1).map_or(0, Value::as_int) as u64;
            let hash = hash_value(&args[0], seed);
            Ok(if args.len() > 1 { (hash as i64).into() } else { (hash as i32).into() })
        },
    );

    let first = registry.all().len();
    registry.define_for(&strings, "digest($, text) -> bytea", |_, args| digest(args[1].as_str(), &args[0], None));
    registry.define_for(&strings, "hmac($, $, text) -> bytea", |_, args| {
        digest(args[2].as_str(), &args[0], Some(&args[1]))
    });
    registry
        .define("gen_random_bytes(int4) -> bytea", |_, args| match args[0].as_int() {
            count @ 1..=MAX_RANDOM_BYTES => Ok((0..count).map(|_| rand::random()).collect::<Vec<u8>>().into()),
            _ => bail!(EXTERNAL_ROUTINE_INVOCATION_EXCEPTION, "Length not in range"),
        })
        .volatile();
    registry.since(first).extension("pgcrypto");
}

/// Equal values hash alike. For numbers, strings, times and UUIDs the result is PostgreSQL's.
fn hash_value(value: &Value, seed: u64) -> u64 {
    match value {
        // The halves are folded so that a number hashes alike at every width.
        Value::Int(number) | Value::Time(number) | Value::Timestamp(number) => {
            lookup3(&((number ^ (number ^ number >> 63) >> 32) as u32).to_le_bytes(), seed)
        }
        Value::Date(days) => lookup3(&days.to_le_bytes(), seed),
        Value::Bool(value) => lookup3(&u32::from(*value).to_le_bytes(), seed),
        Value::Text(_) | Value::Bytea(_) => lookup3(value.as_bytes(), seed),
        Value::Bpchar(text) => lookup3(text.trim_end_matches(' ').as_bytes(), seed),
        Value::Uuid(bytes) => lookup3(bytes, seed),
        other => {
            let mut key = Vec::new();
            crate::encode_key(other, false, false, &mut key);
            lookup3(&key, seed)
        }
    }
}

/// The hash that places a row in a hash partition, as PostgreSQL does, so that its dumps load. Stored rows depend on it.
pub fn partition_hash(key: &[Value]) -> u64 {
    const SEED: u64 = 0x7a5b_2236_7996_dcfd;
    key.iter().filter_map(Value::non_null).fold(0, |hash, value| {
        hash ^ [0x49a0_f4dd_15e5_a8e3, hash << 54, hash >> 7]
            .into_iter()
            .fold(hash_value(value, SEED), u64::wrapping_add)
    })
}

/// With a key, this is the HMAC.
fn digest(algorithm: &str, data: &Value, key: Option<&Value>) -> Result<Value> {
    macro_rules! with {
        ($hash:ty) => {
            match key {
                None => <$hash>::digest(data.as_bytes()).to_vec(),
                Some(key) => {
                    let mac = Hmac::<$hash>::new_from_slice(key.as_bytes()).expect("a key may have any length");
                    mac.chain_update(data.as_bytes()).finalize().into_bytes().to_vec()
                }
            }
        };
    }
    Ok(Value::from(match algorithm.to_ascii_lowercase().as_str() {
        "md5" => with!(Md5),
        "sha1" => with!(Sha1),
        "sha224" => with!(Sha224),
        "sha256" => with!(Sha256),
        "sha384" => with!(Sha384),
        "sha512" => with!(Sha512),
        _ => bail!(INVALID_PARAMETER_VALUE, "Cannot use \"{algorithm}\": No such hash algorithm"),
    }))
}

/// Bob Jenkins's lookup3, started and ended so as to give PostgreSQL's values: applications keep them as lock keys.
fn lookup3(bytes: &[u8], seed: u64) -> u64 {
    fn absorb(state: &mut [u32; 3], words: [u32; 3]) {
        state.iter_mut().zip(words).for_each(|(part, word)| *part = part.wrapping_add(word));
    }
    fn mix(state: &mut [u32; 3]) {
        for (round, rotation) in [4, 6, 8, 16, 19, 4].into_iter().enumerate() {
            let [a, b, c] = [round % 3, (round + 1) % 3, (round + 2) % 3];
            state[a] = state[a].wrapping_sub(state[c]) ^ state[c].rotate_left(rotation);
            state[c] = state[c].wrapping_add(state[b]);
        }
    }
    let words = |block: &[u8]| {
        [0, 4, 8].map(|start| block.iter().skip(start).take(4).rev().fold(0, |word, &byte| word << 8 | u32::from(byte)))
    };
    let mut state = [0x9e37_79b9_u32.wrapping_add(bytes.len() as u32).wrapping_add(3_923_095); 3];
    if seed != 0 {
        absorb(&mut state, [(seed >> 32) as u32, seed as u32, 0]);
        mix(&mut state);
    }
    let (blocks, tail) = bytes.as_chunks::<12>();
    for block in blocks {
        absorb(&mut state, words(block));
        mix(&mut state);
    }
    let [a, b, c] = words(tail);
    absorb(&mut state, [a, b, c << 8]);
    for (round, rotation) in [14, 11, 25, 16, 4, 14, 24].into_iter().enumerate() {
        let (target, source) = ((round + 2) % 3, state[(round + 1) % 3]);
        state[target] = (state[target] ^ source).wrapping_sub(source.rotate_left(rotation));
    }
    u64::from(state[1]) << 32 | u64::from(state[2])
}
