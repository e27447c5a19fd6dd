//! The batches and records of a `.log` file.

use std::{
    fs::File,
    io::{BufReader, Read},
    path::Path,
};

use ottla_protocol::{
    batch::{Batch, BatchHeader, HEADER_BYTES, Marker, RawRecord, next_sequence},
    compression::Decompressor,
};
use serde_json::Value;

use super::{
    Arguments, base_offset, coordinator_records,
    line::{Dump, Line},
};
use crate::{
    failure::Result,
    output::{joined, json_bytes},
};

const MAX_DECOMPRESSED_BYTES: usize = 1 << 30;

/// A `.log` file, up to the length that it had when it was opened.
pub(super) struct Segment {
    file: BufReader<File>,
    length: u64,
    position: u64,
}

impl Segment {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let file = File::open(path)?;
        Ok(Self { length: file.metadata()?.len(), file: BufReader::new(file), position: 0 })
    }

    /// The header of the batch at `position`, unless the file ends before that batch does.
    pub(super) fn header_at(&mut self, position: u64) -> Result<Option<BatchHeader>> {
        let mut bytes = [0; HEADER_BYTES];
        if position.saturating_add(HEADER_BYTES as u64) > self.length {
            return Ok(None);
        }
        self.read_at(position, &mut bytes)?;
        let header = BatchHeader::parse(&bytes).map_err(|cause| format!("at position {position}, {cause}"))?;
        Ok(Some(header).filter(|header| position + header.size() as u64 <= self.length))
    }

    fn read_at(&mut self, position: u64, bytes: &mut [u8]) -> Result {
        // A relative seek keeps what is buffered.
        self.file.seek_relative(position as i64 - self.position as i64)?;
        self.position = position + bytes.len() as u64;
        Ok(self.file.read_exact(bytes)?)
    }
}

pub(super) fn dump(arguments: &Arguments, dump: &mut Dump<'_>) -> Result {
    // A copy under another name is as good to read.
    if let Ok(offset) = base_offset(dump.path) {
        dump.remark(format_args!("Log starting offset: {offset}"))?;
    }
    let mut segment = Segment::open(dump.path)?;
    segment.length = segment.length.min(arguments.max_bytes.unwrap_or(u64::MAX));
    let mut position = 0;
    let mut bytes = Vec::new();
    let mut first_failure = None;
    let mut decompressor = Decompressor::new(MAX_DECOMPRESSED_BYTES);
    while let Some(header) = segment.header_at(position)? {
        bytes.resize(header.size(), 0);
        segment.read_at(position, &mut bytes)?;
        let batch = Batch::parse(&bytes)?;
        dump.write(batch_line(dump, &batch, position))?;
        if arguments.deep_iteration || arguments.prints_data() {
            // The batches after a damaged one can still be read.
            let mut damaged = |cause| {
                first_failure.get_or_insert(format!("at position {position}, {cause}"));
            };
            for record in batch.records(&mut decompressor).map_err(&mut damaged).into_iter().flatten() {
                let Ok(record) = record.map_err(&mut damaged) else { break };
                dump.write(record_line(arguments, dump, &header, &record))?;
            }
        }
        position += header.size() as u64;
    }
    let rest = segment.length - position;
    if rest > 0 && arguments.max_bytes.is_none() {
        let name = dump.path.file_name().unwrap_or_default().display();
        dump.write(match dump.line("invalid_bytes", "") {
            Line::Text(_) => Line::Text(format!("Found {rest} invalid bytes at the end of {name}")),
            json => json.field("position", position).field("size", rest),
        })?;
    }
    first_failure.map_or(Ok(()), |failure| Err(failure.into()))
}

impl Arguments {
    fn prints_data(&self) -> bool {
        self.print_data_log || self.offsets_decoder || self.transaction_log_decoder
    }
}

