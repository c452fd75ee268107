//! Search as people meet it: the manual's example, client libraries, dumps, policies, quotas and refusals.

use std::process::Command;

use postgres::{Client, NoTls};
use serde_json::json;

use super::{run, start};
use crate::harness::{Tarn, ask, stdout_of, tool};
use crate::web::Web;

/// The contents of each block of the manual that is in a language.
fn blocks(language: &str) -> Vec<&'static str> {
    let manual = include_str!("../../../docs/search.md");
    manual
        .split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
        .collect()
}

#[test]
fn the_manuals_examples_print_what_it_says_also_from_a_dump() {
    let (tarn, scripts) = (Tarn::start(), blocks("sql"));
    let psql = |database: &str, script: &str| {
        let file = tarn.scratch().join("script.sql");
        std::fs::write(&file, script).unwrap();
        let printed =
            stdout_of(tarn.program("psql").args(["-Xq", "-v", "ON_ERROR_STOP=1", "-d", database, "-f"]).arg(file));
        printed.lines().map(|line| line.trim_end().to_owned() + "\n").collect::<String>()
    };
    let printed: Vec<String> = scripts.iter().map(|script| psql("postgres", script)).collect();
    for shown in blocks("text") {
        let has_all = |printed: &String| {
            let mut lines = printed.lines();
            shown.lines().all(|wanted| lines.any(|line| line.ends_with(wanted)))
        };
        assert!(printed.iter().any(has_all), "{shown}is not in\n{}", printed.concat());
    }
    run(&mut tarn.connect(), "CREATE DATABASE restored");
    psql("restored", &stdout_of(&mut tarn.program("pg_dump")));
    assert_eq!(psql("restored", scripts[1]), printed[1]);
    let indexes = "SELECT indexdef FROM pg_indexes WHERE schemaname = 'public' ORDER BY 1";
    assert_eq!(psql("restored", indexes), psql("postgres", indexes));
}

#[test]
fn pgvectors_library_works_in_text_and_binary() {
    let (tarn, _client) = start();
    let mut python = Command::new(tool("../python/bin/python"));
    python.env_clear().arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/orm/embeddings.py")).arg(tarn.url("postgres"));
    assert_eq!(stdout_of(&mut python), "ok\n");
}

#[test]
fn policies_hide_rows_from_searches_scores_and_walks() {
    let (tarn, mut owner) = start();
    run(
        &mut owner,
        "CREATE TABLE note (n int, next int, team text, words tsvector, e vector(2));
        INSERT INTO note SELECT n, n + 2, CASE WHEN n % 2 = 0 AND n < 20 THEN 'ours' ELSE 'theirs' END,
            to_tsvector('simple', 'note' || repeat(' secret', (n > 4)::int)), ARRAY[n, 0] FROM generate_series(1, 2000) n;
        CREATE TABLE alone AS SELECT * FROM note WHERE team = 'ours';
        CREATE INDEX alone_words ON alone USING gin (words);
        CREATE INDEX note_words ON note USING gin (words);
        CREATE INDEX ON note USING hnsw (e vector_l2_ops);
        CREATE ROLE member LOGIN PASSWORD 'test-password';
        ALTER TABLE note ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON note USING (team = current_setting('app.team'))",
    );
    let mut member = Client::connect(&tarn.url("postgres").replacen("//postgres:", "//member:", 1), NoTls).unwrap();
    let (walk, score) = (
        "SELECT max(node) FROM graph_traverse('note', 'n', 'next', 2, 50)",
        "SELECT bm25('secret', 'secret', 'note_words')",
    );
    assert_eq!(ask(&mut owner, walk), "102");
    assert_eq!([ask(&mut member, walk), ask(&mut member, score)], ["42501"; 2]);
    run(&mut owner, "GRANT SELECT ON note TO member");
    run(&mut member, "SET app.team = ours; SET enable_seqscan = off");
    assert_eq!(ask(&mut member, walk), "20");
    assert_eq!(ask(&mut member, "SELECT n FROM note ORDER BY e <-> '[1500,0]' LIMIT 3"), "18 16 14");
    let scores = |table| {
        format!(
            "SELECT bm25(words, 'secret', '{table}_words') FROM {table} WHERE words @@ 'note' ORDER BY 1 DESC LIMIT 20"
        )
    };
    assert_eq!(ask(&mut member, &scores("note")), ask(&mut owner, &scores("alone")));
    assert_eq!(ask(&mut member, &format!("SET app.team = theirs; {walk}")), "2");
}

