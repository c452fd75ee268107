//! Search indexes: GIN, GiST for texts and shapes, and those for vectors.
//!
//! Such an index is some immutable *segments*, each of which covers a set of rows, and a *mark* for each change to a row
//! since. A writer only adds marks, under keys of their own, so writers never wait for one another. A search leaves
//! marked rows out of what the segments say, and looks at those rows themselves. Now and then someone *packs* the marks
//! that a snapshot shows into a new segment. All of these are ordinary keys, so the index commits, rolls back, sleeps and
//! branches with its table.

mod contents;
mod corpus;
pub mod edges;
mod items;
mod layout;
mod marks;
mod matching;
mod pack;
mod ranking;
mod segment;

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

pub use contents::Contents;
pub use corpus::bm25;
use foldhash::HashMap;
pub use marks::{Marked, mark};
pub use matching::{Candidates, intersection, matching, union};
pub use pack::{FEW_MARKS, Merging, build, pack_table};
pub use ranking::{Leads, order_of};
use tarn_format::StorageId;
use tarn_txn::View;
use tarn_types::search::Bm25;
use tarn_types::{Oid, Result, Value};

use crate::Context;
use crate::eval::Frame;

/// What one statement has found out, and need not find out again.
#[derive(Default)]
pub struct Memo(OnceCell<Box<RefCell<Known>>>);

#[derive(Default)]
struct Known {
    contents: HashMap<StorageId, Rc<Contents>>,
    /// By index and query, the latest last.
    scorers: Vec<(Oid, Value, Rc<Bm25>)>,
    /// The last graph, by the query that reads it.
    graph: Option<(String, Arc<edges::Network>)>,
}

impl Memo {
    /// `action` must not wait.
    fn with<T>(&self, action: impl FnOnce(&mut Known) -> T) -> T {
        action(&mut self.0.get_or_init(Box::default).borrow_mut())
    }
}

/// The statement's view, or a new one for an expression that stands alone.
fn view_of(cx: &Context, frame: &Frame) -> Result<View> {
    frame.view.clone().map_or_else(|| Ok(cx.transaction.view()?), Ok)
}
