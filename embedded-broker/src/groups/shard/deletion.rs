//! Deleting a group, or some of its offsets, on request.

use std::collections::BTreeSet;

use ottla_protocol::{
    ErrorCode,
    messages::offset_delete::{
        OffsetDeleteRequest, OffsetDeleteResponse, OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
    },
};

use super::{GroupShard, append_in_parts};
use crate::{
    coordinator::Reply,
    groups::{
        Group, GroupContext,
        records::{GroupRecord, OffsetCommitKey},
    },
};

impl GroupShard {
    pub(crate) fn delete_group(&self, context: &mut GroupContext, group_id: &str, reply: Reply<Result<(), ErrorCode>>) {
        match self.groups.get(group_id) {
            // An earlier request may have deleted it, and a failover could still bring it back.
            None => {
                context.after_replication(|_, _, outcome| reply.send(outcome.and(Err(ErrorCode::GROUP_ID_NOT_FOUND))))
            }
            Some(group) if group.has_members() => reply.send(Err(ErrorCode::NON_EMPTY_GROUP)),
            Some(group @ Group::Share(_)) => {
                append_in_parts(context, group.tombstones(group_id), |outcome| reply.send(outcome));
            }
            Some(group) => {
                let held = self.held_partitions(group_id).into_iter();
                let mut records: Vec<_> = held.map(|(topic, index)| tombstone(group_id, topic, index)).collect();
                records.extend(group.tombstones(group_id));
                context.append_then(records, |_, _, outcome| reply.send(outcome));
            }
        }
    }

    pub(crate) fn delete_offsets(
        &self,
        context: &mut GroupContext,
        request: OffsetDeleteRequest,
        reply: Reply<Result<OffsetDeleteResponse, ErrorCode>>,
    ) {
        let group = self.groups.get(&request.group_id).ok_or(ErrorCode::GROUP_ID_NOT_FOUND);
        let in_use = match group.and_then(Group::topics_in_use) {
            Ok(in_use) => in_use,
            Err(error) => return context.after_replication(move |_, _, outcome| reply.send(outcome.and(Err(error)))),
        };
        let mut held = self.held_partitions(&request.group_id);
        let mut records = Vec::new();
        let mut response = OffsetDeleteResponse::default();
        for entry in &request.topics {
            let mut delete = |index| {
                context.image.find(&entry.name, None)?.partition(index)?;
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
        context.append_then(records, |_, _, outcome| reply.send(outcome.map(|()| response)));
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
