//! Throw-away servers on loopback. Each is killed, and its folder removed, when it is dropped.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use postgres::{Client, NoTls, SimpleQueryMessage};
use tempfile::TempDir;

pub const PASSWORD: &str = "test-password";
/// Only ends a test that hangs; nothing is measured against it.
const PATIENCE: Duration = Duration::from_secs(120);

/// A program that `make test` has installed: `minio`, or one of PostgreSQL's.
pub fn tool(name: &str) -> PathBuf {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or(env::home_dir().map(|home| home.join(".cache")));
    let tools = env::var_os("TARN_TEST_TOOLS").map_or_else(|| cache.unwrap_or_default().join("tarn/tools"), Into::into);
    let path = tools.join("bin").join(name);
    assert!(path.exists(), "{} is missing; `make test-tools` installs it", path.display());
    path
}

pub fn wait_until<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// What a program prints. It must succeed.
#[track_caller]
pub fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let printed = || String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{command:?} failed:\n{}", printed());
    String::from_utf8(output.stdout).unwrap()
}

/// The rows as text, with `|` between values and a space between rows, or the SQLSTATE of the failure.
pub fn ask(client: &mut Client, sql: &str) -> String {
    let show = |message: &SimpleQueryMessage| match message {
        SimpleQueryMessage::Row(row) => {
            Some((0..row.len()).map(|at| row.get(at).unwrap_or("NULL")).collect::<Vec<_>>().join("|"))
        }
        _ => None,
    };
    match client.simple_query(sql) {
        Ok(messages) => messages.iter().filter_map(show).collect::<Vec<_>>().join(" "),
        Err(error) => error.code().map_or_else(|| error.to_string(), |state| state.code().to_owned()),
    }
}

/// The whole reply, status line first.
pub fn http_get(address: &str, path: &str) -> Option<String> {
    let (mut stream, mut reply) = (TcpStream::connect(address).ok()?, String::new());
    write!(stream, "GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").ok()?;
    stream.read_to_string(&mut reply).ok().map(|_| reply)
}

/// `launcher` is a command that ends by running its arguments, or nothing.
pub fn tarn_command(launcher: &[String], subcommand: &str) -> Command {
    let mut words = launcher.iter().map(String::as_str).chain([env!("CARGO_BIN_EXE_tarn"), subcommand]);
    let mut command = Command::new(words.next().unwrap());
    // Nothing of the developer's own settings or credentials may reach it.
    command.args(words).env_clear().envs(env::vars().filter(|(name, _)| ["PATH", "TARN_LOG"].contains(&&**name)));
    command.env("AWS_EC2_METADATA_DISABLED", "true");
    command
}

/// A child whose output goes to a file.
pub struct Process {
    pub child: Child,
    output: PathBuf,
}

impl Process {
    pub fn spawn(command: &mut Command, output: PathBuf) -> Self {
        let file = File::create(&output).unwrap();
        Self {
            child: command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap(),
            output,
        }
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.output).unwrap_or_default()).into_owned()
    }

    pub fn signal(&mut self, signal: i32) {
        assert!(self.child.try_wait().unwrap().is_none(), "it has exited already");
        // SAFETY: `kill` takes no pointers, and the child has not been reaped, so the id is still its own.
        assert_eq!(unsafe { libc::kill(self.child.id() as i32, signal) }, 0);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
        if thread::panicking() {
            eprintln!("--- {}\n{}", self.output.display(), self.output());
        }
    }
}

/// `tarn start`, which can be stopped and started again on the same folder.
pub struct Tarn {
    process: Option<Process>,
    folder: TempDir,
    variables: Vec<(String, Option<String>)>,
    launcher: Vec<String>,
}

impl Tarn {
    /// On a folder bucket, and ready.
    pub fn start() -> Self {
        Self::unstarted().started()
    }

    pub fn unstarted() -> Self {
        let tarn =
            Self { process: None, folder: tempfile::tempdir().unwrap(), variables: Vec::new(), launcher: Vec::new() };
        let data = tarn.data();
        (tarn.with("TARN_DATA", data.display()).with("TARN_ADMIN_PASSWORD", PASSWORD).with("TARN_CORES", 2))
            .with("TARN_PG_ADDR", "127.0.0.1:0")
            .with("TARN_HTTP_ADDR", "127.0.0.1:0")
    }

