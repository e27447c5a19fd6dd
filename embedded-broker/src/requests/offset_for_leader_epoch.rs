//! OffsetForLeaderEpoch: where an epoch ended, from which a client can tell that the log was truncated (KIP-320).

use ottla_protocol::{
    ErrorCode, Uuid,
    messages::offset_for_leader_epoch::{
        EpochEndOffset, OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse, OffsetForLeaderPartition,
        OffsetForLeaderTopicResult,
    },
};
use ottla_storage::EpochEnd;

use super::{Call, Serve};

impl Serve for OffsetForLeaderEpochRequest {
    async fn serve(self, call: &mut Call<'_>) -> OffsetForLeaderEpochResponse {
        let mut response = OffsetForLeaderEpochResponse::default();
        for topic in self.topics {
            let mut partitions = Vec::with_capacity(topic.partitions.len());
            for wanted in &topic.partitions {
                partitions.push(entry(wanted, find(call, &topic.topic, wanted).await));
            }
            response.topics.push(OffsetForLeaderTopicResult { topic: topic.topic, partitions });
        }
        response
    }

    fn refuse(self, _: &Call<'_>, error: ErrorCode) -> OffsetForLeaderEpochResponse {
        let topics = self.topics.into_iter().map(|topic| OffsetForLeaderTopicResult {
            partitions: topic.partitions.iter().map(|wanted| entry(wanted, Err(error))).collect(),
            topic: topic.topic,
        });
        OffsetForLeaderEpochResponse { topics: topics.collect(), ..Default::default() }
    }

    fn topics(&self) -> impl Iterator<Item = (&str, Uuid)> {
        self.topics.iter().map(|topic| (topic.topic.as_str(), Uuid::ZERO))
    }
}

async fn find(call: &Call<'_>, topic: &str, wanted: &OffsetForLeaderPartition) -> Result<Option<EpochEnd>, ErrorCode> {
    let (replica, _) = call.node.replicas.leader_at(topic, wanted.partition, wanted.current_leader_epoch)?;
    replica.end_of_epoch(wanted.leader_epoch).await
}

fn entry(wanted: &OffsetForLeaderPartition, found: Result<Option<EpochEnd>, ErrorCode>) -> EpochEndOffset {
    let EpochEnd { leader_epoch, end_offset } =
        found.ok().flatten().unwrap_or(EpochEnd { leader_epoch: -1, end_offset: -1 });
    EpochEndOffset {
        error_code: found.err().unwrap_or_default(),
        partition: wanted.partition,
        leader_epoch,
        end_offset,
    }
}
