//! Prints the definitions of views, indexes, constraints, triggers and partitions.

use tarn_types::search::trigram;
use tarn_types::{Value, quote_identifier};

use super::expr::is_operator;
use super::{Printer, class_name, function_name, qualified_name, stored_expression, string_literal};
use crate::Environment;
use crate::catalog::*;
use crate::expr::{Constant, Expr};

pub(super) fn looks_like_call(expr: &Expr) -> bool {
    match expr {
        Expr::Call(call) => !is_operator(call),
        Expr::NullIf(_) | Expr::Coalesce(..) | Expr::Extreme { .. } => true,
        _ => false,
    }
}

fn column_list(table: &Relation, attributes: &[Attribute]) -> String {
    attributes.iter().map(|attribute| quote_identifier(&table.column(*attribute).name)).collect::<Vec<_>>().join(", ")
}

/// The plain form always names a table's schema.
fn table_name(env: &dyn Environment, table: &Relation, pretty: bool) -> String {
    class_name(env, table.oid).filter(|_| pretty).unwrap_or_else(|| qualified_name(env, table.schema, &table.name))
}

pub fn view(env: &dyn Environment, relation: &Relation, pretty: bool) -> Option<String> {
    let titles: Vec<_> = relation.columns.iter().map(|column| column.name.clone()).collect();
    let mut printer = Printer::new(env, pretty);
    printer.query(&relation.view.as_ref()?.query.tree, Some(&titles), true);
    Some(printer.out + ";")
}

/// A key of an index or of a partitioned table.
pub fn key(env: &dyn Environment, table: &Relation, expr: &Expr, pretty: bool) -> String {
    let text = stored_expression(env, expr, Some(table), pretty);
    if matches!(expr, Expr::Attribute(1.., _)) || looks_like_call(expr) { text } else { format!("({text})") }
}

pub fn options(options: &Options) -> String {
    let value = |value: &str| if quote_identifier(value) == value { value.to_owned() } else { string_literal(value) };
    options
        .iter()
        .map(|(name, text)| format!("{}={}", quote_identifier(name), value(text)))
        .collect::<Vec<_>>()
        .join(", ")
}

fn index_key(env: &dyn Environment, table: &Relation, part: &IndexKey, pretty: bool) -> String {
    let mut text = key(env, table, &part.expr, pretty);
    let implied = part.attribute().and_then(|attribute| table.column(attribute).collation.as_ref());
    if let Some(collation) = part.collation.as_ref().filter(|collation| Some(*collation) != implied) {
        text += &format!(" COLLATE {}", quote_identifier(collation));
    }
    if let Some(class) = &part.operator_class {
        let schema = env.catalog().builtin_schema(Some(trigram::EXTENSION)).filter(|_| part.has_trigrams());
        text += &match schema.filter(|schema| !env.search_path().all.contains(schema)) {
            Some(schema) => format!(" {}", qualified_name(env, schema, class)),
            None => format!(" {}", quote_identifier(class)),
        };
    }
    if !part.class_options.is_empty() {
        text += &format!(" ({})", options(&part.class_options));
    }
    text + match (part.descending, part.nulls_first) {
        (false, false) => "",
        (false, true) => " NULLS FIRST",
        (true, true) => " DESC",
        (true, false) => " DESC NULLS LAST",
    }
}

fn included(table: &Relation, index: &Index) -> String {
    if index.include.is_empty() { String::new() } else { format!(" INCLUDE ({})", column_list(table, &index.include)) }
}

pub fn index(env: &dyn Environment, table: &Relation, index: &Index, pretty: bool) -> String {
    let keys: Vec<String> = index.keys.iter().map(|part| index_key(env, table, part, pretty)).collect();
    let mut text = format!(
        "CREATE {}INDEX {} ON {}{} USING {} ({}){}{}",
        if index.unique { "UNIQUE " } else { "" },
        quote_identifier(&index.name),
        if table.partition_key.is_some() { "ONLY " } else { "" },
        table_name(env, table, pretty),
        index.method.name(),
        keys.join(", "),
        included(table, index),
        if index.nulls_not_distinct { " NULLS NOT DISTINCT" } else { "" },
    );
    if !index.options.is_empty() {
        text += &format!(" WITH ({})", options(&index.options));
    }
    if let Some(predicate) = &index.predicate {
        text += &format!(" WHERE {}", stored_expression(env, predicate, Some(table), pretty));
    }
    text
}

