//! Tables' Parquet, compared with maps in memory while layouts change, folds die and garbage is collected.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tarn_columnar::{ColumnarBases, Listing, RowFetcher};
use tarn_format::row::{RowReader, RowWriter};
use tarn_format::run::{RunBuilder, Write};
use tarn_format::{
    CellKind, Clustering, ColumnLayout, Direction, Item, KeyRange, Publication, RowId, RunId, StorageId, TableLayout,
    Versioned, key,
};
use tarn_platform::run::Run;
use tarn_platform::{BaseReaders, Bases, Bucket, ObjectPath, layout};
use tarn_storage::{Delays, FoldLimits, StorageNode};
use tempfile::TempDir;

use crate::doomed::Doomed;
use crate::{DATABASE, Deployment, SOON, scan};

/// So small that SlateDB flushes, and the position is stored, in the midst of most folds.
const LIMITS: FoldLimits = FoldLimits { parquet_min_rows: 150, parquet_file_rows: 256, memtable_bytes: 16 << 10 };
const CLUSTERING: Clustering = Clustering { column: 1, period_us: 100 };
const UNIX_TIME_OF_2000_US: i64 = 946_684_800_000_000;
/// Row ids cross this, where their bitmaps are split.
const SEAM: u64 = 1 << 32;

type Cells = BTreeMap<u16, Option<Vec<u8>>>;

#[derive(Clone)]
pub struct Table {
    storage: StorageId,
    layout: TableLayout,
    rows: BTreeMap<u64, Bytes>,
    next_row: u64,
    next_column: u16,
}

pub struct Simulation {
    pub tarn: Deployment,
    store: Arc<Doomed>,
    pub random: StdRng,
    pub tables: Vec<Table>,
    /// The source of storage ids, oids and run numbers.
    counter: u64,
    _folder: TempDir,
}

fn integer(value: i64) -> Vec<u8> {
    value.to_le_bytes()[..8 - ((value ^ value >> 63).leading_zeros() as usize - 1) / 8].to_vec()
}

/// Now and then, one that does not fit the kind.
fn random_cell(kind: &CellKind, random: &mut StdRng) -> Option<Vec<u8>> {
    let cell = match kind {
        CellKind::Timestamp => integer(random.random_range(-150..150)),
        CellKind::Decimal { .. } if random.random_ratio(1, 50) => vec![255],
        CellKind::Decimal { .. } => [vec![2], integer(random.random_range(-1010..1010))].concat(),
        CellKind::Label(labels) => integer(labels.choose(random).unwrap().0.into()),
        CellKind::Text => "word ".repeat(random.random_range(0..8)).into(),
        _ => integer(random.random::<i32>().into()),
    };
    random.random_ratio(9, 10).then_some(cell)
}

impl Table {
    fn add_column(&mut self, kind: CellKind, missing: Option<Vec<u8>>) {
        let (id, wants_bloom_filter) = (self.next_column, self.next_column.is_multiple_of(3));
        self.layout.columns.push(ColumnLayout { id, name: format!("c{id}"), kind, missing, wants_bloom_filter });
        self.next_column += 1;
    }

    fn alter(&mut self, random: &mut StdRng) {
        let at = random.random_range(0..self.layout.columns.len());
        match (random.random_range(0..6), &mut self.layout.columns[at].kind) {
            (0, _) if at > 0 => drop(self.layout.columns.remove(at)),
            (1, _) => self.layout.columns[at].name.push('x'),
            (2..5, kind @ CellKind::Int32) => *kind = CellKind::Int64,
            (2..5, CellKind::Decimal { precision, .. }) => *precision = random.random_range(3..=38),
            (2 | 3, CellKind::Label(labels)) => labels[0].1.push('x'),
            (4, CellKind::Label(labels)) => labels.push((labels.len() as u32, format!("label {}", labels.len()))),
            _ => {
                let kind = kinds().choose(random).unwrap().clone();
                let missing = random_cell(&kind, random).filter(|_| random.random());
                self.add_column(kind, missing);
            }
        }
    }

    /// Inserts, updates and deletes, which it takes for committed.
    fn change_rows(&mut self, count: usize, random: &mut StdRng) -> BTreeMap<[u8; 16], Option<Bytes>> {
        let (mut writes, mut target) = (BTreeMap::new(), random.random_range(SEAM - 200..=self.next_row));
        let (inserts, deletes) = (random.random_range(0.0..1.0), random.random_range(0.0..0.6));
        let is_scattered = random.random();
        for _ in 0..count {
            target = if is_scattered { random.random_range(SEAM - 200..=self.next_row) } else { target + 1 };
            let id = if random.random_bool(inserts) { self.next_row } else { target.min(self.next_row) };
            self.next_row = self.next_row.max(id + 1);
            if random.random_bool(deletes * (1.0 - inserts)) {
                self.rows.remove(&id);
            } else {
                let mut bytes = Vec::new();
                let mut row = RowWriter::new(&mut bytes);
                for column in &self.layout.columns {
                    row.push(column.id, random_cell(&column.kind, random).as_deref());
                }
                self.rows.insert(id, bytes.into());
            }
            writes.insert(key::row(self.storage, RowId(id)), self.rows.get(&id).cloned());
        }
        writes
    }