/// Kafka's tool prints these as Java does.
pub(super) fn optional_long(line: Line, name: &str, value: Option<i64>) -> Line {
    let text = value.map_or("OptionalLong.empty".to_owned(), |value| format!("OptionalLong[{value}]"));
    line.field_as(name, text, || value.into())
}

fn batch_line(dump: &Dump<'_>, batch: &Batch<'_>, position: u64) -> Line {
    let header = &batch.header;
    let attributes = batch.header.attributes;
    let line = dump
        .line("batch", "")
        .field("baseOffset", header.base_offset)
        .field("lastOffset", header.last_offset())
        .field("count", header.record_count)
        .field("baseSequence", header.base_sequence)
        .field("lastSequence", header.last_sequence())
        .field("producerId", header.producer_id)
        .field("producerEpoch", header.producer_epoch)
        .field("partitionLeaderEpoch", header.leader_epoch)
        .field("isTransactional", attributes.is_transactional())
        .field("isControl", attributes.is_control());
    optional_long(line, "deleteHorizonMs", attributes.has_delete_horizon().then_some(header.base_timestamp))
        .field("position", position)
        .timestamp(attributes.is_log_append_time(), header.max_timestamp)
        .field("size", header.size())
        .field("magic", 2)
        .field("compresscodec", attributes.compression().map_or("unknown", |codec| codec.name()))
        .field("crc", header.crc)
        .field("isvalid", batch.verify_crc().is_ok())
}

fn record_line(arguments: &Arguments, dump: &Dump<'_>, header: &BatchHeader, record: &RawRecord<'_>) -> Line {
    let offset = header.base_offset.wrapping_add(record.offset_delta.into());
    let prints_data = arguments.prints_data() && !header.attributes.is_control();
    let mut line = dump.line("record", if prints_data || !arguments.skip_record_metadata { "|" } else { "" });
    if !arguments.skip_record_metadata {
        line = record_metadata(line.field("offset", offset), header, record);
    }
    if !prints_data {
        return line;
    }
    let decoded = match (arguments.offsets_decoder, arguments.transaction_log_decoder) {
        (true, _) => coordinator_records::of_groups(record, offset),
        (_, true) => coordinator_records::of_transactions(record, offset),
        _ => {
            for (name, bytes) in [("key", record.key), ("payload", record.value)] {
                let Some(bytes) = bytes else { continue };
                line = line.field_as(name, String::from_utf8_lossy(bytes), || json_bytes(Some(bytes)));
            }
            return line;
        }
    };
    ["key", "payload"].into_iter().zip(decoded).fold(line, |line, (name, text)| {
        line.field_as(name, &text, || serde_json::from_str(&text).unwrap_or_else(|_| Value::from(text.as_str())))
    })
}

fn record_metadata(line: Line, header: &BatchHeader, record: &RawRecord<'_>) -> Line {
    let size = |bytes: Option<&[u8]>| bytes.map_or(-1, |bytes| bytes.len() as i64);
    let names = || record.headers.clone().map(|header| header.key());
    let sequence = if header.base_sequence < 0 { -1 } else { next_sequence(header.base_sequence, record.offset_delta) };
    let line = line
        .timestamp(header.attributes.is_log_append_time(), header.timestamp(record.timestamp_delta))
        .field("keySize", size(record.key))
        .field("valueSize", size(record.value))
        .field("sequence", sequence)
        .field_as("headerKeys", format_args!("[{}]", joined(names(), ",")), || names().collect());
    match (header.attributes.is_control(), Marker::parse(record), record.key) {
        (true, Some(marker), _) => line
            .field("endTxnMarker", if marker.commit { "COMMIT" } else { "ABORT" })
            .field("coordinatorEpoch", marker.coordinator_epoch),
        (true, None, Some(&[_, _, high, low, ..])) => {
            line.field("controlType", format!("UNKNOWN({})", i16::from_be_bytes([high, low])).as_str())
        }
        _ => line,
    }
}
