//! `CALL` and `DO`: the two ways to run code that may end its transaction.

use std::sync::Arc;

use tarn_sql::ast::{self, CallStmt, DoStmt, FuncCall};
use tarn_sql::bind::{Binder, Variables};
use tarn_sql::catalog::{Language, Object, Privileges, Routine};
use tarn_sql::expr::{Call, Callee};
use tarn_sql::walk::Walk;
use tarn_types::{ArcStr, Error, Oid, Result, Type, Value, oid};

use super::signature::Signature;
use super::{Invocation, plpgsql};
use crate::eval::evaluate;
use crate::execution::Table;
use crate::session::{Session, option_text};
use crate::{Context, access};

/// Returns the row of output parameters, if there are any.
pub fn call(session: &Session, statement: &CallStmt, parameters: &[(Oid, Value)]) -> Result<Option<Table>> {
    let (types, values): (Vec<_>, Vec<_>) =
        parameters.iter().map(|(oid, value)| (Type::of(*oid), value.clone())).unzip();
    let call =
        Binder::new(&Context::new(session)?).with_parameters(&types, false).procedure_call(written(statement)?)?;
    Ok(match perform(session, &call, &values)? {
        Value::Record(row) => {
            let columns = row.fields.iter().map(|field| (field.name.clone(), field.ty)).collect();
            Some(Table { columns, rows: vec![row.values.clone()] })
        }
        _ => None,
    })
}

/// The columns that [`call`] would return. Fills in the types of the parameters that `declared` leaves open.
pub fn call_columns(
    session: &Session,
    statement: &CallStmt,
    declared: &mut Vec<Oid>,
) -> Result<Option<Vec<(ArcStr, Type)>>> {
    let (cx, types) = (Context::new(session)?, declared.iter().copied().map(Type::of).collect::<Vec<_>>());
    let mut call = Binder::new(&cx).with_parameters(&types, true).procedure_call(written(statement)?)?;
    for argument in &mut call.args {
        argument.walk_exprs(|expr| {
            if let tarn_sql::expr::Expr::Param(index, ty) = *expr
                && ty.oid != oid::UNKNOWN
            {
                declared.resize(declared.len().max(index as usize + 1), oid::TEXT);
                declared[index as usize] = ty.oid;
            }
        });
    }
    let signature = Signature::new(&cx, callee(&cx, &call)?.clone(), Some(&call.arg_types))?;
    Ok(signature.fields.map(|fields| fields.iter().map(|field| (field.name.clone(), field.ty)).collect()))
}

pub(super) fn bind(cx: &Context, statement: &CallStmt, variables: &dyn Variables) -> Result<Call> {
    Binder::new(cx).with_variables(Some(variables)).procedure_call(written(statement)?)
}

/// Gives a record of the output parameters, if there are any.
pub(super) fn perform(session: &Session, call: &Call, parameters: &[Value]) -> Result<Value> {
    let cx = Context::new(session)?;
    let routine = callee(&cx, call)?;
    access::require(&cx, &Object::Routine(routine.clone()), Privileges::EXECUTE)?;
    let arguments = call.args.iter().zip(routine.arguments());
    let args =
        arguments.map(
            |(argument, parameter)| {
                if parameter.is_input() { evaluate(&cx, argument, &[], parameters) } else { Ok(Value::Null) }
            },
        );
    let args = args.collect::<Result<Vec<_>>>()?;
    super::run(&cx, routine, &call.arg_types, &args, Invocation { session, view: None, rows: None, trigger: None })
}

pub(super) fn callee<'c>(cx: &'c Context, call: &Call) -> Result<&'c Arc<Routine>> {
    match call.callee {
        Callee::Routine(oid) => cx.catalog.routine(oid),
        Callee::Builtin(_) => Err(ast::malformed()),
    }
}

fn written(statement: &CallStmt) -> Result<&FuncCall> {
    statement.funccall.as_deref().ok_or_else(ast::malformed)
}

pub fn run_block(session: &Session, statement: &DoStmt) -> Result<()> {
    let option = |name: &str| match nodes!(DefElem, statement.args)
        .filter(|option| option.defname == name)
        .collect::<Vec<_>>()[..]
    {
        [] => Ok(None),
        [only] => Ok(option_text(only)),
        _ => Err(err!(SYNTAX_ERROR, "conflicting or redundant options")),
    };
    let source = option("as")?.ok_or_else(|| err!(SYNTAX_ERROR, "no inline code specified"))?;
    match option("language")?.as_deref() {
        None | Some("plpgsql") => {}
        Some(name @ ("sql" | "c" | "internal")) => {
            return Err(Error::unsupported(format_args!("a DO block in language \"{name}\"")));
        }
        Some(name) => bail!(UNDEFINED_OBJECT, "language \"{name}\" does not exist"),
    }
    let routine = Routine { source, language: Language::Plpgsql, returns: oid::VOID, ..Routine::default() };
    let cx = Context::new(session)?;
    let signature = Signature::new(&cx, Arc::new(routine), Some(&[]))?;
    let program = plpgsql::compile(&cx, &signature, None)?;
    program.run(&signature, &[], Invocation { session, view: None, rows: None, trigger: None }).map(drop)
}
