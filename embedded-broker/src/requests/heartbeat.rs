//! Heartbeat: keeps a member's session, and tells it of a rebalance.

use ottla_protocol::{
    ErrorCode,
    messages::heartbeat::{HeartbeatRequest, HeartbeatResponse},
};

use super::{Call, Serve};

impl Serve for HeartbeatRequest {
    async fn serve(self, call: &mut Call<'_>) -> HeartbeatResponse {
        let outcome = async {
            call.node.member_shard(&self.group_id)?.ask(move |shard, context| shard.heartbeat(context, &self)).await?
        };
        HeartbeatResponse { error_code: outcome.await.err().unwrap_or_default(), ..Default::default() }
    }

    fn refuse(self, _: &Call<'_>, error_code: ErrorCode) -> HeartbeatResponse {
        HeartbeatResponse { error_code, ..Default::default() }
    }
}
