//! Reading the message formats v0 and v1, by converting them to a v2 batch.
//!
//! Kafka wrote them before 0.11, and up to 3.9 for a topic with an old `message.format.version`. A message is:
//!
//! ```text
//! offset i64, length i32, CRC-32 u32, magic i8, attributes i8, timestamp i64 (v1 only), key, value
//! ```
//!
//! The value of a compressed message, a wrapper, holds more messages. Its offset is that of the last one. Their own
//! offsets are absolute in v0, and relative in v1.

use bytes::Buf;

use super::{
    Attributes, BatchBuilder, BatchError, BatchHeader, NewRecord,
    header::{MAGIC_AT, PREFIX_BYTES},
};
use crate::compression::{Compression, Decompressor};

/// The length of a v0 message with a null key and value.
const SHORTEST_LENGTH: i32 = 14;
/// Plain messages are gathered into batches of about this size, so that each does not cost a batch of its own.
const GATHERED_BYTES: usize = 64 << 10;

/// Whether `bytes` start with a message in format v0 or v1.
pub fn is_legacy(bytes: &[u8]) -> bool {
    matches!(bytes.get(MAGIC_AT), Some(0 | 1))
}

/// Messages of an old format as one batch.
#[derive(Debug)]
pub struct Converted {
    /// An uncompressed v2 batch, with no leader epoch. Records from v0 have the timestamp -1.
    pub batch: Vec<u8>,
    /// How many bytes of the input it stands for.
    pub read_bytes: usize,
}

/// Converts the wrapper that `bytes` start with, or as many of the plain messages there as can share a batch.
///
/// It fails only for the first message. A later one that is cut short or corrupt is left for the next call.
pub fn convert_legacy(
    bytes: &[u8],
    check_crcs: bool,
    decompressor: &mut Decompressor,
) -> Result<Converted, BatchError> {
    let first = Message::parse(bytes, check_crcs)?;
    if first.codec != Compression::None {
        return Ok(Converted { batch: unwrap(&first, check_crcs, decompressor)?, read_bytes: first.size });
    }
    let mut batch = NewBatch::new(first.offset, &first);
    batch.push(first.offset, &first)?;
    let mut read_bytes = first.size;
    while read_bytes < GATHERED_BYTES
        && let Ok(next) = Message::parse(&bytes[read_bytes..], check_crcs)
        && next.codec == Compression::None
        && next.log_append_time() == first.log_append_time()
        && batch.push(next.offset, &next).is_ok()
    {
        read_bytes += next.size;
    }
    Ok(Converted { batch: batch.finish(), read_bytes })
}

fn unwrap(wrapper: &Message<'_>, check_crcs: bool, decompressor: &mut Decompressor) -> Result<Vec<u8>, BatchError> {
    let compressed = wrapper.value.ok_or(BatchError::Record("a compressed message has no value"))?;
    let mut rest = match (wrapper.codec, wrapper.magic) {
        (Compression::Lz4, 0) => decompressor.decompress_lz4_of_format_v0(compressed)?,
        (codec, _) => decompressor.decompress(codec, compressed)?,
    };
    let mut messages = Vec::new();
    while !rest.is_empty() {
        let message = Message::parse(rest, check_crcs).map_err(|error| match error {
            // The wrapper is whole, so fetching it again would not bring the rest.
            BatchError::Truncated => BatchError::Record("a compressed message ends inside a record"),
            error => error,
        })?;
        if message.codec != Compression::None {
            return Err(BatchError::Record("a compressed message holds another"));
        }
        rest = &rest[message.size..];
        messages.push(message);
    }
    let (Some(first), Some(last)) = (messages.first(), messages.last()) else {
        return Err(BatchError::Record("a compressed message holds no records"));
    };
    let misplaced = || BatchError::Record("a compressed message's offset is before that of its last record");
    let shift = match wrapper.magic {
        0 => 0,
        // Old librdkafka leaves the wrapper's offset at 0, and Java then takes the inner offsets as they are.
        _ if wrapper.offset == 0 => 0,
        _ => Some(wrapper.offset - last.offset).filter(|shift| *shift >= 0).ok_or_else(misplaced)?,
    };
    let mut batch = NewBatch::new(first.offset.saturating_add(shift), wrapper);
    for message in &messages {
        batch.push(message.offset.saturating_add(shift), message)?;
    }
    Ok(batch.finish())
}

