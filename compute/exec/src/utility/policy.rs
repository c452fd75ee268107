//! Creates and alters row-level security policies.

use tarn_sql::ast::{self, NodeExt, ObjectType};
use tarn_sql::bind::{Binder, Clause};
use tarn_sql::catalog::*;
use tarn_sql::expr::Expr;
use tarn_sql::query::{Command, Stored};
use tarn_txn::LockMode;
use tarn_types::{Oid, Result};

use super::ddl::{Ddl, given};
use super::target::find_part;

fn check_clauses(policy: &Policy) -> Result<()> {
    match policy.command {
        Some(Command::Select | Command::Delete) if policy.check.is_some() => {
            bail!(SYNTAX_ERROR, "WITH CHECK cannot be applied to SELECT or DELETE")
        }
        Some(Command::Insert) if policy.using.is_some() => {
            bail!(SYNTAX_ERROR, "only WITH CHECK expression allowed for INSERT")
        }
        _ => Ok(()),
    }
}

impl Ddl<'_> {
    fn open_policy_table(&mut self, range: &ast::RangeVar) -> Result<Relation> {
        let table = self.lock_owned(range, LockMode::AccessExclusive)?;
        self.require_class_kind(table.oid, &table.name, ObjectType::ObjectTable)?;
        self.open(table.oid)
    }

    fn policy_roles(&self, written: &[ast::Node]) -> Result<Vec<Oid>> {
        let roles = nodes!(RoleSpec, written).map(|role| self.role_or_public(role)).collect::<Result<Vec<_>>>()?;
        Ok(if roles.contains(&PUBLIC) { vec![PUBLIC] } else { roles })
    }

    fn policy_condition(&self, table: &Relation, node: &Option<Box<ast::Node>>) -> Result<Option<Stored<Expr>>> {
        let mut binder = Binder::new(&self.cx).with_table(table);
        let condition = node.get().map(|node| binder.condition(node, Clause::Policy, "POLICY")).transpose()?;
        Ok(condition.map(|condition| binder.stored(condition)))
    }

    pub fn create_policy(&mut self, statement: &ast::CreatePolicyStmt) -> Result<()> {
        let (mut table, name) = (self.open_policy_table(given(&statement.table)?)?, statement.policy_name.as_str());
        let commands = [Command::Select, Command::Insert, Command::Update, Command::Delete];
        let policy = Policy {
            oid: self.new_oid()?,
            name: name.into(),
            command: commands.into_iter().find(|command| command.keyword().eq_ignore_ascii_case(&statement.cmd_name)),
            permissive: statement.permissive,
            roles: self.policy_roles(&statement.roles)?,
            using: self.policy_condition(&table, &statement.qual)?,
            check: self.policy_condition(&table, &statement.with_check)?,
            comment: None,
        };
        check_clauses(&policy)?;
        if find_part(&table, ObjectType::ObjectPolicy, name).is_ok() {
            bail!(DUPLICATE_OBJECT, "policy \"{name}\" for table \"{}\" already exists", table.name);
        }
        table.policies.push(policy);
        self.put(table)
    }

    pub fn alter_policy(&mut self, statement: &ast::AlterPolicyStmt) -> Result<()> {
        let mut table = self.open_policy_table(given(&statement.table)?)?;
        let oid = find_part(&table, ObjectType::ObjectPolicy, &statement.policy_name)?.oid;
        let (using, check) =
            (self.policy_condition(&table, &statement.qual)?, self.policy_condition(&table, &statement.with_check)?);
        let policy = table.policies.iter_mut().find(|policy| policy.oid == oid).ok_or_else(ast::malformed)?;
        (policy.using, policy.check) = (using.or(policy.using.take()), check.or(policy.check.take()));
        if !statement.roles.is_empty() {
            policy.roles = self.policy_roles(&statement.roles)?;
        }
        check_clauses(policy)?;
        self.put(table)
    }
}
