//! Recognises the tags, comments and entities of XML and HTML.

use super::{before, digits, is_alphanumeric, is_space, one_or_more};

pub(super) enum Tag<'a> {
    /// With the text after it.
    Ends(&'a str),
    Absent,
    /// The text ends just after an escape in a quoted value. PostgreSQL then gives no more tokens.
    CutOff,
}

/// What follows an `&`.
pub(super) fn entity(text: &str) -> Option<&str> {
    let rest = match text.strip_prefix('#') {
        Some(number) if let Some(hex) = number.strip_prefix(['x', 'X']) => one_or_more(hex, |c| c.is_ascii_hexdigit()),
        Some(number) => digits(number),
        None => name(text),
    };
    rest?.strip_prefix(';')
}

fn name(text: &str) -> Option<&str> {
    let rest = text.strip_prefix(|c: char| c.is_ascii_alphabetic() || matches!(c, ':' | '_'))?;
    Some(rest.trim_start_matches(|c| is_alphanumeric(c) || matches!(c, ':' | '_' | '.' | '-')))
}

/// What follows a `<`. The name of a script or style changes `is_in_code` even if the rest is no tag.
pub(super) fn tag<'a>(text: &'a str, is_in_code: &mut bool) -> Tag<'a> {
    if let Some(comment) = text.strip_prefix("!--") {
        return comment.split_once("-->").map_or(Tag::Absent, |(_, rest)| Tag::Ends(rest));
    }
    if let Some(rest) = ["!D", "!d", "?x"].iter().find_map(|start| text.strip_prefix(start)) {
        return attributes(rest);
    }
    let closing = text.strip_prefix('/').filter(|rest| rest.starts_with(|c: char| c.is_ascii_alphabetic()));
    let start = closing.unwrap_or(text);
    match name(start) {
        Some(rest) if let Some(rest) = rest.strip_prefix("/>") => Tag::Ends(rest),
        Some(rest) if rest.starts_with(|c| c == '>' || is_space(c)) => {
            if ["script", "style"].iter().any(|code| code.eq_ignore_ascii_case(before(start, rest))) {
                *is_in_code = closing.is_none();
            }
            attributes(rest)
        }
        _ => Tag::Absent,
    }
}

fn attributes(text: &str) -> Tag<'_> {
    let (mut chars, mut quote, mut follows_escape) = (text.chars(), None, false);
    while let Some(c) = chars.next() {
        // One escape cannot directly follow another.
        let may_escape = !std::mem::take(&mut follows_escape);
        match (quote, c) {
            (Some(_), '\\') if may_escape => follows_escape = chars.next().is_some(),
            (Some(_), _) => quote = quote.filter(|quote| *quote != c),
            (None, '>') => return Tag::Ends(chars.as_str()),
            (None, '\'' | '"') => quote = Some(c),
            (None, _) if c.is_ascii_alphanumeric() || is_space(c) || "=-_#/:.&?%~".contains(c) => {}
            (None, _) => return Tag::Absent,
        }
    }
    if follows_escape { Tag::CutOff } else { Tag::Absent }
}
