//! The keys and ranges that a serializable transaction has read.
//!
//! A transaction that writes commits only if none of them has changed since its snapshot, so it could have run
//! entirely at its commit. One that only reads could have run entirely at its snapshot, and needs no check.

use tarn_format::key;

use crate::span::Span;

/// Past this many, each storage's spans merge into one. That can only cause needless retries.
const MAX_SPANS: usize = 1 << 16;

#[derive(Default)]
pub(crate) struct ReadSet {
    spans: Vec<Span>,
    merged_spans: usize,
}

impl ReadSet {
    pub fn add(&mut self, span: Span) {
        match self.spans.last_mut() {
            Some(last) if last.end == span.start && key::storage(&last.start) == key::storage(&span.start) => {
                last.end = span.end;
            }
            _ => self.spans.push(span),
        }
        if self.spans.len() > self.merged_spans + MAX_SPANS {
            self.spans.sort_unstable();
            self.spans.dedup_by(|later, kept| {
                let merges = key::storage(&later.start) == key::storage(&kept.start);
                if merges && later.end > kept.end {
                    kept.end = std::mem::take(&mut later.end);
                }
                merges
            });
            self.merged_spans = self.spans.len();
        }
    }

    pub fn spans(&self) -> &[Span] {
        &self.spans
    }
}
