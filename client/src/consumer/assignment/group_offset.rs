//! What the group must still be told of one partition's start and stored offset, and what a transaction is telling it.
//!
//! A start that was looked up exists only in this consumer. Until the group has it, a restart or the next owner would
//! look it up again, and at the end of the log that skips every record in between.

use crate::{
    consumer::{
        ids::CallId,
        offsets::{CommitOffset, Offset, Position},
    },
    transaction_offsets::TransactionOutcome,
};

/// The partition's offset in a transaction that has not committed.
#[derive(Debug, Clone, Copy)]
struct InTransaction {
    /// The last call before the offset was added.
    call: CallId,
    /// `None` while the transaction is open.
    outcome: Option<TransactionOutcome>,
}

#[derive(Debug, Default)]
pub(in crate::consumer) struct GroupOffset {
    /// Where reading began under this token, or where it last jumped to.
    start: Option<Position>,
    /// What the group is known to have reached, while it is asked where to resume after a transaction. A coordinator that
    /// has been replaced and does not know it yet answers with less, and those records would be processed twice.
    floor: Option<i64>,
    /// A start that a reset or a seek chose, until a processor has stored it in a transaction.
    unsaved_start: Option<Position>,
    /// A start that the default reset policy chose. It is committed until the group has some offset.
    start_to_commit: Option<Position>,
    /// Nothing is fetched until that start is committed, since a crash could follow the first records.
    awaits_start_commit: bool,
    /// What the application has stored for auto-commit, until the group has it.
    stored: Option<CommitOffset>,
    transaction: Option<InTransaction>,
    /// The group's offset was stored since the last round of keeping offsets alive.
    was_committed_lately: bool,
}

impl GroupOffset {
    pub(super) fn at_least(floor: Option<i64>) -> Self {
        Self { floor, ..Self::default() }
    }

    /// The coordinator's answer, unless it is known to be out of date.
    pub(super) fn corrected(&self, answer: Option<Offset>) -> Option<Offset> {
        let is_stale = answer.as_ref().map(Offset::next_offset) < self.floor;
        if is_stale { self.floor.map(Offset::new) } else { answer }
    }

    /// Reading begins at the group's own offset.
    pub(super) fn on_resumed(&mut self, start: Position) {
        self.start = Some(start);
    }

    /// Reading begins at, or has jumped to, a place that the group does not know.
    pub(super) fn on_moved(&mut self, start: Position) {
        self.start = Some(start);
        self.unsaved_start = Some(start);
    }

    pub(super) fn start(&self) -> Option<Position> {
        self.start
    }

    pub(in crate::consumer) fn unsaved_start(&self) -> Option<Position> {
        self.unsaved_start
    }

    pub(in crate::consumer) fn on_start_saved(&mut self) {
        self.unsaved_start = None;
    }

    pub(super) fn commit_start(&mut self, start: Position) {
        self.start_to_commit = Some(start);
        self.awaits_start_commit = true;
    }

    pub(in crate::consumer) fn start_to_commit(&self) -> Option<Position> {
        self.start_to_commit
    }

    pub(in crate::consumer) fn awaits_start_commit(&self) -> bool {
        self.awaits_start_commit
    }

    /// Lets fetching begin. Returns whether it was waiting.
    pub(super) fn stop_awaiting_start_commit(&mut self) -> bool {
        std::mem::take(&mut self.awaits_start_commit)
    }

    /// An offset that comes from a record never takes the place of a higher one.
    pub(super) fn store(&mut self, offset: &CommitOffset) {
        let is_behind = |stored: &CommitOffset| offset.position().offset < stored.position().offset;
        if offset.is_explicit() || !self.stored.as_ref().is_some_and(is_behind) {
            self.stored = Some(offset.clone());
        }
    }

    pub(super) fn stored(&self) -> Option<&CommitOffset> {
        self.stored.as_ref()
    }

    /// The application commits `offset` itself, and what it stored earlier must not undo that.
    pub(super) fn on_commit_asked(&mut self, offset: &CommitOffset) {
        self.stored.take_if(|stored| offset.is_explicit() || stored.position().offset <= offset.position().offset);
    }

    pub(super) fn on_committed(&mut self, offset: &CommitOffset) {
        self.stored.take_if(|stored| stored == offset);
        self.start_to_commit = None;
        self.was_committed_lately = true;
    }

    pub(in crate::consumer) fn was_committed_lately(&self) -> bool {
        self.was_committed_lately
    }

    pub(in crate::consumer) fn begin_keep_alive_round(&mut self) {
        self.was_committed_lately = false;
    }

    pub(super) fn on_added_to_transaction(&mut self, call: CallId) {
        self.transaction = Some(InTransaction { call, outcome: None });
    }

    pub(super) fn on_transaction_ended(&mut self, outcome: TransactionOutcome) {
        match &mut self.transaction {
            Some(transaction) if outcome != TransactionOutcome::Committed => transaction.outcome = Some(outcome),
            transaction => *transaction = None,
        }
    }

    /// How the last transaction with this partition's offset ended, unless it is open or committed.
    pub(super) fn failed_transaction(&self) -> Option<TransactionOutcome> {
        self.transaction?.outcome
    }

    /// Whether the application has polled since it added the offset to a transaction that has failed.
    pub(super) fn has_polled_past_failure(&self, call: CallId) -> bool {
        self.transaction.is_some_and(|transaction| transaction.outcome.is_some() && transaction.call < call)
    }
}
