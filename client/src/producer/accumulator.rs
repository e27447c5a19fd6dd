//! What callers and the sender share under one lock: each topic's partitions, and their unsent batches.
//!
//! A caller encodes its record straight into a batch here. Nothing in this module waits or does IO.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use ottla_protocol::{
    ErrorCode, TopicPartition,
    batch::{BatchBuilder, HEADER_BYTES, NewHeaders, NewRecord, RawRecords},
};
use tokio::{sync::Notify, time::Instant};

use super::{
    Partitioner, Placement,
    completion::{MovedRange, Outcome, RecordSlot},
    incomplete::IncompleteBatches,
    open_batch::{AppendContext, OpenBatch, PartitionQueue},
    partitioning::{self, KeylessPartitioner},
    transaction::TransactionMachine,
};
use crate::{
    Error, ErrorKind,
    metadata::{Snapshot, Topic},
    settings::ProducerConfig,
    time::Alarm,
};

/// Why a record was not appended.
#[derive(Debug)]
pub(super) enum AppendError {
    NoMetadata,
    NoSuchPartition(Error),
    NoMemory,
    Closed(Error),
}

/// A record on its way in.
pub(super) struct PendingRecord<'a, H> {
    pub(super) topic: &'a str,
    pub(super) record: NewRecord<'a, H>,
    /// Given by the caller, or kept from an earlier attempt so that the partitioner is asked only once.
    pub(super) partition: Option<i32>,
}

#[derive(Debug)]
pub(super) struct TopicQueue {
    name: Arc<str>,
    /// `None` until the topic is known to exist.
    pub(super) metadata: Option<Arc<Topic>>,
    /// What the broker said instead of describing it.
    pub(super) problem: Option<ErrorCode>,
    /// It can be longer than the topic, if that was made again with fewer partitions.
    pub(super) partitions: Vec<PartitionQueue>,
    available: Vec<i32>,
    /// Where keyless records may go: the available partitions, or all if there are none.
    keyless_targets: Vec<i32>,
    keyless: KeylessPartitioner,
    /// Records that `try_enqueue` took before there was metadata: each alone in a batch, with its partition if given.
    pub(super) unrouted: VecDeque<(OpenBatch, Option<i32>)>,
    /// The size that a batch of several records may not pass. It falls when the broker refuses one as too large.
    pub(super) limit_bytes: usize,
    pub(super) last_used: Instant,
}

#[derive(Debug)]
pub(super) struct Accumulator {
    config: Arc<ProducerConfig>,
    partitioner: Option<Arc<dyn Partitioner>>,
    pub(super) topics: BTreeMap<Arc<str>, TopicQueue>,
    pub(super) incomplete: IncompleteBatches,
    pub(super) transactions: Option<TransactionMachine>,
    pub(super) snapshot: Arc<Snapshot>,
    /// When the sender will next run unless it is woken.
    pub(super) alarm: Alarm,
    /// Callers in line for memory. Nobody may pass them.
    pub(super) waiting_callers: usize,
    /// Someone found the buffer full since the sender last ran.
    pub(super) starved: bool,
    /// What callers are told once the producer takes no more records.
    pub(super) closed: Option<Error>,
    /// When a closing producer gives up on what is left.
    pub(super) give_up_at: Option<Instant>,
    pub(super) sender_has_ended: bool,
}

impl Accumulator {
    pub(super) fn new(
        config: Arc<ProducerConfig>,
        partitioner: Option<Arc<dyn Partitioner>>,
        sender: Arc<Notify>,
    ) -> Self {
        Self {
            incomplete: IncompleteBatches::new(config.buffer_bytes, sender),
            config,
            partitioner,
            topics: BTreeMap::new(),
            transactions: None,
            snapshot: Arc::default(),
            alarm: Alarm::default(),
            waiting_callers: 0,
            starved: false,
            closed: None,
            give_up_at: None,
            sender_has_ended: false,
        }
    }

    /// Appends a record to its partition's last batch. Only the caller that is `first_in_line` may pass waiting ones.
    #[inline(always)]
    pub(super) fn append(
        &mut self,
        entry: &mut PendingRecord<'_, impl NewHeaders>,
        first_in_line: bool,
    ) -> Result<RecordSlot, AppendError> {
        if let Some(error) = self.closed.as_ref().or(self.incomplete.abort_reason.as_ref()) {
            return Err(AppendError::Closed(error.clone()));
        }
        if self.waiting_callers > 0 && !first_in_line {
            return Err(self.refuse_behind_others(entry.topic));
        }
        let placed = self.place(entry, None);
        if matches!(placed, Err(AppendError::NoMemory)) {
            self.starve();
        }
        placed
    }

