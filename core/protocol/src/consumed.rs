//! Records as readers see them: views into a validated batch that they share.

use std::{fmt, panic::RefUnwindSafe, sync::Arc};

use bytes::Bytes;

use crate::{
    TopicPartition,
    batch::{BatchBuilder, BatchError, BatchHeader, Headers, NewHeaders, NewRecord, RawRecord, RawRecords},
};

/// Who set a record's timestamp.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TimestampType {
    /// The producer.
    CreateTime,
    /// The broker, as the topic's `message.timestamp.type` demands.
    LogAppendTime,
}

/// Hears what becomes of the records that a reader has given it with [`track`], each under the number that it had there.
pub trait Tracker: fmt::Debug + Send + Sync + RefUnwindSafe {
    /// An [`OwnedRecord`] was made or cloned.
    fn on_owned(&self, number: usize);
    /// An [`OwnedRecord`] was dropped.
    fn on_dropped(&self, number: usize);
    /// See [`OwnedRecord::ack`].
    fn on_acked(&self, number: usize);
    /// See [`OwnedRecord::mark_reached`].
    fn on_reached(&self, number: usize);
}

#[derive(Debug)]
struct SharedBatch {
    partition: TopicPartition,
    header: BatchHeader,
    /// Uncompressed, and known to hold well-formed records.
    payload: Bytes,
    /// Where every [`STRIDE`]th record starts, after the first, so that a split need not walk the records before it.
    marks: Vec<usize>,
    token: u64,
}

const STRIDE: usize = 32;

/// Consecutive records of one validated batch.
#[derive(Debug, Clone)]
pub struct Run {
    batch: Arc<SharedBatch>,
    /// The first record's position in the payload, and how many come before it.
    start: usize,
    index: usize,
    count: usize,
}

impl Run {
    /// Validates an uncompressed payload, and takes its records at or after `from_offset`.
    ///
    /// `token` is the reader's own mark, which [`token_of`] gives back.
    pub fn new(
        partition: TopicPartition,
        header: BatchHeader,
        payload: Bytes,
        from_offset: i64,
        token: u64,
    ) -> Result<Self, BatchError> {
        let first_delta = from_offset.saturating_sub(header.base_offset);
        let (mut start, mut index, mut total, mut previous_delta) = (0, 0, 0, -1);
        let mut marks = Vec::with_capacity((header.record_count as usize).min(payload.len() / 7) / STRIDE);
        let mut records = RawRecords::new(&payload, header.record_count);
        while let Some(record) = records.next() {
            let delta = record?.offset_delta;
            if delta <= previous_delta || delta > header.last_offset_delta {
                return Err(BatchError::Record("its records' offsets are out of order or outside it"));
            }
            (previous_delta, total) = (delta, total + 1);
            let end = payload.len() - records.remainder().len();
            if i64::from(delta) < first_delta {
                (start, index) = (end, total);
            }
            if total % STRIDE == 0 {
                marks.push(end);
            }
        }
        let batch = Arc::new(SharedBatch { partition, header, payload, marks, token });
        Ok(Self { batch, start, index, count: total - index })
    }

