//! The consumer.
//!
//! Two tasks work for it: one [`fetch`]es into the [`assignment`], and one keeps its place in the [`group`]. They share
//! its [`state`] with the application under one lock. A call only takes from that state, with no await once it has begun
//! to, so every call is cancel-safe.

mod assignment;
mod builder;
mod changes;
mod event;
mod fetch;
mod group;
mod handle;
mod ids;
mod offsets;
mod pattern;
mod poll_size;
mod poll_tracker;
mod queries;
mod readiness;
mod records;
mod shared;
mod state;
mod streams;
mod subscription;
mod topics;
mod transactional;
mod wakeups;

use std::{fmt, sync::Arc, time::Duration};

pub(crate) use assignment::HookCall;
pub use builder::ConsumerBuilder;
pub use event::{Assigned, Event, Lost, PartitionEnd, Revoking, SkipReason, Skipped};
pub use handle::ConsumerHandle;
pub use offsets::{Offset, Offsets, Seek, Watermarks};
use ottla_protocol::TopicPartition;
pub use records::{RecordRun, Records, RecordsIter};
pub use streams::{Message, PartitionStream, PartitionStreams, RecordStream};
pub(crate) use streams::{MessageStatus, PartitionStatus};
use tokio::{task::JoinHandle, time::Instant};
pub use topics::Topics;
use tracing::field::Empty;
pub use transactional::GroupMetadata;
pub(crate) use transactional::ProcessorInput;

use self::shared::SharedConsumer;
use crate::{
    Result,
    metrics_push::MetricsPush,
    telemetry::{ConsumerStats, messaging_span, record_failure},
    time::FOREVER,
};

/// Reads records, alone or as a member of a group.
///
/// By default it delivers at least once. Auto-commit stores a poll's offsets only when the application has shown that
/// its [`Records`] are done, so stopping at any point loses nothing.
///
/// Dropping it never blocks: it does what [`close`](Self::close) does, in the background.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let broker = ottla_broker::Broker::start().await?;
/// # let client = ottla::Client::connect(broker.endpoint()).await?;
/// # client.producer().build().await?.send(ottla::Record::to("orders").value("stop")).await?;
/// use ottla::OffsetReset;
///
/// let builder = client.consumer().group("billing").subscribe(["orders"]);
/// let mut consumer = builder.auto_offset_reset(OffsetReset::Earliest).build().await?;
/// 'running: loop {
///     for record in &consumer.poll().await? {
///         if record.value() == Some(b"stop") {
///             break 'running;
///         }
///     }
/// }
/// consumer.close().await?;
/// # Ok(()) }
/// ```
pub struct Consumer {
    handle: ConsumerHandle,
    /// It ends by itself once the consumer is closing, when it has closed its fetch sessions.
    fetcher: Option<JoinHandle<()>>,
    _metrics_push: MetricsPush,
}

/// A call that is waiting for an event. While there is one, `max.poll.interval.ms` does not run.
struct WaitingCall<'a>(&'a SharedConsumer);

impl<'a> WaitingCall<'a> {
    fn begin(shared: &'a SharedConsumer) -> Self {
        shared.lock().begin_call();
        Self(shared)
    }
}

impl Drop for WaitingCall<'_> {
    fn drop(&mut self) {
        self.0.lock().end_call(Instant::now());
    }
}

