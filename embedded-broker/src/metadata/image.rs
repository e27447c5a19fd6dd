//! One snapshot of the cluster. A copy shares its topics with the original, so a decision costs only what it changes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use ottla_protocol::{ErrorCode, Uuid};
use rpds::{RedBlackTreeMapSync, RedBlackTreeSetSync};

use super::{
    Feature, FeatureLevel, FeaturesRecord, Partition,
    access::AccessImage,
    quotas::QuotaImage,
    records::{
        BrokerSettingsRecord, MetadataRecord, PartitionChange, ResourceSettingsRecord, RestatementRecord, TopicRecord,
        to_records, to_values,
    },
};
use crate::settings::{Scope, Values};

/// In place of a node id: the settings that every node inherits.
pub(crate) const EVERY_NODE: i32 = -1;

#[derive(Debug, Clone)]
pub(crate) struct TopicImage {
    pub(crate) id: Uuid,
    pub(crate) name: String,
    /// Only those set on the topic itself.
    pub(crate) settings: Values,
    /// Each is shared with earlier snapshots, so that changing one partition does not copy the others.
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

    /// The record that stores this topic as it is.
    pub(crate) fn into_record(self) -> MetadataRecord {
        let Self { id, name, settings, partitions } = self;
        MetadataRecord::Topic(TopicRecord { id, name, settings: to_records(settings), partitions })
    }
}

/// It changes when one of these topics appears, goes or grows. It is stored, so it must not depend on the build.
pub(crate) fn shape_hash<'a>(topics: impl Iterator<Item = &'a TopicImage>) -> i64 {
    let words = topics.flat_map(|topic| [(topic.id.0 >> 64) as u64, topic.id.0 as u64, topic.partitions.len() as u64]);
    words.fold(0, |hash: u64, word| (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)) as i64
}

/// A partition by its topic's id, which a new topic of the same name does not share.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PartitionId {
    pub(crate) topic_id: Uuid,
    pub(crate) index: i32,
}

/// One run of a node. A node that restarts gets a new broker epoch, since a crash may have cost it records (KIP-903).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct NodeRun {
    pub(crate) node_id: i32,
    pub(crate) broker_epoch: u64,
}

/// A node that has recovered its logs and has not been fenced.
#[derive(Debug, Clone)]
pub(crate) struct RunningNode {
    pub(crate) run: NodeRun,
    pub(crate) rack: Option<String>,
    /// Its replicas whose logs are damaged or have failed.
    pub(crate) offline: Arc<BTreeSet<PartitionId>>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct MetadataImage {
    /// Rises by one with each change, stored or not.
    version: u64,
    /// The number of records that the controller has ever stored.
    record_count: i64,
    cluster_id: Uuid,
    by_name: RedBlackTreeMapSync<String, Arc<TopicImage>>,
    by_id: RedBlackTreeMapSync<Uuid, Arc<TopicImage>>,
    /// A directory with one of these ids is a leftover that is safe to remove.
    removed_topics: RedBlackTreeSetSync<Uuid>,
    broker_settings: Arc<BTreeMap<i32, Values>>,
    producer_ids_end: i64,
    partition_count: usize,
    replica_count: usize,
    /// Every node that has started, unless it was unregistered since.
    node_ids: BTreeSet<i32>,
    /// This alone is not stored, since no node runs when the controller starts.
    running: BTreeMap<i32, RunningNode>,
    access: Arc<AccessImage>,
    quotas: Arc<QuotaImage>,
    /// Only the levels that have been updated.
    features: Arc<BTreeMap<String, i16>>,
    /// Of groups and of subscriptions to client metrics. None is empty.
    resource_settings: RedBlackTreeMapSync<(Scope, String), Values>,
}

/// How a snapshot differs from the one before it, so that a node need not compare every topic.
#[derive(Debug, Clone)]
pub(crate) enum MetadataDelta {
    Topic(Uuid),
    TopicRemoved(Uuid),
    Partitions(Vec<PartitionId>),
    /// Any topic or setting may have changed.
    Everything,
    /// No replica is affected.
    Nothing,
}

impl MetadataImage {
    pub(crate) fn version(&self) -> u64 {
        self.version
    }

    pub(crate) fn record_count(&self) -> i64 {
        self.record_count
    }

    pub(crate) fn cluster_id(&self) -> Uuid {
        self.cluster_id
    }

    /// The producer ids below this may have been handed out.
    pub(crate) fn producer_ids_end(&self) -> i64 {
        self.producer_ids_end
    }

    pub(crate) fn partition_count(&self) -> usize {
        self.partition_count
    }

    pub(crate) fn replica_count(&self) -> usize {
        self.replica_count
    }

    pub(crate) fn access(&self) -> &AccessImage {
        &self.access
    }

    pub(crate) fn quotas(&self) -> &QuotaImage {
        &self.quotas
    }

    /// The level that a feature was last updated to.
    pub(crate) fn updated_level(&self, feature: &Feature) -> Option<i16> {
        self.features.get(feature.name).copied()
    }

