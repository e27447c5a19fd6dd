//! DescribeShareGroupOffsets: where share groups stand in their partitions (KIP-932, KIP-1226).

use crate::{ErrorCode, Uuid, frame::api};

api!(
    DESCRIBE_SHARE_GROUP_OFFSETS: DescribeShareGroupOffsetsRequest => DescribeShareGroupOffsetsResponse,
    versions 0..=1, flexible 0
);

crate::messages! {
    pub struct DescribeShareGroupOffsetsRequest {
        groups: Vec<DescribeShareGroupOffsetsRequestGroup>,
    }

    pub struct DescribeShareGroupOffsetsRequestGroup {
        group_id: String,
        /// `None` asks for all that the group has.
        topics: Option<Vec<DescribeShareGroupOffsetsRequestTopic>>,
    }

    pub struct DescribeShareGroupOffsetsRequestTopic {
        topic_name: String,
        partitions: Vec<i32>,
    }

    pub struct DescribeShareGroupOffsetsResponse {
        throttle_time_ms: i32,
        groups: Vec<DescribeShareGroupOffsetsResponseGroup>,
    }

    pub struct DescribeShareGroupOffsetsResponseGroup {
        group_id: String,
        topics: Vec<DescribeShareGroupOffsetsResponseTopic>,
        error_code: ErrorCode,
        error_message: Option<String>,
    }

    pub struct DescribeShareGroupOffsetsResponseTopic {
        topic_name: String,
        topic_id: Uuid,
        partitions: Vec<DescribeShareGroupOffsetsResponsePartition>,
    }

    pub struct DescribeShareGroupOffsetsResponsePartition {
        partition_index: i32,
        start_offset: i64,
        leader_epoch: i32,
        lag: i64 [1..] = -1,
        error_code: ErrorCode,
        error_message: Option<String>,
    }
}
