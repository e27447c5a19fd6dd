//! Committed offsets: how they enter a shard, and how they leave it.

use std::collections::BTreeMap;

use ottla_protocol::{
    ErrorCode, Uuid,
    batch::HEADER_BYTES,
    messages::offset_commit::{
        OffsetCommitRequest, OffsetCommitResponse, OffsetCommitResponsePartition, OffsetCommitResponseTopic,
    },
};

use super::GroupShard;
use crate::{
    coordinator::Reply,
    groups::{
        Group, GroupContext,
        group::OffsetExpiry,
        records::{GroupRecord, OffsetCommitKey, OffsetCommitValue},
    },
    metadata::MetadataImage,
    replication::VerificationGuard,
};

/// One group's offsets, by topic and partition.
pub(crate) type GroupOffsets = BTreeMap<String, BTreeMap<i32, OffsetCommitValue>>;

const GROUP_ID_NOT_FOUND_FROM: i16 = 9;
const TOPIC_IDS_FROM: i16 = 10;
/// From here TxnOffsetCommit has topic ids, and the errors that OffsetCommit has (KIP-1319).
pub(in crate::groups) const TXN_GROUP_ERRORS_FROM: i16 = 6;
/// The most that an offset's record takes, beside its group id, topic name and metadata.
const RECORD_OVERHEAD_BYTES: usize = 70;

/// How a commit came.
#[derive(Debug)]
pub(crate) enum Committer {
    /// In this version of OffsetCommit.
    Consumer(i16),
    /// In this version of TxnOffsetCommit.
    Transaction(VerificationGuard, i16),
}

impl Committer {
    pub(in crate::groups) fn names_topics_by_id(&self) -> bool {
        matches!(self, Self::Consumer(TOPIC_IDS_FROM..) | Self::Transaction(_, TXN_GROUP_ERRORS_FROM..))
    }
}

impl GroupShard {
    pub(crate) fn offsets_of(&self, group_id: &str) -> Option<&GroupOffsets> {
        self.offsets.get(group_id)
    }

    /// Whether an open transaction has committed an offset for this partition.
    pub(crate) fn has_pending_offset(&self, group_id: &str, topic: &str, partition: i32) -> bool {
        self.pending.has(group_id, topic, partition)
    }

    pub(crate) fn commit(
        &mut self,
        context: &mut GroupContext,
        request: OffsetCommitRequest,
        committer: Committer,
        reply: Reply<OffsetCommitResponse>,
    ) {
        let image = context.image;
        let admitted = self.admit_commit(context, &request, &committer);
        let by_id = committer.names_topics_by_id();
        let expire_timestamp = match request.retention_time_ms {
            -1 => -1,
            retention_ms => context.now_ms.saturating_add(retention_ms),
        };
        let mut records = Vec::new();
        let mut batch_bytes = HEADER_BYTES;
        let mut response = OffsetCommitResponse::default();
        for entry in request.topics {
            let topic = image.find(&entry.name, by_id.then_some(entry.topic_id));
            let partitions = entry.partitions.into_iter().map(|commit| {
                let partition = commit.partition_index;
                let metadata = commit.committed_metadata.unwrap_or_default();
                let outcome = topic.and_then(|topic| {
                    topic.partition(partition)?;
                    admitted?;
                    if metadata.encode_utf16().count() > context.settings.groups.offset_metadata_max_bytes {
                        return Err(ErrorCode::OFFSET_METADATA_TOO_LARGE);
                    }
                    // Each record repeats the group id, so the batch can be thousands of times the request's size.
                    let text_bytes = request.group_id.len() + topic.name.len() + metadata.len();
                    batch_bytes = batch_bytes.saturating_add(RECORD_OVERHEAD_BYTES + text_bytes);
                    if batch_bytes > context.max_batch_bytes {
                        return Err(ErrorCode::INVALID_COMMIT_OFFSET_SIZE);
                    }
                    let key = OffsetCommitKey { group: request.group_id.clone(), topic: topic.name.clone(), partition };
                    let value = OffsetCommitValue {
                        offset: commit.committed_offset,
                        leader_epoch: commit.committed_leader_epoch,
                        metadata,
                        commit_timestamp: context.now_ms,
                        expire_timestamp,
                        topic_id: topic.id,
                    };
                    records.push(GroupRecord::Offset(key, Some(value)));
                    Ok(())
                });
                OffsetCommitResponsePartition {
                    partition_index: partition,
                    error_code: outcome.err().unwrap_or_default(),
                }
            });
            let partitions = partitions.collect();
            response.topics.push(OffsetCommitResponseTopic { name: entry.name, topic_id: entry.topic_id, partitions });
        }
        // A commit that is refused whole promises nothing, so it need not wait for a follower.
        if records.is_empty() || batch_bytes > context.max_batch_bytes {
            fail_accepted(&mut response, ErrorCode::INVALID_COMMIT_OFFSET_SIZE);
            return reply.send(response);
        }
        let within = match committer {
            Committer::Consumer(_) => None,
            Committer::Transaction(verification, _) => Some(verification),
        };
        context.append_within(within, records, |_, _, outcome| {
            if let Err(error) = outcome {
                fail_accepted(&mut response, error);
            }
            reply.send(response);
        });
    }

