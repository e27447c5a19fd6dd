//! The groups and offsets of one partition of `__consumer_offsets`, as a state machine without IO.
//!
//! Offsets, assignments and the existence of a stored group change only in [`GroupShard::replay`], so a shard that is
//! loaded from its log knows all that was ever acknowledged.

use std::collections::BTreeMap;

use ottla_protocol::{
    ErrorCode,
    messages::{
        consumer_group_heartbeat::{ConsumerGroupHeartbeatResponse, JOIN_EPOCH},
        heartbeat::HeartbeatRequest,
        join_group::JoinGroupResponse,
        leave_group::MemberIdentity,
        list_groups::ListedGroup,
        sync_group::{SyncGroupRequest, SyncGroupResponse},
    },
};

use super::{
    classic::{ClassicGroup, JoinAttempt, join_error, sync_error},
    consumer::{ConsumerGroup, ConsumerGroupRecord, Heartbeat},
    context::{Context, Reply, Waiting},
    offsets::GroupOffsets,
    pending::PendingOffsets,
    records::{GroupRecord, OffsetCommitKey, OffsetCommitValue},
};
use crate::{controller::MetadataImage, error::Refusal};

#[derive(Debug, Default)]
pub(crate) struct GroupShard {
    pub(super) groups: BTreeMap<String, ClassicGroup>,
    /// A group is here or among the classic ones, and changes sides only while it has no members.
    pub(super) consumer_groups: BTreeMap<String, ConsumerGroup>,
    /// By group id. They are kept apart from membership, because every kind of group stores them alike.
    pub(super) offsets: BTreeMap<String, GroupOffsets>,
    pub(crate) pending: PendingOffsets,
    /// No group has an earlier deadline. A heartbeat leaves it alone, which costs one early wake-up.
    wake_at_ms: Option<i64>,
}

impl GroupShard {
    pub(crate) fn groups(&self) -> &BTreeMap<String, ClassicGroup> {
        &self.groups
    }

    pub(crate) fn consumer_groups(&self) -> &BTreeMap<String, ConsumerGroup> {
        &self.consumer_groups
    }

    pub(crate) fn listed(&self) -> Vec<ListedGroup> {
        let consumer_groups = self.consumer_groups.iter().map(|(id, group)| group.listed(id));
        self.groups.values().map(ClassicGroup::listed).chain(consumer_groups).collect()
    }

    /// What deletes a group that has no members, apart from its offsets.
    pub(super) fn group_tombstones(&self, id: &str) -> Vec<GroupRecord> {
        if self.consumer_groups.contains_key(id) {
            return GroupRecord::of_consumer_group(id, ConsumerGroup::deletion());
        }
        vec![GroupRecord::Group(id.to_owned(), None)]
    }

    /// Offsets belong to some group, which is a classic one unless it is known to be otherwise.
    fn give_offsets_a_group(&mut self, id: &str, now_ms: i64) {
        if !self.consumer_groups.contains_key(id) {
            self.group_or_new(id, now_ms);
        }
    }

    pub(super) fn wake_at_ms(&self) -> Option<i64> {
        self.wake_at_ms
    }

    fn group_or_new(&mut self, id: &str, now_ms: i64) -> &mut ClassicGroup {
        self.groups.entry(id.to_owned()).or_insert_with(|| ClassicGroup::new(id.to_owned(), now_ms))
    }

    fn schedule(&mut self, group_id: &str) {
        let deadline = self.groups.get(group_id).and_then(ClassicGroup::next_deadline_ms);
        self.wake_at_ms = self.wake_at_ms.into_iter().chain(deadline).min();
    }

