//! Telling a write that a crash tore from damage to what was once whole.
//!
//! A crash leaves bad bytes only at the end of a file, and those are cut. Bad bytes with good batches after them are
//! damage: the log refuses to open, and stays as it is. Whatever else leaves the log is kept beside it.

use ottla_protocol::batch::{BatchHeader, HEADER_BYTES};

use crate::{
    Error, Result,
    error::Expected,
    fs::{SECTOR_BYTES, with_suffix},
    log_directory::{FileKind, FileName, FileStage, LogDirectory},
    segment::{Scanner, Segment},
};

/// Bounds the search in bytes that are crafted to look like headers. That many of them count as damage.
const MAX_FALSE_HEADERS: usize = 64;
const COPY_BYTES: usize = 1 << 20;

/// Adds what to do to the report of a bad batch that records follow.
pub(super) fn with_advice(damage: Error) -> Error {
    let Error::Damaged { path, position, reason } = damage else { return damage };
    let advice = "later records follow, so nothing was cut. Restore the file from a copy, or give up those \
                  records: truncate it to that many bytes and move the later segments away";
    Error::damaged(&path, position, format_args!("{reason}; {advice}"))
}

/// Makes the extent of `segment` the end of the log, unless what follows it shows that `damage` is damage.
pub(super) fn end_log_at(
    log_dir: &mut LogDirectory,
    segment: &Segment,
    damage: Option<Error>,
    later: &[i64],
    synced_offset: i64,
) -> Result<()> {
    let file = segment.file();
    let position = segment.extent.size;
    let was_synced = segment.extent.next_offset < synced_offset;
    let damage = match damage {
        Some(damage)
            if has_later_batch(segment)? || (!later.is_empty() && (was_synced || !is_unfinished(segment)?)) =>
        {
            return Err(with_advice(damage));
        }
        damage => damage,
    };
    for &base_offset in later.iter().rev() {
        let path = log_dir.path(FileName::live(base_offset, FileKind::Log));
        if log_dir.fs.open(&path)?.size()? > 0 {
            let kept = unused_name(log_dir, &path)?;
            log_dir.fs.rename(&path, &kept)?;
            tracing::error!(kept = %kept.display(), "set aside a segment, since the one before it lost its end");
        }
        log_dir.remove_segment(base_offset, FileStage::Live)?;
    }
    log_dir.sync(FileName::Directory)?;
    let Some(damage) = damage else { return Ok(()) };
    if was_synced {
        let kept = log_dir.fs.create(&unused_name(log_dir, file.path())?)?;
        let mut scanner = tail(segment)?;
        while let bytes @ [_, ..] = scanner.bytes(COPY_BYTES)? {
            kept.append([bytes, &[]])?;
            let length = bytes.len() as u64;
            scanner.move_to(scanner.position() + length);
        }
        log_dir.fs.sync(kept.path())?;
        log_dir.fs.sync(log_dir.directory())?;
        tracing::error!(%damage, kept = %kept.path().display(), "moved the damaged end of a log aside");
    } else {
        tracing::warn!(%damage, "cut off a write that a crash left unfinished");
    }
    file.truncate(position)
}

/// A name beside `path` that nothing reads and nothing has.
fn unused_name(log_dir: &LogDirectory, path: &std::path::Path) -> Result<std::path::PathBuf> {
    let mut number = 1;
    loop {
        let candidate = with_suffix(path, &format!(".{number}.damaged"));
        if log_dir.fs.open(&candidate).unless_missing()?.is_none() {
            return Ok(candidate);
        }
        number += 1;
    }
}

/// What the file holds beyond the good batches.
fn tail(segment: &Segment) -> Result<Scanner<'_>> {
    Ok(Scanner::new(segment.file(), segment.extent.size..segment.file().size()?, segment.base_offset).in_bulk())
}

/// Whether the bad batch is one that the file ends in the middle of, or one whose last sector was never written.
fn is_unfinished(segment: &Segment) -> Result<bool> {
    let mut scanner = tail(segment)?;
    let size = segment.file().size()?;
    let declared = BatchHeader::parse(scanner.bytes(HEADER_BYTES)?).map_or(HEADER_BYTES, |header| header.size());
    let last_byte = scanner.position() + declared as u64 - 1;
    if last_byte >= size {
        return Ok(true);
    }
    scanner.move_to(scanner.position().max(last_byte - last_byte % SECTOR_BYTES as u64));
    while let bytes @ [_, ..] = scanner.bytes(COPY_BYTES)? {
        if bytes.iter().any(|&byte| byte != 0) {
            return Ok(false);
        }
        let length = bytes.len() as u64;
        scanner.move_to(scanner.position() + length);
    }
    Ok(true)
}

/// Whether a good batch with a later offset starts anywhere after the bad one does. The bad one's length is no guide,
/// since that may be what is damaged.
fn has_later_batch(segment: &Segment) -> Result<bool> {
    let mut scanner = tail(segment)?;
    let size = segment.file().size()?;
    let mut false_headers = 0;
    for position in segment.extent.size + 1..size {
        scanner.move_to(position);
        let Ok(header) = BatchHeader::parse(scanner.bytes(HEADER_BYTES)?) else { continue };
        let is_plausible = header.base_offset > segment.extent.next_offset
            && segment.can_address(&header)
            && position + header.size() as u64 <= size;
        if is_plausible {
            false_headers += 1;
            if false_headers > MAX_FALSE_HEADERS || scanner.inspect(&header, |_| Ok(())).unless_damaged()?.is_some() {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
