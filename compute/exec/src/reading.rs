//! A query that a built-in function runs as part of its caller's statement, with the caller's privileges.

use std::rc::Rc;

use tarn_sql::plan::Plan;
use tarn_txn::View;
use tarn_types::{Oid, Result, Value};

use crate::context::{Context, check_stack};
use crate::execution::Execution;
use crate::prepare::{self, Prepared};
use crate::session::unlocated;

pub struct Query<'s> {
    cx: Context<'s>,
    pub plan: Rc<Plan>,
}

impl<'s> Query<'s> {
    pub fn new(cx: &Context<'s>, sql: &str, parameter_types: &[Oid]) -> Result<Self> {
        check_stack()?;
        let mut statements = prepare::parse(sql).map_err(unlocated)?;
        let Some(only) = statements.pop().filter(|only| statements.is_empty() && prepare::is_plannable(&only.node))
        else {
            bail!(INVALID_CURSOR_DEFINITION, "cannot open this statement as a cursor");
        };
        let prepared = Prepared::new(cx.session, Rc::new(only.node), parameter_types).map_err(unlocated)?;
        if prepared.parameter_types.len() > parameter_types.len() {
            bail!(UNDEFINED_PARAMETER, "there is no parameter ${}", prepared.parameter_types.len());
        }
        let (cx, plan) = prepared.ready(cx.session).map_err(unlocated)?;
        match plan.requirements.writes {
            Some(command) => bail!(FEATURE_NOT_SUPPORTED, "{command} is not allowed in a non-volatile function"),
            None => Ok(Self { cx, plan }),
        }
    }

    pub fn run(
        &self,
        view: &View,
        parameters: Vec<Value>,
        visit: &mut dyn FnMut(&[Value]) -> Result<()>,
    ) -> Result<()> {
        let mut run = || {
            let mut execution = Execution::start_in(&self.cx, self.plan.clone(), parameters.clone(), Some(view), None)?;
            execution.fetch(self.cx.session, None, &mut |row, _| visit(row))
        };
        self.cx.session.atomically(&mut run).map(drop)
    }
}
