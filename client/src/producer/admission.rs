//! Getting a record into the accumulator: checking it, and waiting for metadata or memory when they are missing.
//!
//! Every wait comes before the append, so a caller that is cancelled has sent nothing.

use ottla_protocol::{
    batch::{NewHeaders, NewRecord},
    validate_topic_name,
};
use tokio::{
    task::coop,
    time::{Instant, timeout_at},
};

use super::{
    ProducerState,
    accumulator::Accumulator,
    completion::RecordSlot,
    topic_queue::{AppendError, PendingRecord, topic_error},
};
use crate::{Error, ErrorKind, Record, Result, metadata::Snapshot, record::HeaderList, task::until, time::Alarm};

/// Why a caller waits for a topic's metadata.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum LookupReason {
    /// To send a record, which may create a deleted topic again.
    Send,
    /// To send a record to a partition that may have been added since the last refresh.
    NewPartition,
    PartitionCount,
}

/// Held by the first in the line for memory.
struct FirstInLine<'a>(&'a ProducerState);

impl Drop for FirstInLine<'_> {
    fn drop(&mut self) {
        self.0.accumulator.lock().unblock_line();
    }
}

#[inline(always)]
fn measure<'a>(
    record: &'a Record<'a>,
    timestamp_ms: i64,
    partition: Option<i32>,
) -> PendingRecord<'a, &'a HeaderList<'a>> {
    let measured = NewRecord::new(timestamp_ms, record.key.as_bytes(), record.value.as_bytes(), &record.headers);
    PendingRecord::new(&record.topic, measured, partition)
}

impl ProducerState {
    #[inline]
    pub(super) fn timestamp_of(&self, record: &Record<'_>) -> i64 {
        record.timestamp_ms.unwrap_or_else(|| self.clock.now_ms())
    }

    /// The fast path, which nearly every record takes. On `None` the caller tries a slow path, which finds the reason.
    ///
    /// Everything that it calls is inlined, and its result fits in two registers: returning an error through memory
    /// cost more than encoding the record. `partition` keeps the partitioner's choice for the slow path.
    pub(super) fn append_at_once(
        &self,
        record: &Record<'_>,
        timestamp_ms: i64,
        partition: &mut Option<i32>,
    ) -> Option<RecordSlot> {
        let mut pending = measure(record, timestamp_ms, *partition);
        if !self.is_sendable(timestamp_ms, pending.size_alone()) || self.turns.has_waiting_call() {
            return None;
        }
        let slot = self.accumulator.lock().append(&mut pending, false).ok();
        *partition = pending.partition();
        slot
    }

    #[inline(always)]
    fn is_sendable(&self, timestamp_ms: i64, size: usize) -> bool {
        timestamp_ms >= 0 && size <= self.config.max_request_bytes.min(self.config.buffer_bytes)
    }

