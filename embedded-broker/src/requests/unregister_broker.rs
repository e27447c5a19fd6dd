//! UnregisterBroker: the controller forgets a node, so that it gets no new replicas and need not start again.

use ottla_protocol::{
    ErrorCode,
    messages::unregister_broker::{UnregisterBrokerRequest, UnregisterBrokerResponse},
};

use super::{Call, Serve};
use crate::error::Refusal;

impl Serve for UnregisterBrokerRequest {
    async fn serve(self, call: &mut Call<'_>) -> UnregisterBrokerResponse {
        let outcome = call.node.interconnect.call_controller(|controller| controller.unregister(self.broker_id)).await;
        let (error_code, error_message) = Refusal::fields(outcome);
        UnregisterBrokerResponse { error_code, error_message, ..Default::default() }
    }

    fn refuse(self, _: &Call<'_>, error_code: ErrorCode) -> UnregisterBrokerResponse {
        UnregisterBrokerResponse { error_code, ..Default::default() }
    }
}
