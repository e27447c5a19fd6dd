//! The ACL checks of the APIs that work on share groups.

use std::collections::BTreeSet;

use ottla_protocol::{
    ErrorCode, Uuid,
    messages::{
        alter_share_group_offsets::AlterShareGroupOffsetsRequest,
        delete_share_group_offsets::DeleteShareGroupOffsetsRequest,
        describe_share_group_offsets::{DescribeShareGroupOffsetsRequest, DescribeShareGroupOffsetsResponsePartition},
        share_acknowledge::ShareAcknowledgeRequest,
        share_fetch::ShareFetchRequest,
        share_group_describe::{DescribedGroup, ShareGroupDescribeRequest},
        share_group_heartbeat::ShareGroupHeartbeatRequest,
    },
};

use super::{Access, Authorize, Call, Serve, authorize, denial, require, split_off};
use crate::{
    AclOperation::{Delete, Describe, Read},
    AclResourceType::{Group, Topic},
    requests::{keep_distinct, share_acknowledge, share_fetch},
};

authorize! {
    ShareGroupHeartbeatRequest, |request, access|
        needs require(access, Read, Group, &request.group_id),
        needs request.subscribed_topic_names.iter().flatten()
            .try_for_each(|name| require(access, Describe, Topic, name)),
    ;
    ShareGroupDescribeRequest, |request, access|
        each group in group_ids -> groups: Group if access.check(Describe, Group, group),
        then |response| for group in &mut response.groups {
            censor(group, access);
        },
    ;
    AlterShareGroupOffsetsRequest, |request, access|
        needs require(access, Read, Group, &request.group_id),
        each topic in topics -> responses: Topic if access.check(Read, Topic, &topic.topic_name),
    ;
    DeleteShareGroupOffsetsRequest, |request, access|
        needs require(access, Delete, Group, &request.group_id),
        each topic in topics -> responses: Topic if access.check(Read, Topic, &topic.topic_name),
    ;
}

/// A group is not described to whoever may not see all the topics of its members.
fn censor(group: &mut DescribedGroup, access: &Access<'_>) {
    access.narrow(&mut group.authorized_operations, Group, &group.group_id);
    let mut topics = group.members.iter().flat_map(|member| &member.assignment.topic_partitions);
    if !topics.all(|topic| access.check(Describe, Topic, &topic.topic_name)) {
        *group = DescribedGroup { group_id: group.group_id.clone(), error_code: denial(Topic), ..Default::default() };
    }
}

fn may_read(access: &Access<'_>, topic_id: Uuid) -> Result<(), ErrorCode> {
    if access.topic(Read, "", topic_id) { Ok(()) } else { Err(denial(Topic)) }
}

impl Authorize for ShareFetchRequest {
    async fn authorize(self, call: &mut Call<'_>, access: &Access<'_>) -> Self::Response {
        match require(access, Read, Group, self.group_id.as_deref().unwrap_or_default()) {
            Ok(()) => share_fetch::serve(self, call, &|topic_id| may_read(access, topic_id)).await,
            Err(error) => self.refuse(call, error),
        }
    }
}

impl Authorize for ShareAcknowledgeRequest {
    async fn authorize(self, call: &mut Call<'_>, access: &Access<'_>) -> Self::Response {
        match require(access, Read, Group, self.group_id.as_deref().unwrap_or_default()) {
            Ok(()) => share_acknowledge::serve(self, call, &|topic_id| may_read(access, topic_id)).await,
            Err(error) => self.refuse(call, error),
        }
    }
}

impl Authorize for DescribeShareGroupOffsetsRequest {
    async fn authorize(mut self, call: &mut Call<'_>, access: &Access<'_>) -> Self::Response {
        let groups = split_off(&mut self.groups, |group| access.check(Describe, Group, &group.group_id));
        keep_distinct(&mut self.groups, |group| group.group_id.clone());
        // A topic that was named is refused. One that was not must not even show.
        let naming_topics: BTreeSet<_> =
            self.groups.iter().filter(|it| it.topics.is_some()).map(|it| it.group_id.clone()).collect();
        let mut response = self.serve(call).await;
        for group in &mut response.groups {
            let names_topics = naming_topics.contains(&group.group_id);
            group.topics.retain(|topic| names_topics || access.may(Describe, Topic, &topic.topic_name));
            for topic in group.topics.iter_mut().filter(|topic| !access.check(Describe, Topic, &topic.topic_name)) {
                topic.topic_id = Uuid::ZERO;
                for partition in &mut topic.partitions {
                    *partition = DescribeShareGroupOffsetsResponsePartition {
                        partition_index: partition.partition_index,
                        start_offset: -1,
                        error_code: denial(Topic),
                        ..Default::default()
                    };
                }
            }
        }
        response.groups.extend(Self { groups }.refuse(call, denial(Group)).groups);
        response
    }
}
