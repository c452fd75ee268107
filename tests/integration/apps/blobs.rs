//! Blobs: ranges, sharing, damage and collection.

use std::fs;
use std::path::PathBuf;

use serde_json::json;

use super::*;
use crate::commands::{assert_refused, command};
use crate::harness::stdout_of;
use crate::web::Reply;

fn upload(web: &Web, path: &str, bytes: &[u8]) -> String {
    Reply::to(web.request(&format!("PUT /v1/blobs/{path}")).body(bytes.to_vec())).outcome()
}

fn chunks(tarn: &Tarn) -> Vec<PathBuf> {
    let tenants = fs::read_dir(tarn.data().join("store/blobs")).into_iter().flatten();
    tenants
        .flat_map(|tenant| fs::read_dir(tenant.unwrap().path()))
        .flatten()
        .map(|chunk| chunk.unwrap().path())
        .collect()
}

#[test]
fn a_blob_is_stored_once_read_by_range_shared_and_verified() {
    let (tarn, mut client, web) = start();
    let (stranger, operator) = (new_role(&mut client, &web, "stranger"), Web::operator(&tarn));
    let content: Vec<u8> = (0..9_000_000_u32).map(|at| (at % 251) as u8).collect();
    web.ok("PUT /v1/blobs/b", Value::Null);
    assert_eq!(upload(&stranger, "b/x", b"refused"), "403 42501");
    assert_eq!(
        [upload(&web, "b/a/one", &content), upload(&web, "b/a/two", &content), upload(&web, "b/empty", b"")],
        ["200"; 3]
    );
    assert_eq!(
        (chunks(&tarn).len(), web.get("/v1/blobs/b?prefix=a/")["items"][1]["size"].clone()),
        (3, json!(9_000_000))
    );
    let download =
        |key: &str, range: &str| Reply::to(web.request(&format!("GET /v1/blobs/b/{key}")).header("range", range));
    for (range, expected) in [
        ("", &content[..]),
        ("bytes=4194300-8388610", &content[4_194_300..=8_388_610]),
        ("bytes=-5", &content[8_999_995..]),
    ] {
        assert!(download("a/one", range).bytes.unwrap() == expected, "{range}");
    }
    assert_eq!([download("a/one", "bytes=9000000-").status, download("empty", "").status], [416, 200]);
    assert_eq!(upload(&web, "b/x?sha256=00", b"x"), "400 invalid_request");

    let (token, anyone) = (operator.new_key("default", json!({ "scope": "admin" })), Web::anonymous(&tarn));
    let share = |seconds: u32| {
        web.with_token(&token).ok("POST /v1/blobs/b/a/one", json!({ "expires_seconds": seconds }))["path"].take()
    };
    let [lasting, brief] = [600, 1].map(|seconds| format!("GET {}", share(seconds).as_str().unwrap()));
    assert!(anyone.call(&lasting, Value::Null).bytes.unwrap() == content);
    for forged in [lasting.replace("one", "two"), lasting.replace("GET", "DELETE")] {
        assert_eq!(outcome(&anyone, &forged), "401 28000");
    }
    wait_until("the URL to expire", || (anyone.call(&brief, Value::Null).status == 401).then_some(()));
    let id = operator.get("/v1/tenants/default/keys")["items"][0]["id"].take();
    operator.ok(&format!("DELETE /v1/tenants/default/keys/{}", id.as_str().unwrap()), Value::Null);
    assert_eq!(outcome(&anyone, &lasting), "401 28000");

    chunks(&tarn).iter().for_each(|chunk| fs::write(chunk, b"damaged").unwrap());
    assert_eq!(download("a/one", "").outcome(), "500 XX001");
    assert_eq!(upload(&web, "b/a/two", &content), "200");
    assert!(download("a/one", "").bytes.unwrap() == content);
    operator.ok("PUT /v1/tenants/default/quota", json!({ "max_storage_bytes": 10_000_000 }));
    assert_eq!(upload(&web, "b/more", &content[1..]), "507 53100");
}

#[test]
fn a_chunk_stays_while_a_key_a_branch_or_a_restore_window_has_it() {
    let (tarn, mut client, web) = reach(Tarn::unstarted().with("TARN_BLOB_SWEEP_INTERVAL", "1s").started());
    let (operator, databases) = (Web::operator(&tarn), "/v1/tenants/default/databases");
    let contents = || {
        let mut all: Vec<_> = chunks(&tarn).iter().filter_map(|chunk| fs::read_to_string(chunk).ok()).collect();
        all.sort();
        all.join(" ")
    };
    let wait_for_only = |kept: &str| wait_until(kept, || (contents() == kept).then_some(()));
    web.ok("PUT /v1/blobs/b", Value::Null);
    operator.ok(&format!("PATCH {databases}/postgres"), json!({ "restore_window_seconds": 0 }));
    ["branched", "kept"].iter().for_each(|name| assert_eq!(upload(&web, &format!("b/{name}"), name.as_bytes()), "200"));
    operator.ok(
        &format!("POST {databases}"),
        json!({ "name": "side", "parent": "postgres", "restore_window_seconds": 3600 }),
    );
    assert_eq!([upload(&web, "b/w?database=side", b"windowed"), upload(&web, "b/garbage", b"garbage")], ["200"; 2]);
    web.ok("DELETE /v1/blobs/b/w?database=side", Value::Null);
    run(&mut client, "DELETE FROM blobs.b WHERE key <> 'kept'");
    wait_for_only("branched kept windowed");
    operator.ok(&format!("DELETE {databases}/side"), Value::Null);
    assert_eq!(upload(&web, "b/never?sha256=00", b"never committed"), "400 invalid_request");
    wait_for_only("branched kept windowed");
    operator.ok("DELETE /v1/tenants/default/dropped/side", Value::Null);
    wait_for_only("kept");
    assert_eq!(ask(&mut client, "DROP EXTENSION tarn CASCADE"), "55006");
    web.ok("DELETE /v1/blobs/b", Value::Null);
    wait_for_only("");
}

#[test]
fn a_backup_takes_blobs_to_another_tenant_if_they_fit() {
    let (tarn, mut client, web) = start();
    let (operator, folder) = (Web::operator(&tarn), tarn.scratch().join("backup"));
    let content: Vec<u8> = (0..13_000_000_u32).map(|at| (at % 251) as u8).collect();
    web.ok("PUT /v1/blobs/b", Value::Null);
    assert_eq!([upload(&web, "b/large", &content), upload(&web, "b/small", b"small")], ["200"; 2]);
    run(&mut client, "INSERT INTO tarn.blob_chunk VALUES (sha256('never uploaded'))");
    stdout_of(command(&tarn, "backup postgres", &[]).arg(&folder));
    let (acme, mut restore) = (operator.new_tenant("acme"), command(&tarn, "restore -t acme --name copy", &[]));
    operator.ok("PUT /v1/tenants/acme/quota", json!({ "max_storage_bytes": 10_000_000 }));
    assert_refused(restore.arg(&folder), "max_storage_bytes");
    operator.ok("PUT /v1/tenants/acme/quota", json!({ "max_storage_bytes": 20_000_000 }));
    stdout_of(&mut restore);
    let download = |key: &str| acme.call(&format!("GET /v1/blobs/b/{key}?database=copy"), Value::Null).bytes.unwrap();
    assert!(download("large") == content && download("small") == b"small");
}