    /// `transaction` is the id of the producer whose transaction the record is part of.
    pub(super) fn replay(&mut self, record: GroupRecord, transaction: Option<i64>, now_ms: i64) {
        match record {
            GroupRecord::Group(id, Some(stored)) => {
                self.group_or_new(&id, now_ms).replay(stored, now_ms);
                self.schedule(&id);
            }
            GroupRecord::Group(id, None) => drop(self.groups.remove(&id)),
            GroupRecord::Consumer(id, ConsumerGroupRecord::Group(None)) => {
                self.consumer_groups.remove(&id);
                if self.offsets.contains_key(&id) {
                    self.give_offsets_a_group(&id, now_ms);
                }
            }
            GroupRecord::Consumer(id, change) if change.is_deletion() && !self.consumer_groups.contains_key(&id) => {}
            GroupRecord::Consumer(id, change) => {
                if !change.is_deletion() {
                    self.groups.remove(&id);
                }
                self.consumer_groups.entry(id).or_default().replay(change, now_ms);
            }
            GroupRecord::Offset(key, Some(value)) => match transaction {
                Some(producer_id) => {
                    self.give_offsets_a_group(&key.group, now_ms);
                    self.pending.add(key, producer_id, value);
                }
                None => {
                    self.pending.overtake(&key);
                    self.set_offset(key, value, now_ms);
                }
            },
            GroupRecord::Offset(key, None) => {
                self.pending.forget(&key);
                self.forget_offset(&key);
            }
        }
    }

    pub(super) fn replay_marker(&mut self, producer_id: i64, commit: bool, now_ms: i64) {
        for (key, value) in self.pending.end(producer_id, commit) {
            self.set_offset(key, value, now_ms);
        }
    }

    fn set_offset(&mut self, key: OffsetCommitKey, value: OffsetCommitValue, now_ms: i64) {
        self.give_offsets_a_group(&key.group, now_ms);
        self.offsets.entry(key.group).or_default().entry(key.topic).or_default().insert(key.partition, value);
    }

    /// Answers whoever waited for a write.
    pub(super) fn finish(&mut self, context: &mut Context, waiting: Waiting, outcome: Result<(), ErrorCode>) {
        match waiting {
            Waiting::Nobody => {}
            Waiting::TransactionCoordinator(reply) | Waiting::GroupDeletion(reply) => reply.send(outcome),
            Waiting::OffsetDeletion(response, reply) => reply.send(outcome.map(|()| response)),
            Waiting::Commit(mut response, reply) => {
                let partitions = response.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
                for partition in partitions.filter(|partition| partition.error_code.is_ok()) {
                    partition.error_code = outcome.err().unwrap_or_default();
                }
                reply.send(response);
            }
            Waiting::ConsumerHeartbeat { group_id, response, reply } => {
                let deadline =
                    self.consumer_groups.get(&group_id).and_then(|group| group.next_deadline_ms(context.settings));
                self.wake_at_ms = self.wake_at_ms.into_iter().chain(deadline).min();
                reply.send(outcome.map(|()| response).map_err(Refusal::from));
            }
            Waiting::Assignment { group_id } => {
                self.group_or_new(&group_id, context.now_ms).assignment_written(context, outcome);
                self.schedule(&group_id);
            }
            Waiting::Takeover { group_id, old_member_id, response, reply } => match outcome {
                Ok(()) => reply.send(response),
                Err(error) => {
                    // The log still has the old id, and a restart would fence a member that we gave the new one.
                    self.group_or_new(&group_id, context.now_ms).rename_member(&response.member_id, &old_member_id);
                    reply.send(join_error("", error));
                }
            },
        }
    }

    /// Acts on the deadlines that have come.
    pub(super) fn expire(&mut self, context: &mut Context) {
        if self.wake_at_ms.is_some_and(|deadline| deadline <= context.now_ms) {
            self.groups.values_mut().for_each(|group| group.expire(context));
            for (id, group) in &mut self.consumer_groups {
                let removal = GroupRecord::of_consumer_group(id, group.expire(id, context));
                context.write(removal, Waiting::Nobody);
            }
            self.schedule_all(context);
        }
    }

