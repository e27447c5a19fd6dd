//! DescribeTopicPartitions: what Metadata says of topics, in the order of their names and a page at a time.

use ottla_protocol::{
    ErrorCode, Uuid,
    messages::{
        describe_topic_partitions::{
            Cursor, DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse,
            DescribeTopicPartitionsResponsePartition as Partition, DescribeTopicPartitionsResponseTopic as Topic,
        },
        metadata::{MetadataRequest, MetadataRequestTopic, MetadataResponsePartition},
    },
};

use super::{Call, Serve};
use crate::metadata::{NO_LEADER, TopicImage};

/// Kafka's default for `max.request.partition.size.limit`.
const MAX_PAGE_PARTITIONS: i32 = 2000;

impl Serve for DescribeTopicPartitionsRequest {
    async fn serve(self, call: &mut Call<'_>) -> DescribeTopicPartitionsResponse {
        let start = self.cursor.clone().unwrap_or_default();
        let is_asked_for = self.topics.is_empty() || self.topics.iter().any(|topic| topic.name == start.topic_name);
        let (Ok(first_partition), true) =
            (usize::try_from(start.partition_index), self.cursor.is_none() || is_asked_for)
        else {
            return self.refuse(call, ErrorCode::INVALID_REQUEST);
        };
        let named =
            self.topics.into_iter().map(|topic| MetadataRequestTopic { name: Some(topic.name), topic_id: Uuid::ZERO });
        let request = MetadataRequest {
            topics: Some(named.collect::<Vec<_>>()).filter(|named| !named.is_empty()),
            allow_auto_topic_creation: false,
            include_topic_authorized_operations: true,
            ..Default::default()
        };
        let mut topics = super::metadata::answer(request, call).await.topics;
        topics.retain(|topic| topic.name.as_ref() >= Some(&start.topic_name));
        topics.sort_by(|a, b| a.name.cmp(&b.name));

        let mut room = self.response_partition_limit.clamp(1, MAX_PAGE_PARTITIONS) as usize;
        let mut response = DescribeTopicPartitionsResponse::default();
        for topic in topics {
            let topic_name = topic.name.unwrap_or_default();
            if room == 0 {
                response.next_cursor = Some(Cursor { topic_name, partition_index: 0 });
                break;
            }
            let skipped = if topic_name == start.topic_name { first_partition } else { 0 };
            let mut rest = topic.partitions.into_iter().skip(skipped);
            let stored = call.node.image().find("", Some(topic.topic_id)).ok().cloned();
            let partitions: Vec<_> = rest.by_ref().take(room).map(|it| partition(it, stored.as_deref())).collect();
            room -= partitions.len();
            response.topics.push(Topic {
                error_code: topic.error_code,
                name: Some(topic_name.clone()),
                topic_id: topic.topic_id,
                is_internal: topic.is_internal,
                partitions,
                topic_authorized_operations: topic.topic_authorized_operations,
            });
            if let Some(next) = rest.next() {
                response.next_cursor = Some(Cursor { topic_name, partition_index: next.partition_index });
                break;
            }
        }
        response
    }

    fn refuse(self, _: &Call<'_>, error_code: ErrorCode) -> DescribeTopicPartitionsResponse {
        let topics = self.topics.into_iter();
        let topics = topics.map(|topic| Topic { error_code, name: Some(topic.name), ..Default::default() });
        DescribeTopicPartitionsResponse { topics: topics.collect(), ..Default::default() }
    }

    fn topics(&self) -> impl Iterator<Item = (&str, Uuid)> {
        self.topics.iter().map(|topic| (topic.name.as_str(), Uuid::ZERO))
    }
}

fn partition(described: MetadataResponsePartition, topic: Option<&TopicImage>) -> Partition {
    let stored = topic.and_then(|topic| topic.partition(described.partition_index).ok());
    let last_leader = stored.map(|stored| stored.last_leader).filter(|&id| id != NO_LEADER);
    Partition {
        // Here a missing leader shows only in its id.
        error_code: ErrorCode::NONE,
        partition_index: described.partition_index,
        leader_id: described.leader_id,
        leader_epoch: described.leader_epoch,
        replica_nodes: described.replica_nodes,
        isr_nodes: described.isr_nodes,
        eligible_leader_replicas: Some(stored.map(|stored| stored.eligible.clone()).unwrap_or_default()),
        last_known_elr: Some(Vec::from_iter(last_leader)),
        offline_replicas: described.offline_replicas,
    }
}
