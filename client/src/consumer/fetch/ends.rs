//! Asking where the partitions end that are not being fetched, so that their lag stays true.
//!
//! A partition is not fetched while it is paused or the prefetch buffer is full, which is just when lag matters.

use std::time::Duration;

use ottla_protocol::messages::list_offsets::{ListOffsetsRequest, ListOffsetsResponse};
use tokio::time::Instant;

use super::calls::{self, Ask};
use crate::{
    Result,
    consumer::{Seek, assignment::Assignment},
    metadata::Snapshot,
    net::ByNode,
    settings::ConsumerConfig,
    time::Alarm,
};

const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct EndLookups {
    due_at: Option<Instant>,
    in_flight: ByNode<Vec<Ask>>,
}

impl EndLookups {
    /// The requests that are due, each with its node.
    pub(super) fn requests(
        &mut self,
        assignment: &Assignment,
        snapshot: &Snapshot,
        config: &ConsumerConfig,
        now: Instant,
        alarm: &mut Alarm,
    ) -> Vec<(i32, ListOffsetsRequest)> {
        if assignment.cursors.is_empty() || !alarm.reached(*self.due_at.get_or_insert(now + INTERVAL), now) {
            return Vec::new();
        }
        alarm.set(*self.due_at.insert(now + INTERVAL));
        let mut wanted = ByNode::<Vec<Ask>>::new();
        for (partition, cursor) in &assignment.cursors {
            let is_fetched = cursor.fetched_at.is_some_and(|at| now < at + config.fetch_max_wait + INTERVAL);
            if is_fetched || cursor.position.is_none() {
                continue;
            }
            let Some(topic) = snapshot.topic(partition.topic()) else { continue };
            let Some(leader) = topic.leader(partition.partition()) else { continue };
            let Some(node) = leader.node.filter(|node| !self.in_flight.contains_key(node)) else { continue };
            wanted.entry(node).or_default().push(Ask {
                partition: partition.clone(),
                topic_id: topic.id,
                leader_epoch: leader.epoch,
                token: cursor.token,
                source: cursor.source,
                target: Seek::End,
            });
        }
        let requests = wanted.iter().map(|(node, asks)| (*node, calls::look_up(asks, config))).collect();
        self.in_flight.extend(wanted);
        requests
    }

    /// Gives whether the answer suggests that a leader has moved, or that a topic was made again.
    pub(super) fn on_response(
        &mut self,
        node: i32,
        response: Result<ListOffsetsResponse>,
        assignment: &mut Assignment,
    ) -> bool {
        let asks = self.in_flight.remove(&node).unwrap_or_default();
        let mut needs_metadata = false;
        for (ask, found) in asks.iter().zip(calls::looked_up(&asks, response)) {
            let Some(cursor) = assignment.current(&ask.partition, ask.token) else { continue };
            match found {
                Ok(end) if end.offset >= 0 => needs_metadata |= cursor.end.replace(end.offset) > Some(end.offset),
                _ => needs_metadata = true,
            }
        }
        needs_metadata
    }
}
