//! Reading a replica's records as a consumer would see them.

use std::{collections::BTreeSet, ops::Range, sync::Arc};

use bytes::Bytes;
use ottla_protocol::{
    batch::{Batches, Marker},
    compression::Decompressor,
    consumed::{OwnedRecord, Run},
};
use ottla_storage::MAX_DECOMPRESSED_BYTES;

use crate::{
    error::Refusal,
    replication::{ReadLimit, Replica},
};

/// The records at these offsets, or the first `limit` of them and the rest of their read. With `committed`, those of
/// aborted transactions are left out.
pub(super) async fn read(
    replica: &Arc<Replica>,
    mut offsets: Range<i64>,
    committed: bool,
    limit: usize,
) -> Result<Vec<OwnedRecord>, Refusal> {
    let mut records = Vec::new();
    let mut decompressor = Decompressor::new(MAX_DECOMPRESSED_BYTES);
    while !offsets.is_empty() && records.len() < limit {
        let size = ReadLimit { max_bytes: 1 << 20, at_least_one: true, list_aborted: committed };
        let read = replica.read(offsets.clone(), size).await?;
        let mut aborted = read.aborted;
        aborted.sort_by_key(|transaction| std::cmp::Reverse(transaction.first_offset));
        let mut aborting = BTreeSet::new();
        for batch in Batches::new(&read.batches) {
            let batch = batch?;
            let header = batch.header;
            while let Some(begun) = aborted.pop_if(|it| it.first_offset <= header.last_offset()) {
                aborting.insert(begun.producer_id);
            }
            let mut content = batch.records(&mut decompressor)?;
            if header.attributes.is_control() {
                if content.next().transpose()?.as_ref().and_then(Marker::parse).is_some_and(|marker| !marker.commit) {
                    aborting.remove(&header.producer_id);
                }
            } else if !(header.attributes.is_transactional() && aborting.contains(&header.producer_id)) {
                let payload = Bytes::copy_from_slice(content.remainder());
                let run = Run::new(replica.partition.clone(), header, payload, offsets.start, 0)?;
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
