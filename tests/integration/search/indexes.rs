//! Every kind of search index against a scan without it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use postgres::{Client, NoTls};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::{run, start};
use crate::analytics::{assert_explained, explain, seeds};
use crate::harness::{ask, wait_until};

const SETUP: &str = "
    CREATE FUNCTION word() RETURNS text RETURN 'w' || floor(200 * random() ^ 3);
    CREATE FUNCTION sentence() RETURNS text
        RETURN (SELECT string_agg(word(), ' ') FROM generate_series(0, (random() * 9)::int));
    CREATE FUNCTION embedding() RETURNS vector
        RETURN (SELECT array_agg(random() - 0.5) FROM generate_series(1, 6));
    CREATE FUNCTION shape() RETURNS geometry RETURN (
        SELECT CASE floor(random() * 20) WHEN 0 THEN NULL WHEN 1 THEN 'POINT EMPTY' WHEN 2 THEN ST_Expand(at, 3)
            WHEN 3 THEN ST_MakeLine(at, ST_Point(ST_Y(at), ST_Y(at) / 2)) ELSE at END
        FROM ST_Point(random() * 350 - 175, random() * 170 - 85) at);
    CREATE TABLE doc (
        id serial PRIMARY KEY, shelf int DEFAULT random() * 50, title text DEFAULT word(), body text DEFAULT sentence(),
        tags int[] DEFAULT ARRAY[random() * 30, random() * 300], e vector(6) DEFAULT embedding(), g geometry DEFAULT shape(),
        words tsvector GENERATED ALWAYS AS (setweight(to_tsvector('simple', title), 'A') || to_tsvector('simple', body)) STORED);
    CREATE INDEX ON doc (shelf);
    CREATE INDEX doc_words ON doc USING gin (words);
    CREATE INDEX ON doc USING gin (tags, jsonb_set('{}', ARRAY[title], 'true')) WHERE shelf < 40;
    CREATE INDEX ON doc USING gin (body gin_trgm_ops);
    CREATE INDEX ON doc USING hnsw (e vector_cosine_ops);
    CREATE INDEX ON doc USING ivfflat (e);
    CREATE INDEX ON doc USING gist (g);
    CREATE INDEX ON doc USING gist ((g::geography))";
const WITHOUT_INDEXES: &str = "SET enable_seqscan = on; SET enable_indexscan = off; SET enable_bitmapscan = off";
const WITH_INDEXES: &str = "SET enable_seqscan = off; SET enable_indexscan = on; SET enable_bitmapscan = on";

struct Generator {
    random: SmallRng,
    /// Of the nearest vectors: how many an index has found, and how many there were.
    recall: (usize, usize),
}

impl Generator {
    fn new(seed: u64) -> Self {
        Self { random: SmallRng::seed_from_u64(seed), recall: (0, 0) }
    }

    fn word(&mut self) -> String {
        format!("w{}", (200.0 * self.random.random::<f64>().powi(4)) as u32)
    }

    fn words(&mut self) -> String {
        let forms = ["A", "A & B", "A | B | C", "A <-> B", "A & !B", "A:A & (B | C)", "A:*", "A:* | B", "!A"];
        let form = forms.choose(&mut self.random).unwrap();
        let form = form.replace(":A", ":a").replace('A', &self.word()).replace('B', &self.word());
        format!("'{}'::tsquery", form.replace('C', &self.word()))
    }

    fn point(&mut self) -> String {
        format!("ST_Point({}, {})", self.random.random_range(-180..180), self.random.random_range(-90..90))
    }

