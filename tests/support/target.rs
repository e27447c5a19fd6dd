//! A broker to run a scenario on, and the steps that most scenarios take.

use std::time::Duration;

use ottla::{
    Client, Consumer, ConsumerBuilder, Endpoint, Event, GroupProtocol, NewTopic, OffsetReset, OwnedRecord, Producer,
    ProducerBuilder, Record, RecordRef,
};
use ottla_broker::{Broker, BrokerBuilder};
use ottla_protocol::messages::{
    consumer_group_describe::ConsumerGroupDescribeRequest,
    consumer_group_heartbeat::{ConsumerGroupHeartbeatRequest, LEAVE_EPOCH},
    describe_groups::DescribeGroupsRequest,
    leave_group::LeaveGroupRequest,
};

use crate::Inspector;

/// A test that takes this long hangs. Under a paused clock it costs nothing to wait.
const DEADLINE: Duration = Duration::from_secs(200);

/// What `tests/interop/run` sets on Apache Kafka, so that a test in real time need not wait long for a group.
pub const SHORT_GROUP_TIMES: [(&str, i32); 3] = [
    ("group.consumer.heartbeat.interval.ms", 100),
    ("group.share.heartbeat.interval.ms", 100),
    ("group.share.min.record.lock.duration.ms", 1000),
];

/// A cluster, a client of it, and names that no other test uses there.
#[derive(Debug)]
pub struct Target {
    /// Where the cluster is.
    pub endpoint: Endpoint,
    /// A client with the default settings.
    pub client: Client,
    /// A topic for this test, which does not exist yet.
    pub topic: String,
    /// A group for this test.
    pub group: String,
    /// What the group's members speak.
    pub protocol: GroupProtocol,
    broker: Option<Broker>,
}

impl Target {
    /// Any cluster.
    pub async fn at(endpoint: impl Into<Endpoint>) -> Self {
        let (endpoint, id) = (endpoint.into(), fastrand::u64(..));
        let client = Client::connect(&endpoint).await.unwrap();
        let (topic, group) = (format!("topic-{id:x}"), format!("group-{id:x}"));
        Self { endpoint, client, topic, group, protocol: GroupProtocol::Classic, broker: None }
    }

    /// Switches a target's group to the consumer protocol (KIP-848).
    pub async fn with_consumer_protocol(target: impl Future<Output = Self>) -> Self {
        Self { protocol: GroupProtocol::Consumer, ..target.await }
    }

    /// An embedded broker, through its in-memory pipe.
    pub async fn on(broker: Broker) -> Self {
        let target = Self::at(broker.endpoint()).await;
        Self { broker: Some(broker), ..target }
    }

    /// A new embedded broker, through its in-memory pipe.
    pub async fn in_memory() -> Self {
        Self::on(Broker::builder().set_all(SHORT_GROUP_TIMES).start().await.unwrap()).await
    }

    /// A new broker from `builder` for each group protocol, through its in-memory pipe.
    pub async fn for_each_protocol(builder: impl Fn() -> BrokerBuilder) -> [Self; 2] {
        let start = async || Self::on(builder().set_all(SHORT_GROUP_TIMES).start().await.unwrap()).await;
        [start().await, Self::with_consumer_protocol(start()).await]
    }

    /// A new embedded broker, over TCP.
    pub async fn over_tcp() -> Self {
        Self::listening(Broker::builder()).await
    }

    /// This embedded broker, over TCP.
    pub async fn listening(builder: BrokerBuilder) -> Self {
        let broker = builder.listen("127.0.0.1:0").set_all(SHORT_GROUP_TIMES).start().await.unwrap();
        let target = Self::at(broker.bootstrap_servers()).await;
        Self { broker: Some(broker), ..target }
    }

    /// The embedded broker.
    pub fn broker(&self) -> &Broker {
        self.broker.as_ref().expect("this target is not an embedded broker")
    }

    /// Fails the test if `scenario` hangs.
    pub async fn run(scenario: impl Future<Output = ()>) {
        tokio::time::timeout(DEADLINE, scenario).await.expect("the scenario hangs");
    }

    /// Creates the test's topic.
    pub async fn create(&self, partitions: i32, settings: &[(&str, &str)]) {
        self.create_named(&self.topic, partitions, settings).await;
    }

