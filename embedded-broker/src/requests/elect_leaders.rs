//! ElectLeaders: a preferred or an unclean election, for some partitions or for all that need one.

use ottla_protocol::{
    ErrorCode, TopicPartition, Uuid,
    messages::elect_leaders::{ElectLeadersRequest, ElectLeadersResponse, PartitionResult, ReplicaElectionResult},
};

use super::{Call, Serve, keep_distinct, shared_name};
use crate::{error::Refusal, interconnect::Election};

impl Serve for ElectLeadersRequest {
    async fn serve(self, call: &mut Call<'_>) -> ElectLeadersResponse {
        let election = match self.election_type {
            0 => Election::Preferred,
            1 => Election::Unclean,
            _ => return self.refuse(call, ErrorCode::INVALID_REQUEST),
        };
        let partitions = wanted(&self, call);
        let outcomes = match call
            .node
            .interconnect
            .call_controller(|controller| controller.elect(partitions.clone(), election))
            .await
        {
            Ok(outcomes) => outcomes,
            Err(refusal) => return self.refuse(call, refusal.code),
        };
        let mut response = respond(partitions.into_iter().zip(outcomes));
        // Whoever asks for all partitions is not told of those that were right already.
        for topic in response.replica_election_results.iter_mut().filter(|_| self.topic_partitions.is_none()) {
            topic.partition_result.retain(|result| result.error_code != ErrorCode::ELECTION_NOT_NEEDED);
        }
        response
    }

    fn refuse(self, call: &Call<'_>, error_code: ErrorCode) -> ElectLeadersResponse {
        let outcomes = wanted(&self, call).into_iter().map(|partition| (partition, Err(error_code.into())));
        ElectLeadersResponse { error_code, ..respond(outcomes) }
    }

    fn topics(&self) -> impl Iterator<Item = (&str, Uuid)> {
        self.topic_partitions.iter().flatten().map(|topic| (topic.topic.as_str(), Uuid::ZERO))
    }
}

fn wanted(request: &ElectLeadersRequest, call: &Call<'_>) -> Vec<TopicPartition> {
    let mut partitions = Vec::new();
    let mut add = |name: &str, indexes: &mut dyn Iterator<Item = i32>| {
        let name = shared_name(name);
        partitions.extend(indexes.map(|index| TopicPartition::new(name.clone(), index)));
    };
    match &request.topic_partitions {
        Some(topics) => {
            for topic in topics.iter() {
                add(&topic.topic, &mut topic.partitions.iter().copied());
            }
        }
        None => {
            for it in call.node.image().topics() {
                add(&it.name, &mut (0..it.partitions.len() as i32));
            }
        }
    }
    keep_distinct(&mut partitions, TopicPartition::clone);
    partitions
}

fn respond(outcomes: impl Iterator<Item = (TopicPartition, Result<(), Refusal>)>) -> ElectLeadersResponse {
    let mut topics: Vec<ReplicaElectionResult> = Vec::new();
    for (partition, outcome) in outcomes {
        let (error_code, error_message) = Refusal::fields(outcome);
        let result = PartitionResult { partition_id: partition.partition(), error_code, error_message };
        match topics.last_mut().filter(|last| last.topic == partition.topic()) {
            Some(last) => last.partition_result.push(result),
            None => {
                topics.push(ReplicaElectionResult { topic: partition.topic().into(), partition_result: vec![result] })
            }
        }
    }
    ElectLeadersResponse { replica_election_results: topics, ..Default::default() }
}
