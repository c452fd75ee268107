//! Computes expressions.

mod cast;
mod composite;
mod frame;
mod lists;
mod subplan;

use std::borrow::Cow;

pub use cast::{check_domain, convert, record_as};
pub use frame::Frame;
use smallvec::SmallVec;
pub use subplan::{SubplanState, subplan_set, subplan_values};
use tarn_sql::ast::NodeEnum;
use tarn_sql::bind::{Binder, Clause, Coercion};
use tarn_sql::expr::{Call, Callee, Case, Expr, Test};
use tarn_types::{Body, Comparison, Function, Oid, Result, Rows, Type, Value, format_type};

use crate::context::{Context, check_stack};
use crate::{functions, routine};

pub type Arguments = SmallVec<[Value; 3]>;

/// The value of an expression without subqueries. `row` has a place for every attribute.
pub fn evaluate(cx: &Context, expr: &Expr, row: &[Value], parameters: &[Value]) -> Result<Value> {
    eval(expr, cx, &mut Frame::standalone(row, parameters))
}

/// As [`evaluate`], whether or not the current role may call the expression's routines.
pub fn evaluate_permitted(cx: &Context, expr: &Expr, row: &[Value], parameters: &[Value]) -> Result<Value> {
    let mut frame = Frame::standalone(row, parameters);
    frame.is_permitted = true;
    eval(expr, cx, &mut frame)
}

/// Binds and evaluates an argument of EXECUTE.
pub fn evaluate_argument(cx: &Context, node: &NodeEnum, ty: Oid, parameters: &[(Oid, Value)]) -> Result<Value> {
    let (types, values): (Vec<Type>, Vec<Value>) =
        parameters.iter().map(|(ty, value)| (Type::of(*ty), value.clone())).unzip();
    let mut binder = Binder::new(cx).with_parameters(&types, false);
    let argument = binder.expression(node, Clause::Execute)?;
    let (from, to) = (format_type(argument.ty(), cx), format_type(Type::of(ty), cx));
    let converted = binder.coerce(argument, Type::of(ty), Coercion::Assignment)?.ok_or_else(|| {
        err!(DATATYPE_MISMATCH, "parameter of type {from} cannot be coerced to the expected type {to}")
            .hint("You will need to rewrite or cast the expression.")
    })?;
    evaluate(cx, &converted, &[], &values)
}

#[inline]
pub fn eval(expr: &Expr, cx: &Context, frame: &mut Frame) -> Result<Value> {
    match peek(expr, frame) {
        Some(value) => Ok(value.clone()),
        None => compute(expr, cx, frame),
    }
}

/// Whether a condition is true, and not false or NULL.
#[inline]
pub fn holds(condition: &Expr, cx: &Context, frame: &mut Frame) -> Result<bool> {
    Ok(eval(condition, cx, frame)?.is_true())
}

/// An absent condition holds.
#[inline]
pub fn passes(condition: &Option<Expr>, cx: &Context, frame: &mut Frame) -> Result<bool> {
    condition.as_ref().map_or(Ok(true), |condition| holds(condition, cx, frame))
}

/// Replaces the content of `values`.
#[inline]
pub fn eval_into<'e>(
    exprs: impl IntoIterator<Item = &'e Expr>,
    cx: &Context,
    frame: &mut Frame,
    values: &mut Vec<Value>,
) -> Result<()> {
    values.clear();
    for expr in exprs {
        values.push(eval(expr, cx, frame)?);
    }
    Ok(())
}

fn eval_all(exprs: &[Expr], cx: &Context, frame: &mut Frame) -> Result<Vec<Value>> {
    exprs.iter().map(|expr| eval(expr, cx, frame)).collect()
}

