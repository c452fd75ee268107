//! The ways in which rows move between the nodes of a crew. Every node must come to the same ones in the same order.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use tarn_types::Result;

use super::Crew;
use crate::flow::{Flow, batch};

impl Flow {
    /// Rows with the same leading `keys` columns in the same partition of the same node.
    pub fn grouped(&self, keys: usize, partitions: usize) -> Result<Self> {
        if self.is_spread { self.exchanged(keys) } else { self.hashed(keys, partitions) }
    }

    /// As `grouped`, but also for rows that are all at the leader. Flows with keys of the same forms line up.
    pub fn exchanged(&self, keys: usize) -> Result<Self> {
        let Some(crew) = self.context.crew.clone().filter(|_| keys > 0) else { return Ok(self.gathered()?.merged()) };
        let (exchange, threads) = (crew.next_exchange(), self.context.threads);
        // It spills for a node that does not read, so no node can hold up another.
        let cut = self.hashed(keys, crew.nodes.len() * threads)?;
        for partition in crew.others().flat_map(|rank| rank * threads..(rank + 1) * threads) {
            let cut = cut.clone();
            crew.offer((exchange, partition), move || cut.open(partition));
        }
        crew.counts.lock().shuffles += 1;
        let shuffled = self.replaced(threads, move |thread, schema| {
            let partition = crew.rank * threads + thread;
            let theirs = crew.others().map(|rank| crew.take(rank, (exchange, partition), schema.clone()));
            stream::select_all(theirs.chain([cut.open(partition)])).boxed()
        });
        Ok(Self { is_spread: true, ..shuffled? })
    }

    /// All rows at the leader, with a partition for each node.
    pub fn gathered(&self) -> Result<Self> {
        let Some(crew) = self.context.crew.clone().filter(|_| self.is_spread) else { return Ok(self.clone()) };
        let (tag, own) = ((crew.next_exchange(), 0), self.merged());
        let gathered = if crew.rank == 0 {
            self.replaced(crew.nodes.len(), move |rank, schema| match rank {
                0 => own.open(0),
                rank => crew.take(rank, tag, schema),
            })
        } else {
            crew.offer(tag, move || own.open(0));
            self.emptied()
        };
        Ok(Self { is_spread: false, ..gathered? })
    }

    /// Keeps a helper from making rows of its own for a flow that is the leader's, as a count of no rows would.
    pub fn without_copies(self) -> Result<Self> {
        let is_helper = self.context.crew.as_ref().is_some_and(|crew| crew.rank > 0);
        if is_helper && !self.is_spread { self.emptied() } else { Ok(self) }
    }

    fn emptied(&self) -> Result<Self> {
        self.replaced(1, |_, _| stream::empty().boxed())
    }
}

impl Crew {
    /// Gives every node the batches of all, in order of rank.
    pub async fn share(&self, schema: SchemaRef, own: Vec<RecordBatch>) -> Result<Vec<RecordBatch>> {
        let exchange = self.next_exchange();
        for rank in self.others() {
            let own = own.clone();
            self.offer((exchange, rank), move || stream::iter(own).map(Ok).boxed());
        }
        let take = |rank| self.take(rank, (exchange, self.rank), schema.clone()).try_collect::<Vec<_>>();
        let mut all = try_join_all(self.others().map(take).collect::<Vec<_>>()).await?;
        all.insert(self.rank, own);
        Ok(all.concat())
    }

    /// Shares one side of a join.
    pub async fn broadcast(&self, schema: SchemaRef, own: Vec<RecordBatch>) -> Result<Vec<RecordBatch>> {
        self.counts.lock().broadcasts += 1;
        self.share(schema, own).await
    }

    /// Gives every node the numbers of all, or `None` if one has none.
    pub async fn compare<const N: usize>(&self, own: Option<[usize; N]>) -> Result<Option<Vec<[usize; N]>>> {
        let schema = Arc::new(Schema::new(vec![Field::new("", DataType::UInt64, false)]));
        let numbers = UInt64Array::from_iter_values(own.into_iter().flatten().map(|number| number as u64));
        let own = batch(&schema, vec![Arc::new(numbers)], own.map_or(0, |_| N))?;
        let read = |rows: &RecordBatch| {
            let numbers = <[u64; N]>::try_from(&rows.column(0).as_primitive::<UInt64Type>().values()[..]);
            Some(numbers.ok()?.map(|number| number as usize))
        };
        Ok(self.share(schema, vec![own]).await?.iter().map(read).collect())
    }
}
