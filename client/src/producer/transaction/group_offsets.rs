//! A group's offsets on their way into a transaction.

use ottla_protocol::messages::txn_offset_commit::TxnOffsetCommitRequestTopic;

use crate::consumer::Origin;

/// A group's offsets, with the membership that vouches for them (KIP-447).
#[derive(Debug, Clone)]
pub(crate) struct GroupOffsets {
    pub(crate) group: String,
    pub(crate) member_id: String,
    pub(crate) instance_id: Option<String>,
    pub(crate) generation: i32,
    pub(crate) topics: Vec<TxnOffsetCommitRequestTopic>,
    pub(crate) origin: Origin,
}
