//! ShareGroupDescribe: the state and members of share groups (KIP-932).

pub use super::consumer_group_describe::{Assignment, TopicPartitions};
use crate::{ErrorCode, frame::api};

api!(SHARE_GROUP_DESCRIBE: ShareGroupDescribeRequest => ShareGroupDescribeResponse, versions 1..=1, flexible 0);

crate::messages! {
    pub struct ShareGroupDescribeRequest {
        group_ids: Vec<String>,
        include_authorized_operations: bool,
    }

    pub struct ShareGroupDescribeResponse {
        throttle_time_ms: i32,
        groups: Vec<DescribedGroup>,
    }

    pub struct DescribedGroup {
        error_code: ErrorCode,
        error_message: Option<String>,
        group_id: String,
        group_state: String,
        group_epoch: i32,
        assignment_epoch: i32,
        assignor_name: String,
        members: Vec<Member>,
        authorized_operations: i32 = i32::MIN,
    }

    pub struct Member {
        member_id: String,
        rack_id: Option<String>,
        member_epoch: i32,
        client_id: String,
        client_host: String,
        subscribed_topic_names: Vec<String>,
        assignment: Assignment,
    }
}
