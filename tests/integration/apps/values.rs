//! Key-value.

use serde_json::json;

use super::*;
use crate::web::Reply;

#[test]
fn concurrent_swaps_lose_nothing_and_versions_rise_across_deletes() {
    let (_tarn, mut client, web) = start();
    web.ok("PUT /v1/kv/b", Value::Null);
    web.ok("PUT /v1/kv/b/n", 0.into());
    let increment = || {
        let read = web.call("GET /v1/kv/b/n", Value::Null);
        let swap = web.request("PUT /v1/kv/b/n").header("if-match", read.header("etag"));
        let outcome = Reply::to(swap.body((read.json().as_i64().unwrap() + 1).to_string())).outcome();
        assert!(["200", "412 precondition_failed"].contains(&&*outcome), "{outcome}");
        outcome == "200"
    };
    std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(|| (0..15).for_each(|_| while !increment() {})))));
    assert_eq!(web.get("/v1/kv/b/n"), 120);
    assert_eq!(ask(&mut client, "UPDATE kv.b SET value = '0' RETURNING version"), "122");
    assert_eq!(Reply::to(web.request("DELETE /v1/kv/b/n").header("if-match", "121")).status, 412);
    web.ok("DELETE /v1/kv/b/n", Value::Null);
    assert_eq!(web.ok("PUT /v1/kv/b/n", 0.into())["version"], 123);
}

#[test]
fn keys_hold_any_characters_and_values_expire() {
    let (_tarn, mut client, web) = start();
    let stranger = new_role(&mut client, &web, "stranger");
    let bucket = "/v1/kv/A%22b";
    web.ok(&format!("PUT {bucket}"), Value::Null);
    let keys = ["..", "a\0", "a\u{1}", "a%_ '?#/é", "b", &"z".repeat(1024)];
    let route = |key: &str| {
        format!("{bucket}/-?key={}", url::form_urlencoded::byte_serialize(key.as_bytes()).collect::<String>())
    };
    for key in keys {
        web.ok(&format!("PUT {}", route(key)), key.into());
        assert_eq!(web.get(&route(key)), key);
    }
    let page = web.get(&format!("{bucket}?prefix=a&limit=2&values=true"));
    assert_eq!(
        [&page["items"][0]["key"], &page["next"], &page["items"][0]["value"]],
        [keys[1], keys[2], "ImFcdTAwMDAi"]
    );
    assert_eq!(web.get(&format!("{bucket}?prefix=a&after=a%01"))["items"].as_array().unwrap().len(), 1);
    let put =
        |path: &str, length: usize| Reply::to(web.request(&format!("PUT {path}")).body(vec![0; length])).outcome();
    assert_eq!([put(&route("big"), 1 << 20), put(&route("big"), (1 << 20) + 1)], ["200", "413 too_large"]);
    assert_eq!([put(&route(&"z".repeat(1025)), 1), put("/v1/kv/none/k", 1)], ["400 invalid_request", "404 42P01"]);
    assert_eq!(outcome(&stranger, &format!("GET {bucket}/b")), "403 42501");

    web.ok(&format!("PUT {bucket}/brief?ttl=1"), json!(1));
    wait_until("the value to expire", || {
        (outcome(&web, &format!("GET {bucket}/brief")) == "404 not_found").then_some(())
    });
    web.ok(&format!("PUT {bucket}/later?ttl=600"), json!(1));
    assert_eq!(ask(&mut client, r#"SELECT key FROM kv."A""b" WHERE expires IS NOT NULL"#), "later");
}