    fn condition(&mut self, kind: u32) -> String {
        let number = self.random.random_range(0..30);
        match kind {
            0 => format!("words @@ {}", self.words()),
            1 => format!("shelf < 40 AND tags && '{{{number}, 200}}'"),
            2 => format!("shelf < 40 AND tags @> '{{{number}}}' AND jsonb_set('{{}}', ARRAY[title], 'true') ? 'w0'"),
            3 => format!("body LIKE '%{} w1%'", self.word()),
            4 => format!("id % 8 = 0 AND body % '{} {} {}'", self.word(), self.word(), self.word()),
            5 => format!("ST_DWithin(g, {}, {number})", self.point()),
            6 => format!("ST_Intersects(ST_Expand({}, 40), g)", self.point()),
            7 => format!("ST_DWithin(g::geography, {}, {number}e5)", self.point()),
            8 => format!("shelf = {number} AND {} AND {}", self.condition(0), self.condition(6)),
            9 => format!("({} OR shelf = {number})", self.condition(5)),
            _ => ["true", "true", "id % 70 = 0", "shelf = 7"].choose(&mut self.random).unwrap().to_string(),
        }
    }

    fn change(&mut self) -> String {
        let every = *[2, 7, 90, 400].choose(&mut self.random).unwrap();
        let some = format!("id % {every} = {}", self.random.random_range(0..every));
        match self.random.random_range(0..7) {
            0 => format!("DELETE FROM doc WHERE {some}"),
            1 => format!("UPDATE doc SET body = DEFAULT, e = DEFAULT, tags = DEFAULT WHERE {some}"),
            2 => format!("UPDATE doc SET g = DEFAULT, shelf = DEFAULT, title = DEFAULT WHERE {some}"),
            3 => "UPDATE doc SET body = NULL, e = CASE WHEN id < 900 THEN e - e END WHERE id % 293 = shelf".to_owned(),
            4 => format!("SAVEPOINT undone; DELETE FROM doc WHERE {some}; ROLLBACK TO undone"),
            _ => format!("INSERT INTO doc SELECT FROM generate_series(1, {})", 1200 / every),
        }
    }

    /// Asks each kind of question both ways.
    fn compare(&mut self, client: &mut Client) {
        for kind in 0..10 {
            assert_alike(
                client,
                &format!("SELECT count(*), sum(id * id::int8) FROM doc WHERE {}", self.condition(kind)),
            );
        }
        for turn in 0..8 {
            let (query, limit) = (self.words(), self.random.random_range(1..30));
            let kind = if turn < 4 { 10 } else { [1, 6, 9, 10][turn - 4] };
            let (key, matching) = match turn % 4 {
                0 => (format!("bm25(words, {query}, 'doc_words')"), format!("words @@ {query}")),
                1 => (format!("ts_rank(words, {query})"), format!("words @@ {query}")),
                2 => (format!("g <-> {}", self.point()), "true".to_owned()),
                _ => (format!("g::geography <-> {}::geography", self.point()), "true".to_owned()),
            };
            let (order, condition) = (if turn % 4 < 2 { "DESC" } else { "" }, self.condition(kind));
            assert_alike(
                client,
                &format!("SELECT {key} FROM doc WHERE {matching} AND {condition} ORDER BY 1 {order} LIMIT {limit}"),
            );
        }
        for (operator, kind) in [("<->", 10), ("<=>", 10), ("<->", 0), ("<=>", 8)] {
            let vector: [f32; 6] = std::array::from_fn(|_| self.random.random_range(-0.5..0.5));
            let query =
                format!("SELECT e {operator} '{vector:?}' FROM doc WHERE {} ORDER BY 1 LIMIT 10", self.condition(kind));
            let [expected, actual] = both_ways(client, &query);
            let distances: Vec<f64> = actual.split(' ').map_while(|distance| distance.parse().ok()).collect();
            assert!(distances.is_sorted_by(|a, b| a <= b || b.is_nan()), "{query}: {actual}");
            assert_eq!(actual.split(' ').count(), expected.split(' ').count(), "{query}");
            self.recall.0 += expected.split(' ').filter(|distance| actual.contains(distance)).count();
            self.recall.1 += expected.split(' ').count();
        }
    }
}

fn both_ways(client: &mut Client, query: &str) -> [String; 2] {
    [WITHOUT_INDEXES, WITH_INDEXES].map(|settings| {
        run(client, settings);
        let answer = ask(client, query);
        let is_sqlstate = answer.len() == 5 && answer.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'A'..=b'Z'));
        assert!(!is_sqlstate, "{query}: {answer}");
        answer
    })
}