    pub fn with(mut self, variable: &str, value: impl ToString) -> Self {
        self.variables.push((variable.to_owned(), Some(value.to_string())));
        self
    }

    pub fn without(mut self, variable: &str) -> Self {
        self.variables.push((variable.to_owned(), None));
        self
    }

    pub fn on(self, minio: &Minio) -> Self {
        let tarn = self.with("TARN_STORE", "s3://tarn/some/prefix");
        minio.variables().into_iter().fold(tarn, |tarn, (variable, value)| tarn.with(variable, value))
    }

    pub fn through(self, launcher: &[&str]) -> Self {
        Self { launcher: launcher.iter().map(ToString::to_string).collect(), ..self }
    }

    pub fn started(mut self) -> Self {
        self.restart();
        self
    }

    /// Kills it if it is running, starts it, and waits until it is ready.
    pub fn restart(&mut self) {
        self.try_start().unwrap_or_else(|output| panic!("tarn did not start:\n{output}"));
    }

    /// Starts it, and returns what it said as it refused to.
    pub fn refusal(&mut self) -> String {
        self.try_start().expect_err("tarn should have refused to start")
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    /// A clean stop.
    pub fn stop(&mut self) {
        self.signal(libc::SIGTERM);
        assert!(self.wait_for_exit().success());
    }

    pub fn signal(&mut self, signal: i32) {
        self.process().signal(signal);
    }

    pub fn wait_for_exit(&mut self) -> ExitStatus {
        wait_until("tarn to exit", || self.process().child.try_wait().unwrap())
    }

    pub fn data(&self) -> PathBuf {
        self.scratch().join("data")
    }

    /// A folder that outlives the data folder inside it.
    pub fn scratch(&self) -> &Path {
        self.folder.path()
    }

    pub fn output(&self) -> String {
        self.process.as_ref().map(Process::output).unwrap_or_default()
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().unwrap().child.id()
    }

    /// What all its threads have used, as the kernel has counted it.
    pub fn cpu_seconds(&self) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/stat", self.pid())).unwrap();
        let ticks = status.rsplit(')').next().unwrap().split(' ').skip(12).take(2);
        ticks.map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum()
    }

    /// The rest of the line of output that starts with `label`.
    pub fn printed(&self, label: &str) -> Option<String> {
        self.output()
            .split_inclusive('\n')
            .find_map(|line| Some(line.strip_prefix(label)?.strip_suffix('\n')?.to_owned()))
    }

    pub fn pg_address(&self) -> String {
        let url = self.printed("Tarn is ready: ").unwrap();
        url.rsplit_once('@').unwrap().1.trim_end_matches("/postgres").to_owned()
    }

    pub fn url(&self, database: &str) -> String {
        format!("postgresql://postgres:{PASSWORD}@{}/{database}", self.pg_address())
    }

    pub fn connect(&self) -> Client {
        Client::connect(&self.url("postgres"), NoTls).unwrap()
    }

    /// One of PostgreSQL's client programs, set up to reach this server and nothing else.
    pub fn program(&self, name: &str) -> Command {
        let (mut command, address) = (Command::new(tool(name)), self.pg_address());
        let (host, port) = address.rsplit_once(':').unwrap();
        command.env_clear().env("HOME", self.scratch()).envs([("PGHOST", host), ("PGPORT", port)]);
        command.envs([("PGUSER", "postgres"), ("PGPASSWORD", PASSWORD), ("PGDATABASE", "postgres")]);
        command
    }

    /// Node, about to run the first of the given files, each a name with its text.
    pub fn node(&self, files: &[(&str, &str)]) -> Command {
        files.iter().for_each(|(name, text)| fs::write(self.scratch().join(name), text).unwrap());
        // A module finds its packages beside itself.
        std::os::unix::fs::symlink(tool("../node/node_modules"), self.scratch().join("node_modules")).unwrap();
        let mut node = Command::new("node");
        node.env_clear().envs(env::vars().filter(|(name, _)| ["PATH", "TARN_SCREENSHOTS"].contains(&&**name)));
        node.current_dir(self.scratch()).env("HOME", self.scratch()).env("PSQL", tool("psql")).arg(files[0].0);
        node
    }

