//! Keeping the last record of each key, in steps that are short enough to take turns with appends and reads.
//!
//! A round first maps each key of the dirty segments to its last offset. It then copies the log up to there, a group of
//! segments at a time, without the records that the map supersedes, and swaps each copy in.

mod filter;
mod keys;
mod round;
mod swap;

use std::ops::Range;

use round::Round;
pub(super) use swap::recover_swaps;

use crate::{Log, Result, config::millis, segment::Segment};

/// What a log keeps between steps of compaction.
#[derive(Debug)]
pub(super) struct Cleaner {
    round: Option<Box<Round>>,
    /// When the first tombstone or marker that the last round kept may go. That is worth a round with nothing dirty.
    next_horizon_ms: Option<i64>,
    /// The offsets whose horizons are known only to their batches, since an earlier run may have stamped them.
    unscanned: Range<i64>,
}

impl Cleaner {
    /// For a log that was just loaded with these segments.
    pub(super) fn new(segments: &[Segment]) -> Self {
        let base_offset = |segment: Option<&Segment>| segment.map_or(0, |segment| segment.base_offset);
        Self {
            round: None,
            next_horizon_ms: None,
            unscanned: base_offset(segments.first())..base_offset(segments.last()),
        }
    }
}

impl Log {
    /// Does about `log.cleaner.io.buffer.size` of compaction, starting a round if one is due. Returns whether the round
    /// has more steps. A round holds up to `log.cleaner.dedupe.buffer.size` of memory until its last step.
    ///
    /// An error ends the round and loses nothing.
    pub fn compact_step(&mut self, now_ms: i64) -> Result<bool> {
        self.step(false, now_ms)
    }

    /// Compacts all that may be compacted, however little of it is dirty. The active segment never is.
    pub fn compact(&mut self, now_ms: i64) -> Result<()> {
        self.abandon_compaction()?;
        loop {
            let cleaned_offset = self.offsets.cleaned_offset.get();
            while self.step(true, now_ms)? {}
            // A round stops early when its keys fill the map.
            let progress = self.offsets.cleaned_offset.get();
            if progress == cleaned_offset || progress >= self.cleanable_end_offset(now_ms) {
                return Ok(());
            }
        }
    }

    fn step(&mut self, force: bool, now_ms: i64) -> Result<bool> {
        self.prepare(now_ms)?;
        if !self.config.compact {
            self.abandon_compaction()?;
            return Ok(false);
        }
        if !force && self.scan_horizons()? {
            return Ok(true);
        }
        let round = match self.cleaner.round.take() {
            None => self.begin_round(force, now_ms)?,
            round => round,
        };
        let Some(mut round) = round else { return Ok(false) };
        match round.step(self, now_ms) {
            Ok(true) => self.cleaner.round = Some(round),
            Ok(false) => self.cleaner.next_horizon_ms = round.next_horizon_ms(),
            Err(error) => {
                if let Err(error) = round.discard(&mut self.log_dir) {
                    tracing::debug!(%error, "a half-written segment stays until the next round or start");
                }
                return Err(error);
            }
        }
        Ok(self.cleaner.round.is_some())
    }

    /// Looks for horizons in a step's worth of batch headers. Returns whether there are more to look at.
    fn scan_horizons(&mut self) -> Result<bool> {
        let Range { start: mut offset, end } = self.cleaner.unscanned;
        let mut horizon_ms = self.cleaner.next_horizon_ms;
        let mut left_bytes = self.config.compaction_step_bytes.max(1);
        while offset < end && left_bytes > 0 {
            let segments = self.segments_from(offset);
            let mut scanner = segments[0].seek(offset)?;
            while left_bytes > 0 {
                let Some(header) = scanner.header()? else {
                    offset = segments.get(1).map_or(end, |next| next.base_offset);
                    break;
                };
                if header.attributes.has_delete_horizon() && header.record_count > 0 {
                    horizon_ms = horizon_ms.into_iter().chain([header.base_timestamp]).min();
                }
                scanner.skip(&header);
                offset = header.next_offset();
                left_bytes = left_bytes.saturating_sub(header.size() as u64);
            }
        }
        self.cleaner.unscanned.start = offset;
        self.cleaner.next_horizon_ms = horizon_ms;
        Ok(offset < end)
    }

    /// Ends the round in progress, before its segments change under it.
    pub(super) fn abandon_compaction(&mut self) -> Result<()> {
        self.cleaner.round.take().map_or(Ok(()), |round| round.discard(&mut self.log_dir))
    }

    fn first_dirty_offset(&self) -> i64 {
        self.offsets.cleaned_offset.get().max(self.start_offset())
    }

    /// The base offset of the first segment that is active, not yet stable, or within `min.compaction.lag.ms`.
    fn cleanable_end_offset(&self, now_ms: i64) -> i64 {
        let stable_offset = self.last_stable_offset();
        let lag_ms = millis(self.config.min_compaction_lag);
        let must_wait = |pair: &&[Segment]| {
            pair[1].base_offset > stable_offset
                || (lag_ms > 0 && now_ms.saturating_sub(pair[0].largest_timestamp()) < lag_ms)
        };
        let first = self.segments_from(self.first_dirty_offset()).windows(2).find(must_wait);
        first.map_or(self.active().base_offset, |pair| pair[0].base_offset)
    }

    fn begin_round(&mut self, force: bool, now_ms: i64) -> Result<Option<Box<Round>>> {
        let max_lag = self.config.max_compaction_lag;
        let is_overdue = |segment: &Segment| {
            let waited_ms = now_ms.saturating_sub(segment.extent.first_timestamp.unwrap_or(segment.opened_ms));
            segment.extent.size > 0 && max_lag.is_some_and(|lag| waited_ms > millis(lag))
        };
        // Without this, the last records of an idle partition would outstay the lag in the active segment.
        if is_overdue(self.active()) {
            self.roll(now_ms)?;
        }
        let dirty_offset = self.first_dirty_offset();
        let end_offset = self.cleanable_end_offset(now_ms);
        let cleanable = self.contents.segments.iter().take_while(|segment| segment.base_offset < end_offset);
        let dirty = cleanable.clone().filter(|segment| segment.extent.next_offset > dirty_offset);
        let total_bytes: u64 = cleanable.map(|segment| segment.extent.size).sum();
        let dirty_bytes: u64 = dirty.clone().map(|segment| segment.extent.size).sum();
        let is_due = force
            || dirty_bytes as f64 > total_bytes as f64 * self.config.min_cleanable_dirty_ratio
            || (dirty_bytes == total_bytes)
            || dirty.clone().any(is_overdue)
            || self.cleaner.next_horizon_ms.is_some_and(|horizon_ms| horizon_ms <= now_ms);
        if total_bytes == 0 || !is_due {
            return Ok(None);
        }
        // A record may go only when the one that supersedes it is durable, along with the marker that commits that one.
        // And recovery must start from a snapshot after the compacted part, which has lost producer state.
        self.flush(now_ms)?;
        self.checkpoints.write()?;
        self.log_dir.allow_gaps();
        Ok(Some(Box::new(Round::new(dirty_offset.min(end_offset)..end_offset, &self.config, now_ms))))
    }
}
