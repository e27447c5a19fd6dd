//! A typed record to send, and its encoding.

use std::{
    borrow::{Borrow, Cow},
    cell::Cell,
    time::Duration,
};

use ottla::{Payload, Record};
use tokio::time::Instant;

use super::{Codecs, MAX_PREPARATIONS};
use crate::{Context, Encode, Error, ErrorKind, Part, Result};

/// A record to send, which borrows its key and value. Each is null until it is set, so one with only a key is a
/// tombstone.
#[derive(Debug)]
#[must_use = "a record does nothing until a producer sends it"]
pub struct TypedRecord<'a, K: ?Sized, V: ?Sized> {
    topic: &'a str,
    key: Option<&'a K>,
    value: Option<&'a V>,
    rest: Record<'a>,
}

impl<'a, K: ?Sized, V: ?Sized> TypedRecord<'a, K, V> {
    /// Starts a record for `topic`.
    #[inline]
    pub fn to(topic: &'a str) -> Self {
        Self { topic, key: None, value: None, rest: Record::to(topic) }
    }

    /// Sets the key. The partition follows from its encoded bytes.
    #[inline]
    pub fn key(self, key: &'a (impl Borrow<K> + ?Sized)) -> Self {
        self.optional_key(Some(key))
    }

    /// Sets the key, or makes it null.
    #[inline]
    pub fn optional_key(mut self, key: Option<&'a (impl Borrow<K> + ?Sized)>) -> Self {
        self.key = key.map(Borrow::borrow);
        self
    }

    /// Sets the value.
    #[inline]
    pub fn value(self, value: &'a (impl Borrow<V> + ?Sized)) -> Self {
        self.optional_value(Some(value))
    }

    /// Sets the value, or makes the record a tombstone.
    #[inline]
    pub fn optional_value(mut self, value: Option<&'a (impl Borrow<V> + ?Sized)>) -> Self {
        self.value = value.map(Borrow::borrow);
        self
    }

    /// See [`Record::header`].
    #[inline]
    pub fn header(mut self, key: impl Into<Cow<'a, str>>, value: impl Into<Payload<'a>>) -> Self {
        self.rest = self.rest.header(key, value);
        self
    }

    /// See [`Record::partition`].
    #[inline]
    pub fn partition(mut self, partition: i32) -> Self {
        self.rest = self.rest.partition(partition);
        self
    }

    /// See [`Record::timestamp_ms`].
    #[inline]
    pub fn timestamp_ms(mut self, timestamp_ms: i64) -> Self {
        self.rest = self.rest.timestamp_ms(timestamp_ms);
        self
    }

    /// The plain record, given the buffer that this one was encoded into.
    #[inline]
    pub(super) fn with_bytes(self, buffer: &'a Buffer) -> Record<'a> {
        self.with_parts(buffer, |bytes| bytes)
    }

    #[inline]
    fn with_parts<'b, B: Into<Payload<'a>>>(self, buffer: &'b Buffer, keep: impl Fn(&'b [u8]) -> B) -> Record<'a> {
        let (key, value) = buffer.bytes.split_at(buffer.key_length);
        let (key, key_header) = key.split_at(key.len().saturating_sub(buffer.key_header_length));
        let (value, value_header) = value.split_at(value.len().saturating_sub(buffer.value_header_length));
        let mut record = self.rest.key(self.key.map(|_| keep(key))).value(self.value.map(|_| keep(value)));
        if !key_header.is_empty() {
            record = record.header(Part::Key.schema_id_header(), keep(key_header));
        }
        if !value_header.is_empty() {
            record = record.header(Part::Value.schema_id_header(), keep(value_header));
        }
        record
    }
}

impl<K: ?Sized, V: ?Sized> Clone for TypedRecord<'_, K, V> {
    fn clone(&self) -> Self {
        Self { rest: self.rest.clone(), ..*self }
    }
}