#[track_caller]
fn assert_alike(client: &mut Client, query: &str) {
    let [expected, actual] = both_ways(client, query);
    assert_eq!(actual, expected, "{query}");
}

/// BM25 from its definition.
fn assert_bm25_is_exact(client: &mut Client, word: &str) {
    let query = format!(
        "WITH counted AS MATERIALIZED (
            SELECT words, cardinality(string_to_array(body, ' ')) + 1 AS length,
                cardinality(array_positions(string_to_array(title || ' ' || body, ' '), '{word}'))::float8 AS times
            FROM doc WHERE words IS NOT NULL),
        corpus AS (SELECT count(*)::float8 AS size, avg(length)::float8 AS mean, count(*) FILTER (WHERE times > 0) AS holders FROM counted)
        SELECT max(abs(bm25(words, '{word}', 'doc_words') - ln(1 + (size - holders + 0.5) / (holders + 0.5))
            * times * 2.2 / (times + 1.2 * (0.25 + 0.75 * length / mean)))) < 1e-12 FROM counted, corpus"
    );
    assert_eq!(ask(client, &query), "t");
}

#[test]
fn indexes_answer_as_scans_do_across_changes_checkpoints_restarts_and_branches() {
    for seed in seeds() {
        let ((mut tarn, mut client), mut generator, mut database) =
            (start(), Generator::new(seed), "postgres".to_owned());
        run(&mut client, SETUP);
        run(
            &mut client,
            &format!("SELECT setseed(1.0 / ({seed} + 1)); INSERT INTO doc SELECT FROM generate_series(1, 1500)"),
        );
        for round in 0..8 {
            run(&mut client, &format!("SELECT setseed(1.0 / ({seed} + {round} + 2)); BEGIN"));
            (0..3).for_each(|_| run(&mut client, &generator.change()));
            if round % 4 == 1 {
                generator.compare(&mut client);
            }
            run(&mut client, if round == 5 { "ROLLBACK" } else { "COMMIT" });
            run(
                &mut client,
                ["", "CHECKPOINT", "VACUUM doc", "", "CHECKPOINT", "", "REINDEX INDEX CONCURRENTLY doc_words", ""]
                    [round],
            );
            if round % 4 == 3 {
                run(&mut client, &format!("CREATE BRANCH b{round} FROM {database}"));
                run(&mut client, "DELETE FROM doc WHERE id % 3 = 0");
                database = format!("b{round}");
            } else if round % 2 == 0 {
                tarn.restart();
            }
            client = Client::connect(&tarn.url(&database), NoTls).unwrap();
            generator.compare(&mut client);
            assert_bm25_is_exact(&mut client, &generator.word());
        }
        assert!(generator.recall.0 * 100 >= generator.recall.1 * 95, "seed {seed}: {:?}", generator.recall);
    }
}

#[test]
fn a_snapshot_stays_right_while_writers_change_rows_and_their_marks_are_packed() {
    let ((tarn, mut client), is_done) = (start(), AtomicBool::new(false));
    run(&mut client, SETUP);
    run(&mut client, "INSERT INTO doc SELECT FROM generate_series(1, 600)");
    let write = |writer: u64| {
        let (mut client, mut random) = (tarn.connect(), SmallRng::seed_from_u64(writer));
        // It ends by itself, so that a failure of the reader does not leave it running.
        for _ in (0..400).take_while(|_| !is_done.load(Ordering::Relaxed)) {
            let some = format!("id % 2 = {writer} AND id % 41 = {}", random.random_range(0..41));
            run(&mut client, &format!("UPDATE doc SET body = DEFAULT, e = DEFAULT, g = DEFAULT WHERE {some}"));
        }
    };
    thread::scope(|scope| {
        let (_writers, mut generator) = ([0, 1].map(|writer| scope.spawn(move || write(writer))), Generator::new(1));
        for round in 0..3 {
            run(&mut client, "BEGIN ISOLATION LEVEL REPEATABLE READ");
            generator.compare(&mut client);
            assert_bm25_is_exact(&mut client, "w1");
            run(&mut client, "COMMIT");
            run(&mut client, if round == 0 { "REINDEX TABLE CONCURRENTLY doc" } else { "" });
        }
        is_done.store(true, Ordering::Relaxed);
    });
}

