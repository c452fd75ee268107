//! `COMMENT ON`.

use tarn_platform::control::{Change, Database, Role};
use tarn_sql::ast::{self, NodeExt, ObjectType};
use tarn_sql::catalog::*;
use tarn_txn::LockMode;
use tarn_types::{Oid, Result};

use super::ddl::Ddl;
use super::target::unsupported_for;

fn comment_of_part(table: &mut Relation, oid: Oid) -> Option<&mut Option<String>> {
    let indexes = table.indexes.iter_mut().map(|index| (index.oid, &mut index.comment));
    let constraints = table.constraints.iter_mut().map(|constraint| (constraint.oid, &mut constraint.comment));
    let triggers = table.triggers.iter_mut().map(|trigger| (trigger.oid, &mut trigger.comment));
    let policies = table.policies.iter_mut().map(|policy| (policy.oid, &mut policy.comment));
    indexes.chain(constraints).chain(triggers).chain(policies).find(|part| part.0 == oid).map(|part| part.1)
}

impl Ddl<'_> {
    pub fn comment(&mut self, statement: &ast::CommentStmt) -> Result<()> {
        let comment = Some(statement.comment.clone()).filter(|comment| !comment.is_empty());
        let name = statement.object.text().unwrap_or_default();
        let target = match statement.objtype() {
            ObjectType::ObjectDatabase => {
                return self
                    .session
                    .change_tenant(Change::AlterDatabase(Database { comment, ..self.owned_database(name)? }));
            }
            ObjectType::ObjectRole => {
                return self
                    .session
                    .change_tenant(Change::AlterRole(Role { comment, ..self.managed_role(name, "comment on")? }));
            }
            ObjectType::ObjectSchema => {
                self.lock_target(statement.objtype(), statement.object.required()?, LockMode::AccessShare)?
            }
            kind => self.lock_target(kind, statement.object.required()?, LockMode::ShareUpdateExclusive)?,
        };
        let holder = self.catalog.holder(target.oid).cloned().ok_or_else(ast::malformed)?;
        match (self.catalog.part(target.oid), &holder) {
            (Some(Part::ImpliedType(_)), _) => {
                bail!(FEATURE_NOT_SUPPORTED, "an array type or a table's row type cannot have a comment")
            }
            (Some(Part::DomainConstraint(..)), _) => {
                self.edit_domain_constraint(holder.oid, target.oid, |c| c.comment.clone_from(&comment))
            }
            (_, Object::Relation(table)) if target.attribute != 0 && table.sequence.is_some() => {
                Err(err!(WRONG_OBJECT_TYPE, "cannot set comment on relation \"{}\"", table.name)
                    .detail(unsupported_for(table)))
            }
            _ if target.attribute != 0 => {
                self.edit(holder.oid, |table| table.column_mut(target.attribute).comment = comment)
            }
            _ if target.oid != holder.oid => {
                self.edit(holder.oid, |table| comment_of_part(table, target.oid).map(|slot| *slot = comment)).map(drop)
            }
            _ => {
                let mut object = self.open_object(holder.oid)?;
                object.header_mut().comment = comment;
                self.put(object)
            }
        }
    }
}
