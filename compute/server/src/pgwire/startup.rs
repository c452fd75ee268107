//! From a new socket to an authenticated login: encryption, the startup packet, and the password.

use std::future::poll_fn;

use bytes::{BufMut, BytesMut};
use tarn_exec::session::Login;
use tarn_types::{Error, MAX_NAME_BYTES, Result, bail, err};

use super::backend::put_string;
use super::frontend::Fields;
use super::socket::Socket;
use super::tls::APPLICATION_PROTOCOL;
use super::wire::{SMALL_MESSAGE_BYTES, Wire};
use super::{Tls, forward, scram, violation};
use crate::Shared;
use crate::account::Account;

const CANCEL_REQUEST: u32 = 1234 << 16 | 5678;
const TLS_REQUEST: u32 = 1234 << 16 | 5679;
const GSS_REQUEST: u32 = 1234 << 16 | 5680;
const VERSION_3_0: u32 = 3 << 16;
/// It differs from 3.0 only in the length of the cancel key.
const VERSION_3_2: u32 = 3 << 16 | 2;
const TLS_HANDSHAKE_RECORD: u8 = 0x16;
const ASK_FOR_PASSWORD: u32 = 3;

/// `None` if the client came only to cancel a statement, or left without a word.
pub async fn handshake(wire: &Wire, shared: &Shared, granted: Option<Login>) -> Result<Option<Login>> {
    let mut tls = None;
    if !wire.is_tunnel() {
        match first_byte(wire).await {
            None => return Ok(None),
            Some(TLS_HANDSHAKE_RECORD) => tls = Some(encrypt(wire, shared.tls.as_ref(), true).await?),
            Some(_) => {}
        }
    }
    let mut requests_seen = Vec::new();
    loop {
        let packet = read_packet(wire).await?;
        let mut fields = Fields(&packet[4..]);
        match fields.u32()? {
            CANCEL_REQUEST => {
                match &shared.peers {
                    Some(peers) => forward::cancel_everywhere(&peers.cluster, fields.u32()?, fields.0).await,
                    None => shared.node.cancel_with_key(fields.u32()?, fields.0),
                }
                return Ok(None);
            }
            request @ (TLS_REQUEST | GSS_REQUEST) if tls.is_none() && !requests_seen.contains(&request) => {
                requests_seen.push(request);
                let agrees = request == TLS_REQUEST && shared.tls.is_some() && !wire.is_tunnel();
                wire.output().bytes.push(if agrees { b'S' } else { b'N' });
                wire.flush().await?;
                if agrees {
                    tls = Some(encrypt(wire, shared.tls.as_ref(), false).await?);
                }
            }
            VERSION_3_0 if granted.is_some() => {
                wire.is_authenticated.set(true);
                wire.output().authentication(0, &[]);
                return Ok(granted);
            }
            version if version >> 16 == 3 => return log_in(wire, shared, version, fields, tls).await.map(Some),
            version => {
                let (major, minor) = (version >> 16, version & 0xffff);
                bail!(
                    FEATURE_NOT_SUPPORTED,
                    "unsupported frontend protocol {major}.{minor}: server supports 3.0 to 3.2"
                );
            }
        }
    }
}

async fn first_byte(wire: &Wire) -> Option<u8> {
    let mut byte = [0];
    let peek = poll_fn(|context| match &*wire.socket.borrow() {
        Some(Socket::Plain(stream)) => stream.poll_peek(context, &mut tokio::io::ReadBuf::new(&mut byte)),
        _ => unreachable!("a connection starts in plain"),
    });
    matches!(peek.await, Ok(1)).then_some(byte[0])
}

/// A client that starts with TLS must name the protocol, so that no other protocol's client can be led here.
async fn encrypt<'a>(wire: &Wire, tls: Option<&'a Tls>, is_direct: bool) -> Result<&'a Tls> {
    let (Some(Socket::Plain(stream)), Some(tls)) = (wire.socket.take(), tls) else {
        return Err(violation("TLS is not available"));
    };
    if !wire.input.borrow().is_empty() {
        return Err(violation("received unencrypted data after SSL request"));
    }
    let stream = tls.acceptor.accept(stream).await.map_err(violation)?;
    if is_direct && stream.get_ref().1.alpn_protocol() != Some(APPLICATION_PROTOCOL) {
        return Err(violation("received direct SSL connection request without ALPN"));
    }
    wire.socket.replace(Some(Socket::Encrypted(Box::new(stream))));
    Ok(tls)
}

/// A packet with a length and no kind.
async fn read_packet(wire: &Wire) -> Result<BytesMut> {
    loop {
        let length = wire.input.borrow().first_chunk().map(|length| u32::from_be_bytes(*length) as usize);
        match length {
            Some(length) if !(8..=SMALL_MESSAGE_BYTES).contains(&length) => {
                return Err(violation("invalid length of startup packet"));
            }
            Some(length) if wire.input.borrow().len() >= length => return Ok(wire.input.borrow_mut().split_to(length)),
            _ => poll_fn(|context| wire.poll_read(context)).await?,
        }
    }
}

