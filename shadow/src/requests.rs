//! Reads what a client asks, as far as the report needs it. A *request* is all that one `ReadyForQuery` answers.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use pg_query::protobuf::Token;

use crate::wire;

/// Of a statement's text, only this much is read.
const MAX_TEXT_BYTES: usize = 2000;
const MAX_NAMES: usize = 10_000;
const MAX_STATEMENTS: usize = 8;

pub struct Request {
    /// The statements, without their values.
    pub shape: String,
    pub sent_at: Instant,
}

#[derive(Default)]
pub struct Requests {
    statements: HashMap<Vec<u8>, Arc<str>>,
    portals: HashMap<Vec<u8>, Arc<str>>,
    prepared: Option<Arc<str>>,
    executed: Vec<Arc<str>>,
    /// The last request ended with a Sync. If it turns out to be a `COPY FROM`, servers pass over that one.
    is_extended: bool,
    awaits_sync_after_copy: bool,
}

impl Requests {
    pub fn read(&mut self, tag: u8, body: &[u8]) -> Option<Request> {
        let mut strings = wire::strings(body);
        let mut next = || strings.next().unwrap_or_default();
        match tag {
            b'P' => {
                let (name, shape) = (next(), Arc::<str>::from(shape_of(next())));
                remember(&mut self.statements, name, self.prepared.insert(shape).clone());
            }
            b'B' => {
                let (portal, shape) = (next(), self.statements.get(next()).cloned());
                remember(&mut self.portals, portal, shape.unwrap_or_else(|| "EXECUTE".into()));
            }
            b'E' if self.executed.len() < MAX_STATEMENTS => {
                let shape = self.portals.get(next()).filter(|shape| !self.executed.contains(shape));
                self.executed.extend(shape.cloned());
            }
            b'c' | b'f' => self.awaits_sync_after_copy = self.is_extended,
            b'S' if std::mem::take(&mut self.awaits_sync_after_copy) => {}
            b'S' | b'Q' | b'F' => {
                self.executed.extend((tag == b'Q').then(|| shape_of(next()).into()));
                let (executed, prepared) = (std::mem::take(&mut self.executed), self.prepared.take());
                let shape = prepared
                    .filter(|_| executed.is_empty())
                    .map_or_else(|| executed.join("; "), |it| format!("PREPARE {it}"));
                self.is_extended = tag == b'S';
                return Some(Request { shape, sent_at: Instant::now() });
            }
            _ => {}
        }
        None
    }
}

fn remember(known: &mut HashMap<Vec<u8>, Arc<str>>, name: &[u8], shape: Arc<str>) {
    if known.len() >= MAX_NAMES {
        known.clear();
    }
    known.insert(name.to_vec(), shape);
}

/// The tokens, with `?` for each constant and without comments. Text that cannot be read ends at its first quote.
fn shape_of(text: &[u8]) -> String {
    let (cut, whole) = (text.len() > MAX_TEXT_BYTES, String::from_utf8_lossy(&text[..text.len().min(MAX_TEXT_BYTES)]));
    // A cut may fall inside a string or a comment.
    let before_quote = &whole[..whole.find(['\'', '"', '$', '/']).unwrap_or(whole.len())];
    let scanned = [&*whole, before_quote].into_iter().find_map(|text| Some((text, pg_query::scan(text).ok()?.tokens)));
    let (text, tokens) = scanned.unwrap_or_default();
    let (mut shape, mut end) = (String::new(), 0);
    for token in tokens {
        let word = match token.token() {
            Token::SqlComment | Token::CComment => continue,
            Token::Iconst | Token::Fconst | Token::Sconst | Token::Usconst | Token::Bconst | Token::Xconst => "?",
            Token::TrueP | Token::FalseP => "?",
            _ => text.get(token.start as usize..token.end as usize).unwrap_or_default(),
        };
        if word == "?" && shape.ends_with(" -") {
            shape.pop();
        } else if token.start > end && !shape.is_empty() {
            shape.push(' ');
        }
        shape.extend(word.chars().filter(|letter| !letter.is_control()));
        end = token.end;
    }
    if cut || text.len() < whole.len() { shape + " …" } else { shape }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_value_is_left_in_a_shape() {
        let long = format!("INSERT INTO t VALUES ('{}')", "secret".repeat(1000));
        for (text, shape) in [
            (
                "SELECT a + -5, 'secret' /* secret */ FROM t\n WHERE b = $1 -- secret",
                "SELECT a + ?, ? FROM t WHERE b = $1",
            ),
            ("ALTER ROLE r PASSWORD E'secret'; DO $x$ secret $x$", "ALTER ROLE r PASSWORD ?; DO ?"),
            ("SELECT 'secret", "SELECT …"),
            (&long, "INSERT INTO t VALUES ( …"),
        ] {
            assert_eq!(shape_of(text.as_bytes()), shape);
        }
    }
}
