//! How a node follows the controller's decisions.

use std::sync::Arc;

use ottla_protocol::TopicPartition;

use super::{Node, Replica, follower};
use crate::{
    controller::{Change, EVERY_NODE, Image, NO_LEADER, OFFSETS_TOPIC, Partition, TRANSACTIONS_TOPIC, Topic},
    settings::{Layers, NodeSettings, TopicSettings},
};

impl Node {
    /// The part that needs no IO. It runs before any request can see the change.
    pub(crate) fn follow(self: &Arc<Self>, change: &Change, image: &Image) {
        match change {
            Change::Topic(topic) => self.follow_topic(topic),
            Change::Partitions(changed) => {
                for (topic, index) in changed {
                    let partition = &topic.partitions[*index as usize];
                    match self.replica(topic.id, *index) {
                        Some(replica) => self.follow_partition(&replica, partition),
                        None if partition.replicas.contains(&self.id) => self.follow_topic(topic),
                        None => {}
                    }
                }
            }
            Change::TopicRemoved(topic) => self.replicas_of(topic).iter().for_each(|replica| replica.retire()),
            Change::Everything => {
                let (present, node) = (self.settings(), image.broker_settings(self.id));
                let cluster = image.broker_settings(EVERY_NODE);
                if (&node, &cluster) != (&present.layers.node, &present.layers.cluster) {
                    let layers = Layers { node, cluster, start: present.layers.start.clone() };
                    *self.settings.write() = Arc::new(NodeSettings::new(layers, present.node_count));
                    self.settings_changed.notify_waiters();
                }
                image.topics().for_each(|topic| self.follow_topic(topic));
            }
            Change::Nothing => {}
        }
    }

    fn follow_topic(self: &Arc<Self>, topic: &Topic) {
        let settings = Arc::new(TopicSettings::new(&self.settings().layers, &topic.settings));
        let name: Arc<str> = topic.name.as_str().into();
        let mut replicas = self.replicas.write();
        for ((index, partition), place) in (0..).zip(&topic.partitions).zip(replicas.places(topic)) {
            if let Some(replica) = place {
                replica.configure(settings.clone());
                self.follow_partition(replica, partition);
            } else if partition.replicas.contains(&self.id) {
                let replica = Replica::new(self, TopicPartition::new(name.clone(), index), topic.id, settings.clone());
                self.follow_partition(place.insert(Arc::new(replica)), partition);
            }
        }
    }

    fn follow_partition(self: &Arc<Self>, replica: &Arc<Replica>, partition: &Arc<Partition>) {
        let Partition { leader, leader_epoch, .. } = **partition;
        if !partition.replicas.contains(&self.id) {
            replica.retire();
        } else if self.is_active() && replica.assign(self.id, partition) && ![self.id, NO_LEADER].contains(&leader) {
            self.environment.tasks.spawn(follower::follow(self.clone(), replica.clone(), leader, leader_epoch));
        }
    }

    /// The rest of following a change. The controller makes no other until this returns, so it waits for no follower.
    pub(crate) async fn settle(self: &Arc<Self>, change: &Change) {
        let replicas = match change {
            Change::Topic(topic) | Change::TopicRemoved(topic) => self.replicas_of(topic),
            Change::Partitions(changed) => {
                changed.iter().filter_map(|(topic, index)| self.replica(topic.id, *index)).collect()
            }
            Change::Everything => self.all_replicas(),
            Change::Nothing => return,
        };
        let mut can_open = self.environment.is_on_disk();
        for replica in replicas {
            if replica.is_retired() {
                replica.delete().await;
                self.replicas.write().remove(&replica);
                self.has_deleted_logs.notify_one();
            } else if replica.position().log_end > 0 {
                // A log that fails here has said why, and its next use tries again.
                let _ = replica.refresh().await;
                self.take_charge(replica);
            } else if can_open {
                // In memory nobody can look for a log before it is used, and most of `__consumer_offsets` never is.
                can_open = replica.refresh().await.is_ok();
            }
        }
        if let Change::TopicRemoved(topic) = change {
            self.replicas.write().remove_topic(topic.id);
        }
    }

    /// Loads a coordinator that has come to this node, since its sessions and transactions time out unasked.
    fn take_charge(self: &Arc<Self>, replica: Arc<Replica>) {
        match replica.partition.topic() {
            OFFSETS_TOPIC => drop(self.shard_of(replica)),
            TRANSACTIONS_TOPIC => drop(self.transaction_shard_of(replica)),
            _ => {}
        }
    }
}
