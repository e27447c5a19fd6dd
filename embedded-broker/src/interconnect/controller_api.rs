//! What a node can ask of the controller.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use async_trait::async_trait;
use ottla_protocol::{TopicPartition, Uuid};
use ottla_security::{
    acl::{Acl, AclFilter},
    scram::{Credential, Hash},
};

use crate::{
    error::Refusal,
    metadata::{DelegationToken, FeatureLevel, NodeRun, Partition, PartitionId, QuotaEntity, QuotaKind, TopicImage},
    settings::{Alteration, NewTopic, Scope},
};

/// A call that changes something returns once every running node has applied the change.
#[async_trait]
pub(crate) trait ControllerApi: Send + Sync {
    /// Every running node has the topic when this returns. With `validate_only` it is described but not created.
    async fn create_topic(self: Arc<Self>, new: NewTopic, validate_only: bool) -> Result<Arc<TopicImage>, Refusal>;

    /// Creates a topic unless it exists, so losing a race to create it is no error.
    async fn ensure_topic(self: Arc<Self>, new: NewTopic) -> Result<Arc<TopicImage>, Refusal>;

    /// Raises the number of partitions to `count`. `assignments` has the replicas of each new one.
    async fn grow_topic(
        self: Arc<Self>,
        name: String,
        count: i32,
        assignments: Option<Vec<Vec<i32>>>,
        validate_only: bool,
    ) -> Result<(), Refusal>;

    /// The nodes delete its logs and its committed offsets.
    async fn delete_topic(self: Arc<Self>, id: Uuid) -> Result<(), Refusal>;

    async fn alter_topic_settings(self: Arc<Self>, name: String, alteration: Alteration) -> Result<(), Refusal>;

    /// Alters the dynamic settings of a node, or of `EVERY_NODE`.
    async fn alter_broker_settings(self: Arc<Self>, node_id: i32, alteration: Alteration) -> Result<(), Refusal>;

    /// Skips each change that was based on an outdated state, and returns whether it skipped none.
    async fn alter_isr(self: Arc<Self>, changes: Vec<IsrChange>) -> Result<bool, Refusal>;

    /// Takes replicas whose logs have failed out of every election and in-sync set, until their node starts again.
    async fn report_offline(self: Arc<Self>, run: NodeRun, offline: BTreeSet<PartitionId>) -> Result<(), Refusal>;

    /// Forgets a node until it starts again.
    async fn unregister(self: Arc<Self>, node_id: i32) -> Result<(), Refusal>;

    /// Returns an outcome for each partition.
    async fn elect(
        self: Arc<Self>,
        partitions: Vec<TopicPartition>,
        election: Election,
    ) -> Result<Vec<Result<(), Refusal>>, Refusal>;

    /// Returns an outcome for each partition.
    async fn reassign(
        self: Arc<Self>,
        wanted: Vec<Reassignment>,
        may_change_factor: bool,
    ) -> Result<Vec<Result<(), Refusal>>, Refusal>;

    /// Returns an id that no producer has had, before or since any restart.
    async fn new_producer_id(self: Arc<Self>) -> Result<i64, Refusal>;

    async fn create_acls(self: Arc<Self>, acls: Vec<Acl>) -> Result<(), Refusal>;

    /// Returns the rules that were deleted.
    async fn delete_acls(self: Arc<Self>, filter: AclFilter) -> Result<Vec<Acl>, Refusal>;

    /// `None` removes the credential.
    async fn set_credential(self: Arc<Self>, user: String, hash: Hash, new: Option<Credential>) -> Result<(), Refusal>;

    /// Alters the settings of a group, or of a subscription to client metrics.
    async fn alter_resource_settings(
        self: Arc<Self>,
        scope: Scope,
        name: String,
        alteration: Alteration,
    ) -> Result<(), Refusal>;

    async fn create_token(self: Arc<Self>, token: DelegationToken) -> Result<(), Refusal>;

    /// Returns when the token expires now. `None` removes it at once.
    async fn set_token_expiry(self: Arc<Self>, id: String, expiry_ms: Option<i64>) -> Result<i64, Refusal>;

    /// `None` removes a quota.
    async fn alter_quotas(
        self: Arc<Self>,
        entity: QuotaEntity,
        changes: BTreeMap<QuotaKind, Option<f64>>,
    ) -> Result<(), Refusal>;

    async fn update_features(self: Arc<Self>, levels: Vec<FeatureLevel>) -> Result<(), Refusal>;
}

/// The in-sync set that a leader wants, as in Kafka's AlterPartition.
#[derive(Debug)]
pub(crate) struct IsrChange {
    pub(crate) partition: PartitionId,
    /// The state that the leader saw. If the controller has another, the change could undo an election or a fence.
    pub(crate) based_on: Arc<Partition>,
    pub(crate) in_sync: Vec<i32>,
    /// The followers that it adds. One that has restarted since it caught up may have lost records.
    pub(crate) joining: Vec<NodeRun>,
}

#[derive(Debug)]
pub(crate) struct Reassignment {
    pub(crate) partition: TopicPartition,
    /// The replicas to move to. `None` cancels the move in progress.
    pub(crate) target: Option<Vec<i32>>,
}

/// Whom to make the leader.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Election {
    /// The first replica.
    Preferred,
    /// Any replica that runs, if there is no leader.
    Unclean,
    Node(i32),
}
