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
use crate::{
    Result,
    consumer::subscription::{Subscription, SubscriptionVersion},
    metadata::Snapshot,
    settings::ConsumerConfig,
    time::wire_ms,
};

/// Partitions by their topic's id.
type PartitionsById = BTreeMap<Uuid, Vec<i32>>;

/// What the coordinator has been told of the member.
#[derive(Debug)]
struct Reported {
    version: SubscriptionVersion,
    held: PartitionsById,
}

#[derive(Debug, Default)]
pub(super) struct ConsumerProtocol {
    /// The time between heartbeats that the coordinator asks for.
    interval: Duration,
    target: PartitionsById,
    /// Of the target's topics, as far as they are known.
    names: BTreeMap<Uuid, Arc<str>>,
    /// The target, or the names of its topics, have changed since the member took it up.
    is_behind: bool,
    held: PartitionsById,
    /// After a failure this is `None`, and the coordinator is told everything again.
    reported: Option<Reported>,
    /// Since when the coordinator has said that another member holds this instance id.
    refused_since: Option<Instant>,
}

/// The member makes up its own id (KIP-1082), so that it can leave even if its join went unanswered.
fn new_member_id() -> String {
    Uuid(fastrand::u128(1 << 64..1 << 127)).to_string()
}

impl ConsumerProtocol {
    pub(super) fn interval(&self) -> Duration {
        self.interval
    }

    pub(super) fn has_news(&self, subscription: &Subscription) -> bool {
        self.reported
            .as_ref()
            .is_none_or(|reported| reported.version != subscription.version() || reported.held != self.held)
    }

    pub(super) fn heartbeat(
        &mut self,
        membership: &mut Membership,
        subscription: &Subscription,
        config: &ConsumerConfig,
    ) -> ConsumerGroupHeartbeatRequest {
        if membership.member_id().is_empty() {
            membership.set_member_id(new_member_id());
        }
        let request = identified(membership, membership.generation().max(JOIN_EPOCH));
        if !self.has_news(subscription) {
            return request;
        }
        self.reported = Some(Reported { version: subscription.version(), held: self.held.clone() });
        let held = self.held.iter().map(|(id, held)| TopicPartitions { topic_id: *id, partitions: held.clone() });
        ConsumerGroupHeartbeatRequest {
            rack_id: config.rack.clone(),
            rebalance_timeout_ms: wire_ms(config.max_poll_interval),
            subscribed_topic_names: Some(subscription.topics().iter().map(ToString::to_string).collect()),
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
        if let Some(id) = response.member_id.filter(|id| !id.is_empty()) {
            membership.set_member_id(id);
        }
        self.is_behind |= membership.generation() <= JOIN_EPOCH;
        membership.set_generation(response.member_epoch);
        if let Some(assignment) = response.assignment {
            let mut target = PartitionsById::new();
            for TopicPartitions { topic_id, partitions } in assignment.topic_partitions {
                target.entry(topic_id).or_default().extend(partitions);
            }
            for partitions in target.values_mut() {
                partitions.sort_unstable();
            }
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
    identified(membership, if membership.is_static() { STATIC_LEAVE_EPOCH } else { LEAVE_EPOCH })
}

fn identified(membership: &Membership, member_epoch: i32) -> ConsumerGroupHeartbeatRequest {
    ConsumerGroupHeartbeatRequest {
        group_id: membership.group().to_owned(),
        member_id: membership.member_id().to_owned(),
        member_epoch,
        instance_id: membership.instance_id(),
        ..Default::default()
    }
}
