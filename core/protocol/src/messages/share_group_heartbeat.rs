//! ShareGroupHeartbeat: joining, staying in and leaving a share group (KIP-932).

pub use super::consumer_group_heartbeat::{Assignment, JOIN_EPOCH, LEAVE_EPOCH, TopicPartitions};
use crate::{ErrorCode, frame::api};

api!(SHARE_GROUP_HEARTBEAT: ShareGroupHeartbeatRequest => ShareGroupHeartbeatResponse, versions 1..=1, flexible 0);

crate::messages! {
    /// A field that is `None` has not changed since the last heartbeat.
    pub struct ShareGroupHeartbeatRequest {
        group_id: String,
        member_id: String,
        member_epoch: i32,
        rack_id: Option<String>,
        subscribed_topic_names: Option<Vec<String>>,
    }

    pub struct ShareGroupHeartbeatResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        member_id: Option<String>,
        member_epoch: i32,
        heartbeat_interval_ms: i32,
        assignment: Option<Assignment>,
    }
}
