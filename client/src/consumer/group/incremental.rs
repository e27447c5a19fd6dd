//! Membership under the consumer protocol (KIP-848): one kind of heartbeat joins, reports and leaves.
//!
//! The coordinator sends a target. The member hands back what is not in it, takes up the rest, and reports what it
//! holds. The coordinator gives a partition to another only after that report.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use ottla_protocol::{
    TopicPartition, Uuid,
    messages::consumer_group_heartbeat::{
        ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, JOIN_EPOCH, LEAVE_EPOCH, STATIC_LEAVE_EPOCH,
        TopicPartitions,
    },
};
use tokio::time::Instant;

use super::membership::Membership;
use crate::{Result, metadata::Snapshot, settings::ConsumerConfig, time::wire_ms};

/// Partitions by their topic's id.
type ById = BTreeMap<Uuid, Vec<i32>>;

#[derive(Debug, Default)]
pub(super) struct Incremental {
    /// What the coordinator asks for.
    pub(super) interval: Duration,
    target: ById,
    /// Of the target's topics, as far as they are known.
    names: BTreeMap<Uuid, Arc<str>>,
    /// The target, or the names of its topics, have changed since the member took it up.
    is_behind: bool,
    held: ById,
    /// The topics and partitions that the coordinator has been told of. After a failure, it is told everything.
    reported: Option<(BTreeSet<Arc<str>>, ById)>,
    /// Since when the coordinator has said that another member holds this instance id.
    refused_since: Option<Instant>,
}

/// The member makes up its own id (KIP-1082), so that it can leave even if its join went unanswered.
fn new_member_id() -> String {
    Uuid(fastrand::u128(1 << 64..1 << 127)).to_string()
}

impl Incremental {
    pub(super) fn has_news(&self, topics: &BTreeSet<Arc<str>>) -> bool {
        self.reported.as_ref().is_none_or(|(told, held)| told != topics || *held != self.held)
    }

    pub(super) fn heartbeat(
        &mut self,
        membership: &mut Membership,
        topics: &BTreeSet<Arc<str>>,
        config: &ConsumerConfig,
    ) -> ConsumerGroupHeartbeatRequest {
        if membership.member_id.is_empty() {
            membership.member_id = new_member_id();
        }
        let request = identified(membership, membership.generation.max(JOIN_EPOCH));
        if !self.has_news(topics) {
            return request;
        }
        self.reported = Some((topics.clone(), self.held.clone()));
        let held = self.held.iter().map(|(id, held)| TopicPartitions { topic_id: *id, partitions: held.clone() });
        ConsumerGroupHeartbeatRequest {
            rack_id: config.rack.clone(),
            rebalance_timeout_ms: wire_ms(config.max_poll_interval),
            subscribed_topic_names: Some(topics.iter().map(ToString::to_string).collect()),
            server_assignor: config.remote_assignor.clone(),
            topic_partitions: Some(held.collect()),
            ..request
        }
    }

    pub(super) fn on_heartbeat(
        &mut self,
        response: Result<ConsumerGroupHeartbeatResponse>,
        membership: &mut Membership,
    ) -> Result<()> {
        let response = response.and_then(|response| match response.error_code {
            code if code.is_ok() => Ok(response),
            code => Err(membership.refusal("a heartbeat to", code, response.error_message.as_deref())),
        });
        let response = response.inspect_err(|_| self.reported = None)?;
        self.refused_since = None;
        self.interval = Duration::from_millis(response.heartbeat_interval_ms.max(1) as u64);
        response.member_id.into_iter().filter(|id| !id.is_empty()).for_each(|id| membership.member_id = id);
        self.is_behind |= membership.generation <= JOIN_EPOCH;
        membership.generation = response.member_epoch;
        if let Some(assignment) = response.assignment {
            let mut target = ById::new();
            for TopicPartitions { topic_id, partitions } in assignment.topic_partitions {
                target.entry(topic_id).or_default().extend(partitions);
            }
            target.values_mut().for_each(|partitions| partitions.sort_unstable());
            self.is_behind |= self.target != target;
            self.names.retain(|id, _| target.contains_key(id));
            self.target = target;
        }
        Ok(())
    }

    /// Notes that another member holds this instance id, and gives how long that has been so.
    pub(super) fn refused_for(&mut self, now: Instant) -> Duration {
        now - *self.refused_since.get_or_insert(now)
    }

    /// Whether the target has a topic whose name is not known.
    pub(super) fn awaits_topics(&self) -> bool {
        self.names.len() < self.target.len()
    }

    /// The partitions to have, if the member has not taken them up yet. Those of topics with no name come later.
    pub(super) fn pending(&mut self, snapshot: &Snapshot) -> Option<BTreeSet<TopicPartition>> {
        if self.awaits_topics() {
            for (name, topic) in &snapshot.topics {
                let id = topic.as_ref().ok().map(|topic| topic.id).filter(|id| self.target.contains_key(id));
                self.is_behind |= id.is_some_and(|id| self.names.insert(id, name.clone()).is_none());
            }
        }
        let partitions = self.names.iter().flat_map(|(id, name)| {
            self.target[id].iter().map(|partition| TopicPartition::new(name.clone(), *partition))
        });
        self.is_behind.then(|| partitions.collect())
    }

    /// The id of each topic in the target whose name is known.
    pub(super) fn topic_ids(&self) -> BTreeMap<Arc<str>, Uuid> {
        self.names.iter().map(|(id, name)| (name.clone(), *id)).collect()
    }

    /// The member holds what [`pending`](Self::pending) gave, and nothing else.
    pub(super) fn on_taken_up(&mut self) {
        self.held = self.names.keys().map(|id| (*id, self.target[id].clone())).collect();
        self.is_behind = false;
    }
}

/// A static member's partitions wait for it until its session ends.
pub(super) fn leave(membership: &Membership) -> ConsumerGroupHeartbeatRequest {
    identified(membership, if membership.instance_id.is_some() { STATIC_LEAVE_EPOCH } else { LEAVE_EPOCH })
}

fn identified(membership: &Membership, member_epoch: i32) -> ConsumerGroupHeartbeatRequest {
    ConsumerGroupHeartbeatRequest {
        group_id: membership.group.clone(),
        member_id: membership.member_id.clone(),
        member_epoch,
        instance_id: membership.instance_id.clone(),
        ..Default::default()
    }
}
