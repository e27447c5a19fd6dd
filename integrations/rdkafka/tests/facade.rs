//! What other projects' suites leave untested, on Ottla's broker.

use std::{
    collections::BTreeMap,
    error::Error,
    io::Read,
    net::TcpListener,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use ottla_broker::Broker;
use ottla_rdkafka::{
    ClientConfig, ClientContext, Message, Offset, Statistics, TopicPartitionList,
    client::OAuthToken,
    consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance, StreamConsumer},
    error::{KafkaError, RDKafkaErrorCode},
    message::{Header, OwnedHeaders},
    mocking::{MockCluster, MockCoordinator},
    producer::{
        BaseProducer, BaseRecord, DefaultProducerContext, DeliveryResult, FutureProducer, FutureRecord, Producer,
        ProducerContext, PurgeConfig,
    },
    types::{RDKafkaApiKey, RDKafkaRespErr},
    util::current_time_millis,
};

const PATIENCE: Duration = Duration::from_secs(120);
const MOMENT: Duration = Duration::from_millis(20);

struct World(MockCluster<'static, DefaultProducerContext>);

impl World {
    fn with(partitions: i32) -> Self {
        Self::of_brokers(1, partitions)
    }

    fn of_brokers(brokers: i32, partitions: i32) -> Self {
        let cluster = MockCluster::new(brokers).unwrap();
        cluster.create_topic("orders", partitions, 1).unwrap();
        Self(cluster)
    }

    fn config(&self, settings: &[(&str, &str)]) -> ClientConfig {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", self.0.bootstrap_servers())
            .set("group.id", "g")
            .set("auto.offset.reset", "earliest");
        config.set("heartbeat.interval.ms", "100");
        config.extend(settings.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())));
        config
    }

    fn fill(&self, partition: i32, count: usize, size: usize) {
        let producer: BaseProducer = self.config(&[]).create().unwrap();
        for _ in 0..count {
            producer.send(BaseRecord::<(), _>::to("orders").partition(partition).payload(&vec![7; size])).unwrap();
        }
        producer.flush(PATIENCE).unwrap();
    }

    fn member(&self, settings: &[(&str, &str)]) -> BaseConsumer<Hooks> {
        let consumer: BaseConsumer<Hooks> = self.config(settings).create_with_context(Hooks::default()).unwrap();
        consumer.subscribe(&["orders"]).unwrap();
        consumer
    }

    fn committed(&self, partition: i32) -> Offset {
        let onlooker: BaseConsumer = self.config(&[]).create().unwrap();
        onlooker.committed_offsets(at(partition, Offset::Invalid), PATIENCE).unwrap().elements()[0].offset()
    }
}

fn at(partition: i32, offset: Offset) -> TopicPartitionList {
    TopicPartitionList::from_iter([("orders".to_owned(), partition, offset)])
}

fn until(mut is_done: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !is_done() {
        assert!(Instant::now() < deadline);
    }
}

fn next_offset<C: ConsumerContext>(consumer: &BaseConsumer<C>) -> i64 {
    consumer.iter().next().unwrap().unwrap().offset()
}

/// It commits what is stored from within each revocation.
#[derive(Default)]
struct Hooks {
    rebalances: Mutex<Vec<String>>,
    commits: AtomicUsize,
    statistics: Mutex<Option<Statistics>>,
}

impl ClientContext for Hooks {
    fn stats(&self, statistics: Statistics) {
        *self.statistics.lock().unwrap() = Some(statistics);
    }
}

impl ProducerContext for Hooks {
    type DeliveryOpaque = ();

    fn delivery(&self, _: &DeliveryResult<'_>, (): ()) {}
}

impl Hooks {
    /// Polls until statistics come that pass `check`.
    fn statistics_when(&self, poll: impl Fn(), check: impl Fn(&Statistics) -> bool) -> Statistics {
        let mut found = None;
        until(|| {
            poll();
            found = self.statistics.lock().unwrap().take().filter(&check);
            found.is_some()
        });
        found.unwrap()
    }
}

impl ConsumerContext for Hooks {
    fn pre_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        let note = match rebalance {
            Rebalance::Assign(list) => format!("+{}", list.count()),
            Rebalance::Revoke(list) => {
                let committed = consumer.commit_consumer_state(CommitMode::Sync);
                format!("-{} {:?}", list.count(), committed.err().and_then(|error| error.rdkafka_error_code()))
            }
            Rebalance::Error(error) => error.to_string(),
        };
        self.rebalances.lock().unwrap().push(note);
    }

