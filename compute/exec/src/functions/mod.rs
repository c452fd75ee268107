//! The built-in functions that need the session or the catalog. The pure ones are in `tarn_types`.

mod definitions;
mod names;
mod objects;
mod privileges;
mod properties;
mod replica;
mod sequence;
mod session;
mod statements;

use std::sync::OnceLock;

pub use names::{MAX_NAME_BYTES, functions_named, object_name, object_oid, parse_type, split_names};
pub use sequence::{SequenceValues, next_value, sequence_row};
use tarn_sql::expr::Call;
use tarn_types::{Function, Registry, Result, Value};

use crate::Context;

type Body<T> = fn(&Context, &Call, &[Value]) -> Result<T>;

/// A function's number in the registry is its position here.
#[derive(Default)]
struct Bodies {
    scalars: Vec<Body<Value>>,
    sets: Vec<Body<Vec<Value>>>,
}

static BODIES: OnceLock<Bodies> = OnceLock::new();

/// Declares functions, each stable and strict unless it says otherwise.
pub struct Hosts {
    registry: Registry,
    bodies: Bodies,
}

impl Hosts {
    pub fn scalar(&mut self, declaration: &str, body: Body<Value>) -> &mut Function {
        self.bodies.scalars.push(body);
        self.registry.host(declaration, self.bodies.scalars.len() as u32 - 1).stable()
    }

    pub fn set(&mut self, declaration: &str, body: Body<Vec<Value>>) -> &mut Function {
        self.bodies.sets.push(body);
        self.registry.host(declaration, self.bodies.sets.len() as u32 - 1).stable()
    }
}

/// Makes the built-in functions known. Call it before binding anything.
pub fn install() {
    tarn_sql::builtin::install(|| {
        let mut hosts = Hosts { registry: Registry::builtin(), bodies: Bodies::default() };
        crate::operators::declare_window_functions(&mut hosts.registry);
        for declare in [
            definitions::declare,
            objects::declare,
            privileges::declare,
            properties::declare,
            sequence::declare,
            replica::declare,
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

pub fn call_host(number: u32, cx: &Context, call: &Call, args: &[Value]) -> Result<Value> {
    if call.returns_set {
        bail!(FEATURE_NOT_SUPPORTED, "set-valued function called in context that cannot accept a set");
    }
    bodies().scalars[number as usize](cx, call, args)
}

pub fn call_host_set(number: u32, cx: &Context, call: &Call, args: &[Value]) -> Result<Vec<Value>> {
    bodies().sets[number as usize](cx, call, args)
}