    /// The settings of a group, or of a subscription to client metrics, if it has any.
    pub(crate) fn resource_settings(&self, scope: Scope, name: &str) -> Option<&Values> {
        if self.resource_settings.is_empty() {
            return None;
        }
        self.resource_settings.get(&(scope, name.to_owned()))
    }

    /// The groups and the subscriptions to client metrics that have settings.
    pub(crate) fn configured_resources(&self) -> impl Iterator<Item = &(Scope, String)> {
        self.resource_settings.keys()
    }

    pub(crate) fn node_ids(&self) -> &BTreeSet<i32> {
        &self.node_ids
    }

    pub(crate) fn running_node(&self, node_id: i32) -> Option<&RunningNode> {
        self.running.get(&node_id)
    }

    pub(crate) fn running(&self) -> &BTreeMap<i32, RunningNode> {
        &self.running
    }

    pub(crate) fn running_ids(&self) -> BTreeSet<i32> {
        self.running.keys().copied().collect()
    }

    pub(crate) fn is_running(&self, run: NodeRun) -> bool {
        self.running_node(run.node_id).is_some_and(|node| node.run == run)
    }

    /// The running node that leads a partition.
    pub(crate) fn leader_of(&self, topic: &str, index: i32) -> Result<i32, ErrorCode> {
        let leader = self.find(topic, None)?.partition(index)?.leader;
        self.running_node(leader).map(|_| leader).ok_or(ErrorCode::LEADER_NOT_AVAILABLE)
    }

    /// The partition of an internal topic that holds a group or a transactional id, once that topic exists.
    pub(crate) fn coordinator_partition(&self, topic: &str, key: &str) -> Option<i32> {
        Some(partition_of(key, self.topic(topic)?.partitions.len() as i32))
    }

    /// The node that coordinates a group or a transactional id.
    pub(crate) fn coordinator_of(&self, topic: &str, key: &str) -> Result<i32, ErrorCode> {
        let leader = self.coordinator_partition(topic, key).and_then(|index| self.leader_of(topic, index).ok());
        leader.ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)
    }

    pub(crate) fn topic_by_id(&self, id: Uuid) -> Option<&Arc<TopicImage>> {
        self.by_id.get(&id)
    }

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

    pub(crate) fn add_running(&mut self, nodes: Vec<RunningNode>) {
        self.version += 1;
        self.running.extend(nodes.into_iter().map(|node| (node.run.node_id, node)));
    }

    pub(crate) fn remove_running(&mut self, node_id: i32) {
        self.version += 1;
        self.running.remove(&node_id);
    }

    /// The records that add up to all that is stored of this snapshot, whatever came before them.
    pub(crate) fn restate(&self) -> Vec<MetadataRecord> {
        // A node that runs has deleted its logs of these topics.
        let is_any_down = self.node_ids.iter().any(|node_id| !self.running.contains_key(node_id));
        let mut records = vec![MetadataRecord::Restatement(RestatementRecord {
            record_count: self.record_count,
            cluster_id: self.cluster_id,
            removed_topics: self.removed_topics.iter().copied().filter(|_| is_any_down).collect(),
            producer_ids_end: self.producer_ids_end,
            node_ids: self.node_ids.iter().copied().collect(),
        })];
        records.extend(self.topics().map(|topic| TopicImage::clone(topic).into_record()));
        for (&node_id, settings) in self.broker_settings.iter() {
            records.push(MetadataRecord::BrokerSettings(BrokerSettingsRecord {
                node_id,
                settings: to_records(settings.clone()),
            }));
        }
        for ((scope, name), settings) in &self.resource_settings {
            let settings = to_records(settings.clone());
            let record = ResourceSettingsRecord { resource_type: *scope as i8, name: name.clone(), settings };
            records.push(MetadataRecord::ResourceSettings(record));
        }
        let levels = self.features.iter().map(|(name, &level)| FeatureLevel { name: name.clone(), level });
        records.push(MetadataRecord::Features(FeaturesRecord { levels: levels.collect() }));
        records.extend(self.quotas.records().map(MetadataRecord::Quota));
        records.push(MetadataRecord::Acls(self.access.acls_record()));
        records.push(MetadataRecord::Tokens(self.access.tokens_record()));
        records.extend(self.access.credential_records().map(MetadataRecord::Credential));
        records
    }

