//! `tarn import` and `tarn export`, run as a user runs them.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

use postgres::Client;

use crate::harness::{Minio, PASSWORD, Tarn, ask, stdout_of, wait_until};

/// A server, and a folder to run the commands in.
struct Desk {
    client: Client,
    tarn: Tarn,
    folder: tempfile::TempDir,
    variables: Vec<(&'static str, String)>,
}

impl Desk {
    fn new() -> Self {
        Self::at(Tarn::start())
    }

    fn at(tarn: Tarn) -> Self {
        let variables =
            vec![("TARN_DATABASE_URL", tarn.url("postgres")), ("AWS_EC2_METADATA_DISABLED", "true".to_owned())];
        Self { client: tarn.connect(), tarn, folder: tempfile::tempdir().unwrap(), variables }
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tarn"));
        command.args(arguments).current_dir(&self.folder).env_clear().envs(self.variables.clone());
        command
    }

    /// What it tells the user.
    #[track_caller]
    fn outcome(&self, arguments: &[&str], should_succeed: bool) -> String {
        let output = self.command(arguments).output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(if should_succeed { 0 } else { 1 }), "{arguments:?}: {said}");
        said
    }

    #[track_caller]
    fn run(&self, arguments: &[&str]) -> String {
        self.outcome(arguments, true)
    }

    #[track_caller]
    fn refuses(&self, arguments: &[&str], phrase: &str) {
        let said = self.outcome(arguments, false);
        assert!(said.contains(phrase), "{said}");
    }

