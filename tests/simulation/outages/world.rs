//! One run: a cluster and its clients under faults, then healing, draining, and a last look at the logs.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use ottla::{Client, Record};
use ottla_broker::{ApiKey, Broker, Fault, OwnedRecord, Topic, TopicPartition};
use tokio::{task::JoinSet, time::Instant};

use super::{
    consumers,
    deposed::{DeposedCoordinators, LOOK_INTERVAL},
    history::{Event, History, Id, Stored},
    producers,
};
use crate::{
    chance::{one_in, pause, pick},
    journal::Journal,
    nemesis::{self, Target},
    run_state::RunState,
};

pub(super) const EVENTS: &str = "events";
pub(super) const COPIES: &str = "copies";
pub(super) const READERS: &str = "readers";
pub(super) const COPIERS: &str = "copiers";
pub(super) const PARTITIONS: i32 = 3;
/// Of a member of a group, under either protocol.
pub(super) const SESSION: Duration = Duration::from_secs(6);
const REQUEST_TIMEOUT_MS: u64 = 4000;
const MAX_BLOCK_MS: u64 = 8000;
const TROUBLE: Duration = Duration::from_secs(20);
/// Everything must be well again within this time of the last fault.
const RECOVERY: Duration = Duration::from_secs(120);
const RACKS: [&str; 4] = ["a", "b", "c", "d"];

/// What differs from seed to seed before anything has happened.
#[derive(Debug)]
pub(super) struct Shape {
    nodes: i32,
    /// Every write is synced, so any number of nodes may crash.
    is_durable: bool,
    transaction_version: i16,
    is_rack_aware: bool,
    /// It has neither topic ids nor leader hints.
    is_old: bool,
    segment_bytes: u32,
    max_lag_ms: u32,
    /// How long a node may be cut off from the controller. `None` if no link is cut in this run.
    node_session_ms: Option<u32>,
    delivery_timeout_ms: u64,
    /// `None` is the consumer protocol (KIP-848).
    pub(super) assignor: Option<&'static str>,
}

pub(super) struct World {
    pub(super) broker: Broker,
    pub(super) shape: Shape,
    journal: Journal<Event>,
    deposed: Mutex<DeposedCoordinators>,
    pub(super) run: RunState,
}

impl Shape {
    fn random() -> Self {
        let is_old = one_in(6);
        Self {
            nodes: pick(&[3, 3, 4]),
            is_durable: one_in(4),
            transaction_version: if is_old { 1 } else { pick(&[1, 2, 2]) },
            is_rack_aware: one_in(3),
            is_old,
            segment_bytes: pick(&[2000, 1 << 20]),
            max_lag_ms: pick(&[1000, 3000, 10_000]),
            node_session_ms: pick(&[None, Some(1000), Some(3000), Some(9000)]),
            delivery_timeout_ms: pick(&[5000, 20_000]),
            assignor: Some(pick(&["cooperative-sticky", "cooperative-sticky", "range", "roundrobin", "sticky"]))
                .filter(|_| is_old || !one_in(3)),
        }
    }

    async fn start(&self) -> Broker {
        let mut builder =
            Broker::builder().nodes(self.nodes as usize).racks(RACKS.into_iter().take(self.nodes as usize));
        builder = builder.transaction_version(self.transaction_version).set("replica.lag.time.max.ms", self.max_lag_ms);
        builder = builder.set("min.insync.replicas", 2).set("transaction.state.log.min.isr", 2);
        builder = builder.set("leader.imbalance.check.interval.seconds", 15).set("log.cleaner.backoff.ms", 5000);
        for prefix in ["offsets.topic", "transaction.state.log"] {
            builder = builder.set(format!("{prefix}.num.partitions"), 2);
            builder = builder.set(format!("{prefix}.segment.bytes"), self.segment_bytes * 4);
        }
        builder = builder
            .set("group.consumer.session.timeout.ms", SESSION.as_millis())
            .set("group.consumer.heartbeat.interval.ms", 1000);
        if let Some(session_ms) = self.node_session_ms {
            builder = builder.set("broker.session.timeout.ms", session_ms);
        }
        if self.is_durable {
            builder = builder.set("log.flush.interval.messages", 1);
        }
        if self.is_rack_aware {
            builder = builder.set("replica.selector.class", "org.apache.kafka.common.replica.RackAwareReplicaSelector");
        }
        for name in [EVENTS, COPIES] {
            builder =
                builder.declare(Topic::new(name).partitions(PARTITIONS).set("segment.bytes", self.segment_bytes * 4));
        }
        let broker = builder.start().await.unwrap();
        if self.is_old {
            for (api, version) in [(ApiKey::PRODUCE, 8), (ApiKey::FETCH, 11), (ApiKey::METADATA, 9)] {
                broker.cap_version(api, version);
            }
        }
        broker
    }
}

