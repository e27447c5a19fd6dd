//! The calls of librdkafka's mock cluster, as faults and changes in Ottla's embedded broker.

use std::{collections::BTreeMap, fmt, marker::PhantomData, sync::Arc, time::Duration};

use ottla::{ApiKey, ErrorCode, TopicPartition};
use ottla_broker::{Broker, BrokerThread, Fault, FaultHandle, Topic};
use parking_lot::Mutex;

use crate::{
    config::{NativeClientConfig, RDKafkaLogLevel},
    context::ClientContext,
    error::{KafkaError, KafkaResult},
    logs,
    types::{RDKafkaApiKey, RDKafkaErrorCode, RDKafkaRespErr},
};

/// How many partitions librdkafka's mock gives a topic that is created by using it.
const DEFAULT_PARTITIONS: i32 = 4;
const DEFAULT_REPLICAS: i32 = 3;

/// What a fault was injected for, so that a later call can end it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Purpose {
    RequestErrors(i16),
    TopicError(String),
    RoundTrip(i32),
}

pub(crate) struct MockBroker {
    broker: BrokerThread,
    node_count: i32,
    faults: Mutex<BTreeMap<Purpose, Vec<FaultHandle>>>,
}

/// The error can carry only a code, so its cause is logged.
fn refusal(cause: ottla_broker::Error) -> KafkaError {
    logs::write(RDKafkaLogLevel::Error, format_args!("the mock cluster refuses: {cause}"));
    KafkaError::MockCluster(RDKafkaErrorCode::Fail)
}

impl MockBroker {
    pub(crate) fn start(node_count: i32) -> KafkaResult<Self> {
        let builder = Broker::builder().listen("127.0.0.1:0").nodes(node_count.max(0) as usize);
        let builder = builder
            .set("num.partitions", DEFAULT_PARTITIONS)
            .set("default.replication.factor", node_count.min(DEFAULT_REPLICAS));
        Ok(Self { broker: builder.start_on_thread().map_err(refusal)?, node_count, faults: Mutex::default() })
    }

    pub(crate) fn asked_for_by(config: &NativeClientConfig) -> KafkaResult<Option<Arc<Self>>> {
        let node_count @ 1.. = config.value("test.mock.num.brokers") else { return Ok(None) };
        let mock = Self::start(node_count)?;
        mock.set_round_trip(-1, Duration::from_millis(config.value("test.mock.broker.rtt")))?;
        Ok(Some(Arc::new(mock)))
    }

    pub(crate) fn bootstrap_servers(&self) -> String {
        self.broker.bootstrap_servers()
    }

    /// The caller may be inside a runtime, where the broker's `block_on` would panic. Another thread is not.
    fn run(&self, call: impl Future<Output = Result<(), ottla_broker::Error>> + Send) -> KafkaResult<()> {
        let outcome = std::thread::scope(|scope| scope.spawn(|| self.broker.block_on(call)).join());
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map_err(refusal)
    }

    /// One node, or all of them for -1.
    fn nodes(&self, id: i32) -> KafkaResult<std::ops::RangeInclusive<i32>> {
        match id {
            -1 => Ok(1..=self.node_count),
            _ if (1..=self.node_count).contains(&id) => Ok(id..=id),
            _ => Err(KafkaError::MockCluster(RDKafkaErrorCode::BrokerNotAvailable)),
        }
    }

    fn inject(&self, purpose: Purpose, fault: Fault) {
        self.faults.lock().entry(purpose).or_default().push(self.broker.inject(fault));
    }

    fn release(&self, purpose: &Purpose) {
        for fault in self.faults.lock().remove(purpose).unwrap_or_default() {
            fault.release();
        }
    }

    fn set_round_trip(&self, id: i32, delay: Duration) -> KafkaResult<()> {
        for node in self.nodes(id)? {
            self.release(&Purpose::RoundTrip(node));
            if !delay.is_zero() {
                self.inject(Purpose::RoundTrip(node), Fault::on_any().node(node).delay(delay).until_released());
            }
        }
        Ok(())
    }

