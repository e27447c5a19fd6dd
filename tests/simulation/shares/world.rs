//! One run: four members work a queue under faults, and then drain it in a calm.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use ottla::{
    BoxError, Client, OwnedRecord, Record, ShareConsumer, TopicPartition,
    admin::{Resource, SettingChanges},
};
use ottla_broker::{Broker, Topic};
use tokio::{task::JoinSet, time::Instant};

use super::{
    history::{Event, History, Place, Trouble},
    programs,
};
use crate::{
    chance::{one_in, pause, pick},
    journal::Journal,
    nemesis::{self, Target},
    run_state::RunState,
};

const TOPIC: &str = "jobs";
const DEAD_LETTERS: &str = "dlq.jobs";
const GROUP: &str = "workers";
const PARTITIONS: i32 = 3;
pub(super) const LOCK: Duration = Duration::from_secs(2);
pub(super) const RENEWAL: Duration = Duration::from_secs(6);
pub(super) const REQUEST_TIMEOUT_MS: u64 = 4000;
const TROUBLE: Duration = Duration::from_secs(25);
/// Everything must be well again within this time of the last fault.
const RECOVERY: Duration = Duration::from_secs(120);

pub(super) struct World {
    broker: Broker,
    journal: Journal<Event>,
    leader_epochs: Mutex<[i32; PARTITIONS as usize]>,
    pub(super) run: RunState,
}

impl World {
    async fn start() -> Self {
        let settings = [
            ("min.insync.replicas", 2),
            ("offsets.topic.num.partitions", 2),
            ("transaction.state.log.num.partitions", 1),
            ("replica.lag.time.max.ms", 3000),
            ("group.share.session.timeout.ms", 6000),
            ("group.share.heartbeat.interval.ms", 1000),
            ("group.share.record.lock.duration.ms", LOCK.as_millis()),
            ("group.share.partition.max.record.locks", pick(&[100, 2000])),
            ("group.share.delivery.count.limit", pick(&[2, 5, 10])),
        ];
        let letters = Topic::new(DEAD_LETTERS).set("errors.deadletterqueue.group.enable", true);
        let builder = Broker::builder().nodes(3).set_all(settings).topic(TOPIC, PARTITIONS).declare(letters);
        let broker = builder.start().await.unwrap();
        Self { journal: Journal::new(), leader_epochs: Mutex::default(), broker, run: RunState::default() }
    }

    pub(super) fn log(&self, event: Event) {
        for (index, seen) in (0..).zip(self.leader_epochs.lock().unwrap().iter_mut()) {
            let epoch = self.broker.partition((TOPIC, index)).map_or(*seen, |state| state.leader_epoch());
            if std::mem::replace(seen, epoch) != epoch {
                self.journal.log(Event::Elected(TopicPartition::new(TOPIC, index)));
            }
        }
        self.journal.log(event);
    }

    async fn client(&self) -> Client {
        Client::builder()
            .endpoint(self.broker.endpoint())
            .set("request.timeout.ms", REQUEST_TIMEOUT_MS)
            .build()
            .await
            .unwrap()
    }

    pub(super) async fn consumer(&self) -> ShareConsumer {
        let builder = self.client().await.share_consumer().group(GROUP).subscribe([TOPIC]).renew_locks_for(RENEWAL);
        builder.set("share.acquire.mode", pick(&["record_limit", "batch_optimized"])).build().await.unwrap()
    }

    /// Fixes the group's start at the end of the empty topic, and writes some transactions after that.
    async fn prepare(&self) -> Result<(), BoxError> {
        let client = self.client().await;
        let changes = SettingChanges::new().set("share.isolation.level", "read_committed");
        let changes = changes.set("errors.deadletterqueue.topic.name", DEAD_LETTERS);
        client.admin().alter_settings(Resource::Group(GROUP.into()), changes).await?;
        let first = self.consumer().await;
        first.wait_until_assigned().await?;
        first.close().await?;
        let mut producer = client.producer().transactional_id("writer").build_transactional().await?;
        for _ in 0..6 {
            let transaction = producer.begin().await?;
            for _ in 0..fastrand::u32(1..6) {
                transaction.send(Record::to(TOPIC).partition(fastrand::i32(0..PARTITIONS)).value("job")).await?;
            }
            if one_in(2) { transaction.abort().await? } else { transaction.commit().await? }
        }
        Ok(())
    }

    async fn write(self: Arc<Self>) -> Result<(), BoxError> {
        let producer = self.client().await.producer().build().await?;
        while !self.run.is_calm() {
            let partition = fastrand::i32(0..PARTITIONS);
            for _ in 0..pick(&[1, 1, 1, 8]) {
                producer.enqueue(Record::to(TOPIC).partition(partition).value("job")).await?;
            }
            pause(0..=400).await;
        }
        Ok(producer.close().await?)
    }

    async fn make(&self, trouble: Trouble) {
        let until = Instant::now() + TROUBLE;
        let partitions = [(TOPIC, PARTITIONS), (DEAD_LETTERS, 1), ("__consumer_offsets", 2)].into_iter();
        let partitions = partitions.flat_map(|(topic, count)| (0..count).map(move |it| TopicPartition::new(topic, it)));
        let target = Target {
            broker: &self.broker,
            partitions: partitions.collect(),
            apis: nemesis::SHARE_APIS,
            is_durable: false,
            request_timeout_ms: REQUEST_TIMEOUT_MS,
            longest_pause_ms: pick(&[1000, 2500, 5000]),
            announce: Box::new(|fault| self.log(Event::Note(fault))),
        };
        match trouble {
            Trouble::None => tokio::time::sleep_until(until).await,
            Trouble::Faults => nemesis::make_trouble(target, until).await,
            Trouble::Splits => nemesis::make_trouble_with_splits(target, until, &|_, _| {}).await,
        }
    }
}

pub(super) async fn run(trouble: Trouble) -> Result<History, String> {
    run_in(&Arc::new(World::start().await), trouble).await.map_err(|error| error.to_string())
}

async fn run_in(world: &Arc<World>, trouble: Trouble) -> Result<History, BoxError> {
    world.prepare().await?;
    let writer = tokio::spawn(world.clone().write());
    let running = JoinSet::from_iter((0..4).map(|_| programs::keep_running(world.clone())));
    world.make(trouble).await;
    world.run.calm_down();
    tokio::time::timeout(RECOVERY, writer).await.map_err(|_| "the writer hangs")???;
    world.broker.wait_for_replication().within(RECOVERY).await?;
    world.broker.wait_for_drained(GROUP, TOPIC).within(RECOVERY).await?;
    world.run.end();
    tokio::time::timeout(RECOVERY, running.join_all()).await.map_err(|_| "a program hangs")?;
    let written = world.broker.records(TOPIC).await?.iter().map(Place::of).collect();
    let dead_letters = world.broker.records(DEAD_LETTERS).await?.iter().map(subject_of).collect();
    Ok(History { trouble, entries: world.journal.take(), written, dead_letters })
}

/// The record that a dead letter is about.
fn subject_of(letter: &OwnedRecord) -> Place {
    let number = |name| {
        let header = letter.headers().find(|header| header.key() == name).unwrap();
        str::from_utf8(header.value().unwrap()).unwrap().parse::<i32>().unwrap()
    };
    let partition = TopicPartition::new(TOPIC, number("__dlq.errors.partition"));
    Place { partition, offset: number("__dlq.errors.offset").into() }
}
