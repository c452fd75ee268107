//! Streams of batches between the nodes of one attempt at a job.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use datafusion_common_runtime::SpawnedTask;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tarn_platform::cluster::rendezvous_score;
use tarn_rpc::Client;
use tarn_types::Result;
use tokio::runtime::Handle;
use tokio::sync::{Notify, mpsc, watch};
use uuid::Uuid;

use super::{PULL, RELEASE, SILENCE, listed, lost};
use crate::error::{failed, from_arrow};
use crate::flow::{Batches, batch, compact};

/// How far a stream runs ahead of its reader.
const PARCELS_AHEAD: usize = 4;

/// The number of an exchange, and of one of its streams.
pub type Tag = (u32, usize);
/// A batch in Arrow's IPC format. `None` is the end, so that a stream which breaks off cannot pass for a whole one.
pub type Parcel = Result<Option<Bytes>>;

pub struct Crew {
    pub id: Uuid,
    /// This node's position. The leader's is zero.
    pub rank: usize,
    pub nodes: Vec<Arc<Client>>,
    pub counts: Arc<Mutex<Counts>>,
    node_keys: Vec<u64>,
    exchanges: AtomicU32,
    outlets: watch::Sender<HashMap<Tag, Arc<Outlet>>>,
    is_disbanded: AtomicBool,
    runtime: Handle,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Counts {
    pub scanned_rows: u64,
    pub sent_bytes: u64,
    pub broadcasts: u64,
    pub shuffles: u64,
}

struct Outlet {
    wanted: Arc<Notify>,
    parcels: tokio::sync::Mutex<mpsc::Receiver<Parcel>>,
    _task: SpawnedTask<()>,
}

struct Inlet {
    node: Arc<Client>,
    stream: (Uuid, Tag),
    parcels: VecDeque<Parcel>,
    has_ended: bool,
    runtime: Handle,
}

/// By address, which outlasts a restart as the disk cache does.
pub fn node_key(address: &str) -> u64 {
    address.bytes().fold(0, |key, byte| rendezvous_score(key, byte.into()))
}

impl Crew {
    pub(super) fn new(id: Uuid, nodes: Vec<Arc<Client>>, rank: usize, runtime: Handle) -> Self {
        let node_keys = nodes.iter().map(|node| node_key(node.address())).collect();
        let (counts, exchanges, outlets, is_disbanded) = Default::default();
        Self { id, rank, nodes, counts, node_keys, exchanges, outlets, is_disbanded, runtime }
    }

    /// Whether a row group is this node's. It is in every job, whoever leads, so the caches stay warm.
    pub fn reads(&self, file: Uuid, group: usize) -> bool {
        let key = rendezvous_score(file.as_u64_pair().1, group as u64);
        (0..self.nodes.len()).max_by_key(|rank| rendezvous_score(key, self.node_keys[*rank])) == Some(self.rank)
    }

    pub(super) fn others(&self) -> impl Iterator<Item = usize> {
        (0..self.nodes.len()).filter(|rank| *rank != self.rank)
    }

    pub(super) fn next_exchange(&self) -> u32 {
        self.exchanges.fetch_add(1, Ordering::Relaxed)
    }

    /// Nothing is computed until another node asks.
    pub(super) fn offer(&self, tag: Tag, open: impl FnOnce() -> Batches + Send + 'static) {
        let ((sender, parcels), wanted) = (mpsc::channel(PARCELS_AHEAD), Arc::new(Notify::new()));
        let (start, counts) = (wanted.clone(), self.counts.clone());
        let _task = SpawnedTask::spawn(async move {
            start.notified().await;
            let mut parcels = open().map(|batch| pack(&batch?).map(Some)).chain(stream::iter([Ok(None)]));
            while let Some(parcel) = parcels.next().await {
                let size = parcel.as_ref().ok().and_then(|bytes| bytes.as_ref().map(Bytes::len));
                counts.lock().sent_bytes += size.unwrap_or(0) as u64;
                if sender.send(parcel).await.is_err() || size.is_none() {
                    break;
                }
            }
        });
        let outlet = Arc::new(Outlet { wanted, parcels: parcels.into(), _task });
        self.outlets.send_if_modified(|outlets| {
            !self.is_disbanded.load(Ordering::Relaxed) && outlets.insert(tag, outlet).is_none()
        });
    }

    /// Waits for at least one. Nothing is lost if the wait is given up.
    pub(super) async fn parcels(&self, tag: Tag) -> Vec<Parcel> {
        let (Some(outlet), mut parcels) = (listed(&self.outlets, &tag).await, Vec::new()) else { return Vec::new() };
        outlet.wanted.notify_one();
        if outlet.parcels.lock().await.recv_many(&mut parcels, PARCELS_AHEAD).await == 0 {
            parcels.push(Err(failed("a task on another node panicked")));
        }
        parcels
    }

    pub(super) fn withdraw(&self, tag: Tag) {
        self.outlets.send_modify(|outlets| _ = outlets.remove(&tag));
    }

    /// The outlets' tasks hold the job's operators, which hold this crew.
    pub(super) fn disband(&self) {
        self.is_disbanded.store(true, Ordering::Relaxed);
        self.outlets.send_replace(HashMap::new());
    }

    /// What another node offers.
    pub(super) fn take(&self, rank: usize, tag: Tag, schema: SchemaRef) -> Batches {
        let (node, runtime) = (self.nodes[rank].clone(), self.runtime.clone());
        let inlet = Inlet { node, stream: (self.id, tag), parcels: VecDeque::new(), has_ended: false, runtime };
        let parcels = stream::try_unfold(inlet, async |mut inlet| Ok(inlet.next().await?.map(|bytes| (bytes, inlet))));
        parcels.and_then(move |bytes| std::future::ready(unpack(&bytes, &schema))).boxed()
    }
}

impl Inlet {
    async fn next(&mut self) -> Parcel {
        loop {
            if let Some(parcel) = self.parcels.pop_front() {
                self.has_ended = !matches!(parcel, Ok(Some(_)));
                return parcel;
            }
            // Our reader may pause for long, and a call that nobody polls could keep others from the connection.
            let (node, stream) = (self.node.clone(), self.stream);
            let pull = SpawnedTask::spawn(async move { node.call_within(SILENCE, PULL, &stream).await });
            self.parcels = pull.await.map_err(|_| failed("a pull was cut short"))?.map_err(lost)?.into();
        }
    }
}

impl Drop for Inlet {
    fn drop(&mut self) {
        if !self.has_ended {
            let (node, stream) = (self.node.clone(), self.stream);
            self.runtime.spawn(async move { node.call_within(SILENCE, RELEASE, &stream).await });
        }
    }
}

fn pack(rows: &RecordBatch) -> Result<Bytes> {
    let rows = batch(rows.schema_ref(), rows.columns().iter().map(compact).collect(), rows.num_rows())?;
    let mut writer = StreamWriter::try_new(Vec::new(), rows.schema_ref()).map_err(from_arrow)?;
    writer.write(&rows).and_then(|()| writer.into_inner()).map(Bytes::from).map_err(from_arrow)
}

fn unpack(bytes: &[u8], schema: &SchemaRef) -> Result<RecordBatch> {
    let first = StreamReader::try_new(bytes, None).map_err(from_arrow)?.next();
    let rows = first.ok_or_else(|| failed("a parcel holds no rows"))?.map_err(from_arrow)?;
    batch(schema, rows.columns().to_vec(), rows.num_rows())
}
