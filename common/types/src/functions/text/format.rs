//! `format`, which fills `%s`, `%I` and `%L` with its arguments.

use crate::error::check_size;
use crate::{Call, Error, Registry, Result, Value, oid, output_string, quote_identifier, quote_literal};

pub(super) fn declare(registry: &mut Registry) {
    registry.define("format(text) -> text; format(text, variadic any) -> text", format).lax().stable();
}

fn format(call: &Call, args: &[Value]) -> Result<Value> {
    let Some(rest) = args[0].non_null().map(Value::as_str) else { return Ok(Value::Null) };
    let (mut template, mut out) = (Template { call, args, rest, next: 1 }, String::new());
    while let Some((plain, rest)) = template.rest.split_once('%') {
        out.push_str(plain);
        template.rest = rest;
        if template.eat('%') { out.push('%') } else { template.specifier(&mut out)? }
    }
    Ok((out + template.rest).into())
}

fn out_of_range() -> Error {
    err!(NUMERIC_VALUE_OUT_OF_RANGE, "number is out of range")
}

struct Template<'a> {
    call: &'a Call<'a>,
    args: &'a [Value],
    rest: &'a str,
    /// The argument that a specifier without a position takes.
    next: usize,
}

impl Template<'_> {
    fn eat(&mut self, c: char) -> bool {
        self.rest.strip_prefix(c).map(|rest| self.rest = rest).is_some()
    }

    fn number(&mut self) -> Result<Option<i32>> {
        let (digits, rest) = self.rest.split_at(self.rest.bytes().take_while(u8::is_ascii_digit).count());
        self.rest = rest;
        (!digits.is_empty()).then(|| digits.parse().map_err(|_| out_of_range())).transpose()
    }

    /// `n$`, if that comes next.
    fn position(&mut self) -> Result<Option<usize>> {
        let start = self.rest;
        match (self.number()?, self.eat('$')) {
            (Some(0), true) => {
                bail!(INVALID_PARAMETER_VALUE, "format specifies argument 0, but arguments are numbered from 1")
            }
            (Some(position), true) => return Ok(Some(position as usize)),
            _ => self.rest = start,
        }
        Ok(None)
    }

    fn argument(&mut self, position: Option<usize>) -> Result<Option<String>> {
        let index = position.unwrap_or(self.next);
        let Some(value) = self.args.get(index) else {
            bail!(INVALID_PARAMETER_VALUE, "too few arguments for format()")
        };
        self.next = index + 1;
        Ok(value.non_null().map(|value| output_string(value, self.call.arg_types[index].oid, self.call.env)))
    }

    /// `[position][-][width]type`, where the width may be `*[position]`.
    fn specifier(&mut self, out: &mut String) -> Result<()> {
        let (position, mut left_aligned) = (self.position()?, false);
        while self.eat('-') {
            left_aligned = true;
        }
        let width = if self.eat('*') {
            let position = self.position()?;
            self.argument(position)?.map_or(Ok(0), |text| crate::io::number::parse_integer(&text, oid::INT4))? as i32
        } else {
            self.number()?.unwrap_or(0)
        };
        let text = match self.rest.chars().next() {
            Some('s') => self.argument(position)?.unwrap_or_default(),
            Some('L') => self.argument(position)?.map_or("NULL".to_owned(), |text| quote_literal(&text)),
            Some('I') => match self.argument(position)? {
                Some(name) => quote_identifier(&name).into_owned(),
                None => bail!(NULL_VALUE_NOT_ALLOWED, "null values cannot be formatted as an SQL identifier"),
            },
            Some(other) => bail!(INVALID_PARAMETER_VALUE, "unrecognized format() type specifier \"{other}\""),
            None => bail!(INVALID_PARAMETER_VALUE, "unterminated format() type specifier"),
        };
        self.rest = &self.rest[1..];
        let padding = (width.checked_abs().ok_or_else(out_of_range)? as usize).saturating_sub(text.chars().count());
        check_size(out.len() + text.len() + padding)?;
        let padding = " ".repeat(padding);
        out.extend(if left_aligned || width < 0 { [text, padding] } else { [padding, text] });
        Ok(())
    }
}
