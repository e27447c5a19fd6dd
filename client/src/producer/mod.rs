//! The producer.
//!
//! Callers encode records into the [`accumulator`] under a short lock. One task, the [`sender`], moves ready batches
//! into each partition's [`pipeline`], which numbers and retries them. Their outcomes go through [`incomplete`].

mod accumulator;
mod admission;
mod attempt;
mod batch;
mod broker_state;
mod buffer_pool;
mod builder;
mod completion;
mod delivery;
mod dispatcher;
mod failures;
mod incomplete;
mod open_batch;
mod partitioning;
mod pipeline;
mod produce_call;
mod producer_id;
mod ready_check;
mod sender;
mod topic_queue;
mod topics;
mod transaction;

use std::{fmt, future::poll_fn, sync::Arc, task::Poll, time::Duration};

pub use builder::ProducerBuilder;
pub use delivery::{Delivery, Stored};
pub use failures::Failure;
use ottla_transport::{Turns, WallClock};
use parking_lot::Mutex;
pub use partitioning::{Partitioner, Placement};
use tokio::{sync::Notify, task::coop, time::Instant};
pub use transaction::{Transaction, TransactionalProducer};

use self::{accumulator::Accumulator, admission::LookupReason, completion::Completion, failures::RecordCount};
use crate::{
    Error, ErrorKind, Record, Result,
    metadata::Watch,
    settings::ProducerConfig,
    task::until,
    telemetry::{Meter, ProducerStats},
    time::FOREVER,
};

/// Sends records. It is cheap to clone, and clones share one buffer and one order.
///
/// Dropping the last clone never blocks: what is buffered is delivered in the background, for as long as the
/// runtime lives. To know that it was, call [`flush`](Self::flush) or [`close`](Self::close).
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let broker = ottla_broker::Broker::start().await?;
/// # let client = ottla::Client::connect(broker.endpoint()).await?;
/// use ottla::Record;
///
/// let producer = client.producer().build().await?;
/// let stored = producer.send(Record::to("orders").key("k").value("v")).await?;
/// assert_eq!((stored.partition(), stored.offset()), (0, 0));
///
/// for number in 0..1000 {
///     producer.enqueue(Record::to("orders").value(number.to_string())).await?;
/// }
/// producer.close().await?; // fails if any of the thousand did
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Producer(Arc<CloseOnDrop>);

/// Closes the producer when the last clone is dropped.
struct CloseOnDrop(Arc<ProducerState>);

#[derive(Debug)]
struct ProducerState {
    accumulator: Mutex<Accumulator>,
    config: Arc<ProducerConfig>,
    meter: Arc<Meter>,
    clock: WallClock,
    metadata: Watch,
    turns: Turns,
    /// Held by the first of the callers that wait for memory.
    line: tokio::sync::Mutex<()>,
    /// Memory was freed, the producer was closed, or the sender ended.
    changed: Notify,
}

impl Producer {
    pub(crate) fn awaits_acks(&self) -> bool {
        self.0.0.config.acks != crate::Acks::None
    }

    fn shared(&self) -> &ProducerState {
        &self.0.0
    }

    /// Sends a record and waits until it is stored.
    ///
    /// If this is cancelled, the record may still be written. For many records, [`enqueue`](Self::enqueue) is far
    /// faster than awaiting them one at a time.
    pub async fn send(&self, record: Record<'_>) -> Result<Stored> {
        self.enqueue_to_await(record).await?.await
    }

    /// For a caller that will await the delivery. That lets other tasks run, so only an error needs to yield for them.
    async fn enqueue_to_await(&self, record: Record<'_>) -> Result<Delivery> {
        let enqueued = coop::unconstrained(self.enqueue(record)).await;
        if enqueued.is_err() {
            coop::consume_budget().await;
        }
        enqueued
    }

    /// Buffers a record, which fixes its order, and returns its [`Delivery`] to await or to drop.
    ///
    /// It waits, up to `max.block.ms`, only if the buffer is full or the topic is not known yet. If it is cancelled
    /// or fails, the record is not sent.
    #[inline]
    #[expect(clippy::manual_async_fn, reason = "an async fn would copy the record once more, and it is large")]
    pub fn enqueue(&self, record: Record<'_>) -> impl Future<Output = Result<Delivery>> + Send {
        async move {
            // A loop of calls that never wait must still let the sender run, even on one thread.
            let budget = poll_fn(|cx| Poll::Ready(coop::poll_proceed(cx).map(|budget| budget.made_progress()))).await;
            let shared = self.shared();
            let mut partition = record.partition;
            let timestamp_ms = shared.timestamp_of(&record);
            let appended =
                if budget.is_ready() { shared.append_at_once(&record, timestamp_ms, &mut partition) } else { None };
            let slot = match appended {
                Some(slot) => slot,
                // Boxed, so that the usual path does not pay for the size of this future.
                None => Box::pin(shared.append_later(&record, timestamp_ms, partition)).await?,
            };
            Ok(Delivery::new(slot, timestamp_ms))
        }
    }

