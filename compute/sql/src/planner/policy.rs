//! Row-level security: turns a table's policies into conditions.

use tarn_types::{Result, err};

use super::Planner;
use super::rewrite::Role;
use crate::catalog::{PUBLIC, Policy, Relation};
use crate::expr::Expr;
use crate::query::{Command, Source};
use crate::walk::Walk;

/// Which row a policy is asked about.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Subject {
    Existing,
    New,
}

impl Planner<'_> {
    /// Hides from a scan the rows that any of the commands may not see.
    pub(super) fn guard(&mut self, source: &Source, table: &Relation, commands: &[Command], role: Role) -> Result<()> {
        for command in commands {
            let conditions = self.policy_conditions(source, table, *command, Subject::Existing, role)?;
            // A view's own condition may be there already, and must not see hidden rows either.
            for (_, condition) in conditions.into_iter().rev() {
                self.state.guards.entry(source.row).or_default().insert(0, condition);
            }
        }
        Ok(())
    }

    /// What must all hold for a row, each with its policy's name if that is restrictive.
    pub(super) fn policy_conditions(
        &mut self,
        source: &Source,
        table: &Relation,
        command: Command,
        subject: Subject,
        role: Role,
    ) -> Result<Vec<(Option<arcstr::ArcStr>, Expr)>> {
        if !self.is_restricted(table, role)? {
            return Ok(Vec::new());
        }
        let (env, acting) = (self.env, role.unwrap_or_else(|| self.env.current_role()));
        let applies = |policy: &&Policy| {
            policy.command.is_none_or(|own| own == command)
                && policy.roles.iter().any(|other| *other == PUBLIC || env.has_privileges_of(acting, *other))
        };
        let mut policies: Vec<&Policy> = table.policies.iter().filter(applies).collect();
        policies.sort_by_key(|policy| &policy.name);
        let (mut permissive, mut conditions) = (Vec::new(), Vec::new());
        for policy in policies {
            let check = policy.check.as_ref().filter(|_| subject == Subject::New);
            let Some(stored) = check.or(policy.using.as_ref()) else { continue };
            let mut condition = self.instantiate(stored);
            over_source(&mut condition, source);
            self.note_uses(&mut condition);
            if condition.contains(&mut |part| matches!(part, Expr::Subquery(_))) {
                self.expanding(table, |planner| planner.rewrite_subqueries(&mut condition, role))?;
            }
            if policy.permissive {
                permissive.push(condition)
            } else {
                conditions.push((Some(policy.name.clone()), condition))
            }
        }
        conditions.insert(0, (None, Expr::any(permissive)));
        Ok(conditions)
    }

    fn is_restricted(&self, table: &Relation, role: Role) -> Result<bool> {
        if !table.row_security {
            return Ok(false);
        }
        let role = role.unwrap_or_else(|| self.env.current_role());
        if self.env.bypasses_row_security(role)
            || !table.force_row_security && self.env.has_privileges_of(role, table.owner)
        {
            return Ok(false);
        }
        if !self.env.is_on("row_security") {
            let name = &table.name;
            return Err(err!(
                INSUFFICIENT_PRIVILEGE,
                "query would be affected by row-level security policy for table \"{name}\""
            ));
        }
        Ok(true)
    }
}

/// Makes an expression over a table's attributes read a source's slots.
fn over_source(expr: &mut Expr, source: &Source) {
    expr.walk_exprs(|part| {
        if let Expr::Attribute(attribute, ty) = *part {
            *part = Expr::Column(source.attribute(attribute).map_or(source.row, |column| column.slot), ty);
        }
    });
}