    /// How many records there are.
    pub fn len(&self) -> usize {
        self.count
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The partition that they are from.
    pub fn partition(&self) -> &TopicPartition {
        &self.batch.partition
    }

    /// The epoch of the leader that stored them, or -1.
    pub fn leader_epoch(&self) -> i32 {
        self.batch.header.leader_epoch
    }

    /// Takes up to `count` records off the front, and gives the offset after the last one taken.
    pub fn split_front(&mut self, count: usize) -> (Self, i64) {
        let count = count.min(self.count);
        let front = Self { count, ..self.clone() };
        let last_index = self.index + count.saturating_sub(1);
        let (start, index) = match last_index / STRIDE {
            strides if strides * STRIDE > self.index => (self.batch.marks[strides - 1], strides * STRIDE),
            _ => (self.start, self.index),
        };
        let mut rest = &self.batch.payload[start..];
        for _ in index..last_index {
            RawRecord::skip(&mut rest);
        }
        let last = (count > 0).then(|| RawRecord::take(&mut rest)).flatten();
        self.start = self.batch.payload.len() - rest.len();
        (self.index, self.count) = (self.index + count, self.count - count);
        (front, self.batch.header.base_offset.saturating_add(last.map_or(0, |last| i64::from(last.offset_delta) + 1)))
    }

    /// Takes the first record off the front, and gives its offset too.
    #[inline]
    pub fn pop_front(&mut self) -> Option<(OwnedRecord, i64)> {
        let mut records = self.iter();
        let record = records.next()?;
        let taken = (record.to_owned(), record.offset());
        let rest_bytes = records.rest.len();
        self.start = self.batch.payload.len() - rest_bytes;
        self.index += 1;
        self.count -= 1;
        Some(taken)
    }

    /// How many bytes of the batch there are from the first record on.
    pub fn remaining_bytes(&self) -> usize {
        self.batch.payload.len() - self.start
    }

    /// The records.
    #[inline]
    pub fn iter(&self) -> RunIter<'_> {
        RunIter { batch: &self.batch, rest: &self.batch.payload[self.start..], remaining: self.count }
    }
}

/// The records of a [`Run`].
#[derive(Debug, Clone)]
pub struct RunIter<'a> {
    batch: &'a Arc<SharedBatch>,
    rest: &'a [u8],
    remaining: usize,
}

impl<'a> Iterator for RunIter<'a> {
    type Item = RecordRef<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<RecordRef<'a>> {
        self.remaining = self.remaining.checked_sub(1)?;
        let from_end = self.rest.len();
        Some(RecordRef { batch: self.batch, tracker: None, number: 0, from_end, raw: RawRecord::take(&mut self.rest)? })
    }
}

/// A consumed record, borrowed from the batch that it came in.
#[derive(Clone)]
pub struct RecordRef<'a> {
    batch: &'a Arc<SharedBatch>,
    tracker: Option<&'a Arc<dyn Tracker>>,
    /// What the tracker calls this record.
    number: usize,
    /// Where the record starts, counted from the payload's end.
    from_end: usize,
    raw: RawRecord<'a>,
}

/// The token that the record's [`Run`] was made with.
pub fn token_of(record: &RecordRef<'_>) -> u64 {
    record.batch.token
}

/// A record that no broker has stored, as if it were read from `offset`.
pub fn made_up(partition: TopicPartition, offset: i64, record: &NewRecord<'_, impl NewHeaders>) -> OwnedRecord {
    let mut builder = BatchBuilder::default();
    builder.push(record);
    let header = BatchHeader { base_offset: offset, ..builder.header() };
    let payload = Bytes::copy_from_slice(builder.payload());
    let from_end = payload.len();
    OwnedRecord::new(
        Arc::new(SharedBatch { partition, header, payload, marks: Vec::new(), token: 0 }),
        None,
        0,
        from_end,
    )
}

/// Has `tracker` hear of every owned copy of `record`, under `number`.
#[inline(always)]
pub fn track<'a>(record: RecordRef<'a>, tracker: &'a Arc<dyn Tracker>, number: usize) -> RecordRef<'a> {
    RecordRef { tracker: Some(tracker), number, ..record }
}

