//! Decodes a stream's messages one at a time, and keeps each for as long as that takes.

use std::{
    ops::Deref,
    task::{Context, Poll, ready},
};

use futures::{FutureExt, future::BoxFuture};
use ottla::{Message, OwnedRecord, ShareMessage};

use super::{
    Codecs, ReceivedMessage,
    decoding::{Attempt, attach, check_codec_worked, must_prepare},
};
use crate::{Decode, Result};

type Attempting<K, V> = BoxFuture<'static, Attempt<<K as Decode>::Value, <V as Decode>::Value>>;
type Item<K, V, M> = Result<ReceivedMessage<<K as Decode>::Value, <V as Decode>::Value, M>>;

/// A message that its consumer can take back while it waits to be decoded.
pub(super) trait Revocable: Deref<Target = OwnedRecord> + Sized {
    fn unless_revoked(self) -> Option<Self>;
}

impl Revocable for Message {
    fn unless_revoked(self) -> Option<Self> {
        self.unless_superseded()
    }
}

impl Revocable for ShareMessage {
    fn unless_revoked(self) -> Option<Self> {
        (!self.is_lock_lost()).then_some(self)
    }
}

pub(super) struct MessageDecoder<K: Decode, V: Decode, M> {
    codecs: Codecs<K, V>,
    pending: Option<M>,
    /// In a mutex that is never locked, only so that the stream is `Sync`.
    attempt: std::sync::Mutex<Option<Attempting<K, V>>>,
}

impl<K: Decode, V: Decode, M: Revocable> MessageDecoder<K, V, M> {
    pub(super) fn new(codecs: &Codecs<K, V>) -> Self {
        Self { codecs: codecs.clone(), pending: None, attempt: None.into() }
    }

    pub(super) fn codecs(&self) -> &Codecs<K, V> {
        &self.codecs
    }

    /// Makes this the next message to decode. None may be held.
    pub(super) fn hold(&mut self, message: M) {
        self.pending = Some(message);
    }

    /// How many messages the plain consumer has given that the program has not seen.
    pub(super) fn held(&self) -> usize {
        self.pending.iter().count()
    }

    pub(super) fn poll_next(
        &mut self,
        cx: &mut Context<'_>,
        mut next: impl FnMut(&mut Context<'_>) -> Poll<Option<ottla::Result<M>>>,
    ) -> Poll<Option<Item<K, V, M>>> {
        let running = self.attempt.get_mut().unwrap_or_else(std::sync::PoisonError::into_inner);
        loop {
            self.pending = self.pending.take().and_then(M::unless_revoked);
            let (attempt, message) = if let Some(message) = &self.pending {
                let future = running.get_or_insert_with(|| {
                    let codecs = self.codecs.clone();
                    let record = OwnedRecord::clone(message);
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