    fn write(&self, name: &str, contents: &str) {
        fs::write(self.folder.path().join(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.folder.path().join(name)).unwrap()
    }

    fn files(&self) -> usize {
        fs::read_dir(&self.folder).unwrap().count()
    }

    #[track_caller]
    fn execute(&mut self, sql: &str) {
        self.client.batch_execute(sql).unwrap();
    }

    fn ask(&mut self, sql: &str) -> String {
        ask(&mut self.client, sql)
    }

    #[track_caller]
    fn rows(&mut self, table: &str) -> Vec<String> {
        let rows = self.client.query(&format!("SELECT t::text FROM {table} t ORDER BY id"), &[]).unwrap();
        rows.iter().map(|row| row.get(0)).collect()
    }

    fn types(&mut self, table: &str) -> String {
        self.ask(&format!(
            "SELECT string_agg(format_type(atttypid, atttypmod), ', ' ORDER BY attnum) FROM pg_attribute
             WHERE attrelid = '{table}'::regclass AND attnum > 0"
        ))
    }
}

const EVERY_TYPE: &str = r#"
    CREATE TABLE original (
        id integer, flag boolean, small smallint, big bigint, single real, wide double precision, price numeric(10,2),
        huge numeric(60,5), free numeric, day date, clock time, stamp timestamp, instant timestamptz, span interval,
        key uuid, bytes bytea, words text, document jsonb, counts integer[], labels text[], keys uuid[], grid integer[]
    );
    INSERT INTO original VALUES
        (1, true, -32768, 9223372036854775807, 1.1, 1e-300, -0.05, 1e54, 1.125, '2024-02-29', '10:30:00.000001',
         '1969-12-31 23:59:59.5', '2024-06-01 12:00+05:30', '1 year -2 days 00:00:00.000001',
         'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '\x00ff', E' a,"b";\t\\N\r\n\né ', '{"a": [1.10, null, "\\\n"]}',
         '{1,NULL}', '{"",NULL,"NULL","a\"\\,}"}', '{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11}', '{{1,2},{3,4}}'),
        (2, false, 0, 0, 'NaN', '-Infinity', 0, 0, 'NaN', 'infinity', '24:00', '-infinity', '0044-03-15 12:00+00 BC',
         '0', NULL, '', '', '"text"', '{}', '{}', '{}', '[0:1]={1,2}'),
        (3, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '12345-01-01', NULL, NULL, NULL, NULL, NULL, NULL, NULL,
         NULL, NULL, NULL, NULL, NULL)"#;

#[test]
fn every_type_comes_back_from_every_format() {
    let mut desk = Desk::new();
    desk.execute(EVERY_TYPE);
    desk.variables.push(("PGOPTIONS", "-c TimeZone=Asia/Kolkata -c DateStyle=German".to_owned()));
    for file in ["copy.csv", "copy.tsv", "copy.jsonl", "copy.parquet"] {
        desk.execute("DROP TABLE IF EXISTS copy; CREATE TABLE copy (LIKE original)");
        desk.run(&["export", file, "--table", "original"]);
        desk.run(&["import", file]);
        assert_eq!(desk.rows("copy"), desk.rows("original"), "{file}");
    }
    desk.run(&["import", "copy.parquet", "--table", "created"]);
    assert_eq!(desk.rows("created"), desk.rows("original"));
    assert_eq!(desk.types("created"), desk.types("original"));
}

#[test]
fn a_numeric_without_a_scale_is_a_parquet_decimal_that_fits() {
    let mut desk = Desk::new();
    desk.run(&["export", "sums.parquet", "--query", "VALUES (1.5), (-0.125), (1e20);"]);
    desk.run(&["import", "sums.parquet"]);
    assert_eq!(desk.types("sums"), "numeric(38,3)");
    assert_eq!(desk.ask("SELECT * FROM sums ORDER BY 1"), "-0.125 1.500 100000000000000000000.000");
}

#[test]
fn a_table_is_created_and_then_added_to() {
    let mut desk = Desk::new();
    desk.write("Price List.csv", "\u{feff}Prices;;\r\n;;\r\nID;Valid From;Price\r\n1;31.01.2024;1.234,50\r\n;;\r\n");
    assert!(desk.run(&["import", "Price List.csv", "--type", "id=integer"]).contains("Imported 1 row"));
    assert_eq!(desk.types("price_list"), "integer, date, numeric");

    desk.execute(
        "ALTER TABLE price_list ADD note text DEFAULT 'none', ADD twice int GENERATED ALWAYS AS (id * 2) STORED",
    );
    let mut piped = desk.command(&["import", "-", "--format", "jsonl", "--table", "public.Price_List", "--quiet"]);
    let mut child = piped.stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(br#"{"PRICE": 2, "twice": 0, "validFrom": "1 Feb 2024", "id": 2}"#).unwrap();
    assert!(child.wait().unwrap().success());
    assert_eq!(desk.rows("price_list"), ["(1,2024-01-31,1234.50,none,2)", "(2,2024-02-01,2,none,4)"]);
}

#[test]
fn a_failed_import_names_the_files_line_and_changes_nothing() {
    let mut desk = Desk::new();
    let many: String = (2..20_000).map(|id| format!("{id},x\n")).collect();
    desk.write("notes.csv", &format!("id,note\n1,\"two\nlines\"\n\n{many}70000,x\n1,x\n"));
    desk.refuses(
        &["import", "notes.csv", "--type", "id=smallint"],
        "line 20003, column \"id\": value \"70000\" is out",
    );
    desk.refuses(&["import", "notes.csv", "--type", "note=date"], "line 2, column \"note\"");
    assert_eq!(desk.ask("SELECT * FROM notes"), "42P01");
    desk.execute("CREATE TABLE notes (id integer PRIMARY KEY, note text)");
    desk.refuses(&["import", "notes.csv"], "line 20004: duplicate key");
    assert_eq!(desk.ask("SELECT count(*) FROM notes"), "0");
}

#[test]
fn a_role_that_may_only_insert_can_import() {
    let mut desk = Desk::new();
    desk.execute("CREATE TYPE mood AS ENUM ('up'); CREATE DOMAIN age AS integer; CREATE TABLE t (id age, mood mood)");
    desk.execute("CREATE ROLE loader LOGIN PASSWORD 'secret'; GRANT INSERT ON t TO loader");
    desk.write("t.csv", "id,mood\n1.0,up\n");
    let url = format!("postgresql://loader:secret@{}/postgres", desk.tarn.pg_address());
    desk.run(&["import", "t.csv", "--url", &url]);
    desk.refuses(&["export", "--table", "t", "--url", &url], "permission denied");
    assert_eq!(desk.rows("t"), ["(1,up)"]);
}

#[test]
fn names_and_cells_stay_text() {
    let mut desk = Desk::new();
    desk.execute("CREATE TABLE kept (id integer)");
    desk.write("f.csv", "id,\"=a\"\" text); DROP TABLE kept; --\"\n-1,=1+1\n2,'@x\n3,'y\n4,Total\n");
    let table = r#""x""; DROP TABLE kept; --""#;
    desk.run(&["import", "f.csv", "--keep-names", "--table", table]);
    desk.refuses(&["import", "f.csv", "--type", "id=int); DROP TABLE kept; --"], "is not a type");
    desk.refuses(&["export", "--query", "SELECT 1) TO STDOUT; DROP TABLE kept; --"], "syntax error");
    desk.refuses(&["export", "--query", "DELETE FROM kept RETURNING id"], "read-only");
    assert_eq!(desk.ask("SELECT count(*) FROM kept"), "0");

    assert!(desk.run(&["export", "plain.csv", "--table", table]).contains("--spreadsheet"));
    desk.run(&["export", "sheet.csv", "--table", table, "--spreadsheet"]);
    let guarded = "\u{feff}id,\"'=a\"\" text); DROP TABLE kept; --\"\n-1,'=1+1\n2,''@x\n3,'y\n4,\"Total\"\n";
    assert_eq!(desk.read("sheet.csv"), guarded);
    desk.run(&["import", "plain.csv"]);
    desk.run(&["import", "sheet.csv", "--spreadsheet"]);
    assert_eq!([desk.rows("plain"), desk.rows("sheet")], [desk.rows(table), desk.rows(table)]);
}

#[test]
fn standard_output_has_only_the_rows() {
    let desk = Desk::new();
    let query = "SELECT NULL AS a, '' AS b, 1.50 AS c, timestamptz '2024-01-31 10:00Z' AS d, ARRAY[true] AS e -- all";
    let export = |flags: &[&str]| stdout_of(desk.command(&["export", "--query", query]).args(flags));
    assert_eq!(export(&[]), "a,b,c,d,e\n,\"\",1.50,2024-01-31 10:00:00+00,{t}\n");
    assert_eq!(
        export(&["--null", "1.50", "--delimiter", ";"]),
        "a;b;c;d;e\n1.50;\"\";\"1.50\";2024-01-31 10:00:00+00;{t}\n"
    );
    assert_eq!(
        export(&["--format", "jsonl"]),
        "{\"a\":null,\"b\":\"\",\"c\":1.50,\"d\":\"2024-01-31T10:00:00+00:00\",\"e\":[true]}\n"
    );
}

#[test]
fn a_failed_or_interrupted_export_leaves_the_old_file_and_no_other() {
    let desk = Desk::new();
    let failing = "SELECT 1 / (50000 - n) FROM generate_series(1, 50000) n";
    desk.write("old.csv", "old");
    desk.refuses(&["export", "old.csv", "--query", "SELECT 1 AS n"], "--overwrite");
    desk.refuses(&["export", "old.csv", "--overwrite", "--query", failing], "division by zero");
    desk.refuses(&["export", "new.parquet", "--query", failing], "division by zero");

    let mut child =
        desk.command(&["export", "old.csv", "--overwrite", "--query", "SELECT pg_sleep(600)"]).spawn().unwrap();
    wait_until("the draft", || (desk.files() == 2).then_some(()));
    // SAFETY: `kill` takes no pointers, and the child has not been reaped, so the id is still its own.
    assert_eq!(unsafe { libc::kill(child.id() as i32, libc::SIGINT) }, 0);
    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert_eq!((desk.read("old.csv"), desk.files()), ("old".to_owned(), 1));

    desk.run(&["export", "old.csv", "--overwrite", "--query", "SELECT 1 AS n"]);
    assert_eq!((desk.read("old.csv"), desk.files()), ("n\n1\n".to_owned(), 1));
}

#[test]
fn files_go_to_a_bucket_and_come_back() {
    let minio = Minio::start();
    let announce = ["sh", "-c", r#"echo "Bucket: $AWS_ENDPOINT_URL" && exec "$@""#, "sh"];
    let mut desk = Desk::at(Tarn::unstarted().on(&minio).through(&announce).started());
    desk.variables.push(("AWS_ENDPOINT_URL", desk.tarn.printed("Bucket: ").unwrap()));
    let settings = [("AWS_ALLOW_HTTP", "true"), ("AWS_ACCESS_KEY_ID", "tarn"), ("AWS_SECRET_ACCESS_KEY", PASSWORD)];
    desk.variables.extend(settings.map(|(name, value)| (name, value.to_owned())));
    // As CSV, this is uploaded in two parts.
    desk.execute("CREATE TABLE t AS SELECT id, repeat('x', 90000) AS filler FROM generate_series(1, 100) id");
    for (url, table) in [("s3://tarn/out/small #1.parquet", "small_1"), ("s3://tarn/out/large.csv", "large")] {
        desk.run(&["export", url, "--table", "t"]);
        desk.refuses(&["export", url, "--query", "SELECT 1"], "--overwrite");
        desk.refuses(&["export", url, "--overwrite", "--query", "SELECT 1 / (id - 100) FROM t"], "division by zero");
        desk.run(&["import", url]);
        assert!(desk.rows(table) == desk.rows("t"), "{url}");
    }
    desk.refuses(&["import", "s3://tarn/absent.csv"], "not in the bucket");
}

#[test]
fn the_pg_variables_connect_and_tls_is_verified() {
    let (tarn, certified) = (Tarn::unstarted(), rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    let (certificate, key) = (tarn.scratch().join("server.crt"), tarn.scratch().join("server.key"));
    fs::write(&certificate, certified.cert.pem()).unwrap();
    fs::write(&key, certified.signing_key.serialize_pem()).unwrap();
    let mut desk =
        Desk::at(tarn.with("TARN_TLS_CERT", certificate.display()).with("TARN_TLS_KEY", key.display()).started());
    let port = desk.tarn.pg_address().rsplit_once(':').unwrap().1.to_owned();
    desk.variables = vec![("PGPORT", port), ("PGSSLMODE", "verify-full".to_owned())];
    let export = ["export", "--query", "SELECT 1"];
    desk.refuses(&export, "PGSSLROOTCERT");
    desk.variables.push(("PGSSLROOTCERT", key.display().to_string()));
    desk.refuses(&export, "holds no certificate");
    desk.variables.push(("PGSSLROOTCERT", certificate.display().to_string()));
    desk.refuses(&export, "PGPASSWORD");
    desk.variables.push(("PGPASSWORD", PASSWORD.to_owned()));
    assert!(desk.run(&export).contains("Exported 1 row"));
}
