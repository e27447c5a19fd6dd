//! The cluster's brokers.

use ottla_protocol::messages::metadata::MetadataResponse;

use super::{
    Admin, described, non_negative,
    operation::{Operation, metadata_request},
};
use crate::{Error, ErrorKind, Result};

described! {
    /// A cluster as one of its brokers sees it.
    pub struct ClusterDescription {
        /// The id that the cluster was formatted with.
        id: Option<String> => Option<&str> = Option::as_deref,
        /// The broker that takes changes. Without ZooKeeper it is any broker, which passes them on.
        controller: Option<i32>,
        /// The brokers that are up, by id.
        brokers: Vec<BrokerDescription> => &[BrokerDescription] = Vec::as_slice,
    }

    /// One broker.
    pub struct BrokerDescription {
        /// Its `node.id`.
        id: i32,
        /// The host that it advertises.
        host: String => &str = String::as_str,
        /// The port that it advertises.
        port: u16,
        /// Its `broker.rack`. A group's coordinator is described without one.
        rack: Option<String> => Option<&str> = Option::as_deref,
    }
}

impl ClusterDescription {
    pub(super) fn of(metadata: &MetadataResponse) -> Self {
        let brokers = metadata.brokers.iter().filter_map(|broker| {
            let host = broker.host.clone();
            let rack = broker.rack.clone();
            Some(BrokerDescription { id: broker.node_id, host, port: broker.port.try_into().ok()?, rack })
        });
        let mut brokers: Vec<_> = brokers.collect();
        brokers.sort_by_key(BrokerDescription::id);
        Self { id: metadata.cluster_id.clone(), controller: non_negative(metadata.controller_id), brokers }
    }

    pub(super) fn broker(&self, id: i32) -> Option<&BrokerDescription> {
        self.brokers.iter().find(|broker| broker.id == id)
    }

    pub(super) fn controlling_broker(&self) -> Result<&BrokerDescription> {
        let controller = self.controller.and_then(|id| self.broker(id));
        controller.ok_or_else(|| Error::new(ErrorKind::Connection, "the cluster has no controller"))
    }
}

impl Operation {
    pub(super) async fn cluster(&self) -> Result<ClusterDescription> {
        Ok(ClusterDescription::of(&self.metadata(&metadata_request([])).await?))
    }
}

impl Admin {
    /// The cluster's id and its brokers.
    pub async fn describe_cluster(&self) -> Result<ClusterDescription> {
        let operation = self.read_operation("describe the cluster");
        operation.retry(|| operation.cluster()).await
    }
}