#[test]
fn a_tenant_has_caps_on_dimensions_and_depth() {
    let (tarn, mut client) = start();
    run(
        &mut client,
        "CREATE TABLE item (a int, b int, e vector); INSERT INTO item SELECT n, n + 1 FROM generate_series(1, 9) n",
    );
    Web::operator(&tarn)
        .ok("PUT /v1/tenants/default/quota", json!({ "max_vector_dimensions": 2, "max_graph_depth": 3 }));
    run(
        &mut client,
        "UPDATE item SET e = '[1,2]'; SELECT graph_traverse('item', 'a', 'b', 1, 3), graph_shortest_path('item', 'a', 'b', 1, 4)",
    );
    for (statement, limit) in [
        ("UPDATE item SET e = '[1,2,3]'", "max_vector_dimensions = 2"),
        ("CREATE TABLE longer AS SELECT ARRAY[e || e] FROM item", "max_vector_dimensions = 2"),
        ("SELECT graph_traverse('item', 'a', 'b', 1, 4)", "max_graph_depth = 3"),
        ("SELECT graph_shortest_path('item', 'a', 'b', 1, 5)", "max_graph_depth = 3"),
    ] {
        let error = client.batch_execute(statement).unwrap_err();
        let error = error.as_db_error().unwrap();
        assert!(error.code().code() == "53400" && error.message().contains(limit), "{statement}: {error}");
    }
}

#[test]
fn what_is_malformed_or_missing_is_refused() {
    let (_tarn, mut client) = start();
    let nested = format!("'{}POINT(1 1){}'::geometry", "GEOMETRYCOLLECTION(".repeat(50_000), ")".repeat(50_000));
    for (expression, state) in [
        (nested.as_str(), "22023"),
        ("'POINT(1'::geometry", "22023"),
        ("'POINT(1 1) x'::geometry", "22023"),
        ("'POINT EMPTY x'::geometry", "22023"),
        ("'LINESTRING(1 1)'::geometry", "22023"),
        ("'POLYGON((0 0,1 0,1 1,0 1))'::geometry", "22023"),
        ("'0102000000FFFFFFFF'::geometry", "22023"),
        ("ST_Point('NaN', 0)", "22023"),
        ("ST_Distance(ST_Point(0, 0, 4326), ST_Point(0, 0))", "22023"),
        ("ST_GeomFromGeoJSON('{\"type\": \"Feature\"}')", "22023"),
        ("'POINT(1 1 1)'::geometry", "0A000"),
        ("'POINT Z (1 1 1)'::geometry", "0A000"),
        ("NULL::geometry(PointZ)", "0A000"),
        ("ST_Buffer(ST_Point(0, 0), 1)", "0A000"),
        ("ST_Transform(ST_Point(0, 0, 4326), 27700)", "0A000"),
        ("NULL::sparsevec", "0A000"),
        ("bm25('a', 'a', 'pg_class')", "42809"),
        ("rrf(0)", "22023"),
    ] {
        assert_eq!(ask(&mut client, &format!("SELECT {expression}")), state, "{expression:.60}");
    }
    run(&mut client, "CREATE TABLE item (e vector(2)); CREATE INDEX ON item USING ivfflat (e)");
    assert_eq!(ask(&mut client, "ALTER TABLE item ALTER e TYPE vector"), "22023");
}
