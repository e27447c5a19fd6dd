//! How a node follows the controller's decisions.

use std::sync::Arc;

use ottla_protocol::{TopicPartition, Uuid};

use super::{
    Node, Replica, follower,
    replicas::{OfTopic, Unmade},
};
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
            MetadataDelta::Topic(topic) if self.can_put_off(topic) => {
                let unmade = Unmade { topic: topic.clone(), settings: self.settings_of(topic) };
                self.replicas.write().places(topic).unmade = Some(unmade);
            }
            MetadataDelta::Topic(topic) => self.follow_topic(topic),
            MetadataDelta::Partitions(changed) => {
                for (topic, index) in changed {
                    if self.stop_putting_off(topic) {
                        self.follow_topic(topic);
                    }
                    let partition = &topic.partitions[*index as usize];
                    match self.replica(topic.id, *index) {
                        Some(replica) => self.follow_partition(&replica, partition),
                        None if partition.replicas.contains(&self.id) => self.follow_topic(topic),
                        None => {}
                    }
                }
            }
            MetadataDelta::TopicRemoved(topic) => {
                self.stop_putting_off(topic);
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

    /// Whether the topic's replicas can be left [`Unmade`].
    fn can_put_off(&self, topic: &TopicImage) -> bool {
        !self.environment.is_on_disk()
            && self.is_active()
            && topic.partitions.iter().all(|partition| partition.replicas[..] == [partition.leader])
            && self.replicas.write().topic(topic.id).is_none()
    }

    /// Gives whether the topic's replicas were [`Unmade`].
    fn stop_putting_off(&self, topic: &TopicImage) -> bool {
        self.replicas.write().topic(topic.id).is_some_and(|replicas| replicas.unmade.take().is_some())
    }

    /// The replica of a partition, if it was [`Unmade`] and belongs here.
    pub(super) fn make_replica(&self, topic_id: Uuid, index: i32) -> Option<Arc<Replica>> {
        let mut replicas = self.replicas.write();
        let OfTopic { places, unmade } = replicas.topic(topic_id)?;
        let place = places.get_mut(usize::try_from(index).ok()?)?;
        if let (None, Some(Unmade { topic, settings })) = (&place, unmade)
            && let Ok(partition) = topic.partition(index)
            && partition.leader == self.id
        {
            let replica = Replica::new(self, TopicPartition::new(&*topic.name, index), topic_id, settings.clone());
            replica.assign(self.id, partition);
            *place = Some(Arc::new(replica));
        }
        place.clone()
    }

    fn follow_topic(self: &Arc<Self>, topic: &TopicImage) {
        let (settings, name): (_, Arc<str>) = (self.settings_of(topic), topic.name.as_str().into());
        let mut replicas = self.replicas.write();
        let OfTopic { places, unmade } = replicas.places(topic);
        *unmade = None;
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
        let mut can_open = self.environment.is_on_disk();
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
                // In memory nobody can look for a log before it is used, and most of `__consumer_offsets` never is.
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
