//! The list of a backup's objects, with their checksums and its own. It is JSON, so that it can be read without Tarn.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub tenant: String,
    pub database: String,
    pub taken_at: String,
    /// A part's place here is its object's name, so no manifest can lead elsewhere.
    pub parts: Vec<Stored>,
}

#[derive(Serialize, Deserialize)]
pub struct Stored {
    pub bytes: usize,
    pub sha256: String,
    pub uncompressed_bytes: usize,
}

#[derive(Serialize, Deserialize)]
struct Envelope<'a> {
    version: u32,
    /// Of the text of `backup`.
    sha256: String,
    #[serde(borrow)]
    backup: &'a RawValue,
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

impl Manifest {
    pub fn encode(&self) -> Result<Vec<u8>> {
        let backup = to_raw_value(self)?;
        Ok(serde_json::to_vec(&Envelope {
            version: VERSION,
            sha256: sha256(backup.get().as_bytes()),
            backup: &backup,
        })?)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        const DAMAGED: &str = "the backup is damaged: its manifest is not as it was written";
        let Envelope { version, sha256: expected, backup } = serde_json::from_slice(bytes).context(DAMAGED)?;
        ensure!(version == VERSION, "the backup has format version {version}, which this release of Tarn cannot read");
        ensure!(sha256(backup.get().as_bytes()) == expected, DAMAGED);
        serde_json::from_str(backup.get()).context(DAMAGED)
    }

    pub fn summary(&self) -> Value {
        let (Self { tenant, database, taken_at, parts }, bytes) = (self, self.parts.iter().map(|part| part.bytes));
        let (parts, bytes) = (parts.len(), bytes.sum::<usize>());
        json!({ "tenant": tenant, "database": database, "taken_at": taken_at, "parts": parts, "bytes": bytes })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_flipped_bit_and_cut_is_noticed() {
        let parts = vec![Stored { bytes: 1, sha256: sha256(b"a"), uncompressed_bytes: 2 }];
        let manifest = Manifest { tenant: "acme".into(), database: "shop".into(), taken_at: "noon".into(), parts };
        let encoded = manifest.encode().unwrap();
        assert_eq!(Manifest::decode(&encoded).unwrap().summary(), manifest.summary());
        for bit in 0..encoded.len() * 8 {
            let mut bytes = encoded.clone();
            bytes[bit / 8] ^= 1 << (bit % 8);
            assert!(Manifest::decode(&bytes).is_err() && Manifest::decode(&encoded[..bit / 8]).is_err());
        }
    }
}
