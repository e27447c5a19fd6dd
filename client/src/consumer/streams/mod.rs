//! A consumer as streams of messages that are acknowledged in any order, and a runner on top of them.

mod dead_letters;
mod job;
mod message;
mod partitions;
mod runner;
mod scheduler;

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

pub use dead_letters::DeadLetters;
use futures::Stream;
pub use message::Message;
use ottla_protocol::TopicPartition;
pub use partitions::{PartitionStream, PartitionStreams};
pub use runner::Runner;
use tokio::time::Instant;

use super::{
    Consumer, ConsumerHandle, Offsets,
    state::{Mode, Shared, State},
};
use crate::{ErrorKind, Result};

/// A consumer's records as [`Message`]s, which can go to other tasks and be acknowledged in any order.
///
/// Auto-commit never passes a message that is not acknowledged. A revoked partition moves once its messages are
/// acknowledged or dropped. The stream waits while `max.unacknowledged.records` messages are out, and a partition does
/// while that many follow its first unacknowledged one.
///
/// Errors are those of [`Consumer::poll`], and the stream goes on after them. It ends only after one that leaves the
/// consumer of no use.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let broker = ottla_broker::Broker::start().await?;
/// # let client = ottla::Client::connect(broker.endpoint()).await?;
/// # client.producer().build().await?.send(ottla::Record::to("orders").value("teapot")).await?;
/// # let builder = client.consumer().group("billing").subscribe(["orders"]);
/// # let consumer = builder.auto_offset_reset(ottla::OffsetReset::Earliest).build().await?;
/// let mut stream = consumer.into_stream();
/// let message = stream.recv().await?; // or next(), from futures::StreamExt
/// tokio::spawn(async move {
///     println!("{:?}", message.value());
///     message.ack();
/// });
/// stream.drain().await?;
/// stream.close().await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "a stream does nothing until it is polled"]
pub struct RecordStream {
    consumer: Consumer,
    has_ended: bool,
}

impl Consumer {
    /// Gives the records from now on as a stream of messages to acknowledge.
    pub fn into_stream(self) -> RecordStream {
        self.into_stream_for(Mode::Streams)
    }

    fn into_stream_for(self, mode: Mode) -> RecordStream {
        self.handle.shared.change(|state| state.mode = mode);
        RecordStream { consumer: self, has_ended: false }
    }

    /// Gives a stream for each partition that is assigned, now and later.
    pub fn into_partition_streams(self) -> PartitionStreams {
        PartitionStreams(self.into_stream())
    }

    /// Prepares to run a handler on the records, several at a time and each key in order.
    pub fn into_runner(self) -> Runner {
        Runner::new(self)
    }
}

/// Gives a stream that owns a consumer the calls that concern the consumer as a whole.
macro_rules! stream_methods {
    (|$this:ident| $consumer:expr) => {
        /// A handle that seeks, pauses and commits.
        pub fn handle(&$this) -> ConsumerHandle {
            $consumer.handle()
        }

        /// What has been acknowledged and not committed, for use with `enable.auto.commit=false`.
        pub fn acknowledged(&$this) -> Offsets {
            $consumer.handle.shared.state.lock().assignment.uncommitted()
        }

        /// Waits until every message that was given has been acknowledged or dropped.
        pub async fn drain(&$this) -> Result<()> {
            $this.drain_to(0).await
        }

        /// Waits until at most `remaining` of the messages that were given are neither acknowledged nor dropped.
        pub async fn drain_to(&$this, remaining: usize) -> Result<()> {
            $consumer.handle.wait_for(|state| Ok((state.messages_out <= remaining).then_some(()))).await
        }

        /// Auto-commits what is acknowledged and leaves the group, as [`Consumer::close`](crate::Consumer::close) does.
        /// It does not wait for the messages that are out: [`drain`](Self::drain) does.
        pub async fn close($this) -> Result<()> {
            $consumer.close().await
        }

        /// Like [`close`](Self::close), with its own deadline.
        pub async fn close_timeout($this, timeout: Duration) -> Result<()> {
            $consumer.close_timeout(timeout).await
        }
    };
}
use stream_methods;

impl RecordStream {
    /// The next message. It is cancel-safe.
    pub async fn recv(&mut self) -> Result<Message> {
        std::future::poll_fn(|cx| self.poll_recv(cx)).await
    }

    stream_methods!(|self| self.consumer);

    fn poll_recv(&mut self, cx: &mut Context<'_>) -> Poll<Result<Message>> {
        let shared = &self.consumer.handle.shared;
        let window = shared.config.max_unacknowledged;
        let is_full = |state: &State| state.messages_out >= window;
        poll_consumer(shared, cx, is_full, |state, now| state.next_message(shared, |_| true, now))
    }

    /// A runner bounds its messages for each partition. With a limit on all of them, one stuck key would stop the rest.
    fn poll_for_runner(
        &mut self,
        cx: &mut Context<'_>,
        has_room: impl Fn(&TopicPartition) -> bool,
    ) -> Poll<Result<Message>> {
        let shared = &self.consumer.handle.shared;
        poll_consumer(shared, cx, |_| false, |state, now| state.next_message(shared, has_room, now))
    }

    /// Ends the stream after an error that will never pass.
    fn unless_ended<T>(&mut self, poll: impl FnOnce(&mut Self) -> Poll<Result<T>>) -> Poll<Option<Result<T>>> {
        if self.has_ended {
            return Poll::Ready(None);
        }
        let item = ready!(poll(self));
        self.has_ended =
            item.as_ref().is_err_and(|error| matches!(error.kind(), ErrorKind::Closed | ErrorKind::Fenced));
        Poll::Ready(Some(item))
    }
}

/// One call by a stream that owns a consumer. While it is full, the application does not count as waiting for records.
fn poll_consumer<T>(
    shared: &Shared,
    cx: &mut Context<'_>,
    is_full: impl FnOnce(&State) -> bool,
    take: impl FnOnce(&mut State, Instant) -> Option<Result<T>>,
) -> Poll<Result<T>> {
    // A loop over prefetched records must still let the fetcher and the heartbeat run, even on one thread.
    let budget = ready!(tokio::task::coop::poll_proceed(cx));
    let (mut state, now) = (shared.state.lock(), Instant::now());
    let item = state.check_usable().err().map(Err).or_else(|| {
        if is_full(&state) {
            return None;
        }
        state.poll_on(shared, now);
        state.begin_call(shared);
        while let Some(notice) = state.take_notice(shared) {
            if let Err(error) = notice {
                return Some(Err(error));
            }
            state.begin_call(shared);
        }
        take(&mut state, now)
    });
    state.wake_tasks(shared);
    state.is_stream_pending = item.is_none();
    let Some(item) = item else {
        state.stream.set(cx.waker());
        return Poll::Pending;
    };
    budget.made_progress();
    state.idle_since = Some(now);
    Poll::Ready(item)
}

impl Stream for RecordStream {
    type Item = Result<Message>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.unless_ended(|stream| stream.poll_recv(cx))
    }
}
