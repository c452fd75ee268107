//! Posts a table's changes to a webhook, one request at a time, signed as the Standard Webhooks specification says.
//!
//! The position is stored only after a request has been accepted or has become a dead letter, so a crash repeats at most
//! the last request.

use std::time::Duration;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use tarn_format::change::Position;
use tarn_types::{Oid, Result};

use super::feed::{Event, Feed, parse_position};
use crate::background::{Backoff, Site};
use crate::outbound::cause_of;
use crate::sql::{Sql, is_passing, missing, parameters};

const MAX_EVENTS: usize = 100;
const LONGEST_RETRY: Duration = Duration::from_secs(3600);
/// Past this many commits without a change for it, the position is stored all the same. Storing it is a commit too.
const IDLE_COMMITS: u64 = 1000;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Webhook {
    name: String,
    table: Oid,
    url: String,
    secret: String,
    role: String,
    max_attempts: i64,
    /// Each replay makes it another item of the agenda, whose task begins with the dead letters.
    replays: i64,
}

impl Webhook {
    pub fn all(sql: &Sql) -> Result<Vec<Self>> {
        let select =
            "SELECT name, url, secret, owner, source, max_attempts, replays FROM tarn.webhook WHERE NOT paused";
        let webhooks = sql.rows(select, &[])?.into_iter().map(|row| {
            let [name, url, secret, role] = [0, 1, 2, 3].map(|column| row[column].as_str().to_owned());
            Self {
                name,
                url,
                secret,
                role,
                table: row[4].as_oid(),
                max_attempts: row[5].as_int(),
                replays: row[6].as_int(),
            }
        });
        Ok(webhooks.collect())
    }

    /// A failure that will not pass pauses the webhook.
    pub async fn deliver(&self, site: &Site) -> Result<()> {
        self.replay(site).await?;
        loop {
            match self.follow(site).await {
                Ok(()) => {}
                Err(error) if is_passing(&error) => return Err(error),
                Err(error) => return self.note(site, error.message.clone(), true).await,
            }
        }
    }

    /// Returns when somebody has set another position.
    async fn follow(&self, site: &Site) -> Result<()> {
        let (name, table) = (self.name.clone(), self.table);
        let select = "SELECT position FROM tarn.webhook WHERE name = $1";
        let stored = site.as_keeper(|sql| sql.row(select, parameters![name])).await?;
        let mut stored = stored.ok_or_else(|| missing("the webhook"))?[0].as_str().to_owned();
        let mut reached = parse_position(&stored)?;
        let find = move |sql: &Sql| {
            let table = sql.context()?.catalog.find_relation(table).cloned();
            Ok((table.ok_or_else(|| missing("its table"))?, Some(reached)))
        };
        let mut feed = Feed::open(&site.shared, site.identity_of(&self.role)?, find).await?;
        loop {
            for events in feed.next().await?.chunks(MAX_EVENTS) {
                let (id, body) = (format!("{}-{}", events[0].position, events.len()), self.body(events));
                let failure = self.send_patiently(site, &id, &body).await?.map(|cause| [id, body, cause]);
                reached = events[events.len() - 1].position;
                if !self.advance(site, &mut stored, reached, events.len(), failure).await? {
                    return Ok(());
                }
            }
            let is_far =
                |now: &Position| now.stream != reached.stream || now.commit.0 > reached.commit.0 + IDLE_COMMITS;
            if let Some(now) = feed.position().filter(is_far) {
                reached = now;
                if !self.advance(site, &mut stored, reached, 0, None).await? {
                    return Ok(());
                }
            }
        }
    }

    fn body(&self, events: &[Event]) -> String {
        let events: Vec<_> = events.iter().map(|event| event.json.as_str()).collect();
        format!(r#"{{"webhook":{},"events":[{}]}}"#, serde_json::Value::from(&*self.name), events.join(","))
    }

    /// A failure is a message's id, its body and the cause. False if the position was not the one that this task stored.
    async fn advance(
        &self,
        site: &Site,
        stored: &mut String,
        to: Position,
        events: usize,
        failure: Option<[String; 3]>,
    ) -> Result<bool> {
        let (name, from) = (self.name.clone(), std::mem::replace(stored, to.to_string()));
        site.as_keeper(move |sql| {
            let (delivered, cause) = failure.as_ref().map_or((events, None), |[.., cause]| (0, Some(cause)));
            let update = "UPDATE tarn.webhook SET position = $3::text, delivered = delivered + $4, error = $5 \
                WHERE name = $1 AND position = $2 RETURNING true";
            let is_own = sql.value(update, parameters![&name, from, to.to_string(), delivered, cause])?.is_true();
            if let Some([id, body, cause]) = failure.filter(|_| is_own) {
                let insert = "INSERT INTO tarn.dead_letter (webhook, message_id, body, error) VALUES ($1, $2, $3, $4)";
                sql.rows(insert, parameters![name, id, body, cause])?;
            }
            Ok(is_own)
        })
        .await
    }

    async fn replay(&self, site: &Site) -> Result<()> {
        let select =
            "SELECT id, message_id, body FROM tarn.dead_letter WHERE webhook = $1 AND replaying ORDER BY id LIMIT 1";
        while let name = self.name.clone()
            && let Some(letter) = site.as_keeper(|sql| sql.row(select, parameters![name])).await?
        {
            let (id, outcome) = (letter[0].as_int(), self.send(site, letter[1].as_str(), letter[2].as_str()).await);
            let keep = "UPDATE tarn.dead_letter SET replaying = false, error = $2, failed = now() WHERE id = $1";
            let settling = site.as_keeper(move |sql| match outcome {
                Ok(()) => sql.rows("DELETE FROM tarn.dead_letter WHERE id = $1", parameters![id]),
                Err(cause) => sql.rows(keep, parameters![id, cause]),
            });
            settling.await?;
        }
        Ok(())
    }

    /// Gives the cause of the last failure, if every attempt fails.
    async fn send_patiently(&self, site: &Site, id: &str, body: &str) -> Result<Option<String>> {
        let mut retry = Backoff::default();
        for _ in 1..self.max_attempts {
            let Err(cause) = self.send(site, id, body).await else { return Ok(None) };
            self.note(site, cause, false).await?;
            retry.wait(LONGEST_RETRY).await;
        }
        Ok(self.send(site, id, body).await.err())
    }

    async fn note(&self, site: &Site, cause: String, pauses: bool) -> Result<()> {
        let (name, update) =
            (self.name.clone(), "UPDATE tarn.webhook SET error = $2, paused = paused OR $3 WHERE name = $1");
        site.as_keeper(move |sql| sql.rows(update, parameters![name, cause, pauses])).await.map(drop)
    }

    async fn send(&self, site: &Site, id: &str, body: &str) -> Result<(), String> {
        let secret = BASE64.decode(self.secret.trim_start_matches("whsec_")).map_err(|_| "the secret is not Base64")?;
        let seconds = (site.shared.server.node().clock().wall_us() / 1_000_000).to_string();
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &secret), [id, &seconds, body].join(".").as_bytes());
        let request = site.shared.outbound.post(&self.url)?.header("content-type", "application/json");
        let request = request.header("webhook-id", id).header("webhook-timestamp", seconds);
        let request = request.header("webhook-signature", format!("v1,{}", BASE64.encode(tag))).body(body.to_owned());
        let status = request.send().await.map_err(cause_of)?.status();
        if status.is_success() { Ok(()) } else { Err(format!("the receiver answered {status}")) }
    }
}
