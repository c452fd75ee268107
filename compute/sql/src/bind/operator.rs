//! Operators, and the syntax built on them: IN, BETWEEN, ANY, IS DISTINCT FROM and row comparisons.

use tarn_types::{Comparison, Function, Oid, Result, Type, bail, err, oid};

use super::Binder;
use super::coerce::{Coercion, can_coerce, common_type};
use super::overload::{Choice, choose};
use super::polymorphic::is_polymorphic;
use crate::ast::{self, AExprKind, NodeEnum, NodeExt};
use crate::builtin::{Builtin, registry};
use crate::catalog::Name;
use crate::expr::{Call, Callee, Expr, Test};

impl Binder<'_> {
    pub(super) fn operator_expr(&mut self, node: &ast::AExpr) -> Result<Expr> {
        let name = Name::from_nodes(self.env, &node.name)?.name;
        let Some(left) = node.lexpr.get() else {
            let operand = self.expr(node.rexpr.required()?)?;
            return Ok(Expr::Call(Box::new(self.operator(name, vec![operand])?)));
        };
        let right = node.rexpr.required()?;
        match node.kind() {
            AExprKind::AexprIn => self.in_list(name, left, node.rexpr.items()),
            AExprKind::AexprOpAny | AExprKind::AexprOpAll => {
                let (left, array) = (self.expr(left)?, self.expr(right)?);
                self.quantified(name, left, array, node.kind() == AExprKind::AexprOpAll)
            }
            AExprKind::AexprDistinct => self.distinct(left, right, false),
            AExprKind::AexprNotDistinct => self.distinct(left, right, true),
            AExprKind::AexprNullif => {
                let operands = vec![self.expr(left)?, self.expr(right)?];
                Ok(Expr::NullIf(Box::new(self.predicate("=", operands, "NULLIF")?)))
            }
            AExprKind::AexprBetween => self.between(left, node.rexpr.items(), false, false),
            AExprKind::AexprNotBetween => self.between(left, node.rexpr.items(), true, false),
            AExprKind::AexprBetweenSym => self.between(left, node.rexpr.items(), false, true),
            AExprKind::AexprNotBetweenSym => self.between(left, node.rexpr.items(), true, true),
            _ => self.infix(name, left, right),
        }
    }

    fn infix(&mut self, name: &str, left: &NodeEnum, right: &NodeEnum) -> Result<Expr> {
        match (left, right) {
            (NodeEnum::RowExpr(_), NodeEnum::SubLink(link))
                if link.sub_link_type() == ast::SubLinkType::ExprSublink =>
            {
                self.compare_with_subquery(crate::expr::SubqueryKind::Single, name, left, link)
            }
            (NodeEnum::RowExpr(left), NodeEnum::RowExpr(right)) => {
                let (left, right) = (self.expr_list(&left.args)?, self.expr_list(&right.args)?);
                self.compare_rows(name, left, right)
            }
            _ => {
                let (left, right) = (self.expr(left)?, self.expr(right)?);
                self.binary(name, left, right)
            }
        }
    }

    pub fn binary(&mut self, name: &str, left: Expr, right: Expr) -> Result<Expr> {
        Ok(Expr::Call(Box::new(self.operator(name, vec![left, right])?)))
    }

    fn operator(&mut self, name: &str, operands: Vec<Expr>) -> Result<Call> {
        let function =
            self.find_operator(name, &operands.iter().map(|operand| operand.ty().oid).collect::<Vec<_>>())?;
        let (args, polymorphic) =
            self.convert_arguments(operands.into_iter().zip(function.args.iter().copied()).collect())?;
        self.check_comparable(function, args[0].ty().oid)?;
        let function = self.checking_columns(function, &args)?.unwrap_or(function);
        Ok(Call::new(
            Callee::Builtin(Builtin(function)),
            args,
            Type::of(polymorphic.resolve(self.env, function.returns)?),
        ))
    }

    /// The function that compares two rows whose columns are known to differ, and fails where they do.
    fn checking_columns(&self, operator: &Function, args: &[Expr]) -> Result<Option<&'static Function>> {
        let Some(comparison) = operator.comparison.filter(|_| operator.args[0] == oid::RECORD) else { return Ok(None) };
        let Some((left, right)) = self.shape(&args[0])?.zip(self.shape(&args[1])?) else { return Ok(None) };
        let column = |field: &tarn_types::Field| if field.ty.oid == oid::UNKNOWN { oid::TEXT } else { field.ty.oid };
        if left.iter().map(column).eq(right.iter().map(column)) {
            return Ok(None);
        }
        let suffix = ["eq", "ne", "lt", "le", "gt", "ge"][comparison as usize];
        Ok(registry().by_signature(&format!("record_{suffix}(record,record)")))
    }

    /// Arrays and records have comparisons for any content, but some content has none.
    fn check_comparable(&self, function: &Function, ty: Oid) -> Result<()> {
        match function.comparison {
            Some(Comparison::Equal | Comparison::NotEqual) if is_container(function) => self.require_equality(ty),
            Some(_) if is_container(function) => self.require_ordering(ty),
            _ => Ok(()),
        }
    }

    pub fn require_equality(&self, ty: Oid) -> Result<()> {
        if !self.env.has_equality(ty) {
            bail!(UNDEFINED_FUNCTION, "could not identify an equality operator for type {}", self.type_name(ty));
        }
        Ok(())
    }

    pub fn require_ordering(&self, ty: Oid) -> Result<()> {
        if !self.env.has_ordering(ty) {
            return Err(err!(
                UNDEFINED_FUNCTION,
                "could not identify an ordering operator for type {}",
                self.type_name(ty)
            )
            .hint("Use an explicit ordering operator or modify the query."));
        }
        Ok(())
    }

    fn predicate(&mut self, name: &str, operands: Vec<Expr>, construct: &str) -> Result<Call> {
        let call = self.operator(name, operands)?;
        if call.ty.oid != oid::BOOL {
            bail!(
                DATATYPE_MISMATCH,
                "{construct} operator must yield type boolean, not type {}",
                self.type_name(call.ty.oid)
            );
        }
        Ok(call)
    }

    fn find_operator(&self, name: &str, actual: &[Oid]) -> Result<&'static Function> {
        let catalog = self.env.catalog();
        let usable = |f: &&Function| f.args.len() == actual.len() && catalog.builtin_schema(f.extension).is_some();
        let overloads: Vec<&'static Function> = registry().named(name).filter(usable).collect();
        // An untyped operand is first assumed to have the other's type.
        if let [oid::UNKNOWN, known] | [known, oid::UNKNOWN] = *actual {
            let same = [self.env.base_oid(known); 2];
            if let Some(exact) = overloads.iter().find(|function| function.args == same) {
                return Ok(exact);
            }
        }
        let lists: Vec<&[Oid]> = overloads.iter().map(|function| &function.args[..]).collect();
        let shown = || match *actual {
            [left, right] => format!("{} {name} {}", self.type_name(left), self.type_name(right)),
            _ => format!("{name} {}", self.type_name(actual[0])),
        };
        match choose(self.env, actual, &lists) {
            Choice::One(index) => Ok(overloads[index]),
            Choice::None => Err(err!(UNDEFINED_FUNCTION, "operator does not exist: {}", shown()).hint(
                "No operator matches the given name and argument types. You might need to add explicit type casts.",
            )),
            Choice::Ambiguous => Err(err!(AMBIGUOUS_FUNCTION, "operator is not unique: {}", shown())
                .hint("Could not choose a best candidate operator. You might need to add explicit type casts.")),
        }
    }

    pub(super) fn quantified(&mut self, name: &str, left: Expr, array: Expr, all: bool) -> Result<Expr> {
        let element = match array.ty().oid {
            oid::UNKNOWN => Some(oid::UNKNOWN),
            array => self.env.element_type(array),
        };
        let element =
            element.ok_or_else(|| err!(WRONG_OBJECT_TYPE, "op ANY/ALL (array) requires array on right side"))?;
        let mut call = self.operator(name, vec![left, Expr::null(Type::of(element))])?;
        if call.ty.oid != oid::BOOL {
            bail!(WRONG_OBJECT_TYPE, "op ANY/ALL (array) requires operator to yield boolean");
        }
        let wanted = call.arg_types[1].oid;
        let missing = || err!(UNDEFINED_OBJECT, "could not find array type for data type {}", self.type_name(wanted));
        let array_type = self.env.array_type(wanted).ok_or_else(missing)?;
        call.args[1] = self.implicit(array, array_type)?;
        Ok(Expr::Quantified { call: Box::new(call), all })
    }

    /// Items without column references share one array, as in PostgreSQL. The others are compared one by one.
    fn in_list(&mut self, name: &str, left: &NodeEnum, items: &[ast::Node]) -> Result<Expr> {
        let (negated, mut left) = (name == "<>", self.expr(left)?);
        let items = items.iter().map(|item| self.expr(item.required()?)).collect::<Result<Vec<_>>>()?;
        let varies = |item: &Expr| item.contains(&mut |expr| matches!(expr, Expr::Column(..) | Expr::Attribute(..)));
        let types: Vec<Oid> =
            [&left].into_iter().chain(items.iter().filter(|item| !varies(item))).map(|e| e.ty().oid).collect();
        let common = common_type(self.env, &types).ok().filter(|common| {
            let all_convert = types.iter().all(|ty| can_coerce(self.env, *ty, *common, Coercion::Implicit));
            types.len() > 2 && *common != oid::RECORD && all_convert
        });
        let array = common.and_then(|common| Some((common, self.env.array_type(common)?)));
        let (fixed, single): (Vec<_>, Vec<_>) = items.into_iter().partition(|item| array.is_some() && !varies(item));
        self.count_copies(&mut left, single.len())?;
        let mut terms = Vec::new();
        if let Some((common, array)) = array {
            let elements = fixed.into_iter().map(|item| self.implicit(item, common)).collect::<Result<_>>()?;
            let list = Expr::Array { elements, nested: false, ty: Type::of(array) };
            terms.push(self.quantified(name, left.clone(), list, negated)?);
        }
        for item in single {
            let term = match (self.current(&left), item) {
                (Expr::Row(left), Expr::Row(right)) => self.compare_rows(name, left.fields, right.fields)?,
                (left, right) => self.binary(name, left, right)?,
            };
            terms.push(self.argument_of("IN", term, oid::BOOL)?);
        }
        Ok(if negated { Expr::all(terms).ok_or_else(ast::malformed)? } else { Expr::any(terms) })
    }

    /// A copy of an expression, which if it is a parameter has the type deduced for it so far.
    fn current(&self, expr: &Expr) -> Expr {
        match expr {
            Expr::Param(index, _) if self.infer_parameters => Expr::Param(*index, self.parameters[*index as usize]),
            other => other.clone(),
        }
    }

    fn between(&mut self, value: &NodeEnum, bounds: &[ast::Node], negated: bool, symmetric: bool) -> Result<Expr> {
        let [low, high] = bounds else { return Err(ast::malformed()) };
        let mut within = |low: &ast::Node, high: &ast::Node| -> Result<Expr> {
            let (above, below) = if negated { ("<", ">") } else { (">=", "<=") };
            let both = vec![self.infix(above, value, low.required()?)?, self.infix(below, value, high.required()?)?];
            Ok(if negated { Expr::Or(both) } else { Expr::And(both) })
        };
        let forward = within(low, high)?;
        if !symmetric {
            return Ok(forward);
        }
        let both = vec![forward, within(high, low)?];
        Ok(if negated { Expr::And(both) } else { Expr::Or(both) })
    }

    fn distinct(&mut self, left: &NodeEnum, right: &NodeEnum, negated: bool) -> Result<Expr> {
        let is_null = |node: &NodeEnum| matches!(node, NodeEnum::AConst(constant) if constant.isnull);
        if is_null(left) || is_null(right) {
            let other = self.expr(if is_null(right) { left } else { right })?;
            return Ok(other.test(if negated { Test::Null } else { Test::NotNull }));
        }
        let pairs = match (self.expr(left)?, self.expr(right)?) {
            (Expr::Row(left), Expr::Row(right)) => pair_up(left.fields, right.fields)?,
            (left, right) => vec![vec![left, right]],
        };
        let differs = |pair| Ok(Expr::Distinct(Box::new(self.predicate("=", pair, "IS DISTINCT FROM")?)));
        let distinct = Expr::any(pairs.into_iter().map(differs).collect::<Result<_>>()?);
        Ok(if negated { Expr::Not(Box::new(distinct)) } else { distinct })
    }

    pub(super) fn compare_rows(&mut self, name: &str, left: Vec<Expr>, right: Vec<Expr>) -> Result<Expr> {
        let pairs = pair_up(left, right)?.into_iter();
        let calls = pairs.map(|pair| self.predicate(name, pair, "row comparison")).collect::<Result<Vec<_>>>()?;
        let terms = |calls: Vec<Call>| calls.into_iter().map(|call| Expr::Call(Box::new(call))).collect::<Vec<_>>();
        match (calls.len(), name) {
            (0, _) => bail!(FEATURE_NOT_SUPPORTED, "cannot compare rows of zero length"),
            (1, _) | (_, "<>") => Ok(Expr::any(terms(calls))),
            (_, "=") => Ok(Expr::And(terms(calls))),
            (_, "<" | "<=" | ">" | ">=") => Ok(Expr::RowCompare(calls)),
            _ => {
                Err(err!(FEATURE_NOT_SUPPORTED, "could not determine interpretation of row comparison operator {name}")
                    .hint("Row comparison operators must be associated with btree operator families."))
            }
        }
    }
}

fn is_container(function: &Function) -> bool {
    is_polymorphic(function.args[0]) || function.args[0] == oid::RECORD
}

fn pair_up(left: Vec<Expr>, right: Vec<Expr>) -> Result<Vec<Vec<Expr>>> {
    if left.len() != right.len() {
        bail!(SYNTAX_ERROR, "unequal number of entries in row expressions");
    }
    Ok(left.into_iter().zip(right).map(|(left, right)| vec![left, right]).collect())
}
