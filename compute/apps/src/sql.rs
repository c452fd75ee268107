//! Short sessions, in which synchronous code runs statements and reads their rows.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use tarn_exec::Context;
use tarn_exec::session::{
    Binding, Client, CopyDirection, Login, ResultColumn, RowLayout, Session, Severity, WireFormat,
};
use tarn_format::{DatabaseId, Lsn, StorageId, TenantId};
use tarn_platform::control::FIRST_ROLE_OID;
use tarn_platform::memory::Reservation;
use tarn_server::{Caller, Statement};
use tarn_sql::catalog::Relation;
use tarn_txn::Notification;
use tarn_types::{Env, Error, Oid, Result, Value, push_array_element, quote_identifier, write_json};

use crate::Shared;

const MAX_RESULT_BYTES: usize = 64 << 20;

/// A role in a database.
#[derive(Clone)]
pub(crate) struct Identity {
    pub login: Login,
    /// Absent for work in the background.
    pub caller: Option<Caller>,
}

impl Identity {
    pub fn in_background(tenant: TenantId, database: &str, role: Oid) -> Self {
        let settings = vec![("application_name".to_owned(), "tarn background".to_owned())];
        let (database, cancel_key) = (database.to_owned(), rand::random::<[u8; 16]>().to_vec());
        let login = Login { tenant, role, actor: None, database, settings, addresses: None, cancel_key };
        Self { login, caller: None }
    }

    /// The tenant's superuser, who must not find a database owner's functions on its path.
    pub fn keeper(tenant: TenantId, database: &str) -> Self {
        let mut keeper = Self::in_background(tenant, database, FIRST_ROLE_OID);
        let settings =
            [("search_path", "pg_catalog, pg_temp"), ("role", "none"), ("default_transaction_read_only", "off")];
        keeper.login.settings.extend(settings.map(|(name, value)| (name.to_owned(), value.to_owned())));
        keeper
    }
}

impl Shared {
    /// Runs `work` in one transaction, which commits if it succeeds.
    pub(crate) async fn transact<T: Send + 'static>(
        &self,
        who: &Identity,
        work: impl FnOnce(&Sql) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.visit(who, |sql| {
            sql.script("BEGIN ISOLATION LEVEL READ COMMITTED")?;
            work(sql).and_then(|outcome| sql.script("COMMIT").map(|()| outcome))
        })
        .await
    }

    /// `work` begins and ends its own transactions.
    pub(crate) async fn visit<T: Send + 'static>(
        &self,
        who: &Identity,
        work: impl FnOnce(&Sql) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        who.caller.iter().try_for_each(|caller| self.server.check_still_valid(caller))?;
        self.server.in_session(who.login.clone(), |session, rows| work(&Sql { session, rows })).await
    }

    /// Returns once a commit after the watch's may have changed its tables.
    pub(crate) async fn wait_for_change(&self, watch: &mut Watch) -> Result<()> {
        let environment = self.server.node().environment();
        while !environment.next_commits(watch.stream, &mut watch.commit).await?.any_of(&watch.storages) {}
        Ok(())
    }
}

/// Some tables, as they were after some commit.
#[derive(Clone)]
pub(crate) struct Watch {
    pub stream: DatabaseId,
    pub commit: Lsn,
    pub storages: Vec<StorageId>,
}

/// Whether trying again later may help.
pub(crate) fn is_passing(error: &Error) -> bool {
    matches!(&error.state.as_str()[..2], "08" | "40" | "53" | "57" | "58") || error.state.as_str() == "55P03"
}

pub(crate) enum Parameter {
    Null,
    Text(String),
    Bytes(Vec<u8>),
}

macro_rules! as_text {
    ($($ty:ty),*) => {$(
        impl From<$ty> for Parameter {
            fn from(value: $ty) -> Self {
                Self::Text(value.to_string())
            }
        }
    )*};
}

as_text!(&str, &String, String, bool, i64, u32, u64, usize);

impl From<Vec<u8>> for Parameter {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Bytes(bytes)
    }
}

