//! The views of `information_schema` about schemas, tables, views, sequences and triggers.
//!
//! Like all of that schema, they show only what the current role owns or has some privilege on.

use tarn_sql::catalog::*;
use tarn_sql::deparse;

use super::classes::kind_letter;
use super::facts::COLLATIONS;
use super::rows::{Rows, Source, yes_or_no};
use super::standard_types::TypeFacts;
use crate::access;
use crate::context::Context;

pub const SOURCES: &[Source] = &[
    Source::new("information_schema_catalog_name")
        .fixed(|cx, rows| row!(rows, catalog_name: cx.session.database_name())),
    Source::new("schemata").objects(schemata),
    Source::new("tables").relations(tables).keys(&["table_name"]),
    Source::new("views").relations(views).keys(&["table_name"]),
    Source::new("view_table_usage").objects(|cx, view, rows| view_usage(cx, view, rows, false)),
    Source::new("view_column_usage").objects(|cx, view, rows| view_usage(cx, view, rows, true)),
    Source::new("column_column_usage").relations(generation_usage).keys(&["table_name"]),
    Source::new("sequences").relations(sequences).keys(&["sequence_name"]),
    Source::new("triggers").relations(triggers).keys(&["event_object_table"]),
    Source::new("triggered_update_columns").relations(trigger_columns),
    Source::new("collations").fixed(collations),
    Source::new("character_sets").fixed(character_sets),
];

pub fn owns(cx: &Context, header: &Header) -> bool {
    access::has_privileges_of(cx, cx.session.current_role(), header.owner)
}

pub fn can_use(cx: &Context, header: &Header, kind: Securable) -> bool {
    owns(cx, header) || access::held(cx, cx.session.current_role(), header, kind).privileges != Privileges::NONE
}

pub fn can_use_column(cx: &Context, table: &Relation, column: &Column) -> bool {
    let held = || access::held_on_column(cx, cx.session.current_role(), table, column).privileges;
    owns(cx, table) || held().intersects(Securable::Column.all_privileges())
}

pub fn can_see(cx: &Context, table: &Relation) -> bool {
    can_use(cx, table, table.securable())
        || table.columns.iter().any(|column| column.acl.is_some() && can_use_column(cx, table, column))
}

pub fn is_table_or_view(relation: &Relation) -> bool {
    matches!(kind_letter(relation), 'r' | 'p' | 'v')
}

/// Starts a row that is about a table.
pub fn table_row(cx: &Context, table: &Relation, rows: &mut Rows) {
    row!(rows,
        table_catalog: cx.session.database_name(), table_schema: cx.catalog.schema_name(table.schema),
        table_name: &table.name,
    );
}

/// Whether rows can be changed without the help of triggers.
pub fn is_updatable(cx: &Context, relation: &Relation) -> bool {
    match &relation.view {
        None => relation.kind == RelationKind::Table,
        Some(_) => relation.columns.iter().any(|column| is_column_updatable(cx, relation, column)),
    }
}

/// Whether a column is a table's, or passes through views unchanged from one.
pub fn is_column_updatable<'c>(cx: &'c Context, mut relation: &'c Relation, mut column: &'c Column) -> bool {
    let mut seen = Vec::new();
    while let Some(view) =
        relation.view.as_ref().filter(|_| relation.kind == RelationKind::View && !seen.contains(&relation.oid))
    {
        let query = &view.query.tree;
        let origin = query.columns[column.position()].origin.filter(|_| cx.catalog.update_obstacle(query).is_none());
        let Some((below, attribute)) =
            origin.and_then(|(oid, attribute)| Some((cx.catalog.find_relation(oid)?, attribute)))
        else {
            return false;
        };
        seen.push(relation.oid);
        (relation, column) = (below, below.column(attribute));
    }
    relation.kind == RelationKind::Table
}

pub fn has_instead_trigger(view: &Relation, event: TriggerEvent) -> bool {
    view.triggers.iter().any(|trigger| trigger.moment == TriggerMoment::InsteadOf && trigger.events.contains(&event))
}

fn schemata(cx: &Context, object: &Object, rows: &mut Rows) {
    if matches!(object, Object::Schema(_)) && can_use(cx, object, Securable::Schema) {
        row!(rows,
            catalog_name: cx.session.database_name(), schema_name: &object.name,
            schema_owner: access::role_name(cx, object.owner),
        );
    }
}

fn tables(cx: &Context, table: &Relation, rows: &mut Rows) {
    if is_table_or_view(table) && can_see(cx, table) {
        let kind = match kind_letter(table) {
            _ if table.is_temporary() => "LOCAL TEMPORARY",
            'v' => "VIEW",
            _ => "BASE TABLE",
        };
        table_row(cx, table, rows);
        fill!(rows, table_type: kind, is_insertable_into: yes_or_no(is_updatable(cx, table)), is_typed: "NO");
    }
}

