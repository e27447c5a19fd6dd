//! The replicas that the controller has placed on one node, and how they lead and follow.
//!
//! [`ReplicaManager`] owns the set of replicas, and only a new snapshot changes that set. A [`Replica`] owns one log.

mod follower;
mod leader;
mod leadership;
mod lookup;
mod maintenance;
mod metadata_updates;
mod reading;
mod records;
mod replica;
mod scheduler;
mod validation;
mod verification;
mod watcher;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Once},
};

use futures::future::join_all;
use ottla_protocol::{ErrorCode, TopicPartition, Uuid};
use ottla_storage::{DataDirectory, NodeDirectory, Presence};
use parking_lot::RwLock;
pub(crate) use reading::{PartitionRead, ReadBuffer, ReadLimit};
pub(crate) use records::AbortFilter;
pub(crate) use replica::{Position, Replica};
use tokio::sync::{Mutex, Notify};
pub(crate) use validation::{MAX_RECORD_ERRORS, Rejected, Validators, check_envelope};
pub(crate) use verification::VerificationGuard;
pub(crate) use watcher::Watcher;

use crate::{
    Error,
    error::Refusal,
    interconnect::{ReplicaFetch, ReplicaFetchReply},
    metadata::{MetadataImage, PartitionId, Shutdown},
    node_context::NodeContext,
};

/// Closing a log waits for the disk, and a file system commits the syncs that overlap together.
const CLOSING_JOBS: usize = 16;

#[derive(Debug)]
pub(crate) struct ReplicaManager {
    node: Arc<NodeContext>,
    directory: NodeDirectory,
    replicas: RwLock<BTreeMap<PartitionId, Arc<Replica>>>,
    /// There are logs marked as deleted, whose files are yet to be removed.
    has_deleted_logs: Notify,
    /// A replica has gone offline, and the controller is yet to hear of it.
    has_offline_logs: Arc<Notify>,
    /// A node that was fenced while it was cut off begins to run a second time.
    scheduler_started: Once,
    /// A follower has caught up with a partition that this node leads.
    isr_change_is_due: Notify,
    /// Held while the controller is asked to change in-sync sets, so that each request builds on the last one's result.
    isr_update: Mutex<()>,
}

impl ReplicaManager {
    /// Opens the node's directory. The replicas come with the first snapshot.
    pub(crate) async fn open(node: Arc<NodeContext>, data: DataDirectory) -> Result<Self, Error> {
        let node_id = node.id;
        let image = node.image();
        let open = move || {
            let directory = data.open_node(node_id, &image.cluster_id().to_string())?;
            retire_leftovers(&directory, node_id, &image)?;
            Ok::<_, ottla_storage::Error>(directory)
        };
        let directory = node.environment.run(open).await.map_err(Error::storage)?;
        Ok(Self {
            node,
            directory,
            replicas: RwLock::default(),
            has_deleted_logs: Notify::new(),
            has_offline_logs: Arc::default(),
            scheduler_started: Once::new(),
            isr_change_is_due: Notify::new(),
            isr_update: Mutex::default(),
        })
    }

    /// The logs that a partition relies on this node for, and that have been removed since it last ran.
    pub(crate) fn find_removed(&self) -> Vec<PartitionId> {
        let mut removed = Vec::new();
        for topic in self.node.image().topics() {
            for (index, _) in (0..).zip(&topic.partitions).filter(|(_, partition)| partition.relies_on(self.node.id)) {
                let partition = TopicPartition::new(topic.name.as_str(), index);
                let path = self.directory.path().display();
                match self.directory.presence(&partition) {
                    Presence::Present => {}
                    Presence::Absent => tracing::warn!("{path} has no directory for {partition}, which starts empty"),
                    Presence::Removed => {
                        tracing::error!("the directory of {partition} has been removed from {path}");
                        removed.push(PartitionId { topic_id: topic.id, index });
                    }
                }
            }
        }
        removed
    }

    /// Keeps these removed logs from starting empty, now and at later starts, since no other node can refill them.
    pub(crate) async fn mark_lost(&self, lost: Vec<PartitionId>) -> Result<(), Error> {
        let image = self.node.image();
        let directory = self.directory.clone();
        let mark = move || {
            for id in lost {
                if let Some(topic) = image.topic_by_id(id.topic_id) {
                    directory.mark_lost(&TopicPartition::new(topic.name.as_str(), id.index))?;
                }
            }
            // On a full disk the start must go on, so that room can be made.
            directory.forget_deleted().or_else(|error| if error.is_full() { Ok(()) } else { Err(error) })
        };
        self.node.environment.run(mark).await.map_err(Error::storage)
    }

    /// Opens and recovers every log. One that cannot be opened goes offline alone.
    pub(crate) async fn open_logs(&self) {
        for replica in self.all() {
            match replica.refresh().await {
                Err(refusal) if !replica.is_retired() => drop(replica.go_offline(&refusal)),
                _ => {}
            }
        }
    }

    pub(crate) fn offline(&self) -> BTreeSet<PartitionId> {
        self.all().iter().filter(|replica| replica.is_offline()).map(|replica| replica.id()).collect()
    }

    /// Refuses a client's write once a broker without a data directory holds as much as it may.
    pub(crate) fn check_room(&self, bytes: usize) -> Result<(), Refusal> {
        if self.node.environment.is_on_disk() {
            return Ok(());
        }
        let limit = self.node.settings().max_memory_bytes;
        if (self.directory.bytes_in_memory() + bytes) as u64 <= limit {
            return Ok(());
        }
        let message = format!(
            "the broker keeps its records in memory, and this batch would take it past ottla.memory.max.bytes={limit}. \
             Raise that, delete records or topics, set a retention, or give the broker a data directory"
        );
        Err(Refusal::new(ErrorCode::POLICY_VIOLATION, message))
    }

