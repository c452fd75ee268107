//! `CREATE SCHEMA`.

use tarn_sql::ast::{self, NodeEnum, NodeExt};
use tarn_sql::catalog::*;
use tarn_types::{Result, quote_identifier};

use super::ddl::{Ddl, name_taken};
use crate::access;

pub fn check_schema_name(name: &str) -> Result<()> {
    if name.starts_with("pg_") {
        return Err(err!(RESERVED_NAME, "unacceptable schema name \"{name}\"")
            .detail("The prefix \"pg_\" is reserved for system schemas."));
    }
    Ok(())
}

/// When an element is created, so that it finds those it may refer to, and the relation that it names.
fn element(node: &NodeEnum) -> (u8, Option<&ast::RangeVar>) {
    match node {
        NodeEnum::CreateSeqStmt(create) => (0, create.sequence.as_ref()),
        NodeEnum::CreateStmt(create) => (1, create.relation.as_ref()),
        NodeEnum::ViewStmt(create) => (2, create.view.as_ref()),
        NodeEnum::IndexStmt(create) => (3, create.relation.as_ref()),
        NodeEnum::CreateTrigStmt(create) => (4, create.relation.as_ref()),
        _ => (5, None),
    }
}

impl Ddl<'_> {
    pub fn create_schema(&mut self, statement: &ast::CreateSchemaStmt) -> Result<()> {
        let owner = statement.authrole.as_ref().map_or(Ok(self.current_role()), |role| self.role(role))?;
        let name =
            if statement.schemaname.is_empty() { access::role_name(self, owner) } else { statement.schemaname.clone() };
        access::require_on_database(self, Privileges::CREATE)?;
        self.require_can_become(owner)?;
        check_schema_name(&name)?;
        if self.catalog.schema_named(&name).is_none() {
            self.claim_name(Namespace::Schema, 0, &name)?;
        }
        if self.catalog.schema_named(&name).is_some() {
            return self.skip_or_fail(statement.if_not_exists, name_taken(Namespace::Schema, &name));
        }
        let acl = self.initial_grants(owner, 0, Securable::Schema);
        self.put(Schema { header: Header { owner, acl, ..self.new_header(&name, 0, Securable::Schema)? } })?;

        let mut elements: Vec<&NodeEnum> = statement.schema_elts.iter().filter_map(NodeExt::get).collect();
        elements.sort_by_key(|node| element(node).0);
        for range in elements.iter().filter_map(|node| element(node).1) {
            if !range.schemaname.is_empty() && range.schemaname != name {
                let written = &range.schemaname;
                bail!(
                    INVALID_SCHEMA_DEFINITION,
                    "CREATE specifies a schema ({written}) different from the one being created ({name})"
                );
            }
            if range.relpersistence == "t" {
                bail!(INVALID_TABLE_DEFINITION, "cannot create temporary relation in non-temporary schema");
            }
        }
        if elements.is_empty() {
            return Ok(());
        }
        let session = self.session;
        let search_path =
            format!("{}, {}", quote_identifier(&name), &*session.search_path()).trim_end_matches([',', ' ']).to_owned();
        session.with_settings(&[("search_path".to_owned(), search_path)], || {
            session.with_role(owner, || elements.iter().try_for_each(|node| Ddl::new(session)?.run(node)))
        })
    }
}
