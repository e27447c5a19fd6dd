//! Checking, without a write, that a log still has what was synced.
//!
//! The recovery point is the only evidence that a loss is damage and not a crash's doing. So a log that is refused must
//! be refused before that moves, or the next start would cut it.

use super::damage;
use crate::{
    Error, Result,
    checkpoints::LogOffsets,
    log_directory::{FileKind, FileName, LogDirectory},
    segment::Scanner,
};

/// Where the good batches of a segment end.
#[derive(Debug, Clone, Copy)]
pub(super) struct SegmentEnd {
    pub(super) base_offset: i64,
    pub(super) next_offset: i64,
    pub(super) size: u64,
}

/// A follower that skips more offsets than a segment can address leaves an empty segment before the gap.
const FAR_SKIP: i64 = 1 << 30;

/// What the checkpoints said of a log before it was loaded.
#[derive(Debug, Clone, Copy)]
pub(super) struct SyncedOffsets {
    /// What lies below this was synced, so a crash cannot explain its loss.
    pub(super) offset: i64,
    start_offset: i64,
    cleaned_offset: i64,
}

impl SyncedOffsets {
    pub(super) fn of(offsets: &LogOffsets) -> Self {
        let start_offset = offsets.start_offset.get();
        let cleaned_offset = offsets.cleaned_offset.get();
        Self { offset: offsets.recovery_point.get(), start_offset, cleaned_offset }
    }

    /// Apache Kafka's compaction leaves gaps between segments, up to here at most. Ours leaves none.
    pub(super) fn gaps_end_offset(&self) -> i64 {
        self.offset.max(self.cleaned_offset)
    }

    /// Fails if the segment at `base_offset` overlaps the one before it, or if synced records are missing between them.
    pub(super) fn check_boundary(&self, log_dir: &LogDirectory, before: SegmentEnd, base_offset: i64) -> Result<()> {
        let SegmentEnd { next_offset, size, .. } = before;
        let path = |base_offset| log_dir.path(FileName::live(base_offset, FileKind::Log));
        if next_offset > base_offset {
            let reason = format_args!("the segment before it reaches offset {next_offset}");
            return Err(Error::damaged(&path(base_offset), 0, reason));
        }
        let is_explained = base_offset <= self.start_offset
            || (log_dir.may_have_gaps() && base_offset <= self.gaps_end_offset())
            || (size == 0 && base_offset - next_offset > FAR_SKIP);
        if next_offset < base_offset.min(self.offset) && !is_explained {
            let last = base_offset - 1;
            let reason = format_args!("offsets {next_offset} to {last} are missing, from its end or with a segment");
            return Err(damage::with_advice(Error::damaged(&path(before.base_offset), size, reason)));
        }
        Ok(())
    }

    /// Reads the log's last segments, which start at `bases`. Fails if any but the last has lost synced records.
    pub(super) fn check_segments(&self, log_dir: &LogDirectory, bases: &[i64]) -> Result<()> {
        for pair in bases.windows(2).take_while(|pair| pair[0] < self.offset) {
            match scan(log_dir, pair[0])? {
                (end, None) => self.check_boundary(log_dir, end, pair[1])?,
                (end, Some(damage)) if end.next_offset < self.offset => return Err(damage::with_advice(damage)),
                (_, Some(_)) => break,
            }
        }
        Ok(())
    }

    /// Fails if the log, whose segments start at `bases`, ends below what was synced.
    pub(super) fn check_end(&self, log_dir: &LogDirectory, bases: &[i64]) -> Result<()> {
        let nothing = (SegmentEnd { base_offset: 0, next_offset: 0, size: 0 }, None);
        let (end, _) = bases.last().map_or(Ok(nothing), |&base_offset| scan(log_dir, base_offset))?;
        if end.next_offset >= self.offset {
            return Ok(());
        }
        let reason = format_args!(
            "its good batches end at offset {}, and it was synced up to {}. Restore the file from a copy, or give up \
             the changes from there on: truncate it to that many bytes and remove \
             metadata/recovery-point-offset-checkpoint",
            end.next_offset, self.offset
        );
        Err(Error::damaged(&log_dir.path(FileName::live(end.base_offset, FileKind::Log)), end.size, reason))
    }
}

/// Reads a segment up to its first bad batch, and says what is wrong with that.
fn scan(log_dir: &LogDirectory, base_offset: i64) -> Result<(SegmentEnd, Option<Error>)> {
    let file = log_dir.fs.open(&log_dir.path(FileName::live(base_offset, FileKind::Log)))?;
    let mut scanner = Scanner::new(&*file, 0..file.size()?, base_offset).in_bulk();
    let mut end = SegmentEnd { base_offset, next_offset: base_offset, size: 0 };
    let mut take_all = || {
        while let Some(header) = scanner.header()? {
            scanner.inspect(&header, |_| Ok(()))?;
            scanner.skip(&header);
            end.next_offset = header.next_offset();
            end.size = scanner.position();
        }
        Ok(())
    };
    match take_all() {
        Ok(()) => Ok((end, None)),
        Err(damage @ Error::Damaged { .. }) => Ok((end, Some(damage))),
        Err(error) => Err(error),
    }
}
