//! A consumer as streams of messages that are acknowledged in any order.

mod for_runner;
mod message;
mod partitions;

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

pub(crate) use for_runner::PartitionStatus;
use futures::Stream;
pub use message::Message;
pub(crate) use message::MessageStatus;
use ottla_protocol::TopicPartition;
pub use partitions::{PartitionStream, PartitionStreams};
use tokio::time::Instant;

use super::{
    Consumer, ConsumerHandle, Offsets,
    shared::SharedConsumer,
    state::{ConsumerState, Mode},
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
        self.shared().lock().set_mode(mode);
        RecordStream { consumer: self, has_ended: false }
    }

    /// Gives a stream for each partition that is assigned, now and later.
    pub fn into_partition_streams(self) -> PartitionStreams {
        PartitionStreams::new(self.into_stream())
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
            $consumer.shared().lock().assignment_mut().uncommitted()
        }

        /// Waits until every message that was given has been acknowledged or dropped.
        pub async fn drain(&$this) -> Result<()> {
            $this.drain_to(0).await
        }

        /// Waits until at most `remaining` of the messages that were given are neither acknowledged nor dropped.
        pub async fn drain_to(&$this, remaining: usize) -> Result<()> {
            $consumer.handle.wait_for(|state| Ok((state.messages_out() <= remaining).then_some(()))).await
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
        std::future::poll_fn(|cx| self.poll_recv(cx, |_| true)).await
    }

    stream_methods!(|self| self.consumer);

    /// The next message of any partition that `has_room`.
    pub(crate) fn poll_recv(
        &mut self,
        cx: &mut Context<'_>,
        has_room: impl Fn(&TopicPartition) -> bool,
    ) -> Poll<Result<Message>> {
        let shared = self.consumer.shared();
        poll_consumer(shared, cx, ConsumerState::stream_is_full, |state, now| {
            Some(state.take_message(has_room, now)?.map(|taken| Message::new(taken, state, shared)))
        })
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
    shared: &SharedConsumer,
    cx: &mut Context<'_>,
    is_full: impl FnOnce(&ConsumerState) -> bool,
    take: impl FnOnce(&mut ConsumerState, Instant) -> Option<Result<T>>,
) -> Poll<Result<T>> {
    // A loop over prefetched records must still let the fetcher and the heartbeat run, even on one thread.
    let budget = ready!(tokio::task::coop::poll_proceed(cx));
    let mut state = shared.lock();
    let now = Instant::now();
    let item = match state.check_usable() {
        Err(error) => Some(Err(error)),
        Ok(()) if is_full(&state) => None,
        Ok(()) => state.begin_stream_call(now).map_or_else(|error| Some(Err(error)), |()| take(&mut state, now)),
    };
    let Some(item) = item else {
        state.set_stream_waker(cx.waker());
        return Poll::Pending;
    };
    budget.made_progress();
    state.end_call(now);
    Poll::Ready(item)
}

impl Stream for RecordStream {
    type Item = Result<Message>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.unless_ended(|stream| stream.poll_recv(cx, |_| true))
    }
}
