//! Records and ranges as text, which quote their parts alike: `(1,"a b",)` and `[1,5)`.

use super::{input, is_space, null, output, trim};
use crate::{Bound, Env, Field, Oid, Range, Record, Result, Type, Value};

const UNEXPECTED_END: &str = "Unexpected end of input.";

pub(super) fn parse_record(text: &str, fields: &[Field], env: &dyn Env) -> Result<Vec<Value>> {
    let malformed = |detail| err!(INVALID_TEXT_REPRESENTATION, "malformed record literal: \"{text}\"").detail(detail);
    let mut rest = trim(text).strip_prefix('(').ok_or_else(|| malformed("Missing left parenthesis."))?;
    let mut values = Vec::with_capacity(fields.len());
    for field in fields {
        if !values.is_empty() {
            rest = rest.strip_prefix(',').ok_or_else(|| malformed("Too few columns."))?;
        }
        values.push(match part(&mut rest, ",)").ok_or_else(|| malformed(UNEXPECTED_END))? {
            Some(text) => input(&text, field.ty, env)?,
            None => null(field.ty, env)?,
        });
    }
    match rest.strip_prefix(')') {
        Some("") => Ok(values),
        Some(_) => Err(malformed("Junk after right parenthesis.")),
        None => Err(malformed("Too many columns.")),
    }
}

pub(super) fn parse_range(text: &str, range_type: Oid, subtype: Oid, env: &dyn Env) -> Result<Range> {
    let malformed = |detail| err!(INVALID_TEXT_REPRESENTATION, "malformed range literal: \"{text}\"").detail(detail);
    let body = trim(text);
    if body.eq_ignore_ascii_case("empty") {
        return Ok(Range::EMPTY);
    }
    let mut rest = body.strip_prefix(['[', '(']).ok_or_else(|| malformed("Missing left parenthesis or bracket."))?;
    let lower = part(&mut rest, ",)]").ok_or_else(|| malformed(UNEXPECTED_END))?;
    rest = rest.strip_prefix(',').ok_or_else(|| malformed("Missing comma after lower bound."))?;
    let upper = part(&mut rest, ",)]").ok_or_else(|| malformed(UNEXPECTED_END))?;
    if rest.len() > 1 || rest == "," {
        return Err(malformed(if rest.starts_with(',') {
            "Too many commas."
        } else {
            "Junk after right parenthesis or bracket."
        }));
    }
    let value = |text: Option<String>| text.map_or(Ok(Value::Null), |text| input(&text, Type::of(subtype), env));
    Range::new(Bound::lower(value(lower)?, body.starts_with('[')), Bound::upper(value(upper)?, rest == "]"), range_type)
}

pub(super) fn parse_multirange(text: &str, range_type: Oid, env: &dyn Env) -> Result<Value> {
    let malformed =
        |detail| err!(INVALID_TEXT_REPRESENTATION, "malformed multirange literal: \"{text}\"").detail(detail);
    let mut rest = trim(trim(text).strip_prefix('{').ok_or_else(|| malformed("Missing left brace."))?);
    let mut spans = Vec::new();
    let mut more = !rest.starts_with('}');
    while more {
        let start = rest;
        if rest.starts_with(['[', '(']) {
            part(&mut rest, ")]").ok_or_else(|| malformed(UNEXPECTED_END))?;
            rest = &rest[1..];
        } else if rest.get(..5).is_some_and(|word| word.eq_ignore_ascii_case("empty")) {
            rest = &rest[5..];
        } else {
            return Err(malformed(if rest.is_empty() { UNEXPECTED_END } else { "Expected range start." }));
        }
        spans.extend(input(&start[..start.len() - rest.len()], Type::of(range_type), env)?.as_range().bounds.clone());
        more = trim(rest).starts_with(',');
        rest = trim(&trim(rest)[usize::from(more)..]);
    }
    match rest {
        "}" => Ok(crate::range::multirange_of(spans)),
        "" => Err(malformed(UNEXPECTED_END)),
        _ if rest.starts_with('}') => Err(malformed("Junk after closing right brace.")),
        _ => Err(malformed("Expected comma or end of multirange.")),
    }
}

/// Takes the text before the next unquoted terminator, which is `None` inside if nothing at all was written.
fn part(rest: &mut &str, terminators: &str) -> Option<Option<String>> {
    let (start, mut chars) = (rest.len(), rest.chars());
    let (mut text, mut quoted) = (String::new(), false);
    loop {
        *rest = chars.as_str();
        match chars.next()? {
            '\\' => text.push(chars.next()?),
            '"' if quoted && chars.as_str().starts_with('"') => text.push(chars.next()?),
            '"' => quoted = !quoted,
            c if !quoted && terminators.contains(c) => return Some((rest.len() < start).then_some(text)),
            c => text.push(c),
        }
    }
}

pub(super) fn write_record(record: &Record, env: &dyn Env, out: &mut String) {
    out.push('(');
    for (index, (value, field)) in record.values.iter().zip(record.fields.iter()).enumerate() {
        if index > 0 {
            out.push(',');
        }
        write_part(value, field.ty.oid, "\"\\(),", env, out);
    }
    out.push(')');
}

pub(super) fn write_range(range: &Range, subtype: Oid, env: &dyn Env, out: &mut String) {
    let Some((lower, upper)) = &range.bounds else { return out.push_str("empty") };
    out.push(if lower.inclusive { '[' } else { '(' });
    write_part(&lower.value, subtype, "\"\\(),[]", env, out);
    out.push(',');
    write_part(&upper.value, subtype, "\"\\(),[]", env, out);
    out.push(if upper.inclusive { ']' } else { ')' });
}

fn write_part(value: &Value, oid: Oid, special: &str, env: &dyn Env, out: &mut String) {
    let start = out.len();
    output(value, oid, env, out);
    if !value.is_null() && (out.len() == start || out[start..].contains(|c| special.contains(c) || is_space(c))) {
        let escaped = out.split_off(start).replace('\\', "\\\\").replace('"', "\"\"");
        out.extend(["\"", &escaped, "\""]);
    }
}
