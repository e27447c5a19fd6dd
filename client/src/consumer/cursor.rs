//! One assigned partition: where it is fetched from, what is fetched and not yet given, and where the reader is.

use std::{collections::VecDeque, task::Waker};

use ottla_protocol::{TopicPartition, Uuid, consumed::Run};
use tokio::time::Instant;

use super::{
    Seek, SkipReason, Skipped, epochs::Epochs, finished::FinishedOffsets, offsets::Position, poll_tracker::Caller,
    progress::Progress,
};
use crate::{Error, ErrorKind, time::Backoff};

/// About what a buffered batch costs beside its records.
pub(super) const BATCH_OVERHEAD_BYTES: usize = 192;

/// Where the next fetch starts, or how that will be found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    /// At the group's offset.
    Committed,
    /// Where `auto.offset.reset` says. It carries the offset that had to be given up, if there was one.
    Reset(Option<(i64, SkipReason)>),
    /// `offset` is out of range and not before the log's `beginning`, so the log's end must be looked up too.
    PastEnd {
        offset: i64,
        beginning: i64,
    },
    /// Where the application asked, which only the leader can turn into an offset.
    Lookup(Seek),
    Offset(i64),
}

/// The records of one batch that are still to be given.
#[derive(Debug)]
pub(super) struct Prefetched {
    pub(super) run: Run,
    /// An offset from which a fetch would bring these again.
    pub(super) from_offset: i64,
    /// After the batch, and after any that follow it and hold nothing to give.
    pub(super) end: Position,
    pub(super) bytes: usize,
}

#[derive(Debug)]
pub(super) enum Item {
    Records(Prefetched),
    Skipped(Skipped),
    Failed(Error),
}

/// Why a partition gives nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Pause {
    Asked,
    Failed,
}

/// A stream that waits. It is woken when this is dropped too.
#[derive(Debug, Default)]
pub(super) struct Waiter(Option<Waker>);

impl Waiter {
    pub(super) fn set(&mut self, waker: &Waker) {
        self.0 = Some(waker.clone());
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.0.is_some()
    }

    /// Gives whether there was a stream to wake.
    pub(super) fn wake(&mut self) -> bool {
        self.0.take().map(Waker::wake).is_some()
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.wake();
    }
}

/// What lasts from a partition's assignment until it is revoked or lost, whatever seeks come between.
#[derive(Debug, Default)]
pub(super) struct Tenure {
    /// The token that the assignment gave.
    pub(super) first_token: u64,
    /// The application has been told of the partition. Until then it gives nothing, and can go without notice.
    pub(super) is_announced: bool,
    pub(super) is_revoking: bool,
    /// It is in the assignment's line of partitions that have items.
    pub(super) is_in_line: bool,
    /// The number of the stream that reads this partition alone.
    pub(super) stream: Option<u64>,
    pub(super) waiter: Waiter,
    pub(super) topic_id: Uuid,
    /// Under the consumer protocol, the topic that the coordinator assigned the partition in.
    pub(super) assigned_topic_id: Option<Uuid>,
    /// A fetch has succeeded under `topic_id`.
    pub(super) has_fetched: bool,
    /// The group had read the topic before this assignment, so a partition with no offset is one that it has missed.
    pub(super) topic_was_read: bool,
    /// It was revoked before its start was found. Until this time the hand-over waits for that start to be committed,
    /// since the next owner would start later, or take the partition for a new one.
    pub(super) awaits_start_until: Option<Instant>,
}

impl Tenure {
    /// Whether the partition was assigned in another topic of this name. The one that exists may be another member's.
    pub(super) fn is_for_another_topic(&self) -> bool {
        self.assigned_topic_id.is_some_and(|id| !self.topic_id.is_zero() && id != self.topic_id)
    }

    pub(super) fn is_news(&self) -> bool {
        !self.is_announced && !self.is_revoking
    }
}

/// The follower that a leader has told this consumer to fetch from (KIP-392).
#[derive(Debug, Clone, Copy)]
pub(super) struct Follower {
    pub(super) node: i32,
    pub(super) leader_epoch: i32,
    /// When the leader is asked again, in case the follower has fallen behind.
    pub(super) until: Instant,
}

/// What became of the last offset that was added to a transaction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum TransactionOutcome {
    Open,
    Committed,
    Aborted,
    Unknown,
}

/// A partition's offset in a transaction that has not committed.
#[derive(Debug, Clone, Copy)]
pub(super) struct InTransaction {
    /// The number of the last call before the offset was added.
    pub(super) call: u64,
    pub(super) outcome: TransactionOutcome,
}

