//! The command line. Every flag of a server has a `TARN_*` variable.

use std::net::{IpAddr, SocketAddr};
use std::num::{NonZeroU16, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};
use ipnet::IpNet;
use tarn_apps::EmbeddingSettings;
use tarn_platform::cluster::pool::{SHARED_POOL, check_pool_name};
use tarn_platform::control::{Limit, Quota};
use tarn_server::TlsFiles;
use tarn_transfer::{ExportOptions, ImportOptions};
use url::Url;

use crate::logging::LogFormat;

const CLUSTER_HELP: &str = "\
Every process of a cluster needs the same --store and TARN_CLUSTER_SECRET, and every control service the same
TARN_ADMIN_TOKEN.";

/// A serverless PostgreSQL-compatible database on your own bucket.
#[derive(Parser)]
#[command(version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,

    /// How the log on standard error is written.
    #[arg(long, global = true, env = "TARN_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run the whole database in this process.
    #[command(after_help = "\
TARN_ADMIN_PASSWORD is the first password of role postgres, and TARN_ADMIN_TOKEN is the operator's bearer token.
Unset, each is generated and kept in the data folder. TARN_LOG sets the log level.")]
    Start(StartFlags),
    /// Run a control service of a cluster: tenants, the management API, and the log's membership.
    #[command(after_help = CLUSTER_HELP)]
    Control(ControlFlags),
    /// Run a replica of a cluster's log.
    #[command(after_help = CLUSTER_HELP)]
    Wal(WalFlags),
    /// Run a storage node of a cluster, which folds the log into the bucket.
    #[command(after_help = CLUSTER_HELP)]
    Storage(StorageFlags),
    /// Run a compute node of a cluster, which runs SQL.
    #[command(after_help = CLUSTER_HELP)]
    Compute(ComputeFlags),
    /// Start a cluster on this machine, or show one.
    #[command(subcommand)]
    Cluster(ClusterCommand),
    /// Load a CSV, JSON Lines or Parquet file into a table, in one transaction.
    Import(ImportOptions),
    /// Write a table or a query's rows as CSV, JSON Lines or Parquet.
    Export(ExportOptions),
    /// Stand before a PostgreSQL server, run its statements on Tarn too, and report the differences.
    Shadow(tarn_shadow::Options),
    /// Try each feature of a running deployment, in a database of its own.
    #[command(after_help = tarn_client::SELFCHECK_HELP)]
    Selfcheck(tarn_client::ApiOptions),
    /// Create and check a bucket.
    #[command(subcommand)]
    Store(tarn_store::Command),
    #[command(flatten)]
    Client(tarn_client::Command),
}

#[derive(Subcommand)]
pub enum ClusterCommand {
    /// Run every service as a process of its own on this machine.
    Up(UpFlags),
    /// List a server's or a cluster's processes.
    Status(tarn_client::ApiOptions),
}

#[derive(Args)]
pub struct StartFlags {
    #[command(flatten)]
    pub process: ProcessFlags,
    #[command(flatten)]
    pub compute: QueryFlags,
    #[command(flatten)]
    pub storage: FoldFlags,
    #[command(flatten)]
    pub front: FrontFlags,
}

#[derive(Args)]
pub struct FrontFlags {
    /// The address in the connection strings that the console and Terraform give, if a proxy stands before --pg-addr.
    #[arg(long, env = "TARN_ADVERTISE_PG", value_name = "ADDR", value_parser = host_and_port)]
    pub advertise_pg: Option<String>,
}

#[derive(Args)]
pub struct ControlFlags {
    #[command(flatten)]
    pub process: ProcessFlags,
    #[command(flatten)]
    pub member: MemberFlags,
    #[command(flatten)]
    pub front: FrontFlags,

    /// The most raft groups that the log has. Below that, it has as many as give every `tarn wal` a voter.
    #[arg(long, env = "TARN_WAL_GROUPS", value_name = "COUNT", default_value_t = 32, value_parser = value_parser!(u16).range(1..=256))]
    pub wal_groups: u16,

