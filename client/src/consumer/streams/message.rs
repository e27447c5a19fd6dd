//! A record that waits for its acknowledgement.

use std::{fmt, ops::Deref, sync::Arc};

use ottla_protocol::consumed::{OwnedRecord, RecordRef};

use crate::{
    consumer::{
        assignment::{Pause, TakenMessage},
        ids::CallId,
        shared::SharedConsumer,
        state::{ConsumerState, MessageEnd, Mode},
    },
    settings::ConsumerConfig,
    telemetry::Meter,
};

/// A record from a stream. It dereferences to [`OwnedRecord`], and can go to any task.
///
/// Call [`ack`](Self::ack) when it is processed. If it is dropped instead, the stream gives an error of the kind
/// [`Unacknowledged`](crate::ErrorKind::Unacknowledged) and pauses the partition. `resume` then reads again from the
/// partition's first record that was not acknowledged.
#[must_use = "a message that is dropped without ack() pauses its partition"]
pub struct Message {
    record: OwnedRecord,
    /// The call that returned it.
    call: CallId,
    shared: Arc<SharedConsumer>,
    was_finished_before: bool,
    /// What dropping it now would mean.
    end: MessageEnd,
}

/// What a message's partition is to the consumer by now.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum MessageStatus {
    Owned,
    /// The application has paused it.
    Paused,
    Revoking,
    /// It has moved or been sought, so an acknowledgement would count for nothing.
    Superseded,
}

impl Message {
    pub(super) fn new(
        TakenMessage { record, call }: TakenMessage,
        state: &mut ConsumerState,
        shared: &Arc<SharedConsumer>,
    ) -> Self {
        let is_for_runner = state.mode() == Mode::Runner;
        let was_finished_before = is_for_runner
            && state
                .assignment_mut()
                .get_mut(record.topic_partition())
                .is_some_and(|mut it| it.was_finished_before(&record));
        // A runner drops messages on purpose, when it drains or is cancelled.
        let end = if is_for_runner { MessageEnd::Released } else { MessageEnd::Dropped };
        Self { record, call, shared: shared.clone(), was_finished_before, end }
    }

    /// Marks the record as processed. If its partition has moved or been sought since, this does nothing.
    pub fn ack(mut self) {
        self.end = MessageEnd::Acknowledged;
    }

    /// The record. A clone of it can be kept after the acknowledgement.
    pub fn record(&self) -> &OwnedRecord {
        &self.record
    }

    /// Gives the message back, unless its partition is moving, has moved or was sought. It is then left for whoever
    /// reads it next, which is no error. This is for a message that has waited long and is not yet processed.
    pub fn unless_superseded(mut self) -> Option<Self> {
        if matches!(self.status(), MessageStatus::Owned | MessageStatus::Paused) {
            return Some(self);
        }
        self.end = MessageEnd::Released;
        None
    }

    /// Orders a consumer's messages by when they were returned.
    pub(crate) fn number(&self) -> u64 {
        self.call.number()
    }

    /// Whether an earlier runner has processed the record, and could not commit past it.
    pub(crate) fn was_finished_before(&self) -> bool {
        self.was_finished_before
    }

    pub(crate) fn config(&self) -> &ConsumerConfig {
        &self.shared.config
    }

    pub(crate) fn meter(&self) -> &Meter {
        &self.shared.network.meter
    }

    /// Replaces the record with a copy, so that it no longer keeps its batch and its fetch response in memory.
    pub(crate) fn detach_record(&mut self) {
        self.record = self.record.detach();
    }

    pub(crate) fn status(&self) -> MessageStatus {
        match self.shared.lock().assignment().get(self.topic_partition()) {
            Some(partition) if !partition.progress().awaits(self.call) => MessageStatus::Superseded,
            Some(partition) if partition.ownership().is_revoking() => MessageStatus::Revoking,
            Some(partition) if partition.pause() == Some(Pause::Asked) => MessageStatus::Paused,
            Some(_) => MessageStatus::Owned,
            None => MessageStatus::Superseded,
        }
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        self.shared.lock().on_message_ended(&self.record, self.call, self.end);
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
