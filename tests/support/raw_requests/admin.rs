//! Requests about topics, settings and producer ids.

use ottla_protocol::{
    ErrorCode, Uuid,
    messages::{
        alter_configs,
        alter_partition_reassignments::*,
        alter_replica_log_dirs::*,
        api_versions::ApiVersionsRequest,
        create_partitions::*,
        create_topics::*,
        delete_groups::*,
        delete_topics::*,
        describe_configs::*,
        describe_log_dirs::*,
        describe_quorum::{DescribeQuorumRequest, RequestedTopic},
        describe_topic_partitions::*,
        elect_leaders::*,
        incremental_alter_configs::*,
        init_producer_id::*,
        metadata::*,
        offset_delete::*,
        unregister_broker::UnregisterBrokerRequest,
        update_features::*,
    },
};

use super::Raw;

pub const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;
pub const LOGGERS: i8 = 8;
pub const GROUP: i8 = 32;

pub fn hello() -> ApiVersionsRequest {
    ApiVersionsRequest {
        client_software_name: "raw".into(),
        client_software_version: "1.0".into(),
        ..Default::default()
    }
}

pub fn feature_request(feature: &str, max_version_level: i16, upgrade_type: i8) -> UpdateFeaturesRequest {
    let allow_downgrade = upgrade_type > 1;
    let update = FeatureUpdateKey { feature: feature.into(), max_version_level, allow_downgrade, upgrade_type };
    UpdateFeaturesRequest { feature_updates: vec![update], ..Default::default() }
}

pub fn unregister_request(broker_id: i32) -> UnregisterBrokerRequest {
    UnregisterBrokerRequest { broker_id }
}

pub fn metadata_request(topic: &str, allow_auto_topic_creation: bool) -> MetadataRequest {
    let topics = Some(vec![MetadataRequestTopic { name: Some(topic.into()), ..Default::default() }]);
    MetadataRequest { topics, allow_auto_topic_creation, ..Default::default() }
}

pub fn create_request(topic: &str, num_partitions: i32, settings: &[(&str, &str)]) -> CreateTopicsRequest {
    let configs =
        settings.iter().map(|&(name, value)| CreatableTopicConfig { name: name.into(), value: Some(value.into()) });
    let (name, configs) = (topic.into(), configs.collect());
    let topics = vec![CreatableTopic { name, num_partitions, replication_factor: -1, configs, ..Default::default() }];
    CreateTopicsRequest { topics, ..Default::default() }
}

pub fn grow_request(topic: &str, count: i32) -> CreatePartitionsRequest {
    let topics = vec![CreatePartitionsTopic { name: topic.into(), count, assignments: None }];
    CreatePartitionsRequest { topics, timeout_ms: 30_000, validate_only: false }
}

/// Good at every version.
pub fn delete_request(topic: &str) -> DeleteTopicsRequest {
    let topics = vec![DeleteTopicState { name: Some(topic.into()), topic_id: Uuid::ZERO }];
    DeleteTopicsRequest { topics, topic_names: vec![topic.into()], timeout_ms: 30_000 }
}

pub fn describe_request(resource_type: i8, name: &str) -> DescribeConfigsRequest {
    let resources =
        vec![DescribeConfigsResource { resource_type, resource_name: name.into(), configuration_keys: None }];
    DescribeConfigsRequest { resources, include_synonyms: true, include_documentation: false }
}

/// A change is `name=value`, `name+=item`, `name-=item`, or a name alone to delete it.
pub fn alter_request(resource_type: i8, name: &str, changes: &[&str]) -> IncrementalAlterConfigsRequest {
    let configs = changes.iter().map(|change| {
        let (name, config_operation, value) = [("+=", 2), ("-=", 3), ("=", 0)]
            .into_iter()
            .find_map(|(sign, operation)| change.split_once(sign).map(|(name, value)| (name, operation, Some(value))))
            .unwrap_or((change, 1, None));
        AlterableConfig { name: name.into(), config_operation, value: value.map(Into::into) }
    });
    let resources =
        vec![AlterConfigsResource { resource_type, resource_name: name.into(), configs: configs.collect() }];
    IncrementalAlterConfigsRequest { resources, validate_only: false }
}

