//! The requests about share groups: those of their members, of their partitions' leaders, and of operators.

use std::collections::BTreeSet;

use ottla_protocol::{
    ErrorCode, TopicPartition,
    messages::share_group_heartbeat::{JOIN_EPOCH, ShareGroupHeartbeatResponse},
};

use super::{GroupShard, append_in_parts};
use crate::{
    coordinator::Reply,
    error::Refusal,
    groups::{
        Group, GroupContext, ShareHeartbeat,
        records::GroupRecord,
        share::{ShareGroup, ShareGroupRecord},
    },
    share_state::{Claim, SharePartitionKey, ShareState},
};

fn not_found(id: &str) -> Refusal {
    Refusal::new(ErrorCode::GROUP_ID_NOT_FOUND, format!("Group {id:.1024} not found."))
}

fn of_another_kind(id: &str) -> Refusal {
    Refusal::new(ErrorCode::GROUP_ID_NOT_FOUND, format!("Group {id:.1024} is not a share group."))
}

/// Stores changes to a share group, and then gives `answer`.
fn store<T: Send + 'static>(
    context: &mut GroupContext,
    group_id: &str,
    changes: impl IntoIterator<Item = ShareGroupRecord>,
    reply: Reply<Result<T, Refusal>>,
    answer: T,
) {
    let records = GroupRecord::of_share_group(group_id, changes);
    append_in_parts(context, records, |outcome| reply.send(outcome.map(|()| answer).map_err(Refusal::from)));
}

impl GroupShard {
    pub(crate) fn share_group(&self, id: &str) -> Result<&ShareGroup, Refusal> {
        match self.groups.get(id) {
            Some(Group::Share(group)) => Ok(group),
            Some(_) => Err(of_another_kind(id)),
            None => Err(not_found(id)),
        }
    }

    fn empty_share_group(&self, id: &str) -> Result<&ShareGroup, Refusal> {
        let group = self.share_group(id)?;
        if group.has_members() { Err(ErrorCode::NON_EMPTY_GROUP.into()) } else { Ok(group) }
    }

    pub(super) fn replay_share(&mut self, id: String, record: ShareGroupRecord, now_ms: i64) {
        if !record.is_deletion() && !matches!(self.groups.get(&id), Some(Group::Share(_))) {
            self.groups.insert(id.clone(), Group::Share(ShareGroup::default()));
        }
        let Some(Group::Share(group)) = self.groups.get_mut(&id) else { return };
        match &record {
            ShareGroupRecord::Group(None) => drop(self.groups.remove(&id)),
            ShareGroupRecord::Progress { topic, .. } => {
                let entry = (topic.clone(), id);
                group.replay(record, now_ms);
                if group.progress().has_topic(&entry.0) {
                    self.groups_by_topic.insert(entry);
                } else {
                    self.groups_by_topic.remove(&entry);
                }
            }
            _ => group.replay(record, now_ms),
        }
    }

    pub(crate) fn share_heartbeat(
        &mut self,
        context: &mut GroupContext,
        heartbeat: ShareHeartbeat,
        reply: Reply<Result<ShareGroupHeartbeatResponse, Refusal>>,
    ) {
        let id = heartbeat.request.group_id.clone();
        let decided = match self.groups.get_mut(&id) {
            Some(Group::Share(group)) => group.heartbeat(context, heartbeat),
            Some(_) => Err(of_another_kind(&id)),
            None if heartbeat.request.member_epoch == JOIN_EPOCH => {
                let mut group = ShareGroup::default();
                let decided = group.heartbeat(context, heartbeat);
                self.groups.insert(id.clone(), Group::Share(group));
                decided
            }
            None => Err(not_found(&id)),
        };
        self.groups_due_ms = self.groups_due_ms.min(context.after(context.share_settings_of(&id).session_timeout_ms));
        match decided {
            // Were a plain heartbeat to wait for a slow follower, live members would be expelled.
            Ok((changes, response)) if changes.is_empty() => reply.send(Ok(response)),
            Ok((changes, response)) => store(context, &id, changes, reply, response),
            Err(refusal) => reply.send(Err(refusal)),
        }
    }

    /// Gives a partition to the leader in `leader_epoch`, and voids the claims of all who had it before.
    pub(crate) fn claim_share_state(
        &self,
        context: &mut GroupContext,
        key: &SharePartitionKey,
        leader_epoch: i32,
        reply: Reply<Result<(Claim, ShareState), Refusal>>,
    ) {
        let claim = Claim { id: context.random().i64(1..), sequence: 0 };
        match self.share_group(&key.group).and_then(|group| Ok(group.progress().claim(key, leader_epoch, claim)?)) {
            Ok((record, state)) => store(context, &key.group, [record], reply, (claim, state)),
            Err(refusal) => reply.send(Err(refusal)),
        }
    }

    pub(crate) fn store_share_state(
        &self,
        context: &mut GroupContext,
        key: &SharePartitionKey,
        claim: Claim,
        state: ShareState,
        reply: Reply<Result<(), Refusal>>,
    ) {
        let group = self.share_group(&key.group).map_err(|_| ErrorCode::FENCED_STATE_EPOCH);
        match group.and_then(|group| group.progress().update(key, claim, state)) {
            Ok(record) => store(context, &key.group, [record], reply, ()),
            Err(error) => reply.send(Err(error.into())),
        }
    }

    /// Moves a group that has no members, and makes it if there is none. Partitions that do not exist are left out.
    pub(crate) fn reset_share_offsets(
        &self,
        context: &mut GroupContext,
        group_id: &str,
        starts: Vec<(TopicPartition, i64)>,
        reply: Reply<Result<(), Refusal>>,
    ) {
        let new = ShareGroup::default();
        let group = match self.groups.contains_key(group_id).then(|| self.empty_share_group(group_id)) {
            Some(Err(refusal)) => return reply.send(Err(refusal)),
            Some(Ok(group)) => group,
            None => &new,
        };
        let mut changes = vec![group.to_record()];
        for (partition, start_offset) in starts {
            if let Some(topic) = context.image.topic(partition.topic())
                && topic.partition(partition.partition()).is_ok()
            {
                changes.push(group.progress().reset(topic, partition.partition(), start_offset));
            }
        }
        store(context, group_id, changes, reply, ());
    }

    /// Makes a group that has no members forget these topics. The answer names those that it knew.
    pub(crate) fn delete_share_offsets(
        &self,
        context: &mut GroupContext,
        group_id: &str,
        mut topics: BTreeSet<String>,
        reply: Reply<Result<BTreeSet<String>, Refusal>>,
    ) {
        let progress = match self.empty_share_group(group_id) {
            Ok(group) => group.progress(),
            Err(refusal) => return reply.send(Err(refusal)),
        };
        topics.retain(|topic| progress.has_topic(topic));
        let changes = Vec::from_iter(progress.tombstones(|topic, _| topics.contains(topic)));
        store(context, group_id, changes, reply, topics);
    }
}