    fn commit_callback(&self, result: Result<(), KafkaError>, _: &TopicPartitionList) {
        self.commits.fetch_add(result.is_ok().into(), SeqCst);
    }
}

#[test]
fn what_was_returned_is_committed_at_the_drop_and_what_was_only_fetched_is_not() {
    let world = World::with(1);
    world.fill(0, 10, 1);
    let consumer: BaseConsumer = world.config(&[]).create().unwrap();
    consumer.subscribe(&["orders"]).unwrap();
    assert_eq!([(); 3].map(|()| next_offset(&consumer)), [0, 1, 2]);
    drop(consumer);
    assert_eq!(world.committed(0), Offset::Offset(3));
}

#[test]
fn a_commit_in_the_hook_reaches_the_next_owner_under_each_protocol() {
    let eager = ("partition.assignment.strategy", "range");
    for (setting, revoked) in [(eager, "-2 None"), (("partition.assignment.strategy", "cooperative-sticky"), "-1 None")]
    {
        let world = World::with(2);
        world.fill(0, 1, 1);
        world.fill(1, 1, 1);
        let settings = [setting, ("enable.auto.commit", "false")];
        let first = world.member(&settings);
        assert_eq!([(); 2].map(|()| next_offset(&first)), [0, 0]);
        let second = world.member(&settings);
        until(|| {
            assert!(first.poll(MOMENT).is_none() && second.poll(MOMENT).is_none());
            [&first, &second].iter().all(|member| member.assignment().unwrap().count() == 1)
        });
        assert_eq!(first.context().rebalances.lock().unwrap()[..2], ["+2", revoked]);
        world.fill(0, 1, 1);
        world.fill(1, 1, 1);
        assert_eq!([&first, &second].map(next_offset), [1, 1]);
    }
}

#[test]
fn a_program_that_stops_polling_loses_its_partitions_and_joins_again_when_it_polls() {
    let world = World::with(1);
    world.fill(0, 2, 1);
    let slow = world.member(&[("max.poll.interval.ms", "3000"), ("enable.auto.commit", "false")]);
    assert_eq!(next_offset(&slow), 0);
    until(|| {
        std::thread::sleep(MOMENT);
        slow.assignment_lost()
    });
    assert_eq!(
        slow.poll(PATIENCE).unwrap().unwrap_err(),
        KafkaError::MessageConsumption(RDKafkaErrorCode::PollExceeded)
    );
    assert_eq!(next_offset(&slow), 0);
    assert_eq!(*slow.context().rebalances.lock().unwrap(), ["+1", "-1 Some(AssignmentLost)", "+1"]);
}

#[test]
fn a_commit_after_every_message_keeps_up_and_each_reaches_the_hook() {
    let world = World::with(1);
    world.fill(0, 2000, 1);
    let consumer = world.member(&[("enable.auto.commit", "false")]);
    for message in consumer.iter().take(2000) {
        consumer.commit_message(&message.unwrap(), CommitMode::Async).unwrap();
    }
    until(|| consumer.poll(MOMENT).is_none() && consumer.context().commits.load(SeqCst) == 2000);
    assert_eq!(world.committed(0), Offset::Offset(2000));
}

#[test]
fn a_partition_that_is_not_assigned_is_committed_and_one_that_is_assigned_again_goes_on() {
    let world = World::with(2);
    world.fill(0, 3, 1);
    let consumer: BaseConsumer = world.config(&[]).create().unwrap();
    consumer.commit(&at(1, Offset::Offset(5)), CommitMode::Sync).unwrap();
    assert_eq!(world.committed(1), Offset::Offset(5));
    for expected in 0..3 {
        consumer.assign(&at(0, Offset::Stored)).unwrap();
        assert_eq!(next_offset(&consumer), expected);
    }
}

