//! The records that are fetched and not yet handed out.
//!
//! Each partition has a [`PrefetchQueue`], and only the consumer's [`FetchBuffer`] adds records to one or takes them
//! out. So this module alone counts bytes, and it wakes the fetcher when the count falls to half of the budget.

use std::collections::VecDeque;

use ottla_protocol::consumed::{OwnedRecord, Run};

use super::polled_records::Runs;
use crate::{
    Error,
    consumer::{Skipped, offsets::Position, wakeups::Wakeups},
};

/// About what a buffered batch costs beside its records.
const BATCH_OVERHEAD_BYTES: usize = 192;

/// The records of one batch that are still to be handed out.
#[derive(Debug)]
pub(in crate::consumer) struct Prefetched {
    run: Run,
    /// An offset from which a fetch would bring these again.
    from_offset: i64,
    /// The position after the batch, and after any that follow it and hold nothing to hand out.
    end: Position,
    bytes: usize,
}

impl Prefetched {
    pub(in crate::consumer) fn new(run: Run, from_offset: i64, end: Position, payload_bytes: usize) -> Self {
        Self { run, from_offset, end, bytes: payload_bytes + BATCH_OVERHEAD_BYTES }
    }

    pub(in crate::consumer) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(in crate::consumer) fn run(&self) -> &Run {
        &self.run
    }
}

#[derive(Debug)]
pub(super) enum Item {
    Records(Prefetched),
    Skipped(Skipped),
    Failed(Error),
}

/// What one partition has for the application, in order.
#[derive(Debug, Default)]
pub(super) struct PrefetchQueue(VecDeque<Item>);

impl PrefetchQueue {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn front(&self) -> Option<&Item> {
        self.0.front()
    }

    /// Whether an error waits behind the partition's good records.
    pub(super) fn has_failure(&self) -> bool {
        matches!(self.0.back(), Some(Item::Failed(_)))
    }

    /// Has the last batch end at `end`, since nothing between is for the application.
    pub(super) fn extend_to(&mut self, end: Position) {
        if let Some(Item::Records(records)) = self.0.back_mut() {
            records.end = end;
        }
    }

    /// Takes the first item, if it is a jump or an error.
    pub(super) fn pop_notice(&mut self) -> Option<Result<Skipped, Error>> {
        match self.0.pop_front()? {
            Item::Skipped(skipped) => Some(Ok(skipped)),
            Item::Failed(error) => Some(Err(error)),
            records => {
                self.0.push_front(records);
                None
            }
        }
    }

    pub(super) fn record_count(&self) -> usize {
        self.0.iter().map(|item| if let Item::Records(records) = item { records.run.len() } else { 0 }).sum()
    }

    pub(super) fn has_jump(&self) -> bool {
        self.0.iter().any(|item| matches!(item, Item::Skipped(_)))
    }

    pub(super) fn bytes(&self) -> usize {
        self.0.iter().map(|item| if let Item::Records(records) = item { records.bytes } else { 0 }).sum()
    }
}

/// Consecutive records that have left a queue.
#[derive(Debug)]
pub(super) struct TakenRuns {
    pub(super) runs: Runs,
    pub(super) len: usize,
    /// Where reading would resume to get the first record, and the record after the last.
    pub(super) start: Position,
    pub(super) end: Position,
}

#[derive(Debug)]
pub(in crate::consumer) struct FetchBuffer {
    bytes: usize,
    budget_bytes: usize,
}

impl FetchBuffer {
    pub(super) fn new(budget_bytes: usize) -> Self {
        Self { bytes: 0, budget_bytes }
    }

    pub(in crate::consumer) fn bytes(&self) -> usize {
        self.bytes
    }

    /// How many more bytes fit in the budget.
    pub(in crate::consumer) fn room_bytes(&self) -> usize {
        self.budget_bytes.saturating_sub(self.bytes)
    }

    /// Whether fetching must wait. Fetches start while at most half of the budget is used, and ask for the other half.
    pub(in crate::consumer) fn is_full(&self) -> bool {
        self.bytes > self.budget_bytes / 2
    }

