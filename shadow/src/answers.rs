//! Sums up a server's answer to a request in a few hashes, and tells how two such answers differ.

use std::hash::{BuildHasher, Hash};
use std::time::Instant;

use bytes::Buf;
use foldhash::quality::FixedState;

use crate::wire;

/// `date`, `time`, `timestamp`, `timestamptz` and `timetz`.
const TIME_TYPES: [u32; 5] = [1082, 1083, 1114, 1184, 1266];
/// From here on, each server numbers its types for itself.
const FIRST_USER_TYPE: u32 = 16_384;

#[derive(Default)]
pub struct Answer {
    error: Option<String>,
    /// Their tags, with the counts of rows.
    commands: u64,
    columns: u64,
    row_count: u64,
    /// Of the rows in their order, in any order, and in any order without their times.
    in_order: u64,
    in_any_order: u64,
    without_times: u64,
}

#[derive(Default)]
pub struct Answers {
    open: Answer,
    /// For each column of the last description. A prepared statement may be described only once.
    is_time: Vec<bool>,
}

fn hash(value: impl Hash) -> u64 {
    FixedState::default().hash_one(value)
}

impl Answers {
    pub fn read(&mut self, tag: u8, body: &[u8]) -> Option<(Answer, Instant)> {
        let answer = &mut self.open;
        match tag {
            b'T' => {
                let columns = columns_of(body).unwrap_or_default();
                self.is_time = columns.iter().map(|(_, ty)| TIME_TYPES.contains(ty)).collect();
                answer.columns = hash((answer.columns, columns));
            }
            b'D' | b'd' => {
                let values = values_of(body).filter(|values| tag == b'D' && values.len() == self.is_time.len());
                let kept = values.map(|values| values.into_iter().zip(&self.is_time).filter(|(_, is_time)| !**is_time));
                let timeless = kept.map_or(hash(body), |kept| hash(kept.collect::<Vec<_>>()));
                answer.row_count += 1;
                answer.in_order = hash((answer.in_order, body));
                answer.in_any_order = answer.in_any_order.wrapping_add(hash(body));
                answer.without_times = answer.without_times.wrapping_add(timeless);
            }
            b'C' => answer.commands = hash((answer.commands, body)),
            b'E' => answer.error = Some(wire::field(body, b'C')),
            b'Z' => return Some((std::mem::take(answer), Instant::now())),
            _ => {}
        }
        None
    }
}

fn columns_of(mut body: &[u8]) -> Option<Vec<(&[u8], u32)>> {
    let column =
        |body: &mut &'_ [u8]| -> Option<u32> { Some((&body.split_off(..18)?[6..]).get_u32().min(FIRST_USER_TYPE)) };
    let count = body.try_get_u16().ok()?;
    (0..count)
        .map(|_| Some((body.split_off(..=body.iter().position(|byte| *byte == 0)?)?, column(&mut body)?)))
        .collect()
}

fn values_of(mut body: &[u8]) -> Option<Vec<Option<&[u8]>>> {
    let count = body.try_get_u16().ok()?;
    let values = (0..count).map(|_| match usize::try_from(body.try_get_i32().ok()?) {
        Ok(length) => body.split_off(..length).map(Some),
        Err(_) => Some(None),
    });
    values.collect()
}

/// The first way in which they differ. An error is told by its SQLSTATE, as its message may hold values.
pub fn difference(postgres: &Answer, tarn: &Answer) -> Option<String> {
    let kind = match (&postgres.error, &tarn.error) {
        (None, Some(state)) => return Some(format!("only Tarn fails, with {state}")),
        (Some(state), None) => return Some(format!("only PostgreSQL fails, with {state}")),
        (Some(theirs), Some(ours)) => {
            return (theirs != ours).then(|| format!("PostgreSQL fails with {theirs}, and Tarn with {ours}"));
        }
        _ if postgres.columns != tarn.columns => "columns",
        _ if (postgres.commands, postgres.row_count) != (tarn.commands, tarn.row_count) => "count of rows",
        _ if postgres.in_order == tarn.in_order => return None,
        _ if postgres.in_any_order == tarn.in_any_order => "order of rows",
        _ if postgres.without_times == tarn.without_times => "only dates and times",
        _ => "values",
    };
    Some(kind.to_owned())
}
