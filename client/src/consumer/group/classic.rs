//! Membership under the classic protocol: join, assign if leading, sync, and heartbeat.
//!
//! A member rebalances as the assignor that the group last chose requires: under an eager one it hands back all of its
//! partitions before it joins, and under a cooperative one it claims them.
//!
//! A static member that restarts is given its old assignment with no rebalance, even if it now reads other topics or
//! died before it had handed a partition over. So it asks who owns what, and rejoins if any partition has no owner.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use bytes::Bytes;
use ottla_protocol::{
    ErrorCode, TopicPartition,
    messages::{
        consumer_protocol::{ConsumerProtocolAssignment, ConsumerProtocolSubscription},
        describe_groups::{DescribeGroupsRequest, DescribeGroupsResponse},
        heartbeat::HeartbeatRequest,
        join_group::{JoinGroupRequest, JoinGroupRequestProtocol, JoinGroupResponse},
        leave_group::{LeaveGroupRequest, MemberIdentity},
        sync_group::{SyncGroupRequest, SyncGroupRequestAssignment, SyncGroupResponse},
    },
    wire::decode_versioned,
};

use super::{
    leader::{Assigned, Election, encode, partition_count},
    membership::Membership,
};
use crate::{
    BoxError, Error, ErrorKind, Result,
    assignor::{self, AnyAssignor, LastAssignment},
    metadata::Snapshot,
    settings::ConsumerConfig,
    time::wire_ms,
};

const PROTOCOL_TYPE: &str = "consumer";

/// The request that a join needs next.
#[derive(Debug)]
pub(super) enum Stage {
    Join,
    Assign(Election),
    Sync(Vec<SyncGroupRequestAssignment>),
}

#[derive(Debug)]
pub(super) struct Classic {
    offered: Vec<Arc<dyn AnyAssignor>>,
    chosen: Option<Arc<dyn AnyAssignor>>,
    pub(super) stage: Stage,
    /// The group, or this member's view of it, has changed since it last joined.
    pub(super) must_rejoin: bool,
    /// The topics and the partitions that the last join listed.
    joined_with: (BTreeSet<Arc<str>>, Vec<TopicPartition>),
    last: LastAssignment,
    /// When this member leads, the partition counts that it assigned by.
    assigned_by: Vec<(Arc<str>, i32)>,
    /// The member may have taken its place in a generation that was assigned without knowing of it.
    must_check_owners: bool,
    /// How many partitions of each topic had an owner at that check.
    owned_counts: BTreeMap<Arc<str>, i32>,
}

impl Classic {
    pub(super) fn new(config: &ConsumerConfig) -> Self {
        Self {
            offered: config.offered_assignors(),
            chosen: None,
            stage: Stage::Join,
            must_rejoin: false,
            joined_with: Default::default(),
            last: LastAssignment::default(),
            assigned_by: Vec::new(),
            must_check_owners: false,
            owned_counts: BTreeMap::new(),
        }
    }

    pub(super) fn is_cooperative(&self) -> bool {
        self.chosen.as_ref().is_some_and(|assignor| assignor.keeps_partitions())
    }

    pub(super) fn join(
        &mut self,
        membership: &Membership,
        topics: &BTreeSet<Arc<str>>,
        owned: Vec<TopicPartition>,
        config: &ConsumerConfig,
    ) -> Result<JoinGroupRequest> {
        let mut subscription = ConsumerProtocolSubscription {
            topics: topics.iter().map(|topic| String::from(&**topic)).collect(),
            user_data: None,
            owned_partitions: assignor::to_wire(&owned),
            generation_id: membership.generation,
            rack_id: config.rack.clone(),
        };
        let mut protocols = Vec::new();
        for assignor in &self.offered {
            subscription.user_data = assignor.subscription_data(&self.last);
            let (name, metadata) = (assignor.protocol().to_owned(), encode(&subscription)?);
            protocols.push(JoinGroupRequestProtocol { name, metadata });
        }
        let request = JoinGroupRequest {
            group_id: membership.group.clone(),
            session_timeout_ms: wire_ms(config.session_timeout),
            rebalance_timeout_ms: wire_ms(config.max_poll_interval),
            member_id: membership.member_id.clone(),
            group_instance_id: membership.instance_id.clone(),
            protocol_type: PROTOCOL_TYPE.to_owned(),
            protocols,
            reason: None,
        };
        (self.joined_with, self.must_rejoin) = ((topics.clone(), owned), false);
        self.must_check_owners = membership.instance_id.is_some() && membership.member_id.is_empty();
        self.owned_counts.clear();
        Ok(request)
    }

