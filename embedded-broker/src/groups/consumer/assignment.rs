//! What one member of a consumer group holds, and the steps by which it comes to hold its target.

use std::collections::{BTreeMap, BTreeSet};

use ottla_protocol::{Uuid, messages::consumer_group_heartbeat::JOIN_EPOCH};

use super::records::{CurrentValue, StoredPartitions};

/// A topic's id, and an index.
pub(super) type TopicIdPartition = (Uuid, i32);
pub(super) type PartitionSet = BTreeSet<TopicIdPartition>;
/// Each partition with the epoch in which its member got it (KIP-1251).
pub(super) type PartitionEpochs = BTreeMap<TopicIdPartition, i32>;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum MemberState {
    #[default]
    Stable = 0,
    /// It must give up partitions before it gets the next epoch.
    Revoking = 1,
    /// Others must give up partitions before it has its whole target.
    Waiting = 2,
}

/// What a member holds.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct CurrentAssignment {
    pub(super) epoch: i32,
    pub(super) previous_epoch: i32,
    pub(super) state: MemberState,
    pub(super) assigned: PartitionEpochs,
    pub(super) revoking: PartitionEpochs,
}

/// The partitions of each topic.
pub(super) fn by_topic<'a>(partitions: impl IntoIterator<Item = &'a TopicIdPartition>) -> BTreeMap<Uuid, Vec<i32>> {
    let mut topics: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (topic_id, index) in partitions {
        topics.entry(*topic_id).or_default().push(*index);
    }
    topics
}

pub(super) fn to_stored<'a>(partitions: impl IntoIterator<Item = &'a TopicIdPartition>) -> Vec<StoredPartitions> {
    let topics = by_topic(partitions).into_iter();
    topics.map(|(topic_id, partitions)| StoredPartitions { topic_id, partitions, assignment_epochs: None }).collect()
}

pub(super) fn from_stored(topics: Vec<StoredPartitions>, default_epoch: i32) -> PartitionEpochs {
    let partitions = topics.into_iter().flat_map(|StoredPartitions { topic_id, partitions, assignment_epochs }| {
        let epochs = assignment_epochs.into_iter().flatten().chain(std::iter::repeat(default_epoch));
        partitions.into_iter().map(move |index| (topic_id, index)).zip(epochs)
    });
    partitions.collect()
}

impl CurrentAssignment {
    pub(super) fn from_stored(value: CurrentValue) -> Self {
        let default_epoch = value.member_epoch.max(0);
        Self {
            epoch: value.member_epoch,
            previous_epoch: value.previous_member_epoch,
            state: [MemberState::Stable, MemberState::Revoking]
                .get(value.state as usize)
                .copied()
                .unwrap_or(MemberState::Waiting),
            assigned: from_stored(value.assigned_partitions, default_epoch),
            revoking: from_stored(value.partitions_pending_revocation, default_epoch),
        }
    }

    pub(super) fn to_stored(&self) -> CurrentValue {
        let with_epochs = |epochs: &PartitionEpochs| {
            let mut topics = to_stored(epochs.keys());
            for StoredPartitions { topic_id, partitions, assignment_epochs } in &mut topics {
                *assignment_epochs = Some(partitions.iter().map(|index| epochs[&(*topic_id, *index)]).collect());
            }
            topics
        };
        CurrentValue {
            member_epoch: self.epoch,
            previous_member_epoch: self.previous_epoch,
            state: self.state as i8,
            assigned_partitions: with_epochs(&self.assigned),
            partitions_pending_revocation: with_epochs(&self.revoking),
        }
    }

    /// A static member that left for a while starts again from the epoch of one that joins.
    pub(super) fn rejoin(&mut self) {
        self.epoch = JOIN_EPOCH;
        self.previous_epoch = JOIN_EPOCH;
    }

    pub(super) fn held(&self) -> impl Iterator<Item = &TopicIdPartition> {
        self.assigned.keys().chain(self.revoking.keys())
    }

    /// The epoch in which the member got a partition that it still holds.
    pub(super) fn held_since(&self, partition: &TopicIdPartition) -> Option<i32> {
        self.assigned.get(partition).or_else(|| self.revoking.get(partition)).copied()
    }

    /// The next step toward `target`. `owned` is what the member reports, if it does, and `taken` gives what others
    /// hold.
    pub(super) fn reconciled(
        &self,
        target_epoch: i32,
        target: &PartitionSet,
        owned: Option<&PartitionSet>,
        taken: impl FnOnce() -> PartitionSet,
    ) -> Self {
        let may_hold = |partitions: &PartitionEpochs| {
            !partitions.is_empty()
                && owned.is_none_or(|owned| partitions.keys().any(|partition| owned.contains(partition)))
        };
        if (self.state == MemberState::Stable && self.epoch == target_epoch) || may_hold(&self.revoking) {
            return self.clone();
        }
        let (mut assigned, revoking): (PartitionEpochs, _) =
            self.assigned.iter().partition(|(partition, _)| target.contains(partition));
        if may_hold(&revoking) {
            return Self {
                epoch: self.epoch,
                previous_epoch: self.epoch,
                state: MemberState::Revoking,
                assigned,
                revoking,
            };
        }
        if assigned.len() < target.len() {
            for partition in target.difference(&taken()) {
                assigned.entry(*partition).or_insert(target_epoch);
            }
        }
        let state = if assigned.len() < target.len() { MemberState::Waiting } else { MemberState::Stable };
        let next = Self { epoch: target_epoch, state, assigned, revoking: PartitionEpochs::new(), ..*self };
        if next == *self { next } else { Self { previous_epoch: self.epoch, ..next } }
    }
}
