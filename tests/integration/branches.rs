//! Branches, restores and dropped databases, through SQL.

use std::{fs, thread};

use postgres::{Client, NoTls};

use crate::harness::{PASSWORD, Tarn, ask};

fn connect(tarn: &Tarn, database: &str) -> Client {
    Client::connect(&tarn.url(database), NoTls).unwrap()
}

/// Each statement is a request of its own, in a new session.
#[track_caller]
fn run(tarn: &Tarn, database: &str, statements: &[&str]) {
    let mut client = connect(tarn, database);
    for sql in statements {
        assert_eq!(ask(&mut client, sql), "", "{sql}");
    }
}

fn query(tarn: &Tarn, database: &str, sql: &str) -> String {
    ask(&mut connect(tarn, database), sql)
}

fn now(tarn: &Tarn) -> String {
    query(tarn, "postgres", "SELECT clock_timestamp()")
}

fn with_shop() -> Tarn {
    let tarn = Tarn::unstarted().with("TARN_PARQUET_MIN_ROWS", 100);
    let store = tarn.scratch().join("store");
    let tarn = tarn.with("TARN_STORE", store.display()).started();
    run(&tarn, "postgres", &["CREATE DATABASE shop"]);
    run(&tarn, "shop", &["CREATE TABLE item (id serial PRIMARY KEY, price int); INSERT INTO item (price) VALUES (1)"]);
    tarn
}

fn price(tarn: &Tarn, database: &str) -> String {
    query(tarn, database, "SELECT price FROM item WHERE id = 1")
}

fn restart_from_the_bucket_alone(tarn: &mut Tarn) {
    tarn.stop();
    fs::remove_dir_all(tarn.data()).unwrap();
    tarn.restart();
}

#[test]
fn branches_go_their_own_ways_and_outlive_their_parents() {
    let mut tarn = with_shop();
    let fill = "INSERT INTO item (price) SELECT 1 FROM generate_series(2, 1000);
        CREATE TABLE event USING columnar AS SELECT n FROM generate_series(1, 1000) n";
    run(&tarn, "shop", &[fill, "CHECKPOINT", "UPDATE item SET price = 2 WHERE id = 1"]);
    let mut busy = connect(&tarn, "shop");
    assert_eq!(ask(&mut busy, "BEGIN; UPDATE item SET price = 100"), "");
    run(&tarn, "postgres", &["CREATE DATABASE child TEMPLATE shop", "create branch \"Twin\" from CHILD;"]);
    assert_eq!(ask(&mut busy, "COMMIT; TRUNCATE event"), "");
    drop(busy);
    let changes = ["INSERT INTO item (price) VALUES (10); DELETE FROM event WHERE n > 10", "CHECKPOINT"];
    run(&tarn, "child", &changes);
    run(&tarn, "child", &["DELETE FROM event WHERE n = 1", "CREATE BRANCH grandchild FROM child"]);

    let sums = |tarn: &Tarn, database| {
        let sql = |executor| {
            format!("SET tarn.executor = {executor}; SELECT sum(price), (SELECT sum(n) FROM event) FROM item")
        };
        let by_rows = query(tarn, database, &sql("'row'"));
        assert_eq!(query(tarn, database, &sql("'columnar'")), by_rows);
        by_rows
    };
    assert_eq!(sums(&tarn, "shop"), "100000|NULL");
    run(&tarn, "postgres", &["DROP DATABASE shop", "PURGE DATABASE shop", "DROP DATABASE child"]);
    for restart in [Tarn::restart, restart_from_the_bucket_alone] {
        assert_eq!([sums(&tarn, "Twin"), sums(&tarn, "grandchild")], ["1001|500500", "1011|54"]);
        restart(&mut tarn);
    }
    run(&tarn, "Twin", &["CHECKPOINT"]);
    run(&tarn, "grandchild", &["CHECKPOINT"]);
    assert_eq!([sums(&tarn, "Twin"), sums(&tarn, "grandchild")], ["1001|500500", "1011|54"]);
}

