//! Batches of keys and values, as the controller and the coordinators write and replay them.

use bytes::Bytes;
use ottla_protocol::{
    ErrorCode,
    batch::{Attributes, BatchBuilder, BatchHeader, Batches, Marker, NewRecord},
    compression::Decompressor,
    wire::{DecodeError, EncodeError, Wire, decode_versioned},
};

use crate::{error::Refusal, producers::ProducerIdAndEpoch};

/// We write these logs uncompressed, but Apache Kafka can be told to compress its own.
const DECOMPRESSED_LIMIT_BYTES: usize = 100 << 20;

/// Builds one batch, so that a crash keeps all of the records or none.
pub(crate) fn batch(
    records: impl IntoIterator<Item = Result<(Bytes, Option<Bytes>), EncodeError>>,
    now_ms: i64,
) -> Result<Bytes, Refusal> {
    batch_within(None, records, now_ms)
}

/// Builds one batch, as part of this producer's transaction if there is one.
pub(crate) fn batch_within(
    transaction: Option<ProducerIdAndEpoch>,
    records: impl IntoIterator<Item = Result<(Bytes, Option<Bytes>), EncodeError>>,
    now_ms: i64,
) -> Result<Bytes, Refusal> {
    let mut builder = BatchBuilder::default();
    for record in records {
        let (key, value) = record.map_err(|error| Refusal::new(ErrorCode::INVALID_REQUEST, error))?;
        builder.push(&NewRecord::new(now_ms, Some(&key), value.as_deref(), ()));
    }
    let mut header = builder.header();
    if let Some(ProducerIdAndEpoch { id, epoch }) = transaction {
        let attributes = header.attributes.with(Attributes::TRANSACTIONAL, true);
        header = BatchHeader { attributes, producer_id: id, producer_epoch: epoch, base_sequence: 0, ..header };
    }
    Ok(builder.finish(header).into())
}

/// One thing to replay.
pub(crate) enum Entry<'a> {
    /// `transaction` is the id of the producer whose marker decides whether the record counts.
    Record {
        key: &'a [u8],
        value: Option<&'a [u8]>,
        transaction: Option<i64>,
    },
    Marker {
        producer_id: i64,
        commit: bool,
    },
}

/// Visits the key and value of each record. An error says where it stopped.
pub(crate) fn for_each(
    batches: &[u8],
    mut visit: impl FnMut(&[u8], Option<&[u8]>) -> Result<(), String>,
) -> Result<(), String> {
    for_each_entry(batches, |entry| match entry {
        Entry::Record { key, value, .. } => visit(key, value),
        Entry::Marker { .. } => Ok(()),
    })
}

/// Visits each record and each transaction marker. An error says where it stopped.
pub(crate) fn for_each_entry(
    batches: &[u8],
    mut visit: impl FnMut(Entry<'_>) -> Result<(), String>,
) -> Result<(), String> {
    let mut decompressor = Decompressor::new(DECOMPRESSED_LIMIT_BYTES);
    for batch in Batches::new(batches) {
        let batch = batch.map_err(|error| error.to_string())?;
        let failed =
            |reason: String| format!("cannot read the record at offset {}: {reason}", batch.header.base_offset);
        let records = batch.verify_crc().and_then(|()| batch.records(&mut decompressor));
        for record in records.map_err(|error| failed(error.to_string()))? {
            let record = record.map_err(|error| failed(error.to_string()))?;
            let BatchHeader { attributes, producer_id, .. } = batch.header;
            if !attributes.is_control() {
                let transaction = attributes.is_transactional().then_some(producer_id);
                visit(Entry::Record { key: record.key.unwrap_or_default(), value: record.value, transaction })
                    .map_err(failed)?;
            } else if let Some(Marker { commit, .. }) = Marker::parse(&record) {
                visit(Entry::Marker { producer_id, commit }).map_err(failed)?;
            }
        }
    }
    Ok(())
}

pub(crate) fn record_type(key: &[u8]) -> Result<i16, DecodeError> {
    key.first_chunk().copied().map(i16::from_be_bytes).ok_or(DecodeError::new("the key has no record type"))
}

/// Reads a key or a value, which starts with its type or version.
pub(crate) fn decode<T: Wire>(bytes: &[u8], flexible_from: Option<i16>) -> Result<T, DecodeError> {
    decode_versioned(Bytes::copy_from_slice(bytes), flexible_from).map(|(_, value)| value)
}
