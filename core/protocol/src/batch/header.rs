//! The fixed part of a batch.

use bytes::{Buf, BufMut};

use super::BatchError;
use crate::compression::Compression;

/// The size of a batch with no records.
pub const HEADER_BYTES: usize = 61;
/// The base offset and the length, which the length does not count.
pub(super) const PREFIX_BYTES: usize = 12;
pub(super) const MAGIC_AT: usize = 16;
const CRC_AT: usize = 17;
const CHECKED_FROM: usize = 21;
const MAGIC: i8 = 2;

/// A batch's codec and flags.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Attributes(pub i16);

impl Attributes {
    const CODEC: i16 = 0x07;
    /// Every record's timestamp is the batch's largest, which the broker set.
    pub const LOG_APPEND_TIME: i16 = 0x08;
    /// The batch is part of a transaction.
    pub const TRANSACTIONAL: i16 = 0x10;
    /// The batch holds a marker instead of data.
    pub const CONTROL: i16 = 0x20;
    /// The base timestamp is when compaction may drop the batch's tombstones or marker.
    pub const DELETE_HORIZON: i16 = 0x40;

    /// Returns these attributes with `flag` set or cleared.
    pub const fn with(self, flag: i16, set: bool) -> Self {
        Self(if set { self.0 | flag } else { self.0 & !flag })
    }

    /// Returns these attributes with another codec.
    pub const fn with_compression(self, codec: Compression) -> Self {
        Self(self.0 & !Self::CODEC | codec as i16)
    }

    /// The payload's codec.
    pub fn compression(self) -> Result<Compression, BatchError> {
        let id = (self.0 & Self::CODEC) as u8;
        Compression::from_id(id).ok_or(BatchError::Codec(id))
    }

    /// See [`LOG_APPEND_TIME`](Self::LOG_APPEND_TIME).
    pub const fn is_log_append_time(self) -> bool {
        self.0 & Self::LOG_APPEND_TIME != 0
    }

    /// See [`TRANSACTIONAL`](Self::TRANSACTIONAL).
    pub const fn is_transactional(self) -> bool {
        self.0 & Self::TRANSACTIONAL != 0
    }

    /// See [`CONTROL`](Self::CONTROL).
    pub const fn is_control(self) -> bool {
        self.0 & Self::CONTROL != 0
    }

    /// See [`DELETE_HORIZON`](Self::DELETE_HORIZON).
    pub const fn has_delete_horizon(self) -> bool {
        self.0 & Self::DELETE_HORIZON != 0
    }
}

/// The header of a batch. The default is an empty batch from no producer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BatchHeader {
    /// The offset that records' deltas count from.
    pub base_offset: i64,
    /// The bytes that follow this field. See [`size`](Self::size).
    pub length: i32,
    /// The epoch of the leader that appended the batch.
    pub leader_epoch: i32,
    /// CRC-32C from the attributes to the end.
    pub crc: u32,
    /// Codec and flags.
    pub attributes: Attributes,
    /// The delta of the last record ever in the batch. Compaction keeps it.
    pub last_offset_delta: i32,
    /// The timestamp that records' deltas count from, in milliseconds.
    pub base_timestamp: i64,
    /// The largest timestamp, in milliseconds.
    pub max_timestamp: i64,
    /// -1 without idempotence.
    pub producer_id: i64,
    /// -1 without idempotence.
    pub producer_epoch: i16,
    /// The first record's sequence, or -1.
    pub base_sequence: i32,
    /// How many records the payload holds now.
    pub record_count: i32,
}

impl Default for BatchHeader {
    fn default() -> Self {
        Self {
            base_offset: 0,
            length: (HEADER_BYTES - PREFIX_BYTES) as i32,
            leader_epoch: -1,
            crc: 0,
            attributes: Attributes::default(),
            last_offset_delta: 0,
            base_timestamp: -1,
            max_timestamp: -1,
            producer_id: -1,
            producer_epoch: -1,
            base_sequence: -1,
            record_count: 0,
        }
    }
}

