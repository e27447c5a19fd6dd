//! What a log remembers about each idempotent producer, and the transactions that are open in it.
//!
//! It is a function of the batches in the log, so a snapshot and a replay of what follows always rebuild it.

mod snapshot;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use ottla_protocol::batch::{Batch, BatchHeader, Marker, RawRecords, next_sequence};

use crate::{AbortedTransaction, Error, Result};

/// A producer has at most this many batches in flight, so a retry is always one of them.
const REMEMBERED_BATCHES: usize = 5;

/// Who wrote a batch, which decides how it is checked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// A producer. Its epoch and sequence are checked.
    Client,
    /// The broker itself: a marker, or a coordinator's records. They have no sequence, and only epochs are checked.
    Coordinator,
}

/// One producer, as DescribeProducers shows it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ProducerSummary {
    /// Its id.
    pub producer_id: i64,
    /// The newest epoch that has written here.
    pub producer_epoch: i16,
    /// The last sequence of that epoch, or -1.
    pub last_sequence: i32,
    /// The timestamp of its last batch or marker.
    pub last_timestamp: i64,
    /// The epoch of the coordinator that wrote its last marker, or -1.
    pub coordinator_epoch: i32,
    /// Where its open transaction starts.
    pub transaction_first_offset: Option<i64>,
}

/// A batch that a retry could repeat.
#[derive(Debug, Clone, Copy)]
pub(crate) struct StoredBatch {
    last_sequence: i32,
    pub(crate) last_offset: i64,
    pub(crate) offset_delta: i32,
    pub(crate) timestamp: i64,
}

#[derive(Debug)]
struct Producer {
    epoch: i16,
    /// The last batches of this epoch, oldest first.
    batches: VecDeque<StoredBatch>,
    last_timestamp: i64,
    /// Expiry counts from here and not from the timestamp, or a producer that copies old records would be forgotten
    /// while it writes.
    last_seen_ms: i64,
    coordinator_epoch: i32,
    transaction_first_offset: Option<i64>,
}

impl Producer {
    fn new(epoch: i16) -> Self {
        Self {
            epoch,
            batches: VecDeque::new(),
            last_timestamp: -1,
            last_seen_ms: -1,
            coordinator_epoch: -1,
            transaction_first_offset: None,
        }
    }

    fn last_sequence(&self) -> i32 {
        self.batches.back().map_or(-1, |batch| batch.last_sequence)
    }

    fn remember(&mut self, batch: StoredBatch) {
        if self.batches.len() == REMEMBERED_BATCHES {
            self.batches.pop_front();
        }
        self.batches.push_back(batch);
    }
}

/// The marker in a control batch. One that compaction has emptied has none.
pub(crate) fn marker_of(batch: &Batch<'_>) -> Option<Marker> {
    let mut records = RawRecords::new(batch.payload(), batch.header.record_count);
    batch.header.attributes.is_control().then(|| Marker::parse(&records.next()?.ok()?))?
}

#[derive(Debug, Default)]
pub(crate) struct Producers {
    by_id: BTreeMap<i64, Producer>,
    /// The first offsets of the transactions that have no marker.
    open: BTreeSet<i64>,
    /// The first offset of each transaction whose marker the high watermark has not passed, by that marker's offset.
    unreplicated: BTreeMap<i64, i64>,
    /// The unknown producers whose first batch could not be written. This alone does not follow from the log.
    expected_retries: BTreeMap<i64, ExpectedRetry>,
}

/// A first batch that its producer will send again, and that the batches in flight behind it must not overtake.
#[derive(Debug)]
struct ExpectedRetry {
    epoch: i16,
    sequence: i32,
    failed_ms: i64,
}

impl Producers {
    /// Decides whether a leader may append this batch. If it already has, returns where.
    pub(crate) fn check(
        &self,
        header: &BatchHeader,
        marker: Option<Marker>,
        origin: Origin,
    ) -> Result<Option<StoredBatch>> {
        let &BatchHeader { producer_id, producer_epoch: epoch, base_sequence: sequence, .. } = header;
        if origin == Origin::Client && producer_id >= 0 && sequence < 0 {
            return Err(Error::invalid_batch("it has a producer id and no sequence"));
        }
        // A producer may be unknown because it has expired, so any sequence is a valid first one.
        let Some(producer) = self.by_id.get(&producer_id) else {
            return match self.expected_retries.get(&producer_id) {
                Some(first) if origin == Origin::Client && first.epoch == epoch && first.sequence < sequence => {
                    Err(Error::OutOfOrderSequence { producer_id, sequence, expected: first.sequence })
                }
                _ => Ok(None),
            };
        };
        if epoch < producer.epoch {
            return Err(Error::ProducerFenced { producer_id, epoch, current: producer.epoch });
        }
        if origin == Origin::Client {
            let is_same = |stored: &&StoredBatch| {
                (producer.epoch, stored.last_sequence, stored.offset_delta)
                    == (epoch, header.last_sequence(), header.last_offset_delta)
            };
            if let Some(stored) = producer.batches.iter().find(is_same) {
                return Ok(Some(*stored));
            }
            let expected = if epoch == producer.epoch { next_sequence(producer.last_sequence(), 1) } else { 0 };
            if sequence != expected {
                return Err(Error::OutOfOrderSequence { producer_id, sequence, expected });
            }
        }
        match marker {
            Some(Marker { coordinator_epoch: epoch, .. }) if epoch < producer.coordinator_epoch => {
                Err(Error::CoordinatorFenced { epoch, current: producer.coordinator_epoch })
            }
            None if producer.transaction_first_offset.is_some() && !header.attributes.is_transactional() => {
                Err(Error::TransactionOpen(producer_id))
            }
            _ => Ok(None),
        }
    }

