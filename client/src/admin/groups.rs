//! Listing, describing and deleting groups, whichever protocol their members speak.

use bytes::Bytes;
use ottla_protocol::{
    ErrorCode, TopicPartition,
    messages::{
        consumer_group_describe::{self, ConsumerGroupDescribeRequest},
        consumer_protocol::ConsumerProtocolAssignment,
        delete_groups::DeleteGroupsRequest,
        describe_groups::{self, DescribeGroupsRequest},
        list_groups::{ListGroupsRequest, ListedGroup},
        share_group_describe::{self, ShareGroupDescribeRequest},
    },
    wire::decode_versioned,
};

use super::{
    Admin, BrokerDescription, Outcomes, described, named, named_variants,
    operation::{Operation, check_code, refusal, sorted_partitions},
    outcomes::left_out,
};
use crate::Result;

named_variants! {
    /// What a group is doing. It prints as Kafka names it.
    pub enum GroupState {
        /// It has no members, though it may have offsets.
        Empty,
        /// A classic group waits for its members to join again.
        PreparingRebalance,
        /// A classic group waits for its leader's assignment.
        CompletingRebalance,
        /// The coordinator has yet to compute a new assignment.
        Assigning,
        /// Members are moving to a new assignment.
        Reconciling,
        /// Every member has its assignment.
        Stable,
        /// It is being removed.
        Dead,
    }

    /// The protocol by which a group's members are coordinated. It prints as Kafka names it.
    pub enum GroupType {
        /// JoinGroup and SyncGroup, in which one member assigns.
        Classic,
        /// KIP-848, in which the coordinator assigns.
        Consumer,
        /// KIP-932, in which members share a partition's records.
        Share,
        /// KIP-1071, for Kafka Streams.
        Streams,
    }
}

described! {
    /// A group that exists.
    pub struct GroupListing {
        /// Its `group.id`.
        id: String => &str = String::as_str,
        /// What it is doing.
        state: GroupState,
        /// How it is coordinated.
        group_type: GroupType,
        /// What its members are, such as `consumer` or `connect`. It is empty if the group only ever held offsets.
        protocol_type: String => &str = String::as_str,
    }

    /// A classic, consumer or share group, with its members.
    pub struct GroupDescription {
        /// Its `group.id`.
        id: String => &str = String::as_str,
        /// What it is doing.
        state: GroupState,
        /// How it is coordinated.
        group_type: GroupType,
        /// What its members are, such as `consumer` or `connect`. It is empty if the group only ever held offsets.
        protocol_type: String => &str = String::as_str,
        /// The assignor in use. A classic group has one only while it is stable.
        assignor: Option<String> => Option<&str> = Option::as_deref,
        /// The broker that coordinates it.
        coordinator: BrokerDescription => &BrokerDescription = std::convert::identity,
        /// The group epoch, unless it is a classic group.
        epoch: Option<i32>,
        /// The group epoch that the target assignment was computed for, unless it is a classic group.
        assignment_epoch: Option<i32>,
        /// Its members, by id.
        members: Vec<MemberDescription> => &[MemberDescription] = Vec::as_slice,
    }

    /// One member of a group.
    pub struct MemberDescription {
        /// The id that it has in the group.
        id: String => &str = String::as_str,
        /// Its `group.instance.id`, if it is a static member.
        instance_id: Option<String> => Option<&str> = Option::as_deref,
        /// Its `client.id`.
        client_id: String => &str = String::as_str,
        /// Its address as the coordinator sees it, such as `/127.0.0.1`.
        host: String => &str = String::as_str,
        /// The partitions that it owns, in order. A member that is not a consumer has none.
        assignment: Vec<TopicPartition> => &[TopicPartition] = Vec::as_slice,
        /// The partitions that it is to own, under KIP-848.
        target_assignment: Option<Vec<TopicPartition>> => Option<&[TopicPartition]> = Option::as_deref,
        /// The member epoch, unless it is in a classic group.
        epoch: Option<i32>,
        /// Its subscription as it sent it, in a classic group. What that holds depends on the group's protocol type.
        encoded_subscription: Option<Bytes> => Option<&[u8]> = Option::as_deref,
        /// Its assignment as the leader sent it, in a classic group.
        encoded_assignment: Option<Bytes> => Option<&[u8]> = Option::as_deref,
    }
}

