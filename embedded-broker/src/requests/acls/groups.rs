//! The ACL checks of the APIs that work on groups and their offsets.

use std::collections::BTreeSet;

use ottla_protocol::{
    ErrorCode,
    messages::{
        consumer_group_describe::{ConsumerGroupDescribeRequest, DescribedGroup},
        consumer_group_heartbeat::ConsumerGroupHeartbeatRequest,
        delete_groups::DeleteGroupsRequest,
        describe_groups::DescribeGroupsRequest,
        find_coordinator::{FindCoordinatorRequest, FindCoordinatorResponse},
        heartbeat::HeartbeatRequest,
        join_group::JoinGroupRequest,
        leave_group::LeaveGroupRequest,
        list_groups::ListGroupsRequest,
        offset_commit::OffsetCommitRequest,
        offset_delete::{
            OffsetDeleteRequest, OffsetDeleteResponse, OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
        },
        offset_fetch::{
            OffsetFetchRequest, OffsetFetchResponse, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
        },
        sync_group::SyncGroupRequest,
    },
};

use super::{Access, Authorize, Call, Serve, authorize, denial, require, split_off};
use crate::{
    AclOperation::{Delete, Describe, Read},
    AclResourceType::{Group, Topic, TransactionalId},
    requests::{find_coordinator, offset_fetch},
};

authorize! {
    JoinGroupRequest, |request, access| needs require(access, Read, Group, &request.group_id),;
    SyncGroupRequest, |request, access| needs require(access, Read, Group, &request.group_id),;
    HeartbeatRequest, |request, access| needs require(access, Read, Group, &request.group_id),;
    LeaveGroupRequest, |request, access| needs require(access, Read, Group, &request.group_id),;
    ConsumerGroupHeartbeatRequest, |request, access|
        needs require(access, Read, Group, &request.group_id),
        needs request.subscribed_topic_names.iter().flatten()
            .try_for_each(|name| require(access, Describe, Topic, name)),
    ;
    ConsumerGroupDescribeRequest, |request, access|
        each group in group_ids -> groups: Group if access.check(Describe, Group, group),
        then |response| for group in &mut response.groups {
            censor(group, access);
        },
    ;
    OffsetCommitRequest, |request, access|
        needs require(access, Read, Group, &request.group_id),
        each topic in topics -> topics: Topic if access.topic(Read, &topic.name, topic.topic_id),
    ;
    DescribeGroupsRequest, |request, access|
        each group in groups -> groups: Group if access.check(Describe, Group, group),
        then |response| for group in &mut response.groups {
            access.narrow(&mut group.authorized_operations, Group, &group.group_id);
        },
    ;
    DeleteGroupsRequest, |request, access|
        each group in groups_names -> results: Group if access.check(Delete, Group, group),
    ;
    ListGroupsRequest, |request, access|
        then |response| if !access.may_on_cluster(Describe) {
            response.groups.retain(|group| access.may(Describe, Group, &group.group_id));
        },
    ;
}

/// A group is not described to whoever may not see all the topics of its members.
fn censor(group: &mut DescribedGroup, access: &Access<'_>) {
    access.narrow(&mut group.authorized_operations, Group, &group.group_id);
    let assignments = group.members.iter().flat_map(|member| [&member.assignment, &member.target_assignment]);
    if !assignments.flat_map(|it| &it.topic_partitions).all(|topic| access.check(Describe, Topic, &topic.topic_name)) {
        *group = DescribedGroup { group_id: group.group_id.clone(), error_code: denial(Topic), ..Default::default() };
    }
}

impl Authorize for FindCoordinatorRequest {
    async fn authorize(mut self, call: &mut Call<'_>, access: &Access<'_>) -> FindCoordinatorResponse {
        let kind = if self.key_type == find_coordinator::TRANSACTION { TransactionalId } else { Group };
        let is_allowed = |key: &String| access.check(Describe, kind, key);
        if call.version() < find_coordinator::BATCHED_FROM && !is_allowed(&self.key) {
            return self.refuse(call, denial(kind));
        }
        let denied = Self { coordinator_keys: split_off(&mut self.coordinator_keys, is_allowed), ..Default::default() };
        let mut response = self.serve(call).await;
        response.coordinators.extend(denied.refuse(call, denial(kind)).coordinators);
        response
    }
}

impl Authorize for OffsetFetchRequest {
    async fn authorize(mut self, call: &mut Call<'_>, access: &Access<'_>) -> OffsetFetchResponse {
        if call.version() < offset_fetch::BATCHED_FROM && !access.check(Describe, Group, &self.group_id) {
            return self.refuse(call, denial(Group));
        }
        let groups = split_off(&mut self.groups, |group| access.check(Describe, Group, &group.group_id));
        // A topic that was named is refused. One that was not must not even show.
        let names_topics = self.topics.is_some();
        crate::requests::keep_distinct(&mut self.groups, |group| group.group_id.clone());
        let naming_topics: BTreeSet<_> =
            self.groups.iter().filter(|it| it.topics.is_some()).map(|it| it.group_id.clone()).collect();
        let mut response = self.serve(call).await;
        let error_code = ErrorCode::TOPIC_AUTHORIZATION_FAILED;

        response.topics.retain(|topic| names_topics || access.may(Describe, Topic, &topic.name));
        for topic in response.topics.iter_mut().filter(|topic| !access.check(Describe, Topic, &topic.name)) {
            for it in &mut topic.partitions {
                let partition_index = it.partition_index;
                let metadata = Some(String::new());
                *it = OffsetFetchResponsePartition {
                    partition_index,
                    committed_offset: -1,
                    committed_leader_epoch: -1,
                    metadata,
                    error_code,
                };
            }
        }
        for group in &mut response.groups {
            group
                .topics
                .retain(|topic| naming_topics.contains(&group.group_id) || access.may(Describe, Topic, &topic.name));
            for topic in group.topics.iter_mut().filter(|topic| !access.topic(Describe, &topic.name, topic.topic_id)) {
                for it in &mut topic.partitions {
                    let partition_index = it.partition_index;
                    let metadata = Some(String::new());
                    *it = OffsetFetchResponsePartitions {
                        partition_index,
                        committed_offset: -1,
                        committed_leader_epoch: -1,
                        metadata,
                        error_code,
                    };
                }
            }
        }
        response.groups.extend(Self { groups, ..Default::default() }.refuse(call, denial(Group)).groups);
        response
    }
}

impl Authorize for OffsetDeleteRequest {
    async fn authorize(mut self, call: &mut Call<'_>, access: &Access<'_>) -> OffsetDeleteResponse {
        if let Err(error) = require(access, Delete, Group, &self.group_id) {
            return self.refuse(call, error);
        }
        let denied = split_off(&mut self.topics, |topic| access.check(Read, Topic, &topic.name));
        let mut response = self.serve(call).await;
        let error_code = denial(Topic);
        for topic in denied.into_iter().filter(|_| response.error_code.is_ok()) {
            let indexes = topic.partitions.iter().map(|partition| partition.partition_index);
            let partitions =
                indexes.map(|partition_index| OffsetDeleteResponsePartition { partition_index, error_code });
            response.topics.push(OffsetDeleteResponseTopic { partitions: partitions.collect(), name: topic.name });
        }
        response
    }
}
