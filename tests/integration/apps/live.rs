//! Live queries.

use serde_json::json;

use super::*;

fn key_for(tarn: &Tarn, role: &str) -> String {
    Web::operator(tarn).new_key("default", json!({ "scope": "sql", "role": role }))
}

#[test]
fn a_result_is_followed_through_views_and_policies_and_sleep() {
    let (tarn, mut client, web) = reach(Tarn::unstarted().with("TARN_SUSPEND_AFTER", "200ms").started());
    new_role(&mut client, &web, "reader");
    run(
        &mut client,
        "CREATE TABLE t (id int PRIMARY KEY, n int); CREATE TABLE shown (id int); ALTER TABLE t ENABLE ROW LEVEL SECURITY",
    );
    run(&mut client, "CREATE POLICY p ON t USING (id IN (TABLE shown)); GRANT ALL ON t, shown TO reader");
    run(&mut client, "INSERT INTO t VALUES (1, 10), (2, 20); INSERT INTO shown VALUES (1)");
    let (address, key) = (tarn.http_address(), key_for(&tarn, "reader"));
    let subscribe = |subscription| Socket::subscribe(&address, &key, subscription);
    let mut rows = subscribe(json!({ "sql": "SELECT * FROM t WHERE n > $1", "params": [5] }));
    let mut total = subscribe(json!({ "sql": "SELECT sum(n) FROM t", "key": [] }));
    assert_eq!(
        [rows.next(), total.next()],
        [json!({ "rows": [{ "id": 1, "n": 10 }] }), json!({ "rows": [{ "sum": 10 }] })]
    );
    for (subscription, code) in [
        (json!({ "sql": "SELECT n FROM t" }), "22023"),
        (json!({ "sql": "DELETE FROM t RETURNING *" }), "25006"),
        (json!({ "sql": "VALUES (1), (2)", "key": [] }), "21000"),
        (json!({ "query": "" }), "08P01"),
    ] {
        assert_eq!(subscribe(subscription).next()["error"]["code"], code);
    }
    wait_for_sleep(&tarn);
    run(&mut client, "UPDATE shown SET id = 2");
    assert_eq!(rows.next(), json!({ "put": [{ "id": 2, "n": 20 }], "deleted": [{ "id": 1 }] }));
    assert_eq!(total.next(), json!({ "put": [{ "sum": 20 }], "deleted": [] }));
    run(&mut client, "REVOKE SELECT ON t FROM reader");
    assert_eq!(rows.next()["error"]["code"], "42501");
}

#[test]
fn a_client_that_does_not_read_is_conflated_and_holds_nobody_up() {
    let (tarn, mut client, web) = start();
    new_role(&mut client, &web, "impatient");
    run(
        &mut client,
        "CREATE TABLE t AS SELECT 0 AS n; GRANT SELECT ON t TO impatient; ALTER ROLE impatient SET tarn.live_max_lag = 200",
    );
    let subscription = json!({ "sql": "SELECT n, repeat('x', 500000) FROM t", "key": [] });
    let keys = ["postgres", "postgres", "impatient"].map(|role| key_for(&tarn, role));
    let [mut prompt, mut slow, _dropped] =
        keys.map(|key| Socket::subscribe(&tarn.http_address(), &key, subscription.clone()));
    assert_eq!([&prompt.next()["rows"][0]["n"], &slow.next()["rows"][0]["n"]], [0, 0]);
    for n in 1..=60 {
        run(&mut client, "UPDATE t SET n = n + 1");
        assert_eq!(prompt.next()["put"][0]["n"], n);
    }
    let states = ["tarn_live_subscribers{state=\"conflating\"} 1\n", "tarn_live_dropped_subscribers_total 1\n"];
    wait_until("the metrics", || states.iter().all(|line| tarn.get("/metrics").contains(line)).then_some(()));
    let messages = (0..).take_while(|_| slow.next()["put"][0]["n"] != 60).count();
    assert!(messages < 50, "{messages}");
}
