//! The data directory: a format file, a lock, the controller's log, and a directory for each node.

mod node;

use std::{
    fmt::Debug,
    path::{Path, PathBuf},
    sync::Arc,
};

pub use node::{NodeDirectory, Presence};

use crate::{
    Error, Log, LogConfig, Result,
    error::Expected,
    fs::{DiskFileSystem, FileSystem, MemoryFileSystem},
};

/// The version of the layout that this release writes, and the newest that it reads.
pub const FORMAT_VERSION: u32 = 2;

const FORMAT_FILE: &str = "ottla.format";
/// Room that is held back for the controller, so that a topic can be deleted on a full disk.
const RESERVE_FILE: &str = "reserve";
const RESERVE_BYTES: u64 = 1 << 20;
/// It is given up in parts, since a producer may take what is freed before the controller can.
const RESERVE_PART_BYTES: u64 = 64 << 10;
const NODE_PREFIX: &str = "node-";

/// Everything that a broker stores. It is locked until this, and every node and log opened from it, is dropped.
#[derive(Debug, Clone)]
pub struct DataDirectory {
    fs: Arc<dyn FileSystem>,
    path: PathBuf,
    lock: Option<Arc<dyn Debug + Send + Sync>>,
}

impl DataDirectory {
    /// A new, empty directory in memory. A node that is dropped can be opened again while a clone of this lasts.
    pub fn in_memory() -> Self {
        Self { fs: Arc::new(MemoryFileSystem::default()), path: PathBuf::new(), lock: None }
    }

    /// Opens a directory on disk, or makes it.
    pub fn on_disk(path: impl AsRef<Path>) -> Result<Self> {
        // Files are reopened by path, which must keep its meaning if the program changes its working directory.
        let path = path.as_ref();
        let absolute = std::path::absolute(path).map_err(|cause| Error::io("find the directory", path, cause))?;
        Self::open(Arc::new(DiskFileSystem::default()), absolute)
    }

    /// Opens a directory, or makes it. Fails if another broker has it, or if a newer release wrote it.
    ///
    /// One in an older format is marked as being in this one, so that an older release refuses it by its version.
    pub fn open(fs: Arc<dyn FileSystem>, path: impl Into<PathBuf>) -> Result<Self> {
        let path = path.into();
        create_durably(&*fs, &path)?;
        let format_path = path.join(FORMAT_FILE);
        let incompatible = |reason| Error::Incompatible { path: format_path.clone(), reason };
        let format = read_properties(&*fs, &format_path)?;
        let version = format.map(|format| property(&format, "version").and_then(|text| text.parse::<u64>().ok()));
        match version {
            Some(Some(version)) if version > FORMAT_VERSION.into() => {
                return Err(incompatible(format!(
                    "it has format {version}, and this release reads up to format {FORMAT_VERSION}: use a newer Ottla"
                )));
            }
            Some(None | Some(0)) => return Err(incompatible("it does not give a format version".into())),
            None if fs.list(&path)?.iter().any(|name| name == node::IDENTITY_FILE) => {
                let reason = "it is the log directory of one Kafka node: choose an empty directory, or one of Ottla's";
                return Err(Error::Incompatible { path, reason: reason.into() });
            }
            _ => {}
        }
        let lock = fs.lock(&path.join(".lock"))?.ok_or_else(|| Error::Locked(path.clone()))?;
        if version != Some(Some(FORMAT_VERSION.into())) {
            fs.replace(&format_path, format!("version={FORMAT_VERSION}\n").as_bytes(), true)?;
            fs.sync(&path)?;
        }
        Ok(Self { fs, path, lock: Some(lock.into()) })
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Opens the controller's log, or makes it. Set `flush_messages` to 1 for an append to survive a power loss.
    ///
    /// Each append saves the recovery point, and a log that ends below that is refused as damaged.
    pub fn open_metadata_log(&self, config: LogConfig, now_ms: i64) -> Result<Log> {
        let directory = NodeDirectory::open(self.clone(), self.path.join("metadata"), None)?;
        directory.open_controller_log(config, now_ms)
    }

    /// Takes as much of the reserved room as is missing and free.
    pub fn fill_reserve(&self) -> Result<()> {
        let path = self.path.join(RESERVE_FILE);
        let file = self.fs.open(&path).unless_missing()?.map_or_else(|| self.fs.create(&path), Ok)?;
        for start in (file.size()?..RESERVE_BYTES).step_by(RESERVE_PART_BYTES as usize) {
            // Zeros would take no room on a file system that compresses.
            let mut part = vec![0; RESERVE_PART_BYTES.min(RESERVE_BYTES - start) as usize];
            fastrand::Rng::with_seed(start).fill(&mut part);
            file.append([&part, &[]])?;
        }
        Ok(())
    }

    /// Frees a part of the reserved room. Returns `false` if none is left.
    pub fn draw_on_reserve(&self) -> Result<bool> {
        let Some(file) = self.fs.open(&self.path.join(RESERVE_FILE)).unless_missing()? else { return Ok(false) };
        let size = file.size()?;
        file.truncate(size.saturating_sub(RESERVE_PART_BYTES))?;
        Ok(size > 0)
    }

    /// The ids of the nodes that have a directory, in order.
    pub fn node_ids(&self) -> Result<Vec<i32>> {
        let names = self.fs.list(&self.path)?;
        let mut ids: Vec<i32> = names.iter().filter_map(|name| name.strip_prefix(NODE_PREFIX)?.parse().ok()).collect();
        ids.sort_unstable();
        Ok(ids)
    }

    /// Opens a node's directory, or makes it. Fails if it belongs to another cluster.
    pub fn open_node(&self, node_id: i32, cluster_id: &str) -> Result<NodeDirectory> {
        NodeDirectory::open(
            self.clone(),
            self.path.join(format!("{NODE_PREFIX}{node_id}")),
            Some((node_id, cluster_id)),
        )
    }
}

/// Makes a directory that a power loss cannot take away, and the same for its parents.
fn create_durably(fs: &dyn FileSystem, path: &Path) -> Result<()> {
    let Some(parent) = path.parent() else { return Ok(()) };
    if fs.list(path).unless_missing()?.is_none_or(|names| names.is_empty()) {
        if fs.list(parent).unless_missing()?.is_none() {
            create_durably(fs, parent)?;
        }
        fs.create_directory(path)?;
        fs.sync(parent)?;
    }
    Ok(())
}

fn read_properties(fs: &dyn FileSystem, path: &Path) -> Result<Option<Vec<(String, String)>>> {
    let content = fs.read(path).unless_missing()?;
    let parsed = content.map(|content| ottla_settings::properties::parse(&content)).transpose();
    parsed.map_err(|cause| Error::damaged(path, 0, cause))
}

fn property<'a>(properties: &'a [(String, String)], name: &str) -> Option<&'a str> {
    properties.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
}
