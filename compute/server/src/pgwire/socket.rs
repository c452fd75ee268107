//! A client's socket, with or without TLS, or its stand-in for a client that comes by WebSocket.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, RawFd};
use std::pin::Pin;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream};
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;

/// Finds a peer that vanished without a word, which would otherwise hold its locks for hours.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(10));

pub enum Socket {
    Plain(TcpStream),
    Encrypted(Box<TlsStream<TcpStream>>),
    /// With the client's address, and ours.
    Tunnel(DuplexStream, Box<(SocketAddr, SocketAddr)>),
    /// From the node that the client reached and logged in at.
    Forwarded(tarn_rpc::Stream),
}

pub trait Stream: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

impl Socket {
    pub fn new(socket: std::net::TcpStream) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE)?;
        TcpStream::from_std(socket).map(Self::Plain)
    }

    pub fn stream(&mut self) -> Pin<&mut dyn Stream> {
        match self {
            Self::Plain(stream) => Pin::new(stream),
            Self::Encrypted(stream) => Pin::new(&mut **stream),
            Self::Tunnel(stream, _) => Pin::new(stream),
            Self::Forwarded(stream) => Pin::new(stream),
        }
    }

    pub fn descriptor(&self) -> Option<RawFd> {
        match self {
            Self::Forwarded(stream) => stream.descriptor(),
            _ => self.tcp().map(AsRawFd::as_raw_fd),
        }
    }

    /// The client's address, and ours.
    pub fn addresses(&self) -> Option<(SocketAddr, SocketAddr)> {
        match self {
            Self::Tunnel(_, addresses) => Some(**addresses),
            _ => self.tcp()?.peer_addr().ok().zip(self.tcp()?.local_addr().ok()),
        }
    }

    fn tcp(&self) -> Option<&TcpStream> {
        match self {
            Self::Plain(stream) => Some(stream),
            Self::Encrypted(stream) => Some(stream.get_ref().0),
            Self::Tunnel(..) | Self::Forwarded(_) => None,
        }
    }
}

/// Whether the peer has stopped sending, even if some of what it sent is still unread.
pub fn has_hung_up(descriptor: RawFd) -> bool {
    #[cfg(target_os = "linux")]
    const HANG_UP: libc::c_short = libc::POLLRDHUP;
    #[cfg(not(target_os = "linux"))]
    const HANG_UP: libc::c_short = libc::POLLHUP;
    let mut request = libc::pollfd { fd: descriptor, events: HANG_UP, revents: 0 };
    // SAFETY: the pointer is to one valid `pollfd`, and the call does not wait.
    unsafe { libc::poll(&mut request, 1, 0) > 0 }
}
