//! What the controller and other nodes can ask of a node.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use ottla_protocol::TopicPartition;
use ottla_storage::EpochEnd;

use crate::{
    error::Refusal,
    metadata::{LogEnd, MetadataDelta, MetadataImage, NodeRun, PartitionId},
    producers::{PartitionCheck, ProducerIdAndEpoch, TransactionMarker},
    share_state::{Claim, SharePartitionKey, ShareState},
};

#[async_trait]
pub(crate) trait NodeApi: Send + Sync {
    /// Makes `image` the node's view of the cluster. It waits for no follower and never calls the controller, which
    /// makes no other decision until this returns.
    async fn apply_metadata(self: Arc<Self>, image: Arc<MetadataImage>, delta: MetadataDelta) -> Result<(), Refusal>;

    /// Where each of the node's logs ends, for the elections when a whole cluster starts.
    async fn log_ends(self: Arc<Self>) -> Result<BTreeMap<PartitionId, LogEnd>, Refusal>;

    /// A follower's OffsetForLeaderEpoch.
    async fn end_of_epoch(self: Arc<Self>, query: EpochQuery) -> Result<EpochReply, Refusal>;

    /// A follower's Fetch. It tells the leader how far the follower is, and waits if the leader has nothing new.
    async fn fetch(self: Arc<Self>, fetch: ReplicaFetch) -> Result<ReplicaFetchReply, Refusal>;

    /// Checks with the coordinator that a partition is part of the producer's open transaction, or adds it.
    async fn check_transaction(self: Arc<Self>, query: TransactionQuery) -> Result<(), Refusal>;

    /// Appends a marker to a partition that the node leads, and waits until it is replicated.
    async fn write_marker(
        self: Arc<Self>,
        partition: TopicPartition,
        marker: TransactionMarker,
        deadline_ms: i64,
    ) -> Result<(), Refusal>;

    /// The high watermark of a partition that the node leads.
    async fn high_watermark(self: Arc<Self>, partition: PartitionId) -> Result<i64, Refusal>;

    /// Has a share group's coordinator give one of its partitions to that partition's leader.
    async fn claim_share_state(
        self: Arc<Self>,
        key: Arc<SharePartitionKey>,
        leader_epoch: i32,
    ) -> Result<(Claim, ShareState), Refusal>;

    /// Has a share group's coordinator store what a leader knows, and waits until that is replicated.
    async fn store_share_state(
        self: Arc<Self>,
        key: Arc<SharePartitionKey>,
        claim: Claim,
        state: ShareState,
    ) -> Result<(), Refusal>;

    /// Appends a batch to a partition that the node leads, and waits until it is replicated.
    async fn append_dead_letters(self: Arc<Self>, partition: TopicPartition, batch: Bytes) -> Result<(), Refusal>;
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct EpochQuery {
    pub(crate) partition: PartitionId,
    pub(crate) leader_epoch: i32,
    /// The newest epoch in the follower's log, if it has any.
    pub(crate) last_epoch: Option<i32>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct EpochReply {
    pub(crate) log_start: i64,
    /// Where that epoch ends in the leader's log.
    pub(crate) end: Option<EpochEnd>,
}

/// The offsets are the follower's.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ReplicaFetch {
    pub(crate) partition: PartitionId,
    pub(crate) leader_epoch: i32,
    pub(crate) follower: NodeRun,
    pub(crate) log_start: i64,
    pub(crate) high_watermark: i64,
    pub(crate) log_end: i64,
    pub(crate) max_bytes: usize,
}

/// The offsets are the leader's.
#[derive(Debug)]
pub(crate) struct ReplicaFetchReply {
    pub(crate) batches: Bytes,
    pub(crate) log_start: i64,
    pub(crate) high_watermark: i64,
}

impl ReplicaFetchReply {
    /// Whether the follower has anything to do with this reply.
    pub(crate) fn has_news_for(&self, fetch: &ReplicaFetch) -> bool {
        let high_watermark = self.high_watermark.min(fetch.log_end);
        !self.batches.is_empty()
            || fetch.log_end < self.log_start
            || fetch.high_watermark < high_watermark
            || fetch.log_start < self.log_start.min(high_watermark)
    }
}

#[derive(Debug)]
pub(crate) struct TransactionQuery {
    pub(crate) transactional_id: String,
    pub(crate) producer: ProducerIdAndEpoch,
    pub(crate) partition: TopicPartition,
    pub(crate) check: PartitionCheck,
}