    /// Creates a second topic, and gives its name.
    pub async fn create_other(&self, partitions: i32) -> String {
        let name = format!("{}-other", self.topic);
        self.create_named(&name, partitions, &[]).await;
        name
    }

    async fn create_named(&self, name: &str, partitions: i32, settings: &[(&str, &str)]) {
        let topic = settings
            .iter()
            .fold(NewTopic::new(name).partitions(partitions), |topic, (name, value)| topic.set(*name, value));
        self.client.admin().create_topic(topic).await.unwrap();
    }

    /// Creates the test's topic again, after its deletion.
    pub async fn create_again(&self, partitions: i32) {
        // With ZooKeeper, a name stays taken for a moment after its topic has gone from the metadata.
        while let Err(error) = self.client.admin().create_topic(NewTopic::new(&self.topic).partitions(partitions)).await
        {
            assert_eq!(error.code(), Some(ottla::ErrorCode::TOPIC_ALREADY_EXISTS));
        }
    }

    /// A record for the test's topic.
    pub fn record(&self) -> Record<'_> {
        Record::to(&self.topic)
    }

    /// A producer with these settings.
    pub async fn producer(&self, settings: &[(&str, &str)]) -> Producer {
        settings
            .iter()
            .fold(self.client.producer(), |builder, (name, value)| builder.set(*name, value))
            .build()
            .await
            .unwrap()
    }

    /// A producer with the test's transactional id.
    pub fn transactional(&self) -> ProducerBuilder {
        self.client.producer().transactional_id(&self.group)
    }

    /// Stores `numbers`, as text, in one partition of the test's topic.
    pub async fn fill(&self, partition: i32, numbers: std::ops::Range<i64>) {
        let producer = self.producer(&[]).await;
        for number in numbers {
            producer.enqueue(self.record().partition(partition).value(number.to_string())).await.unwrap();
        }
        producer.close().await.unwrap();
    }

    /// A member of the test's group that reads its topic from the start, and learns of rebalances soon.
    pub fn member(&self) -> ConsumerBuilder {
        self.grouped().subscribe([&self.topic])
    }

    /// A consumer in the target's group that has not subscribed yet.
    pub fn grouped(&self) -> ConsumerBuilder {
        self.grouped_on(&self.client)
    }

    /// A consumer in the target's group on another client, not yet subscribed.
    pub fn grouped_on(&self, client: &Client) -> ConsumerBuilder {
        self.at_defaults_on(client).auto_offset_reset(OffsetReset::Earliest)
    }

    /// A member of the test's group that reads its topic with `auto.offset.reset` unset, on a client of its own.
    pub async fn member_at_defaults(&self) -> ConsumerBuilder {
        self.at_defaults_on(&Client::connect(&self.endpoint).await.unwrap()).subscribe([&self.topic])
    }

    /// A consumer in the test's group that learns of rebalances soon, and has no other setting.
    pub fn at_defaults_on(&self, client: &Client) -> ConsumerBuilder {
        let builder = client.consumer().group(&self.group);
        match self.protocol {
            GroupProtocol::Classic => builder.heartbeat_interval(Duration::from_millis(100)),
            protocol => builder.group_protocol(protocol),
        }
    }

    /// A client of its own that looks for new topics and partitions often.
    pub async fn watchful_client(&self) -> Client {
        Client::builder().endpoint(&self.endpoint).set("metadata.max.age.ms", 200).build().await.unwrap()
    }

    /// A consumer with no group that reads these partitions of the test's topic from the start.
    pub fn reader(&self, partitions: impl IntoIterator<Item = i32>) -> ConsumerBuilder {
        let partitions = partitions.into_iter().map(|partition| (&*self.topic, partition));
        self.client.consumer().assign(partitions).auto_offset_reset(OffsetReset::Earliest)
    }

    /// Everything that one partition of the test's topic holds.
    pub async fn contents(&self, partition: i32) -> Vec<OwnedRecord> {
        let consumer = self.reader([partition]).auto_offset_reset(OffsetReset::Latest).build().await.unwrap();
        let end = consumer.position((&*self.topic, partition)).await.unwrap();
        take(&mut self.reader([partition]).build().await.unwrap(), end as usize).await
    }

    /// The ids of the group's members.
    pub async fn member_ids(&self) -> Vec<String> {
        if self.protocol == GroupProtocol::Consumer {
            let request = ConsumerGroupDescribeRequest { group_ids: vec![self.group.clone()], ..Default::default() };
            let group = Inspector::connect(&self.endpoint).await.call(&request, 0).await.groups.remove(0);
            return group.members.into_iter().map(|member| member.member_id).collect();
        }
        let request = DescribeGroupsRequest { groups: vec![self.group.clone()], ..Default::default() };
        let group = Inspector::connect(&self.endpoint).await.call(&request, 4).await.groups.remove(0);
        group.members.into_iter().map(|member| member.member_id).collect()
    }

    /// Removes the group's members behind their backs.
    pub async fn evict_members(&self) {
        for member_id in self.member_ids().await {
            let (group_id, mut inspector) = (self.group.clone(), Inspector::connect(&self.endpoint).await);
            let code = if self.protocol == GroupProtocol::Consumer {
                let request = ConsumerGroupHeartbeatRequest {
                    group_id,
                    member_id,
                    member_epoch: LEAVE_EPOCH,
                    ..Default::default()
                };
                inspector.call(&request, 0).await.error_code
            } else {
                inspector.call(&LeaveGroupRequest { group_id, member_id, members: Vec::new() }, 2).await.error_code
            };
            assert!(code.is_ok());
        }
    }

    /// Whether an open transaction has an offset of the group's for a partition of the test's topic.
    pub async fn has_pending_offsets(&self, partition: i32) -> bool {
        let answer = Inspector::connect(&self.endpoint).await.offset(&self.group, &self.topic, partition, true).await;
        answer.error_code == ottla::ErrorCode::UNSTABLE_OFFSET_COMMIT
    }

    /// The group's offset for a partition of the test's topic.
    pub async fn committed(&self, partition: i32) -> Option<i64> {
        Inspector::connect(&self.endpoint).await.committed(&self.group, &self.topic, partition).await
    }
}

