//! ShareGroupHeartbeat: answered once what it changes is in `__consumer_offsets`.

use ottla_protocol::{
    ErrorCode, Uuid,
    messages::share_group_heartbeat::{ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse},
};

use super::{Call, Serve};
use crate::{error::Refusal, groups::ShareHeartbeat};

impl Serve for ShareGroupHeartbeatRequest {
    async fn serve(self, call: &mut Call<'_>) -> ShareGroupHeartbeatResponse {
        let heartbeat = ShareHeartbeat { request: self, client_id: call.client_id(), client_host: call.client_host() };
        let answered = async {
            call.node.check_share_groups_enabled()?;
            heartbeat.validate()?;
            let shard = call.node.groups.shard_for(&heartbeat.request.group_id)?;
            shard.submit(move |shard, context, reply| shard.share_heartbeat(context, heartbeat, reply)).await?
        };
        answered.await.unwrap_or_else(|refusal: Refusal| ShareGroupHeartbeatResponse {
            error_code: refusal.code,
            error_message: refusal.message,
            ..Default::default()
        })
    }

    fn refuse(self, _: &Call<'_>, error_code: ErrorCode) -> ShareGroupHeartbeatResponse {
        ShareGroupHeartbeatResponse { error_code, ..Default::default() }
    }

    fn topics(&self) -> impl Iterator<Item = (&str, Uuid)> {
        self.subscribed_topic_names.iter().flatten().map(|name| (name.as_str(), Uuid::ZERO))
    }
}
