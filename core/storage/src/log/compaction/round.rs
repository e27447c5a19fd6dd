//! One round of compaction, and where it has got to. It knows its place by offset, so appends do not disturb it.

use std::ops::Range;

use ottla_protocol::batch::{Batch, BatchHeader};

use super::{
    filter::{BatchStatus, Filter},
    swap,
};
use crate::{
    AbortedTransaction, Error, Log, LogConfig, Result,
    log_directory::{FileKind, FileName, FileStage, LogDirectory},
    segment::Segment,
};

/// How much of a copy may wait for a sync, which bounds the step that swaps it in.
const SYNC_BYTES: u64 = 8 << 20;

/// The segment that will replace those from its base offset to `end_offset`.
#[derive(Debug)]
struct CleanedSegment {
    segment: Segment,
    end_offset: i64,
    synced_bytes: u64,
}

#[derive(Debug)]
enum Phase {
    Mapping { end_offset: i64 },
    Copying { next_offset: i64 },
}

#[derive(Debug)]
pub(super) struct Round {
    phase: Phase,
    filter: Filter,
    copy: Option<CleanedSegment>,
}

/// One step's worth of batches, from one segment.
struct Chunk {
    bytes: Vec<u8>,
    segment_base_offset: i64,
    /// Where the batches start in the segment's file.
    position: u64,
    /// Where the next chunk starts.
    next_offset: i64,
    /// By producer, and then in order.
    aborted: Vec<AbortedTransaction>,
}

impl Chunk {
    fn read(log: &Log, offset: i64) -> Result<Self> {
        let segments = log.segments_from(offset);
        let mut scanner = segments[0].seek(offset)?.in_bulk();
        let position = scanner.position();
        let mut bytes = Vec::new();
        let mut next_offset = offset;
        while (bytes.len() as u64) < log.config.compaction_step_bytes.max(1)
            && let Some(header) = scanner.header()?
        {
            scanner.inspect(&header, |batch| {
                bytes.extend_from_slice(batch.bytes());
                Ok(())
            })?;
            scanner.skip(&header);
            next_offset = header.next_offset();
        }
        if scanner.position() >= segments[0].extent.size {
            next_offset = segments.get(1).map_or(log.end_offset(), |next| next.base_offset);
        }
        let mut aborted = log.aborted_transactions(offset, next_offset)?;
        aborted.sort_by_key(|aborted| aborted.producer_id);
        Ok(Self { bytes, segment_base_offset: segments[0].base_offset, position, next_offset, aborted })
    }

    /// Each batch with its position in the file. They were checked when they were read.
    fn batches(&self) -> impl Iterator<Item = (u64, Batch<'_>)> {
        ottla_protocol::batch::Batches::new(&self.bytes).flatten().scan(self.position, |position, batch| {
            Some((std::mem::replace(position, *position + batch.bytes().len() as u64), batch))
        })
    }

    /// The aborted transaction that this batch is part of, or is the marker of.
    fn aborted(&self, header: &BatchHeader) -> Option<AbortedTransaction> {
        let wanted = (header.producer_id, header.base_offset);
        let index = self.aborted.partition_point(|aborted| (aborted.producer_id, aborted.last_offset) < wanted);
        self.aborted.get(index).copied().filter(|aborted| {
            header.attributes.is_transactional()
                && aborted.producer_id == header.producer_id
                && aborted.first_offset <= header.base_offset
        })
    }

    fn damaged(&self, log_dir: &LogDirectory, position: u64, cause: impl std::fmt::Display) -> Error {
        Error::damaged(&log_dir.path(FileName::live(self.segment_base_offset, FileKind::Log)), position, cause)
    }
}

impl Round {
    pub(super) fn new(dirty: Range<i64>, config: &LogConfig, now_ms: i64) -> Self {
        Self {
            phase: Phase::Mapping { end_offset: dirty.end },
            filter: Filter::new(dirty.start, config, now_ms),
            copy: None,
        }
    }

    pub(super) fn next_horizon_ms(&self) -> Option<i64> {
        self.filter.next_horizon_ms
    }

