//! DescribeGroups: the state and members of classic groups.

use ottla_protocol::{
    ErrorCode,
    messages::describe_groups::{DescribeGroupsRequest, DescribeGroupsResponse, DescribedGroup},
};

use super::{Call, Serve, keep_distinct};
use crate::groups::Group;

/// Earlier versions describe a group that does not exist as a dead one (KIP-1043).
const GROUP_ID_NOT_FOUND_FROM: i16 = 6;
/// All that can be done, which the ACL check narrows to what the client may do. One bit stands for each ACL operation.
pub(super) const GROUP_OPERATIONS: i32 = 0b1101_0100_1000;

impl Serve for DescribeGroupsRequest {
    async fn serve(mut self, call: &mut Call<'_>) -> DescribeGroupsResponse {
        keep_distinct(&mut self.groups, String::clone);
        let mut response = DescribeGroupsResponse::default();
        for group_id in self.groups {
            let id = group_id.clone();
            let described = async {
                let shard = call.node.groups.shard_for(&id)?;
                let found = shard.ask(move |shard, _| match shard.group(&id) {
                    Some(Group::Classic(group)) => Some(group.described()),
                    _ => None,
                });
                found.await
            };
            let mut group = match described.await {
                Ok(described) => described.unwrap_or_else(|| missing(group_id, call.version())),
                Err(error_code) => DescribedGroup { group_id, error_code, ..Default::default() },
            };
            if self.include_authorized_operations && group.error_code.is_ok() {
                group.authorized_operations = GROUP_OPERATIONS;
            }
            response.groups.push(group);
        }
        response
    }

    fn refuse(self, _: &Call<'_>, error_code: ErrorCode) -> DescribeGroupsResponse {
        let groups =
            self.groups.into_iter().map(|group_id| DescribedGroup { group_id, error_code, ..Default::default() });
        DescribeGroupsResponse { groups: groups.collect(), ..Default::default() }
    }
}

fn missing(group_id: String, version: i16) -> DescribedGroup {
    DescribedGroup {
        error_code: if version >= GROUP_ID_NOT_FOUND_FROM { ErrorCode::GROUP_ID_NOT_FOUND } else { ErrorCode::NONE },
        error_message: Some(format!("Group {group_id:.1024} not found.")),
        group_id,
        group_state: "Dead".into(),
        ..Default::default()
    }
}
