//! How far a share group has got in one partition, as its leader and its coordinator pass it between them.

use std::{collections::VecDeque, ops::Range, sync::Arc};

use ottla_protocol::{TopicPartition, Uuid, messages};
use parking_lot::Mutex;

/// In place of a start offset, until a leader has applied `share.auto.offset.reset`.
pub(crate) const NO_START: i64 = -1;
/// How many runs of finished records a broker remembers.
const REMEMBERED_RUNS: usize = 100_000;

/// What has become of a record in a share group.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeliveryState {
    /// It waits to be delivered, for the first time or again.
    Available = 0,
    /// A member holds its lock.
    Acquired = 1,
    /// A member has accepted it.
    Acknowledged = 2,
    /// It is on its way to the group's dead-letter topic.
    Archiving = 3,
    /// It was rejected, has run out of deliveries, or belongs to an aborted transaction that the group does not read.
    Archived = 4,
    /// It lies before the group's start offset, and the broker does not know more: the group began or was moved after
    /// it, or it was finished in an earlier process or more than 100,000 acknowledgements ago.
    Passed = 5,
}

impl DeliveryState {
    /// Whether the record will never be delivered again, and needs no more work.
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Acknowledged | Self::Archived | Self::Passed)
    }
}

messages! {
    /// Locks are not stored. After a leader's failure, an acquired record is as it was before it was acquired.
    pub(crate) struct ShareState {
        start_offset: i64 = NO_START,
        /// Ascending. An offset from the start on that is in none has never been delivered.
        runs: Vec<StoredRun>,
    }

    pub(crate) struct StoredRun {
        first_offset: i64,
        last_offset: i64,
        delivery_state: i8,
        delivery_count: i16,
    }
}

/// Consecutive offsets that have fared alike.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct DeliveryRun {
    pub(crate) offsets: Range<i64>,
    pub(crate) state: DeliveryState,
    pub(crate) delivery_count: i16,
}

impl ShareState {
    pub(crate) fn starting_at(start_offset: i64) -> Self {
        Self { start_offset, runs: Vec::new() }
    }

    pub(crate) fn runs(&self) -> impl Iterator<Item = DeliveryRun> {
        use DeliveryState::{Acknowledged, Archived, Archiving, Available};
        self.runs.iter().map(|run| DeliveryRun {
            offsets: run.first_offset..run.last_offset.saturating_add(1),
            state: [Acknowledged, Archiving, Archived]
                .into_iter()
                .find(|state| *state as i8 == run.delivery_state)
                .unwrap_or(Available),
            delivery_count: run.delivery_count,
        })
    }

    /// How many offsets from the start on are finished.
    pub(crate) fn finished_count(&self) -> i64 {
        self.runs().filter(|run| run.state.is_finished()).map(|run| run.offsets.end - run.offsets.start).sum()
    }
}

impl From<DeliveryRun> for StoredRun {
    fn from(DeliveryRun { offsets, state, delivery_count }: DeliveryRun) -> Self {
        Self { first_offset: offsets.start, last_offset: offsets.end - 1, delivery_state: state as i8, delivery_count }
    }
}

/// One group's use of one partition.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SharePartitionKey {
    pub(crate) group: Arc<str>,
    pub(crate) partition: TopicPartition,
    pub(crate) topic_id: Uuid,
}

/// What a leader writes under. Each load makes a new claim, and so does a reset of the offset, which voids the last.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Claim {
    pub(crate) id: i64,
    /// It rises with each write, so that one which its sender gave up on cannot undo a later one.
    pub(crate) sequence: i64,
}

impl Claim {
    /// Comes before each write.
    pub(crate) fn advance(&mut self) {
        self.sequence += 1;
    }
}

/// The latest runs that start offsets have moved over. A group forgets those, and a test may still ask about them.
#[derive(Debug, Default)]
pub(crate) struct FinishedRuns(Mutex<VecDeque<(Arc<SharePartitionKey>, DeliveryRun)>>);

impl FinishedRuns {
    pub(crate) fn remember(&self, key: &Arc<SharePartitionKey>, runs: Vec<DeliveryRun>) {
        let mut remembered = self.0.lock();
        remembered.extend(runs.into_iter().map(|run| (key.clone(), run)));
        let excess = remembered.len().saturating_sub(REMEMBERED_RUNS);
        remembered.drain(..excess);
    }

    /// Oldest first. After a reset of the group's offset, a later run may cover an earlier one.
    pub(crate) fn of(&self, key: &SharePartitionKey) -> Vec<DeliveryRun> {
        self.0.lock().iter().filter(|(other, _)| **other == *key).map(|(_, run)| run.clone()).collect()
    }
}
