//! Collections, `tarn apply` and search by meaning.

use serde_json::json;

use super::*;
use crate::commands::command;

fn field(page: &Value, name: &str) -> Value {
    page["items"].as_array().unwrap().iter().map(|record| record[name].clone()).collect()
}

#[test]
fn any_table_is_paged_in_any_order_and_edited() {
    let (_tarn, mut client, web) = start();
    run(
        &mut client,
        r#"CREATE TABLE "T 1" (a text, b int, n int, "order" int[], PRIMARY KEY (a, b)); CREATE TABLE loose (n int)"#,
    );
    run(&mut client, r#"INSERT INTO "T 1" SELECT 'k' || b % 2, b, nullif(b % 4, 0) FROM generate_series(1, 23) b"#);
    let list = "/v1/collections/T%201";
    for (order, in_sql) in [("a", "a, b"), ("n", "n, a, b"), ("n.desc,b.desc", "n DESC, b DESC")] {
        let (mut found, mut after) = (Vec::new(), String::new());
        loop {
            let page = web.get(&format!("{list}?order={order}&limit=4&b=neq.5{after}"));
            found.extend(field(&page, "b").as_array().unwrap().iter().map(Value::to_string));
            let Some(next) = page["next"].as_str() else { break };
            after = format!("&after={next}");
        }
        assert_eq!(
            found.join(" "),
            ask(&mut client, &format!(r#"SELECT b FROM "T 1" WHERE b <> 5 ORDER BY {in_sql}"#))
        );
    }
    let created = web.ok(&format!("POST {list}"), json!({ "a": "x,'/", "b": 1, "order": [1] }));
    let record = format!("{list}/%5B%22x,'%2F%22,1%5D");
    assert_eq!(web.get(&record), created);
    assert_eq!(
        web.ok(&format!("PATCH {record}"), json!({ "n": 7 })),
        json!({ "a": "x,'/", "b": 1, "n": 7, "order": [1] })
    );
    assert_eq!(field(&web.get(&format!("{list}?where.order=is.not_null&n=in.(6,7)&a=ilike.X%25")), "n"), json!([7]));
    assert_eq!(web.call(&format!("POST {list}"), created).outcome(), "409 23505");
    web.ok(&format!("DELETE {record}"), Value::Null);
    for (path, refusal) in
        [(&*record, "404 42704"), ("/v1/collections/loose", "400 42809"), (&format!("{list}?z=eq.1"), "400 42703")]
    {
        assert_eq!(outcome(&web, &format!("GET {path}")), refusal);
    }
    assert_eq!(web.get("/v1/collections/_meta")["collections"][0]["key"], json!(["a", "b"]));
}

#[test]
fn a_declaration_converts_both_ways_and_drops_nothing_unasked() {
    let (tarn, _client, web) = start();
    let apply = |text: &str, flags: &str| {
        std::fs::write(tarn.scratch().join("collections.toml"), text).unwrap();
        let output =
            command(&tarn, flags, &[]).env("PGPASSWORD", PASSWORD).current_dir(tarn.scratch()).output().unwrap();
        (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    let strict = "[collections.notes.fields]\ndata = { required = true, unique = true, embed = true }\nn = { type = \"integer\" }\n";
    assert!(apply(strict, "apply --dry-run").0 && outcome(&web, "GET /v1/collections/notes") == "404 42704");
    assert!(apply(strict, "apply").0);
    assert_eq!(
        apply(&format!("\u{feff}{}", strict.replace('\n', "\r\n")), "apply"),
        (true, "Nothing to change.\n".to_owned())
    );
    let first = web.ok("POST /v1/collections/notes", json!({ "data": "one", "n": 9_007_199_254_740_993_i64 }));
    assert_eq!(
        web.call("POST /v1/collections/notes", json!({ "data": "two", "id": first["id"] })).outcome(),
        "400 428C9"
    );
    assert!(apply("[collections.notes]\nmode = \"schemaless\"", "apply").0);
    web.ok("POST /v1/collections/notes", json!({ "data": "two", "n": 2, "extra": true }));
    assert_eq!(web.get("/v1/collections/notes?n=gt.2&order=n.desc")["items"], json!([first]));
    let (is_done, printed) = apply(strict, "apply");
    assert!(!is_done && printed.contains("- notes: lose field \"extra\""), "{printed}");
    assert_eq!(field(&web.get("/v1/collections/notes?extra=eq.true"), "data"), json!(["two"]));
    assert!(apply(strict, "apply --allow-drop").0);
    assert_eq!(web.get("/v1/collections/notes?search=one")["items"], json!([first]));
    for (text, cause) in [
        ("", "no [collections]"),
        ("[collections]", "dropped"),
        ("[collections.a]\nmod = 1", "`mod`"),
        ("[collections.a]\nmode = \"loose\"", "collections.a.mode: unknown variant `loose`"),
        ("[a", "line 1"),
    ] {
        let (is_done, printed) = apply(text, "apply");
        assert!(!is_done && printed.contains(cause) && !printed.contains("line 1 column"), "{printed}");
    }
}

#[test]
fn records_are_embedded_in_the_background_through_an_outage() {
    let endpoint = Receiver::answering(|body| {
        let texts = body.parse::<Value>().unwrap()["input"].take();
        let topics = |text: &Value| {
            [["lake", "water"], ["bread", "food"]]
                .map(|words| 0.1 + f64::from(words.iter().any(|word| text.to_string().contains(word))))
        };
        let items = texts
            .as_array()
            .unwrap()
            .iter()
            .enumerate()
            .map(|(index, text)| json!({ "index": index, "embedding": topics(text) }));
        json!({ "data": items.rev().collect::<Value>() }).to_string()
    });
    let tarn = Tarn::unstarted().with("TARN_EMBEDDINGS_URL", &endpoint.url).with("TARN_EMBEDDINGS_MODEL", "small");
    let (_tarn, mut client, web) = reach(tarn.with("TARN_EMBEDDINGS_KEY", "key").started());
    *endpoint.status.lock() = 429;
    let declared = json!({ "notes": { "mode": "schemaless", "fields": { "text": { "embed": true } } } });
    web.ok("POST /v1/collections/_meta", json!({ "collections": declared }));
    let created = web.ok("POST /v1/collections/notes", json!([{ "text": "a lake" }, { "text": "some bread" }, {}]));
    *endpoint.status.lock() = 200;
    let stale = "SELECT count(*) FROM notes WHERE _embedded IS DISTINCT FROM _digest";
    wait_for(&mut client, stale, "0");
    assert_eq!(field(&web.get("/v1/collections/notes?search=food"), "text"), json!(["some bread", "a lake"]));
    web.ok(
        &format!("PATCH /v1/collections/notes/{}", created[2]["id"].as_str().unwrap()),
        json!({ "text": "lake bread" }),
    );
    wait_for(&mut client, stale, "0");
    assert_eq!(field(&web.get("/v1/collections/notes?search=water&limit=2"), "text"), json!(["a lake", "lake bread"]));
    assert_eq!(endpoint.accepted.lock()[0].0["authorization"], "Bearer key");
}
