//! `tarn backup`, `tarn restore` and `tarn verify`, and the routes behind them.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, thread};

use postgres::{Client, NoTls};
use serde_json::{Value, json};
use tarn_format::backup::{self, Content, Description, Entries, Frames, MAX_PART_BYTES, Part};
use tarn_format::{StorageId, Versioned, key};

use crate::commands::{assert_refused, command, json_of};
use crate::harness::{Minio, Tarn, ask, stdout_of, wait_until};
use crate::web::{Reply, Web};

const SHOP: &str = "
    CREATE TYPE mood AS ENUM ('sad', 'glad');
    CREATE TYPE place AS (x int, y int);
    CREATE DOMAIN price AS numeric(8, 2) CHECK (VALUE >= 0);
    CREATE SCHEMA back AUTHORIZATION ann;
    CREATE TABLE item (id serial PRIMARY KEY, gone int, name text UNIQUE, cost price, feel mood, at place, tags jsonb);
    CREATE INDEX ON item USING gin (tags);
    INSERT INTO item (name, cost, feel, at, tags)
        SELECT 'item ' || n, n / 7.0, 'glad', (n, 1)::place, jsonb_build_object('n', n) FROM generate_series(1, 300) n;
    ALTER TABLE item DROP gone, ADD stock int DEFAULT 5;
    CREATE TABLE event (id int PRIMARY KEY, at timestamptz, by name) USING columnar WITH (time_key = at);
    INSERT INTO event SELECT n, '2024-01-01'::timestamptz + n * interval '9 min', 'bob' FROM generate_series(1, 500) n;
    CREATE TABLE sale (item int REFERENCES item, day date) PARTITION BY RANGE (day);
    CREATE TABLE sale_all PARTITION OF sale DEFAULT;
    INSERT INTO sale VALUES (1, '2024-01-01');
    CREATE MATERIALIZED VIEW total AS SELECT sum(cost) FROM item;
    CREATE VIEW back.cheap AS SELECT name FROM item WHERE cost < 1;
    CREATE FUNCTION who() RETURNS name SECURITY DEFINER RETURN current_user;
    ALTER FUNCTION who OWNER TO ann;
    ALTER TABLE item OWNER TO ann;
    GRANT SELECT (name) ON item TO bob;
    GRANT SELECT ON event TO bob WITH GRANT OPTION;
    ALTER TABLE event ENABLE ROW LEVEL SECURITY;
    CREATE POLICY few ON event TO bob USING (id <= 3);
    ALTER DEFAULT PRIVILEGES FOR ROLE ann GRANT SELECT ON TABLES TO bob;
    REVOKE USAGE ON SCHEMA information_schema FROM PUBLIC";

fn connect(tarn: &Tarn, database: &str) -> Client {
    Client::connect(&tarn.url(database), NoTls).unwrap()
}

#[track_caller]
fn run(client: &mut Client, statements: &[&str]) {
    statements.iter().for_each(|sql| client.batch_execute(sql).unwrap_or_else(|error| panic!("{sql}: {error:?}")));
}

