//! What waits for the program's polls, and how far those have got in each assigned partition.
//!
//! It keeps these rules:
//!
//! - Events come before messages.
//! - A queue holds messages only of partitions that are assigned, and neither paused nor revoked.
//! - A partition's messages keep their order when they move between queues.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    sync::Arc,
};

use ottla::{OwnedRecord, RecordRun, Revoking, TopicPartition, telemetry::PartitionStats};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    Offset, TopicPartitionList,
    error::KafkaResult,
    message::offset_after,
    statistics::{self, NO_OFFSET},
    types::RDKafkaErrorCode,
    waiting::Waiters,
};

/// A queue takes no more once it holds this much. The rest stays in Ottla's buffer, which `queued.max.messages.kbytes` bounds.
const QUEUE_BYTES: usize = 4 << 20;
/// About what a waiting item costs beside its records.
const ITEM_OVERHEAD_BYTES: usize = 256;

/// Keeps revoked partitions from moving on until every clone is dropped.
pub(super) type Hold = Arc<Revoking>;

/// What a poll takes.
pub(super) enum Event {
    Record(OwnedRecord),
    PartitionEnd(i32),
    Error(RDKafkaErrorCode, String),
    Fatal(RDKafkaErrorCode, String),
    /// An error of the client's, whose hook has run.
    Reported(RDKafkaErrorCode),
    Assign(TopicPartitionList),
    Revoke(TopicPartitionList, Option<Hold>),
    Committed(KafkaResult<()>, TopicPartitionList),
    /// Every hook before the close has run.
    ReadyToClose,
    Closed,
}

/// What has its place among a partition's records.
pub(super) enum Content {
    /// There is at least one.
    Records(RecordRun),
    End(i64),
    Error(RDKafkaErrorCode, String),
}

struct Item {
    partition: TopicPartition,
    content: Content,
    bytes: usize,
}

#[derive(Default)]
struct Queue {
    items: VecDeque<Item>,
    bytes: usize,
    waiters: Arc<Waiters>,
}

impl Queue {
    fn has_room(&self) -> bool {
        self.bytes < QUEUE_BYTES
    }

    fn pop(&mut self) -> Option<Item> {
        self.items.pop_front().inspect(|item| self.bytes -= item.bytes)
    }

    fn remove(&mut self, id: &TopicPartition) -> VecDeque<Item> {
        let (removed, kept): (VecDeque<_>, _) = self.items.drain(..).partition(|item| item.partition == *id);
        self.items = kept;
        self.bytes -= removed.iter().map(|item| item.bytes).sum::<usize>();
        removed
    }
}

/// A partition that the program has assigned.
pub(super) struct Partition {
    assigned_at: Offset,
    position: Option<i64>,
    stored: Option<ottla::Offset>,
    committed: Option<i64>,
    /// Its end when a poll last reached that.
    reached_end: Option<i64>,
    returned_records: u64,
    returned_bytes: u64,
    /// What had come before it was paused.
    withheld: VecDeque<Item>,
    is_revoked: bool,
    /// It is only kept.
    hold: Option<Hold>,
}

impl Partition {
    /// The stored offset, if it is beyond the last commit.
    pub(super) fn uncommitted(&self) -> Option<ottla::Offset> {
        self.stored.clone().filter(|stored| Some(stored.next_offset()) > self.committed)
    }

    fn statistics(
        &self,
        id: &TopicPartition,
        is_read: bool,
        queued: &[&RecordRun],
        fetched: Option<&PartitionStats>,
    ) -> statistics::Partition {
        let offset = |figure: fn(&PartitionStats) -> Option<i64>| fetched.and_then(figure).unwrap_or(NO_OFFSET);
        let end = fetched.and_then(PartitionStats::end_offset);
        let stored = self.stored.as_ref().map(ottla::Offset::next_offset);
        let lag_of = |offset: Option<i64>| end.zip(offset).map_or(-1, |(end, offset)| (end - offset).max(0));
        let queued_records = queued.iter().map(|run| run.len() as u64).sum::<u64>();
        let queued_bytes = queued.iter().map(|run| run.max_bytes() as u64).sum::<u64>();
        statistics::Partition {
            desired: true,
            broker: fetched.and_then(PartitionStats::node_id).unwrap_or(-1),
            leader: fetched.and_then(PartitionStats::leader_id).unwrap_or(-1),
            fetch_state: if is_read { "active" } else { "stopped" }.to_owned(),
            fetchq_cnt: (queued_records + fetched.map_or(0, PartitionStats::buffered_records)) as i64,
            fetchq_size: queued_bytes + fetched.map_or(0, PartitionStats::buffered_bytes),
            next_offset: offset(PartitionStats::fetch_offset),
            app_offset: self.position.unwrap_or(NO_OFFSET),
            stored_offset: stored.unwrap_or(NO_OFFSET),
            committed_offset: self.committed.unwrap_or(NO_OFFSET),
            eof_offset: self.reached_end.unwrap_or(NO_OFFSET),
            lo_offset: offset(PartitionStats::log_start_offset),
            hi_offset: offset(PartitionStats::high_watermark),
            ls_offset: offset(PartitionStats::end_offset),
            consumer_lag: lag_of(self.committed),
            consumer_lag_stored: lag_of(stored),
            rxmsgs: self.returned_records,
            rxbytes: self.returned_bytes,
            msgs: self.returned_records,
            ..statistics::Partition::blank(id.partition())
        }
    }
}

