//! Vectors, texts, shapes and graphs. The scripts in `tests/sql/search` compare their functions with PostgreSQL's.

mod graph;
mod indexes;
mod users;

use postgres::Client;

use crate::harness::Tarn;

fn start() -> (Tarn, Client) {
    let tarn = Tarn::start();
    let mut client = tarn.connect();
    run(&mut client, "CREATE EXTENSION vector; CREATE EXTENSION postgis; CREATE EXTENSION pg_trgm");
    (tarn, client)
}

#[track_caller]
fn run(client: &mut Client, sql: &str) {
    client.batch_execute(sql).unwrap_or_else(|error| panic!("{sql}: {error:?}"));
}
