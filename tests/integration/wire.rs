//! A client that sends exactly the messages it is told to, and writes down the replies.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};

use crate::harness::{PASSWORD, Tarn};

pub struct Wire {
    stream: TcpStream,
    /// The process id and the secret.
    cancel_key: Vec<u8>,
    /// Dropped after the stream.
    _server: Option<Tarn>,
}

impl Wire {
    /// On a server of its own. With `TARN_TEST_POSTGRES=127.0.0.1:PORT` it goes to PostgreSQL instead, which is how the
    /// expected replies are checked. That server's role `postgres` needs the tests' password, or none.
    pub fn alone() -> Self {
        let address = std::env::var("TARN_TEST_POSTGRES").ok();
        let server = address.is_none().then(Tarn::start);
        let address = address.or(server.as_ref().map(Tarn::pg_address)).unwrap();
        Self { _server: server, ..Self::connect(&address, 0) }
    }

    pub fn connect(address: &str, minor_version: u8) -> Self {
        let mut wire = Self { stream: TcpStream::connect(address).unwrap(), cancel_key: Vec::new(), _server: None };
        wire.send(&[message(0, &[&[0, 3, 0, minor_version], b"user\0postgres\0\0"])[1..].to_vec()]);
        let mut scram = ScramSha256::new(PASSWORD.as_bytes(), ChannelBinding::unsupported());
        loop {
            match wire.receive().expect("the login was cut off") {
                (b'R', body) if body[3] == 10 => {
                    wire.send(&[message(b'p', &[&string(SCRAM_SHA_256), &sized(scram.message())])]);
                }
                (b'R', body) if body[3] == 11 => {
                    scram.update(&body[4..]).unwrap();
                    wire.send(&[message(b'p', &[scram.message()])]);
                }
                (b'R', body) if body[3] == 12 => scram.finish(&body[4..]).unwrap(),
                (b'K', key) => wire.cancel_key = key,
                (b'Z', _) => return wire,
                (kind, body) => assert_ne!(kind, b'E', "{}", body.escape_ascii()),
            }
        }
    }

    pub fn send(&mut self, messages: &[Vec<u8>]) {
        self.stream.write_all(&messages.concat()).unwrap();
    }

    /// Sends these and no more, and gives every reply. The server may close the connection before it has read them.
    pub fn last_words(mut self, messages: &[Vec<u8>]) -> String {
        self.stream.write_all(&messages.concat()).and_then(|()| self.stream.shutdown(Shutdown::Write)).ok();
        self.replies_until(0)
    }

    /// The replies to a query.
    pub fn ask(&mut self, sql: &str) -> String {
        self.exchange(&[query(sql)])
    }

    /// The replies up to ReadyForQuery.
    pub fn exchange(&mut self, messages: &[Vec<u8>]) -> String {
        self.send(messages);
        self.replies_until(b'Z')
    }

    /// Each reply's kind, with what matters of its body. `EOF` is the end of the connection.
    pub fn replies_until(&mut self, last: u8) -> String {
        let mut replies = Vec::new();
        loop {
            let Some((kind, body)) = self.receive() else {
                return replies.into_iter().chain(["EOF".to_owned()]).collect::<Vec<_>>().join(" ");
            };
            replies.push(format!(
                "{}{}",
                char::from(kind),
                summary(kind, &body).map_or_else(String::new, |text| format!("({text})"))
            ));
            if kind == last {
                return replies.join(" ");
            }
        }
    }

    /// Sends a cancel request, with the secret as it is or spoiled, and waits until the server has dealt with it.
    pub fn cancel(&self, is_genuine: bool) {
        let (mut key, mut stream) =
            (self.cancel_key.clone(), TcpStream::connect(self.stream.peer_addr().unwrap()).unwrap());
        *key.last_mut().unwrap() ^= u8::from(!is_genuine);
        stream.write_all(&message(0, &[&80877102u32.to_be_bytes(), &key])[1..]).unwrap();
        assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    }

