//! What a three-node cluster itself answers while it replicates. It runs on ours and on Apache Kafka, which is the judge.
//!
//! Kafka's nodes learn of a change a moment after it is made, so each change is followed by asking until it shows.

use ottla::{Endpoint, ErrorCode};
use ottla_protocol::{
    Uuid,
    batch::{BatchBuilder, NewRecord},
    messages::{
        alter_partition_reassignments::*,
        create_topics::*,
        describe_topic_partitions::*,
        elect_leaders::*,
        fetch::{FetchPartition, FetchRequest, FetchResponse, FetchTopic, PartitionData},
        incremental_alter_configs::{AlterConfigsResource, AlterableConfig, IncrementalAlterConfigsRequest},
        metadata::MetadataRequest,
        produce::{PartitionProduceData, PartitionProduceResponse, ProduceRequest, TopicProduceData},
    },
};

use super::{Nodes, create};
use crate::{Inspector, Target};

/// A connection to one node, for partition 0 of one topic.
struct Probe {
    inspector: Inspector,
    topic: String,
    topic_id: Uuid,
}

impl Probe {
    /// Makes the topic on the nodes 1 and 2, with both required, and connects to the first once it leads.
    async fn create(target: &Target) -> Self {
        let assignments = vec![CreatableReplicaAssignment { partition_index: 0, broker_ids: vec![1, 2] }];
        let configs = vec![CreatableTopicConfig { name: "min.insync.replicas".into(), value: Some("2".into()) }];
        let name = target.topic.clone();
        let topics = vec![CreatableTopic { name, num_partitions: -1, replication_factor: -1, assignments, configs }];
        let mut inspector = Inspector::connect(&target.endpoint).await;
        let created = inspector.call(&CreateTopicsRequest { topics, ..Default::default() }, 7).await.topics.remove(0);
        assert_eq!(created.error_code, ErrorCode::NONE);
        let mut probe = Self { inspector, topic: created.name, topic_id: created.topic_id };
        while probe.fetch(0, 12).await.error_code != ErrorCode::NONE {}
        probe
    }

    async fn at(&mut self, node: i32) -> Self {
        let nothing = MetadataRequest { topics: Some(Vec::new()), ..Default::default() };
        let brokers = self.inspector.call(&nothing, 9).await.brokers;
        let broker = brokers.iter().find(|broker| broker.node_id == node).unwrap();
        let inspector = Inspector::connect(&Endpoint::from(format!("{}:{}", broker.host, broker.port))).await;
        Self { inspector, topic: self.topic.clone(), topic_id: self.topic_id }
    }

    async fn produce(&mut self, acks: i16) -> PartitionProduceResponse {
        let mut batch = BatchBuilder::default();
        batch.push(&NewRecord::new(-1, None, Some(b"v"), ()));
        let header = batch.header();
        let partition_data = vec![PartitionProduceData { index: 0, records: Some(batch.finish(header).into()) }];
        let topic_data = vec![TopicProduceData { name: self.topic.clone(), partition_data, ..Default::default() }];
        let request = ProduceRequest { transactional_id: None, acks, timeout_ms: 60_000, topic_data };
        self.inspector.call(&request, 12).await.responses.remove(0).partition_responses.remove(0)
    }

    fn fetch_request(&self, fetch_offset: i64, current_leader_epoch: i32) -> FetchRequest {
        let wanted =
            FetchPartition { fetch_offset, current_leader_epoch, partition_max_bytes: 1000, ..Default::default() };
        let topics = vec![FetchTopic { topic: self.topic.clone(), topic_id: self.topic_id, partitions: vec![wanted] }];
        FetchRequest { topics, ..Default::default() }
    }

    async fn fetch(&mut self, offset: i64, version: i16) -> PartitionData {
        self.inspector.call(&self.fetch_request(offset, -1), version).await.responses.remove(0).partitions.remove(0)
    }

    async fn describe(&mut self) -> DescribeTopicPartitionsResponsePartition {
        let topics = vec![TopicRequest { name: self.topic.clone() }];
        let request = DescribeTopicPartitionsRequest { topics, ..Default::default() };
        self.inspector.call(&request, 0).await.topics.remove(0).partitions.remove(0)
    }

    async fn elect(&mut self, election_type: i8) -> ErrorCode {
        let topic_partitions = Some(vec![TopicPartitions { topic: self.topic.clone(), partitions: vec![0] }]);
        let request = ElectLeadersRequest { election_type, topic_partitions, ..Default::default() };
        self.inspector.call(&request, 2).await.replica_election_results[0].partition_result[0].error_code
    }

    async fn reassign(&mut self, replicas: Option<Vec<i32>>) -> ErrorCode {
        let partitions = vec![ReassignablePartition { partition_index: 0, replicas }];
        let topics = vec![ReassignableTopic { name: self.topic.clone(), partitions }];
        let request = AlterPartitionReassignmentsRequest { topics, ..Default::default() };
        self.inspector.call(&request, 0).await.responses[0].partitions[0].error_code
    }

    async fn validate_factor(&mut self, replication_factor: i16) -> ErrorCode {
        let name = format!("{}-other", self.topic);
        let topics = vec![CreatableTopic { name, num_partitions: 1, replication_factor, ..Default::default() }];
        self.inspector.call(&CreateTopicsRequest { topics, validate_only: true, ..Default::default() }, 7).await.topics
            [0]
        .error_code
    }
}