/// The value, if it already stands somewhere.
#[inline]
fn peek<'a>(expr: &'a Expr, frame: &'a Frame) -> Option<&'a Value> {
    match expr {
        Expr::Column(slot, _) => Some(&frame[*slot]),
        Expr::Const(constant) => Some(&constant.value),
        Expr::Param(index, _) => Some(&frame.parameters[*index as usize]),
        Expr::Attribute(attribute @ 1.., _) => Some(&frame.row[usize::from(*attribute) - 1]),
        Expr::Operand(_) => Some(&frame.operand),
        _ => None,
    }
}

fn compute(expr: &Expr, cx: &Context, frame: &mut Frame) -> Result<Value> {
    check_stack()?;
    match expr {
        Expr::Call(call) => match (call.comparison(), &call.args[..]) {
            (Some(comparison), [left, right]) => match (peek(left, frame), peek(right, frame)) {
                (Some(left), Some(right)) => Ok(compare(comparison, left, right)),
                _ => Ok(compare(comparison, &eval(left, cx, frame)?, &eval(right, cx, frame)?)),
            },
            _ => arguments(call, cx, frame)?.map_or(Ok(Value::Null), |args| apply(call, &args, cx, frame)),
        },
        Expr::Cast(cast) => cast::cast(cast, cx, frame),
        Expr::And(terms) => decide(false, terms.iter().map(|term| eval(term, cx, frame))),
        Expr::Or(terms) => decide(true, terms.iter().map(|term| eval(term, cx, frame))),
        Expr::Not(inner) => Ok(eval(inner, cx, frame)?.non_null().map(|value| !value.as_bool()).into()),
        Expr::Test(inner, kind) => Ok(test(&eval(inner, cx, frame)?, *kind).into()),
        Expr::Collate(inner, _) => eval(inner, cx, frame),
        Expr::Subplan { index, args, ty } => subplan::run(*index as usize, args, *ty, cx, frame),
        Expr::Case(inner) => case(inner, cx, frame),
        Expr::Coalesce(args, _) => {
            let mut values = args.iter().map(|argument| eval(argument, cx, frame));
            values.find(|value| !matches!(value, Ok(Value::Null))).unwrap_or(Ok(Value::Null))
        }
        other => compute_rare(other, cx, frame),
    }
}

#[inline(never)]
fn compute_rare(expr: &Expr, cx: &Context, frame: &mut Frame) -> Result<Value> {
    match expr {
        Expr::Distinct(call) => {
            let pair = eval_all(&call.args, cx, frame)?;
            Ok(Value::Bool(match (pair[0].is_null(), pair[1].is_null()) {
                (false, false) => !apply(call, &pair, cx, frame)?.is_true(),
                (left, right) => left != right,
            }))
        }
        Expr::NullIf(call) => {
            let mut pair = eval_all(&call.args, cx, frame)?;
            Ok(if apply(call, &pair, cx, frame)?.is_true() { Value::Null } else { pair.swap_remove(0) })
        }
        Expr::Quantified { call, all } => {
            let (left, array) = (eval(&call.args[0], cx, frame)?, eval(&call.args[1], cx, frame)?);
            let Some(array) = array.non_null() else { return Ok(Value::Null) };
            if let (Value::Array(array), Some(comparison)) = (array, call.comparison())
                && comparison == if *all { Comparison::NotEqual } else { Comparison::Equal }
                && let Some(found) = frame.lists.find(&left, array)
            {
                return Ok(found.map(|found| found != *all).into());
            }
            let one = |element: &Value| match call.comparison() {
                Some(comparison) => Ok(compare(comparison, &left, element)),
                None => apply(call, &[left.clone(), element.clone()], cx, frame),
            };
            decide(!all, array.as_array().elements.iter().map(one))
        }
        Expr::RowCompare(calls) => compare_rows(calls, cx, frame),
        Expr::Extreme { greatest, args, .. } => {
            let values = eval_all(args, cx, frame)?.into_iter().filter(|value| !value.is_null());
            Ok(values
                .reduce(|best, value| if value != best && (value > best) == *greatest { value } else { best })
                .into())
        }
        Expr::Array { elements, nested, .. } => composite::array(eval_all(elements, cx, frame)?, *nested),
        Expr::Row(row) => composite::row(row, eval_all(&row.fields, cx, frame)?, cx),
        Expr::Attribute(_, ty) => composite::whole_row(ty.oid, frame.row, cx),
        Expr::Field(field) => composite::field(field, &eval(&field.record, cx, frame)?, cx),
        Expr::Subscript(subscript) => composite::subscript(subscript, cx, frame),
        Expr::Store(store) => composite::store(store, cx, frame),
        Expr::NextValue(sequence, _) => functions::next_value(cx, cx.catalog.relation(*sequence)?).map(Value::Int),
        Expr::Default(_) => bail!(SYNTAX_ERROR, "DEFAULT is not allowed in this context"),
        _ => Err(tarn_types::Error::unsupported("a subquery in this place")),
    }
}

