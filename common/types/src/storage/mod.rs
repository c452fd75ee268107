//! Values on disk: cells, which can be read back, and keys, which only compare.
//!
//! These bytes outlive releases. The row or key that holds them carries the format version.

mod cell;
mod key;

pub use cell::{decode_cell, decode_integer, encode_cell};
pub use key::encode_key;
