//! One run of a controller and its nodes, from opening the data directory to closing it.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use ottla_protocol::ErrorCode;
use ottla_storage::DataDirectory;
use parking_lot::RwLock;

use crate::{
    Error, ErrorKind,
    controller::Controller,
    environment::Environment,
    faults::{FaultInjector, Network},
    hanging::end_hanging_transactions,
    metadata::{RunningNode, Shutdown},
    node::Node,
    node_context::NodeContext,
    producers::TransactionVersion,
    replication::Replica,
    settings::NodeSettings,
    share_state::FinishedRuns,
};

/// A broker that was just dropped lets go of its directory once the runtime has dropped its tasks.
const LOCK_ATTEMPTS: usize = 10;
const LOCK_RETRY_MS: i64 = 20;

/// What each run starts from.
#[derive(Debug)]
pub(crate) struct ClusterConfig {
    /// The handle's own. The controller and each node get a sibling of it.
    pub(crate) environment: Environment,
    pub(crate) faults: Arc<FaultInjector>,
    pub(crate) network: Arc<Network>,
    pub(crate) finished_runs: Arc<FinishedRuns>,
    /// Each node's settings, in the order of their ids.
    pub(crate) settings: Vec<Arc<NodeSettings>>,
    /// `None` unless the builder was given one.
    pub(crate) transaction_version: Option<TransactionVersion>,
    pub(crate) storage: Storage,
}

#[derive(Debug)]
pub(crate) enum Storage {
    Memory(DataDirectory),
    Disk(PathBuf),
}

impl ClusterConfig {
    pub(crate) fn node_ids(&self) -> Vec<i32> {
        self.settings.iter().map(|settings| settings.node_id).collect()
    }

    async fn open_directory(&self, environment: &Environment) -> Result<DataDirectory, Error> {
        let path = match &self.storage {
            Storage::Memory(directory) => return Ok(directory.clone()),
            Storage::Disk(path) => path,
        };
        let mut attempts = 1;
        loop {
            let path = path.clone();
            match environment.run(move || DataDirectory::on_disk(path)).await {
                Err(ottla_storage::Error::Locked(_)) if attempts < LOCK_ATTEMPTS => attempts += 1,
                opened => return opened.map_err(Error::storage),
            }
            environment.clock.sleep(LOCK_RETRY_MS).await;
        }
    }
}

/// The owner of the controller and the nodes. It and the testing calls may hold any of them, which they may not do
/// among themselves. Its callers start and stop one node at a time.
#[derive(Debug)]
pub(crate) struct Cluster {
    pub(crate) controller: Arc<Controller>,
    directory: DataDirectory,
    /// The nodes that have been started and not stopped.
    nodes: RwLock<BTreeMap<i32, Arc<Node>>>,
}

impl Cluster {
    pub(crate) async fn open(config: &ClusterConfig) -> Result<Self, Error> {
        let environment = config.environment.sibling();
        let directory = config.open_directory(&environment).await?;
        let controller =
            Controller::open(environment, directory.clone(), config.network.clone(), &config.settings).await?;
        let cluster = Self { controller, directory, nodes: RwLock::default() };
        match cluster.start_all(config).await {
            Ok(()) => Ok(cluster),
            Err(error) => cluster.stop_tasks().await.and(Err(error)),
        }
    }

    async fn start_all(&self, config: &ClusterConfig) -> Result<(), Error> {
        let mut recovered = Vec::new();
        for settings in &config.settings {
            let node = self.open_node(config, settings.clone()).await?;
            self.nodes.write().insert(node.id, node.clone());
            recovered.push(self.recover(&node).await?);
        }
        self.controller.unfence_all(recovered).await.map_err(Error::storage)?;
        for node in self.nodes() {
            node.coordinators_loaded().await;
        }
        // A transaction that was decided before the restart gets its markers before any client can look.
        for node in self.nodes() {
            for shard in node.transactions.shards() {
                shard.finish_operations().await;
            }
        }
        end_hanging_transactions(&self.controller.image(), &self.nodes()).await;
        Ok(())
    }

    async fn open_node(&self, config: &ClusterConfig, settings: Arc<NodeSettings>) -> Result<Arc<Node>, Error> {
        let context = NodeContext::new(
            config.environment.sibling(),
            &self.controller.interconnect,
            config.faults.clone(),
            config.transaction_version.unwrap_or(TransactionVersion::V2),
            settings,
            self.controller.image(),
        );
        Node::open(context, self.directory.clone(), config.finished_runs.clone()).await
    }

