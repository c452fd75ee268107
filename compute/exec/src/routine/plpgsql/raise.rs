//! `RAISE`, `ASSERT` and `GET DIAGNOSTICS`.

use tarn_types::{Error, Result, SqlState, Type, Value, oid, sqlstate};

use super::declarations::condition_named;
use super::run::Run;
use super::tree::{Diagnostic, Query, Raise, Target};
use crate::Context;
use crate::session::Severity;

impl Run<'_> {
    pub fn raise(&self, raise: &Raise) -> Result<()> {
        if raise.condition.is_none() && raise.format.is_empty() && raise.options.is_empty() {
            return Err(self.handled_error("RAISE without parameters")?.clone());
        }
        let mut error = Error::new(sqlstate::RAISE_EXCEPTION, "");
        let (mut condition, mut message) = (raise.condition.clone(), self.format(raise)?);
        for (option, value) in &raise.options {
            let value = self
                .text(value)?
                .ok_or_else(|| err!(NULL_VALUE_NOT_ALLOWED, "RAISE statement option cannot be null"))?;
            let was_given = match *option {
                "errcode" => condition
                    .replace((SqlState::from_code(&value).map_or_else(|| condition_named(&value), Ok)?, value))
                    .is_some(),
                "message" => message.replace(value).is_some(),
                "detail" => error.detail.replace(value).is_some(),
                "hint" => error.hint.replace(value).is_some(),
                "column" => error.column.replace(value).is_some(),
                "constraint" => error.constraint.replace(value).is_some(),
                "datatype" => error.datatype.replace(value).is_some(),
                "table" => error.table.replace(value).is_some(),
                _ => error.schema.replace(value).is_some(),
            };
            if was_given {
                bail!(SYNTAX_ERROR, "RAISE option already specified: {}", option.to_uppercase());
            }
        }
        let (state, name) = condition.unzip();
        error.state = state.filter(|state| *state != sqlstate::SUCCESSFUL_COMPLETION).unwrap_or(match raise.severity {
            Severity::Error => sqlstate::RAISE_EXCEPTION,
            Severity::Warning => sqlstate::WARNING,
            _ => sqlstate::SUCCESSFUL_COMPLETION,
        });
        error.message = message.or(name).unwrap_or_else(|| error.state.to_string());
        if raise.severity == Severity::Error {
            return Err(error);
        }
        self.session.notice(raise.severity, error.context(self.context_line()));
        Ok(())
    }

    fn format(&self, raise: &Raise) -> Result<Option<String>> {
        let Some((first, pieces)) = raise.format.split_first() else { return Ok(None) };
        let mut message = first.clone();
        for (argument, piece) in raise.arguments.iter().zip(pieces) {
            message.extend([self.text(argument)?.as_deref().unwrap_or("<NULL>"), piece]);
        }
        Ok(Some(message))
    }

    pub fn assert(&self, condition: &Query, message: Option<&Query>) -> Result<()> {
        if !self.session.is_on("plpgsql.check_asserts") || self.holds(condition)? {
            return Ok(());
        }
        let message = message.map(|message| self.text(message)).transpose()?.flatten();
        Err(Error::new(sqlstate::ASSERT_FAILURE, message.unwrap_or_else(|| "assertion failed".to_owned())))
    }

    pub fn get_diagnostics(&mut self, is_stacked: bool, items: &[(Target, Diagnostic)]) -> Result<()> {
        let cx = Context::new(self.session)?;
        let error = is_stacked.then(|| self.handled_error("GET STACKED DIAGNOSTICS").cloned()).transpose()?;
        for (target, item) in items {
            let (value, ty) = match item {
                Diagnostic::RowCount => (Value::Int(self.row_count as i64), oid::INT8),
                Diagnostic::RoutineOid => (self.signature.routine.oid.into(), oid::OID),
                Diagnostic::Context => (self.context_line().into(), oid::TEXT),
                Diagnostic::OfError(name) => {
                    (error.as_ref().and_then(|error| field(error, name)).unwrap_or_default().into(), oid::TEXT)
                }
            };
            self.assign(&cx, target, value, Type::of(ty))?;
        }
        Ok(())
    }

    fn handled_error(&self, statement: &str) -> Result<&Error> {
        let outside = || {
            err!(
                STACKED_DIAGNOSTICS_ACCESSED_WITHOUT_ACTIVE_HANDLER,
                "{statement} cannot be used outside an exception handler"
            )
        };
        self.handled.as_ref().ok_or_else(outside)
    }
}

fn field<'e>(error: &'e Error, name: &str) -> Option<&'e str> {
    match name {
        "returned_sqlstate" => Some(error.state.as_str()),
        "message_text" => Some(&error.message),
        "pg_exception_detail" => error.detail.as_deref(),
        "pg_exception_hint" => error.hint.as_deref(),
        "pg_exception_context" => error.context.as_deref(),
        "column_name" => error.column.as_deref(),
        "constraint_name" => error.constraint.as_deref(),
        "pg_datatype_name" => error.datatype.as_deref(),
        "table_name" => error.table.as_deref(),
        _ => error.schema.as_deref(),
    }
}
