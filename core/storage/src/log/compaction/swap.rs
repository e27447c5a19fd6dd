//! Replacing a run of segments with their compacted copy, so that a crash at any point leaves one or the other.
//!
//! The copy's files go from `.cleaned` to `.swap` to their plain names, as in Kafka. While any is `.cleaned`, recovery
//! drops the copy. Once none is, recovery finishes the swap.

use std::ops::Range;

use crate::{
    Log, Result,
    error::Expected,
    log_directory::{FileKind, FileName, FileStage, LogDirectory, NumberedFile},
    segment::{Scanner, Segment},
};

/// Makes the copy of `replaced` durable. The log is still whole without it.
pub(super) fn prepare(log: &mut Log, replaced: &Range<i64>) -> Result<()> {
    let base_offset = replaced.start;
    let aborts = |stage| FileName::Numbered(base_offset, FileKind::TransactionIndex, stage);
    // Renaming an empty index over the old one is how that goes in the same stroke as the rest.
    if log.folder.open(aborts(FileStage::Live))?.is_some() && log.folder.open(aborts(FileStage::Cleaned))?.is_none() {
        log.folder.create(aborts(FileStage::Cleaned))?;
    }
    for kind in FileKind::SEGMENT {
        log.folder.sync(FileName::Numbered(base_offset, kind, FileStage::Cleaned))?;
    }
    // These may show a transaction as open whose marker the copy lacks.
    log.remove_snapshots(..replaced.end)
}

pub(super) fn commit(log: &mut Log, replaced: Range<i64>, now_ms: i64) -> Result<()> {
    let segments = &mut log.contents.segments;
    let index_of = |offset| segments.partition_point(|segment| segment.base_offset < offset);
    let indexes = index_of(replaced.start)..index_of(replaced.end);
    advance(&mut log.folder, replaced.start, FileStage::Cleaned, FileStage::Swap)?;
    log.folder.sync(FileName::Directory)?;
    let merged = segments[indexes.clone()].iter().skip(1).map(|segment| segment.base_offset);
    finish(&mut log.folder, replaced.start, merged)?;
    let mut copy = Segment::open(&log.folder, replaced.start, now_ms)?;
    copy.set_written_ms(segments[indexes.end - 1].written_ms);
    segments.splice(indexes, [copy]);
    Ok(())
}

fn advance(folder: &mut LogDirectory, base_offset: i64, from: FileStage, to: FileStage) -> Result<()> {
    for kind in FileKind::SEGMENT {
        folder
            .rename(FileName::Numbered(base_offset, kind, from), FileName::Numbered(base_offset, kind, to))
            .unless_missing()?;
    }
    Ok(())
}

/// Removes the segments that were merged into the first, and puts the copy in the first one's place.
fn finish(folder: &mut LogDirectory, base_offset: i64, mut merged: impl Iterator<Item = i64>) -> Result<()> {
    merged.try_for_each(|merged| folder.remove_segment(merged, FileStage::Live))?;
    advance(folder, base_offset, FileStage::Swap, FileStage::Live)?;
    folder.sync(FileName::Directory)
}

/// Finishes or undoes the swaps that a crash interrupted, given the directory's `files`.
pub(in crate::log) fn recover_swaps(folder: &mut LogDirectory, files: &[NumberedFile]) -> Result<()> {
    let mut swapping: Vec<i64> =
        files.iter().filter(|file| file.stage == FileStage::Swap).map(|file| file.offset).collect();
    swapping.dedup();
    for base_offset in swapping {
        if files.iter().any(|file| file.offset == base_offset && file.stage == FileStage::Cleaned) {
            // These go before the `.cleaned` files, which are the evidence that they are incomplete.
            folder.remove_segment(base_offset, FileStage::Swap)?;
            continue;
        }
        let mut end_offset = base_offset;
        if let Some(copy) = folder.open(FileName::Numbered(base_offset, FileKind::Log, FileStage::Swap))? {
            let mut scanner = Scanner::new(&*copy, 0..copy.size()?, base_offset).in_bulk();
            while let Some(header) = scanner.header()? {
                scanner.inspect(&header, |_| Ok(()))?;
                scanner.skip(&header);
                end_offset = header.next_offset();
            }
        }
        let logs = files
            .iter()
            .filter(|file| file.kind == FileKind::Log && file.stage == FileStage::Live)
            .map(|file| file.offset);
        finish(folder, base_offset, logs.filter(|&offset| offset > base_offset && offset < end_offset))?;
    }
    Ok(())
}
