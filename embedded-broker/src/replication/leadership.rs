//! What a leader knows of its followers in one epoch. It does no IO.
//!
//! Inputs: the controller's state of the partition, each follower's fetches, and the log's end with the time.
//! Outputs: how far the high watermark may go, and the in-sync set to ask the controller for.
//!
//! It keeps true that every replica that could be elected has all that lies below the high watermark. So a follower
//! counts from the moment that it has caught up, and stops counting only once the controller has said so.

use std::sync::Arc;

use crate::{
    interconnect::{IsrChange, ReplicaFetch},
    metadata::{MetadataImage, NodeRun, Partition, PartitionId},
};

#[derive(Debug)]
pub(super) struct Leadership {
    followers: Vec<Follower>,
    /// As the controller last published it.
    partition: Arc<Partition>,
    has_enough_in_sync: bool,
    /// Where the log ended when the epoch began, once the log has been asked.
    epoch_start_offset: Option<i64>,
}

#[derive(Debug)]
struct Follower {
    offsets: FollowerOffsets,
    /// This run of it has caught up, and the controller has yet to hear of it. The high watermark waits for it already.
    joining: Option<NodeRun>,
    behind: Option<Behind>,
}

/// What a follower last reported in this epoch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct FollowerOffsets {
    pub(crate) node_id: i32,
    pub(crate) log_start: i64,
    pub(crate) log_end: i64,
}

/// A follower under constant load is never at the end, so it is judged by how long it takes to reach a past end.
#[derive(Debug, Clone, Copy)]
struct Behind {
    goal_offset: i64,
    since_ms: i64,
}

impl FollowerOffsets {
    fn of(fetch: &ReplicaFetch) -> Self {
        Self { node_id: fetch.follower.node_id, log_start: fetch.log_start, log_end: fetch.log_end }
    }
}

impl Follower {
    fn holds_high_watermark(&self, partition: &Partition) -> bool {
        self.joining.is_some() || partition.in_sync.contains(&self.offsets.node_id)
    }
}

impl Leadership {
    /// Begins an epoch. [`assign`](Self::assign) must follow.
    pub(super) fn new(partition: Arc<Partition>) -> Self {
        Self { followers: Vec::new(), partition, has_enough_in_sync: false, epoch_start_offset: None }
    }

    /// Takes on what the controller says, within one epoch.
    pub(super) fn assign(&mut self, partition: &Arc<Partition>, min_in_sync: usize) {
        self.partition = partition.clone();
        self.has_enough_in_sync = partition.has_enough_in_sync(min_in_sync);
        self.followers.retain(|follower| partition.replicas.contains(&follower.offsets.node_id));
        for &node_id in partition.replicas.iter().filter(|&&id| id != partition.leader) {
            match self.followers.iter_mut().find(|follower| follower.offsets.node_id == node_id) {
                Some(follower) if partition.in_sync.contains(&node_id) => follower.joining = None,
                Some(_) => {}
                None => {
                    let offsets = FollowerOffsets { node_id, log_start: 0, log_end: 0 };
                    self.followers.push(Follower { offsets, joining: None, behind: None });
                }
            }
        }
    }

    pub(super) fn has_enough_in_sync(&self) -> bool {
        self.has_enough_in_sync
    }

    pub(super) fn epoch_start_offset(&self) -> Option<i64> {
        self.epoch_start_offset
    }

    /// Takes the first end offset that it is given as the start of the epoch.
    pub(super) fn note_log_end(&mut self, end_offset: i64) {
        self.epoch_start_offset.get_or_insert(end_offset);
    }

    pub(super) fn followers(&self) -> Vec<FollowerOffsets> {
        self.followers.iter().map(|follower| follower.offsets).collect()
    }

    /// How far every replica that could be elected has the log. `None` while too few are in sync to move on.
    pub(super) fn replicated_offset(&mut self, end_offset: i64, now_ms: impl Fn() -> i64) -> Option<i64> {
        let mut replicated = end_offset;
        for follower in &mut self.followers {
            let reached = follower.offsets.log_end;
            if reached >= end_offset {
                follower.behind = None;
            } else if follower.behind.is_none_or(|behind| reached >= behind.goal_offset) {
                follower.behind = Some(Behind { goal_offset: end_offset, since_ms: now_ms() });
            }
            if follower.holds_high_watermark(&self.partition) {
                replicated = replicated.min(reached);
            }
        }
        self.has_enough_in_sync.then_some(replicated)
    }

    /// Whether [`record_fetch`](Self::record_fetch) could change anything.
    pub(super) fn is_news(&self, fetch: &ReplicaFetch) -> bool {
        let offsets = FollowerOffsets::of(fetch);
        let follower = self.followers.iter().find(|follower| follower.offsets.node_id == offsets.node_id);
        follower.is_some_and(|follower| follower.offsets != offsets || !follower.holds_high_watermark(&self.partition))
    }

    /// Notes how far a follower has copied. Returns whether it should now be added to the in-sync set.
    pub(super) fn record_fetch(&mut self, fetch: &ReplicaFetch, high_watermark: i64) -> bool {
        let node_id = fetch.follower.node_id;
        let Some(follower) = self.followers.iter_mut().find(|follower| follower.offsets.node_id == node_id) else {
            return false;
        };
        follower.offsets = FollowerOffsets::of(fetch);
        // A new leader's high watermark may be below what the last leader acknowledged. Its epoch's start is not.
        let needed_offset = high_watermark.max(self.epoch_start_offset.unwrap_or(0));
        let joins = !self.partition.in_sync.contains(&node_id) && fetch.log_end >= needed_offset;
        if joins {
            follower.joining = Some(fetch.follower);
            follower.behind = None;
        }
        joins
    }

    /// The change to ask for, if any. A follower that has been behind since `behind_since_ms` or before is dropped.
    ///
    /// When a joining follower has stopped, the set is asked for unchanged. Its publication moves the high watermark
    /// on.
    pub(super) fn isr_change(
        &mut self,
        partition: PartitionId,
        behind_since_ms: i64,
        image: &MetadataImage,
    ) -> Option<IsrChange> {
        let mut in_sync = self.partition.in_sync.clone();
        let mut joining = Vec::new();
        let mut is_due = false;
        for follower in &mut self.followers {
            match follower.joining {
                Some(run) if image.is_running(run) => {
                    in_sync.push(run.node_id);
                    joining.push(run);
                }
                Some(_) => {
                    follower.joining = None;
                    is_due = true;
                }
                None if follower.behind.is_some_and(|behind| behind.since_ms <= behind_since_ms) => {
                    in_sync.retain(|&id| id != follower.offsets.node_id);
                }
                None => {}
            }
        }
        is_due |= in_sync != self.partition.in_sync;
        is_due.then(|| IsrChange { partition, based_on: self.partition.clone(), in_sync, joining })
    }
}
