//! Dropping the new end of a log, as a follower does when its leader never had those records.
//!
//! The files are cut, and the log is then loaded from them as after a crash. So there is one way to rebuild state.

use super::{Log, LogStatus};
use crate::{
    Error, Result,
    log_directory::{FileName, FileStage},
};

impl Log {
    /// Drops every batch that has an offset at or above `offset`, durably. The log then ends at or below `offset`.
    pub fn truncate(&mut self, offset: i64, now_ms: i64) -> Result<()> {
        self.prepare(now_ms)?;
        if offset >= self.end_offset() {
            // An epoch that began here and wrote nothing is not the new leader's history either.
            let end_offset = self.end_offset();
            self.contents.epochs.truncate_from(end_offset);
            return self.contents.epochs.save(&mut self.log_dir);
        }
        let segment = &self.segments_from(offset)[0];
        let mut scanner = segment.seek(offset)?;
        let end_offset = scanner.header()?.map_or(offset, |header| header.base_offset.min(offset));
        if end_offset <= self.start_offset() {
            return self.reset(offset.min(self.start_offset()), now_ms);
        }
        let base_offset = segment.base_offset;
        let size = scanner.position();
        self.cut(base_offset, end_offset, now_ms, |log| {
            log.remove_segments_from(base_offset + 1)?;
            // If the later segments came back after a power loss, they would seem to follow a torn one.
            log.log_dir.sync(FileName::Directory)?;
            log.segments_from(base_offset)[0].file().truncate(size)
        })
    }

    /// Drops everything, durably, and starts again at `offset`: for a follower that is behind its leader's start.
    pub fn reset(&mut self, offset: i64, now_ms: i64) -> Result<()> {
        self.prepare(now_ms)?;
        if offset < 0 {
            return Err(Error::OffsetOutOfRange { offset, start: 0, end: i64::MAX });
        }
        self.cut(0, 0, now_ms, |log| {
            log.remove_segments_from(0)?;
            log.log_dir.sync(FileName::Directory)?;
            log.offsets.start_offset.set(offset);
            log.checkpoints.write()
        })
    }

    /// Forgets all that is known from `end_offset` on, lets `cut_files` drop it, and loads what is left.
    fn cut(
        &mut self,
        recovery_point: i64,
        end_offset: i64,
        now_ms: i64,
        cut_files: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.abandon_compaction()?;
        self.change_files(now_ms, |log| {
            // The checkpoints must not vouch for the records that will take these offsets.
            log.offsets.recovery_point.lower_to(recovery_point);
            log.offsets.high_watermark.lower_to(end_offset);
            log.offsets.cleaned_offset.lower_to(end_offset);
            log.checkpoints.write()?;
            log.remove_snapshots(if end_offset == 0 { 0.. } else { end_offset + 1.. })?;
            cut_files(log)
        })?;
        self.status = LogStatus::NeedsRecovery;
        self.flush(now_ms)
    }

    /// Newest first, so that stopping halfway leaves no hole.
    fn remove_segments_from(&mut self, offset: i64) -> Result<()> {
        let mut removed = self.contents.segments.iter().rev().take_while(|segment| segment.base_offset >= offset);
        removed.try_for_each(|segment| self.log_dir.remove_segment(segment.base_offset, FileStage::Live))
    }
}