#[inline]
fn compare(comparison: Comparison, left: &Value, right: &Value) -> Value {
    if left.is_null() || right.is_null() { Value::Null } else { Value::Bool(comparison.holds(left.cmp(right))) }
}

/// AND or OR in three-valued logic: stops at the `decisive` value.
#[inline]
fn decide(decisive: bool, values: impl Iterator<Item = Result<Value>>) -> Result<Value> {
    let mut result = Value::Bool(!decisive);
    for value in values {
        match value? {
            Value::Bool(value) if value == decisive => return Ok(Value::Bool(decisive)),
            Value::Null => result = Value::Null,
            _ => {}
        }
    }
    Ok(result)
}

fn test(value: &Value, kind: Test) -> bool {
    match (kind, value) {
        (Test::AllNull, Value::Record(record)) => record.values.iter().all(Value::is_null),
        (Test::NoneNull, Value::Record(record)) => !record.values.iter().any(Value::is_null),
        (Test::Null | Test::AllNull | Test::Unknown, _) => value.is_null(),
        (Test::NotNull | Test::NoneNull | Test::NotUnknown, _) => !value.is_null(),
        (Test::True, _) => value.is_true(),
        (Test::NotTrue, _) => !value.is_true(),
        (Test::False, _) => matches!(value, Value::Bool(false)),
        (Test::NotFalse, _) => !matches!(value, Value::Bool(false)),
    }
}

fn compare_rows(calls: &[Call], cx: &Context, frame: &mut Frame) -> Result<Value> {
    let mut result = Value::Null;
    for call in calls {
        let pair = eval_all(&call.args, cx, frame)?;
        result = apply(call, &pair, cx, frame)?;
        // An operator between two types has no `comparison`. There, equal values are those on which `<` and `<=` differ.
        let is_equal = match call
            .builtin()
            .filter(|function| function.comparison.is_none())
            .and_then(|function| sibling(function.0))
        {
            Some(other) => call_builtin(other, &call.arg_types, call.ty, &pair, cx)? != result,
            None => pair[0] == pair[1],
        };
        if result.is_null() || !is_equal {
            break;
        }
    }
    Ok(result)
}

/// `<=` for `<`, and so on.
fn sibling(operator: &Function) -> Option<&'static Function> {
    let name = operator.name.strip_suffix('=').map_or_else(|| format!("{}=", operator.name), str::to_owned);
    tarn_sql::builtin::registry().named(&name).find(|other| other.args == operator.args)
}

fn case(case: &Case, cx: &Context, frame: &mut Frame) -> Result<Value> {
    let operand = case.operand.as_ref().map(|operand| eval(operand, cx, frame)).transpose()?;
    for (when, then) in &case.arms {
        let chosen = match &operand {
            Some(operand) => eval_with(when, operand.clone(), cx, frame)?.is_true(),
            None => holds(when, cx, frame)?,
        };
        if chosen {
            return eval(then, cx, frame);
        }
    }
    eval(&case.otherwise, cx, frame)
}

