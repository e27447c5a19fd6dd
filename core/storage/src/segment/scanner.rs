//! Walking the batches of a log file, trusting none of its bytes.

use std::ops::Range;

use ottla_protocol::batch::{Batch, BatchError, BatchHeader, HEADER_BYTES};

use crate::{Error, Result, fs::File};

/// Enough to pass the default gap between two index entries in one read, once the batches turn out to be small.
const READ_AHEAD_BYTES: usize = 4096 + HEADER_BYTES;

pub(super) fn is_within(header: &BatchHeader, offsets: &Range<i64>) -> bool {
    header.base_offset >= offsets.start && header.last_offset_delta >= 0 && header.last_offset() < offsets.end
}

/// A place in a log file, and a window of the bytes there.
#[derive(Debug)]
pub(crate) struct Scanner<'a> {
    file: &'a dyn File,
    position: u64,
    end: u64,
    /// The offsets that the next batch may have. Its CRC does not cover them, so this is their only check.
    offsets: Range<i64>,
    window: Vec<u8>,
    window_position: u64,
    read_ahead: usize,
}

impl<'a> Scanner<'a> {
    /// Scans a stretch of `bytes` in the segment that starts at `base_offset`.
    pub(crate) fn new(file: &'a dyn File, bytes: Range<u64>, base_offset: i64) -> Self {
        let offsets = base_offset..base_offset.saturating_add(1 << 31);
        Self {
            file,
            position: bytes.start,
            end: bytes.end,
            offsets,
            window: Vec::new(),
            window_position: 0,
            read_ahead: 0,
        }
    }

    /// For a segment whose end is known.
    pub(crate) fn ending_at(self, end_offset: i64) -> Self {
        Self { offsets: self.offsets.start..end_offset, ..self }
    }

    /// For a caller that will read every byte.
    pub(crate) fn in_bulk(self) -> Self {
        Self { read_ahead: 128 << 10, ..self }
    }

    pub(crate) fn position(&self) -> u64 {
        self.position
    }

    pub(crate) fn move_to(&mut self, position: u64) {
        self.position = position;
    }

    pub(crate) fn damaged(&self, reason: impl std::fmt::Display) -> Error {
        Error::damaged(self.file.path(), self.position, reason)
    }

    /// The next `count` bytes, or as many as there are.
    pub(crate) fn bytes(&mut self, count: usize) -> Result<&[u8]> {
        let left = self.end.saturating_sub(self.position).try_into().unwrap_or(usize::MAX);
        let count = count.min(left);
        let window_end = self.window_position + self.window.len() as u64;
        if self.position < self.window_position || self.position + count as u64 > window_end {
            self.window.resize(count.saturating_add(self.read_ahead).min(left), 0);
            self.window_position = self.position;
            if let Err(error) = self.file.read_at(self.position, &mut self.window) {
                self.window.clear();
                return Err(error);
            }
        }
        Ok(&self.window[(self.position - self.window_position) as usize..][..count])
    }

    /// The header of the batch that is here, if the file holds all of that batch. `None` at the end.
    pub(crate) fn header(&mut self) -> Result<Option<BatchHeader>> {
        if self.position >= self.end {
            return Ok(None);
        }
        match BatchHeader::parse(self.bytes(HEADER_BYTES)?) {
            Ok(header) if self.position + header.size() as u64 > self.end => Err(self.damaged(BatchError::Truncated)),
            Ok(header) if !is_within(&header, &self.offsets) => {
                let first = header.base_offset;
                let last = header.last_offset();
                let next = self.offsets.start;
                Err(self.damaged(format_args!("the batch has offsets {first} to {last}, where {next} is next")))
            }
            Ok(header) => Ok(Some(header)),
            Err(cause) => Err(self.damaged(cause)),
        }
    }

    /// Passes the batch that is here to `inspect`, once its CRC is checked. What that refuses is reported as damage.
    pub(crate) fn inspect<T>(
        &mut self,
        header: &BatchHeader,
        inspect: impl FnOnce(Batch<'_>) -> Result<T, BatchError>,
    ) -> Result<T> {
        let inspected = Batch::parse(self.bytes(header.size())?).and_then(|batch| {
            batch.verify_crc()?;
            inspect(batch)
        });
        inspected.map_err(|cause| self.damaged(cause))
    }

    /// Moves past the batch that is here.
    pub(crate) fn skip(&mut self, header: &BatchHeader) {
        self.position += header.size() as u64;
        self.offsets.start = header.next_offset();
        if header.size() < READ_AHEAD_BYTES {
            self.read_ahead = self.read_ahead.max(READ_AHEAD_BYTES);
        }
    }

    /// Moves to the first batch from here that is `wanted`.
    pub(crate) fn find(&mut self, wanted: impl Fn(&BatchHeader) -> bool) -> Result<Option<BatchHeader>> {
        while let Some(header) = self.header()? {
            if wanted(&header) {
                return Ok(Some(header));
            }
            self.skip(&header);
        }
        Ok(None)
    }
}
