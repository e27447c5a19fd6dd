//! What keeps a replica's log small and synced: deletion, retention, compaction and flushing.
//!
//! A failure has been logged by the time that it gets here, and the next round tries again.

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use ottla_protocol::ErrorCode;
use ottla_storage::Log;

use super::Replica;
use crate::error::Refusal;

/// The flushes that are on their way. Each is set by the append that needs it, so an idle log has no timer.
#[derive(Debug, Default)]
pub(super) struct FlushTimers {
    after_roll: FlushDeadline,
    after_interval: FlushDeadline,
}

/// When the earliest flush of one kind is due, or `i64::MAX` if none is on its way.
#[derive(Debug)]
struct FlushDeadline(AtomicI64);

impl Default for FlushDeadline {
    fn default() -> Self {
        Self(AtomicI64::new(i64::MAX))
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct FlushesNeeded {
    /// A full segment is not synced. Until it is, recovery has to read all of it.
    now: bool,
    /// `flush.ms`, if anything is not synced.
    within: Option<Duration>,
}

impl FlushTimers {
    pub(super) fn needed_by(log: &Log) -> FlushesNeeded {
        let synced = log.recovery_point();
        FlushesNeeded {
            now: log.segment_offsets().last().is_some_and(|active| synced < active),
            within: log.config().flush_interval.filter(|_| synced < log.end_offset()),
        }
    }
}

impl Replica {
    /// Returns the new start of the log.
    pub(crate) async fn delete_before(self: &Arc<Self>, offset: i64) -> Result<i64, ErrorCode> {
        Ok(self.with_log(move |log, now_ms| log.delete_records(offset, now_ms)).await?)
    }

    pub(crate) async fn apply_retention(self: &Arc<Self>) -> Result<(), Refusal> {
        let retain = |log: &mut Log, now_ms| log.apply_retention(now_ms).map(|_| FlushTimers::needed_by(log));
        // This also retries a flush that failed.
        self.with_log(retain).await.map(|needed| self.schedule_flushes(needed))
    }

    /// Compacts now, and the active segment too.
    pub(crate) async fn compact_everything(self: &Arc<Self>) -> Result<(), Refusal> {
        if !self.settings().log.compact {
            return Ok(());
        }
        self.with_log(|log, now_ms| log.roll(now_ms).and_then(|()| log.compact(now_ms))).await
    }

    pub(super) async fn expire_producers(self: &Arc<Self>) {
        let expire = |log: &mut Log, now_ms| {
            log.expire_producers(now_ms);
            Ok(())
        };
        let _ = self.with_log(expire).await;
    }

    /// Runs a round of compaction if one is due. Appends and reads take turns with its steps.
    pub(super) async fn compact(self: &Arc<Self>) {
        if self.settings().log.compact {
            while let Ok(true) = self.with_log(|log, now_ms| log.compact_step(now_ms)).await {
                tokio::task::yield_now().await;
            }
        }
    }

    pub(super) fn schedule_flushes(self: &Arc<Self>, needed: FlushesNeeded) {
        if needed.now {
            self.schedule_flush(|timers| &timers.after_roll, 0);
        }
        if let Some(interval) = needed.within {
            self.schedule_flush(|timers| &timers.after_interval, interval.as_millis().try_into().unwrap_or(i64::MAX));
        }
    }

    /// Applies a changed `flush.ms` to the records that are already waiting.
    pub(super) fn reschedule_flush(self: &Arc<Self>) {
        let within = self.settings().log.flush_interval.filter(|_| self.position().log_end > 0);
        self.schedule_flushes(FlushesNeeded { now: false, within });
    }

    fn schedule_flush(self: &Arc<Self>, timer: fn(&FlushTimers) -> &FlushDeadline, delay_ms: i64) {
        let due_ms = self.environment.clock.after(delay_ms);
        if timer(&self.flush_timers).0.fetch_min(due_ms, Relaxed) <= due_ms {
            return;
        }
        let replica = self.clone();
        self.environment.tasks.spawn(async move {
            replica.environment.clock.sleep_until(due_ms).await;
            let synced = replica.sync_if_due().await;
            // A timer that an earlier one has replaced leaves the scheduling to that.
            if timer(&replica.flush_timers).0.compare_exchange(due_ms, i64::MAX, Relaxed, Relaxed).is_err() {
                return;
            }
            // What was appended meanwhile found the timer taken.
            if synced && let Ok(needed) = replica.with_log(|log, _| Ok(FlushTimers::needed_by(log))).await {
                replica.schedule_flushes(needed);
            }
        });
    }

    /// Syncs without holding the log. Returns whether all went well.
    async fn sync_if_due(self: &Arc<Self>) -> bool {
        let flush = match self.with_log(|log, now_ms| Ok((log.begin_flush(now_ms), FlushTimers::needed_by(log)))).await
        {
            Ok((Some(flush), _)) => flush,
            // A log that needs a flush and will not begin one is recovering from a failure.
            Ok((None, needed)) => return !needed.now,
            Err(_) => return false,
        };
        let flushed = self.environment.run(move || flush.run()).await;
        self.with_log(move |log, _| flushed.map(|flushed| log.finish_flush(flushed))).await.is_ok()
    }
}
