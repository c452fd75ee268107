//! What the scripts of `pg_cron` and `tarn` need beyond SQL.

use tarn_format::change::Position;
use tarn_platform::control::{BACKGROUND, Change, Setting};
use tarn_sql::expr::Call;
use tarn_types::{Result, Value, datetime};

use super::Hosts;
use crate::context::Context;
use crate::{access, cron};

pub fn declare(hosts: &mut Hosts) {
    let position = hosts.scalar("tarn_position() -> text", |cx, _, _| {
        let (stream, commit) = cx.session.last_commit();
        Ok(Position::after(stream, commit).to_string().into())
    });
    position.volatile();
    let next_run = hosts.scalar("tarn_next_run(schedule text) -> timestamptz", |cx, _, args| {
        let next_us = cron::next_run(args[0].as_str(), cx.session.node().clock().wall_us())?;
        Ok(Value::Timestamp(datetime::from_unix_micros(next_us)))
    });
    next_run.volatile();
    hosts.scalar("tarn_start_background() -> void", start_background).volatile();
}

/// It leaves a database paused that has been.
fn start_background(cx: &Context, _: &Call, _: &[Value]) -> Result<Value> {
    if !access::is_superuser(cx, cx.session.current_role()) || cx.session.is_read_only() {
        return Err(access::denied("function", "tarn_start_background"));
    }
    let database = cx.session.tenant().databases.get(&cx.session.database_oid()).cloned();
    if let Some(mut database) = database.filter(|database| database.runs_background().is_none()) {
        database.settings.push(Setting { in_database: None, name: BACKGROUND.to_owned(), value: "on".to_owned() });
        cx.session.change_tenant(Change::AlterDatabase(database))?;
    }
    Ok(Value::VOID)
}