pub(super) struct Inbox {
    events: VecDeque<Event>,
    main: Queue,
    splits: BTreeMap<TopicPartition, Queue>,
    partitions: BTreeMap<TopicPartition, Partition>,
    paused: BTreeSet<TopicPartition>,
    stores_on_poll: bool,
    reports_ends: bool,
    poll_count: u64,
    is_closing: bool,
    /// The waiters of the queues that have stopped being empty under this lock.
    filled: Vec<Arc<Waiters>>,
    has_freed_room: bool,
}

/// The inbox behind its lock.
pub(super) struct SharedInbox {
    inbox: Mutex<Inbox>,
    room: Notify,
}

impl SharedInbox {
    pub(super) fn new(main_waiters: Arc<Waiters>, stores_on_poll: bool, reports_ends: bool) -> Self {
        let inbox = Inbox {
            events: VecDeque::new(),
            main: Queue { waiters: main_waiters, ..Queue::default() },
            splits: BTreeMap::new(),
            partitions: BTreeMap::new(),
            paused: BTreeSet::new(),
            stores_on_poll,
            reports_ends,
            poll_count: 0,
            is_closing: false,
            filled: Vec::new(),
            has_freed_room: false,
        };
        Self { inbox: Mutex::new(inbox), room: Notify::new() }
    }

    /// Calls `change` under the lock, and wakes those whom it concerns after that. It must not call Ottla's consumer.
    #[inline]
    pub(super) fn with<T>(&self, change: impl FnOnce(&mut Inbox) -> T) -> T {
        let mut inbox = self.inbox.lock();
        let output = change(&mut inbox);
        let filled = std::mem::take(&mut inbox.filled);
        let has_freed_room = std::mem::take(&mut inbox.has_freed_room);
        drop(inbox);
        for waiters in filled {
            waiters.on_filled();
        }
        if has_freed_room {
            self.room.notify_one();
        }
        output
    }

    /// Waits until a full queue has room again.
    pub(super) async fn room(&self) {
        self.room.notified().await;
    }
}

/// The queues.
impl Inbox {
    pub(super) fn push_event(&mut self, event: Event) {
        if self.events.is_empty() && self.main.items.is_empty() {
            self.filled.push(self.main.waiters.clone());
        }
        self.events.push_back(event);
    }

    /// Whether the partition's next records could be queued.
    pub(super) fn wants(&self, id: &TopicPartition) -> bool {
        self.is_read(id) && self.splits.get(id).unwrap_or(&self.main).has_room()
    }

    fn is_read(&self, id: &TopicPartition) -> bool {
        self.partitions.get(id).is_some_and(|partition| !partition.is_revoked) && !self.paused.contains(id)
    }

    /// Whether it waits for something other than the main queue, while others may be read.
    pub(super) fn is_stalled(&self, id: &TopicPartition) -> bool {
        !self.is_read(id) || self.splits.get(id).is_some_and(|queue| !queue.has_room())
    }

    pub(super) fn push(&mut self, id: &TopicPartition, content: Content) {
        if self.is_assigned(id) {
            let bytes =
                ITEM_OVERHEAD_BYTES + if let Content::Records(records) = &content { records.max_bytes() } else { 0 };
            self.enqueue(id, [Item { partition: id.clone(), content, bytes }]);
        }
    }

