//! What a shard is given for one event, and what it hands back: the time in, records to store out.

use ottla_protocol::{
    ErrorCode,
    messages::{
        consumer_group_heartbeat::ConsumerGroupHeartbeatResponse, join_group::JoinGroupResponse,
        offset_commit::OffsetCommitResponse, offset_delete::OffsetDeleteResponse,
    },
};
use tokio::sync::oneshot;

use super::records::GroupRecord;
use crate::{
    error::Refusal,
    settings::GroupSettings,
    transactions::{TransactionMarker, VerificationGuard},
};

/// Where the answer to a request goes. Whoever asked may be gone, which changes nothing for the group.
#[derive(Debug)]
pub(crate) struct Reply<T>(oneshot::Sender<T>);

impl<T> Reply<T> {
    pub(super) fn channel() -> (Self, oneshot::Receiver<T>) {
        let (sender, receiver) = oneshot::channel();
        (Self(sender), receiver)
    }

    pub(crate) fn send(self, answer: T) {
        let _ = self.0.send(answer);
    }
}

#[derive(Debug)]
pub(crate) struct Context<'a> {
    pub(super) now_ms: i64,
    pub(super) settings: &'a GroupSettings,
    /// The `max.message.bytes` of the shard's log.
    pub(super) max_batch_bytes: usize,
    pub(super) random: &'a mut fastrand::Rng,
    pub(super) writes: Vec<Write>,
}

/// One batch to store. The driver stores and replays it, then passes `then` to `GroupShard::finish`, all
/// before the shard sees another event.
#[derive(Debug)]
pub(super) struct Write {
    pub(super) content: Content,
    pub(super) then: Waiting,
}

#[derive(Debug)]
pub(super) enum Content {
    /// With an enlistment, they are part of that transaction.
    Records(Vec<GroupRecord>, Option<VerificationGuard>),
    Marker(TransactionMarker),
}

/// Who waits for a write.
#[derive(Debug)]
pub(super) enum Waiting {
    Nobody,
    TransactionCoordinator(Reply<Result<(), ErrorCode>>),
    Commit(OffsetCommitResponse, Reply<OffsetCommitResponse>),
    GroupDeletion(Reply<Result<(), ErrorCode>>),
    OffsetDeletion(OffsetDeleteResponse, Reply<Result<OffsetDeleteResponse, ErrorCode>>),
    ConsumerHeartbeat {
        group_id: String,
        response: ConsumerGroupHeartbeatResponse,
        reply: Reply<Result<ConsumerGroupHeartbeatResponse, Refusal>>,
    },
    /// Every member of this group that is parked in SyncGroup.
    Assignment {
        group_id: String,
    },
    /// A static member that took over from `old_member_id` without a rebalance.
    Takeover {
        group_id: String,
        old_member_id: String,
        response: JoinGroupResponse,
        reply: Reply<JoinGroupResponse>,
    },
}

impl Context<'_> {
    pub(super) fn write(&mut self, records: Vec<GroupRecord>, then: Waiting) {
        self.writes.push(Write { content: Content::Records(records, None), then });
    }

    pub(super) fn after(&self, duration_ms: i32) -> i64 {
        self.now_ms.saturating_add(duration_ms.into())
    }
}