#[test]
fn a_branch_of_a_moment_has_exactly_the_commits_before_it() {
    let mut tarn = with_shop();
    let (mut client, mut moments) = (connect(&tarn, "shop"), Vec::new());
    for value in 0..12 {
        client.batch_execute(&format!("UPDATE item SET price = {value}")).unwrap();
        moments.push(ask(&mut client, "SELECT clock_timestamp()"));
        if value % 3 == 1 {
            client.batch_execute("CHECKPOINT").unwrap();
        }
    }
    client.batch_execute("DROP TABLE item").unwrap();
    tarn.restart();
    let mut admin = tarn.connect();
    for (value, moment) in moments.iter().enumerate() {
        admin.execute(&format!("CREATE BRANCH at{value} FROM shop AS OF '{moment}'"), &[]).unwrap();
        assert_eq!(price(&tarn, &format!("at{value}")), value.to_string());
    }
}

#[test]
fn a_branch_made_under_load_has_every_acknowledged_commit_and_no_half_of_one() {
    let tarn = with_shop();
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut client = connect(&tarn, "shop");
            for round in 0..150 {
                client
                    .batch_execute(
                        "INSERT INTO item (price) VALUES (-1); UPDATE item SET price = price + 1 WHERE id = 1",
                    )
                    .unwrap();
                if round % 30 == 0 {
                    client.batch_execute("CHECKPOINT").unwrap();
                }
            }
        });
        for number in 0..8 {
            let before: i32 = price(&tarn, "shop").parse().unwrap();
            run(&tarn, "postgres", &[&format!("CREATE BRANCH b{number} FROM shop")]);
            let sql = format!("SELECT sum(price), max(price) >= {before} FROM item");
            assert_eq!(query(&tarn, &format!("b{number}"), &sql), "1|t");
        }
    });
}

#[test]
fn a_restore_keeps_the_name_ends_the_sessions_and_can_be_undone() {
    let mut tarn = with_shop();
    let first = now(&tarn);
    run(&tarn, "shop", &["UPDATE item SET price = 2", "CREATE BRANCH child FROM shop"]);
    let (second, mut old) = (now(&tarn), connect(&tarn, "shop"));
    assert_eq!(ask(&mut old, &format!("RESTORE DATABASE shop TO '{first}'")), "55006");
    assert_eq!(ask(&mut old, "BEGIN; UPDATE item SET price = 99"), "");
    run(&tarn, "postgres", &[&format!("RESTORE DATABASE shop TO '{first}'")]);
    assert!(old.batch_execute("COMMIT").is_err());
    assert_eq!([price(&tarn, "shop"), price(&tarn, "child")], ["1", "2"]);

    run(&tarn, "shop", &["UPDATE item SET price = 3"]);
    let third = now(&tarn);
    run(&tarn, "postgres", &["RESET BRANCH child"]);
    tarn.restart();
    run(&tarn, "postgres", &[&format!("RESTORE DATABASE shop TO '{second}'")]);
    assert_eq!([price(&tarn, "shop"), price(&tarn, "child")], ["2", "3"]);
    restart_from_the_bucket_alone(&mut tarn);
    run(&tarn, "postgres", &[&format!("RESTORE DATABASE shop TO '{third}'")]);
    assert_eq!(price(&tarn, "shop"), "3");
}

