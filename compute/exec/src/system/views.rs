//! The views of `pg_catalog` that show its tables in a friendlier form.

use tarn_sql::catalog::*;
use tarn_sql::deparse;
use tarn_types::{Interval, Value, datetime};

use super::classes::{has_triggers, kind_letter};
use super::rows::{Rows, Source, list};
use crate::context::Context;
use crate::{access, statistics};

pub const SOURCES: &[Source] = &[
    Source::new("pg_tables").relations(tables).keys(&["tablename"]),
    Source::new("pg_views").relations(|cx, view, rows| views(cx, view, rows, 'v')).keys(&["viewname"]),
    Source::new("pg_matviews").relations(|cx, view, rows| views(cx, view, rows, 'm')).keys(&["matviewname"]),
    Source::new("pg_indexes").relations(indexes).keys(&["tablename", "indexname"]),
    Source::new("pg_sequences").relations(sequences).keys(&["sequencename"]).momentary(),
    Source::new("pg_policies").relations(policies).keys(&["tablename"]),
    Source::new("pg_stat_all_tables").relations(table_statistics).keys(&["relid", "relname"]).momentary(),
    Source::new("pg_stat_user_tables").relations(table_statistics).keys(&["relid", "relname"]).momentary(),
    Source::new("pg_stat_all_indexes").relations(index_statistics).keys(&["relid", "relname", "indexrelid"]),
    Source::new("pg_stat_user_indexes").relations(index_statistics).keys(&["relid", "relname", "indexrelid"]),
    Source::new("pg_statio_all_tables").relations(table_statistics).keys(&["relid", "relname"]),
    Source::new("pg_statio_user_tables").relations(table_statistics).keys(&["relid", "relname"]),
    Source::new("pg_statio_all_indexes").relations(index_statistics).keys(&["relid", "relname", "indexrelid"]),
    Source::new("pg_statio_user_indexes").relations(index_statistics).keys(&["relid", "relname", "indexrelid"]),
    Source::new("pg_statio_all_sequences").relations(sequence_statistics),
    Source::new("pg_statio_user_sequences").relations(sequence_statistics),
    Source::new("pg_stat_database").fixed(database_statistics).momentary(),
    Source::new("pg_stat_gssapi").fixed(without_gssapi).momentary(),
    Source::new("pg_timezone_abbrevs").fixed(abbreviations).momentary(),
    Source::new("pg_timezone_names").fixed(time_zones).momentary(),
];

fn start(cx: &Context, relation: &Relation, rows: &mut Rows) {
    row!(rows,
        schemaname: cx.catalog.schema_name(relation.schema), tablename: &relation.name,
        hasindexes: !relation.indexes.is_empty(),
    );
}

fn tables(cx: &Context, table: &Relation, rows: &mut Rows) {
    if matches!(kind_letter(table), 'r' | 'p') {
        start(cx, table, rows);
        fill!(rows,
            tableowner: access::role_name(cx, table.owner), hasrules: false, hastriggers: has_triggers(cx, table),
            rowsecurity: table.row_security,
        );
    }
}

fn views(cx: &Context, view: &Relation, rows: &mut Rows, kind: char) {
    if kind_letter(view) == kind {
        let owner = access::role_name(cx, view.owner);
        start(cx, view, rows);
        fill!(rows,
            viewname: &view.name, matviewname: &view.name, viewowner: &owner, matviewowner: &owner,
            ispopulated: view.view.as_ref().map(|view| view.populated), definition: deparse::view(cx, view, false),
        );
    }
}

fn indexes(cx: &Context, table: &Relation, rows: &mut Rows) {
    for index in &table.indexes {
        start(cx, table, rows);
        fill!(rows, indexname: &index.name, indexdef: deparse::index(cx, table, index, false));
    }
}

