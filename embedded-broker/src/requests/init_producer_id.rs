//! InitProducerId: an identity for an idempotent producer, or the next one of a transactional id.

use ottla_protocol::{
    ErrorCode,
    messages::init_producer_id::{InitProducerIdRequest, InitProducerIdResponse},
};

use super::{Call, Serve};
use crate::{producers::ProducerIdAndEpoch, transactions::Operation};

const PRODUCER_FENCED_FROM: i16 = 4;

impl Serve for InitProducerIdRequest {
    async fn serve(self, call: &mut Call<'_>) -> InitProducerIdResponse {
        match identify(&self, call).await {
            Ok(ProducerIdAndEpoch { id, epoch }) => {
                InitProducerIdResponse { producer_id: id, producer_epoch: epoch, ..Default::default() }
            }
            Err(error) => self.refuse(call, call.fenced_from(PRODUCER_FENCED_FROM, error)),
        }
    }

    fn refuse(self, _: &Call<'_>, error_code: ErrorCode) -> InitProducerIdResponse {
        InitProducerIdResponse { error_code, producer_id: -1, producer_epoch: -1, ..Default::default() }
    }
}

async fn identify(request: &InitProducerIdRequest, call: &Call<'_>) -> Result<ProducerIdAndEpoch, ErrorCode> {
    let node = call.node;
    let timeout_ms = request.transaction_timeout_ms;
    let claimed = match (request.producer_id, request.producer_epoch) {
        (-1, -1) => None,
        (-1, _) | (_, -1) => return Err(ErrorCode::INVALID_REQUEST),
        (id, epoch) => Some(ProducerIdAndEpoch { id, epoch }),
    };
    match request.transactional_id.as_deref() {
        Some("") => Err(ErrorCode::INVALID_REQUEST),
        Some(_) if !(1..=node.settings().transactions.max_timeout_ms).contains(&timeout_ms) => {
            Err(ErrorCode::INVALID_TRANSACTION_TIMEOUT)
        }
        Some(id) => node.transaction_shard(id)?.run(id, Operation::Init { timeout_ms, claimed }).await,
        // Without a transactional id Kafka never bumps an epoch: it hands out a new id.
        None => match node.interconnect.call_controller(|controller| controller.new_producer_id()).await {
            Ok(id) => Ok(ProducerIdAndEpoch { id, epoch: 0 }),
            Err(_) => Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS),
        },
    }
}