impl KeyAction {
    pub fn keywords(self) -> &'static str {
        match self {
            Self::NoAction => "NO ACTION",
            Self::Restrict => "RESTRICT",
            Self::Cascade => "CASCADE",
            Self::SetNull => "SET NULL",
            Self::SetDefault => "SET DEFAULT",
        }
    }
}

fn foreign_key(env: &dyn Environment, table: &Relation, key: &ForeignKey) -> String {
    let referenced =
        env.catalog().find_relation(key.table).map(|target| column_list(target, &key.referenced)).unwrap_or_default();
    let (columns, target) = (column_list(table, &key.columns), class_name(env, key.table).unwrap_or_default());
    let mut text = format!(
        "FOREIGN KEY ({columns}) REFERENCES {target}({referenced}){}",
        if key.match_full { " MATCH FULL" } else { "" }
    );
    for (event, action) in [("UPDATE", key.on_update), ("DELETE", key.on_delete)] {
        if action != KeyAction::NoAction {
            text += &format!(" ON {event} {}", action.keywords());
        }
    }
    if !key.set_on_delete.is_empty() {
        text += &format!(" ({})", column_list(table, &key.set_on_delete));
    }
    text
}

fn exclusion(env: &dyn Environment, table: &Relation, index: &Index, pretty: bool) -> String {
    let element = |(part, test): (&IndexKey, &Expr)| {
        let operator = if let Expr::Call(call) = test {
            Printer::new(env, pretty).capture(|printer| printer.operator_name(call))
        } else {
            String::new()
        };
        format!("{} WITH {operator}", index_key(env, table, part, pretty))
    };
    let elements: Vec<String> = index.keys.iter().zip(&index.exclusions).map(element).collect();
    let mut text = format!("EXCLUDE USING {} ({}){}", index.method.name(), elements.join(", "), included(table, index));
    if !index.options.is_empty() {
        text += &format!(" WITH ({})", options(&index.options));
    }
    text.extend(
        index
            .predicate
            .as_ref()
            .map(|predicate| format!(" WHERE ({})", stored_expression(env, predicate, Some(table), pretty))),
    );
    text
}

pub fn constraint(env: &dyn Environment, table: &Relation, constraint: &Constraint, pretty: bool) -> String {
    let mut text = match (&constraint.kind, constraint.index().and_then(|index| table.index(index))) {
        (ConstraintKind::NotNull(attribute), _) => format!("NOT NULL {}", column_list(table, &[*attribute])),
        (ConstraintKind::Check(check), _) => format!("CHECK ({})", stored_expression(env, check, Some(table), pretty)),
        (ConstraintKind::ForeignKey(key), _) => foreign_key(env, table, key),
        (ConstraintKind::Exclusion(_), Some(index)) => exclusion(env, table, index, pretty),
        (kind, Some(index)) => {
            let keyword = match kind {
                ConstraintKind::PrimaryKey(_) => "PRIMARY KEY",
                _ if index.nulls_not_distinct => "UNIQUE NULLS NOT DISTINCT",
                _ => "UNIQUE",
            };
            format!(
                "{keyword} ({}){}",
                column_list(table, &index.attributes().unwrap_or_default()),
                included(table, index)
            )
        }
        (_, None) => String::new(),
    };
    let clauses = [
        (constraint.no_inherit, " NO INHERIT"),
        (constraint.timing.deferrable, " DEFERRABLE"),
        (constraint.timing.initially_deferred, " INITIALLY DEFERRED"),
        (!constraint.enforced, " NOT ENFORCED"),
        (constraint.enforced && !constraint.validated, " NOT VALID"),
    ];
    text.extend(clauses.into_iter().filter(|clause| clause.0).map(|clause| clause.1));
    text
}

pub fn domain_constraint(env: &dyn Environment, constraint: &DomainConstraint, pretty: bool) -> String {
    let check =
        constraint.check.as_ref().map(|check| format!("CHECK ({})", stored_expression(env, check, None, pretty)));
    check.unwrap_or_else(|| "NOT NULL".to_owned()) + if constraint.validated { "" } else { " NOT VALID" }
}

