//! Turns a column's definition into a column, and the constraints written with it into table constraints.

use tarn_sql::ast::{self, ConstrType, NodeEnum, NodeExt};
use tarn_sql::bind::{Binder, Clause, resolve_collation, resolve_type, type_collation};
use tarn_sql::catalog::*;
use tarn_sql::expr::Expr;
use tarn_sql::planner::volatility;
use tarn_types::{Oid, Result, Type, TypeCatalog, TypeKind, Value, oid};

use super::ddl::{Ddl, given};
use super::options;
use super::target::is_system_column;
use crate::context;

/// Where a column's values come from when none is given.
#[derive(Clone, Copy)]
pub enum Fill<'a> {
    Default(&'a NodeEnum),
    Serial,
    Identity(&'a ast::Constraint),
    Generated(&'a ast::Constraint),
}

/// What follows a column's name and type.
pub struct ColumnClauses<'a> {
    pub fill: Option<Fill<'a>>,
    /// As they would be written for the table.
    pub constraints: Vec<ast::Constraint>,
}

fn serial_type(name: &ast::TypeName) -> Option<Oid> {
    match ast::names(&name.names)[..] {
        _ if name.pct_type => None,
        ["smallserial" | "serial2"] => Some(oid::INT2),
        ["serial" | "serial4"] => Some(oid::INT4),
        ["bigserial" | "serial8"] => Some(oid::INT8),
        _ => None,
    }
}

pub fn not_null(column: &str) -> ast::Constraint {
    let contype = ConstrType::ConstrNotnull as i32;
    ast::Constraint { contype, keys: vec![ast::string(column)], is_enforced: true, location: -1, ..Default::default() }
}

pub fn clauses<'a>(table: &str, definition: &'a ast::ColumnDef) -> Result<ColumnClauses<'a>> {
    use ConstrType::*;
    let column = &definition.colname;
    let subject = format!("column \"{column}\" of table \"{table}\"");
    let mut fill = definition.type_name.as_ref().and_then(serial_type).map(|_| Fill::Serial);
    let (mut constraints, mut nullable) = (Vec::<ast::Constraint>::new(), false);
    let mut list = nodes!(Constraint, definition.constraints).map(|constraint| &**constraint).peekable();
    while let Some(written) = list.next() {
        let mut constraint = ast::Constraint { is_enforced: true, ..written.clone() };
        let is_attribute = |next: &&ast::Constraint| next.contype >= ConstrAttrDeferrable as i32;
        let attributes: Vec<_> = std::iter::from_fn(|| list.next_if(is_attribute)).collect();
        apply_attributes(&mut constraint, &attributes)?;
        let next_fill = match written.contype() {
            ConstrDefault => Fill::Default(written.raw_expr.required()?),
            ConstrIdentity => Fill::Identity(written),
            ConstrGenerated => Fill::Generated(written),
            ConstrNull => {
                nullable = true;
                continue;
            }
            kind @ (ConstrNotnull | ConstrPrimary | ConstrUnique | ConstrCheck | ConstrForeign) => {
                let columns = if kind == ConstrForeign { &mut constraint.fk_attrs } else { &mut constraint.keys };
                *columns = vec![ast::string(column)];
                constraints.push(constraint);
                continue;
            }
            _ => return Err(err!(SYNTAX_ERROR, "misplaced constraint attribute").at(written.location)),
        };
        if let Some(earlier) = fill.replace(next_fill) {
            let message = match (earlier.noun(), next_fill.noun()) {
                ("default", "default") => "multiple default values".to_owned(),
                (first, second) if first == second => format!("multiple {first} specifications"),
                (first, second) => format!("both {first} and {second}"),
            };
            return Err(err!(SYNTAX_ERROR, "{message} specified for {subject}").at(written.location));
        }
    }
    let has = |kind| constraints.iter().any(|constraint| constraint.contype() == kind);
    let needs_value = matches!(fill, Some(Fill::Serial | Fill::Identity(_))) || has(ConstrPrimary);
    if nullable && (needs_value || has(ConstrNotnull)) {
        return Err(err!(SYNTAX_ERROR, "conflicting NULL/NOT NULL declarations for {subject}").at(definition.location));
    }
    if needs_value && !has(ConstrNotnull) {
        constraints.push(not_null(column));
    }
    Ok(ColumnClauses { fill, constraints })
}

