//! Sending typed records through a producer, a transaction or a processor's step.

use std::{fmt, ops::Deref};

use ottla::{Delivery, HandlerError, Producer, Step, Stored, Transaction};

use super::{Codecs, TypedRecord, record::Buffer};
use crate::{Encode, Error, Result};

/// Sends typed records through `P`: a [`Producer`], a `&`[`Transaction`] or a `&`[`Step`].
///
/// It dereferences to that, for `flush`, `close` and the rest. Several of different types can share one.
pub struct TypedProducer<K, V, P = Producer> {
    codecs: Codecs<K, V>,
    plain: P,
}

impl<K: Encode, V: Encode> Codecs<K, V> {
    /// Sends through `plain`, which is a [`Producer`], a `&`[`Transaction`] or a `&`[`Step`].
    pub fn producer<P>(&self, plain: P) -> TypedProducer<K, V, P> {
        TypedProducer { codecs: self.clone(), plain }
    }
}

impl<K: Encode, V: Encode> TypedProducer<K, V> {
    /// Sends a record and waits until it is stored. See [`Producer::send`].
    pub async fn send(&self, record: TypedRecord<'_, K::Value, V::Value>) -> Result<Stored> {
        let mut buffer = Buffer::take();
        self.codecs.encode_into(&record, &mut buffer).await?;
        Ok(self.plain.send(record.with_bytes(&buffer)).await?)
    }

    /// Encodes and buffers a record. If it is cancelled or fails, the record is not sent. See [`Producer::enqueue`].
    #[inline]
    pub async fn enqueue(&self, record: TypedRecord<'_, K::Value, V::Value>) -> Result<Delivery> {
        let mut buffer = Buffer::take();
        self.codecs.encode_into(&record, &mut buffer).await?;
        Ok(self.plain.enqueue(record.with_bytes(&buffer)).await?)
    }

    /// Like [`enqueue`](Self::enqueue), but it never waits. If a codec must ask the registry, it fails with
    /// [`NotReady`](crate::ErrorKind::NotReady) until [`Codecs::prepare`] has run. See [`Producer::try_enqueue`].
    pub fn try_enqueue(&self, record: TypedRecord<'_, K::Value, V::Value>) -> Result<Delivery> {
        let mut buffer = Buffer::take();
        self.codecs.encode_now(&record, &mut buffer)?;
        Ok(self.plain.try_enqueue(record.with_bytes(&buffer))?)
    }
}

fn verdict(error: &Error) -> HandlerError {
    if error.is_retriable() { HandlerError::transient(error.clone()) } else { HandlerError::fatal(error.clone()) }
}

impl<K: Encode, V: Encode> TypedProducer<K, V, &Transaction<'_>> {
    /// Sends a record and waits until it is stored. See [`Transaction::send`].
    pub async fn send(&self, record: TypedRecord<'_, K::Value, V::Value>) -> Result<Stored> {
        let buffer = self.encode_or_fail(&record).await?;
        Ok(self.plain.send(record.with_bytes(&buffer)).await?)
    }

    /// Encodes and buffers a record. A failure of either makes the transaction abort. See [`Transaction::enqueue`].
    pub async fn enqueue(&self, record: TypedRecord<'_, K::Value, V::Value>) -> Result<Delivery> {
        let buffer = self.encode_or_fail(&record).await?;
        Ok(self.plain.enqueue(record.with_bytes(&buffer)).await?)
    }

    async fn encode_or_fail(&self, record: &TypedRecord<'_, K::Value, V::Value>) -> Result<Buffer> {
        let mut buffer = Buffer::take();
        self.codecs.encode_into(record, &mut buffer).await.inspect_err(|error| self.plain.fail(verdict(error)))?;
        Ok(buffer)
    }
}

impl<K: Encode, V: Encode> TypedProducer<K, V, &Step<'_>> {
    /// Encodes and buffers a record of the output. As [`Step::enqueue`] does, it fails only if trying again would not
    /// help. After an outage of the registry, or if this is cancelled, the step's commit says that it is aborted.
    pub async fn enqueue(&self, record: TypedRecord<'_, K::Value, V::Value>) -> Result<()> {
        let mut buffer = Buffer::take();
        let mut unfinished = Unfinished(Some(self.plain));
        let encoded = self.codecs.encode_into(&record, &mut buffer).await;
        unfinished.0 = None;
        match encoded.inspect_err(|error| self.plain.fail(verdict(error))) {
            Ok(()) => Ok(self.plain.enqueue(record.with_bytes(&buffer)).await?),
            Err(error) if error.is_retriable() => Ok(()),
            Err(error) => Err(error),
        }
    }
}

/// Keeps a step from committing its input when part of its output was never encoded.
struct Unfinished<'a, 'b>(Option<&'a Step<'b>>);

impl Drop for Unfinished<'_, '_> {
    fn drop(&mut self) {
        if let Some(step) = self.0 {
            step.fail(HandlerError::transient("the encoding of a record was cancelled"));
        }
    }
}

impl<K, V, P> Deref for TypedProducer<K, V, P> {
    type Target = P;

    fn deref(&self) -> &P {
        &self.plain
    }
}

impl<K, V, P: Clone> Clone for TypedProducer<K, V, P> {
    fn clone(&self) -> Self {
        Self { codecs: self.codecs.clone(), plain: self.plain.clone() }
    }
}

impl<K, V, P: fmt::Debug> fmt::Debug for TypedProducer<K, V, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TypedProducer").field(&self.codecs).field(&self.plain).finish()
    }
}
