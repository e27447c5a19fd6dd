//! What one transaction has touched, and what it still has to tell its coordinators.

use std::collections::{BTreeSet, VecDeque};

use ottla_protocol::{TopicPartition, messages::txn_offset_commit::TxnOffsetCommitRequestTopic};

use crate::consumer::{Origin, TransactionOutcome};

/// A group's offsets, with the membership that vouches for them (KIP-447).
#[derive(Debug, Clone)]
pub(crate) struct GroupOffsets {
    pub(crate) group: String,
    pub(crate) member_id: String,
    pub(crate) instance_id: Option<String>,
    pub(crate) generation: i32,
    pub(crate) topics: Vec<TxnOffsetCommitRequestTopic>,
    pub(crate) origin: Origin,
}

#[derive(Debug, Default)]
pub(super) struct TransactionScope {
    /// Under the first version of the protocol, a partition or group must be added before it is written to.
    pub(super) added_partitions: BTreeSet<TopicPartition>,
    pub(super) wanted_partitions: BTreeSet<TopicPartition>,
    pub(super) added_groups: BTreeSet<String>,
    /// Not yet stored.
    pub(super) offsets: VecDeque<GroupOffsets>,
    /// The consumers that must hear how the transaction ends.
    pub(super) origins: Vec<Origin>,
    /// Some request may have opened the transaction at the coordinator.
    pub(super) has_begun: bool,
    /// Some attempt to commit ended without a definite refusal.
    pub(super) may_be_committed: bool,
}

impl TransactionScope {
    /// Tells the consumers whose offsets are in the transaction how it ends, unless they have been told.
    pub(super) fn tell_consumers(&mut self, outcome: TransactionOutcome) {
        for origin in self.origins.drain(..) {
            origin.on_ended(outcome);
        }
    }
}
