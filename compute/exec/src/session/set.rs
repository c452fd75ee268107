//! `SET`, `RESET` and `SHOW`, and the settings whose values are kept elsewhere in the session.

use std::rc::Rc;

use tarn_platform::control::BACKGROUND;
use tarn_sql::ast::{self, NodeEnum, NodeExt, Val, VariableSetKind as Kind, VariableSetStmt};
use tarn_types::{ArcStr, Result, Type, Value, bail, oid, quote_identifier};

use super::settings::{Definition, List, Scope, Settings, show_flag, unknown_setting};
use super::transaction::within;
use super::transaction_commands::outside_block;
use super::{Session, Severity, constant_text};
use crate::execution::Table;

impl Session {
    /// The value as `SHOW` prints it.
    pub fn setting(&self, name: &str) -> Option<String> {
        let key = name.to_ascii_lowercase();
        self.computed_setting(&key).or_else(|| self.settings.borrow().show(&key))
    }

    /// `key` is the name, in lower case, of a setting that is on or off.
    pub fn is_on(&self, key: &str) -> bool {
        self.mode_setting(key).map_or_else(|| self.settings.borrow().is_on(key), |value| value == "on")
    }

    pub(super) fn computed_setting(&self, key: &str) -> Option<String> {
        let (role, outer_role) = {
            let settings = self.settings.borrow();
            (settings.role, settings.current_role())
        };
        match key {
            "role" => role.map(|role| self.role_name(role)),
            "session_authorization" => Some(self.role_name(self.session_role())),
            "is_superuser" => Some(show_flag(self.is_superuser(outer_role)).to_owned()),
            _ => self.mode_setting(key).map(str::to_owned),
        }
    }

    /// `None` resets.
    pub fn set(&self, name: &str, value: Option<&str>, scope: Scope) -> Result<()> {
        self.assign(name, value, scope, self.is_superuser(self.current_role()))
    }

    pub(super) fn assign(&self, name: &str, value: Option<&str>, scope: Scope, is_superuser: bool) -> Result<()> {
        let key = name.to_ascii_lowercase();
        let value = match key.as_str() {
            "role" | "session_authorization" => self.check_identity(&key, value)?,
            _ => self.settings.borrow().check(&key, value, is_superuser)?,
        };
        // The transaction must have saved the settings before they change.
        self.with_open(|_| ());
        match (key.as_str(), value.as_deref()) {
            (key, Some(value)) if self.mode_setting(key).is_some() => return self.change_mode(key, value),
            (key, None) if self.mode_setting(key).is_some() => {
                bail!(FEATURE_NOT_SUPPORTED, "parameter \"{key}\" cannot be reset")
            }
            ("seed", None) => {}
            ("seed", Some(seed)) => self.state.seed(seed.parse::<f64>().expect("the value was checked").to_bits()),
            (key, value) => self.change_settings(|settings| {
                settings.assign(key, value, scope);
                if key == "session_authorization" {
                    settings.assign("role", value.map(|_| "none"), scope);
                }
            }),
        }
        Ok(())
    }

    pub(super) fn change_settings(&self, change: impl FnOnce(&mut Rc<Settings>)) {
        let mut settings = self.settings.borrow_mut();
        change(&mut settings);
        self.has_unreported_settings.set(true);
        self.backend.interrupt.set_lock_timeout_ms(settings.lock_timeout_ms);
    }

    /// Runs a function that has `SET` clauses.
    pub fn with_settings<T>(&self, assignments: &[(String, String)], run: impl FnOnce() -> Result<T>) -> Result<T> {
        if assignments.is_empty() {
            return run();
        }
        if let Some((name, _)) = assignments.iter().find(|(name, _)| self.mode_setting(name).is_some()) {
            bail!(FEATURE_NOT_SUPPORTED, "parameter \"{name}\" cannot be set locally in functions");
        }
        let earlier = self.settings.borrow().clone();
        let assigned = assignments.iter().try_for_each(|(name, value)| self.set(name, Some(value), Scope::Local));
        let outcome = assigned.and_then(|()| within(&self.transactions.atomic_sections, run));
        self.change_settings(|settings| {
            assignments.iter().for_each(|(name, _)| settings.restore_local(&name.to_ascii_lowercase(), &earlier));
        });
        outcome
    }