#[derive(Debug)]
struct Message<'a> {
    /// Never negative.
    offset: i64,
    /// With the offset and the length.
    size: usize,
    magic: i8,
    codec: Compression,
    has_log_append_time: bool,
    timestamp_ms: i64,
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
}

impl<'a> Message<'a> {
    fn parse(bytes: &'a [u8], check_crc: bool) -> Result<Self, BatchError> {
        let (mut prefix, rest) = bytes.split_at_checked(PREFIX_BYTES).ok_or(BatchError::Truncated)?;
        let offset = prefix.get_i64();
        let length = prefix.get_i32();
        if length < SHORTEST_LENGTH {
            return Err(BatchError::Length(length));
        }
        let mut body = rest.get(..length as usize).ok_or(BatchError::Truncated)?;
        let stored = body.get_u32();
        let checked = body;
        let magic = body.get_i8();
        if !matches!(magic, 0 | 1) {
            return Err(BatchError::Magic(magic));
        }
        if check_crc {
            let computed = crc_fast::crc32_iso_hdlc(checked);
            if stored != computed {
                return Err(BatchError::Crc { stored, computed });
            }
        }
        let attributes = Attributes(body.get_u8().into());
        let codec = match attributes.compression()? {
            // Zstandard came after these formats.
            Compression::Zstd => return Err(BatchError::Codec(Compression::Zstd as u8)),
            codec => codec,
        };
        let timestamp_ms = if magic == 0 { -1 } else { body.get_i64() };
        let key = take_nullable(&mut body)?;
        let value = take_nullable(&mut body)?;
        if !body.is_empty() {
            return Err(BatchError::Record("a message is longer than its key and value"));
        }
        if offset < 0 {
            return Err(BatchError::Record("a message has a negative offset"));
        }
        let has_log_append_time = magic == 1 && attributes.is_log_append_time();
        let size = PREFIX_BYTES + length as usize;
        Ok(Self { offset, size, magic, codec, has_log_append_time, timestamp_ms, key, value })
    }

    fn log_append_time(&self) -> Option<i64> {
        self.has_log_append_time.then_some(self.timestamp_ms)
    }
}

fn take_nullable<'a>(body: &mut &'a [u8]) -> Result<Option<&'a [u8]>, BatchError> {
    let too_short = || BatchError::Record("a message is shorter than its key and value");
    let length = body.try_get_i32().map_err(|_| too_short())?;
    let Ok(length) = usize::try_from(length) else { return Ok(None) };
    body.split_off(..length).map(Some).ok_or_else(too_short)
}

/// The v2 batch that messages are copied into.
struct NewBatch {
    builder: BatchBuilder,
    base_offset: i64,
    last_offset: Option<i64>,
    /// The broker's timestamp, which stands for those of all the records.
    log_append_time: Option<i64>,
}

impl NewBatch {
    /// `outer` is the wrapper or the first plain message, which decides the type of the timestamps.
    fn new(base_offset: i64, outer: &Message<'_>) -> Self {
        let log_append_time = outer.log_append_time();
        Self { builder: BatchBuilder::default(), base_offset, last_offset: None, log_append_time }
    }

    /// A message that is refused leaves the batch as it was.
    fn push(&mut self, offset: i64, message: &Message<'_>) -> Result<(), BatchError> {
        let is_in_order = self.last_offset.is_none_or(|last| last < offset);
        let delta = i32::try_from(offset - self.base_offset).ok().filter(|_| is_in_order);
        let delta = delta.ok_or(BatchError::Record("its records' offsets are out of order or too far apart"))?;
        self.builder.push_at(delta, &NewRecord::new(message.timestamp_ms, message.key, message.value, ()));
        self.last_offset = Some(offset);
        Ok(())
    }

    fn finish(mut self) -> Vec<u8> {
        let mut header = BatchHeader { base_offset: self.base_offset, ..self.builder.header() };
        if let Some(timestamp_ms) = self.log_append_time {
            header.attributes = header.attributes.with(Attributes::LOG_APPEND_TIME, true);
            header.max_timestamp = timestamp_ms;
        }
        // A reader counts a batch by its length, so spare capacity would be memory outside its budget.
        self.builder.shrink_to_fit();
        self.builder.finish(header)
    }
}
