//! DescribeShareGroupOffsets, AlterShareGroupOffsets and DeleteShareGroupOffsets, which the group's coordinator serves.

use std::collections::{BTreeMap, BTreeSet};

use ottla_protocol::{
    ErrorCode, TopicPartition, Uuid,
    messages::{
        alter_share_group_offsets::{
            AlterShareGroupOffsetsRequest, AlterShareGroupOffsetsRequestTopic, AlterShareGroupOffsetsResponse,
            AlterShareGroupOffsetsResponsePartition, AlterShareGroupOffsetsResponseTopic,
        },
        delete_share_group_offsets::{
            DeleteShareGroupOffsetsRequest, DeleteShareGroupOffsetsResponse, DeleteShareGroupOffsetsResponseTopic,
        },
        describe_share_group_offsets::{
            DescribeShareGroupOffsetsRequest, DescribeShareGroupOffsetsRequestGroup as WantedGroup,
            DescribeShareGroupOffsetsRequestTopic as WantedTopic, DescribeShareGroupOffsetsResponse,
            DescribeShareGroupOffsetsResponseGroup as DescribedGroup,
            DescribeShareGroupOffsetsResponsePartition as DescribedPartition,
            DescribeShareGroupOffsetsResponseTopic as DescribedTopic,
        },
    },
};

use super::{Call, Serve, keep_distinct};
use crate::{
    error::Refusal,
    groups::GroupProgress,
    metadata::{MetadataImage, PartitionId},
    share_state::NO_START,
};

impl Serve for DescribeShareGroupOffsetsRequest {
    async fn serve(mut self, call: &mut Call<'_>) -> DescribeShareGroupOffsetsResponse {
        keep_distinct(&mut self.groups, |group| group.group_id.clone());
        let mut response = DescribeShareGroupOffsetsResponse::default();
        for wanted in self.groups {
            let group_id = wanted.group_id.clone();
            let mut topics = describe(call, wanted).await;
            let found = topics.as_mut().map(std::mem::take).unwrap_or_default();
            let (error_code, error_message) = Refusal::fields(topics);
            response.groups.push(DescribedGroup { group_id, topics: found, error_code, error_message });
        }
        response
    }

    fn refuse(self, _: &Call<'_>, error_code: ErrorCode) -> DescribeShareGroupOffsetsResponse {
        let groups = self.groups.into_iter().map(|it| DescribedGroup {
            group_id: it.group_id,
            error_code,
            ..Default::default()
        });
        DescribeShareGroupOffsetsResponse { groups: groups.collect(), ..Default::default() }
    }
}

async fn describe(call: &Call<'_>, wanted: WantedGroup) -> Result<Vec<DescribedTopic>, Refusal> {
    call.node.check_share_groups_enabled()?;
    let shard = call.node.member_shard(&wanted.group_id)?;
    let listed = shard.ask_replicated(move |shard, context| {
        let none = GroupProgress::default();
        let progress = shard.share_group(&wanted.group_id).map_or(&none, |group| group.progress());
        list(progress, wanted.topics, context.image)
    });
    let mut topics = listed.await?;
    // The ends are read after the offsets. The other way round, a busy group would seem to be past the end.
    for DescribedTopic { topic_name, topic_id, partitions } in &mut topics {
        for partition in partitions.iter_mut().filter(|partition| partition.start_offset != NO_START) {
            let id = PartitionId { topic_id: *topic_id, index: partition.partition_index };
            let end = async {
                let leader = call.node.image().leader_of(topic_name, id.index)?;
                call.node.interconnect.call_node(leader, |node| node.high_watermark(id)).await
            };
            partition.lag = end.await.map_or(-1, |end| (end + partition.lag).max(0));
        }
    }
    Ok(topics)
}

/// Each partition's `lag` is as if its log ended at 0, for the caller to add the end to.
fn list(progress: &GroupProgress, wanted: Option<Vec<WantedTopic>>, image: &MetadataImage) -> Vec<DescribedTopic> {
    let everything = || {
        let topics = progress.topics().filter_map(|name| image.topic(name)).map(|topic| WantedTopic {
            topic_name: topic.name.clone(),
            partitions: progress.partitions_of(topic).map(|(index, _)| index).collect(),
        });
        topics.collect()
    };
    let topics = wanted.unwrap_or_else(everything).into_iter().map(|WantedTopic { topic_name, partitions }| {
        let topic = image.topic(&topic_name);
        let known: BTreeMap<_, _> = topic.into_iter().flat_map(|topic| progress.partitions_of(topic)).collect();
        let partitions = partitions.into_iter().map(|partition_index| {
            let unknown = DescribedPartition { partition_index, start_offset: NO_START, ..Default::default() };
            let Some(known) = known.get(&partition_index).filter(|it| it.state.start_offset != NO_START) else {
                return unknown;
            };
            let start_offset = known.state.start_offset;
            let lag = -start_offset.saturating_add(known.state.finished_count());
            DescribedPartition { start_offset, leader_epoch: known.leader_epoch, lag, ..unknown }
        });
        let partitions = partitions.collect();
        DescribedTopic { topic_id: topic.map(|topic| topic.id).unwrap_or_default(), topic_name, partitions }
    });
    topics.collect()
}

