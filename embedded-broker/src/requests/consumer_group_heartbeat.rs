//! ConsumerGroupHeartbeat: answered once what it changes is in `__consumer_offsets`.

use ottla_protocol::{
    ErrorCode, Uuid,
    messages::consumer_group_heartbeat::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse},
};

use super::{Call, Serve};
use crate::{error::Refusal, groups::Heartbeat, metadata::Feature};

impl Serve for ConsumerGroupHeartbeatRequest {
    async fn serve(self, call: &mut Call<'_>) -> ConsumerGroupHeartbeatResponse {
        if call.node.feature_level(&Feature::GROUP) == 0 {
            return self.refuse(call, ErrorCode::UNSUPPORTED_VERSION);
        }
        let heartbeat = Heartbeat {
            request: self,
            version: call.version(),
            client_id: call.client_id(),
            client_host: call.client_host(),
        };
        let answered = async {
            heartbeat.validate(&call.node.settings().groups)?;
            let shard = call.node.groups.shard_for(&heartbeat.request.group_id)?;
            shard.submit(move |shard, context, reply| shard.consumer_heartbeat(context, heartbeat, reply)).await?
        };
        answered.await.unwrap_or_else(|refusal: Refusal| ConsumerGroupHeartbeatResponse {
            error_code: refusal.code,
            error_message: refusal.message,
            ..Default::default()
        })
    }

    fn refuse(self, _: &Call<'_>, error_code: ErrorCode) -> ConsumerGroupHeartbeatResponse {
        ConsumerGroupHeartbeatResponse { error_code, ..Default::default() }
    }

    fn topics(&self) -> impl Iterator<Item = (&str, Uuid)> {
        self.subscribed_topic_names.iter().flatten().map(|name| (name.as_str(), Uuid::ZERO))
    }
}
