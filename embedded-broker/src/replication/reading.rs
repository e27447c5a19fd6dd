//! Reading batches: from one replica, or from all those of a fetch in one storage job and into one buffer.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;
use ottla_protocol::messages::fetch::AbortedTransaction;
use ottla_storage::Log;

use super::{Replica, ReplicaManager};
use crate::{error::Refusal, memory::FetchLease};

/// Whole batches, as they are stored.
#[derive(Debug)]
pub(crate) struct ReadBatches<B = Bytes> {
    pub(crate) batches: B,
    pub(crate) next_offset: i64,
    /// Empty unless it was asked for.
    pub(crate) aborted: Vec<AbortedTransaction>,
}

impl ReadBatches<Range<usize>> {
    fn within(self, buffer: &Bytes) -> ReadBatches {
        ReadBatches { batches: buffer.slice(self.batches), next_offset: self.next_offset, aborted: self.aborted }
    }
}

/// How much to read.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ReadLimit {
    pub(crate) max_bytes: usize,
    /// Return a first batch even if it is larger than that.
    pub(crate) at_least_one: bool,
    pub(crate) list_aborted: bool,
}

/// One replica's part of a fetch.
#[derive(Debug)]
pub(crate) struct PartitionRead {
    pub(crate) replica: Arc<Replica>,
    pub(crate) offsets: Range<i64>,
    pub(crate) max_bytes: usize,
}

/// The memory of a connection's last fetch. Megabytes that are freed go back to the system, and getting them again
/// costs more than filling them.
#[derive(Debug)]
pub(crate) struct ReadBuffer {
    kept: Bytes,
    /// For the memory that is kept, or that a response on its way out has.
    lease: FetchLease,
    /// The last read was given no room.
    is_overdrawn: bool,
}

impl ReadBuffer {
    pub(crate) fn new(lease: FetchLease) -> Self {
        Self { kept: Bytes::new(), lease, is_overdrawn: false }
    }

    pub(crate) fn is_overdrawn(&self) -> bool {
        self.is_overdrawn
    }

    pub(crate) fn is_kept(&self) -> bool {
        !self.kept.is_empty()
    }

    /// The last response has been written, or dropped.
    pub(crate) fn on_response_gone(&mut self) {
        if !self.is_kept() {
            self.lease.set(0);
        }
    }

    /// Takes room for a response that is read into other memory. `None` if there is none for a batch.
    pub(crate) fn reserve(&mut self, wanted_bytes: usize) -> Option<usize> {
        self.kept = Bytes::new();
        self.lease.renew(wanted_bytes)
    }

    /// Says how much of what was [reserved](Self::reserve) is used.
    pub(crate) fn hold(&mut self, bytes: usize) {
        self.lease.set(bytes);
    }

    pub(crate) fn release(&mut self) {
        self.kept = Bytes::new();
        self.lease.set(0);
    }

    fn take(&mut self) -> Vec<u8> {
        let mut buffer = std::mem::take(&mut self.kept).try_into_mut().unwrap_or_default();
        buffer.clear();
        buffer.into()
    }
}

fn read_onto(
    log: &Log,
    offsets: Range<i64>,
    limit: ReadLimit,
    out: &mut Vec<u8>,
) -> ottla_storage::Result<ReadBatches<Range<usize>>> {
    let kept = out.len();
    let first_offset = offsets.start;
    let next_offset = log.read_onto(offsets, limit.max_bytes, limit.at_least_one, out)?;
    let aborted = if limit.list_aborted {
        log.aborted_transactions(first_offset, next_offset).inspect_err(|_| out.truncate(kept))?
    } else {
        Vec::new()
    };
    let aborted = aborted.into_iter().map(|transaction| AbortedTransaction {
        producer_id: transaction.producer_id,
        first_offset: transaction.first_offset,
    });
    Ok(ReadBatches { batches: kept..out.len(), next_offset, aborted: aborted.collect() })
}

impl Replica {
    pub(crate) async fn read(self: &Arc<Self>, offsets: Range<i64>, limit: ReadLimit) -> Result<ReadBatches, Refusal> {
        let read = move |log: &mut Log, _| {
            let mut buffer = Vec::new();
            Ok(read_onto(log, offsets, limit, &mut buffer)?.within(&buffer.into()))
        };
        self.with_log(read).await
    }

    /// Like [`read`](Self::read), and it also takes the batch in which `offsets` end, if that lies before `log_end`.
    pub(crate) async fn read_through(
        self: &Arc<Self>,
        offsets: Range<i64>,
        log_end: i64,
        limit: ReadLimit,
    ) -> Result<ReadBatches, Refusal> {
        let read = move |log: &mut Log, _| {
            let mut buffer = Vec::new();
            let mut read = read_onto(log, offsets.clone(), limit, &mut buffer)?;
            if read.next_offset < offsets.end {
                let one_batch = ReadLimit { max_bytes: 0, at_least_one: true, ..limit };
                let last = read_onto(log, read.next_offset..log_end, one_batch, &mut buffer)?;
                if buffer.len() <= limit.max_bytes || (limit.at_least_one && read.batches.is_empty()) {
                    read.batches.end = last.batches.end;
                    read.next_offset = last.next_offset;
                    read.aborted.extend(last.aborted);
                }
            }
            Ok(read.within(&buffer.into()))
        };
        self.with_log(read).await
    }
}

impl ReplicaManager {
    /// Reads each of these partitions in order, within a `limit` for them all. `kept` keeps their memory only if one
    /// has more to give, so that a consumer that has caught up holds none.
    pub(crate) async fn read_all(
        &self,
        wanted_reads: Vec<PartitionRead>,
        mut limit: ReadLimit,
        kept: &mut ReadBuffer,
    ) -> Vec<Result<ReadBatches, Refusal>> {
        let mut buffer = kept.take();
        if wanted_reads.is_empty() {
            kept.release();
            return Vec::new();
        }
        let room = kept.lease.renew(limit.max_bytes);
        kept.is_overdrawn = room.is_none();
        limit.max_bytes = room.unwrap_or(0);
        limit.at_least_one &= room.is_some();
        if buffer.capacity() / 4 > limit.max_bytes {
            buffer = Vec::new();
        }
        let now_ms = self.node.environment.clock.time_of_day_ms();
        let job = move || {
            let mut has_more = false;
            let reads = wanted_reads.into_iter().map(|PartitionRead { replica, offsets, max_bytes }| {
                let max_bytes = max_bytes.min(limit.max_bytes.saturating_sub(buffer.len()));
                let at_least_one = limit.at_least_one && buffer.is_empty();
                let limit = ReadLimit { max_bytes, at_least_one, ..limit };
                let end_offset = offsets.end;
                let read = replica.within_job(None, now_ms, |log, _| read_onto(log, offsets, limit, &mut buffer));
                read.inspect(|read| has_more |= read.next_offset < end_offset)
            });
            (reads.collect::<Vec<_>>(), buffer, has_more)
        };
        let (reads, buffer, has_more) = self.node.environment.run(job).await;
        kept.lease.set(buffer.capacity());
        let buffer = Bytes::from(buffer);
        let reads = reads.into_iter().map(|read| Ok(read?.within(&buffer))).collect();
        if has_more {
            kept.kept = buffer;
        }
        reads
    }
}
