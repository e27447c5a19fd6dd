//! The requests of a group's members, each passed to the kind of group that it finds, and the changes of kind.

use std::collections::BTreeSet;

use ottla_protocol::{
    ErrorCode,
    messages::{
        consumer_group_heartbeat::{ConsumerGroupHeartbeatResponse, JOIN_EPOCH, LEAVE_EPOCH},
        heartbeat::HeartbeatRequest,
        join_group::JoinGroupResponse,
        leave_group::MemberIdentity,
        sync_group::{SyncGroupRequest, SyncGroupResponse},
    },
};

use super::GroupShard;
use crate::{
    coordinator::Reply,
    error::Refusal,
    groups::{
        Group, GroupContext, Heartbeat, JoinAttempt, consumer::ConsumerGroup, join_error, records::GroupRecord,
        sync_error,
    },
};

type HeartbeatReply = Reply<Result<ConsumerGroupHeartbeatResponse, Refusal>>;

impl GroupShard {
    /// Changes a consumer group, and takes note of its next deadline. `None` if there is no such consumer group.
    fn with_consumer<T>(&mut self, id: &str, change: impl FnOnce(&mut ConsumerGroup) -> T) -> Option<T> {
        let Some(Group::Consumer(group)) = self.groups.get_mut(id) else { return None };
        let outcome = change(group);
        let deadline_ms = group.next_deadline_ms(self.consumer_session_timeout_ms);
        self.groups_due_ms = self.groups_due_ms.min(deadline_ms.unwrap_or(i64::MAX));
        Some(outcome)
    }

    pub(crate) fn consumer_heartbeat(
        &mut self,
        context: &mut GroupContext,
        heartbeat: Heartbeat,
        reply: HeartbeatReply,
    ) {
        let group_id = heartbeat.request.group_id.clone();
        let decided = match self.groups.get_mut(&group_id) {
            Some(Group::Consumer(group)) => group.heartbeat(context, heartbeat),
            other if heartbeat.request.member_epoch != JOIN_EPOCH || matches!(other, Some(Group::Share(_))) => Err(
                Refusal::new(ErrorCode::GROUP_ID_NOT_FOUND, format!("Group {group_id:.1024} is not a consumer group.")),
            ),
            Some(classic) if classic.has_members() => return self.upgrade(context, heartbeat, reply),
            _ => ConsumerGroup::default().heartbeat(context, heartbeat),
        };
        let (changes, response) = match decided {
            Ok(decided) => decided,
            Err(refusal) => return reply.send(Err(refusal)),
        };
        self.groups_due_ms = self.groups_due_ms.min(context.after(context.timing_of(&group_id).session_timeout_ms));
        let mut records = match self.groups.get(&group_id) {
            Some(classic @ Group::Classic(_)) => classic.tombstones(&group_id),
            _ => Vec::new(),
        };
        records.extend(GroupRecord::of_consumer_group(&group_id, changes));
        // Were a plain heartbeat to wait for a slow follower, live members would be expelled. One that repeats an
        // assignment does wait, since a failover could still undo that and give it a second owner.
        if records.is_empty() && response.assignment.is_none() {
            return reply.send(Ok(response));
        }
        let departed = response.member_id.clone().filter(|_| response.member_epoch == LEAVE_EPOCH);
        context.append_then(records, |_, _, outcome| reply.send(outcome.map(|()| response).map_err(Refusal::from)));
        if let Some(departed) = departed {
            downgrade_after(context, &group_id, &departed);
        }
    }

    /// Makes a classic group with members a consumer group, and then serves the heartbeat that asked to join it.
    fn upgrade(&mut self, context: &mut GroupContext, heartbeat: Heartbeat, reply: HeartbeatReply) {
        let id = heartbeat.request.group_id.clone();
        let upgrade = self
            .with_classic(&id, |group| ConsumerGroup::upgrade_of(group, context).inspect(|_| group.release_parked()));
        match upgrade.unwrap_or(Err("it is gone")) {
            Ok(changes) => {
                let mut records = vec![GroupRecord::Group(id.clone(), None)];
                records.extend(GroupRecord::of_consumer_group(&id, changes));
                context.append_then(records, |shard, context, outcome| match outcome {
                    Ok(()) => shard.consumer_heartbeat(context, heartbeat, reply),
                    Err(error) => reply.send(Err(error.into())),
                });
            }
            Err(reason) => {
                let message = format!("Cannot upgrade classic group {id:.1024} to consumer group because {reason}.");
                reply.send(Err(Refusal::new(ErrorCode::GROUP_ID_NOT_FOUND, message)));
            }
        }
    }

    pub(crate) fn join(&mut self, context: &mut GroupContext, attempt: JoinAttempt, reply: Reply<JoinGroupResponse>) {
        let request = &attempt.request;
        if !context.settings.groups.session_timeouts_ms.contains(&request.session_timeout_ms) {
            return reply.send(join_error(&request.member_id, ErrorCode::INVALID_SESSION_TIMEOUT));
        }
        let group_id = request.group_id.clone();
        match self.groups.get(&group_id) {
            Some(Group::Classic(_)) => {}
            Some(Group::Share(_)) => {
                return reply.send(join_error(&request.member_id, ErrorCode::INCONSISTENT_GROUP_PROTOCOL));
            }
            Some(consumer) if consumer.has_members() => return self.join_consumer_group(context, attempt, reply),
            _ if !request.member_id.is_empty() => {
                return reply.send(join_error(&request.member_id, ErrorCode::UNKNOWN_MEMBER_ID));
            }
            Some(consumer) => context.append(consumer.tombstones(&group_id)),
            None => {}
        }
        self.make_classic(&group_id, context.now_ms);
        self.with_classic(&group_id, |group| group.join(context, attempt, reply));
    }