impl TriggerEvent {
    pub fn keyword(self) -> &'static str {
        match self {
            Self::Insert => "INSERT",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
            Self::Truncate => "TRUNCATE",
        }
    }
}

impl TriggerMoment {
    pub fn keywords(self) -> &'static str {
        match self {
            Self::Before => "BEFORE",
            Self::After => "AFTER",
            Self::InsteadOf => "INSTEAD OF",
        }
    }
}

pub fn trigger_condition(env: &dyn Environment, table: &Relation, trigger: &Trigger, pretty: bool) -> Option<String> {
    let parameters = vec!["old.*".to_owned(), "new.*".to_owned()];
    let mut printer = Printer { subject: Some(table), parameters, ..Printer::new(env, pretty) };
    printer.outermost(trigger.condition.as_ref()?);
    Some(printer.out)
}

pub fn trigger_action(env: &dyn Environment, trigger: &Trigger) -> String {
    let arguments: Vec<String> = trigger.arguments.iter().map(|argument| string_literal(argument)).collect();
    format!("EXECUTE FUNCTION {}({})", function_name(env, trigger.routine).unwrap_or_default(), arguments.join(", "))
}

pub fn trigger(env: &dyn Environment, table: &Relation, trigger: &Trigger, pretty: bool) -> String {
    let event = |event: &TriggerEvent| match event {
        TriggerEvent::Update if !trigger.columns.is_empty() => {
            format!("UPDATE OF {}", column_list(table, &trigger.columns))
        }
        other => other.keyword().to_owned(),
    };
    let mut words = vec![
        format!(
            "CREATE {}TRIGGER {}",
            if trigger.constraint.is_some() { "CONSTRAINT " } else { "" },
            quote_identifier(&trigger.name)
        ),
        trigger.moment.keywords().to_owned(),
        trigger.events.iter().map(event).collect::<Vec<_>>().join(" OR "),
        format!("ON {}", table_name(env, table, pretty)),
    ];
    words.extend(trigger.constraint.map(|timing| {
        let (negation, initially) = (
            if timing.deferrable { "" } else { "NOT " },
            if timing.initially_deferred { "DEFERRED" } else { "IMMEDIATE" },
        );
        format!("{negation}DEFERRABLE INITIALLY {initially}")
    }));
    words.extend(trigger.old_table.as_ref().or(trigger.new_table.as_ref()).map(|_| "REFERENCING".to_owned()));
    for (which, name) in [("OLD", &trigger.old_table), ("NEW", &trigger.new_table)] {
        words.extend(name.as_ref().map(|name| format!("{which} TABLE AS {}", quote_identifier(name))));
    }
    words.push(format!("FOR EACH {}", if trigger.for_each_row { "ROW" } else { "STATEMENT" }));
    words.extend(trigger_condition(env, table, trigger, pretty).map(|condition| format!("WHEN ({condition})")));
    words.push(trigger_action(env, trigger));
    words.join(" ")
}

pub fn partition_key(env: &dyn Environment, table: &Relation) -> Option<String> {
    let definition = table.partition_key.as_ref()?;
    let keys: Vec<String> = definition.keys.iter().map(|expr| key(env, table, expr, false)).collect();
    Some(format!("{} ({})", format!("{:?}", definition.strategy).to_uppercase(), keys.join(", ")))
}

pub fn partition_bound(env: &dyn Environment, table: &Relation) -> Option<String> {
    let of = table.partition_of.as_ref()?;
    let keys = &env.catalog().find_relation(of.parent)?.partition_key.as_ref()?.keys;
    let literal = |value: &Value, key: &Expr| {
        let constant = Constant { value: value.clone(), ty: env.base_type(key.ty()) };
        Printer::new(env, false).capture(|printer| printer.constant(&constant, Some(false)))
    };
    let edges = |edges: &[RangeEdge]| {
        let edge = |(edge, key)| match edge {
            &RangeEdge::Min => "MINVALUE".to_owned(),
            RangeEdge::Value(value) => literal(value, key),
            RangeEdge::Max => "MAXVALUE".to_owned(),
        };
        edges.iter().zip(keys).map(edge).collect::<Vec<_>>().join(", ")
    };
    Some(match &of.bound {
        PartitionBound::Default => "DEFAULT".to_owned(),
        PartitionBound::List(values) => format!(
            "FOR VALUES IN ({})",
            values.iter().map(|value| literal(value, &keys[0])).collect::<Vec<_>>().join(", ")
        ),
        PartitionBound::Range { from, to } => format!("FOR VALUES FROM ({}) TO ({})", edges(from), edges(to)),
        PartitionBound::Hash { modulus, remainder } => {
            format!("FOR VALUES WITH (modulus {modulus}, remainder {remainder})")
        }
    })
}

