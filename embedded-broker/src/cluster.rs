//! One run of a controller and its nodes, from opening the data directory to closing it.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use ottla_storage::DataDirectory;

use crate::{
    Error, ErrorKind,
    controller::{Controller, Shutdown},
    environment::Environment,
    faults::FaultInjector,
    node::Node,
    settings::NodeSettings,
    transactions::TransactionVersion,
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
    /// Of each node, in the order of their ids.
    pub(crate) settings: Vec<Arc<NodeSettings>>,
    pub(crate) transaction_version: TransactionVersion,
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

#[derive(Debug)]
pub(crate) struct Cluster {
    pub(crate) controller: Arc<Controller>,
    directory: DataDirectory,
    /// Those that run.
    pub(crate) nodes: BTreeMap<i32, Arc<Node>>,
}

impl Cluster {
    pub(crate) async fn open(config: &ClusterConfig) -> Result<Self, Error> {
        let environment = config.environment.sibling();
        let directory = config.open_directory(&environment).await?;
        let controller = Controller::open(environment, directory.clone(), &config.settings).await?;
        let mut cluster = Self { controller, directory, nodes: BTreeMap::new() };
        match cluster.start_all(config).await {
            Ok(()) => Ok(cluster),
            Err(error) => cluster.stop_tasks().await.and(Err(error)),
        }
    }

    async fn start_all(&mut self, config: &ClusterConfig) -> Result<(), Error> {
        for settings in &config.settings {
            let node = Node::new(config, settings.clone(), self.directory.clone(), self.controller.clone()).await?;
            self.nodes.entry(node.id).or_insert(node).recover().await?;
        }
        let nodes: Vec<_> = self.nodes.values().cloned().collect();
        self.controller.activate_all(&nodes).await.map_err(Error::storage)?;
        // Groups come first on every node, since the markers of transactions go to them too.
        for node in &nodes {
            node.load_groups().await?;
        }
        for node in &nodes {
            node.load_transactions().await?;
        }
        Ok(())
    }

    /// Brings back a node that is down.
    pub(crate) async fn start_node(
        &mut self,
        config: &ClusterConfig,
        settings: Arc<NodeSettings>,
    ) -> Result<Arc<Node>, Error> {
        let node = Node::new(config, settings, self.directory.clone(), self.controller.clone()).await?;
        let started = async {
            node.recover().await?;
            self.controller.activate(&node).await.map_err(Error::storage)
        };
        if let Err(error) = started.await {
            node.deactivate();
            self.controller.detach(node.id).await;
            return node.environment.stop().await.and(Err(error));
        }
        self.nodes.insert(node.id, node.clone());
        Ok(node)
    }

    /// A node that stops cleanly hands its partitions over while it still serves. One that crashes goes silent first.
    pub(crate) async fn stop_node(&mut self, node_id: i32, shutdown: Shutdown) -> Result<(), Error> {
        let is_down = || Error::new(ErrorKind::Refused, format!("node {node_id} is not running"));
        let node = self.nodes.get(&node_id).cloned().ok_or_else(is_down)?;
        let crashed = if shutdown == Shutdown::Crash { node.environment.stop().await } else { Ok(()) };
        self.controller.fence(&node, shutdown).await.map_err(Error::storage)?;
        self.controller.detach(node_id).await;
        self.nodes.remove(&node_id);
        let stopped = node.environment.stop().await;
        crashed.and(stopped).and(node.close(shutdown).await)
    }

    async fn stop_tasks(&self) -> Result<(), Error> {
        // The controller's come first, since they start storage jobs on the nodes.
        let mut outcome = self.controller.environment.stop().await;
        for node in self.nodes.values() {
            outcome = outcome.and(node.environment.stop().await);
        }
        outcome
    }

    /// When this returns, nothing holds the data directory any more.
    pub(crate) async fn close(self) -> Result<(), Error> {
        let mut outcome = self.stop_tasks().await;
        for node in self.nodes.values() {
            outcome = outcome.and(node.close(Shutdown::Clean).await);
        }
        outcome.and(self.controller.close().await)
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.controller.environment.tasks.abort();
        self.nodes.values().for_each(|node| node.environment.tasks.abort());
    }
}
