//! Files in memory that can stop working, run out of room, and lose what was never synced.

use std::{
    fmt::{self, Debug},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;

use super::{
    File, FileSystem, SECTOR_BYTES,
    memory::{Content, Entries, Inode, MemoryFile, MemoryFileSystem},
};
use crate::{Error, Result};

/// What a power loss does to the changes that were not synced.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PowerLoss {
    /// All of them are lost.
    Total,
    /// Each file and directory keeps its own share of them, oldest first, as this seed decides. A file may end in the
    /// middle of a write, or in zeros.
    Partial(u64),
}

/// How to take back one change.
enum Undo {
    Append { size: usize },
    Truncate { dropped: Vec<u8> },
}

/// The changes to one file or directory since its last sync, oldest first.
enum Unsynced {
    File(Arc<Mutex<Content>>, Vec<Undo>),
    Directory(Arc<Mutex<Entries>>, Vec<Entries>),
}

impl Unsynced {
    fn is_of(&self, node: &Inode) -> bool {
        match (self, node) {
            (Self::File(ours, _), Inode::File(theirs)) => Arc::ptr_eq(ours, theirs),
            (Self::Directory(ours, _), Inode::Directory(theirs)) => Arc::ptr_eq(ours, theirs),
            _ => false,
        }
    }

    fn lose(self, mut random: Option<&mut fastrand::Rng>) {
        let mut up_to = |most: usize| random.as_mut().map_or(0, |random| random.usize(..=most));
        match self {
            Self::Directory(entries, before) => {
                let kept = up_to(before.len());
                if let Some(before) = before.into_iter().nth(kept) {
                    *entries.lock() = before;
                }
            }
            Self::File(content, mut changes) => {
                let mut content = content.lock();
                let lost = changes.split_off(up_to(changes.len()));
                for (index, change) in lost.into_iter().enumerate().rev() {
                    match change {
                        Undo::Truncate { dropped } => content.append(&dropped),
                        Undo::Append { size } if index > 0 => content.truncate(size),
                        Undo::Append { size } => {
                            let whole = content.size();
                            let torn = size + up_to(content.size() - size);
                            if up_to(1) == 0 {
                                content.truncate(torn);
                            } else {
                                // The new size reached the disk, and the last sectors did not.
                                let end = size.max(torn - torn % SECTOR_BYTES);
                                content.truncate(end);
                                content.append(&vec![0; whole - end]);
                            }
                        }
                    }
                }
            }
        }
    }
}

#[derive(Default)]
struct SimulatedState {
    changes: u64,
    /// The numbers of the changes that fail.
    failing: std::ops::Range<u64>,
    free_bytes: Option<u64>,
    unsynced: Vec<(PathBuf, Unsynced)>,
}

impl SimulatedState {
    fn count(&mut self, action: &'static str, path: &Path) -> Result<()> {
        self.changes += 1;
        if self.failing.contains(&(self.changes - 1)) {
            Err(Error::io(action, path, io::Error::other("the simulated disk has failed")))
        } else {
            Ok(())
        }
    }

    fn unsynced(&mut self, path: &Path, node: Inode) -> &mut Unsynced {
        let index = self.unsynced.iter().position(|(_, unsynced)| unsynced.is_of(&node)).unwrap_or_else(|| {
            let unsynced = match node {
                Inode::File(content) => Unsynced::File(content, Vec::new()),
                Inode::Directory(entries) => Unsynced::Directory(entries, Vec::new()),
            };
            self.unsynced.push((path.to_owned(), unsynced));
            self.unsynced.len() - 1
        });
        &mut self.unsynced[index].1
    }

    fn record(&mut self, file: &MemoryFile, undo: Undo) {
        if let Unsynced::File(_, changes) = self.unsynced(file.path(), Inode::File(file.content.clone())) {
            changes.push(undo);
        }
    }
}

/// A file system for testing failure. Clones share their files. It keeps every unsynced change, so it suits small logs.
///
/// A *change* is a call that creates, writes, truncates, renames, removes or syncs.
#[derive(Clone, Default)]
pub struct SimulatedFileSystem {
    files: MemoryFileSystem,
    state: Arc<Mutex<SimulatedState>>,
}

impl Debug for SimulatedFileSystem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SimulatedFileSystem").finish_non_exhaustive()
    }
}

impl SimulatedFileSystem {
    /// How many changes have been tried.
    pub fn changes(&self) -> u64 {
        self.state.lock().changes
    }

    /// Lets `after` more changes through, and fails the next `count`. A write that fails leaves half of its bytes.
    ///
    /// A count of `u64::MAX` leaves the files as a killed process would. A count of 0 heals.
    pub fn fail(&self, after: u64, count: u64) {
        let mut state = self.state.lock();
        let first = state.changes.saturating_add(after);
        state.failing = first..first.saturating_add(count);
    }

