//! The state of the cluster: what the controller's log adds up to. Only `replay` changes it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use ottla_protocol::{ErrorCode, Uuid};

use super::{
    access::AccessImage,
    records::{MetadataRecord, Partition, PartitionChange, TopicRecord, to_records, to_values},
};
use crate::settings::Values;

pub(crate) const OFFSETS_TOPIC: &str = "__consumer_offsets";
pub(crate) const TRANSACTIONS_TOPIC: &str = "__transaction_state";
const INTERNAL_TOPICS: [&str; 3] = [OFFSETS_TOPIC, TRANSACTIONS_TOPIC, "__share_group_state"];
/// In place of a node id: the settings that every node inherits.
pub(crate) const EVERY_NODE: i32 = -1;

pub(crate) fn is_internal(topic: &str) -> bool {
    INTERNAL_TOPICS.contains(&topic)
}

#[derive(Debug, Clone)]
pub(crate) struct TopicImage {
    pub(crate) id: Uuid,
    pub(crate) name: String,
    /// Only those set on the topic itself.
    pub(crate) settings: Values,
    /// Those that are alike may be one, which makes a large topic cheap to create and to change.
    pub(crate) partitions: Vec<Arc<Partition>>,
}

impl TopicImage {
    pub(crate) fn partition(&self, index: i32) -> Result<&Arc<Partition>, ErrorCode> {
        let partition = usize::try_from(index).ok().and_then(|index| self.partitions.get(index));
        partition.ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
    }

    pub(crate) fn replication_factor(&self) -> usize {
        self.partitions.first().map_or(0, |partition| partition.target().len())
    }

    pub(super) fn record(self) -> MetadataRecord {
        let Self { id, name, settings, partitions } = self;
        MetadataRecord::Topic(TopicRecord { id, name, settings: to_records(settings), partitions })
    }
}

#[derive(Debug, Default)]
pub(crate) struct MetadataImage {
    pub(crate) cluster_id: Uuid,
    by_name: BTreeMap<String, Arc<TopicImage>>,
    by_id: BTreeMap<Uuid, Arc<TopicImage>>,
    /// A directory with one of these ids is a leftover that is safe to remove.
    removed_topics: BTreeSet<Uuid>,
    broker_settings: BTreeMap<i32, Values>,
    pub(super) producer_ids_end: i64,
    /// Over all topics.
    pub(super) partition_count: usize,
    pub(super) replica_count: usize,
    pub(crate) nodes: BTreeSet<i32>,
    pub(crate) access: AccessImage,
}

/// What a record changed, for the nodes to follow.
#[derive(Debug)]
pub(crate) enum MetadataDelta {
    Topic(Arc<TopicImage>),
    TopicRemoved(Arc<TopicImage>),
    /// By topic and index.
    Partitions(Vec<(Arc<TopicImage>, i32)>),
    /// Something that may touch every topic.
    Everything,
    Nothing,
}

impl MetadataImage {
    pub(crate) fn topics(&self) -> impl Iterator<Item = &Arc<TopicImage>> {
        self.by_name.values()
    }

    pub(crate) fn topic(&self, name: &str) -> Option<&Arc<TopicImage>> {
        self.by_name.get(name)
    }

    /// Finds a topic by id if the request's version has ids, and otherwise by name.
    pub(crate) fn find(&self, name: &str, id: Option<Uuid>) -> Result<&Arc<TopicImage>, ErrorCode> {
        match id {
            Some(id) => self.by_id.get(&id).ok_or(ErrorCode::UNKNOWN_TOPIC_ID),
            None => self.topic(name).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
        }
    }

    pub(crate) fn was_removed(&self, id: Uuid) -> bool {
        self.removed_topics.contains(&id)
    }

    /// The dynamic settings of a node, or of `EVERY_NODE`.
    pub(crate) fn broker_settings(&self, node_id: i32) -> Values {
        self.broker_settings.get(&node_id).cloned().unwrap_or_default()
    }

    pub(super) fn replay(&mut self, record: MetadataRecord) -> MetadataDelta {
        match record {
            MetadataRecord::Cluster(record) => {
                self.cluster_id = record.id;
                MetadataDelta::Nothing
            }
            MetadataRecord::Topic(TopicRecord { id, name, settings, partitions }) => {
                MetadataDelta::Topic(self.put(TopicImage { id, name, settings: to_values(settings), partitions }))
            }
            MetadataRecord::RemoveTopic(record) => {
                let Some(topic) = self.by_id.remove(&record.id) else { return MetadataDelta::Nothing };
                self.by_name.remove(&topic.name);
                self.uncount(&topic);
                self.removed_topics.insert(topic.id);
                MetadataDelta::TopicRemoved(topic)
            }
            MetadataRecord::BrokerSettings(record) => {
                self.broker_settings.insert(record.node_id, to_values(record.settings));
                MetadataDelta::Everything
            }
            MetadataRecord::ProducerIds(record) => {
                self.producer_ids_end = record.end;
                MetadataDelta::Nothing
            }
            MetadataRecord::NodeStarted(record) => {
                self.nodes.insert(record.node_id);
                self.renew_leader_epochs(record.node_id);
                MetadataDelta::Everything
            }
            MetadataRecord::Acls(record) => {
                self.access.replay_acls(record);
                MetadataDelta::Nothing
            }
            MetadataRecord::Credential(record) => {
                self.access.replay_credential(record);
                MetadataDelta::Nothing
            }
            MetadataRecord::Partitions(record) => MetadataDelta::Partitions(self.change_partitions(record.changes)),
        }
    }

    fn change_partitions(&mut self, changes: Vec<PartitionChange>) -> Vec<(Arc<TopicImage>, i32)> {
        let (mut topics, mut changed) = (BTreeMap::new(), Vec::new());
        for PartitionChange { topic_id, index, partition } in changes {
            let Some(topic) = self.by_id.get(&topic_id).filter(|topic| topic.partition(index).is_ok()) else {
                continue;
            };
            topics.entry(topic_id).or_insert_with(|| TopicImage::clone(topic)).partitions[index as usize] =
                partition.into();
            changed.push((topic_id, index));
        }
        topics.into_values().for_each(|topic| drop(self.put(topic)));
        changed.into_iter().map(|(topic_id, index)| (self.by_id[&topic_id].clone(), index)).collect()
    }

    fn put(&mut self, topic: TopicImage) -> Arc<TopicImage> {
        let topic = Arc::new(topic);
        self.by_name.insert(topic.name.clone(), topic.clone());
        if let Some(replaced) = self.by_id.insert(topic.id, topic.clone()) {
            self.uncount(&replaced);
        }
        self.partition_count += topic.partitions.len();
        self.replica_count += topic.partitions.len() * topic.replication_factor();
        topic
    }

    fn uncount(&mut self, topic: &TopicImage) {
        self.partition_count -= topic.partitions.len();
        self.replica_count -= topic.partitions.len() * topic.replication_factor();
    }

    fn renew_leader_epochs(&mut self, leader: i32) {
        for mut topic in self.topics().map(|topic| TopicImage::clone(topic)).collect::<Vec<_>>() {
            for partition in topic.partitions.iter_mut().filter(|partition| partition.leader == leader) {
                Arc::make_mut(partition).leader_epoch = partition.leader_epoch.saturating_add(1);
            }
            self.put(topic);
        }
    }
}
