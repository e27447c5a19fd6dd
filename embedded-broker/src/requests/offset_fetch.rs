//! OffsetFetch: committed offsets. Versions before 8 ask about one group, and are served as a batch of one.

use std::collections::BTreeSet;

use ottla_protocol::{
    ErrorCode, Uuid,
    messages::offset_fetch::{
        OffsetFetchRequest, OffsetFetchRequestGroup, OffsetFetchRequestTopics, OffsetFetchResponse,
        OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
        OffsetFetchResponseTopic, OffsetFetchResponseTopics,
    },
};

use super::{Call, Serve, keep_distinct};
use crate::{
    groups::{Group, GroupContext, GroupShard, OffsetCommitValue},
    metadata::MetadataImage,
};

const GROUP_ERROR_FROM: i16 = 2;
pub(super) const BATCHED_FROM: i16 = 8;
const TOPIC_IDS_FROM: i16 = 10;

impl Serve for OffsetFetchRequest {
    async fn serve(self, call: &mut Call<'_>) -> OffsetFetchResponse {
        let version = call.version();
        let mut groups = Vec::new();
        let require_stable = self.require_stable;
        let mut batch = as_batch(self, version);
        keep_distinct(&mut batch, |group| group.group_id.clone());
        for wanted in batch {
            let group = wanted.clone();
            let found = async {
                let shard = call.node.groups.shard_for(&group.group_id)?;
                let read = move |shard: &mut GroupShard, context: &mut GroupContext| {
                    if let Some(Group::Consumer(members)) = shard.group(&group.group_id) {
                        members.admit_fetch(group.member_id.as_deref(), group.member_epoch)?;
                    }
                    Ok(read(shard, group, require_stable, context.image, version))
                };
                shard.ask_replicated(read).await?
            };
            groups.push(match found.await {
                Ok(topics) => OffsetFetchResponseGroup { group_id: wanted.group_id, topics, ..Default::default() },
                Err(error) => failed(wanted, error, version),
            });
        }
        respond(groups, version)
    }

    fn refuse(self, call: &Call<'_>, error: ErrorCode) -> OffsetFetchResponse {
        let version = call.version();
        respond(as_batch(self, version).into_iter().map(|group| failed(group, error, version)).collect(), version)
    }

    fn topics(&self) -> impl Iterator<Item = (&str, Uuid)> {
        let single = self.topics.iter().flatten().map(|topic| (topic.name.as_str(), Uuid::ZERO));
        let batched = self.groups.iter().flat_map(|group| group.topics.iter().flatten());
        single.chain(batched.map(|topic| (topic.name.as_str(), topic.topic_id)))
    }
}

fn as_batch(request: OffsetFetchRequest, version: i16) -> Vec<OffsetFetchRequestGroup> {
    if version >= BATCHED_FROM {
        return request.groups;
    }
    let topics = request.topics.map(|topics| {
        let topics = topics.into_iter().map(|topic| OffsetFetchRequestTopics {
            name: topic.name,
            topic_id: Uuid::ZERO,
            partition_indexes: topic.partition_indexes,
        });
        topics.collect()
    });
    vec![OffsetFetchRequestGroup { group_id: request.group_id, topics, ..Default::default() }]
}

fn respond(mut groups: Vec<OffsetFetchResponseGroup>, version: i16) -> OffsetFetchResponse {
    if version >= BATCHED_FROM {
        return OffsetFetchResponse { groups, ..Default::default() };
    }
    let group = groups.pop().unwrap_or_default();
    let topics = group.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|partition| OffsetFetchResponsePartition {
            partition_index: partition.partition_index,
            committed_offset: partition.committed_offset,
            committed_leader_epoch: partition.committed_leader_epoch,
            metadata: partition.metadata,
            error_code: partition.error_code,
        });
        OffsetFetchResponseTopic { name: topic.name, partitions: partitions.collect() }
    });
    OffsetFetchResponse { topics: topics.collect(), error_code: group.error_code, ..Default::default() }
}

/// No list of topics asks for everything that the group has committed.
fn read(
    shard: &GroupShard,
    OffsetFetchRequestGroup { group_id, topics: wanted, .. }: OffsetFetchRequestGroup,
    require_stable: bool,
    image: &MetadataImage,
    version: i16,
) -> Vec<OffsetFetchResponseTopics> {
    let offsets = shard.offsets_of(&group_id);
    let everything = || {
        let topics = offsets.into_iter().flatten().filter_map(|(name, partitions)| {
            let topic_id = image.topic(name)?.id;
            let partition_indexes = partitions.keys().copied().collect();
            Some(OffsetFetchRequestTopics { name: name.clone(), topic_id, partition_indexes })
        });
        topics.collect()
    };
    // A topic may have several entries, but no partition is answered twice.
    let mut answered = BTreeSet::new();
    let topics = wanted.unwrap_or_else(everything).into_iter().map(|mut wanted| {
        match image.find(&wanted.name, (version >= TOPIC_IDS_FROM).then_some(wanted.topic_id)) {
            Ok(topic) => {
                wanted.partition_indexes.retain(|&index| answered.insert((topic.id, index)));
                let committed = offsets.and_then(|offsets| offsets.get(&topic.name));
                entries(wanted, |index| {
                    if require_stable && shard.has_pending_offset(&group_id, &topic.name, index) {
                        Err(ErrorCode::UNSTABLE_OFFSET_COMMIT)
                    } else {
                        Ok(committed
                            .and_then(|committed| committed.get(&index))
                            .filter(|offset| offset.belongs_to(&topic.name, image)))
                    }
                })
            }
            // An unknown name is no error: it has no offsets.
            Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION) => entries(wanted, |_| Ok(None)),
            Err(error) => entries(wanted, |_| Err(error)),
        }
    });
    topics.collect()
}

fn entries<'a>(
    wanted: OffsetFetchRequestTopics,
    offset_of: impl Fn(i32) -> Result<Option<&'a OffsetCommitValue>, ErrorCode>,
) -> OffsetFetchResponseTopics {
    let partitions = wanted.partition_indexes.into_iter().map(|partition_index| {
        let found = offset_of(partition_index);
        let committed = found.unwrap_or_default();
        let error_code = found.err().unwrap_or_default();
        OffsetFetchResponsePartitions {
            partition_index,
            committed_offset: committed.map_or(-1, |committed| committed.offset),
            committed_leader_epoch: committed.map_or(-1, |committed| committed.leader_epoch),
            metadata: Some(committed.map(|committed| committed.metadata.clone()).unwrap_or_default()),
            error_code,
        }
    });
    OffsetFetchResponseTopics { name: wanted.name, topic_id: wanted.topic_id, partitions: partitions.collect() }
}

fn failed(wanted: OffsetFetchRequestGroup, error_code: ErrorCode, version: i16) -> OffsetFetchResponseGroup {
    // Version 1 has nowhere to put an error but in the partitions.
    let topics = wanted.topics.into_iter().flatten().filter(|_| version < GROUP_ERROR_FROM);
    let topics = topics.map(|topic| entries(topic, |_| Err(error_code))).collect();
    OffsetFetchResponseGroup { group_id: wanted.group_id, topics, error_code }
}
