//! The controller: the one place where topics, settings, leaders, in-sync sets and producer ids are decided.
//!
//! A decision is a record. It is synced to the controller's log, replayed into a new snapshot, and published to the
//! nodes, in that order and one decision at a time. So a crash cannot undo anything that a client was told.
//!
//! A decision must not be cancelled halfway, or a stored record would never be published. So it runs as a task of the
//! controller's when a node asks for it, and as one of the broker's when a test does.

mod access;
mod api;
mod metadata_log;
mod nodes;
mod partitions;
mod topics;

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::Arc,
};

use futures::future::join_all;
use metadata_log::MetadataLog;
use ottla_protocol::ErrorCode;
use ottla_storage::DataDirectory;
use tokio::sync::{Mutex, MutexGuard};

use crate::{
    Error, ErrorKind,
    environment::Environment,
    error::Refusal,
    faults::Network,
    interconnect::Interconnect,
    metadata::{
        BrokerSettingsRecord, ClusterRecord, EVERY_NODE, FeatureLevel, FeaturesRecord, MetadataCache, MetadataDelta,
        MetadataImage, MetadataRecord, NodeStartedRecord, PartitionId, ProducerIdsRecord, ResourceSettingsRecord,
        RunningNode, TopicImage, to_records,
    },
    settings::{Alteration, NodeSettings, Scope},
};

/// Producer ids are reserved this many at a time, so that few of them cost a sync.
const PRODUCER_ID_BLOCK: i64 = 1000;

#[derive(Debug)]
pub(crate) struct Controller {
    pub(crate) environment: Environment,
    pub(crate) interconnect: Interconnect,
    /// The settings that the first node started with.
    settings: Arc<NodeSettings>,
    /// The nodes in the order in which replicas are placed, with neighbours in different racks.
    placement_order: Vec<i32>,
    log: MetadataLog,
    metadata: MetadataCache,
    state: Mutex<ControllerState>,
}

/// What the controller knows beside its snapshot.
#[derive(Debug, Default)]
struct ControllerState {
    /// The nodes that are sent each snapshot: those that run, and those that are recovering their logs.
    subscribers: BTreeSet<i32>,
    /// The subscribers that a snapshot has not reached.
    outdated: BTreeSet<i32>,
    /// The nodes that were fenced because their session ended. They are still up, and come back when they are heard.
    silent: BTreeMap<i32, RunningNode>,
    /// The partitions for which a test has ruled elections out.
    leaderless: BTreeSet<PartitionId>,
    /// The producer ids that are reserved and not yet handed out.
    producer_ids: Range<i64>,
}

/// The sole right to decide. The snapshot changes only through this, so what its holder has read stays true.
struct DecisionGuard<'a> {
    controller: &'a Controller,
    state: MutexGuard<'a, ControllerState>,
}

impl DecisionGuard<'_> {
    async fn commit(&mut self, record: MetadataRecord) -> Result<(), Refusal> {
        self.controller.log.append(&record).await?;
        let mut image = MetadataImage::clone(&self.controller.image());
        let delta = image.replay(record);
        self.publish(image, delta).await;
        self.controller.log.compact_if_due(self.controller.image()).await;
        Ok(())
    }

    /// Commits settings, and holds the elections that they may have made possible.
    async fn commit_settings(&mut self, record: MetadataRecord) -> Result<(), Refusal> {
        self.commit(record).await?;
        self.review_all().await
    }

    /// Makes `image` the current snapshot, and waits until every subscriber that can be reached has applied it.
    async fn publish(&mut self, image: MetadataImage, delta: MetadataDelta) {
        let controller = self.controller;
        controller.metadata.replace(Arc::new(image), || ());
        let sent = self.state.subscribers.iter().map(|&node_id| controller.send_image(node_id, delta.clone()));
        let missed: Vec<_> = join_all(sent).await.into_iter().filter_map(Result::err).collect();
        self.state.outdated.extend(missed);
        controller.environment.note_change();
    }
}

impl Controller {
    /// Loads the log, and registers the nodes that are about to start.
    pub(crate) async fn open(
        environment: Environment,
        directory: DataDirectory,
        network: Arc<Network>,
        nodes: &[Arc<NodeSettings>],
    ) -> Result<Arc<Self>, Error> {
        let (log, image) = MetadataLog::open(environment.clone(), directory).await?;
        let node_ids: Vec<i32> = nodes.iter().map(|settings| settings.node_id).collect();
        check_nodes(&image, &node_ids)?;
        let metadata = MetadataCache::new(Arc::new(image));
        let controller = Arc::new(Self {
            environment,
            interconnect: Interconnect::new(metadata.clone(), network),
            settings: nodes[0].clone(),
            placement_order: topics::placement_order(nodes),
            log,
            metadata,
            state: Mutex::default(),
        });
        controller.register(&node_ids).await.map_err(Error::storage)?;
        let tasks = &controller.environment.tasks;
        controller.interconnect.serve_controller(Arc::<Self>::downgrade(&controller), tasks.clone());
        if let Some(interval_ms) = controller.settings.replication.rebalance_interval_ms.filter(|_| nodes.len() > 1) {
            tasks.spawn(controller.clone().rebalance_leaders(interval_ms));
        }
        tasks.spawn(controller.clone().watch_sessions());
        if let Some(tokens) = &controller.settings.tokens {
            tasks.spawn(controller.clone().remove_expired_tokens(tokens.check_interval_ms));
        }
        Ok(controller)
    }

