//! SQL values and everything that can be computed from them alone.
//!
//! A [`Value`] orders, compares and hashes by itself. Its [`Type`] is needed only to read or write it: as text
//! ([`input`], [`output`]), in the protocol's binary form ([`receive`], [`send`]) or in storage ([`encode_cell`],
//! [`encode_key`]). Functions, operators and casts are entries of the [`Registry`], with PostgreSQL's signatures.
//! Whatever depends on a session or a catalog comes through [`Env`]; nothing here does I/O.

/// Derives equality and the partial order from `Ord`.
macro_rules! ordered_by_cmp {
    ($ty:ty) => {
        impl PartialOrd for $ty {
            #[inline]
            fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
                Some(self.cmp(other))
            }
        }

        impl PartialEq for $ty {
            #[inline]
            fn eq(&self, other: &Self) -> bool {
                self.cmp(other).is_eq()
            }
        }

        impl Eq for $ty {}
    };
}

#[macro_use]
mod error;

mod array;
mod bits;
mod catalog;
pub mod datetime;
mod env;
mod formatting;
mod functions;
pub mod geometry;
mod inet;
mod io;
pub mod json;
mod jsonpath;
mod missing;
mod numeric;
pub mod oid;
mod quote;
mod range;
mod regex;
mod registry;
pub mod search;
pub mod sqlstate;
mod storage;
#[cfg(test)]
mod tests;
mod typmod;
mod value;
pub mod vector;

pub use arcstr::ArcStr;
pub use array::{Array, Dimension, SliceBounds};
pub use bits::Bits;
pub use catalog::{
    EnumLabel, Field, Oid, Type, TypeCatalog, TypeInfo, TypeKind, builtin_type, builtin_type_named, builtin_types,
};
pub use datetime::{Interval, TimeTz, TimeZone};
pub use env::{ByteaOutput, DateOrder, DateOutput, DateStyle, Env, Formats, IntervalStyle, PlainEnv};
pub use error::{Error, ErrorFields, LARGE_VALUE_BYTES, Result, SIZE_GUARD};
pub use functions::{partition_hash, write_json};
pub use inet::Inet;
pub use io::scalar::MAX_NAME_BYTES;
pub use io::{input, output, output_string, receive, send, utf8};
pub use json::Json;
pub use missing::missing_feature;
pub use numeric::Numeric;
pub use quote::{push_array_element, quote_identifier, quote_literal};
pub use range::{Bound, MULTIRANGES, Range, range_of_multirange};
pub use registry::{
    Accumulator, Body, Call, Cast, CastContext, Comparison, Function, FunctionKind, Registry, Rows, SortedInput,
    Volatility,
};
pub use sqlstate::SqlState;
pub use storage::{decode_cell, decode_integer, encode_cell, encode_key};
pub use typmod::{apply_typmod, format_type, modifier_number, parse_typmod, precision_and_scale};
pub use value::{Record, Value};

/// The most bytes that one value may hold. A result that would be larger is refused before it is allocated.
pub const MAX_VALUE_BYTES: usize = (1 << 30) - 5;
