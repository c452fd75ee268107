//! Packs a session between two transactions, so that it can go on at another node.
//!
//! Its client is not told. So whatever the client could notice either goes into the parcel, or ends the session.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tarn_format::DatabaseId;
use tarn_platform::fiber::Interrupt;
use tarn_sql::ast::{NodeEnum, NodeExt};
use tarn_sql::query::Output;
use tarn_types::{ArcStr, Error, Oid, Result, err};

use super::calls::Tracking;
use super::settings::Scope;
use super::statement::{Planned, Statement};
use super::transaction::Block;
use super::{Client, Login, Node, ResultColumn, Session, own_statements};
use crate::functions::SequenceValues;
use crate::prepare::Prepared;

#[derive(Serialize, Deserialize)]
struct Parcel {
    pid: u32,
    database_oid: Oid,
    stream: DatabaseId,
    settings: Vec<(ArcStr, Option<ArcStr>, Scope)>,
    reported: Vec<Option<String>>,
    statements: Vec<PackedStatement>,
    sequences: SequenceValues,
}

/// It is bound again only when it is used, as its tables may have gone since it was prepared.
#[derive(Serialize, Deserialize)]
struct PackedStatement {
    name: String,
    sql: ArcStr,
    parameter_types: Vec<Oid>,
    /// For a query or a change of rows.
    outputs: Option<Vec<Output>>,
    columns: Option<Vec<ResultColumn>>,
    prepared_at: i64,
    is_from_sql: bool,
    executions: i64,
}

impl Session {
    pub fn is_between_transactions(&self) -> bool {
        self.block() == Block::None && self.transactions.open.borrow().is_none()
    }

    /// The error, for a session that cannot move, is the one to end it with.
    pub fn pack(&self) -> Result<Vec<u8>> {
        assert!(self.is_between_transactions(), "a transaction cannot move");
        let anchors = [
            (self.state.catalog.has_temporary_objects(), "The session has temporary objects."),
            (self.attachment.has_session_locks(), "The session holds advisory locks."),
            (!self.portals.named().is_empty(), "The session has cursors WITH HOLD."),
            (!self.listening_channels().is_empty(), "The session listens for notifications, and could miss some."),
            (self.state.is_seeded(), "The session has seeded its random numbers."),
        ];
        if let Some((_, reason)) = anchors.iter().find(|(holds, _)| *holds) {
            return Err(stranded(reason));
        }
        let (named, unnamed) = (self.statements.named.borrow(), self.statements.unnamed.borrow());
        let named = named.iter().map(|(name, statement)| PackedStatement::of(name, statement));
        let parcel = Parcel {
            pid: self.pid(),
            database_oid: self.database_oid(),
            stream: self.database.database.id(),
            settings: self.settings.borrow().lasting(),
            reported: self.reported.borrow().clone(),
            statements: named.chain(unnamed.iter().map(|statement| PackedStatement::of("", statement))).collect(),
            sequences: self.state.sequences.clone(),
        };
        Ok(serde_json::to_vec(&parcel).expect("plain data serialises"))
    }

    /// Like [`Session::open`], but the login was checked when the session began.
    pub fn unpack(
        node: Arc<Node>,
        login: &Login,
        parcel: &[u8],
        interrupt: Arc<Interrupt>,
        client: Rc<dyn Client>,
    ) -> Result<Rc<Self>> {
        let parcel: Parcel = serde_json::from_slice(parcel).map_err(|_| stranded("The node runs another release."))?;
        let tenant = node.control().tenant(login.tenant).unwrap_or_default();
        let entry = tenant.databases.get(&parcel.database_oid).filter(|entry| entry.id == parcel.stream);
        let entry = entry.ok_or_else(|| stranded("The database was dropped or restored meanwhile."))?;
        let session = Self::enter(node, &tenant, entry, login, Some(parcel.pid), interrupt, client)?;
        session.change_settings(|settings| {
            parcel.settings.iter().for_each(|(key, value, scope)| settings.assign(key, value.as_deref(), *scope));
        });
        session.reported.replace(parcel.reported);
        session.backend.activity.lock().application_name = session.setting("application_name").unwrap_or_default();
        session.state.sequences.adopt(parcel.sequences);
        for packed in parcel.statements {
            let name = packed.name.clone();
            session.statements.add(&name, Rc::new(packed.unpack(&session)?))?;
        }
        Ok(session)
    }
}

impl PackedStatement {
    fn of(name: &str, statement: &Statement) -> Self {
        let planned = statement.planned.as_ref();
        Self {
            name: name.to_owned(),
            sql: statement.sql.clone(),
            parameter_types: statement.parameter_types.clone(),
            outputs: planned.map(|planned| planned.outputs.clone()),
            columns: planned.and_then(|planned| Some(planned.columns.as_ref()?.to_vec())),
            prepared_at: statement.prepared_at,
            is_from_sql: statement.is_from_sql,
            executions: statement.executions.get(),
        }
    }

    fn unpack(self, session: &Session) -> Result<Statement> {
        let Self { name, sql, parameter_types, outputs, columns, prepared_at, is_from_sql, executions } = self;
        let node = if is_from_sql { prepared_in(&sql, &name).map(Some) } else { session.parse_one(&sql).ok() };
        let node = node.ok_or_else(|| stranded(&format!("Statement \"{name}\" cannot be prepared again.")))?;
        let planned = node.clone().zip(outputs).map(|(node, outputs)| {
            let mut prepared = Prepared::lazy(node);
            prepared.parameter_types.clone_from(&parameter_types);
            Planned { prepared: Rc::new(prepared), outputs, columns: columns.map(Rc::from) }
        });
        let (executions, tracking) = (Cell::new(executions), Tracking::default());
        Ok(Statement { sql, node, planned, parameter_types, prepared_at, is_from_sql, executions, tracking })
    }
}

/// The text of a `PREPARE` is that of its whole request, which must have only one of that name.
fn prepared_in(sql: &str, name: &str) -> Option<Rc<NodeEnum>> {
    let statements = own_statements::parse(sql).ok()?;
    let mut queries = statements.iter().filter_map(|statement| match &statement.node {
        NodeEnum::PrepareStmt(prepare) if prepare.name == name => prepare.query.get(),
        _ => None,
    });
    queries.next().filter(|_| queries.next().is_none()).cloned().map(Rc::new)
}

fn stranded(reason: &str) -> Error {
    err!(ADMIN_SHUTDOWN, "terminating connection because the database is moving to another node").detail(reason)
}