pub async fn below_the_minimum_nothing_is_acknowledged_or_shown_and_the_replica_that_left_stays_eligible(
    target: &Target,
    nodes: &impl Nodes,
) {
    let mut leader = Probe::create(target).await;
    assert_eq!(leader.produce(-1).await.error_code, ErrorCode::NONE);
    nodes.stop(2).await;
    while leader.describe().await.offline_replicas != [2] {}
    let described = leader.describe().await;
    assert_eq!((described.isr_nodes, described.eligible_leader_replicas), (vec![1], Some(vec![2])));
    assert_eq!((described.leader_id, described.leader_epoch), (1, 0));

    assert_eq!(leader.produce(-1).await.error_code, ErrorCode::NOT_ENOUGH_REPLICAS);
    assert_eq!((leader.produce(1).await.base_offset, leader.fetch(0, 12).await.high_watermark), (1, 1));
    assert_eq!(leader.fetch(2, 12).await.error_code, ErrorCode::NONE);
    assert_eq!(leader.validate_factor(3).await, ErrorCode::NONE);
    assert_eq!(leader.validate_factor(4).await, ErrorCode::INVALID_REPLICATION_FACTOR);

    nodes.start(2).await;
    while leader.fetch(0, 12).await.high_watermark != 2 {}
    while leader.describe().await.isr_nodes != [1, 2] {}
    assert_eq!(leader.describe().await.eligible_leader_replicas, Some(Vec::new()));
}

pub async fn a_follower_serves_new_consumers_and_names_its_leader_to_everyone_else(target: &Target, _: &impl Nodes) {
    let mut first = Probe::create(target).await;
    first.produce(-1).await;
    let mut second = first.at(2).await;
    while second.fetch(0, 11).await.high_watermark != 1 {}
    assert_eq!(second.fetch(0, 10).await.error_code, ErrorCode::NOT_LEADER_OR_FOLLOWER);
    let refused = second.produce(-1).await;
    assert_eq!((refused.error_code, refused.current_leader.leader_id), (ErrorCode::NOT_LEADER_OR_FOLLOWER, 1));

    assert_eq!([first.elect(0).await, first.elect(1).await], [ErrorCode::ELECTION_NOT_NEEDED; 2]);
    assert_eq!(first.reassign(None).await, ErrorCode::NO_REASSIGNMENT_IN_PROGRESS);
    for replicas in [vec![], vec![1, 1], vec![1, 9]] {
        assert_eq!(first.reassign(Some(replicas)).await, ErrorCode::INVALID_REPLICA_ASSIGNMENT);
    }
    assert_eq!([first.reassign(Some(vec![2, 1])).await, first.elect(0).await], [ErrorCode::NONE; 2]);
    while first.fetch(0, 10).await.error_code == ErrorCode::NONE {}
    let epoch = first.describe().await.leader_epoch;
    let response = first.inspector.call(&first.fetch_request(0, 0), 16).await;
    let PartitionData { error_code, current_leader: hint, .. } = &response.responses[0].partitions[0];
    assert_eq!((*error_code, hint.leader_id, hint.leader_epoch), (ErrorCode::FENCED_LEADER_EPOCH, 2, epoch));
    assert_eq!(Vec::from_iter(response.node_endpoints.iter().map(|endpoint| endpoint.node_id)), [2]);
}

pub async fn a_fetch_session_gives_only_news_and_keeps_count(target: &Target, _: &impl Nodes) {
    let mut probe = Probe::create(target).await;
    let opened = probe.inspector.call(&FetchRequest { session_epoch: 0, ..probe.fetch_request(0, -1) }, 13).await;
    assert_eq!((opened.session_id != 0, opened.responses.len()), (true, 1));
    let id = opened.session_id;
    let next = async |probe: &mut Probe, session_epoch| {
        let request = FetchRequest { session_id: id, session_epoch, ..Default::default() };
        let FetchResponse { error_code, session_id, responses, .. } = probe.inspector.call(&request, 13).await;
        (error_code, session_id, responses.len())
    };
    assert_eq!(next(&mut probe, 1).await, (ErrorCode::NONE, id, 0));
    probe.produce(-1).await;
    assert_eq!(next(&mut probe, 2).await, (ErrorCode::NONE, id, 1));
    assert_eq!(next(&mut probe, 2).await, (ErrorCode::INVALID_FETCH_SESSION_EPOCH, 0, 0));
    assert_eq!(next(&mut probe, -1).await, (ErrorCode::NONE, 0, 0));
    assert_eq!(next(&mut probe, 3).await, (ErrorCode::FETCH_SESSION_ID_NOT_FOUND, 0, 0));
}

pub async fn retention_of_zero_leaves_an_empty_segment_on_every_replica(target: &Target, nodes: &impl Nodes) {
    create(target, 1, 3).await;
    target.fill(0, 0..3).await;
    let configs = vec![AlterableConfig { name: "retention.ms".into(), config_operation: 0, value: Some("0".into()) }];
    let resources = vec![AlterConfigsResource { resource_type: 2, resource_name: target.topic.clone(), configs }];
    let request = IncrementalAlterConfigsRequest { resources, validate_only: false };
    assert_eq!(
        Inspector::connect(&target.endpoint).await.call(&request, 1).await.responses[0].error_code,
        ErrorCode::NONE
    );
    for node in 1..=3 {
        let segments = || {
            let files =
                std::fs::read_dir(nodes.log_dir(node).join(format!("{}-0", target.topic))).into_iter().flatten();
            let logs = files.flatten().filter(|file| file.path().extension().is_some_and(|it| it == "log"));
            Vec::from_iter(logs.filter_map(|file| Some((file.file_name(), file.metadata().ok()?.len()))))
        };
        // No request tells of a follower's files.
        while segments() != [("00000000000000000003.log".into(), 0)] {
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    }
}