    fn receive(&mut self) -> Option<(u8, Vec<u8>)> {
        let mut header = [0; 5];
        self.stream.read_exact(&mut header).ok()?;
        let [kind, length @ ..] = header;
        let mut body = vec![0; u32::from_be_bytes(length) as usize - 4];
        self.stream.read_exact(&mut body).ok().map(|()| (kind, body))
    }
}

fn summary(kind: u8, body: &[u8]) -> Option<String> {
    let strings = |bytes: &[u8]| {
        bytes.split(|byte| *byte == 0).map(|part| String::from_utf8_lossy(part).into_owned()).collect::<Vec<_>>()
    };
    let number = |bytes: &[u8]| i32::from_be_bytes(*bytes.first_chunk().unwrap());
    let (mut parts, mut rest) = (Vec::new(), body.get(2..).unwrap_or_default());
    match kind {
        b'C' | b'Z' | b'S' => parts = strings(body.strip_suffix(&[0]).unwrap_or(body)),
        b'A' => parts = strings(&body[4..body.len() - 1]),
        b'd' => parts.push(body.escape_ascii().to_string()),
        b'E' | b'N' => parts.extend(
            strings(body).iter().filter(|field| field.starts_with(['C', 'P'])).map(|field| field[1..].to_owned()),
        ),
        b't' => parts.extend(rest.chunks(4).map(|oid| number(oid).to_string())),
        b'T' => {
            while let Some(end) = rest.iter().position(|byte| *byte == 0) {
                let format = if rest[end + 18] == 1 { ":binary" } else { "" };
                parts.push(format!("{}:{}{format}", rest[..end].escape_ascii(), number(&rest[end + 7..])));
                rest = &rest[end + 19..];
            }
        }
        b'D' => {
            while !rest.is_empty() {
                let length = usize::try_from(number(rest)).ok();
                parts.push(
                    length.map_or_else(|| "NULL".to_owned(), |length| rest[4..4 + length].escape_ascii().to_string()),
                );
                rest = &rest[4 + length.unwrap_or(0)..];
            }
        }
        _ => return None,
    }
    Some(parts.join(","))
}

pub fn message(kind: u8, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [&[kind][..], &(body.len() as u32 + 4).to_be_bytes(), &body].concat()
}

fn string(text: &str) -> Vec<u8> {
    [text.as_bytes(), &[0]].concat()
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

pub fn query(sql: &str) -> Vec<u8> {
    message(b'Q', &[&string(sql)])
}

pub fn parse(name: &str, sql: &str) -> Vec<u8> {
    message(b'P', &[&string(name), &string(sql), &[0, 0]])
}

pub fn bind(portal: &str, statement: &str, parameters: &[&[u8]]) -> Vec<u8> {
    bind_as(portal, statement, parameters, 0)
}

/// With one format for all the parameters and results.
pub fn bind_as(portal: &str, statement: &str, parameters: &[&[u8]], format: u8) -> Vec<u8> {
    let (formats, values) = ([0, 1, 0, format], parameters.iter().flat_map(|value| sized(value)).collect::<Vec<_>>());
    message(
        b'B',
        &[&string(portal), &string(statement), &formats, &(parameters.len() as u16).to_be_bytes(), &values, &formats],
    )
}

/// `target` is `S` or `P`.
pub fn describe(target: u8, name: &str) -> Vec<u8> {
    message(b'D', &[&[target], &string(name)])
}

pub fn execute(portal: &str, max_rows: u32) -> Vec<u8> {
    message(b'E', &[&string(portal), &max_rows.to_be_bytes()])
}

/// Parse, Bind and Execute, all unnamed.
pub fn run(sql: &str) -> Vec<u8> {
    [parse("", sql), bind("", "", &[]), execute("", 0)].concat()
}

pub fn sync() -> Vec<u8> {
    message(b'S', &[])
}