thread_local! {
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// How long an encoded record waits for its task's earlier ones. It is the default of `max.block.ms`.
const MAX_WAIT_FOR_TURN: Duration = Duration::from_secs(60);

/// So that one huge record does not pin its memory to a thread.
const MAX_SPARE_BYTES: usize = 256 * 1024;

/// A key's bytes and then a value's, each followed by its schema id header if it has one. The memory goes from one
/// record to the next on the same thread.
pub(super) struct Buffer {
    bytes: Vec<u8>,
    /// It includes the header.
    key_length: usize,
    key_header_length: usize,
    value_header_length: usize,
}

impl Buffer {
    #[inline]
    pub(super) fn take() -> Self {
        let bytes = SPARE.try_with(Cell::take).unwrap_or_default();
        Self { bytes, key_length: 0, key_header_length: 0, value_header_length: 0 }
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        if self.bytes.capacity() <= MAX_SPARE_BYTES {
            let _ = SPARE.try_with(|spare| spare.set(std::mem::take(&mut self.bytes)));
        }
    }
}

#[cold]
fn locate(error: Error, context: Context<'_>) -> Error {
    error.context(format_args!("cannot encode a {} for {}", context.part(), context.topic()))
}

impl<K: Encode, V: Encode> Codecs<K, V> {
    /// Turns a typed record into a plain one. A [`TypedProducer`](crate::TypedProducer) does so with no allocation.
    pub async fn encode<'a>(&self, record: TypedRecord<'a, K::Value, V::Value>) -> Result<Record<'a>> {
        let mut buffer = Buffer::take();
        self.encode_into(&record, &mut buffer).await?;
        Ok(record.with_parts(&buffer, <[u8]>::to_vec))
    }

    /// Fetches or registers what both codecs need to write to `topic`. Sending does that too, so this is for failing
    /// early, and for `try_enqueue`.
    pub async fn prepare(&self, topic: &str) -> Result<()> {
        self.prepare_parts(topic, true, true).await
    }

    async fn prepare_parts(&self, topic: &str, has_key: bool, has_value: bool) -> Result<()> {
        let key = Context::key(topic);
        let value = Context::value(topic);
        if has_key {
            self.0.key.prepare_to_encode(key).await.map_err(|error| locate(error, key))?;
        }
        if has_value {
            self.0.value.prepare_to_encode(value).await.map_err(|error| locate(error, value))?;
        }
        Ok(())
    }

    #[inline]
    pub(super) fn encode_now(&self, record: &TypedRecord<'_, K::Value, V::Value>, buffer: &mut Buffer) -> Result<()> {
        buffer.bytes.clear();
        if let Some(key) = record.key {
            let context = Context::key(record.topic);
            let encoded = self.0.key.encode_with_header(context, key, &mut buffer.bytes);
            buffer.key_header_length = encoded.map_err(|error| locate(error, context))?;
        }
        buffer.key_length = buffer.bytes.len();
        if let Some(value) = record.value {
            let context = Context::value(record.topic);
            let encoded = self.0.value.encode_with_header(context, value, &mut buffer.bytes);
            buffer.value_header_length = encoded.map_err(|error| locate(error, context))?;
        }
        Ok(())
    }

    /// Calls of one task for one topic return in the order in which they began.
    #[inline]
    pub(super) async fn encode_into(
        &self,
        record: &TypedRecord<'_, K::Value, V::Value>,
        buffer: &mut Buffer,
    ) -> Result<()> {
        let take_turn = || self.0.turns.take(record.topic);
        let mut turn = self.0.turns.has_waiting_call().then(take_turn);
        for preparations in 0.. {
            match self.encode_now(record, buffer) {
                Ok(()) => break,
                Err(error) if error.kind() == ErrorKind::NotReady && preparations < MAX_PREPARATIONS => {}
                Err(error) => return Err(error),
            }
            turn.get_or_insert_with(take_turn);
            self.prepare_parts(record.topic, record.key.is_some(), record.value.is_some()).await?;
        }
        if let Some(turn) = turn.filter(|turn| !turn.has_come()) {
            turn.wait(Instant::now() + MAX_WAIT_FOR_TURN).await;
        }
        Ok(())
    }
}