impl World {
    pub(super) fn log(&self, event: Event) {
        self.journal.log(event);
    }

    /// A new process, which tries until it reaches the cluster.
    pub(super) async fn client(&self) -> (Id, Client) {
        let id = self.run.new_id();
        loop {
            let builder = Client::builder().endpoint(self.broker.endpoint()).set("client.id", format!("client-{id}"));
            let builder = builder.set("request.timeout.ms", REQUEST_TIMEOUT_MS).set("max.block.ms", MAX_BLOCK_MS);
            let builder = builder.set("delivery.timeout.ms", self.shape.delivery_timeout_ms);
            match builder.set("client.rack", pick(&RACKS)).build().await {
                Ok(client) => return (id, client),
                Err(error) => self.tolerate(id, &error).await,
            }
        }
    }

    /// Notes an error that an outage may cause, and waits a little.
    pub(super) async fn tolerate(&self, id: Id, error: &ottla::Error) {
        let text = format!("client {id}: {error}");
        self.log(if error.is_retriable() || error.is_fenced() { Event::Note(text) } else { Event::Unexpected(text) });
        pause(100..=500).await;
    }

    /// Cuts a client off for good, so that dropping it is a crash: it can neither leave its group nor abort.
    pub(super) fn kill(&self, id: Id) {
        self.log(Event::Fault(format!("client {id} crashes")));
        self.broker.inject(Fault::on_any().client_id(format!("client-{id}")).disconnect().until_released());
    }

