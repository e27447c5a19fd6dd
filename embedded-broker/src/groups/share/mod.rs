//! One share group (KIP-932): its members, and how far it has got in each partition.
//!
//! A change of members, subscriptions or topics raises the group's epoch, and each member gets its part of the new
//! assignment with its next heartbeat. Nothing is handed over, since several members may read one partition. Apart from
//! timers and the assignment to come, the group changes only by replaying its records.

mod assignor;
mod progress;
mod records;

use std::collections::{BTreeMap, BTreeSet};

use assignor::Assignments;
use ottla_protocol::{
    ErrorCode,
    messages::{
        list_groups::ListedGroup,
        share_group_describe::{self as describe, DescribedGroup},
        share_group_heartbeat::{
            Assignment, JOIN_EPOCH, LEAVE_EPOCH, ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse,
            TopicPartitions,
        },
    },
};
pub(crate) use progress::GroupProgress;
pub(crate) use records::ShareGroupRecord;
use records::{ShareAssignment, ShareGroupValue, ShareMemberProfile};

use super::GroupContext;
use crate::{
    error::Refusal,
    metadata::{MetadataImage, PartitionId, TopicImage, shape_hash},
};

/// A heartbeat, and who sent it.
#[derive(Debug)]
pub(crate) struct ShareHeartbeat {
    pub(crate) request: ShareGroupHeartbeatRequest,
    pub(crate) client_id: String,
    pub(crate) client_host: String,
}

impl ShareHeartbeat {
    /// Refuses what is wrong whatever the group's state.
    pub(crate) fn validate(&self) -> Result<(), Refusal> {
        let request = &self.request;
        let problem = if request.member_id.trim().is_empty() {
            "MemberId can't be empty."
        } else if request.group_id.trim().is_empty() {
            "GroupId can't be empty."
        } else if request.rack_id.as_ref().is_some_and(|rack| rack.trim().is_empty()) {
            "RackId can't be empty."
        } else if request.member_epoch == JOIN_EPOCH
            && request.subscribed_topic_names.as_ref().is_none_or(Vec::is_empty)
        {
            "SubscribedTopicNames must be set in first request."
        } else if request.member_epoch < LEAVE_EPOCH {
            "MemberEpoch is invalid."
        } else {
            return Ok(());
        };
        Err(Refusal::new(ErrorCode::INVALID_REQUEST, problem))
    }

    fn update(self, earlier: ShareMemberProfile) -> ShareMemberProfile {
        let names = self.request.subscribed_topic_names.map(|names| BTreeSet::from_iter(names).into_iter().collect());
        ShareMemberProfile {
            rack_id: self.request.rack_id.or(earlier.rack_id),
            client_id: self.client_id,
            client_host: self.client_host,
            subscribed_topic_names: names.unwrap_or(earlier.subscribed_topic_names),
        }
    }
}

#[derive(Debug)]
pub(crate) struct ShareGroup {
    epoch: i32,
    metadata_hash: i64,
    /// The latest epoch that any member has been given.
    assignment_epoch: i32,
    members: BTreeMap<String, ShareMember>,
    /// What the members are to get. It is not stored, since it can be made again from what they have.
    target: Option<Target>,
    progress: GroupProgress,
}

#[derive(Debug)]
struct Target {
    epoch: i32,
    assignments: Assignments,
}

#[derive(Debug, Clone, Default)]
struct ShareMember {
    profile: ShareMemberProfile,
    current: ShareAssignment,
    last_heard_ms: i64,
}

impl Default for ShareGroup {
    /// Epoch 0 is that of a member that joins, so a group starts at 1.
    fn default() -> Self {
        Self {
            epoch: 1,
            metadata_hash: 0,
            assignment_epoch: 1,
            members: BTreeMap::new(),
            target: None,
            progress: GroupProgress::default(),
        }
    }
}

impl ShareGroup {
    /// Applies a record. A new member gets a full session, counted from now.
    pub(super) fn replay(&mut self, change: ShareGroupRecord, now_ms: i64) {
        let new_member = || ShareMember { last_heard_ms: now_ms, ..ShareMember::default() };
        match change {
            ShareGroupRecord::Group(Some(value)) => {
                self.epoch = value.epoch;
                self.metadata_hash = value.metadata_hash;
            }
            ShareGroupRecord::Profile { member_id, value: Some(profile) } => {
                self.members.entry(member_id).or_insert_with(new_member).profile = profile;
            }
            ShareGroupRecord::Profile { member_id, value: None } => {
                self.members.remove(&member_id);
                self.target = None;
            }
            ShareGroupRecord::Assignment { member_id, value: Some(current) } => {
                self.assignment_epoch = self.assignment_epoch.max(current.member_epoch);
                self.members.entry(member_id).or_insert_with(new_member).current = current;
            }
            ShareGroupRecord::Progress { topic, partition, value } => self.progress.replay(topic, partition, value),
            ShareGroupRecord::Group(None) | ShareGroupRecord::Assignment { value: None, .. } => {}
        }
    }

