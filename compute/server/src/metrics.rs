//! The node's counters, kept per core so that counting shares no cache line, and the series of tenants and databases.
//!
//! Only a database that is awake has series, and only a tenant with one of those or a connection. Their names are the
//! only labels.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use tarn_exec::session::{DatabaseReading, Node};
use tarn_format::TenantId;
use tarn_platform::compute::{Activity, DatabaseActivity};
use tarn_platform::metrics::{Labels, Text};
use tarn_platform::usage::Count;

pub(crate) struct Metrics {
    pub cores: Vec<CoreMetrics>,
}

#[derive(Default)]
#[repr(align(128))]
pub(crate) struct CoreMetrics {
    pub connections_opened: Counter,
    pub connections_closed: Counter,
    pub failed_logins: Counter,
    pub queries: Counter,
    pub errors: Counter,
    pub bytes_sent: Counter,
}

/// Only one thread adds to a counter.
#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, amount: u64) {
        self.0.store(self.get() + amount, Ordering::Relaxed);
    }

    fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

impl CoreMetrics {
    pub fn open_connections(&self) -> u64 {
        self.connections_opened.get().saturating_sub(self.connections_closed.get())
    }
}

impl Metrics {
    pub fn new(cores: usize) -> Self {
        Self { cores: (0..cores).map(|_| CoreMetrics::default()).collect() }
    }

    pub fn open_connections(&self) -> u64 {
        self.cores.iter().map(CoreMetrics::open_connections).sum()
    }

    pub fn render(&self, node: &Node) -> String {
        let sum = |read: fn(&CoreMetrics) -> u64| self.cores.iter().map(read).sum::<u64>();
        let usage = node.usage();
        let series = [
            ("connections", "Open client connections.", self.open_connections()),
            ("accepted_connections_total", "Connections accepted.", sum(|core| core.connections_opened.get())),
            ("failed_logins_total", "Logins refused.", sum(|core| core.failed_logins.get())),
            ("queries_total", "Query and Execute messages.", sum(|core| core.queries.get())),
            ("errors_total", "Errors sent to clients.", sum(|core| core.errors.get())),
            ("sent_bytes_total", "Bytes sent to clients.", sum(|core| core.bytes_sent.get())),
            ("open_databases", "Databases that this node has open.", usage.open_databases as u64),
            ("delta_bytes", "Committed versions held in memory.", usage.delta_bytes as u64),
            ("row_cache_bytes", "Cached rows and index entries.", usage.cached_bytes as u64),
        ];
        let mut text = Text::default();
        for (name, help, value) in series {
            text.family(&format!("compute_{name}"), help, [(&Labels::default(), value)]);
        }
        let lag = [(&Labels::default(), usage.replica_lag.as_secs_f64())];
        text.family("compute_replica_lag_seconds", "How far the slowest read replica here is behind.", lag);
        render_tenants_and_databases(node, &mut text);
        text.0
    }
}

pub(crate) fn activity(node: &Node, id: TenantId) -> Activity {
    let (Some(tenant), mut sessions) = (node.control().tenant(id), node.count_sessions()) else {
        return Activity::default();
    };
    sessions.retain(|(tenant, _), _| *tenant == id);
    let database = |DatabaseReading { oid, meter, stored_bytes, .. }| DatabaseActivity {
        oid,
        connections: sessions.get(&(id, oid)).map_or(0, |count| *count as u64),
        stored_bytes,
        statements: meter.total(Count::Statements),
        errors: meter.total(Count::Errors),
        compute_ns: meter.total(Count::ComputeNanoseconds),
        statement_times: meter.statement_times(),
        commit_times: meter.commit_times(),
    };
    Activity {
        connections: sessions.values().sum::<usize>() as u64,
        statement_memory_bytes: node.statement_memory_bytes(&tenant, None) as u64,
        databases: node.read_databases(Some(id)).into_iter().map(database).collect(),
    }
}

struct DatabaseSeries {
    reading: DatabaseReading,
    connections: usize,
    statement_memory_bytes: usize,
}

#[derive(Default)]
struct TenantSeries {
    connections: usize,
    awake_databases: usize,
}

