//! Streams of typed messages.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use futures::{Stream, StreamExt};
use ottla::{ConsumerHandle, Message, Offsets, PartitionStream, RecordStream, TopicPartition};

use super::{Codecs, ReceivedMessage, message_decoder::MessageDecoder};
use crate::{Decode, Result};

/// A [`RecordStream`] of typed messages. Acknowledge each, a bad one too.
///
/// The outer error is the plain stream's, or the registry's. After the latter the message waits here, and the next
/// call goes on with it.
#[must_use = "a stream does nothing until it is polled"]
pub struct TypedStream<K: Decode, V: Decode> {
    plain: RecordStream,
    decoder: MessageDecoder<K, V, Message>,
}

/// A [`PartitionStream`] of typed messages. Its errors are as for [`TypedStream`].
#[must_use = "a stream does nothing until it is polled"]
pub struct TypedPartitionStream<K: Decode, V: Decode> {
    plain: PartitionStream,
    decoder: MessageDecoder<K, V, Message>,
}

impl<K: Decode, V: Decode> Codecs<K, V> {
    /// Decodes the messages of [`Consumer::into_stream`](ottla::Consumer::into_stream).
    pub fn stream(&self, plain: RecordStream) -> TypedStream<K, V> {
        TypedStream { plain, decoder: MessageDecoder::new(self) }
    }

    /// Decodes the messages of one of [`PartitionStreams`](ottla::PartitionStreams)' streams.
    pub fn partition_stream(&self, plain: PartitionStream) -> TypedPartitionStream<K, V> {
        TypedPartitionStream { plain, decoder: MessageDecoder::new(self) }
    }
}

impl<K: Decode, V: Decode> TypedStream<K, V> {
    /// The next message. It is cancel-safe.
    pub async fn recv(&mut self) -> Result<ReceivedMessage<K::Value, V::Value>> {
        loop {
            // The plain stream's `recv` repeats the error that its `Stream` side gives once before it ends.
            match self.next().await {
                Some(item) => return item,
                None => self.decoder.hold(self.plain.recv().await?),
            }
        }
    }

    /// See [`RecordStream::handle`].
    pub fn handle(&self) -> ConsumerHandle {
        self.plain.handle()
    }

    /// See [`RecordStream::acknowledged`].
    pub fn acknowledged(&self) -> Offsets {
        self.plain.acknowledged()
    }

    /// Waits until every message that was given has been acknowledged or dropped.
    pub async fn drain(&self) -> Result<()> {
        Ok(self.plain.drain_to(self.decoder.held()).await?)
    }

    /// See [`RecordStream::close`].
    pub async fn close(self) -> Result<()> {
        Ok(self.plain.close().await?)
    }

    /// See [`RecordStream::close_timeout`].
    pub async fn close_timeout(self, timeout: Duration) -> Result<()> {
        Ok(self.plain.close_timeout(timeout).await?)
    }
}

impl<K: Decode, V: Decode> TypedPartitionStream<K, V> {
    /// The next message, or `None` at the end. It is cancel-safe.
    pub async fn recv(&mut self) -> Result<Option<ReceivedMessage<K::Value, V::Value>>> {
        self.next().await.transpose()
    }

    /// The partition that it reads.
    pub fn partition(&self) -> &TopicPartition {
        self.plain.partition()
    }
}

macro_rules! typed_stream {
    ($($stream:ident),*) => {$(
        impl<K: Decode, V: Decode> Stream for $stream<K, V> {
            type Item = Result<ReceivedMessage<K::Value, V::Value>>;

            fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
                let Self { plain, decoder } = self.get_mut();
                decoder.poll_next(cx, |cx| plain.poll_next_unpin(cx))
            }
        }

        impl<K: Decode, V: Decode> fmt::Debug for $stream<K, V> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($stream)).field(self.decoder.codecs()).field(&self.plain).finish()
            }
        }
    )*};
}

typed_stream!(TypedStream, TypedPartitionStream);
