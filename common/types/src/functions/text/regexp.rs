//! The operators and functions that take a regular expression, and `SIMILAR TO`, which becomes one.

use std::ops::Range;

use super::like::single_escape;
use super::{byte_offset, length};
use crate::error::check_size;
use crate::functions::rows;
use crate::regex::{Groups, Options, Regex, whole};
use crate::registry::Scalar;
use crate::{Body, Call, Registry, Result, Value};

pub(super) fn declare(registry: &mut Registry) {
    let operators: [(&str, Scalar); 4] = [
        ("~", |_, args| test(args, false).map(Value::from)),
        ("~*", |_, args| test(args, true).map(Value::from)),
        ("!~", |_, args| Ok((!test(args, false)?).into())),
        ("!~*", |_, args| Ok((!test(args, true)?).into())),
    ];
    for (symbol, body) in operators {
        registry.define_for(&["text", "bpchar", "name"], &format!("$ {symbol} text -> bool"), body);
        registry.define_for(&["citext", "text"], &format!("citext {symbol} $ -> bool"), body).extension("citext");
    }
    for (name, optional, result, body) in [
        ("like", &["flags text"][..], "bool", Body::Scalar(like)),
        ("match", &["flags text"], "text[]", Body::Scalar(first_match)),
        ("matches", &["flags text"], "setof text[]", Body::Set(|call, args| all_matches(call, args).map(rows))),
        ("count", &["start int4", "flags text"], "int4", Body::Scalar(count)),
        ("substr", &["start int4", "N int4", "flags text", "subexpr int4"], "text", Body::Scalar(substring)),
        (
            "instr",
            &["start int4", "N int4", "endoption int4", "flags text", "subexpr int4"],
            "int4",
            Body::Scalar(position),
        ),
        ("split_to_array", &["flags text"], "text[]", Body::Scalar(|call, args| split(call, args).map(Value::array))),
        ("split_to_table", &["flags text"], "setof text", Body::Set(|call, args| split(call, args).map(rows))),
    ] {
        for given in 0..=optional.len() {
            let more: String = optional[..given].iter().map(|argument| format!(", {argument}")).collect();
            registry.declare(&format!("regexp_{name}(string text, pattern text{more}) -> {result}"), body);
        }
        if name.starts_with("match") || name.starts_with("split") {
            let declaration = format!("regexp_{name}(citext, citext$) -> {result}");
            registry.declare_for(&["", ", text"], &declaration, body).extension("citext");
        }
    }
    registry.define_for(
        &["", ", flags text", ", start int4", ", start int4, N int4", ", start int4, N int4, flags text"],
        "regexp_replace(string text, pattern text, replacement text$) -> text",
        replace,
    );
    registry.define_for(&["", ", text"], "regexp_replace(citext, citext, text$) -> text", replace).extension("citext");
    registry.define("substring(text, text) -> text", |_, args| extract(args[0].as_str(), args[1].as_str()));
    registry.define("substring(text, text, text) -> text", |_, args| {
        extract(args[0].as_str(), &from_similar(args[1].as_str(), args[2].as_str())?)
    });
    registry.define_for(&["", ", text"], "similar_to_escape(text$) -> text", |_, args| {
        from_similar(args[0].as_str(), args.get(1).map_or("\\", Value::as_str)).map(Value::from)
    });
}

fn test(args: &[Value], ignore_case: bool) -> Result<bool> {
    let options = Options { ignore_case: ignore_case || matches!(args[0], Value::Citext(_)), ..Options::default() };
    Regex::for_text(args[1].as_str(), options, args[0].as_str())?.is_match(args[0].as_str())
}

/// The text and the pattern, which are always the first two arguments, with the flags.
struct Search<'a> {
    text: &'a str,
    regex: std::rc::Rc<Regex>,
    global: bool,
}

