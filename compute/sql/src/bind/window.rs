//! Window definitions and the calls over them.

use tarn_types::{FunctionKind, Result, Type, bail, err, oid};

use super::coerce::{Coercion, can_coerce};
use super::scope::SlotKind;
use super::{Binder, Clause};
use crate::ast::{self, Locate, NodeEnum, NodeExt};
use crate::expr::Expr;
use crate::query::{Aggregate, Frame, FrameBound, FrameExclusion, FrameUnit, SortKey, Window};

/// The bits of the parser's `frame_options`. Each bit for the frame's end is the one above that for its start.
mod option {
    pub const WRITTEN: i32 = 0x1;
    pub const ROWS: i32 = 0x4;
    pub const GROUPS: i32 = 0x8;
    pub const CURRENT_ROW: i32 = 0x200;
    pub const PRECEDING: i32 = 0x800;
    pub const FOLLOWING: i32 = 0x2000;
    pub const EXCLUDE_CURRENT_ROW: i32 = 0x8000;
    pub const EXCLUDE_GROUP: i32 = 0x10000;
    pub const EXCLUDE_TIES: i32 = 0x20000;
}

impl Binder<'_> {
    pub(super) fn window_clause(&mut self, definitions: &[ast::Node]) -> Result<()> {
        for definition in nodes!(WindowDef, definitions) {
            if self.named_window(&definition.name).is_ok() {
                return Err(
                    err!(WINDOWING_ERROR, "window \"{}\" is already defined", definition.name).at(definition.location)
                );
            }
            let window = self.window(definition).at(definition.location)?;
            self.level().windows.push(Window { name: Some(definition.name.as_str().into()), ..window });
        }
        Ok(())
    }

    pub(super) fn window_call(&mut self, mut call: Aggregate, over: &ast::WindowDef) -> Result<Expr> {
        let is_aggregate = call.call.builtin().is_none_or(|function| function.kind == FunctionKind::Aggregate);
        if call.distinct {
            bail!(FEATURE_NOT_SUPPORTED, "DISTINCT is not implemented for window functions");
        } else if !call.order_by.is_empty() {
            bail!(FEATURE_NOT_SUPPORTED, "aggregate ORDER BY is not implemented for window functions");
        } else if call.filter.is_some() && !is_aggregate {
            bail!(FEATURE_NOT_SUPPORTED, "FILTER is not implemented for non-aggregate window functions");
        } else if call.call.args.iter().any(Expr::returns_set) {
            bail!(FEATURE_NOT_SUPPORTED, "window function calls cannot contain set-returning function calls");
        } else if call.call.args.iter().any(|argument| self.reads(argument, |kind| *kind == SlotKind::Window)) {
            bail!(WINDOWING_ERROR, "window function calls cannot be nested");
        } else if !self.clause().allows_windows() {
            bail!(WINDOWING_ERROR, "window functions are not allowed in {}", self.clause().describe());
        }
        let index = if over.name.is_empty() {
            let window = self.window(over).at(over.location)?;
            let windows = &mut self.level().windows;
            let same = |other: &Window| {
                (&other.base, &other.partition_by, &other.order_by, &other.frame)
                    == (&window.base, &window.partition_by, &window.order_by, &window.frame)
            };
            windows.iter().position(same).unwrap_or_else(|| {
                windows.push(window);
                windows.len() - 1
            })
        } else {
            self.named_window(&over.name).at(over.location)?
        };
        let ty = call.call.ty;
        let calls = &self.level().windows[index].calls;
        if let Some(same) = calls.iter().find(|other| other.call == call.call && other.filter == call.filter) {
            return Ok(Expr::Column(same.slot, ty));
        }
        call.slot = self.slot_of_kind(self.depth(), SlotKind::Window);
        let column = Expr::Column(call.slot, ty);
        self.level().windows[index].calls.push(call);
        Ok(column)
    }

    fn named_window(&mut self, name: &str) -> Result<usize> {
        let position = self.level().windows.iter().position(|window| window.name.as_deref() == Some(name));
        position.ok_or_else(|| err!(UNDEFINED_OBJECT, "window \"{name}\" does not exist"))
    }

    fn window(&mut self, definition: &ast::WindowDef) -> Result<Window> {
        let (mut partition_by, mut order_by) = self.within(Clause::WindowDefinition, |binder| {
            let mut partition_by = Vec::new();
            for key in &definition.partition_clause {
                let key = binder.expr(key.required()?).and_then(|key| binder.settle(key))?;
                binder.require_equality(key.ty().oid)?;
                partition_by.push(key);
            }
            Ok((partition_by, binder.sort_keys(&definition.order_clause)?))
        })?;
        let name = definition.refname.as_str();
        if !name.is_empty() {
            let index = self.named_window(name)?;
            let base = &self.level().windows[index];
            if !partition_by.is_empty() {
                bail!(WINDOWING_ERROR, "cannot override PARTITION BY clause of window \"{name}\"");
            } else if !order_by.is_empty() && !base.order_by.is_empty() {
                bail!(WINDOWING_ERROR, "cannot override ORDER BY clause of window \"{name}\"");
            } else if base.frame.written {
                bail!(WINDOWING_ERROR, "cannot copy window \"{name}\" because it has a frame clause");
            }
            partition_by.clone_from(&base.partition_by);
            order_by.extend(base.order_by.iter().cloned());
        }
        let frame = self.frame(definition, &order_by)?;
        let base = (!name.is_empty()).then(|| name.into());
        Ok(Window { name: None, base, partition_by, order_by, frame, calls: Vec::new() })
    }

    fn frame(&mut self, definition: &ast::WindowDef, order_by: &[SortKey]) -> Result<Frame> {
        let has = |bit: i32| definition.frame_options & bit != 0;
        let unit = if has(option::ROWS) {
            FrameUnit::Rows
        } else if has(option::GROUPS) {
            FrameUnit::Groups
        } else {
            FrameUnit::Range
        };
        if unit == FrameUnit::Groups && order_by.is_empty() {
            bail!(WINDOWING_ERROR, "GROUPS mode requires an ORDER BY clause");
        }
        let mut bound = |shift: i32, offset: Option<&NodeEnum>| match offset {
            Some(offset) if has((option::PRECEDING | option::FOLLOWING) << shift) => {
                self.frame_offset(unit, offset, has(option::FOLLOWING << shift), order_by).at(ast::location(offset))
            }
            _ if has(option::CURRENT_ROW << shift) => Ok(FrameBound::Current),
            _ => Ok(FrameBound::Unbounded),
        };
        let (start, end) = (bound(0, definition.start_offset.get())?, bound(1, definition.end_offset.get())?);
        let exclusions = [
            (option::EXCLUDE_CURRENT_ROW, FrameExclusion::Current),
            (option::EXCLUDE_GROUP, FrameExclusion::Group),
            (option::EXCLUDE_TIES, FrameExclusion::Ties),
        ];
        let exclude = exclusions.into_iter().find(|(bit, _)| has(*bit)).map_or(FrameExclusion::None, |found| found.1);
        Ok(Frame { written: has(option::WRITTEN), unit, start, end, exclude })
    }

    fn frame_offset(
        &mut self,
        unit: FrameUnit,
        node: &NodeEnum,
        following: bool,
        order_by: &[SortKey],
    ) -> Result<FrameBound> {
        let construct = match unit {
            FrameUnit::Rows => "ROWS",
            FrameUnit::Range => "RANGE",
            FrameUnit::Groups => "GROUPS",
        };
        let offset = self.expression(node, Clause::WindowFrame)?;
        self.require_no_variables(&offset, construct)?;
        if unit != FrameUnit::Range {
            return Ok(FrameBound::Offset {
                offset: self.argument_of(construct, offset, oid::INT8)?,
                following,
                shifted: None,
            });
        }
        let [key] = order_by else {
            bail!(WINDOWING_ERROR, "RANGE with offset PRECEDING/FOLLOWING requires exactly one ORDER BY column");
        };
        let (key_type, given) = (self.env.base_oid(key.expr.ty().oid), offset.ty().oid);
        let refusal = format!(
            "RANGE with offset PRECEDING/FOLLOWING is not supported for column type {}",
            self.type_name(key_type)
        );
        // The bound is computed in a type that is wide enough not to overflow or wrap around.
        let (offset_type, wide) = match key_type {
            oid::INT2 | oid::INT4 | oid::INT8 => (oid::INT8, oid::NUMERIC),
            oid::NUMERIC => (oid::NUMERIC, oid::NUMERIC),
            oid::FLOAT4 | oid::FLOAT8 => (oid::FLOAT8, oid::FLOAT8),
            oid::DATE | oid::TIMESTAMP => (oid::INTERVAL, oid::TIMESTAMP),
            oid::TIMESTAMPTZ => (oid::INTERVAL, oid::TIMESTAMPTZ),
            oid::TIME | oid::INTERVAL => (oid::INTERVAL, oid::INTERVAL),
            _ => bail!(FEATURE_NOT_SUPPORTED, "{refusal}"),
        };
        if !can_coerce(self.env, given, offset_type, Coercion::Implicit) {
            return Err(err!(FEATURE_NOT_SUPPORTED, "{refusal} and offset type {}", self.type_name(given))
                .hint("Cast the offset value to an appropriate type."));
        }
        let narrow = matches!(given, oid::INT2 | oid::INT4) && offset_type == oid::INT8;
        let offset = if narrow { offset } else { self.implicit(offset, offset_type)? };
        let current = self.implicit(Expr::Operand(Type::of(key_type)), wide)?;
        let shifted = self.binary(if following == key.descending { "-" } else { "+" }, current, offset.clone())?;
        Ok(FrameBound::Offset { offset, following, shifted: Some(shifted) })
    }

    pub(super) fn require_no_variables(&self, expr: &Expr, construct: &str) -> Result<()> {
        if self.reads(expr, |kind| matches!(kind, SlotKind::Source(..))) {
            bail!(INVALID_COLUMN_REFERENCE, "argument of {construct} must not contain variables");
        }
        Ok(())
    }
}
