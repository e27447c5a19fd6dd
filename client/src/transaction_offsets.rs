//! A group's offsets in a transaction. A consumer makes them and a producer sends them, and neither knows the other.

use std::{fmt, sync::Arc};

use futures::future::BoxFuture;
use ottla_protocol::messages::txn_offset_commit::TxnOffsetCommitRequestTopic;

use crate::{Result, metadata::Coordinator};

/// A group's offsets, with the membership that vouches for them (KIP-447).
#[derive(Debug, Clone)]
pub(crate) struct GroupOffsets {
    pub(crate) group: String,
    pub(crate) member_id: String,
    pub(crate) instance_id: Option<String>,
    pub(crate) generation: i32,
    pub(crate) topics: Vec<TxnOffsetCommitRequestTopic>,
    pub(crate) source: Arc<dyn OffsetSource>,
}

/// How a transaction has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum TransactionOutcome {
    Committed,
    Aborted,
    Unknown,
}

/// The reader that the offsets came from, which must hear what becomes of them.
pub(crate) trait OffsetSource: fmt::Debug + Send + Sync {
    /// Waits until the offsets may be sent. It fails if their topic has been deleted, since they are sent by its name.
    fn confirm(&self) -> BoxFuture<'_, Result<()>>;

    /// The group's coordinator has the offsets, and keeps them pending until the transaction ends.
    fn on_stored(&self, coordinator: Coordinator);

    /// The transaction has ended, or is sure to abort.
    fn on_ended(&self, outcome: TransactionOutcome);
}
