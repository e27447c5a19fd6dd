//! The people around the service: an operator who changes its topics and ACLs, and a producer that feeds it.

use std::{sync::Arc, time::Duration};

use ottla::{
    Admin, ErrorCode, NewTopic, Producer, Record, TopicPartition,
    admin::{Acl, AclOperation, AclResource},
};
use tokio::task::JoinSet;

use super::{
    history::{Event, Stored, Value},
    world::{GROUP, OPERATOR, SERVICE, World},
};
use crate::chance::{one_in, pause, pick};

/// Every topic has at least this many partitions.
pub(super) const FEWEST_PARTITIONS: i32 = 2;
const MOST_PARTITIONS: i32 = 5;
const RETENTION: Duration = Duration::from_secs(20);

pub(super) struct Operator {
    world: Arc<World>,
    admin: Admin,
    /// The denials that may be in force.
    denials: Vec<Acl>,
}

impl Operator {
    pub(super) async fn new(world: Arc<World>) -> Self {
        let admin = world.client(OPERATOR).build().await.unwrap().admin();
        Self { world, admin, denials: Vec::new() }
    }

    /// Makes one change to one topic.
    pub(super) async fn change_a_topic(&self) {
        let topic = pick(self.world.shape.topics);
        let Some(partitions) = self.world.partition_count(topic) else { return self.create(topic).await };
        match fastrand::u32(..10) {
            0 => self.delete(topic).await,
            1..4 => {
                self.delete(topic).await;
                pause(0..=pick(&[0, 300, 10_000])).await;
                self.create(topic).await;
            }
            4..7 if partitions < MOST_PARTITIONS => self.grow(topic, partitions + 1).await,
            7 => self.run_retention().await,
            _ => self.delete_records(TopicPartition::new(topic, fastrand::i32(0..partitions))).await,
        }
    }

    pub(super) async fn create(&self, topic: &'static str) {
        let partitions = FEWEST_PARTITIONS + i32::from(one_in(2));
        let new = NewTopic::new(topic).partitions(partitions);
        let new = new.set("retention.ms", RETENTION.as_millis()).set("segment.bytes", 20_000);
        self.insist(ErrorCode::TOPIC_ALREADY_EXISTS, async || self.admin.create_topic(new.clone()).await).await;
        self.world.log(Event::TopicHas { topic, partitions });
    }

    async fn delete(&self, topic: &'static str) {
        self.world.log(Event::Deleting { topic });
        self.insist(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, async || self.admin.delete_topic(topic).await).await;
    }

    async fn grow(&self, topic: &'static str, partitions: i32) {
        self.insist(ErrorCode::INVALID_PARTITIONS, async || self.admin.create_partitions(topic, partitions).await)
            .await;
        self.world.log(Event::TopicHas { topic, partitions });
    }

    async fn run_retention(&self) {
        // It fails while the cluster restarts, and then takes nothing.
        let _ = self.world.broker.run_retention().await;
        for partition in self.world.partitions() {
            let Ok(state) = self.world.broker.partition(&partition) else { continue };
            if let Some(start) = state.replicas().iter().filter_map(|&node| state.log_start(node)).max() {
                self.world.log(Event::Trimmed { partition, start });
            }
        }
    }

    /// Takes part of a segment, which retention cannot.
    async fn delete_records(&self, partition: TopicPartition) {
        let Some(end) = self.world.broker.partition(&partition).ok().and_then(|state| state.high_watermark()) else {
            return;
        };
        let start = (end - fastrand::i64(0..8)).max(0);
        self.world.log(Event::Trimmed { partition: partition.clone(), start });
        let _ = self.admin.delete_records([(partition, start)]).await;
    }

    /// Takes a right from the service, or gives them all back.
    pub(super) async fn change_acls(&mut self) {
        if !self.denials.is_empty() && !one_in(3) {
            return self.restore_acls().await;
        }
        let topic = (!one_in(4)).then(|| pick(self.world.shape.topics));
        let resource = topic.map_or(AclResource::group(GROUP), AclResource::topic);
        // Without `All`, the service can still describe what it may not read.
        let operation = pick(&[AclOperation::Read, AclOperation::All]);
        let denial = Acl::deny(format!("User:{SERVICE}"), operation, resource);
        self.world.log(Event::Disturbed(format!("{denial:?}")));
        if let (Some(topic), AclOperation::All) = (topic, operation) {
            self.world.log(Event::Hidden { topic });
        }
        self.insist(ErrorCode::NONE, async || self.admin.create_acl(denial.clone()).await).await;
        self.denials.push(denial);
    }

    pub(super) async fn restore_acls(&mut self) {
        for denial in std::mem::take(&mut self.denials) {
            self.insist(ErrorCode::NONE, async || self.admin.delete_acls(denial.clone()).await.map(drop)).await;
        }
        self.world.log(Event::AclsRestored);
    }

    /// Repeats a call until it succeeds, or fails with the code that shows an earlier attempt to have worked.
    async fn insist(&self, done_already: ErrorCode, call: impl AsyncFn() -> ottla::Result<()>) {
        while let Err(error) = call().await {
            if error.code() == Some(done_already) {
                return;
            }
            self.world.log(Event::Note(format!("the operator tries again: {error}")));
            pause(1000..=1000).await;
        }
    }
}

/// Writes the service's input. What counts as written is what the logs are later found to hold.
pub(super) struct Feed {
    world: Arc<World>,
    producer: Producer,
    sends: JoinSet<()>,
}

impl Feed {
    pub(super) async fn new(world: Arc<World>) -> Self {
        let producer = world.client(OPERATOR).build().await.unwrap().producer().build().await.unwrap();
        Self { world, producer, sends: JoinSet::new() }
    }

    fn announce(&self, partition: &TopicPartition) -> Value {
        let value = self.world.new_id();
        self.world.log(Event::Sending { value, partition: partition.clone() });
        value
    }

    /// Starts to send some records to one partition.
    pub(super) async fn write_some(&mut self, count: usize) {
        // The fresher the checker's view of the offsets is, the fewer records it must excuse.
        self.world.look_at_offsets().await;
        let Some(partition) = fastrand::choice(self.world.partitions()) else { return };
        let values = Vec::from_iter((0..count).map(|_| self.announce(&partition)));
        let producer = self.producer.clone();
        self.sends.spawn(async move {
            for value in values {
                if producer.enqueue(record(&partition, value)).await.is_err() {
                    return;
                }
            }
        });
    }

    /// Stores one record. Nothing may be wrong with the cluster or the partition.
    pub(super) async fn write_one(&self, partition: TopicPartition) -> Result<Stored, String> {
        let value = self.announce(&partition);
        let sent = self.producer.send(record(&partition, value)).await;
        let offset = sent.map_err(|error| format!("a send fails although all is calm: {error}"))?.offset();
        Ok(Stored { partition, offset, value })
    }
}

fn record(partition: &TopicPartition, value: Value) -> Record<'_> {
    // A runner keeps the order of each key.
    let key = (value % 5).to_string();
    Record::to(partition.topic()).partition(partition.partition()).key(key).value(value.to_string())
}