    fn admit_commit(
        &mut self,
        context: &GroupContext,
        request: &OffsetCommitRequest,
        committer: &Committer,
    ) -> Result<(), ErrorCode> {
        match (self.groups.get_mut(&request.group_id), committer) {
            (Some(Group::Consumer(group)), _) => group.admit_commit(request, committer, context.image),
            (Some(Group::Share(_)), _) => Err(ErrorCode::GROUP_ID_NOT_FOUND),
            (Some(Group::Classic(group)), Committer::Consumer(_)) => group.admit_commit(context, request),
            (Some(Group::Classic(group)), Committer::Transaction(..)) => group.admit_transactional_commit(request),
            (None, _) if request.generation_id_or_member_epoch < 0 => Ok(()),
            (
                None,
                Committer::Consumer(GROUP_ID_NOT_FOUND_FROM..) | Committer::Transaction(_, TXN_GROUP_ERRORS_FROM..),
            ) => Err(ErrorCode::GROUP_ID_NOT_FOUND),
            (None, _) => Err(ErrorCode::ILLEGAL_GENERATION),
        }
    }

    pub(super) fn forget_offset(&mut self, key: &OffsetCommitKey) {
        let Some(topics) = self.offsets.get_mut(&key.group) else { return };
        if let Some(partitions) = topics.get_mut(&key.topic) {
            partitions.remove(&key.partition);
            if partitions.is_empty() {
                topics.remove(&key.topic);
                self.groups_by_topic.remove(&(key.topic.clone(), key.group.clone()));
            }
        }
        if topics.is_empty() {
            self.offsets.remove(&key.group);
        }
    }

    /// Deletes the offsets of topics that are gone, so that a new topic of the same name starts afresh. With a `topic`
    /// it looks only at the groups that have offsets in that.
    pub(crate) fn drop_orphaned_offsets(&self, context: &mut GroupContext, topic: Option<&str>) {
        let image = context.image;
        for key in self.pending.keys_where(|topic, offset| !offset.belongs_to(topic, image)) {
            context.append(vec![GroupRecord::Offset(key, None)]);
        }
        let group_ids: Vec<&String> = match topic {
            Some(topic) => {
                let from_topic = self.groups_by_topic.range((topic.to_owned(), String::new())..);
                from_topic.take_while(|(name, _)| name == topic).map(|(_, group_id)| group_id).collect()
            }
            None => self.groups.keys().collect(),
        };
        for group_id in group_ids {
            if let Ok(group) = self.share_group(group_id) {
                for record in group.progress().tombstones(|_, topic_id| image.topic_by_id(topic_id).is_none()) {
                    context.append(GroupRecord::of_share_group(group_id, [record]));
                }
            }
            let records = self.tombstones(group_id, |topic, offset| !offset.belongs_to(topic, image));
            context.append(records);
        }
    }

    /// Applies `offsets.retention.minutes`, and deletes the groups that it leaves with nothing.
    pub(super) fn expire_offsets(&self, context: &mut GroupContext) {
        // A tombstone would take the pending offset with it, so a group in a transaction waits for the next check.
        for (group_id, group) in self.groups.iter().filter(|(id, _)| !self.pending.has_group(id)) {
            let expiry = group.offset_expiry();
            let mut records = self.tombstones(group_id, |topic, offset| {
                let since_ms = match &expiry {
                    OffsetExpiry::All { since_ms } => since_ms.unwrap_or(offset.commit_timestamp),
                    OffsetExpiry::Except(subscribed) if !subscribed.contains(topic) => offset.commit_timestamp,
                    _ => return false,
                };
                context.now_ms >= offset.expiry_ms(since_ms, context.settings.groups.offsets_retention_ms)
            });
            let held: usize = self.offsets.get(group_id).map_or(0, |topics| topics.values().map(BTreeMap::len).sum());
            if group.is_vacant() && records.len() == held {
                records.extend(group.tombstones(group_id));
            }
            context.append(records);
        }
    }

    fn tombstones(&self, group_id: &str, doomed: impl Fn(&str, &OffsetCommitValue) -> bool) -> Vec<GroupRecord> {
        let mut records = Vec::new();
        for (topic, partitions) in self.offsets.get(group_id).into_iter().flatten() {
            for (&partition, _) in partitions.iter().filter(|(_, offset)| doomed(topic, offset)) {
                let key = OffsetCommitKey { group: group_id.to_owned(), topic: topic.clone(), partition };
                records.push(GroupRecord::Offset(key, None));
            }
        }
        records
    }
}

/// Gives `error` to each partition that has none yet.
fn fail_accepted(response: &mut OffsetCommitResponse, error: ErrorCode) {
    let partitions = response.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
    for partition in partitions.filter(|partition| partition.error_code.is_ok()) {
        partition.error_code = error;
    }
}

impl OffsetCommitValue {
    fn expiry_ms(&self, since_ms: i64, retention_ms: i64) -> i64 {
        if self.expire_timestamp == -1 { since_ms.saturating_add(retention_ms) } else { self.expire_timestamp }
    }

    /// Whether this was committed for the topic that has the name now. Older records carry no topic id.
    pub(crate) fn belongs_to(&self, topic: &str, image: &MetadataImage) -> bool {
        image.topic(topic).is_some_and(|topic| [Uuid::ZERO, topic.id].contains(&self.topic_id))
    }
}
