//! Character strings. Positions and lengths count characters, from 1.

mod citext;
mod encoding;
mod format;
mod like;
mod regexp;

use crate::error::check_size;
use crate::value::{lower_char, upper_char};
use crate::{Array, Body, Call, Registry, Result, Value, output, quote_identifier, quote_literal};

pub(super) fn declare(registry: &mut Registry) {
    joining(registry);
    measuring(registry);
    cutting(registry);
    changing(registry);
    splitting(registry);
    quoting(registry);
    like::declare(registry);
    regexp::declare(registry);
    format::declare(registry);
    encoding::declare(registry);
    citext::declare(registry);
}

/// The byte at which the character with this index from 0 begins, or the end.
pub(super) fn byte_offset(text: &str, index: i64) -> usize {
    let index = (index.max(0) as usize).min(text.len());
    if text.as_bytes()[..index].is_ascii() {
        return index;
    }
    text.char_indices().nth(index).map_or(text.len(), |(offset, _)| offset)
}

pub(super) fn length(text: &str) -> i64 {
    text.chars().count() as i64
}

pub(super) fn lower(text: &str) -> String {
    if text.is_ascii() { text.to_ascii_lowercase() } else { text.chars().map(lower_char).collect() }
}

/// The indexes from 0 that `substring(… FROM start FOR count)` asks for. They may lie beyond the end.
pub(super) fn span(start: &Value, count: Option<&Value>) -> Result<(i64, i64)> {
    let first = start.as_int() - 1;
    match count.map(Value::as_int) {
        Some(..0) => bail!(SUBSTRING_ERROR, "negative substring length not allowed"),
        Some(count) => Ok((first.max(0), (first + count).max(0))),
        None => Ok((first.max(0), i64::MAX)),
    }
}

/// For `overlay`: how many units stay before the replacement, and the index from which the rest stay.
pub(super) fn overlay_span(args: &[Value], replacement_length: i64) -> Result<(i64, i64)> {
    let (start, count) = (args[2].as_int(), args.get(3).map_or(replacement_length, Value::as_int));
    if start <= 0 {
        bail!(SUBSTRING_ERROR, "negative substring length not allowed");
    } else if i32::try_from(start + count).is_err() {
        bail!(NUMERIC_VALUE_OUT_OF_RANGE, "integer out of range");
    }
    Ok((start - 1, (start - 1 + count).max(0)))
}

fn joined(parts: &[&str]) -> Result<Value> {
    check_size(parts.iter().map(|part| part.len()).sum())?;
    Ok(parts.concat().into())
}

/// An argument as its cast to text gives it, which for a few types is not how it prints.
fn cast_to_text(call: &Call, args: &[Value], index: usize) -> String {
    match &args[index] {
        Value::Bool(value) => value.to_string(),
        Value::Bpchar(text) => text.trim_end_matches(' ').to_owned(),
        Value::Inet(inet) => inet.text(true),
        other => crate::output_string(other, call.arg_types[index].oid, call.env),
    }
}

fn joining(registry: &mut Registry) {
    registry.define("text || text -> text; textcat(text, text) -> text", |_, args| {
        joined(&[args[0].as_str(), args[1].as_str()])
    });
    registry
        .define("text || anynonarray -> text; anynonarray || text -> text", |call, args| {
            joined(&[&cast_to_text(call, args, 0), &cast_to_text(call, args, 1)])
        })
        .stable();
    registry.define("concat(variadic any) -> text", |call, args| concatenate(call, args, 0, "")).lax().stable();
    registry
        .define("concat_ws(text, variadic any) -> text", |call, args| match args[0].non_null() {
            Some(separator) => concatenate(call, args, 1, separator.as_str()),
            None => Ok(Value::Null),
        })
        .lax()
        .stable();
    registry.define("repeat(text, int4) -> text", |_, args| {
        let count = args[1].as_int().max(0) as usize;
        check_size(args[0].as_str().len() * count)?;
        Ok(args[0].as_str().repeat(count).into())
    });
    registry.define_for(&["", ", text"], "lpad(text, int4$) -> text", |_, args| pad(args, true));
    registry.define_for(&["", ", text"], "rpad(text, int4$) -> text", |_, args| pad(args, false));
}

fn concatenate(call: &Call, args: &[Value], first: usize, separator: &str) -> Result<Value> {
    let mut text = String::new();
    let present = args.iter().zip(call.arg_types).skip(first).filter(|(value, _)| !value.is_null());
    for (index, (value, ty)) in present.enumerate() {
        text.push_str(if index > 0 { separator } else { "" });
        output(value, ty.oid, call.env, &mut text);
        check_size(text.len())?;
    }
    Ok(text.into())
}

