//! What the services' HTTP routes share: the listener, errors, limits and the API's description.

mod api;
mod error;
mod forward;
mod listener;
mod reply;
mod request;

pub use api::{Api, Describe, Operation};
pub use error::{ApiError, Problem};
pub use forward::{Forwarder, answer_forwarded};
pub use listener::{Pass, Peer, serve};
pub use reply::{Created, NoContent};
pub use request::{Body, MAX_NAME_BYTES, Path, Query, authorization, basic_credentials, in_time, page_size, read_body};
