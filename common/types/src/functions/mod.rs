//! The built-in casts, operators, functions and aggregates, a file for each family.
//!
//! A body trusts that its arguments have the declared types. Overloads that differ only in the width or kind of
//! their type share one body, which reads the type from its [`Call`](crate::Call).

mod aggregate;
mod array;
mod binary;
mod casts;
mod comparison;
mod datetime;
mod float;
mod formatting;
mod general;
mod geometry;
mod hash;
mod integer;
mod json;
mod network;
mod numeric;
mod password;
mod range;
mod search;
mod series;
#[cfg(test)]
mod tests;
mod text;
mod uuid;
mod vector;

use crate::registry::Scalar;
use crate::{Body, Function, Registry, Rows, Value};
pub use hash::partition_hash;
pub use json::write_json;

const INTEGERS: &[&str] = &["int2", "int4", "int8"];
const FLOATS: &[&str] = &["float4", "float8"];

pub(crate) fn declare(registry: &mut Registry) {
    let families = [
        casts::declare,
        comparison::declare,
        integer::declare,
        float::declare,
        numeric::declare,
        text::declare,
        datetime::declare,
        array::declare,
        series::declare,
        binary::declare,
        hash::declare,
        password::declare,
        uuid::declare,
        network::declare,
        range::declare,
        general::declare,
        formatting::declare,
        json::declare,
        search::declare,
        aggregate::declare,
        vector::declare,
        geometry::declare,
    ];
    for declare in families {
        declare(registry);
    }
}

/// Entries that were declared together.
struct Group<'a>(&'a mut [Function]);

impl Group<'_> {
    fn with(self, change: impl Fn(&mut Function) -> &mut Function) -> Self {
        for function in self.0.iter_mut() {
            change(function);
        }
        self
    }

    fn lax(self) -> Self {
        self.with(Function::lax)
    }

    fn stable(self) -> Self {
        self.with(Function::stable)
    }

    fn extension(self, name: &'static str) -> Self {
        self.with(|function| function.in_extension(name))
    }

    fn yielding(self) -> Self {
        self.0.iter_mut().for_each(|function| function.yields = true);
        self
    }

    fn volatile(self) -> Self {
        self.with(Function::volatile)
    }
}

impl Registry {
    /// Gives one body to several declarations, which semicolons separate.
    fn define(&mut self, declarations: &str, body: Scalar) -> Group<'_> {
        self.define_for(&[""], declarations, body)
    }

    /// Repeats the declarations with each of `types` in place of `$`.
    fn define_for(&mut self, types: &[&str], declarations: &str, body: Scalar) -> Group<'_> {
        self.declare_for(types, declarations, Body::Scalar(body))
    }

    fn declare_for(&mut self, types: &[&str], declarations: &str, body: Body) -> Group<'_> {
        let first = self.all().len();
        for name in types {
            for declaration in declarations.split(';') {
                self.declare(&declaration.trim().replace('$', name), body);
            }
        }
        self.since(first)
    }

    /// The entries from the one with this index on.
    fn since(&mut self, first: usize) -> Group<'_> {
        Group(self.declared_since(first))
    }
}

/// Rows that are all known already.
fn rows<T: Into<Value>>(values: impl IntoIterator<Item = T>) -> Rows {
    let values: Vec<Value> = values.into_iter().map(Into::into).collect();
    Box::new(values.into_iter().map(Ok))
}