impl GroupListing {
    fn of(group: ListedGroup) -> Self {
        let group_type = match group.group_type.as_str() {
            // A broker that does not say has only classic groups.
            "" => GroupType::Classic,
            name => GroupType::decode(name),
        };
        let state = GroupState::decode(&group.group_state);
        Self { id: group.group_id, state, group_type, protocol_type: group.protocol_type }
    }
}

impl Admin {
    /// Every group of any kind, by id. It fails unless every broker that is up answers.
    pub async fn list_groups(&self) -> Result<Vec<GroupListing>> {
        let operation = &self.read_operation("list groups");
        let ask = |broker: BrokerDescription| async move {
            let response = operation.send(&broker, &ListGroupsRequest::default()).await?;
            check_code(response.error_code, None)?;
            Ok(response.groups)
        };
        let listed = operation.retry(|| operation.ask_every_broker(ask)).await?;
        let mut groups: Vec<_> = listed.into_iter().flatten().map(GroupListing::of).collect();
        groups.sort_by(|a, b| a.id.cmp(&b.id));
        // A group that is changing coordinators may be listed by both.
        groups.dedup_by(|a, b| a.id == b.id);
        Ok(groups)
    }

    /// A group's state and members. If it does not exist, the error's code is [`ErrorCode::GROUP_ID_NOT_FOUND`].
    pub async fn describe_group(&self, group: &str) -> Result<GroupDescription> {
        self.describe_groups([group]).await.only()
    }

