//! Which nodes run, and the elections that their coming and going calls for.
//!
//! A node subscribes first, and applies snapshots without leading or following while it recovers its logs. It takes
//! part from when it is unfenced until it is fenced.

use std::collections::BTreeMap;

use super::{Controller, DecisionGuard};
use crate::{
    error::Refusal,
    metadata::{LogEnd, MetadataDelta, MetadataImage, Partition, PartitionId, RunningNode, Shutdown},
};

impl Controller {
    /// Sends a node the current snapshot, and from now on every new one.
    pub(crate) async fn subscribe(&self, node_id: i32) {
        let mut guard = self.lock().await;
        guard.state.subscribers.insert(node_id);
        self.send_image(node_id, MetadataDelta::Everything).await;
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
            partition.resume(|node_id| {
                let log_end = log_ends.get(&node_id).and_then(|of_node| of_node.get(&id));
                log_end.copied().unwrap_or(LogEnd { leader_epoch: None, offset: 0 })
            });
        };
        guard.revise_all(&log_ends.keys().copied().collect(), resume).await?;
        guard.add_nodes(nodes).await;
        Ok(())
    }

    /// Lets a node that has come back take part. It leads what was waiting for it, and follows the rest.
    pub(crate) async fn unfence(&self, node: RunningNode) -> Result<(), Refusal> {
        let mut guard = self.lock().await;
        guard.add_nodes(vec![node]).await;
        guard.review_all().await
    }

    /// Takes a node out of every in-sync set, and gives its partitions to others.
    pub(crate) async fn fence(&self, node_id: i32, shutdown: Shutdown) -> Result<(), Refusal> {
        let mut guard = self.lock().await;
        let mut running = self.image().running_ids();
        running.remove(&node_id);
        guard.revise_all(&running, |_, partition, rules| partition.lose(node_id, shutdown, rules)).await?;
        // Under the same guard, so that no other decision can elect the node again.
        guard.remove_node(node_id).await;
        Ok(())
    }
}

impl DecisionGuard<'_> {
    async fn remove_node(&mut self, node_id: i32) {
        let mut image = MetadataImage::clone(&self.controller.image());
        image.remove_running(node_id);
        self.publish(image, MetadataDelta::Nothing).await;
        self.state.subscribers.remove(&node_id);
    }

    async fn add_nodes(&mut self, nodes: Vec<RunningNode>) {
        let mut image = MetadataImage::clone(&self.controller.image());
        image.add_running(nodes);
        self.publish(image, MetadataDelta::Nothing).await;
    }
}
