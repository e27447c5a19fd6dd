//! One run: two groups whose programs keep changing what they read, under faults, and then a calm in which they read all.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use ottla::{BoxError, Client, ConsumerBuilder, Record, TopicPartition};
use ottla_broker::{Broker, Seed, Topic};
use tokio::{task::JoinSet, time::Instant};

use super::{
    history::{Event, History, Place, Program},
    programs,
};
use crate::{
    chance::{one_in, pause, pick},
    journal::Journal,
    nemesis::{self, Target},
    run_state::RunState,
};

pub(super) const TOPICS: [&str; 3] = ["a", "b", "c"];
/// Three programs share this group.
const TEAM: &str = "team";
/// One program has this group to itself, and also assigns by hand.
pub(super) const LONER: &str = "loner";
pub(super) const GROUPS: [&str; 2] = [TEAM, LONER];
const PARTITIONS: i32 = 2;
const REQUEST_TIMEOUT_MS: u64 = 4000;
const TROUBLE: Duration = Duration::from_secs(25);
/// Everything must be well again within this time of the last fault or change.
const RECOVERY: Duration = Duration::from_secs(120);

pub(super) fn all_partitions() -> impl Iterator<Item = TopicPartition> {
    TOPICS.into_iter().flat_map(|topic| (0..PARTITIONS).map(move |partition| TopicPartition::new(topic, partition)))
}

pub(super) struct World {
    broker: Broker,
    /// `None` is the consumer protocol (KIP-848).
    assignor: Option<&'static str>,
    journal: Journal<Event>,
    pub(super) run: RunState,
}

impl World {
    async fn start() -> Self {
        let mut builder = Broker::builder().nodes(3).set("min.insync.replicas", 2);
        builder = builder.set("offsets.topic.num.partitions", 2).set("replica.lag.time.max.ms", 3000);
        builder = builder.set("group.consumer.session.timeout.ms", 6000);
        builder = builder.set("group.consumer.heartbeat.interval.ms", 1000);
        for name in TOPICS {
            // The groups start after these, and the table before.
            let old = Seed::new("old").key(format!("{name}-old"));
            builder = builder.declare(Topic::new(name).partitions(PARTITIONS).seed([old]));
        }
        Self {
            journal: Journal::new(),
            broker: builder.start().await.unwrap(),
            assignor: pick(&[Some("cooperative-sticky"), Some("cooperative-sticky"), Some("range"), None, None]),
            run: RunState::default(),
        }
    }

    pub(super) fn log(&self, event: Event) {
        self.journal.log(event);
    }

    async fn client(&self, name: &str) -> Client {
        let builder = Client::builder().endpoint(self.broker.endpoint()).client_id(name);
        builder.set("request.timeout.ms", REQUEST_TIMEOUT_MS).build().await.unwrap()
    }

    /// A consumer with `auto.offset.reset` unset.
    pub(super) async fn consumer(&self, program: Program) -> ConsumerBuilder {
        let builder = self.client(&format!("program-{}", program.id)).await.consumer().group(program.group);
        let builder = builder.set("session.timeout.ms", 6000).set("max.poll.interval.ms", 30_000);
        match self.assignor {
            Some(assignor) => builder.set("partition.assignment.strategy", assignor).set("heartbeat.interval.ms", 1000),
            None => builder.set("group.protocol", "consumer"),
        }
    }

    /// Keys do not repeat between topics, and one write in five removes its key.
    async fn write(self: Arc<Self>) -> Result<(), BoxError> {
        let producer = self.client("writer").await.producer().build().await?;
        while !self.run.is_calm() {
            let topic = pick(&TOPICS);
            let record = Record::to(topic).key(format!("{topic}-{}", fastrand::u8(..6)));
            producer.enqueue(record.value((!one_in(5)).then(|| self.run.new_id().to_string()))).await?;
            pause(0..=200).await;
        }
        Ok(producer.close().await?)
    }

    async fn make_trouble(&self) {
        let until = Instant::now() + TROUBLE;
        if one_in(3) {
            return tokio::time::sleep_until(until).await;
        }
        let offsets = (0..2).map(|partition| TopicPartition::new("__consumer_offsets", partition));
        let target = Target {
            broker: &self.broker,
            partitions: all_partitions().chain(offsets).collect(),
            apis: nemesis::CONSUMER_APIS,
            is_durable: false,
            request_timeout_ms: REQUEST_TIMEOUT_MS,
            longest_pause_ms: pick(&[1000, 2500, 5000]),
            announce: Box::new(|fault| self.log(Event::Note(fault))),
        };
        nemesis::make_trouble(target, until).await;
    }
}

pub(super) async fn run() -> Result<History, String> {
    let world = Arc::new(World::start().await);
    world.log(Event::Note(format!("the assignor is {:?}", world.assignor)));
    run_in(&world).await.map_err(|error| error.to_string())
}

async fn run_in(world: &Arc<World>) -> Result<History, BoxError> {
    // Each group's first run fixes where it starts. Nothing that is written after that may be skipped.
    for group in GROUPS {
        let first = world.consumer(Program { id: world.run.new_id(), group }).await.subscribe(TOPICS).build().await?;
        first.wait_until_assigned().await?;
        first.close().await?;
    }
    let table = world.client("table").await.consumer().subscribe(TOPICS).build_table().await?;
    let writer = tokio::spawn(world.clone().write());
    let running = JoinSet::from_iter([TEAM, TEAM, TEAM, LONER].map(|it| programs::keep_running(world.clone(), it)));

    world.make_trouble().await;
    world.run.calm_down();
    tokio::time::timeout(RECOVERY, writer).await.map_err(|_| "the writer hangs")???;
    world.broker.wait_for_replication().within(RECOVERY).await?;
    let mut written = Vec::new();
    let mut latest = BTreeMap::new();
    for topic in TOPICS {
        for group in GROUPS {
            world.broker.wait_for_zero_lag(group, topic).within(RECOVERY).await?;
        }
        for record in world.broker.records(topic).await? {
            let key = record.key().unwrap_or_default().to_vec();
            match record.value() {
                Some(value) => latest.insert(key, value.to_vec()),
                None => latest.remove(&key),
            };
            if record.value() != Some(b"old") {
                written.push(Place { partition: record.topic_partition().clone(), offset: record.offset() });
            }
        }
    }
    tokio::time::timeout(RECOVERY, table.wait_until_caught_up()).await.map_err(|_| "the table does not catch up")??;
    let table = table.snapshot().await?.into_iter().map(|(key, value)| (key.to_vec(), value.to_vec())).collect();
    world.run.end();
    tokio::time::timeout(RECOVERY, running.join_all()).await.map_err(|_| "a program hangs")?;
    let entries = world.journal.take().into_iter().map(|(_, event)| event).collect();
    Ok(History { entries, written, latest, table })
}
