//! Reads an array as the server writes it.

use std::borrow::Cow;

#[derive(Debug, PartialEq)]
pub enum Token<'a> {
    Open,
    Close,
    Comma,
    Element(Option<Cow<'a, str>>),
}

/// Whether it has one dimension, which starts at 1.
pub fn is_list(literal: &str) -> bool {
    literal.starts_with('{') && !literal.starts_with("{{")
}

pub fn tokens(mut rest: &str) -> impl Iterator<Item = Token<'_>> {
    std::iter::from_fn(move || {
        let (token, length) = match rest.bytes().next()? {
            b'{' => (Token::Open, 1),
            b'}' => (Token::Close, 1),
            b',' => (Token::Comma, 1),
            b'"' => {
                let (mut element, mut characters) = (String::new(), rest.char_indices().skip(1));
                loop {
                    match characters.next()? {
                        (at, '"') => break (Token::Element(Some(element.into())), at + 1),
                        (_, '\\') => element.push(characters.next()?.1),
                        (_, character) => element.push(character),
                    }
                }
            }
            _ => {
                let element = &rest[..rest.find([',', '}'])?];
                (Token::Element((element != "NULL").then_some(element.into())), element.len())
            }
        };
        rest = &rest[length..];
        Some(token)
    })
}

pub fn elements(literal: &str) -> impl Iterator<Item = Option<Cow<'_, str>>> {
    tokens(literal).filter_map(|token| if let Token::Element(element) = token { Some(element) } else { None })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_tell_null_from_the_word() {
        let found: Vec<_> = elements(r#"{a,NULL,"NULL","","é,\"\\}"}"#).collect();
        assert_eq!(found, [Some("a"), None, Some("NULL"), Some(""), Some("é,\"\\}")].map(|text| text.map(Cow::from)));
    }
}