    /// A stored row as compute would read it.
    fn cells(&self, row: &[u8]) -> Cells {
        let stored: BTreeMap<_, _> = RowReader::new(row).unwrap().map(Result::unwrap).collect();
        let cell =
            |column: &ColumnLayout| stored.get(&column.id).copied().unwrap_or(column.missing.as_deref()).map(Vec::from);
        self.layout.columns.iter().map(|column| (column.id, cell(column))).collect()
    }

    fn expected(&self, range: &KeyRange) -> Vec<(u64, Cells)> {
        let rows = self.rows.iter().filter(|(id, _)| range.contains(&key::row(self.storage, RowId(**id))));
        rows.map(|(id, row)| (*id, self.cells(row))).collect()
    }
}

fn kinds() -> [CellKind; 4] {
    let labels = vec![(0, "first".into()), (1, "second".into())];
    [CellKind::Int32, CellKind::Text, CellKind::Decimal { precision: 3, scale: 2 }, CellKind::Label(labels)]
}

impl Simulation {
    pub async fn start(seed: u64) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let tarn = Deployment::start(&folder).await;
        let (store, random) = (Doomed::new(tarn.bucket.store()), StdRng::seed_from_u64(seed));
        let mut simulation = Self { tarn, store, random, tables: Vec::new(), counter: 2000, _folder: folder };
        simulation.restart_storage();
        simulation
    }

    fn restart_storage(&mut self) {
        self.store.die_after(0);
        self.tarn.storage = None;
        self.store = Doomed::new(self.tarn.bucket.store());
        let (bucket, delays) = (Bucket::over(self.store.clone()), Delays { deletion: SOON, close: 5 * SOON });
        self.tarn.storage = Some(StorageNode::start_with(self.tarn.log.clone(), bucket, delays, LIMITS).unwrap());
    }

    fn next_number(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    pub fn new_table(&mut self, is_columnar: bool, clustering: Option<Clustering>) -> Table {
        let number = self.next_number();
        let (schema, name, columns) = ("public".into(), format!("t{number}"), Vec::new());
        let layout = TableLayout { table: number as u32, schema, name, columns, is_columnar, clustering };
        let storage = StorageId(number);
        let mut table = Table { storage, layout, rows: BTreeMap::new(), next_row: SEAM - 200, next_column: 1 };
        [CellKind::Timestamp].into_iter().chain(kinds()).for_each(|kind| table.add_column(kind, None));
        table
    }

    /// One commit: changes to rows in a run and in the record, then the table's layout, then the end of `retired`.
    pub async fn commit(&mut self, at: usize, in_run: usize, in_record: usize, retired: Option<StorageId>) {
        let (id, mut run) = (RunId { epoch: self.tarn.epoch, sequence: self.next_number() }, RunBuilder::default());
        let table = &mut self.tables[at];
        for (key, value) in table.change_rows(in_run, &mut self.random) {
            run.push(Write { key: &key, value: value.as_deref(), command: 0, author: 0 });
        }
        let run = Run::create(&self.tarn.bucket, self.tarn.database, id, run).await.unwrap();
        let writes = table.change_rows(in_record, &mut self.random);
        let (layout_key, sealed) = (TableLayout::key(table.storage), table.layout.seal());
        let retired_key = retired.map(TableLayout::key);
        let items = (writes.iter())
            .map(|(key, value)| value.as_ref().map_or(Item::Delete { key }, |value| Item::Put { key, value }))
            .chain(run.map(|run| Item::Run(run.id)))
            .chain([Item::Put { key: &layout_key, value: &sealed }])
            .chain(retired_key.as_deref().map(|key| Item::Delete { key }))
            .chain(retired.map(Item::Retire));
        self.tarn.commit(&items.collect::<Vec<_>>()).await;
    }

    pub async fn step(&mut self) {
        let at = self.random.random_range(0..self.tables.len());
        let (old, mut retired) = (self.tables[at].clone(), None);
        match self.random.random_range(0..40) {
            0 => self.tables[at] = self.new_table(old.layout.is_columnar, old.layout.clustering),
            1 => self.tables[at] = Table { storage: StorageId(self.next_number()), rows: BTreeMap::new(), ..old },
            2..10 => self.tables[at].alter(&mut self.random),
            _ => {}
        }
        if self.tables[at].storage != old.storage {
            retired = Some(old.storage);
        }
        let in_run = *[0, 0, 0, 0, 0, 30, 500].choose(&mut self.random).unwrap();
        let in_record = *[0, 1, 10, 60, 150].choose(&mut self.random).unwrap();
        self.commit(at, in_run, in_record, retired).await;
    }

    /// Starts a fold, and kills it at some write unless it ends first.
    pub async fn interrupt(&mut self) {
        self.store.die_after(self.random.random_range(0..60));
        tokio::select! {
            () = self.store.died.notified() => {}
            _ = self.tarn.checkpoint() => {}
        }
        self.restart_storage();
    }

    /// Returns the Parquet files that the base lists.
    pub async fn assert_holds(&mut self, publication: &Publication, tables: &[Table]) -> BTreeSet<ObjectPath> {
        let bucket = self.tarn.bucket.uncached();
        let bases = ColumnarBases::new(Arc::new(BaseReaders::new(bucket.clone(), 1 << 20)), bucket.clone(), 1 << 20);
        let (plain, whole) = (self.tarn.open(publication).await, bases.open(publication).await.unwrap());
        let mut objects = BTreeSet::new();
        for table in tables {
            let mut bound = || {
                let key = key::row(table.storage, RowId(self.random.random_range(SEAM - 210..table.next_row + 10)));
                let key = Bytes::from([&key[..], &[0]].concat()).slice(..self.random.random_range(15..=17));
                if self.random.random() { Bound::Included(key) } else { Bound::Excluded(key) }
            };
            let all = KeyRange::of(table.storage);
            let (within, onward) =
                (KeyRange { start: bound(), end: bound() }, KeyRange { start: bound(), ..KeyRange::ALL });
            for range in [within, if self.random.random_ratio(1, 8) { onward } else { all.clone() }] {
                for direction in [Direction::Forward, Direction::Backward] {
                    let mut found = scan(&*whole, range.clone(), direction).await;
                    if direction == Direction::Backward {
                        found.reverse();
                    }
                    assert!(found.is_sorted_by(|left, right| left.0 < right.0));
                    let found = found.iter().filter(|(key, _)| key::storage(key) == table.storage);
                    let found = found.map(|(key, row)| (key::row_id(key).unwrap().0, table.cells(row)));
                    assert!(found.eq(table.expected(&range)), "{range:?} {direction:?}");
                }
            }
            for id in (0..10).map(|_| self.random.random_range(SEAM - 200..=table.next_row)) {
                let found = whole.get(&key::row(table.storage, RowId(id))).await.unwrap();
                assert_eq!(found.map(|row| table.cells(&row)), table.rows.get(&id).map(|row| table.cells(row)));
            }
            assert!(!table.layout.is_columnar || scan(&*plain, all, Direction::Forward).await.is_empty());
            match Listing::load(&*plain, table.storage).await.unwrap() {
                Some(listing) => objects.extend(assert_lists(&bucket, &listing, table).await),
                None => assert!(!table.layout.is_columnar && (table.rows.len() as u64) < LIMITS.parquet_min_rows),
            }
        }
        objects
    }

    /// What Iceberg's readers are led to, from the index of tables on.
    async fn iceberg_objects(&self) -> BTreeSet<ObjectPath> {
        let read = async |url: &str| self.tarn.bucket.get(&url.into()).await.unwrap();
        let index: serde_json::Value =
            serde_json::from_slice(&read(layout::table_index(DATABASE).as_ref()).await).unwrap();
        let mut urls = Vec::new();
        for location in index["schemas"]["public"].as_object().into_iter().flat_map(|tables| tables.values()) {
            let hint = format!("{}/metadata/version-hint.text", location.as_str().unwrap());
            let version = String::from_utf8(read(&hint).await.into()).unwrap();
            let metadata = hint.replace("version-hint.text", &format!("v{version}.metadata.json"));
            let parsed: serde_json::Value = serde_json::from_slice(&read(&metadata).await).unwrap();
            let mut unread = vec![parsed["snapshots"][0]["manifest-list"].as_str().unwrap().to_owned()];
            while let Some(url) = unread.pop() {
                if url.ends_with(".avro") {
                    for record in apache_avro::Reader::new(&read(&url).await[..]).unwrap() {
                        let record = serde_json::Value::try_from(record.unwrap()).unwrap();
                        let named = record.get("manifest_path").unwrap_or(&record["data_file"]["file_path"]);
                        unread.push(named.as_str().unwrap().to_owned());
                    }
                }
                urls.push(url);
            }
            urls.extend([hint, metadata]);
        }
        urls.into_iter().map(ObjectPath::from).collect()
    }
}

