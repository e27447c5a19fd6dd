//! Turning one partition's fetched bytes into validated records, without markers or aborted data.
//!
//! After each whole batch the position moves to the offset after it, even if it gave nothing: compaction leaves gaps
//! and empty batches, and a reader that counted records would fetch the same bytes for ever.

use std::collections::BTreeSet;

use bytes::{Buf, Bytes};
use ottla_protocol::{
    TopicPartition,
    batch::{Batch, BatchError, Marker, convert_legacy, is_legacy},
    compression::{CompressionError, Decompressor},
    consumed::Run,
    messages::fetch::{AbortedTransaction, PartitionData},
};

use crate::{
    Error, ErrorKind,
    consumer::{assignment::Prefetched, ids::PositionToken, offsets::Position},
};

/// What is left to decode of one partition's answer.
#[derive(Debug)]
pub(super) struct Undecoded {
    partition: TopicPartition,
    token: PositionToken,
    /// Everything before this has been decoded.
    offset: i64,
    /// A broker always sends the first batch of a response whole. If that gives nothing, no retry will.
    must_advance: bool,
    bytes: Bytes,
    /// Those that have not begun by `offset`, latest first.
    aborted: Vec<AbortedTransaction>,
    /// Producers that are inside an aborted transaction at `offset`.
    aborting: BTreeSet<i64>,
}

#[derive(Debug)]
pub(super) struct DecodedBatch {
    /// `None` if it has nothing for the application.
    pub(super) records: Option<Prefetched>,
    pub(super) end: Position,
}

#[derive(Debug, Default)]
pub(super) struct Decoded {
    /// The offset at which decoding began.
    pub(super) from_offset: i64,
    pub(super) batches: Vec<DecodedBatch>,
    pub(super) error: Option<Error>,
}

impl Undecoded {
    pub(super) fn new(
        partition: TopicPartition,
        token: PositionToken,
        offset: i64,
        data: PartitionData,
        must_advance: bool,
    ) -> Self {
        let mut aborted = data.aborted_transactions.unwrap_or_default();
        aborted.sort_by_key(|transaction| std::cmp::Reverse(transaction.first_offset));
        Self {
            partition,
            token,
            offset,
            must_advance,
            bytes: data.records.unwrap_or_default(),
            aborted,
            aborting: BTreeSet::new(),
        }
    }

    pub(super) fn partition(&self) -> &TopicPartition {
        &self.partition
    }

    pub(super) fn token(&self) -> PositionToken {
        self.token
    }

    pub(super) fn offset(&self) -> i64 {
        self.offset
    }

    pub(super) fn is_finished(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Decodes batches until they fill `room_bytes`, and always at least one.
    pub(super) fn decode(
        &mut self,
        mut room_bytes: usize,
        check_crcs: bool,
        decompressor: &mut Decompressor,
    ) -> Decoded {
        let mut decoded = Decoded { from_offset: self.offset, ..Decoded::default() };
        while !self.is_finished() && (room_bytes > 0 || decoded.batches.is_empty()) {
            match self.next_batch(check_crcs, decompressor) {
                Ok(batch) => {
                    room_bytes = room_bytes.saturating_sub(batch.records.as_ref().map_or(0, Prefetched::bytes));
                    if batch.end.offset > self.offset {
                        self.offset = batch.end.offset;
                        decoded.batches.push(batch);
                    }
                }
                Err(cause) => {
                    // The broker cuts its answer at a byte count, and the rest of that batch comes with the next fetch.
                    decoded.error = (cause != BatchError::Truncated).then(|| self.unreadable(cause));
                    self.bytes.clear();
                }
            }
        }
        if std::mem::take(&mut self.must_advance) && decoded.batches.is_empty() && decoded.error.is_none() {
            decoded.error = Some(self.unreadable(BatchError::Record("the broker sent no whole batch that reaches it")));
        }
        decoded
    }

    fn unreadable(&self, cause: BatchError) -> Error {
        let advice = match cause {
            BatchError::Compression(CompressionError::TooLarge(_)) => " within max.decompressed.message.bytes",
            _ => "",
        };
        let extent =
            Batch::parse(&self.bytes).map(|batch| format!(", which ends before offset {}", batch.header.next_offset()));
        let message = format!("cannot read the batch at offset {}{}{advice}", self.offset, extent.unwrap_or_default());
        Error::new(ErrorKind::CorruptBatch, message).caused_by(cause)
    }

    fn next_batch(&mut self, check_crcs: bool, decompressor: &mut Decompressor) -> Result<DecodedBatch, BatchError> {
        let legacy =
            is_legacy(&self.bytes).then(|| convert_legacy(&self.bytes, check_crcs, decompressor)).transpose()?;
        let legacy_bytes = legacy.as_ref().map(|converted| converted.read_bytes);
        let converted = legacy.map(|converted| Bytes::from(converted.batch));
        let source = converted.as_ref().unwrap_or(&self.bytes);
        let batch = Batch::parse(source)?;
        let header = batch.header;
        if check_crcs {
            batch.verify_crc()?;
        }
        if header.last_offset_delta < 0 {
            return Err(BatchError::Record("it ends before it begins"));
        }
        while let Some(begun) = self.aborted.pop_if(|transaction| transaction.first_offset <= header.last_offset()) {
            self.aborting.insert(begun.producer_id);
        }
        let end = Position { offset: header.next_offset(), leader_epoch: header.leader_epoch };
        let mut records = None;
        if header.attributes.is_control() {
            let marker = batch.records(decompressor)?.next().transpose()?.as_ref().and_then(Marker::parse);
            if marker.is_some_and(|marker| !marker.commit) {
                self.aborting.remove(&header.producer_id);
            }
        } else if !(header.attributes.is_transactional() && self.aborting.contains(&header.producer_id)) {
            let (payload, payload_bytes) = batch.shared_payload(source, decompressor)?;
            let run = Run::new(self.partition.clone(), header, payload, self.offset, self.token.number())?;
            records = (!run.is_empty()).then(|| Prefetched::new(run, self.offset, end, payload_bytes));
        }
        self.bytes.advance(legacy_bytes.unwrap_or(header.size()));
        Ok(DecodedBatch { records, end })
    }
}

#[cfg(test)]
mod tests;