    pub(super) fn schedule_all(&mut self, context: &mut Context) {
        let consumer_groups =
            self.consumer_groups.values().filter_map(|group| group.next_deadline_ms(context.settings));
        self.wake_at_ms = self.groups.values().filter_map(ClassicGroup::next_deadline_ms).chain(consumer_groups).min();
    }

    pub(crate) fn consumer_heartbeat(
        &mut self,
        context: &mut Context,
        image: &MetadataImage,
        heartbeat: Heartbeat,
        reply: Reply<Result<ConsumerGroupHeartbeatResponse, Refusal>>,
    ) {
        let group_id = heartbeat.request.group_id.clone();
        let not_found =
            |why| Err(Refusal::new(ErrorCode::GROUP_ID_NOT_FOUND, format!("Group {group_id:.1024} {why}.")));
        let verdict = match (self.consumer_groups.get_mut(&group_id), self.groups.get(&group_id)) {
            (Some(group), _) => group.heartbeat(context, image, heartbeat),
            (_, Some(classic)) if classic.has_members() => {
                not_found("has classic members, and must be empty to change")
            }
            _ if heartbeat.request.member_epoch != JOIN_EPOCH => not_found("is not a consumer group"),
            _ => ConsumerGroup::default().heartbeat(context, image, heartbeat),
        };
        match verdict {
            Ok((changes, response)) if changes.is_empty() => reply.send(Ok(response)),
            Ok((changes, response)) => {
                let classic = self.groups.contains_key(&group_id).then(|| GroupRecord::Group(group_id.clone(), None));
                let records = classic.into_iter().chain(GroupRecord::of_consumer_group(&group_id, changes)).collect();
                context.write(records, Waiting::ConsumerHeartbeat { group_id, response, reply });
            }
            Err(refusal) => reply.send(Err(refusal)),
        }
    }

    pub(crate) fn join(&mut self, context: &mut Context, attempt: JoinAttempt, reply: Reply<JoinGroupResponse>) {
        let request = &attempt.request;
        if !context.settings.session_timeouts_ms.contains(&request.session_timeout_ms) {
            return reply.send(join_error(&request.member_id, ErrorCode::INVALID_SESSION_TIMEOUT));
        }
        if self.consumer_groups.get(&request.group_id).is_some_and(ConsumerGroup::has_members) {
            return reply.send(join_error(&request.member_id, ErrorCode::INCONSISTENT_GROUP_PROTOCOL));
        }
        if !request.member_id.is_empty() && !self.groups.contains_key(&request.group_id) {
            return reply.send(join_error(&request.member_id, ErrorCode::UNKNOWN_MEMBER_ID));
        }
        let group_id = request.group_id.clone();
        if self.consumer_groups.contains_key(&group_id) {
            context.write(self.group_tombstones(&group_id), Waiting::Nobody);
        }
        self.group_or_new(&group_id, context.now_ms).join(context, attempt, reply);
        self.schedule(&group_id);
    }

    pub(crate) fn sync(&mut self, context: &mut Context, request: SyncGroupRequest, reply: Reply<SyncGroupResponse>) {
        let group_id = request.group_id.clone();
        match self.groups.get_mut(&group_id) {
            Some(group) => group.sync(context, request, reply),
            None => reply.send(sync_error(ErrorCode::UNKNOWN_MEMBER_ID)),
        }
        self.schedule(&group_id);
    }

    pub(crate) fn heartbeat(&mut self, context: &Context, request: &HeartbeatRequest) -> Result<(), ErrorCode> {
        self.groups.get_mut(&request.group_id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?.heartbeat(context, request)
    }

    /// Returns one code for each of `leavers`.
    pub(crate) fn leave(
        &mut self,
        context: &mut Context,
        group_id: &str,
        leavers: &[MemberIdentity],
    ) -> Vec<ErrorCode> {
        let Some(group) = self.groups.get_mut(group_id) else {
            return vec![ErrorCode::UNKNOWN_MEMBER_ID; leavers.len()];
        };
        let codes = group.leave(context, leavers);
        self.schedule(group_id);
        codes
    }
}