impl<'a> Search<'a> {
    fn new(args: &'a [Value], flags: Option<&Value>) -> Result<Search<'a>> {
        let (text, flags) = (args[0].as_str(), flags.map_or("", Value::as_str));
        let mut options = Options { ignore_case: matches!(args[0], Value::Citext(_)), ..Options::default() };
        for letter in flags.chars().filter(|&letter| letter != 'g') {
            if !options.set(letter)? {
                bail!(INVALID_PARAMETER_VALUE, "invalid regular expression option: \"{letter}\"");
            }
        }
        Ok(Search { text, regex: Regex::for_text(args[1].as_str(), options, text)?, global: flags.contains('g') })
    }

    fn single(args: &'a [Value], flags_at: usize) -> Result<Search<'a>> {
        let search = Search::new(args, args.get(flags_at))?;
        if search.global {
            bail!(INVALID_PARAMETER_VALUE, "this function does not support the \"global\" option");
        }
        Ok(search)
    }

    /// The matches from the character with this number on.
    fn matches(&self, call: &Call, start: i64) -> impl Iterator<Item = Result<Groups>> {
        let inside = start == 1 || start <= length(self.text) + 1;
        let all =
            self.regex.find_all(self.text, byte_offset(self.text, start - 1)).take(if inside { usize::MAX } else { 0 });
        all.map(|found| call.env.check_interrupts().and(found))
    }

    /// One group of the match that the third and fourth arguments select.
    fn select(&self, call: &Call, args: &[Value], group_at: usize) -> Result<Option<Range<usize>>> {
        let (start, nth) = (parameter(args, 2, "start", 1)?, parameter(args, 3, "n", 1)?);
        let group = parameter(args, group_at, "subexpr", 0)? as usize;
        let found = self
            .matches(call, start)
            .take(nth as usize)
            .try_fold((0, None), |(seen, _), found| found.map(|found| (seen + 1, Some(found))))?;
        let groups = found.1.filter(|_| found.0 == nth);
        Ok(groups.and_then(|groups| groups.get(if (groups.len(), group) == (1, 1) { 0 } else { group })?.clone()))
    }

    /// The groups, or the whole match if there are none.
    fn captured(&self, groups: &Groups) -> Value {
        Value::array(
            groups.iter().skip(usize::from(groups.len() > 1)).map(|span| span.clone().map(|span| &self.text[span])),
        )
    }
}

/// An optional number, whose least value is also its default.
fn parameter(args: &[Value], index: usize, name: &str, least: i64) -> Result<i64> {
    match args.get(index).map_or(least, Value::as_int) {
        value if value < least => bail!(INVALID_PARAMETER_VALUE, "invalid value for parameter \"{name}\": {value}"),
        value => Ok(value),
    }
}

fn like(_: &Call, args: &[Value]) -> Result<Value> {
    Search::single(args, 2)?.regex.is_match(args[0].as_str()).map(Value::from)
}

fn first_match(_: &Call, args: &[Value]) -> Result<Value> {
    let search = Search::single(args, 2)?;
    Ok(search.regex.find(search.text, 0)?.map(|groups| search.captured(&groups)).into())
}

fn all_matches(call: &Call, args: &[Value]) -> Result<Vec<Value>> {
    let search = Search::new(args, args.get(2))?;
    let wanted = if search.global { usize::MAX } else { 1 };
    search.matches(call, 1).take(wanted).map(|groups| Ok(search.captured(&groups?))).collect()
}

fn count(call: &Call, args: &[Value]) -> Result<Value> {
    let search = Search::single(args, 3)?;
    search
        .matches(call, parameter(args, 2, "start", 1)?)
        .try_fold(0, |count, found| found.map(|_| count + 1))
        .map(Value::Int)
}

fn substring(call: &Call, args: &[Value]) -> Result<Value> {
    let search = Search::single(args, 4)?;
    Ok(search.select(call, args, 5)?.map(|span| &search.text[span]).into())
}

fn position(call: &Call, args: &[Value]) -> Result<Value> {
    let search = Search::single(args, 5)?;
    let at_end = match parameter(args, 4, "endoption", 0)? {
        choice @ 0..=1 => choice == 1,
        other => bail!(INVALID_PARAMETER_VALUE, "invalid value for parameter \"endoption\": {other}"),
    };
    let offset = search.select(call, args, 6)?.map(|span| if at_end { span.end } else { span.start });
    Ok(offset.map_or(0, |offset| length(&search.text[..offset]) + 1).into())
}

/// An empty match does not split at either end or right after another match.
fn split<'a>(call: &Call, args: &'a [Value]) -> Result<Vec<&'a str>> {
    let search = Search::single(args, 2)?;
    let (mut parts, mut start, mut last_end) = (Vec::new(), 0, 0);
    for found in search.matches(call, 1) {
        let span = whole(&found?);
        if span.start < search.text.len() && span.end > last_end {
            parts.push(&search.text[start..span.start]);
            start = span.end;
        }
        last_end = span.end;
    }
    parts.push(&search.text[start..]);
    Ok(parts)
}

