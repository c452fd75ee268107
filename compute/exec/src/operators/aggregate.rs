//! Groups rows by hashing. When memory is full, the groups already begun go on, and the rows of any other are set
//! aside in files, split by hash, for later passes.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use tarn_platform::fiber;
use tarn_platform::memory::Reservation;
use tarn_sql::expr::Slot;
use tarn_sql::query::Grouping;
use tarn_types::{Result, Value};

use super::accumulate::State;
use super::hash_join::HASH_MEMORY_FACTOR;
use super::{Boxed, Operator};
use crate::context::{Context, check};
use crate::eval::{Frame, eval_into};
use crate::session::exhausted;
use crate::spill::{RowBuffer, row_bytes};

const PARTS: usize = 32;
const STATE_BYTES: usize = 96;

pub struct Aggregator<'p> {
    input: Boxed<'p>,
    grouping: &'p Grouping,
    slots: &'p [Slot],
    hasher: RandomState,
    groups: Groups,
    /// The next group to return, once the input is read.
    position: Option<usize>,
    /// Each row is a group's key and then the input's slots.
    set_aside: Vec<RowBuffer>,
    waiting: Vec<RowBuffer>,
    pass: u32,
    scratch: Vec<Value>,
}

/// A group's key is the number of its grouping set, and then every key column, NULL where the set omits it.
#[derive(Default)]
struct Groups {
    keys: Vec<Value>,
    states: Vec<State>,
    index: HashTable<usize>,
    /// With what the states have moved to sorters, which reserve for themselves.
    bytes: usize,
    memory: Reservation,
}

impl Drop for Groups {
    fn drop(&mut self) {
        fiber::drop_each(self.keys.drain(..));
        fiber::drop_each(self.states.drain(..));
    }
}

impl<'p> Aggregator<'p> {
    pub fn new(input: Boxed<'p>, grouping: &'p Grouping, slots: &'p [Slot]) -> Self {
        let (hasher, groups, set_aside, waiting, scratch) = Default::default();
        Self { input, grouping, slots, hasher, groups, position: None, set_aside, waiting, pass: 0, scratch }
    }

    /// The number of the group with this key, unless it is new and there is no room.
    fn group(&mut self, key: &[Value], cx: &Context) -> Result<Option<usize>> {
        let Groups { keys, states, index, bytes, memory } = &mut self.groups;
        let (hash, key_of) = (self.hasher.hash_one(key), |number: &usize| &keys[number * key.len()..][..key.len()]);
        if let Some(number) = index.find(hash, |number| key_of(number) == key) {
            return Ok(Some(*number));
        }
        if *bytes > HASH_MEMORY_FACTOR * cx.session.work_memory_bytes() || memory.should_spill() {
            return Ok(None);
        }
        let group_bytes = row_bytes(key) + STATE_BYTES * self.grouping.aggregates.len();
        memory.grow(group_bytes).map_err(exhausted)?;
        let number = index.len();
        index.insert_unique(hash, number, |number| {
            fiber::pause();
            self.hasher.hash_one(key_of(number))
        });
        keys.extend_from_slice(key);
        states.extend(self.grouping.aggregates.iter().map(|aggregate| State::new(aggregate, cx)));
        *bytes += group_bytes;
        Ok(Some(number))
    }

    #[inline]
    fn update(&mut self, number: usize, cx: &Context, frame: &mut Frame) -> Result<()> {
        let aggregates = &self.grouping.aggregates;
        for (aggregate, state) in aggregates.iter().zip(&mut self.groups.states[number * aggregates.len()..]) {
            self.groups.bytes += state.update(aggregate, cx, frame, &mut self.scratch, &mut self.groups.memory)?;
        }
        Ok(())
    }

    fn add(&mut self, key: &[Value], cx: &Context, frame: &mut Frame) -> Result<()> {
        if let Some(number) = self.group(key, cx)? {
            return self.update(number, cx, frame);
        }
        self.set_aside.resize_with(PARTS, || RowBuffer::with_budget(cx.session, 0));
        key.clone_into(&mut self.scratch);
        frame.save(self.slots, &mut self.scratch);
        self.set_aside[self.hasher.hash_one((self.pass, key)) as usize % PARTS].push(&self.scratch)
    }

    fn read_input(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<()> {
        let Grouping { keys, sets, .. } = self.grouping;
        let (mut values, mut key) = (Vec::new(), vec![Value::Null; keys.len() + 1]);
        // A set without keys has its group even if there are no rows.
        for (number, _) in sets.iter().enumerate().filter(|(_, set)| set.is_empty()) {
            key[0] = number.into();
            (self.groups.bytes, self.groups.memory) = Default::default();
            self.group(&key, cx)?;
        }
        while self.input.next(cx, frame)? {
            if keys.is_empty() {
                (0..sets.len()).try_for_each(|number| self.update(number, cx, frame))?;
                continue;
            }
            eval_into(keys.iter().map(|key| &key.expr), cx, frame, &mut values)?;
            for (number, set) in sets.iter().enumerate() {
                key.fill(Value::Null);
                key[0] = number.into();
                set.iter().for_each(|column| key[column + 1] = values[*column].clone());
                self.add(&key, cx, frame)?;
            }
        }
        Ok(())
    }

    fn next_pass(&mut self, cx: &Context, frame: &mut Frame) -> Result<bool> {
        self.waiting.extend(self.set_aside.drain(..).filter(|rows| !rows.is_empty()));
        let Some(mut rows) = self.waiting.pop() else { return Ok(false) };
        (self.groups, self.pass) = (Groups::default(), self.pass + 1);
        for index in 0..rows.len() {
            check()?;
            let (key, values) = rows.get(index)?.split_at(self.grouping.keys.len() + 1);
            frame.restore(self.slots, values);
            self.add(key, cx, frame)?;
        }
        Ok(true)
    }

    fn emit(&mut self, number: usize, cx: &Context, frame: &mut Frame) -> Result<()> {
        let Grouping { keys, sets, aggregates, masks, .. } = self.grouping;
        let key = &mut self.groups.keys[number * (keys.len() + 1)..];
        let set = &sets[key[0].as_int() as usize];
        keys.iter().zip(&mut key[1..]).for_each(|(key, value)| frame[key.slot] = std::mem::take(value));
        for (slot, asked) in masks {
            frame[*slot] = Value::Int(asked.iter().fold(0, |mask, key| mask << 1 | i64::from(!set.contains(key))));
        }
        for (aggregate, state) in aggregates.iter().zip(&mut self.groups.states[number * aggregates.len()..]) {
            frame[aggregate.slot] = state.finish(aggregate, cx, frame)?;
        }
        Ok(())
    }
}

impl<'p> Operator<'p> for Aggregator<'p> {
    fn start(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<()> {
        (self.groups, self.position, self.set_aside, self.waiting) = Default::default();
        self.input.start(cx, frame)
    }

    fn next(&mut self, cx: &Context, frame: &mut Frame<'p>) -> Result<bool> {
        check()?;
        let mut number = match self.position {
            Some(number) => number,
            None => self.read_input(cx, frame).map(|()| 0)?,
        };
        if number == self.groups.index.len() {
            if !self.next_pass(cx, frame)? {
                return Ok(false);
            }
            number = 0;
        }
        self.position = Some(number + 1);
        self.emit(number, cx, frame).map(|()| true)
    }
}