    fn join_consumer_group(
        &mut self,
        context: &mut GroupContext,
        attempt: JoinAttempt,
        reply: Reply<JoinGroupResponse>,
    ) {
        let group_id = attempt.request.group_id.clone();
        let claimed_id = attempt.request.member_id.clone();
        let settings = &context.settings.groups;
        let may_mix = settings.may_upgrade || settings.may_downgrade;
        let decided = may_mix.then(|| self.with_consumer(&group_id, |group| group.classic_join(context, attempt)));
        match decided.flatten().unwrap_or(Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL)) {
            Ok((_, response)) if !response.error_code.is_ok() => reply.send(response),
            Ok((changes, response)) => {
                context.append_then(
                    GroupRecord::of_consumer_group(&group_id, changes),
                    move |shard, context, outcome| {
                        shard.with_consumer(&group_id, |group| {
                            group.note_classic(&response.member_id, true, context.now_ms)
                        });
                        reply.send(outcome.map_or_else(|error| join_error(&claimed_id, error), |()| response));
                    },
                );
            }
            Err(error) => reply.send(join_error(&claimed_id, error)),
        }
    }

    pub(crate) fn sync(
        &mut self,
        context: &mut GroupContext,
        request: SyncGroupRequest,
        reply: Reply<SyncGroupResponse>,
    ) {
        let group_id = request.group_id.clone();
        match self.groups.get_mut(&group_id) {
            Some(Group::Classic(_)) => drop(self.with_classic(&group_id, |group| group.sync(context, request, reply))),
            Some(Group::Consumer(group)) => match group.classic_sync(context, &request) {
                Ok(response) => {
                    context
                        .after_replication(|_, _, outcome| reply.send(outcome.map_or_else(sync_error, |()| response)));
                }
                Err(error) => reply.send(sync_error(error)),
            },
            Some(Group::Share(_)) | None => reply.send(sync_error(ErrorCode::UNKNOWN_MEMBER_ID)),
        }
    }

    pub(crate) fn heartbeat(&mut self, context: &GroupContext, request: &HeartbeatRequest) -> Result<(), ErrorCode> {
        if let Some(Group::Classic(group)) = self.groups.get_mut(&request.group_id) {
            return group.heartbeat(context, request);
        }
        let outcome = self.with_consumer(&request.group_id, |group| group.classic_heartbeat(context, request));
        outcome.unwrap_or(Err(ErrorCode::UNKNOWN_MEMBER_ID))
    }

    /// Replies with one code for each of `leavers`.
    pub(crate) fn leave(
        &mut self,
        context: &mut GroupContext,
        group_id: &str,
        leavers: &[MemberIdentity],
        reply: Reply<Result<Vec<ErrorCode>, ErrorCode>>,
    ) {
        let Some(Group::Consumer(group)) = self.groups.get(group_id) else {
            let codes = self.with_classic(group_id, |group| group.leave(context, leavers));
            let codes = codes.unwrap_or_else(|| vec![ErrorCode::UNKNOWN_MEMBER_ID; leavers.len()]);
            // A classic group stores a departure only if it was the last. The member is gone whatever becomes of that.
            if self.groups.get(group_id).is_some_and(|group| !group.has_members()) {
                return context.after_replication(|_, _, _| reply.send(Ok(codes)));
            }
            return reply.send(Ok(codes));
        };
        let found: Vec<_> = leavers.iter().map(|leaver| group.find_leaver(leaver)).collect();
        let codes = found.iter().map(|found| found.as_ref().err().copied().unwrap_or_default()).collect();
        let departed: BTreeSet<&str> = found.iter().flatten().map(String::as_str).collect();
        let Some(&last) = departed.last() else { return reply.send(Ok(codes)) };
        let records = GroupRecord::of_consumer_group(group_id, group.removal(departed));
        context.append_then(records, |_, _, outcome| reply.send(outcome.map(|()| codes)));
        downgrade_after(context, group_id, last);
    }
}

/// Once the removal of a member has been appended, makes its group a classic one if only classic members are left.
pub(super) fn downgrade_after(context: &mut GroupContext, group_id: &str, departed: &str) {
    let group_id = group_id.to_owned();
    let departed = MemberIdentity { member_id: departed.to_owned(), ..Default::default() };
    context.after_appends(move |shard, context| {
        let Some(Group::Consumer(group)) = shard.groups.get(&group_id) else { return };
        let Some((deletion, generation)) = group.downgrade(&departed.member_id, context) else { return };
        let mut records = GroupRecord::of_consumer_group(&group_id, deletion);
        records.push(GroupRecord::Group(group_id.clone(), Some(generation)));
        context.append(records);
        context.after_appends(move |shard, context| {
            shard.with_classic(&group_id, |group| group.leave(context, &[departed]));
        });
    });
}
