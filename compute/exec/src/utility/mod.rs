//! Runs the statements that define or maintain objects, rather than read or change rows.
//!
//! Each takes PostgreSQL's locks, changes the session's view of the catalog, and does to the stored rows whatever the
//! change needs. All of that belongs to the transaction, so an error part way leaves nothing behind.

mod aggregate;
mod alter_column;
mod alter_table;
mod alter_type;
mod branch;
mod column;
mod columnar;
mod comment;
mod concurrently;
mod constraint;
mod create_table;
mod database;
mod ddl;
mod domain;
mod drop;
mod exclusion;
mod extension;
mod foreign_key;
mod grant;
mod index;
mod like;
mod maintenance;
mod naming;
mod options;
mod ownership;
mod partition;
mod partition_bound;
mod policy;
mod rename;
mod rewrite;
mod role;
mod routine;
mod schema;
mod sequence;
mod tag;
mod target;
mod trigger;
mod types;
mod view;

use std::borrow::Cow;

pub use branch::BranchCommand;
use ddl::Ddl;
pub use extension::{BLOB_CHUNKS, EXTENSIONS, script_of};
pub use maintenance::{drop_temporary_objects, run_commit_actions};
pub use ownership::replace_roles;
pub use role::EPOCH_DIFFERENCE_US;
use tarn_sql::ast::NodeEnum;
use tarn_types::{Oid, Result, Value};

use crate::session::Session;

/// What to tell the client.
pub struct Done {
    pub tag: Cow<'static, str>,
    pub rows: Option<u64>,
}

pub fn run(session: &Session, statement: &NodeEnum, _sql: &str, parameters: &[(Oid, Value)]) -> Result<Done> {
    use NodeEnum as N;
    let tag = tag::of(statement)?;
    let keeps_data = matches!(statement, N::LockStmt(_) | N::VacuumStmt(_) | N::ReindexStmt(_) | N::ClusterStmt(_));
    if session.is_read_only() && !keeps_data {
        bail!(READ_ONLY_SQL_TRANSACTION, "cannot execute {tag} in a read-only transaction");
    }
    if !matches!(statement, N::LockStmt(_)) {
        session.refuse_if_confined(&tag)?;
    }
    let mut ddl = Ddl::new(session)?;
    let rows = match statement {
        N::CreateTableAsStmt(statement) => ddl.create_table_as(statement, parameters)?,
        N::SelectStmt(statement) => ddl.select_into(statement, parameters)?,
        other => ddl.run(other).map(|()| None)?,
    };
    Ok(Done { tag: if rows.is_some() { "SELECT".into() } else { tag }, rows })
}

impl Ddl<'_> {
    fn run(&mut self, statement: &NodeEnum) -> Result<()> {
        use NodeEnum as N;
        match statement {
            N::CreateStmt(statement) => self.create_table(statement),
            N::AlterTableStmt(statement) => self.alter_table(statement),
            N::IndexStmt(statement) => self.create_index(statement),
            N::CreateSeqStmt(statement) => self.create_sequence(statement),
            N::AlterSeqStmt(statement) => self.alter_sequence(statement),
            N::ViewStmt(statement) => self.create_view(statement),
            N::RefreshMatViewStmt(statement) => self.refresh_view(statement),
            N::CreateSchemaStmt(statement) => self.create_schema(statement),
            N::CreateEnumStmt(statement) => self.create_enum(statement),
            N::AlterEnumStmt(statement) => self.alter_enum(statement),
            N::CompositeTypeStmt(statement) => self.create_composite(statement),
            N::CreateDomainStmt(statement) => self.create_domain(statement),
            N::AlterDomainStmt(statement) => self.alter_domain(statement),
            N::DefineStmt(statement) => self.create_aggregate(statement),
            N::CreateFunctionStmt(statement) => self.create_routine(statement),
            N::AlterFunctionStmt(statement) => self.alter_routine(statement),
            N::CreateTrigStmt(statement) => self.create_trigger(statement),
            N::CreatePolicyStmt(statement) => self.create_policy(statement),
            N::AlterPolicyStmt(statement) => self.alter_policy(statement),
            N::CreateExtensionStmt(statement) => self.create_extension(statement),
            N::AlterExtensionStmt(statement) => self.update_extension(statement),
            N::DropStmt(statement) => self.drop_statement(statement),
            N::RenameStmt(statement) => self.rename(statement),
            N::AlterObjectSchemaStmt(statement) => self.set_schema(statement),
            N::AlterOwnerStmt(statement) => self.alter_owner(statement),
            N::CommentStmt(statement) => self.comment(statement),
            N::TruncateStmt(statement) => self.truncate(statement),
            N::LockStmt(statement) => self.lock_tables(statement),
            N::VacuumStmt(statement) => self.vacuum(statement),
            N::ReindexStmt(statement) => self.reindex(statement),
            N::ClusterStmt(statement) => self.cluster(statement),
            N::CreatedbStmt(statement) => self.create_database(statement),
            N::DropdbStmt(statement) => self.drop_database(statement),
            N::AlterDatabaseStmt(statement) => self.alter_database(statement),
            N::AlterDatabaseSetStmt(statement) => self.alter_database_setting(statement),
            N::CreateRoleStmt(statement) => self.create_role(statement),
            N::AlterRoleStmt(statement) => self.alter_role(statement),
            N::AlterRoleSetStmt(statement) => self.alter_role_setting(statement),
            N::DropRoleStmt(statement) => self.drop_roles(statement),
            N::GrantRoleStmt(statement) => self.grant_roles(statement),
            N::GrantStmt(statement) => self.grant(statement),
            N::AlterDefaultPrivilegesStmt(statement) => self.alter_default_privileges(statement),
            N::DropOwnedStmt(statement) => self.drop_owned(statement),
            N::ReassignOwnedStmt(statement) => self.reassign_owned(statement),
            other => Err(tag::refusal(other)),
        }
    }
}
