//! Text to bytes and back: `encode`, character sets, Unicode escapes and normal forms.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use unicode_normalization::UnicodeNormalization;

use crate::error::check_size;
use crate::io::scalar::{decode_escapes, decode_hex, encode_escapes};
use crate::{Error, Registry, Result, Value, utf8};

/// The character sets, in the order of the numbers that catalogs know them by.
const ENCODINGS: &str = "SQL_ASCII EUC_JP EUC_CN EUC_KR EUC_TW EUC_JIS_2004 UTF8 MULE_INTERNAL LATIN1 LATIN2 LATIN3 \
    LATIN4 LATIN5 LATIN6 LATIN7 LATIN8 LATIN9 LATIN10 WIN1256 WIN1258 WIN866 WIN874 KOI8R WIN1251 WIN1252 ISO_8859_5 \
    ISO_8859_6 ISO_8859_7 ISO_8859_8 WIN1250 WIN1253 WIN1254 WIN1255 WIN1257 KOI8U SJIS BIG5 GBK UHC GB18030 JOHAB \
    SHIFT_JIS_2004";
const BASE64_LINE_BYTES: usize = 57;

pub(super) fn declare(registry: &mut Registry) {
    registry
        .define("encode(bytea, text) -> text", |_, args| encode(args[0].as_bytes(), args[1].as_str()).map(Value::from));
    registry
        .define("decode(text, text) -> bytea", |_, args| decode(args[0].as_str(), args[1].as_str()).map(Value::from));
    registry.define("convert_from(bytea, name) -> text", |_, args| read(&args[0], &args[1]).map(Value::from)).stable();
    registry.define("convert_to(text, name) -> bytea", |_, args| write(args[0].as_str(), &args[1])).stable();
    registry
        .define("convert(bytea, name, name) -> bytea", |_, args| write(&read(&args[0], &args[1])?, &args[2]))
        .stable();
    registry
        .define("length(bytea, name) -> int4", |_, args| Ok(super::length(&read(&args[0], &args[1])?).into()))
        .stable();
    registry.define("pg_encoding_to_char(int4) -> name", |_, args| {
        Ok(ENCODINGS.split(' ').nth(args[0].as_int() as usize).unwrap_or("").into())
    });
    registry.define("pg_char_to_encoding(name) -> int4", |_, args| {
        Ok(encoding(args[0].as_str()).map_or(-1, |(number, _)| number).into())
    });
    registry.define("getdatabaseencoding() -> name", |_, _| Ok("UTF8".into())).stable();
    registry.define("unistr(text) -> text", |_, args| unescape(args[0].as_str()).map(Value::from));
    registry.define("normalize(text, text = 'NFC') -> text", |_, args| normalize(args).map(Value::from));
    registry.define("is_normalized(text, text = 'NFC') -> bool", |_, args| {
        Ok((normalize(args)? == args[0].as_str()).into())
    });
}

fn unknown_format(format: &str) -> Error {
    err!(INVALID_PARAMETER_VALUE, "unrecognized encoding: \"{format}\"")
}

fn encode(bytes: &[u8], format: &str) -> Result<String> {
    check_size(bytes.len() * 2)?;
    let mut text = String::new();
    match format.to_ascii_lowercase().as_str() {
        "hex" => text = hex::encode(bytes),
        "escape" => encode_escapes(bytes, 1..=0x7f, &mut text),
        "base64" => {
            for line in bytes.chunks(BASE64_LINE_BYTES) {
                STANDARD.encode_string(line, &mut text);
                text.extend((line.len() == BASE64_LINE_BYTES).then_some('\n'));
            }
        }
        _ => return Err(unknown_format(format)),
    }
    Ok(text)
}

fn decode(text: &str, format: &str) -> Result<Vec<u8>> {
    use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
    const LENIENT: GeneralPurpose = GeneralPurpose::new(
        &base64::alphabet::STANDARD,
        GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
    );
    match format.to_ascii_lowercase().as_str() {
        "hex" => decode_hex(text),
        "escape" => decode_escapes(text),
        "base64" => LENIENT
            .decode(text.replace([' ', '\t', '\n', '\r'], ""))
            .map_err(|cause| err!(INVALID_PARAMETER_VALUE, "invalid base64 sequence").detail(cause)),
        _ => Err(unknown_format(format)),
    }
}

