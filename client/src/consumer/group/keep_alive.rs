//! Keeping the offsets of quiet partitions from expiring.
//!
//! Under `assign` and the consumer protocol, Kafka counts `offsets.retention.minutes` from each offset's last commit. So
//! a partition with no traffic would lose its offset, and a restart would skip or replay. Each round fetches the offsets
//! of such partitions and commits them again. It does not commit our own position, so an operator's reset stands.

use std::time::Duration;

use tokio::time::Instant;

use super::offset_fetch::{FetchedOffsets, WantedOffset};
use crate::{
    consumer::{
        Offset, Offsets,
        assignment::{Assignment, Partition},
        offsets::CommitOffset,
    },
    time::Alarm,
};

/// A partition is committed again after at most two of these, and the shortest retention that Kafka allows is a minute.
const INTERVAL: Duration = Duration::from_secs(20);

#[derive(Debug)]
pub(super) struct KeepAlive {
    due_at: Instant,
    /// What the round has fetched. It must be the next to be committed, or it could undo a later commit.
    fetched: Offsets,
}

fn is_quiet(partition: &Partition) -> bool {
    let is_ours = !partition.ownership().is_revoking() && !partition.ownership().is_for_another_topic();
    is_ours && !partition.group_offset().was_committed_lately()
}

impl KeepAlive {
    pub(super) fn new(now: Instant) -> Self {
        Self { due_at: now + INTERVAL, fetched: Offsets::new() }
    }

    pub(super) fn is_due(&self, now: Instant, alarm: &mut Alarm) -> bool {
        alarm.reached(self.due_at, now)
    }

    /// Has the next round begin at once. An offset that a partition resumes from may be about to expire, and a consumer
    /// that only ever runs for a moment would never renew it.
    pub(super) fn on_resumed(&mut self, now: Instant) {
        self.due_at = now;
    }

    /// Begins a round, and returns the partitions whose offsets must be fetched for it.
    pub(super) fn begin(&mut self, assignment: &mut Assignment, now: Instant, alarm: &mut Alarm) -> Vec<WantedOffset> {
        self.due_at = now + INTERVAL;
        alarm.set(self.due_at);
        let quiet = assignment.iter().filter(|partition| is_quiet(partition)).map(WantedOffset::of).collect();
        assignment.for_each_mut(|partition| partition.group_offset_mut().begin_keep_alive_round());
        quiet
    }

    pub(super) fn on_fetched(
        &mut self,
        wanted: &[WantedOffset],
        fetched: &FetchedOffsets<'_>,
        assignment: &mut Assignment,
    ) {
        let offsets = wanted.iter().filter_map(|wanted| {
            let ours = assignment.current(&wanted.partition, wanted.token)?.progress().committed();
            // If the offset has expired already, as after a long outage, ours is the last that the group had.
            let offset = fetched.committed(&wanted.partition).ok()?.or(ours.map(Offset::new))?;
            Some(CommitOffset::new(&wanted.partition, offset, wanted.token))
        });
        self.fetched = Offsets::from_commits(offsets);
    }

    /// The offsets to commit again, if a round has just fetched any.
    pub(super) fn take_fetched(&mut self, assignment: &mut Assignment) -> Option<Offsets> {
        let mut offsets = std::mem::take(&mut self.fetched);
        offsets.retain(|offset| {
            !assignment.is_in_open_transaction(offset.partition())
                && assignment.owner_of(offset).is_some_and(|partition| is_quiet(&partition))
        });
        Some(offsets).filter(|offsets| !offsets.is_empty())
    }
}