impl<'a> RecordRef<'a> {
    /// The key. `None` is null, which differs from empty.
    #[inline]
    pub fn key(&self) -> Option<&'a [u8]> {
        self.raw.key
    }

    /// The value. `None` is null, which makes the record a tombstone.
    #[inline]
    pub fn value(&self) -> Option<&'a [u8]> {
        self.raw.value
    }

    /// The headers, in order.
    #[inline]
    pub fn headers(&self) -> Headers<'a> {
        self.raw.headers.clone()
    }

    /// The size of its key, its value and its headers, with two bytes for each header's lengths.
    pub fn content_bytes(&self) -> usize {
        let length = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
        let headers = self.headers().map(|header| 2 + header.key_bytes().len() + length(header.value()));
        length(self.key()) + length(self.value()) + headers.sum::<usize>()
    }

    /// The topic's name.
    #[inline]
    pub fn topic(&self) -> &'a str {
        self.batch.partition.topic()
    }

    /// The partition's number.
    #[inline]
    pub fn partition(&self) -> i32 {
        self.batch.partition.partition()
    }

    /// The topic and partition together.
    #[inline]
    pub fn topic_partition(&self) -> &'a TopicPartition {
        &self.batch.partition
    }

    /// The record's place in its partition. Offsets ascend, and may have gaps.
    #[inline]
    pub fn offset(&self) -> i64 {
        self.batch.header.base_offset.saturating_add(self.raw.offset_delta.into())
    }

    /// Where to resume once this record is processed.
    pub fn next_offset(&self) -> i64 {
        self.offset().saturating_add(1)
    }

    /// The epoch of the leader that stored the record, if the broker gave one.
    pub fn leader_epoch(&self) -> Option<i32> {
        Some(self.batch.header.leader_epoch).filter(|epoch| *epoch >= 0)
    }

    /// Milliseconds since the Unix epoch, or -1 if the producer gave no time.
    #[inline]
    pub fn timestamp_ms(&self) -> i64 {
        self.batch.header.timestamp(self.raw.timestamp_delta)
    }

    /// Who set the timestamp.
    pub fn timestamp_type(&self) -> TimestampType {
        if self.batch.header.attributes.is_log_append_time() {
            TimestampType::LogAppendTime
        } else {
            TimestampType::CreateTime
        }
    }

    /// A record that can outlive this borrow. It shares the batch, and copies nothing.
    ///
    /// Auto-commit waits for it: see [`OwnedRecord`]. To keep a record that is done with, use [`detach`](Self::detach).
    #[inline]
    pub fn to_owned(&self) -> OwnedRecord {
        OwnedRecord::new(self.batch.clone(), self.tracker.cloned(), self.number, self.from_end)
    }

    /// An independent copy, as for a cache. It holds no commit back, and keeps only its own bytes in memory.
    pub fn detach(&self) -> OwnedRecord {
        let SharedBatch { partition, header, payload, token, .. } = &**self.batch;
        let from_here = &payload[payload.len() - self.from_end..];
        let mut after = from_here;
        RawRecord::skip(&mut after);
        let payload = Bytes::copy_from_slice(&from_here[..from_here.len() - after.len()]);
        let from_end = payload.len();
        let batch =
            SharedBatch { partition: partition.clone(), header: *header, payload, marks: Vec::new(), token: *token };
        OwnedRecord::new(Arc::new(batch), None, 0, from_end)
    }
}

impl fmt::Debug for RecordRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record")
            .field("partition", self.topic_partition())
            .field("offset", &self.offset())
            .field("timestamp_ms", &self.timestamp_ms())
            .field("key", &self.key().map(String::from_utf8_lossy))
            .field("value", &self.value().map(String::from_utf8_lossy))
            .field("headers", &self.headers())
            .finish()
    }
}

/// A consumed record that can be kept or sent to another task.
///
/// One that comes from a poll holds auto-commit back until it is done:
///
/// - In the task that polls, it is done once it is dropped and the consumer is polled again.
/// - In any other task, it is done only when it is [acknowledged](Self::ack) or a commit covers it. If it is dropped
///   there first, the next poll fails with the kind `Unacknowledged`, and the record is read again.
///
/// It keeps its whole batch in memory. A [detached](Self::detach) copy does neither.
pub struct OwnedRecord {
    batch: Arc<SharedBatch>,
    tracker: Option<Arc<dyn Tracker>>,
    number: usize,
    from_end: usize,
    attempt: u32,
}