    fn create_topic(&self, name: &str, partition_count: i32, replication_factor: i32) -> KafkaResult<()> {
        let replicas = replication_factor.clamp(1, self.node_count) as i16;
        self.run(self.broker.create_topic(Topic::new(name).partitions(partition_count).replication_factor(replicas)))
    }

    /// Names a partition. As in librdkafka's mock, its topic is created if it is missing.
    fn partition(&self, topic: &str, number: i32) -> KafkaResult<TopicPartition> {
        if number >= 0 && self.broker.partition((topic, 0)).is_err() {
            self.create_topic(topic, number.saturating_add(1), DEFAULT_REPLICAS)?;
        }
        let partition = TopicPartition::new(topic, number);
        let unknown = KafkaError::MockCluster(RDKafkaErrorCode::UnknownTopicOrPartition);
        self.broker.partition(&partition).map(|_| partition).map_err(|_| unknown)
    }

    /// Any broker of librdkafka's mock can serve any partition. Here it needs a replica first.
    fn add_replica(&self, partition: &TopicPartition, node: i32) -> KafkaResult<()> {
        let broker = &*self.broker;
        self.run(async {
            let state = broker.partition(partition)?;
            if state.replicas().contains(&node) {
                return Ok(());
            }
            broker.reassign(partition, [state.replicas(), &[node]].concat()).await?;
            if state.leader().is_none() {
                return Ok(());
            }
            broker.wait_for_in_sync(partition, state.in_sync_replicas().into_iter().chain([node])).await
        })
    }

    fn move_leader(&self, partition: &TopicPartition, node: i32) -> KafkaResult<()> {
        self.nodes(node)?;
        self.run(self.broker.restore_leader(partition))?;
        self.add_replica(partition, node)?;
        self.run(self.broker.move_leader(partition, node))
    }
}

/// Whose coordinator is meant.
#[derive(Debug)]
pub enum MockCoordinator {
    /// That of this `transactional.id`.
    Transaction(String),
    /// That of this `group.id`.
    Group(String),
}

/// Brokers on loopback, with the ids 1 and up. They stop when it is dropped.
pub struct MockCluster<'c, C: ClientContext> {
    mock: Arc<MockBroker>,
    _client: PhantomData<&'c C>,
}

