//! Runs users' functions, procedures and `DO` blocks, in SQL or PL/pgSQL.
//!
//! A session compiles a routine once for each set of argument types, and again after any change to the catalog.

mod plpgsql;
mod procedure;
mod signature;
mod sql;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use hashbrown::HashMap;
pub use procedure::{call, call_columns, run_block};
use smallvec::SmallVec;
use tarn_sql::bind::is_polymorphic;
use tarn_sql::catalog::{Language, Routine, Volatility};
use tarn_sql::expr::Call;
use tarn_txn::View;
use tarn_types::{Oid, Result, Type, TypeCatalog, TypeKind, Value, format_type, oid};

use self::signature::Signature;
use crate::context::{Context, check, check_stack};
use crate::modify::TriggerCall;
use crate::session::Session;
use crate::spill::RowBuffer;

#[derive(Default)]
pub struct Cache {
    compiled: RefCell<HashMap<Key, Rc<Compiled>>>,
    catalog_version: Cell<u64>,
    trigger_depth: Cell<u32>,
}

/// A routine, the trigger that it runs for or else zero, and the types of its arguments if it is polymorphic.
type Key = (Oid, Oid, SmallVec<[Oid; 4]>);

struct Compiled {
    signature: Signature,
    body: Body,
}

enum Body {
    Sql(sql::Body),
    Plpgsql(plpgsql::Program),
}

/// How one run of a routine reads and where it delivers.
struct Invocation<'a> {
    session: &'a Session,
    /// The caller's snapshot, which a routine that is not volatile shares.
    view: Option<&'a View>,
    /// For a function that returns a set. Each row is one value.
    rows: Option<&'a mut RowBuffer>,
    trigger: Option<&'a TriggerCall<'a>>,
}

impl Cache {
    /// How many triggers are running.
    pub fn trigger_depth(&self) -> u32 {
        self.trigger_depth.get()
    }

    /// After a statement that may have ended in a panic.
    pub fn reset_depth(&self) {
        self.trigger_depth.set(0);
    }
}

pub fn invoke(cx: &Context, routine: Oid, call: &Call, args: &[Value], view: Option<&View>) -> Result<Value> {
    let invocation = Invocation { session: cx.session, view, rows: None, trigger: None };
    cx.session.atomically(|| run(cx, cx.catalog.routine(routine)?, &call.arg_types, args, invocation))
}

pub fn invoke_set(cx: &Context, routine: Oid, call: &Call, args: &[Value], view: Option<&View>) -> Result<RowBuffer> {
    let mut rows = RowBuffer::new(cx.session);
    let invocation = Invocation { session: cx.session, view, rows: Some(&mut rows), trigger: None };
    cx.session.atomically(|| run(cx, cx.catalog.routine(routine)?, &call.arg_types, args, invocation))?;
    Ok(rows)
}

/// Returns the row that the trigger's function gave, with a place for each attribute.
pub fn fire(cx: &Context, call: &TriggerCall) -> Result<Option<Vec<Value>>> {
    let (routine, depth) = (cx.catalog.routine(call.trigger.routine)?, &cx.session.state().routines.trigger_depth);
    depth.set(depth.get() + 1);
    let invocation = Invocation { session: cx.session, view: None, rows: None, trigger: Some(call) };
    let result = cx.session.atomically(|| run(cx, routine, &[], &[], invocation));
    depth.set(depth.get() - 1);
    Ok(result?.non_null().map(|row| crate::table::from_record(call.table, row.as_record())))
}

