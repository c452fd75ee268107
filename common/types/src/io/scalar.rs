//! The text forms of the small types.

use super::{append, trim};
use crate::{ByteaOutput, Result, Value};

/// The most bytes in a name.
pub const MAX_NAME_BYTES: usize = 63;

/// Any unambiguous start of true, false, yes, no, on or off; or 1 or 0.
pub(crate) fn parse_bool(text: &str) -> Option<bool> {
    let word = trim(text).to_ascii_lowercase();
    let starts = |names: [&str; 4]| names.iter().any(|name| name.starts_with(&word));
    let (yes, no) = (starts(["true", "yes", "on", "1"]), starts(["false", "no", "off", "0"]));
    (yes != no).then_some(yes)
}

pub(crate) fn clip_name(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_NAME_BYTES)]
}

/// The byte that `\ooo` at the start of `bytes` stands for.
fn octal_escape(bytes: &[u8]) -> Option<u8> {
    let [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', ..] = bytes else { return None };
    Some((high - b'0') << 6 | (middle - b'0') << 3 | (low - b'0'))
}

pub(crate) fn parse_char(text: &str) -> Value {
    Value::Int(octal_escape(text.as_bytes()).filter(|_| text.len() == 4).or(text.bytes().next()).unwrap_or(0).into())
}

pub(super) fn write_char(byte: u8, out: &mut String) {
    match byte {
        0 => {}
        1..0x80 => out.push(byte.into()),
        _ => append(format_args!("\\{byte:03o}"), out),
    }
}

pub(super) fn parse_tid(text: &str) -> Option<i64> {
    let (block, offset) = trim(text).strip_prefix('(')?.strip_suffix(')')?.split_once(',')?;
    Some(i64::from(trim(block).parse::<u32>().ok()?) << 16 | i64::from(trim(offset).parse::<u16>().ok()?))
}

/// Positions in the upper half of the range would sort first, so they are refused.
pub(super) fn parse_lsn(text: &str) -> Option<i64> {
    let half = |digits: &str| u32::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+')).map(u64::from);
    let (high, low) = text.split_once('/')?;
    (half(high)? << 32 | half(low)?).try_into().ok()
}

/// 32 hexadecimal digits, perhaps in braces, with a hyphen allowed after each group of four.
pub(super) fn parse_uuid(text: &str) -> Option<[u8; 16]> {
    let mut rest = text.strip_prefix('{').map_or(Some(text), |inner| inner.strip_suffix('}'))?.as_bytes();
    let mut bytes = [0; 16];
    for (index, pair) in bytes.chunks_mut(2).enumerate() {
        if index > 0 {
            rest = rest.strip_prefix(b"-").unwrap_or(rest);
        }
        hex::decode_to_slice(rest.split_off(..4)?, pair).ok()?;
    }
    rest.is_empty().then_some(bytes)
}

/// `grantee=privileges/grantor`. The roles are kept by name.
pub(super) fn parse_aclitem(text: &str) -> Result<&str> {
    let Some((_, rest)) = text.rsplit_once('=') else { bail!(INVALID_TEXT_REPRESENTATION, "missing \"=\" sign") };
    if rest.chars().take_while(|&c| c != '/').any(|c| !"arwdDxtXUCTcsAm*".contains(c)) {
        bail!(INVALID_TEXT_REPRESENTATION, "invalid mode character: must be one of \"arwdDxtXUCTcsAm\"");
    }
    Ok(trim(text))
}

pub(super) fn parse_bytea(text: &str) -> Result<Vec<u8>> {
    text.strip_prefix("\\x").map_or_else(|| decode_escapes(text), decode_hex)
}

pub(crate) fn decode_hex(text: &str) -> Result<Vec<u8>> {
    let digit =
        |c: char| c.to_digit(16).ok_or_else(|| err!(INVALID_PARAMETER_VALUE, "invalid hexadecimal digit: \"{c}\""));
    let (mut bytes, mut chars) = (Vec::with_capacity(text.len() / 2), text.chars());
    while let Some(high) = chars.find(|c| !c.is_ascii_whitespace()) {
        let high = digit(high)?;
        let Some(low) = chars.next() else {
            bail!(INVALID_PARAMETER_VALUE, "invalid hexadecimal data: odd number of digits")
        };
        bytes.push((high << 4 | digit(low)?) as u8);
    }
    Ok(bytes)
}

pub(crate) fn decode_escapes(text: &str) -> Result<Vec<u8>> {
    let (mut bytes, mut rest) = (Vec::with_capacity(text.len()), text.as_bytes());
    while let Some(&first) = rest.first() {
        let (byte, length) = match rest {
            [b'\\', b'\\', ..] => (b'\\', 2),
            [b'\\', ..] => (
                octal_escape(rest)
                    .ok_or_else(|| err!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type bytea"))?,
                4,
            ),
            _ => (first, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
    Ok(bytes)
}

pub(super) fn write_bytea(bytes: &[u8], style: ByteaOutput, out: &mut String) {
    match style {
        ByteaOutput::Hex => out.extend(["\\x", &hex::encode(bytes)]),
        ByteaOutput::Escape => encode_escapes(bytes, 0x20..=0x7e, out),
    }
}

pub(crate) fn encode_escapes(bytes: &[u8], plain: std::ops::RangeInclusive<u8>, out: &mut String) {
    for byte in bytes {
        match byte {
            b'\\' => out.push_str("\\\\"),
            _ if plain.contains(byte) => out.push((*byte).into()),
            _ => append(format_args!("\\{byte:03o}"), out),
        }
    }
}

/// Six octets between colons or hyphens, or twelve digits in one, two or three groups.
pub(super) fn parse_mac(text: &str) -> Result<Vec<u8>> {
    let invalid = || crate::Error::syntax("macaddr", text);
    let body = trim(text);
    let separator = body.chars().find(|c| ":-.".contains(*c)).unwrap_or(':');
    let groups: Vec<_> = body.split(separator).collect();
    let octet = |digits: &&str| match u64::from_str_radix(digits, 16).map(u8::try_from) {
        Ok(Ok(octet)) => Ok(octet),
        Ok(Err(_)) => bail!(NUMERIC_VALUE_OUT_OF_RANGE, "invalid octet value in \"macaddr\" value: \"{text}\""),
        Err(_) => Err(invalid()),
    };
    match (groups.len(), separator) {
        (6, ':' | '-') => groups.iter().map(octet).collect(),
        (1 | 2, ':' | '-') | (3, '.' | '-') if groups.iter().all(|group| group.len() * groups.len() == 12) => {
            hex::decode(groups.concat()).map_err(|_| invalid())
        }
        _ => Err(invalid()),
    }
}

/// Six or eight pairs of digits, with one kind of separator between any of them.
pub(super) fn parse_mac8(text: &str) -> Option<Vec<u8>> {
    let body = trim(text);
    let groups = body.split(body.chars().find(|c| ":-.".contains(*c)).unwrap_or(':'));
    let bytes = groups
        .map(|group| hex::decode(group).ok().filter(|bytes| !bytes.is_empty()))
        .collect::<Option<Vec<_>>>()?
        .concat();
    matches!(bytes.len(), 6 | 8).then(|| widen_mac(&bytes))
}

/// An address of six or eight bytes as one of eight.
pub(crate) fn widen_mac(bytes: &[u8]) -> Vec<u8> {
    [&bytes[..3], if bytes.len() == 6 { &[0xff, 0xfe] } else { &[] }, &bytes[3..]].concat()
}
