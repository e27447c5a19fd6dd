//! The state that callers and the sender share under the producer's one lock.
//!
//! A caller encodes its record straight into an open batch here, and the sender takes ready batches out. Nothing in
//! this module waits or does IO. It keeps these rules:
//!
//! - A record is either appended whole or refused with an [`AppendError`].
//! - Callers that wait for memory get it in order. Once the first of them is refused, no other caller gets any.
//! - A closed producer, or a transaction that must abort, accepts no record.

use std::sync::Arc;

use ottla_protocol::{
    TopicPartition,
    batch::{NewHeaders, NewRecord, RawRecords},
};
use tokio::time::Instant;

use super::{
    Partitioner,
    completion::{MovedRange, Outcome, RecordSlot},
    incomplete::IncompleteBatches,
    open_batch::OpenBatch,
    topic_queue::{AppendError, ParkedRecord, PendingRecord, TopicQueue},
    topics::TopicQueues,
    transaction::TransactionMachine,
};
use crate::{Error, ErrorKind, metadata::Snapshot, settings::ProducerConfig, telemetry::Stall, time::Alarm};

#[derive(Debug)]
pub(super) struct Accumulator {
    config: Arc<ProducerConfig>,
    partitioner: Option<Arc<dyn Partitioner>>,
    topics: TopicQueues,
    incomplete: IncompleteBatches,
    transactions: Option<TransactionMachine>,
    snapshot: Arc<Snapshot>,
    /// When the sender will next run unless it is woken.
    alarm: Alarm,
    /// Batches and callers share this, so that one outage logs one warning.
    stall: Stall,
    /// The first in the line for memory has been refused. New callers wait behind it only then. If they always did, busy
    /// tasks would never leave the line, and would take turns for every record.
    is_line_blocked: bool,
    /// A caller has found the buffer full since the sender last ran.
    is_exhausted: bool,
    /// The error that callers get once the producer takes no more records.
    closed: Option<Error>,
    /// When a closing producer fails the records that are left.
    close_deadline: Option<Instant>,
    sender_has_ended: bool,
}

/// The parts of the accumulator that a ready check borrows together.
pub(super) struct AccumulatorParts<'a> {
    pub(super) topics: &'a mut TopicQueues,
    pub(super) incomplete: &'a mut IncompleteBatches,
    pub(super) transactions: Option<&'a mut TransactionMachine>,
    pub(super) stall: &'a mut Stall,
}

impl Accumulator {
    pub(super) fn new(
        config: Arc<ProducerConfig>,
        partitioner: Option<Arc<dyn Partitioner>>,
        incomplete: IncompleteBatches,
        transactions: Option<TransactionMachine>,
    ) -> Self {
        Self {
            config,
            partitioner,
            topics: TopicQueues::default(),
            incomplete,
            transactions,
            snapshot: Arc::default(),
            alarm: Alarm::default(),
            stall: Stall::default(),
            is_line_blocked: false,
            is_exhausted: false,
            closed: None,
            close_deadline: None,
            sender_has_ended: false,
        }
    }

    pub(super) fn incomplete(&self) -> &IncompleteBatches {
        &self.incomplete
    }

    pub(super) fn incomplete_mut(&mut self) -> &mut IncompleteBatches {
        &mut self.incomplete
    }