impl<C: ClientContext> MockCluster<'_, C> {
    pub(crate) fn of(mock: Arc<MockBroker>) -> Self {
        Self { mock, _client: PhantomData }
    }

    /// The value for `bootstrap.servers`.
    pub fn bootstrap_servers(&self) -> String {
        self.mock.bootstrap_servers()
    }

    /// Has the next requests of this kind fail with these errors, one each. A client's own code closes the connection.
    pub fn request_errors(&self, api_key: RDKafkaApiKey, errors: &[RDKafkaRespErr]) {
        for error in errors {
            let fault = Fault::on(ApiKey::new(api_key.into()));
            let fault = match *error as i16 {
                0 => fault.delay(Duration::ZERO),
                ..=-2 => fault.disconnect(),
                code => fault.error(ErrorCode::new(code)),
            };
            self.mock.inject(Purpose::RequestErrors(api_key.into()), fault);
        }
    }

    /// Forgets those errors.
    pub fn clear_request_errors(&self, api_key: RDKafkaApiKey) {
        self.mock.release(&Purpose::RequestErrors(api_key.into()));
    }

    /// Has metadata give this error for a topic, until it is set to no error.
    pub fn topic_error(&self, topic: &str, error: RDKafkaRespErr) -> KafkaResult<()> {
        let purpose = Purpose::TopicError(topic.to_owned());
        self.mock.release(&purpose);
        if error != RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR {
            self.mock.inject(
                purpose,
                Fault::on(ApiKey::METADATA).topic(topic).error(ErrorCode::new(error as i16)).until_released(),
            );
        }
        Ok(())
    }

    /// Creates a topic, with no more replicas than there are brokers.
    pub fn create_topic(&self, topic: &str, partition_count: i32, replication_factor: i32) -> KafkaResult<()> {
        if self.mock.broker.partition((topic, 0)).is_ok() {
            return Err(KafkaError::MockCluster(RDKafkaErrorCode::TopicAlreadyExists));
        }
        self.mock.create_topic(topic, partition_count, replication_factor)
    }

    /// Makes a broker the leader of a partition. With `None` it has no leader until one is named.
    pub fn partition_leader(&self, topic: &str, partition: i32, broker_id: Option<i32>) -> KafkaResult<()> {
        let partition = self.mock.partition(topic, partition)?;
        match broker_id {
            None | Some(-1) => self.mock.run(self.mock.broker.remove_leader(partition)),
            Some(node) => self.mock.move_leader(&partition, node),
        }
    }

    /// Makes a broker the coordinator of a group or a transactional id.
    pub fn coordinator(&self, coordinator: MockCoordinator, broker_id: i32) -> KafkaResult<()> {
        // The brokers keep no coordinators until a client has looked for one. What it then finds does not matter.
        self.mock.run(async {
            if let Ok(client) = ottla::Client::connect(self.mock.broker.endpoint()).await {
                match &coordinator {
                    MockCoordinator::Transaction(id) => drop(client.admin().describe_transaction(id).await),
                    MockCoordinator::Group(id) => drop(client.admin().describe_group(id).await),
                }
            }
            Ok(())
        })?;
        let partition = match &coordinator {
            MockCoordinator::Transaction(id) => self.mock.broker.transaction_partition(id),
            MockCoordinator::Group(id) => self.mock.broker.group_partition(id),
        };
        self.mock.move_leader(&partition.map_err(refusal)?, broker_id)
    }

    /// Stops a broker, or all of them for -1. As in Kafka, its partitions get other leaders if they have other replicas.
    pub fn broker_down(&self, broker_id: i32) -> KafkaResult<()> {
        self.mock.nodes(broker_id)?.try_for_each(|node| self.mock.run(self.mock.broker.stop_node(node)))
    }

    /// Starts a broker again, or all of them for -1.
    pub fn broker_up(&self, broker_id: i32) -> KafkaResult<()> {
        self.mock.nodes(broker_id)?.try_for_each(|node| self.mock.run(self.mock.broker.start_node(node)))
    }

    /// Delays every request to a broker, or to all of them for -1.
    pub fn broker_round_trip_time(&self, broker_id: i32, delay: Duration) -> KafkaResult<()> {
        self.mock.set_round_trip(broker_id, delay)
    }

    /// Serves an API only up to `max_version`, or not at all for `None`. Its oldest version stays as it is.
    pub fn apiversion(
        &self,
        api_key: RDKafkaApiKey,
        _min_version: Option<i16>,
        max_version: Option<i16>,
    ) -> KafkaResult<()> {
        self.mock.broker.cap_version(ApiKey::new(api_key.into()), max_version.unwrap_or(-1));
        Ok(())
    }

    /// Has a partition's leader send consumers to this broker, which need not exist. -1 ends that.
    pub fn partition_follower(&self, topic: &str, partition: i32, broker_id: i32) -> KafkaResult<()> {
        let partition = self.mock.partition(topic, partition)?;
        if (1..=self.mock.node_count).contains(&broker_id) {
            self.mock.add_replica(&partition, broker_id)?;
        }
        self.mock.broker.set_read_replica(partition, (broker_id >= 0).then_some(broker_id));
        Ok(())
    }

    /// Has a partition's followers serve only what lies between these offsets. `None` is the leader's own.
    pub fn follower_watermarks(
        &self,
        topic: &str,
        partition: i32,
        low_watermark: Option<i64>,
        high_watermark: Option<i64>,
    ) -> KafkaResult<()> {
        let high = high_watermark.filter(|offset| *offset >= 0).unwrap_or(i64::MAX);
        self.mock.broker.limit_followers(self.mock.partition(topic, partition)?, low_watermark.unwrap_or(0)..=high);
        Ok(())
    }

    /// Sets the rack that metadata gives for a broker, or for all of them for -1.
    pub fn broker_rack(&self, broker_id: i32, rack: &str) -> KafkaResult<()> {
        self.mock.nodes(broker_id)?.try_for_each(|node| self.mock.broker.set_rack(node, rack).map_err(refusal))
    }
}

impl<C: ClientContext> fmt::Debug for MockCluster<'_, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MockCluster").field(&self.bootstrap_servers()).finish()
    }
}