    pub(crate) fn replay(&mut self, record: MetadataRecord) -> MetadataDelta {
        self.version += 1;
        self.record_count += 1;
        match record {
            MetadataRecord::Restatement(record) => {
                *self = Self {
                    version: self.version,
                    record_count: record.record_count,
                    cluster_id: record.cluster_id,
                    removed_topics: record.removed_topics.into_iter().collect(),
                    producer_ids_end: record.producer_ids_end,
                    node_ids: record.node_ids.into_iter().collect(),
                    ..Self::default()
                };
                MetadataDelta::Everything
            }
            MetadataRecord::Cluster(record) => {
                self.cluster_id = record.id;
                MetadataDelta::Nothing
            }
            MetadataRecord::Topic(TopicRecord { id, name, settings, partitions }) => {
                self.put(TopicImage { id, name, settings: to_values(settings), partitions });
                MetadataDelta::Topic(id)
            }
            MetadataRecord::RemoveTopic(record) => {
                let Some(topic) = self.by_id.get(&record.id).cloned() else { return MetadataDelta::Nothing };
                self.by_id.remove_mut(&topic.id);
                self.by_name.remove_mut(&topic.name);
                self.uncount(&topic);
                self.removed_topics.insert_mut(topic.id);
                MetadataDelta::TopicRemoved(topic.id)
            }
            MetadataRecord::BrokerSettings(record) => {
                Arc::make_mut(&mut self.broker_settings).insert(record.node_id, to_values(record.settings));
                MetadataDelta::Everything
            }
            MetadataRecord::ProducerIds(record) => {
                self.producer_ids_end = record.end;
                MetadataDelta::Nothing
            }
            MetadataRecord::NodeStarted(record) => {
                self.node_ids.insert(record.node_id);
                self.renew_leader_epochs(record.node_id);
                MetadataDelta::Everything
            }
            MetadataRecord::NodeUnregistered(record) => {
                self.node_ids.remove(&record.node_id);
                MetadataDelta::Nothing
            }
            MetadataRecord::OldAcls(record) => {
                Arc::make_mut(&mut self.access).replay_old_acls(record);
                MetadataDelta::Nothing
            }
            MetadataRecord::Acls(record) => {
                Arc::make_mut(&mut self.access).replay_acls(record);
                MetadataDelta::Nothing
            }
            MetadataRecord::Credential(record) => {
                Arc::make_mut(&mut self.access).replay_credential(record);
                MetadataDelta::Nothing
            }
            MetadataRecord::Quota(record) => {
                Arc::make_mut(&mut self.quotas).replay(&record);
                MetadataDelta::Nothing
            }
            MetadataRecord::Tokens(record) => {
                Arc::make_mut(&mut self.access).replay_tokens(record);
                MetadataDelta::Nothing
            }
            MetadataRecord::Features(record) => {
                Arc::make_mut(&mut self.features).extend(record.levels.into_iter().map(|it| (it.name, it.level)));
                MetadataDelta::Nothing
            }
            MetadataRecord::ResourceSettings(record) => {
                match Scope::of_resource_type(record.resource_type).map(|scope| (scope, record.name)) {
                    Some(key) if record.settings.is_empty() => drop(self.resource_settings.remove_mut(&key)),
                    Some(key) => self.resource_settings.insert_mut(key, to_values(record.settings)),
                    None => {}
                }
                MetadataDelta::Nothing
            }
            MetadataRecord::Partitions(record) => MetadataDelta::Partitions(self.change_partitions(record.changes)),
        }
    }

    fn change_partitions(&mut self, changes: Vec<PartitionChange>) -> Vec<PartitionId> {
        let mut topics = BTreeMap::new();
        let mut changed = Vec::new();
        for PartitionChange { topic_id, index, partition } in changes {
            let Some(topic) = self.by_id.get(&topic_id).filter(|topic| topic.partition(index).is_ok()) else {
                continue;
            };
            let topic = topics.entry(topic_id).or_insert_with(|| TopicImage::clone(topic));
            topic.partitions[index as usize] = partition.into();
            changed.push(PartitionId { topic_id, index });
        }
        for topic in topics.into_values() {
            self.put(topic);
        }
        changed
    }

    fn put(&mut self, topic: TopicImage) {
        if let Some(replaced) = self.by_id.get(&topic.id).cloned() {
            self.uncount(&replaced);
        }
        self.partition_count += topic.partitions.len();
        self.replica_count += topic.partitions.len() * topic.replication_factor();
        let topic = Arc::new(topic);
        self.by_name.insert_mut(topic.name.clone(), topic.clone());
        self.by_id.insert_mut(topic.id, topic);
    }

    fn uncount(&mut self, topic: &TopicImage) {
        self.partition_count -= topic.partitions.len();
        self.replica_count -= topic.partitions.len() * topic.replication_factor();
    }

    fn renew_leader_epochs(&mut self, leader: i32) {
        for mut topic in self.topics().map(|topic| TopicImage::clone(topic)).collect::<Vec<_>>() {
            for partition in topic.partitions.iter_mut().filter(|partition| partition.leader == leader) {
                Arc::make_mut(partition).renew_leader_epoch();
            }
            self.put(topic);
        }
    }
}

/// Java's `String.hashCode`, made positive as Kafka makes it.
fn partition_of(key: &str, partition_count: i32) -> i32 {
    let hash = key.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0) % partition_count
}

#[cfg(test)]
mod tests {
    use super::partition_of;

    #[test]
    fn a_key_maps_to_the_partition_of_its_java_hash() {
        // The hashes are 99162322, -1880044555 and i32::MIN.
        assert_eq!(partition_of("hello", 50), 22);
        assert_eq!(partition_of("Hello, world!", 50), 5);
        assert_eq!(partition_of("polygenelubricants", 50), 0);
    }
}
