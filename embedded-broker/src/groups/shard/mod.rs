//! The groups and offsets of one partition of `__consumer_offsets`, as a state machine.
//!
//! Inputs: requests, deadlines, and the outcomes of its own writes. Outputs: records and replies.
//!
//! - Offsets, assignments and the existence of a stored group change only by replaying a record, so a shard that is
//!   loaded from its log knows all that was ever acknowledged.
//! - Other requests are served while a write waits for replication. So whatever runs after a write must allow for a
//!   group that has moved on, or is gone.

mod deletion;
mod membership;
mod offsets;
mod shares;

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
pub(crate) use offsets::Committer;
use offsets::GroupOffsets;
pub(super) use offsets::TXN_GROUP_ERRORS_FROM;
use ottla_protocol::{
    ErrorCode,
    messages::list_groups::ListedGroup,
    wire::{DecodeError, EncodeError},
};

use super::{
    Group, GroupContext,
    classic::ClassicGroup,
    consumer::{ConsumerGroup, ConsumerGroupRecord},
    pending::PendingOffsets,
    records::{GroupRecord, OffsetCommitKey, OffsetCommitValue},
};
use crate::{
    coordinator::StateMachine,
    settings::{NodeSettings, OFFSETS_TOPIC},
};

#[derive(Debug)]
pub(crate) struct GroupShard {
    groups: BTreeMap<String, Group>,
    /// By group id. They are kept apart from membership, because every kind of group stores them alike.
    offsets: BTreeMap<String, GroupOffsets>,
    /// Each topic with each group that has offsets or progress in it, so that deleting a topic visits no other group.
    groups_by_topic: BTreeSet<(String, String)>,
    pending: PendingOffsets,
    /// No group has an earlier deadline. A heartbeat leaves it alone, which costs one early wake-up.
    groups_due_ms: i64,
    retention_check_ms: i64,
    /// The broker's. A group's own may be shorter, for which its heartbeats allow.
    consumer_session_timeout_ms: i32,
}

impl StateMachine for GroupShard {
    type Record = GroupRecord;

    const TOPIC: &str = OFFSETS_TOPIC;

    fn new(settings: &NodeSettings, now_ms: i64) -> Self {
        Self {
            groups: BTreeMap::new(),
            offsets: BTreeMap::new(),
            groups_by_topic: BTreeSet::new(),
            pending: PendingOffsets::default(),
            groups_due_ms: i64::MAX,
            retention_check_ms: now_ms.saturating_add(settings.groups.offsets_retention_check_interval_ms),
            consumer_session_timeout_ms: settings.groups.consumer_session_timeout_ms,
        }
    }

    fn write_timeout_ms(settings: &NodeSettings) -> i64 {
        settings.groups.commit_timeout_ms
    }

    fn encode(record: &GroupRecord) -> Result<(Bytes, Option<Bytes>), EncodeError> {
        record.encode()
    }

    fn decode(key: &[u8], value: Option<&[u8]>) -> Result<Option<GroupRecord>, DecodeError> {
        GroupRecord::decode(key, value)
    }