/// `DEFERRABLE` and its kin follow a column's constraint as if they were constraints themselves.
fn apply_attributes(constraint: &mut ast::Constraint, attributes: &[&ast::Constraint]) -> Result<()> {
    use ConstrType::*;
    let (mut deferrable, mut deferred, mut enforced) = (None, None, None);
    for attribute in attributes {
        let (slot, value, clause) = match attribute.contype() {
            ConstrAttrDeferrable => (&mut deferrable, true, "DEFERRABLE"),
            ConstrAttrNotDeferrable => (&mut deferrable, false, "NOT DEFERRABLE"),
            ConstrAttrDeferred => (&mut deferred, true, "INITIALLY DEFERRED"),
            ConstrAttrImmediate => (&mut deferred, false, "INITIALLY IMMEDIATE"),
            ConstrAttrEnforced => (&mut enforced, true, "ENFORCED"),
            _ => (&mut enforced, false, "NOT ENFORCED"),
        };
        let applies = match constraint.contype() {
            ConstrForeign => true,
            ConstrCheck => clause.ends_with("ENFORCED"),
            ConstrPrimary | ConstrUnique => !clause.ends_with("ENFORCED"),
            _ => false,
        };
        if !applies || slot.replace(value).is_some() {
            return Err(err!(SYNTAX_ERROR, "misplaced {clause} clause").at(attribute.location));
        }
    }
    if (deferrable, deferred) == (Some(false), Some(true)) {
        bail!(SYNTAX_ERROR, "constraint declared INITIALLY DEFERRED must be DEFERRABLE");
    }
    constraint.initdeferred = deferred == Some(true);
    constraint.deferrable = deferrable == Some(true) || constraint.initdeferred;
    constraint.is_enforced = enforced != Some(false);
    Ok(())
}

impl Fill<'_> {
    fn noun(self) -> &'static str {
        match self {
            Self::Default(_) | Self::Serial => "default",
            Self::Identity(_) => "identity",
            Self::Generated(_) => "generation expression",
        }
    }
}