async fn assert_lists(bucket: &Bucket, listing: &Listing, table: &Table) -> Vec<ObjectPath> {
    let (fetcher, mut found, mut objects) = (RowFetcher::new(bucket.clone(), 1 << 20), Vec::new(), Vec::new());
    for file in &listing.files {
        assert!(file.live_rows() > 0 && file.rows.len() <= LIMITS.parquet_file_rows);
        assert_eq!(file.deletes.as_ref().map_or(0, |deletes| deletes.positions), file.stale.len());
        for column in &table.layout.columns {
            assert!(file.column(column.id).map_or(column.missing.is_none(), |stored| stored.kind == column.kind));
        }
        if table.layout.clustering.is_some() {
            let period = |time| (time as i64 - UNIX_TIME_OF_2000_US).div_euclid(CLUSTERING.period_us);
            let periods = file.columns[0].range.map(|range| [range.0, range.1].map(period));
            assert_eq!(periods, file.period.map(|period| [period; 2]));
            assert!(file.period.is_none() || file.columns[0].nulls == 0);
        }
        let mut rows = fetcher.rows_of(vec![file.clone()]).scan(0..=u64::MAX, Direction::Forward);
        found.extend(rows.next_batch(usize::MAX).await.unwrap().iter().map(|(id, row)| (*id, table.cells(row))));
        objects.push(file.path());
        objects.extend(file.deletes.iter().map(|deletes| ObjectPath::from(&*deletes.path)));
    }
    found.sort();
    assert!(found == table.expected(&KeyRange::ALL), "each row of {} is at one live position", table.layout.name);
    objects
}

