//! How far a share group has got in each of its partitions. Leaders decide that, and this keeps it for them.
//!
//! Only the leader that has loaded a partition last may write it. So an old leader cannot confirm an acknowledgement
//! that its successor knows nothing of, and no leader can undo an operator's reset.

use std::collections::BTreeMap;

use ottla_protocol::{ErrorCode, Uuid};

use super::records::{Progress, ShareGroupRecord};
use crate::{
    metadata::TopicImage,
    share_state::{Claim, NO_START, SharePartitionKey, ShareState},
};

/// By topic and partition.
#[derive(Debug, Default)]
pub(crate) struct GroupProgress(BTreeMap<String, BTreeMap<i32, Progress>>);

impl GroupProgress {
    pub(super) fn replay(&mut self, topic: String, partition: i32, value: Option<Progress>) {
        let partitions = self.0.entry(topic.clone()).or_default();
        match value {
            Some(value) => partitions.insert(partition, value),
            None => partitions.remove(&partition),
        };
        if partitions.is_empty() {
            self.0.remove(&topic);
        }
    }

    pub(crate) fn has_topic(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub(crate) fn topics(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// The partitions of `topic` that the group knows. Those of an earlier topic of the same name do not count.
    pub(crate) fn partitions_of(&self, topic: &TopicImage) -> impl Iterator<Item = (i32, &Progress)> {
        let partitions = self.0.get(&topic.name).into_iter().flatten();
        partitions.filter(|(_, progress)| progress.topic_id == topic.id).map(|(index, progress)| (*index, progress))
    }

    /// The records that add the partitions of `topic` that the group does not know.
    pub(super) fn additions(&self, topic: &TopicImage) -> Vec<ShareGroupRecord> {
        let known: BTreeMap<_, _> = self.partitions_of(topic).collect();
        // All that is in a partition which was added to a known topic is newer than the group.
        let start_offset = if known.is_empty() { NO_START } else { 0 };
        let unknown = (0..topic.partitions.len() as i32).filter(|index| !known.contains_key(index));
        unknown.map(|index| self.reset(topic, index, start_offset)).collect()
    }

    /// The record that makes a partition start afresh, and voids its leader's claim.
    pub(in crate::groups) fn reset(&self, topic: &TopicImage, partition: i32, start_offset: i64) -> ShareGroupRecord {
        let earlier = self.0.get(&topic.name).and_then(|partitions| partitions.get(&partition));
        let leader_epoch = earlier.filter(|it| it.topic_id == topic.id).map_or(0, |it| it.leader_epoch);
        let state = ShareState::starting_at(start_offset);
        let value = Progress { topic_id: topic.id, leader_epoch, state, ..Progress::default() };
        ShareGroupRecord::Progress { topic: topic.name.clone(), partition, value: Some(value) }
    }

    /// The records that delete the partitions that are `doomed`, by their topic's name and id.
    pub(in crate::groups) fn tombstones(
        &self,
        doomed: impl Fn(&str, Uuid) -> bool,
    ) -> impl Iterator<Item = ShareGroupRecord> {
        let all = self.0.iter().flat_map(|(topic, partitions)| partitions.iter().map(move |it| (topic, it)));
        all.filter(move |(topic, (_, progress))| doomed(topic, progress.topic_id))
            .map(|(topic, (&partition, _))| ShareGroupRecord::Progress { topic: topic.clone(), partition, value: None })
    }

    fn get(&self, key: &SharePartitionKey) -> Result<&Progress, ErrorCode> {
        let found = self.0.get(key.partition.topic()).and_then(|all| all.get(&key.partition.partition()));
        found.filter(|progress| progress.topic_id == key.topic_id).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
    }

    /// Returns the record that gives a partition to a leader, and the state that the leader begins with.
    pub(in crate::groups) fn claim(
        &self,
        key: &SharePartitionKey,
        leader_epoch: i32,
        claim: Claim,
    ) -> Result<(ShareGroupRecord, ShareState), ErrorCode> {
        let stored = self.get(key)?;
        if leader_epoch < stored.leader_epoch {
            return Err(ErrorCode::FENCED_LEADER_EPOCH);
        }
        Ok((record(key, leader_epoch, claim, stored.state.clone()), stored.state.clone()))
    }

    /// Returns the record that stores a leader's `state`.
    pub(in crate::groups) fn update(
        &self,
        key: &SharePartitionKey,
        claim: Claim,
        state: ShareState,
    ) -> Result<ShareGroupRecord, ErrorCode> {
        match self.get(key) {
            Ok(stored) if stored.claim_id == claim.id && stored.claim_sequence < claim.sequence => {
                Ok(record(key, stored.leader_epoch, claim, state))
            }
            _ => Err(ErrorCode::FENCED_STATE_EPOCH),
        }
    }
}

fn record(key: &SharePartitionKey, leader_epoch: i32, claim: Claim, state: ShareState) -> ShareGroupRecord {
    ShareGroupRecord::Progress {
        topic: key.partition.topic().to_owned(),
        partition: key.partition.partition(),
        value: Some(Progress {
            topic_id: key.topic_id,
            leader_epoch,
            claim_id: claim.id,
            claim_sequence: claim.sequence,
            state,
        }),
    }
}