#[derive(Debug)]
pub(super) struct Cursor {
    pub(super) tenure: Tenure,
    /// Renewed by assignment and by seek. What carries another is from before that, and void.
    pub(super) token: u64,
    /// The token of the last assignment or seek. A change in the log renews the token too, but records that were taken
    /// before it are not read again.
    pub(super) chosen_token: u64,
    pub(super) source: Source,
    pub(super) items: VecDeque<Item>,
    /// Where the next record given will come from.
    pub(super) position: Option<Position>,
    /// Where a reset or a seek has put the reader, until a transaction has stored that as the group's offset.
    pub(super) unsaved_start: Option<Position>,
    /// Where reading began under this token, or where it last jumped to.
    pub(super) start: Option<Position>,
    /// A start that the default reset policy chose. It is committed until the group has some offset.
    pub(super) start_to_commit: Option<Position>,
    /// Nothing is fetched until that start is committed. Otherwise a crash could follow the first records, and the
    /// next run would start after them.
    pub(super) awaits_start_commit: bool,
    /// The application chose the source, and nothing has been fetched from there yet.
    pub(super) was_sought: bool,
    pub(super) progress: Progress,
    pub(super) finished: FinishedOffsets,
    pub(super) transaction: Option<InTransaction>,
    /// The group's offset was stored since the last round of keeping offsets alive.
    pub(super) was_committed_lately: bool,
    pub(super) pause: Option<Pause>,
    pub(super) epochs: Epochs,
    pub(super) follower: Option<Follower>,
    /// It has not been fetched under this token.
    pub(super) is_fresh: bool,
    /// The last answer only named a follower.
    pub(super) was_redirected: bool,
    /// Its stream is so slow that it filled the budget. It is fetched again once the stream has nothing left.
    pub(super) is_lagging: bool,
    /// A fetch or lookup under this token is not finished with.
    pub(super) is_busy: bool,
    pub(super) backoff: Backoff,
    /// Since when it could not be fetched, and the latest reason.
    pub(super) outage: Option<(Instant, Error)>,
    /// Where it ended for this reader, at the last fetch or lookup.
    pub(super) end: Option<i64>,
    /// When a fetch last succeeded.
    pub(super) fetched_at: Option<Instant>,
    /// Since when an open transaction has kept the end where it is.
    pub(super) blocked_since: Option<Instant>,
    /// Orders partitions by when they last had data, so that each comes first in a fetch in its turn.
    pub(super) served: u64,
}

impl Cursor {
    pub(super) fn new(token: u64, source: Source, backoff: Backoff) -> Self {
        Self {
            tenure: Tenure { first_token: token, ..Tenure::default() },
            token,
            chosen_token: token,
            source,
            items: VecDeque::new(),
            position: None,
            unsaved_start: None,
            start: None,
            start_to_commit: None,
            awaits_start_commit: false,
            was_sought: false,
            progress: Progress::default(),
            finished: FinishedOffsets::default(),
            transaction: None,
            was_committed_lately: false,
            pause: None,
            epochs: Epochs::default(),
            follower: None,
            is_fresh: true,
            was_redirected: false,
            is_lagging: false,
            is_busy: false,
            backoff,
            outage: None,
            end: None,
            fetched_at: None,
            blocked_since: None,
            served: 0,
        }
    }

    /// The error that waits behind this partition's good records.
    pub(super) fn failure(&self) -> Option<&Error> {
        match self.items.back()? {
            Item::Failed(error) => Some(error),
            _ => None,
        }
    }

    /// The position, or `None` while it is being looked up, or the reason why it will not be.
    pub(super) fn known_position(&self) -> Result<Option<i64>, Error> {
        match (self.position, self.items.front()) {
            (Some(position), _) => Ok(Some(position.offset)),
            (None, Some(Item::Skipped(skipped))) => Ok(Some(skipped.to)),
            (None, Some(Item::Failed(error))) => Err(error.clone()),
            (None, _) if self.is_active() => match &self.outage {
                Some((_, error)) if error.kind() == ErrorKind::Authorization => Err(error.clone()),
                _ => Ok(None),
            },
            (None, _) => Err(Error::new(
                ErrorKind::NoOffset,
                "the partition has no position: it has failed, or is being revoked",
            )),
        }
    }

    /// Whether all that is sent from now on will be read, even after a crash. It fails if an ACL stands in the way.
    pub(super) fn is_started(&self) -> Result<bool, Error> {
        match &self.outage {
            Some((_, error)) if self.awaits_start_commit && error.kind() == ErrorKind::Authorization => {
                Err(error.clone())
            }
            _ => Ok(self.known_position()?.is_some() && !self.awaits_start_commit),
        }
    }

    /// As [`known_position`](Self::known_position), after the rewind that the next poll will make.
    pub(super) fn next_position(&self) -> Result<Option<i64>, Error> {
        match self.progress.next_rewind(Caller::current()) {
            Some(position) => Ok(Some(position.offset)),
            None => self.known_position(),
        }
    }

    /// Whether its source should be looked up or fetched from. A pause that was asked for stops only fetching.
    pub(super) fn is_active(&self) -> bool {
        let is_wanted = !self.tenure.is_revoking || self.awaits_start();
        is_wanted && self.pause != Some(Pause::Failed) && self.failure().is_none()
    }

    /// Whether it is being revoked, and its start must be found first.
    pub(super) fn awaits_start(&self) -> bool {
        self.tenure.awaits_start_until.is_some() && matches!(self.source, Source::Committed | Source::Reset(None))
    }

    /// Has the partition wait for a backoff, and remembers why for the warning that it makes no progress.
    pub(super) fn note_outage(&mut self, partition: &TopicPartition, error: &Error, now: Instant) {
        self.backoff.fail(now);
        let since = self.outage.take().map_or(now, |(since, _)| since);
        self.outage = Some((since, error.clone()));
        tracing::debug!(%partition, %error, "a partition will be tried again");
    }

    pub(super) fn wants_records(&self) -> bool {
        self.pause.is_none() && !self.is_lagging && !self.awaits_start_commit
    }

    pub(super) fn buffered_bytes(&self) -> usize {
        self.items.iter().map(|item| if let Item::Records(records) = item { records.bytes } else { 0 }).sum()
    }

    /// Drops the latest records, which can be fetched again, until at most `keep_bytes` are left. Any failure after
    /// them goes too. Gives the bytes freed.
    pub(super) fn evict(&mut self, keep_bytes: usize) -> usize {
        let (before, mut freed) = (self.buffered_bytes(), 0);
        while before - freed > keep_bytes
            && let Some(Item::Records(_) | Item::Failed(_)) = self.items.back()
        {
            if let Some(Item::Records(records)) = self.items.pop_back() {
                self.source = Source::Offset(records.from_offset);
                freed += records.bytes;
            }
        }
        freed
    }
}
