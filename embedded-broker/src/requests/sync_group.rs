//! SyncGroup: parked until the leader's assignment is stored.

use ottla_protocol::{
    ErrorCode,
    messages::sync_group::{SyncGroupRequest, SyncGroupResponse},
};

use super::{Call, Serve};
use crate::groups::sync_error;

impl Serve for SyncGroupRequest {
    const MAY_PARK: bool = true;

    async fn serve(self, call: &mut Call<'_>) -> SyncGroupResponse {
        if call.version() >= 5 && (self.protocol_type.is_none() || self.protocol_name.is_none()) {
            return sync_error(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        let synced = async {
            call.node
                .member_shard(&self.group_id)?
                .submit(|shard, context, reply| shard.sync(context, self, reply))
                .await
        };
        synced.await.unwrap_or_else(sync_error)
    }

    fn refuse(self, _: &Call<'_>, error: ErrorCode) -> SyncGroupResponse {
        sync_error(error)
    }
}
