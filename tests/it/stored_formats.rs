//! Data directories that earlier releases wrote. Never write a fixture again: a change of format gets one of its own.

use std::{fs, path::Path};

use ottla::{
    Client, ErrorKind, OwnedRecord, Record, Sasl,
    admin::{Acl, AclFilter, AclOperation, AclResource, GroupType, Resource},
};
use ottla_broker::{Broker, BrokerBuilder};
use ottla_raw_requests::{GROUP, Raw, hello, quotas_of};
use ottla_tests::{Target, scenarios::shares::expect, take, text};

fn copy_tree(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        if entry.path().is_dir() {
            copy_tree(&entry.path(), &to.join(entry.file_name()));
        } else {
            fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
        }
    }
}

/// Starts a broker on a copy of a fixture, as after a clean stop and as after a crash.
async fn open(fixture: &str, nodes: usize, builder: BrokerBuilder, check: impl AsyncFn(Broker)) {
    for is_clean in [true, false] {
        let directory = tempfile::tempdir().unwrap();
        copy_tree(&Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(fixture), directory.path());
        for node in (1..=nodes).filter(|_| !is_clean) {
            fs::remove_file(directory.path().join(format!("node-{node}/.kafka_cleanshutdown"))).unwrap();
        }
        // The fixture grows older, and nothing in it may expire while the test looks.
        let builder = builder.clone().set("offsets.retention.minutes", i32::MAX).set("log.cleaner.enable", false);
        Target::run(check(builder.nodes(nodes).data_dir(directory.path()).start().await.unwrap())).await;
    }
}

/// It was written by kcat and Kafka's console tools, through `ottla broker`.
#[tokio::test]
async fn one_node_in_format_1_opens() {
    open("format-1", 1, Broker::builder(), async |broker| check_one_node(Target::on(broker).await).await).await;
}

async fn check_one_node(mut target: Target) {
    (target.topic, target.group) = ("orders".into(), "billing".into());
    let orders = take(&mut target.reader([0, 1]).build().await.unwrap(), 10).await;
    assert_eq!(
        Vec::from_iter(orders.iter().map(OwnedRecord::offset)),
        Vec::from_iter(2..12),
        "the first two were deleted"
    );
    for order in &orders {
        assert_eq!(text(order.value()), format!("order {}", order.offset()));
        assert!(order.headers().map(|header| (header.key(), text(header.value()))).eq([("source", "shop")]));
    }
    assert_eq!([target.committed(0).await, target.committed(1).await], [Some(7), Some(0)]);
    // The fixture knows producer 0. If that id were handed out again, this would be refused as out of sequence.
    let producer = target.producer(&[]).await;
    assert_eq!(producer.send(target.record().partition(0).value("new")).await.unwrap().offset(), 12);
    target.group = "workers".into();
    target.start_share_group_at_the_beginning(&[]).await;
    let job = target.share_member().build().await.unwrap().recv().await.unwrap();
    assert_eq!(text(job.value()), "order 2", "a directory from before share groups can have one");

    target.topic = "prices".into();
    let prices = take(&mut target.reader([0]).build().await.unwrap(), 4).await;
    let prices = prices.iter().map(|price| (price.offset(), text(price.key()), price.value()));
    let expected = [(2, "apple", Some(&b"3"[..])), (3, "plum", Some(b"4")), (4, "pear", None), (5, "plum", Some(b"5"))];
    assert_eq!(prices.collect::<Vec<_>>(), expected);
    assert!(producer.send(target.record().value("no key")).await.is_err(), "the topic is still compacted");
}

/// It was stopped with a transaction open, and with a member in each of two groups.
#[tokio::test]
async fn a_secured_cluster_in_format_1_opens() {
    let builder = Broker::builder().user("admin", "secret").super_user("User:admin");
    open("format-1-cluster", 3, builder, async |broker| {
        let builder = Client::builder().set_all(broker.client_settings().unwrap()).endpoint(broker.endpoint());
        let client = builder.connect().await.unwrap();
        check_controller(&broker, &client).await;
        check_groups(&broker, &client).await;
        check_transactions(&broker, &client).await;
    })
    .await;
}