fn pad(args: &[Value], on_left: bool) -> Result<Value> {
    let (text, wanted) = (args[0].as_str(), args[1].as_int().max(0));
    let kept = &text[..byte_offset(text, wanted)];
    let (fill, missing) = (args.get(2).map_or(" ", Value::as_str), (wanted - length(kept)) as usize);
    check_size(if fill.is_empty() { 0 } else { missing * 4 })?;
    let padding: String = fill.chars().cycle().take(missing).collect();
    joined(&if on_left { [&padding, kept] } else { [kept, &padding] })
}

fn measuring(registry: &mut Registry) {
    let strings = ["text", "bpchar"];
    registry.define_for(
        &strings,
        "length($) -> int4; char_length($) -> int4; character_length($) -> int4",
        |_, args| {
            Ok(length(if let Value::Bpchar(text) = &args[0] { text.trim_end_matches(' ') } else { args[0].as_str() })
                .into())
        },
    );
    registry.define_for(&["text", "bpchar", "bytea"], "octet_length($) -> int4", |_, args| {
        Ok(args[0].as_bytes().len().into())
    });
    registry.define_for(&["text", "bytea"], "bit_length($) -> int4", |_, args| {
        crate::io::number::fit_integer(Some(args[0].as_bytes().len() as i64 * 8), crate::oid::INT4)
    });
    registry.define("strpos(text, text) -> int4; position(text, text) -> int4", |_, args| {
        Ok(position(args[0].as_str(), args[1].as_str()).into())
    });
    registry.define("starts_with(text, text) -> bool; text ^@ text -> bool", |_, args| {
        Ok(args[0].as_str().starts_with(args[1].as_str()).into())
    });
    registry.define("ascii(text) -> int4", |_, args| Ok(args[0].as_str().chars().next().map_or(0, u32::from).into()));
    registry.define("chr(int4) -> text", |_, args| match (args[0].as_int(), char::from_u32(args[0].as_oid())) {
        (..0, _) => bail!(INVALID_PARAMETER_VALUE, "character number must be positive"),
        (0, _) => bail!(PROGRAM_LIMIT_EXCEEDED, "null character not permitted"),
        (code, None) => bail!(PROGRAM_LIMIT_EXCEEDED, "requested character not valid for encoding: {code}"),
        (_, Some(character)) => Ok(character.to_string().into()),
    });
}

/// Where `needle` first occurs, or 0.
pub(super) fn position(text: &str, needle: &str) -> i64 {
    text.find(needle).map_or(0, |offset| length(&text[..offset]) + 1)
}

fn cutting(registry: &mut Registry) {
    registry.define_for(&["substr", "substring"], "$(text, int4) -> text; $(text, int4, int4) -> text", |_, args| {
        let (text, (start, end)) = (args[0].as_str(), span(&args[1], args.get(2))?);
        Ok(text[byte_offset(text, start)..byte_offset(text, end)].into())
    });
    registry.define("left(text, int4) -> text", |_, args| {
        let (text, count) = (args[0].as_str(), args[1].as_int());
        Ok(text[..byte_offset(text, if count < 0 { length(text) + count } else { count })].into())
    });
    registry.define("right(text, int4) -> text", |_, args| {
        let (text, count) = (args[0].as_str(), args[1].as_int());
        Ok(text[byte_offset(text, if count < 0 { -count } else { length(text) - count })..].into())
    });
    fn unwanted(args: &[Value]) -> impl Fn(char) -> bool {
        let characters = args.get(1).map_or(" ", Value::as_str);
        let many: Option<foldhash::HashSet<char>> = (characters.len() > 64).then(|| characters.chars().collect());
        move |c| many.as_ref().map_or_else(|| characters.contains(c), |many| many.contains(&c))
    }
    let optional = ["", ", text"];
    registry.define_for(&optional, "btrim(text$) -> text", |_, args| {
        Ok(args[0].as_str().trim_matches(unwanted(args)).into())
    });
    registry.define_for(&optional, "ltrim(text$) -> text", |_, args| {
        Ok(args[0].as_str().trim_start_matches(unwanted(args)).into())
    });
    registry.define_for(&optional, "rtrim(text$) -> text", |_, args| {
        Ok(args[0].as_str().trim_end_matches(unwanted(args)).into())
    });
}

