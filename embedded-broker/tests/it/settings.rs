//! Settings at start, and while running.

use ottla_broker::{Broker, BrokerBuilder, ErrorCode, ErrorKind};

use crate::{raw::*, restart, start, start_plain};

async fn problems_of(builder: BrokerBuilder) -> String {
    let error = builder.start().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Settings, "{error}");
    error.to_string()
}

/// The value and Kafka's number for where it comes from.
async fn retention(raw: &mut Raw) -> (String, i8) {
    let entry = raw.setting(TOPIC, "t", "retention.ms").await;
    (entry.value.unwrap(), entry.config_source)
}

#[tokio::test]
async fn every_mistake_is_reported_at_once_before_any_file_is_made() {
    let directory = tempfile::tempdir().unwrap();
    let builder = Broker::builder()
        .data_dir(directory.path().join("data"))
        .set("log.retention.hour", 1)
        .set("retention.ms", 1)
        .set("num.partitions", "three")
        .set("authorizer.class.name", "MyAuthorizer")
        .listen("nowhere:port")
        .topic("a/b", 1)
        .topic("empty", 0);
    let problems = problems_of(builder).await;
    for expected in [
        "7 problems",
        r#"unknown setting "log.retention.hour": did you mean "log.retention.hours"?"#,
        r#"its broker-wide default is "log.retention.ms""#,
        "num.partitions=three: expected a whole number from 1 to 2147483647",
        "authorizer.class.name=MyAuthorizer: not supported",
        "the port is not a number",
        "not a valid topic name",
        "needs 1 to 10000 partitions",
    ] {
        assert!(problems.contains(expected), "{expected} is not in {problems}");
    }
    assert!(!directory.path().join("data").exists());
}

