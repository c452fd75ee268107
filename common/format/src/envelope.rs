//! The wrapping of every stored structure and message: its kind, a format version and a checksum.

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::FormatError;

const HEADER_BYTES: usize = 5;

/// A structure that is stored or sent. Any change to its fields needs a new `VERSION`.
pub trait Versioned: Serialize + DeserializeOwned {
    const MAGIC: [u8; 4];
    const VERSION: u8;
    /// What to call it in an error.
    const WHAT: &'static str;

    fn seal(&self) -> Bytes {
        let header = [&Self::MAGIC[..], &[Self::VERSION]].concat();
        let mut bytes = postcard::to_extend(self, header).expect("plain data always serialises");
        bytes.extend(crc32c::crc32c(&bytes).to_le_bytes());
        bytes.into()
    }

    fn unseal(bytes: &[u8]) -> Result<Self, FormatError> {
        let damaged = || FormatError::Damaged { what: Self::WHAT };
        let (covered, checksum) = bytes.split_last_chunk().ok_or_else(damaged)?;
        let (header, body) = covered.split_at_checked(HEADER_BYTES).ok_or_else(damaged)?;
        if crc32c::crc32c(covered) != u32::from_le_bytes(*checksum) || header[..4] != Self::MAGIC {
            return Err(damaged());
        }
        if header[4] != Self::VERSION {
            return Err(FormatError::UnknownVersion { what: Self::WHAT, version: header[4] });
        }
        postcard::from_bytes(body).map_err(|_| damaged())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Serialize, serde::Deserialize)]
    struct Note<const VERSION: u8>(String);

    impl<const VERSION: u8> Versioned for Note<VERSION> {
        const MAGIC: [u8; 4] = *b"NOTE";
        const VERSION: u8 = VERSION;
        const WHAT: &'static str = "a note";
    }

    #[test]
    fn every_flipped_bit_and_cut_is_noticed() {
        let sealed = Note::<1>("hello".into()).seal();
        assert_eq!(Note::<1>::unseal(&sealed), Ok(Note("hello".into())));
        for bit in 0..sealed.len() * 8 {
            let mut bytes = sealed.to_vec();
            bytes[bit / 8] ^= 1 << (bit % 8);
            assert!(Note::<1>::unseal(&bytes).is_err());
            assert!(Note::<1>::unseal(&sealed[..bit / 8]).is_err());
        }
    }

    #[test]
    fn a_newer_version_is_told_from_damage() {
        let error = Note::<1>::unseal(&Note::<2>(String::new()).seal()).unwrap_err();
        assert_eq!(error, FormatError::UnknownVersion { what: "a note", version: 2 });
    }
}
