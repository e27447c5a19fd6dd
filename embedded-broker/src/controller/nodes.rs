//! Which nodes run, and the elections that their coming and going calls for.
//!
//! A node subscribes first, and applies snapshots without leading or following while it recovers its logs. It takes
//! part from when it is unfenced until it is fenced. One that is cut off from the controller is fenced when its session
//! ends, and stays a subscriber.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use ottla_protocol::ErrorCode;

use super::{Controller, DecisionGuard};
use crate::{
    error::Refusal,
    faults::Party,
    metadata::{
        LogEnd, MetadataDelta, MetadataImage, MetadataRecord, NodeRun, NodeStartedRecord, NodeUnregisteredRecord,
        Partition, PartitionChange, PartitionId, RunningNode, Shutdown,
    },
};

impl Controller {
    /// Sends a node the current snapshot, and from now on every new one.
    pub(crate) async fn subscribe(&self, node_id: i32) {
        let mut guard = self.lock().await;
        guard.state.subscribers.insert(node_id);
        guard.state.outdated.extend(self.send_image(node_id, MetadataDelta::Everything).await.err());
    }

    /// Forgets a node that failed to start.
    pub(crate) async fn unsubscribe(&self, node_id: i32) {
        self.lock().await.remove_node(node_id).await;
    }

    /// Lets every node of a cluster that is starting take part. Each has recovered its logs.
    pub(crate) async fn unfence_all(&self, nodes: Vec<RunningNode>) -> Result<(), Refusal> {
        let mut guard = self.lock().await;
        let mut log_ends = BTreeMap::new();
        for node in &nodes {
            let node_id = node.run.node_id;
            log_ends.insert(node_id, self.interconnect.call_node(node_id, |node| node.log_ends()).await?);
        }
        let resume = |id: PartitionId, partition: &mut Partition, _| {
            let is_online =
                |node_id| nodes.iter().any(|node| node.run.node_id == node_id && !node.offline.contains(&id));
            partition.resume(is_online, |node_id| {
                let log_end = log_ends.get(&node_id).and_then(|of_node| of_node.get(&id));
                log_end.copied().unwrap_or(LogEnd { leader_epoch: None, offset: 0 })
            });
        };
        let running = nodes.iter().map(|node| (node.run.node_id, node.clone())).collect();
        guard.revise_all(&running, resume).await?;
        guard.add_nodes(nodes, MetadataDelta::Nothing).await;
        Ok(())
    }

    /// Lets a node that has come back take part. It leads what was waiting for it, and follows the rest.
    pub(crate) async fn unfence(&self, node: RunningNode) -> Result<(), Refusal> {
        let mut guard = self.lock().await;
        let node_id = node.run.node_id;
        if !self.image().node_ids().contains(&node_id) {
            guard.commit(MetadataRecord::NodeStarted(NodeStartedRecord { node_id })).await?;
        }
        guard.add_nodes(vec![node], MetadataDelta::Nothing).await;
        guard.review_all().await
    }

    /// Takes a node out of every in-sync set, and gives its partitions to others.
    pub(crate) async fn fence(&self, node_id: i32, shutdown: Shutdown) -> Result<(), Refusal> {
        let mut guard = self.lock().await;
        guard.move_partitions_off(node_id, shutdown).await?;
        // Under the same guard, so that no other decision can elect the node again.
        guard.remove_node(node_id).await;
        Ok(())
    }

    /// Forgets a node until it starts again. As in Kafka, one that still runs is fenced and does not come back by itself.
    pub(super) async fn unregister(&self, node_id: i32) -> Result<(), Refusal> {
        let mut guard = self.lock().await;
        if !self.image().node_ids().contains(&node_id) {
            let message = format!("Broker ID {node_id} is not currently registered");
            return Err(Refusal::new(ErrorCode::BROKER_ID_NOT_REGISTERED, message));
        }
        if self.image().running_node(node_id).is_some() {
            guard.move_partitions_off(node_id, Shutdown::Clean).await?;
            guard.stop_running(node_id).await;
        }
        guard.state.silent.remove(&node_id);
        guard.commit(MetadataRecord::NodeUnregistered(NodeUnregisteredRecord { node_id })).await
    }

    pub(super) async fn report_offline(&self, run: NodeRun, offline: BTreeSet<PartitionId>) -> Result<(), Refusal> {
        let mut guard = self.lock().await;
        let Some(node) = self.image().running_node(run.node_id).filter(|node| node.run == run).cloned() else {
            return Err(ErrorCode::BROKER_NOT_AVAILABLE.into());
        };
        let offline = Arc::new(offline);
        guard.add_nodes(vec![RunningNode { offline: offline.clone(), ..node }], MetadataDelta::Nothing).await;
        let lose = |id, partition: &mut Partition, rules| {
            if offline.contains(&id) {
                partition.lose(run.node_id, Shutdown::Crash, rules);
            }
        };
        guard.revise_all(self.image().running(), lose).await
    }

