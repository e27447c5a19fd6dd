//! Reading a replica's records as a consumer would see them.

use std::{collections::BTreeSet, ops::Range, sync::Arc};

use bytes::Bytes;
use ottla_protocol::{
    batch::{Batch, BatchError, Batches, Marker},
    compression::Decompressor,
    consumed::{OwnedRecord, Run},
    messages::fetch::AbortedTransaction,
};
use ottla_storage::MAX_DECOMPRESSED_BYTES;

use super::{ReadLimit, Replica};
use crate::error::Refusal;

/// Tells which batches of one read belong to aborted transactions. It must be shown each of them, in order.
pub(crate) struct AbortFilter {
    /// Those that have not begun yet, latest first.
    to_come: Vec<AbortedTransaction>,
    /// The producers that are inside one.
    aborting: BTreeSet<i64>,
}

impl AbortFilter {
    pub(crate) fn new(mut aborted: Vec<AbortedTransaction>) -> Self {
        aborted.sort_by_key(|transaction| std::cmp::Reverse(transaction.first_offset));
        Self { to_come: aborted, aborting: BTreeSet::new() }
    }

    /// A marker is not aborted, whatever it says.
    pub(crate) fn is_aborted(&mut self, batch: &Batch<'_>) -> Result<bool, BatchError> {
        let header = batch.header;
        while let Some(begun) = self.to_come.pop_if(|it| it.first_offset <= header.last_offset()) {
            self.aborting.insert(begun.producer_id);
        }
        let is_inside = header.attributes.is_transactional() && self.aborting.contains(&header.producer_id);
        if is_inside && header.attributes.is_control() {
            let mut decompressor = Decompressor::new(MAX_DECOMPRESSED_BYTES);
            let marker = batch.records(&mut decompressor)?.next().transpose()?.as_ref().and_then(Marker::parse);
            if marker.is_some_and(|marker| !marker.commit) {
                self.aborting.remove(&header.producer_id);
            }
            return Ok(false);
        }
        Ok(is_inside)
    }
}

impl Replica {
    /// The records at these offsets, or the first `limit` of them and the rest of their read. With `committed`, those of
    /// aborted transactions are left out.
    pub(crate) async fn records(
        self: &Arc<Self>,
        mut offsets: Range<i64>,
        committed: bool,
        limit: usize,
    ) -> Result<Vec<OwnedRecord>, Refusal> {
        let mut records = Vec::new();
        let mut decompressor = Decompressor::new(MAX_DECOMPRESSED_BYTES);
        while !offsets.is_empty() && records.len() < limit {
            let size = ReadLimit { max_bytes: 1 << 20, at_least_one: true, list_aborted: committed };
            let read = self.read(offsets.clone(), size).await?;
            let mut aborts = AbortFilter::new(read.aborted);
            for batch in Batches::new(&read.batches) {
                let batch = batch?;
                if !aborts.is_aborted(&batch)? && !batch.header.attributes.is_control() {
                    let payload = Bytes::copy_from_slice(batch.records(&mut decompressor)?.remainder());
                    let run = Run::new(self.partition.clone(), batch.header, payload, offsets.start, 0)?;
                    records.extend(run.iter().map(|record| record.to_owned()));
                }
            }
            if read.batches.is_empty() {
                break;
            }
            offsets.start = read.next_offset;
            tokio::task::consume_budget().await;
        }
        Ok(records)
    }
}
