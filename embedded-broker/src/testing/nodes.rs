//! Stopping and starting nodes, holding followers back, moving leaders and replicas, and steering consumers to followers.

use std::ops::RangeInclusive;

use ottla_protocol::{ErrorCode, TopicPartition};

use crate::{
    Broker, Error, ErrorKind,
    error::Refusal,
    interconnect::{Election, Reassignment},
    metadata::Shutdown,
};

impl Broker {
    /// Stops a node cleanly. When this returns, others lead its partitions wherever one could, and its addresses
    /// refuse connections.
    pub async fn stop_node(&self, node_id: i32) -> Result<(), Error> {
        self.take_down(node_id, Shutdown::Clean).await
    }

    /// Stops a node as a power cut would: each of its logs loses the records that were not synced, in memory too.
    ///
    /// As in Kafka, a log is synced only when a segment fills or its node stops cleanly, unless `flush.messages` or
    /// `flush.ms` is set. So a record survives a crash by being on another node. Leaders move at once.
    pub async fn crash_node(&self, node_id: i32) -> Result<(), Error> {
        self.take_down(node_id, Shutdown::Crash).await
    }

    async fn take_down(&self, node_id: i32, shutdown: Shutdown) -> Result<(), Error> {
        self.check_node(node_id)?;
        self.call(async move |shared| {
            let _lifecycle = shared.lifecycle.lock().await;
            let cluster = shared.cluster()?;
            let stopped = cluster.stop_node(node_id, shutdown).await;
            if !cluster.is_up(node_id) {
                shared.listeners.suspend(node_id);
            }
            stopped
        })
        .await
    }

    /// Starts a node that is down, at the same addresses. It serves when this returns, and then catches up.
    pub async fn start_node(&self, node_id: i32) -> Result<(), Error> {
        self.bring_up(node_id, false).await
    }

    /// Starts a node that is down at a new port, which clients must learn from the other nodes.
    pub async fn start_node_on_new_port(&self, node_id: i32) -> Result<(), Error> {
        self.bring_up(node_id, true).await
    }

    async fn bring_up(&self, node_id: i32, renumber: bool) -> Result<(), Error> {
        let rank = self.check_node(node_id)?;
        self.call(async move |shared| {
            let _lifecycle = shared.lifecycle.lock().await;
            let cluster = shared.cluster()?;
            if cluster.is_up(node_id) {
                return Err(Error::new(ErrorKind::Refused, format!("node {node_id} is running already")));
            }
            if !shared.config.network.reaches_controller(node_id) {
                let message =
                    format!("node {node_id} cannot start while it is cut off from the controller: heal it first");
                return Err(Error::new(ErrorKind::Refused, message));
            }
            if renumber {
                shared.listeners.renumber(node_id).await?;
            }
            shared.listeners.resume(node_id)?;
            let started = cluster.start_node(&shared.config, shared.config.settings[rank].clone()).await;
            started.map(|node| shared.serve(&node)).inspect_err(|_| shared.listeners.suspend(node_id))
        })
        .await
    }

    /// Stops a node cleanly and starts it again.
    pub async fn restart_node(&self, node_id: i32) -> Result<(), Error> {
        self.stop_node(node_id).await?;
        self.start_node(node_id).await
    }

    /// Keeps a node from copying anything that its leaders get from now on. It goes on serving what it leads.
    ///
    /// Writes with `acks=all` wait for it until `replica.lag.time.max.ms` has put it out of sync. The hold outlasts
    /// a restart.
    pub fn hold_follower(&self, node_id: i32) -> Result<(), Error> {
        self.check_node(node_id).map(|_| self.0.config.faults.hold_follower(node_id))
    }

    /// Lets a node that was [held](Self::hold_follower) catch up.
    pub fn release_follower(&self, node_id: i32) -> Result<(), Error> {
        self.check_node(node_id).map(|_| self.0.config.faults.release_follower(node_id))
    }

