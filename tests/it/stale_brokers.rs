//! A broker that is frozen, or that answers with what it knew a while ago, must not hold up the others' work.

use std::{io, time::Duration};

use ottla::{ByteStream, Client, ClientBuilder, Connector, Endpoint, ErrorCode, OffsetReset};
use ottla_broker::{ApiKey, Broker, Fault};
use ottla_protocol::{
    Uuid,
    messages::{find_coordinator::FindCoordinatorRequest, metadata::MetadataRequest},
};
use ottla_tests::{Log, Tap, Target, read};
use tokio::time::{sleep, timeout};

const SOON: Duration = Duration::from_secs(5);
const SUSPECT: i32 = 1;

/// Three nodes, of which a client bootstraps from [`SUSPECT`] and reaches it through a tap of its own.
struct Cluster {
    target: Target,
    network: Network,
}

#[derive(Debug, Clone)]
struct Network {
    suspect_host: String,
    suspect_port: u16,
    suspect: Tap,
    others: Tap,
    connect_time: Duration,
}

#[async_trait::async_trait]
impl Connector for Network {
    async fn connect(&self, host: &str, port: u16) -> io::Result<Box<dyn ByteStream>> {
        sleep(self.connect_time).await;
        let is_suspect = host == self.suspect_host && port == self.suspect_port;
        if is_suspect { &self.suspect } else { &self.others }.connect(host, port).await
    }
}

impl Cluster {
    async fn start() -> Self {
        let builder = Broker::builder().nodes(3).set("default.replication.factor", 3);
        let target = Target::on(builder.start().await.unwrap()).await;
        target.create(1, &[]).await;
        target.broker().move_leader((&*target.topic, 0), 2).await.unwrap();
        let cluster = target.client.admin().describe_cluster().await.unwrap();
        let suspect = cluster.brokers().iter().find(|broker| broker.id() == SUSPECT).unwrap();
        let network = Network {
            suspect_host: suspect.host().to_owned(),
            suspect_port: suspect.port(),
            suspect: Tap::new(&target.endpoint),
            others: Tap::new(&target.endpoint),
            connect_time: Duration::ZERO,
        };
        Self { target, network }
    }

    fn client(&self) -> ClientBuilder {
        let address = format!("{}:{}", self.network.suspect_host, self.network.suspect_port);
        Client::builder().endpoint(Endpoint::from(address).with_connector(self.network.clone()))
    }

    async fn move_leader(&self, node: i32) {
        self.target.broker().move_leader((&*self.target.topic, 0), node).await.unwrap();
    }

    async fn move_coordinator(&self, node: i32) {
        let kafka = self.target.broker();
        kafka.wait_for_replication().await.unwrap();
        kafka.move_leader(kafka.group_partition(&self.target.group).unwrap(), node).await.unwrap();
    }

    /// Has the suspect repeat its next answers for ever, with no hints from the others to make up for it.
    fn make_suspect_stale(&self) {
        self.target.broker().cap_version(ApiKey::PRODUCE, 9);
        let mut topics = Vec::new();
        self.network.suspect.rewrite::<MetadataRequest>(move |response| {
            if topics.is_empty() {
                topics.clone_from(&response.topics);
            } else if !response.topics.is_empty() {
                response.topics.clone_from(&topics);
            }
        });
        let mut first = None;
        self.network.suspect.rewrite::<FindCoordinatorRequest>(move |response| {
            *response = first.get_or_insert_with(|| response.clone()).clone();
        });
    }

    fn freeze_suspect(&self) {
        self.network.suspect.set_reading(false);
    }

