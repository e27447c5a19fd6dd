//! Finding and reading batches in one segment.

use std::ops::Range;

use ottla_protocol::batch::{Batch, BatchHeader};

use super::{AbortedTransaction, Scanner, Segment, scanner::is_within};
use crate::{Error, Result, error::Expected};

/// From this size on, it is cheaper to read a batch's header on its own than to read part of the batch in vain.
const LARGE_BATCH_BYTES: usize = 32 << 10;

impl Segment {
    pub(crate) fn scan(&self, position: u64) -> Scanner<'_> {
        Scanner::new(&*self.log, position..self.extent.size, self.base_offset).ending_at(self.extent.next_offset)
    }

    /// A scanner at the first batch that ends after `offset`, or at the end.
    pub(crate) fn seek(&self, offset: i64) -> Result<Scanner<'_>> {
        if offset >= self.extent.next_offset {
            return Ok(self.scan(self.extent.size));
        }
        let mut scanner = self.scan(0);
        if offset > self.base_offset
            && let Some(entry) = self.offsets.prefix(|entry| entry.offset <= offset)?.last
        {
            // An index has no checksum. One that leads astray costs a scan, and never a wrong answer.
            scanner.move_to(entry.position);
            let found = scanner.header().unless_damaged()?.flatten();
            if found.is_none_or(|header| header.base_offset > entry.offset) {
                scanner.move_to(0);
            }
        }
        scanner.find(|header| header.last_offset() >= offset)?;
        Ok(scanner)
    }

    /// A scanner at or shortly before the first batch from `offset` on that reaches `timestamp`, if there can be one.
    pub(crate) fn seek_time(&self, timestamp: i64, offset: i64) -> Result<Option<Scanner<'_>>> {
        let Some(newest) = self.extent.newest.filter(|newest| newest.timestamp >= timestamp) else { return Ok(None) };
        let earlier = self.times.prefix(|entry| entry.timestamp < timestamp)?;
        let reached = self.times.page(earlier.count)?.first().copied().unwrap_or(newest);
        // Each offset entry comes with a time entry if the time has risen. So at the last offset entry before the time
        // was reached, it had not been, however long it stood still before that.
        let before = self.offsets.prefix(|entry| entry.offset < reached.offset)?.last;
        self.seek(before.map_or(offset, |entry| entry.offset.max(offset))).map(Some)
    }

    /// Adds to `out` the whole batches from `offset` on that end by `end_offset` and keep it within `max_bytes`.
    /// Returns the offset after the last one. Damage after a good batch ends the read, so that the next one reports it.
    pub(crate) fn read(
        &self,
        Range { start: offset, end: end_offset }: Range<i64>,
        max_bytes: usize,
        at_least_one: bool,
        out: &mut Vec<u8>,
    ) -> Result<Option<i64>> {
        let mut scanner = self.seek(offset)?;
        let start = scanner.position();
        let room = max_bytes.saturating_sub(out.len()) as u64;
        let Some(first) = scanner.header()?.filter(|first| first.next_offset() <= end_offset) else { return Ok(None) };
        if first.size() as u64 > room && !at_least_one {
            return Ok(None);
        }
        let bound = self.seek(end_offset).unless_damaged()?.map_or(self.extent.size, |bound| bound.position());
        let mut end = bound.min(start.saturating_add(room)).max(start + first.size() as u64);
        let is_large = |header: &BatchHeader| header.size() >= LARGE_BATCH_BYTES;
        while let Some(header) = scanner.header().unless_damaged()?.flatten().filter(is_large) {
            if scanner.position() + header.size() as u64 > end {
                end = scanner.position();
                break;
            }
            scanner.skip(&header);
        }

        let kept = out.len();
        self.log.read_onto(start, (end - start) as usize, out).inspect_err(|_| out.truncate(kept))?;
        let whole = self.whole_batches(&out[kept..], start, end_offset);
        out.truncate(kept + whole.as_ref().map_or(0, |&(bytes, _)| bytes));
        whole.map(|(_, next_offset)| next_offset)
    }

    /// How many of `bytes`, which were read at `position`, are good batches, and the offset after those.
    fn whole_batches(&self, bytes: &[u8], position: u64, end_offset: i64) -> Result<(usize, Option<i64>)> {
        let mut length = 0;
        let mut next_offset = None;
        while length < bytes.len() {
            let is_unchecked = position + (length as u64) < self.unchecked_bytes;
            let batch = Batch::parse(&bytes[length..])
                .and_then(|batch| if is_unchecked { batch.verify_crc().map(|()| batch) } else { Ok(batch) });
            let offsets = next_offset.unwrap_or(self.base_offset)..end_offset.min(self.extent.next_offset);
            match batch {
                Ok(Batch { header, .. }) if is_within(&header, &offsets) => {
                    length += header.size();
                    next_offset = Some(header.next_offset());
                }
                Err(cause) if length == 0 => return Err(Error::damaged(self.log.path(), position, cause)),
                _ => break,
            }
        }
        Ok((length, next_offset))
    }

    /// Adds the transactions that abort here and overlap `from..to`. Returns whether no later marker can add another.
    pub(crate) fn collect_aborted(&self, from: i64, to: i64, out: &mut Vec<AbortedTransaction>) -> Result<bool> {
        let Some(aborts) = &self.aborts else { return Ok(false) };
        let mut next = aborts.prefix(|aborted| aborted.last_offset < from)?.count;
        while next < aborts.end.count {
            for aborted in aborts.page(next)? {
                if aborted.first_offset < to {
                    out.push(aborted);
                }
                if aborted.last_stable_offset >= to {
                    return Ok(true);
                }
                next += 1;
            }
        }
        Ok(false)
    }
}
