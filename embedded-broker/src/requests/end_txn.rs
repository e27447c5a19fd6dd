//! EndTxn: answered once the decision is stored and, unless a disk refuses them, the markers too.

use ottla_protocol::{
    ErrorCode,
    messages::end_txn::{EndTxnRequest, EndTxnResponse},
};

use super::{Call, Serve};
use crate::{
    producers::{ProducerIdAndEpoch, TransactionVersion},
    transactions::Operation,
};

const PRODUCER_FENCED_FROM: i16 = 2;
const BUMPS_EPOCH_FROM: i16 = 5;

impl Serve for EndTxnRequest {
    async fn serve(self, call: &mut Call<'_>) -> EndTxnResponse {
        let node = call.node;
        let id = &self.transactional_id;
        let producer = ProducerIdAndEpoch { id: self.producer_id, epoch: self.producer_epoch };
        let version = if call.version() >= BUMPS_EPOCH_FROM { TransactionVersion::V2 } else { TransactionVersion::V1 };
        let end = Operation::End { producer, commit: self.committed, version };
        let ended = async { node.transaction_shard(id)?.run(id, end).await };
        match ended.await {
            Ok(next) => EndTxnResponse { producer_id: next.id, producer_epoch: next.epoch, ..Default::default() },
            Err(error) => self.refuse(call, call.fenced_from(PRODUCER_FENCED_FROM, error)),
        }
    }

    fn refuse(self, _: &Call<'_>, error_code: ErrorCode) -> EndTxnResponse {
        EndTxnResponse { error_code, ..Default::default() }
    }
}
