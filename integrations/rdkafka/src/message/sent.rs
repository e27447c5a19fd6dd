//! A producer's copy of a message, for its delivery hook.

use std::sync::Arc;

use ottla::Stored;

use super::{Headers, OwnedHeaders, Timestamp};

/// The most that a record's lengths, offset and time can take.
const MAX_FRAMING_BYTES: usize = 36;

/// The size of a header's name or value with its length, which is a zigzag varint.
fn size_with_length(len: usize) -> usize {
    len + (2 * len).max(1).ilog2() as usize / 7 + 1
}

pub(crate) struct Sent {
    topic: Arc<str>,
    /// -1 until it is known.
    partition: i32,
    offset: i64,
    timestamp: Timestamp,
    headers: Option<OwnedHeaders>,
    /// The key and then the value, in one allocation.
    bytes: Box<[u8]>,
    key_len: Option<usize>,
    has_payload: bool,
}

impl Sent {
    pub(crate) fn new(
        topic: Arc<str>,
        partition: Option<i32>,
        key: Option<&[u8]>,
        payload: Option<&[u8]>,
        timestamp_ms: i64,
        headers: Option<OwnedHeaders>,
    ) -> Self {
        Self {
            topic,
            partition: partition.unwrap_or(-1),
            offset: -1001,
            timestamp: Timestamp::CreateTime(timestamp_ms),
            headers,
            bytes: [key.unwrap_or_default(), payload.unwrap_or_default()].concat().into(),
            key_len: key.map(<[u8]>::len),
            has_payload: payload.is_some(),
        }
    }

    pub(crate) fn topic(&self) -> &Arc<str> {
        &self.topic
    }

    pub(crate) fn partition(&self) -> i32 {
        self.partition
    }

    pub(crate) fn offset(&self) -> i64 {
        self.offset
    }

    pub(crate) fn timestamp(&self) -> Timestamp {
        self.timestamp
    }

    pub(crate) fn headers(&self) -> Option<&OwnedHeaders> {
        self.headers.as_ref()
    }

    pub(crate) fn into_headers(self) -> Option<OwnedHeaders> {
        self.headers
    }

    pub(crate) fn key(&self) -> Option<&[u8]> {
        Some(&self.bytes[..self.key_len?])
    }

    pub(crate) fn payload(&self) -> Option<&[u8]> {
        self.has_payload.then(|| &self.bytes[self.key_len.unwrap_or(0)..])
    }

    pub(crate) fn size(&self) -> usize {
        self.bytes.len()
    }

    /// The size that librdkafka compares with `message.max.bytes`.
    pub(crate) fn framed_size(&self) -> usize {
        let headers = self.headers.iter().flat_map(Headers::iter);
        let headers =
            headers.map(|it| size_with_length(it.key.len()) + size_with_length(it.value.map_or(0, <[u8]>::len)));
        MAX_FRAMING_BYTES + self.size() + headers.sum::<usize>()
    }

    pub(crate) fn place_in(&mut self, partition: i32) {
        self.partition = partition;
    }

    pub(crate) fn on_stored(&mut self, stored: &Stored) {
        self.partition = stored.partition();
        if stored.offset() >= 0 {
            self.offset = stored.offset();
        }
        if self.timestamp != Timestamp::CreateTime(stored.timestamp_ms()) {
            self.timestamp = Timestamp::LogAppendTime(stored.timestamp_ms());
        }
    }
}
