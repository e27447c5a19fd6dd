//! JoinGroup: parked until the group's next generation begins.

use ottla_protocol::{
    ErrorCode,
    messages::join_group::{JoinGroupRequest, JoinGroupResponse},
};

use super::{Call, Serve};
use crate::groups::{JoinAttempt, join_error};

/// Choosing a protocol compares every member's list with the others. Clients offer a handful.
const MAX_PROTOCOLS: usize = 64;

impl Serve for JoinGroupRequest {
    const MAY_PARK: bool = true;

    async fn serve(self, call: &mut Call<'_>) -> JoinGroupResponse {
        if self.protocols.len() > MAX_PROTOCOLS {
            return self.refuse(call, ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        let member_id = self.member_id.clone();
        let joined = async {
            let shard = call.node.member_shard(&self.group_id)?;
            let attempt = JoinAttempt {
                request: self,
                version: call.version(),
                client_id: call.client_id(),
                client_host: call.peer.host,
            };
            shard.submit(|shard, context, reply| shard.join(context, attempt, reply)).await
        };
        joined.await.unwrap_or_else(|error| join_error(&member_id, error))
    }

    fn refuse(self, _: &Call<'_>, error: ErrorCode) -> JoinGroupResponse {
        join_error(&self.member_id, error)
    }
}
