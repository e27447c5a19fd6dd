//! A message as a producer sees it: when it is sent, and again in the delivery hook.

use super::{Headers, OwnedHeaders, Timestamp};

/// The most that a record's lengths, offset and time can take.
const MAX_FRAMING_BYTES: usize = 36;

/// The size of a header's name or value with its length, which is a zigzag varint.
fn size_with_length(len: usize) -> usize {
    len + (2 * len).max(1).ilog2() as usize / 7 + 1
}

#[derive(Clone, Copy)]
pub(crate) struct Sent<'a> {
    pub(crate) topic: &'a str,
    /// -1 until it is known.
    pub(crate) partition: i32,
    /// -1001 until it is known.
    pub(crate) offset: i64,
    pub(crate) timestamp: Timestamp,
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) payload: Option<&'a [u8]>,
    pub(crate) headers: Option<&'a OwnedHeaders>,
}

impl Sent<'_> {
    /// The size of its key and its value.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.key.map_or(0, <[u8]>::len) + self.payload.map_or(0, <[u8]>::len)
    }

    /// The size that librdkafka compares with `message.max.bytes`.
    #[inline]
    pub(crate) fn framed_size(&self) -> usize {
        MAX_FRAMING_BYTES + self.size() + self.headers.map_or(0, headers_size)
    }
}

fn headers_size(headers: &OwnedHeaders) -> usize {
    headers.iter().map(|it| size_with_length(it.key.len()) + size_with_length(it.value.map_or(0, <[u8]>::len))).sum()
}