impl Ddl<'_> {
    /// The next column of a relation, with its type and nothing else.
    pub fn new_column(&self, relation: &Relation, definition: &ast::ColumnDef) -> Result<Column> {
        let type_name = given(&definition.type_name)?;
        let ty = match serial_type(type_name).filter(|_| relation.kind != RelationKind::CompositeType) {
            Some(_) if !type_name.array_bounds.is_empty() => {
                bail!(FEATURE_NOT_SUPPORTED, "array of serial is not implemented")
            }
            Some(integer) => Type::of(integer),
            None if type_name.setof => {
                bail!(INVALID_TABLE_DEFINITION, "column \"{}\" cannot be declared SETOF", definition.colname)
            }
            None => resolve_type(&self.cx, type_name)?,
        };
        let mut column = self.typed_column(relation, &definition.colname, ty)?;
        column.collation = self.collation(definition.coll_clause.as_deref(), ty)?;
        for (hint, value) in [("storage", &definition.storage_name), ("compression", &definition.compression)] {
            if !value.is_empty() {
                self.set_column_hint(&mut column, hint, value)?;
            }
        }
        Ok(column)
    }

    pub fn collation(&self, clause: Option<&ast::CollateClause>, ty: Type) -> Result<Option<arcstr::ArcStr>> {
        let named = clause.map(|clause| resolve_collation(&self.cx, &clause.collname, ty)).transpose()?;
        Ok(named.filter(|name| name != "default" || type_collation(&self.cx, ty).as_ref() != Some(name)))
    }

    pub fn typed_column(&self, relation: &Relation, name: &str, ty: Type) -> Result<Column> {
        if relation.columns.len() >= MAX_COLUMNS {
            bail!(TOO_MANY_COLUMNS, "tables can have at most {MAX_COLUMNS} columns");
        }
        if relation.column_named(name).is_some() {
            bail!(DUPLICATE_COLUMN, "column \"{name}\" specified more than once");
        }
        check_column_name(relation, name)?;
        self.check_column_type(relation, name, ty.oid)?;
        self.require_type_usage(ty.oid)?;
        Ok(Column::new(relation.columns.len() as Attribute + 1, name, ty))
    }

    pub fn check_column_type(&self, relation: &Relation, name: &str, ty: Oid) -> Result<()> {
        context::check_stack()?;
        if ty == relation.row_type {
            bail!(INVALID_TABLE_DEFINITION, "composite type {} cannot be made a member of itself", self.type_name(ty));
        }
        let info = self.type_info(ty)?;
        match &info.kind {
            TypeKind::Pseudo => {
                bail!(INVALID_TABLE_DEFINITION, "column \"{name}\" has pseudo-type {}", self.type_name(ty))
            }
            TypeKind::Array => self.check_column_type(relation, name, info.element),
            TypeKind::Domain { base } => self.check_column_type(relation, name, base.oid),
            TypeKind::Composite { fields } => {
                fields.iter().try_for_each(|field| self.check_column_type(relation, &field.name, field.ty.oid))
            }
            _ => Ok(()),
        }
    }

    /// `STORAGE` and `COMPRESSION`, which are only kept and shown.
    pub fn set_column_hint(&self, column: &mut Column, hint: &str, value: &str) -> Result<()> {
        let value = value.to_ascii_lowercase();
        match (hint, value.as_str()) {
            (_, "default") | ("storage", "plain") => {}
            ("storage", "main" | "external" | "extended") | ("compression", "pglz" | "lz4") => {
                if self.type_info(column.ty.oid)?.length >= 0 {
                    bail!(
                        FEATURE_NOT_SUPPORTED,
                        "column data type {} does not support {hint} {value}",
                        self.type_name(column.ty.oid)
                    );
                }
            }
            _ => bail!(INVALID_PARAMETER_VALUE, "invalid {hint} type \"{value}\""),
        }
        options::assign(&mut column.options, hint, Some(value).filter(|value| value != "default"));
        Ok(())
    }

    /// Gives a column of a table that is in the catalog its default, sequence or generation expression.
    pub fn set_fill(&mut self, table: Oid, attribute: Attribute, fill: Fill) -> Result<()> {
        let relation = self.relation(table)?;
        let column = relation.column(attribute);
        let (expr, generated) = match fill {
            Fill::Default(node) => (self.bind_default(node, &column.name, column.ty)?, None),
            Fill::Generated(clause) => {
                let kind = if clause.generated_kind == "v" { Generated::Virtual } else { Generated::Stored };
                (Some(self.bind_generated(&relation, column, clause.raw_expr.required()?)?), Some(kind))
            }
            Fill::Serial => {
                let sequence = self.create_column_sequence(&relation, column, &[])?;
                let mut binder = Binder::new(&self.cx);
                let next = binder.builtin_call("nextval", vec![Expr::constant(sequence, oid::REGCLASS)])?;
                (Some(binder.assign(next, &column.name, column.ty, "default expression")?), None)
            }
            Fill::Identity(clause) => {
                let sequence = self.create_column_sequence(&relation, column, &clause.options)?;
                let identity = Identity { always: clause.generated_when == "a", sequence };
                return self.edit(table, |table| table.column_mut(attribute).identity = Some(identity));
            }
        };
        let default = self.new_default(expr)?;
        self.edit(table, |table| {
            let column = table.column_mut(attribute);
            (column.default, column.generated) = (default, generated);
        })
    }

    pub fn new_default(&self, expr: Option<Expr>) -> Result<Option<ColumnDefault>> {
        expr.map(|expr| Ok(ColumnDefault { oid: self.new_oid()?, expr })).transpose()
    }

    /// `None` for a plain NULL, which is the same as no default.
    pub fn bind_default(&self, node: &NodeEnum, name: &str, ty: Type) -> Result<Option<Expr>> {
        let mut binder = Binder::new(&self.cx);
        let expr = binder.expression(node, Clause::Default)?;
        let expr = binder.assign(expr, name, ty, "default expression")?;
        Ok(Some(expr).filter(|expr| !expr.as_constant().is_some_and(Value::is_null)))
    }

    pub fn bind_generated(&self, table: &Relation, column: &Column, node: &NodeEnum) -> Result<Expr> {
        let mut binder = Binder::new(&self.cx).with_table(table);
        let expr = binder.expression(node, Clause::Generated)?;
        for attribute in expr.attributes() {
            if attribute == 0 {
                bail!(INVALID_OBJECT_DEFINITION, "cannot use whole-row variable in column generation expression");
            }
            let used = table.column(attribute);
            if used.generated.is_some() || attribute == column.attribute {
                return Err(err!(
                    INVALID_OBJECT_DEFINITION,
                    "cannot use generated column \"{}\" in column generation expression",
                    used.name
                )
                .detail("A generated column cannot reference another generated column."));
            }
        }
        if volatility(&expr, &self.catalog) != Volatility::Immutable {
            bail!(INVALID_OBJECT_DEFINITION, "generation expression is not immutable");
        }
        binder.assign(expr, &column.name, column.ty, "default expression")
    }
}

pub fn check_column_name(relation: &Relation, name: &str) -> Result<()> {
    if is_system_column(name) && matches!(relation.kind, RelationKind::Table | RelationKind::MaterializedView) {
        bail!(DUPLICATE_COLUMN, "column name \"{name}\" conflicts with a system column name");
    }
    Ok(())
}
