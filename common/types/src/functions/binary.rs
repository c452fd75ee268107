//! Binary strings: `bytea`, `bit` and `bit varying`.

use super::text::{overlay_span, span};
use crate::error::check_size;
use crate::{Bits, Registry, Result, Value};

pub(super) fn declare(registry: &mut Registry) {
    bytes(registry);
    bits(registry);
    registry.define_for(&["bytea", "bit"], "bit_count($) -> int8", |_, args| {
        let bytes = if let Value::Bits(bits) = &args[0] { bits.bytes() } else { args[0].as_bytes() };
        Ok(bytes.iter().map(|byte| i64::from(byte.count_ones())).sum::<i64>().into())
    });
}

fn substring<T: Clone>(units: &[T], args: &[Value]) -> Result<Vec<T>> {
    let (start, end) = span(&args[1], args.get(2))?;
    Ok(units[(start as usize).min(units.len())..(end as usize).min(units.len())].to_vec())
}

fn overlay<T: Clone>(units: &[T], new: &[T], args: &[Value]) -> Result<Vec<T>> {
    let (before, after) = overlay_span(args, new.len() as i64)?;
    check_size(units.len() + new.len())?;
    Ok([&units[..(before as usize).min(units.len())], new, &units[(after as usize).min(units.len())..]].concat())
}

fn index(value: &Value, length: usize) -> Result<usize> {
    let index = usize::try_from(value.as_int()).ok().filter(|&index| index < length);
    index.ok_or_else(|| {
        err!(ARRAY_SUBSCRIPT_ERROR, "index {} out of valid range, 0..{}", value.as_int(), length as i64 - 1)
    })
}

fn new_bit(value: &Value) -> Result<u8> {
    match value.as_int() {
        bit @ 0..=1 => Ok(bit as u8),
        _ => bail!(INVALID_PARAMETER_VALUE, "new bit must be 0 or 1"),
    }
}

fn bytes(registry: &mut Registry) {
    registry.define("length(bytea) -> int4", |_, args| Ok(args[0].as_bytes().len().into()));
    registry.define("bytea || bytea -> bytea", |_, args| {
        check_size(args[0].as_bytes().len() + args[1].as_bytes().len())?;
        Ok([args[0].as_bytes(), args[1].as_bytes()].concat().into())
    });
    registry.define_for(
        &["substr", "substring"],
        "$(bytea, int4) -> bytea; $(bytea, int4, int4) -> bytea",
        |_, args| substring(args[0].as_bytes(), args).map(Value::from),
    );
    registry.define_for(&["", ", int4"], "overlay(bytea, bytea, int4$) -> bytea", |_, args| {
        overlay(args[0].as_bytes(), args[1].as_bytes(), args).map(Value::from)
    });
    registry.define("position(bytea, bytea) -> int4", |_, args| {
        Ok(memchr::memmem::find(args[0].as_bytes(), args[1].as_bytes()).map_or(0, |offset| offset + 1).into())
    });
    registry.define("reverse(bytea) -> bytea", |_, args| {
        Ok(args[0].as_bytes().iter().rev().copied().collect::<Vec<_>>().into())
    });
    fn trim(args: &[Value], left: bool, right: bool) -> Result<Value> {
        let mut listed = [false; 256];
        args[1].as_bytes().iter().for_each(|&byte| listed[usize::from(byte)] = true);
        let unwanted = |byte: &&u8| listed[usize::from(**byte)];
        let bytes = args[0].as_bytes();
        let bytes = &bytes[if left { bytes.iter().take_while(unwanted).count() } else { 0 }..];
        Ok(bytes[..bytes.len() - if right { bytes.iter().rev().take_while(unwanted).count() } else { 0 }].into())
    }
    registry.define("btrim(bytea, bytea) -> bytea", |_, args| trim(args, true, true));
    registry.define("ltrim(bytea, bytea) -> bytea", |_, args| trim(args, true, false));
    registry.define("rtrim(bytea, bytea) -> bytea", |_, args| trim(args, false, true));
    registry.define("get_byte(bytea, int4) -> int4", |_, args| {
        let bytes = args[0].as_bytes();
        Ok(Value::Int(bytes[index(&args[1], bytes.len())?].into()))
    });
    registry.define("set_byte(bytea, int4, int4) -> bytea", |_, args| {
        let mut bytes = args[0].as_bytes().to_vec();
        let at = index(&args[1], bytes.len())?;
        bytes[at] = args[2].as_int() as u8;
        Ok(bytes.into())
    });
    registry.define("get_bit(bytea, int8) -> int4", |_, args| {
        let at = index(&args[1], args[0].as_bytes().len() * 8)?;
        Ok(Value::Int((args[0].as_bytes()[at / 8] >> (at % 8) & 1).into()))
    });
    registry.define("set_bit(bytea, int8, int4) -> bytea", |_, args| {
        let mut bytes = args[0].as_bytes().to_vec();
        let at = index(&args[1], bytes.len() * 8)?;
        bytes[at / 8] = bytes[at / 8] & !(1 << (at % 8)) | new_bit(&args[2])? << (at % 8);
        Ok(bytes.into())
    });
}

