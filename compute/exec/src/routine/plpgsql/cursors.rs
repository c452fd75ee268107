//! A routine's cursors. A cursor variable holds the name of one of the session's portals.

use tarn_sql::ast::FetchDirection;
use tarn_types::{ArcStr, Error, Field, Result, Value};

use super::run::{Body, Flow, Run};
use super::tree::{Count, Opening, Target, VariableId};

impl Run<'_> {
    pub fn cursor_name(&self, cursor: VariableId) -> Result<ArcStr> {
        match &self.values[cursor] {
            Value::Text(name) => Ok(name.clone()),
            _ => bail!(NULL_VALUE_NOT_ALLOWED, "cursor variable \"{}\" is null", self.program.variables[cursor].name),
        }
    }

    pub fn open_cursor(&mut self, cursor: VariableId, opening: &Opening) -> Result<ArcStr> {
        let (variable, name) = (&self.program.variables[cursor], self.cursor_name(cursor).ok());
        if name.is_none() && variable.is_constant {
            bail!(ERROR_IN_ASSIGNMENT, "variable \"{}\" is declared CONSTANT", variable.name);
        }
        let (started, scroll) = match (opening, &variable.cursor) {
            (Opening::For(source, scroll), _) => (self.start_source(source)?, *scroll),
            (Opening::Bound(values), bound) => {
                let bound = bound.as_ref().expect("only a bound cursor takes arguments");
                bound
                    .arguments
                    .iter()
                    .zip(values)
                    .try_for_each(|(argument, value)| self.assign_result(&Target::whole(*argument), value))?;
                (self.start(&bound.query)?, bound.scroll)
            }
        };
        let execution =
            started.execution.ok_or_else(|| Error::unsupported("a cursor on a statement that is not a query"))?;
        let name = self.session.open_cursor(name.as_deref(), execution, scroll)?;
        self.values[cursor] = (&name).into();
        Ok(name)
    }

    /// With nowhere to put the row, it only moves.
    pub fn fetch(
        &mut self,
        cursor: VariableId,
        direction: FetchDirection,
        count: &Count,
        into: Option<&[Target]>,
    ) -> Result<()> {
        let name = self.cursor_name(cursor)?;
        let count = match count {
            Count::Fixed(count) => *count,
            Count::Computed(count) => self.integer(count, "a cursor's position")?,
        };
        let (passed, table) = self.session.fetch_cursor(&name, direction, count, into.is_none())?;
        if let Some(into) = into {
            self.assign_row(into, &Field::list(table.columns), table.rows.first().map(Vec::as_slice))?;
        }
        self.row_count = passed;
        self.set_found(passed > 0);
        Ok(())
    }

    pub fn loop_over_cursor(
        &mut self,
        row: VariableId,
        cursor: VariableId,
        opening: &Opening,
        body: &Body,
    ) -> Result<Flow> {
        let before = self.values[cursor].clone();
        let name = self.open_cursor(cursor, opening)?;
        if self.program.may_commit {
            self.session.hold_cursor(&name);
        }
        let flow = self.for_each(body, |run| {
            let (_, table) = run.session.fetch_cursor(&name, FetchDirection::FetchForward, 1, false)?;
            let Some(values) = table.rows.first() else { return Ok(false) };
            run.assign_row(&[Target::whole(row)], &Field::list(table.columns), Some(values)).map(|()| true)
        });
        self.values[cursor] = before;
        let closed = self.session.close_cursor(&name);
        flow.and_then(|flow| closed.map(|()| flow))
    }
}