#[test]
fn a_ranking_reads_few_rows_once_small_commits_have_been_packed() {
    let (_tarn, mut client) = start();
    run(&mut client, SETUP);
    (0..6).for_each(|_| run(&mut client, "INSERT INTO doc SELECT FROM generate_series(1, 500)"));
    for query in [
        "SELECT id FROM doc ORDER BY e <=> '[1,0,0,1,0,0]' LIMIT 5",
        "SELECT id, rank() OVER (ORDER BY e <-> '[0.1,0,0,0,0,0]') FROM doc ORDER BY e <-> '[0.1,0,0,0,0,0]' LIMIT 5",
        "SELECT id FROM doc ORDER BY g <-> ST_Point(1, 1) LIMIT 5",
        "SELECT id FROM doc, to_tsquery('simple', 'w0 & w1') q WHERE words @@ q ORDER BY ts_rank(words, q) DESC, id LIMIT 5",
        "SELECT id FROM doc WHERE words @@ 'w0 | w2' ORDER BY bm25(words, 'w0 | w2', 'doc_words') DESC LIMIT 5",
    ] {
        let fetched =
            |plan: String| plan.split_once("Rows Fetched: ").expect(&plan).1.split(' ').next().unwrap().parse();
        wait_until(query, || fetched(explain(&mut client, query)).ok().filter(|rows: &u32| *rows < 200));
    }
    let all = "SELECT id FROM doc WHERE words @@ 'w3' AND ST_DWithin(g, ST_Point(0, 0), 50) AND shelf = 3 ORDER BY e <-> '[0,0,0,0,0,0]' LIMIT 1";
    run(&mut client, WITH_INDEXES);
    assert_explained(
        &mut client,
        all,
        &["Order By", "BitmapAnd", "using doc_words", "using doc_g_idx", "using doc_shelf_idx"],
    );
}

#[test]
fn partitions_and_temporary_tables_are_searched_too() {
    let (_tarn, mut client) = start();
    let fill = "SELECT n, to_tsvector('simple', 'w' || n % 7 || repeat(' x', n % 5)), ARRAY[n % 40, n / 40] FROM generate_series(1, 900) n";
    run(
        &mut client,
        "CREATE TEMP TABLE whole (n int, words tsvector, e vector(2));
            CREATE TABLE parted (LIKE whole) PARTITION BY RANGE (n);
            CREATE TABLE low PARTITION OF parted FOR VALUES FROM (0) TO (300);
            CREATE TABLE high PARTITION OF parted DEFAULT USING columnar",
    );
    let answers = ["whole", "parted"].map(|table| {
        let indexes = format!(
            "CREATE INDEX {table}_words ON {table} USING gin (words); CREATE INDEX ON {table} USING ivfflat (e)"
        );
        run(
            &mut client,
            &format!("{indexes}; INSERT INTO {table} {fill}; UPDATE {table} SET n = 901 - n WHERE n < 50"),
        );
        run(&mut client, "CHECKPOINT");
        let scores = format!(
            "SELECT bm25(words, 'w1 | x', '{table}_words') FROM {table} WHERE words @@ 'w1' ORDER BY 1 DESC LIMIT 40"
        );
        [scores, format!("SELECT e <-> '[20.2,7.4]' FROM {table} ORDER BY 1 LIMIT 4")].map(|query| {
            assert_explained(&mut client, &query, &["Order By"]);
            both_ways(&mut client, &query)
        })
    });
    assert_eq!(answers[0], answers[1]);
    answers[0].iter().for_each(|[expected, actual]| assert_eq!(actual, expected));
}
