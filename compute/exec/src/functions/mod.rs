//! The built-in functions that need the session or the catalog. The pure ones are in `tarn_types`.

mod definitions;
mod events;
mod graph;
mod names;
mod objects;
mod privileges;
mod properties;
mod replica;
mod search;
mod sequence;
mod session;
mod statements;

use std::sync::OnceLock;

pub use names::{functions_named, object_name, object_oid, parse_type, split_names};
pub use sequence::{SequenceValues, next_value, sequence_row};
use tarn_sql::expr::Call;
use tarn_types::{Function, Registry, Result, Value};

use crate::Context;
use crate::eval::Frame;

type Body<T> = fn(&Context, &Call, &[Value]) -> Result<T>;
/// One that reads tables, as the calling statement sees them.
type Reading<T> = fn(&Context, &Call, &[Value], &Frame) -> Result<T>;

enum Host<T> {
    Plain(Body<T>),
    Reading(Reading<T>),
}

impl<T> Host<T> {
    fn call(&self, cx: &Context, call: &Call, args: &[Value], frame: &Frame) -> Result<T> {
        match self {
            Self::Plain(body) => body(cx, call, args),
            Self::Reading(body) => body(cx, call, args, frame),
        }
    }
}

/// A function's number in the registry is its position here.
#[derive(Default)]
struct Bodies {
    scalars: Vec<Host<Value>>,
    sets: Vec<Host<Vec<Value>>>,
}

static BODIES: OnceLock<Bodies> = OnceLock::new();

/// Declares functions, each stable and strict unless it says otherwise.
pub struct Hosts {
    registry: Registry,
    bodies: Bodies,
}

impl Hosts {
    pub fn scalar(&mut self, declaration: &str, body: Body<Value>) -> &mut Function {
        add(&mut self.registry, declaration, &mut self.bodies.scalars, Host::Plain(body))
    }

    pub fn set(&mut self, declaration: &str, body: Body<Vec<Value>>) -> &mut Function {
        add(&mut self.registry, declaration, &mut self.bodies.sets, Host::Plain(body))
    }

    fn reading_scalar(&mut self, declaration: &str, body: Reading<Value>) -> &mut Function {
        add(&mut self.registry, declaration, &mut self.bodies.scalars, Host::Reading(body))
    }

    fn reading_set(&mut self, declaration: &str, body: Reading<Vec<Value>>) -> &mut Function {
        add(&mut self.registry, declaration, &mut self.bodies.sets, Host::Reading(body))
    }
}

fn add<'r, T>(
    registry: &'r mut Registry,
    declaration: &str,
    hosts: &mut Vec<Host<T>>,
    host: Host<T>,
) -> &'r mut Function {
    hosts.push(host);
    registry.host(declaration, hosts.len() as u32 - 1).stable()
}

/// Makes the built-in functions known. Call it before binding anything.
pub fn install() {
    tarn_sql::builtin::install(|| {
        let mut hosts = Hosts { registry: Registry::builtin(), bodies: Bodies::default() };
        crate::operators::declare_window_functions(&mut hosts.registry);
        for declare in [
            definitions::declare,
            events::declare,
            graph::declare,
            objects::declare,
            privileges::declare,
            properties::declare,
            sequence::declare,
            replica::declare,
            search::declare,
            session::declare,
            statements::declare,
        ] {
            declare(&mut hosts);
        }
        hosts.scalar("pg_typeof(any) -> regtype", |_, call, _| Ok(call.arg_types[0].oid.into())).lax();
        hosts.scalar("pg_collation_for(any) -> text", |_, _, _| unreachable!("the binder gives the result"));
        // What `WHERE CURRENT OF` stands for: the `ctid` of a cursor's row in a table.
        hosts.scalar("pg_cursor_row(text, oid) -> tid", |cx, _, args| {
            let row = cx.session.current_of(args[0].as_str(), cx.catalog.relation(args[1].as_oid())?)?;
            Ok(row.map(|id| id.0 as i64).into())
        });
        BODIES.get_or_init(|| hosts.bodies);
        hosts.registry
    });
}

fn bodies() -> &'static Bodies {
    BODIES.get().expect("a function is bound only once it is installed")
}

pub fn call_host(number: u32, cx: &Context, call: &Call, args: &[Value], frame: &Frame) -> Result<Value> {
    if call.returns_set {
        bail!(FEATURE_NOT_SUPPORTED, "set-valued function called in context that cannot accept a set");
    }
    bodies().scalars[number as usize].call(cx, call, args, frame)
}

pub fn call_host_set(number: u32, cx: &Context, call: &Call, args: &[Value], frame: &Frame) -> Result<Vec<Value>> {
    bodies().sets[number as usize].call(cx, call, args, frame)
}