#[tokio::test]
async fn what_cannot_be_obeyed_is_refused_with_the_reason() {
    for (settings, expected) in [
        ("listeners=SASL_SSL://127.0.0.1:0 sasl.enabled.mechanisms=GSSAPI", "GSSAPI: expected PLAIN"),
        ("listeners=SSL://127.0.0.1:0 ssl.keystore.location=missing.pem", "missing.pem: cannot read"),
        (
            "listeners=SASL_SSL://127.0.0.1:0 listener.name.sasl_ssl.plain.sasl.server.callback.handler.class=a.B",
            "token_validator",
        ),
        ("authorizer.class.name=StandardAuthorizer super.users=admin", "User:admin"),
        ("listeners=INSIDE://127.0.0.1:0", "add INSIDE:PLAINTEXT"),
        ("listeners=127.0.0.1:0", "expected NAME://HOST:PORT"),
        ("listeners=C://127.0.0.1:0 controller.listener.names=C", "not in controller.listener.names"),
        ("advertised.listeners=PLAINTEXT://example:1", "not in listeners"),
        ("log.dirs=a,b", "expected one directory"),
        ("log.dirs=\"/data\"", "without quotes"),
        ("offsets.topic.replication.factor=3", "there is one node"),
        ("remote.log.storage.system.enable=true", "no tiered storage"),
        ("max.connections.per.ip.overrides=somewhere:10", "expected IP addresses"),
        ("group.consumer.migration.policy=sideways", "bidirectional"),
        ("node.id=1 broker.id=2", "they differ"),
        ("log.retention.ms=9223372036854775808", "expected a whole number"),
        ("log.cleaner.min.cleanable.ratio=NaN", "from 0 to 1"),
        ("log.cleaner.min.compaction.lag.ms=2 log.cleaner.max.compaction.lag.ms=1", "is above max.compaction.lag.ms"),
        ("group.max.session.timeout.ms=10", "is above group.max.session.timeout.ms"),
    ] {
        let pairs = settings.split(' ').filter_map(|setting| setting.split_once('='));
        let problems =
            problems_of(pairs.fold(Broker::builder(), |builder, (name, value)| builder.set(name, value))).await;
        assert!(problems.contains(expected), "{settings}: {problems}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_finer_unit_wins() {
    let hours = Broker::builder().set("log.retention.hours", 2);
    let minutes = hours.clone().set("log.retention.minutes", 3);
    for (builder, expected) in [
        (hours.clone(), "7200000"),
        (minutes.clone(), "180000"),
        (minutes.set("log.retention.ms", 4), "4"),
        (hours.set("log.retention.minutes", -1), "-1"),
    ] {
        assert_eq!(retention(&mut start(builder).await.1).await, (expected.into(), 4));
    }
}

#[tokio::test(start_paused = true)]
async fn the_narrower_scope_wins_and_every_change_is_kept() {
    let (broker, mut raw) = start(Broker::builder().set("log.retention.ms", 4000)).await;
    let layers =
        [(BROKER, "", "log.retention.ms", 3), (BROKER, "1", "log.retention.ms", 2), (TOPIC, "t", "retention.ms", 1)];
    for (kind, name, setting, source) in layers {
        assert_eq!(raw.alter(kind, name, &[&format!("{setting}={source}000")]).await.error_code, ErrorCode::NONE);
        assert_eq!(retention(&mut raw).await, (format!("{source}000"), source));
    }
    let mut raw = restart(&broker).await;
    assert_eq!(raw.setting(BROKER, "", "log.retention.ms").await.value.unwrap(), "3000");
    assert_eq!(raw.setting(TOPIC, "t", "retention.ms").await.synonyms.len(), 4);
    for (kind, name, setting, source) in layers.into_iter().rev() {
        raw.alter(kind, name, &[setting]).await;
        assert_eq!(retention(&mut raw).await, (format!("{}000", source + 1), source + 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_change_changes_nothing() {
    let (_broker, mut raw) = start_plain().await;
    for (kind, name, changes, code, cause) in [
        (BROKER, "1", ["log.retention.ms=1", "num.partitions=2"], ErrorCode::INVALID_REQUEST, "give it at start"),
        (BROKER, "", ["log.retention.ms=1", "log.retenton.bytes=2"], ErrorCode::INVALID_REQUEST, "log.retention.bytes"),
        (TOPIC, "t", ["retention.ms=1", "segment.bytes=tiny"], ErrorCode::INVALID_CONFIG, "segment.bytes=tiny"),
        (TOPIC, "t", ["retention.ms=1", "log.roll.ms=1"], ErrorCode::INVALID_CONFIG, r#"it is "segment.ms""#),
    ] {
        let refused = raw.alter(kind, name, &changes).await;
        assert_eq!(refused.error_code, code);
        assert!(refused.error_message.as_ref().unwrap().contains(cause), "{refused:?}");
    }
    let mut trial = alter_request(TOPIC, "t", &["retention.ms=1"]);
    trial.validate_only = true;
    assert_eq!(raw.call(&trial).await.responses[0].error_code, ErrorCode::NONE);
    assert_eq!(retention(&mut raw).await, ("604800000".into(), 5));
    assert!(raw.setting(BROKER, "1", "num.partitions").await.read_only);
}

#[tokio::test(start_paused = true)]
async fn a_value_that_is_never_read_is_never_shown() {
    let name = "listener.name.outside.plain.sasl.jaas.config";
    let builder = Broker::builder().set(name, "password=hunter2");
    assert!(!format!("{builder:?}").contains("hunter2"));
    let entry = start(builder).await.1.setting(BROKER, "1", name).await;
    assert!(entry.is_sensitive && !format!("{entry:?}").contains("hunter2"), "{entry:?}");
}

#[tokio::test(start_paused = true)]
async fn a_file_wins_over_a_default_and_loses_to_a_setting() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "\u{feff}# saved on Windows\r\nnode.id : 7 \r\nbroker.rack=file\r\nnum.partitions=2")
        .unwrap();
    let builder = Broker::builder().set("broker.rack", "set").properties_file(file.path()).set_default("node.id", 3);
    let metadata = start(builder).await.1.call(&metadata_request("new", true)).await;
    assert_eq!((metadata.brokers[0].node_id, metadata.brokers[0].rack.as_deref()), (7, Some("set")));
    assert_eq!(metadata.topics[0].partitions.len(), 2);
    assert!(problems_of(Broker::builder().properties_file("no-such.properties")).await.contains("no-such.properties"));
}

#[tokio::test(start_paused = true)]
async fn what_kafka_lets_one_alter_is_stored_and_shown_unless_it_is_about_security() {
    let (broker, mut raw) = start_plain().await;
    let changes = [
        (BROKER, "1", "leader.replication.throttled.rate", "1000"),
        (BROKER, "", "num.io.threads", "12"),
        (BROKER, "1", "listener.name.plaintext.max.connections", "99"),
        (GROUP, "g", "share.auto.offset.reset", "earliest"),
        (16, "subscription", "interval.ms", "1000"),
    ];
    for (kind, name, setting, value) in changes {
        assert_eq!(
            raw.alter(kind, name, &[&format!("{setting}={value}")]).await.error_code,
            ErrorCode::NONE,
            "{setting}"
        );
    }
    let mut raw = restart(&broker).await;
    for (kind, name, setting, value) in changes {
        assert_eq!(raw.setting(kind, name, setting).await.value.as_deref(), Some(value), "{setting}");
        assert_eq!(raw.alter(kind, name, &[setting]).await.error_code, ErrorCode::NONE);
    }
    for change in
        ["listener.name.plaintext.ssl.client.auth=required", "listener.name.plaintext.ssl.keystore.password=x"]
    {
        assert_eq!(raw.alter(BROKER, "1", &[change]).await.error_code, ErrorCode::INVALID_REQUEST);
    }
}

#[tokio::test]
async fn a_node_describes_its_id_and_the_port_that_it_got() {
    let (broker, mut raw) = start(Broker::builder().listen("127.0.0.1:0")).await;
    assert_eq!(raw.setting(BROKER, "1", "node.id").await.value.unwrap(), "1");
    for name in ["listeners", "advertised.listeners"] {
        assert_eq!(
            raw.setting(BROKER, "1", name).await.value.unwrap(),
            format!("PLAINTEXT://{}", broker.bootstrap_servers())
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_loggers_level_is_inherited_and_kept_until_the_node_stops() {
    const NAMES: [&str; 3] = ["root", "kafka", "kafka.server.KafkaApis"];
    async fn levels(raw: &mut Raw) -> Vec<String> {
        let configs = raw.call(&describe_request(LOGGERS, "1")).await.results.remove(0).configs;
        NAMES.iter().map(|name| configs.iter().find(|it| it.name == *name).unwrap().value.clone().unwrap()).collect()
    }
    let (broker, mut raw) = start_plain().await;
    for (changes, code, expected) in [
        (&["kafka=DEBUG"][..], ErrorCode::NONE, ["INFO", "DEBUG", "DEBUG"]),
        (&["root=WARN", "kafka.server=TRACE"], ErrorCode::NONE, ["WARN", "DEBUG", "TRACE"]),
        (&["kafka", "root=LOUD"], ErrorCode::INVALID_CONFIG, ["WARN", "DEBUG", "TRACE"]),
        (&["kafka"], ErrorCode::NONE, ["WARN", "WARN", "TRACE"]),
    ] {
        assert_eq!(raw.alter(LOGGERS, "1", changes).await.error_code, code, "{changes:?}");
        assert_eq!(levels(&mut raw).await, expected, "{changes:?}");
    }
    assert_eq!(levels(&mut restart(&broker).await).await, ["INFO"; 3]);
}