    fn enqueue(&mut self, id: &TopicPartition, items: impl IntoIterator<Item = Item>) {
        let split = self.splits.contains_key(id).then_some(id);
        let Some(queue) = self.queue(split) else { return };
        let was_empty = queue.items.is_empty();
        for item in items {
            queue.bytes += item.bytes;
            queue.items.push_back(item);
        }
        self.pass_silent_ends(split);
        if was_empty && let Some(queue) = self.queue(split).filter(|queue| !queue.items.is_empty()) {
            let waiters = queue.waiters.clone();
            self.filled.push(waiters);
        }
    }

    /// A partition's own queue, or the main one.
    fn queue(&mut self, split: Option<&TopicPartition>) -> Option<&mut Queue> {
        split.map_or(Some(&mut self.main), |id| self.splits.get_mut(id))
    }

    fn remove_items(&mut self, id: &TopicPartition) -> VecDeque<Item> {
        self.has_freed_room = true;
        let split = self.splits.contains_key(id).then_some(id);
        let removed = self.queue(split).map(|queue| queue.remove(id)).unwrap_or_default();
        self.pass_silent_ends(split);
        removed
    }

    /// The next event of the main queue, or of a partition's own.
    #[inline]
    pub(super) fn take(&mut self, split: Option<&TopicPartition>) -> Option<Event> {
        self.poll_count += 1;
        if split.is_none() && !self.events.is_empty() {
            return self.events.pop_front();
        }
        if self.is_closing {
            return None;
        }
        let event = match &mut self.queue(split)?.items.front_mut()?.content {
            Content::Records(records) if records.len() > 1 => Event::Record(records.next()?),
            _ => self.take_last_of_item(split)?,
        };
        if let Event::Record(record) = &event {
            self.on_returned(record);
        }
        self.pass_silent_ends(split);
        Some(event)
    }

    fn take_last_of_item(&mut self, split: Option<&TopicPartition>) -> Option<Event> {
        let queue = self.queue(split)?;
        let was_full = !queue.has_room();
        let Item { partition, content, .. } = queue.pop()?;
        self.has_freed_room |= was_full;
        Some(match content {
            Content::Records(mut records) => Event::Record(records.next()?),
            Content::Error(code, reason) => Event::Error(code, reason),
            Content::End(offset) => {
                self.on_end_reached(&partition, offset);
                Event::PartitionEnd(partition.partition())
            }
        })
    }

    /// An end that the program is not told of must not make its queue look filled.
    fn pass_silent_ends(&mut self, split: Option<&TopicPartition>) {
        let is_end = |item: &Item| matches!(item.content, Content::End(_));
        while !self.reports_ends && self.queue(split).is_some_and(|queue| queue.items.front().is_some_and(is_end)) {
            self.take_last_of_item(split);
        }
    }

    #[inline]
    fn on_returned(&mut self, record: &OwnedRecord) {
        let record = record.view();
        let Some(partition) = self.partitions.get_mut(record.topic_partition()) else { return };
        partition.returned_records += 1;
        partition.returned_bytes +=
            (record.key().map_or(0, <[u8]>::len) + record.value().map_or(0, <[u8]>::len)) as u64;
        let next = offset_after(&record);
        partition.position = Some(next.next_offset());
        if self.stores_on_poll {
            partition.stored = Some(next);
        }
    }

    /// Markers and aborted records may lie between the last message and the end. The position passes them.
    fn on_end_reached(&mut self, id: &TopicPartition, end: i64) {
        let Some(partition) = self.partitions.get_mut(id) else { return };
        partition.reached_end = Some(end);
        if partition.position.is_none_or(|position| position >= end) {
            return;
        }
        partition.position = Some(end);
        if self.stores_on_poll {
            partition.stored = Some(ottla::Offset::new(end));
        }
    }

    /// From now on a poll takes only events. A consumer that is dropped polls itself, and must not store what it skips.
    pub(super) fn begin_closing(&mut self) {
        self.is_closing = true;
    }

    /// Gives a partition a queue of its own, and returns those who wait for it.
    pub(super) fn split(&mut self, id: &TopicPartition) -> Arc<Waiters> {
        let items = self.remove_items(id);
        let waiters = self.splits.entry(id.clone()).or_default().waiters.clone();
        self.enqueue(id, items);
        waiters
    }

    /// How many polls there have been. It wakes those that wait, so that each counts again.
    pub(super) fn poll_count(&self) -> u64 {
        for queue in self.splits.values().chain([&self.main]) {
            queue.waiters.wake();
        }
        self.poll_count
    }
}

