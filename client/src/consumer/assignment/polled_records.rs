//! One partition's part of a poll, from its first record that is not done.
//!
//! The records themselves are kept, so that those which must be given again need not be fetched again.

use std::{ops::Range, sync::Arc};

use ottla_protocol::consumed::Run;
use smallvec::SmallVec;

use crate::consumer::{
    offsets::Position,
    poll_tracker::{PollTracker, ReturnReason, TaskOrThread},
};

pub(super) type Runs = SmallVec<[Run; 2]>;

#[derive(Debug)]
pub(super) struct PolledRecords {
    tracker: Arc<PollTracker>,
    /// What the tracker calls the records.
    numbers: Range<usize>,
    runs: Runs,
    /// Where reading would resume to give the first record.
    start: Position,
}

impl PolledRecords {
    pub(super) fn new(tracker: Arc<PollTracker>, numbers: Range<usize>, runs: Runs, start: Position) -> Self {
        Self { tracker, numbers, runs, start }
    }

    pub(super) fn tracker(&self) -> &PollTracker {
        &self.tracker
    }

    pub(super) fn start(&self) -> Position {
        self.start
    }

    /// How many records at the front are done, or `None` if all are.
    pub(super) fn count_before_first_undone(&self) -> Option<usize> {
        Some(self.tracker.first_undone(self.numbers.clone())? - self.numbers.start)
    }

    pub(super) fn acked_count(&self) -> usize {
        self.tracker.acked_count(self.numbers.clone())
    }

    /// How many records come before the first that must be given again, and why it must.
    pub(super) fn first_returned(&self, poller: TaskOrThread) -> Option<(usize, ReturnReason)> {
        let (number, reason) = self.tracker.first_returned(self.numbers.clone(), poller)?;
        Some((number - self.numbers.start, reason))
    }

    /// How many records have an offset below `offset`.
    pub(super) fn count_before(&self, offset: i64) -> usize {
        self.runs.iter().flat_map(Run::iter).take_while(|record| record.offset() < offset).count()
    }

    /// Where reading would resume after the first `count` records.
    pub(super) fn position_after(&self, count: usize) -> Position {
        self.runs.iter().flat_map(Run::iter).take(count).last().map_or(self.start, |last| Position::after(&last))
    }

    /// Forgets the first `count` records, which are done.
    pub(super) fn pass(&mut self, count: usize) {
        if count > 0 {
            let start = self.position_after(count);
            let numbers = self.numbers.start + count..self.numbers.end;
            let runs = self.split_off(count);
            *self = Self::new(self.tracker.clone(), numbers, runs, start);
        }
    }

    /// Keeps the first `count` records, and gives the others.
    pub(super) fn split_off(&mut self, count: usize) -> Runs {
        self.numbers.end = self.numbers.start + count;
        let mut to_keep = count;
        let mut rest = Runs::new();
        for mut run in std::mem::take(&mut self.runs) {
            let kept = to_keep.min(run.len());
            to_keep -= kept;
            if kept > 0 {
                self.runs.push(run.split_front(kept).0);
            }
            if !run.is_empty() {
                rest.push(run);
            }
        }
        rest
    }

    /// Forgets the records from `offset` on, which the log no longer has.
    pub(super) fn truncate(&mut self, offset: i64) {
        self.split_off(self.count_before(offset));
        if self.start.offset > offset {
            self.start = Position::at(offset);
        }
    }
}