macro_rules! as_for_record_ref {
    ($($method:ident -> $type:ty;)*) => {$(
        #[doc = concat!("See [`RecordRef::", stringify!($method), "`].")]
        #[inline]
        pub fn $method(&self) -> $type {
            self.view().$method()
        }
    )*};
}

impl OwnedRecord {
    #[inline]
    fn new(batch: Arc<SharedBatch>, tracker: Option<Arc<dyn Tracker>>, number: usize, from_end: usize) -> Self {
        if let Some(tracker) = &tracker {
            tracker.on_owned(number);
        }
        Self { batch, tracker, number, from_end, attempt: 1 }
    }

    /// The record, borrowed.
    #[inline]
    pub fn view(&self) -> RecordRef<'_> {
        let Self { batch, tracker, number, from_end, .. } = self;
        let raw = RawRecord::take(&mut &batch.payload[batch.payload.len() - from_end..]);
        let raw = raw.expect("these bytes were read as a record before");
        RecordRef { batch, tracker: tracker.as_ref(), number: *number, from_end: *from_end, raw }
    }

    /// Which call of a runner's or a sink's handler this is for the record, counting from 1. It is 1 everywhere else, and
    /// begins again when the partition moves or the program restarts.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// Sets the [`attempt`](Self::attempt), as a test of a handler may.
    #[must_use]
    pub fn with_attempt(mut self, attempt: u32) -> Self {
        self.attempt = attempt;
        self
    }

    /// Marks a poll's record as processed, for all of its clones.
    ///
    /// It does nothing to a detached record, or to one from a stream, a runner or a processor's step, which have their
    /// own rules. It also does nothing if the partition has moved or been sought since.
    pub fn ack(&self) {
        if let Some(tracker) = &self.tracker {
            tracker.on_acked(self.number);
        }
    }

    /// Counts this record, and those before it in its poll, as yielded by an iterator.
    ///
    /// This is for a wrapper that looks ahead with `Records::peek`, as a decoder does, and has an iterator of its own.
    #[inline]
    pub fn mark_reached(&self) {
        if let Some(tracker) = &self.tracker {
            tracker.on_reached(self.number);
        }
    }

    as_for_record_ref! {
        key -> Option<&[u8]>;
        value -> Option<&[u8]>;
        headers -> Headers<'_>;
        topic -> &str;
        partition -> i32;
        topic_partition -> &TopicPartition;
        offset -> i64;
        next_offset -> i64;
        leader_epoch -> Option<i32>;
        timestamp_ms -> i64;
        timestamp_type -> TimestampType;
        detach -> OwnedRecord;
    }

    /// The key as [`Bytes`] that share the batch.
    pub fn key_bytes(&self) -> Option<Bytes> {
        self.key().map(|key| self.batch.payload.slice_ref(key))
    }

    /// The value as [`Bytes`] that share the batch.
    pub fn value_bytes(&self) -> Option<Bytes> {
        self.value().map(|value| self.batch.payload.slice_ref(value))
    }
}

impl Clone for OwnedRecord {
    fn clone(&self) -> Self {
        Self::new(self.batch.clone(), self.tracker.clone(), self.number, self.from_end).with_attempt(self.attempt)
    }
}

impl Drop for OwnedRecord {
    #[inline]
    fn drop(&mut self) {
        if let Some(tracker) = &self.tracker {
            tracker.on_dropped(self.number);
        }
    }
}

impl From<RecordRef<'_>> for OwnedRecord {
    fn from(record: RecordRef<'_>) -> Self {
        record.to_owned()
    }
}

impl<'a> From<&RecordRef<'a>> for RecordRef<'a> {
    fn from(record: &RecordRef<'a>) -> Self {
        record.clone()
    }
}

impl<'a> From<&'a OwnedRecord> for RecordRef<'a> {
    fn from(record: &'a OwnedRecord) -> Self {
        record.view()
    }
}

impl fmt::Debug for OwnedRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}