    /// Makes the group's offsets topic, and gives the group to node 2.
    async fn place_coordinator(&self) {
        let admin = self.target.client.admin();
        admin.set_group_offsets(&self.target.group, [((&*self.target.topic, 0), 0)]).await.all().unwrap();
        self.move_coordinator(2).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_send_finds_the_new_leader_that_a_stale_broker_does_not_know() {
    // A distant broker takes longer to connect to than the stale one takes to answer.
    for connect_ms in [0, 900] {
        let mut cluster = Cluster::start().await;
        cluster.network.connect_time = Duration::from_millis(connect_ms);
        cluster.make_suspect_stale();
        let producer = cluster.client().connect().await.unwrap().producer().build().await.unwrap();
        producer.send(cluster.target.record()).await.unwrap();
        cluster.move_leader(3).await;
        assert_eq!(timeout(SOON, producer.send(cluster.target.record())).await.unwrap().unwrap().offset(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_send_leaves_a_deposed_leader_that_still_names_itself() {
    let cluster = Cluster::start().await;
    cluster.move_leader(SUSPECT).await;
    cluster.make_suspect_stale();
    let producer = cluster.client().connect().await.unwrap().producer().build().await.unwrap();
    producer.send(cluster.target.record()).await.unwrap();
    let unreplicated = Fault::on(ApiKey::PRODUCE).node(SUSPECT).error(ErrorCode::REQUEST_TIMED_OUT);
    cluster.target.broker().inject(unreplicated.until_released());
    cluster.move_leader(3).await;
    assert_eq!(timeout(SOON, producer.send(cluster.target.record())).await.unwrap().unwrap().offset(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_first_send_and_an_admin_call_do_not_wait_for_a_frozen_broker() {
    let cluster = Cluster::start().await;
    let sending = cluster.client().connect().await.unwrap();
    let administering = cluster.client().connect().await.unwrap();
    cluster.freeze_suspect();
    let producer = sending.producer().build().await.unwrap();
    timeout(SOON, producer.send(cluster.target.record())).await.unwrap().unwrap();
    timeout(SOON, administering.admin().describe_topic(&cluster.target.topic)).await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_member_follows_its_coordinator_past_a_stale_or_frozen_broker() {
    for is_frozen in [false, true] {
        let cluster = Cluster::start().await;
        cluster.place_coordinator().await;
        cluster.make_suspect_stale();
        let (client, target) = (cluster.client().connect().await.unwrap(), &cluster.target);
        let mut member = target.grouped_on(&client).subscribe([&target.topic]).build().await.unwrap();
        target.fill(0, 0..1).await;
        let records = member.poll().await.unwrap();

        if is_frozen {
            cluster.freeze_suspect();
        }
        cluster.move_coordinator(3).await;
        timeout(SOON, member.commit(&records)).await.unwrap().unwrap();
        let event = timeout(Duration::from_secs(60), member.next_event()).await;
        assert!(event.is_err(), "{event:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_admin_call_finds_the_coordinator_that_a_stale_broker_does_not_know() {
    let cluster = Cluster::start().await;
    cluster.place_coordinator().await;
    cluster.make_suspect_stale();
    let admin = cluster.client().connect().await.unwrap().admin();
    admin.group_offsets(&cluster.target.group).await.unwrap();
    cluster.move_coordinator(3).await;
    assert_eq!(timeout(SOON, admin.group_offsets(&cluster.target.group)).await.unwrap().unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_periodic_refresh_finds_the_partitions_that_a_stale_broker_does_not_know() {
    let cluster = Cluster::start().await;
    cluster.make_suspect_stale();
    let producer = cluster.client().connect().await.unwrap().producer().build().await.unwrap();
    let topic = &cluster.target.topic;
    producer.send(cluster.target.record()).await.unwrap();
    cluster.target.client.admin().create_partitions(topic, 2).await.unwrap();
    sleep(Duration::from_secs(200)).await;
    producer.send(cluster.target.record()).await.unwrap();
    sleep(Duration::from_secs(101)).await;
    assert_eq!(producer.partition_count(topic).await.unwrap(), 2);
}

#[tokio::test(start_paused = true)]
async fn one_brokers_word_that_a_topic_is_another_does_not_rewind_a_consumer() {
    let cluster = Cluster::start().await;
    let target = &cluster.target;
    target.fill(0, 0..3).await;
    let client = cluster.client().metadata_max_age(SOON).connect().await.unwrap();
    let builder = client.consumer().assign([(&*target.topic, 0)]).auto_offset_reset(OffsetReset::Earliest);
    let mut consumer = builder.build().await.unwrap();
    assert_eq!(read(&mut consumer, 3).await, [0, 1, 2]);

    let asked_before = cluster.network.suspect.requests::<MetadataRequest>().len();
    cluster.network.suspect.rewrite::<MetadataRequest>(|response| response.topics[0].topic_id = Uuid(7));
    let event = timeout(10 * SOON, consumer.next_event()).await;
    assert!(event.is_err(), "{event:?}");
    assert!(cluster.network.suspect.requests::<MetadataRequest>().len() > asked_before);
}

#[tokio::test(start_paused = true)]
async fn metadata_that_keeps_failing_is_warned_of_ever_more_rarely() {
    let (target, log) = (Target::in_memory().await, Log::start());
    target.broker().inject(Fault::on(ApiKey::METADATA).disconnect().until_released());
    let _consumer = target.reader([0]).build().await.unwrap();
    sleep(Duration::from_secs(100)).await;
    assert_eq!(log.lines_with(&["WARN", "no broker gives metadata"]).len(), 3);
}
