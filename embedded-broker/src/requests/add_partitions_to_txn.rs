//! AddPartitionsToTxn: all of a transaction's partitions are added, or none. A client's request is a batch of one.

use ottla_protocol::{
    ErrorCode, TopicPartition, Uuid,
    messages::add_partitions_to_txn::{
        AddPartitionsToTxnPartitionResult, AddPartitionsToTxnRequest, AddPartitionsToTxnResponse,
        AddPartitionsToTxnResult, AddPartitionsToTxnTopicResult, AddPartitionsToTxnTransaction,
    },
};

use super::{Call, Serve};
use crate::{
    producers::{ProducerIdAndEpoch, TransactionVersion},
    transactions::Operation,
};

const PRODUCER_FENCED_FROM: i16 = 2;
pub(super) const BATCHED_FROM: i16 = 4;

impl Serve for AddPartitionsToTxnRequest {
    async fn serve(self, call: &mut Call<'_>) -> AddPartitionsToTxnResponse {
        let mut results = Vec::new();
        for transaction in as_batch(self, call) {
            let mut codes = add(call, &transaction).await.into_iter();
            results.push(result(transaction, || codes.next().unwrap_or_default()));
        }
        respond(results, call)
    }

    fn refuse(self, call: &Call<'_>, error_code: ErrorCode) -> AddPartitionsToTxnResponse {
        if call.version() >= BATCHED_FROM {
            return AddPartitionsToTxnResponse { error_code, ..Default::default() };
        }
        respond(as_batch(self, call).into_iter().map(|transaction| result(transaction, || error_code)).collect(), call)
    }

    fn topics(&self) -> impl Iterator<Item = (&str, Uuid)> {
        let batched = self.transactions.iter().flat_map(|transaction| &transaction.topics);
        batched.chain(&self.v3_and_below_topics).map(|topic| (topic.name.as_str(), Uuid::ZERO))
    }
}

fn as_batch(request: AddPartitionsToTxnRequest, call: &Call<'_>) -> Vec<AddPartitionsToTxnTransaction> {
    if call.version() >= BATCHED_FROM {
        return request.transactions;
    }
    vec![AddPartitionsToTxnTransaction {
        transactional_id: request.v3_and_below_transactional_id,
        producer_id: request.v3_and_below_producer_id,
        producer_epoch: request.v3_and_below_producer_epoch,
        verify_only: false,
        topics: request.v3_and_below_topics,
    }]
}

/// One code for each partition, in the order of the request.
async fn add(call: &Call<'_>, transaction: &AddPartitionsToTxnTransaction) -> Vec<ErrorCode> {
    let node = call.node;
    let id = transaction.transactional_id.as_str();
    let producer = ProducerIdAndEpoch { id: transaction.producer_id, epoch: transaction.producer_epoch };
    let partitions = match existing_partitions(call, transaction) {
        Ok(partitions) => partitions,
        Err(codes) => return codes,
    };
    let code = |error: Option<ErrorCode>| call.fenced_from(PRODUCER_FENCED_FROM, error.unwrap_or_default());
    let shard = match node.transaction_shard(id) {
        Ok(shard) => shard,
        Err(error) => return vec![error; partitions.len()],
    };
    if !transaction.verify_only {
        let version = if call.version() >= BATCHED_FROM { TransactionVersion::V2 } else { TransactionVersion::V1 };
        let count = partitions.len();
        return vec![code(shard.run(id, Operation::Add { producer, partitions, version }).await.err()); count];
    }
    let mut codes = Vec::new();
    for partition in partitions {
        codes.push(code(shard.run(id, Operation::Verify { producer, partition }).await.err()));
    }
    codes
}

/// If any partition does not exist, gives the code of each instead.
fn existing_partitions(
    call: &Call<'_>,
    transaction: &AddPartitionsToTxnTransaction,
) -> Result<Vec<TopicPartition>, Vec<ErrorCode>> {
    let image = call.node.image();
    let mut partitions = Vec::new();
    let mut codes = Vec::new();
    for topic in &transaction.topics {
        let found = image.find(&topic.name, None);
        let name = std::sync::Arc::<str>::from(topic.name.as_str());
        for &index in &topic.partitions {
            let missing = found.and_then(|topic| topic.partition(index)).err();
            codes.push(missing.unwrap_or(ErrorCode::OPERATION_NOT_ATTEMPTED));
            partitions.extend(missing.is_none().then(|| TopicPartition::new(name.clone(), index)));
        }
    }
    if partitions.len() == codes.len() { Ok(partitions) } else { Err(codes) }
}

fn result(
    transaction: AddPartitionsToTxnTransaction,
    mut next_code: impl FnMut() -> ErrorCode,
) -> AddPartitionsToTxnResult {
    let topics = transaction.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|partition_index| AddPartitionsToTxnPartitionResult {
            partition_index,
            partition_error_code: next_code(),
        });
        AddPartitionsToTxnTopicResult { name: topic.name, results_by_partition: partitions.collect() }
    });
    AddPartitionsToTxnResult { transactional_id: transaction.transactional_id, topic_results: topics.collect() }
}

fn respond(mut results: Vec<AddPartitionsToTxnResult>, call: &Call<'_>) -> AddPartitionsToTxnResponse {
    if call.version() >= BATCHED_FROM {
        return AddPartitionsToTxnResponse { results_by_transaction: results, ..Default::default() };
    }
    let results_by_topic_v3_and_below = results.pop().unwrap_or_default().topic_results;
    AddPartitionsToTxnResponse { results_by_topic_v3_and_below, ..Default::default() }
}