    /// Like [`enqueue`](Self::enqueue), but it never waits, so it needs no async context.
    ///
    /// A full buffer gives [`ErrorKind::BufferFull`]. A record for a topic that is not
    /// known yet is taken, and its delivery fails if the topic is not found within `delivery.timeout.ms`.
    pub fn try_enqueue(&self, record: Record<'_>) -> Result<Delivery> {
        let shared = self.shared();
        let mut partition = record.partition;
        let timestamp_ms = shared.timestamp_of(&record);
        let slot = match shared.append_at_once(&record, timestamp_ms, &mut partition) {
            Some(slot) => slot,
            None => shared.append_or_park(&mut shared.check(&record, timestamp_ms, partition)?)?,
        };
        Ok(Delivery::new(slot, timestamp_ms))
    }

    /// Sends everything that was enqueued before this call at once, and waits for it.
    ///
    /// It fails while any failure stands that nobody awaited, from whichever task and however long ago. Only
    /// [`take_failures`](Self::take_failures) clears those, so one task's flush cannot swallow another's loss.
    pub async fn flush(&self) -> Result<()> {
        let unresolved = self.shared().accumulator.lock().incomplete().flush();
        completion::settle(unresolved).await;
        self.standing_failure(Completion::unclaimed)
    }

    /// Fails every record that has not been sent yet with [`ErrorKind::Discarded`]. The others get their own outcomes.
    pub fn discard_unsent(&self) {
        let error = Error::new(ErrorKind::Discarded, "the application discarded the record before it was sent");
        self.shared().accumulator.lock().fail_unsent(&error);
        self.shared().changed.notify_waiters();
    }

    /// Returns and clears the failures that nobody awaited.
    #[must_use = "these records were not delivered"]
    pub fn take_failures(&self) -> Vec<Failure> {
        self.shared().accumulator.lock().incomplete_mut().take_failures()
    }

    /// How many partitions a topic was last seen to have. It waits up to `max.block.ms`, and may create a topic that
    /// the client has never seen.
    pub async fn partition_count(&self, topic: &str) -> Result<i32> {
        self.shared()
            .describe(topic, LookupReason::PartitionCount, Instant::now() + self.shared().config.max_block)
            .await
    }

    /// Closes every clone, delivers what is buffered, and fails if any failure was neither returned nor taken.
    ///
    /// It waits for each record as long as `delivery.timeout.ms` allows, and goes on in the background if it is cancelled.
    pub async fn close(&self) -> Result<()> {
        self.close_timeout(FOREVER).await
    }

    /// Like [`close`](Self::close), but whatever is not delivered after `timeout` fails.
    pub async fn close_timeout(&self, timeout: Duration) -> Result<()> {
        let shared = self.shared();
        shared.close(Some(Instant::now() + timeout.min(FOREVER)));
        until(&shared.changed, || shared.accumulator.lock().sender_has_ended().then_some(())).await;
        // A delivery that was polled once may never be polled again, and after this there is no later call to tell.
        self.standing_failure(Completion::unreported)
    }

    /// A snapshot of its counters, which all clones share. It does no IO.
    pub fn stats(&self) -> ProducerStats {
        self.shared().stats()
    }

    fn standing_failure(&self, count: RecordCount) -> Result<()> {
        let failures = self.shared().accumulator.lock().incomplete().failures(count);
        let Some(first) = failures.first() else { return Ok(()) };
        let records: u64 = failures.iter().map(Failure::records).sum();
        let (were, first_of) = if records == 1 { ("record was", "") } else { ("records were", ", the first because") };
        let error = first.error().clone().context(format_args!("{records} {were} not delivered{first_of}"));
        Err(error.possibly_written(failures.iter().any(|failure| failure.error().may_have_been_written())))
    }
}

impl ProducerState {
    fn stats(&self) -> ProducerStats {
        let gauges = self.accumulator.lock().incomplete().gauges(self.config.buffer_bytes);
        ProducerStats::new(&self.meter, gauges)
    }

    fn close(&self, deadline: Option<Instant>) {
        self.accumulator.lock().close(deadline);
        self.changed.notify_waiters();
    }
}

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        // Records have their own deadlines. Ending a transaction has none, and could keep the sender alive for ever.
        let config = &self.0.config;
        self.0.close(config.transactional_id.as_ref().map(|_| Instant::now() + config.max_block));
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer").field("config", &self.shared().config).finish_non_exhaustive()
    }
}