    async fn register(&self, node_ids: &[i32]) -> Result<(), Refusal> {
        let mut guard = self.lock().await;
        // This comes first, since any other change can compact the log and so hide the age of its ACLs.
        if let Some(record) = self.image().access().acl_migration() {
            guard.commit(MetadataRecord::Acls(record)).await?;
        }
        if self.image().cluster_id().is_zero() {
            guard.commit(MetadataRecord::Cluster(ClusterRecord { id: self.environment.new_uuid() })).await?;
        }
        for &node_id in node_ids {
            guard.commit(MetadataRecord::NodeStarted(NodeStartedRecord { node_id })).await?;
        }
        Ok(())
    }

    pub(crate) async fn close(&self) -> Result<(), Error> {
        self.log.close().await
    }

    /// The newest snapshot. The nodes may still be applying it.
    pub(crate) fn image(&self) -> Arc<MetadataImage> {
        self.metadata.image()
    }

    async fn lock(&self) -> DecisionGuard<'_> {
        DecisionGuard { controller: self, state: self.state.lock().await }
    }

    /// Fails with the id of the node. Every snapshot is complete, so it catches up with the next that reaches it.
    async fn send_image(&self, node_id: i32, delta: MetadataDelta) -> Result<(), i32> {
        let applied = self.interconnect.call_node(node_id, |node| node.apply_metadata(self.image(), delta)).await;
        applied
            .inspect_err(|refusal| tracing::debug!("node {node_id} missed a snapshot: {refusal}"))
            .map_err(|_| node_id)
    }

    async fn new_producer_id(&self) -> Result<i64, Refusal> {
        let mut guard = self.lock().await;
        if guard.state.producer_ids.is_empty() {
            let start = self.image().producer_ids_end();
            let end = start.saturating_add(PRODUCER_ID_BLOCK);
            guard.commit(MetadataRecord::ProducerIds(ProducerIdsRecord { end })).await?;
            guard.state.producer_ids = start..end;
        }
        guard.state.producer_ids.next().ok_or_else(|| ErrorCode::UNKNOWN_SERVER_ERROR.into())
    }

    pub(crate) async fn alter_topic_settings(&self, name: &str, alteration: Alteration) -> Result<(), Refusal> {
        let mut guard = self.lock().await;
        let present = TopicImage::clone(self.image().find(name, None)?);
        let topic = TopicImage { settings: alteration.apply_to_topic(&present.settings)?, ..present };
        if alteration.validate_only { Ok(()) } else { guard.commit_settings(topic.into_record()).await }
    }

    async fn alter_broker_settings(&self, node_id: i32, alteration: Alteration) -> Result<(), Refusal> {
        let mut guard = self.lock().await;
        let settings = alteration.apply_to_broker(&self.image().broker_settings(node_id), node_id == EVERY_NODE)?;
        let record = MetadataRecord::BrokerSettings(BrokerSettingsRecord { node_id, settings: to_records(settings) });
        if alteration.validate_only { Ok(()) } else { guard.commit_settings(record).await }
    }

    async fn alter_resource_settings(&self, scope: Scope, name: String, alteration: Alteration) -> Result<(), Refusal> {
        let mut guard = self.lock().await;
        let present = self.image().resource_settings(scope, &name).cloned().unwrap_or_default();
        let settings = to_records(alteration.apply_to_resource(scope, &present)?);
        let record = ResourceSettingsRecord { resource_type: scope as i8, name, settings };
        if alteration.validate_only { Ok(()) } else { guard.commit(MetadataRecord::ResourceSettings(record)).await }
    }

    pub(crate) async fn update_features(&self, levels: Vec<FeatureLevel>) -> Result<(), Refusal> {
        self.lock().await.commit_settings(MetadataRecord::Features(FeaturesRecord { levels })).await
    }
}

/// A cluster may grow. A node that is registered must start, since it may hold the only copy of a record.
fn check_nodes(image: &MetadataImage, node_ids: &[i32]) -> Result<(), Error> {
    let stored = Vec::from_iter(image.node_ids().iter().copied());
    let message = match (&stored[..], node_ids) {
        _ if stored.iter().all(|id| node_ids.contains(id)) => return Ok(()),
        ([other], [node_id]) => format!("node.id is {node_id}, but the data directory belongs to node {other}"),
        _ => format!("the data directory belongs to the nodes {stored:?}, and only {node_ids:?} would be started"),
    };
    Err(Error::new(ErrorKind::Settings, message))
}