    /// Closes every log that it can, and reports the first that it cannot. The node's tasks must have ended.
    pub(crate) async fn close(&self, shutdown: Shutdown) -> Result<(), Error> {
        let replicas = self.all();
        let jobs = replicas.chunks(replicas.len().div_ceil(CLOSING_JOBS).max(1)).map(|share| {
            let share = share.to_vec();
            self.node.environment.run(move || Vec::from_iter(share.iter().map(|replica| replica.close(shutdown))))
        });
        let closed = join_all(jobs).await;
        let directory = self.directory.clone();
        // What survives a crash is synced, and must survive the next one too.
        let save = move || if shutdown == Shutdown::Clean { directory.close() } else { directory.checkpoint() };
        let saved = self.node.environment.run(save).await;
        closed.into_iter().flatten().chain([saved]).collect::<Result<(), _>>().map_err(Error::storage)
    }

    /// The path of the node's directory, which is a relative one in memory.
    pub(crate) fn log_dir(&self) -> String {
        self.directory.path().display().to_string()
    }

    pub(crate) fn get(&self, id: PartitionId) -> Result<Arc<Replica>, ErrorCode> {
        self.replicas.read().get(&id).cloned().ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)
    }

    /// A partition's replica on this node. `id` takes the place of `topic` where a request has one.
    pub(crate) fn find(&self, topic: &str, id: Option<Uuid>, index: i32) -> Result<Arc<Replica>, ErrorCode> {
        let image = self.node.image();
        let topic = image.find(topic, id)?;
        topic.partition(index)?;
        let replica = self.get(PartitionId { topic_id: topic.id, index })?;
        // Its position is that of an empty log, which would send a consumer back to the start.
        if replica.is_offline() { Err(ErrorCode::KAFKA_STORAGE_ERROR) } else { Ok(replica) }
    }

    /// A partition's replica on this node, if it leads.
    pub(crate) fn leader(&self, topic: &str, id: Option<Uuid>, index: i32) -> Result<Arc<Replica>, ErrorCode> {
        let replica = self.find(topic, id, index)?;
        replica.leading_epoch().map(|_| replica)
    }

    /// The leading replica and its epoch, for a client that knows the epoch `known`, or -1.
    pub(crate) fn leader_at(&self, topic: &str, index: i32, known: i32) -> Result<(Arc<Replica>, i32), ErrorCode> {
        let replica = self.find(topic, None, index)?;
        replica.check_leader_epoch(known)?;
        replica.leading_epoch().map(|epoch| (replica, epoch))
    }

    pub(crate) fn all(&self) -> Vec<Arc<Replica>> {
        self.replicas.read().values().cloned().collect()
    }

    /// The replicas that ever had a record, and are online. The others need no maintenance.
    pub(crate) fn used(&self) -> Vec<Arc<Replica>> {
        self.replicas
            .read()
            .values()
            .filter(|replica| replica.position().log_end > 0 && !replica.is_offline())
            .cloned()
            .collect()
    }

    fn of_topic(&self, topic_id: Uuid) -> Vec<Arc<Replica>> {
        let ids = PartitionId { topic_id, index: 0 }..=PartitionId { topic_id, index: i32::MAX };
        self.replicas.read().range(ids).map(|(_, replica)| replica.clone()).collect()
    }

    /// Serves a follower's fetch, and has the controller told if the follower has caught up.
    pub(crate) async fn serve_fetch(&self, fetch: ReplicaFetch) -> Result<ReplicaFetchReply, Refusal> {
        let replica = self.get(fetch.partition)?;
        // The watch begins before the report. Otherwise a follower that is dropped from the in-sync set in between
        // would wait here, and not report again until the next record.
        let changed = Arc::<Watcher>::default();
        replica.watch(&changed);
        if self.node.image().is_running(fetch.follower) && replica.record_fetch(fetch).await? {
            self.isr_change_is_due.notify_one();
        }
        let reply = replica.read_for_follower(fetch).await?;
        if reply.has_news_for(&fetch) {
            return Ok(reply);
        }
        changed.notified().await;
        replica.read_for_follower(fetch).await
    }

    /// Has the controller add the followers that have caught up to the in-sync sets, and drop those that lag.
    pub(crate) async fn update_isr(&self) -> Result<(), Refusal> {
        let _one_at_a_time = self.isr_update.lock().await;
        loop {
            let image = self.node.image();
            let max_lag_ms = self.node.settings().replication.max_lag_ms;
            let behind_since_ms = self.node.environment.clock.now_ms().saturating_sub(max_lag_ms);
            let changes: Vec<_> =
                self.all().iter().filter_map(|replica| replica.isr_change(behind_since_ms, &image)).collect();
            if changes.is_empty() {
                return Ok(());
            }
            if self.node.interconnect.call_controller(|controller| controller.alter_isr(changes)).await? {
                return Ok(());
            }
            // Another decision came first. Try again from the snapshot that has it.
            self.node.image_replaced(&image).await;
        }
    }
}

/// Deals with the logs that do not belong here, since they may have been deleted or moved while the node was down.
fn retire_leftovers(directory: &NodeDirectory, node_id: i32, image: &MetadataImage) -> ottla_storage::Result<()> {
    for (partition, topic_id) in directory.partitions()? {
        match image.topic_by_id(topic_id).and_then(|topic| topic.partition(partition.partition()).ok()) {
            Some(placed) if placed.replicas.contains(&node_id) => {}
            None if !image.was_removed(topic_id) => directory.set_aside(&partition)?,
            _ => directory.delete_log(&partition)?,
        }
    }
    Ok(())
}
