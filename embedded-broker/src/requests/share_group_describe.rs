//! ShareGroupDescribe: the state and members of share groups.

use ottla_protocol::{
    ErrorCode,
    messages::share_group_describe::{DescribedGroup, ShareGroupDescribeRequest, ShareGroupDescribeResponse},
};

use super::{Call, Serve, describe_groups::GROUP_OPERATIONS, keep_distinct};
use crate::error::Refusal;

impl Serve for ShareGroupDescribeRequest {
    async fn serve(mut self, call: &mut Call<'_>) -> ShareGroupDescribeResponse {
        keep_distinct(&mut self.group_ids, String::clone);
        let authorized_operations = if self.include_authorized_operations { GROUP_OPERATIONS } else { i32::MIN };
        let mut response = ShareGroupDescribeResponse::default();
        for group_id in self.group_ids {
            let id = group_id.clone();
            let described = async {
                call.node.check_share_groups_enabled()?;
                let shard = call.node.member_shard(&id)?;
                shard.ask(move |shard, context| Ok(shard.share_group(&id)?.described(&id, context.image))).await?
            };
            response.groups.push(match described.await {
                Ok(group) => DescribedGroup { authorized_operations, ..group },
                Err(refusal) => failed(group_id, refusal),
            });
        }
        response
    }

    fn refuse(self, _: &Call<'_>, error: ErrorCode) -> ShareGroupDescribeResponse {
        let groups = self.group_ids.into_iter().map(|group_id| failed(group_id, error.into()));
        ShareGroupDescribeResponse { groups: groups.collect(), ..Default::default() }
    }
}

fn failed(group_id: String, refusal: Refusal) -> DescribedGroup {
    DescribedGroup { group_id, error_code: refusal.code, error_message: refusal.message, ..Default::default() }
}
