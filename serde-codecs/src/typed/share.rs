//! A share consumer of typed messages.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use futures::{Stream, StreamExt};
use ottla::{Acknowledgement, ShareConsumer, ShareMessage};

use super::{BadRecord, Codecs, Decoded, ReceivedMessage, message_decoder::MessageDecoder};
use crate::{Decode, Result};

/// A [`ShareConsumer`] of typed messages. Accept, release or reject each, a bad one too.
///
/// The outer error is the plain consumer's, or the registry's. After the latter the message waits here with its lock
/// renewed, and the next call goes on with it.
#[must_use = "a share consumer acquires nothing until it is asked for a message"]
pub struct TypedShareConsumer<K: Decode, V: Decode> {
    plain: ShareConsumer,
    decoder: MessageDecoder<K, V, ShareMessage>,
}

impl<K: Decode, V: Decode> Codecs<K, V> {
    /// Decodes the messages of a share consumer.
    pub fn share_consumer(&self, plain: ShareConsumer) -> TypedShareConsumer<K, V> {
        TypedShareConsumer { plain, decoder: MessageDecoder::new(self) }
    }
}

impl<K: Decode, V: Decode> TypedShareConsumer<K, V> {
    /// The next message. It is cancel-safe.
    pub async fn recv(&mut self) -> Result<ReceivedMessage<K::Value, V::Value, ShareMessage>> {
        loop {
            // The plain consumer's `recv` repeats the error that its `Stream` side gives once before it ends.
            match self.next().await {
                Some(item) => return item,
                None => self.decoder.hold(self.plain.recv().await?),
            }
        }
    }

    /// The plain consumer, for its assignment, subscription and statistics.
    pub fn plain(&self) -> &ShareConsumer {
        &self.plain
    }

    /// Waits until every message that was given has been accepted, released, rejected or dropped.
    pub async fn drain(&self) -> Result<()> {
        Ok(self.plain.drain_to(self.decoder.held()).await?)
    }

    /// See [`ShareConsumer::close`].
    pub async fn close(self) -> Result<()> {
        Ok(self.plain.close().await?)
    }

    /// See [`ShareConsumer::close_timeout`].
    pub async fn close_timeout(self, timeout: Duration) -> Result<()> {
        Ok(self.plain.close_timeout(timeout).await?)
    }
}

impl<K: Decode, V: Decode> Stream for TypedShareConsumer<K, V> {
    type Item = Result<ReceivedMessage<K::Value, V::Value, ShareMessage>>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { plain, decoder } = self.get_mut();
        decoder.poll_next(cx, |cx| plain.poll_next_unpin(cx))
    }
}

impl<K: Decode, V: Decode> fmt::Debug for TypedShareConsumer<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TypedShareConsumer").field(self.decoder.codecs()).field(&self.plain).finish()
    }
}

macro_rules! settles_its_message {
    ($(impl<$($parameter:ident),*> for $wrapper:ty;)*) => {$(
        impl<$($parameter),*> $wrapper {
            /// See [`ShareMessage::ack`].
            pub fn ack(self) -> Acknowledgement {
                self.raw.ack()
            }

            /// See [`ShareMessage::release`].
            pub fn release(self) -> Acknowledgement {
                self.raw.release()
            }

            /// See [`ShareMessage::reject`].
            pub fn reject(self) -> Acknowledgement {
                self.raw.reject()
            }
        }
    )*};
}

settles_its_message! {
    impl<K, V> for Decoded<K, V, ShareMessage>;
    impl<> for BadRecord<ShareMessage>;
}
