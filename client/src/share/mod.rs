//! The share consumer: one member of a share group, which uses topics as work queues (KIP-932).
//!
//! One [`task`] works for it, and shares its [`state`] with the application under one lock. The task's [`member`] keeps
//! its place in the group, and its [`sessions`] acquire records and send what became of them. What the consumer holds
//! is in [`leases`].

mod builder;
mod decode;
mod demand;
mod leases;
mod member;
mod message;
mod outcome;
mod sessions;
mod start;
mod state;
mod task;

use std::{
    fmt,
    future::poll_fn,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

pub use builder::ShareConsumerBuilder;
use futures::Stream;
pub use message::{Acknowledgement, ShareMessage};
use ottla_protocol::TopicPartition;
use tokio::time::Instant;

use self::state::{SharedShareConsumer, subscription};
use crate::{
    Error, ErrorKind, Result, metrics_push::MetricsPush, settings::ConsumerConfig, telemetry::ConsumerStats,
    time::FOREVER,
};

/// Takes records from topics as jobs from a queue. Any number of a share group's members can read one partition, and
/// each record is acknowledged alone. It needs Kafka 4.2.
///
/// A record is locked for this member from when it is fetched until its [`ShareMessage`] is acknowledged, released,
/// rejected or dropped. The consumer renews the locks of the messages that are out, for up to
/// [`renew_locks_for`](ShareConsumerBuilder::renew_locks_for). It fetches only while a call waits, and only as many
/// records as the program has lately taken in a quarter of a second, so it keeps no work from other members.
///
/// Where a new group starts, and how often a record is delivered, are settings of the group and not of the consumer.
/// Dropping it never blocks: it does what [`close`](Self::close) does, in the background.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let broker = ottla_broker::Broker::builder().topic("jobs", 1).start().await?;
/// # let client = ottla::Client::connect(broker.endpoint()).await?;
/// let mut jobs = client.share_consumer().group("workers").subscribe(["jobs"]).build().await?;
/// jobs.wait_until_assigned().await?;
/// client.producer().build().await?.send(ottla::Record::to("jobs").value("resize 7.png")).await?;
///
/// let job = jobs.recv().await?; // or next(), from futures::StreamExt
/// assert_eq!(job.delivery_count(), 1);
/// job.ack().await?; // with no await, it is sent all the same
/// jobs.close().await?;
/// # Ok(()) }
/// ```
#[must_use = "a share consumer acquires nothing until it is asked for a message"]
pub struct ShareConsumer {
    shared: Arc<SharedShareConsumer>,
    has_ended: bool,
    _metrics_push: MetricsPush,
}

/// A call that waits for a message. Once it is cancelled, nothing more is acquired for it.
struct WaitingCall<'a>(&'a SharedShareConsumer);

impl Drop for WaitingCall<'_> {
    fn drop(&mut self) {
        self.0.lock().stop_waiting();
    }
}

impl ShareConsumer {
    /// The next message. It is cancel-safe.
    ///
    /// Outages and a topic that does not exist yet are waited out and logged. A broker's refusal is given once and tried
    /// again, so the consumer can be used after an error. On a cluster with no share groups, every call fails with the
    /// kind [`Protocol`](ErrorKind::Protocol).
    pub async fn recv(&mut self) -> Result<ShareMessage> {
        self.recv_within(None).await
    }

    /// With `room`, exactly so many records may be acquired for this call and the next ones.
    pub(crate) async fn recv_within(&self, room: Option<usize>) -> Result<ShareMessage> {
        let mut call = None;
        poll_fn(|cx| {
            let polled = self.poll_recv(cx, room);
            if polled.is_pending() {
                call.get_or_insert_with(|| WaitingCall(&self.shared));
            }
            polled
        })
        .await
    }

    fn poll_recv(&self, cx: &mut Context<'_>, room: Option<usize>) -> Poll<Result<ShareMessage>> {
        // A loop over buffered records must still let the task run, even on one thread.
        let budget = ready!(tokio::task::coop::poll_proceed(cx));
        let taken = ready!(self.shared.lock().poll_take(cx, room));
        budget.made_progress();
        Poll::Ready(taken.map(|taken| ShareMessage::new(taken, self.shared.clone())))
    }

    /// Waits until the group has given this member partitions, and their leaders have been asked for them. By then a new
    /// group's start is fixed. It is cancel-safe, and fails as [`recv`](Self::recv) does.
    pub async fn wait_until_assigned(&self) -> Result<Vec<TopicPartition>> {
        self.shared.until(|state| state.ready_assignment().transpose()).await
    }

    /// The partitions that this member reads now. Other members may read them too.
    pub fn assignment(&self) -> Vec<TopicPartition> {
        self.shared.lock().assignment().to_vec()
    }

    /// Reads these topics in place of those so far. Messages that are out can still be acknowledged.
    pub async fn subscribe(&self, topics: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
        let topics = topics.into_iter().map(|topic| topic.as_ref().into()).collect();
        let topics = subscription(topics).map_err(|problem| Error::new(ErrorKind::InvalidInput, problem))?;
        self.shared.lock().subscribe(topics);
        Ok(())
    }

    /// A snapshot of its counters. It does no IO. A commit is here the acknowledgements of one partition in one request.
    /// There are no lags: [`Admin::share_group_offsets`](crate::Admin::share_group_offsets) has the group's.
    pub fn stats(&self) -> ConsumerStats {
        self.shared.stats()
    }

    /// Waits until every message that was given has been acknowledged, released, rejected or dropped.
    pub async fn drain(&self) -> Result<()> {
        self.drain_to(0).await
    }

    /// Waits until at most `remaining` of the messages that were given are still out.
    pub async fn drain_to(&self, remaining: usize) -> Result<()> {
        self.shared.until(|state| state.is_drained_to(remaining).then_some(Ok(()))).await
    }

    /// Sends the acknowledgements that wait, releases all other records, and leaves the group. It does not wait for the
    /// messages that are out: [`drain`](Self::drain) does.
    ///
    /// It takes at most `request.timeout.ms`, goes on if it is cancelled, and fails only if one of those
    /// acknowledgements did.
    pub async fn close(self) -> Result<()> {
        let timeout = self.shared.network.request_timeout;
        self.close_timeout(timeout).await
    }

    /// Like [`close`](Self::close), with its own deadline.
    pub async fn close_timeout(self, timeout: Duration) -> Result<()> {
        self.begin_closing(timeout);
        self.shared.until(|state| state.close_outcome()).await
    }

    fn begin_closing(&self, timeout: Duration) {
        self.shared.lock().begin_closing(Instant::now() + timeout.min(FOREVER));
    }

    pub(crate) fn config(&self) -> &ConsumerConfig {
        &self.shared.config
    }
}

/// The errors are those of [`ShareConsumer::recv`]. The stream ends only after one that leaves the consumer of no use.
impl Stream for ShareConsumer {
    type Item = Result<ShareMessage>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.has_ended {
            return Poll::Ready(None);
        }
        let item = ready!(self.poll_recv(cx, None));
        self.has_ended = item.is_err() && self.shared.lock().has_failed();
        Poll::Ready(Some(item))
    }
}

impl Drop for ShareConsumer {
    fn drop(&mut self) {
        self.begin_closing(self.shared.network.request_timeout);
    }
}

impl fmt::Debug for ShareConsumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ShareConsumer").field("group", &self.shared.group).finish_non_exhaustive()
    }
}
