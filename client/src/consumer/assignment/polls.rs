//! Handing out records a poll at a time, and taking back those that the application did not process.

use std::sync::Arc;

use ottla_protocol::TopicPartition;
use smallvec::SmallVec;
use tokio::time::Instant;

use super::Assignment;
use crate::{
    Error, ErrorKind, Result,
    consumer::{
        Event, Offsets, Records,
        cursor::{BATCH_OVERHEAD_BYTES, Cursor, Item, Prefetched, Source},
        offsets::{Mark, Position},
        poll_tracker::{Caller, PollTracker, Return},
        polled_records::{PolledRecords, Runs},
        progress::{Rewind, Wait},
    },
};

/// One partition's part of a poll that is being put together.
struct Part {
    partition: TopicPartition,
    token: u64,
    runs: Runs,
    len: usize,
    start: Position,
    end: Position,
}

impl Assignment {
    /// The next thing to give: up to `max_records` records, or one partition's skip or error.
    pub(in crate::consumer) fn take(&mut self, max_records: usize, now: Instant) -> Option<Result<Event>> {
        let mut parts = SmallVec::<[Part; 2]>::new();
        let mut len = 0;
        for _ in 0..self.line.len() {
            let partition = self.line.pop_front()?;
            let Some(cursor) = self.cursors.get_mut(&partition) else { continue };
            cursor.tenure.is_in_line = false;
            match cursor.items.front().filter(|_| cursor.pause.is_none()) {
                None => continue,
                Some(Item::Records(first)) => {
                    let start = cursor.position.unwrap_or(Position::at(first.from_offset));
                    let part = take_records(&partition, cursor, start, max_records - len, &mut self.buffered_bytes);
                    len += part.len;
                    parts.push(part);
                }
                Some(_) if parts.is_empty() => return Some(self.take_notice(&partition)?.map(Event::Skipped)),
                Some(_) => {}
            }
            if !cursor.items.is_empty() {
                cursor.tenure.is_in_line = true;
                self.line.push_back(partition);
            }
            if len == max_records {
                break;
            }
        }
        (len > 0).then(|| Ok(Event::Records(self.hand_out(parts, len, now))))
    }

    /// Makes a poll of `parts`, and has each partition's progress wait for it.
    fn hand_out(&mut self, parts: SmallVec<[Part; 2]>, len: usize, now: Instant) -> Records {
        self.given_records += len as u64;
        let partitions = parts.iter().map(|part| part.partition.clone()).collect();
        let tracker =
            PollTracker::new(self.calls, now, partitions, len, self.config.auto_commits(), &self.changed_polls);
        let ends = parts.iter().map(|part| Mark::reached(&part.partition, part.end, part.token));
        let runs = parts.iter().flat_map(|part| part.runs.iter().cloned());
        let records = Records::new(runs, Offsets(ends.collect()), tracker.clone());
        let mut first = 0;
        for part in parts {
            let polled = PolledRecords::new(tracker.clone(), first..first + part.len, part.runs, part.start);
            first += part.len;
            if let Some(cursor) = self.cursors.get_mut(&part.partition) {
                cursor.progress.reach(part.end, Wait::Poll(Box::new(polled)), self.calls);
            }
        }
        self.last_poll = Some(tracker);
        records
    }

    /// The application polls on. What it has dropped since the last poll is now done, or is given again.
    pub(in crate::consumer) fn on_polled_again(&mut self) -> Result<()> {
        let polls = self.changed_polls.take_all();
        for poll in &polls {
            poll.on_polled_again(Caller::current());
        }
        self.take_back(polls)
    }

    /// Takes back what other tasks have retried or abandoned while a poll waits.
    pub(in crate::consumer) fn take_back_urgent(&mut self) -> Result<()> {
        self.take_back(self.changed_polls.urgent())
    }

    /// Rewinds the partitions in which `polls` have records that must be given again. It fails if any was abandoned.
    fn take_back(&mut self, mut polls: Vec<Arc<PollTracker>>) -> Result<()> {
        // Going back in an earlier poll voids the later ones, which then have nothing to report.
        polls.sort_unstable_by_key(|poll| poll.call());
        let mut outcome = Ok(());
        for poll in polls {
            for partition in poll.partitions() {
                let Some(cursor) = self.cursors.get_mut(partition) else { continue };
                let Some(rewind) = cursor.progress.take_back(poll.call(), Caller::current()) else {
                    cursor.progress.settle();
                    continue;
                };
                if rewind.reason == Return::Unacknowledged && outcome.is_ok() {
                    outcome = Err(unacknowledged(partition, rewind.to));
                }
                self.go_back(partition, rewind);
            }
        }
        outcome
    }

    /// Gives a partition's records again, under the same token: commits of what came before them stay valid.
    fn go_back(&mut self, partition: &TopicPartition, Rewind { to, records, .. }: Rewind) {
        let Some(cursor) = self.cursors.get_mut(partition) else { return };
        tracing::debug!(%partition, offset = to.offset, "records that were not processed will be given again");
        let position = cursor.position.replace(to);
        if cursor.tenure.is_revoking {
            return;
        }
        let Some((runs, mut end)) = records.zip(position) else {
            self.buffered_bytes -= cursor.buffered_bytes();
            cursor.items.clear();
            cursor.source = Source::Offset(to.offset);
            cursor.is_fresh = true;
            self.has_hungry_stream = true;
            return;
        };
        for (index, run) in runs.iter().enumerate().rev() {
            let before = index.checked_sub(1).and_then(|earlier| runs[earlier].iter().last());
            let start = before.map_or(to, |record| Position::after(&record));
            let bytes = run.remaining_bytes() + BATCH_OVERHEAD_BYTES;
            self.buffered_bytes += bytes;
            cursor.items.push_front(Item::Records(Prefetched {
                run: run.clone(),
                from_offset: start.offset,
                end,
                bytes,
            }));
            end = start;
        }
        self.join_line(partition);
    }
}

fn unacknowledged(partition: &TopicPartition, from: Position) -> Error {
    let message = format!(
        "a record of {partition} was dropped unacknowledged, in another task or by a panic, so reading goes back to \
         offset {}. When a record or a poll that went to another task is processed, call ack() on it or commit it. To \
         keep a record that needs no processing, call detach()",
        from.offset
    );
    Error::new(ErrorKind::Unacknowledged, message).in_partition(partition)
}

/// Takes up to `max_records` of the records at the front of `cursor`, which is at `start`.
fn take_records(
    partition: &TopicPartition,
    cursor: &mut Cursor,
    start: Position,
    max_records: usize,
    buffered_bytes: &mut usize,
) -> Part {
    let mut part =
        Part { partition: partition.clone(), token: cursor.token, runs: Runs::new(), len: 0, start, end: start };
    while part.len < max_records
        && let Some(Item::Records(first)) = cursor.items.front_mut()
    {
        let run = if first.run.len() > max_records - part.len {
            let (run, next_offset) = first.run.split_front(max_records - part.len);
            first.from_offset = next_offset;
            part.end = Position { offset: next_offset, leader_epoch: run.leader_epoch() };
            run
        } else {
            *buffered_bytes -= first.bytes;
            part.end = first.end;
            let Some(Item::Records(first)) = cursor.items.pop_front() else { break };
            first.run
        };
        part.len += run.len();
        part.runs.push(run);
    }
    cursor.position = Some(part.end);
    part
}
