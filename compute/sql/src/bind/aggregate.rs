//! Calls of aggregates, and which query each belongs to.

use tarn_types::{FunctionKind, Result, Type, bail, err, oid};

use super::collation::{check_collations, derive_collation};
use super::scope::SlotKind;
use super::{Binder, Clause};
use crate::ast::{self, NodeExt};
use crate::expr::{Call, Callee, Expr};
use crate::query::Aggregate;
use crate::walk::Walk;

impl Binder<'_> {
    /// Finishes a call of an aggregate or a window function, and returns the slot that will hold its result.
    pub(super) fn aggregate_call(&mut self, mut call: Call, node: &ast::FuncCall) -> Result<Expr> {
        let (kind, name) = match call.callee {
            Callee::Builtin(function) => (function.kind, function.0.name.as_str()),
            Callee::Routine(oid) => (FunctionKind::Aggregate, self.env.catalog().routine(oid)?.name.as_str()),
        };
        match (kind, node.agg_within_group, node.over.is_some()) {
            (FunctionKind::OrderedSet, false, _) => {
                bail!(WRONG_OBJECT_TYPE, "WITHIN GROUP is required for ordered-set aggregate {name}")
            }
            (FunctionKind::OrderedSet, _, true) => {
                bail!(FEATURE_NOT_SUPPORTED, "OVER is not supported for ordered-set aggregate {name}")
            }
            (FunctionKind::Window, _, false) => {
                bail!(WRONG_OBJECT_TYPE, "window function {name} requires an OVER clause")
            }
            (FunctionKind::Window, true, _) => {
                bail!(WRONG_OBJECT_TYPE, "window function {name} cannot have WITHIN GROUP")
            }
            (FunctionKind::Aggregate, true, _) => {
                bail!(WRONG_OBJECT_TYPE, "{name} is not an ordered-set aggregate, so it cannot have WITHIN GROUP")
            }
            (FunctionKind::Aggregate, ..) if call.args.is_empty() && !node.agg_star => {
                bail!(WRONG_OBJECT_TYPE, "{name}(*) must be used to call a parameterless aggregate function")
            }
            _ => {}
        }
        let filter =
            node.agg_filter.get().map(|filter| self.condition(filter, Clause::Filter, "FILTER")).transpose()?;
        let mut order_by = Vec::new();
        if node.agg_within_group {
            self.match_ordered_set(&mut call, node.args.len())?;
            for (key, value) in nodes!(SortBy, node.agg_order).zip(call.args.split_off(node.args.len())) {
                order_by.push(self.sort_key(value, key)?);
            }
            call.args.extend(order_by.iter().map(|key| key.expr.clone()));
            call.arg_types = call.args.iter().map(Expr::ty).collect();
        } else {
            order_by = self.sort_keys(&node.agg_order)?;
        }
        let aggregate = Aggregate {
            slot: crate::expr::Slot::default(),
            call,
            distinct: node.agg_distinct,
            order_by,
            within_group: node.agg_within_group,
            filter,
            folding: None,
        };
        match &node.over {
            Some(window) => self.window_call(aggregate, window),
            None => self.add_aggregate(aggregate),
        }
    }

    /// A hypothetical-set aggregate pairs each direct argument with a sort key.
    fn match_ordered_set(&mut self, call: &mut Call, direct: usize) -> Result<()> {
        let function = call.builtin().ok_or_else(ast::malformed)?;
        let expected = if function.variadic.is_some() { call.args.len() - direct } else { function.direct_args };
        if direct != expected {
            let types: Vec<String> = call.arg_types.iter().map(|ty| self.type_name(ty.oid)).collect();
            return Err(err!(UNDEFINED_FUNCTION, "function {}({}) does not exist", function.name, types.join(", "))
                .hint(format_args!(
                    "The ordered-set aggregate {} needs {expected} direct arguments here.",
                    function.name
                )));
        }
        if function.variadic.is_some() {
            let (hypothetical, keys) = call.args.split_at_mut(direct);
            for (value, key) in hypothetical.iter_mut().zip(keys) {
                self.unify("WITHIN GROUP", &mut [key, value])?;
                check_collations([&*key, &*value])?;
                // The key is compared under the value's collation if its own is only the default.
                let [of_key, of_value] =
                    [&*key, &*value].map(|side| derive_collation(self.env, side, &|column| self.origin(column)));
                if of_key != of_value && of_key.is_some_and(|name| name == "default") {
                    let ty = key.ty();
                    *key = key.take().cast(ty, crate::expr::CastMethod::Relabel);
                }
            }
        }
        Ok(())
    }

    fn add_aggregate(&mut self, mut aggregate: Aggregate) -> Result<Expr> {
        if aggregate.distinct {
            for argument in &aggregate.call.args {
                self.require_ordering(argument.ty().oid)?;
            }
            let is_argument =
                |key: &Expr| aggregate.call.args.iter().any(|argument| as_written(argument) == as_written(key));
            if !aggregate.order_by.iter().all(|key| is_argument(&key.expr)) {
                bail!(
                    INVALID_COLUMN_REFERENCE,
                    "in an aggregate with DISTINCT, ORDER BY expressions must appear in argument list"
                );
            }
        }
        if aggregate.call.args.iter().chain(aggregate.order_by.iter().map(|key| &key.expr)).any(Expr::returns_set) {
            return Err(err!(
                FEATURE_NOT_SUPPORTED,
                "aggregate function calls cannot contain set-returning function calls"
            )
            .hint("You might be able to move the set-returning function into a LATERAL FROM item."));
        }
        let level = if aggregate.within_group {
            let level = self.owning_level(&mut aggregate.order_by, "aggregate functions")?;
            self.check_direct_arguments(&mut aggregate, level)?;
            level
        } else {
            self.owning_level(&mut aggregate, "aggregate functions")?
        };
        let ty = aggregate.call.ty;
        for other in &self.levels[level].aggregates {
            aggregate.slot = other.slot;
            if *other == aggregate {
                return Ok(Expr::Column(other.slot, ty));
            }
        }
        aggregate.slot = self.slot_of_kind(level, SlotKind::Aggregate);
        let column = Expr::Column(aggregate.slot, ty);
        self.levels[level].aggregates.push(aggregate);
        Ok(column)
    }

    /// The arguments before `WITHIN GROUP` are computed once for each group of the aggregate's own query.
    fn check_direct_arguments(&self, aggregate: &mut Aggregate, level: usize) -> Result<()> {
        let mut used = Vec::new();
        aggregate.walk_exprs(|expr| {
            if let Expr::Column(slot, _) = expr {
                used.push(&self.slots[slot.index()]);
            }
        });
        if used.iter().any(|info| info.level == level && info.kind == SlotKind::Aggregate) {
            bail!(GROUPING_ERROR, "aggregate function calls cannot be nested");
        } else if used.iter().any(|info| (level + 1..=self.depth()).contains(&info.level)) {
            bail!(
                GROUPING_ERROR,
                "outer-level aggregate cannot contain a lower-level variable in its direct arguments"
            );
        }
        Ok(())
    }

    /// An aggregate belongs to the innermost query whose columns it reads.
    fn owning_level(&self, arguments: &mut impl Walk, what: &str) -> Result<usize> {
        let mut used = Vec::new();
        arguments.walk_exprs(|expr| {
            if let Expr::Column(slot, _) = expr {
                used.push(&self.slots[slot.index()]);
            }
        });
        used.retain(|info| info.level <= self.depth());
        let level = used.iter().map(|info| info.level).max().unwrap_or(self.depth());
        if used.iter().any(|info| info.level == level && info.kind == SlotKind::Aggregate) {
            bail!(GROUPING_ERROR, "aggregate function calls cannot be nested");
        }
        if used.iter().any(|info| info.kind == SlotKind::Window) {
            bail!(GROUPING_ERROR, "aggregate function calls cannot contain window function calls");
        }
        let clause = self.levels[level].clause;
        if !clause.allows_aggregates() {
            bail!(GROUPING_ERROR, "{what} are not allowed in {}", clause.describe());
        }
        Ok(level)
    }

    pub(super) fn grouping_mask(&mut self, node: &ast::GroupingFunc) -> Result<Expr> {
        if node.args.len() > 31 {
            bail!(TOO_MANY_ARGUMENTS, "GROUPING must have fewer than 32 arguments");
        }
        let mut arguments = self.expr_list(&node.args)?;
        let level = self.owning_level(&mut arguments, "grouping operations")?;
        let known = self.levels[level].masks.iter().find(|mask| mask.1 == arguments).map(|mask| mask.0);
        let slot = known.unwrap_or_else(|| {
            let slot = self.slot_of_kind(level, SlotKind::Aggregate);
            self.levels[level].masks.push((slot, arguments, node.location));
            slot
        });
        Ok(Expr::Column(slot, Type::of(oid::INT4)))
    }

    /// Whether an expression reads a slot of this query that is of the given kind.
    pub(super) fn reads(&self, expr: &Expr, kind: impl Fn(&SlotKind) -> bool) -> bool {
        let mut found = false;
        expr.clone().walk_exprs(|expr| {
            if let Expr::Column(slot, _) = expr {
                let info = &self.slots[slot.index()];
                found |= info.level == self.depth() && kind(&info.kind);
            }
        });
        found
    }
}

/// Without the casts that the user did not write.
fn as_written(expr: &Expr) -> &Expr {
    match expr {
        Expr::Cast(cast) if !cast.written => as_written(&cast.input),
        other => other,
    }
}
