//! Prints calls of operators, functions, aggregates and window functions.

use tarn_types::{Type, oid};

use super::expr::{Within, is_operator, precedence};
use super::{Printer, function_name, is_function_visible, schema_name, type_name};
use crate::catalog::ParameterMode;
use crate::expr::{Call, Callee, Expr};
use crate::query::{Aggregate, FrameBound, FrameExclusion, FrameUnit, Window};

/// How the standard spells a call. Each `$n` stands for an argument.
fn standard_syntax(name: &str, call: &Call) -> Option<&'static str> {
    let is_pattern = call.arg_types.get(1).is_some_and(|ty| ty.oid == oid::TEXT);
    Some(match (name, call.args.len()) {
        ("timezone", 1) => "($0 AT LOCAL)",
        ("timezone", 2) => "($1 AT TIME ZONE $0)",
        ("overlaps", 4) => "(($0, $1) OVERLAPS ($2, $3))",
        ("extract", 2) => "EXTRACT(#0 FROM $1)",
        ("is_normalized", 1) => "($0 IS NORMALIZED)",
        ("is_normalized", 2) => "($0 IS #1 NORMALIZED)",
        ("normalize", 1) => "NORMALIZE($0)",
        ("normalize", 2) => "NORMALIZE($0, #1)",
        ("pg_collation_for", 1) => "COLLATION FOR ($0)",
        ("overlay", 3) => "OVERLAY($0 PLACING $1 FROM $2)",
        ("overlay", 4) => "OVERLAY($0 PLACING $1 FROM $2 FOR $3)",
        ("position", 2) => "POSITION(($1) IN ($0))",
        ("substring", 2) if !is_pattern => "SUBSTRING($0 FROM $1)",
        ("substring", 3) if is_pattern => "SUBSTRING($0 SIMILAR $1 ESCAPE $2)",
        ("substring", 3) => "SUBSTRING($0 FROM $1 FOR $2)",
        ("btrim", 1) => "TRIM(BOTH FROM $0)",
        ("btrim", 2) => "TRIM(BOTH $1 FROM $0)",
        ("ltrim", 1) => "TRIM(LEADING FROM $0)",
        ("ltrim", 2) => "TRIM(LEADING $1 FROM $0)",
        ("rtrim", 1) => "TRIM(TRAILING FROM $0)",
        ("rtrim", 2) => "TRIM(TRAILING $1 FROM $0)",
        _ => return None,
    })
}

impl<'a> Printer<'a> {
    pub(super) fn operator_name(&mut self, call: &Call) {
        let Some(operator) = call.builtin() else { return };
        match self.env.catalog().builtin_schema(operator.extension) {
            Some(schema) if is_function_visible(self.env, operator.oid) == Some(false) => {
                self.push(&format!("OPERATOR({}.{})", schema_name(self.env, schema), operator.name));
            }
            _ => self.push(&operator.name),
        }
    }

    pub(super) fn call(&mut self, call: &'a Call) {
        let name = call.builtin().map_or("", |function| function.0.name.as_str());
        let written = &call.args[..call.args.len().saturating_sub(call.defaulted.into())];
        if is_operator(call) {
            self.operation(|printer| printer.operator(call));
        } else if call.sql_syntax && call.args.is_empty() {
            self.push(&name.to_uppercase());
        } else if let Some(template) = standard_syntax(name, call).filter(|_| call.sql_syntax) {
            self.fill_template(template, call);
        } else {
            self.function(call);
            self.enclosed(true, |printer| printer.arguments(call, written));
        }
    }

    fn operator(&mut self, call: &'a Call) {
        let within = |is_left| precedence(call).map_or(Within::Other, |own| Within::Arithmetic(own, is_left));
        if let [left, _] = &call.args[..] {
            self.operand(left, within(true), true);
            self.push(" ");
        }
        self.operator_name(call);
        self.push(" ");
        call.args.last().into_iter().for_each(|right| self.operand(right, within(false), true));
    }

    /// `#n` stands for an argument that is a keyword, and was bound as a string.
    fn fill_template(&mut self, template: &str, call: &'a Call) {
        let mut characters = template.chars();
        while let Some(character) = characters.next() {
            if !matches!(character, '$' | '#') {
                self.out.push(character);
                continue;
            }
            let argument = &call.args[characters.next().and_then(|digit| digit.to_digit(10)).unwrap_or(0) as usize];
            match argument.as_constant().and_then(|value| value.non_null()) {
                Some(keyword) if character == '#' => self.push(keyword.as_str()),
                _ if template.contains(" AT ") || template.contains(" IS ") => {
                    self.operand(argument, Within::Other, false)
                }
                _ => self.outermost(argument),
            }
        }
    }

