//! The offset at which each leader epoch starts (KIP-101). Epochs and offsets both rise from one entry to the next.

use crate::{
    Result, checkpoint_file,
    error::Expected,
    log_directory::{FileName, LogDirectory},
};

/// Where a leader epoch ends in a log.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct EpochEnd {
    /// The newest epoch that is not above the one asked for.
    pub leader_epoch: i32,
    /// The first offset of the epoch after it, or the log's end.
    pub end_offset: i64,
}

#[derive(Debug, Clone, Copy)]
struct EpochStart {
    epoch: i32,
    offset: i64,
}

#[derive(Debug, Default)]
pub(crate) struct Epochs {
    starts: Vec<EpochStart>,
    /// The file is behind.
    unsaved: bool,
}

impl Epochs {
    /// `None` if the file is missing or torn, which a power loss can cause.
    pub(crate) fn load(log_dir: &LogDirectory) -> Result<Option<Self>> {
        let parse = |words: &[&str]| match words {
            [epoch, offset] => Some(EpochStart { epoch: epoch.parse().ok()?, offset: offset.parse().ok()? }),
            _ => None,
        };
        let starts = checkpoint_file::read(&*log_dir.fs, &log_dir.path(FileName::LeaderEpochs), parse)
            .unless_damaged()?
            .flatten();
        let starts = starts.filter(|starts| starts.is_sorted_by(|a, b| a.epoch < b.epoch && a.offset <= b.offset));
        Ok(starts.map(|starts| Self { starts, unsaved: false }))
    }

    /// No epochs, to be saved over whatever the file holds.
    pub(crate) fn rebuilt() -> Self {
        Self { starts: Vec::new(), unsaved: true }
    }

    pub(crate) fn save(&mut self, log_dir: &mut LogDirectory) -> Result<()> {
        if self.unsaved {
            let text = checkpoint_file::format(
                self.starts.iter().map(|EpochStart { epoch, offset }| format!("{epoch} {offset}")),
            );
            log_dir.replace(FileName::LeaderEpochs, text.as_bytes())?;
            self.unsaved = false;
        }
        Ok(())
    }

    pub(crate) fn latest(&self) -> Option<i32> {
        self.starts.last().map(|start| start.epoch)
    }

    /// Notes that `epoch` has `offset`. Entries that this contradicts, and epochs that wrote nothing, are dropped.
    pub(crate) fn assign(&mut self, epoch: i32, offset: i64) {
        if epoch < 0 || self.starts.last().is_some_and(|last| last.epoch == epoch && last.offset <= offset) {
            return;
        }
        self.starts.retain(|start| start.epoch <= epoch && start.offset < offset);
        if self.latest() != Some(epoch) {
            self.starts.push(EpochStart { epoch, offset });
        }
        self.unsaved = true;
    }

    /// Drops the epochs that start at or after `offset`.
    pub(crate) fn truncate_from(&mut self, offset: i64) {
        let kept = self.starts.partition_point(|start| start.offset < offset);
        self.unsaved |= kept < self.starts.len();
        self.starts.truncate(kept);
    }

    /// Makes the first entry start no earlier than `offset`.
    pub(crate) fn truncate_before(&mut self, offset: i64) {
        if self.starts.first().is_some_and(|start| start.offset < offset) {
            self.starts.drain(..self.starts.partition_point(|start| start.offset <= offset) - 1);
            self.starts[0].offset = offset;
            self.unsaved = true;
        }
    }

    pub(crate) fn at(&self, offset: i64) -> Option<i32> {
        self.starts[..self.starts.partition_point(|start| start.offset <= offset)].last().map(|start| start.epoch)
    }

    pub(crate) fn end_of(&self, epoch: i32, log_end_offset: i64) -> Option<EpochEnd> {
        let (through, later) = self.starts.split_at(self.starts.partition_point(|start| start.epoch <= epoch));
        let leader_epoch = through.last().map_or(epoch, |start| start.epoch);
        let end_offset = match later.first() {
            Some(start) if epoch >= 0 => start.offset,
            None if self.latest() == Some(epoch) => log_end_offset,
            _ => return None,
        };
        Some(EpochEnd { leader_epoch, end_offset })
    }
}
