//! Streams of typed messages.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::{FutureExt, Stream, StreamExt, future::BoxFuture};
use ottla::{ConsumerHandle, Message, Offsets, PartitionStream, RecordStream, TopicPartition};

use super::{
    Codecs, ReceivedMessage,
    decoding::{Attempt, attach, check_codec_worked, must_prepare},
};
use crate::{Decode, Result};

type Attempting<K, V> = BoxFuture<'static, Attempt<<K as Decode>::Value, <V as Decode>::Value>>;
type Item<K, V> = Result<ReceivedMessage<<K as Decode>::Value, <V as Decode>::Value>>;

/// Decodes one message at a time, and keeps it for as long as that takes.
struct Decoder<K: Decode, V: Decode> {
    codecs: Codecs<K, V>,
    pending: Option<Message>,
    /// In a mutex that is never locked, only so that the stream is `Sync`.
    attempt: std::sync::Mutex<Option<Attempting<K, V>>>,
}

impl<K: Decode, V: Decode> Decoder<K, V> {
    fn new(codecs: &Codecs<K, V>) -> Self {
        Self { codecs: codecs.clone(), pending: None, attempt: None.into() }
    }

    fn poll_next(
        &mut self,
        cx: &mut Context<'_>,
        mut next: impl FnMut(&mut Context<'_>) -> Poll<Option<ottla::Result<Message>>>,
    ) -> Poll<Option<Item<K, V>>> {
        let running = self.attempt.get_mut().unwrap_or_else(std::sync::PoisonError::into_inner);
        loop {
            self.pending = self.pending.take().and_then(Message::unless_superseded);
            let (attempt, message) = if let Some(message) = &self.pending {
                let future = running.get_or_insert_with(|| {
                    let codecs = self.codecs.clone();
                    let record = message.record().clone();
                    async move { codecs.attempt(&record.view()).await }.boxed()
                });
                let attempt = ready!(future.poll_unpin(cx));
                *running = None;
                let Some(message) = self.pending.take() else { continue };
                (attempt, message)
            } else {
                *running = None;
                let Some(message) = ready!(next(cx)).transpose()? else { return Poll::Ready(None) };
                let attempt = self.codecs.attempt_now(&message.view());
                if must_prepare(&attempt) {
                    self.pending = Some(message);
                    continue;
                }
                (attempt, message)
            };
            if let Err(error) = check_codec_worked(&attempt) {
                self.pending = Some(message);
                return Poll::Ready(Some(Err(error)));
            }
            return Poll::Ready(Some(Ok(attach(attempt, message))));
        }
    }
}

/// A [`RecordStream`] of typed messages. Acknowledge each, a bad one too.
///
/// The outer error is the plain stream's, or the registry's. After the latter the message waits here, and the next
/// call goes on with it.
#[must_use = "a stream does nothing until it is polled"]
pub struct TypedStream<K: Decode, V: Decode> {
    plain: RecordStream,
    decoder: Decoder<K, V>,
}

/// A [`PartitionStream`] of typed messages. Its errors are as for [`TypedStream`].
#[must_use = "a stream does nothing until it is polled"]
pub struct TypedPartitionStream<K: Decode, V: Decode> {
    plain: PartitionStream,
    decoder: Decoder<K, V>,
}

impl<K: Decode, V: Decode> Codecs<K, V> {
    /// Decodes the messages of [`Consumer::into_stream`](ottla::Consumer::into_stream).
    pub fn stream(&self, plain: RecordStream) -> TypedStream<K, V> {
        TypedStream { plain, decoder: Decoder::new(self) }
    }

    /// Decodes the messages of one of [`PartitionStreams`](ottla::PartitionStreams)' streams.
    pub fn partition_stream(&self, plain: PartitionStream) -> TypedPartitionStream<K, V> {
        TypedPartitionStream { plain, decoder: Decoder::new(self) }
    }
}

impl<K: Decode, V: Decode> TypedStream<K, V> {
    /// The next message. It is cancel-safe.
    pub async fn recv(&mut self) -> Result<ReceivedMessage<K::Value, V::Value>> {
        loop {
            // The plain stream's `recv` repeats the error that its `Stream` side gives once before it ends.
            match self.next().await {
                Some(item) => return item,
                None => self.decoder.pending = Some(self.plain.recv().await?),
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
        Ok(self.plain.drain_to(self.decoder.pending.iter().count()).await?)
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
                f.debug_tuple(stringify!($stream)).field(&self.decoder.codecs).field(&self.plain).finish()
            }
        }
    )*};
}

typed_stream!(TypedStream, TypedPartitionStream);
