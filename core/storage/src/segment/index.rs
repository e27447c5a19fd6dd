//! The three kinds of index file: sorted entries of a fixed size, searched where they lie so that they take no memory.

use bytes::{Buf, BufMut};

use crate::{Error, Result, fs::File};

/// How much a search reads at once, when it has come that close.
const PAGE_BYTES: usize = 4096;

pub(crate) trait IndexEntry: Copy {
    const BYTES: usize;
    /// Reads from exactly `BYTES` bytes. Offsets are stored relative to the segment's `base_offset`.
    fn decode(bytes: &[u8], base_offset: i64) -> Self;
    fn encode(&self, out: &mut [u8], base_offset: i64);
}

/// The last offset of a batch, and where that batch starts.
#[derive(Debug, Clone, Copy)]
pub(crate) struct OffsetEntry {
    pub(crate) offset: i64,
    pub(crate) position: u64,
}

impl IndexEntry for OffsetEntry {
    const BYTES: usize = 8;

    fn decode(mut bytes: &[u8], base_offset: i64) -> Self {
        Self { offset: base_offset.saturating_add(bytes.get_u32().into()), position: bytes.get_u32().into() }
    }

    fn encode(&self, mut out: &mut [u8], base_offset: i64) {
        out.put_u32((self.offset - base_offset) as u32);
        out.put_u32(self.position as u32);
    }
}

/// The largest timestamp so far, and the last offset of the first batch that has it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct TimeEntry {
    pub(crate) timestamp: i64,
    pub(crate) offset: i64,
}

impl IndexEntry for TimeEntry {
    const BYTES: usize = 12;

    fn decode(mut bytes: &[u8], base_offset: i64) -> Self {
        Self { timestamp: bytes.get_i64(), offset: base_offset.saturating_add(bytes.get_u32().into()) }
    }

    fn encode(&self, mut out: &mut [u8], base_offset: i64) {
        out.put_i64(self.timestamp);
        out.put_u32((self.offset - base_offset) as u32);
    }
}

/// A transaction whose records a `read_committed` consumer must skip.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AbortedTransaction {
    /// Who wrote it.
    pub producer_id: i64,
    /// Its first record.
    pub first_offset: i64,
    /// Its marker.
    pub last_offset: i64,
    /// Every transaction that starts below this had ended by that marker.
    pub last_stable_offset: i64,
}

impl IndexEntry for AbortedTransaction {
    const BYTES: usize = 34;

    fn decode(mut bytes: &[u8], _: i64) -> Self {
        bytes.advance(2);
        let [producer_id, first_offset, last_offset, last_stable_offset] = [(); 4].map(|()| bytes.get_i64());
        Self { producer_id, first_offset, last_offset, last_stable_offset }
    }

    fn encode(&self, mut out: &mut [u8], _: i64) {
        out.put_i16(0);
        for field in [self.producer_id, self.first_offset, self.last_offset, self.last_stable_offset] {
            out.put_i64(field);
        }
    }
}

/// How far an index goes. The last entry is at hand because most lookups are near the end of the log.
#[derive(Debug, Clone, Copy)]
pub(crate) struct IndexEnd<E> {
    pub(crate) count: u64,
    pub(crate) last: Option<E>,
}

#[derive(Debug)]
pub(crate) struct Index<E> {
    file: Box<dyn File>,
    base_offset: i64,
    pub(crate) end: IndexEnd<E>,
}

impl<E: IndexEntry> Index<E> {
    pub(crate) fn empty(file: Box<dyn File>, base_offset: i64) -> Self {
        Self { file, base_offset, end: IndexEnd { count: 0, last: None } }
    }

    pub(crate) fn open(file: Box<dyn File>, base_offset: i64) -> Result<Self> {
        let size = file.size()?;
        if size % E::BYTES as u64 != 0 {
            return Err(Error::damaged(file.path(), size, "it ends in the middle of an entry"));
        }
        let mut index = Self::empty(file, base_offset);
        let count = size / E::BYTES as u64;
        index.end = IndexEnd { count, last: index.read(count.saturating_sub(1), count)?.pop() };
        Ok(index)
    }

    pub(crate) fn size(&self) -> u64 {
        self.end.count * E::BYTES as u64
    }

    pub(crate) fn push(&mut self, entry: E) -> Result<()> {
        let bytes = &mut [0; AbortedTransaction::BYTES][..E::BYTES];
        entry.encode(bytes, self.base_offset);
        self.file.append([bytes, &[]])?;
        self.end = IndexEnd { count: self.end.count + 1, last: Some(entry) };
        Ok(())
    }

    /// Forgets the entries after `end`. They stay in the file until [`trim`](Self::trim).
    pub(crate) fn rewind(&mut self, end: IndexEnd<E>) {
        self.end = end;
    }

    /// Drops from the file whatever follows the entries that count.
    pub(crate) fn trim(&self) -> Result<()> {
        self.file.truncate(self.size())
    }

    fn read(&self, from: u64, to: u64) -> Result<Vec<E>> {
        let mut bytes = vec![0; (to - from) as usize * E::BYTES];
        self.file.read_at(from * E::BYTES as u64, &mut bytes)?;
        Ok(bytes.chunks_exact(E::BYTES).map(|entry| E::decode(entry, self.base_offset)).collect())
    }

    /// A page of the entries from number `from` on. It is empty at the end.
    pub(crate) fn page(&self, from: u64) -> Result<Vec<E>> {
        self.read(from, self.end.count.min(from + (PAGE_BYTES / E::BYTES) as u64))
    }

    /// The run of entries at the start for which `is_before` holds.
    pub(crate) fn prefix(&self, is_before: impl Fn(&E) -> bool) -> Result<IndexEnd<E>> {
        if self.end.last.as_ref().is_none_or(&is_before) {
            return Ok(self.end);
        }
        let mut found = IndexEnd { count: 0, last: None };
        let mut limit = self.end.count;
        while found.count < limit {
            let middle = found.count.midpoint(limit);
            let is_near = limit - found.count <= (PAGE_BYTES / E::BYTES) as u64;
            let (from, to) = if is_near { (found.count, limit) } else { (middle, middle + 1) };
            let entries = self.read(from, to)?;
            let before = &entries[..entries.partition_point(&is_before)];
            if let Some(&last) = before.last() {
                found = IndexEnd { count: from + before.len() as u64, last: Some(last) };
            }
            if before.len() < entries.len() {
                limit = from + before.len() as u64;
            }
        }
        Ok(found)
    }
}