async fn log_in(wire: &Wire, shared: &Shared, version: u32, fields: Fields<'_>, tls: Option<&Tls>) -> Result<Login> {
    let startup = Startup::parse(fields)?;
    let agreed = if version >= VERSION_3_2 { VERSION_3_2 } else { VERSION_3_0 };
    if agreed != version || !startup.extensions.is_empty() {
        wire.output().message(b'v', |out| {
            out.put_u32(agreed);
            out.put_u32(startup.extensions.len() as u32);
            startup.extensions.iter().for_each(|name| put_string(out, name));
        });
    }
    let addresses = wire.socket.borrow().as_ref().and_then(Socket::addresses);
    let (client, _) = addresses.ok_or_else(|| err!(CONNECTION_FAILURE, "connection to client lost"))?;
    let account = Account::find(shared, startup.user);
    let channel_binding = tls.and_then(|tls| tls.channel_binding.as_deref());
    let is_proven = match wire.is_tunnel() {
        true => account.has_password(shared, &clear_password(wire).await?).await,
        false => scram::authenticate(wire, &account.verifier, channel_binding).await?,
    };
    // SCRAM's last message would give away a verdict that is held back.
    let signature = std::mem::take(&mut wire.output().bytes);
    let (tenant, role) = account.admit(shared, client.ip(), is_proven).await?;
    wire.output().bytes = signature;
    wire.is_authenticated.set(true);
    wire.output().authentication(0, &[]);
    Ok(Login {
        tenant,
        role,
        actor: None,
        database: truncate(if startup.database.is_empty() { account.role_name } else { startup.database }).to_owned(),
        settings: startup.settings,
        addresses,
        cancel_key: rand::random::<[u8; 32]>()[..if agreed == VERSION_3_2 { 32 } else { 4 }].to_vec(),
    })
}

/// The WebSocket driver sends it, and its first query too, without waiting to be asked.
async fn clear_password(wire: &Wire) -> Result<String> {
    wire.output().authentication(ASK_FOR_PASSWORD, &[]);
    wire.flush().await?;
    match wire.message().await? {
        reply if reply.kind == b'p' => reply.fields().string().map(str::to_owned),
        reply => Err(violation(format!("expected password response, got message type {}", reply.kind))),
    }
}

pub fn truncate(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_NAME_BYTES)]
}

#[derive(Default)]
struct Startup<'a> {
    user: &'a str,
    database: &'a str,
    /// In the order in which they apply.
    settings: Vec<(String, String)>,
    /// The protocol extensions asked for, of which we know none.
    extensions: Vec<&'a str>,
}

impl<'a> Startup<'a> {
    fn parse(mut fields: Fields<'a>) -> Result<Self> {
        let mut startup = Self::default();
        while let name = fields.string()?
            && !name.is_empty()
        {
            match (name, fields.string()?) {
                ("user", user) => startup.user = user,
                ("database", database) => startup.database = database,
                ("options", options) => drop(startup.settings.splice(..0, parse_options(options)?)),
                ("replication", "false" | "off" | "no" | "0") => {}
                ("replication", _) => return Err(Error::unsupported("the replication protocol")),
                _ if name.starts_with("_pq_.") => startup.extensions.push(name),
                (_, value) => startup.settings.push((name.to_owned(), value.to_owned())),
            }
        }
        fields.end()?;
        if startup.user.is_empty() {
            bail!(INVALID_AUTHORIZATION_SPECIFICATION, "no PostgreSQL user name specified in startup packet");
        }
        Ok(startup)
    }
}

/// Reads `-c name=value --other-name=value`, where a backslash protects a space.
pub fn parse_options(options: &str) -> Result<Vec<(String, String)>> {
    let (mut words, mut letters) = (vec![String::new()], options.chars());
    while let Some(letter) = letters.next() {
        let word = words.last_mut().expect("there is always a word");
        match letter {
            '\\' => word.extend(letters.next()),
            _ if letter.is_ascii_whitespace() => words.push(String::new()),
            _ => word.push(letter),
        }
    }
    let (mut words, mut settings) = (words.iter().filter(|word| !word.is_empty()), Vec::new());
    while let Some(word) = words.next() {
        let assignment = if word == "-c" {
            words.next().map(String::as_str)
        } else {
            word.strip_prefix("--").or(word.strip_prefix("-c"))
        };
        let assignment = assignment.and_then(|assignment| assignment.split_once('='));
        let (name, value) =
            assignment.ok_or_else(|| err!(SYNTAX_ERROR, "invalid command-line argument for server process: {word}"))?;
        settings.push((name.replace('-', "_"), value.to_owned()));
    }
    Ok(settings)
}
