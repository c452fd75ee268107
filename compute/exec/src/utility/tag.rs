//! Names statements: the tag of one that runs, and the feature behind one that is refused.

use std::borrow::Cow;

use tarn_sql::ast::{NodeEnum as N, ObjectType};
use tarn_types::{Error, Result};

pub fn of(statement: &N) -> Result<Cow<'static, str>> {
    let on = |verb: &str, kind: ObjectType| Ok(format!("{verb} {}", keyword(kind)).into());
    Ok(Cow::Borrowed(match statement {
        N::CreateStmt(_) => "CREATE TABLE",
        N::CreateTableAsStmt(create) if create.objtype() == ObjectType::ObjectMatview => "CREATE MATERIALIZED VIEW",
        N::CreateTableAsStmt(_) => "CREATE TABLE AS",
        N::SelectStmt(_) => "SELECT INTO",
        N::AlterTableStmt(alter) => return on("ALTER", alter.objtype()),
        N::IndexStmt(_) => "CREATE INDEX",
        N::CreateSeqStmt(_) => "CREATE SEQUENCE",
        N::AlterSeqStmt(_) => "ALTER SEQUENCE",
        N::ViewStmt(_) => "CREATE VIEW",
        N::RefreshMatViewStmt(_) => "REFRESH MATERIALIZED VIEW",
        N::CreateSchemaStmt(_) => "CREATE SCHEMA",
        N::CreateEnumStmt(_) | N::CompositeTypeStmt(_) => "CREATE TYPE",
        N::AlterEnumStmt(_) => "ALTER TYPE",
        N::CreateDomainStmt(_) => "CREATE DOMAIN",
        N::AlterDomainStmt(_) => "ALTER DOMAIN",
        N::CreateFunctionStmt(create) if create.is_procedure => "CREATE PROCEDURE",
        N::DefineStmt(define) if define.kind() == ObjectType::ObjectAggregate => "CREATE AGGREGATE",
        N::CreateFunctionStmt(_) => "CREATE FUNCTION",
        N::AlterFunctionStmt(alter) => return on("ALTER", alter.objtype()),
        N::CreateTrigStmt(_) => "CREATE TRIGGER",
        N::CreatePolicyStmt(_) => "CREATE POLICY",
        N::AlterPolicyStmt(_) => "ALTER POLICY",
        N::CreateExtensionStmt(_) => "CREATE EXTENSION",
        N::AlterExtensionStmt(_) => "ALTER EXTENSION",
        N::DropStmt(drop) => return on("DROP", drop.remove_type()),
        N::RenameStmt(rename) => match rename.rename_type() {
            ObjectType::ObjectColumn => return on("ALTER", rename.relation_type()),
            kind => return on("ALTER", kind),
        },
        N::AlterObjectSchemaStmt(alter) => return on("ALTER", alter.object_type()),
        N::AlterOwnerStmt(alter) => return on("ALTER", alter.object_type()),
        N::CommentStmt(_) => "COMMENT",
        N::TruncateStmt(_) => "TRUNCATE TABLE",
        N::LockStmt(_) => "LOCK TABLE",
        N::VacuumStmt(vacuum) if vacuum.is_vacuumcmd => "VACUUM",
        N::VacuumStmt(_) => "ANALYZE",
        N::ReindexStmt(_) => "REINDEX",
        N::ClusterStmt(_) => "CLUSTER",
        N::CreatedbStmt(_) => "CREATE DATABASE",
        N::DropdbStmt(_) => "DROP DATABASE",
        N::AlterDatabaseStmt(_) | N::AlterDatabaseSetStmt(_) => "ALTER DATABASE",
        N::CreateRoleStmt(_) => "CREATE ROLE",
        N::AlterRoleStmt(_) | N::AlterRoleSetStmt(_) => "ALTER ROLE",
        N::DropRoleStmt(_) => "DROP ROLE",
        N::GrantRoleStmt(grant) if grant.is_grant => "GRANT ROLE",
        N::GrantRoleStmt(_) => "REVOKE ROLE",
        N::GrantStmt(grant) if grant.is_grant => "GRANT",
        N::GrantStmt(_) => "REVOKE",
        N::AlterDefaultPrivilegesStmt(_) => "ALTER DEFAULT PRIVILEGES",
        N::DropOwnedStmt(_) => "DROP OWNED",
        N::ReassignOwnedStmt(_) => "REASSIGN OWNED",
        other => return Err(refusal(other)),
    }))
}