#[test]
fn a_queue_that_nobody_reads_starves_no_other_partition_and_loses_nothing() {
    let world = World::with(2);
    world.fill(0, 300, 50_000);
    let consumer: Arc<BaseConsumer> =
        Arc::new(world.config(&[("queued.max.messages.kbytes", "1024")]).create().unwrap());
    let unread = consumer.split_partition_queue("orders", 0).unwrap();
    consumer.subscribe(&["orders"]).unwrap();
    world.fill(1, 100, 50_000);
    assert!((0..100).all(|offset| next_offset(&consumer) == offset));
    assert!((0..300).all(|offset| unread.poll(PATIENCE).unwrap().unwrap().offset() == offset));
}

#[test]
fn the_stored_offset_passes_a_transactions_marker_and_statistics_show_no_lag() {
    let world = World::with(1);
    let producer: BaseProducer = world.config(&[("transactional.id", "t")]).create().unwrap();
    let record = || BaseRecord::<(), _>::to("orders").payload("1");
    assert_eq!(producer.send(record()).unwrap_err().0, KafkaError::MessageProduction(RDKafkaErrorCode::State));
    producer.init_transactions(PATIENCE).unwrap();
    producer.begin_transaction().unwrap();
    producer.send(record()).unwrap();
    producer.commit_transaction(PATIENCE).unwrap();

    let consumer = world.member(&[("statistics.interval.ms", "50"), ("auto.commit.interval.ms", "50")]);
    assert_eq!(next_offset(&consumer), 0);
    until(|| {
        assert!(consumer.poll(MOMENT).is_none());
        let statistics = consumer.context().statistics.lock().unwrap().take().unwrap_or_default();
        let partition = statistics.topics.get("orders").map(|topic| &topic.partitions[&0]);
        statistics.rx_bytes > 0
            && partition.is_some_and(|it| (it.committed_offset, it.hi_offset, it.consumer_lag) == (2, 2, 0))
    });
}

#[test]
fn a_transaction_with_a_failed_message_must_be_aborted_and_the_next_one_commits() {
    let world = World::with(1);
    let producer: BaseProducer = world.config(&[("transactional.id", "t")]).create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    world.0.request_errors(RDKafkaApiKey::Produce, &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED]);
    let transact = |value| {
        producer.begin_transaction().unwrap();
        producer.send(BaseRecord::<(), str>::to("orders").payload(value)).unwrap();
        producer.commit_transaction(PATIENCE)
    };
    let Err(KafkaError::Transaction(error)) = transact("refused") else { panic!("it committed") };
    assert!(error.txn_requires_abort() && !error.is_fatal(), "{error}");
    producer.abort_transaction(PATIENCE).unwrap();
    transact("stored").unwrap();
    assert_eq!(world.member(&[]).iter().next().unwrap().unwrap().payload(), Some(&b"stored"[..]));
}

#[tokio::test]
async fn calls_block_inside_a_runtime_of_one_thread_and_a_purged_message_is_never_sent() {
    let world = World::with(1);
    let producer: FutureProducer = world.config(&[("linger.ms", "100000")]).create().unwrap();
    let send = |value| producer.send_result(FutureRecord::<(), str>::to("orders").payload(value)).unwrap();
    let purged = send("purged");
    producer.purge(PurgeConfig::default().queue());
    let (error, message) = purged.await.unwrap().unwrap_err();
    assert_eq!(
        (error.rdkafka_error_code(), message.payload()),
        (Some(RDKafkaErrorCode::PurgeQueue), Some(&b"purged"[..]))
    );
    let kept = send("kept");
    producer.flush(Duration::from_secs(90)).unwrap();
    assert_eq!(kept.await.unwrap().unwrap().offset, 0);

    let consumer: StreamConsumer = world.config(&[]).create().unwrap();
    consumer.subscribe(&["^ord"]).unwrap();
    let message = consumer.recv().await.unwrap();
    // More calls than a task's budget, after which tokio's own channels would stay pending.
    for _ in 0..200 {
        consumer.commit_message(&message, CommitMode::Sync).unwrap();
    }
    assert_eq!(consumer.fetch_watermarks("orders", 0, PATIENCE).unwrap(), (0, 1));
}

