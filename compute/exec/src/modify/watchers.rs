//! Tells those who follow a table of each change to it: the readers of its stream, and its incremental views.
//!
//! A table has a stream while its replica identity is `FULL`. A partitioned table's has the changes of its partitions.

use std::rc::Rc;
use std::sync::Arc;

use tarn_format::change::{Action, Change};
use tarn_sql::catalog::{Catalog, Relation, RelationKind, ReplicaIdentity};
use tarn_txn::Transaction;
use tarn_types::{Oid, Result, Value, write_json};

use crate::incremental::{self, Definition};
use crate::{Context, table};

#[derive(Default)]
pub struct Watchers {
    pub table: Oid,
    streams: Vec<Arc<Relation>>,
    views: Vec<Rc<Definition>>,
}

pub fn has_stream(table: &Relation) -> bool {
    table.replica_identity == ReplicaIdentity::Full && table.kind == RelationKind::Table && !table.is_temporary()
}

fn with_ancestors<'a>(catalog: &'a Catalog, table: &'a Arc<Relation>) -> impl Iterator<Item = &'a Arc<Relation>> {
    std::iter::successors(Some(table), |table| catalog.find_relation(table.partition_of.as_ref()?.parent))
}

impl Watchers {
    pub fn of(cx: &Context, table: &Arc<Relation>) -> Result<Self> {
        let streams = with_ancestors(&cx.catalog, table).filter(|table| has_stream(table)).cloned().collect();
        let views = incremental::views_of(&cx.catalog, table.oid).map(|view| Definition::of(cx, view).map(Rc::new));
        Ok(Self { table: table.oid, streams, views: views.collect::<Result<_>>()? })
    }

    pub fn is_empty(&self) -> bool {
        self.streams.is_empty() && self.views.is_empty()
    }

    #[inline]
    pub fn tell(&self, cx: &Context, table: &Relation, rows: [Option<&[Value]>; 2]) -> Result<()> {
        self.streams.iter().try_for_each(|stream| log_write(cx, stream, table, rows))?;
        self.views.iter().try_for_each(|view| incremental::note(cx, view, rows))
    }
}

fn log_write(cx: &Context, stream: &Relation, table: &Relation, rows: [Option<&[Value]>; 2]) -> Result<()> {
    let cx = cx.with_default_formats();
    let json = |row: &[Value]| {
        let (record, mut text) = (table::to_record(stream, &table::convert_row(table, stream, row)), String::new());
        write_json(&record, stream.row_type, &cx, &mut text).map(|()| text)
    };
    let [old, new] = rows.map(|row| row.map(json).transpose());
    let (old, new) = (old?, new?);
    let change = Change { table: stream.oid, action: Action::Write, old: old.as_deref(), new: new.as_deref() };
    Ok(cx.transaction.log_change(&change)?)
}

/// Comes before the rows go. To the stream of a table that keeps other partitions, they are deleted one by one.
pub fn log_truncation(cx: &Context, table: &Arc<Relation>, is_truncated: impl Fn(Oid) -> bool) -> Result<()> {
    for stream in with_ancestors(&cx.catalog, table).filter(|table| has_stream(table)) {
        if stream.oid == table.oid {
            cx.transaction.log_change(&Change { table: table.oid, action: Action::Truncate, old: None, new: None })?;
        } else if !is_truncated(stream.oid) && table.storage.0 != 0 {
            let delete = &mut |_, row: &mut Vec<Value>| log_write(cx, stream, table, [Some(row), None]);
            table::each_row(cx, &cx.transaction.latest()?, table, delete)?;
        }
    }
    Ok(())
}

/// For when a table's definition is replaced or removed.
pub fn log_if_ended(transaction: &Transaction, old: Option<&Arc<Relation>>, new: Option<&Relation>) -> Result<()> {
    let Some(old) = old.filter(|old| has_stream(old) && !new.is_some_and(has_stream)) else { return Ok(()) };
    Ok(transaction.log_change(&Change { table: old.oid, action: Action::End, old: None, new: None })?)
}
