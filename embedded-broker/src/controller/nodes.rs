//! Which nodes run, and the elections that their coming and going calls for.
//!
//! A node is attached first, and then follows decisions without acting on them while it recovers its logs. It takes
//! part from when it is activated until it is fenced.

use std::{
    collections::BTreeSet,
    sync::{Arc, Weak},
};

use ottla_protocol::ErrorCode;

use super::{Controller, MetadataDelta, Partition, Shutdown, TopicImage};
use crate::{
    error::Refusal,
    node::{Node, Replica},
};

impl Controller {
    /// Brings a node up to date, and keeps it so.
    pub(crate) async fn attach(&self, node: &Arc<Node>) {
        let _guard = self.lock().await;
        node.follow(&MetadataDelta::Everything, &self.image());
        self.nodes.write().insert(node.id, Arc::downgrade(node));
    }

    /// Forgets a node that never took part, or has been fenced.
    pub(crate) async fn detach(&self, node_id: i32) {
        let _guard = self.lock().await;
        self.nodes.write().remove(&node_id);
    }

    pub(super) fn attached_nodes(&self) -> Vec<Arc<Node>> {
        self.nodes.read().values().filter_map(Weak::upgrade).collect()
    }

    pub(crate) fn running_nodes(&self) -> Vec<Arc<Node>> {
        let mut running = Vec::new();
        self.for_each_running(|node| running.push(node));
        running
    }

    pub(crate) fn for_each_running(&self, visit: impl FnMut(Arc<Node>)) {
        self.nodes.read().values().filter_map(Weak::upgrade).filter(|node| node.is_active()).for_each(visit);
    }

    pub(crate) fn running_node(&self, node_id: i32) -> Option<Arc<Node>> {
        self.nodes.read().get(&node_id)?.upgrade().filter(|node| node.is_active())
    }

    pub(crate) fn running_ids(&self) -> BTreeSet<i32> {
        self.running_nodes().iter().map(|node| node.id).collect()
    }

    /// The node that leads a partition now, and its replica.
    pub(crate) fn leader_of(&self, topic: &str, index: i32) -> Result<(Arc<Node>, Arc<Replica>), ErrorCode> {
        let image = self.image();
        let topic = image.find(topic, None)?;
        let node = self.running_node(topic.partition(index)?.leader).ok_or(ErrorCode::LEADER_NOT_AVAILABLE)?;
        let replica = node.replica(topic.id, index).ok_or(ErrorCode::LEADER_NOT_AVAILABLE)?;
        Ok((node, replica))
    }

    /// Lets every node of a cluster that is starting take part. Each has recovered its logs.
    pub(crate) async fn activate_all(&self, nodes: &[Arc<Node>]) -> Result<(), Refusal> {
        let mut guard = self.lock().await;
        let resume = |topic: &TopicImage, index, partition: &mut Partition, _| {
            partition.resume(|id| {
                let replica = nodes.iter().find(|node| node.id == id).and_then(|node| node.replica(topic.id, index));
                replica.map_or((-1, 0), |replica| replica.position().extent())
            });
        };
        if self.image().partition_count > 0 {
            guard.revise_all(&nodes.iter().map(|node| node.id).collect(), resume).await?;
        }
        let image = self.image.write();
        nodes.iter().for_each(|node| node.activate(&image));
        Ok(())
    }

    /// Lets a node that has come back take part. It leads what was waiting for it, and follows the rest.
    pub(crate) async fn activate(&self, node: &Arc<Node>) -> Result<(), Refusal> {
        let mut guard = self.lock().await;
        node.activate(&self.image.write());
        guard.review_all().await.inspect(|()| self.environment.note_change())
    }

    /// Takes a node out of every in-sync set, and gives its partitions to others.
    pub(crate) async fn fence(&self, node: &Node, shutdown: Shutdown) -> Result<(), Refusal> {
        let mut guard = self.lock().await;
        let mut running = self.running_ids();
        running.remove(&node.id);
        guard.revise_all(&running, |_, _, partition, rules| partition.lose(node.id, shutdown, rules)).await?;
        node.deactivate();
        self.environment.note_change();
        Ok(())
    }
}
