//! What the group and transaction coordinators share: which partition a key belongs to, and its use as their log.

use std::sync::Arc;

use bytes::Bytes;
use ottla_protocol::{
    ErrorCode,
    wire::{DecodeError, Wire, decode_versioned},
};
use ottla_storage::Origin;

use crate::{
    controller::Controller,
    error::Refusal,
    keyed_records::{self, Entry},
    node::{Node, ReadLimit, Replica},
    transactions::VerificationGuard,
};

const LOAD_LIMIT: ReadLimit = ReadLimit { max_bytes: 1 << 20, at_least_one: true, list_aborted: false };

impl Node {
    /// Creates `__consumer_offsets` or `__transaction_state`, unless it exists.
    pub(crate) async fn ensure_internal_topic(&self, name: &str) -> Result<(), Refusal> {
        let is_missing = self.controller.image().topic(name).is_none();
        if let Some(topic) = is_missing.then(|| self.settings().coordinator_topic(name)).flatten() {
            let created = self.controller.ensure_topic(topic).await;
            created.map_err(|cause| Refusal::new(ErrorCode::COORDINATOR_NOT_AVAILABLE, cause))?;
        }
        Ok(())
    }

    /// The partition of an internal topic that holds a group or a transactional id, if this node leads it.
    pub(crate) fn coordinator_replica(&self, topic: &str, key: &str) -> Result<Arc<Replica>, ErrorCode> {
        // Without the topic nobody coordinates. FindCoordinator, which this code sends the client to, creates it.
        let index = self.controller.coordinator_partition(topic, key).ok_or(ErrorCode::NOT_COORDINATOR)?;
        self.leader(topic, None, index).map_err(|_| ErrorCode::NOT_COORDINATOR)
    }
}

impl Controller {
    /// The index of the partition that holds a group or a transactional id, once its internal topic exists.
    pub(crate) fn coordinator_partition(&self, topic: &str, key: &str) -> Option<i32> {
        Some(partition_of(key, self.image().topic(topic)?.partitions.len() as i32))
    }

    /// The node that coordinates a group or a transactional id now.
    pub(crate) fn coordinator_of(&self, topic: &str, key: &str) -> Result<Arc<Node>, ErrorCode> {
        let leader = self.coordinator_partition(topic, key).and_then(|index| self.leader_of(topic, index).ok());
        leader.map(|(node, _)| node).ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)
    }
}

/// A coordinator's log, for the one leader epoch in which what was loaded from it is true.
#[derive(Debug, Clone)]
pub(crate) struct CoordinatorLog {
    pub(crate) replica: Arc<Replica>,
    pub(crate) epoch: i32,
}

impl CoordinatorLog {
    pub(crate) fn of(replica: Arc<Replica>) -> Result<Self, ErrorCode> {
        let epoch = replica.leading_epoch().map_err(|_| ErrorCode::NOT_COORDINATOR)?;
        Ok(Self { replica, epoch })
    }

    pub(crate) fn is_current(&self) -> bool {
        self.replica.position().leader_epoch == Some(self.epoch)
    }

    /// Runs `work` for as long as the tenure lasts.
    pub(crate) async fn bound(self, work: impl Future<Output = ()>) {
        tokio::select! {
            biased;
            () = self.replica.epoch_ended(self.epoch) => {}
            () = work => {}
        }
    }

    /// Clients fix what each code means, so the errors are Kafka's.
    pub(crate) async fn append(&self, batch: Bytes, within: Option<VerificationGuard>) -> Result<(), ErrorCode> {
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

    /// Waits until no failover can undo what the log holds now.
    pub(crate) async fn replicated_to_end(&self, deadline_ms: i64) -> Result<(), ErrorCode> {
        self.replica.replicated_to_end(self.epoch, deadline_ms).await.map_err(|error| match error {
            ErrorCode::NOT_LEADER_OR_FOLLOWER => ErrorCode::NOT_COORDINATOR,
            _ => ErrorCode::COORDINATOR_NOT_AVAILABLE,
        })
    }
}

/// Java's `String.hashCode`, made positive as Kafka makes it.
fn partition_of(key: &str, partition_count: i32) -> i32 {
    let hash = key.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0) % partition_count
}

/// Visits all that a coordinator's log holds, in order.
pub(crate) async fn replay(
    replica: &Arc<Replica>,
    mut visit: impl FnMut(Entry<'_>) -> Result<(), String>,
) -> Result<(), Refusal> {
    // A copy from the last leader may still be on its way into the log.
    replica.refresh().await?;
    let position = replica.position();
    let mut offset = position.log_start;
    while offset < position.log_end {
        let read = replica.read(offset..position.log_end, LOAD_LIMIT).await?;
        let replayed = keyed_records::for_each_entry(&read.batches, &mut visit);
        replayed.map_err(|reason| Refusal::new(ErrorCode::CORRUPT_MESSAGE, reason))?;
        if read.batches.is_empty() {
            break;
        }
        offset = read.next_offset;
    }
    Ok(())
}

pub(crate) fn record_type(key: &[u8]) -> Result<i16, DecodeError> {
    key.first_chunk().copied().map(i16::from_be_bytes).ok_or(DecodeError::new("the key has no record type"))
}

/// Reads a key or a value, which starts with its type or version.
pub(crate) fn decode<T: Wire>(bytes: &[u8], flexible_from: Option<i16>) -> Result<T, DecodeError> {
    decode_versioned(Bytes::copy_from_slice(bytes), flexible_from).map(|(_, value)| value)
}

#[cfg(test)]
mod tests {
    use super::partition_of;

    #[test]
    fn a_key_maps_to_the_partition_of_its_java_hash() {
        // The hashes are 99162322, -1880044555 and i32::MIN.
        assert_eq!(partition_of("hello", 50), 22);
        assert_eq!(partition_of("Hello, world!", 50), 5);
        assert_eq!(partition_of("polygenelubricants", 50), 0);
    }
}
