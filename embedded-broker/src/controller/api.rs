//! The calls that nodes make through the interconnect, each passed to the decision of the same name.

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

use super::Controller;
use crate::{
    error::Refusal,
    interconnect::{ControllerApi, Election, IsrChange, Reassignment},
    metadata::{DelegationToken, FeatureLevel, NodeRun, PartitionId, QuotaEntity, QuotaKind, TopicImage},
    settings::{Alteration, NewTopic, Scope},
};

#[async_trait]
impl ControllerApi for Controller {
    async fn create_topic(self: Arc<Self>, new: NewTopic, validate_only: bool) -> Result<Arc<TopicImage>, Refusal> {
        Controller::create_topic(&self, new, validate_only).await
    }

    async fn ensure_topic(self: Arc<Self>, new: NewTopic) -> Result<Arc<TopicImage>, Refusal> {
        Controller::ensure_topic(&self, new).await
    }

    async fn grow_topic(
        self: Arc<Self>,
        name: String,
        count: i32,
        assignments: Option<Vec<Vec<i32>>>,
        validate_only: bool,
    ) -> Result<(), Refusal> {
        Controller::grow_topic(&self, &name, count, assignments, validate_only).await
    }

    async fn delete_topic(self: Arc<Self>, id: Uuid) -> Result<(), Refusal> {
        Controller::delete_topic(&self, id).await
    }

    async fn alter_topic_settings(self: Arc<Self>, name: String, alteration: Alteration) -> Result<(), Refusal> {
        Controller::alter_topic_settings(&self, &name, alteration).await
    }

    async fn alter_broker_settings(self: Arc<Self>, node_id: i32, alteration: Alteration) -> Result<(), Refusal> {
        Controller::alter_broker_settings(&self, node_id, alteration).await
    }

    async fn alter_isr(self: Arc<Self>, changes: Vec<IsrChange>) -> Result<bool, Refusal> {
        Controller::alter_isr(&self, changes).await
    }

    async fn report_offline(self: Arc<Self>, run: NodeRun, offline: BTreeSet<PartitionId>) -> Result<(), Refusal> {
        Controller::report_offline(&self, run, offline).await
    }

    async fn unregister(self: Arc<Self>, node_id: i32) -> Result<(), Refusal> {
        Controller::unregister(&self, node_id).await
    }

    async fn elect(
        self: Arc<Self>,
        partitions: Vec<TopicPartition>,
        election: Election,
    ) -> Result<Vec<Result<(), Refusal>>, Refusal> {
        Ok(Controller::elect(&self, partitions, election).await)
    }

    async fn reassign(
        self: Arc<Self>,
        wanted: Vec<Reassignment>,
        may_change_factor: bool,
    ) -> Result<Vec<Result<(), Refusal>>, Refusal> {
        Ok(Controller::reassign(&self, wanted, may_change_factor).await)
    }

    async fn new_producer_id(self: Arc<Self>) -> Result<i64, Refusal> {
        Controller::new_producer_id(&self).await
    }

    async fn create_acls(self: Arc<Self>, acls: Vec<Acl>) -> Result<(), Refusal> {
        Controller::create_acls(&self, acls).await
    }

    async fn delete_acls(self: Arc<Self>, filter: AclFilter) -> Result<Vec<Acl>, Refusal> {
        Controller::delete_acls(&self, filter).await
    }

    async fn set_credential(self: Arc<Self>, user: String, hash: Hash, new: Option<Credential>) -> Result<(), Refusal> {
        Controller::set_credential(&self, &user, hash, new).await
    }

    async fn alter_resource_settings(
        self: Arc<Self>,
        scope: Scope,
        name: String,
        alteration: Alteration,
    ) -> Result<(), Refusal> {
        Controller::alter_resource_settings(&self, scope, name, alteration).await
    }

    async fn create_token(self: Arc<Self>, token: DelegationToken) -> Result<(), Refusal> {
        Controller::create_token(&self, token).await
    }

    async fn set_token_expiry(self: Arc<Self>, id: String, expiry_ms: Option<i64>) -> Result<i64, Refusal> {
        Controller::set_token_expiry(&self, id, expiry_ms).await
    }

    async fn alter_quotas(
        self: Arc<Self>,
        entity: QuotaEntity,
        changes: BTreeMap<QuotaKind, Option<f64>>,
    ) -> Result<(), Refusal> {
        Controller::alter_quotas(&self, entity, changes).await
    }

    async fn update_features(self: Arc<Self>, levels: Vec<FeatureLevel>) -> Result<(), Refusal> {
        Controller::update_features(&self, levels).await
    }
}