impl Serve for AlterShareGroupOffsetsRequest {
    async fn serve(self, call: &mut Call<'_>) -> AlterShareGroupOffsetsResponse {
        let mut starts = Vec::new();
        for topic in &self.topics {
            let name = super::shared_name(&topic.topic_name);
            let partitions = topic.partitions.iter();
            starts.extend(
                partitions
                    .map(|it| (TopicPartition::new(name.clone(), it.partition_index), it.start_offset.max(NO_START))),
            );
        }
        let id = self.group_id;
        let image = call.node.image();
        let reset = async {
            call.node.check_share_groups_enabled()?;
            let shard = call.node.member_shard(&id)?;
            shard.submit(move |shard, context, reply| shard.reset_share_offsets(context, &id, starts, reply)).await?
        };
        let (error_code, error_message) = Refusal::fields(reset.await);
        let topics = self.topics.into_iter().filter(|_| error_code.is_ok()).map(|topic| {
            let found = image.find(&topic.topic_name, None);
            let topic_id = found.map(|topic| topic.id).unwrap_or_default();
            altered(topic, topic_id, |index| found.and_then(|topic| topic.partition(index)).err().unwrap_or_default())
        });
        AlterShareGroupOffsetsResponse { error_code, error_message, responses: topics.collect(), ..Default::default() }
    }

    fn refuse(self, _: &Call<'_>, error_code: ErrorCode) -> AlterShareGroupOffsetsResponse {
        if error_code != ErrorCode::TOPIC_AUTHORIZATION_FAILED {
            return AlterShareGroupOffsetsResponse { error_code, ..Default::default() };
        }
        let responses = self.topics.into_iter().map(|topic| altered(topic, Uuid::ZERO, |_| error_code));
        AlterShareGroupOffsetsResponse { responses: responses.collect(), ..Default::default() }
    }

    fn topics(&self) -> impl Iterator<Item = (&str, Uuid)> {
        self.topics.iter().map(|topic| (topic.topic_name.as_str(), Uuid::ZERO))
    }
}

fn altered(
    topic: AlterShareGroupOffsetsRequestTopic,
    topic_id: Uuid,
    code_of: impl Fn(i32) -> ErrorCode,
) -> AlterShareGroupOffsetsResponseTopic {
    let partitions = topic.partitions.iter().map(|it| AlterShareGroupOffsetsResponsePartition {
        partition_index: it.partition_index,
        error_code: code_of(it.partition_index),
        error_message: None,
    });
    AlterShareGroupOffsetsResponseTopic { partitions: partitions.collect(), topic_name: topic.topic_name, topic_id }
}

impl Serve for DeleteShareGroupOffsetsRequest {
    async fn serve(self, call: &mut Call<'_>) -> DeleteShareGroupOffsetsResponse {
        let names = BTreeSet::from_iter(self.topics.into_iter().map(|topic| topic.topic_name));
        let (id, doomed) = (self.group_id, names.clone());
        let deleted = async {
            call.node.check_share_groups_enabled()?;
            let shard = call.node.member_shard(&id)?;
            shard.submit(move |shard, context, reply| shard.delete_share_offsets(context, &id, doomed, reply)).await?
        };
        let deleted = match deleted.await {
            Ok(deleted) => deleted,
            Err(Refusal { code: error_code, message: error_message }) => {
                return DeleteShareGroupOffsetsResponse { error_code, error_message, ..Default::default() };
            }
        };
        let image = call.node.image();
        let responses = names.into_iter().map(|topic_name| {
            let outcome = match image.topic(&topic_name) {
                Some(topic) if deleted.contains(&topic_name) => Ok(topic.id),
                _ => Err(Refusal::new(
                    ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
                    "There is no offset information to delete.",
                )),
            };
            let topic_id = outcome.as_ref().copied().unwrap_or_default();
            let (error_code, error_message) = Refusal::fields(outcome);
            DeleteShareGroupOffsetsResponseTopic { topic_name, topic_id, error_code, error_message }
        });
        DeleteShareGroupOffsetsResponse { responses: responses.collect(), ..Default::default() }
    }

    fn refuse(self, _: &Call<'_>, error_code: ErrorCode) -> DeleteShareGroupOffsetsResponse {
        if error_code != ErrorCode::TOPIC_AUTHORIZATION_FAILED {
            return DeleteShareGroupOffsetsResponse { error_code, ..Default::default() };
        }
        let responses = self.topics.into_iter().map(|topic| DeleteShareGroupOffsetsResponseTopic {
            topic_name: topic.topic_name,
            error_code,
            ..Default::default()
        });
        DeleteShareGroupOffsetsResponse { responses: responses.collect(), ..Default::default() }
    }

    fn topics(&self) -> impl Iterator<Item = (&str, Uuid)> {
        self.topics.iter().map(|topic| (topic.topic_name.as_str(), Uuid::ZERO))
    }
}