    /// A caller that lacks metadata must not take a place in the line, where it would hold up other topics.
    #[cold]
    fn refuse_behind_others(&self, topic: &str) -> AppendError {
        if self.partition_count(topic).is_some() { AppendError::NoMemory } else { AppendError::NoMetadata }
    }

    /// A full buffer is sent at once, however long it could linger.
    #[cold]
    fn starve(&mut self) {
        if !std::mem::replace(&mut self.starved, true) {
            self.incomplete.sender.notify_one();
        }
    }

    #[inline(always)]
    fn place(
        &mut self,
        entry: &mut PendingRecord<'_, impl NewHeaders>,
        since: Option<Instant>,
    ) -> Result<RecordSlot, AppendError> {
        let Self { config, partitioner, incomplete, alarm, .. } = self;
        let topic = self.topics.get_mut(entry.topic).ok_or(AppendError::NoMetadata)?;
        let partition_count = topic.metadata.as_ref().ok_or(AppendError::NoMetadata)?.leaders.len() as i32;
        let mut context =
            AppendContext { config, incomplete, topic: &topic.name, limit_bytes: topic.limit_bytes, alarm, since };
        let record = &entry.record;

        let (key, value) = (record.key(), record.value());
        if let (None, Some(partitioner)) = (entry.partition, partitioner) {
            let placement = Placement { topic: entry.topic, key, value, partition_count, available: &topic.available };
            entry.partition = partitioner.partition(&placement);
        }
        let partition = if let Some(partition) = entry.partition {
            partition
        } else if let Some(partition) = partitioning::by_key(config, key, partition_count) {
            partition
        } else {
            // Leaving when the batch is full, and not a record later, keeps the overflow from lingering alone.
            if let Some(queue) = topic.keyless.sticks_to().map(|partition| &mut topic.partitions[partition as usize])
                && !queue.batches.is_empty()
                && queue.size_with(record, &context).is_none()
            {
                topic.keyless.move_on();
            }
            let backlog = |partition| topic.partitions[partition as usize].unsent_bytes();
            topic.keyless.choose(config, &topic.keyless_targets, record.size_alone() - HEADER_BYTES, backlog)
        };
        entry.partition = Some(partition);
        if !(0..partition_count).contains(&partition) {
            return Err(AppendError::NoSuchPartition(no_such_partition(entry.topic, partition, partition_count)));
        }
        topic.partitions[partition as usize].append(record, &mut context).ok_or(AppendError::NoMemory)
    }

    pub(super) fn partition_count(&self, topic: &str) -> Option<i32> {
        Some(self.topics.get(topic)?.metadata.as_ref()?.leaders.len() as i32)
    }

    /// Starts keeping a topic. Gives its name if it is new, for the metadata to watch.
    pub(super) fn add_topic(&mut self, name: &str, now: Instant) -> Option<Arc<str>> {
        if let Some(topic) = self.topics.get_mut(name) {
            topic.last_used = now;
            return None;
        }
        let name: Arc<str> = name.into();
        let topic = TopicQueue {
            name: name.clone(),
            metadata: None,
            problem: None,
            partitions: Vec::new(),
            available: Vec::new(),
            keyless_targets: Vec::new(),
            keyless: KeylessPartitioner::default(),
            unrouted: VecDeque::new(),
            limit_bytes: self.config.batch_limit_bytes(),
            last_used: now,
        };
        self.topics.insert(name.clone(), topic);
        Some(name)
    }

    /// Keeps a record of an added topic until there is metadata for it.
    pub(super) fn park(
        &mut self,
        entry: &PendingRecord<'_, impl NewHeaders>,
        now: Instant,
    ) -> Result<RecordSlot, AppendError> {
        /// About what a batch costs beside its bytes, which matters when each record has its own.
        const OVERHEAD_BYTES: usize = 256;
        let size = entry.record.size_alone();
        if self.waiting_callers > 0 || self.incomplete.free_bytes() < size {
            self.starve();
            return Err(AppendError::NoMemory);
        }
        let topic = self.topics.get_mut(entry.topic).ok_or(AppendError::NoMetadata)?;
        let mut handle = self.incomplete.open(&topic.name);
        self.incomplete.charge(&mut handle, size + OVERHEAD_BYTES);
        let mut builder = BatchBuilder::with_capacity(size);
        builder.push(&entry.record);
        handle.completion.set_records(1);
        let slot = (handle.completion.clone(), 0);
        if topic.unrouted.is_empty() {
            self.incomplete.sender.notify_one();
        }
        topic.unrouted.push_back((OpenBatch::new(builder, handle, now), entry.partition));
        Ok(slot)
    }