fn bits(registry: &mut Registry) {
    fn unpacked(value: &Value) -> Vec<bool> {
        value.as_bits().iter().collect()
    }
    fn packed(bits: impl IntoIterator<Item = bool>) -> Value {
        bits.into_iter().collect::<Bits>().into()
    }
    fn combine(args: &[Value], name: &str, operation: fn(u8, u8) -> u8) -> Result<Value> {
        args[0].as_bits().combine(args[1].as_bits(), name, operation).map(Value::from)
    }
    fn shift_left(bits: &Bits, places: i64) -> Result<Value> {
        let zeros = |count| std::iter::repeat_n(false, count);
        let moved = zeros((-places).max(0) as usize).chain(bits.iter().skip(places.max(0) as usize));
        Ok(packed(moved.chain(zeros(bits.length())).take(bits.length())))
    }
    registry.define("length(bit) -> int4; bit_length(bit) -> int4", |_, args| Ok(args[0].as_bits().length().into()));
    registry.define("octet_length(bit) -> int4", |_, args| Ok(args[0].as_bits().bytes().len().into()));
    registry.define("varbit || varbit -> varbit", |_, args| {
        if args[0].as_bits().length() + args[1].as_bits().length() > i32::MAX as usize {
            bail!(PROGRAM_LIMIT_EXCEEDED, "bit string length exceeds the maximum allowed ({})", i32::MAX);
        }
        Ok(packed(args[0].as_bits().iter().chain(args[1].as_bits().iter())))
    });
    registry.define("bit & bit -> bit", |_, args| combine(args, "AND", |a, b| a & b));
    registry.define("bit | bit -> bit", |_, args| combine(args, "OR", |a, b| a | b));
    registry.define("bit # bit -> bit", |_, args| combine(args, "XOR", |a, b| a ^ b));
    registry.define("~ bit -> bit", |_, args| Ok(packed(args[0].as_bits().iter().map(|bit| !bit))));
    registry.define("bit << int4 -> bit", |_, args| shift_left(args[0].as_bits(), args[1].as_int()));
    registry.define("bit >> int4 -> bit", |_, args| shift_left(args[0].as_bits(), -args[1].as_int()));
    registry.define_for(&["", ", int4"], "substring(bit, int4$) -> bit", |_, args| {
        substring(&unpacked(&args[0]), args).map(packed)
    });
    registry.define_for(&["", ", int4"], "overlay(bit, bit, int4$) -> bit", |_, args| {
        overlay(&unpacked(&args[0]), &unpacked(&args[1]), args).map(packed)
    });
    registry.define("position(bit, bit) -> int4", |_, args| {
        let [whole, part] = [0, 1].map(|index| args[index].as_bits().to_string());
        Ok(if whole.is_empty() { 0 } else { super::text::position(&whole, &part) }.into())
    });
    registry.define("get_bit(bit, int4) -> int4", |_, args| {
        let at = index(&args[1], args[0].as_bits().length())?;
        Ok(Value::Int((args[0].as_bits().bytes()[at / 8] >> (7 - at % 8) & 1).into()))
    });
    registry.define("set_bit(bit, int4, int4) -> bit", |_, args| {
        let mut bits = unpacked(&args[0]);
        let at = index(&args[1], bits.len())?;
        bits[at] = new_bit(&args[2])? == 1;
        Ok(packed(bits))
    });
}
