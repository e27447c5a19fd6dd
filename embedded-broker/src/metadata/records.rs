//! The records of the controller's log. A key is the record's type, and a value starts with its version.

use std::sync::Arc;

use bytes::Bytes;
use ottla_protocol::{
    Uuid, messages,
    wire::{EncodeError, Wire, decode_versioned, encode_versioned},
};

use super::{AclsRecord, CredentialRecord, FeaturesRecord, Partition, QuotaRecord, TokensRecord};
use crate::settings::{Scope, Values};

/// Every record has this version so far. It has tagged fields, so most additions will not need another.
const VERSION: i16 = 0;

messages! {
    /// The first record of every log.
    pub(crate) struct ClusterRecord {
        id: Uuid,
    }

    /// Voids all that came before it. The rest of its batch says what there is, so that the earlier records can go.
    pub(crate) struct RestatementRecord {
        record_count: i64,
        cluster_id: Uuid,
        removed_topics: Vec<Uuid>,
        producer_ids_end: i64,
        node_ids: Vec<i32>,
    }

    /// The whole state of a topic, which replaces any earlier one.
    pub(crate) struct TopicRecord {
        id: Uuid,
        name: String,
        settings: Vec<SettingRecord>,
        partitions: Vec<Arc<Partition>>,
    }

    /// New states for some partitions, which take effect together.
    pub(crate) struct PartitionsRecord {
        changes: Vec<PartitionChange>,
    }

    pub(crate) struct PartitionChange {
        topic_id: Uuid,
        index: i32,
        partition: Partition,
    }

    pub(crate) struct SettingRecord {
        name: String,
        value: String,
    }

    pub(crate) struct RemoveTopicRecord {
        id: Uuid,
    }

    /// All the dynamic settings of one node, or with -1 of the cluster.
    pub(crate) struct BrokerSettingsRecord {
        node_id: i32,
        settings: Vec<SettingRecord>,
    }

    /// All the settings of a group, or of a subscription to client metrics.
    pub(crate) struct ResourceSettingsRecord {
        resource_type: i8,
        name: String,
        settings: Vec<SettingRecord>,
    }

    /// The producer ids below `end` may have been handed out.
    pub(crate) struct ProducerIdsRecord {
        end: i64,
    }

    /// The node's partitions get a new leader epoch, since a crash may have cost it the end of a log.
    pub(crate) struct NodeStartedRecord {
        node_id: i32,
    }

    /// The node is no part of the cluster until it starts again. The partitions keep it among their replicas.
    pub(crate) struct NodeUnregisteredRecord {
        node_id: i32,
    }
}

#[derive(Debug, Clone)]
pub(crate) enum MetadataRecord {
    Cluster(ClusterRecord),
    Topic(TopicRecord),
    RemoveTopic(RemoveTopicRecord),
    BrokerSettings(BrokerSettingsRecord),
    ProducerIds(ProducerIdsRecord),
    NodeStarted(NodeStartedRecord),
    NodeUnregistered(NodeUnregisteredRecord),
    Partitions(PartitionsRecord),
    /// Written when the principal of a certificate was not yet Java's form of its subject.
    OldAcls(AclsRecord),
    Acls(AclsRecord),
    Credential(CredentialRecord),
    Quota(QuotaRecord),
    Tokens(TokensRecord),
    Features(FeaturesRecord),
    ResourceSettings(ResourceSettingsRecord),
    Restatement(RestatementRecord),
}

impl MetadataRecord {
    pub(crate) fn encode(&self) -> Result<(Bytes, Option<Bytes>), EncodeError> {
        fn with_type(record_type: i16, value: &impl Wire) -> Result<(Bytes, Option<Bytes>), EncodeError> {
            Ok((Bytes::copy_from_slice(&record_type.to_be_bytes()), Some(encode_versioned(value, VERSION, true)?)))
        }
        match self {
            Self::Cluster(value) => with_type(0, value),
            Self::Topic(value) => with_type(1, value),
            Self::RemoveTopic(value) => with_type(2, value),
            Self::BrokerSettings(value) => with_type(3, value),
            Self::ProducerIds(value) => with_type(4, value),
            Self::NodeStarted(value) => with_type(5, value),
            Self::Partitions(value) => with_type(6, value),
            Self::OldAcls(value) => with_type(7, value),
            Self::Credential(value) => with_type(8, value),
            Self::Quota(value) => with_type(9, value),
            Self::Tokens(value) => with_type(10, value),
            Self::Features(value) => with_type(11, value),
            Self::ResourceSettings(value) => with_type(12, value),
            Self::Restatement(value) => with_type(13, value),
            Self::Acls(value) => with_type(14, value),
            Self::NodeUnregistered(value) => with_type(15, value),
        }
    }

