//! Changes to partitions that are asked for: by a leader for its in-sync set, and by an operator or a test.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use ottla_protocol::{ErrorCode, TopicPartition};

use super::{Controller, DecisionGuard, topics::check_replicas};
use crate::{
    error::Refusal,
    interconnect::{Election, IsrChange, Reassignment},
    metadata::{
        EVERY_NODE, Feature, MetadataImage, MetadataRecord, NO_LEADER, Partition, PartitionChange, PartitionId,
        PartitionsRecord, RunningNode, TopicImage,
    },
    settings::ElectionRules,
};

/// The nodes that could lead a partition: those that run, unless their log of it is offline.
fn available(running: &BTreeMap<i32, RunningNode>, partition: PartitionId) -> BTreeSet<i32> {
    running.values().filter(|node| !node.offline.contains(&partition)).map(|node| node.run.node_id).collect()
}

impl DecisionGuard<'_> {
    /// Offers every partition to `change`, reviews it, and commits those that differ.
    pub(super) async fn revise_all(
        &mut self,
        running: &BTreeMap<i32, RunningNode>,
        change: impl Fn(PartitionId, &mut Partition, ElectionRules),
    ) -> Result<(), Refusal> {
        let mut changes = Vec::new();
        {
            let image = self.controller.image();
            for topic in image.topics() {
                let rules = self.controller.rules(&image, topic);
                for (index, present) in (0..).zip(&topic.partitions) {
                    let mut partition = Partition::clone(present);
                    let id = PartitionId { topic_id: topic.id, index };
                    change(id, &mut partition, rules);
                    partition.review(&available(running, id), rules);
                    if partition != **present {
                        changes.push(PartitionChange { topic_id: topic.id, index, partition });
                    }
                }
            }
        }
        self.commit_changes(changes).await
    }

    pub(super) async fn review_all(&mut self) -> Result<(), Refusal> {
        self.revise_all(self.controller.image().running(), |_, _, _| {}).await
    }

    pub(super) async fn commit_changes(&mut self, mut changes: Vec<PartitionChange>) -> Result<(), Refusal> {
        for PartitionChange { topic_id, index, partition } in &mut changes {
            if self.state.leaderless.contains(&PartitionId { topic_id: *topic_id, index: *index }) {
                partition.set_leader(NO_LEADER);
            }
        }
        if changes.is_empty() {
            Ok(())
        } else {
            self.commit(MetadataRecord::Partitions(PartitionsRecord { changes })).await
        }
    }
}

impl Controller {
    pub(super) fn rules(&self, image: &MetadataImage, topic: &TopicImage) -> ElectionRules {
        let keeps_eligible = image.updated_level(&Feature::ELIGIBLE_LEADERS) != Some(0);
        self.settings.layers.election_rules(image.broker_settings(EVERY_NODE), &topic.settings, keeps_eligible)
    }

    pub(super) async fn alter_isr(&self, wanted: Vec<IsrChange>) -> Result<bool, Refusal> {
        let mut guard = self.lock().await;
        let image = self.image();
        let wanted_count = wanted.len();
        let mut changes = Vec::new();
        for IsrChange { partition: PartitionId { topic_id, index }, based_on, in_sync, joining } in wanted {
            let Some(topic) = image.topic_by_id(topic_id) else { continue };
            if topic.partition(index) != Ok(&based_on) || !joining.iter().all(|&run| image.is_running(run)) {
                continue;
            }
            tracing::info!("the in-sync replicas of {}-{index} become {in_sync:?}", topic.name);
            let rules = self.rules(&image, topic);
            let mut partition = Partition::clone(&based_on);
            let running = available(image.running(), PartitionId { topic_id, index });
            partition.set_in_sync(in_sync.into_iter().filter(|node_id| running.contains(node_id)).collect(), rules);
            partition.review(&running, rules);
            changes.push(PartitionChange { topic_id, index, partition });
        }
        let skipped_none = changes.len() == wanted_count;
        guard.commit_changes(changes).await?;
        Ok(skipped_none)
    }

    /// Applies `change` to each of these partitions, in one decision, and gives an outcome for each.
    async fn revise<T>(
        &self,
        wanted: Vec<(TopicPartition, T)>,
        change: impl Fn(&mut Partition, T, &BTreeSet<i32>, ElectionRules) -> Result<(), Refusal>,
    ) -> Vec<Result<(), Refusal>> {
        let mut guard = self.lock().await;
        let mut changes = Vec::new();
        let mut seen = BTreeSet::new();
        let revise_one = |(name, detail): (TopicPartition, T)| {
            let unknown = |code| Refusal::new(code, format!("there is no partition {name}"));
            let topic = self.image().find(name.topic(), None).map_err(unknown)?.clone();
            let index = name.partition();
            let rules = self.rules(&self.image(), &topic);
            let mut partition = Partition::clone(topic.partition(index).map_err(unknown)?);
            if !seen.insert(name.clone()) {
                return Err(Refusal::new(ErrorCode::INVALID_REQUEST, "the request names this partition twice"));
            }
            let running = available(self.image().running(), PartitionId { topic_id: topic.id, index });
            change(&mut partition, detail, &running, rules)?;
            partition.review(&running, rules);
            changes.push(PartitionChange { topic_id: topic.id, index, partition });
            Ok(())
        };
        let outcomes: Vec<_> = wanted.into_iter().map(revise_one).collect();
        let committed = guard.commit_changes(changes).await;
        outcomes.into_iter().map(|outcome| outcome.and(committed.clone())).collect()
    }

