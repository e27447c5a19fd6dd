//! Deleting a group, or some of its offsets, on request.

use std::collections::BTreeSet;

use ottla_protocol::{
    ErrorCode,
    messages::offset_delete::{
        OffsetDeleteRequest, OffsetDeleteResponse, OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
    },
};

use super::{
    context::{Context, Reply, Waiting},
    records::{GroupRecord, OffsetCommitKey},
    shard::GroupShard,
};
use crate::controller::MetadataImage;

impl GroupShard {
    pub(crate) fn delete_group(&self, context: &mut Context, group_id: &str, reply: Reply<Result<(), ErrorCode>>) {
        let consumer_group = self.consumer_groups.get(group_id).map(|group| group.has_members());
        match consumer_group.or(self.groups.get(group_id).map(|group| group.has_members())) {
            None => reply.send(Err(ErrorCode::GROUP_ID_NOT_FOUND)),
            Some(true) => reply.send(Err(ErrorCode::NON_EMPTY_GROUP)),
            Some(false) => {
                let held = self.held_partitions(group_id).into_iter();
                let mut records: Vec<_> = held.map(|(topic, index)| tombstone(group_id, topic, index)).collect();
                records.extend(self.group_tombstones(group_id));
                context.write(records, Waiting::GroupDeletion(reply));
            }
        }
    }

    pub(crate) fn delete_offsets(
        &self,
        context: &mut Context,
        image: &MetadataImage,
        request: OffsetDeleteRequest,
        reply: Reply<Result<OffsetDeleteResponse, ErrorCode>>,
    ) {
        let group = self.groups.get(&request.group_id).ok_or(ErrorCode::GROUP_ID_NOT_FOUND);
        let consumer_group = self.consumer_groups.get(&request.group_id).map(|group| Ok(group.topics_in_use()));
        let in_use = match consumer_group.unwrap_or_else(|| group?.topics_in_use()) {
            Ok(in_use) => in_use,
            Err(error) => return reply.send(Err(error)),
        };
        let mut held = self.held_partitions(&request.group_id);
        let (mut records, mut response) = (Vec::new(), OffsetDeleteResponse::default());
        for entry in &request.topics {
            let mut delete = |index| {
                image.find(&entry.name, None)?.partition(index)?;
                if in_use.as_ref().is_none_or(|topics| topics.contains(&entry.name)) {
                    return Err(ErrorCode::GROUP_SUBSCRIBED_TO_TOPIC);
                }
                if held.remove(&(&entry.name, index)) {
                    records.push(tombstone(&request.group_id, &entry.name, index));
                }
                Ok(())
            };
            let partitions = entry.partitions.iter().map(|partition| OffsetDeleteResponsePartition {
                partition_index: partition.partition_index,
                error_code: delete(partition.partition_index).err().unwrap_or_default(),
            });
            let partitions = partitions.collect();
            response.topics.push(OffsetDeleteResponseTopic { name: entry.name.clone(), partitions });
        }
        context.write(records, Waiting::OffsetDeletion(response, reply));
    }

    /// Where a group has an offset. One that a transaction has pending counts, or its marker would bring it back.
    fn held_partitions(&self, group_id: &str) -> BTreeSet<(&str, i32)> {
        let topics = self.offsets.get(group_id).into_iter().flatten();
        let committed = topics.flat_map(|(topic, partitions)| partitions.keys().map(|&index| (topic.as_str(), index)));
        committed.chain(self.pending.partitions_of(group_id)).collect()
    }
}

fn tombstone(group_id: &str, topic: &str, partition: i32) -> GroupRecord {
    GroupRecord::Offset(OffsetCommitKey { group: group_id.to_owned(), topic: topic.to_owned(), partition }, None)
}
