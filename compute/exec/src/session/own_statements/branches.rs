//! The grammar of the statements about branches and the past, and `SHOW BRANCHES`.

use tarn_types::datetime::{self, Interval};
use tarn_types::{ArcStr, Result, Type, Value, oid};

use super::{OwnStatement, Words};
use crate::session::Session;
use crate::utility::BranchCommand;

pub(super) fn parse(words: &mut Words) -> Result<Option<Box<dyn OwnStatement>>> {
    let command = if words.take(&["create", "branch"]) {
        let name = words.name()?;
        words.expect(&["from"])?;
        let parent = words.name()?;
        BranchCommand::Create { name, parent, as_of: words.take(&["as", "of"]).then(|| words.constant()).transpose()? }
    } else if words.take(&["restore", "database"]) {
        let name = words.name()?;
        words.expect(&["to"])?;
        BranchCommand::Restore { name, to: words.constant()? }
    } else if words.take(&["reset", "branch"]) && !words.is_at_end() {
        BranchCommand::Reset { name: words.name()? }
    } else if words.take(&["undrop", "database"]) {
        BranchCommand::Undrop { name: words.name()? }
    } else if words.take(&["purge", "database"]) {
        BranchCommand::Purge { name: words.name()? }
    } else if words.take(&["show", "branches"]) && words.is_at_end() {
        return Ok(Some(Box::new(ShowBranches)));
    } else {
        return Ok(None);
    };
    Ok(Some(Box::new(command)))
}

impl OwnStatement for BranchCommand {
    fn tag(&self) -> &'static str {
        self.name()
    }

    fn run(&self, session: &Session) -> Result<Vec<Vec<Value>>> {
        self.execute(session).map(|()| Vec::new())
    }
}

struct ShowBranches;

impl OwnStatement for ShowBranches {
    fn tag(&self) -> &'static str {
        "SHOW"
    }

    fn columns(&self) -> Option<Vec<(ArcStr, Type)>> {
        let columns = [
            ("name", oid::TEXT),
            ("parent", oid::TEXT),
            ("restore_window", oid::INTERVAL),
            ("restorable_from", oid::TIMESTAMPTZ),
            ("dropped_at", oid::TIMESTAMPTZ),
        ];
        Some(columns.map(|(name, oid)| (name.into(), Type::of(oid))).into())
    }

    fn run(&self, session: &Session) -> Result<Vec<Vec<Value>>> {
        const DAY_SECONDS: u32 = 86_400;
        let (tenant, time) = (session.tenant(), |unix_us| Value::Timestamp(datetime::from_unix_micros(unix_us)));
        let rows = tenant.histories(session.node().clock().wall_us()).into_iter().map(|history| {
            let (database, seconds) = (history.database, history.database.restore_window_seconds);
            let parent = database.parent.and_then(|oid| tenant.databases.get(&oid));
            let (days, micros) = ((seconds / DAY_SECONDS) as i32, i64::from(seconds % DAY_SECONDS) * 1_000_000);
            vec![
                database.name.as_str().into(),
                parent.map_or(Value::Null, |parent| parent.name.as_str().into()),
                Interval { months: 0, days, micros }.into(),
                time(history.from_us),
                history.dropped_us.map_or(Value::Null, time),
            ]
        });
        Ok(rows.collect())
    }
}
