//! A producer's copies of messages, which it keeps for the delivery hook.
//!
//! An allocation for each message costs more than all the rest of sending it. So keys and values lie end to end in a buffer
//! that many messages share, and each message's [`Label`] says how much of that is its own.

use std::{collections::VecDeque, sync::Arc};

use ottla::Stored;

use crate::{
    message::{OwnedHeaders, Sent, Timestamp},
    statistics::NO_OFFSET,
    types::RDKafkaErrorCode,
};

/// All of a message but its topic and its bytes, with the value that travels with it.
pub(super) struct Label<D> {
    partition: i32,
    /// `message.max.bytes` keeps the lengths within 32 bits.
    key_len: Option<u32>,
    payload_len: Option<u32>,
    timestamp_ms: i64,
    headers: Option<OwnedHeaders>,
    opaque: D,
}

/// A key and a value.
pub(super) type Contents<'a> = [Option<&'a [u8]>; 2];

impl<D> Label<D> {
    pub(super) fn new(
        partition: i32,
        contents: Contents<'_>,
        timestamp_ms: i64,
        headers: Option<OwnedHeaders>,
        opaque: D,
    ) -> Self {
        let [key_len, payload_len] = contents.map(|bytes| bytes.map(|bytes| bytes.len() as u32));
        Self { partition, key_len, payload_len, timestamp_ms, headers, opaque }
    }

    pub(super) fn placed_in(self, partition: i32) -> Self {
        Self { partition, ..self }
    }

    pub(super) fn size(&self) -> usize {
        self.key_len.unwrap_or(0) as usize + self.payload_len.unwrap_or(0) as usize
    }

    /// `bytes` begin with this message's.
    fn contents<'a>(&self, bytes: &'a [u8]) -> Contents<'a> {
        let (key, payload) = bytes[..self.size()].split_at(self.key_len.unwrap_or(0) as usize);
        [self.key_len.map(|_| key), self.payload_len.map(|_| payload)]
    }

    /// `headers` are its own, borrowed apart so that its opaque value can be moved out meanwhile.
    fn message<'a>(&self, topic: &'a str, bytes: &'a [u8], headers: Option<&'a OwnedHeaders>) -> Sent<'a> {
        let [key, payload] = self.contents(bytes);
        let timestamp = Timestamp::CreateTime(self.timestamp_ms);
        Sent { topic, partition: self.partition, offset: NO_OFFSET, timestamp, key, payload, headers }
    }
}

/// One message with a buffer of its own, while it waits for the program's partitioner.
pub(super) struct Parcel<D> {
    topic: Arc<str>,
    bytes: Vec<u8>,
    label: Label<D>,
}

impl<D> Parcel<D> {
    pub(super) fn new(topic: Arc<str>, contents: Contents<'_>, label: Label<D>) -> Self {
        Self { topic, bytes: contents.map(Option::unwrap_or_default).concat(), label }
    }

    pub(super) fn message(&self) -> Sent<'_> {
        self.label.message(&self.topic, &self.bytes, self.label.headers.as_ref())
    }

    pub(super) fn placed_in(self, partition: i32) -> Self {
        Self { label: self.label.placed_in(partition), ..self }
    }

    /// Gives its topic, its contents and its label to `keep`.
    pub(super) fn unpack(self, keep: impl FnOnce(&str, Contents<'_>, Label<D>)) {
        keep(&self.topic, self.label.contents(&self.bytes), self.label);
    }
}

pub(super) type Outcome = Result<Stored, RDKafkaErrorCode>;

/// Messages that are ready for the delivery hook.
pub(super) struct Reports<D> {
    bytes: Vec<u8>,
    /// Each with the number of consecutive messages that it has.
    topics: Vec<(Arc<str>, usize)>,
    messages: Vec<(Label<D>, Outcome)>,
}

impl<D> Default for Reports<D> {
    fn default() -> Self {
        Self { bytes: Vec::new(), topics: Vec::new(), messages: Vec::new() }
    }
}

impl<D> Reports<D> {
    pub(super) fn len(&self) -> usize {
        self.messages.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    /// The size of their keys and values.
    pub(super) fn size(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn push(&mut self, parcel: Parcel<D>, error: RDKafkaErrorCode) {
        self.bytes.extend_from_slice(&parcel.bytes);
        self.topics.push((parcel.topic, 1));
        self.messages.push((parcel.label, Err(error)));
    }

    /// Adds messages of one topic, and takes their keys and values off the front of `bytes`.
    pub(super) fn extend(
        &mut self,
        topic: &Arc<str>,
        messages: impl Iterator<Item = (Label<D>, Outcome)>,
        bytes: &mut VecDeque<u8>,
    ) {
        let count_before = self.len();
        let mut size = 0;
        self.messages.extend(messages.inspect(|(label, _)| size += label.size()));
        if self.len() > count_before {
            self.topics.push((topic.clone(), self.len() - count_before));
            let (front, back) = bytes.as_slices();
            let from_front = size.min(front.len());
            self.bytes.extend_from_slice(&front[..from_front]);
            self.bytes.extend_from_slice(&back[..size - from_front]);
            bytes.drain(..size);
        }
    }

    /// Each message's topic and partition, with its size if it was delivered.
    pub(super) fn outcomes(&self) -> impl Iterator<Item = (&Arc<str>, i32, Option<usize>)> {
        let topics = self.topics.iter().flat_map(|(topic, count)| std::iter::repeat_n(topic, *count));
        topics.zip(&self.messages).map(|(topic, (label, outcome))| match outcome {
            Ok(stored) => (topic, stored.partition(), Some(label.size())),
            Err(_) => (topic, label.partition, None),
        })
    }

    /// Gives each message to `hook`, with its error if it failed.
    pub(super) fn deliver(self, mut hook: impl FnMut(Sent<'_>, Option<RDKafkaErrorCode>, D)) {
        let mut bytes = &self.bytes[..];
        let mut messages = self.messages.into_iter();
        for (topic, count) in &self.topics {
            for (label, outcome) in messages.by_ref().take(*count) {
                let message = label.message(topic, bytes, label.headers.as_ref());
                bytes = &bytes[label.size()..];
                match outcome {
                    Ok(stored) => hook(as_stored(message, &stored), None, label.opaque),
                    Err(code) => hook(message, Some(code), label.opaque),
                }
            }
        }
    }
}

#[inline]
fn as_stored<'a>(message: Sent<'a>, stored: &Stored) -> Sent<'a> {
    let has_own_time = message.timestamp == Timestamp::CreateTime(stored.timestamp_ms());
    Sent {
        partition: stored.partition(),
        offset: if stored.offset() < 0 { NO_OFFSET } else { stored.offset() },
        timestamp: if has_own_time { message.timestamp } else { Timestamp::LogAppendTime(stored.timestamp_ms()) },
        ..message
    }
}
