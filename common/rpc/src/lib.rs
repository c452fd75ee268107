//! Calls and tunnels between the services.
//!
//! A connection starts with a [`handshake`], in which each side proves that it knows the cluster's secret. It then
//! carries either many calls at once, or one tunnel of plain bytes. The name of a [`Method`] or [`Tunnel`] ends in its
//! version: a changed message gets a new name, and a node that does not know a name says so.

mod client;
mod frame;
mod handshake;
mod network;
mod server;
#[cfg(test)]
mod tests;
mod tls;

use std::marker::PhantomData;

pub use client::{Client, Dialer};
pub use handshake::Credentials;
pub use network::{Connection, Network, Stream, Tcp, accept_tcp};
pub use server::Router;
pub use tls::{Tls, read_roots, server_config};

/// A request of type `Q` that is answered with an `A`.
pub struct Method<Q, A>(&'static str, PhantomData<fn(Q) -> A>);

/// A connection of its own, opened with a `Q`.
pub struct Tunnel<Q>(&'static str, PhantomData<fn(Q)>);

impl<Q, A> Method<Q, A> {
    pub const fn new(name: &'static str) -> Self {
        Self(name, PhantomData)
    }
}

impl<Q, A> Clone for Method<Q, A> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<Q, A> Copy for Method<Q, A> {}

impl<Q> Tunnel<Q> {
    pub const fn new(name: &'static str) -> Self {
        Self(name, PhantomData)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RpcError {
    /// The request was not acted on.
    #[error("cannot reach {address}: {cause}")]
    Unreachable { address: String, cause: String },
    /// The request may have been acted on.
    #[error("lost contact with {address}: {cause}")]
    Lost { address: String, cause: String },
}
