//! Connections, behind a trait so that a simulation can cut and delay them.

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

use async_trait::async_trait;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};

/// Finds a peer that vanished without a word.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(10)).with_interval(Duration::from_secs(2));

pub trait Connection: AsyncRead + AsyncWrite + Send + Unpin {
    /// The socket, for asking the kernel whether the peer has left.
    fn descriptor(&self) -> Option<RawFd>;
}

pub type Stream = Box<dyn Connection>;

#[async_trait]
pub trait Network: Send + Sync {
    async fn connect(&self, address: &str) -> io::Result<Stream>;
}

pub struct Tcp;

#[async_trait]
impl Network for Tcp {
    async fn connect(&self, address: &str) -> io::Result<Stream> {
        prepare(TcpStream::connect(address).await?)
    }
}

pub async fn accept_tcp(listener: &TcpListener) -> io::Result<Stream> {
    prepare(listener.accept().await?.0)
}

fn prepare(stream: TcpStream) -> io::Result<Stream> {
    stream.set_nodelay(true)?;
    SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE)?;
    Ok(Box::new(stream))
}

impl Connection for TcpStream {
    fn descriptor(&self) -> Option<RawFd> {
        Some(self.as_raw_fd())
    }
}
