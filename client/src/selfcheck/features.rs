//! One small use of each feature, with its outcome checked.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::{SinkExt, StreamExt};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::Role;

use crate::api::Api;

const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(100);

type Check = fn(&Trial) -> Result<()>;

/// Each with its exit code.
pub const FEATURES: [(&str, u8, Check); 13] = [
    ("sql", 20, sql),
    ("bucket", 21, bucket),
    ("branches", 22, branches),
    ("search", 23, search),
    ("incremental views", 24, incremental_views),
    ("streams", 30, streams),
    ("live queries", 31, live_queries),
    ("webhooks", 32, webhooks),
    ("topics", 33, topics),
    ("jobs", 34, jobs),
    ("collections", 40, collections),
    ("key-value", 41, key_value),
    ("blobs", 42, blobs),
];

pub struct Trial<'a> {
    pub manager: &'a Api,
    /// Its key opens only the trial's database.
    pub api: &'a Api,
    pub database: &'a str,
}

impl Trial<'_> {
    fn request(&self, method: Method, path: &str) -> Result<RequestBuilder> {
        Ok(self.api.request(method, self.api.route(&["query"])?.join(path)?))
    }

    fn in_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.api.runtime.block_on(async { tokio::time::timeout(PATIENCE, work).await }).context("it took too long")?
    }

    fn bytes(&self, request: RequestBuilder) -> Result<Vec<u8>> {
        self.in_time(async { Ok(self.api.submit(request).await?.bytes().await?.into()) })
    }

    fn call(&self, method: Method, path: &str, body: Value) -> Result<Value> {
        let reply = self.bytes(self.request(method, path)?.body(body.to_string()))?;
        Ok(serde_json::from_slice(&reply).unwrap_or_default())
    }

    /// The first value of the last statement.
    fn sql(&self, statements: &[&str]) -> Result<Value> {
        let batch: Value = statements.iter().map(|sql| json!({ "sql": sql })).collect();
        let reply = self.call(Method::POST, "query", json!({ "statements": batch }))?;
        Ok(reply["results"][statements.len() - 1]["rows"][0][0].clone())
    }

    fn wait_for(&self, what: &str, condition: &str) -> Result<()> {
        let began = Instant::now();
        while self.sql(&[condition])? != true {
            ensure!(began.elapsed() < PATIENCE, "{what}");
            std::thread::sleep(POLL);
        }
        Ok(())
    }
}

fn expect(found: &Value, expected: impl Into<Value>) -> Result<()> {
    let expected = expected.into();
    ensure!(*found == expected, "the answer was {found}, and not {expected}");
    Ok(())
}

fn sql(trial: &Trial) -> Result<()> {
    trial.sql(&["CREATE TABLE item (id int PRIMARY KEY)", "INSERT INTO item SELECT generate_series(1, 100)"])?;
    ensure!(trial.sql(&["DELETE FROM item", "SELECT 1 / 0"]).is_err(), "a division by zero succeeded");
    expect(&trial.sql(&["SELECT sum(id) FROM item"])?, 5050)
}

/// After a checkpoint and a sleep, the rows come from Parquet in the bucket.
fn bucket(trial: &Trial) -> Result<()> {
    trial.sql(&["CREATE TABLE fact USING columnar AS SELECT generate_series(1, 1000) AS n"])?;
    trial.sql(&["CHECKPOINT"])?;
    trial.manager.post(trial.manager.tenant_route(&["databases", trial.database, "suspend"])?, &Value::Null)?;
    expect(&trial.sql(&["SET LOCAL tarn.executor = columnar", "SELECT sum(n) FROM fact"])?, 500_500)
}

fn branches(Trial { manager, database, .. }: &Trial) -> Result<()> {
    let name = format!("{database}_branch");
    manager.post(manager.tenant_route(&["databases"])?, &json!({ "name": name, "parent": database }))?;
    let route = manager.tenant_route(&["databases", &name])?;
    let branch = manager.get(route.clone());
    manager.delete(route)?;
    expect(&branch?["parent"], *database)
}

fn search(trial: &Trial) -> Result<()> {
    trial.sql(&[
        "CREATE EXTENSION vector",
        "CREATE TABLE page AS SELECT n, ARRAY[n, 0]::vector(2) AS place, to_tsvector('simple', 'w' || n % 2) AS words \
         FROM generate_series(1, 100) n",
        "CREATE INDEX ON page USING hnsw (place vector_l2_ops)",
        "CREATE INDEX ON page USING gin (words)",
    ])?;
    let nearest = "SELECT n FROM page WHERE words @@ 'w1' ORDER BY place <-> '[41.9, 0]' LIMIT 1";
    expect(&trial.sql(&["SET LOCAL enable_seqscan = off", nearest])?, 41)
}

fn incremental_views(trial: &Trial) -> Result<()> {
    trial.sql(&[
        "CREATE TABLE sale (amount int)",
        "CREATE MATERIALIZED VIEW total WITH (incremental) AS SELECT sum(amount) FROM sale",
    ])?;
    trial.sql(&["INSERT INTO sale VALUES (3), (4)"])?;
    expect(&trial.sql(&["TABLE total"])?, 7)
}

