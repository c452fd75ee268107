//! Reads the journal back, and tells a torn tail from damage.

use std::ops::RangeInclusive;

use super::batch::{Batch, Position};
use super::{JournalError, segments};
use crate::disk::{BLOCK_BYTES, Disk};

/// Returns where the next batch goes, which is over a torn one.
pub(super) async fn scan(
    disk: &dyn Disk,
    salt: u128,
    segment_bytes: usize,
    numbers: RangeInclusive<u64>,
    mut replay: impl FnMut(u64, &[u8]) -> Result<(), JournalError>,
) -> Result<Position, JournalError> {
    let mut end = Position { segment: *numbers.start(), offset: 0 };
    // The payload being joined, and its first segment. One whose start was released, or whose end was never written,
    // is passed over: the first is no longer needed, and the second was never acknowledged.
    let mut joining: Option<(u64, Vec<u8>)> = None;
    for number in numbers {
        let name = segments::name(number);
        let segment = disk.read(&name).await?;
        if segment.len() != segment_bytes {
            return Err(JournalError::Damaged(format!("file {name} has {} bytes, not {segment_bytes}", segment.len())));
        }
        let mut at = Position { segment: number, offset: 0 };
        while at.segment == number {
            let Some(batch) = Batch::decode(salt, at, &segment)? else {
                at = at.advance(BLOCK_BYTES, segment_bytes);
                continue;
            };
            if at != end {
                let (file, offset) = (segments::name(end.segment), end.offset);
                return Err(JournalError::Damaged(format!(
                    "file {file} is unreadable at byte {offset}, and commits were written after that"
                )));
            }
            if batch.is_first {
                joining = Some((number, Vec::new()));
            }
            if let Some((_, payload)) = &mut joining {
                payload.extend_from_slice(batch.fragment);
            }
            if let Some((first_segment, payload)) = joining.take_if(|_| batch.is_last) {
                replay(first_segment, &payload)?;
            }
            at = at.advance(batch.size_bytes(), segment_bytes);
            end = at;
        }
    }
    Ok(end)
}