#[test]
fn a_dropped_database_comes_back_until_it_is_purged() {
    let mut tarn = with_shop();
    let before = now(&tarn);
    run(&tarn, "shop", &["UPDATE item SET price = 2"]);
    run(&tarn, "postgres", &["DROP DATABASE shop", "CREATE DATABASE shop"]);
    tarn.restart();
    assert_eq!(query(&tarn, "postgres", "UNDROP DATABASE shop"), "42P04");
    run(&tarn, "postgres", &[&format!("CREATE BRANCH rescued FROM shop AS OF '{before}'")]);
    run(&tarn, "postgres", &["ALTER DATABASE shop RENAME TO empty", "UNDROP DATABASE shop"]);
    assert_eq!([price(&tarn, "shop"), price(&tarn, "rescued")], ["2", "1"]);
    assert_eq!(query(&tarn, "postgres", "PURGE DATABASE shop"), "3D000");

    run(&tarn, "postgres", &["DROP DATABASE shop"]);
    let listed = |tarn: &Tarn| {
        let rows = tarn.connect().query("SHOW BRANCHES", &[]).unwrap();
        rows.iter().map(|row| row.get::<_, &str>("name")).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(listed(&tarn), "postgres empty rescued shop");
    run(&tarn, "postgres", &["PURGE DATABASE shop"]);
    tarn.restart();
    restart_from_the_bucket_alone(&mut tarn);
    for sql in ["UNDROP DATABASE shop".to_owned(), format!("RESTORE DATABASE shop TO '{before}'")] {
        assert_eq!(query(&tarn, "postgres", &sql), "3D000");
    }
    assert_eq!([listed(&tarn), price(&tarn, "rescued")], ["postgres empty rescued", "1"]);
}

#[test]
fn what_cannot_be_done_is_refused_and_changes_nothing() {
    let tarn = with_shop();
    let (moment, mut admin) = (now(&tarn), tarn.connect());
    let refusals = [
        ("CREATE BRANCH b FROM nothing", "3D000"),
        ("CREATE BRANCH postgres FROM shop", "42P04"),
        ("CREATE BRANCH b FROM shop AS OF '2001-01-01'", "22023"),
        ("CREATE BRANCH b FROM shop AS OF 'infinity'", "22023"),
        ("CREATE BRANCH b FROM shop AS OF '-infinity'", "22023"),
        ("CREATE BRANCH b FROM shop AS OF 'noon-ish'", "22007"),
        ("CREATE BRANCH b FROM shop AS OF", "42601"),
        ("CREATE BRANCH b FROM shop please", "42601"),
        ("CREATE BRANCH b FROM shop; SELEC 1", "42601"),
        ("SELECT 1; CREATE BRANCH b FROM shop", "25001"),
        ("RESET BRANCH shop", "55000"),
        ("UNDROP DATABASE shop", "3D000"),
        ("ALTER DATABASE shop RESTORE_WINDOW '-1 day'", "22023"),
        ("ALTER DATABASE shop RESTORE_WINDOW '2 years'", "22023"),
    ];
    for (sql, state) in refusals {
        assert_eq!(ask(&mut admin, sql), state, "{sql}");
    }

    let setup = format!("CREATE ROLE ann LOGIN CREATEDB PASSWORD '{PASSWORD}'; ALTER DATABASE shop IS_TEMPLATE true");
    run(&tarn, "postgres", &[&setup, "CREATE DATABASE gone", "DROP DATABASE gone"]);
    let mut ann = Client::connect(&tarn.url("postgres").replacen("postgres:", "ann:", 1), NoTls).unwrap();
    let past = [format!("CREATE BRANCH b FROM shop AS OF '{moment}'"), format!("RESTORE DATABASE shop TO '{moment}'")];
    for sql in [&past[0], &past[1], "CREATE BRANCH b FROM postgres", "UNDROP DATABASE gone", "PURGE DATABASE gone"] {
        assert_eq!(ask(&mut ann, sql), "42501", "{sql}");
    }
    assert_eq!(ask(&mut ann, "CREATE BRANCH b FROM shop"), "");

    run(&tarn, "postgres", &["ALTER DATABASE shop RESTORE_WINDOW '0' IS_TEMPLATE false"]);
    assert_eq!(ask(&mut admin, &past[1]), "22023");
    run(&tarn, "postgres", &["DROP DATABASE shop"]);
    assert_eq!([ask(&mut admin, "UNDROP DATABASE shop"), price(&tarn, "b")], ["3D000", "1"]);
}