    /// Measures a record, and refuses one that could never be sent.
    pub(super) fn check<'a>(
        &self,
        record: &'a Record<'a>,
        timestamp_ms: i64,
        partition: Option<i32>,
    ) -> Result<PendingRecord<'a, &'a HeaderList<'a>>> {
        let pending = measure(record, timestamp_ms, partition);
        let size = pending.size_alone();
        if self.is_sendable(timestamp_ms, size) {
            Ok(pending)
        } else {
            Err(self.unsendable(pending.topic(), timestamp_ms, size))
        }
    }

    #[cold]
    fn unsendable(&self, topic: &str, timestamp_ms: i64, size: usize) -> Error {
        if timestamp_ms < 0 {
            return Error::new(
                ErrorKind::InvalidInput,
                format!("a record for topic {topic:?} has the negative timestamp {timestamp_ms}"),
            );
        }
        let (limit, setting) =
            (self.config.max_request_bytes, "max.request.size").min((self.config.buffer_bytes, "buffer.memory"));
        let message =
            format!("a record for topic {topic:?} takes {size} bytes with its framing, and {setting} is {limit}");
        Error::new(ErrorKind::RecordTooLarge, message)
    }

    fn buffer_full(&self, how_long: &str) -> Error {
        let message = format!(
            "the producer's buffer of {} bytes (buffer.memory) is full{how_long}: records come faster than the brokers take them",
            self.config.buffer_bytes
        );
        Error::new(ErrorKind::BufferFull, message)
    }

    /// Asks for a topic's metadata. Returns the round of the refresh that will include it, unless a lookup does first.
    fn look_up(&self, accumulator: &mut Accumulator, topic: &str) -> Result<u64> {
        validate_topic_name(topic).map_err(|cause| Error::new(ErrorKind::InvalidInput, cause.to_string()))?;
        Ok(match accumulator.add_topic(topic, Instant::now()) {
            Some(name) => self.metadata.add_topic(name),
            None => self.metadata.refresh(),
        })
    }

    /// Appends without waiting. A record whose topic is not known yet is parked until it is.
    pub(super) fn append_or_park(&self, pending: &mut PendingRecord<'_, impl NewHeaders>) -> Result<RecordSlot> {
        let mut accumulator = self.accumulator.lock();
        let appended = match accumulator.append(pending, false) {
            Err(AppendError::NoMetadata) => {
                self.look_up(&mut accumulator, pending.topic())?;
                accumulator.park(pending, Instant::now())
            }
            appended => appended,
        };
        appended.map_err(|refusal| match refusal {
            AppendError::NoMemory | AppendError::NoMetadata => self.buffer_full(""),
            AppendError::Closed(error) => error,
            AppendError::NoSuchPartition(error) => {
                self.metadata.refresh();
                error
            }
        })
    }

    /// Appends a record in its turn, waiting up to `max.block.ms` in all. A task that has run for long yields first.
    pub(super) async fn append_later(
        &self,
        record: &Record<'_>,
        timestamp_ms: i64,
        partition: Option<i32>,
    ) -> Result<RecordSlot> {
        let turn = self.turns.take(&record.topic);
        let deadline = Instant::now() + self.config.max_block;
        coop::consume_budget().await;
        let pending = &mut self.check(record, timestamp_ms, partition)?;
        if !turn.has_come() {
            // If the topic is missing, each call must find that out for itself, to name the cause.
            self.describe(pending.topic(), LookupReason::Send, deadline).await?;
            turn.wait(deadline).await;
        }
        let mut metadata_is_fresh = false;
        let mut appended = self.accumulator.lock().append(pending, false);
        loop {
            let refusal = match appended {
                Ok(slot) => return Ok(slot),
                Err(refusal) => refusal,
            };
            appended = match refusal {
                AppendError::Closed(error) => return Err(error),
                AppendError::NoSuchPartition(error) if metadata_is_fresh => return Err(error),
                AppendError::NoSuchPartition(_) | AppendError::NoMetadata => {
                    metadata_is_fresh = matches!(refusal, AppendError::NoSuchPartition(_));
                    let lookup = if metadata_is_fresh { LookupReason::NewPartition } else { LookupReason::Send };
                    self.describe(pending.topic(), lookup, deadline).await?;
                    self.accumulator.lock().append(pending, false)
                }
                AppendError::NoMemory => timeout_at(deadline, self.append_when_memory_is_free(pending))
                    .await
                    .map_err(|_| self.buffer_full(&format!(" after {:?} (max.block.ms)", self.config.max_block)))?,
            };
        }
    }

    /// Waits in line for memory. Tokio's mutex keeps the line, since it is first come, first served.
    async fn append_when_memory_is_free(
        &self,
        pending: &mut PendingRecord<'_, impl NewHeaders>,
    ) -> Result<RecordSlot, AppendError> {
        let _line = self.line.lock().await;
        let _first = FirstInLine(self);
        let attempt = || {
            Some(self.accumulator.lock().append(pending, true))
                .filter(|result| !matches!(result, Err(AppendError::NoMemory)))
        };
        until(&self.changed, attempt).await
    }

    /// Waits until `topic` is known to exist, and returns its number of partitions.
    pub(super) async fn describe(&self, topic: &str, lookup: LookupReason, deadline: Instant) -> Result<i32> {
        let fresh = lookup == LookupReason::NewPartition;
        let problem = parking_lot::Mutex::new(None);
        let cause = || self.metadata.last_error().or(problem.lock().clone());
        let described = async {
            loop {
                let (asked_round, known) = {
                    let mut accumulator = self.accumulator.lock();
                    if let Some(count) = accumulator.partition_count(topic).filter(|_| !fresh) {
                        return Ok(count);
                    }
                    if lookup != LookupReason::PartitionCount {
                        self.metadata.allow_recreation(topic);
                    }
                    (self.look_up(&mut accumulator, topic)?, accumulator.snapshot().clone())
                };
                // A lookup, or a round that another caller started, may bring the topic. Only our round can rule it out.
                let is_news = |snapshot: &Snapshot| {
                    snapshot.round > known.round || (snapshot.topic(topic).is_some() && known.topic(topic).is_none())
                };
                let snapshot = if fresh {
                    self.metadata.reach(self.metadata.refresh()).await?
                } else {
                    self.metadata.wait_for(is_news).await?
                };
                let mut accumulator = self.accumulator.lock();
                if accumulator.on_metadata(&snapshot) {
                    accumulator.incomplete().wake_sender();
                }
                drop(accumulator);
                match snapshot.topics.get(topic) {
                    Some(Ok(metadata)) => return Ok(metadata.leaders.len() as i32),
                    Some(&Err(code)) if !code.is_retriable() && snapshot.round >= asked_round => {
                        return Err(topic_error(topic, code));
                    }
                    Some(&Err(code)) => *problem.lock() = Some(topic_error(topic, code)),
                    None => {}
                }
            }
        };
        tokio::select! {
            biased;
            error = until(&self.changed, || self.accumulator.lock().closed().cloned()) => return Err(error),
            count = described => return count,
            error = self.metadata.next_refusal() => return Err(error),
            () = self.warn_until(deadline, topic, cause) => {}
        }
        let cause = cause();
        let kind = cause.as_ref().map(Error::kind).filter(|kind| *kind == ErrorKind::UnknownTopicOrPartition);
        let message = format!("cannot find topic {topic:?} within {:?} (max.block.ms)", self.config.max_block);
        Err(Error::new(kind.unwrap_or(ErrorKind::Timeout), message).after(cause))
    }

    /// Waits until `deadline`, and logs from time to time that a caller still waits for a topic.
    async fn warn_until(&self, deadline: Instant, topic: &str, cause: impl Fn() -> Option<Error>) {
        let since = Instant::now();
        loop {
            let now = Instant::now();
            let mut alarm = Alarm::default();
            if alarm.reached(deadline, now) {
                return;
            }
            if self.accumulator.lock().is_stall_warning_due(since, now, &mut alarm) {
                let error =
                    cause().unwrap_or_else(|| Error::new(ErrorKind::Timeout, "no broker has described the topic"));
                tracing::warn!(messaging.destination.name = topic, waited = ?(now - since), %error, "the producer makes no progress");
            }
            alarm.ring().await;
        }
    }
}
