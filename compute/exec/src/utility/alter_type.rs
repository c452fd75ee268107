//! Changes the types of columns. All the changes of one statement see the rows as they were, and share one rewrite.

use std::sync::Arc;

use arcstr::ArcStr;
use tarn_sql::ast::{self, NodeEnum, NodeExt};
use tarn_sql::bind::{Binder, Clause, Coercion, resolve_type};
use tarn_sql::catalog::*;
use tarn_sql::deparse;
use tarn_sql::expr::{CastMethod, Expr};
use tarn_sql::planner::volatility;
use tarn_types::{Oid, Result, Type, oid};

use super::ddl::{Ddl, given};
use super::options::Named;
use super::partition::translate;
use super::target::column_of;
use crate::{eval, prepare, system};

/// A change of type, bound before the statement has changed anything.
pub struct Retyping {
    name: ArcStr,
    ty: Type,
    collation: Option<ArcStr>,
    conversion: Expr,
}

impl Ddl<'_> {
    pub fn bind_retyping(&self, table: &Relation, command: &ast::AlterTableCmd, recurse: bool) -> Result<Retyping> {
        let NodeEnum::ColumnDef(definition) = command.def.required()? else { return Err(ast::malformed()) };
        let column = column_of(table, &command.name, "alter")?;
        let name = &column.name;
        self.require_changeable_column(table, name, "alter", recurse)?;
        let ty = resolve_type(&self.cx, given(&definition.type_name)?)?;
        self.check_column_type(table, name, ty.oid)?;
        self.require_type_usage(ty.oid)?;
        let mut binder = Binder::new(&self.cx).with_table(table);
        let source = match definition.raw_default.get() {
            _ if table.kind == RelationKind::CompositeType => Expr::null(ty),
            Some(_) if column.generated.is_some() => {
                bail!(INVALID_COLUMN_DEFINITION, "cannot specify USING when altering type of generated column")
            }
            Some(using) => binder.expression(using, Clause::Transform)?,
            None => column.expr(),
        };
        let conversion = binder.coerce(source, ty, Coercion::Assignment)?.ok_or_else(|| {
            let ty = self.type_name(ty.oid);
            match definition.raw_default {
                Some(_) => err!(
                    DATATYPE_MISMATCH,
                    "result of USING clause for column \"{name}\" cannot be cast automatically to type {ty}"
                )
                .hint("You might need to add an explicit cast."),
                None => err!(DATATYPE_MISMATCH, "column \"{name}\" cannot be cast automatically to type {ty}")
                    .hint(format_args!("You might need to specify \"USING {name}::{ty}\".")),
            }
        })?;
        Ok(Retyping {
            name: name.clone(),
            ty,
            collation: self.collation(definition.coll_clause.as_deref(), ty)?,
            conversion,
        })
    }

    /// `originals` are the table and its partitions as the statement found them, with any columns it has since dropped.
    pub fn alter_types(&mut self, originals: &[Arc<Relation>], changes: &[Retyping]) -> Result<()> {
        let table = self.relation(originals[0].oid)?;
        self.require_row_type_unused(&table)?;
        for (position, change) in changes.iter().enumerate() {
            if changes[..position].iter().any(|earlier| earlier.name == change.name) {
                bail!(FEATURE_NOT_SUPPORTED, "cannot alter type of column \"{}\" twice", change.name);
            }
            if let Some(identity) = column_of(&table, &change.name, "alter")?.identity {
                self.change_sequence(identity.sequence, &Named::new(&[])?, Some(change.ty.oid))?;
            }
        }
        let mut changed = Vec::new();
        for original in originals {
            let (old, mut new) = (self.relation(original.oid)?, self.open(original.oid)?);
            let mut conversions = Vec::new();
            for change in changes {
                let attribute = column_of(&old, &change.name, "alter")?.attribute;
                self.require_retypable(&old, attribute)?;
                self.retype_column(new.column_mut(attribute), change)?;
                conversions.push((attribute, translate(&change.conversion, &originals[0], original)));
            }
            self.rebind_uses(&old, &mut new)?;
            self.put(new)?;
            let rewrites = !conversions.iter().all(|(attribute, conversion)| keeps_values(conversion, *attribute));
            if rewrites {
                self.rewrite(original, &|ddl, row| {
                    let values = conversions.iter().map(|(_, conversion)| eval::evaluate(ddl, conversion, row, &[]));
                    for ((attribute, _), value) in conversions.iter().zip(values.collect::<Result<Vec<_>>>()?) {
                        row[usize::from(*attribute) - 1] = value;
                    }
                    Ok(())
                })?;
            }
            changed.extend(conversions.iter().map(|(attribute, _)| (original.oid, *attribute, rewrites)));
        }
        changed.into_iter().try_for_each(|(oid, attribute, rewritten)| self.recheck_column(oid, attribute, rewritten))
    }

    fn retype_column(&self, column: &mut Column, change: &Retyping) -> Result<()> {
        (column.ty, column.collation) = (change.ty, change.collation.clone());
        if let Some(default) = &mut column.default {
            let mut written = default.expr.take();
            while let Expr::Cast(cast) = &mut written
                && !cast.written
            {
                written = cast.input.take();
            }
            let (name, ty) = (&column.name, self.type_name(column.ty.oid));
            let refusal =
                || err!(DATATYPE_MISMATCH, "default for column \"{name}\" cannot be cast automatically to type {ty}");
            default.expr =
                Binder::new(&self.cx).coerce(written, column.ty, Coercion::Assignment)?.ok_or_else(refusal)?;
        }
        Ok(())
    }

    /// Indexes, constraints and defaults follow a column to its new type. Nothing else can.
    fn require_retypable(&self, table: &Relation, attribute: Attribute) -> Result<()> {
        let uses = [
            Address::column(table.oid, attribute),
            Address::column(table.row_type, attribute),
            Address::of(table.row_type),
        ];
        let dependents = self.catalog.dependents(table.oid).chain(self.catalog.dependents(table.row_type));
        for dependency in dependents.flat_map(Object::dependencies).filter(|found| uses.contains(&found.on)) {
            let user = match self.catalog.part(dependency.dependent.oid) {
                // Merely having the row type does no harm.
                Some(Part::Whole(object))
                    if dependency.on.attribute == 0
                        && (dependency.dependent.attribute != 0 || object.as_relation().is_none()) =>
                {
                    continue;
                }
                Some(Part::Index(..) | Part::Constraint(..) | Part::DomainConstraint(..) | Part::Default(..))
                    if dependency.on.oid == table.row_type =>
                {
                    "as a field in an expression"
                }
                Some(Part::Whole(Object::Relation(relation))) if relation.view.is_some() => "by a view or rule",
                Some(Part::Whole(Object::Routine(_))) => "by a function or procedure",
                Some(Part::Whole(_)) if dependency.dependent.attribute != 0 => "by a generated column",
                Some(Part::Trigger(..)) => "in a trigger definition",
                Some(Part::Policy(..)) => "in a policy definition",
                _ => continue,
            };
            let (dependent, name) =
                (system::describe(self, dependency.dependent).unwrap_or_default(), &table.column(attribute).name);
            return Err(err!(FEATURE_NOT_SUPPORTED, "cannot alter type of a column used {user}")
                .detail(format_args!("{dependent} depends on column \"{name}\"")));
        }
        Ok(())
    }

    /// Binds again, from their text, the expressions that use a column whose type has changed.
    fn rebind_uses(&self, old: &Relation, new: &mut Relation) -> Result<()> {
        let retyped = new.clone();
        let rebind = |expr: &mut Expr, clause: Clause| -> Result<()> {
            if expr.attributes().into_iter().any(|used| used != 0 && old.column(used).ty != retyped.column(used).ty) {
                let text = deparse::stored_expression(&self.cx, expr, Some(old), false);
                let statements = prepare::parse(&format!("SELECT {text}"))?;
                let Some(NodeEnum::SelectStmt(select)) = statements.first().map(|first| &first.node) else {
                    return Err(ast::malformed());
                };
                let node = nodes!(ResTarget, select.target_list).next().ok_or_else(ast::malformed)?.val.required()?;
                let mut binder = Binder::new(&self.cx).with_table(&retyped);
                let bound = if clause == Clause::IndexExpression {
                    binder.expression(node, clause)
                } else {
                    binder.condition(node, clause, "CHECK")
                };
                *expr = bound.map_err(|mut error| {
                    error.position = None;
                    error
                })?;
                if clause != Clause::Check && volatility(expr, &self.catalog) != Volatility::Immutable {
                    bail!(INVALID_OBJECT_DEFINITION, "functions in index expression must be marked IMMUTABLE");
                }
            }
            Ok(())
        };
        for index in &mut new.indexes {
            for key in &mut index.keys {
                rebind(&mut key.expr, Clause::IndexExpression)?;
                key.operator_class =
                    self.operator_class(index.method, key.expr.ty().oid, key.operator_class.as_deref())?;
                if key.operator_class.is_none() {
                    key.class_options.clear();
                }
            }
            super::index::require_dimensions(&self.cx, index)?;
            for (test, key) in index.exclusions.iter_mut().zip(&index.keys) {
                let [left, right] = [0, 1].map(|parameter| Expr::Param(parameter, key.expr.ty()));
                *test = Binder::new(&self.cx).binary(test.operator_name().unwrap_or_default(), left, right)?;
            }
            index.predicate.iter_mut().try_for_each(|predicate| rebind(predicate, Clause::IndexPredicate))?;
        }
        for constraint in &mut new.constraints {
            if let ConstraintKind::Check(check) = &mut constraint.kind {
                rebind(check, Clause::Check)?;
            }
        }
        Ok(())
    }

    /// Checks the constraints on a column whose type or values have changed, and the foreign keys that point at it.
    pub fn recheck_column(&mut self, oid: Oid, attribute: Attribute, rewritten: bool) -> Result<()> {
        let table = self.relation(oid)?;
        let referring = self.catalog.foreign_keys_to(oid).filter(|(_, _, key)| key.referenced.contains(&attribute));
        let mut affected: Vec<(Oid, Constraint)> =
            referring.map(|(child, constraint, _)| (child.oid, constraint.clone())).collect();
        let uses_column = |constraint: &&Constraint| match &constraint.kind {
            ConstraintKind::NotNull(column) => *column == attribute,
            ConstraintKind::Check(check) => check.attributes().contains(&attribute),
            ConstraintKind::ForeignKey(key) => key.columns.contains(&attribute),
            _ => false,
        };
        affected.extend(table.constraints.iter().filter(uses_column).map(|constraint| (oid, constraint.clone())));
        for (holder, constraint) in affected {
            let holder = self.lock_relation(holder, tarn_txn::LockMode::AccessExclusive)?;
            if let ConstraintKind::ForeignKey(key) = &constraint.kind {
                self.check_key_types(&holder, &constraint.name, key)?;
            }
            if constraint.validated && (rewritten || matches!(constraint.kind, ConstraintKind::Check(_))) {
                self.check_rows(&holder, &constraint)?;
            }
        }
        let computes = |expr: &Expr| !matches!(expr, Expr::Attribute(..)) && expr.attributes().contains(&attribute);
        for index in table.indexes.iter().filter(|_| !rewritten) {
            if index.keys.iter().map(|key| &key.expr).chain(&index.predicate).any(computes) {
                self.rebuild_index(oid, index.oid)?;
            }
        }
        Ok(())
    }
}

/// Whether a conversion leaves every stored value as it is, as when a `varchar` is made longer.
fn keeps_values(conversion: &Expr, attribute: Attribute) -> bool {
    match conversion {
        Expr::Attribute(source, _) => *source == attribute,
        Expr::Cast(cast) => {
            let (from, to) = (cast.input.ty(), cast.ty);
            let is_string = |ty: Type| matches!(ty.oid, oid::TEXT | oid::VARCHAR);
            let is_harmless = match cast.method {
                CastMethod::Relabel => is_string(from) && is_string(to),
                CastMethod::Typmod { .. } => to.oid == oid::VARCHAR && (0..=to.typmod).contains(&from.typmod),
                _ => false,
            };
            is_harmless && keeps_values(&cast.input, attribute)
        }
        _ => false,
    }
}
