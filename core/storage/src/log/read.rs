//! Reading batches, and looking offsets up by time.

use std::ops::Range;

use bytes::Bytes;
use ottla_protocol::{
    batch::{Batch, BatchError},
    compression::Decompressor,
};

use super::Log;
use crate::{AbortedTransaction, Error, MAX_DECOMPRESSED_BYTES, Result};

/// Whole batches, as they are stored.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fetched {
    /// The batches. The first may start before the offset that was asked for.
    pub batches: Bytes,
    /// The offset after the last of them, or the one asked for if there is none.
    pub next_offset: i64,
}

/// A record that a lookup by time found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TimestampedOffset {
    /// Its offset.
    pub offset: i64,
    /// Its timestamp.
    pub timestamp: i64,
    /// The leader epoch of its batch.
    pub leader_epoch: i32,
}

/// The offset and timestamp of each record from `start_offset` on.
fn for_each_record(
    batch: Batch<'_>,
    start_offset: i64,
    decompressor: &mut Decompressor,
    mut visit: impl FnMut(TimestampedOffset),
) -> Result<(), BatchError> {
    let header = batch.header;
    for record in batch.records(decompressor)? {
        let record = record?;
        let offset = header.base_offset.saturating_add(record.offset_delta.into());
        if offset >= start_offset {
            visit(TimestampedOffset {
                offset,
                timestamp: header.timestamp(record.timestamp_delta),
                leader_epoch: header.leader_epoch,
            });
        }
    }
    Ok(())
}

impl Log {
    /// Reads from the batch that holds `offset`, or the next one, up to `max_bytes` of the batches that end by
    /// `end_offset`. With `at_least_one`, a first batch that is larger than that is returned too (KIP-74).
    ///
    /// Fails if `offset` is below the log's start or above its end.
    pub fn read(&self, offset: i64, end_offset: i64, max_bytes: usize, at_least_one: bool) -> Result<Fetched> {
        let mut batches = Vec::new();
        let next_offset = self.read_onto(offset..end_offset, max_bytes, at_least_one, &mut batches)?;
        Ok(Fetched { batches: batches.into(), next_offset })
    }

    /// Like [`read`](Self::read), but it adds the batches to `out`, and gives the offset after them.
    pub fn read_onto(
        &self,
        offsets: Range<i64>,
        max_bytes: usize,
        at_least_one: bool,
        out: &mut Vec<u8>,
    ) -> Result<i64> {
        self.check_readable()?;
        let Range { start: offset, end: end_offset } = offsets;
        let start = self.start_offset();
        let end = self.end_offset();
        if !(start..=end).contains(&offset) {
            return Err(Error::OffsetOutOfRange { offset, start, end });
        }
        let kept = out.len();
        let mut next_offset = offset;
        for segment in self.segments_from(offset) {
            if next_offset >= end_offset {
                break;
            }
            let is_first = out.len() == kept;
            match segment.read(next_offset..end_offset, kept.saturating_add(max_bytes), at_least_one && is_first, out) {
                Ok(read) => next_offset = read.unwrap_or(next_offset),
                Err(error) if is_first => return Err(error),
                // The next read starts at the trouble, and reports it.
                Err(_) => break,
            }
            if segment.extent.size > 0 && next_offset < segment.extent.next_offset {
                break;
            }
        }
        Ok(next_offset)
    }

    /// The aborted transactions that have a record or their marker in `offset..end_offset`, in the order of their
    /// markers.
    pub fn aborted_transactions(&self, offset: i64, end_offset: i64) -> Result<Vec<AbortedTransaction>> {
        self.check_readable()?;
        let mut aborted = Vec::new();
        for segment in self.segments_from(offset) {
            if offset >= end_offset || segment.collect_aborted(offset, end_offset, &mut aborted)? {
                break;
            }
        }
        Ok(aborted)
    }

    /// The first record whose timestamp is at least `timestamp`. It may be above the high watermark.
    pub fn offset_for_timestamp(&self, timestamp: i64) -> Result<Option<TimestampedOffset>> {
        self.check_readable()?;
        let start_offset = self.start_offset();
        let mut decompressor = Decompressor::new(MAX_DECOMPRESSED_BYTES);
        let mut found = None;
        for segment in self.segments_from(start_offset) {
            let Some(mut scanner) = segment.seek_time(timestamp, start_offset)? else { continue };
            while let Some(header) = scanner.find(|header| header.max_timestamp >= timestamp)? {
                scanner.inspect(&header, |batch| {
                    for_each_record(batch, start_offset, &mut decompressor, |record| {
                        found = found.or((record.timestamp >= timestamp).then_some(record));
                    })
                })?;
                if found.is_some() {
                    return Ok(found);
                }
                scanner.skip(&header);
            }
        }
        Ok(None)
    }

    /// The first record that has the largest timestamp (KIP-734). It may be above the high watermark.
    pub fn offset_of_max_timestamp(&self) -> Result<Option<TimestampedOffset>> {
        let start_offset = self.start_offset();
        let mut decompressor = Decompressor::new(MAX_DECOMPRESSED_BYTES);
        let segments = self.segments_from(start_offset);
        let largest = segments.iter().filter_map(|segment| Some(segment.extent.newest?.timestamp)).max();
        let Some(largest) = largest else { return Ok(None) };
        let mut found = self.offset_for_timestamp(largest)?;
        if found.is_some() {
            return Ok(found);
        }
        // That record is below the start offset, or Apache Kafka compacted it away. No index knows the next largest.
        let to_beat = |found: Option<TimestampedOffset>| found.map_or(-1, |found| found.timestamp);
        for segment in segments {
            let Some(mut scanner) = segment.seek_time(to_beat(found).saturating_add(1), start_offset)? else {
                continue;
            };
            while let Some(header) = scanner.find(|header| header.max_timestamp > to_beat(found))? {
                scanner.inspect(&header, |batch| {
                    for_each_record(batch, start_offset, &mut decompressor, |record| {
                        if record.timestamp > to_beat(found) {
                            found = Some(record);
                        }
                    })
                })?;
                scanner.skip(&header);
            }
        }
        Ok(found)
    }
}
