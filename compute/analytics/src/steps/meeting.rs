//! Brings a join's two sides together, so that rows which may match are on the same node and have keys of one form.

use arrow::array::{AsArray, RecordBatch};
use datafusion_execution::memory_pool::MemoryReservation;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tarn_exec::analytics::JoinInput;
use tarn_sql::plan::SlotSet;
use tarn_types::Result;

use super::{Builder, as_column, reads};
use crate::error::{from_arrow, from_engine};
use crate::flow::{Flow, UNNAMED};
use crate::form::Form;
use crate::key_filter::{KeyFilter, KeySet};
use crate::spread::Crew;
use crate::vector::Vector;

/// What a hash table takes for each row, beside a second copy of the row.
const TABLE_BYTES_PER_ROW: usize = 32;
/// Sending this many rows costs less than the round trips of a shuffle.
const CHEAP_ROWS: f64 = 10_000.0;

/// One input. Its flow has the keys first, and then the columns that are kept.
pub(super) struct Side<'j> {
    pub input: &'j JoinInput,
    /// Whether its rows that match nothing are returned.
    pub keeps: bool,
    /// What becomes of one of its rows depends on all rows of the other side, so the row can be on only one node.
    pub is_decided: bool,
    pub filters: Vec<KeyFilter>,
}

pub(super) struct Sides {
    pub smaller: Flow,
    pub larger: Flow,
    /// Whether the smaller can be hashed in memory.
    pub fits: bool,
}

/// A side that has been read into memory.
struct Held {
    batches: Vec<RecordBatch>,
    reservation: MemoryReservation,
}

impl Builder {
    pub(super) async fn sides(&self, build: &Side<'_>, mut probe: Side<'_>, carried: &SlotSet) -> Result<Sides> {
        let (mut smaller, mut fits) = (self.side(build, carried).await?.compacted()?.merged(), true);
        if !build.input.keys.is_empty() {
            match self.hold(&smaller).await? {
                Some(held) => {
                    probe.filter_by(&smaller, &held.batches);
                    smaller = held.in_place_of(&smaller)?;
                }
                None => (smaller, fits) = (self.side(build, carried).await?, false),
            }
        }
        let (smaller, larger) = with_common_keys(&smaller, &self.side(&probe, carried).await?, build.input.keys.len())?;
        Ok(Sides { smaller, larger, fits })
    }

    /// The nodes tell each other how much they have of the smaller side, and so all make the same choice. They broadcast
    /// it if that sends fewer rows than the larger is expected to have. Otherwise they shuffle both sides by key.
    pub(super) async fn sides_across(
        &self,
        crew: &Crew,
        build: &Side<'_>,
        mut probe: Side<'_>,
        carried: &SlotSet,
    ) -> Result<Sides> {
        let (mut smaller, keys) = (self.side(build, carried).await?.compacted()?.merged(), build.input.keys.len());
        let held = self.hold(&smaller).await?;
        let own = held.as_ref().map(|Held { batches, reservation }| {
            [batches.iter().map(RecordBatch::num_rows).sum(), reservation.size(), self.room_bytes(reservation)]
        });
        let (mut is_broadcast, mut fits) = (false, true);
        match held.zip(crew.compare(own).await?) {
            Some((mut held, all)) => {
                let [rows, bytes] = [0, 1].map(|at| all.iter().map(|numbers| numbers[at]).sum::<usize>());
                let is_few = (rows * (all.len() - 1)) as f64 <= probe.input.step.rows.max(CHEAP_ROWS);
                let has_room = |bytes| all.iter().all(|[_, _, room_bytes]| bytes <= *room_bytes);
                is_broadcast = !build.is_decided && has_room(bytes) && (is_few || keys == 0);
                if is_broadcast {
                    held.reservation.try_resize(bytes).map_err(from_engine)?;
                    held.batches = crew.broadcast(smaller.plan.schema(), held.batches).await?;
                    probe.filter_by(&smaller, &held.batches);
                } else if let Some(&(last, _)) = probe.filterable(&smaller).last()
                    && is_few
                    && has_room(bytes / 2)
                {
                    let leading: Vec<usize> = (0..=last).collect();
                    let schema = smaller.plan.schema().project(&leading).map_err(from_arrow)?;
                    let own = held.batches.iter().map(|batch| batch.project(&leading).map_err(from_arrow));
                    probe.filter_by(&smaller, &crew.share(schema.into(), own.collect::<Result<_>>()?).await?);
                }
                smaller = held.in_place_of(&smaller)?;
            }
            None => (smaller, fits) = (self.side(build, carried).await?, keys == 0),
        }
        let (mut smaller, mut larger) = with_common_keys(&smaller, &self.side(&probe, carried).await?, keys)?;
        if !is_broadcast && (smaller.is_spread || larger.is_spread) {
            (smaller, larger) = (smaller.exchanged(keys)?, larger.exchanged(keys)?);
        }
        Ok(Sides { smaller: if fits { smaller.merged() } else { smaller }, larger, fits })
    }

