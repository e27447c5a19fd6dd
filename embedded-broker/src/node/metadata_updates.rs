//! How a node follows the controller's decisions.

use std::sync::Arc;

use ottla_protocol::TopicPartition;

use super::{Node, Replica, follower};
use crate::{
    controller::{
        EVERY_NODE, MetadataDelta, MetadataImage, NO_LEADER, OFFSETS_TOPIC, Partition, TRANSACTIONS_TOPIC, TopicImage,
    },
    settings::{Layers, NodeSettings, TopicSettings},
};

impl Node {
    /// The part that needs no IO. It runs before any request can see the change.
    pub(crate) fn follow(self: &Arc<Self>, change: &MetadataDelta, image: &MetadataImage) {
        match change {
            MetadataDelta::Topic(topic) => self.follow_topic(topic),
            MetadataDelta::Partitions(changed) => {
                for (topic, index) in changed {
                    let partition = &topic.partitions[*index as usize];
                    match self.replica(topic.id, *index) {
                        Some(replica) => self.follow_partition(&replica, partition),
                        None if partition.replicas.contains(&self.id) => self.follow_topic(topic),
                        None => {}
                    }
                }
            }
            MetadataDelta::TopicRemoved(topic) => {
                self.replicas_of(topic).iter().for_each(|replica| replica.retire());
            }
            MetadataDelta::Everything => {
                let (present, node) = (self.settings(), image.broker_settings(self.id));
                let cluster = image.broker_settings(EVERY_NODE);
                if (&node, &cluster) != (&present.layers.node, &present.layers.cluster) {
                    let layers = Layers { node, cluster, start: present.layers.start.clone() };
                    *self.settings.write() = Arc::new(NodeSettings::new(layers, present.node_count));
                    self.settings_changed.notify_waiters();
                }
                image.topics().for_each(|topic| self.follow_topic(topic));
            }
            MetadataDelta::Nothing => {}
        }
    }

    fn settings_of(&self, topic: &TopicImage) -> Arc<TopicSettings> {
        Arc::new(TopicSettings::new(&self.settings().layers, &topic.settings))
    }

    fn follow_topic(self: &Arc<Self>, topic: &TopicImage) {
        let (settings, name): (_, Arc<str>) = (self.settings_of(topic), topic.name.as_str().into());
        let mut replicas = self.replicas.write();
        let places = replicas.places(topic);
        for ((index, partition), place) in (0..).zip(&topic.partitions).zip(places) {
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
    pub(crate) async fn settle(self: &Arc<Self>, change: &MetadataDelta) {
        let replicas = match change {
            MetadataDelta::Topic(topic) | MetadataDelta::TopicRemoved(topic) => self.replicas_of(topic),
            MetadataDelta::Partitions(changed) => {
                changed.iter().filter_map(|(topic, index)| self.replica(topic.id, *index)).collect()
            }
            MetadataDelta::Everything => self.all_replicas(),
            MetadataDelta::Nothing => return,
        };
        let mut can_open = true;
        for replica in replicas {
            if replica.is_retired() {
                replica.delete().await;
                self.replicas.write().remove(&replica);
                self.has_deleted_logs.notify_one();
            } else if replica.position().log_end > 0 {
                // A log that fails here has said why, and its next use tries again.
                let _ = replica.refresh().await;
                self.load_coordinator(replica);
            } else if can_open {
                can_open = replica.refresh().await.is_ok();
            }
        }
        if let MetadataDelta::TopicRemoved(topic) = change {
            self.replicas.write().remove_topic(topic.id);
        }
    }

    /// Loads a coordinator that has come to this node, since its sessions and transactions time out unasked.
    fn load_coordinator(self: &Arc<Self>, replica: Arc<Replica>) {
        match replica.partition.topic() {
            OFFSETS_TOPIC => drop(self.shard_of(replica)),
            TRANSACTIONS_TOPIC => drop(self.transaction_shard_of(replica)),
            _ => {}
        }
    }
}
