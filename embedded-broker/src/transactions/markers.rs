//! Ending a transaction in its partitions, and making sure that none of its writes lands behind a marker.
//!
//! Such a write would begin a transaction that no coordinator knows of, and stall `read_committed` readers for good.

use std::sync::{Arc, Weak};

use bytes::Bytes;
use ottla_protocol::{
    ErrorCode, TopicPartition,
    batch::{BatchHeader, Marker},
};
use ottla_storage::{Log, Origin};

use super::ProducerIdAndEpoch;
use crate::{controller::OFFSETS_TOPIC, coordination::CoordinatorLog, error::Refusal, node::Node};

/// Exists while one transaction is ongoing. It is dropped before the first marker is written.
#[derive(Debug, Default)]
pub(super) struct Openness(Arc<()>);

impl Openness {
    pub(super) fn verify_transaction(&self, producer: ProducerIdAndEpoch) -> VerificationGuard {
        VerificationGuard { producer, starts_at_zero: false, coordinator_log: None, openness: Arc::downgrade(&self.0) }
    }
}

/// Leave to write as part of one transaction.
#[derive(Debug, Clone)]
pub(crate) struct VerificationGuard {
    pub(crate) producer: ProducerIdAndEpoch,
    /// Under the second protocol each transaction has its own epoch, so its sequences start at 0 in every partition.
    pub(super) starts_at_zero: bool,
    openness: Weak<()>,
    /// The next coordinator knows nothing of this leave, and may write the markers.
    coordinator_log: Option<CoordinatorLog>,
}

impl VerificationGuard {
    pub(super) fn during(self, coordinator_log: CoordinatorLog) -> Self {
        Self { coordinator_log: Some(coordinator_log), ..self }
    }

    fn has_lapsed(&self) -> bool {
        self.openness.strong_count() == 0
    }

    /// Called under the log's lock, which a marker needs too. So a write that passes comes before the marker.
    pub(crate) fn check(&self, log: &Log, batch: &[u8]) -> Result<(), Refusal> {
        let has_lapsed = self.has_lapsed();
        if self.coordinator_log.as_ref().is_some_and(|coordinator_log| !coordinator_log.is_current()) {
            // A code on which every producer retries.
            return Err(Refusal::new(ErrorCode::NOT_ENOUGH_REPLICAS, "the transaction's coordinator has moved"));
        }
        if has_lapsed {
            return Err(Refusal::new(
                ErrorCode::INVALID_PRODUCER_EPOCH,
                "the transaction ended before this was written",
            ));
        }
        // The log itself takes any first sequence from a producer that it does not know.
        if self.starts_at_zero && !log.has_producer(self.producer.id) && BatchHeader::parse(batch)?.base_sequence != 0 {
            return Err(Refusal::new(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER, "a transaction's first sequence is 0"));
        }
        Ok(())
    }
}

/// One producer's marker.
#[derive(Debug, Clone, Copy)]
pub(crate) struct TransactionMarker {
    pub(crate) producer: ProducerIdAndEpoch,
    pub(crate) marker: Marker,
}

impl TransactionMarker {
    pub(crate) fn to_batch(self, now_ms: i64) -> Bytes {
        self.marker.to_batch(self.producer.id, self.producer.epoch, now_ms).into()
    }

    /// Writes the marker, unless the partition has no use for it. Writing it twice does no harm.
    pub(super) async fn write(
        self,
        node: &Node,
        partition: &TopicPartition,
        deadline_ms: i64,
    ) -> Result<(), ErrorCode> {
        let written = async {
            let (leader, replica) = node.controller.leader_of(partition.topic(), partition.partition())?;
            if partition.topic() == OFFSETS_TOPIC {
                return leader.shard_of(replica)?.end_transaction(self).await;
            }
            let batch = self.to_batch(node.environment.clock.time_of_day_ms());
            let epoch = replica.leading_epoch()?;
            let appended = replica.append(epoch, batch, Origin::Coordinator, None).await?;
            replica.replicated(epoch, appended.last_offset + 1, deadline_ms).await
        };
        match written.await {
            // The topic was deleted. Or a later epoch has written there, which it cannot while a transaction is open.
            Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION | ErrorCode::INVALID_PRODUCER_EPOCH) => Ok(()),
            outcome => outcome,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{super::*, *};

    #[test]
    fn leave_to_write_lasts_while_partitions_are_added_and_not_into_the_next_transaction() {
        let mut table = Table::new(i64::MAX);
        let ongoing =
            Transaction::new(ProducerIdAndEpoch { id: 1, epoch: 0 }, 1000, 0).extended(&[], TransactionVersion::V1, 0);
        table.replay("tx".into(), Some(ongoing.clone()));
        let verification = table.verification("tx").unwrap();
        table.replay("tx".into(), Some(ongoing.extended(&[TopicPartition::new("t", 0)], TransactionVersion::V1, 1)));
        assert!(!verification.has_lapsed());

        table.replay("tx".into(), Some(ongoing.decided(true, TransactionVersion::V1, 2)));
        assert!(verification.has_lapsed() && table.verification("tx").is_none());
        table.replay("tx".into(), Some(ongoing));
        assert!(verification.has_lapsed() && !table.verification("tx").unwrap().has_lapsed());
    }
}