    pub(super) fn parts(&mut self) -> AccumulatorParts<'_> {
        AccumulatorParts {
            topics: &mut self.topics,
            incomplete: &mut self.incomplete,
            transactions: self.transactions.as_mut(),
            stall: &mut self.stall,
        }
    }

    pub(super) fn transactions(&self) -> Option<&TransactionMachine> {
        self.transactions.as_ref()
    }

    /// Calls `change` if the producer is transactional.
    pub(super) fn with_transactions<T>(
        &mut self,
        change: impl FnOnce(&mut TransactionMachine, &mut IncompleteBatches) -> T,
    ) -> Option<T> {
        Some(change(self.transactions.as_mut()?, &mut self.incomplete))
    }

    /// Appends a record to its partition's last batch. `first_in_line` is about the line for memory.
    #[inline(always)]
    pub(super) fn append(
        &mut self,
        pending: &mut PendingRecord<'_, impl NewHeaders>,
        first_in_line: bool,
    ) -> Result<RecordSlot, AppendError> {
        if let Some(error) = self.closed.as_ref().or(self.incomplete.abort_reason()) {
            return Err(AppendError::Closed(error.clone()));
        }
        if self.is_line_blocked && !first_in_line {
            return Err(self.refuse_behind_others(pending.topic()));
        }
        let appended = self.append_to_topic(pending, None);
        if matches!(appended, Err(AppendError::NoMemory)) {
            self.is_line_blocked = first_in_line;
            self.mark_exhausted();
        }
        appended
    }

    #[inline(always)]
    fn append_to_topic(
        &mut self,
        pending: &mut PendingRecord<'_, impl NewHeaders>,
        parked_since: Option<Instant>,
    ) -> Result<RecordSlot, AppendError> {
        let Some(topic) = self.topics.activate(pending.topic()) else { return Err(AppendError::NoMetadata) };
        let partitioner = self.partitioner.as_deref();
        topic.append(pending, &self.config, partitioner, &mut self.incomplete, &mut self.alarm, parked_since)
    }

    /// A caller that lacks metadata must not join the line for memory, where it would hold up other topics.
    #[cold]
    fn refuse_behind_others(&self, topic: &str) -> AppendError {
        if self.partition_count(topic).is_some() { AppendError::NoMemory } else { AppendError::NoMetadata }
    }

    #[cold]
    fn mark_exhausted(&mut self) {
        if !self.is_exhausted {
            self.is_exhausted = true;
            self.incomplete.wake_sender();
        }
    }

    /// Makes every batch ready if a caller has found the buffer full. Lingering would only keep that caller waiting.
    pub(super) fn flush_if_exhausted(&mut self) {
        if std::mem::take(&mut self.is_exhausted) {
            self.incomplete.flush();
        }
    }

    /// The first in the line for memory has left it.
    pub(super) fn unblock_line(&mut self) {
        self.is_line_blocked = false;
    }

    /// Whether callers wait for memory, and some has been released since the last call.
    pub(super) fn take_memory_wakeup(&mut self) -> bool {
        let has_released = self.incomplete.take_released();
        has_released && self.is_line_blocked
    }

    /// Records when the sender will run again, so that a new batch wakes it only if its linger ends sooner.
    pub(super) fn set_sender_alarm(&mut self, alarm: Alarm) {
        self.alarm = alarm;
    }

    /// Whether to warn now about a caller that has waited `since`.
    pub(super) fn is_stall_warning_due(&mut self, since: Instant, now: Instant, alarm: &mut Alarm) -> bool {
        self.stall.is_due(since, now, alarm)
    }

    pub(super) fn partition_count(&self, topic: &str) -> Option<i32> {
        self.topics.get(topic)?.partition_count()
    }

    /// Starts keeping a topic. Returns its name if it is new, for the metadata to watch.
    pub(super) fn add_topic(&mut self, name: &str, now: Instant) -> Option<Arc<str>> {
        if let Some(topic) = self.topics.get_mut(name) {
            topic.mark_used(now);
            return None;
        }
        let name: Arc<str> = name.into();
        self.topics.insert(TopicQueue::new(name.clone(), self.config.batch_limit_bytes(), now));
        Some(name)
    }

    /// Forgets a topic, which must have no batches.
    pub(super) fn remove_topic(&mut self, name: &str) {
        self.topics.remove(name);
    }

    /// Makes a topic's later batches smaller, after its broker has refused one as too large.
    pub(super) fn lower_batch_limit(&mut self, topic: &str, limit_bytes: usize) {
        if let Some(topic) = self.topics.get_mut(topic) {
            topic.lower_batch_limit(limit_bytes);
        }
    }

    /// Takes a partition's oldest open batch, to send it.
    pub(super) fn take_first_batch(&mut self, partition: &TopicPartition) -> Option<OpenBatch> {
        let queues = self.topics.get_mut(partition.topic())?.partitions_mut();
        queues.get_mut(partition.partition() as usize)?.take_first()
    }

    /// Fails every batch that the sender has not taken.
    pub(super) fn fail_unsent(&mut self, error: &Error) {
        for topic in self.topics.iter_mut() {
            topic.fail_all(&mut self.incomplete, error);
        }
    }

    /// Keeps a record of an added topic until there is metadata for it.
    pub(super) fn park(
        &mut self,
        pending: &PendingRecord<'_, impl NewHeaders>,
        now: Instant,
    ) -> Result<RecordSlot, AppendError> {
        if self.is_line_blocked || self.incomplete.free_bytes() < pending.size_alone() {
            self.mark_exhausted();
            return Err(AppendError::NoMemory);
        }
        let topic = self.topics.activate(pending.topic()).ok_or(AppendError::NoMetadata)?;
        Ok(topic.park(pending, &mut self.incomplete, now))
    }

    /// The metadata that the topics were last updated from.
    pub(super) fn snapshot(&self) -> &Arc<Snapshot> {
        &self.snapshot
    }

    /// Takes in a snapshot if it is newer than the last. Returns whether it was, and so may have work for the sender.
    pub(super) fn on_metadata(&mut self, snapshot: &Arc<Snapshot>) -> bool {
        if snapshot.revision <= self.snapshot.revision {
            return false;
        }
        let is_next = snapshot.revision == self.snapshot.revision + 1;
        self.snapshot = snapshot.clone();
        let mut unparked = Vec::new();
        let mut update = |topic: &mut TopicQueue| match snapshot.topics.get(topic.name()) {
            Some(Ok(metadata)) => unparked.extend(topic.on_metadata(metadata)),
            Some(&Err(code)) => topic.on_metadata_error(code, &mut self.incomplete),
            None => {}
        };
        match snapshot.added_topics.as_ref().filter(|_| is_next) {
            Some(added) => {
                for name in added {
                    if let Some(topic) = self.topics.get_mut(name) {
                        update(topic);
                    }
                }
            }
            None => self.topics.iter_mut().for_each(update),
        }
        for parked in unparked {
            self.append_parked(parked);
        }
        true
    }

    /// Moves a parked record into its partition. The memory that its own batch releases is enough for that.
    fn append_parked(&mut self, ParkedRecord { batch, partition }: ParkedRecord) {
        let created = batch.created();
        let (builder, mut handle) = batch.into_parts();
        self.incomplete.charge(&mut handle, 0);
        let header = builder.header();
        let raw = RawRecords::new(builder.payload(), 1).flatten().next().expect("a parked batch holds one record");
        let mut pending = PendingRecord::new(handle.completion().topic(), NewRecord::copy_of(&raw, &header), partition);
        let outcome = match self.append_to_topic(&mut pending, Some(created)) {
            Ok(RecordSlot { completion, index }) => Outcome::Moved(vec![MovedRange { from: 0, to: index, completion }]),
            Err(AppendError::NoSuchPartition(error) | AppendError::Closed(error)) => Outcome::Failed(error),
            Err(AppendError::NoMemory | AppendError::NoMetadata) => {
                Outcome::Failed(Error::new(ErrorKind::BufferFull, "buffer.memory is full"))
            }
        };
        self.incomplete.resolve(handle, outcome);
    }

    /// Refuses further records. Of the deadlines of several calls, the earliest counts.
    pub(super) fn close(&mut self, deadline: Option<Instant>) {
        self.closed.get_or_insert_with(|| Error::new(ErrorKind::Closed, "the producer is closed"));
        if let Some(deadline) = deadline {
            self.close_deadline = Some(self.close_deadline.map_or(deadline, |earlier| earlier.min(deadline)));
        }
        self.incomplete.wake_sender();
    }

    /// The error that callers get, if the producer is closed.
    pub(super) fn closed(&self) -> Option<&Error> {
        self.closed.as_ref()
    }

    pub(super) fn close_deadline(&self) -> Option<Instant> {
        self.close_deadline
    }

    /// Fails everything that still waits for the sender, which is gone.
    pub(super) fn on_sender_ended(&mut self, error: Error) {
        self.incomplete.fail_all(&error.clone().possibly_written(true));
        if let Some(machine) = &mut self.transactions {
            machine.stop(error.clone());
        }
        self.closed.get_or_insert(error);
        self.sender_has_ended = true;
    }

    pub(super) fn sender_has_ended(&self) -> bool {
        self.sender_has_ended
    }
}
