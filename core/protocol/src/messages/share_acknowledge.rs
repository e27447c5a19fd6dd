//! ShareAcknowledge: saying what became of records that a member of a share group has acquired (KIP-932).

use crate::{ErrorCode, Uuid, frame::api};

api!(SHARE_ACKNOWLEDGE: ShareAcknowledgeRequest => ShareAcknowledgeResponse, versions 1..=2, flexible 0);

/// The first version of this and of ShareFetch that renews locks (KIP-1222).
pub const RENEWAL_FROM: i16 = 2;

/// What an acknowledgement says of a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AcknowledgeType {
    /// The offset has no record.
    Gap = 0,
    /// It is processed.
    Accept = 1,
    /// It is to be delivered again.
    Release = 2,
    /// It cannot be processed.
    Reject = 3,
    /// It is still being processed, and needs a new lock.
    Renew = 4,
}

impl AcknowledgeType {
    /// The type with this number on the wire.
    pub fn of_code(code: i8) -> Option<Self> {
        [Self::Gap, Self::Accept, Self::Release, Self::Reject, Self::Renew].into_iter().find(|it| *it as i8 == code)
    }
}

crate::messages! {
    pub struct ShareAcknowledgeRequest {
        group_id: Option<String>,
        member_id: Option<String>,
        share_session_epoch: i32,
        is_renew_ack: bool [2..],
        topics: Vec<AcknowledgeTopic>,
    }

    pub struct AcknowledgeTopic {
        topic_id: Uuid,
        partitions: Vec<AcknowledgePartition>,
    }

    pub struct AcknowledgePartition {
        partition_index: i32,
        /// They ascend and do not overlap.
        acknowledgement_batches: Vec<AcknowledgementBatch>,
    }

    pub struct AcknowledgementBatch {
        first_offset: i64,
        last_offset: i64,
        /// One for all the offsets, or one for each.
        acknowledge_types: Vec<i8>,
    }

    pub struct ShareAcknowledgeResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        acquisition_lock_timeout_ms: i32 [2..],
        responses: Vec<ShareAcknowledgeTopicResponse>,
        node_endpoints: Vec<NodeEndpoint>,
    }

    pub struct ShareAcknowledgeTopicResponse {
        topic_id: Uuid,
        partitions: Vec<PartitionData>,
    }

    pub struct PartitionData {
        partition_index: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        current_leader: LeaderIdAndEpoch,
    }

    /// It is always on the wire, and means something only beside an error that says that the leader has moved.
    pub struct LeaderIdAndEpoch {
        leader_id: i32,
        leader_epoch: i32,
    }

    pub struct NodeEndpoint {
        node_id: i32,
        host: String,
        port: i32,
        rack: Option<String>,
    }
}