    /// Gives why the partitions that the member claimed may have gone to others, if they may.
    pub(super) fn on_join(
        &mut self,
        response: JoinGroupResponse,
        membership: &mut Membership,
    ) -> Result<Option<&'static str>> {
        self.assigned_by.clear();
        if let ErrorCode::NONE | ErrorCode::MEMBER_ID_REQUIRED = response.error_code {
            membership.member_id = response.member_id;
        }
        membership.check("to join", response.error_code)?;
        let name = response.protocol_name.unwrap_or_default();
        let assignor = self.offered.iter().find(|offered| offered.protocol() == name).ok_or_else(|| {
            let message = format!("group {:?} chose the assignor {name:?}, which was not offered", membership.group);
            Error::new(ErrorKind::Protocol, message)
        })?;
        self.chosen = Some(assignor.clone());
        // Kafka has migrated the group to KIP-848, in which no member leads.
        let coordinator_assigns = response.leader.is_empty();
        let is_leader = response.leader == membership.member_id;
        if coordinator_assigns || (is_leader && !response.skip_assignment) {
            self.must_check_owners = false;
        }
        self.stage = if is_leader {
            Stage::Assign(Election::new(assignor.clone(), response.members, response.skip_assignment))
        } else {
            Stage::Sync(Vec::new())
        };
        let earlier = std::mem::replace(&mut membership.generation, response.generation_id);
        Ok(if coordinator_assigns {
            // The generation is now this member's epoch, which skips numbers. The coordinator gives a partition to
            // another only after a join that no longer claims it.
            None
        } else if !self.is_cooperative() {
            Some("the group has turned to an assignor that revokes every partition")
        } else {
            (membership.generation > earlier.saturating_add(1)).then_some("the member missed a generation")
        })
    }

    pub(super) fn on_assigned(&mut self, Assigned { assignments, counts }: Assigned) {
        (self.stage, self.assigned_by) = (Stage::Sync(assignments), counts);
    }

    /// Whether the member's topics have changed since it joined, or, if it leads, any topic of the group. It is also
    /// true if a topic has more partitions than had owners when the member checked.
    pub(super) fn is_outdated(&self, topics: &BTreeSet<Arc<str>>, snapshot: &Snapshot) -> bool {
        self.joined_with.0 != *topics
            || self.assigned_by.iter().any(|(topic, count)| partition_count(snapshot, topic) != *count)
            || self.owned_counts.iter().any(|(topic, owned)| partition_count(snapshot, topic) > *owned)
    }

    pub(super) fn must_check_owners(&self) -> bool {
        self.must_check_owners
    }

    /// Takes in who owns what. If that cannot be known, the member rejoins: a needless rebalance costs less than a
    /// partition that nobody reads.
    pub(super) fn on_described(&mut self, response: Result<DescribeGroupsResponse>) {
        self.must_check_owners = false;
        let Some(owned) = response.ok().and_then(owned_partitions) else {
            self.must_rejoin = true;
            return;
        };
        let led_topics = self.assigned_by.iter().map(|(topic, _)| topic);
        self.owned_counts = self.joined_with.0.iter().chain(led_topics).map(|topic| (topic.clone(), 0)).collect();
        for partition in owned {
            if let Some(count) = self.owned_counts.get_mut(partition.topic()) {
                *count += 1;
            }
        }
    }

    /// Whether this member leads, and some topic of the group did not exist when it assigned them.
    pub(super) fn awaits_topics(&self) -> bool {
        self.assigned_by.iter().any(|(_, count)| *count == 0)
    }

    pub(super) fn sync(&self, membership: &Membership, assignments: &[SyncGroupRequestAssignment]) -> SyncGroupRequest {
        SyncGroupRequest {
            group_id: membership.group.clone(),
            generation_id: membership.generation,
            member_id: membership.member_id.clone(),
            group_instance_id: membership.instance_id.clone(),
            protocol_type: Some(PROTOCOL_TYPE.to_owned()),
            protocol_name: self.chosen.as_ref().map(|assignor| assignor.protocol().to_owned()),
            assignments: assignments.to_vec(),
        }
    }

    /// Gives all the partitions that the member is to have.
    pub(super) fn on_sync(
        &mut self,
        response: SyncGroupResponse,
        membership: &Membership,
    ) -> Result<BTreeSet<TopicPartition>> {
        membership.check("to sync with", response.error_code)?;
        let assignment = read_assignment(response.assignment).map_err(|cause| {
            let message = format!("the leader of group {:?} sent an unreadable assignment", membership.group);
            Error::new(ErrorKind::Protocol, message).caused_by_boxed(cause)
        })?;
        let (topics, claimed) = &self.joined_with;
        let (mut partitions, mut foreign) = (BTreeSet::new(), Vec::new());
        for given in assignor::from_wire(assignment.assigned_partitions) {
            if topics.contains(given.topic()) { _ = partitions.insert(given) } else { foreign.push(given) }
        }
        if !foreign.is_empty() {
            tracing::warn!(?foreign, "the group assigned partitions of topics that this member does not subscribe to");
        }
        // The leader holds back what was claimed and must move, until its owner joins without it. A static member
        // that restarts is given its old assignment, even if it now reads other topics.
        self.must_rejoin |= self.is_cooperative() && !claimed.iter().all(|claim| partitions.contains(claim));
        self.must_rejoin |= !foreign.is_empty() && self.last.generation.is_none();
        self.last = LastAssignment {
            partitions: partitions.iter().cloned().collect(),
            generation: Some(membership.generation),
            user_data: assignment.user_data,
        };
        Ok(partitions)
    }

    pub(super) fn reset(&mut self) {
        self.stage = Stage::Join;
        self.assigned_by.clear();
        self.owned_counts.clear();
    }
}

