//! Enums and composite types.

use std::sync::Arc;

use tarn_sql::ast;
use tarn_sql::catalog::*;
use tarn_sql::expr::Expr;
use tarn_sql::walk::Walk;
use tarn_types::{Array, EnumLabel, MAX_NAME_BYTES, Oid, Result, Value};

use super::ddl::{Ddl, given, name_taken};
use crate::access;

fn check_label(label: &str) -> Result<()> {
    if label.len() > MAX_NAME_BYTES {
        return Err(err!(INVALID_NAME, "invalid enum label \"{label}\"")
            .detail(format_args!("Labels must be {MAX_NAME_BYTES} bytes or less.")));
    }
    Ok(())
}

fn relabel(value: &mut Value, renamed: &Arc<EnumLabel>) {
    match value {
        Value::Enum(label) if label.oid == renamed.oid => *label = Arc::clone(renamed),
        Value::Array(array) => {
            Arc::<Array>::make_mut(array).elements.iter_mut().for_each(|element| relabel(element, renamed))
        }
        _ => {}
    }
}

impl Ddl<'_> {
    pub fn new_type(&mut self, name: &[ast::Node], kind: UserTypeKind) -> Result<UserType> {
        let name = Name::from_nodes(&self.cx, name)?;
        let schema = self.creation_schema(name.schema)?;
        Ok(UserType { array_type: self.new_oid()?, header: self.new_header(name.name, schema, Securable::Type)?, kind })
    }

    /// Opens an enum or a domain that the current role owns, if the oid is one.
    pub fn open_type(&mut self, oid: Oid) -> Result<Option<UserType>> {
        let Some(ty) = self.catalog.find_type(oid) else { return Ok(None) };
        access::require_owner(self, &Object::Type(Arc::clone(ty)))?;
        self.open_object(oid)?;
        Ok(self.catalog.find_type(oid).map(|ty| UserType::clone(ty)))
    }

    pub fn create_enum(&mut self, statement: &ast::CreateEnumStmt) -> Result<()> {
        let mut labels: Vec<Arc<EnumLabel>> = Vec::new();
        let mut seen = foldhash::HashSet::default();
        for (label, position) in ast::names(&statement.vals).into_iter().zip(1..) {
            check_label(label)?;
            if !seen.insert(label) {
                bail!(UNIQUE_VIOLATION, "enum label \"{label}\" is used more than once");
            }
            labels.push(Arc::new(EnumLabel {
                oid: self.new_oid()?,
                label: label.into(),
                position: f64::from(position),
            }));
        }
        let ty = self.new_type(&statement.type_name, UserTypeKind::Enum(labels))?;
        self.put(ty)
    }

    pub fn alter_enum(&mut self, statement: &ast::AlterEnumStmt) -> Result<()> {
        let oid = self.type_named(&statement.type_name)?;
        let Some(UserType { header, array_type, kind: UserTypeKind::Enum(mut labels) }) = self.open_type(oid)? else {
            bail!(WRONG_OBJECT_TYPE, "{} is not an enum", self.type_name(oid));
        };
        let new = statement.new_val.as_str();
        check_label(new)?;
        let find = |name: &str| {
            let place = labels.iter().position(|label| label.label == name);
            place.ok_or_else(|| err!(INVALID_PARAMETER_VALUE, "\"{name}\" is not an existing enum label"))
        };
        let renamed = Some(&statement.old_val).filter(|old| !old.is_empty()).map(|old| find(old)).transpose()?;
        if find(new).is_ok() {
            return self.skip_or_fail(
                statement.skip_if_new_val_exists,
                err!(DUPLICATE_OBJECT, "enum label \"{new}\" already exists"),
            );
        }
        if let Some(place) = renamed {
            labels[place] = Arc::new(EnumLabel { label: new.into(), ..EnumLabel::clone(&labels[place]) });
            self.relabel_constants([oid, array_type], &labels[place])?;
        } else {
            let place = match statement.new_val_neighbor.as_str() {
                "" => labels.len(),
                neighbour => find(neighbour)? + usize::from(statement.new_val_is_after),
            };
            let (before, after) =
                (labels[..place].last().map(|label| label.position), labels.get(place).map(|label| label.position));
            let position = match (before, after) {
                (Some(before), Some(after)) => before.midpoint(after),
                (None, Some(after)) => after - 1.0,
                (before, None) => before.unwrap_or(0.0) + 1.0,
            };
            if [before, after].contains(&Some(position)) {
                bail!(PROGRAM_LIMIT_EXCEEDED, "too many labels have been added between the same two labels of an enum");
            }
            labels.insert(place, Arc::new(EnumLabel { oid: self.new_oid()?, label: new.into(), position }));
        }
        self.put(UserType { header, array_type, kind: UserTypeKind::Enum(labels) })
    }

    /// A constant in a definition carries its label's text.
    fn relabel_constants(&mut self, types: [Oid; 2], renamed: &Arc<EnumLabel>) -> Result<()> {
        let users: Vec<Oid> = types.iter().flat_map(|ty| self.catalog.dependents(*ty)).map(|user| user.oid).collect();
        let in_expr = |expr: &mut Expr| {
            if let Expr::Const(constant) = expr {
                relabel(&mut constant.value, renamed);
            }
        };
        for user in users {
            let mut object = self.open_object(user)?;
            match &mut object {
                Object::Relation(relation) => {
                    let relation = Arc::make_mut(relation);
                    relation.columns.iter_mut().for_each(|column| relabel(&mut column.missing, renamed));
                    relation
                        .partition_of
                        .iter_mut()
                        .flat_map(|of| of.bound.values_mut())
                        .for_each(|value| relabel(value, renamed));
                    relation.view.iter_mut().for_each(|view| view.query.tree.walk_exprs(in_expr));
                    relation.expressions_mut().for_each(|expr| expr.walk_exprs(in_expr));
                }
                Object::Type(ty) => {
                    let UserTypeKind::Domain(domain) = &mut Arc::make_mut(ty).kind else { continue };
                    domain.default.walk_exprs(in_expr);
                    domain.constraints.iter_mut().for_each(|constraint| constraint.check.walk_exprs(in_expr));
                }
                Object::Routine(routine) => {
                    let routine = Arc::make_mut(routine);
                    routine.parameters.iter_mut().for_each(|parameter| parameter.default.walk_exprs(in_expr));
                    routine
                        .bound_body
                        .iter_mut()
                        .flat_map(|body| &mut body.statements)
                        .for_each(|query| query.tree.walk_exprs(in_expr));
                }
                _ => {}
            }
            self.put(object)?;
        }
        Ok(())
    }

    pub fn create_composite(&mut self, statement: &ast::CompositeTypeStmt) -> Result<()> {
        let range = given(&statement.typevar)?;
        let schema = self.relation_schema(range)?;
        if self.catalog.named(Namespace::Type, schema, &range.relname).next().is_some() {
            return Err(name_taken(Namespace::Type, &range.relname));
        }
        let mut relation = self.new_relation(&range.relname, schema, RelationKind::CompositeType)?;
        for definition in nodes!(ColumnDef, statement.coldeflist) {
            relation.columns.push(self.new_column(&relation, definition)?);
        }
        self.put(relation)
    }
}
