//! AlterReplicaLogDirs: a node has one directory, so the only move that succeeds is to where the replica already is.

use ottla_protocol::{
    ErrorCode,
    messages::alter_replica_log_dirs::{
        AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult, AlterReplicaLogDirsRequest,
        AlterReplicaLogDirsResponse,
    },
};

use super::{Call, Serve};

impl Serve for AlterReplicaLogDirsRequest {
    async fn serve(self, call: &mut Call<'_>) -> AlterReplicaLogDirsResponse {
        let log_dir = call.node.replicas.log_dir();
        answer_each(self, |path, topic, partition| match call.node.replicas.find(topic, None, partition) {
            _ if path != log_dir => ErrorCode::LOG_DIR_NOT_FOUND,
            Ok(_) => ErrorCode::NONE,
            Err(ErrorCode::NOT_LEADER_OR_FOLLOWER) => ErrorCode::REPLICA_NOT_AVAILABLE,
            Err(error) => error,
        })
    }

    fn refuse(self, _: &Call<'_>, error: ErrorCode) -> AlterReplicaLogDirsResponse {
        answer_each(self, |_, _, _| error)
    }
}

fn answer_each(
    request: AlterReplicaLogDirsRequest,
    code: impl Fn(&str, &str, i32) -> ErrorCode,
) -> AlterReplicaLogDirsResponse {
    let mut response = AlterReplicaLogDirsResponse::default();
    for directory in request.dirs {
        for topic in directory.topics {
            let partitions = topic.partitions.into_iter().map(|partition_index| AlterReplicaLogDirPartitionResult {
                partition_index,
                error_code: code(&directory.path, &topic.name, partition_index),
            });
            let partitions = partitions.collect();
            response.results.push(AlterReplicaLogDirTopicResult { topic_name: topic.name, partitions });
        }
    }
    response
}
