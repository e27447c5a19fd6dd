//! ShareFetch: acknowledging records of a share group, and acquiring more (KIP-932).

use bytes::Bytes;

pub use super::share_acknowledge::{
    AcknowledgePartition, AcknowledgeTopic, AcknowledgementBatch, LeaderIdAndEpoch, NodeEndpoint,
};
use crate::{ErrorCode, Uuid, frame::api};

api!(SHARE_FETCH: ShareFetchRequest => ShareFetchResponse, versions 1..=2, flexible 0);

/// The session epoch that opens a session.
pub const OPENING_EPOCH: i32 = 0;
/// The session epoch that closes a session.
pub const CLOSING_EPOCH: i32 = -1;

/// The acquire mode in which `max_records` is rounded up to the end of a batch.
pub const BATCH_OPTIMIZED: i8 = 0;
/// The acquire mode in which `max_records` is exact (KIP-1206).
pub const RECORD_LIMIT: i8 = 1;

/// The epoch of the request that follows one with `epoch`.
pub const fn next_epoch(epoch: i32) -> i32 {
    if epoch == i32::MAX { 1 } else { epoch + 1 }
}

crate::messages! {
    /// The partitions in `topics` join the session, whether or not they have acknowledgements.
    pub struct ShareFetchRequest {
        group_id: Option<String>,
        member_id: Option<String>,
        share_session_epoch: i32,
        max_wait_ms: i32,
        min_bytes: i32,
        max_bytes: i32 = i32::MAX,
        max_records: i32,
        batch_size: i32,
        share_acquire_mode: i8 [2..],
        is_renew_ack: bool [2..],
        topics: Vec<AcknowledgeTopic>,
        forgotten_topics_data: Vec<ForgottenTopic>,
    }

    pub struct ForgottenTopic {
        topic_id: Uuid,
        partitions: Vec<i32>,
    }

    pub struct ShareFetchResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        acquisition_lock_timeout_ms: i32,
        responses: Vec<ShareFetchableTopicResponse>,
        node_endpoints: Vec<NodeEndpoint>,
    }

    pub struct ShareFetchableTopicResponse {
        topic_id: Uuid,
        partitions: Vec<PartitionData>,
    }

    pub struct PartitionData {
        partition_index: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        acknowledge_error_code: ErrorCode,
        acknowledge_error_message: Option<String>,
        current_leader: LeaderIdAndEpoch,
        /// Whole batches, which may hold records that were not acquired.
        records: Option<Bytes> [0.., null 0..=0],
        acquired_records: Vec<AcquiredRecords>,
    }

    pub struct AcquiredRecords {
        first_offset: i64,
        last_offset: i64,
        delivery_count: i16,
    }
}