async fn simulate(seed: u64) {
    eprintln!("seed {seed}");
    let mut simulation = Simulation::start(seed).await;
    for (is_columnar, clustering) in [(false, None), (true, None), (true, Some(CLUSTERING)), (false, None)] {
        let table = simulation.new_table(is_columnar, clustering);
        simulation.tables.push(table);
        simulation.commit(simulation.tables.len() - 1, 0, 20, None).await;
    }
    let mut old = (simulation.tarn.checkpoint().await, simulation.tables.clone());
    simulation.tarn.pin(&[&old.0]).await;
    for round in 0..12 {
        for _ in 0..simulation.random.random_range(1..4) {
            for _ in 0..simulation.random.random_range(1..8) {
                simulation.step().await;
            }
            if simulation.random.random() {
                simulation.interrupt().await;
            }
        }
        let newest = (simulation.tarn.checkpoint().await, simulation.tables.clone());
        simulation.tarn.pin(&[&old.0, &newest.0]).await;
        let listed = simulation.assert_holds(&newest.0, &newest.1).await;
        let mut described = simulation.iceberg_objects().await;
        described.retain(|path| path.extension() == Some("parquet"));
        assert_eq!(listed, described);
        if round % 4 == 3 {
            simulation.assert_holds(&old.0, &old.1).await;
            old = newest;
        }
    }
    let (tarn, needed) = (&simulation.tarn, simulation.iceberg_objects().await);
    tarn.eventually(&[], async || tarn.objects("tables").await.iter().eq(&needed)).await;
    let (newest, tables) = (tarn.checkpoint().await, simulation.tables.clone());
    simulation.assert_holds(&newest, &tables).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn parquet_matches_the_log_through_changed_layouts_and_dead_folds() {
    for seed in 0..std::env::var("TARN_TEST_SEEDS").map_or(1, |seeds| seeds.parse().unwrap()) {
        simulate(seed).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn patches_are_merged_and_unchanged_tables_are_left_alone() {
    let mut simulation = Simulation::start(0).await;
    for at in 0..2 {
        let table = simulation.new_table(true, None);
        simulation.tables.push(table);
        simulation.commit(at, 1000, 0, None).await;
    }
    simulation.tarn.checkpoint().await;
    let quiet = format!("tables/{}", simulation.tables[1].layout.table);
    let before = simulation.tarn.objects(&quiet).await;
    for _ in 0..60 {
        simulation.commit(0, 0, 10, None).await;
        let newest = simulation.tarn.checkpoint().await;
        let base = simulation.tarn.open(&newest).await;
        let files = Listing::load(&*base, simulation.tables[0].storage).await.unwrap().unwrap().files;
        assert!(files.len() <= 20, "{} files", files.len());
        assert!(files.iter().all(|file| file.stale.len() * 4 <= file.rows.len()));
    }
    assert!(simulation.tarn.objects(&quiet).await.iter().all(|path| before.contains(path)));
}