    /// Has a node make its replicas and recover their logs. Returns what the controller needs to unfence it.
    async fn recover(&self, node: &Node) -> Result<RunningNode, Error> {
        let last_copies = self.controller.report_lost(node.id, node.replicas.find_removed()).await;
        node.replicas.mark_lost(last_copies.map_err(Error::storage)?).await?;
        self.controller.subscribe(node.id).await;
        node.replicas.open_logs().await;
        Ok(RunningNode { run: node.run(), rack: node.settings().rack.clone(), offline: node.replicas.offline().into() })
    }

    /// Brings back a node that is down.
    pub(crate) async fn start_node(
        &self,
        config: &ClusterConfig,
        settings: Arc<NodeSettings>,
    ) -> Result<Arc<Node>, Error> {
        let node = self.open_node(config, settings).await?;
        let started = async { self.controller.unfence(self.recover(&node).await?).await.map_err(Error::storage) };
        self.nodes.write().insert(node.id, node.clone());
        if let Err(error) = started.await {
            self.controller.unsubscribe(node.id).await;
            self.nodes.write().remove(&node.id);
            return node.environment.stop().await.and(Err(error));
        }
        end_hanging_transactions(&self.controller.image(), &self.connected_nodes()).await;
        Ok(node)
    }

    /// A node that stops cleanly hands its partitions over while it still serves. One that crashes goes silent first.
    pub(crate) async fn stop_node(&self, node_id: i32, shutdown: Shutdown) -> Result<(), Error> {
        let is_down = || Error::new(ErrorKind::Refused, format!("node {node_id} is not running"));
        let node = self.nodes.read().get(&node_id).cloned().ok_or_else(is_down)?;
        let crashed = if shutdown == Shutdown::Crash { node.environment.stop().await } else { Ok(()) };
        self.controller.fence(node_id, shutdown).await.map_err(Error::storage)?;
        self.nodes.write().remove(&node_id);
        let stopped = node.environment.stop().await;
        crashed.and(stopped).and(node.replicas.close(shutdown).await)
    }

    async fn stop_tasks(&self) -> Result<(), Error> {
        // The controller's come first, since they start tasks on the nodes.
        let mut outcome = self.controller.environment.stop().await;
        for node in self.all_nodes() {
            outcome = outcome.and(node.environment.stop().await);
        }
        outcome
    }

    /// Ends every task and closes every log. The data directory is free once the cluster has been dropped too.
    pub(crate) async fn close(&self) -> Result<(), Error> {
        let mut outcome = self.stop_tasks().await;
        for node in self.all_nodes() {
            outcome = outcome.and(node.replicas.close(Shutdown::Clean).await);
        }
        outcome.and(self.controller.close().await)
    }

    fn all_nodes(&self) -> Vec<Arc<Node>> {
        self.nodes.read().values().cloned().collect()
    }

    /// The nodes that run.
    pub(crate) fn nodes(&self) -> Vec<Arc<Node>> {
        let image = self.controller.image();
        self.nodes.read().values().filter(|node| image.is_running(node.run())).cloned().collect()
    }

    /// The nodes that run and that the controller reaches. The others may act on old metadata.
    pub(crate) fn connected_nodes(&self) -> Vec<Arc<Node>> {
        let network = self.controller.interconnect.network();
        self.nodes().into_iter().filter(|node| network.reaches_controller(node.id)).collect()
    }

    /// Whether a node has been started and not stopped. One that is cut off is up even after it has been fenced.
    pub(crate) fn is_up(&self, node_id: i32) -> bool {
        self.nodes.read().contains_key(&node_id)
    }

    /// A node, if it runs.
    pub(crate) fn node(&self, node_id: i32) -> Option<Arc<Node>> {
        let image = self.controller.image();
        self.nodes.read().get(&node_id).filter(|node| image.is_running(node.run())).cloned()
    }

    /// Whether every running node that is not cut off has applied the controller's newest snapshot.
    pub(crate) fn is_up_to_date(&self) -> bool {
        let version = self.controller.image().version();
        self.connected_nodes().iter().all(|node| node.image().version() >= version)
    }

    /// The replica that leads a partition.
    pub(crate) fn leader_of(&self, topic: &str, index: i32) -> Result<Arc<Replica>, ErrorCode> {
        let leader = self.node(self.controller.image().leader_of(topic, index)?);
        leader.and_then(|node| node.replicas.find(topic, None, index).ok()).ok_or(ErrorCode::LEADER_NOT_AVAILABLE)
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.controller.environment.tasks.abort();
        for node in self.nodes.get_mut().values() {
            node.environment.tasks.abort();
        }
    }
}