    pub(crate) fn has_members(&self) -> bool {
        !self.members.is_empty()
    }

    pub(crate) fn progress(&self) -> &GroupProgress {
        &self.progress
    }

    /// The record that makes the group exist.
    pub(super) fn to_record(&self) -> ShareGroupRecord {
        ShareGroupRecord::Group(Some(ShareGroupValue { epoch: self.epoch, metadata_hash: self.metadata_hash }))
    }

    /// What deletes a group that has no members.
    pub(super) fn deletion(&self) -> Vec<ShareGroupRecord> {
        self.progress.tombstones(|_, _| true).chain([ShareGroupRecord::Group(None)]).collect()
    }

    /// Decides on a heartbeat. Nothing that is stored changes until the returned records are replayed.
    pub(super) fn heartbeat(
        &mut self,
        context: &GroupContext,
        heartbeat: ShareHeartbeat,
    ) -> Result<(Vec<ShareGroupRecord>, ShareGroupHeartbeatResponse), Refusal> {
        let request = &heartbeat.request;
        let settings = context.share_settings_of(&request.group_id);
        let id = request.member_id.clone();
        let claimed_epoch = request.member_epoch;
        let is_full = request.subscribed_topic_names.is_some();
        let known = self.identify(&id, claimed_epoch, context.settings.shares.max_group_size)?.cloned();
        let mut response = ShareGroupHeartbeatResponse { member_id: Some(id.clone()), ..Default::default() };
        if claimed_epoch == LEAVE_EPOCH {
            response.member_epoch = LEAVE_EPOCH;
            return Ok((self.removal([id]), response));
        }

        let before = known.clone().unwrap_or_default();
        let profile = heartbeat.update(before.profile.clone());
        let others = self.members.iter().filter(|(other, _)| **other != id).map(|(id, it)| (id, &it.profile));
        let subscribers = subscribers(others.chain([(&id, &profile)]), context.image);
        let metadata_hash = shape_hash(subscribers.iter().map(|(topic, _)| *topic));
        let has_changed = known.is_none()
            || profile.subscribed_topic_names != before.profile.subscribed_topic_names
            || metadata_hash != self.metadata_hash;
        let mut changes = Vec::new();
        let target = match self.target.take().filter(|target| !has_changed && target.epoch == self.epoch) {
            Some(target) => target,
            None => {
                // A member is told once in each epoch, so an epoch that some member has cannot get another target.
                let is_taken = has_changed || self.assignment_epoch == self.epoch;
                let epoch = self.epoch.saturating_add(is_taken.into());
                changes.extend(subscribers.iter().flat_map(|(topic, _)| self.progress.additions(topic)));
                changes.push(ShareGroupRecord::Group(Some(ShareGroupValue { epoch, metadata_hash })));
                Target { epoch, assignments: self.assign(&subscribers) }
            }
        };
        let epoch = target.epoch;
        let assigned_partitions = by_topic(target.assignments.get(&id).into_iter().flatten());
        self.target = Some(target);

        let mut current = before.current.clone();
        if current.member_epoch != epoch {
            let previous_member_epoch = current.member_epoch;
            current = ShareAssignment { member_epoch: epoch, previous_member_epoch, state: 0, assigned_partitions };
            changes.push(ShareGroupRecord::Assignment { member_id: id.clone(), value: Some(current.clone()) });
        }
        if known.is_none() || profile != before.profile {
            changes.push(ShareGroupRecord::Profile { member_id: id.clone(), value: Some(profile) });
        }
        response.member_epoch = epoch;
        response.heartbeat_interval_ms = settings.heartbeat_interval_ms;
        let has_missed_an_answer = claimed_epoch != before.current.member_epoch;
        if is_full || has_missed_an_answer || current.assigned_partitions != before.current.assigned_partitions {
            response.assignment = Some(Assignment { topic_partitions: current.assigned_partitions });
        }
        if let Some(member) = self.members.get_mut(&id) {
            member.last_heard_ms = context.now_ms;
        }
        Ok((changes, response))
    }

    /// The member that sent a heartbeat, or `None` if it may join as a new one.
    fn identify(&self, id: &str, epoch: i32, max_size: usize) -> Result<Option<&ShareMember>, Refusal> {
        let (code, message) = match self.members.get(id) {
            None if epoch != JOIN_EPOCH => (ErrorCode::UNKNOWN_MEMBER_ID, "The member is not in the group."),
            None if self.members.len() >= max_size => {
                (ErrorCode::GROUP_MAX_SIZE_REACHED, "The share group has reached its maximum capacity.")
            }
            None => return Ok(None),
            // The epoch before is good too, since its answer may have been lost.
            Some(member @ ShareMember { current, .. })
                if epoch <= JOIN_EPOCH || [current.member_epoch, current.previous_member_epoch].contains(&epoch) =>
            {
                return Ok(Some(member));
            }
            Some(_) => (ErrorCode::FENCED_MEMBER_EPOCH, "The member must join again."),
        };
        Err(Refusal::new(code, message))
    }