    /// A type or version that we do not know is an error: skipping it could bring back what it removed.
    pub(crate) fn decode(key: &[u8], value: &[u8]) -> Result<Self, String> {
        fn read<T: Wire>(value: &[u8]) -> Result<T, String> {
            if !value.starts_with(&VERSION.to_be_bytes()) {
                return Err("its version is from a newer release of Ottla".to_owned());
            }
            let decoded = decode_versioned(Bytes::copy_from_slice(value), Some(VERSION));
            decoded.map(|(_, record)| record).map_err(|error| error.to_string())
        }
        let record = match key.try_into().map(i16::from_be_bytes) {
            Ok(0) => read(value).map(Self::Cluster),
            Ok(1) => read(value).map(Self::Topic),
            Ok(2) => read(value).map(Self::RemoveTopic),
            Ok(3) => read(value).map(Self::BrokerSettings),
            Ok(4) => read(value).map(Self::ProducerIds),
            Ok(5) => read(value).map(Self::NodeStarted),
            Ok(6) => read(value).map(Self::Partitions),
            Ok(7) => read(value).map(Self::OldAcls),
            Ok(8) => read(value).map(Self::Credential),
            Ok(9) => read(value).map(Self::Quota),
            Ok(10) => read(value).map(Self::Tokens),
            Ok(11) => read(value).map(Self::Features),
            Ok(12) => read(value).map(Self::ResourceSettings),
            Ok(13) => read(value).map(Self::Restatement),
            Ok(14) => read(value).map(Self::Acls),
            Ok(15) => read(value).map(Self::NodeUnregistered),
            _ => Err("its type is from a newer release of Ottla".to_owned()),
        }?;
        record.check().map(|()| record)
    }

    /// The rest of the broker takes these for granted, since no request can break them.
    fn check(&self) -> Result<(), String> {
        let (scope, settings) = match self {
            Self::Topic(topic) if topic.partitions.is_empty() => {
                return Err(format!("{} has no partitions", topic.name));
            }
            Self::Topic(topic) if topic.partitions.iter().any(|partition| partition.replicas.is_empty()) => {
                return Err(format!("a partition of {} has no replicas", topic.name));
            }
            Self::Partitions(record) if record.changes.iter().any(|change| change.partition.replicas.is_empty()) => {
                return Err("a partition has no replicas".to_owned());
            }
            Self::Topic(topic) => (Scope::Topic, &topic.settings),
            Self::BrokerSettings(broker) => (Scope::Broker, &broker.settings),
            Self::ResourceSettings(record) => {
                let scope = Scope::of_resource_type(record.resource_type);
                (scope.ok_or("its type of resource is from a newer release of Ottla")?, &record.settings)
            }
            Self::OldAcls(record) | Self::Acls(record) => return record.check(),
            Self::Quota(record) => return record.parse().map(drop),
            _ => return Ok(()),
        };
        settings.iter().try_for_each(|SettingRecord { name, value }| {
            let setting =
                scope.find(name).ok_or_else(|| format!("the setting {name} is from a newer release of Ottla"))?;
            match setting.check(value) {
                Ok(normal) if normal == *value => Ok(()),
                Ok(normal) => Err(format!("{name}={value}: expected {normal}")),
                Err(reason) => Err(format!("{name}={value}: {reason}")),
            }
        })
    }
}

pub(crate) fn to_records(values: Values) -> Vec<SettingRecord> {
    values.into_iter().map(|(name, value)| SettingRecord { name, value }).collect()
}

pub(crate) fn to_values(records: Vec<SettingRecord>) -> Values {
    records.into_iter().map(|record| (record.name, record.value)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_that_this_release_cannot_obey_is_an_error() {
        let settings = vec![SettingRecord { name: "log.retention.ms".into(), value: "soon".into() }];
        let (key, value) =
            MetadataRecord::BrokerSettings(BrokerSettingsRecord { node_id: 1, settings }).encode().unwrap();
        assert!(MetadataRecord::decode(&key, &value.unwrap()).unwrap_err().contains("log.retention.ms=soon"));
        assert!(MetadataRecord::decode(&[0, 99], &[0, 0, 0]).unwrap_err().contains("type is from a newer release"));
        assert!(MetadataRecord::decode(&key, &[0, 1, 0]).unwrap_err().contains("version is from a newer release"));
    }
}