    /// Notes that a client's batch passed the check and then could not be written.
    pub(crate) fn expect_retry(&mut self, header: &BatchHeader, failed_ms: i64) {
        if header.producer_id >= 0 && !self.by_id.contains_key(&header.producer_id) {
            let first = ExpectedRetry { epoch: header.producer_epoch, sequence: header.base_sequence, failed_ms };
            self.expected_retries.insert(header.producer_id, first);
        }
    }

    /// The transaction that this batch would abort.
    pub(crate) fn aborted_by(&self, header: &BatchHeader, marker: Option<Marker>) -> Option<AbortedTransaction> {
        marker.filter(|marker| !marker.commit)?;
        let first_offset = self.by_id.get(&header.producer_id)?.transaction_first_offset?;
        let other = self.open.iter().copied().find(|&other| other != first_offset);
        Some(AbortedTransaction {
            producer_id: header.producer_id,
            first_offset,
            last_offset: header.last_offset(),
            last_stable_offset: other.unwrap_or(header.next_offset()),
        })
    }

    /// Takes in a batch that is in the log.
    pub(crate) fn apply(&mut self, header: &BatchHeader, marker: Option<Marker>, seen_ms: i64) {
        if header.producer_id < 0 {
            return;
        }
        self.expected_retries.remove(&header.producer_id);
        let producer = self.by_id.entry(header.producer_id).or_insert_with(|| Producer::new(header.producer_epoch));
        if producer.epoch != header.producer_epoch {
            producer.epoch = header.producer_epoch;
            producer.batches.clear();
        }
        producer.last_timestamp = header.max_timestamp;
        producer.last_seen_ms = seen_ms;
        if let Some(marker) = marker {
            producer.coordinator_epoch = marker.coordinator_epoch;
            if let Some(first_offset) = producer.transaction_first_offset.take() {
                self.open.remove(&first_offset);
                self.unreplicated.insert(header.last_offset(), first_offset);
            }
        } else if !header.attributes.is_control() {
            producer.remember(StoredBatch {
                last_sequence: header.last_sequence(),
                last_offset: header.last_offset(),
                offset_delta: header.last_offset_delta,
                timestamp: header.max_timestamp,
            });
            if header.attributes.is_transactional() && producer.transaction_first_offset.is_none() {
                producer.transaction_first_offset = Some(header.base_offset);
                self.open.insert(header.base_offset);
            }
        }
    }

    /// Lets go of the transactions whose markers are below `high_watermark`.
    pub(crate) fn replicated(&mut self, high_watermark: i64) {
        while let Some(marker) = self.unreplicated.first_entry().filter(|marker| *marker.key() < high_watermark) {
            marker.remove();
        }
    }

    pub(crate) fn first_unstable_offset(&self) -> Option<i64> {
        self.open.first().into_iter().chain(self.unreplicated.values()).copied().min()
    }

    /// Forgets the producers last seen at or before `cutoff_ms`, unless they have a transaction open.
    pub(crate) fn expire(&mut self, cutoff_ms: i64) {
        self.expected_retries.retain(|_, first| first.failed_ms > cutoff_ms);
        self.by_id
            .retain(|_, producer| producer.transaction_first_offset.is_some() || producer.last_seen_ms > cutoff_ms);
    }

    /// Whether a replay would need this batch's header to learn its producer's epoch and sequence.
    pub(crate) fn depends_on(&self, header: &BatchHeader) -> bool {
        self.by_id.get(&header.producer_id).is_some_and(|producer| match producer.batches.back() {
            Some(last) => last.last_offset == header.last_offset(),
            None => header.attributes.is_control() && header.producer_epoch == producer.epoch,
        })
    }

    pub(crate) fn contains(&self, producer_id: i64) -> bool {
        self.by_id.contains_key(&producer_id)
    }

    pub(crate) fn summaries(&self) -> impl Iterator<Item = ProducerSummary> {
        self.by_id.iter().map(|(&producer_id, producer)| ProducerSummary {
            producer_id,
            producer_epoch: producer.epoch,
            last_sequence: producer.last_sequence(),
            last_timestamp: producer.last_timestamp,
            coordinator_epoch: producer.coordinator_epoch,
            transaction_first_offset: producer.transaction_first_offset,
        })
    }
}