/// The partitions.
impl Inbox {
    pub(super) fn is_assigned(&self, id: &TopicPartition) -> bool {
        self.partitions.contains_key(id)
    }

    pub(super) fn assign(&mut self, id: TopicPartition, offset: Offset) {
        // A queue that the program has dropped goes on taking its partition's messages until now.
        if self.splits.get(&id).is_some_and(|queue| Arc::strong_count(&queue.waiters) == 1) {
            self.splits.remove(&id);
        }
        let partition = Partition {
            assigned_at: if offset == Offset::Invalid { Offset::Stored } else { offset },
            position: None,
            stored: None,
            committed: None,
            reached_end: None,
            returned_records: 0,
            returned_bytes: 0,
            withheld: VecDeque::new(),
            is_revoked: false,
            hold: None,
        };
        self.partitions.insert(id, partition);
    }

    pub(super) fn unassign(&mut self, id: &TopicPartition) -> Option<Partition> {
        self.remove_items(id);
        self.partitions.remove(id)
    }

    /// The group takes the partition back. It gives no more messages, and keeps `hold` until it is unassigned.
    pub(super) fn revoke(&mut self, id: &TopicPartition, hold: Option<Hold>) {
        self.remove_items(id);
        if let Some(partition) = self.partitions.get_mut(id) {
            partition.withheld.clear();
            partition.is_revoked = true;
            partition.hold = hold;
        }
    }

    /// Forgets what came before a seek. As in librdkafka, the stored offset stays.
    pub(super) fn on_sought(&mut self, id: &TopicPartition) {
        self.remove_items(id);
        if let Some(partition) = self.partitions.get_mut(id) {
            partition.withheld.clear();
            partition.position = None;
        }
    }

    pub(super) fn pause(&mut self, id: &TopicPartition) {
        self.paused.insert(id.clone());
        let items = self.remove_items(id);
        if let Some(partition) = self.partitions.get_mut(id) {
            partition.withheld.extend(items);
        }
    }

    pub(super) fn resume(&mut self, id: &TopicPartition) {
        self.paused.remove(id);
        let withheld = self.partitions.get_mut(id).map(|partition| std::mem::take(&mut partition.withheld));
        self.enqueue(id, withheld.unwrap_or_default());
    }

    pub(super) fn stores_on_poll(&self) -> bool {
        self.stores_on_poll
    }

    /// `None` clears what is stored.
    pub(super) fn store(&mut self, id: &TopicPartition, offset: Option<ottla::Offset>) -> Result<(), RDKafkaErrorCode> {
        self.partitions.get_mut(id).ok_or(RDKafkaErrorCode::State)?.stored = offset;
        Ok(())
    }

    pub(super) fn uncommitted(&self) -> Vec<(TopicPartition, ottla::Offset)> {
        self.partitions.iter().filter_map(|(id, partition)| Some((id.clone(), partition.uncommitted()?))).collect()
    }

    pub(super) fn on_committed(&mut self, id: &TopicPartition, offset: i64) {
        if let Some(partition) = self.partitions.get_mut(id) {
            partition.committed = Some(offset);
        }
    }

    pub(super) fn assignment(&self) -> TopicPartitionList {
        TopicPartitionList::of(self.partitions.iter().map(|(id, partition)| (id, partition.assigned_at)))
    }

    pub(super) fn positions(&self) -> TopicPartitionList {
        TopicPartitionList::of(
            self.partitions.iter().map(|(id, it)| (id, it.position.map_or(Offset::Invalid, Offset::Offset))),
        )
    }

    /// `fetched` has Ottla's figures for the partitions that it reads.
    pub(super) fn statistics(
        &self,
        fetched: &BTreeMap<&TopicPartition, &PartitionStats>,
    ) -> HashMap<String, statistics::Topic> {
        let mut queued = BTreeMap::<&TopicPartition, Vec<&RecordRun>>::new();
        let withheld = self.partitions.values().flat_map(|partition| &partition.withheld);
        for item in self.splits.values().chain([&self.main]).flat_map(|queue| &queue.items).chain(withheld) {
            if let Content::Records(records) = &item.content {
                queued.entry(&item.partition).or_default().push(records);
            }
        }
        statistics::by_topic(self.partitions.iter().map(|(id, partition)| {
            let queued = queued.get(id).map_or(&[][..], Vec::as_slice);
            (id.topic(), partition.statistics(id, self.is_read(id), queued, fetched.get(id).copied()))
        }))
    }
}
