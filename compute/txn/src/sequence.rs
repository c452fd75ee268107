//! Sequences, which live outside transactions.
//!
//! Before a value is returned, the log holds a state at or beyond it, so a crash skips values and never repeats one.
//! A sequence that only its creator can reach is logged by that transaction's commit.

use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use parking_lot::Mutex;
use tarn_format::{FormatError, Item, RecordBuilder, StorageId, key};
use tarn_platform::{BucketError, fiber};

use crate::{Database, Result, Transaction, is_temporary};

const FIRST_RANGE: u32 = 32;
const LARGEST_RANGE: u32 = 1 << 15;
/// A range that is used up faster than this is followed by one twice as long.
const BUSY_RANGE: Duration = Duration::from_millis(20);
const STATE_VERSION: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SequenceOptions {
    /// The first value of a sequence that was never used or set.
    pub start: i64,
    pub increment: i64,
    pub min: i64,
    pub max: i64,
    pub cycle: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SequenceState {
    pub last_value: i64,
    /// False means that `last_value` is itself the next value.
    pub is_called: bool,
}

#[derive(Default)]
pub(crate) struct Sequence {
    state: Option<SequenceState>,
    /// How many more values the log already covers, and under which options.
    reserved: Option<(u32, SequenceOptions)>,
    last_range: (u32, Duration),
}

/// Makes a state durable. `None` for a sequence that nobody else can reach.
pub(crate) type SequenceLog<'a> = Option<(&'a Database, StorageId)>;

impl Sequence {
    pub fn next(&mut self, options: &SequenceOptions, log: SequenceLog<'_>) -> Result<Option<i64>> {
        let state = self.state.unwrap_or(SequenceState { last_value: options.start, is_called: false });
        let value = match state.last_value.checked_add(options.increment) {
            _ if !state.is_called => state.last_value,
            Some(next) if (options.min..=options.max).contains(&next) => next,
            _ if !options.cycle => return Ok(None),
            _ if options.increment > 0 => options.min,
            _ => options.max,
        };
        match (&mut self.reserved, log) {
            (Some((left @ 1.., reserved_under)), _) if reserved_under == options => *left -= 1,
            (_, Some((database, id))) => self.reserve(value, options, database, id)?,
            (_, None) => {}
        }
        self.state = Some(SequenceState { last_value: value, is_called: true });
        Ok(Some(value))
    }

    /// Logs a range that starts with `value` and stops short of wrapping round.
    fn reserve(&mut self, value: i64, options: &SequenceOptions, database: &Database, id: StorageId) -> Result<()> {
        let now = database.environment.clock.monotonic();
        let (last_length, last_time) = self.last_range;
        let length = if now - last_time < BUSY_RANGE { 2 * last_length } else { 0 }.clamp(FIRST_RANGE, LARGEST_RANGE);
        let limit = if options.increment > 0 { options.max } else { options.min };
        let (value, increment) = (i128::from(value), i128::from(options.increment));
        let steps = ((i128::from(limit) - value) / increment).clamp(0, length.into());
        log_state(database, id, SequenceState { last_value: (value + steps * increment) as i64, is_called: true })?;
        self.reserved = Some((steps as u32, *options));
        self.last_range = (length, now);
        Ok(())
    }

    pub fn set(&mut self, state: SequenceState, log: SequenceLog<'_>) -> Result<()> {
        self.reserved = None;
        if let Some((database, id)) = log {
            log_state(database, id, state)?;
        }
        self.state = Some(state);
        Ok(())
    }

    pub fn reserved(&self) -> u32 {
        self.reserved.map_or(0, |(left, _)| left)
    }

    pub fn state(&self) -> Option<SequenceState> {
        self.state
    }
}

pub(crate) fn sequence_key(sequence: StorageId) -> Vec<u8> {
    key::join(StorageId::SEQUENCES, &key::prefix(sequence))
}

pub(crate) fn push_state(record: &mut RecordBuilder, sequence: StorageId, state: SequenceState) {
    let value = [&[STATE_VERSION, state.is_called.into()][..], &state.last_value.to_le_bytes()].concat();
    record.push(Item::Put { key: &sequence_key(sequence), value: &value });
}

fn decode_state(bytes: &[u8]) -> std::result::Result<SequenceState, BucketError> {
    match (bytes, bytes.last_chunk()) {
        (&[STATE_VERSION, is_called, _, _, _, _, _, _, _, _], Some(value)) => {
            Ok(SequenceState { last_value: i64::from_le_bytes(*value), is_called: is_called == 1 })
        }
        _ => Err(FormatError::Damaged { what: "the state of a sequence" }.into()),
    }
}

fn log_state(database: &Database, sequence: StorageId, state: SequenceState) -> Result<()> {
    let mut record = RecordBuilder::default();
    push_state(&mut record, sequence, state);
    fiber::wait(database.log_alone(record))
}

/// `None` until it has been read from the database. The lock is held while a range is logged.
type SharedSequence = Arc<tokio::sync::Mutex<Option<Sequence>>>;

/// The committed sequences that have been used since the database was opened.
#[derive(Default)]
pub(crate) struct Sequences(Mutex<HashMap<StorageId, SharedSequence>>);

impl Sequences {
    pub fn forget(&self, sequence: StorageId) {
        self.0.lock().remove(&sequence);
    }

    /// Adds the exact states to `record`, so that a clean close skips no values.
    pub async fn push_exact_states(&self, record: &mut RecordBuilder) {
        let sequences = std::mem::take(&mut *self.0.lock());
        for (id, sequence) in sequences {
            if let Some(Sequence { state: Some(state), reserved: Some((1.., _)), .. }) = sequence.lock().await.take() {
                push_state(record, id, state);
            }
        }
    }
}

impl Transaction {
    pub(crate) fn with_sequence<T>(
        &self,
        id: StorageId,
        action: impl FnOnce(&mut Sequence, SequenceLog<'_>) -> Result<T>,
    ) -> Result<T> {
        if is_temporary(id) {
            return action(self.0.session.temporary.borrow_mut().sequence(id), None);
        }
        if let Some(sequence) = self.0.writes.borrow_mut().created_sequence(id) {
            return action(sequence, None);
        }
        let database = self.database();
        database.wake()?;
        let shared = match database.is_replica() {
            // The primary moves it, so it is read afresh each time.
            true => SharedSequence::default(),
            false => database.sequences.0.lock().entry(id).or_default().clone(),
        };
        let mut slot = shared.try_lock().or_else(|_| fiber::wait_interruptibly(shared.lock()))?;
        let sequence = match &mut *slot {
            Some(sequence) => sequence,
            empty => {
                let stored = database.get(&database.snapshot()?, &sequence_key(id))?;
                empty
                    .insert(Sequence { state: stored.as_deref().map(decode_state).transpose()?, ..Sequence::default() })
            }
        };
        action(sequence, Some((database, id)))
    }
}