    /// Topics with the same subscribers are shared out together.
    fn assign(&self, subscribers: &[(&TopicImage, Vec<&String>)]) -> Assignments {
        let earlier = self.members.iter().map(|(id, member)| {
            let topics = member.current.assigned_partitions.iter();
            let held =
                topics.flat_map(|it| it.partitions.iter().map(|&index| PartitionId { topic_id: it.topic_id, index }));
            (id.clone(), held.collect())
        });
        let earlier: Assignments = earlier.collect();
        let mut pools: BTreeMap<&[&String], Vec<PartitionId>> = BTreeMap::new();
        for (topic, members) in subscribers {
            let partitions = (0..topic.partitions.len() as i32).map(|index| PartitionId { topic_id: topic.id, index });
            pools.entry(members).or_default().extend(partitions);
        }
        let mut next = Assignments::new();
        for (members, partitions) in pools {
            assignor::assign(members, &partitions, &earlier, &mut next);
        }
        next
    }

    fn removal(&self, member_ids: impl IntoIterator<Item = String>) -> Vec<ShareGroupRecord> {
        let mut records = Vec::new();
        for member_id in member_ids {
            records.push(ShareGroupRecord::Assignment { member_id: member_id.clone(), value: None });
            records.push(ShareGroupRecord::Profile { member_id, value: None });
        }
        let value = ShareGroupValue { epoch: self.epoch.saturating_add(1), metadata_hash: self.metadata_hash };
        records.push(ShareGroupRecord::Group(Some(value)));
        records
    }

    pub(super) fn next_deadline_ms(&self, session_timeout_ms: i32) -> Option<i64> {
        self.members.values().map(|member| member.last_heard_ms.saturating_add(session_timeout_ms.into())).min()
    }

    /// Returns the records that remove the members that have been silent for too long.
    pub(super) fn expire(&mut self, group_id: &str, context: &GroupContext) -> Vec<ShareGroupRecord> {
        let silent_since_ms = context.now_ms - i64::from(context.share_settings_of(group_id).session_timeout_ms);
        let mut expired = Vec::new();
        for (id, member) in self.members.iter_mut().filter(|(_, member)| member.last_heard_ms <= silent_since_ms) {
            tracing::info!(group = group_id, member = id, "removed a member that did not report in time");
            // Should its removal not be stored, the next attempt is a session away.
            member.last_heard_ms = context.now_ms;
            expired.push(id.clone());
        }
        if expired.is_empty() { Vec::new() } else { self.removal(expired) }
    }

    fn state(&self) -> String {
        if self.members.is_empty() { "Empty" } else { "Stable" }.to_owned()
    }

    pub(super) fn listed(&self, id: &str) -> ListedGroup {
        let group_id = id.to_owned();
        ListedGroup { group_id, protocol_type: "share".into(), group_state: self.state(), group_type: "share".into() }
    }

    pub(crate) fn described(&self, id: &str, image: &MetadataImage) -> DescribedGroup {
        let named = |TopicPartitions { topic_id, partitions }: TopicPartitions| {
            Some(describe::TopicPartitions {
                topic_id,
                topic_name: image.topic_by_id(topic_id)?.name.clone(),
                partitions,
            })
        };
        let members = self.members.iter().map(|(member_id, ShareMember { profile, current, .. })| describe::Member {
            member_id: member_id.clone(),
            rack_id: profile.rack_id.clone(),
            member_epoch: current.member_epoch,
            client_id: profile.client_id.clone(),
            client_host: profile.client_host.clone(),
            subscribed_topic_names: profile.subscribed_topic_names.clone(),
            assignment: describe::Assignment {
                topic_partitions: current.assigned_partitions.iter().cloned().filter_map(named).collect(),
            },
        });
        DescribedGroup {
            group_id: id.to_owned(),
            group_state: self.state(),
            group_epoch: self.epoch,
            assignment_epoch: self.assignment_epoch,
            assignor_name: "simple".to_owned(),
            members: members.collect(),
            ..Default::default()
        }
    }
}

/// Each topic that exists and that some member reads, by name, with those members in the order of their ids.
fn subscribers<'a>(
    members: impl Iterator<Item = (&'a String, &'a ShareMemberProfile)>,
    image: &'a MetadataImage,
) -> Vec<(&'a TopicImage, Vec<&'a String>)> {
    let mut by_name: BTreeMap<&String, BTreeSet<&String>> = BTreeMap::new();
    for (id, profile) in members {
        for name in &profile.subscribed_topic_names {
            by_name.entry(name).or_default().insert(id);
        }
    }
    by_name.into_iter().filter_map(|(name, ids)| Some((&**image.topic(name)?, ids.into_iter().collect()))).collect()
}

fn by_topic<'a>(sorted: impl Iterator<Item = &'a PartitionId>) -> Vec<TopicPartitions> {
    let sorted: Vec<_> = sorted.collect();
    let topics = sorted.chunk_by(|a, b| a.topic_id == b.topic_id);
    let topics = topics
        .map(|run| TopicPartitions { topic_id: run[0].topic_id, partitions: run.iter().map(|it| it.index).collect() });
    topics.collect()
}
