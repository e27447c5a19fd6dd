//! One node: the replicas that the controller has placed on it, and its coordinators.

mod fetch_sessions;
mod follower;
mod leader;
mod leadership;
mod lookup;
mod maintenance;
mod metadata_updates;
mod reading;
mod replica;
mod replicas;
mod scheduler;
mod validation;

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use ottla_protocol::{ErrorCode, Uuid};
use ottla_storage::{DataDirectory, NodeDirectory};
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

pub(crate) use reading::{PartitionRead, ReadBuffer, ReadLimit};
pub(crate) use replica::{Position, Replica};
pub(crate) use validation::{MAX_RECORD_ERRORS, Rejected, Validator, check_envelope};

use crate::{
    Error, ErrorKind,
    cluster::ClusterConfig,
    controller::{Controller, MetadataDelta, MetadataImage, OFFSETS_TOPIC, Shutdown, TRANSACTIONS_TOPIC, TopicImage},
    environment::Environment,
    faults::FaultInjector,
    groups::GroupCoordinator,
    settings::NodeSettings,
    transactions::TransactionCoordinator,
};

/// One run of a node. A node that comes back is a new one with the same id and directory.
#[derive(Debug)]
pub(crate) struct Node {
    pub(crate) id: i32,
    pub(crate) cluster_id: String,
    pub(crate) environment: Environment,
    pub(crate) controller: Arc<Controller>,
    pub(crate) groups: GroupCoordinator,
    pub(crate) transactions: TransactionCoordinator,
    pub(crate) fetch_sessions: Mutex<fetch_sessions::FetchSessions>,
    pub(crate) faults: Arc<FaultInjector>,
    directory: NodeDirectory,
    /// It has recovered its logs, and has not been fenced.
    is_active: AtomicBool,
    settings: RwLock<Arc<NodeSettings>>,
    settings_changed: Notify,
    replicas: RwLock<replicas::Replicas>,
    /// There are logs marked as deleted, whose files are yet to be removed.
    has_deleted_logs: Notify,
    /// A follower has caught up with a partition that this node leads.
    isr_change_is_due: Notify,
}

impl Node {
    pub(crate) async fn new(
        config: &ClusterConfig,
        settings: Arc<NodeSettings>,
        data: DataDirectory,
        controller: Arc<Controller>,
    ) -> Result<Arc<Self>, Error> {
        let environment = config.environment.sibling();
        let (id, cluster_id) = (settings.node_id, controller.image().cluster_id.to_string());
        let open = move || data.open_node(id, &cluster_id).map(|directory| (directory, cluster_id));
        let (directory, cluster_id) = environment.run(open).await.map_err(Error::storage)?;
        Ok(Arc::new(Self {
            id,
            cluster_id,
            environment,
            controller,
            groups: GroupCoordinator::default(),
            transactions: TransactionCoordinator::new(config.transaction_version),
            fetch_sessions: Mutex::default(),
            faults: config.faults.clone(),
            directory,
            is_active: AtomicBool::new(false),
            settings: RwLock::new(settings),
            settings_changed: Notify::new(),
            replicas: RwLock::default(),
            has_deleted_logs: Notify::new(),
            isr_change_is_due: Notify::new(),
        }))
    }

    /// Recovers every log. Damage stops the start, where someone is there to read of it.
    pub(crate) async fn recover(self: &Arc<Self>) -> Result<(), Error> {
        // First, while no decision can put a new log in the place of one that is about to go.
        self.retire_leftovers().await.map_err(Error::storage)?;
        self.controller.attach(self).await;
        for replica in self.all_replicas() {
            match replica.refresh().await {
                Err(refusal) if !replica.is_retired() => return Err(Error::storage(refusal)),
                _ => {}
            }
        }
        Ok(())
    }

    /// Begins to lead and to follow.
    pub(crate) fn activate(self: &Arc<Self>, image: &MetadataImage) {
        self.is_active.store(true, SeqCst);
        self.follow(&MetadataDelta::Everything, image);
        scheduler::start(self);
    }

    pub(crate) fn deactivate(&self) {
        self.is_active.store(false, SeqCst);
    }

    pub(crate) fn is_active(&self) -> bool {
        self.is_active.load(SeqCst)
    }