fn changing(registry: &mut Registry) {
    registry.define("lower(text) -> text; casefold(text) -> text", |_, args| Ok(lower(args[0].as_str()).into()));
    registry.define("upper(text) -> text", |_, args| {
        Ok(args[0].as_str().chars().map(upper_char).collect::<String>().into())
    });
    registry.define("initcap(text) -> text", |_, args| {
        let mut in_word = false;
        let convert =
            |c: char| if std::mem::replace(&mut in_word, c.is_alphanumeric()) { lower_char(c) } else { upper_char(c) };
        Ok(args[0].as_str().chars().map(convert).collect::<String>().into())
    });
    registry.define("reverse(text) -> text", |_, args| Ok(args[0].as_str().chars().rev().collect::<String>().into()));
    registry.define("replace(text, text, text) -> text", |_, args| {
        let [text, old, new] = [0, 1, 2].map(|index| args[index].as_str());
        if old.is_empty() {
            return Ok(args[0].clone());
        } else if new.len() > old.len() {
            check_size(text.len() + text.matches(old).count() * (new.len() - old.len()))?;
        }
        Ok(text.replace(old, new).into())
    });
    registry.define("translate(text, text, text) -> text", |_, args| {
        Ok(translate(args[0].as_str(), args[1].as_str(), args[2].as_str()).into())
    });
    registry.define_for(&["", ", int4"], "overlay(text, text, int4$) -> text", |_, args| {
        let (text, new) = (args[0].as_str(), args[1].as_str());
        let (before, after) = overlay_span(args, length(new))?;
        joined(&[&text[..byte_offset(text, before)], new, &text[byte_offset(text, after)..]])
    });
}

pub(super) fn translate(text: &str, from: &str, to: &str) -> String {
    let mut replacements = foldhash::HashMap::default();
    let mut targets = to.chars();
    for source in from.chars() {
        replacements.entry(source).or_insert(targets.next());
    }
    text.chars().filter_map(|c| replacements.get(&c).copied().unwrap_or(Some(c))).collect()
}

fn splitting(registry: &mut Registry) {
    registry.define("split_part(text, text, int4) -> text", |_, args| {
        let (text, separator) = (args[0].as_str(), args[1].as_str());
        let part = match args[2].as_int() {
            0 => bail!(INVALID_PARAMETER_VALUE, "field position must not be zero"),
            number if separator.is_empty() => (number.abs() == 1).then_some(text),
            number @ 1.. => text.split(separator).nth(number as usize - 1),
            number => {
                let index = text.split(separator).count().checked_sub(-number as usize);
                index.and_then(|index| text.split(separator).nth(index))
            }
        };
        Ok(part.unwrap_or("").into())
    });
    let optional = ["", ", text"];
    registry
        .define_for(&optional, "string_to_array(text, text$) -> text[]", |_, args| {
            Ok(if args[0].is_null() { Value::Null } else { Array::from_vec(split(args)?).into() })
        })
        .lax();
    let to_table = Body::Set(|_, args| split(args).map(super::rows));
    registry.declare_for(&optional, "string_to_table(text, text$) -> setof text", to_table).lax();
}

/// Splits at a separator, or into characters if that is NULL. Parts equal to the third argument become NULL.
fn split(args: &[Value]) -> Result<Vec<Value>> {
    let text = args[0].non_null().map_or("", Value::as_str);
    let parts: Box<dyn Iterator<Item = &str>> = match args[1].non_null().map(Value::as_str) {
        _ if text.is_empty() => return Ok(Vec::new()),
        None => Box::new(text.split_inclusive(|_| true)),
        Some("") => Box::new(std::iter::once(text)),
        Some(separator) => Box::new(text.split(separator)),
    };
    let null = args.get(2).and_then(Value::non_null).map(Value::as_str);
    let values: Vec<Value> =
        parts.take(Array::MAX_ELEMENTS + 1).map(|part| Some(part).filter(|&part| Some(part) != null).into()).collect();
    if values.len() > Array::MAX_ELEMENTS { Err(Array::too_large()) } else { Ok(values) }
}

fn quoting(registry: &mut Registry) {
    fn literal(call: &Call, args: &[Value]) -> Result<Value> {
        Ok(if args[0].is_null() { "NULL".into() } else { quote_literal(&cast_to_text(call, args, 0)).into() })
    }
    registry.define("quote_ident(text) -> text", |_, args| Ok((*quote_identifier(args[0].as_str())).into()));
    registry.define("quote_literal(text) -> text", literal);
    registry.define("quote_literal(anyelement) -> text", literal).stable();
    registry.define("quote_nullable(text) -> text", literal).lax();
    registry.define("quote_nullable(anyelement) -> text", literal).lax().stable();
}
