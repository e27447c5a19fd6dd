//! The producers in a `.snapshot` file.

use std::{fs::File, io::Read};

use bytes::Buf;

use super::{line::Dump, segment::optional_long};
use crate::failure::Result;

const HEADER_BYTES: usize = 10;
const CHECKED_FROM: usize = 6;
const ENTRY_BYTES: usize = 46;

pub(super) fn dump(dump: &mut Dump<'_>) -> Result {
    let file = File::open(dump.path)?;
    let mut content = Vec::new();
    let length = file.metadata()?.len();
    file.take(length).read_to_end(&mut content)?;
    let (mut header, entries) = content.split_at_checked(HEADER_BYTES).ok_or("it is cut short")?;
    if header.get_i16() != 1 {
        return Err("it is not a snapshot of producers in version 1".into());
    }
    if header.get_u32() != ottla_protocol::batch::crc32c(&content[CHECKED_FROM..]) {
        return Err("it does not match its CRC".into());
    }
    if u64::from(header.get_u32()) * ENTRY_BYTES as u64 != entries.len() as u64 {
        return Err("it does not hold the number of entries that it declares".into());
    }
    for mut entry in entries.chunks_exact(ENTRY_BYTES) {
        let line =
            dump.line("producer", "").field("producerId", entry.get_i64()).field("producerEpoch", entry.get_i16());
        let last_sequence = entry.get_i32();
        let last_offset = entry.get_i64();
        let offset_delta = entry.get_i32();
        let timestamp = entry.get_i64();
        let line = line.field("coordinatorEpoch", entry.get_i32());
        let first_offset = Some(entry.get_i64()).filter(|offset| *offset >= 0);
        let mut line = optional_long(line, "currentTxnFirstOffset", first_offset).field("lastTimestamp", timestamp);
        if last_offset >= 0 {
            line = line
                // Sequences wrap at 2^31.
                .field("firstSequence", last_sequence.wrapping_sub(offset_delta) & i32::MAX)
                .field("lastSequence", last_sequence)
                .field("lastOffset", last_offset)
                .field("offsetDelta", offset_delta)
                .field("timestamp", timestamp);
        }
        dump.write(line)?;
    }
    Ok(())
}
