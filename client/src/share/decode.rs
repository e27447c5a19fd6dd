//! Picking the acquired records out of one partition's fetched batches.

use std::{collections::VecDeque, ops::Range};

use bytes::Bytes;
use ottla_protocol::{
    TopicPartition,
    batch::{Batch, BatchError, Batches},
    compression::Decompressor,
    consumed::Run,
    messages::share_fetch::AcquiredRecords,
};

use super::leases::HeldRecord;
use crate::{Error, ErrorKind};

/// An acquired offset that is in neither list could not be read. Its lock is left to expire, since to release it would
/// use up all of its deliveries at once.
#[derive(Debug, Default)]
pub(super) struct Decoded {
    pub(super) records: VecDeque<HeldRecord>,
    /// The acquired offsets that have no record, because they are markers or were compacted.
    pub(super) gaps: Vec<Range<i64>>,
    pub(super) error: Option<Error>,
}

pub(super) struct Decoder {
    decompressor: Decompressor,
    checks_crcs: bool,
}

impl Decoder {
    pub(super) fn new(max_decompressed_bytes: usize, checks_crcs: bool) -> Self {
        Self { decompressor: Decompressor::new(max_decompressed_bytes).after_crc(checks_crcs), checks_crcs }
    }

    /// `acquired` must ascend.
    pub(super) fn decode(
        &mut self,
        partition: &TopicPartition,
        bytes: &Bytes,
        acquired: &[AcquiredRecords],
    ) -> Decoded {
        let mut decoded = Decoded::default();
        let mut next_offset = acquired.first().map_or(0, |range| range.first_offset);
        for batch in Batches::new(bytes) {
            let read = batch.and_then(|batch| {
                let span = batch.header.base_offset.max(next_offset)..batch.header.next_offset();
                decoded.note_gap(next_offset..span.start, acquired);
                next_offset = next_offset.max(span.end);
                let run = self.run(partition, bytes, &batch, span.start)?;
                decoded.take(run, span, acquired);
                Ok(())
            });
            if let Err(cause) = read {
                let message = format!("cannot read the batch of {partition} that ends before offset {next_offset}");
                let error = Error::new(ErrorKind::CorruptBatch, message).in_partition(partition);
                // A broker may cut its answer inside a batch that has no acquired record.
                decoded.error = decoded.error.or((cause != BatchError::Truncated).then(|| error.caused_by(cause)));
            }
        }
        decoded
    }

    /// A batch's records from `first_offset` on, or `None` if it is a marker.
    fn run(
        &mut self,
        partition: &TopicPartition,
        source: &Bytes,
        batch: &Batch<'_>,
        first_offset: i64,
    ) -> Result<Option<Run>, BatchError> {
        if self.checks_crcs {
            batch.verify_crc()?;
        }
        if batch.header.attributes.is_control() {
            return Ok(None);
        }
        let (payload, _) = batch.shared_payload(source, &mut self.decompressor)?;
        Run::new(partition.clone(), batch.header, payload, first_offset, 0).map(Some)
    }
}

impl Decoded {
    fn take(&mut self, run: Option<Run>, span: Range<i64>, acquired: &[AcquiredRecords]) {
        let mut next_offset = span.start;
        let mut ranges = acquired[acquired.partition_point(|it| it.last_offset < span.start)..].iter().peekable();
        for record in run.iter().flat_map(Run::iter) {
            let offset = record.offset();
            if offset > next_offset {
                self.note_gap(next_offset..offset, acquired);
            }
            next_offset = offset + 1;
            while ranges.next_if(|range| range.last_offset < offset).is_some() {}
            let Some(range) = ranges.peek() else { return };
            if range.first_offset <= offset {
                let record = record.to_owned().with_attempt(range.delivery_count.max(1).unsigned_abs().into());
                self.records.push_back(HeldRecord { record, offset });
            }
        }
        self.note_gap(next_offset..span.end, acquired);
    }

    fn note_gap(&mut self, empty: Range<i64>, acquired: &[AcquiredRecords]) {
        let ranges = acquired[acquired.partition_point(|it| it.last_offset < empty.start)..].iter();
        let met = ranges.map(|it| it.first_offset.max(empty.start)..it.last_offset.saturating_add(1).min(empty.end));
        self.gaps.extend(met.take_while(|gap| !gap.is_empty()));
    }
}

#[cfg(test)]
mod tests {
    use ottla_protocol::batch::{BatchBuilder, BatchHeader, NewRecord};

    use super::*;

    /// A batch that spans ten offsets, with records at these of them.
    fn batch(base_offset: i64, deltas: &[i32]) -> Vec<u8> {
        let mut builder = BatchBuilder::default();
        for delta in deltas {
            builder.push_at(*delta, &NewRecord::new(0, None, Some(b"v"), ()));
        }
        let header = BatchHeader { base_offset, last_offset_delta: 9, ..builder.header() };
        builder.finish(header)
    }

    fn decode(batches: &[Vec<u8>], acquired: &[(i64, i64, i16)]) -> (Vec<(i64, u32)>, Decoded) {
        let acquired = acquired.iter().map(|&(first_offset, last_offset, delivery_count)| AcquiredRecords {
            first_offset,
            last_offset,
            delivery_count,
        });
        let decoded =
            Decoder::new(1 << 20, true).decode(&("t", 0).into(), &batches.concat().into(), &Vec::from_iter(acquired));
        (decoded.records.iter().map(|held| (held.offset, held.record.attempt())).collect(), decoded)
    }

    #[test]
    fn only_acquired_records_are_given_and_acquired_offsets_without_one_are_gaps() {
        let (records, decoded) = decode(&[batch(0, &[0, 1, 2, 5, 6]), batch(20, &[0, 1])], &[(1, 3, 2), (6, 20, 1)]);
        assert_eq!(records, [(1, 2), (2, 2), (6, 1), (20, 1)]);
        assert_eq!(decoded.gaps, [3..4, 7..10, 10..20]);
    }

    #[test]
    fn offsets_that_cannot_be_read_are_never_called_gaps() {
        let all = Vec::from_iter(0..10);
        let mut damaged = batch(0, &all);
        *damaged.last_mut().unwrap() ^= 1;
        let cut = batch(20, &all)[..80].to_vec();
        let (records, decoded) = decode(&[damaged, batch(10, &all), cut], &[(0, 29, 1)]);
        assert_eq!(records, Vec::from_iter((10..20).map(|offset| (offset, 1))));
        assert_eq!((decoded.gaps, decoded.error.unwrap().kind()), (Vec::new(), ErrorKind::CorruptBatch));
    }
}
