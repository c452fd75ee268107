//! One table's changes, as one role may see them.
//!
//! The log is read without a session. Only a batch that has changes of the table opens one, to check the role's privileges
//! as they are now and to apply the table's policies to the old and the new rows.

use std::sync::Arc;

use tarn_format::change::{Action, Change, Position};
use tarn_platform::BucketError;
use tarn_sql::catalog::{Relation, ReplicaIdentity};
use tarn_txn::{ChangeReader, Logged};
use tarn_types::{Error, Oid, Result, quote_identifier};

use crate::Shared;
use crate::sql::{Identity, Sql, parameters};

/// Those that a `SELECT` by the current role is under, as the permissive ones and the restrictive ones.
const POLICIES: &str = "\
    SELECT coalesce(string_agg(format('(%s)', pg_get_expr(polqual, polrelid)), ' OR ') FILTER (WHERE polpermissive), 'false'),
        coalesce(string_agg(format('(%s)', pg_get_expr(polqual, polrelid)), ' AND ') FILTER (WHERE NOT polpermissive), 'true')
    FROM pg_catalog.pg_policy WHERE polrelid = $1 AND polcmd IN ('r', '*') AND polqual IS NOT NULL
        AND EXISTS (SELECT FROM unnest(polroles) AS role WHERE CASE role WHEN 0 THEN true ELSE pg_has_role(role, 'USAGE') END)";

pub(super) struct Feed {
    shared: Arc<Shared>,
    identity: Identity,
    table: Oid,
    reader: ChangeReader,
    /// The table's stream ends after the events that were last given.
    has_ended: bool,
}

pub(super) struct Event {
    pub position: Position,
    /// On one line.
    pub json: String,
}

fn ended() -> Error {
    err!(SNAPSHOT_TOO_OLD, "the stream has ended: its table was dropped, or its changes were no longer logged")
}

pub(super) fn parse_position(text: &str) -> Result<Position> {
    text.parse().map_err(|()| err!(INVALID_PARAMETER_VALUE, "that is not a position in a stream"))
}

impl Feed {
    /// `find` gives the table, and the position unless that is the present.
    pub async fn open(
        shared: &Arc<Shared>,
        identity: Identity,
        find: impl FnOnce(&Sql) -> Result<(Arc<Relation>, Option<Position>)> + Send + 'static,
    ) -> Result<Self> {
        let opening = shared.transact(&identity, |sql| {
            // Before the table is looked at, so that an end of its stream is seen one way or the other.
            let horizon = sql.session.transaction().database().horizon()?;
            let (table, after) = find(sql)?;
            require_select(sql, &table)?;
            if table.replica_identity != ReplicaIdentity::Full {
                return Err(err!(OBJECT_NOT_IN_PREREQUISITE_STATE, "table \"{}\" has no stream", table.name)
                    .hint("Start one with PUT, or with ALTER TABLE … REPLICA IDENTITY FULL."));
            }
            Ok((table.oid, horizon, after))
        });
        let (table, horizon, after) = opening.await?;
        let reader = ChangeReader::open(shared.server.node().environment(), horizon, after).await?;
        Ok(Self { shared: shared.clone(), identity, table, reader, has_ended: false })
    }

    /// A reader that starts here misses nothing that has not been given.
    pub fn position(&self) -> Option<Position> {
        (!self.has_ended).then(|| self.reader.position())
    }

    /// There are none if a few seconds pass without any, or only other tables have changed. After an error, open it anew.
    pub async fn next(&mut self) -> Result<Vec<Event>> {
        if self.has_ended {
            return Err(ended());
        }
        let mut own = Vec::new();
        for logged in self.reader.next().await? {
            let change = decode(&logged)?;
            self.has_ended |= change.table == self.table && change.action == Action::End;
            if change.table == self.table && !self.has_ended {
                own.push(logged);
            }
        }
        if own.is_empty() {
            return Ok(Vec::new());
        }
        let (table, own) = (self.table, Arc::new(own));
        let batch = own.clone();
        let (name, hidden) = self.shared.transact(&self.identity, move |sql| review(sql, table, &batch)).await?;
        let mut events = Vec::new();
        for (logged, hidden) in own.iter().zip(hidden) {
            let change = decode(logged)?;
            let [old, new] = [0, 1].map(|side| [change.old, change.new][side].filter(|_| !hidden[side]));
            let operation = match (change.action, old, new) {
                (Action::Truncate, ..) => "truncate",
                (_, None, None) => continue,
                (_, None, _) => "insert",
                (_, _, None) => "delete",
                _ => "update",
            };
            let (position, time) = (logged.position, jiff::Timestamp::from_microsecond(logged.commit_time_us));
            let (commit, time, [old, new]) =
                (position.commit, time.unwrap_or_default(), [old, new].map(|it| it.unwrap_or("null")));
            let json = format!(
                r#"{{"position":"{position}","commit":{commit},"time":"{time}","table":{name},"op":"{operation}","old":{old},"new":{new}}}"#
            );
            events.push(Event { position, json });
        }
        Ok(events)
    }
}

fn decode(logged: &Logged) -> Result<Change<'_>> {
    Ok(Change::decode(&logged.bytes).map_err(|cause| tarn_txn::Error::from(BucketError::from(cause)))?)
}

fn require_select(sql: &Sql, table: &Relation) -> Result<()> {
    let check = "SELECT has_table_privilege($1::oid, 'SELECT') AND has_schema_privilege($2::oid, 'USAGE')";
    if !sql.value(check, parameters![table.oid, table.schema])?.is_true() {
        bail!(INSUFFICIENT_PRIVILEGE, "permission denied for table {}", table.name);
    }
    Ok(())
}

/// The table's name in JSON, and whether each change's old and new row is hidden.
fn review(sql: &Sql, table: Oid, changes: &[Logged]) -> Result<(String, Vec<[bool; 2]>)> {
    let table = sql.context()?.catalog.find_relation(table).cloned().ok_or_else(ended)?;
    require_select(sql, &table)?;
    let (name, is_under_policies) =
        (sql.name_of(&table)?, sql.value("SELECT row_security_active($1::oid)", parameters![table.oid])?);
    let mut hidden = vec![[is_under_policies.is_true(); 2]; changes.len()];
    if is_under_policies.is_true() {
        let policies = sql.row(POLICIES, parameters![table.oid])?.unwrap_or_default();
        let (alias, any, all) = (quote_identifier(&table.name), policies[0].as_str(), policies[1].as_str());
        let passing = format!(
            "SELECT _tarn_number FROM json_array_elements($1) WITH ORDINALITY AS _tarn_rows (_tarn_row, _tarn_number) \
             WHERE CASE json_typeof(_tarn_row) WHEN 'object' THEN EXISTS \
             (SELECT FROM json_populate_record(NULL::{name}, _tarn_row) AS {alias} WHERE ({any}) AND {all}) END"
        );
        let sides =
            changes.iter().map(|logged| decode(logged).map(|it| [it.old, it.new].map(|it| it.unwrap_or("null"))));
        let rows = format!("[{}]", sides.collect::<Result<Vec<_>>>()?.concat().join(","));
        for row in sql.rows(&passing, parameters![rows])? {
            hidden.as_flattened_mut()[row[0].as_int() as usize - 1] = false;
        }
    }
    Ok((serde_json::Value::from(name).to_string(), hidden))
}