    /// Returns whether there is more to do.
    pub(super) fn step(&mut self, log: &mut Log, now_ms: i64) -> Result<bool> {
        match self.phase {
            Phase::Mapping { end_offset } => {
                if self.filter.mapped_offset >= end_offset || !self.map(log)? {
                    self.phase = Phase::Copying { next_offset: log.contents.segments[0].base_offset };
                }
                Ok(true)
            }
            Phase::Copying { next_offset } if self.copy.is_some() || next_offset < self.filter.mapped_offset => {
                self.phase = Phase::Copying { next_offset: self.copy_from(log, next_offset, now_ms)? };
                Ok(true)
            }
            Phase::Copying { .. } => {
                log.offsets.cleaned_offset.set(self.filter.mapped_offset);
                Ok(false)
            }
        }
    }

    /// Maps the next chunk. Returns `false` if the map is full.
    fn map(&mut self, log: &Log) -> Result<bool> {
        let chunk = Chunk::read(log, self.filter.mapped_offset)?;
        for (position, batch) in chunk.batches() {
            let mapped = self.filter.map(batch, chunk.aborted(&batch.header).is_some());
            if !mapped.map_err(|cause| chunk.damaged(&log.log_dir, position, cause))? {
                return Ok(false);
            }
        }
        self.filter.skip_to(chunk.next_offset);
        Ok(true)
    }

    /// Copies the chunk at `offset`, and swaps the copy in if that completes it. Returns the offset after it.
    fn copy_from(&mut self, log: &mut Log, offset: i64, now_ms: i64) -> Result<i64> {
        let copy = match &mut self.copy {
            Some(copy) => copy,
            none => {
                let end_offset = group_end_offset(log, offset, self.filter.mapped_offset);
                // An earlier round may have failed to clean up after itself.
                log.log_dir.remove_segment(offset, FileStage::Cleaned)?;
                let segment = Segment::create(&mut log.log_dir, offset, FileStage::Cleaned, now_ms)?;
                none.insert(CleanedSegment { segment, end_offset, synced_bytes: 0 })
            }
        };
        let chunk = Chunk::read(log, offset)?;
        for (position, batch) in chunk.batches() {
            let header = batch.header;
            let aborted = chunk.aborted(&batch.header);
            // Keeping the last header makes the copy end where the next segment starts. It also carries a consumer's
            // position past the records that are gone.
            let is_last = header.next_offset() >= copy.end_offset;
            let status = BatchStatus {
                is_aborted: aborted.is_some(),
                is_needed: is_last || log.contents.producers.depends_on(&header),
            };
            let still_aborts = header.attributes.is_control() && self.filter.has_batches_of(header.producer_id);
            let damaged = |cause| chunk.damaged(&log.log_dir, position, cause);
            let Some(left) = self.filter.apply(batch, status).map_err(damaged)? else { continue };
            let header = BatchHeader::parse(&left).map_err(damaged)?;
            copy.segment.append(
                &mut log.log_dir,
                &header,
                [&left, &[]],
                aborted.filter(|_| still_aborts),
                &log.config,
            )?;
        }
        if chunk.next_offset >= copy.end_offset {
            copy.segment.seal(&mut log.log_dir)?;
            let replaced = copy.segment.base_offset..copy.end_offset;
            swap::prepare(log, &replaced)?;
            self.copy = None;
            log.change_files(now_ms, |log| swap::commit(log, replaced, now_ms))?;
        } else if copy.segment.extent.size >= copy.synced_bytes + SYNC_BYTES {
            log.log_dir.sync(FileName::Numbered(copy.segment.base_offset, FileKind::Log, FileStage::Cleaned))?;
            copy.synced_bytes = copy.segment.extent.size;
        }
        Ok(chunk.next_offset)
    }

    /// Removes the copy in progress.
    pub(super) fn discard(self, log_dir: &mut LogDirectory) -> Result<()> {
        self.copy.map_or(Ok(()), |copy| log_dir.remove_segment(copy.segment.base_offset, FileStage::Cleaned))
    }
}

/// Where the run of segments from `base_offset` ends that would fit in one even if nothing were dropped.
fn group_end_offset(log: &Log, base_offset: i64, mapped_offset: i64) -> i64 {
    let segments = log.segments_from(base_offset);
    let mut bytes = 0;
    let mut index_bytes = 0;
    for (index, segment) in segments.iter().enumerate() {
        bytes += segment.extent.size;
        index_bytes += segment.index_bytes();
        let fits = bytes <= log.config.max_segment_bytes()
            && index_bytes <= log.config.segment_index_bytes
            && segment.extent.next_offset - base_offset <= i32::MAX.into();
        if index > 0 && (!fits || segment.base_offset >= mapped_offset) {
            return segment.base_offset;
        }
    }
    log.active().base_offset
}
