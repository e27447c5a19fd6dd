//! FindCoordinator: the node that leads a key's partition of an internal topic, which the first call creates.

use ottla_protocol::{
    ErrorCode,
    messages::find_coordinator::{Coordinator, FindCoordinatorRequest, FindCoordinatorResponse},
};

use super::{Call, Serve};
use crate::{
    error::Refusal,
    settings::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC},
};

const GROUP: i8 = 0;
pub(super) const TRANSACTION: i8 = 1;
pub(super) const BATCHED_FROM: i16 = 4;

impl Serve for FindCoordinatorRequest {
    async fn serve(self, call: &mut Call<'_>) -> FindCoordinatorResponse {
        let topic = match self.key_type {
            GROUP => Ok(OFFSETS_TOPIC),
            TRANSACTION => Ok(TRANSACTIONS_TOPIC),
            other => {
                Err(Refusal::new(ErrorCode::INVALID_REQUEST, format!("coordinators of type {other} are not served")))
            }
        };
        let topic = match topic {
            Ok(topic) => call.node.ensure_internal_topic(topic).await.map(|()| topic),
            refused => refused,
        };
        respond(self, call, topic)
    }

    fn refuse(self, call: &Call<'_>, error: ErrorCode) -> FindCoordinatorResponse {
        respond(self, call, Err(error.into()))
    }
}

fn respond(request: FindCoordinatorRequest, call: &Call<'_>, topic: Result<&str, Refusal>) -> FindCoordinatorResponse {
    let find = |key: String| {
        let node = topic.clone().and_then(|topic| Ok(call.node.image().coordinator_of(topic, &key)?));
        let found = node.as_ref().ok().and_then(|&node_id| call.locate(node_id));
        let (node_id, host, port) = found.map_or((-1, String::new(), -1), |it| (it.node_id, it.host, it.port));
        let (error_code, error_message) = Refusal::fields(node);
        Coordinator { key, node_id, host, port, error_code, error_message }
    };
    if call.version() < BATCHED_FROM {
        let Coordinator { node_id, host, port, error_code, error_message, .. } = find(request.key);
        return FindCoordinatorResponse { error_code, error_message, node_id, host, port, ..Default::default() };
    }
    let coordinators = request.coordinator_keys.into_iter().map(find).collect();
    FindCoordinatorResponse { coordinators, ..Default::default() }
}