    async fn side(&self, side: &Side<'_>, carried: &SlotSet) -> Result<Flow> {
        let JoinInput { step, keys, .. } = side.input;
        let flow = self.build(step, carried.union(&reads(keys)), side.filters.clone()).await?;
        let keys = flow.compiler(step.rows).compile_all(keys)?;
        flow.project(keys.into_iter().map(|key| (UNNAMED, key)).chain(flow.kept(carried)).collect())
    }

    /// `None` if it is too large.
    async fn hold(&self, flow: &Flow) -> Result<Option<Held>> {
        let (reservation, mut input, mut batches) = (self.context.reservation("join"), flow.open(0), Vec::new());
        while let Some(batch) = input.try_next().await? {
            let bytes = 2 * batch.get_array_memory_size() + TABLE_BYTES_PER_ROW * batch.num_rows();
            if reservation.size() + bytes > self.room_bytes(&reservation) || reservation.try_grow(bytes).is_err() {
                return Ok(None);
            }
            batches.push(batch);
        }
        Ok(Some(Held { batches, reservation }))
    }

    /// How large a join's reservation may get. What is left is for the operators that can spill.
    fn room_bytes(&self, reservation: &MemoryReservation) -> usize {
        let others_bytes = self.context.task.memory_pool().reserved().saturating_sub(reservation.size());
        (self.context.memory_bytes / 2).min((self.context.memory_bytes / 4 * 3).saturating_sub(others_bytes))
    }
}

impl Side<'_> {
    /// The positions of the keys by which its scans could drop rows, each with a filter that lacks only its set.
    fn filterable(&self, other: &Flow) -> Vec<(usize, impl Fn(KeySet) -> KeyFilter + use<>)> {
        let keys = self.input.keys.iter().zip(&other.columns).enumerate().filter(|_| !self.keeps);
        let filterable = keys.filter_map(|(position, (key, column))| match (as_column(key)?, column.1) {
            (slot, Form::Count(unit, bounds)) if bounds.is_narrow() => {
                Some((position, move |keys: KeySet| KeyFilter { slot, unit, keys: keys.into() }))
            }
            _ => None,
        });
        filterable.collect()
    }

    /// `batches` are all that the other side has, on any node.
    fn filter_by(&mut self, other: &Flow, batches: &[RecordBatch]) {
        for (position, filter) in self.filterable(other) {
            let arrays: Vec<_> = batches.iter().map(|batch| batch.column(position).as_primitive()).collect();
            self.filters.insert(0, filter(KeySet::new(&arrays)));
        }
    }
}

impl Held {
    fn in_place_of(self, flow: &Flow) -> Result<Flow> {
        let held = Mutex::new(Some(self));
        flow.replaced(1, move |_, _| {
            // The join makes its own reservation as it takes the batches.
            let Self { batches, .. } = held.lock().take().expect("a join reads its smaller side once");
            stream::iter(batches).map(Ok).boxed()
        })
    }
}

/// Makes the leading columns of two flows equal in Arrow where they are equal in SQL.
fn with_common_keys(left: &Flow, right: &Flow, keys: usize) -> Result<(Flow, Flow)> {
    let convert = |flow: &Flow| {
        let item = |(position, &(slot, form)): (usize, &(_, Form))| match Vector::column(position, form) {
            key if position < keys => {
                (slot, key.converted(left.columns[position].1.union(right.columns[position].1)).hash_key())
            }
            kept => (slot, kept),
        };
        flow.project(flow.columns.iter().enumerate().map(item).collect())
    };
    Ok((convert(left)?, convert(right)?))
}
