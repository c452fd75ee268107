//! Random writes, savepoints, spills, folds and crashes, with every view and cursor checked against a plain map.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;
use std::rc::Rc;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tarn_format::Direction;

use super::*;

type Map = Rc<BTreeMap<Vec<u8>, Vec<u8>>>;
type Entries = VecDeque<(Vec<u8>, Vec<u8>)>;

const KEYS: u16 = 1500;

/// A view, with what it must show and a cursor that is part of the way through it.
struct Reader {
    view: View,
    map: Map,
    cursor: Option<(Cursor, Entries)>,
}

struct World {
    random: StdRng,
    database: Arc<Database>,
    writer: Attachment,
    storages: Vec<StorageId>,
    committed: Map,
    /// Other sessions' snapshots, which outlive commits and folds.
    bystanders: Vec<Reader>,
    pids: u32,
}

#[test]
fn every_view_matches_the_model() {
    for seed in 0..6 {
        let cache_bytes = if seed % 2 == 0 { 48 << 10 } else { 16 << 20 };
        let write_set_bytes = if seed % 3 == 0 { 1 << 20 } else { 48 << 10 };
        let node = Node::new(Limits { cache_bytes, write_set_bytes, ..Limits::default() });
        let storages = commit(&node.open(), |setup| vec![setup.create_storage(false), setup.create_storage(false)]);
        let mut committed = Map::default();
        for life in 0..3 {
            let database = node.open();
            let mut world = World {
                random: StdRng::seed_from_u64(10 * seed + life),
                writer: Attachment::new(database.clone(), 1),
                database,
                storages: [&storages[..], &[FIRST_TEMPORARY_STORAGE]].concat(),
                committed,
                bystanders: Vec::new(),
                pids: 1,
            };
            (0..25).for_each(|_| world.round());
            committed = without_temporary(&world.committed);
        }
    }
}

fn without_temporary(map: &Map) -> Map {
    let mut shared = map.as_ref().clone();
    shared.split_off(&key::prefix(FIRST_TEMPORARY_STORAGE)[..]);
    Rc::new(shared)
}

impl World {
    fn round(&mut self) {
        self.transact();
        if self.random.random_ratio(1, 3) {
            self.database.checkpoint().unwrap();
        }
        self.pids += 1;
        let view = begin(&self.database, self.pids, Isolation::RepeatableRead).view().unwrap();
        let mut bystanders = std::mem::take(&mut self.bystanders);
        bystanders.push(Reader { view, map: without_temporary(&self.committed), cursor: None });
        bystanders.iter_mut().for_each(|reader| self.read(reader));
        bystanders.retain(|_| self.random.random_ratio(2, 3));
        self.bystanders = bystanders;
    }

    fn transact(&mut self) {
        let transaction = self.writer.begin(Isolation::ReadCommitted);
        let (mut map, mut savepoints, mut readers) = (self.committed.clone(), Vec::new(), Vec::new());
        for _ in 0..self.random.random_range(1..12) {
            match self.random.random_range(0..8) {
                0 => savepoints.push((transaction.savepoint().unwrap(), map.clone(), readers.len())),
                1 if !savepoints.is_empty() => {
                    savepoints.truncate(self.random.random_range(1..=savepoints.len()));
                    let (savepoint, saved, reader_count) = savepoints[savepoints.len() - 1].clone();
                    transaction.rollback_to(savepoint);
                    readers.truncate(reader_count);
                    map = saved;
                }
                2 | 3 => readers.push(Reader { view: transaction.view().unwrap(), map: map.clone(), cursor: None }),
                _ => self.write(&transaction, Rc::make_mut(&mut map)),
            }
            readers.iter_mut().for_each(|reader| self.read(reader));
        }
        if self.random.random_ratio(4, 5) {
            transaction.commit().unwrap();
            self.committed = map;
        }
    }

    fn write(&mut self, transaction: &Transaction, map: &mut BTreeMap<Vec<u8>, Vec<u8>>) {
        let (storage, first) = (self.storage(), self.random.random_range(0..KEYS));
        let (ascends, count) = (self.random.random(), [1, 10, 400][self.random.random_range(0..3)]);
        let deletes_all = self.random.random_ratio(1, 4);
        for number in first..first + count {
            let key = if ascends { key::join(storage, &number.to_be_bytes()) } else { self.key(storage) };
            if deletes_all || self.random.random_ratio(1, 4) {
                transaction.delete(&key).unwrap();
                map.remove(&key);
            } else {
                let value = vec![self.random.random(); self.random.random_range(0..120)];
                transaction.put(&key, &value).unwrap();
                map.insert(key, value);
            }
        }
    }

    fn read(&mut self, reader: &mut Reader) {
        for _ in 0..10 {
            let storage = self.storage();
            let key = self.key(storage);
            assert_eq!(reader.view.get(&key).unwrap().as_deref(), reader.map.get(&key).map(|value| &value[..]));
        }
        let (mut cursor, mut expected) = reader.cursor.take().unwrap_or_else(|| self.scan(reader));
        for _ in 0..self.random.random_range(0..600) {
            let (found, wanted) = (cursor.next().unwrap(), expected.pop_front());
            assert_eq!(found, wanted.as_ref().map(|(key, value)| (&key[..], &value[..])));
            if found.is_none() {
                return;
            }
        }
        reader.cursor = Some((cursor, expected));
    }

    fn scan(&mut self, reader: &Reader) -> (Cursor, Entries) {
        let storage = self.storage();
        let mut keys = [self.key(storage), self.key(storage)];
        keys.sort();
        let bounds = keys.each_ref().map(|key| match self.random.random_range(0..3) {
            0 => Bound::Included(&key[..]),
            1 => Bound::Excluded(&key[..]),
            _ => Bound::Unbounded,
        });
        let is_inside = |key: &[u8]| {
            key::storage(key) == storage && std::ops::RangeBounds::<[u8]>::contains(&(bounds[0], bounds[1]), key)
        };
        let entries =
            reader.map.iter().filter(|(key, _)| is_inside(key)).map(|(key, value)| (key.clone(), value.clone()));
        match self.random.random() {
            true => (reader.view.scan(storage, bounds[0], bounds[1], Direction::Forward), entries.collect()),
            false => (reader.view.scan(storage, bounds[0], bounds[1], Direction::Backward), entries.rev().collect()),
        }
    }

    fn storage(&mut self) -> StorageId {
        self.storages[self.random.random_range(0..self.storages.len())]
    }

    /// Some keys are prefixes or immediate successors of others.
    fn key(&mut self, storage: StorageId) -> Vec<u8> {
        let [high, low] = self.random.random_range(0..KEYS).to_be_bytes();
        key::join(storage, &[high, low, 0][..[0, 1, 2, 2, 2, 2, 2, 3][self.random.random_range(0..8)]])
    }
}
