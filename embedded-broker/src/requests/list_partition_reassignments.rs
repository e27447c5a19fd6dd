//! ListPartitionReassignments: the moves in progress. What does not exist or is not moving is left out.

use std::collections::BTreeSet;

use ottla_protocol::{
    ErrorCode, Uuid,
    messages::list_partition_reassignments::{
        ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse, OngoingPartitionReassignment,
        OngoingTopicReassignment,
    },
};

use super::{Call, Serve};

impl Serve for ListPartitionReassignmentsRequest {
    async fn serve(self, call: &mut Call<'_>) -> ListPartitionReassignmentsResponse {
        let wanted: Option<BTreeSet<(&str, i32)>> = self.topics.as_ref().map(|topics| {
            topics.iter().flat_map(|it| it.partition_indexes.iter().map(|&index| (it.name.as_str(), index))).collect()
        });
        let mut response = ListPartitionReassignmentsResponse::default();
        for topic in call.node.image().topics() {
            let is_wanted = |index| wanted.as_ref().is_none_or(|wanted| wanted.contains(&(topic.name.as_str(), index)));
            let moving =
                (0..).zip(&topic.partitions).filter(|&(index, it)| it.is_being_reassigned() && is_wanted(index));
            let partitions = Vec::from_iter(moving.map(|(partition_index, partition)| OngoingPartitionReassignment {
                partition_index,
                replicas: partition.replicas.clone(),
                adding_replicas: partition.adding.clone(),
                removing_replicas: partition.removing.clone(),
            }));
            if !partitions.is_empty() {
                response.topics.push(OngoingTopicReassignment { name: topic.name.clone(), partitions });
            }
        }
        response
    }

    fn refuse(self, _: &Call<'_>, error_code: ErrorCode) -> ListPartitionReassignmentsResponse {
        ListPartitionReassignmentsResponse { error_code, ..Default::default() }
    }

    fn topics(&self) -> impl Iterator<Item = (&str, Uuid)> {
        self.topics.iter().flatten().map(|topic| (topic.name.as_str(), Uuid::ZERO))
    }
}
