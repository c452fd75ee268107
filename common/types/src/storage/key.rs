//! Index keys. Keys compare bytewise as their values do, equal values give equal bytes, and no key is a prefix of
//! another, so the keys of several columns can simply be joined.

use crate::value::{element_orders, float_order, lower_char};
use crate::{Json, Numeric, Value};

const NULL_FIRST: u8 = 0;
const PRESENT: u8 = 1;
const NULL_LAST: u8 = 2;
/// Ends a string or a list, and sorts before anything that could continue it.
const END: u8 = 0;

pub fn encode_key(value: &Value, descending: bool, nulls_first: bool, out: &mut Vec<u8>) {
    if value.is_null() {
        return out.push(if nulls_first { NULL_FIRST } else { NULL_LAST });
    }
    out.push(PRESENT);
    let start = out.len();
    ascending(value, out);
    if descending {
        invert(&mut out[start..]);
    }
}

fn invert(bytes: &mut [u8]) {
    bytes.iter_mut().for_each(|byte| *byte = !*byte);
}

fn ascending(value: &Value, out: &mut Vec<u8>) {
    match value {
        Value::Null => {}
        Value::Bool(value) => out.push((*value).into()),
        Value::Int(value) | Value::Time(value) | Value::Timestamp(value) => integer(*value, out),
        Value::Date(days) => integer((*days).into(), out),
        Value::Float4(_) | Value::Float8(_) => out.extend(float_order(value.as_float()).to_be_bytes()),
        Value::Enum(label) => out.extend(float_order(label.position).to_be_bytes()),
        Value::Numeric(number) => numeric(number, out),
        Value::Text(text) => string(text, out),
        Value::Bpchar(text) => string(text.trim_end_matches(' '), out),
        Value::Citext(text) => string(&text.chars().map(lower_char).collect::<String>(), out),
        Value::Bytea(value) => bytes(value, out),
        Value::TimeTz(time) => {
            integer(time.utc_micros(), out);
            integer((-time.offset_seconds).into(), out);
        }
        Value::Interval(interval) => out.extend((interval.span_micros() ^ i128::MIN).to_be_bytes()),
        Value::Uuid(bytes) => out.extend(bytes),
        Value::Inet(inet) => out.extend(inet.sort_key()),
        Value::Bits(bits) => {
            bytes(bits.bytes(), out);
            integer(bits.length() as i64, out);
        }
        Value::Jsonb(document) if document.is_empty_array() => out.push(END),
        Value::Jsonb(document) => json(document, out),
        Value::Array(array) => {
            list(&array.elements, out);
            array.shape().for_each(|number| integer(number.into(), out));
        }
        Value::TsVector(vector) => bytes(&vector.sort_key(), out),
        Value::TsQuery(query) => bytes(&query.sort_key(), out),
        Value::Vector(elements) | Value::HalfVector(elements) => {
            // A float of four bytes leaves the last three of these eight without news.
            element_orders(elements).for_each(|order| out.extend([PRESENT].iter().chain(&order.to_be_bytes()[..5])));
            out.push(END);
        }
        Value::Geometry(shape) => bytes(&shape.to_ewkb(), out),
        Value::Record(record) => list(&record.values, out),
        Value::Range(range) => {
            out.push(range.bounds.is_some().into());
            for (side, value, cut) in
                range.bounds.iter().flat_map(|(lower, upper)| [lower.position(), upper.position()])
            {
                out.push(side);
                ascending(value, out);
                out.push(cut);
            }
        }
    }
}

/// A byte that gives the sign and the length, then the significant bytes.
fn integer(value: i64, out: &mut Vec<u8>) {
    let length = 8 - (if value < 0 { !value } else { value }).leading_zeros() as u8 / 8;
    out.push(if value < 0 { 0x7f - length } else { 0x80 + length });
    out.extend(&value.to_be_bytes()[usize::from(8 - length)..]);
}

/// Text never holds a zero byte.
fn string(text: &str, out: &mut Vec<u8>) {
    out.extend(text.as_bytes());
    out.push(END);
}

fn bytes(bytes: &[u8], out: &mut Vec<u8>) {
    for &byte in bytes {
        out.push(byte);
        if byte == END {
            out.push(PRESENT);
        }
    }
    out.extend([END, END]);
}

fn list(values: &[Value], out: &mut Vec<u8>) {
    values.iter().for_each(|value| encode_key(value, false, false, out));
    out.push(END);
}

/// The class, the exponent, then the significant digits in pairs.
fn numeric(number: &Numeric, out: &mut Vec<u8>) {
    out.push(number.class());
    if number.is_zero() || !number.is_finite() {
        return;
    }
    let start = out.len();
    integer(number.exponent(), out);
    number.with_digits(|digits| {
        let pairs = digits.trim_end_matches('0').as_bytes().chunks(2);
        out.extend(pairs.map(|pair| 1 + (pair[0] - b'0') * 10 + pair.get(1).map_or(0, |digit| digit - b'0')));
    });
    out.push(END);
    if number.is_negative() {
        invert(&mut out[start..]);
    }
}

fn json(value: &Json, out: &mut Vec<u8>) {
    out.push(1 + value.rank());
    match value {
        Json::Null => {}
        Json::String(text) => string(text, out),
        Json::Number(number) => numeric(number, out),
        Json::Bool(value) => out.push((*value).into()),
        Json::Array(elements) => {
            integer(elements.len() as i64, out);
            elements.iter().for_each(|element| json(element, out));
        }
        Json::Object(members) => {
            integer(members.len() as i64, out);
            for (key, value) in members.iter() {
                string(key, out);
                json(value, out);
            }
        }
    }
}
