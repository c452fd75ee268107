//! Events and data APIs, and moving in.

mod background;
mod blobs;
mod collections;
mod incremental;
mod live;
mod manual;
mod peers;
mod shadow;
mod streams;
mod values;

use postgres::Client;
use serde_json::Value;

use crate::harness::{PASSWORD, Tarn, ask, wait_until};
use crate::web::Web;
pub use peers::{Lines, Receiver, Socket};

fn start() -> (Tarn, Client, Web) {
    reach(Tarn::start())
}

fn reach(tarn: Tarn) -> (Tarn, Client, Web) {
    let (client, web) = (tarn.connect(), Web::anonymous(&tarn).with_password("postgres", PASSWORD));
    (tarn, client, web)
}

#[track_caller]
fn run(client: &mut Client, sql: &str) {
    client.batch_execute(sql).unwrap_or_else(|error| panic!("{sql}: {error:?}"));
}

/// A role that may log in, and no more.
fn new_role(client: &mut Client, web: &Web, name: &str) -> Web {
    run(client, &format!("CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}'"));
    web.with_password(name, PASSWORD)
}

fn wait_for(client: &mut Client, sql: &str, expected: &str) {
    wait_until(sql, || (ask(client, sql) == expected).then_some(()));
}

fn wait_for_sleep(tarn: &Tarn) {
    let state = || Web::operator(tarn).get("/v1/tenants/default/databases/postgres")["state"].take();
    wait_until("the database to sleep", || (state() == "suspended").then_some(()));
}

fn outcome(web: &Web, route: &str) -> String {
    web.call(route, Value::Null).outcome()
}