    fn target(&self) -> Target<'_> {
        let mut partitions = Vec::new();
        for (topic, count) in
            [(EVENTS, PARTITIONS), (COPIES, PARTITIONS), ("__consumer_offsets", 2), ("__transaction_state", 2)]
        {
            partitions.extend((0..count).map(|index| TopicPartition::new(topic, index)));
        }
        Target {
            broker: &self.broker,
            partitions,
            apis: nemesis::CONSUMER_APIS,
            is_durable: self.shape.is_durable,
            request_timeout_ms: REQUEST_TIMEOUT_MS,
            longest_pause_ms: pick(&[400, 1000, 2500]),
            announce: Box::new(|fault| self.log(Event::Fault(fault))),
        }
    }

    fn note_stale(&self, node: i32, is_stale: bool) {
        self.look_for_deposed();
        let mut deposed = self.deposed.lock().unwrap();
        if is_stale { deposed.on_cut(&self.broker, node) } else { deposed.on_healed(node) }
    }

    fn look_for_deposed(&self) {
        for consumer in self.deposed.lock().unwrap().look(&self.broker) {
            self.log(Event::HeardByDeposed { consumer });
        }
    }

    async fn watch_deposed(self: Arc<Self>) {
        while self.shape.node_session_ms.is_some() && !self.run.is_calm() {
            tokio::time::sleep(LOOK_INTERVAL).await;
            self.look_for_deposed();
        }
    }

    async fn watch_offsets(self: Arc<Self>) {
        while !self.run.is_over() {
            pause(100..=900).await;
            let group = pick(&[READERS, COPIERS]);
            for (partition, offset) in self.broker.group_offsets(group).await.unwrap_or_default() {
                self.log(Event::OffsetSeen { group, partition: partition.partition(), offset });
            }
        }
    }

    /// A record behind every other is readable only once no transaction is left open before it.
    async fn drain(&self) -> Result<(), Box<dyn std::error::Error>> {
        self.broker.wait_for_replication().within(RECOVERY).await?;
        let (id, client) = self.client().await;
        let producer = client.producer().build().await?;
        for partition in 0..PARTITIONS {
            let value = self.run.new_id();
            self.log(Event::Sending { value, producer: id, partition, transaction: None });
            let sent = producer.send(Record::to(EVENTS).partition(partition).value(value.to_string())).await;
            self.log(producers::sent(value, &sent));
            let offset = sent?.offset();
            for group in [READERS, COPIERS] {
                self.broker.wait_for_commit(group, (EVENTS, partition), offset).within(RECOVERY).await?;
            }
        }
        let count = self.broker.records(EVENTS).await?.len();
        // If too few copies come, the checker says which is missing.
        let _ = self.broker.wait_for_records(COPIES, count).within(RECOVERY).await;
        Ok(())
    }

    /// The committed records of each partition, once its replicas are found to be equal.
    async fn final_log(&self, topic: &str) -> Result<Vec<Vec<Stored>>, Box<dyn std::error::Error>> {
        let stored =
            |record: &OwnedRecord| Stored { offset: record.offset(), value: consumers::value_of(record.value()) };
        self.broker.wait_for_replication().within(RECOVERY).await?;
        let (records, mut logs) = (self.broker.records(topic).await?, Vec::new());
        for partition in 0..PARTITIONS {
            let mut replicas = Vec::new();
            for &node_id in self.broker.partition((topic, partition))?.replicas() {
                let records = self.broker.replica_records((topic, partition), node_id).await?;
                replicas.push(Vec::from_iter(records.iter().map(stored)));
            }
            if replicas.iter().any(|replica| *replica != replicas[0]) {
                self.log(Event::Unexpected(format!("the replicas of {topic}-{partition} differ")));
            }
            logs.push(records.iter().filter(|record| record.partition() == partition).map(stored).collect());
        }
        Ok(logs)
    }
}

pub(super) async fn run() -> Result<History, String> {
    let began = Instant::now();
    let shape = Shape::random();
    let world = Arc::new(World {
        journal: Journal::new(),
        broker: shape.start().await,
        shape,
        deposed: Mutex::default(),
        run: RunState::default(),
    });
    world.log(Event::Note(format!("{:?}", world.shape)));
    let (mut writers, mut readers) = (JoinSet::new(), JoinSet::new());
    for index in 0..2 {
        writers.spawn(producers::idempotent(world.clone()));
        writers.spawn(producers::transactional(world.clone(), format!("writer-{index}")));
        readers.spawn(consumers::reader(world.clone()));
        readers.spawn(consumers::copier(world.clone(), format!("copier-{index}")));
    }
    readers.spawn(consumers::reader(world.clone()));
    readers.spawn(world.clone().watch_offsets());
    readers.spawn(world.clone().watch_deposed());

    let on_stale = |node, is_stale| world.note_stale(node, is_stale);
    match world.shape.node_session_ms {
        Some(_) => nemesis::make_trouble_with_splits(world.target(), began + TROUBLE, &on_stale).await,
        None => nemesis::make_trouble(world.target(), began + TROUBLE).await,
    }
    world.run.calm_down();
    tokio::time::timeout(RECOVERY, writers.join_all()).await.map_err(|_| "a producer hangs")?;
    world.drain().await.map_err(|error| format!("the cluster does not recover: {error}"))?;
    world.run.end();
    tokio::time::timeout(RECOVERY, readers.join_all()).await.map_err(|_| "a consumer hangs")?;

    let events = world.final_log(EVENTS).await.map_err(|error| error.to_string())?;
    let copies = world.final_log(COPIES).await.map_err(|error| error.to_string())?;
    let World { broker, shape, journal, .. } = Arc::into_inner(world).ok_or("a task outlives the run")?;
    broker.shutdown().await.map_err(|error| error.to_string())?;
    let send_deadline = Duration::from_millis(MAX_BLOCK_MS + shape.delivery_timeout_ms);
    Ok(History { entries: journal.take(), send_deadline, events, copies })
}
