//! The entries of `.index`, `.timeindex` and `.txnindex` files.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

use bytes::Buf;

use super::{
    Arguments, base_offset,
    line::{Dump, Line},
    segment::Segment,
};
use crate::failure::Result;

/// A file's entries of `N` bytes each.
fn entries<const N: usize>(path: &Path) -> Result<impl Iterator<Item = Result<[u8; N]>> + use<N>> {
    let mut file = BufReader::new(File::open(path)?);
    Ok(std::iter::from_fn(move || {
        if file.fill_buf().is_ok_and(|rest| rest.is_empty()) {
            return None;
        }
        let mut entry = [0; N];
        Some(file.read_exact(&mut entry).map(|()| entry).map_err(|cause| match cause.kind() {
            io::ErrorKind::UnexpectedEof => "it ends in the middle of an entry".into(),
            _ => cause.into(),
        }))
    }))
}

/// The index's `.log`, to check it against. An index that was copied without it can still be printed.
fn segment_of(arguments: &Arguments, index: &Path) -> Result<Option<Segment>> {
    let path = index.with_extension("log");
    let segment = Segment::open(&path).map_err(|cause| format!("cannot check it against {}: {cause}", path.display()));
    Ok(if arguments.only_checks() { Some(segment?) } else { segment.ok() })
}

impl Arguments {
    fn only_checks(&self) -> bool {
        self.verify_index_only || self.index_sanity_check
    }
}

/// Prints an index's entries, and fails at the end with the first thing that is wrong with them.
///
/// `read` gives an entry's offset, its line, and what is wrong with it. An index that is in use, or was at a crash, is
/// padded with zeros. As in Kafka's tool, those end the dump unless they are the first entry.
fn dump_entries<const N: usize>(
    arguments: &Arguments,
    dump: &mut Dump<'_>,
    mut read: impl FnMut(&[u8], Line) -> Result<(Line, Option<String>)>,
) -> Result {
    let mut first_fault = None;
    for (index, entry) in entries::<N>(dump.path)?.enumerate() {
        let entry = entry?;
        let line = dump.line("entry", "");
        let is_padding = entry == [0; N];
        if is_padding && (index > 0 || dump.json) {
            break;
        }
        let (line, fault) = read(&entry, line)?;
        first_fault = first_fault.or(fault.filter(|_| !is_padding));
        if !arguments.only_checks() {
            dump.write(line)?;
        }
    }
    if let Some(fault) = first_fault {
        return Err(fault.into());
    }
    if arguments.index_sanity_check {
        dump.remark(format!("{} passed sanity check.", dump.path.display()))?;
    }
    Ok(())
}

pub(super) fn dump_offsets(arguments: &Arguments, dump: &mut Dump<'_>) -> Result {
    if dump.path.metadata()?.len() == 0 {
        return Ok(dump.remark(format!("{} is empty.", dump.path.display()))?);
    }
    let base = base_offset(dump.path)?;
    let mut segment = segment_of(arguments, dump.path)?;
    dump_entries::<8>(arguments, dump, |mut entry, line| {
        let offset = base.saturating_add(entry.get_i32().into());
        let position = entry.get_u32();
        let found = segment.as_mut().map(|segment| segment.header_at(position.into()).ok().flatten());
        let fault = match found.map(|header| header.map(|header| header.last_offset())) {
            Some(None) => Some(format!("it puts offset {offset} at position {position}, where no batch starts")),
            Some(Some(last)) if last != offset => {
                Some(format!("it puts offset {offset} at position {position}, where the batch ends at offset {last}"))
            }
            _ => None,
        };
        Ok((line.field("offset", offset).field("position", position), fault))
    })
}

pub(super) fn dump_times(arguments: &Arguments, dump: &mut Dump<'_>) -> Result {
    let base = base_offset(dump.path)?;
    let mut segment = segment_of(arguments, dump.path)?;
    let mut position = 0;
    dump_entries::<12>(arguments, dump, |mut entry, line| {
        let timestamp = entry.get_i64();
        let offset = base.saturating_add(entry.get_i32().into());
        let fault = segment.as_mut().and_then(|segment| {
            loop {
                match segment.header_at(position).ok().flatten() {
                    Some(header) if header.last_offset() < offset => position += header.size() as u64,
                    Some(header) if (header.last_offset(), header.max_timestamp) == (offset, timestamp) => return None,
                    _ => return Some(format!("no batch with the timestamp {timestamp} ends at offset {offset}")),
                }
            }
        });
        Ok((line.field("timestamp", timestamp).field("offset", offset), fault))
    })
}

pub(super) fn dump_aborted(dump: &mut Dump<'_>) -> Result {
    for entry in entries::<34>(dump.path)? {
        let mut entry = &entry?[..];
        let line = dump.line("aborted_transaction", "").field("version", entry.get_i16());
        let names = ["producerId", "firstOffset", "lastOffset", "lastStableOffset"];
        dump.write(names.into_iter().fold(line, |line, name| line.field(name, entry.get_i64())))?;
    }
    Ok(())
}
