//! The `.snapshot` file: producer state up to the offset in its name.
//!
//! Kafka saves only each producer's last batch, and so after a restart refuses a retry of the four before it. We write
//! an entry for each of the five, oldest first. Kafka's reader keeps a producer's last entry, which is the one that it
//! would have written.

use std::path::Path;

use bytes::{Buf, BufMut};

use super::{Producer, Producers, StoredBatch};
use crate::{Error, Result};

const VERSION: i16 = 1;
const CHECKED_FROM: usize = 6;
const HEADER_BYTES: usize = 10;
const ENTRY_BYTES: usize = 46;

/// The entry of a producer that has written only markers in its epoch.
const NO_BATCH: StoredBatch = StoredBatch { last_sequence: -1, last_offset: -1, offset_delta: 0, timestamp: -1 };

impl Producers {
    pub(crate) fn to_snapshot(&self) -> Vec<u8> {
        let mut out = vec![0; HEADER_BYTES];
        for (&producer_id, producer) in &self.by_id {
            let earlier = producer.batches.iter().copied().take(producer.batches.len().saturating_sub(1));
            let last =
                StoredBatch { timestamp: producer.last_timestamp, ..*producer.batches.back().unwrap_or(&NO_BATCH) };
            for batch in earlier.chain([last]) {
                out.put_i64(producer_id);
                out.put_i16(producer.epoch);
                out.put_i32(batch.last_sequence);
                out.put_i64(batch.last_offset);
                out.put_i32(batch.offset_delta);
                out.put_i64(batch.timestamp);
                out.put_i32(producer.coordinator_epoch);
                out.put_i64(producer.transaction_first_offset.unwrap_or(-1));
            }
        }
        let count = ((out.len() - HEADER_BYTES) / ENTRY_BYTES) as i32;
        (&mut out[CHECKED_FROM..]).put_i32(count);
        let crc = ottla_protocol::batch::crc32c(&out[CHECKED_FROM..]);
        let mut header = &mut out[..];
        header.put_i16(VERSION);
        header.put_u32(crc);
        out
    }

    /// The file does not say when a producer was last seen, so its expiry counts from its timestamp, as in Kafka.
    pub(crate) fn from_snapshot(path: &Path, content: &[u8]) -> Result<Self> {
        let damaged = |reason| Error::damaged(path, 0, reason);
        let (mut header, entries) = content.split_at_checked(HEADER_BYTES).ok_or_else(|| damaged("it is cut short"))?;
        if header.get_i16() != VERSION {
            return Err(damaged("it has an unknown version"));
        }
        if header.get_u32() != ottla_protocol::batch::crc32c(&content[CHECKED_FROM..]) {
            return Err(damaged("it does not match its CRC"));
        }
        if u64::from(header.get_u32()) * ENTRY_BYTES as u64 != entries.len() as u64 {
            return Err(damaged("it does not hold the number of entries that it declares"));
        }
        let mut producers = Self::default();
        for mut entry in entries.chunks_exact(ENTRY_BYTES) {
            let producer_id = entry.get_i64();
            let epoch = entry.get_i16();
            let producer = producers.by_id.entry(producer_id).or_insert_with(|| Producer::new(epoch));
            let batch = StoredBatch {
                last_sequence: entry.get_i32(),
                last_offset: entry.get_i64(),
                offset_delta: entry.get_i32(),
                timestamp: entry.get_i64(),
            };
            if batch.last_offset >= 0 {
                producer.remember(batch);
            }
            producer.last_timestamp = batch.timestamp;
            producer.last_seen_ms = batch.timestamp;
            producer.coordinator_epoch = entry.get_i32();
            producer.transaction_first_offset = Some(entry.get_i64()).filter(|&offset| offset >= 0);
        }
        producers.open = producers.by_id.values().filter_map(|producer| producer.transaction_first_offset).collect();
        Ok(producers)
    }
}
