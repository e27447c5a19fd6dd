//! Making sure that no write of a transaction lands behind the transaction's marker (KIP-890).
//!
//! Such a write would begin a transaction that no coordinator knows of, and stall `read_committed` readers for good. So
//! a leader takes a guard, asks the coordinator whether the transaction is open, and appends only if no marker of that
//! producer has arrived since it took the guard. Both the marker and the check happen under the log's lock.

use std::sync::{
    Arc, Weak,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use ottla_protocol::{ErrorCode, batch::BatchHeader};
use ottla_storage::Log;
use parking_lot::Mutex;

use crate::{
    error::Refusal,
    producers::{PartitionCheck, ProducerIdAndEpoch},
};

/// The guards that are out for one replica.
#[derive(Debug, Default)]
pub(super) struct Verifications(Mutex<Vec<Weak<MarkerWatch>>>);

#[derive(Debug)]
struct MarkerWatch {
    producer_id: i64,
    has_seen_marker: AtomicBool,
}

/// Goes with one transactional batch from before the coordinator is asked until the batch is appended.
#[derive(Debug, Clone)]
pub(crate) struct VerificationGuard {
    producer: ProducerIdAndEpoch,
    /// In a later epoch, the marker may have come by way of another leader.
    leader_epoch: i32,
    /// Under the second protocol each transaction has its own epoch, so its sequences start at 0 in every partition.
    starts_at_zero: bool,
    watch: Arc<MarkerWatch>,
}

impl Verifications {
    pub(super) fn begin(
        &self,
        producer: ProducerIdAndEpoch,
        leader_epoch: i32,
        check: PartitionCheck,
    ) -> VerificationGuard {
        let watch = Arc::new(MarkerWatch { producer_id: producer.id, has_seen_marker: AtomicBool::new(false) });
        let mut watches = self.0.lock();
        watches.retain(|other| other.strong_count() > 0);
        watches.push(Arc::downgrade(&watch));
        VerificationGuard { producer, leader_epoch, starts_at_zero: check == PartitionCheck::Add, watch }
    }

    /// Voids the guards that this producer has out.
    pub(super) fn note_marker(&self, producer_id: i64) {
        for watch in self.0.lock().iter().filter_map(Weak::upgrade) {
            if watch.producer_id == producer_id {
                watch.has_seen_marker.store(true, SeqCst);
            }
        }
    }
}

impl VerificationGuard {
    pub(crate) fn producer(&self) -> ProducerIdAndEpoch {
        self.producer
    }

    /// Decides whether the batch may still be appended. The caller holds the log's lock.
    pub(super) fn check(&self, log: &Log, leader_epoch: i32, batch: &[u8]) -> Result<(), Refusal> {
        if leader_epoch != self.leader_epoch {
            return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER.into());
        }
        if self.watch.has_seen_marker.load(SeqCst) {
            // The marker may be the late one of an earlier transaction. Every producer retries on this code, and the
            // coordinator then gives the real answer.
            return Err(Refusal::new(
                ErrorCode::NOT_ENOUGH_REPLICAS,
                "a transaction ended while this one was verified",
            ));
        }
        // The log itself takes any first sequence from a producer that it does not know.
        if self.starts_at_zero && !log.has_producer(self.producer.id) && BatchHeader::parse(batch)?.base_sequence != 0 {
            return Err(Refusal::new(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER, "a transaction's first sequence is 0"));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use ottla_protocol::{TopicPartition, Uuid};
    use ottla_storage::{DataDirectory, LogConfig};

    use super::*;

    #[test]
    fn a_guard_is_void_after_its_producers_marker_or_in_another_leader_epoch() {
        let directory = DataDirectory::in_memory().open_node(1, "cluster").unwrap();
        let log = directory.open_log(&TopicPartition::new("t", 0), Uuid(7), LogConfig::default(), 0).unwrap();
        let verifications = Verifications::default();
        let begin = |id| verifications.begin(ProducerIdAndEpoch { id, epoch: 0 }, 5, PartitionCheck::Verify);
        let check = |guard: &VerificationGuard, epoch| guard.check(&log, epoch, &[]).map_err(ErrorCode::from);

        let overtaken = begin(1);
        let other = begin(2);
        verifications.note_marker(1);
        assert_eq!(check(&overtaken, 5), Err(ErrorCode::NOT_ENOUGH_REPLICAS));
        assert_eq!(check(&begin(1), 5), Ok(()));
        assert_eq!(check(&other, 5), Ok(()));
        assert_eq!(check(&other, 6), Err(ErrorCode::NOT_LEADER_OR_FOLLOWER));
    }
}