    /// Takes in a snapshot, if it is newer than the last. Gives whether it was, and so may have work for the sender.
    pub(super) fn learn(&mut self, snapshot: &Arc<Snapshot>) -> bool {
        if snapshot.revision <= self.snapshot.revision {
            return false;
        }
        self.snapshot = snapshot.clone();
        let mut routable = Vec::new();
        for (name, topic) in &mut self.topics {
            match snapshot.topics.get(name) {
                Some(Ok(metadata)) => {
                    topic.describe(metadata);
                    routable.extend(topic.unrouted.drain(..));
                }
                Some(&Err(code)) => {
                    (topic.metadata, topic.problem) = (None, Some(code));
                    if !code.is_retriable() {
                        topic.fail_all(&mut self.incomplete, &topic_error(name, code));
                    }
                }
                None => {}
            }
        }
        routable.into_iter().for_each(|(batch, partition)| self.route(batch, partition));
        true
    }

    /// Moves a parked record into its partition. The memory that it gives up is enough for that.
    fn route(&mut self, OpenBatch { builder, mut handle, created, .. }: OpenBatch, partition: Option<i32>) {
        self.incomplete.charge(&mut handle, 0);
        let header = builder.header();
        let raw = RawRecords::new(builder.payload(), 1).flatten().next().expect("a parked batch holds one record");
        let record = NewRecord::copy_of(&raw, &header);
        let mut entry = PendingRecord { topic: &handle.completion.topic, record, partition };
        let outcome = match self.place(&mut entry, Some(created)) {
            Ok((completion, to)) => Outcome::Moved(vec![MovedRange { from: 0, to, completion }]),
            Err(AppendError::NoSuchPartition(error) | AppendError::Closed(error)) => Outcome::Failed(error),
            Err(AppendError::NoMemory | AppendError::NoMetadata) => {
                Outcome::Failed(Error::new(ErrorKind::BufferFull, "buffer.memory is full"))
            }
        };
        self.incomplete.resolve(handle, outcome);
    }
}

impl TopicQueue {
    fn describe(&mut self, metadata: &Arc<Topic>) {
        if self.metadata.as_ref() == Some(metadata) {
            return;
        }
        let all = 0..metadata.leaders.len() as i32;
        self.available = all.clone().filter(|&partition| metadata.leaders[partition as usize].node.is_some()).collect();
        self.keyless_targets = if self.available.is_empty() { all.collect() } else { self.available.clone() };
        if self.keyless.sticks_to().is_some_and(|partition| !self.keyless_targets.contains(&partition)) {
            self.keyless.move_on();
        }
        self.partitions.resize_with(self.partitions.len().max(metadata.leaders.len()), PartitionQueue::default);
        (self.metadata, self.problem) = (Some(metadata.clone()), None);
    }

    pub(super) fn fail_all(&mut self, incomplete: &mut IncompleteBatches, error: &Error) {
        let unrouted = self.unrouted.drain(..).map(|(batch, _)| batch);
        for batch in unrouted.chain(self.partitions.iter_mut().flat_map(|queue| queue.batches.drain(..))) {
            incomplete.fail(batch.handle, error.clone());
        }
    }
}

#[cold]
pub(super) fn no_such_partition(topic: &str, partition: i32, partition_count: i32) -> Error {
    let message =
        format!("topic {topic:?} has no partition {partition}: its partitions are 0 to {}", partition_count - 1);
    Error::new(ErrorKind::UnknownTopicOrPartition, message).in_partition(&TopicPartition::new(topic, partition))
}

/// Why the broker did not describe a topic.
pub(super) fn topic_error(topic: &str, code: ErrorCode) -> Error {
    let advice = "it does not exist: create it, or turn on both allow.auto.create.topics here and \
                  auto.create.topics.enable on the broker";
    Error::refused(
        format_args!("topic {topic:?}"),
        code,
        (code == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION).then_some(advice),
    )
}
