//! Finds the readers that a deposed coordinator keeps alive.
//!
//! A coordinator that is cut off from the controller does not learn that it was replaced. It needs no write to answer a
//! heartbeat, so it tells its members that all is well, while its successor expires them and gives their partitions away.
//! Nothing in the answer names the coordinator's epoch, and a fetch does not name the group. So Kafka's protocol lets such a
//! member read on, though it cannot commit.
//!
//! The reverse happens too. A deposed coordinator expires the members that have gone to its successor, and notes that in its
//! own log. If the successor then fails, it may be the only eligible leader (KIP-966), and its log is the group's again.

use std::{collections::BTreeSet, time::Duration};

use ottla_broker::{ApiKey, Broker};

use super::{history::Id, world::READERS};

/// How often the requests are looked at, and so by how much a member is noted late.
pub(super) const LOOK_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct DeposedCoordinators {
    /// The nodes that coordinated the readers when they were cut off from the controller.
    cut: BTreeSet<i32>,
    /// Those that have been replaced, and have not followed a successor since.
    replaced: BTreeSet<i32>,
    /// Every client that has asked any coordinator.
    members: BTreeSet<Id>,
    /// The members that await a JoinGroup or a SyncGroup, each with its node. Their sessions start with the answer.
    waiting: BTreeSet<(Id, i32)>,
}

fn coordinator(broker: &Broker) -> Option<i32> {
    broker.partition(broker.group_partition(READERS).ok()?).ok()?.leader()
}

impl DeposedCoordinators {
    pub(super) fn on_cut(&mut self, broker: &Broker, node: i32) {
        if coordinator(broker) == Some(node) {
            self.cut.insert(node);
        }
    }

    pub(super) fn on_healed(&mut self, node: i32) {
        self.cut.remove(&node);
    }

    /// The clients whose sessions a deposed coordinator may have renewed since the last look.
    pub(super) fn look(&mut self, broker: &Broker) -> BTreeSet<Id> {
        let mut heard = self.waiting.clone();
        for request in broker.requests() {
            let may_wait = match request.api() {
                ApiKey::HEARTBEAT | ApiKey::CONSUMER_GROUP_HEARTBEAT => false,
                ApiKey::JOIN_GROUP | ApiKey::SYNC_GROUP => true,
                _ => continue,
            };
            let id: Id = request.client_id().and_then(|name| name.strip_prefix("client-")?.parse().ok()).unwrap();
            heard.insert((id, request.node_id()));
            self.members.insert(id);
            self.waiting.retain(|&(other, _)| other != id);
            self.waiting.extend(may_wait.then_some((id, request.node_id())));
        }
        broker.clear_requests();
        let current = coordinator(broker);
        if current.is_some_and(|node| self.replaced.remove(&node)) {
            return self.members.clone();
        }
        self.replaced.retain(|_| current.is_none());
        self.replaced.extend(self.cut.iter().filter(|node| current != Some(**node)));
        heard.retain(|(_, node)| self.cut.contains(node) && current != Some(*node));
        heard.into_iter().map(|(id, _)| id).collect()
    }
}