/// How SQL names a kind of object, or for a part of one, the object that holds it.
pub fn keyword(kind: ObjectType) -> &'static str {
    use tarn_sql::ast::ObjectType::*;
    match kind {
        ObjectTable | ObjectColumn | ObjectTabconstraint => "TABLE",
        ObjectMatview => "MATERIALIZED VIEW",
        ObjectType | ObjectAttribute => "TYPE",
        ObjectDomain | ObjectDomconstraint => "DOMAIN",
        ObjectAccessMethod => "ACCESS METHOD",
        ObjectEventTrigger => "EVENT TRIGGER",
        ObjectFdw => "FOREIGN DATA WRAPPER",
        ObjectForeignServer => "SERVER",
        ObjectForeignTable => "FOREIGN TABLE",
        ObjectLargeobject => "LARGE OBJECT",
        ObjectOpclass => "OPERATOR CLASS",
        ObjectOpfamily => "OPERATOR FAMILY",
        ObjectParameterAcl => "PARAMETER",
        ObjectStatisticExt => "STATISTICS",
        ObjectTsconfiguration => "TEXT SEARCH CONFIGURATION",
        ObjectTsdictionary => "TEXT SEARCH DICTIONARY",
        ObjectTsparser => "TEXT SEARCH PARSER",
        ObjectTstemplate => "TEXT SEARCH TEMPLATE",
        other => other.as_str_name().trim_start_matches("OBJECT_"),
    }
}

pub fn refusal(statement: &N) -> Error {
    Error::unsupported(match statement {
        N::DefineStmt(define) if define.kind() == ObjectType::ObjectType => "creating a base type",
        N::DefineStmt(define) => return Error::unsupported(format_args!("CREATE {}", keyword(define.kind()))),
        N::RuleStmt(_) => "CREATE RULE",
        N::CreateRangeStmt(_) => "creating a range type",
        N::AlterTypeStmt(_) => "changing a base type",
        N::CreateCastStmt(_) => "CREATE CAST",
        N::CreateStatsStmt(_) | N::AlterStatsStmt(_) => "an extended statistics object",
        N::CreateOpClassStmt(_) | N::CreateOpFamilyStmt(_) | N::AlterOpFamilyStmt(_) => "defining an operator class",
        N::AlterOperatorStmt(_) => "ALTER OPERATOR",
        N::CreateEventTrigStmt(_) | N::AlterEventTrigStmt(_) => "an event trigger",
        N::CreateTableSpaceStmt(_)
        | N::DropTableSpaceStmt(_)
        | N::AlterTableSpaceOptionsStmt(_)
        | N::AlterTableMoveAllStmt(_) => "a tablespace",
        N::CreateFdwStmt(_)
        | N::AlterFdwStmt(_)
        | N::CreateForeignServerStmt(_)
        | N::AlterForeignServerStmt(_)
        | N::CreateForeignTableStmt(_)
        | N::CreateUserMappingStmt(_)
        | N::AlterUserMappingStmt(_)
        | N::DropUserMappingStmt(_)
        | N::ImportForeignSchemaStmt(_) => "foreign data",
        N::CreatePublicationStmt(_)
        | N::AlterPublicationStmt(_)
        | N::CreateSubscriptionStmt(_)
        | N::AlterSubscriptionStmt(_)
        | N::DropSubscriptionStmt(_) => "logical replication",
        N::AlterTsdictionaryStmt(_) | N::AlterTsconfigurationStmt(_) => "text search",
        N::AlterCollationStmt(_) | N::AlterDatabaseRefreshCollStmt(_) => "refreshing a collation",
        N::AlterExtensionContentsStmt(_) | N::AlterObjectDependsStmt(_) => "changing what belongs to an extension",
        N::CreateAmStmt(_) => "CREATE ACCESS METHOD",
        N::CreateConversionStmt(_) => "CREATE CONVERSION",
        N::CreatePlangStmt(_) => "CREATE LANGUAGE",
        N::CreateTransformStmt(_) => "CREATE TRANSFORM",
        N::AlterSystemStmt(_) => "ALTER SYSTEM",
        N::SecLabelStmt(_) => "SECURITY LABEL",
        N::LoadStmt(_) => "LOAD",
        _ => "this kind of statement",
    })
}