fn at(tarn: &Tarn, words: &str, folder: &Path) -> Command {
    command(tarn, words, &[folder.to_str().unwrap()])
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

fn databases(tarn: &Tarn) -> String {
    ask(&mut tarn.connect(), "SELECT datname FROM pg_database WHERE datname NOT LIKE 'template%' ORDER BY 1")
}

#[test]
fn a_branch_comes_back_whole_in_another_deployment_tenant_and_name() {
    let (tarn, folder) = (Tarn::unstarted().with("TARN_PARQUET_MIN_ROWS", 100).started(), tempfile::tempdir().unwrap());
    let admin = &mut tarn.connect();
    run(admin, &["CREATE ROLE ann LOGIN PASSWORD 'secret'; CREATE ROLE bob; CREATE ROLE cy", "CREATE DATABASE parent"]);
    run(&mut connect(&tarn, "parent"), &[SHOP, "CHECKPOINT", "DELETE FROM event WHERE id > 400"]);
    run(admin, &["CREATE BRANCH shop FROM parent", "DROP DATABASE parent WITH (FORCE)", "PURGE DATABASE parent"]);
    run(admin, &["ALTER DATABASE shop OWNER TO ann; ALTER DATABASE shop SET work_mem = '9MB'"]);
    run(admin, &["REVOKE CONNECT ON DATABASE shop FROM PUBLIC; GRANT CONNECT ON DATABASE shop TO bob"]);
    let shop = &mut connect(&tarn, "shop");
    // Nothing keeps a role from being dropped for the sake of another database.
    run(shop, &["UPDATE item SET stock = 0 WHERE id = 2; CREATE TABLE secret (); GRANT ALL ON secret TO cy"]);
    run(admin, &["DROP ROLE cy"]);
    let dump = |tarn: &Tarn, user: &str, database: &str| {
        let mut pg_dump = tarn.program("pg_dump");
        let dump = stdout_of(pg_dump.args(["--restrict-key=x", "--exclude-table=secret", "-U", user, database]));
        dump.lines().filter(|line| !line.contains("setval")).map(str::to_owned).collect::<Vec<_>>()
    };
    let expected = dump(&tarn, "postgres", "shop");
    run(shop, &["BEGIN; DELETE FROM sale"]);
    assert_eq!(json_of(&mut at(&tarn, "backup shop", folder.path()))["database"], "shop");
    drop(tarn);

    let mut other = Tarn::unstarted().with("TARN_PARQUET_MIN_ROWS", 100).started();
    let acme = Web::operator(&other).new_tenant("acme");
    // They take the OIDs that the backup's roles had.
    for role in ["bob", "eve", "mallory"] {
        assert_eq!(acme.sql(&format!("CREATE ROLE {role}")), json!([]));
    }
    let restored = json_of(&mut at(&other, "restore -t acme --name copy", folder.path()));
    assert_eq!((&restored["database"], &restored["new_roles"]), (&json!("copy"), &json!(["ann"])));
    other.restart();
    assert_eq!(dump(&other, "postgres.acme", "copy"), expected);
    let copy = &mut Client::connect(&other.url("copy").replacen("postgres:", "postgres.acme:", 1), NoTls).unwrap();
    for (sql, answer) in [
        ("SHOW work_mem; SELECT who()", "9MB ann"),
        (
            "SELECT datdba::regrole, datacl FROM pg_database WHERE datname = 'copy'",
            "ann|{=T/ann,ann=CTc/ann,bob=c/ann}",
        ),
        ("SELECT rolcanlogin, rolpassword FROM pg_authid WHERE rolname = 'ann'", "f|NULL"),
        ("SELECT has_table_privilege('mallory', 'secret', 'SELECT')", "f"),
        ("SET ROLE bob; SELECT count(*) FROM event; RESET ROLE", "3"),
        ("SET tarn.executor = columnar; SELECT count(*), (SELECT sum(stock) FROM item) FROM event", "400|1495"),
        ("SET tarn.executor = row; SET enable_seqscan = off; SELECT id FROM item WHERE tags @> '{\"n\": 7}'", "7"),
        ("INSERT INTO item (name) VALUES ('item 9')", "23505"),
        ("INSERT INTO item (name) VALUES ('new') RETURNING id > 300; SELECT count(*) FROM item", "t 301"),
        ("CREATE TABLE fresh AS SELECT 1; TABLE fresh; SELECT count(*) FROM sale", "1 1"),
        ("ALTER DEFAULT PRIVILEGES FOR ROLE ann REVOKE SELECT ON TABLES FROM bob; TABLE pg_default_acl", ""),
        ("CHECKPOINT", ""),
    ] {
        assert_eq!(ask(copy, sql), answer, "{sql}");
    }
    assert!(files(&other.data().join("store")).iter().any(|path| path.extension().is_some_and(|it| it == "parquet")));
}

#[test]
fn a_backup_on_s3_is_one_commit_of_a_database_in_use() {
    let (tarn, minio, is_done) = (Tarn::start(), Minio::start(), AtomicBool::new(false));
    let on_s3 = |words: &str| {
        let mut command = command(&tarn, words, &[]);
        command.envs(minio.variables());
        command
    };
    let client = &mut tarn.connect();
    let tables = "CREATE TABLE credit (n int); CREATE TABLE padding (text text); CREATE TABLE debit (n int);
        INSERT INTO padding SELECT repeat(md5(n::text), 3000) FROM generate_series(1, 200) n";
    run(client, &[tables]);
    let moment = ask(client, "SELECT to_json(clock_timestamp()) #>> '{}'");
    let acknowledged = thread::scope(|scope| {
        scope.spawn(|| {
            let mut writer = tarn.connect();
            while !is_done.load(Ordering::Relaxed) {
                run(&mut writer, &["INSERT INTO credit VALUES (1); INSERT INTO debit VALUES (1)"]);
            }
        });
        let count = wait_until("a commit", || Some(ask(client, "SELECT count(*) FROM debit")).filter(|it| it != "0"));
        let outcome = on_s3("backup postgres s3://tarn/backups/live").output().unwrap();
        is_done.store(true, Ordering::Relaxed);
        assert!(outcome.status.success(), "{outcome:?}");
        count
    });
    assert!(json_of(on_s3("verify s3://tarn/backups/live").env_remove("TARN_URL"))["parts"].as_u64() >= Some(6));
    assert_refused(&mut on_s3("backup postgres s3://tarn/backups/live"), "never overwrites");
    assert_refused(&mut on_s3("restore s3://tarn/backups/absent"), "there is no backup");
    assert_refused(&mut on_s3("restore s3://tarn/backups/live"), "\"postgres\" already exists");
    stdout_of(&mut on_s3("restore s3://tarn/backups/live --name live"));
    let balance = format!("SELECT count(*) = (SELECT count(*) FROM credit), count(*) >= {acknowledged} FROM debit");
    assert_eq!(ask(&mut connect(&tarn, "live"), &balance), "t|t");
    let digest = "SELECT md5(string_agg(md5(text), '' ORDER BY ctid)) FROM padding";
    assert_eq!(ask(&mut connect(&tarn, "live"), digest), ask(client, digest));

    stdout_of(&mut on_s3(&format!("backup postgres s3://tarn/backups/past --as-of {moment}")));
    stdout_of(&mut on_s3("restore s3://tarn/backups/past --name past"));
    assert_eq!(ask(&mut connect(&tarn, "past"), "SELECT count(*) FROM padding; TABLE debit"), "200");
}

#[test]
fn a_damaged_or_unfinished_backup_is_refused_and_leaves_nothing() {
    let tarn = Tarn::start();
    let (folder, operator) = (tarn.scratch().join("backup"), Web::operator(&tarn));
    run(&mut tarn.connect(), &["CREATE ROLE ann; CREATE TABLE t AS SELECT repeat('x', 9000); GRANT ALL ON t TO ann"]);
    assert_refused(&mut at(&tarn, "verify", &folder), "there is no backup");
    assert_refused(&mut at(&tarn, "backup absent", &folder), "does not exist");
    stdout_of(&mut at(&tarn, "backup postgres", &folder));
    assert_refused(&mut at(&tarn, "backup postgres", &folder), "never overwrites");
    operator.new_tenant("acme");
    let restore = || at(&tarn, "restore -t acme --name copy", &folder);
    assert_eq!(files(&folder).len(), 5);
    for path in files(&folder) {
        let sound = fs::read(&path).unwrap();
        let mut flipped = sound.clone();
        flipped[sound.len() / 2] ^= 1;
        let absence = if path.ends_with("manifest.json") { "it was interrupted" } else { "is missing" };
        for (bytes, reason) in [(Some(&flipped[..]), "damaged"), (Some(&sound[..9]), "damaged"), (None, absence)] {
            bytes.map_or_else(|| fs::remove_file(&path), |bytes| fs::write(&path, bytes)).unwrap();
            assert_refused(&mut at(&tarn, "verify", &folder), reason);
            assert_refused(&mut restore(), reason);
        }
        fs::write(&path, sound).unwrap();
    }
    let manifest = fs::read_to_string(folder.join("manifest.json")).unwrap();
    fs::write(folder.join("manifest.json"), manifest.replace("\"version\":1", "\"version\":2")).unwrap();
    assert_refused(&mut restore(), "format version 2");
    fs::write(folder.join("manifest.json"), manifest).unwrap();

    operator.ok("PUT /v1/tenants/acme/quota", json!({ "max_storage_bytes": 5000 }));
    assert_refused(&mut restore(), "max_storage_bytes");
    operator.ok("PUT /v1/tenants/acme/quota", json!({ "max_storage_bytes": null }));
    let acme = operator.get("/v1/tenants/acme");
    assert_eq!((&acme["database_count"], &acme["role_count"]), (&json!(1), &json!(1)));
    let key = operator.new_key("acme", json!({ "scope": "admin" }));
    stdout_of(restore().env("TARN_TOKEN", &key));
    assert_refused(at(&tarn, "backup postgres -t default", &folder.join("other")).env("TARN_TOKEN", key), "forbidden");
}

/// A backup as the API gives it, taken apart.
#[derive(Clone)]
struct Forgery {
    description: Description,
    definitions: Vec<(Vec<u8>, Vec<u8>)>,
    data: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Forgery {
    fn of(stream: &[u8]) -> Self {
        let mut frames = Frames::default();
        frames.push(stream);
        let mut next = || frames.take(MAX_PART_BYTES).unwrap().unwrap();
        let description = Description::unseal(&next()).unwrap();
        let [definitions, data] = [(); 2].map(|()| match Part::unseal(&next()).unwrap().content {
            Content::Definitions(entries) | Content::Data(entries) => {
                entries.iter().flatten().map(|(key, value)| (key.to_vec(), value.to_vec())).collect()
            }
            other => panic!("{other:?}"),
        });
        Self { description, definitions, data }
    }

    fn encode(&self) -> Vec<u8> {
        let [definitions, data] = [&self.definitions, &self.data].map(|pairs| {
            let mut entries = Entries::default();
            pairs.iter().for_each(|(key, value)| entries.push(key, value));
            entries
        });
        let contents = [Content::Definitions(definitions), Content::Data(data), Content::End];
        let parts = contents.into_iter().zip(1..).map(|(content, number)| Part { number, content }.seal());
        [self.description.seal()].into_iter().chain(parts).flat_map(backup::frame).flatten().collect()
    }

    fn redefine(&mut self, name: &str, edit: impl Fn(&mut Value)) {
        for (_, value) in &mut self.definitions {
            let mut object: Value = serde_json::from_slice(&value[1..]).unwrap();
            let fields = object.as_object_mut().unwrap().values_mut().next().unwrap();
            if fields["header"]["name"] == name {
                edit(fields);
                *value = [&value[..1], object.to_string().as_bytes()].concat();
            }
        }
    }

    fn put(&mut self, storage: StorageId, suffix: &[u8], value: &[u8]) {
        self.data.push((key::join(storage, suffix), value.to_vec()));
    }
}

fn upload(web: &Web, name: &str, stream: Vec<u8>) -> Reply {
    Reply::to(web.request(&format!("POST /v1/tenants/default/databases/{name}/from-backup")).body(stream))
}

#[test]
fn a_backup_that_tarn_did_not_write_cannot_harm_the_server() {
    let tarn = Tarn::start();
    let schema = "CREATE TABLE t (at timestamptz) USING columnar WITH (time_key = at); INSERT INTO t VALUES (now());
        CREATE DOMAIN d AS int; CREATE TYPE c AS (n int);
        CREATE TABLE p (n int) PARTITION BY LIST (n); CREATE TABLE q PARTITION OF p DEFAULT";
    run(&mut tarn.connect(), &[schema]);
    let operator = Web::operator(&tarn);
    let stream = operator.call("POST /v1/tenants/default/databases/postgres/backup", Value::Null).bytes.unwrap();
    let sound = Forgery::of(&stream);
    let refuses = |reason: &str, forge: &dyn Fn(&mut Forgery)| {
        let mut forgery = sound.clone();
        forge(&mut forgery);
        let reply = upload(&operator, "forged", forgery.encode());
        assert!(reply.status == 400 && reply.text().contains(reason), "{reason}: {}", reply.text());
    };
    for storage in [StorageId::BASE_METADATA, StorageId::LAYOUTS, StorageId::CATALOG, StorageId(u64::MAX)] {
        refuses("no table or index has", &|it| it.put(storage, b"object/databases/0/base", b""));
        refuses("cannot have storage", &|it| it.redefine("t", |table| table["storage"] = storage.0.into()));
    }
    let counter = |next: u64| [&[1][..], &next.to_le_bytes()].concat();
    refuses("its counters", &|it| it.put(StorageId::COUNTERS, b"s", &counter(StorageId::BASE_METADATA.0)));
    refuses("its counters", &|it| it.put(StorageId::COUNTERS, b"s", &counter(u64::MAX)));
    refuses("unknown key", &|it| it.definitions.push((key::join(StorageId::BASE_METADATA, b"position"), vec![])));
    refuses("nested too deeply", &|it| it.definitions[0].1 = [&[1][..], &[b'['; 1_000_000]].concat());
    refuses("does not fit", &|it| it.data.last_mut().unwrap().1 = vec![0xff; 20]);
    refuses("cannot be stored", &|it| it.redefine("t", |table| table["clustering"]["period_us"] = 0.into()));
    refuses("does not belong", &|it| it.redefine("t", |table| table["header"]["owner"] = 20_000.into()));
    refuses("list of roles", &|it| it.description.roles.push((20_000, Some("pg_monitor".into()))));
    refuses("contains itself", &|it| {
        it.redefine("d", |domain| domain["kind"]["Domain"]["base"]["oid"] = domain["header"]["oid"].clone());
    });
    refuses("contains itself", &|it| it.redefine("c", |ty| ty["columns"][0]["ty"]["oid"] = ty["array_type"].clone()));
    refuses("contains itself", &|it| it.redefine("q", |it| it["partition_of"]["parent"] = it["header"]["oid"].clone()));
    assert_eq!(upload(&operator, "cut", stream[..stream.len() - 1].to_vec()).outcome(), "400 invalid_request");
    assert_eq!(upload(&operator, "huge", vec![0xff; 8]).outcome(), "413 too_large");
    assert_eq!(upload(&operator, "sound", sound.encode()).outcome(), "201");
    assert_eq!(databases(&tarn), "postgres sound");
}

/// A request that the server has to wait for, as HTTP/1.0 has no chunks.
fn begin(tarn: &Tarn, route: &str, length: usize) -> TcpStream {
    let token = fs::read_to_string(tarn.data().join("admin-token")).unwrap();
    let mut socket = TcpStream::connect(tarn.http_address()).unwrap();
    let headers = format!("Authorization: Bearer {}\r\nContent-Length: {length}", token.trim());
    write!(socket, "POST /v1/tenants/default/databases/{route} HTTP/1.0\r\n{headers}\r\n\r\n").unwrap();
    socket
}

#[test]
fn a_slow_backup_outlives_its_purged_database_and_a_crash_ends_a_restore_without_trace() {
    let mut tarn = Tarn::start();
    let folders = tarn.data().join("store/databases");
    run(&mut tarn.connect(), &["CREATE DATABASE big"]);
    let fill = "CREATE TABLE t AS SELECT n, repeat(md5(n::text), 3000) AS text FROM generate_series(1, 500) n";
    run(&mut connect(&tarn, "big"), &[fill, "CHECKPOINT"]);
    tarn.restart();
    let mut download = BufReader::new(begin(&tarn, "big/backup", 0));
    assert!(download.by_ref().lines().take_while(|line| !line.as_ref().unwrap().is_empty()).count() > 1);
    run(&mut connect(&tarn, "big"), &["TRUNCATE t", "CHECKPOINT"]);
    run(&mut tarn.connect(), &["DROP DATABASE big WITH (FORCE)", "PURGE DATABASE big"]);
    wait_until("all but the backup's base to go", || (files(&folders.join("2/wake")).len() == 1).then_some(()));
    let mut stream = Vec::new();
    download.read_to_end(&mut stream).unwrap();

    let mut interrupted = begin(&tarn, "half/from-backup", stream.len());
    interrupted.write_all(&stream[..stream.len() / 2]).unwrap();
    wait_until("the restore to reach the bucket", || files(&folders.join("4")).pop());
    tarn.restart();
    assert_eq!(upload(&Web::operator(&tarn), "back", stream).outcome(), "201");
    let intact = "SELECT count(*) FROM t WHERE text = repeat(md5(n::text), 3000)";
    assert_eq!([ask(&mut connect(&tarn, "back"), intact), databases(&tarn)], ["500", "back postgres"]);
    // A kill can leave half an upload, which a folder gets rid of only an hour later.
    let is_staged = |path: &PathBuf| path.to_string_lossy().contains('#');
    for id in ["2", "3", "4"] {
        wait_until("the bucket to shrink", || files(&folders.join(id)).iter().all(is_staged).then_some(()));
    }
}

#[test]
fn a_tenant_runs_only_so_many_at_a_time() {
    let tarn = Tarn::start();
    let backup = || Web::operator(&tarn).call("POST /v1/tenants/default/databases/postgres/backup", Value::Null).status;
    let mut waiting = Vec::new();
    wait_until("a refusal", || {
        waiting.push(begin(&tarn, "new/from-backup", 100));
        (backup() == 429).then_some(())
    });
    drop(waiting);
    wait_until("room again", || (backup() == 200).then_some(()));
}