/// A member that the leader left out has no bytes at all.
fn read_assignment(bytes: Bytes) -> Result<ConsumerProtocolAssignment, BoxError> {
    if bytes.is_empty() {
        return Ok(ConsumerProtocolAssignment::default());
    }
    let (_version, assignment) = decode_versioned(bytes, None)?;
    Ok(assignment)
}

/// The partitions of all the members, unless the group is rebalancing or was not described.
fn owned_partitions(mut response: DescribeGroupsResponse) -> Option<BTreeSet<TopicPartition>> {
    let group = response.groups.pop().filter(|group| group.error_code.is_ok() && group.group_state == "Stable")?;
    let mut owned = BTreeSet::new();
    for member in group.members {
        owned.extend(assignor::from_wire(read_assignment(member.member_assignment).ok()?.assigned_partitions));
    }
    Some(owned)
}

pub(super) fn describe(membership: &Membership) -> DescribeGroupsRequest {
    DescribeGroupsRequest { groups: vec![membership.group.clone()], ..Default::default() }
}

pub(super) fn heartbeat(membership: &Membership) -> HeartbeatRequest {
    HeartbeatRequest {
        group_id: membership.group.clone(),
        generation_id: membership.generation,
        member_id: membership.member_id.clone(),
        group_instance_id: membership.instance_id.clone(),
    }
}

pub(super) fn leave(Membership { group, member_id, .. }: &Membership) -> LeaveGroupRequest {
    let members = vec![MemberIdentity { member_id: member_id.clone(), ..Default::default() }];
    LeaveGroupRequest { group_id: group.clone(), member_id: member_id.clone(), members }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_skipped_generation_costs_the_partitions_only_if_a_member_leads() {
        for (leader, loses) in [("another", true), ("", false)] {
            let mut classic = Classic::new(&ConsumerConfig::default());
            let mut membership = Membership { generation: 3, ..Membership::new("group".to_owned(), None) };
            let response = JoinGroupResponse {
                generation_id: 7,
                protocol_name: Some("cooperative-sticky".to_owned()),
                leader: leader.to_owned(),
                member_id: "this".to_owned(),
                ..Default::default()
            };
            assert_eq!(classic.on_join(response, &mut membership).unwrap().is_some(), loses);
        }
    }
}
