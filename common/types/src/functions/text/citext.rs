//! The string functions that ignore case when given `citext`.

use super::{lower, position, translate};
use crate::regex::{Options, Regex, whole};
use crate::value::upper_char;
use crate::{Registry, Result, Value};

pub(super) fn declare(registry: &mut Registry) {
    let first = registry.all().len();
    registry.define("strpos(citext, citext) -> int4", |_, args| {
        Ok(position(&lower(args[0].as_str()), &lower(args[1].as_str())).into())
    });
    registry.define("replace(citext, citext, citext) -> text", |_, args| {
        let parts = split(args)?;
        crate::error::check_size(args[0].as_str().len() + parts.len() * args[2].as_str().len())?;
        Ok(parts.join(args[2].as_str()).into())
    });
    registry.define("split_part(citext, citext, int4) -> text", |_, args| {
        let index = usize::try_from(args[2].as_int() - 1).ok();
        Ok(split(args).map(|parts| index.and_then(|index| parts.get(index).copied()))?.into())
    });
    registry.define("translate(citext, citext, text) -> text", |_, args| {
        let (from, to) = (args[1].as_str(), args[2].as_str());
        let lowered = translate(args[0].as_str(), &lower(from), to);
        Ok(translate(&lowered, &from.chars().map(upper_char).collect::<String>(), to).into())
    });
    registry.since(first).extension("citext");
}

fn split(args: &[Value]) -> Result<Vec<&str>> {
    let (text, options) = (args[0].as_str(), Options { ignore_case: true, literal: true, ..Options::default() });
    let (mut parts, mut start) = (Vec::new(), 0);
    for found in Regex::for_text(args[1].as_str(), options, text)?.find_all(text, 0) {
        let span = whole(&found?);
        parts.push(&text[start..span.start]);
        start = span.end;
    }
    parts.push(&text[start..]);
    Ok(parts)
}
