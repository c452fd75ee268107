//! The log's copy in the bucket.
//!
//! The archive is a chain of numbered objects, each created only if absent, and each holding every change up to some
//! raft entry. So the bucket always holds a prefix of the log, and two writers cannot both extend it: a new
//! incarnation fences the old one by writing the next object itself.

mod archiver;
mod index;
mod object;
mod restore;

pub(crate) use archiver::{archive_forever, catch_up, flush};
pub(crate) use index::{ArchiveIndex, Extent, Object};
pub(crate) use object::{Contents, Cut, CutStream, pack};
pub(crate) use restore::take_over;
