//! OffsetCommit: answered once the offsets are in `__consumer_offsets`.

use ottla_protocol::{
    ErrorCode, Uuid,
    messages::offset_commit::{
        OffsetCommitRequest, OffsetCommitResponse, OffsetCommitResponsePartition, OffsetCommitResponseTopic,
    },
};

use super::{Call, Serve};
use crate::groups::Committer;

impl Serve for OffsetCommitRequest {
    async fn serve(self, call: &mut Call<'_>) -> OffsetCommitResponse {
        let request = self.clone();
        let committer = Committer::Consumer(call.version());
        let committed = async {
            let shard = call.node.groups.shard_for(&self.group_id)?;
            shard.submit(move |shard, context, reply| shard.commit(context, request, committer, reply)).await
        };
        committed.await.unwrap_or_else(|error| self.refuse(call, error))
    }

    fn refuse(self, _: &Call<'_>, error_code: ErrorCode) -> OffsetCommitResponse {
        let topics = self.topics.into_iter().map(|topic| {
            let indexes = topic.partitions.iter().map(|partition| partition.partition_index);
            let partitions =
                indexes.map(|partition_index| OffsetCommitResponsePartition { partition_index, error_code });
            OffsetCommitResponseTopic { partitions: partitions.collect(), name: topic.name, topic_id: topic.topic_id }
        });
        OffsetCommitResponse { topics: topics.collect(), ..Default::default() }
    }

    fn topics(&self) -> impl Iterator<Item = (&str, Uuid)> {
        self.topics.iter().map(|topic| (topic.name.as_str(), topic.topic_id))
    }
}
