//! Gathers rows' items in memory, and writes them as pages.
//!
//! A page is a series of an item with some of its groups. A group is its window, its peaks and its postings.

use foldhash::HashMap;
use tarn_types::Result;

use super::{Detail, Impact, Posting, WINDOW_BITS, WINDOW_ROWS};
use crate::{Sink, block_key, encode};

const PAGE_BYTES: usize = 8 << 10;
const ITEM_OVERHEAD_BYTES: usize = 96;
/// A group with no more postings than this has no peaks but those.
const FEW_POSTINGS: usize = 2;

pub struct Builder {
    detail: Detail,
    lists: HashMap<Box<[u8]>, List>,
    memory_bytes: usize,
}

#[derive(Default)]
struct List {
    groups: Vec<u8>,
    /// The window of the last posting, and where its postings begin. They have no header yet.
    window: u64,
    open_at: usize,
}

impl List {
    fn close_group(&mut self, detail: Detail) {
        let postings = self.groups.split_off(self.open_at);
        if !postings.is_empty() {
            let has_peaks = detail == Detail::Impact && postings.len() > FEW_POSTINGS * detail.posting_bytes();
            let peaks = if has_peaks { peaks(&postings) } else { Vec::new() };
            encode(&(self.window, peaks, postings), &mut self.groups);
        }
        self.open_at = self.groups.len();
    }
}

/// The impacts that no other beats in both occurrences and shortness, by rising occurrences, each with all the weights.
fn peaks(postings: &[u8]) -> Vec<u8> {
    let mut impacts: Vec<Impact> =
        postings.as_chunks().0.iter().map(|bytes| Posting(u32::from_le_bytes(*bytes)).impact()).collect();
    let weights = impacts.iter().fold(0, |all, impact| all | impact.weights);
    impacts.sort_unstable_by_key(|impact| (impact.length, !impact.occurrences));
    impacts.dedup_by(|longer, kept| longer.occurrences <= kept.occurrences);
    impacts.into_iter().flat_map(|impact| Posting::new(0, Impact { weights, ..impact }).0.to_le_bytes()).collect()
}

impl Builder {
    pub fn new(detail: Detail) -> Self {
        Self { detail, lists: HashMap::default(), memory_bytes: 0 }
    }

    /// Rows come in order, and each has an item once. No item begins another.
    pub fn add(&mut self, row: u64, item: &[u8], impact: Impact) {
        let list = match self.lists.get_mut(item) {
            Some(list) => list,
            None => {
                self.memory_bytes += ITEM_OVERHEAD_BYTES + item.len();
                self.lists.entry(item.into()).or_default()
            }
        };
        let capacity = list.groups.capacity();
        if list.window != row >> WINDOW_BITS {
            list.close_group(self.detail);
            list.window = row >> WINDOW_BITS;
        }
        let posting = Posting::new(row as usize % WINDOW_ROWS, impact);
        list.groups.extend(&posting.0.to_le_bytes()[..self.detail.posting_bytes()]);
        self.memory_bytes += list.groups.capacity().saturating_sub(capacity);
    }

    pub fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    pub fn finish(self, sink: Sink) -> Result<()> {
        let mut lists: Vec<_> = self.lists.into_iter().collect();
        lists.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let (mut lists, mut page, mut number) = (lists.into_iter().peekable(), Vec::new(), 0);
        while let Some((item, mut list)) = lists.next() {
            list.close_group(self.detail);
            let mut rest = &list.groups[..];
            while !rest.is_empty() {
                let groups = rest;
                while !rest.is_empty()
                    && (rest.len() == groups.len() || page.len() + groups.len() - rest.len() < PAGE_BYTES)
                {
                    crate::decode::<(u64, &[u8], &[u8])>(&mut rest)?;
                }
                encode(&(&item, &groups[..groups.len() - rest.len()]), &mut page);
                if page.len() >= PAGE_BYTES || rest.is_empty() && lists.peek().is_none() {
                    sink(&[&item[..], &block_key(number)].concat(), &page)?;
                    page.clear();
                    number += 1;
                }
            }
        }
        Ok(())
    }
}
