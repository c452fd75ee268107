//! Recognises hosts, e-mail addresses, URLs and the paths of files. Each function returns the text after its token.

use super::{digits, exponent, is_space, one_or_more};

pub(super) enum Address<'a> {
    Email(&'a str),
    Host(&'a str),
    Url {
        path: &'a str,
        rest: &'a str,
    },
    /// None begins here, or anywhere else before this text.
    NoneBefore(&'a str),
}

pub(super) fn address(text: &str) -> Address<'_> {
    let (host, end) = labels(text);
    if let Some(rest) = mail_domain(end).filter(|_| end.len() < text.len()) {
        return Address::Email(rest);
    }
    let Some(path) = host else { return Address::NoneBefore(end) };
    let is_in_url = |c: char| c.is_ascii_graphic() && !"\"<>\\^`{|}".contains(c);
    match path.strip_prefix('/').and_then(|after| one_or_more(after, is_in_url)) {
        Some(rest) => Address::Url { path, rest },
        None => Address::Host(path),
    }
}

/// An `@` and a host.
pub(super) fn mail_domain(text: &str) -> Option<&str> {
    labels(text.strip_prefix('@')?).0
}

/// Reads runs of letters and digits with a `.`, `-` or `_` between them, and gives the text after the longest host
/// among them and the text after them all. A host ends in a dot and two or more letters, and may have a port.
fn labels(text: &str) -> (Option<&str>, &str) {
    let label = |text| one_or_more(text, |c| c.is_ascii_alphanumeric());
    let Some(mut rest) = label(text).filter(|_| digits(text).and_then(exponent).is_none()) else {
        return (None, text);
    };
    let mut host = None;
    while let Some(after) = rest.strip_prefix(['.', '-', '_']).and_then(label) {
        let name = &super::before(rest, after)[1..];
        if rest.starts_with('.') && name.len() >= 2 && name.bytes().all(|byte| byte.is_ascii_alphabetic()) {
            host = Some(after.strip_prefix(':').and_then(digits).unwrap_or(after));
        }
        rest = after;
    }
    (host, rest)
}

/// What a path has ended in so far.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PathState {
    Slash,
    Tilde,
    /// A dot that begins the token.
    LeadingDot,
    /// A dot after a slash.
    Dot,
    Parent,
    Name,
    /// A dot after a name.
    Extension,
}

/// The longest path that ends in a name or in `..`.
pub(super) fn path(mut text: &str, mut state: PathState) -> Option<&str> {
    use PathState::*;
    let mut longest = None;
    loop {
        let next = text.chars().next();
        if state == Name || state == Parent && next.is_none_or(|c| c == '/' || is_space(c)) {
            longest = Some(text);
        }
        state = match (state, next) {
            (Slash | Tilde | Dot | Name | Extension, Some('a'..='z' | 'A'..='Z' | '0'..='9' | '_')) => Name,
            (Name, Some('-')) => Name,
            (Tilde | LeadingDot | Dot | Parent | Name, Some('/')) => Slash,
            (Slash, Some('~')) => Tilde,
            (Slash, Some('.')) => Dot,
            (LeadingDot | Dot, Some('.')) => Parent,
            (Name, Some('.')) => Extension,
            _ => return longest,
        };
        text = &text[1..];
    }
}