    /// How many replicas vote in each group.
    #[arg(long, env = "TARN_WAL_REPLICAS", value_name = "COUNT", default_value_t = 3, value_parser = value_parser!(u8).range(1..=7))]
    pub wal_replicas: u8,

    /// Another process of the log takes the place of a voter that is silent for this long.
    #[arg(long, env = "TARN_REPLACE_AFTER", value_name = "TIME", default_value = "2m")]
    pub replace_after: humantime::Duration,

    /// If none of the log's voters is running, give up their disks and start a new log from the bucket.
    #[arg(long, env = "TARN_FROM_BUCKET", value_parser = clap::builder::BoolishValueParser::new())]
    pub from_bucket: bool,

    #[command(flatten)]
    pub launching: LaunchFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Autoscaling")]
pub struct LaunchFlags {
    /// How compute nodes are started when a pool grows [default: they are not]
    #[arg(long, env = "TARN_LAUNCHER", value_name = "KIND")]
    pub launcher: Option<LauncherKind>,

    /// The folder for local nodes, the same for every control service [default: DIR/nodes]
    #[arg(long, env = "TARN_LAUNCH_DIR", value_name = "DIR", requires = "launcher")]
    pub launch_dir: Option<PathBuf>,

    /// The Kubernetes PodTemplate that pods are made from, unless their pool names another.
    #[arg(long, env = "TARN_POD_TEMPLATE", value_name = "NAME", default_value = "tarn-compute")]
    pub pod_template: String,

    /// How to reach Kubernetes, and in which namespace [default: this pod's service account]
    #[arg(long, env = "TARN_KUBECONFIG", value_name = "FILE", requires = "launcher")]
    pub kubeconfig: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LauncherKind {
    /// Processes on this machine.
    Local,
    /// Pods.
    Kubernetes,
}

#[derive(Args)]
pub struct WalFlags {
    #[command(flatten)]
    pub process: ProcessFlags,
    #[command(flatten)]
    pub member: MemberFlags,
    #[command(flatten)]
    pub controls: ControlAddresses,
}

#[derive(Args)]
pub struct StorageFlags {
    #[command(flatten)]
    pub process: ProcessFlags,
    #[command(flatten)]
    pub member: MemberFlags,
    #[command(flatten)]
    pub controls: ControlAddresses,
    #[command(flatten)]
    pub storage: FoldFlags,
}

#[derive(Args)]
pub struct ComputeFlags {
    #[command(flatten)]
    pub process: ProcessFlags,
    #[command(flatten)]
    pub member: MemberFlags,
    #[command(flatten)]
    pub controls: ControlAddresses,

    /// The pool whose tenants it serves.
    #[arg(long, env = "TARN_POOL", value_name = "NAME", default_value = SHARED_POOL, value_parser = pool_name)]
    pub pool: String,

    /// What its launcher calls it. The launcher sets it.
    #[arg(long, env = "TARN_NODE_NAME", value_name = "NAME")]
    pub node_name: Option<String>,

    #[command(flatten)]
    pub compute: QueryFlags,
}

#[derive(Args)]
pub struct ProcessFlags {
    /// The folder for the log and the disk cache.
    #[arg(long, env = "TARN_DATA", value_name = "DIR", default_value = "./tarn-data")]
    pub data: PathBuf,

    /// The bucket: a folder, or s3://bucket/prefix, gs://… or az://… [default: DIR/store]
    #[arg(long, env = "TARN_STORE", value_name = "URL", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub store: Option<String>,

    /// Where the HTTP API, health checks and metrics are served.
    #[arg(long, env = "TARN_HTTP_ADDR", value_name = "ADDR", default_value = "127.0.0.1:8433")]
    pub http_addr: String,

    /// A PEM certificate chain, which turns on TLS for PostgreSQL clients.
    #[arg(long, env = "TARN_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,

