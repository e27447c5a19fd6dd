//! Handing out records one at a time, each to be acknowledged.

use ottla_protocol::{TopicPartition, consumed::OwnedRecord};
use tokio::time::Instant;

use super::Assignment;
use crate::{
    Error, ErrorKind, Result,
    consumer::{
        Offsets, Seek,
        cursor::{Item, Source},
        offsets::{Mark, Position},
        progress::Wait,
    },
};

/// A record, and the number of the call that gave it.
pub(in crate::consumer) type Given = (OwnedRecord, u64);

/// Who should hear that a message is done with.
#[derive(Debug, Default)]
pub(in crate::consumer) struct Resolved {
    pub(in crate::consumer) is_revoking: bool,
    pub(in crate::consumer) was_full: bool,
}

/// What a runner must know of a partition. When this changes, some of its waiting jobs may no longer be wanted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::consumer) struct PartitionStatus {
    token: u64,
    is_paused: bool,
    pub(in crate::consumer) is_revoking: bool,
}

impl Assignment {
    /// The next record or error of whichever partition's turn it is, among those that `has_room`.
    pub(in crate::consumer) fn take_any(
        &mut self,
        window: usize,
        has_room: impl Fn(&TopicPartition) -> bool,
        now: Instant,
    ) -> Option<Result<Given>> {
        // A partition moves to the back after each record, and leaves the line when it has nothing to give.
        for _ in 0..self.line.len() {
            let partition = self.line.pop_front()?;
            if !has_room(&partition) {
                self.line.push_back(partition);
            } else if let Some(taken) = self.take_from(&partition, window, now) {
                self.line.push_back(partition);
                return Some(taken);
            } else if let Some(cursor) = self.cursors.get_mut(&partition) {
                cursor.tenure.is_in_line = false;
            }
        }
        None
    }

    /// A partition's next record or error. It has none while `window` records follow its last processed one.
    pub(in crate::consumer) fn take_from(
        &mut self,
        partition: &TopicPartition,
        window: usize,
        now: Instant,
    ) -> Option<Result<Given>> {
        loop {
            let cursor = self.cursors.get_mut(partition).filter(|cursor| cursor.pause.is_none())?;
            if cursor.items.is_empty() && std::mem::take(&mut cursor.is_lagging) {
                (cursor.is_fresh, self.has_hungry_stream) = (true, true);
            }
            let Item::Records(first) = cursor.items.front_mut()? else {
                match self.take_notice(partition)? {
                    Ok(_logged_skip) => continue,
                    Err(error) => return Some(Err(error)),
                }
            };
            if cursor.progress.window() >= window {
                return None;
            }
            let (record, offset) = first.run.pop_front()?;
            first.from_offset = offset.saturating_add(1);
            let mut position = Position { offset: first.from_offset, leader_epoch: first.run.leader_epoch() };
            if first.run.is_empty() {
                self.buffered_bytes -= first.bytes;
                position = first.end;
                cursor.items.pop_front();
            }
            self.calls += 1;
            self.given_records += 1;
            cursor.position = Some(position);
            cursor.progress.reach(position, Wait::Ack(now), self.calls);
            return Some(Ok((record, self.calls)));
        }
    }

    /// Takes in an acknowledgement, or that none will come.
    pub(in crate::consumer) fn resolve(
        &mut self,
        partition: &TopicPartition,
        call: u64,
        outcome: Wait,
        window: usize,
    ) -> Resolved {
        let Some(cursor) = self.cursors.get_mut(partition) else { return Resolved::default() };
        let (was_full, is_revoking) = (cursor.progress.window() >= window, cursor.tenure.is_revoking);
        if cursor.progress.resolve(call, outcome) && was_full {
            self.join_line(partition);
        }
        Resolved { is_revoking, was_full }
    }

    /// The status of a partition that is assigned.
    pub(in crate::consumer) fn status(&self, partition: &TopicPartition) -> Option<PartitionStatus> {
        let cursor = self.cursors.get(partition)?;
        let is_paused = cursor.pause.is_some();
        Some(PartitionStatus { token: cursor.token, is_paused, is_revoking: cursor.tenure.is_revoking })
    }

    /// Whether the group's offset listed this record as finished. A runner asks this of each record, in order.
    pub(in crate::consumer) fn was_finished_before(&mut self, record: &OwnedRecord) -> bool {
        let record = record.view();
        let cursor = self.cursors.get_mut(record.topic_partition());
        cursor.is_some_and(|cursor| cursor.finished.on_read(record.offset(), record.leader_epoch()))
    }

    /// Remembers a record that a runner has processed, until the commit can pass it.
    pub(in crate::consumer) fn note_finished(&mut self, record: &OwnedRecord, call: u64) {
        let cursor = self.cursors.get_mut(record.topic_partition());
        let Some(cursor) = cursor.filter(|cursor| cursor.progress.awaits(call)) else { return };
        cursor.finished.insert(record.offset());
        if let Some(processed) = cursor.progress.processed {
            cursor.finished.forget_before(processed.offset);
        }
    }

    /// The offset of each partition that has finished records beyond it, with metadata that lists them.
    pub(in crate::consumer) fn offsets_listing_finished(&self) -> Offsets {
        let marks = self.cursors.iter().filter_map(|(partition, cursor)| {
            let processed = cursor.progress.processed?;
            let metadata = cursor.finished.to_metadata(processed.offset)?;
            let mut mark = Mark::reached(partition, processed, cursor.token);
            mark.offset = mark.offset.with_metadata(metadata);
            Some(mark)
        });
        Offsets(marks.collect())
    }

    /// Stops a partition whose message was dropped, and sends it back to its first record that is not acknowledged.
    pub(in crate::consumer) fn fail_for_dropped(&mut self, record: &OwnedRecord, call: u64) {
        let partition = record.topic_partition();
        let Some(cursor) = self.cursors.get(partition) else { return };
        if !cursor.progress.awaits(call) || cursor.tenure.is_revoking {
            return;
        }
        let start = cursor.progress.processed.unwrap_or(Position::at(record.offset()));
        let _ = self.restart(partition, Source::Lookup(Seek::Offset(start.offset)));
        self.start_at(partition, start);
        let message = format!(
            "the record at offset {} was dropped without ack(), and reading will go on from offset {}",
            record.offset(),
            start.offset
        );
        tracing::warn!(%partition, "{message}");
        self.fail(partition, Error::new(ErrorKind::Unacknowledged, message));
    }
}
