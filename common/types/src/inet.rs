//! IP addresses with a network mask: `inet` and `cidr`.

use std::cmp::Ordering;
use std::net::{Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Inet {
    /// An IPv4 address fills the first four, and the rest are zero.
    octets: [u8; 16],
    pub prefix_bits: u8,
    pub is_v6: bool,
}

impl Inet {
    /// `None` unless there are 4 or 16 octets and the prefix fits them.
    pub fn new(address: &[u8], prefix_bits: u8) -> Option<Inet> {
        let mut octets = [0; 16];
        octets.get_mut(..address.len())?.copy_from_slice(address);
        (matches!(address.len(), 4 | 16) && usize::from(prefix_bits) <= address.len() * 8).then_some(Inet {
            octets,
            prefix_bits,
            is_v6: address.len() == 16,
        })
    }

    pub(crate) fn parse(text: &str, is_cidr: bool) -> Result<Inet> {
        let inet =
            Inet::read(text, is_cidr).ok_or_else(|| Error::syntax(if is_cidr { "cidr" } else { "inet" }, text))?;
        if is_cidr && inet != inet.network() {
            return Err(err!(INVALID_TEXT_REPRESENTATION, "invalid cidr value: \"{text}\"")
                .detail("Value has bits set to right of mask."));
        }
        Ok(inet)
    }

    fn read(text: &str, is_cidr: bool) -> Option<Inet> {
        let byte = |digits: &str| digits.parse::<u8>().ok().filter(|_| !digits.starts_with('+'));
        let (address, prefix) = match text.split_once('/') {
            Some((address, prefix)) => (address, Some(byte(prefix)?)),
            None => (text, None),
        };
        if address.contains(':') {
            return Inet::new(&address.parse::<Ipv6Addr>().ok()?.octets(), prefix.unwrap_or(128));
        }
        let mut octets =
            address.split('.').map(byte).collect::<Option<Vec<u8>>>().filter(|octets| octets.len() <= 4)?;
        let given_bits = octets.len() as u8 * 8;
        let prefix = match prefix {
            Some(prefix) if is_cidr || prefix / 8 <= given_bits / 8 => prefix,
            // Without a mask, a network has that of its class, widened to the octets that were written.
            None if is_cidr => match octets[0] {
                240.. => 32,
                224.. if given_bits == 8 => 4,
                224.. | ..128 => given_bits,
                192.. => given_bits.max(24),
                128.. => given_bits.max(16),
            },
            None if given_bits == 32 => 32,
            _ => return None,
        };
        octets.resize(4, 0);
        Inet::new(&octets, prefix)
    }

    pub fn octets(&self) -> &[u8] {
        &self.octets[..usize::from(self.max_bits() / 8)]
    }

    pub fn max_bits(self) -> u8 {
        if self.is_v6 { 128 } else { 32 }
    }

    /// The address as a number.
    pub(crate) fn number(self) -> u128 {
        u128::from_be_bytes(self.octets) >> (128 - self.max_bits())
    }

    /// Bits beyond the width of the family are dropped.
    pub(crate) fn with_number(self, number: u128) -> Inet {
        Inet { octets: (number << (128 - self.max_bits())).to_be_bytes(), ..self }
    }

    pub(crate) fn with_prefix(self, prefix_bits: u8) -> Inet {
        Inet { prefix_bits, ..self }
    }

    pub(crate) fn host_mask(self) -> u128 {
        u128::MAX.unbounded_shr(u32::from(128 - self.max_bits() + self.prefix_bits))
    }

    pub(crate) fn network(self) -> Inet {
        self.with_number(self.number() & !self.host_mask())
    }

    /// Whether `other` lies within this network, or is it.
    pub(crate) fn covers(self, other: Inet) -> bool {
        self.is_v6 == other.is_v6
            && self.prefix_bits <= other.prefix_bits
            && self.network() == other.with_prefix(self.prefix_bits).network()
    }

    pub(crate) fn host(self) -> String {
        let number = self.number();
        match (self.is_v6, number >> 16) {
            (false, _) => Ipv4Addr::from(number as u32).to_string(),
            (true, 1..=0xffff) => format!("::{}", Ipv4Addr::from(number as u32)),
            (true, _) => Ipv6Addr::from(number).to_string(),
        }
    }

    pub(crate) fn text(self, always_prefix: bool) -> String {
        if always_prefix || self.prefix_bits < self.max_bits() {
            format!("{}/{}", self.host(), self.prefix_bits)
        } else {
            self.host()
        }
    }

    /// Bytes that compare as addresses do: by family, network, length of the prefix and then host.
    pub(crate) fn sort_key(self) -> [u8; 34] {
        let mut key = [0; 34];
        (key[0], key[17]) = (self.is_v6.into(), self.prefix_bits);
        key[1..17].copy_from_slice(&self.network().octets);
        key[18..].copy_from_slice(&self.octets);
        key
    }
}

impl Ord for Inet {
    fn cmp(&self, other: &Inet) -> Ordering {
        self.sort_key().cmp(&other.sort_key())
    }
}

impl PartialOrd for Inet {
    fn partial_cmp(&self, other: &Inet) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