    /// Lets files grow by this much more in all, after which writes find the disk full. `None` is no limit.
    pub fn set_free_bytes(&self, bytes: Option<u64>) {
        self.state.lock().free_bytes = bytes;
    }

    /// Takes back unsynced changes in `directory` and below. Drop the logs that are open there first.
    pub fn lose_power(&self, directory: &Path, loss: PowerLoss) {
        let mut random = match loss {
            PowerLoss::Total => None,
            PowerLoss::Partial(seed) => Some(fastrand::Rng::with_seed(seed)),
        };
        for (_, unsynced) in self.state.lock().unsynced.extract_if(.., |(path, _)| path.starts_with(directory)) {
            unsynced.lose(random.as_mut());
        }
    }

    /// Counts a change to the directory that holds `path`, and remembers how that was before.
    fn change_name(&self, action: &'static str, path: &Path) -> Result<()> {
        let mut state = self.state.lock();
        state.count(action, path)?;
        let (entries, _) = self.files.parent(action, path)?;
        let before = entries.lock().clone();
        if let Unsynced::Directory(_, history) =
            state.unsynced(path.parent().unwrap_or(path), Inode::Directory(entries))
        {
            history.push(before);
        }
        Ok(())
    }
}

#[derive(Debug)]
struct SimulatedFile {
    file: MemoryFile,
    system: SimulatedFileSystem,
}

impl File for SimulatedFile {
    fn path(&self) -> &Path {
        self.file.path()
    }

    fn size(&self) -> Result<u64> {
        self.file.size()
    }

    fn read_at(&self, position: u64, buffer: &mut [u8]) -> Result<()> {
        self.file.read_at(position, buffer)
    }

    fn append(&self, parts: [&[u8]; 2]) -> Result<()> {
        let bytes = parts.concat();
        let mut state = self.system.state.lock();
        let is_first_failure = state.changes == state.failing.start;
        let (written, result) = match (state.count("write to", self.path()), state.free_bytes) {
            (Err(error), _) => (if is_first_failure { bytes.len() / 2 } else { 0 }, Err(error)),
            (Ok(()), Some(free)) if free < bytes.len() as u64 => {
                (free as usize, Err(Error::io("write to", self.path(), ErrorKind::StorageFull)))
            }
            (Ok(()), _) => (bytes.len(), Ok(())),
        };
        state.free_bytes = state.free_bytes.map(|free| free.saturating_sub(written as u64));
        state.record(&self.file, Undo::Append { size: self.size()? as usize });
        self.file.append([&bytes[..written], &[]])?;
        result
    }

    fn truncate(&self, size: u64) -> Result<()> {
        let mut state = self.system.state.lock();
        state.count("truncate", self.path())?;
        let mut dropped = vec![0; self.size()?.saturating_sub(size) as usize];
        self.file.read_at(size, &mut dropped)?;
        state.free_bytes = state.free_bytes.map(|free| free + dropped.len() as u64);
        state.record(&self.file, Undo::Truncate { dropped });
        self.file.truncate(size)
    }
}

impl FileSystem for SimulatedFileSystem {
    fn open(&self, path: &Path) -> Result<Box<dyn File>> {
        Ok(Box::new(SimulatedFile { file: self.files.file(path)?, system: self.clone() }))
    }

    fn create(&self, path: &Path) -> Result<Box<dyn File>> {
        if let Ok(file) = self.open(path) {
            file.truncate(0)?;
            return Ok(file);
        }
        self.change_name("create", path)?;
        self.files.create(path)?;
        self.open(path)
    }

    fn create_directory(&self, path: &Path) -> Result<bool> {
        if self.files.find("create the directory", path).is_err() {
            if let Some(parent) = path.parent() {
                self.create_directory(parent)?;
            }
            self.change_name("create the directory", path)?;
        }
        self.files.create_directory(path)
    }

    fn list(&self, path: &Path) -> Result<Vec<String>> {
        self.files.list(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.change_name("rename", from)?;
        self.files.rename(from, to)
    }

    fn remove(&self, path: &Path) -> Result<()> {
        self.change_name("remove", path)?;
        self.files.remove(path)
    }

    fn sync(&self, path: &Path) -> Result<()> {
        let mut state = self.state.lock();
        state.count("sync", path)?;
        let node = self.files.find("sync", path)?;
        state.unsynced.retain(|(_, unsynced)| !unsynced.is_of(&node));
        Ok(())
    }

    fn lock(&self, path: &Path) -> Result<Option<Box<dyn Debug + Send + Sync>>> {
        self.files.lock(path)
    }
}