fn run(
    cx: &Context,
    routine: &Arc<Routine>,
    types: &[Type],
    args: &[Value],
    mut invocation: Invocation,
) -> Result<Value> {
    check_stack()?;
    check()?;
    if routine.strict && args.iter().any(Value::is_null) {
        return Ok(Value::Null);
    }
    if routine.aggregate.is_some() {
        bail!(WRONG_OBJECT_TYPE, "aggregate function {} called as normal function", routine.name);
    }
    if routine.returns == oid::TRIGGER && invocation.trigger.is_none() {
        bail!(FEATURE_NOT_SUPPORTED, "trigger functions can only be called as triggers");
    }
    if routine.returns_set && invocation.rows.is_none() {
        bail!(FEATURE_NOT_SUPPORTED, "set-valued function called in context that cannot accept a set");
    }
    invocation.view.take_if(|_| routine.volatility == Volatility::Volatile);
    let session = cx.session;
    let body = || {
        session.with_settings(&routine.settings, || {
            let compiled = compiled(cx, routine, types, invocation.trigger)?;
            match &compiled.body {
                Body::Sql(body) => body.run(&compiled.signature, args, invocation),
                Body::Plpgsql(program) => program.run(&compiled.signature, args, invocation),
            }
        })
    };
    if routine.security_definer { session.with_role(routine.owner, body) } else { body() }
}

fn compiled(
    cx: &Context,
    routine: &Arc<Routine>,
    types: &[Type],
    trigger: Option<&TriggerCall>,
) -> Result<Rc<Compiled>> {
    let cache = &cx.session.state().routines;
    let is_generic =
        routine.parameters.iter().any(|parameter| is_polymorphic(parameter.ty) || parameter.ty == oid::RECORD);
    let deciding = if is_generic { types } else { &[] };
    let key = (routine.oid, trigger.map_or(0, |call| call.trigger.oid), deciding.iter().map(|ty| ty.oid).collect());
    let forget_if_stale = || {
        if cache.catalog_version.replace(cx.catalog.version()) != cx.catalog.version() {
            cache.compiled.take();
        }
    };
    forget_if_stale();
    if let Some(compiled) = cache.compiled.borrow().get(&key) {
        return Ok(compiled.clone());
    }
    // The routine's own role and search path are in force by now.
    let cx = Context::with_catalog(cx.session, cx.catalog.clone());
    let signature = Signature::new(&cx, routine.clone(), Some(types))?;
    let body = match routine.language {
        Language::Sql => Body::Sql(sql::Body::new(routine)?),
        Language::Plpgsql => Body::Plpgsql(plpgsql::compile(&cx, &signature, trigger.map(|call| &**call.table))?),
    };
    let compiled = Rc::new(Compiled { signature, body });
    forget_if_stale();
    cache.compiled.borrow_mut().insert(key, compiled.clone());
    Ok(compiled)
}

/// Checks a routine that has just been defined.
pub fn validate(cx: &Context, routine: &Routine) -> Result<()> {
    let is_plpgsql = routine.language == Language::Plpgsql;
    let refuse_pseudo = |ty: Oid, is_allowed: bool, verb: &str| {
        if is_allowed || is_polymorphic(ty) || cx.type_info(ty)?.kind != TypeKind::Pseudo {
            return Ok(());
        }
        let name = format_type(Type::of(ty), cx);
        match is_plpgsql {
            true => bail!(FEATURE_NOT_SUPPORTED, "PL/pgSQL functions cannot {verb} type {name}"),
            false => bail!(INVALID_FUNCTION_DEFINITION, "SQL functions cannot {verb} type {name}"),
        }
    };
    let returns = routine.returns;
    refuse_pseudo(
        returns,
        matches!(returns, oid::RECORD | oid::VOID) || is_plpgsql && returns == oid::TRIGGER,
        "return",
    )?;
    routine.parameters.iter().try_for_each(|parameter| {
        refuse_pseudo(parameter.ty, parameter.ty == oid::RECORD && (is_plpgsql || !parameter.is_input()), "accept")
    })?;
    if !cx.session.is_on("check_function_bodies") {
        return Ok(());
    }
    let signature = Signature::new(cx, Arc::new(routine.clone()), None)?;
    let outcome = match routine.language {
        Language::Sql => sql::Body::new(routine).and_then(|body| body.validate(cx, &signature)),
        Language::Plpgsql => plpgsql::compile(cx, &signature, None).map(drop),
    };
    outcome.map_err(leaving)
}

/// An error on its way out of a routine, whose text the client's statement is not.
fn leaving(mut error: tarn_types::Error) -> tarn_types::Error {
    error.position = None;
    error
}

fn not_in_stable_routine(command: &str) -> tarn_types::Error {
    err!(FEATURE_NOT_SUPPORTED, "{command} is not allowed in a non-volatile function")
}
