//! What every part of one node shares: its id, its view of the cluster, its settings, and its way to the others.

use std::sync::Arc;

use ottla_protocol::ErrorCode;
use tokio::sync::watch;

use crate::{
    environment::Environment,
    faults::FaultInjector,
    interconnect::Interconnect,
    metadata::{EVERY_NODE, Feature, MetadataCache, MetadataImage, NodeRun},
    producers::TransactionVersion,
    settings::{Layers, NodeSettings, Scope, ShareGroupSettings},
};

#[derive(Debug)]
pub(crate) struct NodeContext {
    pub(crate) id: i32,
    pub(crate) environment: Environment,
    pub(crate) interconnect: Interconnect,
    pub(crate) faults: Arc<FaultInjector>,
    /// Until UpdateFeatures sets another.
    initial_transaction_version: TransactionVersion,
    broker_epoch: u64,
    metadata: MetadataCache,
    settings: watch::Sender<Arc<NodeSettings>>,
}

impl NodeContext {
    /// Begins a run of a node, from the controller's current `image`.
    pub(crate) fn new(
        environment: Environment,
        interconnect: &Interconnect,
        faults: Arc<FaultInjector>,
        transaction_version: TransactionVersion,
        settings: Arc<NodeSettings>,
        image: Arc<MetadataImage>,
    ) -> Self {
        // Fencing a node makes a new snapshot, so no two runs of it start from the same one.
        let broker_epoch = image.version();
        let metadata = MetadataCache::new(image);
        Self {
            id: settings.node_id,
            environment,
            interconnect: interconnect.for_node(settings.node_id, metadata.clone()),
            faults,
            initial_transaction_version: transaction_version,
            broker_epoch,
            metadata,
            settings: watch::Sender::new(settings),
        }
    }

    pub(crate) fn run(&self) -> NodeRun {
        NodeRun { node_id: self.id, broker_epoch: self.broker_epoch }
    }

    /// The last snapshot that this node has applied.
    pub(crate) fn image(&self) -> Arc<MetadataImage> {
        self.metadata.image()
    }

    /// Waits until this node has applied a later snapshot than `seen`.
    pub(crate) async fn image_replaced(&self, seen: &MetadataImage) {
        self.metadata.wait_for_version(seen.version() + 1).await;
    }

    /// The rack of a node that runs.
    pub(crate) fn rack_of(&self, node_id: i32) -> Option<String> {
        self.faults.overrides().rack(node_id).or_else(|| self.image().running_node(node_id)?.rack.clone())
    }

    pub(crate) fn feature_level(&self, feature: &Feature) -> i16 {
        let initial =
            if *feature == Feature::TRANSACTION { self.initial_transaction_version as i16 } else { feature.default };
        self.image().updated_level(feature).unwrap_or(initial)
    }

    /// The version that clients are told to use. Each request is served by the one that its own version implies.
    pub(crate) fn transaction_version(&self) -> TransactionVersion {
        if self.feature_level(&Feature::TRANSACTION) < 2 { TransactionVersion::V1 } else { TransactionVersion::V2 }
    }

    pub(crate) fn settings(&self) -> Arc<NodeSettings> {
        self.settings.borrow().clone()
    }

    pub(crate) fn check_share_groups_enabled(&self) -> Result<(), ErrorCode> {
        if self.feature_level(&Feature::SHARE) == 0 { Err(ErrorCode::UNSUPPORTED_VERSION) } else { Ok(()) }
    }

    pub(crate) fn share_settings_of(&self, group: &str) -> ShareGroupSettings {
        let settings = self.settings().shares.of_group(self.image().resource_settings(Scope::Group, group));
        let dead_letter_topic = settings.dead_letter_topic.filter(|_| self.feature_level(&Feature::SHARE) >= 2);
        ShareGroupSettings { dead_letter_topic, ..settings }
    }

    pub(crate) fn watch_settings(&self) -> watch::Receiver<Arc<NodeSettings>> {
        self.settings.subscribe()
    }

    /// Takes on a snapshot and the dynamic settings in it. `update_replicas` runs before any request can see it.
    pub(crate) fn apply(&self, image: &Arc<MetadataImage>, update_replicas: impl FnOnce()) {
        let present = self.settings();
        let node = image.broker_settings(self.id);
        let cluster = image.broker_settings(EVERY_NODE);
        if node != present.layers.node || cluster != present.layers.cluster {
            let layers = Layers { node, cluster, start: present.layers.start.clone() };
            self.settings.send_replace(Arc::new(NodeSettings::new(layers, present.node_count)));
        }
        self.metadata.replace(image.clone(), update_replicas);
    }
}
