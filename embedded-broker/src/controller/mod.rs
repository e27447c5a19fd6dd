//! The controller: the one place where topics, settings, leaders, in-sync sets and producer ids are decided.
//!
//! A decision is a record. It is synced to the controller's log, replayed into the [`MetadataImage`], and followed by the
//! nodes, in that order and one decision at a time. So nothing that a client was told can be undone by a crash.

mod access;
mod elections;
mod image;
mod metadata_log;
mod nodes;
mod partitions;
mod records;
mod topics;

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{Arc, Weak},
};

use ottla_protocol::ErrorCode;
use ottla_storage::DataDirectory;
use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::{Mutex, OwnedMutexGuard};

pub(crate) use elections::{ElectionRules, NO_LEADER, Shutdown};
pub(crate) use image::{
    EVERY_NODE, MetadataDelta, MetadataImage, OFFSETS_TOPIC, TRANSACTIONS_TOPIC, TopicImage, is_internal,
};
use metadata_log::MetadataLog;
pub(crate) use partitions::{Election, IsrChange};
pub(crate) use records::Partition;
use records::{BrokerSettingsRecord, ClusterRecord, MetadataRecord, NodeStartedRecord, ProducerIdsRecord, to_records};
pub(crate) use topics::{MAX_NEW_PARTITIONS, NewTopic, Placement};

use crate::{
    Error, ErrorKind,
    environment::Environment,
    error::Refusal,
    node::Node,
    settings::{NodeSettings, Values},
};

/// Producer ids are reserved this many at a time, so that few of them cost a sync.
const PRODUCER_ID_BLOCK: i64 = 1000;

#[derive(Debug)]
pub(crate) struct Controller {
    this: Weak<Self>,
    pub(crate) environment: Environment,
    /// Those that the first node started with.
    settings: Arc<NodeSettings>,
    /// The nodes in the order in which replicas are placed, with neighbours in different racks.
    placement_order: Vec<i32>,
    log: MetadataLog,
    image: RwLock<MetadataImage>,
    nodes: RwLock<BTreeMap<i32, Weak<Node>>>,
    decision_lock: Arc<Mutex<()>>,
    /// Reserved and not yet handed out.
    producer_ids: parking_lot::Mutex<Range<i64>>,
}

/// The right to decide. What is read from the image while this is held stays true until it commits.
struct DecisionGuard<'a> {
    controller: &'a Controller,
    right: Arc<OwnedMutexGuard<()>>,
}

impl DecisionGuard<'_> {
    async fn commit(&mut self, record: MetadataRecord) -> Result<(), Refusal> {
        let environment = &self.controller.environment;
        let Some(controller) = self.controller.this.upgrade().filter(|_| environment.is_on_disk()) else {
            return self.controller.carry_out(record).await;
        };
        // The node that asked may stop while the disk is waited for, and a record that is stored must be followed.
        let right = self.right.clone();
        let carry_out = async move {
            let _right = right;
            controller.carry_out(record).await
        };
        environment.tasks.call(carry_out).await.unwrap_or_else(|| Err(ErrorCode::NOT_CONTROLLER.into()))
    }

    /// Settings decide who may be elected.
    async fn commit_settings(&mut self, record: MetadataRecord) -> Result<(), Refusal> {
        self.commit(record).await?;
        self.review_all().await
    }
}

impl Controller {
    /// Loads the log, and registers the nodes that are about to start.
    pub(crate) async fn open(
        environment: Environment,
        directory: DataDirectory,
        nodes: &[Arc<NodeSettings>],
    ) -> Result<Arc<Self>, Error> {
        let (log, image) = MetadataLog::open(environment.clone(), directory).await?;
        let node_ids: Vec<i32> = nodes.iter().map(|settings| settings.node_id).collect();
        check_nodes(&image, &node_ids)?;
        let controller = Arc::new_cyclic(|this| Self {
            this: this.clone(),
            environment,
            settings: nodes[0].clone(),
            placement_order: topics::placement_order(nodes),
            log,
            image: RwLock::new(image),
            nodes: RwLock::default(),
            decision_lock: Arc::default(),
            producer_ids: parking_lot::Mutex::new(0..0),
        });
        controller.register(&node_ids).await.map_err(Error::storage)?;
        if let Some(interval_ms) = controller.settings.replication.rebalance_interval_ms.filter(|_| nodes.len() > 1) {
            controller.environment.tasks.spawn(controller.clone().rebalance_leaders(interval_ms));
        }
        Ok(controller)
    }

