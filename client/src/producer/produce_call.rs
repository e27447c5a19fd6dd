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
    producer_id::{ProducerIdAndEpoch, ProducerProtocol},
};
use crate::{
    Acks, Error, ErrorKind, Result,
    metadata::Hints,
    net::{self, CallOptions},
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
    pub(super) batch_id: u64,
    pub(super) attempt: SendAttempt,
}

/// The request for batches that are in the order of their partitions.
pub(super) fn request(
    batches: &[(InFlightBatch, Bytes)],
    config: &ProducerConfig,
    identity: Option<ProducerIdAndEpoch>,
    timeout_ms: i32,
) -> (ProduceRequest, CallOptions) {
    let acks = config.acks;
    let topic_data = net::by_topic(
        batches,
        |(sent, _)| sent.partition.topic(),
        |(sent, bytes)| PartitionProduceData { index: sent.partition.partition(), records: Some(bytes.clone()) },
        |(sent, _), partition_data| TopicProduceData {
            name: sent.partition.topic().to_owned(),
            topic_id: sent.topic_id,
            partition_data,
        },
    );
    let mut options = CallOptions { expects_reply: acks != Acks::None, ..CallOptions::default() };
    if batches.iter().any(|(sent, _)| sent.topic_id.is_zero()) {
        options.max_version = LAST_VERSION_WITH_NAMES;
    }
    if identity.is_some_and(|identity| identity.protocol == ProducerProtocol::TransactionsV1) {
        options.max_version = LAST_VERSION_OF_FIRST_PROTOCOL;
    }
    let acks = match acks {
        Acks::All => -1,
        Acks::Leader => 1,
        Acks::None => 0,
    };
    (ProduceRequest { transactional_id: config.transactional_id.clone(), acks, timeout_ms, topic_data }, options)
}

/// The new leaders that a response names.
pub(super) fn hints(sent: &[InFlightBatch], response: &ProduceResponse) -> Hints {
    let mut hints = Hints::default();
    response.node_endpoints.iter().for_each(|node| hints.add_broker(node.node_id, &node.host, node.port));
    for topic in &response.responses {
        let is_its = |sent: &&InFlightBatch| {
            net::is_same_topic((sent.partition.topic(), sent.topic_id), (&topic.name, topic.topic_id))
        };
        let moved = topic.partition_responses.iter().filter(|answer| answer.current_leader.leader_id >= 0);
        hints.leaders.extend(moved.filter_map(|answer| {
            let sent = sent.iter().filter(|sent| sent.partition.partition() == answer.index).find(is_its)?;
            let leader = &answer.current_leader;
            Some((sent.partition.clone(), sent.topic_id, leader.leader_id, leader.leader_epoch))
        }));
    }
    hints
}

/// What became of each batch of a request.
pub(super) fn outcomes(
    sent: &[InFlightBatch],
    mut response: Result<ProduceResponse>,
    acks: Acks,
) -> Vec<Result<Outcome>> {
    if let Ok(response) = &mut response {
        response.responses.iter_mut().for_each(|topic| topic.partition_responses.sort_by_key(|answer| answer.index));
    }
    let result = |InFlightBatch { partition, topic_id, .. }: &InFlightBatch| {
        let response = response.as_ref().map_err(Error::clone)?;
        if acks == Acks::None {
            return Ok(Outcome::Stored { partition: partition.partition(), base_offset: -1, append_time_ms: -1 });
        }
        let mut topics = response
            .responses
            .iter()
            .filter(|topic| net::is_same_topic((partition.topic(), *topic_id), (&topic.name, topic.topic_id)));
        let answer = topics.find_map(|topic| {
            let index = topic.partition_responses.binary_search_by_key(&partition.partition(), |answer| answer.index);
            topic.partition_responses.get(index.ok()?)
        });
        let missing =
            || Error::new(ErrorKind::Connection, "the broker's answer leaves the partition out").possibly_written(true);
        partition_outcome(partition, answer.ok_or_else(missing)?)
    };
    sent.iter().map(|sent| result(sent).map_err(|error| error.in_partition(&sent.partition))).collect()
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
