//! One member of a classic group, and the requests that it has parked.

use bytes::Bytes;
use ottla_protocol::{
    ErrorCode,
    messages::{
        join_group::{JoinGroupRequestProtocol, JoinGroupResponse},
        sync_group::SyncGroupResponse,
    },
};

use super::{join_error, sync_error};
use crate::coordinator::Reply;

#[derive(Debug, Default)]
pub(super) struct ClassicMember {
    pub(super) instance_id: Option<String>,
    pub(super) client_id: String,
    pub(super) client_host: String,
    pub(super) session_timeout_ms: i32,
    pub(super) rebalance_timeout_ms: i32,
    /// In the member's order of preference.
    pub(super) protocols: Vec<JoinGroupRequestProtocol>,
    pub(super) assignment: Bytes,
    pub(super) last_heard_ms: i64,
    /// Set until it sends SyncGroup for this generation. Heartbeats alone must not keep it in the group.
    pub(super) owes_sync: bool,
    pub(super) parked_join: Option<Reply<JoinGroupResponse>>,
    pub(super) parked_sync: Option<Reply<SyncGroupResponse>>,
}

impl ClassicMember {
    pub(super) fn supports(&self, protocol: &str) -> bool {
        self.protocols.iter().any(|offered| offered.name == protocol)
    }

    /// What the member sent along with `protocol`: for a consumer, its subscription.
    pub(super) fn metadata(&self, protocol: &Option<String>) -> Bytes {
        let offered = self.protocols.iter().find(|offered| Some(&offered.name) == protocol.as_ref());
        offered.map(|offered| offered.metadata.clone()).unwrap_or_default()
    }

    /// A parked member cannot send heartbeats, so it has no session deadline.
    pub(super) fn session_deadline_ms(&self) -> Option<i64> {
        let parked = self.parked_join.is_some() || self.parked_sync.is_some();
        (!parked).then(|| self.last_heard_ms.saturating_add(self.session_timeout_ms.into()))
    }

    pub(super) fn fail_parked(&mut self, member_id: &str, error: ErrorCode) {
        if let Some(reply) = self.parked_join.take() {
            reply.send(join_error(member_id, error));
        }
        if let Some(reply) = self.parked_sync.take() {
            reply.send(sync_error(error));
        }
    }
}