fn views(cx: &Context, view: &Relation, rows: &mut Rows) {
    if kind_letter(view) == 'v' && can_see(cx, view) {
        let has_trigger = |event| yes_or_no(has_instead_trigger(view, event));
        let updatable = yes_or_no(is_updatable(cx, view));
        table_row(cx, view, rows);
        fill!(rows,
            view_definition: deparse::view(cx, view, false).filter(|_| owns(cx, view)),
            check_option: view.option("check_option").unwrap_or("none").to_uppercase(), is_updatable: updatable,
            is_insertable_into: updatable, is_trigger_updatable: has_trigger(TriggerEvent::Update),
            is_trigger_deletable: has_trigger(TriggerEvent::Delete),
            is_trigger_insertable_into: has_trigger(TriggerEvent::Insert),
        );
    }
}

fn view_usage(cx: &Context, object: &Object, rows: &mut Rows, of_columns: bool) {
    let Some(view) = object.as_relation().filter(|view| view.kind == RelationKind::View) else { return };
    for used in
        object.dependencies().into_iter().map(|found| found.on).filter(|used| (used.attribute != 0) == of_columns)
    {
        if let Some(table) =
            cx.catalog.find_relation(used.oid).filter(|table| is_table_or_view(table) && owns(cx, table))
        {
            table_row(cx, table, rows);
            fill!(rows,
                view_catalog: cx.session.database_name(), view_schema: cx.catalog.schema_name(view.schema),
                view_name: &view.name, column_name: of_columns.then(|| &table.column(used.attribute).name),
            );
        }
    }
}

fn generation_usage(cx: &Context, table: &Relation, rows: &mut Rows) {
    for column in table.live_columns().filter(|column| column.generated.is_some() && owns(cx, table)) {
        for used in column.default.iter().flat_map(|default| default.expr.attributes()) {
            table_row(cx, table, rows);
            fill!(rows, column_name: &table.column(used).name, dependent_column: &column.name);
        }
    }
}

fn sequences(cx: &Context, relation: &Relation, rows: &mut Rows) {
    let Some(sequence) = relation.sequence.filter(|_| can_use(cx, relation, Securable::Sequence)) else { return };
    let identity =
        sequence.owned_by.and_then(|(table, attribute)| cx.catalog.find_relation(table)?.column(attribute).identity);
    if identity.is_none_or(|identity| identity.sequence != relation.oid) {
        row!(rows,
            sequence_catalog: cx.session.database_name(), sequence_schema: cx.catalog.schema_name(relation.schema),
            sequence_name: &relation.name, start_value: sequence.start.to_string(),
            minimum_value: sequence.min.to_string(), maximum_value: sequence.max.to_string(),
            increment: sequence.increment.to_string(), cycle_option: yes_or_no(sequence.cycle),
        );
        TypeFacts(tarn_types::Type::of(sequence.ty)).fill(cx, rows);
    }
}

fn trigger_row(cx: &Context, table: &Relation, trigger: &Trigger, rows: &mut Rows) {
    let (database, schema) = (cx.session.database_name(), cx.catalog.schema_name(table.schema));
    row!(rows,
        trigger_catalog: database, trigger_schema: schema, trigger_name: &trigger.name, event_object_catalog: database,
        event_object_schema: schema, event_object_table: &table.name,
    );
}

fn triggers(cx: &Context, table: &Relation, rows: &mut Rows) {
    for (position, trigger) in table.triggers.iter().enumerate().filter(|_| can_see(cx, table)) {
        for event in trigger.events.iter().filter(|event| **event != TriggerEvent::Truncate) {
            let is_alike = |other: &&Trigger| {
                (other.moment, other.for_each_row) == (trigger.moment, trigger.for_each_row)
                    && other.events.contains(event)
            };
            trigger_row(cx, table, trigger, rows);
            fill!(rows,
                event_manipulation: event.keyword(),
                action_order: table.triggers[..=position].iter().filter(is_alike).count(),
                action_condition: deparse::trigger_condition(cx, table, trigger, false),
                action_statement: deparse::trigger_action(cx, trigger),
                action_orientation: if trigger.for_each_row { "ROW" } else { "STATEMENT" },
                action_timing: trigger.moment.keywords(), action_reference_old_table: trigger.old_table.as_ref(),
                action_reference_new_table: trigger.new_table.as_ref(),
            );
        }
    }
}

fn trigger_columns(cx: &Context, table: &Relation, rows: &mut Rows) {
    for trigger in &table.triggers {
        for column in trigger
            .columns
            .iter()
            .map(|attribute| table.column(*attribute))
            .filter(|column| can_use_column(cx, table, column))
        {
            trigger_row(cx, table, trigger, rows);
            fill!(rows, event_object_column: &column.name);
        }
    }
}

fn collations(cx: &Context, rows: &mut Rows) {
    for (_, name, ..) in COLLATIONS {
        row!(rows,
            collation_catalog: cx.session.database_name(), collation_schema: "pg_catalog", collation_name: name,
            pad_attribute: "NO PAD",
        );
    }
}

fn character_sets(cx: &Context, rows: &mut Rows) {
    row!(rows,
        character_set_name: "UTF8", character_repertoire: "UCS", form_of_use: "UTF8",
        default_collate_catalog: cx.session.database_name(),
    );
}