fn render_tenants_and_databases(node: &Node, text: &mut Text) {
    let (sessions, mut databases, mut tenants) = (node.count_sessions(), BTreeMap::new(), BTreeMap::new());
    for ((tenant, _), count) in &sessions {
        tenants.entry(*tenant).or_insert_with(TenantSeries::default).connections += count;
    }
    for reading in node.read_databases(None) {
        let Some(tenant) = node.control().tenant(reading.tenant) else { continue };
        let Some(database) = tenant.databases.get(&reading.oid) else { continue };
        tenants.entry(tenant.id).or_default().awake_databases += 1;
        let connections = sessions.get(&(tenant.id, database.oid)).copied().unwrap_or(0);
        let statement_memory_bytes = node.statement_memory_bytes(&tenant, Some(database));
        let labels = Labels::default().with("tenant", &tenant.name).with("database", &database.name);
        databases.insert(labels, DatabaseSeries { reading, connections, statement_memory_bytes });
    }
    render_databases(&databases, text);

    let tenants = tenants.into_iter().filter_map(|(id, TenantSeries { connections, awake_databases })| {
        let tenant = node.control().tenant(id)?;
        let values = [connections, awake_databases, node.statement_memory_bytes(&tenant, None)];
        Some((Labels::default().with("tenant", &tenant.name), values))
    });
    let tenants: Vec<_> = tenants.collect();
    let families = [
        ("tenant_connections", "Sessions, also those of sleeping databases."),
        ("tenant_awake_databases", "Databases that are awake."),
        ("tenant_statement_memory_bytes", "Memory that running statements hold against a quota."),
    ];
    for (position, (name, help)) in families.into_iter().enumerate() {
        text.family(name, help, tenants.iter().map(|(labels, values)| (labels, values[position])));
    }
}

fn render_databases(databases: &BTreeMap<Labels, DatabaseSeries>, text: &mut Text) {
    let mut family = |name: &str, help: &str, value: &dyn Fn(&DatabaseSeries) -> f64| {
        text.family(&format!("database_{name}"), help, databases.iter().map(|(labels, it)| (labels, value(it))));
    };
    for (name, help, count) in [
        ("statements_total", "Statements that succeeded.", Count::Statements),
        ("errors_total", "Requests that failed.", Count::Errors),
        ("rows_read_total", "Rows that scans read.", Count::RowsRead),
        ("rows_returned_total", "Rows sent to clients.", Count::RowsReturned),
        ("rows_written_total", "Rows inserted, updated or deleted.", Count::RowsWritten),
        ("cache_hits_total", "Reads of a key or a page that were answered without the base.", Count::CacheHits),
        ("cache_misses_total", "Reads of a key or a page that went to the base.", Count::CacheMisses),
        ("bucket_requests_total", "Requests for the database's objects.", Count::BucketRequests),
    ] {
        family(name, help, &|it| it.reading.meter.total(count) as f64);
    }
    family("compute_seconds_total", "Time that statements spent running.", &|it| {
        it.reading.meter.total(Count::ComputeNanoseconds) as f64 / 1e9
    });
    family("connections", "Sessions.", &|it| it.connections as f64);
    family("statement_memory_bytes", "Memory that running statements hold against a quota.", &|it| {
        it.statement_memory_bytes as f64
    });
    family("delta_bytes", "Committed versions held in memory.", &|it| it.reading.delta_bytes as f64);
    family("stored_bytes", "The newest base with its Parquet, and the log after it.", &|it| {
        it.reading.stored_bytes as f64
    });
    family("unfolded_bytes", "The log that is in no base yet.", &|it| it.reading.unfolded_bytes as f64);
    family("fold_lag_seconds", "The age of the oldest commit that is in no base.", &|it| {
        it.reading.fold_lag.as_secs_f64()
    });

    let meters = || databases.iter().map(|(labels, it)| (labels, &it.reading.meter));
    let statements = meters().map(|(labels, meter)| (labels, meter.statement_times()));
    text.histogram("database_statement_seconds", "How long statements took, without an implicit commit.", statements);
    let commits = meters().map(|(labels, meter)| (labels, meter.commit_times()));
    text.histogram("database_commit_seconds", "How long commits that wrote took to become durable.", commits);
}