fn streams(trial: &Trial) -> Result<()> {
    trial.sql(&["CREATE TABLE streamed (id int)"])?;
    trial.call(Method::PUT, "streams/streamed/consumers/selfcheck", json!({}))?;
    trial.sql(&["INSERT INTO streamed VALUES (7)"])?;
    trial.in_time(async {
        let mut response = trial.api.submit(trial.request(Method::GET, "streams/streamed?consumer=selfcheck")?).await?;
        let mut lines = String::new();
        while !lines.contains(r#""new":{"id":7}"#) {
            let chunk = response.chunk().await?.with_context(|| format!("the stream ended with {lines}"))?;
            lines += &String::from_utf8_lossy(&chunk);
        }
        Ok(())
    })
}

fn live_queries(trial: &Trial) -> Result<()> {
    trial.sql(&["CREATE TABLE watched (id int PRIMARY KEY)"])?;
    let request = trial.request(Method::GET, "live")?.header("connection", "upgrade").header("upgrade", "websocket");
    let request = request.header("sec-websocket-version", "13").header("sec-websocket-key", generate_key());
    let mut socket = trial.in_time(async {
        let mut socket =
            WebSocketStream::from_raw_socket(trial.api.submit(request).await?.upgrade().await?, Role::Client, None)
                .await;
        socket.send(json!({ "sql": "TABLE watched" }).to_string().into()).await?;
        Ok(socket)
    })?;
    let mut next = || {
        trial.in_time(async { Ok(serde_json::from_slice(&socket.next().await.context("it closed")??.into_data())?) })
    };
    expect(&next()?, json!({ "rows": [] }))?;
    trial.sql(&["INSERT INTO watched VALUES (7)"])?;
    expect(&next()?, json!({ "put": [{ "id": 7 }], "deleted": [] }))
}

/// It has no receiver, so its URL has a port that cannot be. The attempt must end as a dead letter.
fn webhooks(trial: &Trial) -> Result<()> {
    trial.sql(&["CREATE TABLE hooked (id int)"])?;
    let webhook =
        json!({ "name": "selfcheck", "table": "hooked", "url": "http://localhost:65536/", "max_attempts": 1 });
    trial.call(Method::POST, "webhooks", webhook)?;
    trial.sql(&["INSERT INTO hooked VALUES (7)"])?;
    trial.wait_for("no delivery was attempted", "SELECT EXISTS (TABLE tarn.dead_letter)")
}

fn topics(trial: &Trial) -> Result<()> {
    trial.call(Method::PUT, "topics/selfcheck", json!({}))?;
    trial.call(Method::PUT, "topics/selfcheck/groups/all", json!({}))?;
    let ids = trial.call(Method::POST, "topics/selfcheck/messages", json!({ "messages": [7] }))?;
    expect(&trial.call(Method::POST, "topics/selfcheck/groups/all/receive", json!({}))?["messages"][0]["payload"], 7)?;
    expect(&trial.call(Method::POST, "topics/selfcheck/groups/all/acknowledge", ids)?["acknowledged"], 1)
}

fn jobs(trial: &Trial) -> Result<()> {
    trial.sql(&["CREATE EXTENSION pg_cron", "SELECT cron.schedule('selfcheck', '1 second', 'SELECT 1')"])?;
    trial.wait_for(
        "the job did not run",
        "SELECT EXISTS (SELECT FROM cron.job_run_details WHERE status = 'succeeded')",
    )?;
    trial.sql(&["SELECT cron.unschedule('selfcheck')"]).map(drop)
}

fn collections(trial: &Trial) -> Result<()> {
    trial.call(
        Method::POST,
        "collections/_meta",
        json!({ "collections": { "notes": { "fields": { "title": { "embed": true } } } } }),
    )?;
    let created = trial.call(Method::POST, "collections/notes", json!({ "title": "A mountain lake" }))?;
    let began = Instant::now();
    while trial.call(Method::GET, "collections/notes?search=lake", Value::Null)?["items"][0] != created {
        ensure!(began.elapsed() < PATIENCE, "a search does not find the record");
        std::thread::sleep(POLL);
    }
    Ok(())
}

fn key_value(trial: &Trial) -> Result<()> {
    trial.call(Method::PUT, "kv/selfcheck", Value::Null)?;
    let version = trial.call(Method::PUT, "kv/selfcheck/count", 1.into())?["version"].to_string();
    let swap = |value: &'static str| {
        trial.bytes(trial.request(Method::PUT, "kv/selfcheck/count")?.header("if-match", &version).body(value))
    };
    swap("2")?;
    ensure!(swap("3").is_err(), "a swap of an old version succeeded");
    expect(&trial.call(Method::GET, "kv/selfcheck/count", Value::Null)?, 2)
}

fn blobs(trial: &Trial) -> Result<()> {
    trial.call(Method::PUT, "blobs/selfcheck", Value::Null)?;
    let content: Vec<u8> = (0..=u8::MAX).cycle().take(100_000).collect();
    trial.bytes(trial.request(Method::PUT, "blobs/selfcheck/sample")?.body(content.clone()))?;
    let part = trial.bytes(trial.request(Method::GET, "blobs/selfcheck/sample")?.header("range", "bytes=1000-"))?;
    ensure!(part == content[1000..], "the blob came back changed");
    Ok(())
}