async fn check_controller(broker: &Broker, client: &Client) {
    let admin = client.admin();
    assert!(broker.partition(("gone", 0)).is_err(), "that topic was deleted");
    assert_eq!(broker.partition(("inbox", 1)).unwrap().replicas(), [1, 2], "it was moved there");
    assert_eq!(broker.partition(("ledger", 0)).unwrap().leader(), Some(3));
    let settings = admin.describe_settings(Resource::Broker(2)).await.unwrap();
    assert!(settings.iter().any(|it| (it.name(), it.value()) == ("message.max.bytes", Some("2000000"))));

    let may_read = Acl::allow("User:ada", AclOperation::Read, AclResource::topic("led").prefixed());
    assert_eq!(admin.list_acls(AclFilter::all()).await.unwrap(), [may_read]);
    let ada = Client::builder().endpoint(broker.endpoint()).sasl(Sasl::scram_sha_512("ada", "teapot"));
    let producer = ada.connect().await.unwrap().producer().build().await.unwrap();
    assert_eq!(producer.send(Record::to("ledger")).await.unwrap_err().kind(), ErrorKind::Authorization);
}

async fn check_groups(broker: &Broker, client: &Client) {
    for (id, group_type, instance_id) in
        [("archiver", GroupType::Classic, Some("archiver-1")), ("copier", GroupType::Consumer, None)]
    {
        let group = client.admin().describe_group(id).await.unwrap();
        let members = Vec::from_iter(group.members().iter().map(|it| (it.instance_id(), it.assignment().len())));
        assert_eq!((group.group_type(), members), (group_type, vec![(instance_id, 2)]));
        assert_eq!(broker.group_offsets(id).await.unwrap(), [(("inbox", 0).into(), 1)].into());
    }
}

async fn check_transactions(broker: &Broker, client: &Client) {
    // This aborts the open transaction, unless its timeout already has.
    let mut producer = client.producer().transactional_id("teller").build_transactional().await.unwrap();
    let transaction = producer.begin().await.unwrap();
    transaction.send(Record::to("ledger").value("new")).await.unwrap();
    transaction.commit().await.unwrap();

    let values = |records: Vec<OwnedRecord>| Vec::from_iter(records.iter().map(|it| text(it.value()).to_owned()));
    assert_eq!(values(broker.wait_for_records("ledger", 3).await.unwrap()), ["first", "second", "new"]);
    assert_eq!(values(broker.all_records("ledger").await.unwrap()), ["first", "aborted", "second", "open", "new"]);
    assert_eq!(broker.group_offsets("copier").await.unwrap(), [(("inbox", 0).into(), 1)].into(), "it was to commit 2");
}

/// Its controller's log was compacted. The broker was stopped after its second node had been unregistered.
#[tokio::test]
async fn a_directory_in_format_2_opens() {
    let builder = Broker::builder().user("admin", "secret").super_user("User:admin");
    open("format-2", 1, builder.set("delegation.token.secret.key", "key"), async |broker| {
        let builder = Client::builder().set_all(broker.client_settings().unwrap()).endpoint(broker.endpoint());
        let client = builder.connect().await.unwrap();
        let admin = client.admin();
        let may_read = Acl::allow("User:CN=ada,O=Acme", AclOperation::Read, AclResource::topic("ledger"));
        assert_eq!(admin.list_acls(AclFilter::all()).await.unwrap(), [may_read]);

        let mut raw = Raw::connect(broker.endpoint()).await;
        raw.log_in("admin", "secret").await.unwrap();
        assert_eq!(raw.setting(GROUP, "billing", "consumer.session.timeout.ms").await.value.unwrap(), "50000");
        let quotas = raw.call(&quotas_of("user", 0, Some("ada"), true)).await.entries.unwrap();
        assert_eq!((&*quotas[0].values[0].key, quotas[0].values[0].value), ("producer_byte_rate", 1024.0));
        let features = raw.call(&hello()).await.finalized_features;
        assert!(features.iter().any(|it| (&*it.name, it.max_version_level) == ("transaction.version", 1)));
        assert_eq!(admin.list_delegation_tokens().await.unwrap()[0].description().owner(), "User:admin");
        let values =
            Vec::from_iter(broker.records("ledger").await.unwrap().iter().map(|it| text(it.value()).to_owned()));
        assert_eq!(values, ["committed"]);
        assert_eq!(broker.all_records("ledger").await.unwrap().len(), 2, "one was aborted");
    })
    .await;
}

/// Of four jobs, its share group had accepted the first and released the second. One member was killed.
#[tokio::test]
async fn a_share_group_in_format_2_opens() {
    open("format-2-shares", 1, Broker::builder(), async |broker| {
        let client = Client::connect(broker.endpoint()).await.unwrap();
        let group = client.admin().describe_group("workers").await.unwrap();
        assert_eq!((group.group_type(), group.members().len()), (GroupType::Share, 1));
        let builder = client.share_consumer().group("workers").subscribe(["jobs"]).max_poll_records(1);
        let mut consumer = builder.build().await.unwrap();
        for (number, delivery_count) in [(1, 2), (2, 1)] {
            expect(&mut consumer, number, delivery_count).await.ack().await.unwrap();
        }
    })
    .await;
}