/// Evaluates an expression in which `Operand` has this value.
pub fn eval_with(expr: &Expr, operand: Value, cx: &Context, frame: &mut Frame) -> Result<Value> {
    let outer = std::mem::replace(&mut frame.operand, operand);
    let value = eval(expr, cx, frame);
    frame.operand = outer;
    value
}

/// The values of a call's arguments, or `None` if the array passed as `VARIADIC` is NULL.
#[inline]
fn arguments(call: &Call, cx: &Context, frame: &mut Frame) -> Result<Option<Arguments>> {
    let mut args = Arguments::new();
    for argument in &call.args {
        args.push(eval(argument, cx, frame)?);
    }
    if let (true, Some(function)) = (call.variadic, call.builtin()) {
        match args.pop() {
            Some(Value::Array(array)) => args.extend(array.elements.iter().cloned()),
            // `format` has a first argument to work on, even so.
            _ if function.name == "format" => {}
            _ => return Ok(None),
        }
    }
    Ok(Some(args))
}

fn argument_types<'c>(call: &'c Call, count: usize, cx: &Context) -> Cow<'c, [Type]> {
    let (true, Some((array, fixed))) = (call.variadic, call.arg_types.split_last()) else {
        return Cow::Borrowed(&call.arg_types);
    };
    let element = Type::of(tarn_types::TypeCatalog::element_type(cx, array.oid).unwrap_or(array.oid));
    fixed.iter().copied().chain(std::iter::repeat(element)).take(count).collect()
}

#[inline]
fn apply(call: &Call, args: &[Value], cx: &Context, frame: &Frame) -> Result<Value> {
    match call.callee {
        Callee::Builtin(function) => match function.body {
            Body::Host(_) if function.strict && args.iter().any(Value::is_null) => Ok(Value::Null),
            Body::Host(number) => functions::call_host(number, cx, call, args, frame),
            _ => call_builtin(function.0, &argument_types(call, args.len(), cx), call.ty, args, cx),
        },
        Callee::Routine(routine) => {
            if !frame.is_permitted {
                crate::access::require_execute(cx, routine)?;
            }
            routine::invoke(cx, routine, call, args, frame.view.as_ref())
        }
    }
}

#[inline]
fn call_builtin(function: &Function, arg_types: &[Type], result: Type, args: &[Value], cx: &Context) -> Result<Value> {
    match function.body {
        _ if function.strict && args.iter().any(Value::is_null) => Ok(Value::Null),
        Body::Scalar(body) => {
            cx.session.counting_result(|| body(&tarn_types::Call { env: cx, arg_types, result }, args))
        }
        _ => bail!(FEATURE_NOT_SUPPORTED, "set-valued function called in context that cannot accept a set"),
    }
}

/// The values of an expression that may return a set.
pub fn eval_set(expr: &Expr, cx: &Context, frame: &mut Frame) -> Result<Rows> {
    let call = match expr {
        Expr::Call(call) if call.returns_set => call,
        single => return Ok(Box::new(std::iter::once(Ok(eval(single, cx, frame)?)))),
    };
    let is_usable =
        |args: &Arguments| !(call.builtin().is_some_and(|function| function.strict) && args.iter().any(Value::is_null));
    let Some(args) = arguments(call, cx, frame)?.filter(is_usable) else { return Ok(Box::new(std::iter::empty())) };
    match call.callee {
        Callee::Builtin(function) => match function.body {
            Body::Set(body) => body(
                &tarn_types::Call { env: cx, arg_types: &argument_types(call, args.len(), cx), result: call.ty },
                &args,
            ),
            Body::Host(number) => {
                Ok(Box::new(functions::call_host_set(number, cx, call, &args, frame)?.into_iter().map(Ok)))
            }
            _ => unreachable!("{} does not return a set", function.signature),
        },
        Callee::Routine(routine) => {
            let mut rows = routine::invoke_set(cx, routine, call, &args, frame.view.as_ref())?;
            Ok(Box::new((0..rows.len()).map(move |index| Ok(rows.get(index)?[0].clone()))))
        }
    }
}