    /// The certificate's PEM private key.
    #[arg(long, env = "TARN_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,

    /// Serve HTTPS with that certificate, in place of plain HTTP.
    #[arg(long, env = "TARN_HTTP_TLS", requires = "tls_cert", value_parser = clap::builder::BoolishValueParser::new())]
    pub http_tls: bool,

    /// How often usage is saved, and so the most that a crash loses of it.
    #[arg(long, env = "TARN_USAGE_INTERVAL", value_name = "TIME", default_value = "30s", value_parser = interval)]
    pub usage_interval: Duration,
}

impl ProcessFlags {
    pub fn tls_files(&self) -> Option<TlsFiles> {
        self.tls_cert.clone().zip(self.tls_key.clone()).map(|(certificate, key)| TlsFiles { certificate, key })
    }
}

#[derive(Args)]
pub struct FoldFlags {
    /// A table with this many rows is also kept as Parquet and Iceberg; 0 means every table.
    #[arg(long, env = "TARN_PARQUET_MIN_ROWS", value_name = "COUNT", default_value_t = 50_000)]
    pub parquet_min_rows: u64,
}

#[derive(Args)]
pub struct QueryFlags {
    /// Where PostgreSQL clients connect.
    #[arg(long, env = "TARN_PG_ADDR", value_name = "ADDR", default_value = "127.0.0.1:5433")]
    pub pg_addr: String,

    /// A database sleeps after this long without a transaction; 0 means never.
    #[arg(long, env = "TARN_SUSPEND_AFTER", value_name = "TIME", default_value = "5m")]
    pub suspend_after: humantime::Duration,

    /// Memory for cached rows and blocks.
    #[arg(long, env = "TARN_MEMORY_CACHE", value_name = "SIZE", default_value = "512MiB")]
    pub memory_cache: ByteSize,

    /// Memory for columns that analytic queries have decoded. None is used until they run.
    #[arg(long, env = "TARN_COLUMN_CACHE", value_name = "SIZE", default_value = "1GiB")]
    pub column_cache: ByteSize,

    /// Space in the data folder for cached parts of the bucket.
    #[arg(long, env = "TARN_DISK_CACHE", value_name = "SIZE", default_value = "4GiB", value_parser = disk_cache_size)]
    pub disk_cache: ByteSize,

    /// Threads that run queries [default: one for each core]
    #[arg(long, env = "TARN_CORES", value_name = "COUNT")]
    pub cores: Option<NonZeroUsize>,

    /// Let the kernel move those threads between processors, for a machine that other busy servers share.
    #[arg(long, env = "TARN_UNBOUND_CORES", value_parser = clap::builder::BoolishValueParser::new())]
    pub unbound_cores: bool,

    #[command(flatten)]
    pub limits: NodeLimits,

    #[command(flatten)]
    pub apps: AppFlags,
}

#[derive(Args)]
pub struct AppFlags {
    /// Private, loopback or link-local networks that webhooks may reach, such as 10.1.0.0/16, with commas between them.
    #[arg(long, env = "TARN_ALLOW_OUTBOUND", value_name = "NETWORK", value_delimiter = ',', value_parser = network)]
    allow_outbound: Vec<IpNet>,

    /// An endpoint that speaks OpenAI's protocol for embeddings, with its whole path. TARN_EMBEDDINGS_KEY is its key.
    #[arg(long, env = "TARN_EMBEDDINGS_URL", value_name = "URL", requires = "embeddings_model")]
    embeddings_url: Option<Url>,

    /// The model to ask it for. After a change, every collection is embedded anew.
    #[arg(long, env = "TARN_EMBEDDINGS_MODEL", value_name = "NAME", requires = "embeddings_url")]
    embeddings_model: Option<String>,

