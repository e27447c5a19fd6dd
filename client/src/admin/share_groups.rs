//! Reading, setting and deleting how far a share group has got. [`Admin::list_groups`], [`Admin::describe_group`] and
//! [`Admin::delete_group`] serve share groups as they do any other.

use std::collections::BTreeMap;

use ottla_protocol::{
    TopicPartition,
    messages::{
        alter_share_group_offsets::{
            AlterShareGroupOffsetsRequest, AlterShareGroupOffsetsRequestPartition, AlterShareGroupOffsetsRequestTopic,
        },
        delete_share_group_offsets::{DeleteShareGroupOffsetsRequest, DeleteShareGroupOffsetsRequestTopic},
        describe_share_group_offsets::{DescribeShareGroupOffsetsRequest, DescribeShareGroupOffsetsRequestGroup},
    },
};

use super::{
    Admin, Outcomes, described,
    group_offsets::take_negative,
    named, non_negative,
    operation::{Answers, by_topic, check_code, keyed},
    outcomes::left_out,
};
use crate::{Error, Result};

described! {
    /// How far a share group has got in a partition.
    pub struct ShareOffset {
        /// The first offset that is not finished. There is none until the group has read the partition.
        start_offset: Option<i64>,
        /// The leader epoch in which that was stored.
        leader_epoch: Option<i32>,
        /// How many offsets are not finished, if the broker can tell (KIP-1226).
        lag: Option<i64>,
    }
}

impl Admin {
    /// Where a share group stands in each partition that it has subscribed to. A group that does not exist has none.
    pub async fn share_group_offsets(&self, group: &str) -> Result<BTreeMap<TopicPartition, ShareOffset>> {
        let operation = &self.read_operation(format!("list the offsets of share group {group:?}"));
        let attempt = || async move {
            let groups = vec![DescribeShareGroupOffsetsRequestGroup { group_id: group.to_owned(), topics: None }];
            let coordinator = operation.coordinator(group).await?;
            let mut response = operation.send(&coordinator, &DescribeShareGroupOffsetsRequest { groups }).await?;
            let described = response.groups.pop().ok_or_else(left_out)?;
            check_code(described.error_code, described.error_message.as_deref())?;
            let mut offsets = BTreeMap::new();
            for topic in described.topics {
                for answer in topic.partitions {
                    check_code(answer.error_code, answer.error_message.as_deref())?;
                    let offset = ShareOffset {
                        start_offset: non_negative(answer.start_offset),
                        leader_epoch: non_negative(answer.leader_epoch),
                        lag: non_negative(answer.lag),
                    };
                    offsets.insert(TopicPartition::new(topic.topic_name.as_str(), answer.partition_index), offset);
                }
            }
            Ok(offsets)
        };
        operation.retry(attempt).await
    }

    /// Has a share group start afresh at exactly these offsets. It must have no members, and need not exist.
    ///
    /// [`plan_offset_reset`](Self::plan_offset_reset) can find either end of a partition, or an offset by time.
    pub async fn set_share_group_offsets(
        &self,
        group: &str,
        offsets: impl IntoIterator<Item = (impl Into<TopicPartition>, i64)>,
    ) -> Outcomes<TopicPartition> {
        let operation = &self.write_operation(format!("set the offset of share group {group:?} in"));
        let attempt = |mut offsets: BTreeMap<TopicPartition, i64>| async move {
            let mut answers = take_negative(&mut offsets);
            let topics = by_topic(
                &offsets,
                |partition_index, &start_offset| AlterShareGroupOffsetsRequestPartition {
                    partition_index,
                    start_offset,
                },
                |topic_name, partitions| AlterShareGroupOffsetsRequestTopic { topic_name, partitions },
            );
            let request = AlterShareGroupOffsetsRequest { group_id: group.to_owned(), topics };
            let response = operation.send(&operation.coordinator(group).await?, &request).await?;
            check_code(response.error_code, response.error_message.as_deref())?;
            for topic in response.responses {
                for answer in topic.partitions {
                    let partition = TopicPartition::new(topic.topic_name.as_str(), answer.partition_index);
                    answers.push((partition, check_code(answer.error_code, answer.error_message.as_deref())));
                }
            }
            Ok(answers)
        };
        operation.retry_each(keyed(offsets), attempt).await
    }

    /// Makes a share group forget these topics, so that it starts there as a new group would. It must have no members.
    pub async fn delete_share_group_offsets(
        &self,
        group: &str,
        topics: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Outcomes<String> {
        let operation = &self.write_operation(format!("delete the offsets of share group {group:?} in"));
        let attempt = |topics: BTreeMap<String, ()>| async move {
            let topics = topics.into_keys().map(|topic_name| DeleteShareGroupOffsetsRequestTopic { topic_name });
            let request = DeleteShareGroupOffsetsRequest { group_id: group.to_owned(), topics: topics.collect() };
            let response = operation.send(&operation.coordinator(group).await?, &request).await?;
            check_code(response.error_code, response.error_message.as_deref())?;
            let answers = response.responses.into_iter().map(|answer| {
                // Kafka has one code for a topic that does not exist and for one that the group has not read.
                let failure = Error::refused("it", answer.error_code, answer.error_message.as_deref());
                (answer.topic_name, if answer.error_code.is_ok() { Ok(()) } else { Err(failure) })
            });
            Ok(Answers::from_iter(answers))
        };
        operation.retry_each(named(topics), attempt).await
    }
}
