//! A cluster for tests, which is Ottla's embedded broker.

use std::sync::Arc;

pub use crate::mock_cluster::{MockCluster, MockCoordinator};
use crate::{error::KafkaResult, mock_cluster::MockBroker, producer::DefaultProducerContext};

impl MockCluster<'static, DefaultProducerContext> {
    /// Starts this many brokers.
    pub fn new(broker_count: i32) -> KafkaResult<Self> {
        MockBroker::start(broker_count).map(Arc::new).map(Self::of)
    }
}
