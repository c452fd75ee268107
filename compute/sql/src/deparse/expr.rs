//! Prints expressions.

use tarn_types::{FunctionKind, Type, TypeKind, Value, oid, output_string};

use super::{HALF_STEP, Meaning, Printer, class_name, string_literal, type_name};
use crate::expr::{Call, Case, Cast, CastMethod, Constant, Expr, Field, Slot, Subquery, SubqueryKind, Subscript, Test};

/// What an expression stands in, which decides whether the pretty form needs parentheses around it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Within {
    And,
    Or,
    Not,
    /// An arithmetic operator's precedence, and whether this is its left operand.
    Arithmetic(u8, bool),
    Other,
}

pub(super) fn precedence(call: &Call) -> Option<u8> {
    match call.builtin().filter(|_| call.args.len() == 2)?.name.as_str() {
        "+" | "-" => Some(1),
        "*" | "/" | "%" => Some(2),
        _ => None,
    }
}

pub(super) fn is_operator(call: &Call) -> bool {
    call.builtin().is_some_and(|function| function.kind == FunctionKind::Operator)
}

impl<'a> Printer<'a> {
    /// The expression that a slot stands for, if it stands for one.
    pub(super) fn resolved(&self, expr: &'a Expr) -> &'a Expr {
        match expr {
            Expr::Column(slot, _) if let Some(Meaning::Expr(inner)) = self.slots.get(slot) => self.resolved(inner),
            other => other,
        }
    }

    fn stands_alone(&self, expr: &'a Expr, within: Within) -> bool {
        let in_logic = matches!(within, Within::And | Within::Or | Within::Not);
        match self.resolved(expr) {
            Expr::Call(call) if is_operator(call) => match (precedence(call), within) {
                (Some(own), Within::Arithmetic(outer, is_left)) => own > outer || own == outer && is_left,
                _ => in_logic,
            },
            Expr::Subquery(_) | Expr::Test(..) | Expr::Distinct(_) => in_logic,
            Expr::And(_) | Expr::Not(_) => matches!(within, Within::And | Within::Or),
            Expr::Or(_) => within == Within::Or,
            Expr::Cast(cast) if !matches!(cast.method, CastMethod::Function(_) | CastMethod::Typmod { .. }) => {
                self.stands_alone(&cast.input, Within::Other)
            }
            Expr::Quantified { .. } | Expr::RowCompare(_) | Expr::Collate(..) => false,
            _ => true,
        }
    }

    /// An operand. The plain form needs no care here, since it encloses every operation.
    pub(super) fn operand(&mut self, expr: &'a Expr, within: Within, shows_casts: bool) {
        let needed = self.pretty && !self.stands_alone(expr, within);
        self.enclosed(needed, |printer| if shows_casts { printer.expr(expr) } else { printer.outermost(expr) });
    }

    /// An expression without the conversions that its context would apply again.
    pub(super) fn outermost(&mut self, expr: &'a Expr) {
        match self.resolved(expr) {
            whole @ Expr::Cast(cast)
                if !cast.written && self.value_function(cast).is_none() && self.merged_column(whole).is_none() =>
            {
                match cast.method {
                    CastMethod::Domain => self.outermost(&cast.input),
                    _ => self.operand(&cast.input, Within::Other, false),
                }
            }
            other => self.expr(other),
        }
    }

    pub(super) fn exprs(&mut self, list: impl IntoIterator<Item = &'a Expr>) {
        self.list(list, ", ", Self::expr);
    }

    fn wrapped(&mut self, open: &str, list: impl IntoIterator<Item = &'a Expr>, close: &str) {
        self.push(open);
        self.exprs(list);
        self.push(close);
    }

    pub(super) fn operation(&mut self, print: impl FnOnce(&mut Self)) {
        self.enclosed(!self.pretty, print);
    }

    /// Where `t.*` alone would stand for the columns, and not the row.
    pub(super) fn listed(&mut self, expr: &'a Expr) {
        self.expr(expr);
        if matches!(self.resolved(expr), Expr::Column(slot, _) if matches!(self.slots.get(slot), Some(Meaning::Row(_))))
        {
            self.label(expr.ty());
        }
    }

    pub(super) fn expr(&mut self, expr: &'a Expr) {
        match self.merged_column(expr) {
            Some((alias, name)) if alias.is_empty() => return self.name(&name),
            Some((alias, name)) => return self.column(&alias, &name),
            None => {}
        }
        match expr {
            Expr::Const(constant) => self.constant(constant, None),
            Expr::Column(slot, _) => self.slot(*slot),
            Expr::Attribute(attribute, _) => self.attribute(*attribute),
            Expr::Param(index, _) => {
                let text = self.parameters.get(*index as usize).cloned().unwrap_or_else(|| format!("${}", index + 1));
                self.push(&text);
            }
            Expr::Operand(_) => self.push("CASE_TEST_EXPR"),
            Expr::Call(call) => self.call(call),
            Expr::Cast(cast) => self.cast(cast),
            Expr::And(terms) => {
                self.operation(|p| p.list(terms, " AND ", |p, term| p.operand(term, Within::And, false)))
            }
            Expr::Or(terms) => self.operation(|p| p.list(terms, " OR ", |p, term| p.operand(term, Within::Or, false))),
            Expr::Not(inner) => self.operation(|printer| {
                printer.push("NOT ");
                printer.operand(inner, Within::Not, false);
            }),
            Expr::Test(inner, test) => self.test(inner, *test),
            Expr::Distinct(call) => {
                self.operation(|p| {
                    p.list(&call.args, " IS DISTINCT FROM ", |p, side| p.operand(side, Within::Other, true))
                });
            }
            Expr::NullIf(call) => self.wrapped("NULLIF(", &call.args, ")"),
            Expr::Quantified { call, all } => self.quantified(call, *all),
            Expr::RowCompare(calls) => {
                self.wrapped("(ROW(", calls.iter().map(|call| &call.args[0]), ") ");
                self.operator_name(&calls[0]);
                self.wrapped(" ROW(", calls.iter().map(|call| &call.args[1]), "))");
            }
            Expr::Case(case) => self.case(case),
            Expr::Coalesce(args, _) => self.wrapped("COALESCE(", args, ")"),
            Expr::Extreme { greatest, args, .. } => {
                self.wrapped(if *greatest { "GREATEST(" } else { "LEAST(" }, args, ")")
            }
            Expr::Array { elements, ty, .. } => {
                self.wrapped("ARRAY[", elements, "]");
                if elements.is_empty() {
                    self.label(Type::of(ty.oid));
                }
            }
            Expr::Row(row) => {
                self.push("ROW");
                self.enclosed(true, |printer| printer.list(&row.fields, ", ", Self::listed));
                if row.ty.oid != oid::RECORD {
                    self.label(row.ty);
                }
            }
            Expr::Field(field) => self.field(field),
            Expr::Subscript(subscript) => {
                let is_name = matches!(self.resolved(&subscript.container), Expr::Column(..) | Expr::Field(_))
                    || matches!(subscript.container, Expr::Attribute(..)) && self.subject.is_some();
                self.enclosed(!is_name, |printer| printer.expr(&subscript.container));
                self.subscripts(subscript);
            }
            Expr::Store(store) => self.expr(&store.value),
            Expr::Collate(inner, name) => self.operation(|printer| {
                printer.operand(inner, Within::Other, true);
                printer.push(" COLLATE ");
                printer.name(name);
            }),
            Expr::Subquery(subquery) => self.subquery(subquery),
            Expr::Subplan { index, .. } => self.push(&format!("(SubPlan {})", index + 1)),
            Expr::NextValue(sequence, _) => {
                self.push(&format!(
                    "nextval({})",
                    string_literal(&class_name(self.env, *sequence).unwrap_or_default())
                ));
            }
            Expr::Default(_) => self.push("DEFAULT"),
        }
    }

    fn label(&mut self, ty: Type) {
        self.push("::");
        self.push(&type_name(self.env, ty, true));
    }

    /// `labelled` forces or forbids the type. Otherwise it is shown unless the literal would have it anyway.
    pub(super) fn constant(&mut self, constant: &Constant, labelled: Option<bool>) {
        let text = output_string(&constant.value, constant.ty.oid, self.env);
        let is_unsigned = text.starts_with(|first: char| first.is_ascii_digit());
        let (literal, implies_type) = match (&constant.value, constant.ty.oid) {
            (Value::Null, ty) => ("NULL".to_owned(), ty == oid::UNKNOWN),
            (Value::Bool(value), _) => (value.to_string(), true),
            (_, oid::INT4) if is_unsigned => (text, true),
            (_, oid::NUMERIC) if is_unsigned && text.contains('.') => (text, constant.ty.typmod < 0),
            (_, ty) => (string_literal(&text), ty == oid::UNKNOWN),
        };
        self.push(&literal);
        if labelled.unwrap_or(!implies_type) {
            self.label(constant.ty);
        }
    }

    fn slot(&mut self, slot: Slot) {
        match self.slots.get(&slot).cloned() {
            Some(Meaning::Column(source, column)) => self.column(&source, &column),
            Some(Meaning::Row(source)) => {
                self.name(&source);
                self.push(".*");
            }
            Some(Meaning::Expr(expr)) => self.expr(expr),
            Some(Meaning::Aggregate(aggregate, window)) => self.aggregate(aggregate, window),
            Some(Meaning::Grouping(keys)) => self.wrapped("GROUPING(", keys, ")"),
            Some(Meaning::Text(text)) => self.push(&text),
            None => self.push(&self.slot_name.map_or_else(|| "?column?".to_owned(), |name| name(slot))),
        }
    }

    pub(super) fn column(&mut self, source: &str, column: &str) {
        if self.qualify {
            self.name(source);
            self.push(".");
        }
        self.name(column);
    }

    fn attribute(&mut self, attribute: u16) {
        match self.subject {
            Some(table) if attribute == 0 => {
                self.name(&table.name);
                self.push(".*");
            }
            Some(table) => self.column(&table.name, &table.column(attribute).name),
            None => self.push("VALUE"),
        }
    }

    pub(super) fn field_name(&mut self, field: &Field) {
        let env = self.env;
        let current = match env.type_info(env.base_oid(field.record.ty().oid)).map(|info| &info.kind) {
            Ok(TypeKind::Composite { fields }) => fields.iter().find(|current| current.id == field.attribute),
            _ => None,
        };
        self.push(".");
        self.name(current.map_or(&field.name, |current| &current.name));
    }

    fn field(&mut self, field: &'a Field) {
        let is_trigger_row = self.subject.is_some() && matches!(field.record, Expr::Param(..));
        if let (true, Expr::Param(index, _)) = (is_trigger_row, &field.record) {
            self.push(if *index == 0 { "old" } else { "new" });
        } else {
            self.enclosed(!matches!(field.record, Expr::Field(_) | Expr::Subscript(_)), |printer| {
                printer.expr(&field.record)
            });
        }
        self.field_name(field);
    }

    pub(super) fn subscripts(&mut self, subscript: &'a Subscript) {
        for index in &subscript.indexes {
            self.push("[");
            index.lower.iter().for_each(|lower| self.outermost(lower));
            self.push(if subscript.slice { ":" } else { "" });
            index.upper.iter().for_each(|upper| self.outermost(upper));
            self.push("]");
        }
    }

    /// `CURRENT_TIMESTAMP(3)` and its kin are bound as a cast of the plain form.
    fn value_function(&self, cast: &Cast) -> Option<String> {
        let Expr::Call(call) = &cast.input else { return None };
        let applies = call.sql_syntax
            && call.args.is_empty()
            && !cast.written
            && cast.method == CastMethod::Typmod { explicit: true };
        Some(format!("{}({})", call.builtin().filter(|_| applies)?.name.to_uppercase(), cast.ty.typmod))
    }

    fn cast(&mut self, cast: &'a Cast) {
        if let Some(text) = self.value_function(cast) {
            return self.push(&text);
        }
        match &cast.input {
            Expr::Const(constant) if constant.ty == Type::of(cast.ty.oid) => self.constant(constant, Some(false)),
            input => self.operation(|printer| printer.operand(input, Within::Other, false)),
        }
        self.label(cast.ty);
    }

    fn test(&mut self, inner: &'a Expr, test: Test) {
        let is_row = matches!(self.env.type_info(self.env.base_oid(inner.ty().oid)), Ok(info) if info.category == 'C')
            || inner.ty().oid == oid::RECORD;
        self.operation(|printer| {
            printer.operand(
                inner,
                Within::Other,
                matches!(test, Test::Null | Test::NotNull | Test::AllNull | Test::NoneNull),
            );
            printer.push(match test {
                Test::Null if is_row => " IS NOT DISTINCT FROM NULL",
                Test::NotNull if is_row => " IS DISTINCT FROM NULL",
                Test::Null | Test::AllNull => " IS NULL",
                Test::NotNull | Test::NoneNull => " IS NOT NULL",
                Test::True => " IS TRUE",
                Test::NotTrue => " IS NOT TRUE",
                Test::False => " IS FALSE",
                Test::NotFalse => " IS NOT FALSE",
                Test::Unknown => " IS UNKNOWN",
                Test::NotUnknown => " IS NOT UNKNOWN",
            });
        });
    }

    fn quantified(&mut self, call: &'a Call, all: bool) {
        self.operation(|printer| {
            printer.operand(&call.args[0], Within::Other, true);
            printer.push(" ");
            printer.operator_name(call);
            printer.push(if all { " ALL (" } else { " ANY (" });
            printer.operand(&call.args[1], Within::Other, true);
            // Without a cast this would read as a comparison with each row of the subquery.
            if matches!(&call.args[1], Expr::Subquery(inner) if inner.kind == SubqueryKind::Single) {
                printer.label(call.args[1].ty());
            }
            printer.push(")");
        });
    }

    fn case_keyword(&mut self, keyword: &str) {
        self.push(if self.multiline { "" } else { " " });
        self.new_line(0, 0);
        self.push(keyword);
    }

    fn case(&mut self, case: &'a Case) {
        self.new_line(0, 0);
        self.push("CASE");
        self.indent += HALF_STEP;
        if let Some(operand) = &case.operand {
            self.push(" ");
            self.expr(operand);
        }
        for (when, then) in &case.arms {
            self.case_keyword("WHEN ");
            match when {
                Expr::Call(comparison) if case.operand.is_some() && comparison.args.len() == 2 => {
                    self.outermost(&comparison.args[1])
                }
                condition => self.outermost(condition),
            }
            self.push(" THEN ");
            self.expr(then);
        }
        self.case_keyword("ELSE ");
        self.expr(&case.otherwise);
        self.indent -= HALF_STEP;
        self.case_keyword("END");
    }

    fn subquery(&mut self, subquery: &'a Subquery) {
        let comparisons: Vec<&'a Call> = match &subquery.test {
            Expr::Call(call) => vec![call],
            Expr::RowCompare(calls) => calls.iter().collect(),
            Expr::And(terms) | Expr::Or(terms) => {
                terms.iter().filter_map(|term| if let Expr::Call(call) = term { Some(&**call) } else { None }).collect()
            }
            _ => Vec::new(),
        };
        self.push(if subquery.kind == SubqueryKind::Array { "ARRAY(" } else { "(" });
        if let Some(first) = comparisons.first() {
            self.enclosed(comparisons.len() > 1, |printer| printer.exprs(comparisons.iter().map(|call| &call.args[0])));
            self.push(" ");
            if subquery.kind == SubqueryKind::Any && first.builtin().is_some_and(|operator| operator.name == "=") {
                self.push("IN ");
            } else {
                self.operator_name(first);
                self.push(match subquery.kind {
                    SubqueryKind::Any => " ANY ",
                    SubqueryKind::All => " ALL ",
                    _ => " ",
                });
            }
        }
        self.push(if subquery.kind == SubqueryKind::Exists { "EXISTS " } else { "" });
        let is_test = subquery.kind == SubqueryKind::Exists || !comparisons.is_empty();
        self.enclosed(is_test, |printer| printer.query(&subquery.query, None, false));
        self.push(")");
    }
}
