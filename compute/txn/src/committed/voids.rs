//! Spans that scans have found to hold only deletions.
//!
//! A job queue deletes from the front of an index and scans from there again. Without these, each scan would step over
//! every deletion that is still in the delta.

use tarn_format::{Direction, Lsn};

use crate::span::{Key, Span, successor};

/// Every write to the storage is compared with each void.
const MAX_VOIDS: usize = 16;

/// No snapshot from `lsn` on shows a key in `span`.
struct Void {
    span: Span,
    lsn: Lsn,
}

#[derive(Default)]
pub(super) struct Voids(Vec<Void>);

impl Voids {
    /// The front part of `span` in which a snapshot at `lsn` shows no key, if one is known.
    pub fn at_front_of(&self, span: &Span, direction: Direction, lsn: Lsn) -> Option<Span> {
        let void = self.0.iter().find(|void| void.lsn <= lsn && void.span.covers_front_of(span, direction))?;
        Some(void.span.intersection(span))
    }

    /// The caller has made sure that nothing in `span` was written after `lsn`.
    pub fn add(&mut self, span: Span, lsn: Lsn) {
        // Joining two voids hides both from older snapshots, so the new one stays apart until the next comes.
        self.0.sort_unstable_by(|left, right| left.span.cmp(&right.span));
        self.0.dedup_by(|next, kept| {
            let touches = next.span.start <= kept.span.end;
            if touches {
                kept.span.end = (&kept.span.end).max(&next.span.end).clone();
                kept.lsn = kept.lsn.max(next.lsn);
            }
            touches
        });
        self.0.push(Void { span, lsn });
        self.forget_oldest();
    }

    /// Takes a key that is being given a value out of the voids.
    pub fn note_put(&mut self, key: &[u8]) {
        for index in 0..self.0.len() {
            let Void { span, lsn } = &mut self.0[index];
            if span.contains(key) {
                let end = std::mem::replace(&mut span.end, Key::from_slice(key));
                let after = Void { span: Span { start: successor(key), end }, lsn: *lsn };
                self.0.push(after);
            }
        }
        self.forget_oldest();
    }

    pub fn note_run(&mut self, span: &Span) {
        self.0.retain(|void| !void.span.overlaps(span));
    }

    fn forget_oldest(&mut self) {
        while self.0.len() > MAX_VOIDS {
            let oldest = self.0.iter().enumerate().min_by_key(|(_, void)| (!void.span.is_empty(), void.lsn));
            self.0.swap_remove(oldest.map_or(0, |(index, _)| index));
        }
    }
}
