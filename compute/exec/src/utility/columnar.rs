//! A table's access method, and the options `time_key` and `retention` of a columnar table.
//!
//! The storage node relies on one storage id being columnar or not, and clustered in one way, for as long as it lives.
//! So a change of either moves the rows to new storage. The period is chosen along with the time key and then kept,
//! which lets the retention change freely.

use tarn_format::Clustering;
use tarn_sql::catalog::*;
use tarn_types::datetime::{DAY, HOUR};
use tarn_types::{Error, Interval, Oid, Result, TypeCatalog, oid};

use super::ddl::Ddl;
use super::options;
use crate::expiry::{self, RETENTION};
use crate::session::Severity;
use crate::system;

pub const TIME_KEY: &str = "time_key";

/// Each divides the next. A table has the longest of which its retention holds `LEAST_PERIODS`.
const PERIODS_US: [i64; 4] = [HOUR, 6 * HOUR, DAY, 7 * DAY];
const LEAST_PERIODS: i128 = 10;

fn method_named(name: &str) -> Result<TableMethod> {
    match system::TABLE_METHODS.iter().find(|known| known.2 == name) {
        Some(known) => Ok(known.0),
        None if system::INDEX_METHODS.iter().any(|known| known.0.name() == name) => {
            bail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "access method \"{name}\" is not of type TABLE")
        }
        None => bail!(UNDEFINED_OBJECT, "access method \"{name}\" does not exist"),
    }
}

fn period_for(retention: Option<Interval>) -> i64 {
    let fits = |period: &i64| retention.is_none_or(|kept| kept.span_micros() >= LEAST_PERIODS * i128::from(*period));
    PERIODS_US.into_iter().rfind(fits).unwrap_or(PERIODS_US[0])
}

/// For a table whose columns have just been dropped.
pub fn require_time_key_kept(before: &Relation, after: &Relation) -> Result<()> {
    let Some(key) = after.clustering.filter(|key| after.column(key.column).dropped) else { return Ok(()) };
    let (column, table) = (&before.column(key.column).name, &before.name);
    Err(err!(
        DEPENDENT_OBJECTS_STILL_EXIST,
        "cannot drop column \"{column}\" because it is the time key of \"{table}\""
    )
    .hint("Use ALTER TABLE ... RESET (time_key, retention) first."))
}

impl Ddl<'_> {
    /// The method for a table, given the name that was written, which may be empty.
    pub fn table_method(&self, table: &Relation, written: &str, is_partitioned: bool) -> Result<Option<TableMethod>> {
        let method = match written {
            "" if is_partitioned || table.is_temporary() => return Ok(None),
            "" => method_named(&self.session.setting("default_table_access_method").unwrap_or_default())?,
            name => method_named(name)?,
        };
        if method == TableMethod::Columnar && table.is_temporary() {
            return Err(Error::unsupported("a temporary columnar table"));
        }
        Ok(Some(method))
    }

    /// Checks the options against the table's method and columns, and sets its clustering by them.
    pub fn choose_clustering(&self, table: &mut Relation) -> Result<()> {
        let retention = table.option(RETENTION).map(expiry::parse_retention).transpose()?;
        if let Some(option) = [TIME_KEY, RETENTION].into_iter().find(|option| table.option(option).is_some())
            && !table.is_columnar()
        {
            return Err(err!(INVALID_PARAMETER_VALUE, "option \"{option}\" is only for columnar tables")
                .hint("Make the table columnar, or do without time_key and retention."));
        }
        let Some(name) = table.option(TIME_KEY) else {
            table.clustering = None;
            return match retention {
                Some(_) => Err(err!(INVALID_PARAMETER_VALUE, "option \"retention\" needs option \"time_key\"")),
                None => Ok(()),
            };
        };
        if retention.is_some() && table.kind == RelationKind::MaterializedView {
            return Err(Error::unsupported("retention for a materialized view"));
        }
        let column = table.column_named(name);
        let column =
            column.ok_or_else(|| err!(UNDEFINED_COLUMN, "column \"{name}\" named in time_key does not exist"))?;
        let shortest_us = match self.base_oid(column.ty.oid) {
            oid::DATE => DAY,
            oid::TIMESTAMP | oid::TIMESTAMPTZ => PERIODS_US[0],
            other => {
                let ty = self.type_name(other);
                bail!(DATATYPE_MISMATCH, "time key \"{name}\" must be a date or a timestamp, and is of type {ty}")
            }
        };
        let kept = table.clustering.filter(|key| key.column == column.attribute);
        let period_us = kept.map_or_else(|| period_for(retention), |key| key.period_us).max(shortest_us);
        table.clustering = Some(Clustering { column: column.attribute, period_us });
        Ok(())
    }

    /// Ends an `ALTER TABLE` that found the table as `original`, so that all its commands share one rewrite.
    pub fn settle_storage(&mut self, original: &Relation) -> Result<()> {
        let Some(current) = self.catalog.find_relation(original.oid).cloned() else { return Ok(()) };
        let mut table = Relation::clone(&current);
        self.choose_clustering(&mut table)?;
        if table.clustering != current.clustering {
            self.edit(table.oid, |current| current.clustering = table.clustering)?;
        }
        if table.option(RETENTION) != original.option(RETENTION) {
            self.require_expirable(table.oid)?;
            self.note_long_period(&table);
        }
        let shape = |table: &Relation| (table.is_columnar(), table.clustering);
        if table.storage == original.storage && shape(&table) != shape(original) {
            self.rewrite(&table, &|_, _| Ok(()))?;
        }
        Ok(())
    }

    fn note_long_period(&self, table: &Relation) {
        let Some((key, retention)) = expiry::policy(table) else { return };
        if key.period_us > period_for(Some(retention)).max(DAY) {
            let (name, days) = (&table.name, key.period_us / DAY);
            let notice = err!(SUCCESSFUL_COMPLETION, "rows of \"{name}\" will expire {days} days at a time")
                .hint("For shorter periods, reset time_key and retention and then set them together.");
            self.session.notice(Severity::Notice, notice);
        }
    }

    /// Expiry would leave the rows of a foreign key with nothing to refer to.
    pub fn require_expirable(&self, oid: Oid) -> Result<()> {
        let table = self.catalog.relation(oid)?;
        let parent =
            |table: &&std::sync::Arc<Relation>| self.catalog.find_relation(table.partition_of.as_ref()?.parent);
        let mut keys = std::iter::successors(Some(table), parent).flat_map(|t| self.catalog.foreign_keys_to(t.oid));
        match keys.next() {
            Some((child, ..)) => self.refuse_retention_under(table, child),
            None => Ok(()),
        }
    }

    /// Fails if a table that `child` refers to, or any partition of it, has retention.
    pub fn refuse_retention_under(&self, target: &std::sync::Arc<Relation>, child: &Relation) -> Result<()> {
        match self.catalog.family(target).into_iter().find(|member| member.option(RETENTION).is_some()) {
            Some(expiring) => {
                Err(err!(FEATURE_NOT_SUPPORTED, "a table with retention cannot be referenced by a foreign key")
                    .detail(format_args!("Table \"{}\" references \"{}\".", child.name, expiring.name)))
            }
            None => Ok(()),
        }
    }

    /// Follows a renamed column.
    pub fn rename_time_key(&mut self, table: Oid, old: &str, new: &str) -> Result<()> {
        for member in self.members(table, true)? {
            if self.relation(member)?.option(TIME_KEY) == Some(old) {
                self.edit(member, |table| options::assign(&mut table.options, TIME_KEY, Some(new.to_owned())))?;
            }
        }
        Ok(())
    }
}
