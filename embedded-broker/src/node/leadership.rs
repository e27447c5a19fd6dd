//! What a leader knows of its followers, from which come the high watermark and the in-sync set. It does no IO.

use std::sync::{Arc, Weak};

use super::Node;
use crate::controller::Partition;

#[derive(Debug)]
pub(super) struct Leadership {
    followers: Vec<Follower>,
    /// The controller's word.
    partition: Arc<Partition>,
    has_enough_in_sync: bool,
    /// Where the log ended when the epoch began, once the log has been asked.
    pub(super) start_offset: Option<i64>,
}

#[derive(Debug)]
struct Follower {
    node_id: i32,
    /// What it last reported in this epoch.
    end_offset: i64,
    /// It has caught up, and the controller has yet to hear of it. The high watermark waits for it already.
    /// A node that restarts meanwhile is another one, and may have less.
    joining: Option<Weak<Node>>,
    behind: Option<Behind>,
}

/// A follower under constant load is never at the end, so it is judged by how long it takes to reach a past end.
#[derive(Debug, Clone, Copy)]
struct Behind {
    goal_offset: i64,
    since_ms: i64,
}

impl Leadership {
    /// For a new epoch. [`assign`](Self::assign) must follow.
    pub(super) fn new(partition: Arc<Partition>) -> Self {
        Self { followers: Vec::new(), partition, has_enough_in_sync: false, start_offset: None }
    }

    /// Takes on what the controller says, within one epoch.
    pub(super) fn assign(&mut self, partition: &Arc<Partition>, min_in_sync: usize) {
        self.partition = partition.clone();
        self.has_enough_in_sync = partition.has_enough_in_sync(min_in_sync);
        self.followers.retain(|follower| partition.replicas.contains(&follower.node_id));
        for &node_id in partition.replicas.iter().filter(|&&id| id != partition.leader) {
            match self.followers.iter_mut().find(|follower| follower.node_id == node_id) {
                Some(follower) if self.partition.in_sync.contains(&node_id) => follower.joining = None,
                Some(_) => {}
                None => self.followers.push(Follower { node_id, end_offset: 0, joining: None, behind: None }),
            }
        }
    }

    pub(super) fn has_enough_in_sync(&self) -> bool {
        self.has_enough_in_sync
    }

    /// How far every replica that could be elected has the log. `None` while too few are in sync to move on.
    pub(super) fn replicated_offset(&mut self, end_offset: i64, now_ms: impl Fn() -> i64) -> Option<i64> {
        let mut replicated = end_offset;
        for follower in &mut self.followers {
            if follower.end_offset >= end_offset {
                follower.behind = None;
            } else if follower.behind.is_none_or(|behind| follower.end_offset >= behind.goal_offset) {
                follower.behind = Some(Behind { goal_offset: end_offset, since_ms: now_ms() });
            }
            if follower.joining.is_some() || self.partition.in_sync.contains(&follower.node_id) {
                replicated = replicated.min(follower.end_offset);
            }
        }
        self.has_enough_in_sync.then_some(replicated)
    }

    /// Whether a report of this end would change anything.
    pub(super) fn lacks_report(&self, node_id: i32, end_offset: i64) -> bool {
        self.followers.iter().any(|follower| {
            let is_counted = follower.joining.is_some() || self.partition.in_sync.contains(&node_id);
            follower.node_id == node_id && (follower.end_offset != end_offset || !is_counted)
        })
    }

    /// Notes how far a follower has copied. Returns whether it should now be added to the in-sync set.
    pub(super) fn report(&mut self, node: &Arc<Node>, end_offset: i64, high_watermark: i64) -> bool {
        let Some(follower) = self.followers.iter_mut().find(|follower| follower.node_id == node.id) else {
            return false;
        };
        follower.end_offset = end_offset;
        // A new leader's high watermark may be below what the last one acknowledged, and its start offset is not.
        let joins = !self.partition.in_sync.contains(&node.id)
            && end_offset >= high_watermark.max(self.start_offset.unwrap_or(0));
        if joins {
            (follower.joining, follower.behind) = (Some(Arc::downgrade(node)), None);
        }
        joins
    }

    /// The in-sync set as it should be, if that differs or a follower that was joining is gone.
    pub(super) fn isr_change(&mut self, behind_since_ms: i64) -> Option<Vec<i32>> {
        let (mut in_sync, mut is_due) = (self.partition.in_sync.clone(), false);
        for follower in &mut self.followers {
            if let Some(joining) = &follower.joining {
                is_due = true;
                match joining.upgrade().is_some_and(|node| node.is_active()) {
                    true => in_sync.push(follower.node_id),
                    false => follower.joining = None,
                }
            } else if follower.behind.is_some_and(|behind| behind.since_ms <= behind_since_ms) {
                in_sync.retain(|&id| id != follower.node_id);
            }
        }
        (is_due || in_sync != self.partition.in_sync).then_some(in_sync)
    }
}
