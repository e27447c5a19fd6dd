//! Reading, setting and deleting the offsets that a group has committed.

use std::collections::BTreeMap;

use ottla_protocol::{
    TopicPartition,
    messages::{
        offset_commit::{OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic},
        offset_delete::{OffsetDeleteRequest, OffsetDeleteRequestPartition, OffsetDeleteRequestTopic},
        offset_fetch::OffsetFetchRequest,
    },
};

use super::{
    Admin, Outcomes, described, non_negative,
    operation::{Answers, Operation, by_topic, check_code, keyed},
};
use crate::{Error, ErrorKind, Result, net::CallOptions};

/// The last version of OffsetFetch that is about one group.
const ONE_GROUP_UP_TO: i16 = 7;
/// The last version of OffsetCommit that names topics.
const TOPIC_NAMES_UP_TO: i16 = 9;

described! {
    /// How far a group has got in a partition.
    pub struct CommittedOffset {
        /// The offset of the next record to read.
        offset: i64,
        /// The leader epoch of the last record that was read.
        leader_epoch: Option<i32>,
        /// The text that was committed along with the offset.
        metadata: String => &str = String::as_str,
    }
}

impl Admin {
    /// Every offset that a group has committed. A group that does not exist has none.
    pub async fn group_offsets(&self, group: &str) -> Result<BTreeMap<TopicPartition, CommittedOffset>> {
        let operation = self.read_operation(format!("list the offsets of group {group:?}"));
        operation.retry(|| operation.group_offsets(group)).await
    }

    /// Commits exactly these offsets for a group, which must have no members and need not exist.
    ///
    /// [`reset_group_offsets`](Self::reset_group_offsets) can find the offsets, and keeps them within each partition.
    pub async fn set_group_offsets(
        &self,
        group: &str,
        offsets: impl IntoIterator<Item = (impl Into<TopicPartition>, i64)>,
    ) -> Outcomes<TopicPartition> {
        let operation = self.write_operation(format!("set the offset of group {group:?} in"));
        operation.retry_each(keyed(offsets), |offsets| operation.commit(group, offsets)).await
    }

    /// Deletes a group's offsets in these partitions. No member may subscribe to their topics.
    pub async fn delete_group_offsets(
        &self,
        group: &str,
        partitions: impl IntoIterator<Item = impl Into<TopicPartition>>,
    ) -> Outcomes<TopicPartition> {
        let operation = &self.write_operation(format!("delete the offset of group {group:?} in"));
        let attempt = |partitions: BTreeMap<TopicPartition, ()>| async move {
            let topics = by_topic(
                &partitions,
                |partition_index, ()| OffsetDeleteRequestPartition { partition_index },
                |name, partitions| OffsetDeleteRequestTopic { name, partitions },
            );
            let request = OffsetDeleteRequest { group_id: group.to_owned(), topics };
            let response = operation.send(&operation.coordinator(group).await?, &request).await?;
            check_code(response.error_code, None)?;
            let mut answers = Answers::new();
            for topic in response.topics {
                answers.extend(topic.partitions.into_iter().map(|answer| {
                    (
                        TopicPartition::new(topic.name.as_str(), answer.partition_index),
                        check_code(answer.error_code, None),
                    )
                }));
            }
            Ok(answers)
        };
        operation.retry_each(keyed(partitions.into_iter().map(|partition| (partition, ()))), attempt).await
    }
}

impl Operation {
    /// Makes one attempt to read a group's offsets.
    pub(super) async fn group_offsets(&self, group: &str) -> Result<BTreeMap<TopicPartition, CommittedOffset>> {
        let request = OffsetFetchRequest { group_id: group.to_owned(), topics: None, ..Default::default() };
        let coordinator = self.coordinator(group).await?;
        let response = self.send_with(&coordinator, &request, CallOptions::up_to(ONE_GROUP_UP_TO)).await?;
        check_code(response.error_code, None)?;
        let mut offsets = BTreeMap::new();
        for topic in response.topics {
            for answer in topic.partitions {
                check_code(answer.error_code, None)?;
                let Some(offset) = non_negative(answer.committed_offset) else { continue };
                let leader_epoch = non_negative(answer.committed_leader_epoch);
                let metadata = answer.metadata;
                let committed = CommittedOffset { offset, leader_epoch, metadata: metadata.unwrap_or_default() };
                offsets.insert(TopicPartition::new(topic.name.as_str(), answer.partition_index), committed);
            }
        }
        Ok(offsets)
    }

    /// Makes one attempt to commit from outside the group.
    pub(super) async fn commit(
        &self,
        group: &str,
        mut offsets: BTreeMap<TopicPartition, i64>,
    ) -> Result<Answers<TopicPartition, ()>> {
        let mut answers = take_negative(&mut offsets);
        let topics = by_topic(
            &offsets,
            |partition_index, &committed_offset| OffsetCommitRequestPartition {
                partition_index,
                committed_offset,
                committed_metadata: Some(String::new()),
                ..Default::default()
            },
            |name, partitions| OffsetCommitRequestTopic { name, partitions, ..Default::default() },
        );
        let request = OffsetCommitRequest { group_id: group.to_owned(), topics, ..Default::default() };
        let coordinator = self.coordinator(group).await?;
        for topic in self.send_with(&coordinator, &request, CallOptions::up_to(TOPIC_NAMES_UP_TO)).await?.topics {
            answers.extend(topic.partitions.into_iter().map(|answer| {
                (TopicPartition::new(topic.name.as_str(), answer.partition_index), check_code(answer.error_code, None))
            }));
        }
        Ok(answers)
    }
}

/// Refuses negative offsets. Kafka gives -1 meanings, such as "every record", that `offset - 1` must not take on.
pub(super) fn take_negative<V>(offsets: &mut BTreeMap<TopicPartition, i64>) -> Answers<TopicPartition, V> {
    let mut refused = Answers::new();
    offsets.retain(|partition, offset| {
        if *offset < 0 {
            refused.push((partition.clone(), Err(Error::new(ErrorKind::InvalidInput, "the offset is negative"))));
        }
        *offset >= 0
    });
    refused
}