fn replace(call: &Call, args: &[Value]) -> Result<Value> {
    let (numbers, flags) =
        args[3..].split_at(args[3..].iter().take_while(|value| matches!(value, Value::Int(_))).count());
    let (search, start) = (Search::new(args, flags.first())?, parameter(numbers, 0, "start", 1)?);
    let nth = if numbers.len() > 1 { parameter(numbers, 1, "n", 0)? as usize } else { usize::from(!search.global) };
    let (text, mut result, mut copied) = (search.text, String::new(), 0);
    for (found, number) in search.matches(call, start).take(if nth == 0 { usize::MAX } else { nth }).zip(1..) {
        let groups = found?;
        if nth == 0 || number == nth {
            result.push_str(&text[copied..whole(&groups).start]);
            expand(args[2].as_str(), text, &groups, &mut result)?;
            copied = whole(&groups).end;
        }
    }
    Ok((result + &text[copied..]).into())
}

/// Appends a replacement, in which `\1` to `\9` and `\&` stand for what was matched.
fn expand(mut template: &str, text: &str, groups: &Groups, out: &mut String) -> Result<()> {
    let group = |index: usize| groups.get(index).cloned().flatten().map_or("", |span| &text[span]);
    while let Some((plain, rest)) = template.split_once('\\') {
        let (inserted, used) = match rest.bytes().next() {
            Some(digit @ b'1'..=b'9') => (group(usize::from(digit - b'0')), 1),
            Some(b'&') => (group(0), 1),
            next => ("\\", usize::from(next == Some(b'\\'))),
        };
        check_size(out.len() + plain.len() + inserted.len())?;
        out.extend([plain, inserted]);
        template = &rest[used..];
    }
    out.push_str(template);
    check_size(out.len())
}

/// The first group of the first match, or all of it if there is no group.
fn extract(text: &str, pattern: &str) -> Result<Value> {
    let groups = Regex::for_text(pattern, Options::default(), text)?.find(text, 0)?;
    Ok(groups.and_then(|groups| groups[usize::from(groups.len() > 1)].clone()).map(|span| &text[span]).into())
}

/// An SQL regular expression as a POSIX one, which captures the part between escaped double quotes.
fn from_similar(pattern: &str, escape: &str) -> Result<String> {
    let escape = single_escape(escape.chars())?;
    let mut separators = ["){1,1}?(", "){1,1}(?:"].into_iter();
    let (mut posix, mut chars) = (String::from("^(?:"), pattern.chars());
    // How many brackets are open, and where the outermost one's contents begin.
    let (mut depth, mut contents) = (0, 0);
    while let Some(c) = chars.next() {
        match c {
            _ if Some(c) == escape => match chars.next() {
                Some('"') if depth == 0 => posix.push_str(separators.next().ok_or_else(|| {
                    err!(
                        INVALID_USE_OF_ESCAPE_CHARACTER,
                        "SQL regular expression may not contain more than two escape-double-quote separators"
                    )
                })?),
                escaped => posix.extend(escaped.into_iter().flat_map(|escaped| ['\\', escaped])),
            },
            '\\' => posix.push_str("\\\\"),
            '%' if depth == 0 => posix.push_str(".*"),
            '_' if depth == 0 => posix.push('.'),
            '(' if depth == 0 => posix.push_str("(?:"),
            '.' | '^' | '$' if depth == 0 => posix.extend(['\\', c]),
            _ => {
                match c {
                    '[' if depth == 0 => (depth, contents) = (1, posix.len() + 1),
                    '[' => depth += 1,
                    ']' if depth > 0 && !matches!(&posix[contents..], "" | "^") => depth -= 1,
                    _ => {}
                }
                posix.push(c);
            }
        }
    }
    Ok(posix + ")$")
}
