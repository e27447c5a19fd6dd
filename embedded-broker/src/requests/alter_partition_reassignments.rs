//! AlterPartitionReassignments: begins or cancels moves. A move ends by itself once its replicas are in sync.

use ottla_protocol::{
    ErrorCode, TopicPartition, Uuid,
    messages::alter_partition_reassignments::{
        AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse, ReassignablePartitionResponse,
        ReassignableTopicResponse,
    },
};

use super::{Call, Serve, shared_name};
use crate::{error::Refusal, interconnect::Reassignment};

impl Serve for AlterPartitionReassignmentsRequest {
    async fn serve(self, call: &mut Call<'_>) -> AlterPartitionReassignmentsResponse {
        let mut wanted = Vec::new();
        for topic in &self.topics {
            let name = shared_name(&topic.name);
            wanted.extend(topic.partitions.iter().map(|entry| Reassignment {
                partition: TopicPartition::new(name.clone(), entry.partition_index),
                target: entry.replicas.clone(),
            }));
        }
        let may_change_factor = self.allow_replication_factor_change;
        match call.node.interconnect.call_controller(|controller| controller.reassign(wanted, may_change_factor)).await
        {
            Ok(outcomes) => respond(self, outcomes.into_iter()),
            Err(refusal) => self.refuse(call, refusal.code),
        }
    }

    fn refuse(self, _: &Call<'_>, error_code: ErrorCode) -> AlterPartitionReassignmentsResponse {
        AlterPartitionReassignmentsResponse { error_code, ..respond(self, std::iter::repeat(Err(error_code.into()))) }
    }

    fn topics(&self) -> impl Iterator<Item = (&str, Uuid)> {
        self.topics.iter().map(|topic| (topic.name.as_str(), Uuid::ZERO))
    }
}

fn respond(
    request: AlterPartitionReassignmentsRequest,
    mut outcomes: impl Iterator<Item = Result<(), Refusal>>,
) -> AlterPartitionReassignmentsResponse {
    let responses = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(partition, outcome)| {
            let (error_code, error_message) = Refusal::fields(outcome);
            ReassignablePartitionResponse { partition_index: partition.partition_index, error_code, error_message }
        });
        ReassignableTopicResponse { partitions: partitions.collect(), name: topic.name }
    });
    AlterPartitionReassignmentsResponse {
        allow_replication_factor_change: request.allow_replication_factor_change,
        responses: responses.collect(),
        ..Default::default()
    }
}