/// The condition that a partition's rows meet, as far as it can be said in SQL: a hash cannot.
pub fn partition_constraint(env: &dyn Environment, table: &Relation) -> Option<String> {
    let of = table.partition_of.as_ref()?;
    let parent = env.catalog().find_relation(of.parent)?;
    let own = match &of.bound {
        PartitionBound::Default => {
            let siblings = env.catalog().partitions(parent.oid).filter(|sibling| sibling.oid != table.oid);
            let taken: Vec<String> = siblings
                .filter_map(|s| Some(joined(bound_terms(env, parent, &s.partition_of.as_ref()?.bound)?, " AND ")))
                .collect();
            if taken.is_empty() { Vec::new() } else { vec![format!("(NOT {})", joined(taken, " OR "))] }
        }
        bound => bound_terms(env, parent, bound)?,
    };
    let terms: Vec<String> = partition_constraint(env, parent).into_iter().chain(own).collect();
    (!terms.is_empty()).then(|| joined(terms, " AND "))
}

fn joined(mut terms: Vec<String>, operator: &str) -> String {
    if terms.len() == 1 { terms.remove(0) } else { format!("({})", terms.join(operator)) }
}

fn bound_terms(env: &dyn Environment, parent: &Relation, bound: &PartitionBound) -> Option<Vec<String>> {
    let keys = &parent.partition_key.as_ref()?.keys;
    let text = |expr: &Expr| stored_expression(env, expr, Some(parent), false);
    let literal = |value: &Value, key: &Expr| text(&Expr::Const(Constant { value: value.clone(), ty: key.ty() }));
    let not_null = keys.iter().map(|key| format!("({} IS NOT NULL)", text(key)));
    match bound {
        PartitionBound::List(values) => {
            let (key, listed): (_, Vec<String>) =
                (text(&keys[0]), values.iter().filter(|v| !v.is_null()).map(|v| literal(v, &keys[0])).collect());
            let test = match &listed[..] {
                [] => None,
                [only] => Some(format!("({key} = {only})")),
                _ => Some(format!("({key} = ANY (ARRAY[{}]))", listed.join(", "))),
            };
            Some(match values.iter().any(Value::is_null) {
                true => vec![joined([format!("({key} IS NULL)")].into_iter().chain(test).collect(), " OR ")],
                false => not_null.chain(test).collect(),
            })
        }
        PartitionBound::Range { from, to } => {
            // Only the values before the first MINVALUE or MAXVALUE count, and that decides whether equal ones are in.
            let side = |edges: &[RangeEdge], operator: &str, including: RangeEdge| {
                let value = |(edge, key): (&RangeEdge, &Expr)| {
                    if let RangeEdge::Value(v) = edge { Some((text(key), literal(v, key))) } else { None }
                };
                let (columns, values): (Vec<String>, Vec<String>) = edges.iter().zip(keys).map_while(value).unzip();
                let includes = edges.get(values.len()).map_or(operator == ">", |next| *next == including);
                let row = |items: Vec<String>| {
                    if items.len() == 1 { items.concat() } else { format!("ROW({})", items.join(", ")) }
                };
                (!values.is_empty()).then(|| {
                    format!("({} {operator}{} {})", row(columns), if includes { "=" } else { "" }, row(values))
                })
            };
            Some(not_null.chain(side(from, ">", RangeEdge::Min)).chain(side(to, "<", RangeEdge::Max)).collect())
        }
        PartitionBound::Default | PartitionBound::Hash { .. } => None,
    }
}