#[tokio::test]
async fn a_partition_whose_broker_is_down_delays_no_other_ones_reports() {
    let cluster = MockCluster::new(2).unwrap();
    cluster.create_topic("orders", 2, 1).unwrap();
    let producer: FutureProducer =
        ClientConfig::new().set("bootstrap.servers", cluster.bootstrap_servers()).create().unwrap();
    let metadata = producer.client().fetch_metadata(Some("orders"), PATIENCE).unwrap();
    let led_by = BTreeMap::from_iter(metadata.topics()[0].partitions().iter().map(|it| (it.leader(), it.id())));
    let send =
        |node| producer.send_result(FutureRecord::<(), _>::to("orders").partition(led_by[&node]).payload("1")).unwrap();
    send(1).await.unwrap().unwrap();
    cluster.broker_down(2).unwrap();
    let stuck = send(2);
    assert_eq!(send(1).await.unwrap().unwrap().offset, 1);
    cluster.broker_up(2).unwrap();
    assert_eq!(stuck.await.unwrap().unwrap().offset, 0);

    cluster.partition_leader("orders", led_by[&1], Some(2)).unwrap();
    assert_eq!(send(1).await.unwrap().unwrap().offset, 2);
    cluster.coordinator(MockCoordinator::Group("g".into()), 2).unwrap();
}

#[test]
fn a_member_reads_what_it_assigns_itself_until_the_next_rebalance() {
    let world = World::with(1);
    world.0.create_topic("other", 1, 1).unwrap();
    world.fill(0, 4, 1);
    let consumer: BaseConsumer = world.config(&[]).create().unwrap();
    consumer.subscribe(&["other"]).unwrap();
    until(|| consumer.poll(MOMENT).is_none() && consumer.assignment().unwrap().count() == 1);

    consumer.assign(&at(0, Offset::Offset(1))).unwrap();
    assert_eq!([(); 2].map(|()| next_offset(&consumer)), [1, 2]);
    consumer.seek("orders", 0, Offset::Beginning, PATIENCE).unwrap();
    assert_eq!(next_offset(&consumer), 0);

    // The group now gives it that partition, where it goes on from its commit.
    consumer.subscribe(&["orders"]).unwrap();
    assert_eq!([(); 3].map(|()| next_offset(&consumer)), [1, 2, 3]);
    until(|| consumer.poll(MOMENT).is_none() && consumer.assignment().unwrap() == at(0, Offset::Stored));
    world.fill(0, 1, 1);
    assert_eq!(next_offset(&consumer), 4);
}

#[tokio::test]
async fn a_partition_with_no_leader_takes_messages_once_it_is_given_one() {
    let world = World::of_brokers(2, 1);
    world.fill(0, 1, 1);
    world.0.partition_leader("orders", 0, None).unwrap();
    let producer: FutureProducer = world.config(&[("message.timeout.ms", "1000")]).create().unwrap();
    let leader =
        || producer.client().fetch_metadata(Some("orders"), PATIENCE).unwrap().topics()[0].partitions()[0].leader();
    assert_eq!(leader(), -1);
    let (error, _) = producer.send(FutureRecord::<(), _>::to("orders").payload("1"), PATIENCE).await.unwrap_err();
    assert_eq!(error, KafkaError::MessageProduction(RDKafkaErrorCode::MessageTimedOut));

    world.0.partition_leader("orders", 0, Some(2)).unwrap();
    assert_eq!(leader(), 2);
    world.fill(0, 1, 1);
    assert_eq!(producer.client().fetch_watermarks("orders", 0, PATIENCE).unwrap(), (0, 2));
}

#[test]
fn a_consumer_reads_from_the_follower_that_is_named_as_far_as_its_watermark() {
    let world = World::of_brokers(2, 1);
    world.0.partition_leader("orders", 0, Some(1)).unwrap();
    world.0.partition_follower("orders", 0, 2).unwrap();
    world.0.follower_watermarks("orders", 0, None, Some(1)).unwrap();
    world.fill(0, 1, 1);
    world.fill(0, 1, 1);
    let consumer = world.member(&[("statistics.interval.ms", "50"), ("fetch.wait.max.ms", "50")]);
    assert_eq!(next_offset(&consumer), 0);
    let statistics = consumer.context().statistics_when(
        || assert!(consumer.poll(MOMENT).is_none()),
        |statistics| statistics.brokers.values().any(|it| it.nodeid == 2 && it.req.get("Fetch") >= Some(&3)),
    );
    let partition = &statistics.topics["orders"].partitions[&0];
    assert_eq!((partition.leader, partition.broker), (1, 2));
    assert_eq!([partition.lo_offset, partition.app_offset, partition.hi_offset], [0, 1, 1]);

    world.0.follower_watermarks("orders", 0, None, None).unwrap();
    assert_eq!(next_offset(&consumer), 1);
}

