//! A partition of an internal topic as a shard's log, with its errors in the codes that a coordinator's clients expect.

use std::sync::Arc;

use bytes::Bytes;
use ottla_protocol::ErrorCode;
use ottla_storage::Origin;

use crate::{
    error::Refusal,
    keyed_records::{self, Entry},
    replication::{ReadLimit, Replica, VerificationGuard},
};

const LOAD_LIMIT: ReadLimit = ReadLimit { max_bytes: 1 << 20, at_least_one: true, list_aborted: false };

/// A coordinator's log, for the one leader epoch in which what was loaded from it is true.
#[derive(Debug, Clone)]
pub(super) struct CoordinatorLog {
    replica: Arc<Replica>,
    epoch: i32,
}

impl CoordinatorLog {
    pub(super) fn of(replica: Arc<Replica>) -> Result<Self, ErrorCode> {
        let epoch = replica.leading_epoch().map_err(|_| ErrorCode::NOT_COORDINATOR)?;
        Ok(Self { replica, epoch })
    }

    pub(super) fn epoch(&self) -> i32 {
        self.epoch
    }

    pub(super) fn is_current(&self) -> bool {
        self.replica.position().leader_epoch == Some(self.epoch)
    }

    pub(super) async fn epoch_ended(&self) {
        self.replica.epoch_ended(self.epoch).await;
    }

    pub(super) fn end_offset(&self) -> i64 {
        self.replica.position().log_end
    }

    pub(super) fn max_batch_bytes(&self) -> usize {
        self.replica.settings().max_message_bytes
    }

    pub(super) async fn append(&self, batch: Bytes, within: Option<VerificationGuard>) -> Result<(), ErrorCode> {
        let Err(refusal) = self.replica.append(self.epoch, batch, Origin::Coordinator, within).await else {
            return Ok(());
        };
        Err(match refusal.code {
            ErrorCode::INVALID_PRODUCER_EPOCH => refusal.code,
            ErrorCode::KAFKA_STORAGE_ERROR | ErrorCode::NOT_LEADER_OR_FOLLOWER => ErrorCode::NOT_COORDINATOR,
            ErrorCode::NOT_ENOUGH_REPLICAS => ErrorCode::COORDINATOR_NOT_AVAILABLE,
            _ => {
                tracing::warn!("cannot store a coordinator's state in {}: {refusal}", self.replica.partition);
                ErrorCode::UNKNOWN_SERVER_ERROR
            }
        })
    }

    /// Waits until the high watermark has reached `offset`. It is cancel-safe.
    pub(super) async fn replicated(&self, offset: i64, deadline_ms: i64) -> Result<(), ErrorCode> {
        self.replica.replicated(self.epoch, offset, deadline_ms).await.map_err(|error| match error {
            ErrorCode::NOT_LEADER_OR_FOLLOWER => ErrorCode::NOT_COORDINATOR,
            _ => ErrorCode::COORDINATOR_NOT_AVAILABLE,
        })
    }

    /// Visits all that the log holds, in order. An error names the partition.
    pub(super) async fn read_all(&self, mut visit: impl FnMut(Entry<'_>) -> Result<(), String>) -> Result<(), Refusal> {
        let read_all = async {
            // A copy from the last leader may still be on its way into the log.
            self.replica.refresh().await?;
            let position = self.replica.position();
            let mut offset = position.log_start;
            while offset < position.log_end {
                let read = self.replica.read(offset..position.log_end, LOAD_LIMIT).await?;
                if read.batches.is_empty() {
                    break;
                }
                let visited = keyed_records::for_each_entry(&read.batches, &mut visit);
                visited.map_err(|reason| Refusal::new(ErrorCode::CORRUPT_MESSAGE, reason))?;
                offset = read.next_offset;
            }
            Ok(())
        };
        let partition = &self.replica.partition;
        read_all.await.map_err(|cause: Refusal| Refusal::new(cause.code, format!("{partition}: {cause}")))
    }
}