impl BatchHeader {
    /// Reads the header that `bytes` start with. The payload need not follow.
    pub fn parse(bytes: &[u8]) -> Result<Self, BatchError> {
        // The older formats keep their magic at the same place, and can be shorter than this header.
        match bytes.get(MAGIC_AT).map(|&magic| magic as i8) {
            Some(magic) if magic != MAGIC => return Err(BatchError::Magic(magic)),
            _ => {}
        }
        let mut bytes = bytes.get(..HEADER_BYTES).ok_or(BatchError::Truncated)?;
        let base_offset = bytes.get_i64();
        let length = bytes.get_i32();
        let leader_epoch = bytes.get_i32();
        if length < (HEADER_BYTES - PREFIX_BYTES) as i32 {
            return Err(BatchError::Length(length));
        }
        bytes.advance(1);
        Ok(Self {
            base_offset,
            length,
            leader_epoch,
            crc: bytes.get_u32(),
            attributes: Attributes(bytes.get_i16()),
            last_offset_delta: bytes.get_i32(),
            base_timestamp: bytes.get_i64(),
            max_timestamp: bytes.get_i64(),
            producer_id: bytes.get_i64(),
            producer_epoch: bytes.get_i16(),
            base_sequence: bytes.get_i32(),
            record_count: bytes.get_i32(),
        })
    }

    /// Writes this header over the start of `batch`, with the length and CRC of what `batch` holds.
    ///
    /// # Panics
    /// If `batch` is shorter than a header.
    pub fn write(&mut self, batch: &mut [u8]) {
        self.length = (batch.len() - PREFIX_BYTES) as i32;
        let mut out = &mut batch[..HEADER_BYTES];
        out.put_i64(self.base_offset);
        out.put_i32(self.length);
        out.put_i32(self.leader_epoch);
        out.put_i8(MAGIC);
        out.put_u32(0);
        out.put_i16(self.attributes.0);
        out.put_i32(self.last_offset_delta);
        out.put_i64(self.base_timestamp);
        out.put_i64(self.max_timestamp);
        out.put_i64(self.producer_id);
        out.put_i16(self.producer_epoch);
        out.put_i32(self.base_sequence);
        out.put_i32(self.record_count);
        self.crc = checksum(batch);
        batch[CRC_AT..CHECKED_FROM].copy_from_slice(&self.crc.to_be_bytes());
    }

    /// The size of the whole batch in bytes.
    pub const fn size(&self) -> usize {
        self.length as usize + PREFIX_BYTES
    }

    /// The last offset that the batch covers, whether or not its record survives.
    pub const fn last_offset(&self) -> i64 {
        self.base_offset.saturating_add(self.last_offset_delta as i64)
    }

    /// The offset after the batch.
    pub const fn next_offset(&self) -> i64 {
        self.last_offset().saturating_add(1)
    }

    /// The sequence of the last record, or -1 if the batch has none.
    pub const fn last_sequence(&self) -> i32 {
        if self.base_sequence < 0 { -1 } else { next_sequence(self.base_sequence, self.last_offset_delta) }
    }

    /// The timestamp of the record that has this delta.
    #[inline]
    pub const fn timestamp(&self, timestamp_delta: i64) -> i64 {
        if self.attributes.is_log_append_time() {
            self.max_timestamp
        } else {
            self.base_timestamp.wrapping_add(timestamp_delta)
        }
    }
}

pub(super) fn checksum(batch: &[u8]) -> u32 {
    crc32c(&batch[CHECKED_FROM..])
}

/// The checksum of batches, and of producer snapshots.
pub fn crc32c(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// Sets the two fields that a leader fills in. The CRC does not cover them.
///
/// # Panics
/// If `batch` is shorter than 16 bytes.
pub fn assign_offset(batch: &mut [u8], base_offset: i64, leader_epoch: i32) {
    batch[..8].copy_from_slice(&base_offset.to_be_bytes());
    batch[PREFIX_BYTES..MAGIC_AT].copy_from_slice(&leader_epoch.to_be_bytes());
}

/// The sequence `count` records after `sequence`. Sequences wrap modulo 2^31.
pub const fn next_sequence(sequence: i32, count: i32) -> i32 {
    sequence.wrapping_add(count) & i32::MAX
}
