//! Creates and alters domains. A new constraint is checked against every stored value of the domain.

use tarn_sql::ast::{self, ConstrType, NodeEnum, NodeExt};
use tarn_sql::bind::{Binder, Clause, resolve_type};
use tarn_sql::catalog::*;
use tarn_sql::expr::Expr;
use tarn_txn::LockMode;
use tarn_types::{Oid, Result, TypeCatalog, TypeKind, Value};

use super::ddl::{Ddl, given};
use super::naming;
use crate::eval;

impl Ddl<'_> {
    pub fn create_domain(&mut self, statement: &ast::CreateDomainStmt) -> Result<()> {
        let base = resolve_type(&self.cx, given(&statement.type_name)?)?;
        let info = self.type_info(base.oid)?;
        if info.kind == TypeKind::Pseudo {
            bail!(DATATYPE_MISMATCH, "\"{}\" is not a valid base type for a domain", self.type_name(base.oid));
        }
        self.require_type_usage(base.oid)?;
        let inherited = self.catalog.find_type(base.oid).and_then(|base| base.domain());
        let mut domain = Domain {
            base,
            length: info.length,
            category: info.category,
            default: inherited.and_then(|base| base.default.clone()),
            collation: self.collation(statement.coll_clause.as_deref(), base)?,
            constraints: Vec::new(),
        };
        let ty = self.new_type(&statement.domainname, UserTypeKind::Enum(Vec::new()))?;
        let mut seen = Vec::new();
        for written in nodes!(Constraint, statement.constraints) {
            let kind = written.contype();
            let conflicts = |other| seen.contains(&other);
            match kind {
                ConstrType::ConstrDefault if conflicts(kind) => bail!(SYNTAX_ERROR, "multiple default expressions"),
                ConstrType::ConstrDefault => {
                    domain.default = self.bind_default(written.raw_expr.required()?, &ty.name, base)?
                }
                ConstrType::ConstrNull | ConstrType::ConstrNotnull
                    if conflicts(ConstrType::ConstrNull) != conflicts(ConstrType::ConstrNotnull)
                        && !conflicts(kind) =>
                {
                    bail!(SYNTAX_ERROR, "conflicting NULL/NOT NULL constraints")
                }
                ConstrType::ConstrNotnull if conflicts(kind) => {
                    bail!(INVALID_OBJECT_DEFINITION, "redundant NOT NULL constraint definition")
                }
                ConstrType::ConstrNull => {}
                _ => domain.constraints.push(self.domain_constraint_from(&ty, &domain, written)?),
            }
            seen.push(kind);
        }
        self.put(UserType { kind: UserTypeKind::Domain(Box::new(domain)), ..ty })
    }

    fn domain_constraint_from(
        &self,
        ty: &Header,
        domain: &Domain,
        written: &ast::Constraint,
    ) -> Result<DomainConstraint> {
        use ConstrType::*;
        let (check, label) = match written.contype() {
            _ if written.is_no_inherit => {
                bail!(INVALID_OBJECT_DEFINITION, "constraints for domains cannot be marked NO INHERIT")
            }
            ConstrNotnull => (None, "not_null"),
            ConstrCheck => {
                let value = Expr::Attribute(1, domain.base);
                let mut binder = Binder::new(&self.cx).with_names("value", value.clone(), [("value".into(), value)]);
                (Some(binder.condition(written.raw_expr.required()?, Clause::Check, "CHECK")?), "check")
            }
            ConstrPrimary | ConstrUnique | ConstrForeign | ConstrExclusion => {
                return Err(
                    err!(SYNTAX_ERROR, "this kind of constraint is not possible for domains").at(written.location)
                );
            }
            ConstrAttrEnforced | ConstrAttrNotEnforced => {
                bail!(INVALID_OBJECT_DEFINITION, "constraint enforceability is not supported for domains")
            }
            _ => bail!(FEATURE_NOT_SUPPORTED, "deferrability, identity and generation are not supported for domains"),
        };
        let is_own = |name: &str| domain.constraints.iter().any(|other| other.name == name);
        let name = match written.conname.as_str() {
            "" => {
                naming::choose(&ty.name, &[""; 0], label, |name| is_own(name) || self.has_constraint(ty.schema, name))
            }
            name if is_own(name) => {
                bail!(DUPLICATE_OBJECT, "constraint \"{name}\" for domain \"{}\" already exists", ty.name)
            }
            name => name.into(),
        };
        Ok(DomainConstraint { oid: self.new_oid()?, name, check, validated: !written.skip_validation, comment: None })
    }

    pub fn domain_constraint(&self, domain: Oid, name: &str) -> Result<Oid> {
        let constraints = self
            .catalog
            .find_type(domain)
            .and_then(|ty| ty.domain())
            .into_iter()
            .flat_map(|domain| &domain.constraints);
        let found = constraints.into_iter().find(|constraint| constraint.name == name).map(|constraint| constraint.oid);
        found.ok_or_else(|| {
            err!(UNDEFINED_OBJECT, "constraint \"{name}\" of domain \"{}\" does not exist", self.type_name(domain))
        })
    }

    pub fn open_domain(&mut self, oid: Oid) -> Result<(Header, Oid, Box<Domain>)> {
        match self.open_type(oid)? {
            Some(UserType { header, array_type, kind: UserTypeKind::Domain(domain) }) => {
                Ok((header, array_type, domain))
            }
            _ => bail!(WRONG_OBJECT_TYPE, "{} is not a domain", self.type_name(oid)),
        }
    }

    pub fn edit_domain_constraint(
        &mut self,
        domain: Oid,
        oid: Oid,
        change: impl FnMut(&mut DomainConstraint),
    ) -> Result<()> {
        let (header, array_type, mut domain) = self.open_domain(domain)?;
        domain.constraints.iter_mut().filter(|constraint| constraint.oid == oid).for_each(change);
        self.put(UserType { header, array_type, kind: UserTypeKind::Domain(domain) })
    }

    pub fn alter_domain(&mut self, statement: &ast::AlterDomainStmt) -> Result<()> {
        let oid = self.type_named(&statement.type_name)?;
        let (header, array_type, mut domain) = self.open_domain(oid)?;
        let not_null = super::column::not_null("value");
        match (statement.subtype.as_str(), statement.def.get()) {
            ("T", node) => {
                domain.default =
                    node.map(|node| self.bind_default(node, &header.name, domain.base)).transpose()?.flatten()
            }
            ("N", _) => domain.constraints.retain(|constraint| constraint.check.is_some()),
            ("X", _) => match self.domain_constraint(oid, &statement.name) {
                Ok(dropped) => domain.constraints.retain(|constraint| constraint.oid != dropped),
                Err(missing) => self.skip_or_fail(statement.missing_ok, missing)?,
            },
            ("V", _) => {
                let validated = self.domain_constraint(oid, &statement.name)?;
                for constraint in domain.constraints.iter_mut().filter(|constraint| constraint.oid == validated) {
                    self.check_stored_values(oid, constraint)?;
                    constraint.validated = true;
                }
            }
            (_, node) => {
                let written = if let Some(NodeEnum::Constraint(written)) = node { written } else { &not_null };
                let added = self.domain_constraint_from(&header, &domain, written)?;
                if added.check.is_none() && domain.constraints.iter().any(|constraint| constraint.check.is_none()) {
                    return Ok(());
                }
                if added.validated {
                    self.check_stored_values(oid, &added)?;
                }
                domain.constraints.push(added);
            }
        }
        self.put(UserType { header, array_type, kind: UserTypeKind::Domain(domain) })
    }

    fn check_stored_values(&mut self, domain: Oid, constraint: &DomainConstraint) -> Result<()> {
        for (table, attribute, is_direct) in self.columns_holding(domain) {
            let column = table.column(attribute);
            if !is_direct {
                let (ty, table, column) = (self.type_name(domain), &table.name, &column.name);
                bail!(FEATURE_NOT_SUPPORTED, "cannot alter type \"{ty}\" because column \"{table}.{column}\" uses it");
            }
            let table = self.lock_relation(table.oid, LockMode::Share)?;
            let subject = format!("column \"{}\" of table \"{}\"", column.name, table.name);
            self.scan(&table, &mut |row| match (&constraint.check, &row[column.position()..=column.position()]) {
                (None, [Value::Null]) => bail!(NOT_NULL_VIOLATION, "{subject} contains null values"),
                (Some(check), value) if matches!(eval::evaluate(self, check, value, &[])?, Value::Bool(false)) => {
                    bail!(CHECK_VIOLATION, "{subject} contains values that violate the new constraint")
                }
                _ => Ok(()),
            })?;
        }
        Ok(())
    }
}
