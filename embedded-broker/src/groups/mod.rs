//! The group coordinator: one shard for each partition of `__consumer_offsets` that this node leads.
//!
//! A [`GroupShard`] is a state machine. A task drives it, one event at a time, and stores what it asks to have stored.

mod classic;
mod consumer;
mod context;
mod deletion;
mod driver;
mod offsets;
mod pending;
mod records;
mod shard;

use std::{collections::BTreeMap, sync::Arc};

use ottla_protocol::ErrorCode;
use parking_lot::Mutex;

pub(crate) use classic::{JoinAttempt, join_error, sync_error};
pub(crate) use consumer::Heartbeat;
pub(crate) use context::Context;
pub(crate) use driver::ShardHandle;
pub(crate) use offsets::Committer;
pub(crate) use records::OffsetCommitValue;
pub(crate) use shard::GroupShard;

use crate::{
    controller::OFFSETS_TOPIC,
    coordination::CoordinatorLog,
    error::Refusal,
    node::{Node, Replica},
};

#[derive(Debug, Default)]
pub(crate) struct GroupCoordinator {
    /// By partition. One whose log is empty has no shard until a group needs it, which keeps a new broker small.
    shards: Mutex<BTreeMap<i32, ShardHandle>>,
}

impl GroupCoordinator {
    /// Takes charge of a partition while the cluster starts, when a log that cannot be read is an error.
    pub(crate) async fn load(&self, node: &Node, replica: Arc<Replica>) -> Result<(), Refusal> {
        if replica.position().log_end > 0 {
            let coordinator_log = CoordinatorLog::of(replica)?;
            let shard = driver::replay_log(&coordinator_log.replica, node.environment.clock.now_ms()).await?;
            let mut shards = self.shards.lock();
            let entry = shards.entry(coordinator_log.replica.partition.partition());
            entry.or_insert_with(|| ShardHandle::spawn(node, coordinator_log, Some(shard)));
        }
        Ok(())
    }

    pub(crate) fn shards(&self) -> Vec<ShardHandle> {
        self.shards.lock().values().filter(|shard| shard.is_active()).cloned().collect()
    }
}

impl Node {
    /// The shard that a group belongs to.
    pub(crate) fn shard(&self, group_id: &str) -> Result<ShardHandle, ErrorCode> {
        self.shard_of(self.coordinator_replica(OFFSETS_TOPIC, group_id)?)
    }

    /// The shard of a partition of `__consumer_offsets`. A new one loads its log before it takes any request.
    pub(crate) fn shard_of(&self, replica: Arc<Replica>) -> Result<ShardHandle, ErrorCode> {
        let (mut shards, index) = (self.groups.shards.lock(), replica.partition.partition());
        if let Some(shard) = shards.get(&index).filter(|shard| shard.is_active()) {
            return Ok(shard.clone());
        }
        let shard = ShardHandle::spawn(self, CoordinatorLog::of(replica)?, None);
        shards.insert(index, shard.clone());
        Ok(shard)
    }

    /// The same for a request about membership. Kafka allows the empty group id only for offsets.
    pub(crate) fn member_shard(&self, group_id: &str) -> Result<ShardHandle, ErrorCode> {
        if group_id.is_empty() { Err(ErrorCode::INVALID_GROUP_ID) } else { self.shard(group_id) }
    }
}
