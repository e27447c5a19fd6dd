//! AddOffsetsToTxn: adds the group's partition of `__consumer_offsets` to a transaction.

use ottla_protocol::{
    ErrorCode, TopicPartition,
    messages::add_offsets_to_txn::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse},
};

use super::{Call, Serve};
use crate::{
    producers::{ProducerIdAndEpoch, TransactionVersion},
    settings::OFFSETS_TOPIC,
    transactions::Operation,
};

const PRODUCER_FENCED_FROM: i16 = 2;

impl Serve for AddOffsetsToTxnRequest {
    async fn serve(self, call: &mut Call<'_>) -> AddOffsetsToTxnResponse {
        let node = call.node;
        let id = &self.transactional_id;
        let producer = ProducerIdAndEpoch { id: self.producer_id, epoch: self.producer_epoch };
        let added = async {
            let shard = node.transaction_shard(id)?;
            // A producer sends this before it looks for the group's coordinator.
            node.ensure_internal_topic(OFFSETS_TOPIC).await?;
            let index = node.image().coordinator_partition(OFFSETS_TOPIC, &self.group_id);
            let partition = TopicPartition::new(OFFSETS_TOPIC, index.ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)?);
            shard
                .run(id, Operation::Add { producer, partitions: vec![partition], version: TransactionVersion::V1 })
                .await
        };
        match added.await {
            Ok(_) => AddOffsetsToTxnResponse::default(),
            Err(error) => self.refuse(call, call.fenced_from(PRODUCER_FENCED_FROM, error)),
        }
    }

    fn refuse(self, _: &Call<'_>, error_code: ErrorCode) -> AddOffsetsToTxnResponse {
        AddOffsetsToTxnResponse { error_code, ..Default::default() }
    }
}