impl<T: Into<Self>> From<Option<T>> for Parameter {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

macro_rules! parameters {
    ($($value:expr),* $(,)?) => { &[$($crate::sql::Parameter::from($value)),*] };
}
pub(crate) use parameters;

pub(crate) struct Sql<'a> {
    pub session: &'a Session,
    rows: &'a Collector,
}

pub(crate) struct Table {
    pub columns: Vec<ResultColumn>,
    pub rows: Vec<Vec<Value>>,
}

impl Sql<'_> {
    /// Any number of statements, whose rows are thrown away.
    pub fn script(&self, text: &str) -> Result<()> {
        self.rows.is_wanted.set(false);
        self.session.simple_query(text).inspect_err(|_| self.session.abort())?;
        self.session.become_idle();
        Ok(())
    }

    /// The last command's tag and count of rows, as psql shows them.
    pub fn last_command(&self) -> String {
        self.rows.completion.borrow().clone()
    }

    pub fn query(&self, text: &str, parameters: &[Parameter]) -> Result<Table> {
        let encode = |parameter| match parameter {
            &Parameter::Null => (WireFormat::Text, None),
            Parameter::Text(text) => (WireFormat::Text, Some(text.as_bytes())),
            Parameter::Bytes(bytes) => (WireFormat::Binary, Some(&bytes[..])),
        };
        let (formats, parameters): (Vec<_>, Vec<_>) = parameters.iter().map(encode).unzip();
        let binding = Binding {
            portal: "",
            statement: "",
            parameter_formats: &formats,
            parameters: &parameters,
            result_formats: &[],
        };
        let run = || {
            let mut columns = Vec::new();
            self.session.parse("", text, &[])?;
            self.session.bind(&binding)?;
            self.session.describe_portal("", |rows| columns.extend(rows.iter().flat_map(|it| it.0).cloned()))?;
            self.fetch(columns)
        };
        // The caller has not seen this text.
        run().map_err(|mut error| {
            error.position = None;
            error
        })
    }

    /// A statement that a client has written.
    pub fn run(&self, statement: &Statement) -> Result<Table> {
        self.fetch(statement.bind(self.session)?)
    }

    fn fetch(&self, columns: Vec<ResultColumn>) -> Result<Table> {
        self.rows.is_wanted.set(true);
        let outcome = self.session.execute("", None);
        self.session.close_portal("");
        let (rows, _memory) = (self.rows.rows.take(), self.rows.memory.take());
        outcome.map(|_| Table { columns, rows })
    }

    pub fn rows(&self, text: &str, parameters: &[Parameter]) -> Result<Vec<Vec<Value>>> {
        Ok(self.query(text, parameters)?.rows)
    }

    pub fn row(&self, text: &str, parameters: &[Parameter]) -> Result<Option<Vec<Value>>> {
        Ok(self.rows(text, parameters)?.into_iter().next())
    }

    /// The first value of the first row, or NULL.
    pub fn value(&self, text: &str, parameters: &[Parameter]) -> Result<Value> {
        Ok(self.row(text, parameters)?.and_then(|row| row.into_iter().next()).unwrap_or_default())
    }

    /// Each row as a JSON object.
    pub fn objects(&self, text: &str, parameters: &[Parameter]) -> Result<Vec<String>> {
        let (Table { columns, rows }, cx) = (self.query(text, parameters)?, self.context()?);
        rows.iter().map(|row| object(&cx, columns.iter().zip(row))).collect()
    }

    pub fn context(&self) -> Result<Context<'_>> {
        Ok(Context::new(self.session)?.with_default_formats())
    }

    pub fn has_extension(&self, name: &str) -> Result<bool> {
        Ok(self.context()?.catalog.extension(name).is_some())
    }

    /// Tarn's own, which the first use installs.
    pub fn install_extension(&self) -> Result<()> {
        if self.has_extension("tarn")? { Ok(()) } else { self.script("CREATE EXTENSION IF NOT EXISTS tarn") }
    }

    /// A name that no relation on the search path has is split at its first dot.
    pub fn relation(&self, name: &str) -> Result<Arc<Relation>> {
        let qualified = name
            .split_once('.')
            .map(|(schema, name)| format!("{}.{}", quote_identifier(schema), quote_identifier(name)));
        let lookup = "SELECT coalesce(pg_catalog.to_regclass($1), pg_catalog.to_regclass($2))";
        let oid = self.value(lookup, parameters![&*quote_identifier(name), qualified])?;
        let found = oid.non_null().map(|oid| self.context().map(|cx| cx.catalog.find_relation(oid.as_oid()).cloned()));
        found.transpose()?.flatten().ok_or_else(|| missing(format_args!("table \"{name}\"")))
    }

    pub fn name_of(&self, relation: &Relation) -> Result<String> {
        let cx = self.context()?;
        Ok(format!(
            "{}.{}",
            quote_identifier(cx.catalog.schema_name(relation.schema)),
            quote_identifier(&relation.name)
        ))
    }

    /// Gives the result of `read` with a watch on what the transaction has used.
    pub fn watching<T>(&self, read: impl FnOnce() -> Result<T>) -> Result<(T, Watch)> {
        let (stream, commit) = self.session.last_commit();
        let outcome = read()?;
        Ok((outcome, Watch { stream, commit, storages: self.session.storages_used()? }))
    }
}