    /// How often the blobs that nothing refers to are deleted.
    #[arg(long, env = "TARN_BLOB_SWEEP_INTERVAL", value_name = "TIME", default_value = "6h", value_parser = sweep_interval)]
    blob_sweep_interval: Duration,
}

impl AppFlags {
    pub fn config(&self) -> tarn_apps::Config {
        let key = std::env::var("TARN_EMBEDDINGS_KEY").ok().filter(|key| !key.is_empty());
        let endpoint = self.embeddings_url.clone().zip(self.embeddings_model.clone());
        tarn_apps::Config {
            allowed_networks: self.allow_outbound.clone(),
            embeddings: endpoint.map(|(url, model)| EmbeddingSettings { url, model, key }),
            blob_sweep_interval: self.blob_sweep_interval,
        }
    }
}

fn network(text: &str) -> Result<IpNet, &'static str> {
    let parsed = text.trim().parse().ok().or_else(|| text.trim().parse::<IpAddr>().ok().map(IpNet::from));
    parsed.ok_or("it must be an IP address, or a network such as 10.1.0.0/16")
}

fn sweep_interval(text: &str) -> Result<Duration, String> {
    let interval = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    if interval >= Duration::from_secs(1) { Ok(interval) } else { Err("it is at least 1s".to_owned()) }
}

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub struct MemberFlags {
    /// Where the other services connect.
    #[arg(long, env = "TARN_LISTEN", value_name = "ADDR")]
    pub listen: String,

    /// The address that they use for it, if that is not --listen.
    #[arg(long, env = "TARN_ADVERTISE", value_name = "ADDR", value_parser = host_and_port)]
    pub advertise: Option<String>,

    /// What fails together with this machine. The log's voters are spread over zones.
    #[arg(long, env = "TARN_ZONE", value_name = "NAME")]
    pub zone: Option<String>,

    /// A PEM certificate chain for this host, which turns on TLS between the services.
    #[arg(long, env = "TARN_CLUSTER_CERT", value_name = "FILE", requires_all = ["cluster_key", "cluster_ca"])]
    pub cluster_cert: Option<PathBuf>,

    /// That certificate's PEM private key.
    #[arg(long, env = "TARN_CLUSTER_KEY", value_name = "FILE", requires = "cluster_cert")]
    pub cluster_key: Option<PathBuf>,

    /// The PEM certificates that the other services' must be signed by.
    #[arg(long, env = "TARN_CLUSTER_CA", value_name = "FILE", requires = "cluster_cert")]
    pub cluster_ca: Option<PathBuf>,
}

#[derive(Args)]
pub struct ControlAddresses {
    /// The --listen of every control service, with commas between them.
    #[arg(long, env = "TARN_CONTROL", value_name = "ADDR", required = true, value_delimiter = ',', value_parser = host_and_port)]
    pub control: Vec<String>,
}

#[derive(Args)]
pub struct UpFlags {
    /// The folder for each process's folder and log.
    #[arg(long, env = "TARN_DATA", value_name = "DIR", default_value = "./tarn-data")]
    pub data: PathBuf,

    /// The bucket: a folder, or s3://bucket/prefix, gs://… or az://… [default: DIR/store]
    #[arg(long, env = "TARN_STORE", value_name = "URL", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub store: Option<String>,

    /// Where PostgreSQL clients connect to the first compute node. The others have the ports after it.
    #[arg(long, env = "TARN_PG_ADDR", value_name = "ADDR", default_value = "127.0.0.1:5433", value_parser = fixed_address)]
    pub pg_addr: SocketAddr,

    /// Where the first control service serves the HTTP API.
    #[arg(long, env = "TARN_HTTP_ADDR", value_name = "ADDR", default_value = "127.0.0.1:8433", value_parser = fixed_address)]
    pub http_addr: SocketAddr,

    /// Each process has two ports on loopback, counted from here.
    #[arg(long, env = "TARN_FIRST_PORT", value_name = "PORT", default_value_t = 9400, value_parser = value_parser!(u16).range(1..))]
    pub first_port: u16,

