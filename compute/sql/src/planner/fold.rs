//! Computes at planning time whatever does not depend on a row, a parameter or the moment.

use tarn_types::{Comparison, Result, Value};

use super::{Planner, volatility};
use crate::catalog::Volatility;
use crate::expr::{Callee, CastMethod, Constant, Expr, Test};

impl Planner<'_> {
    /// An operand that a constant condition keeps from being evaluated is dropped unfolded, so it raises no error.
    pub(super) fn fold(&self, expr: &mut Expr) -> Result<()> {
        match expr {
            Expr::Const(_) | Expr::Column(..) | Expr::Param(..) => return Ok(()),
            _ => self.env.check_interrupts()?,
        }
        match expr {
            Expr::And(terms) => *expr = self.fold_logic(std::mem::take(terms), false)?,
            Expr::Or(terms) => *expr = self.fold_logic(std::mem::take(terms), true).map(factor)?,
            Expr::Case(_) => self.fold_case(expr)?,
            Expr::Coalesce(args, _) => {
                for mut argument in std::mem::take(args) {
                    self.fold(&mut argument)?;
                    let is_null = argument.as_constant().map(Value::is_null);
                    args.extend((is_null != Some(true)).then_some(argument));
                    if is_null == Some(false) {
                        break;
                    }
                }
            }
            _ => expr.try_each_child(|child| self.fold(child))?,
        }
        if self.is_constant(expr) {
            *expr = Expr::Const(Constant { value: self.env.evaluate(expr)?, ty: expr.ty() });
        } else if let Some(simpler) = simplified(expr) {
            *expr = simpler;
        }
        Ok(())
    }

    fn is_constant(&self, expr: &Expr) -> bool {
        let mut has_constant_operands = true;
        match expr {
            Expr::Call(call) if call.returns_set || matches!(call.callee, Callee::Routine(_)) => return false,
            Expr::Cast(cast) if cast.method == CastMethod::Domain => return false,
            Expr::Cast(cast) => has_constant_operands = cast.input.as_constant().is_some(),
            Expr::Const(_) | Expr::Column(..) | Expr::Attribute(..) | Expr::Param(..) | Expr::Operand(_) => {
                return false;
            }
            Expr::Default(_) | Expr::Store(_) => return false,
            // These may be the place of a `Store`.
            Expr::Field(_) | Expr::Subscript(_) => return false,
            _ => expr.each_child(&mut |child| has_constant_operands &= child.as_constant().is_some()),
        }
        has_constant_operands && volatility(expr, self.catalog) == Volatility::Immutable
    }

    /// `decisive` is the value that settles the result: false for AND, true for OR.
    fn fold_logic(&self, terms: Vec<Expr>, decisive: bool) -> Result<Expr> {
        let mut kept = Vec::with_capacity(terms.len());
        for mut term in terms {
            self.fold(&mut term)?;
            match term {
                Expr::Const(Constant { value: Value::Bool(value), .. }) if value == decisive => return Ok(term),
                Expr::Const(Constant { value: Value::Bool(_), .. }) => {}
                Expr::And(inner) if !decisive => kept.extend(inner),
                Expr::Or(inner) if decisive => kept.extend(inner),
                other => kept.push(other),
            }
        }
        Ok(if decisive { Expr::any(kept) } else { Expr::all(kept).unwrap_or(Expr::boolean(true)) })
    }

    fn fold_case(&self, expr: &mut Expr) -> Result<()> {
        let Expr::Case(case) = expr else { return Ok(()) };
        case.operand.iter_mut().try_for_each(|operand| self.fold(operand))?;
        let constant = case.operand.take_if(|operand| operand.as_constant().is_some());
        for (mut when, mut then) in std::mem::take(&mut case.arms) {
            constant.iter().for_each(|constant| put_operand(&mut when, constant));
            self.fold(&mut when)?;
            match when.as_constant().map(Value::is_true) {
                Some(false) => {}
                Some(true) => {
                    case.otherwise = then;
                    break;
                }
                None => {
                    self.fold(&mut then)?;
                    case.arms.push((when, then));
                }
            }
        }
        self.fold(&mut case.otherwise)
    }
}

/// In the condition of a `CASE x`, the operand is the left side of the comparison, perhaps converted.
fn put_operand(condition: &mut Expr, value: &Expr) {
    match condition {
        Expr::Operand(_) => *condition = value.clone(),
        Expr::Call(call) => call.args.iter_mut().take(1).for_each(|left| put_operand(left, value)),
        Expr::Cast(cast) => put_operand(&mut cast.input, value),
        _ => {}
    }
}

fn simplified(expr: &mut Expr) -> Option<Expr> {
    match expr {
        Expr::Not(inner) => match &mut **inner {
            Expr::Not(twice) => Some(twice.take()),
            Expr::Test(value, Test::Null) => Some(value.take().test(Test::NotNull)),
            Expr::Test(value, Test::NotNull) => Some(value.take().test(Test::Null)),
            _ => None,
        },
        // So that `flag = true` matches an index whose predicate is `flag`.
        Expr::Call(call) if call.comparison() == Some(Comparison::Equal) => match call.args[1].as_constant()? {
            Value::Bool(true) => Some(call.args[0].take()),
            Value::Bool(false) => Some(Expr::Not(Box::new(call.args[0].take()))),
            _ => None,
        },
        Expr::Collate(inner, _) => Some(inner.take()),
        _ => None,
    }
}

/// `(a AND b) OR (a AND c)` becomes `a AND (b OR c)`, in which `a` can drive a join or an index.
fn factor(expr: Expr) -> Expr {
    let Expr::Or(mut branches) = expr else { return expr };
    let is_shared =
        |term: &&Expr| branches.iter().all(|branch| matches!(branch, Expr::And(terms) if terms.contains(term)));
    let mut shared: Vec<Expr> = match &branches[0] {
        Expr::And(terms) => terms.iter().filter(is_shared).cloned().collect(),
        _ => Vec::new(),
    };
    if shared.is_empty() {
        return Expr::Or(branches);
    }
    for branch in &mut branches {
        if let Expr::And(terms) = branch {
            terms.retain(|term| !shared.contains(term));
            *branch = Expr::all(std::mem::take(terms)).unwrap_or(Expr::boolean(true));
        }
    }
    shared.push(Expr::Or(branches));
    Expr::And(shared)
}