macro_rules! as_for_handle {
    ($($(#[$doc:meta])* $method:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        $(#[$doc])*
        #[doc = concat!("See [`ConsumerHandle::", stringify!($method), "`].")]
        pub async fn $method(&self, $($argument: $type),*) -> Result<$output> {
            self.handle.$method($($argument),*).await
        }
    )*};
}

impl Consumer {
    fn new(shared: Arc<SharedConsumer>, fetcher: JoinHandle<()>, metrics_push: MetricsPush) -> Self {
        Self { handle: ConsumerHandle::new(shared), fetcher: Some(fetcher), _metrics_push: metrics_push }
    }

    fn shared(&self) -> &Arc<SharedConsumer> {
        self.handle.shared()
    }

    /// Waits for records. It gives at least one, and at most `max.poll.records`. It is cancel-safe.
    ///
    /// Calling it says that this task has finished with the records that it saw and dropped. After a failure of your
    /// own, call [`Records::retry`] first.
    ///
    /// Outages, rebalances and a topic that does not exist yet are waited out and logged. The consumer can be polled
    /// again after an error. An unreadable batch, or a missing offset under `auto.offset.reset=none`, pauses the
    /// [`partition`](crate::Error::partition) until it is sought or resumed. A broker's refusal is given once for each
    /// topic, and tried again.
    pub async fn poll(&mut self) -> Result<Records> {
        self.shared().lock().on_polled_again(Instant::now());
        loop {
            if let Event::Records(records) = self.wait_for_event(|_| true).await? {
                return Ok(records);
            }
        }
    }

    /// Like [`poll`](Self::poll), but it gives no records if none come within `timeout`.
    pub async fn poll_timeout(&mut self, timeout: Duration) -> Result<Records> {
        tokio::task::coop::consume_budget().await;
        // The budget was spent above, so that running out of it cannot look like a timeout.
        let poll = tokio::task::coop::unconstrained(self.poll());
        tokio::time::timeout(timeout, poll).await.unwrap_or_else(|_| Ok(Records::default()))
    }

    /// Like [`poll`](Self::poll), but it also tells of rebalances, of positions that jump and of partitions' ends. It is
    /// cancel-safe.
    ///
    /// ```
    /// # async fn run(mut consumer: ottla::Consumer, producer: ottla::Producer) -> ottla::Result<()> {
    /// use ottla::{Event, Seek};
    ///
    /// loop {
    ///     match consumer.next_event().await? {
    ///         Event::Records(records) => println!("{} records", records.len()),
    ///         Event::Assigned(assigned) => {
    ///             for partition in assigned.partitions() {
    ///                 consumer.seek(partition, Seek::Beginning).await?;
    ///             }
    ///         }
    ///         Event::Revoking(_revoking) => producer.flush().await?,
    ///         _ => {}
    ///     }
    /// }
    /// # }
    /// ```
    pub async fn next_event(&mut self) -> Result<Event> {
        self.next_event_from(|_| true).await
    }

    /// Like [`next_event`](Self::next_event), but it passes over the partitions that fail `has_room`. They are still
    /// prefetched, and rebalances are still told of. This is backpressure for a program with queues of its own.
    ///
    /// `has_room` runs while the consumer is locked, so it must not call the consumer. When a partition gets room, cancel
    /// this call and make it again.
    pub async fn next_event_from(&mut self, has_room: impl Fn(&TopicPartition) -> bool) -> Result<Event> {
        self.shared().lock().on_polled_again(Instant::now());
        self.wait_for_event(has_room).await
    }

    async fn wait_for_event(&mut self, has_room: impl Fn(&TopicPartition) -> bool) -> Result<Event> {
        // A loop over prefetched records must still let the fetcher and the heartbeat run, even on one thread.
        tokio::task::coop::consume_budget().await;
        let shared = self.shared();
        let _call = WaitingCall::begin(shared);
        let span =
            messaging_span!("poll", "receive", "client", shared.network.meter, messaging.batch.message_count = Empty);
        let event = shared.until(move |state| state.take_event_from(&has_room, Instant::now())).await;
        match &event {
            Ok(Event::Records(records)) => _ = span.record("messaging.batch.message_count", records.len()),
            Ok(_) => {}
            Err(error) => record_failure(&span, error),
        }
        event
    }

    /// A snapshot of its counters and of each partition's lag. It does no IO.
    pub fn stats(&self) -> ConsumerStats {
        self.handle.stats()
    }

    /// Removes from an earlier poll the partitions that have been lost, reassigned or sought since. This is for records
    /// that have waited long and are not yet processed.
    pub fn remove_superseded(&self, records: &mut Records) {
        let state = self.shared().lock();
        records.retain(|id, token| state.assignment().get(id).is_some_and(|partition| !partition.supersedes(token)));
    }

    /// A handle for other tasks. It has the calls below.
    pub fn handle(&self) -> ConsumerHandle {
        self.handle.clone()
    }

    as_for_handle! {
        /// Stores how far the group has got.
        commit(offsets: impl Into<Offsets>) -> ();
        /// Says what auto-commit is to send next.
        store(offsets: impl Into<Offsets>) -> ();
        /// What the group has committed for a partition.
        committed(partition: impl Into<TopicPartition>) -> Option<Offset>;
        /// Moves an assigned partition.
        seek(partition: impl Into<TopicPartition>, to: impl Into<Seek>) -> ();
        /// The offset from which an assigned partition's next records will come.
        position(partition: impl Into<TopicPartition>) -> i64;
        /// Where a partition begins and ends.
        watermarks(partition: impl Into<TopicPartition>) -> Watermarks;
        /// How far an assigned partition's position is from its end.
        lag(partition: impl Into<TopicPartition>) -> i64;
        /// Stops giving an assigned partition's records.
        pause(partition: impl Into<TopicPartition>) -> ();
        /// Ends a pause.
        resume(partition: impl Into<TopicPartition>) -> ();
        /// Reads these topics in place of those that were subscribed to.
        subscribe(topics: impl Into<Topics>) -> ();
        /// Reads these topics too.
        add_topics(topics: impl Into<Topics>) -> ();
        /// Takes names and patterns out of the subscription.
        remove_topics(topics: impl Into<Topics>) -> ();
        /// Stops reading all topics, and leaves the group.
        unsubscribe() -> ();
        /// Reads exactly these partitions.
        assign(partitions: impl IntoIterator<Item = impl Into<TopicPartition>>) -> ();
        /// Reads exactly these partitions, each from its own start.
        assign_at(starts: impl IntoIterator<Item = (impl Into<TopicPartition>, impl Into<Seek>)>) -> ();
        /// Reads these partitions too.
        add_partitions(partitions: impl IntoIterator<Item = impl Into<TopicPartition>>) -> ();
        /// Reads these partitions too, each from its own start.
        add_partitions_at(starts: impl IntoIterator<Item = (impl Into<TopicPartition>, impl Into<Seek>)>) -> ();
        /// Stops reading these partitions.
        remove_partitions(partitions: impl IntoIterator<Item = impl Into<TopicPartition>>) -> ();
        /// Stops reading all partitions that were assigned by hand.
        unassign() -> ();
    }

    /// Waits until there are partitions, and their starts are fixed. See [`ConsumerHandle::wait_until_assigned`].
    ///
    /// Partitions that you have given up are handed back at once, with no [`Event::Revoking`], so commit them first.
    pub async fn wait_until_assigned(&self) -> Result<Vec<TopicPartition>> {
        self.shared().lock().let_go_of_what_was_given_up();
        self.handle.wait_until_assigned().await
    }

    /// Like [`wait_until_assigned`](Self::wait_until_assigned), but it also ends if there is nothing for this consumer.
    pub async fn wait_until_ready(&self) -> Result<Vec<TopicPartition>> {
        self.shared().lock().let_go_of_what_was_given_up();
        self.handle.wait_until_ready().await
    }

    /// What has been [stored](Self::store) and not yet committed.
    pub fn stored(&self) -> Offsets {
        self.handle.stored()
    }

    /// The names and patterns that are subscribed to.
    pub fn subscription(&self) -> Topics {
        self.handle.subscription()
    }

    /// The partitions that are assigned now.
    pub fn assignment(&self) -> Vec<TopicPartition> {
        self.handle.assignment()
    }

    /// Finishes pending commits, auto-commits what was processed, and leaves the group.
    ///
    /// The last poll's records do not count as processed: [`commit`](Self::commit) them first if they are. It takes
    /// at most `request.timeout.ms`, goes on if it is cancelled, and fails only if the auto-commit did.
    pub async fn close(self) -> Result<()> {
        let timeout = self.shared().network.request_timeout;
        self.close_timeout(timeout).await
    }

    /// Like [`close`](Self::close), with its own deadline.
    pub async fn close_timeout(mut self, timeout: Duration) -> Result<()> {
        let shared = self.shared().clone();
        let fetcher = self.fetcher.take();
        self.begin_closing(timeout);
        drop(self);
        if let Some(fetcher) = fetcher {
            // If it has panicked, that was reported when it did.
            let _ = fetcher.await;
        }
        if shared.config.group.is_none() {
            return Ok(());
        }
        shared.until(|state| state.close_outcome().cloned()).await
    }

    fn begin_closing(&self, timeout: Duration) {
        self.shared().lock().begin_closing(Instant::now() + timeout.min(FOREVER));
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.begin_closing(self.shared().network.request_timeout);
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.handle.fmt(f)
    }
}
