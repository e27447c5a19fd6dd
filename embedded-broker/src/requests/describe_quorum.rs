//! DescribeQuorum: the one controller, as a quorum of one voter. It goes by the id of the first node, as in Kafka's
//! combined mode. The other nodes follow each decision before it is answered, so they are observers with no lag.

use ottla_protocol::{
    ErrorCode,
    messages::describe_quorum::{
        DescribeQuorumRequest, DescribeQuorumResponse, Node, PartitionData, ReplicaState, TopicData,
    },
};

use super::{Call, Serve};

const METADATA_TOPIC: &str = "__cluster_metadata";

impl Serve for DescribeQuorumRequest {
    async fn serve(self, call: &mut Call<'_>) -> DescribeQuorumResponse {
        let is_metadata = |name: &str, partitions: &[_]| name == METADATA_TOPIC && partitions == [Default::default()];
        if !matches!(&self.topics[..], [only] if is_metadata(&only.topic_name, &only.partitions)) {
            return unknown(self);
        }
        let image = call.node.image();
        let log_end_offset = image.record_count();
        let now_ms = call.node.environment.clock.time_of_day_ms();
        let leader_id = image.node_ids().first().copied().unwrap_or(call.node.id);
        let state = |replica_id| ReplicaState {
            replica_id,
            log_end_offset,
            last_fetch_timestamp: now_ms,
            last_caught_up_timestamp: now_ms,
            ..Default::default()
        };
        let partition = PartitionData {
            leader_id,
            high_watermark: log_end_offset,
            current_voters: vec![state(leader_id)],
            observers: image.running_ids().into_iter().filter(|id| *id != leader_id).map(state).collect(),
            ..Default::default()
        };
        DescribeQuorumResponse {
            topics: vec![TopicData { topic_name: METADATA_TOPIC.to_owned(), partitions: vec![partition] }],
            nodes: vec![Node { node_id: leader_id, listeners: Vec::new() }],
            ..Default::default()
        }
    }

    fn refuse(self, _: &Call<'_>, error_code: ErrorCode) -> DescribeQuorumResponse {
        DescribeQuorumResponse { error_code, ..Default::default() }
    }
}

fn unknown(request: DescribeQuorumRequest) -> DescribeQuorumResponse {
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|partition| PartitionData {
            partition_index: partition.partition_index,
            error_code: ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
            ..Default::default()
        });
        TopicData { partitions: partitions.collect(), topic_name: topic.topic_name }
    });
    DescribeQuorumResponse { topics: topics.collect(), ..Default::default() }
}
