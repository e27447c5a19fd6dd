//! Dropping the old end of a log: by age, by size, or because someone asked.

use super::Log;
use crate::{Error, Result, config::millis, log_directory::FileStage, segment::Segment};

impl Log {
    /// Removes the oldest segments that are below the start offset, beyond `retention.bytes` or past `retention.ms`,
    /// as far as the high watermark. Returns how many. If that is all of them, an empty one takes their place.
    pub fn apply_retention(&mut self, now_ms: i64) -> Result<usize> {
        self.prepare(now_ms)?;
        let mut count = self.count_below(self.start_offset());
        if self.config.delete {
            if let Some(limit) = self.config.retention_bytes {
                let mut size: u64 = self.contents.segments[count..].iter().map(|segment| segment.extent.size).sum();
                count = self.extend_removal(count, |segment, _| {
                    size -= segment.extent.size;
                    size >= limit
                });
            }
            if let Some(limit) = self.config.retention {
                count = self.extend_removal(count, |segment, _| {
                    segment.extent.size == 0 || now_ms.saturating_sub(segment.largest_timestamp()) > millis(limit)
                });
            }
        }
        self.remove_oldest(count, now_ms)?;
        Ok(count)
    }

    /// DeleteRecords: makes `offset` the start offset, durably, unless that is already higher. Returns the start.
    ///
    /// Fails if `offset` is negative or above the high watermark.
    pub fn delete_records(&mut self, offset: i64, now_ms: i64) -> Result<i64> {
        self.prepare(now_ms)?;
        if !(0..=self.high_watermark()).contains(&offset) {
            return Err(Error::OffsetOutOfRange { offset, start: self.start_offset(), end: self.high_watermark() });
        }
        self.advance_start_offset(offset, now_ms)?;
        Ok(self.start_offset())
    }

    pub(super) fn advance_start_offset(&mut self, offset: i64, now_ms: i64) -> Result<()> {
        // Whole segments go before anything is written, since this may be what makes room on a full disk.
        self.remove_oldest(self.count_below(offset), now_ms)?;
        if self.recovery_point() < offset {
            self.flush(now_ms)?;
        }
        self.raise_start_offset(offset);
        self.checkpoints.write()?;
        self.trim_epochs()
    }

    fn raise_start_offset(&mut self, offset: i64) {
        self.offsets.start_offset.set(offset.max(self.start_offset()));
        self.set_high_watermark(self.high_watermark());
    }

    fn trim_epochs(&mut self) -> Result<()> {
        self.contents.epochs.truncate_before(self.offsets.start_offset.get());
        self.contents.epochs.save(&mut self.log_dir)
    }

    fn count_below(&self, offset: i64) -> usize {
        self.extend_removal(0, |_, end_offset| end_offset <= offset)
    }

    /// `count`, plus the run of segments after that many which may go and are `expired`, given where each ends.
    fn extend_removal(&self, count: usize, mut expired: impl FnMut(&Segment, i64) -> bool) -> usize {
        let segments = &self.contents.segments;
        let goes = |&index: &usize| {
            let segment = &segments[index];
            let next = segments.get(index + 1);
            let end_offset = next.map_or(self.end_offset(), |next| next.base_offset);
            (next.is_some() || segment.extent.size > 0)
                && end_offset <= self.high_watermark()
                && expired(segment, end_offset)
        };
        count + (count..segments.len()).take_while(goes).count()
    }

    fn remove_oldest(&mut self, count: usize, now_ms: i64) -> Result<()> {
        let sealed = count.min(self.contents.segments.len() - 1);
        self.remove_sealed(sealed, now_ms)?;
        // Rolling needs room, so it comes second.
        if sealed < count {
            self.roll(now_ms)?;
            self.remove_sealed(1, now_ms)?;
        }
        if count > 0 { self.trim_epochs() } else { Ok(()) }
    }

    fn remove_sealed(&mut self, count: usize, now_ms: i64) -> Result<()> {
        if count == 0 {
            return Ok(());
        }
        self.abandon_compaction()?;
        // The first segment that stays must outlive a power loss, or offsets would start again from zero. So must its
        // snapshot, which will be all that is left of some producers.
        let start_offset = self.contents.segments[count].base_offset;
        if self.recovery_point() <= start_offset {
            self.flush(now_ms)?;
        }
        self.change_files(now_ms, |log| {
            let removed = &log.contents.segments[..count];
            removed.iter().try_for_each(|segment| log.log_dir.remove_segment(segment.base_offset, FileStage::Live))
        })?;
        self.contents.segments.drain(..count);
        self.raise_start_offset(start_offset);
        self.remove_snapshots(..start_offset)
    }
}