    pub(crate) async fn elect(&self, partitions: Vec<TopicPartition>, election: Election) -> Vec<Result<(), Refusal>> {
        let wanted = partitions.into_iter().map(|partition| (partition, election)).collect();
        self.revise(wanted, elect).await
    }

    /// Deposes a partition's leader and elects no other, or ends that and holds an election.
    pub(crate) async fn set_leaderless(&self, name: TopicPartition, is_leaderless: bool) -> Result<(), Refusal> {
        let mut guard = self.lock().await;
        let image = self.image();
        let unknown = |code| Refusal::new(code, format!("there is no partition {name}"));
        let topic = image.find(name.topic(), None).map_err(unknown)?;
        let id = PartitionId { topic_id: topic.id, index: name.partition() };
        let mut partition = Partition::clone(topic.partition(id.index).map_err(unknown)?);
        let held = &mut guard.state.leaderless;
        let has_changed = if is_leaderless { held.insert(id) } else { held.remove(&id) };
        if !has_changed {
            return Ok(());
        }
        partition.review(&available(image.running(), id), self.rules(&image, topic));
        guard.commit_changes(vec![PartitionChange { topic_id: id.topic_id, index: id.index, partition }]).await
    }

    /// Gives every partition back to its first replica, wherever that is in sync.
    pub(crate) async fn elect_preferred_leaders(&self) -> Result<(), Refusal> {
        let prefer = |_, partition: &mut Partition, _| {
            if partition.in_sync.contains(&partition.replicas[0]) {
                partition.set_leader(partition.replicas[0]);
            }
        };
        let mut guard = self.lock().await;
        guard.revise_all(self.image().running(), prefer).await
    }

    /// What `auto.leader.rebalance.enable` turns on.
    pub(super) async fn rebalance_leaders(self: Arc<Self>, interval_ms: i64) {
        loop {
            self.environment.clock.sleep(interval_ms).await;
            // A failure is the metadata log's, which has logged it.
            let _ = self.elect_preferred_leaders().await;
        }
    }

    /// Begins to move each partition to its replicas, or with `None` cancels its move.
    pub(crate) async fn reassign(
        &self,
        wanted: Vec<Reassignment>,
        may_change_factor: bool,
    ) -> Vec<Result<(), Refusal>> {
        let reassign = |partition: &mut Partition, target: Option<Vec<i32>>, _: &_, _| match target {
            Some(target) => {
                check_replicas(&self.image(), &target, target.len())?;
                let factor = partition.target().len();
                if !may_change_factor && target.len() != factor {
                    let message = format!("The replication factor is changed from {factor} to {}", target.len());
                    return Err(Refusal::new(ErrorCode::INVALID_REPLICATION_FACTOR, message));
                }
                partition.reassign(target);
                Ok(())
            }
            None if !partition.is_being_reassigned() => Err(ErrorCode::NO_REASSIGNMENT_IN_PROGRESS.into()),
            None if partition.cancel_reassignment() => Ok(()),
            None => Err(Refusal::new(ErrorCode::INVALID_REPLICA_ASSIGNMENT, "none of the old replicas is in sync")),
        };
        let wanted = wanted.into_iter().map(|Reassignment { partition, target }| (partition, target)).collect();
        self.revise(wanted, reassign).await
    }
}

fn elect(
    partition: &mut Partition,
    election: Election,
    running: &BTreeSet<i32>,
    rules: ElectionRules,
) -> Result<(), Refusal> {
    let leader = match election {
        Election::Preferred => partition.replicas[0],
        Election::Node(node_id) => node_id,
        Election::Unclean if partition.leader != NO_LEADER => return Err(ErrorCode::ELECTION_NOT_NEEDED.into()),
        Election::Unclean => {
            partition.review(running, ElectionRules { unclean_election: true, ..rules });
            let is_led = partition.leader != NO_LEADER;
            return if is_led { Ok(()) } else { Err(ErrorCode::ELIGIBLE_LEADERS_NOT_AVAILABLE.into()) };
        }
    };
    if partition.leader == leader {
        return Err(ErrorCode::ELECTION_NOT_NEEDED.into());
    }
    if !partition.in_sync.contains(&leader) {
        let message = format!("node {leader} is not among the in-sync replicas, which are {:?}", partition.in_sync);
        return Err(Refusal::new(ErrorCode::PREFERRED_LEADER_NOT_AVAILABLE, message));
    }
    partition.set_leader(leader);
    Ok(())
}