async fn gather<T>(consumer: &mut Consumer, count: usize, keep: impl Fn(RecordRef<'_>) -> T) -> Vec<T> {
    let mut kept = Vec::new();
    while kept.len() < count {
        let polled = tokio::time::timeout(DEADLINE, consumer.poll()).await;
        let polled = polled.unwrap_or_else(|_| panic!("only {} of {count} records came", kept.len()));
        kept.extend(polled.unwrap().iter().map(&keep));
    }
    kept
}

/// Polls until there are at least `count` records. While they are kept, auto-commit does not pass them.
pub async fn take(consumer: &mut Consumer, count: usize) -> Vec<OwnedRecord> {
    gather(consumer, count, |record| record.to_owned()).await
}

/// Polls until there are at least `count` records, and gives their values as numbers.
pub async fn read(consumer: &mut Consumer, count: usize) -> Vec<i64> {
    gather(consumer, count, number).await
}

/// Polls for so long, and asserts that no record comes.
pub async fn idle(consumer: &mut Consumer, seconds: u64) {
    assert!(consumer.poll_timeout(Duration::from_secs(seconds)).await.unwrap().is_empty());
}

/// The records' values as numbers.
pub fn values(records: &[OwnedRecord]) -> Vec<i64> {
    records.iter().map(|record| number(record.view())).collect()
}

/// A record's value as a number.
pub fn number(record: RecordRef<'_>) -> i64 {
    text(record.value()).trim().parse().unwrap()
}

/// A key or value that is not null, as text.
pub fn text(bytes: Option<&[u8]>) -> &str {
    std::str::from_utf8(bytes.unwrap()).unwrap()
}

/// Takes events until a rebalance leaves the consumer with exactly `count` partitions. No records may come before that.
pub async fn events_until_assigned(consumer: &mut Consumer, count: usize) {
    loop {
        match consumer.next_event().await.unwrap() {
            Event::Assigned(_) if consumer.assignment().len() == count => return,
            Event::Records(records) => panic!("unexpected {records:?}"),
            _ => {}
        }
    }
}