    /// Replicas of the log. Those beyond three are spares.
    #[arg(long, env = "TARN_WAL", value_name = "COUNT", default_value_t = 3, value_parser = value_parser!(u8).range(1..=9))]
    pub wal: u8,

    /// Storage nodes.
    #[arg(long, env = "TARN_STORAGE", value_name = "COUNT", default_value_t = 2, value_parser = value_parser!(u8).range(1..=32))]
    pub storage: u8,

    /// Compute nodes.
    #[arg(long, env = "TARN_COMPUTE", value_name = "COUNT", default_value_t = 2, value_parser = value_parser!(u8).range(1..=32))]
    pub compute: u8,
}

fn host_and_port(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let is_sound =
        |(host, port): (&str, &str)| !host.is_empty() && !host.contains('/') && port.parse::<NonZeroU16>().is_ok();
    text.rsplit_once(':')
        .is_some_and(is_sound)
        .then(|| text.to_owned())
        .ok_or("it must be a host and a port, such as 10.0.0.5:7400")
}

fn pool_name(text: &str) -> Result<String, String> {
    check_pool_name(text).map(|()| text.to_owned())
}

fn fixed_address(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse()
        .ok()
        .filter(|address: &SocketAddr| address.port() > 0)
        .ok_or("it must be an IP address and a port other than 0")
}

fn interval(text: &str) -> Result<Duration, String> {
    let interval = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    let allowed = Duration::from_millis(100)..=Duration::from_secs(600);
    if allowed.contains(&interval) { Ok(interval) } else { Err("it is from 100ms to 10m".to_owned()) }
}

// On all tenants together.
#[derive(Args)]
pub struct NodeLimits {
    /// Sessions on this node; 0 means no limit but that of 10,000.
    #[arg(long, env = "TARN_MAX_CONNECTIONS", value_name = "COUNT", default_value_t = 0)]
    max_connections: u32,

    /// Statements in a second on this node; 0 means no limit.
    #[arg(long, env = "TARN_MAX_QPS", value_name = "COUNT", default_value_t = 0)]
    max_qps: u32,

    /// Memory for all statements and transactions; 0 means no limit [default: 60% of what the caches leave]
    #[arg(long, env = "TARN_MAX_MEMORY", value_name = "SIZE")]
    max_memory: Option<ByteSize>,

    /// The longest that any statement may run; 0 means no limit.
    #[arg(long, env = "TARN_MAX_STATEMENT_TIME", value_name = "TIME", default_value = "0s")]
    max_statement_time: humantime::Duration,
}

impl NodeLimits {
    const LEAST_DEFAULT_MEMORY_BYTES: u64 = 128 << 20;

    pub fn quota(&self, cache_bytes: u64) -> Quota {
        // The rest is for what is not counted: unfolded commits, folds, connections and the allocator's slack.
        let by_default = tarn_platform::memory::available_bytes()
            .map(|bytes| (bytes.saturating_sub(cache_bytes) / 5 * 3).max(Self::LEAST_DEFAULT_MEMORY_BYTES));
        let limits = [
            (Limit::Connections, self.max_connections.into()),
            (Limit::Rate, self.max_qps.into()),
            (Limit::Memory, self.max_memory.map(|size| size.as_u64()).or(by_default).unwrap_or(0)),
            (Limit::StatementTime, self.max_statement_time.as_micros().div_ceil(1000).try_into().unwrap_or(u64::MAX)),
        ];
        let mut quota = Quota::default();
        quota.edit(&limits.map(|(limit, value)| (limit, (value > 0).then_some(value.min(Limit::MAX_VALUE)))));
        quota
    }
}

/// The cache's index takes about a five-hundredth of its size in memory.
fn disk_cache_size(text: &str) -> Result<ByteSize, String> {
    let (size, limit) = (text.parse::<ByteSize>()?, ByteSize::tib(4));
    if size <= limit { Ok(size) } else { Err(format!("the most is {limit}")) }
}
