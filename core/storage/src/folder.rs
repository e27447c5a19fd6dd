//! One partition's directory: what its files are called, and which of them have changes that are not yet durable.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    path::{MAIN_SEPARATOR_STR, Path, PathBuf},
    sync::Arc,
};

use crate::{
    Result,
    error::Expected,
    fs::{File, FileSystem},
};

/// An offset in a name is padded to this width.
const OFFSET_ZEROS: &str = "00000000000000000000";
const MAX_NAME_BYTES: usize = 40;

/// The files that are named after an offset.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Log,
    OffsetIndex,
    TimeIndex,
    TransactionIndex,
    Snapshot,
}

impl Kind {
    /// The files of a segment. A segment exists while its log does, so that comes last.
    pub(crate) const SEGMENT: [Self; 4] = [Self::OffsetIndex, Self::TimeIndex, Self::TransactionIndex, Self::Log];

    fn extension(self) -> &'static str {
        ["log", "index", "timeindex", "txnindex", "snapshot"][self as usize]
    }
}

/// How far a file is on its way into or out of the log.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    Live,
    /// Compaction is writing it.
    Cleaned,
    /// Compaction has finished it, and it is to replace the live one.
    Swap,
    /// Apache Kafka was about to remove it.
    Deleted,
}

impl Stage {
    fn suffix(self) -> &'static str {
        ["", ".cleaned", ".swap", ".deleted"][self as usize]
    }
}

/// A file of the partition, or its directory.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Name {
    Numbered(i64, Kind, Stage),
    LeaderEpochs,
    PartitionMetadata,
    Directory,
    /// The node's directory, which holds this one's name.
    Parent,
}

impl Name {
    pub(crate) fn live(offset: i64, kind: Kind) -> Self {
        Self::Numbered(offset, kind, Stage::Live)
    }
}

fn parse_numbered(name: &str) -> Option<(i64, Kind, Stage)> {
    let (digits, rest) = name.split_once('.')?;
    let offset = digits.parse().ok().filter(|_| digits.len() == 20 && digits.bytes().all(|b| b.is_ascii_digit()))?;
    let (kind, suffix) = (Kind::SEGMENT.into_iter().chain([Kind::Snapshot]))
        .find_map(|kind| Some((kind, rest.strip_prefix(kind.extension())?)))?;
    let stages = [Stage::Live, Stage::Cleaned, Stage::Swap, Stage::Deleted];
    Some((offset, kind, stages.into_iter().find(|stage| stage.suffix() == suffix)?))
}

/// Every change to a partition's files is noted here, so that a flush syncs those and no others.
#[derive(Debug)]
pub(crate) struct Folder {
    pub(crate) fs: Arc<dyn FileSystem>,
    directory: PathBuf,
    /// The number of each file's latest change. A flush that began before that change does not cover it.
    unsynced: BTreeMap<Name, u64>,
    changes: u64,
    /// Once compaction may have left gaps, the batches no longer say where each leader epoch starts. From then on a
    /// power loss must not be able to tear the file that does.
    pub(crate) may_have_gaps: bool,
    /// The controller's log, which may not lose even its last batch: what that granted would be granted again.
    pub(crate) is_vital: bool,
}

impl Folder {
    pub(crate) fn new(fs: Arc<dyn FileSystem>, directory: PathBuf) -> Self {
        Self { fs, directory, unsynced: BTreeMap::new(), changes: 0, may_have_gaps: false, is_vital: false }
    }

    pub(crate) fn directory(&self) -> &Path {
        &self.directory
    }

    pub(crate) fn path(&self, name: Name) -> PathBuf {
        match name {
            Name::Numbered(offset, kind, stage) => {
                let digits = offset.to_string();
                let zeros = &OFFSET_ZEROS[digits.len()..];
                self.file(&[zeros, &digits, ".", kind.extension(), stage.suffix()])
            }
            Name::LeaderEpochs => self.file(&["leader-epoch-checkpoint"]),
            Name::PartitionMetadata => self.file(&["partition.metadata"]),
            Name::Directory => self.directory.clone(),
            Name::Parent => self.directory.parent().unwrap_or(&self.directory).to_owned(),
        }
    }

    /// The file whose name is these parts together.
    fn file(&self, parts: &[&str]) -> PathBuf {
        let mut path = OsString::with_capacity(self.directory.as_os_str().len() + MAX_NAME_BYTES);
        path.push(&self.directory);
        path.push(MAIN_SEPARATOR_STR);
        parts.iter().for_each(|part| path.push(part));
        path.into()
    }

    /// The files that are named after an offset, in order. Any other file is left out, and so left alone.
    pub(crate) fn list(&self) -> Result<Vec<(i64, Kind, Stage)>> {
        Ok(self.fs.list(&self.directory)?.iter().filter_map(|name| parse_numbered(name)).collect())
    }

    pub(crate) fn changed(&mut self, name: Name) {
        if !self.fs.is_volatile() {
            self.changes += 1;
            self.unsynced.insert(name, self.changes);
        }
    }

    pub(crate) fn open(&self, name: Name) -> Result<Option<Box<dyn File>>> {
        self.fs.open(&self.path(name)).unless_missing()
    }

    pub(crate) fn create(&mut self, name: Name) -> Result<Box<dyn File>> {
        self.changed(name);
        self.changed(Name::Directory);
        self.fs.create(&self.path(name))
    }

    pub(crate) fn replace(&mut self, name: Name, content: &[u8]) -> Result<()> {
        self.changed(name);
        self.changed(Name::Directory);
        self.fs.replace(&self.path(name), content, self.may_have_gaps)
    }

    /// Renames a file that is already durable.
    pub(crate) fn rename(&mut self, from: Name, to: Name) -> Result<()> {
        self.changed(Name::Directory);
        self.fs.rename(&self.path(from), &self.path(to))
    }

    /// Removes a file if it is there.
    pub(crate) fn remove(&mut self, name: Name) -> Result<()> {
        self.changed(Name::Directory);
        self.fs.remove(&self.path(name)).unless_missing()?;
        self.unsynced.remove(&name);
        Ok(())
    }

    /// Removes a segment. Its log goes first, because stray indexes are harmless and missing ones cost a rebuild.
    pub(crate) fn remove_segment(&mut self, base_offset: i64, stage: Stage) -> Result<()> {
        Kind::SEGMENT.into_iter().rev().try_for_each(|kind| self.remove(Name::Numbered(base_offset, kind, stage)))
    }

    /// Syncs one file now, if it has changed.
    pub(crate) fn sync(&mut self, name: Name) -> Result<()> {
        if self.unsynced.contains_key(&name) {
            self.fs.sync(&self.path(name))?;
            self.unsynced.remove(&name);
        }
        Ok(())
    }

    /// The paths to sync, files before directories, and the number to give to [`synced`](Self::synced) afterwards.
    pub(crate) fn unsynced(&self) -> (Vec<PathBuf>, u64) {
        (self.unsynced.keys().map(|&name| self.path(name)).collect(), self.changes)
    }

    pub(crate) fn synced(&mut self, changes: u64) {
        self.unsynced.retain(|_, change| *change > changes);
    }
}
