//! DescribeLogDirs: this node's one directory, and the size of each replica in it.

use std::collections::{BTreeMap, BTreeSet};

use ottla_protocol::{
    ErrorCode,
    messages::describe_log_dirs::{
        DescribeLogDirsPartition, DescribeLogDirsRequest, DescribeLogDirsResponse, DescribeLogDirsResult,
        DescribeLogDirsTopic,
    },
};

use super::{Call, Serve};

impl Serve for DescribeLogDirsRequest {
    async fn serve(self, call: &mut Call<'_>) -> DescribeLogDirsResponse {
        let named = self.topics.iter().flatten();
        let wanted: BTreeSet<_> =
            named.flat_map(|named| named.partitions.iter().map(|&index| (&*named.topic, index))).collect();
        let mut topics: BTreeMap<String, Vec<_>> = BTreeMap::new();
        for replica in call.node.replicas.all() {
            let topic = replica.partition.topic();
            let partition_index = replica.partition.partition();
            if self.topics.is_some() && !wanted.contains(&(topic, partition_index)) {
                continue;
            }
            // One that has been deleted meanwhile, or cannot be opened, is left out.
            if let Ok(size) = replica.size_bytes().await {
                let partition =
                    DescribeLogDirsPartition { partition_index, partition_size: size as i64, ..Default::default() };
                topics.entry(topic.to_owned()).or_default().push(partition);
            }
        }
        let topics = topics.into_iter().map(|(name, partitions)| DescribeLogDirsTopic { name, partitions }).collect();
        let directory = DescribeLogDirsResult { log_dir: call.node.replicas.log_dir(), topics, ..Default::default() };
        DescribeLogDirsResponse { results: vec![directory], ..Default::default() }
    }

    fn refuse(self, call: &Call<'_>, error_code: ErrorCode) -> DescribeLogDirsResponse {
        if error_code == ErrorCode::CLUSTER_AUTHORIZATION_FAILED {
            return DescribeLogDirsResponse { error_code, ..Default::default() };
        }
        let directory =
            DescribeLogDirsResult { error_code, log_dir: call.node.replicas.log_dir(), ..Default::default() };
        DescribeLogDirsResponse { error_code, results: vec![directory], ..Default::default() }
    }
}