    async fn register(&self, node_ids: &[i32]) -> Result<(), Refusal> {
        if self.image().cluster_id.is_zero() {
            self.carry_out(MetadataRecord::Cluster(ClusterRecord { id: self.environment.new_uuid() })).await?;
        }
        for &node_id in node_ids {
            self.carry_out(MetadataRecord::NodeStarted(NodeStartedRecord { node_id })).await?;
        }
        Ok(())
    }

    async fn carry_out(&self, record: MetadataRecord) -> Result<(), Refusal> {
        self.log.append(&record).await?;
        let nodes = self.attached_nodes();
        let change = {
            // Under one lock, so that nobody sees a topic whose replicas do not exist yet.
            let mut image = self.image.write();
            let change = image.replay(record);
            nodes.iter().for_each(|node| node.follow(&change, &image));
            change
        };
        for node in nodes {
            node.settle(&change).await;
        }
        self.environment.note_change();
        Ok(())
    }

    pub(crate) async fn close(&self) -> Result<(), Error> {
        self.log.close().await
    }

    /// How many decisions have been stored.
    pub(crate) async fn log_end(&self) -> i64 {
        self.log.end_offset().await
    }

    pub(crate) fn image(&self) -> RwLockReadGuard<'_, MetadataImage> {
        self.image.read()
    }

    async fn lock(&self) -> DecisionGuard<'_> {
        DecisionGuard { controller: self, right: Arc::new(self.decision_lock.clone().lock_owned().await) }
    }

    /// An id that no producer has had, before or since any restart.
    pub(crate) async fn new_producer_id(&self) -> Result<i64, Refusal> {
        let mut guard = self.lock().await;
        if self.producer_ids.lock().is_empty() {
            let start = self.image().producer_ids_end;
            let end = start.saturating_add(PRODUCER_ID_BLOCK);
            guard.commit(MetadataRecord::ProducerIds(ProducerIdsRecord { end })).await?;
            *self.producer_ids.lock() = start..end;
        }
        self.producer_ids.lock().next().ok_or_else(|| ErrorCode::UNKNOWN_SERVER_ERROR.into())
    }

    /// Replaces a topic's own settings with what `alter` makes of them.
    pub(crate) async fn alter_topic_settings(
        &self,
        name: &str,
        alter: impl FnOnce(Values) -> Result<Values, Refusal>,
        validate_only: bool,
    ) -> Result<(), Refusal> {
        let mut guard = self.lock().await;
        let mut topic = TopicImage::clone(self.image().find(name, None)?);
        topic.settings = alter(topic.settings)?;
        if validate_only { Ok(()) } else { guard.commit_settings(topic.record()).await }
    }

    /// The same for the dynamic settings of a node, or of `EVERY_NODE`.
    pub(crate) async fn alter_broker_settings(
        &self,
        node_id: i32,
        alter: impl FnOnce(Values) -> Result<Values, Refusal>,
        validate_only: bool,
    ) -> Result<(), Refusal> {
        let mut guard = self.lock().await;
        let present = self.image().broker_settings(node_id);
        let record =
            MetadataRecord::BrokerSettings(BrokerSettingsRecord { node_id, settings: to_records(alter(present)?) });
        if validate_only { Ok(()) } else { guard.commit_settings(record).await }
    }
}

/// A cluster may grow. A node that the directory knows must start, since it may hold the only copy of a record.
fn check_nodes(image: &MetadataImage, node_ids: &[i32]) -> Result<(), Error> {
    let stored = Vec::from_iter(image.nodes.iter().copied());
    let message = match (&stored[..], node_ids) {
        _ if stored.iter().all(|id| node_ids.contains(id)) => return Ok(()),
        ([other], [node_id]) => format!("node.id is {node_id}, but the data directory belongs to node {other}"),
        _ => format!("the data directory belongs to the nodes {stored:?}, and only {node_ids:?} would be started"),
    };
    Err(Error::new(ErrorKind::Settings, message))
}