/// Case and punctuation do not count in the name.
fn encoding(name: &str) -> Option<(i32, &'static str)> {
    let plain = |name: &str| name.replace(|c: char| !c.is_ascii_alphanumeric(), "").to_ascii_uppercase();
    let wanted = match plain(name).as_str() {
        "UNICODE" => "UTF8".to_owned(),
        "ISO88591" => "LATIN1".to_owned(),
        other => other.to_owned(),
    };
    (0..).zip(ENCODINGS.split(' ')).find(|(_, known)| plain(known) == wanted)
}

/// Whether the named character set is Latin-1. Otherwise its bytes are taken as they are.
fn is_latin1(name: &Value) -> Result<bool> {
    match encoding(name.as_str()) {
        Some((_, known @ ("UTF8" | "SQL_ASCII" | "LATIN1"))) => Ok(known == "LATIN1"),
        Some((_, other)) => Err(Error::unsupported(format_args!("the encoding {other}"))),
        None => bail!(INVALID_PARAMETER_VALUE, "invalid encoding name \"{}\"", name.as_str()),
    }
}

fn read(bytes: &Value, encoding: &Value) -> Result<String> {
    if is_latin1(encoding)? && !bytes.as_bytes().contains(&0) {
        return Ok(bytes.as_bytes().iter().map(|&byte| char::from(byte)).collect());
    }
    utf8(bytes.as_bytes()).map(str::to_owned)
}

fn write(text: &str, encoding: &Value) -> Result<Value> {
    if !is_latin1(encoding)? {
        return Ok(text.as_bytes().into());
    }
    let missing = |c| err!(UNTRANSLATABLE_CHARACTER, "character \"{c}\" has no equivalent in encoding \"LATIN1\"");
    text.chars().map(|c| u8::try_from(c).map_err(|_| missing(c))).collect::<Result<Vec<u8>>>().map(Value::from)
}

fn normalize(args: &[Value]) -> Result<String> {
    let text = args[0].as_str();
    Ok(match args[1].as_str().to_ascii_uppercase().as_str() {
        "NFC" => text.nfc().collect(),
        "NFD" => text.nfd().collect(),
        "NFKC" => text.nfkc().collect(),
        "NFKD" => text.nfkd().collect(),
        _ => bail!(INVALID_PARAMETER_VALUE, "invalid normalization form: {}", args[1].as_str()),
    })
}

/// Replaces `\XXXX`, `\+XXXXXX`, `\uXXXX` and `\UXXXXXXXX`.
fn unescape(mut text: &str) -> Result<String> {
    let mut units: Vec<u16> = Vec::new();
    while let Some((plain, rest)) = text.split_once('\\') {
        units.extend(plain.encode_utf16());
        let (start, end) = match rest.bytes().next() {
            Some(b'\\') => (1, 1),
            Some(b'u') => (1, 5),
            Some(b'+') => (1, 7),
            Some(b'U') => (1, 9),
            _ => (0, 4),
        };
        let Some(digits) = rest.get(start..end).filter(|digits| digits.bytes().all(|byte| byte.is_ascii_hexdigit()))
        else {
            bail!(SYNTAX_ERROR, "invalid Unicode escape");
        };
        match u32::from_str_radix(digits, 16).unwrap_or('\\'.into()) {
            unit @ 1..=0xffff => units.push(unit as u16),
            code if let Some(c) = char::from_u32(code).filter(|&c| c != '\0') => {
                units.extend(&*c.encode_utf16(&mut [0; 2]))
            }
            code => bail!(INVALID_PARAMETER_VALUE, "invalid Unicode code point: {code:04X}"),
        }
        text = &rest[end..];
    }
    Ok(String::from_utf16(&units).map_err(|_| err!(SYNTAX_ERROR, "invalid Unicode surrogate pair"))? + text)
}