#[tokio::test]
async fn a_brokers_rack_shows_in_metadata() {
    let cluster = MockCluster::new(2).unwrap();
    cluster.broker_rack(-1, "east").unwrap();
    cluster.broker_rack(2, "west").unwrap();
    assert_eq!(cluster.broker_rack(3, "north"), Err(KafkaError::MockCluster(RDKafkaErrorCode::BrokerNotAvailable)));
    let client = ottla::Client::connect(cluster.bootstrap_servers()).await.unwrap();
    let described = client.admin().describe_cluster().await.unwrap();
    assert_eq!(Vec::from_iter(described.brokers().iter().map(|broker| broker.rack())), [Some("east"), Some("west")]);
}

#[test]
fn a_producers_statistics_count_each_partition_and_show_its_transaction() {
    let world = World::with(2);
    let config = world.config(&[("statistics.interval.ms", "50"), ("transactional.id", "t")]);
    let producer: BaseProducer<Hooks> = config.create_with_context(Hooks::default()).unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    producer.begin_transaction().unwrap();
    for _ in 0..3 {
        producer.send(BaseRecord::to("orders").partition(1).key("k").payload("four")).unwrap();
    }
    producer.flush(PATIENCE).unwrap();
    producer.context().statistics.lock().unwrap().take();
    let statistics = producer.context().statistics_when(|| producer.poll(MOMENT), |_| true);
    let partition = &statistics.topics["orders"].partitions[&1];
    assert_eq!((partition.txmsgs, partition.txbytes, partition.msgq_cnt), (3, 15, 0));
    assert_eq!(statistics.eos.unwrap().txn_state, "InTransaction");
    let [broker] = Vec::from_iter(statistics.brokers.values())[..] else { panic!("{:?}", statistics.brokers) };
    assert_eq!((&*broker.state, broker.nodeid), ("UP", 1));
    assert!(broker.req["Produce"] >= 1 && broker.connects >= Some(1) && broker.txidle >= 0);
}

#[tokio::test]
async fn the_largest_message_is_the_one_that_librdkafka_takes_and_acks_may_be_a_count() {
    let world = World::with(1);
    let producer: FutureProducer = world.config(&[("message.max.bytes", "2000"), ("acks", "2")]).create().unwrap();
    let send = async |payload_bytes| {
        let headers = OwnedHeaders::new().insert(Header { key: "h", value: Some(&[0; 64]) });
        let payload = vec![0; payload_bytes];
        let outcome =
            producer.send(FutureRecord::to("orders").key("k").payload(&payload).headers(headers), PATIENCE).await;
        outcome.map(|delivery| delivery.offset).map_err(|(error, _)| error)
    };
    // The framing takes 36 bytes, the key 1 and the header 68.
    assert_eq!(send(1895).await, Ok(0));
    assert_eq!(send(1896).await, Err(KafkaError::MessageProduction(RDKafkaErrorCode::MessageSizeTooLarge)));
}

#[test]
fn a_client_has_closed_its_sockets_when_its_drop_returns() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let producer: BaseProducer = ClientConfig::new().set("bootstrap.servers", address).create().unwrap();
    let (mut socket, _) = listener.accept().unwrap();
    drop(producer);
    socket.set_read_timeout(Some(MOMENT)).unwrap();
    socket.read_to_end(&mut Vec::new()).unwrap();
}

/// It checks that each message comes back with the contents that its number stands for.
struct Echoes(AtomicUsize);

fn contents_of(number: usize) -> [Option<Vec<u8>>; 2] {
    [(number % 3, number % 7), (number % 5, number % 900)]
        .map(|(kind, len)| (kind > 0).then(|| vec![number as u8; len]))
}

impl ClientContext for Echoes {}