/// Each setting is `name=value`, or a name alone for a null value.
pub fn replace_request(resource_type: i8, name: &str, settings: &[&str]) -> alter_configs::AlterConfigsRequest {
    let changes = alter_request(resource_type, name, settings).resources.remove(0).configs.into_iter();
    let configs = changes.map(|change| alter_configs::AlterableConfig { name: change.name, value: change.value });
    let resource =
        alter_configs::AlterConfigsResource { resource_type, resource_name: name.into(), configs: configs.collect() };
    alter_configs::AlterConfigsRequest { resources: vec![resource], validate_only: false }
}

pub fn page_request(topics: &[&str], limit: i32, cursor: Option<(&str, i32)>) -> DescribeTopicPartitionsRequest {
    DescribeTopicPartitionsRequest {
        topics: topics.iter().map(|&name| TopicRequest { name: name.into() }).collect(),
        response_partition_limit: limit,
        cursor: cursor.map(|(name, partition_index)| Cursor { topic_name: name.into(), partition_index }),
    }
}

pub fn log_dirs_request(topic: &str, partitions: &[i32]) -> DescribeLogDirsRequest {
    DescribeLogDirsRequest {
        topics: Some(vec![DescribableLogDirTopic { topic: topic.into(), partitions: partitions.into() }]),
    }
}

pub fn move_request(topic: &str, partitions: &[i32], path: &str) -> AlterReplicaLogDirsRequest {
    let topics = vec![AlterReplicaLogDirTopic { name: topic.into(), partitions: partitions.into() }];
    AlterReplicaLogDirsRequest { dirs: vec![AlterReplicaLogDir { path: path.into(), topics }] }
}

pub fn quorum_request(topic: &str) -> DescribeQuorumRequest {
    DescribeQuorumRequest {
        topics: vec![RequestedTopic { topic_name: topic.into(), partitions: vec![Default::default()] }],
    }
}

pub fn delete_group_request(group: &str) -> DeleteGroupsRequest {
    DeleteGroupsRequest { groups_names: vec![group.into()] }
}

pub fn delete_offset_request(group: &str, topic: &str, partition_index: i32) -> OffsetDeleteRequest {
    let partitions = vec![OffsetDeleteRequestPartition { partition_index }];
    OffsetDeleteRequest {
        group_id: group.into(),
        topics: vec![OffsetDeleteRequestTopic { name: topic.into(), partitions }],
    }
}

/// For partition 0. The type is 0 for a preferred election, and 1 for an unclean one.
pub fn elect_request(topic: &str, election_type: i8) -> ElectLeadersRequest {
    let topic_partitions = Some(vec![TopicPartitions { topic: topic.into(), partitions: vec![0] }]);
    ElectLeadersRequest { election_type, topic_partitions, ..Default::default() }
}

/// For partition 0. `None` cancels.
pub fn reassign_request(topic: &str, replicas: Option<Vec<i32>>) -> AlterPartitionReassignmentsRequest {
    let partitions = vec![ReassignablePartition { partition_index: 0, replicas }];
    let topics = vec![ReassignableTopic { name: topic.into(), partitions }];
    AlterPartitionReassignmentsRequest { topics, ..Default::default() }
}

impl Raw {
    pub async fn create(&mut self, topic: &str, partitions: i32, settings: &[(&str, &str)]) -> Uuid {
        let created = self.call(&create_request(topic, partitions, settings)).await.topics.remove(0);
        assert_eq!(created.error_code, ErrorCode::NONE, "{:?}", created.error_message);
        created.topic_id
    }

    pub async fn delete(&mut self, topic: &str) -> ErrorCode {
        self.call(&delete_request(topic)).await.responses[0].error_code
    }

    pub async fn topic(&mut self, topic: &str) -> MetadataResponseTopic {
        self.call(&metadata_request(topic, false)).await.topics.remove(0)
    }

    pub async fn alter(&mut self, kind: i8, name: &str, changes: &[&str]) -> AlterConfigsResourceResponse {
        self.call(&alter_request(kind, name, changes)).await.responses.remove(0)
    }

    pub async fn setting(&mut self, kind: i8, name: &str, setting: &str) -> DescribeConfigsResourceResult {
        let configs = self.call(&describe_request(kind, name)).await.results.remove(0).configs;
        configs.into_iter().find(|entry| entry.name == setting).unwrap_or_else(|| panic!("{setting} is not described"))
    }

    pub async fn new_producer_id(&mut self) -> i64 {
        let response = self.call(&InitProducerIdRequest::default()).await;
        assert_eq!((response.error_code, response.producer_epoch), (ErrorCode::NONE, 0));
        response.producer_id
    }
}
