//! One Produce request, and what its response means for each batch in it.

use bytes::Bytes;
use ottla_protocol::{
    ErrorCode, TopicPartition, Uuid,
    messages::produce::{
        PartitionProduceData, PartitionProduceResponse, ProduceRequest, ProduceResponse, TopicProduceData,
    },
};

use super::{
    attempt::SendAttempt,
    completion::Outcome,
    incomplete::BatchId,
    producer_id::{ProducerIdAndEpoch, ProducerProtocol},
};
use crate::{
    Acks, Error, ErrorKind, Result,
    metadata::Hints,
    net::{self, Answers, CallOptions},
    settings::ProducerConfig,
};

/// The last version that names topics instead of giving their ids.
const LAST_VERSION_WITH_NAMES: i16 = 12;

/// A later version tells the broker that a transactional producer follows the second protocol.
const LAST_VERSION_OF_FIRST_PROTOCOL: i16 = 11;

/// A batch in a request.
#[derive(Debug)]
pub(super) struct InFlightBatch {
    pub(super) partition: TopicPartition,
    pub(super) topic_id: Uuid,
    pub(super) batch_id: BatchId,
    pub(super) attempt: SendAttempt,
}

/// A batch and its bytes, on the way into a request.
pub(super) struct SealedBatch {
    pub(super) in_flight: InFlightBatch,
    pub(super) bytes: Bytes,
}

/// Builds the request. `batches` must be sorted by partition.
pub(super) fn request(
    batches: &[SealedBatch],
    config: &ProducerConfig,
    identity: Option<ProducerIdAndEpoch>,
    timeout_ms: i32,
) -> (ProduceRequest, CallOptions) {
    let acks = config.acks;
    let topic_data = net::by_topic(
        batches,
        |batch| batch.in_flight.partition.topic(),
        |batch| PartitionProduceData {
            index: batch.in_flight.partition.partition(),
            records: Some(batch.bytes.clone()),
        },
        |batch, partition_data| TopicProduceData {
            name: batch.in_flight.partition.topic().to_owned(),
            topic_id: batch.in_flight.topic_id,
            partition_data,
        },
    );

    let max_version = if identity.is_some_and(|identity| identity.protocol == ProducerProtocol::TransactionsV1) {
        LAST_VERSION_OF_FIRST_PROTOCOL
    } else if batches.iter().any(|batch| batch.in_flight.topic_id.is_zero()) {
        LAST_VERSION_WITH_NAMES
    } else {
        i16::MAX
    };
    let options = CallOptions { expects_reply: acks != Acks::None, ..CallOptions::up_to(max_version) };
    let acks = match acks {
        Acks::All => -1,
        Acks::Leader => 1,
        Acks::None => 0,
    };
    (ProduceRequest { transactional_id: config.transactional_id.clone(), acks, timeout_ms, topic_data }, options)
}

/// What became of each batch of a request, and the new leaders that its response names.
pub(super) fn outcomes(
    sent: &[InFlightBatch],
    response: Result<ProduceResponse>,
    acks: Acks,
) -> (Vec<Result<Outcome>>, Hints) {
    let mut hints = Hints::default();
    let response = match response {
        Ok(response) => response,
        Err(error) => {
            return (sent.iter().map(|batch| Err(error.clone().in_partition(&batch.partition))).collect(), hints);
        }
    };
    for node in &response.node_endpoints {
        hints.add_broker(node.node_id, &node.host, node.port);
    }
    let topics = response.responses.iter().map(|topic| (&*topic.name, topic.topic_id, &*topic.partition_responses));
    let answers = Answers::new(topics, |answer| answer.index);
    let mut outcomes = Vec::with_capacity(sent.len());
    for InFlightBatch { partition, topic_id, .. } in sent {
        let answer = answers.get(partition, *topic_id);
        if let Some(leader) = answer.map(|answer| &answer.current_leader).filter(|leader| leader.leader_id >= 0) {
            hints.add_leader(partition.clone(), *topic_id, leader.leader_id, leader.leader_epoch);
        }
        let outcome = match answer {
            _ if acks == Acks::None => {
                Ok(Outcome::Stored { partition: partition.partition(), base_offset: -1, append_time_ms: -1 })
            }
            Some(answer) => partition_outcome(partition, answer),
            None => Err(Error::new(ErrorKind::Connection, "the broker's answer leaves the partition out")
                .possibly_written(true)),
        };
        outcomes.push(outcome.map_err(|error| error.in_partition(partition)));
    }
    (outcomes, hints)
}

fn partition_outcome(partition: &TopicPartition, answer: &PartitionProduceResponse) -> Result<Outcome> {
    let base_offset = match answer.error_code {
        ErrorCode::NONE => answer.base_offset,
        // The broker has the batch, and no longer remembers where.
        ErrorCode::DUPLICATE_SEQUENCE_NUMBER => -1,
        code => {
            let about_a_record =
                answer.record_errors.first().and_then(|error| error.batch_index_error_message.as_deref());
            let explanation = about_a_record.or(answer.error_message.as_deref());
            let error = Error::refused(format_args!("a write to {partition}"), code, explanation);
            return Err(error.possibly_written(may_follow_an_append(code)));
        }
    };
    Ok(Outcome::Stored { partition: answer.index, base_offset, append_time_ms: answer.log_append_time_ms })
}

/// A leader appends first and then waits for its followers, so some errors come with the batch already in its log.
fn may_follow_an_append(code: ErrorCode) -> bool {
    code.name().is_none()
        || matches!(
            code,
            ErrorCode::REQUEST_TIMED_OUT
                | ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND
                | ErrorCode::NOT_LEADER_OR_FOLLOWER
                | ErrorCode::KAFKA_STORAGE_ERROR
                | ErrorCode::NETWORK_EXCEPTION
                | ErrorCode::UNKNOWN_SERVER_ERROR
        )
}