    fn free(&mut self, bytes: usize, wakeups: &mut Wakeups) {
        let was_full = self.is_full();
        self.bytes -= bytes;
        if was_full && !self.is_full() {
            wakeups.fetcher();
        }
    }

    pub(super) fn push(&mut self, queue: &mut PrefetchQueue, item: Item) {
        if let Item::Records(records) = &item {
            self.bytes += records.bytes;
        }
        queue.0.push_back(item);
    }

    /// Returns records to the front of their queue. They lie between `start` and `end`.
    pub(super) fn put_back(&mut self, queue: &mut PrefetchQueue, mut runs: Runs, start: Position, mut end: Position) {
        while let Some(run) = runs.pop() {
            let record_before = runs.last().and_then(|earlier| earlier.iter().last());
            let run_start = record_before.map_or(start, |record| Position::after(&record));
            let payload_bytes = run.remaining_bytes();
            let records = Prefetched::new(run, run_start.offset, end, payload_bytes);
            self.bytes += records.bytes;
            queue.0.push_front(Item::Records(records));
            end = run_start;
        }
    }

    pub(super) fn clear(&mut self, queue: &mut PrefetchQueue, wakeups: &mut Wakeups) {
        self.free(queue.bytes(), wakeups);
        queue.0.clear();
    }

    /// Drops a queue's latest records until at most `keep_bytes` are left, and any failure after them. Returns the
    /// offset from which they can be fetched again, if any were dropped.
    pub(super) fn evict(&mut self, queue: &mut PrefetchQueue, keep_bytes: usize, wakeups: &mut Wakeups) -> Option<i64> {
        let mut left_bytes = queue.bytes();
        let mut from_offset = None;
        while left_bytes > keep_bytes
            && let Some(Item::Records(_) | Item::Failed(_)) = queue.0.back()
        {
            if let Some(Item::Records(records)) = queue.0.pop_back() {
                from_offset = Some(records.from_offset);
                left_bytes -= records.bytes;
                self.free(records.bytes, wakeups);
            }
        }
        from_offset
    }

    /// Takes up to `max_records` off the front of a queue whose partition is at `position`.
    pub(super) fn take_runs(
        &mut self,
        queue: &mut PrefetchQueue,
        position: Option<Position>,
        max_records: usize,
        wakeups: &mut Wakeups,
    ) -> Option<TakenRuns> {
        let Some(Item::Records(first)) = queue.front() else { return None };
        let start = position.unwrap_or(Position::at(first.from_offset));
        let mut taken = TakenRuns { runs: Runs::new(), len: 0, start, end: start };
        while taken.len < max_records
            && let Some(Item::Records(first)) = queue.0.front_mut()
        {
            let run = if first.run.len() > max_records - taken.len {
                let (run, next_offset) = first.run.split_front(max_records - taken.len);
                first.from_offset = next_offset;
                taken.end = Position { offset: next_offset, leader_epoch: run.leader_epoch() };
                run
            } else {
                let Some(Item::Records(first)) = queue.0.pop_front() else { break };
                self.free(first.bytes, wakeups);
                taken.end = first.end;
                first.run
            };
            taken.len += run.len();
            taken.runs.push(run);
        }
        Some(taken)
    }

    /// Takes one record off the front of a queue, and returns it with the position after it.
    #[inline]
    pub(super) fn take_one(
        &mut self,
        queue: &mut PrefetchQueue,
        wakeups: &mut Wakeups,
    ) -> Option<(OwnedRecord, Position)> {
        let Some(Item::Records(first)) = queue.0.front_mut() else { return None };
        let (record, offset) = first.run.pop_front()?;
        first.from_offset = offset.saturating_add(1);
        if !first.run.is_empty() {
            return Some((record, Position { offset: first.from_offset, leader_epoch: first.run.leader_epoch() }));
        }
        let end = first.end;
        self.free(first.bytes, wakeups);
        queue.0.pop_front();
        Some((record, end))
    }
}