    fn function(&mut self, call: &Call) {
        let oid = match call.callee {
            Callee::Builtin(function) => function.oid,
            Callee::Routine(oid) => oid,
        };
        self.push(&function_name(self.env, oid).unwrap_or_else(|| oid.to_string()));
    }

    fn arguments(&mut self, call: &Call, written: &'a [Expr]) {
        let takes_array = match call.callee {
            Callee::Routine(oid) => self.env.catalog().find_routine(oid).is_some_and(|routine| {
                routine
                    .arguments()
                    .nth(written.len().wrapping_sub(1))
                    .is_some_and(|last| last.mode == ParameterMode::Variadic)
            }),
            Callee::Builtin(function)
                if !call.variadic && function.variadic.is_some_and(|element| element != oid::ANY) =>
            {
                let (fixed, spread) = written.split_at((function.args.len() - 1).min(written.len()));
                self.exprs(fixed);
                self.push(if fixed.is_empty() { "VARIADIC ARRAY[" } else { ", VARIADIC ARRAY[" });
                self.exprs(spread);
                self.push("]");
                if spread.is_empty() {
                    self.push(&format!("::{}", type_name(self.env, Type::of(function.args[fixed.len()]), false)));
                }
                return;
            }
            Callee::Builtin(_) => call.variadic,
        };
        self.list(written.iter().zip(1..), ", ", |printer, (argument, number)| {
            printer.push(if takes_array && number == written.len() { "VARIADIC " } else { "" });
            printer.expr(argument);
        });
    }

    pub(super) fn aggregate(&mut self, aggregate: &'a Aggregate, window: Option<&'a Window>) {
        let call = &aggregate.call;
        let is_star = call.args.is_empty()
            && call.builtin().is_none_or(|function| function.kind == tarn_types::FunctionKind::Aggregate);
        self.function(call);
        self.push(if aggregate.distinct { "(DISTINCT " } else { "(" });
        if aggregate.within_group {
            self.exprs(&call.args[..call.args.len() - aggregate.order_by.len()]);
            self.push(") WITHIN GROUP (ORDER BY ");
        } else {
            self.push(if is_star { "*" } else { "" });
            self.exprs(&call.args[..call.args.len().saturating_sub(call.defaulted.into())]);
            self.push(if aggregate.order_by.is_empty() { "" } else { " ORDER BY " });
        }
        self.sort_keys(&aggregate.order_by);
        if let Some(filter) = &aggregate.filter {
            self.push(") FILTER (WHERE ");
            self.outermost(filter);
        }
        self.push(")");
        if let Some(window) = window {
            self.push(" OVER ");
            match &window.name {
                Some(name) => self.name(name),
                None => self.window(window),
            }
        }
    }

    pub(super) fn window(&mut self, window: &'a Window) {
        let mut parts = Vec::new();
        let inherits_order = window.base.as_ref().is_some_and(|base| self.ordered_windows.contains(base));
        parts.extend(window.base.as_ref().map(|base| self.capture(|printer| printer.name(base))));
        if window.base.is_none() && !window.partition_by.is_empty() {
            parts.push("PARTITION BY ".to_owned() + &self.capture(|p| p.list(&window.partition_by, ", ", Self::key)));
        }
        if !inherits_order && !window.order_by.is_empty() {
            parts.push("ORDER BY ".to_owned() + &self.capture(|printer| printer.sort_keys(&window.order_by)));
        }
        let frame = &window.frame;
        if frame.written {
            let unit = match frame.unit {
                FrameUnit::Rows => "ROWS",
                FrameUnit::Range => "RANGE",
                FrameUnit::Groups => "GROUPS",
            };
            let (start, end) = (self.frame_bound(&frame.start, "PRECEDING"), self.frame_bound(&frame.end, "FOLLOWING"));
            parts.push(format!("{unit} BETWEEN {start} AND {end}"));
            parts.extend(match frame.exclude {
                FrameExclusion::None => None,
                FrameExclusion::Current => Some("EXCLUDE CURRENT ROW".to_owned()),
                FrameExclusion::Group => Some("EXCLUDE GROUP".to_owned()),
                FrameExclusion::Ties => Some("EXCLUDE TIES".to_owned()),
            });
        }
        self.push(&format!("({})", parts.join(" ")));
    }

    fn frame_bound(&mut self, bound: &'a FrameBound, outward: &str) -> String {
        match bound {
            FrameBound::Unbounded => format!("UNBOUNDED {outward}"),
            FrameBound::Current => "CURRENT ROW".to_owned(),
            FrameBound::Offset { offset, following, .. } => {
                self.capture(|printer| printer.outermost(offset)) + if *following { " FOLLOWING" } else { " PRECEDING" }
            }
        }
    }
}