fn sequences(cx: &Context, relation: &Relation, rows: &mut Rows) {
    let Some(Sequence { ty, start: first, increment, min, max, cache, cycle, .. }) = relation.sequence else { return };
    let held = access::held(cx, cx.session.current_role(), relation, Securable::Sequence).privileges;
    let state = cx.transaction.sequence_state(relation.storage).ok().flatten();
    let last = state
        .filter(|state| state.is_called && held.intersects(Privileges::SELECT | Privileges::USAGE))
        .map(|state| state.last_value);
    start(cx, relation, rows);
    fill!(rows,
        sequencename: &relation.name, sequenceowner: access::role_name(cx, relation.owner), data_type: ty,
        start_value: first, min_value: min, max_value: max, increment_by: increment, cycle: cycle, cache_size: cache,
        last_value: last,
    );
}

fn policies(cx: &Context, table: &Relation, rows: &mut Rows) {
    for policy in &table.policies {
        let name = |role: &u32| if *role == PUBLIC { "public".to_owned() } else { access::role_name(cx, *role) };
        let [using, check] = [&policy.using, &policy.check]
            .map(|c| c.as_ref().map(|c| deparse::stored_expression(cx, &c.tree, Some(table), false)));
        start(cx, table, rows);
        fill!(rows,
            policyname: &policy.name, permissive: if policy.permissive { "PERMISSIVE" } else { "RESTRICTIVE" },
            roles: list(policy.roles.iter().map(name).collect::<std::collections::BTreeSet<_>>()),
            cmd: policy.command.map_or("ALL", |command| command.keyword()), qual: using, with_check: check,
        );
    }
}

/// Nothing counts scans or changes, so those columns are NULL.
fn table_statistics(cx: &Context, table: &Relation, rows: &mut Rows) {
    if matches!(table.kind, RelationKind::Table | RelationKind::MaterializedView) {
        start(cx, table, rows);
        fill!(rows,
            relid: table.oid, relname: &table.name,
            n_live_tup: statistics::row_estimate(cx, table).map(|rows| rows as i64), n_dead_tup: 0,
        );
    }
}

fn index_statistics(cx: &Context, table: &Relation, rows: &mut Rows) {
    for index in &table.indexes {
        start(cx, table, rows);
        fill!(rows, relid: table.oid, relname: &table.name, indexrelid: index.oid, indexrelname: &index.name);
    }
}

fn sequence_statistics(cx: &Context, relation: &Relation, rows: &mut Rows) {
    if relation.sequence.is_some() {
        start(cx, relation, rows);
        fill!(rows, relid: relation.oid, relname: &relation.name);
    }
}

fn database_statistics(cx: &Context, rows: &mut Rows) {
    let backends = cx.session.node().backends_of(cx.session.tenant_id());
    for database in cx.session.tenant().databases.values() {
        let connected = backends.iter().filter(|backend| backend.database_oid == database.oid).count();
        row!(rows, datid: database.oid, datname: &database.name, numbackends: connected);
    }
}

fn without_gssapi(cx: &Context, rows: &mut Rows) {
    for backend in cx.session.node().backends_of(cx.session.tenant_id()) {
        row!(rows, pid: backend.pid, gss_authenticated: false, encrypted: false, credentials_delegated: false);
    }
}

fn zone_row(rows: &mut Rows, state: datetime::ZoneState) {
    let offset = Interval { months: 0, days: 0, micros: i64::from(state.offset_seconds) * 1_000_000 };
    row!(rows, abbrev: state.abbreviation, utc_offset: Value::from(offset), is_dst: state.is_dst);
}

fn abbreviations(cx: &Context, rows: &mut Rows) {
    datetime::abbreviations(cx.session.transaction_timestamp()).into_iter().for_each(|state| zone_row(rows, state));
}

fn time_zones(cx: &Context, rows: &mut Rows) {
    for (name, state) in datetime::zone_names(cx.session.transaction_timestamp()) {
        zone_row(rows, state);
        fill!(rows, name: name);
    }
}
