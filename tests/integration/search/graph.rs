//! The graph functions against recursive queries, and against the definitions of what they compute.

use postgres::Client;
use serde_json::Value;

use super::{run, start};
use crate::analytics::seeds;
use crate::harness::ask;
use crate::web::Web;

const ADD: &str =
    "INSERT INTO edge SELECT random() * 150, random() * 150, floor(random() * 9), (ARRAY['a', 'b'])[1 + n % 2]
    FROM generate_series(1, 90) n";

fn compare(client: &mut Client, start: u32) {
    for (direction, edges) in [
        ("out", "SELECT a, b, cost, kind FROM edge"),
        ("in", "SELECT b, a, cost, kind FROM edge"),
        ("both", "SELECT a, b, cost, kind FROM edge UNION ALL SELECT b, a, cost, kind FROM edge"),
    ] {
        for filter in ["true", "kind = $k$a$k$ OR cost > 2"] {
            let (arguments, options) =
                (format!("'edge', 'a', 'b', {start}"), format!("direction => '{direction}', filter => $${filter}$$"));
            let walks = |step: &str, most: u32| {
                format!(
                    "WITH RECURSIVE way (a, b, cost, kind) AS ({edges}), walk (node, far) AS (
                        SELECT {start}, 0 UNION SELECT b, far + {step} FROM walk JOIN way ON a = node WHERE far + {step} <= {most} AND ({filter}))
                    SELECT node, min(far) FROM walk GROUP BY node ORDER BY 2, 1"
                )
            };
            let traversal = format!("SELECT node, depth FROM graph_traverse({arguments}, 3, {options})");
            assert_eq!(ask(client, &traversal), ask(client, &walks("1", 3)), "{traversal}");
            let paths = format!(
                "SELECT goal, max(cost) FROM generate_series(0, 150) goal, graph_shortest_path({arguments}, goal, 'cost', {options})
                GROUP BY goal HAVING max(cost) <= 10 ORDER BY 2, 1"
            );
            assert_eq!(ask(client, &paths), ask(client, &walks("cost", 10)), "{paths}");
        }
    }
    let component = format!(
        "WITH labelled AS (SELECT * FROM graph_components('edge', 'a', 'b')), one AS (SELECT min(a) AS node FROM edge WHERE a >= {start})
        SELECT array_agg(node ORDER BY node) = (SELECT array_agg(walk.node ORDER BY walk.node) FROM one, graph_traverse('edge', 'a', 'b', one.node, 200, 'both') walk)
            AND min(node) = min(component)
        FROM labelled WHERE component = (SELECT component FROM labelled JOIN one USING (node))"
    );
    assert_eq!(ask(client, &component), "t");
    // The ranks are a fixed point of one more round.
    let ranks = "WITH ranked AS (SELECT *, (SELECT sum(cost) FROM edge WHERE a = node) AS total
            FROM graph_pagerank('edge', 'a', 'b', damping => 0.8, max_iterations => 300, weight => 'cost')),
        shared AS (SELECT (0.2 + 0.8 * sum(rank) FILTER (WHERE coalesce(total, 0) = 0)) / count(*) AS base FROM ranked)
        SELECT abs(sum(rank) - 1) < 1e-9 AND max(abs(rank - base - 0.8 * coalesce(
            (SELECT sum(giver.rank * cost / giver.total) FROM edge JOIN ranked giver ON giver.node = a WHERE b = ranked.node AND cost > 0), 0))) < 1e-9
        FROM ranked, shared";
    assert_eq!(ask(client, ranks), "t");
}

#[test]
fn graphs_follow_every_change_with_indexes_and_without() {
    for seed in seeds() {
        let (tarn, mut client) = start();
        run(
            &mut client,
            &format!(
                "CREATE TABLE edge (a int, b int2, cost int, kind text); SELECT setseed(1.0 / ({seed} + 1)); {ADD}"
            ),
        );
        let suspend = || Web::operator(&tarn).ok("POST /v1/tenants/default/databases/postgres/suspend", Value::Null);
        suspend();
        for round in 0..5 {
            compare(&mut client, 7 * round);
            run(&mut client, &format!("BEGIN; {ADD}; DELETE FROM edge WHERE a % 5 = {round}"));
            if round % 2 == 1 {
                compare(&mut client, 7 * round);
            }
            run(&mut client, if round == 3 { "ROLLBACK" } else { "COMMIT" });
            match round {
                0 => drop(suspend()),
                1 => run(&mut client, "CREATE INDEX ON edge (a); CREATE INDEX ON edge (b)"),
                _ => {}
            }
        }
    }
}

#[test]
fn a_walk_reads_its_statements_snapshot() {
    let (tarn, mut client) = start();
    run(&mut client, "CREATE TABLE edge (a text, b text); INSERT INTO edge VALUES ('x', 'y'), ('y', NULL)");
    let walk = "SELECT * FROM graph_traverse('edge', 'a', 'b', 'x', 9)";
    run(&mut client, &format!("BEGIN; DECLARE early CURSOR FOR {walk}"));
    assert_eq!(
        ask(&mut tarn.connect(), &format!("INSERT INTO edge VALUES ('y', 'z'); COMMIT; {walk}")),
        "x|0|NULL y|1|x z|2|y"
    );
    assert_eq!(ask(&mut client, "FETCH ALL early"), "x|0|NULL y|1|x");
    assert_eq!(ask(&mut client, "SELECT * FROM graph_components('edge', 'a', 'b', NULL::text)"), "x|x y|x z|x");
}

#[test]
fn bad_arguments_are_refused_and_names_stay_names() {
    let (_tarn, mut client) = start();
    run(
        &mut client,
        r#"CREATE TABLE "odd; name" ("from" int, "t""o" int, cost float8); INSERT INTO "odd; name" VALUES (1, 2, -1)"#,
    );
    for (rest, answer) in [
        ("1, 1", "1 2"),
        ("NULL::int, 1", ""),
        ("5, 1", "5"),
        ("1, -1", "22023"),
        ("1, 1, 'up'", "22023"),
        ("gen_random_uuid(), 1", "42804"),
        ("1, 1, filter => 'cost > 0 -- a note'", "1"),
        ("1, 1, filter => 'true) OR (true'", "42601"),
        ("1, 1, filter => 'true; SELECT 1'", "42601"),
        ("1, 1, filter => 'true UNION SELECT'", "42601"),
        ("1, 1, filter => 'missing'", "42703"),
        ("1, 1, filter => 'EXISTS (SELECT)'", "0A000"),
    ] {
        let query = format!(r#"SELECT node FROM graph_traverse('"odd; name"', 'from', 't"o', {rest})"#);
        assert_eq!(ask(&mut client, &query), answer, "{query}");
    }
    assert_eq!(ask(&mut client, r#"SELECT graph_shortest_path('"odd; name"', 'from', 't"o', 1, 2, 'cost')"#), "22023");
    assert_eq!(ask(&mut client, r#"SELECT graph_components('"odd; name"', 'from', 't"o', 'cost > 0')"#), "22023");
    assert_eq!(ask(&mut client, r#"SELECT graph_pagerank('"odd; name"', 'from', 'to')"#), "42703");
}
