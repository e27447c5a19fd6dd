//! What the broker holds and has seen at this moment, for assertions. Nothing here goes through a listener or a fault.

use std::{collections::BTreeMap, sync::Arc};

use ottla_protocol::{ErrorCode, TopicPartition, consumed::OwnedRecord};

use super::nodes::refused;
use crate::{
    Broker, Error, ErrorKind, SeenRequest,
    cluster::Cluster,
    error::Refusal,
    groups::{GroupContext, GroupShard},
    metadata::{NO_LEADER, Partition, PartitionId},
    replication::{Position, Replica},
    settings::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC},
};

/// Where a partition is and how far it goes, from [`Broker::partition`].
#[derive(Debug, Clone)]
pub struct PartitionState {
    partition: Arc<Partition>,
    /// The offsets of each replica that runs, by node.
    positions: BTreeMap<i32, Position>,
}

impl PartitionState {
    /// The node that leads it, unless none can.
    pub fn leader(&self) -> Option<i32> {
        Some(self.partition.leader).filter(|&leader| leader != NO_LEADER)
    }

    /// It rises whenever the leader changes.
    pub fn leader_epoch(&self) -> i32 {
        self.partition.leader_epoch
    }

    /// The nodes that have it, the preferred leader first.
    pub fn replicas(&self) -> &[i32] {
        &self.partition.replicas
    }

    /// The in-sync replicas, in the order of their ids.
    pub fn in_sync_replicas(&self) -> Vec<i32> {
        let mut in_sync = self.partition.in_sync.clone();
        in_sync.sort_unstable();
        in_sync
    }

    /// The offset up to which the leader lets consumers read.
    pub fn high_watermark(&self) -> Option<i64> {
        self.positions.get(&self.partition.leader).map(|position| position.high_watermark)
    }

    /// The first offset in a node's log, if it runs and has a replica.
    pub fn log_start(&self, node_id: i32) -> Option<i64> {
        self.positions.get(&node_id).map(|position| position.log_start)
    }

    /// The offset after the last in a node's log, if it runs and has a replica.
    pub fn log_end(&self, node_id: i32) -> Option<i64> {
        self.positions.get(&node_id).map(|position| position.log_end)
    }

    pub(super) fn of(cluster: &Cluster, name: &TopicPartition) -> Result<Self, Refusal> {
        let image = cluster.controller.image();
        let unknown = |code| Refusal::new(code, format!("there is no partition {name}"));
        let topic = image.find(name.topic(), None).map_err(unknown)?;
        let partition = topic.partition(name.partition()).map_err(unknown)?.clone();
        let id = PartitionId { topic_id: topic.id, index: name.partition() };
        let position = |&node_id: &i32| Some((node_id, cluster.node(node_id)?.replicas.get(id).ok()?.position()));
        Ok(Self { positions: partition.replicas.iter().filter_map(position).collect(), partition })
    }

    /// Whether every replica that runs is in sync, and has all that the leader has.
    pub(super) fn is_replicated(&self) -> bool {
        let Some(leader) = self.positions.get(&self.partition.leader) else { return false };
        let is_level = |(id, position): (&i32, &Position)| {
            self.partition.in_sync.contains(id)
                && (position.log_end, position.high_watermark) == (leader.log_end, leader.high_watermark)
        };
        self.positions.iter().all(is_level)
    }
}

/// The leader of each of a topic's partitions.
pub(super) fn leaders(cluster: &Cluster, topic: &str) -> Result<Vec<Arc<Replica>>, Refusal> {
    let unknown = |code| Refusal::new(code, format!("there is no topic {topic}"));
    let found = cluster.controller.image().find(topic, None).map_err(unknown)?.clone();
    let leaders = found.partitions.iter().zip(0..).map(|(partition, index)| match cluster.leader_of(topic, index) {
        Ok(replica) => Ok(replica),
        Err(code) => {
            let Partition { replicas, in_sync, .. } = &**partition;
            let reason = format!("its replicas are on the nodes {replicas:?}, and {in_sync:?} were last in sync");
            Err(Refusal::new(code, format!("{topic}-{index} has no leader: {reason}")))
        }
    });
    leaders.collect()
}

/// Asks a group's coordinator. Before any group has looked for one, the answer is the default.
pub(super) async fn ask_group<T: Default + Send + 'static>(
    cluster: &Cluster,
    group: &str,
    question: impl FnOnce(&GroupShard, &GroupContext, &str) -> T + Send + 'static,
) -> Result<T, Refusal> {
    if cluster.controller.image().topic(OFFSETS_TOPIC).is_none() {
        return Ok(T::default());
    }
    let id = group.to_owned();
    let answer = async {
        let node_id = cluster.controller.image().coordinator_of(OFFSETS_TOPIC, group)?;
        let shard = cluster.node(node_id).ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)?.groups.shard_for(group)?;
        shard
            .ask_replicated(move |shard: &mut GroupShard, context: &mut GroupContext| question(shard, context, &id))
            .await
    };
    answer.await.map_err(|code: ErrorCode| Refusal::new(code, format!("the group's coordinator answers {code}")))
}

