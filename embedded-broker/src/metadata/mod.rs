//! The state of the cluster as plain data: the controller's records, and the immutable snapshots that they add up to.
//!
//! Only the controller makes a new snapshot. Each node keeps the last one that it has applied in a [`MetadataCache`].

mod access;
mod cache;
mod features;
mod image;
mod partition;
mod quotas;
mod records;

pub(crate) use access::{AclsRecord, CredentialRecord, DelegationToken, TokensRecord};
pub(crate) use cache::MetadataCache;
pub(crate) use features::{Feature, FeatureLevel, FeaturesRecord};
pub(crate) use image::{
    EVERY_NODE, MetadataDelta, MetadataImage, NodeRun, PartitionId, RunningNode, TopicImage, shape_hash,
};
pub(crate) use partition::{LogEnd, NO_LEADER, Partition, Shutdown};
pub(crate) use quotas::{CLIENT_ID, IP, Quota, QuotaEntity, QuotaKind, QuotaRecord, USER};
pub(crate) use records::{
    BrokerSettingsRecord, ClusterRecord, MetadataRecord, NodeStartedRecord, NodeUnregisteredRecord, PartitionChange,
    PartitionsRecord, ProducerIdsRecord, RemoveTopicRecord, ResourceSettingsRecord, to_records,
};
