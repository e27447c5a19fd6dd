//! Syncing a log, which moves its recovery point.

use std::{path::PathBuf, sync::Arc};

use super::{Log, LogStatus};
use crate::{Result, config::millis, error::Expected, fs::FileSystem};

/// The syncing of a log's files, which needs no access to the log: appends and reads can go on meanwhile.
#[derive(Debug)]
#[must_use = "nothing is synced until it is run"]
pub struct Flush {
    fs: Arc<dyn FileSystem>,
    paths: Vec<PathBuf>,
    covers: Flushed,
}

/// Proof that a [`Flush`] has run, for [`Log::finish_flush`].
#[derive(Debug)]
#[must_use = "the log does not know of the flush until it is given this"]
pub struct Flushed {
    end_offset: i64,
    changes: u64,
    generation: u64,
    begun_ms: i64,
}

impl Flush {
    /// Waits for the disk.
    pub fn run(self) -> Result<Flushed> {
        for path in &self.paths {
            // Retention or compaction may have removed it since.
            self.fs.sync(path).unless_missing()?;
        }
        Ok(self.covers)
    }
}

impl Log {
    /// Whether `flush.messages` or `flush.ms` asks for a sync.
    pub(super) fn is_flush_due(&self, now_ms: i64) -> bool {
        let unsynced = self.end_offset() - self.recovery_point();
        let waited_ms = now_ms.saturating_sub(self.flushed_ms);
        unsynced > 0
            && (self.config.flush_messages.is_some_and(|limit| unsynced as u64 >= limit)
                || self.config.flush_interval.is_some_and(|limit| waited_ms >= millis(limit)))
    }

    fn plan_flush(&self, now_ms: i64) -> Flush {
        let (paths, changes) = self.log_dir.unsynced();
        let covers = Flushed { end_offset: self.end_offset(), changes, generation: self.generation, begun_ms: now_ms };
        Flush { fs: self.log_dir.fs.clone(), paths, covers }
    }

    /// The flush that is due, if `flush.ms` has passed or a full segment is not yet synced. This does no IO.
    pub fn begin_flush(&self, now_ms: i64) -> Option<Flush> {
        // A clock that was set back must not put the flush off until it has caught up.
        let was_set_back = now_ms < self.flushed_ms && self.is_flush_due(i64::MAX);
        let is_due = was_set_back || self.is_flush_due(now_ms) || self.recovery_point() < self.active().base_offset;
        (is_due && self.check_readable().is_ok()).then(|| self.plan_flush(now_ms))
    }

    /// Moves the recovery point to where the log ended when the flush began. This does no IO.
    pub fn finish_flush(&mut self, flushed: Flushed) {
        if flushed.generation == self.generation && flushed.end_offset >= self.recovery_point() {
            self.log_dir.synced(flushed.changes);
            self.offsets.recovery_point.set(flushed.end_offset);
            self.flushed_ms = flushed.begun_ms;
        }
    }

    /// Syncs everything now.
    pub fn flush(&mut self, now_ms: i64) -> Result<()> {
        self.prepare(now_ms)?;
        self.contents.active_mut().trim(&mut self.log_dir)?;
        let flushed = self.plan_flush(now_ms).run()?;
        self.finish_flush(flushed);
        Ok(())
    }

    /// Lets the next start tell damage from a torn write. The records are safe without it, so a failure fails no call.
    pub(crate) fn save_recovery_point(&self) {
        if let Err(error) = self.checkpoints.write() {
            tracing::warn!(%error, "damage to the newest records of this log would pass for a torn write");
        }
    }

    /// Saves the producer state and syncs, so that the next open reads next to nothing. The log then refuses all work.
    pub fn close(&mut self, now_ms: i64) -> Result<()> {
        if self.status == LogStatus::Closed || self.offsets.is_retired() {
            return Ok(());
        }
        self.prepare(now_ms)?;
        self.abandon_compaction()?;
        self.contents.active_mut().seal(&mut self.log_dir)?;
        let base_offset = self.active().base_offset;
        let end_offset = self.end_offset();
        if end_offset > base_offset {
            if !self.contents.snapshots.contains(&end_offset) {
                self.contents.snapshot(&mut self.log_dir, end_offset)?;
            }
            self.remove_snapshots(base_offset + 1..end_offset)?;
        }
        // Opening makes a log that never had a record again, whatever has become of its files.
        if end_offset > 0 {
            self.flush(now_ms)?;
        }
        self.status = LogStatus::Closed;
        self.offsets.mark_closed();
        Ok(())
    }
}