    /// Makes a node the leader of a partition, in a new epoch, unless it is already. It must be in sync.
    pub async fn move_leader(&self, partition: impl Into<TopicPartition>, node_id: i32) -> Result<(), Error> {
        self.check_node(node_id)?;
        let partition = partition.into();
        self.restore_leader(&partition).await?;
        self.call(async move |shared| {
            let outcomes = shared.cluster()?.controller.elect(vec![partition.clone()], Election::Node(node_id)).await;
            match outcomes.into_iter().collect() {
                Err(Refusal { code: ErrorCode::ELECTION_NOT_NEEDED, .. }) => Ok(()),
                outcome => {
                    outcome.map_err(|refusal| refused(format!("cannot move the leader of {partition}"), refusal))
                }
            }
        })
        .await
    }

    /// Leaves a partition with no leader while its nodes go on running. None is elected until
    /// [`restore_leader`](Self::restore_leader), [`move_leader`](Self::move_leader) or [`restart`](Self::restart).
    pub async fn remove_leader(&self, partition: impl Into<TopicPartition>) -> Result<(), Error> {
        self.set_leaderless(partition.into(), true).await
    }

    /// Elects a leader for a partition whose leader was [removed](Self::remove_leader). It changes no other partition.
    pub async fn restore_leader(&self, partition: impl Into<TopicPartition>) -> Result<(), Error> {
        self.set_leaderless(partition.into(), false).await
    }

    async fn set_leaderless(&self, partition: TopicPartition, is_leaderless: bool) -> Result<(), Error> {
        self.call(async move |shared| {
            let outcome = shared.cluster()?.controller.set_leaderless(partition.clone(), is_leaderless).await;
            outcome.map_err(|refusal| refused(format!("cannot move the leader of {partition}"), refusal))
        })
        .await
    }

    /// Changes the rack that clients are told a node is in, and by which leaders send them to followers. The placement of
    /// replicas still follows the racks that the nodes started with.
    pub fn set_rack(&self, node_id: i32, rack: impl Into<String>) -> Result<(), Error> {
        self.check_node(node_id).map(|_| self.0.config.faults.overrides().set_rack(node_id, rack.into()))
    }

    /// Has a partition's leader send every consumer to this node (KIP-392), whatever their racks, and even if the node has
    /// no replica or does not exist. `None` leaves the choice to the racks again.
    pub fn set_read_replica(&self, partition: impl Into<TopicPartition>, node_id: Option<i32>) {
        self.0.config.faults.overrides().set_read_replica(partition.into(), node_id);
    }

    /// Has a partition's followers serve consumers as if their logs began and ended within these offsets. Replication goes
    /// on, so writes are not delayed. `0..=i64::MAX` lifts the limit.
    pub fn limit_followers(&self, partition: impl Into<TopicPartition>, offsets: RangeInclusive<i64>) {
        self.0.config.faults.overrides().set_follower_offsets(partition.into(), offsets);
    }

    /// Gives every partition back to its first replica, wherever that is in sync.
    pub async fn elect_preferred_leaders(&self) -> Result<(), Error> {
        self.call(async |shared| shared.cluster()?.controller.elect_preferred_leaders().await.map_err(Error::storage))
            .await
    }

    /// Begins to move a partition to these nodes, of which the first becomes its preferred leader. The old replicas
    /// are deleted once all of these are in sync.
    pub async fn reassign(
        &self,
        partition: impl Into<TopicPartition>,
        node_ids: impl IntoIterator<Item = i32>,
    ) -> Result<(), Error> {
        let partition = partition.into();
        let node_ids = Vec::from_iter(node_ids);
        self.call(async move |shared| {
            let outcomes = shared
                .cluster()?
                .controller
                .reassign(vec![Reassignment { partition: partition.clone(), target: Some(node_ids) }], true)
                .await;
            let outcome: Result<(), _> = outcomes.into_iter().collect();
            outcome.map_err(|refusal| refused(format!("cannot reassign {partition}"), refusal))
        })
        .await
    }

    /// Returns the node's place among the others.
    pub(super) fn check_node(&self, node_id: i32) -> Result<usize, Error> {
        let ids = self.node_ids();
        let unknown = || Error::new(ErrorKind::Refused, format!("there is no node {node_id}: the nodes are {ids:?}"));
        ids.iter().position(|&id| id == node_id).ok_or_else(unknown)
    }
}

pub(super) fn refused(what_failed: String, refusal: Refusal) -> Error {
    let kind = if refusal.code == ErrorCode::KAFKA_STORAGE_ERROR { ErrorKind::Storage } else { ErrorKind::Refused };
    Error::caused_by(kind, what_failed, refusal)
}