    /// [`describe_group`](Self::describe_group) for several groups.
    pub async fn describe_groups(
        &self,
        groups: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Outcomes<String, GroupDescription> {
        let operation = self.read_operation("describe group");
        operation.retry_each_separately(named(groups), |group, ()| operation.describe_group(group)).await
    }

    /// Deletes a group with its offsets. If it has members, the error's code is [`ErrorCode::NON_EMPTY_GROUP`].
    pub async fn delete_group(&self, group: &str) -> Result<()> {
        self.delete_groups([group]).await.only()
    }

    /// [`delete_group`](Self::delete_group) for several groups.
    pub async fn delete_groups(&self, groups: impl IntoIterator<Item = impl AsRef<str>>) -> Outcomes<String> {
        let operation = &self.write_operation("delete group");
        let attempt = |group: String, ()| async move {
            let coordinator = operation.coordinator(&group).await?;
            let mut response = operation.send(&coordinator, &DeleteGroupsRequest { groups_names: vec![group] }).await?;
            check_code(response.results.pop().ok_or_else(left_out)?.error_code, None)
        };
        operation.retry_each_separately(named(groups), attempt).await
    }
}

impl Operation {
    /// Makes one attempt to describe a group. Each kind has its own API, which says that a group of another kind
    /// does not exist.
    pub(super) async fn describe_group(&self, group: String) -> Result<GroupDescription> {
        let coordinator = self.coordinator(&group).await?;
        if self.version::<ConsumerGroupDescribeRequest>(&coordinator).await?.is_some() {
            let request = ConsumerGroupDescribeRequest { group_ids: vec![group.clone()], ..Default::default() };
            let described = self.send(&coordinator, &request).await?.groups.pop().ok_or_else(left_out)?;
            match described.error_code {
                ErrorCode::NONE => return Ok(consumer_group(described, coordinator)),
                ErrorCode::GROUP_ID_NOT_FOUND | ErrorCode::UNSUPPORTED_VERSION => {}
                code => return Err(refusal(code, described.error_message.as_deref())),
            }
        }
        let request = DescribeGroupsRequest { groups: vec![group.clone()], ..Default::default() };
        let described = self.send(&coordinator, &request).await?.groups.pop().ok_or_else(left_out)?;
        if described.error_code == ErrorCode::GROUP_ID_NOT_FOUND
            && self.version::<ShareGroupDescribeRequest>(&coordinator).await?.is_some()
        {
            let request = ShareGroupDescribeRequest { group_ids: vec![group], ..Default::default() };
            let described = self.send(&coordinator, &request).await?.groups.pop().ok_or_else(left_out)?;
            if described.error_code != ErrorCode::UNSUPPORTED_VERSION {
                check_code(described.error_code, described.error_message.as_deref())?;
                return Ok(share_group(described, coordinator));
            }
        }
        check_code(described.error_code, described.error_message.as_deref())?;
        match classic_group(described, coordinator) {
            // This is how brokers before Kafka 4.0 say it (KIP-1043).
            group if group.state == GroupState::Dead => Err(refusal(ErrorCode::GROUP_ID_NOT_FOUND, None)),
            group => Ok(group),
        }
    }
}

/// The partitions in a classic member's assignment. The coordinator keeps whatever bytes the group's leader sent, and
/// has none before the first assignment.
fn classic_assignment(assignment: Bytes) -> Vec<TopicPartition> {
    let Ok((_version, assignment)) = decode_versioned::<ConsumerProtocolAssignment>(assignment, None) else {
        return Vec::new();
    };
    sorted_partitions(assignment.assigned_partitions.into_iter().map(|topic| (topic.topic, topic.partitions)))
}

fn by_id(members: impl Iterator<Item = MemberDescription>) -> Vec<MemberDescription> {
    let mut members: Vec<_> = members.collect();
    members.sort_by(|a, b| a.id.cmp(&b.id));
    members
}

fn classic_group(group: describe_groups::DescribedGroup, coordinator: BrokerDescription) -> GroupDescription {
    let has_consumers = group.protocol_type == "consumer";
    let members = group.members.into_iter().map(|member| MemberDescription {
        id: member.member_id,
        instance_id: member.group_instance_id,
        client_id: member.client_id,
        host: member.client_host,
        assignment: if has_consumers { classic_assignment(member.member_assignment.clone()) } else { Vec::new() },
        target_assignment: None,
        epoch: None,
        encoded_subscription: Some(member.member_metadata).filter(|bytes| !bytes.is_empty()),
        encoded_assignment: Some(member.member_assignment).filter(|bytes| !bytes.is_empty()),
    });
    GroupDescription {
        members: by_id(members),
        id: group.group_id,
        state: GroupState::decode(&group.group_state),
        group_type: GroupType::Classic,
        protocol_type: group.protocol_type,
        assignor: Some(group.protocol_data).filter(|name| !name.is_empty()),
        coordinator,
        epoch: None,
        assignment_epoch: None,
    }
}

fn partitions(assignment: consumer_group_describe::Assignment) -> Vec<TopicPartition> {
    sorted_partitions(assignment.topic_partitions.into_iter().map(|topic| (topic.topic_name, topic.partitions)))
}

fn share_group(group: share_group_describe::DescribedGroup, coordinator: BrokerDescription) -> GroupDescription {
    let members = group.members.into_iter().map(|member| MemberDescription {
        id: member.member_id,
        instance_id: None,
        client_id: member.client_id,
        host: member.client_host,
        assignment: partitions(member.assignment),
        target_assignment: None,
        epoch: Some(member.member_epoch),
        encoded_subscription: None,
        encoded_assignment: None,
    });
    GroupDescription {
        members: by_id(members),
        id: group.group_id,
        state: GroupState::decode(&group.group_state),
        group_type: GroupType::Share,
        protocol_type: "share".to_owned(),
        assignor: Some(group.assignor_name).filter(|name| !name.is_empty()),
        coordinator,
        epoch: Some(group.group_epoch),
        assignment_epoch: Some(group.assignment_epoch),
    }
}

fn consumer_group(group: consumer_group_describe::DescribedGroup, coordinator: BrokerDescription) -> GroupDescription {
    let members = group.members.into_iter().map(|member| MemberDescription {
        id: member.member_id,
        instance_id: member.instance_id,
        client_id: member.client_id,
        host: member.client_host,
        assignment: partitions(member.assignment),
        target_assignment: Some(partitions(member.target_assignment)),
        epoch: Some(member.member_epoch),
        encoded_subscription: None,
        encoded_assignment: None,
    });
    GroupDescription {
        id: group.group_id,
        state: GroupState::decode(&group.group_state),
        group_type: GroupType::Consumer,
        protocol_type: "consumer".to_owned(),
        assignor: Some(group.assignor_name).filter(|name| !name.is_empty()),
        coordinator,
        epoch: Some(group.group_epoch),
        assignment_epoch: Some(group.assignment_epoch),
        members: by_id(members),
    }
}
