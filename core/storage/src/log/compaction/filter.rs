//! Deciding what is left of each batch.
//!
//! A tombstone, or a marker whose records are all gone, takes two rounds to go. The first stamps its batch with a
//! delete horizon (KIP-534), so that a consumer that has seen the older records has until then to see it too.

use std::collections::{BTreeMap, BTreeSet};

use ottla_protocol::{
    batch::{Attributes, Batch, BatchBuilder, BatchError, BatchHeader, NewRecord, RawRecord},
    compression::{Compression, Compressor, Decompressor},
};

use super::keys::KeyMap;
use crate::{LogConfig, MAX_DECOMPRESSED_BYTES, config::millis};

/// What the log knows about a batch that the batch does not say.
#[derive(Debug, Clone, Copy)]
pub(super) struct BatchStatus {
    pub(super) is_aborted: bool,
    /// Its header has to stay even if no record does.
    pub(super) is_needed: bool,
}

#[derive(Debug)]
pub(super) struct Filter {
    keys: KeyMap,
    /// The map has seen every record below this, and none above. Those above are left as they are.
    pub(super) mapped_offset: i64,
    decompressor: Decompressor,
    compressors: BTreeMap<u8, Compressor>,
    /// The producers that still have a batch in the log since their last marker.
    in_transaction: BTreeSet<i64>,
    now_ms: i64,
    new_horizon_ms: i64,
    pub(super) next_horizon_ms: Option<i64>,
}

fn offset_of(record: &RawRecord<'_>, header: &BatchHeader) -> i64 {
    header.base_offset.saturating_add(record.offset_delta.into())
}

impl Filter {
    pub(super) fn new(dirty_offset: i64, config: &LogConfig, now_ms: i64) -> Self {
        Self {
            keys: KeyMap::new(config.dedupe_buffer_bytes),
            mapped_offset: dirty_offset,
            decompressor: Decompressor::new(MAX_DECOMPRESSED_BYTES),
            compressors: BTreeMap::new(),
            in_transaction: BTreeSet::new(),
            now_ms,
            new_horizon_ms: now_ms.saturating_add(millis(config.delete_retention)),
            next_horizon_ms: None,
        }
    }

    /// Notes the keys of the next batch. Returns `false` if the map filled up on the way.
    pub(super) fn map(&mut self, batch: Batch<'_>, is_aborted: bool) -> Result<bool, BatchError> {
        if !is_aborted && !batch.header.attributes.is_control() {
            for record in batch.records(&mut self.decompressor)? {
                let record = record?;
                let offset = offset_of(&record, &batch.header);
                if offset >= self.mapped_offset && record.key.is_some_and(|key| !self.keys.insert(key, offset)) {
                    self.mapped_offset = offset;
                    return Ok(false);
                }
            }
        }
        self.mapped_offset = batch.header.next_offset();
        Ok(true)
    }

    /// Moves the end of the map over offsets that have no batch.
    pub(super) fn skip_to(&mut self, offset: i64) {
        self.mapped_offset = offset;
    }

    /// Whether any batch remains of the transaction that this producer's next marker ends.
    pub(super) fn has_batches_of(&self, producer_id: i64) -> bool {
        self.in_transaction.contains(&producer_id)
    }

    /// What is left of the next batch.
    pub(super) fn apply(&mut self, batch: Batch<'_>, status: BatchStatus) -> Result<Option<Vec<u8>>, BatchError> {
        let header = batch.header;
        let is_marker = header.attributes.is_control();
        let marker_has_batches = is_marker && self.in_transaction.remove(&header.producer_id);
        let left = if header.base_offset >= self.mapped_offset || marker_has_batches {
            Some(batch.bytes().to_vec())
        } else {
            self.filter_records(batch, status)?
        };
        if left.is_some() && header.attributes.is_transactional() && !is_marker {
            self.in_transaction.insert(header.producer_id);
        }
        Ok(left)
    }

    fn filter_records(&mut self, batch: Batch<'_>, status: BatchStatus) -> Result<Option<Vec<u8>>, BatchError> {
        let header = batch.header;
        let is_marker = header.attributes.is_control();
        let old_horizon_ms = header.attributes.has_delete_horizon().then_some(header.base_timestamp);
        let is_past_horizon = old_horizon_ms.is_some_and(|horizon_ms| horizon_ms <= self.now_ms);
        // A horizon covers the whole batch, and a tombstone that the map has not seen has older records left to erase.
        let is_mapped = header.next_offset() <= self.mapped_offset;
        let expires = |record: &RawRecord<'_>| is_mapped && (is_marker || record.value.is_none());

        let mut kept = Vec::new();
        let mut has_expiring = false;
        let records = batch.records(&mut self.decompressor)?;
        for record in records.clone() {
            let record = record?;
            let is_live = is_marker
                || !status.is_aborted
                    && record.key.is_some_and(|key| !self.keys.is_superseded(key, offset_of(&record, &header)));
            let stays = is_live && !(is_past_horizon && expires(&record));
            has_expiring |= stays && expires(&record);
            kept.push(stays);
        }
        if !kept.contains(&true) {
            let attributes = header.attributes.with(Attributes::DELETE_HORIZON, false);
            let emptied = BatchHeader { attributes, base_timestamp: -1, record_count: 0, ..header };
            return Ok(status.is_needed.then(|| BatchBuilder::default().finish(emptied)));
        }
        let horizon_ms = old_horizon_ms.or(has_expiring.then_some(self.new_horizon_ms));
        if has_expiring {
            self.next_horizon_ms = self.next_horizon_ms.into_iter().chain(horizon_ms).min();
        }
        if horizon_ms == old_horizon_ms && !kept.contains(&false) {
            return Ok(Some(batch.bytes().to_vec()));
        }

        let mut builder = BatchBuilder::default();
        if let Some(horizon_ms) = horizon_ms {
            builder.set_base_timestamp(horizon_ms);
        }
        for (record, _) in records.zip(kept).filter(|&(_, stays)| stays) {
            let record = record?;
            builder.push_at(record.offset_delta, &NewRecord::copy_of(&record, &header));
        }
        let BatchHeader { base_timestamp, max_timestamp, record_count, .. } = builder.header();
        let attributes = header.attributes.with(Attributes::DELETE_HORIZON, horizon_ms.is_some());
        let filtered = BatchHeader { attributes, base_timestamp, max_timestamp, record_count, ..header };
        Ok(Some(builder.finish_with(filtered, self.compressor(header.attributes.compression()?)?)?))
    }

    fn compressor(&mut self, codec: Compression) -> Result<&mut Compressor, BatchError> {
        Ok(match self.compressors.entry(codec as u8) {
            std::collections::btree_map::Entry::Occupied(entry) => entry.into_mut(),
            std::collections::btree_map::Entry::Vacant(entry) => entry.insert(Compressor::new(codec, None)?),
        })
    }
}
