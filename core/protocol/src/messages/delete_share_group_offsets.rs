//! DeleteShareGroupOffsets: making a share group that has no members forget whole topics (KIP-932).

use crate::{ErrorCode, Uuid, frame::api};

api!(
    DELETE_SHARE_GROUP_OFFSETS: DeleteShareGroupOffsetsRequest => DeleteShareGroupOffsetsResponse,
    versions 0..=0, flexible 0
);

crate::messages! {
    pub struct DeleteShareGroupOffsetsRequest {
        group_id: String,
        topics: Vec<DeleteShareGroupOffsetsRequestTopic>,
    }

    pub struct DeleteShareGroupOffsetsRequestTopic {
        topic_name: String,
    }

    pub struct DeleteShareGroupOffsetsResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        responses: Vec<DeleteShareGroupOffsetsResponseTopic>,
    }

    pub struct DeleteShareGroupOffsetsResponseTopic {
        topic_name: String,
        topic_id: Uuid,
        error_code: ErrorCode,
        error_message: Option<String>,
    }
}
