//! DescribeProducers: the producers that each partition remembers, and where their open transactions start.

use std::collections::BTreeSet;

use ottla_protocol::{
    ErrorCode, Uuid,
    messages::describe_producers::{
        DescribeProducersRequest, DescribeProducersResponse, PartitionResponse, ProducerState, TopicResponse,
    },
    validate_topic_name,
};
use ottla_storage::ProducerSummary;

use super::{Call, Serve};
use crate::error::Refusal;

impl Serve for DescribeProducersRequest {
    async fn serve(self, call: &mut Call<'_>) -> DescribeProducersResponse {
        let mut response = DescribeProducersResponse::default();
        // No partition's producers are listed twice, or a small request could ask for a huge response.
        let mut answered = BTreeSet::new();
        for topic in self.topics {
            let mut partitions = Vec::new();
            for index in topic.partition_indexes {
                let replica = match validate_topic_name(&topic.name) {
                    Ok(()) => call.node.replicas.leader(&topic.name, None, index),
                    Err(_) => Err(ErrorCode::INVALID_TOPIC_EXCEPTION),
                };
                match replica {
                    Ok(replica) if !answered.insert(replica.partition.clone()) => {}
                    Ok(replica) => partitions.push(entry(index, replica.producers().await)),
                    Err(error) => partitions.push(entry(index, Err(error.into()))),
                }
            }
            response.topics.push(TopicResponse { name: topic.name, partitions });
        }
        response
    }

    fn refuse(self, _: &Call<'_>, error: ErrorCode) -> DescribeProducersResponse {
        let topics = self.topics.into_iter().map(|topic| {
            let partitions = topic.partition_indexes.into_iter().map(|index| entry(index, Err(error.into())));
            TopicResponse { name: topic.name, partitions: partitions.collect() }
        });
        DescribeProducersResponse { topics: topics.collect(), ..Default::default() }
    }

    fn topics(&self) -> impl Iterator<Item = (&str, Uuid)> {
        self.topics.iter().map(|topic| (topic.name.as_str(), Uuid::ZERO))
    }
}

fn entry(partition_index: i32, producers: Result<Vec<ProducerSummary>, Refusal>) -> PartitionResponse {
    let active_producers = producers.iter().flatten().map(|producer| ProducerState {
        producer_id: producer.producer_id,
        producer_epoch: producer.producer_epoch.into(),
        last_sequence: producer.last_sequence,
        last_timestamp: producer.last_timestamp,
        coordinator_epoch: producer.coordinator_epoch,
        current_txn_start_offset: producer.transaction_first_offset.unwrap_or(-1),
    });
    let active_producers = active_producers.collect();
    let (error_code, error_message) = Refusal::fields(producers);
    PartitionResponse { partition_index, error_code, error_message, active_producers }
}