    /// At the start of a cluster: begins the epochs that this node leads, and loads its groups.
    pub(crate) async fn load_groups(self: &Arc<Self>) -> Result<(), Error> {
        for replica in self.led_replicas() {
            replica.refresh().await.map_err(Error::storage)?;
            if replica.partition.topic() == OFFSETS_TOPIC {
                let what = format!("cannot load the groups of {}", replica.partition);
                let loaded = self.groups.load(self, replica).await;
                loaded.map_err(|cause| Error::caused_by(ErrorKind::Storage, what, cause))?;
            }
        }
        Ok(())
    }

    pub(crate) async fn load_transactions(self: &Arc<Self>) -> Result<(), Error> {
        for replica in self.led_replicas().into_iter().filter(|replica| replica.partition.topic() == TRANSACTIONS_TOPIC)
        {
            let what = format!("cannot load the transactions of {}", replica.partition);
            let loaded = self.transactions.load(self, replica).await;
            loaded.map_err(|cause| Error::caused_by(ErrorKind::Storage, what, cause))?;
        }
        Ok(())
    }

    /// Deals with the logs that do not belong here: they may have been deleted or moved while the node was down.
    async fn retire_leftovers(self: &Arc<Self>) -> ottla_storage::Result<()> {
        let node = self.clone();
        let retire = move || {
            for (partition, topic_id) in node.directory.partitions()? {
                let topic = node.controller.image().find("", Some(topic_id)).ok().cloned();
                let was_removed = node.controller.image().was_removed(topic_id);
                match topic.as_ref().and_then(|topic| topic.partition(partition.partition()).ok()) {
                    Some(placed) if placed.replicas.contains(&node.id) => {}
                    None if !was_removed => node.directory.set_aside(&partition)?,
                    _ => node.directory.delete_log(&partition)?,
                }
            }
            Ok(())
        };
        self.environment.run(retire).await
    }

    /// Closes every log that it can, and reports the first that it cannot. The node's tasks must have ended.
    pub(crate) async fn close(&self, shutdown: Shutdown) -> Result<(), Error> {
        let (replicas, directory) = (self.all_replicas(), self.directory.clone());
        let close = move || {
            let closed: Vec<_> = replicas.iter().map(|replica| replica.close(shutdown)).collect();
            // What survives a crash is synced, and must survive the next one too.
            let saved = if shutdown == Shutdown::Clean { directory.close() } else { directory.checkpoint() };
            closed.into_iter().chain([saved]).collect::<Result<(), _>>()
        };
        self.environment.run(close).await.map_err(Error::storage)
    }

    pub(crate) fn settings(&self) -> Arc<NodeSettings> {
        self.settings.read().clone()
    }

    /// The path of the node's directory, which is a relative one in memory.
    pub(crate) fn log_dir(&self) -> String {
        self.directory.path().display().to_string()
    }

    pub(crate) fn replica(&self, topic_id: Uuid, partition: i32) -> Option<Arc<Replica>> {
        self.replicas.read().get(topic_id, partition).cloned()
    }

    /// A partition's replica on this node. `id` takes the place of `topic` where a request has one.
    pub(crate) fn find_replica(
        &self,
        topic: &str,
        id: Option<Uuid>,
        partition: i32,
    ) -> Result<Arc<Replica>, ErrorCode> {
        let image = self.controller.image();
        let topic = image.find(topic, id)?;
        topic.partition(partition)?;
        self.replica(topic.id, partition).ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)
    }

    /// The same, if it leads.
    pub(crate) fn leader(&self, topic: &str, id: Option<Uuid>, partition: i32) -> Result<Arc<Replica>, ErrorCode> {
        let replica = self.find_replica(topic, id, partition)?;
        replica.leading_epoch().map(|_| replica)
    }

    /// The same for a client that knows this epoch, or -1. Gives ours too.
    pub(crate) fn leader_at(&self, topic: &str, partition: i32, known: i32) -> Result<(Arc<Replica>, i32), ErrorCode> {
        let replica = self.find_replica(topic, None, partition)?;
        replica.check_leader_epoch(known)?;
        replica.leading_epoch().map(|epoch| (replica, epoch))
    }

    pub(crate) fn all_replicas(&self) -> Vec<Arc<Replica>> {
        self.replicas.read().iter().cloned().collect()
    }

    fn led_replicas(&self) -> Vec<Arc<Replica>> {
        self.replicas.read().iter().filter(|replica| replica.leading_epoch().is_ok()).cloned().collect()
    }

    fn replicas_of(&self, topic: &TopicImage) -> Vec<Arc<Replica>> {
        self.replicas.read().of(topic.id).cloned().collect()
    }
}