impl ProducerContext for Echoes {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, number: usize) {
        let (Ok(message) | Err((_, message))) = result;
        assert_eq!([message.key(), message.payload()].map(|bytes| bytes.map(<[u8]>::to_vec)), contents_of(number));
        assert_eq!(message.topic(), ["orders", "other"][number % 2]);
        self.0.fetch_add(1, SeqCst);
    }
}

#[test]
fn the_delivery_hook_gets_each_messages_own_contents_whether_it_is_stored_or_purged() {
    let world = World::with(3);
    let producer: BaseProducer<Echoes> = world.config(&[]).create_with_context(Echoes(0.into())).unwrap();
    for number in 0..20_000 {
        let [key, payload] = contents_of(number);
        let record = BaseRecord::with_opaque_to(["orders", "other"][number % 2], number);
        producer.send(BaseRecord { key: key.as_ref(), payload: payload.as_ref(), ..record }).unwrap();
        match number {
            100 => producer.flush(PATIENCE).unwrap(),
            15_000 => producer.purge(PurgeConfig::default().queue().inflight()),
            _ => producer.poll(Duration::ZERO),
        }
    }
    producer.flush(PATIENCE).unwrap();
    assert_eq!(producer.context().0.load(SeqCst), 20_000);
}

#[test]
fn an_outage_and_a_missing_topic_are_errors_of_a_poll() {
    let world = World::with(1);
    let consumer: BaseConsumer = world.config(&[]).create().unwrap();
    consumer.subscribe(&["missing"]).unwrap();
    let next_code = || consumer.iter().next().unwrap().unwrap_err().rdkafka_error_code().unwrap();
    assert_eq!(next_code(), RDKafkaErrorCode::UnknownTopicOrPartition);
    world.0.broker_down(1).unwrap();
    assert_eq!(
        [next_code(), next_code()],
        [RDKafkaErrorCode::BrokerTransportFailure, RDKafkaErrorCode::AllBrokersDown]
    );
    world.0.broker_up(1).unwrap();
}

struct Tokens(AtomicUsize);

impl ClientContext for Tokens {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn generate_oauth_token(&self, config: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        self.0.fetch_add(1, SeqCst);
        let token = config.ok_or("no config")?.to_owned();
        Ok(OAuthToken { token, principal_name: "ada".into(), lifetime_ms: current_time_millis() + 3_600_000 })
    }
}

impl ConsumerContext for Tokens {}

#[test]
fn the_token_hook_logs_in_and_a_password_can_be_changed() {
    let builder = Broker::builder().listen("127.0.0.1:0").topic("orders", 1).token("ada", "t0ken").user("bob", "right");
    let broker = builder.start_on_thread().unwrap();
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", broker.bootstrap_servers()).set("security.protocol", "SASL_PLAINTEXT");
    config.set("sasl.mechanism", "OAUTHBEARER").set("sasl.oauthbearer.config", "t0ken");
    let consumer: BaseConsumer<Tokens> = config.create_with_context(Tokens(0.into())).unwrap();
    assert_eq!(consumer.fetch_watermarks("orders", 0, PATIENCE).unwrap(), (0, 0));
    assert_eq!(consumer.context().0.load(SeqCst), 1);

    config
        .remove("sasl.oauthbearer.config")
        .set("sasl.mechanism", "PLAIN")
        .set("sasl.username", "bob")
        .set("sasl.password", "wrong");
    assert!(!format!("{config:?}").contains("wrong"));
    let consumer: BaseConsumer = config.create().unwrap();
    assert_eq!(
        consumer.poll(PATIENCE).unwrap().unwrap_err().rdkafka_error_code(),
        Some(RDKafkaErrorCode::Authentication)
    );
    consumer.client().sasl_set_credentials("bob", "right").unwrap();
    until(|| consumer.fetch_metadata(None, PATIENCE).is_ok());
}

#[test]
fn a_bad_property_is_named() {
    let refusal = |name: &str, value: &str| {
        ClientConfig::new().set(name, value).create::<BaseProducer>().unwrap_err().to_string()
    };
    assert!(refusal("lingre.ms", "1").contains("No such configuration property: \"lingre.ms\""));
    assert!(refusal("acks", "some").contains("Invalid value \"some\""));
    assert!(refusal("plugin.library.paths", "x.so").contains("cannot load librdkafka's plugins"));
}
