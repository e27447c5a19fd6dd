//! The transaction coordinator: one shard for each partition of `__transaction_state` that this node leads.
//!
//! The rules are in [`Transaction`], which does no IO. A [`TransactionShard`] applies them, and stores what they decide.

mod markers;
mod records;
mod shard;
mod table;
mod transaction;

use std::{collections::BTreeMap, sync::Arc};

use ottla_protocol::{ErrorCode, TopicPartition};
use parking_lot::Mutex;

pub(crate) use markers::{TransactionMarker, VerificationGuard};
pub(crate) use shard::TransactionShard;
use table::Table;
pub(crate) use transaction::{ProducerIdAndEpoch, Transaction, TransactionStatus, TransactionVersion};

use crate::{
    controller::TRANSACTIONS_TOPIC,
    coordination::CoordinatorLog,
    error::Refusal,
    node::{Node, Replica},
};

#[derive(Debug)]
pub(crate) struct TransactionCoordinator {
    /// The one that clients are told to use. Each request is served by the one that its version implies.
    pub(crate) protocol: TransactionVersion,
    /// By partition. One whose log is empty has no shard until a producer needs it.
    shards: Mutex<BTreeMap<i32, Arc<TransactionShard>>>,
}

impl TransactionCoordinator {
    pub(crate) fn new(protocol: TransactionVersion) -> Self {
        Self { protocol, shards: Mutex::default() }
    }

    /// Takes charge of a partition while the cluster starts, and finishes what was decided in it.
    pub(crate) async fn load(&self, node: &Arc<Node>, replica: Arc<Replica>) -> Result<(), Refusal> {
        if replica.position().log_end > 0 {
            let coordinator_log = CoordinatorLog::of(replica)?;
            let table = Table::load(&coordinator_log.replica, node.settings().transactions.id_expiration_ms).await?;
            let index = coordinator_log.replica.partition.partition();
            let shard = self
                .shards
                .lock()
                .entry(index)
                .or_insert_with(|| TransactionShard::start(node, coordinator_log, Some(table)))
                .clone();
            shard.meet_deadlines(node).await;
        }
        Ok(())
    }

    pub(crate) fn shards(&self) -> Vec<Arc<TransactionShard>> {
        self.shards.lock().values().filter(|shard| shard.is_active()).cloned().collect()
    }
}

/// What a write to a partition needs of its transaction, which depends on the version of the request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum PartitionCheck {
    /// The partition must have been added. The client is too old to know `TRANSACTION_ABORTABLE`.
    VerifyForOldClient,
    /// The partition must have been added.
    Verify,
    /// The write itself adds the partition.
    Add,
}

impl PartitionCheck {
    /// For an API that learned `TRANSACTION_ABORTABLE` in one version, and adds partitions from the next.
    pub(crate) fn at(version: i16, abortable_from: i16) -> Self {
        match version.cmp(&abortable_from) {
            std::cmp::Ordering::Less => Self::VerifyForOldClient,
            std::cmp::Ordering::Equal => Self::Verify,
            std::cmp::Ordering::Greater => Self::Add,
        }
    }
}

impl Node {
    /// The shard that a transactional id belongs to.
    pub(crate) fn transaction_shard(self: &Arc<Self>, id: &str) -> Result<Arc<TransactionShard>, ErrorCode> {
        if id.is_empty() {
            return Err(ErrorCode::INVALID_REQUEST);
        }
        self.transaction_shard_of(self.coordinator_replica(TRANSACTIONS_TOPIC, id)?)
    }

    /// The shard of a partition of `__transaction_state`. A new one loads its log before it takes any request.
    pub(crate) fn transaction_shard_of(
        self: &Arc<Self>,
        replica: Arc<Replica>,
    ) -> Result<Arc<TransactionShard>, ErrorCode> {
        let (mut shards, index) = (self.transactions.shards.lock(), replica.partition.partition());
        if let Some(shard) = shards.get(&index).filter(|shard| shard.is_active()) {
            return Ok(shard.clone());
        }
        let shard = TransactionShard::start(self, CoordinatorLog::of(replica)?, None);
        shards.insert(index, shard.clone());
        Ok(shard)
    }

    /// Gives leave to write to a partition, if it is part of the producer's ongoing transaction.
    pub(crate) async fn verify_transaction(
        self: &Arc<Self>,
        id: &str,
        producer: ProducerIdAndEpoch,
        partition: &TopicPartition,
        check: PartitionCheck,
    ) -> Result<VerificationGuard, ErrorCode> {
        if id.is_empty() {
            return Err(ErrorCode::INVALID_REQUEST);
        }
        let coordinator = self.controller.coordinator_of(TRANSACTIONS_TOPIC, id)?;
        let (node, id, partition) = (coordinator.clone(), id.to_owned(), partition.clone());
        let verify_transaction = async move {
            let shard = node.transaction_shard(&id)?;
            match check {
                PartitionCheck::Add => shard.add(&node, &id, producer, &[partition], TransactionVersion::V2).await,
                _ => shard.verify(&node, &id, producer, &partition).await,
            }
        };
        let verified = match coordinator.id == self.id {
            true => verify_transaction.await,
            // If this node stops, the coordinator's turn must still come to its end.
            false => {
                coordinator.environment.tasks.call(verify_transaction).await.unwrap_or(Err(ErrorCode::NOT_COORDINATOR))
            }
        };
        let mut verification = verified.map_err(|error| match error {
            // Only a coordinator says that a producer is fenced.
            ErrorCode::PRODUCER_FENCED => ErrorCode::INVALID_PRODUCER_EPOCH,
            ErrorCode::TRANSACTION_ABORTABLE if check == PartitionCheck::VerifyForOldClient => {
                ErrorCode::INVALID_TXN_STATE
            }
            other => other,
        })?;
        verification.starts_at_zero = check == PartitionCheck::Add;
        Ok(verification)
    }
}
