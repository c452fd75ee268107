//! Runs a job at its times, and keeps its history. A time that passes while it runs or its node is down is skipped.

use std::time::Duration;

use tarn_exec::cron::next_run;
use tarn_exec::session::TransactionStatus;
use tarn_types::Result;

use crate::background::Site;
use crate::sql::{Sql, parameters};

const KEPT_RUNS: usize = 1000;
/// The clock may be set meanwhile.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
const INTERRUPT: &str = "UPDATE cron.job_run_details \
    SET status = 'failed', return_message = 'the run was interrupted', end_time = now() WHERE status = 'running'";

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Job {
    id: i64,
    schedule: String,
    command: String,
    role: String,
}

impl Job {
    pub fn all(sql: &Sql) -> Result<Vec<Self>> {
        sql.rows(&format!("{INTERRUPT} AND jobid NOT IN (SELECT jobid FROM cron.job WHERE active)"), &[])?;
        let rows = sql.rows("SELECT jobid, schedule, command, username FROM cron.job WHERE active", &[])?;
        let jobs = rows.iter().map(|row| {
            let [schedule, command, role] = [1, 2, 3].map(|column| row[column].as_str().to_owned());
            Self { id: row[0].as_int(), schedule, command, role }
        });
        Ok(jobs.collect())
    }

    pub async fn keep_schedule(&self, site: &Site) -> Result<()> {
        let (clock, id) = (site.shared.server.node().clock(), self.id);
        site.as_keeper(move |sql| sql.rows(&format!("{INTERRUPT} AND jobid = $1"), parameters![id])).await?;
        let mut due_us = clock.wall_us();
        loop {
            // An interval counts from the last start, and not from the last end.
            due_us = match next_run(&self.schedule, due_us)? {
                next_us if next_us > clock.wall_us() => next_us,
                _ => next_run(&self.schedule, clock.wall_us())?,
            };
            while let Ok(left_us @ 1..) = u64::try_from(due_us - clock.wall_us()) {
                tokio::time::sleep(Duration::from_micros(left_us).min(LONGEST_SLEEP)).await;
            }
            let _turn = site.running_jobs.acquire().await;
            self.run(site).await?;
        }
    }

    async fn run(&self, site: &Site) -> Result<()> {
        let (id, job) = (self.id, self.clone());
        // The job may have been changed a moment ago.
        let begin = "INSERT INTO cron.job_run_details (jobid, database, username, command, status, start_time) \
            SELECT jobid, current_database(), username, command, 'running', now() FROM cron.job \
            WHERE jobid = $1 AND command = $2 AND username = $3 AND active RETURNING runid";
        let run = site.as_keeper(move |sql| sql.value(begin, parameters![job.id, job.command, job.role])).await?;
        let Some(run) = run.non_null().map(|run| run.as_int()) else { return Ok(()) };
        let command = self.command.clone();
        let perform = move |sql: &Sql| {
            sql.script(&command)?;
            if sql.session.become_idle() != TransactionStatus::Idle {
                bail!(INVALID_TRANSACTION_STATE, "the job left a transaction open, so it was rolled back");
            }
            Ok((sql.session.pid(), sql.last_command()))
        };
        let outcome = async { site.shared.visit(&site.identity_of(&self.role)?, perform).await };
        let (status, pid, message) = match outcome.await {
            Ok((pid, tag)) => ("succeeded", Some(pid), tag),
            Err(error) => ("failed", None, format!("ERROR:  {}", error.message)),
        };
        site.as_keeper(move |sql| {
            let end = "UPDATE cron.job_run_details SET status = $2, job_pid = $3, return_message = $4, end_time = now() \
                WHERE runid = $1";
            sql.rows(end, parameters![run, status, pid, message])?;
            let prune = "DELETE FROM cron.job_run_details WHERE jobid = $1 AND runid <= \
                (SELECT runid FROM cron.job_run_details WHERE jobid = $1 ORDER BY runid DESC OFFSET $2 LIMIT 1)";
            sql.rows(prune, parameters![id, KEPT_RUNS]).map(drop)
        })
        .await
    }
}