    fn replay(&mut self, record: GroupRecord, transaction: Option<i64>, now_ms: i64) {
        match record {
            GroupRecord::Group(id, Some(stored)) => {
                self.make_classic(&id, now_ms);
                self.with_classic(&id, |group| group.replay(stored, now_ms));
            }
            GroupRecord::Group(id, None) => {
                if let Some(Group::Classic(_)) = self.groups.get(&id) {
                    self.groups.remove(&id);
                }
            }
            GroupRecord::Consumer(id, record) => self.replay_consumer(id, record, now_ms),
            GroupRecord::Share(id, record) => self.replay_share(id, record, now_ms),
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

    fn replay_marker(&mut self, producer_id: i64, commit: bool, now_ms: i64) {
        for (key, value) in self.pending.end(producer_id, commit) {
            self.set_offset(key, value, now_ms);
        }
    }

    fn on_loaded(&mut self, context: &mut GroupContext) {
        // A crash may have come between a topic's deletion and that of its offsets.
        self.drop_orphaned_offsets(context, None);
        self.find_next_deadline(context);
    }

    fn next_deadline_ms(&self) -> i64 {
        self.groups_due_ms.min(self.retention_check_ms)
    }

    fn on_deadline(&mut self, context: &mut GroupContext) {
        // One kind at a time, so that offsets expire by a state in which the removal of members has been replayed.
        if self.groups_due_ms <= context.now_ms {
            self.expire_members(context);
        } else {
            self.expire_offsets(context);
            let interval_ms = context.settings.groups.offsets_retention_check_interval_ms;
            self.retention_check_ms = context.now_ms.saturating_add(interval_ms);
        }
    }
}

impl GroupShard {
    pub(crate) fn group(&self, id: &str) -> Option<&Group> {
        self.groups.get(id)
    }

    pub(crate) fn listed(&self) -> Vec<ListedGroup> {
        self.groups.iter().map(|(id, group)| group.listed(id)).collect()
    }

    /// Changes a classic group, and takes note of its next deadline. `None` if there is no such classic group.
    pub(super) fn with_classic<T>(&mut self, id: &str, change: impl FnOnce(&mut ClassicGroup) -> T) -> Option<T> {
        let Some(Group::Classic(group)) = self.groups.get_mut(id) else { return None };
        let outcome = change(group);
        self.groups_due_ms = self.groups_due_ms.min(group.next_deadline_ms().unwrap_or(i64::MAX));
        Some(outcome)
    }

    /// Makes sure that the group exists and is a classic one.
    fn make_classic(&mut self, id: &str, now_ms: i64) {
        if !matches!(self.groups.get(id), Some(Group::Classic(_))) {
            self.groups.insert(id.to_owned(), Group::Classic(ClassicGroup::new(id.to_owned(), now_ms)));
        }
    }

    /// Offsets belong to some group, which is a classic one unless it is known to be otherwise.
    fn give_offsets_a_group(&mut self, id: &str, now_ms: i64) {
        if !self.groups.contains_key(id) {
            self.make_classic(id, now_ms);
        }
    }

    fn replay_consumer(&mut self, id: String, record: ConsumerGroupRecord, now_ms: i64) {
        if !record.is_deletion() && !matches!(self.groups.get(&id), Some(Group::Consumer(_))) {
            self.groups.insert(id.clone(), Group::Consumer(ConsumerGroup::default()));
        }
        // A tombstone may follow the classic group that has taken the place of this one.
        let Some(Group::Consumer(group)) = self.groups.get_mut(&id) else { return };
        if record == ConsumerGroupRecord::Group(None) {
            self.groups.remove(&id);
            if self.offsets.contains_key(&id) {
                self.give_offsets_a_group(&id, now_ms);
            }
        } else if let Some(deadline_ms) = group.replay(record, now_ms, self.consumer_session_timeout_ms) {
            self.groups_due_ms = self.groups_due_ms.min(deadline_ms);
        }
    }

    fn set_offset(&mut self, key: OffsetCommitKey, value: OffsetCommitValue, now_ms: i64) {
        self.give_offsets_a_group(&key.group, now_ms);
        let topics = self.offsets.entry(key.group.clone()).or_default();
        if !topics.contains_key(&key.topic) {
            self.groups_by_topic.insert((key.topic.clone(), key.group));
        }
        topics.entry(key.topic).or_default().insert(key.partition, value);
    }

    fn expire_members(&mut self, context: &mut GroupContext) {
        for (id, group) in &mut self.groups {
            match group {
                Group::Classic(group) => group.expire(context),
                Group::Share(group) => {
                    let removal = group.expire(id, context);
                    context.append(GroupRecord::of_share_group(id, removal));
                }
                Group::Consumer(group) => {
                    let expired = group.expire(id, context);
                    if let Some(last) = expired.last() {
                        context.append(GroupRecord::of_consumer_group(
                            id,
                            group.removal(expired.iter().map(String::as_str)),
                        ));
                        membership::downgrade_after(context, id, last);
                    }
                }
            }
        }
        self.find_next_deadline(context);
    }

    fn find_next_deadline(&mut self, context: &GroupContext) {
        let deadlines = self.groups.iter().filter_map(|(id, group)| group.next_deadline_ms(id, context));
        self.groups_due_ms = deadlines.min().unwrap_or(i64::MAX);
    }
}

/// Appends records that may be too many for one batch, and runs `then` once the last are replicated.
fn append_in_parts(
    context: &mut GroupContext,
    records: Vec<GroupRecord>,
    then: impl FnOnce(Result<(), ErrorCode>) + Send + 'static,
) {
    const RECORDS_IN_A_PART: usize = 200;
    let mut records = records.into_iter();
    while records.len() > RECORDS_IN_A_PART {
        context.append(records.by_ref().take(RECORDS_IN_A_PART).collect());
    }
    context.append_then(records.collect(), |_, _, outcome| then(outcome));
}