pub(super) async fn offsets(cluster: &Cluster, group: &str) -> Result<BTreeMap<TopicPartition, i64>, Refusal> {
    let list = |shard: &GroupShard, _: &GroupContext, group: &str| shard.offsets_of(group).cloned().unwrap_or_default();
    let topics = ask_group(cluster, group, list).await?;
    let image = cluster.controller.image();
    let mut offsets = BTreeMap::new();
    for (topic, partitions) in topics {
        // A coordinator that cannot write keeps a deleted topic's offsets for a while, and gives them to no client.
        let current = partitions.into_iter().filter(|(_, value)| value.belongs_to(&topic, &image));
        offsets.extend(current.map(|(index, value)| (TopicPartition::new(topic.as_str(), index), value.offset)));
    }
    Ok(offsets)
}

impl Broker {
    /// What a `read_committed` consumer would read of a topic now, by partition and then by offset.
    ///
    /// A topic that does not exist is an error, so that a misspelt name cannot pass for an empty topic.
    pub async fn records(&self, topic: &str) -> Result<Vec<OwnedRecord>, Error> {
        self.read_topic(topic.to_owned(), true).await
    }

    /// What a `read_uncommitted` consumer would read of a topic now, open and aborted transactions included.
    pub async fn all_records(&self, topic: &str) -> Result<Vec<OwnedRecord>, Error> {
        self.read_topic(topic.to_owned(), false).await
    }

    async fn read_topic(&self, topic: String, committed: bool) -> Result<Vec<OwnedRecord>, Error> {
        self.call(async move |shared| {
            let cluster = shared.cluster()?;
            let mut records = Vec::new();
            let failed = |refusal| refused(format!("cannot read {topic}"), refusal);
            for replica in leaders(&cluster, &topic).map_err(failed)? {
                let position = replica.position();
                let offsets = position.log_start..position.visible_end(committed);
                records.extend(replica.records(offsets, committed, usize::MAX).await.map_err(failed)?);
            }
            Ok(records)
        })
        .await
    }

    /// Every record in one node's log of a partition, whether it is replicated or not.
    pub async fn replica_records(
        &self,
        partition: impl Into<TopicPartition>,
        node_id: i32,
    ) -> Result<Vec<OwnedRecord>, Error> {
        self.check_node(node_id)?;
        let partition = partition.into();
        self.call(async move |shared| {
            let missing =
                |what| Error::new(ErrorKind::Refused, format!("cannot read {partition}: node {node_id} {what}"));
            let node = shared.cluster()?.node(node_id).ok_or_else(|| missing("is not running"))?;
            let replica = node.replicas.find(partition.topic(), None, partition.partition());
            let replica = replica.map_err(|_| missing("has no such replica"))?;
            let position = replica.position();
            let read = replica.records(position.log_start..position.log_end, false, usize::MAX).await;
            read.map_err(|refusal| refused(format!("cannot read {partition}"), refusal))
        })
        .await
    }

    /// A group's committed offsets. Those of an open transaction are not among them.
    pub async fn group_offsets(&self, group: &str) -> Result<BTreeMap<TopicPartition, i64>, Error> {
        let group = group.to_owned();
        self.call(async move |shared| {
            let found = offsets(&*shared.cluster()?, &group).await;
            found.map_err(|refusal| refused(format!("cannot read the offsets of {group}"), refusal))
        })
        .await
    }

    /// A partition's leader, replicas and offsets.
    pub fn partition(&self, partition: impl Into<TopicPartition>) -> Result<PartitionState, Error> {
        let state = PartitionState::of(&*self.0.cluster()?, &partition.into());
        state.map_err(|refusal| Error::new(ErrorKind::Refused, refusal))
    }

    /// The partition of `__consumer_offsets` whose leader coordinates a group. It exists once a client has looked for
    /// the coordinator of any group, and [`move_leader`](Self::move_leader) moves the coordinator with it.
    pub fn group_partition(&self, group: &str) -> Result<TopicPartition, Error> {
        self.home(OFFSETS_TOPIC, group)
    }

    /// The partition of `__transaction_state` whose leader coordinates a transactional id. It exists once a producer
    /// has looked for its coordinator.
    pub fn transaction_partition(&self, transactional_id: &str) -> Result<TopicPartition, Error> {
        self.home(TRANSACTIONS_TOPIC, transactional_id)
    }

    fn home(&self, topic: &str, key: &str) -> Result<TopicPartition, Error> {
        let missing =
            || Error::new(ErrorKind::Refused, format!("{topic} is not made until a client needs a coordinator"));
        Ok(TopicPartition::new(
            topic,
            self.0.cluster()?.controller.image().coordinator_partition(topic, key).ok_or_else(missing)?,
        ))
    }

    /// The latest requests of all clients, in the order of their arrival. About 10,000 are kept.
    pub fn requests(&self) -> Vec<SeenRequest> {
        self.0.config.faults.seen_requests()
    }

    /// Forgets the [`requests`](Self::requests) so far.
    pub fn clear_requests(&self) {
        self.0.config.faults.clear_seen_requests();
    }
}
