//! A stream for each partition.

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::Stream;
use ottla_protocol::TopicPartition;
use tokio::time::Instant;

use super::{Message, RecordStream, poll_consumer, stream_methods};
use crate::{
    Result,
    consumer::{ConsumerHandle, Offsets, ids::CallId, shared::SharedConsumer},
};

/// Gives a [`PartitionStream`] whenever a partition is assigned. Keep polling it: that is what shows the group that
/// the application is alive, and errors that concern no single stream come from it.
///
/// ```
/// # async fn run(consumer: ottla::Consumer) -> ottla::Result<()> {
/// let mut partitions = consumer.into_partition_streams();
/// loop {
///     let mut stream = partitions.recv().await?;
///     tokio::spawn(async move {
///         while let Some(message) = stream.recv().await? {
///             message.ack();
///         }
///         // Flush here: the partition stays until the stream is dropped.
///         Ok::<_, ottla::Error>(())
///     });
/// }
/// # }
/// ```
#[derive(Debug)]
#[must_use = "a stream does nothing until it is polled"]
pub struct PartitionStreams(RecordStream);

impl PartitionStreams {
    pub(super) fn new(stream: RecordStream) -> Self {
        Self(stream)
    }

    /// The stream of the next partition that is assigned. It is cancel-safe.
    pub async fn recv(&mut self) -> Result<PartitionStream> {
        std::future::poll_fn(|cx| poll_assigned(self.0.consumer.shared(), cx)).await
    }

    stream_methods!(|self| self.0.consumer);
}

fn poll_assigned(shared: &Arc<SharedConsumer>, cx: &mut Context<'_>) -> Poll<Result<PartitionStream>> {
    poll_consumer(
        shared,
        cx,
        |_| false,
        |state, _| {
            let partition = state.open_partition_stream()?;
            Some(Ok(PartitionStream { shared: shared.clone(), partition, call: state.assignment().call() }))
        },
    )
}

impl Stream for PartitionStreams {
    type Item = Result<PartitionStream>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.unless_ended(|stream| poll_assigned(stream.consumer.shared(), cx))
    }
}

/// One partition's [`Message`]s, in order. It ends when the partition is revoked or lost, or the consumer is closed.
///
/// A revoked partition moves once this is dropped and its messages are acknowledged or dropped. Dropping it before
/// its end pauses the partition, and [`PartitionStreams`] reports that and gives a new stream after `resume`.
#[must_use = "a stream does nothing until it is polled"]
pub struct PartitionStream {
    shared: Arc<SharedConsumer>,
    partition: TopicPartition,
    /// The call that returned it, which tells it from a later stream of the same partition.
    call: CallId,
}

impl PartitionStream {
    /// The partition that it reads.
    pub fn partition(&self) -> &TopicPartition {
        &self.partition
    }

    /// The next message, or `None` at the end. It is cancel-safe.
    pub async fn recv(&mut self) -> Result<Option<Message>> {
        std::future::poll_fn(|cx| self.poll_recv(cx)).await.transpose()
    }

    fn poll_recv(&self, cx: &mut Context<'_>) -> Poll<Option<Result<Message>>> {
        let budget = ready!(tokio::task::coop::poll_proceed(cx));
        let mut state = self.shared.lock();
        if !state.partition_stream_is_open(&self.partition, self.call) {
            return Poll::Ready(None);
        }
        let Some(taken) = state.take_message_from(&self.partition, cx.waker(), Instant::now()) else {
            return Poll::Pending;
        };
        budget.made_progress();
        Poll::Ready(Some(taken.map(|taken| Message::new(taken, &mut state, &self.shared))))
    }
}

impl Stream for PartitionStream {
    type Item = Result<Message>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.poll_recv(cx)
    }
}

impl Drop for PartitionStream {
    fn drop(&mut self) {
        self.shared.lock().on_partition_stream_dropped(&self.partition, self.call);
    }
}

impl fmt::Debug for PartitionStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PartitionStream").field(&self.partition).finish()
    }
}