pub(crate) fn missing(what: impl std::fmt::Display) -> Error {
    err!(UNDEFINED_OBJECT, "{what} does not exist")
}

pub(crate) fn object<'a>(env: &dyn Env, fields: impl Iterator<Item = (&'a ResultColumn, &'a Value)>) -> Result<String> {
    let mut text = String::from("{");
    for (column, value) in fields {
        text.extend([if text.len() > 1 { "," } else { "" }, &serde_json::Value::from(&*column.name).to_string(), ":"]);
        write_json(value, column.ty.oid, env, &mut text)?;
    }
    Ok(text + "}")
}

/// An SQL array of texts.
pub(crate) fn array(items: impl IntoIterator<Item: AsRef<str>>) -> String {
    let mut text = String::from("{");
    for item in items {
        text.push_str(if text.len() > 1 { "," } else { "" });
        push_array_element(item.as_ref(), &mut text);
    }
    text + "}"
}

#[derive(Default)]
struct Collector {
    is_wanted: Cell<bool>,
    rows: RefCell<Vec<Vec<Value>>>,
    /// With the size of the rows, which a tenant without a quota does not reserve.
    memory: RefCell<(Reservation, usize)>,
    completion: RefCell<String>,
}

impl Client for Collector {
    fn columns(&self, _: &[ResultColumn], _: &RowLayout) {}

    fn row(&self, values: &[Value], _: &RowLayout, _: &dyn Env) -> Result<()> {
        if !self.is_wanted.get() {
            return Ok(());
        }
        let (memory, total_bytes) = &mut *self.memory.borrow_mut();
        let bytes =
            size_of::<Vec<Value>>() + values.iter().map(|it| size_of::<Value>() + it.heap_bytes()).sum::<usize>();
        *total_bytes += bytes;
        if *total_bytes > MAX_RESULT_BYTES {
            bail!(PROGRAM_LIMIT_EXCEEDED, "the result is larger than {} MiB", MAX_RESULT_BYTES >> 20);
        }
        memory.grow(bytes).map_err(tarn_txn::Error::from)?;
        self.rows.borrow_mut().push(values.to_vec());
        Ok(())
    }

    fn complete(&self, tag: &str, rows: Option<u64>) {
        let oid = if tag == "INSERT" { " 0" } else { "" };
        self.completion.replace(rows.map_or_else(|| tag.to_owned(), |rows| format!("{tag}{oid} {rows}")));
    }

    fn empty_query(&self) {}

    fn notice(&self, _: Severity, _: &Error) {}

    fn parameter_status(&self, _: &str, _: &str) {}

    fn notification(&self, _: &Notification) {}

    fn start_copy(&self, _: CopyDirection, _: bool, _: usize) -> Result<()> {
        bail!(FEATURE_NOT_SUPPORTED, "COPY needs a client")
    }

    fn read_copy_data(&self, _: &mut Vec<u8>) -> Result<bool> {
        unreachable!("no COPY starts")
    }

    fn write_copy_data(&self, _: &[u8]) -> Result<()> {
        unreachable!("no COPY starts")
    }

    fn end_copy_out(&self) {}
}
