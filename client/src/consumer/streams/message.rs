//! A record that waits for its acknowledgement.

use std::{fmt, ops::Deref, sync::Arc};

use ottla_protocol::{
    TopicPartition,
    consumed::{OwnedRecord, RecordRef},
};
use tokio::time::Instant;

use crate::{
    Result,
    consumer::{
        assignment::Given,
        cursor::Pause,
        progress::Wait,
        state::{Mode, Shared, State},
    },
};

/// A record from a stream. It dereferences to [`OwnedRecord`], and can go to any task.
///
/// Call [`ack`](Self::ack) when it is processed. If it is dropped instead, the stream gives an error of the kind
/// [`Unacknowledged`](crate::ErrorKind::Unacknowledged) and pauses the partition. `resume` then reads again from the
/// partition's first record that was not acknowledged.
#[must_use = "a message that is dropped without ack() pauses its partition"]
pub struct Message {
    record: OwnedRecord,
    /// The number of the call that gave it.
    pub(super) call: u64,
    pub(super) shared: Arc<Shared>,
    /// An earlier runner has processed the record, and could not commit past it.
    pub(super) was_finished_before: bool,
    fate: Fate,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Dropped,
    Acknowledged,
    /// Left for the partition's next owner, which is nothing to report.
    Released,
}

/// What a message's partition is to the consumer by now.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    Owned,
    /// The application has paused it.
    Paused,
    Revoking,
    /// It has moved or been sought, so an acknowledgement would count for nothing.
    Void,
}

impl State {
    /// The next message or error of any partition that `has_room`.
    pub(super) fn next_message(
        &mut self,
        shared: &Arc<Shared>,
        has_room: impl Fn(&TopicPartition) -> bool,
        now: Instant,
    ) -> Option<Result<Message>> {
        if self.is_session_over(now) {
            return None;
        }
        let given = self.assignment.take_any(shared.config.max_unacknowledged, has_room, now)?;
        Some(self.lend(given, shared))
    }

    pub(super) fn lend(&mut self, given: Result<Given>, shared: &Arc<Shared>) -> Result<Message> {
        let (record, call) = given?;
        self.messages_out += 1;
        let is_for_runner = self.mode == Mode::Runner;
        let was_finished_before = is_for_runner && self.assignment.was_finished_before(&record);
        // A runner drops messages on purpose, when it drains or is cancelled.
        let fate = if is_for_runner { Fate::Released } else { Fate::Dropped };
        Ok(Message { record, call, shared: shared.clone(), was_finished_before, fate })
    }
}

impl Message {
    /// Marks the record as processed. If its partition has moved or been sought since, this does nothing.
    pub fn ack(mut self) {
        self.fate = Fate::Acknowledged;
    }

    /// The record. A clone of it can be kept after the acknowledgement.
    pub fn record(&self) -> &OwnedRecord {
        &self.record
    }

    /// Gives the message back, unless its partition is moving, has moved or was sought. It is then left for whoever
    /// reads it next, which is no error. This is for a message that has waited long and is not yet processed.
    pub fn unless_superseded(mut self) -> Option<Self> {
        if matches!(self.standing(), Standing::Owned | Standing::Paused) {
            return Some(self);
        }
        self.fate = Fate::Released;
        None
    }

    /// Replaces the record with a copy, so that it no longer keeps its batch and its fetch response in memory.
    pub(super) fn detach_record(&mut self) {
        self.record = self.record.detach();
    }

    pub(super) fn standing(&self) -> Standing {
        match self.shared.state.lock().assignment.cursors.get(self.topic_partition()) {
            Some(cursor) if !cursor.progress.awaits(self.call) => Standing::Void,
            Some(cursor) if cursor.tenure.is_revoking => Standing::Revoking,
            Some(cursor) if cursor.pause == Some(Pause::Asked) => Standing::Paused,
            Some(_) => Standing::Owned,
            None => Standing::Void,
        }
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        let (shared, window) = (&self.shared, self.shared.config.max_unacknowledged);
        let mut state = shared.state.lock();
        let outcome = if self.fate == Fate::Acknowledged { Wait::Nothing } else { Wait::Never };
        if self.fate == Fate::Acknowledged && state.mode == Mode::Runner {
            state.assignment.note_finished(&self.record, self.call);
        }
        let resolved = state.assignment.resolve(self.record.topic_partition(), self.call, outcome, window);
        if resolved.is_revoking {
            shared.member.notify_one();
        }
        let is_reported = self.fate == Fate::Dropped && state.close_by.is_none();
        if is_reported {
            state.assignment.fail_for_dropped(&self.record, self.call);
            shared.fetcher.notify_one();
        }
        if (is_reported || resolved.was_full || state.messages_out >= window) && state.stream.wake() {
            state.idle_since = Some(Instant::now());
        }
        state.messages_out -= 1;
        state.after_taking(shared);
    }
}

impl Deref for Message {
    type Target = OwnedRecord;

    fn deref(&self) -> &OwnedRecord {
        &self.record
    }
}

impl<'a> From<&'a Message> for RecordRef<'a> {
    fn from(message: &'a Message) -> Self {
        message.record.view()
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.record.fmt(f)
    }
}