    /// Notes that a node which is starting has lost these logs, so that it is not elected for them before it has copied
    /// them again. Returns those that no other replica is known to have.
    pub(crate) async fn report_lost(&self, node_id: i32, lost: Vec<PartitionId>) -> Result<Vec<PartitionId>, Refusal> {
        let mut guard = self.lock().await;
        let image = self.image();
        let mut changes = Vec::new();
        let mut last_copies = Vec::new();
        for id in lost {
            let Some(topic) = image.topic_by_id(id.topic_id) else { continue };
            let mut partition = Partition::clone(topic.partition(id.index)?);
            if partition.disqualify(node_id, self.rules(&image, topic)) {
                changes.push(PartitionChange { topic_id: id.topic_id, index: id.index, partition });
            } else {
                last_copies.push(id);
            }
        }
        guard.commit_changes(changes).await?;
        Ok(last_copies)
    }

    pub(super) async fn watch_sessions(self: Arc<Self>) {
        /// The wait before another attempt at a decision that could not be stored.
        const RETRY_MS: i64 = 1000;
        let clock = &self.environment.clock;
        loop {
            let changed = self.interconnect.network().next_change();
            let next_ms = self.review_sessions().await.unwrap_or_else(|_| clock.after(RETRY_MS));
            tokio::select! {
                biased;
                () = changed => {}
                () = clock.sleep_until(next_ms) => {}
            }
        }
    }

    /// Fences the nodes that have been cut off for `broker.session.timeout.ms`, and brings those that are not cut off
    /// any more up to date and back. Returns when the next session ends.
    pub(crate) async fn review_sessions(&self) -> Result<i64, Refusal> {
        let mut guard = self.lock().await;
        let mut next_ms = i64::MAX;
        for node_id in guard.state.subscribers.clone() {
            let Some(since_ms) = self.interconnect.network().cut_since_ms(Party::Controller, Party::Node(node_id))
            else {
                guard.welcome_back(node_id).await?;
                continue;
            };
            let Some(node) = self.image().running_node(node_id).cloned() else { continue };
            let end_ms = since_ms.saturating_add(self.settings.replication.session_timeout_ms);
            if self.environment.clock.now_ms() < end_ms {
                next_ms = next_ms.min(end_ms);
                continue;
            }
            tracing::info!("fencing node {node_id}, which has been silent for broker.session.timeout.ms");
            guard.move_partitions_off(node_id, Shutdown::Clean).await?;
            guard.stop_running(node_id).await;
            guard.state.silent.insert(node_id, node);
        }
        Ok(next_ms)
    }
}

impl DecisionGuard<'_> {
    async fn move_partitions_off(&mut self, node_id: i32, shutdown: Shutdown) -> Result<(), Refusal> {
        let mut running = self.controller.image().running().clone();
        running.remove(&node_id);
        self.revise_all(&running, |_, partition, rules| partition.lose(node_id, shutdown, rules)).await
    }

    async fn welcome_back(&mut self, node_id: i32) -> Result<(), Refusal> {
        let is_outdated = self.state.outdated.remove(&node_id);
        if let Some(node) = self.state.silent.remove(&node_id) {
            // Its fetches are waiting at leaders that did not count them. This delta wakes them, to be counted.
            self.add_nodes(vec![node], MetadataDelta::Everything).await;
            return self.review_all().await;
        }
        if is_outdated {
            self.state.outdated.extend(self.controller.send_image(node_id, MetadataDelta::Everything).await.err());
            self.controller.environment.note_change();
        }
        Ok(())
    }

    async fn stop_running(&mut self, node_id: i32) {
        let mut image = MetadataImage::clone(&self.controller.image());
        image.remove_running(node_id);
        self.publish(image, MetadataDelta::Nothing).await;
    }

    async fn remove_node(&mut self, node_id: i32) {
        self.stop_running(node_id).await;
        self.state.subscribers.remove(&node_id);
        self.state.outdated.remove(&node_id);
        self.state.silent.remove(&node_id);
    }

    async fn add_nodes(&mut self, nodes: Vec<RunningNode>, delta: MetadataDelta) {
        let mut image = MetadataImage::clone(&self.controller.image());
        image.add_running(nodes);
        self.publish(image, delta).await;
    }
}