    pub fn http_address(&self) -> String {
        self.printed("HTTP API: http://").unwrap()
    }

    pub fn get(&self, path: &str) -> String {
        http_get(&self.http_address(), path).unwrap()
    }

    fn try_start(&mut self) -> Result<(), String> {
        self.kill();
        let mut command = tarn_command(&self.launcher, "start");
        for (variable, value) in &self.variables {
            match value {
                Some(value) => command.env(variable, value),
                None => command.env_remove(variable),
            };
        }
        self.process = Some(Process::spawn(&mut command, self.scratch().join("output")));
        wait_until("tarn to start", || match self.process().child.try_wait().unwrap() {
            Some(status) => Some(Err(format!("{}\n{status}", self.output()))),
            None => self.printed("Tarn is ready: ").map(|_| Ok(())),
        })
    }

    fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("tarn is not running")
    }
}

/// An S3 server with one empty bucket.
pub struct Minio {
    process: Process,
    pub address: String,
    _folder: TempDir,
}

impl Minio {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir_all(folder.path().join("data/tarn")).unwrap();
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let mut command = Command::new(tool("minio"));
        command.args(["server", "--quiet", "--address", &address]).arg(folder.path().join("data"));
        command.env_clear().env("HOME", folder.path()).envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off")]);
        command.envs([("MINIO_ROOT_USER", "tarn"), ("MINIO_ROOT_PASSWORD", PASSWORD)]);
        let process = Process::spawn(&mut command, folder.path().join("output"));
        wait_until("MinIO", || http_get(&address, "/minio/health/cluster").filter(|reply| reply.contains(" 200 ")));
        Self { process, address, _folder: folder }
    }

    /// What leads a client here and nowhere else.
    pub fn variables(&self) -> Vec<(&'static str, String)> {
        let settings = [("AWS_ALLOW_HTTP", "true"), ("AWS_REGION", "us-east-1"), ("AWS_EC2_METADATA_DISABLED", "true")];
        let keys = [("AWS_ACCESS_KEY_ID", "tarn"), ("AWS_SECRET_ACCESS_KEY", PASSWORD)];
        let fixed = settings.into_iter().chain(keys).map(|(variable, value)| (variable, value.to_owned()));
        fixed.chain([("AWS_ENDPOINT_URL", format!("http://{}", self.address))]).collect()
    }

    pub fn signal(&mut self, signal: i32) {
        self.process.signal(signal);
    }
}

/// A table of numbered rows, and the count of those whose commits were acknowledged.
pub struct Ledger {
    pub acknowledged: i64,
}

impl Ledger {
    pub fn create(client: &mut Client, rows: i64) -> Self {
        client.batch_execute("CREATE TABLE ledger (id bigint PRIMARY KEY, memo text)").unwrap();
        let mut ledger = Self { acknowledged: 0 };
        (0..rows).for_each(|_| ledger.add(client, "opening").unwrap());
        ledger
    }

    pub fn add(&mut self, client: &mut Client, memo: &str) -> Result<(), postgres::Error> {
        client.execute("INSERT INTO ledger VALUES ($1, $2)", &[&(self.acknowledged + 1), &memo])?;
        self.acknowledged += 1;
        Ok(())
    }

    /// `in_doubt` commits had no answer, and may be there too.
    pub fn check(&mut self, tarn: &Tarn, in_doubt: i64) {
        let rows = tarn.connect().query("SELECT id FROM ledger ORDER BY id", &[]).unwrap();
        let found = rows.len() as i64;
        assert!(rows.iter().map(|row| row.get::<_, i64>(0)).eq(1..=found), "the ids have a gap");
        assert!((0..=in_doubt).contains(&(found - self.acknowledged)), "{found} rows of {}", self.acknowledged);
        self.acknowledged = found;
    }
}