    /// The name and the checked value that a role, a database or a function keeps for a `SET` clause. No value means
    /// that the clause removes it.
    pub fn stored_setting(&self, statement: &VariableSetStmt) -> Result<(String, Option<String>)> {
        let key = statement.name.to_ascii_lowercase();
        let value = self.value_of(statement)?;
        let canonical = self.settings.borrow().check(&key, value.as_deref(), self.is_superuser(self.current_role()))?;
        // That one is read where no session parses it.
        let value = if key == BACKGROUND { value.and(canonical) } else { value };
        Ok((Definition::find(&key).map_or(key, |definition| definition.name.to_owned()), value))
    }

    /// Returns the command's tag.
    pub(super) fn run_set(&self, statement: &VariableSetStmt) -> Result<&'static str> {
        let scope = if statement.is_local { Scope::Local } else { Scope::Session };
        let warn_outside_block = |command| {
            if !self.in_transaction_block() {
                self.notice(Severity::Warning, outside_block(command));
            }
        };
        match (statement.kind(), statement.name.as_str()) {
            (Kind::VarResetAll, _) => self.reset_all(),
            (Kind::VarSetMulti, "TRANSACTION") => {
                warn_outside_block("SET TRANSACTION");
                self.set_modes(&statement.args, "", scope)?;
            }
            (Kind::VarSetMulti, "SESSION CHARACTERISTICS") => self.set_modes(&statement.args, "default_", scope)?,
            (Kind::VarSetMulti, other) => bail!(FEATURE_NOT_SUPPORTED, "SET {other} is not supported"),
            (_, name) => {
                if statement.is_local {
                    warn_outside_block("SET LOCAL");
                }
                self.set(name, self.value_of(statement)?.as_deref(), scope)?;
            }
        }
        Ok(if matches!(statement.kind(), Kind::VarReset | Kind::VarResetAll) { "RESET" } else { "SET" })
    }

    pub(super) fn reset_all(&self) {
        self.with_open(|_| ());
        self.change_settings(Settings::reset_all);
    }

    fn value_of(&self, statement: &VariableSetStmt) -> Result<Option<String>> {
        let name = &statement.name;
        match statement.kind() {
            Kind::VarSetValue => {}
            Kind::VarSetCurrent => return self.setting(name).map(Some).ok_or_else(|| unknown_setting(name)),
            _ => return Ok(None),
        }
        let list = Definition::find(&name.to_ascii_lowercase()).map_or(List::Refused, |definition| definition.list);
        if list == List::Refused && statement.args.len() > 1 {
            bail!(INVALID_PARAMETER_VALUE, "SET {name} takes only one argument");
        }
        let item = |node: &NodeEnum| match node {
            NodeEnum::TypeCast(interval) => Some(format!("INTERVAL '{}'", constant_text(interval.arg.get()?)?)),
            NodeEnum::AConst(ast::AConst { val: Some(Val::Sval(text)), .. }) if list == List::Names => {
                Some(quote_identifier(&text.sval).into_owned())
            }
            node => constant_text(node),
        };
        let items: Option<Vec<_>> = statement.args.iter().map(|argument| item(argument.get()?)).collect();
        Ok(Some(items.ok_or_else(ast::malformed)?.join(", ")))
    }

    pub(super) fn show(&self, name: &str) -> Result<Table> {
        let rows = if name == "all" {
            let mut names: Vec<_> = Definition::listed().map(|definition| definition.name).collect();
            names.sort_by_key(|name| name.to_ascii_lowercase());
            names.into_iter().map(|name| vec![name.into(), self.setting(name).into(), Value::Null]).collect()
        } else {
            vec![vec![self.setting(name).ok_or_else(|| unknown_setting(name))?.into()]]
        };
        Ok(Table { columns: show_columns(name), rows })
    }
}

pub(super) fn show_columns(name: &str) -> Vec<(ArcStr, Type)> {
    let names = match name {
        "all" => vec!["name", "setting", "description"],
        name => vec![Definition::find(&name.to_ascii_lowercase()).map_or(name, |definition| definition.name)],
    };
    names.into_iter().map(|name| (name.into(), Type::of(oid::TEXT))).collect()
}
