//! Counters, spans, trace context, and the warnings of a client that is stuck.

use std::{collections::BTreeMap, time::Duration};

use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use ottla::{ApiKey, ErrorCode, telemetry::TraceContext};
use ottla_broker::{Broker, Fault};
use ottla_tests::{Inspector, Log, Target, read, take};
use tokio::time::sleep;

const SECOND: Duration = Duration::from_secs(1);
const PARENT: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";

#[tokio::test(start_paused = true)]
async fn a_producers_counters_agree_with_the_log() {
    let target = Target::in_memory().await;
    target.create(1, &[]).await;
    let producer = target.producer(&[("compression.type", "lz4"), ("buffer.memory", "1000000")]).await;
    let _slow = target.broker().inject(Fault::on(ApiKey::PRODUCE).after(1).delay(SECOND));
    target.broker().inject(Fault::on(ApiKey::PRODUCE).error(ErrorCode::NOT_ENOUGH_REPLICAS));
    for _ in 0..3 {
        for _ in 0..10 {
            producer.enqueue(target.record().value([7; 1000])).await.unwrap();
        }
        assert!((10_000..100_000).contains(&producer.stats().buffered_bytes()));
        producer.flush().await.unwrap();
    }
    target.broker().inject(Fault::on(ApiKey::PRODUCE).error(ErrorCode::TOPIC_AUTHORIZATION_FAILED));
    producer.send(target.record()).await.unwrap_err();

    let (stats, stored) =
        (producer.stats(), Inspector::connect(&target.endpoint).await.batches(&target.topic, 0).await);
    assert_eq!(
        (stats.records(), stats.batches(), stats.retries(), stats.failed_records()),
        (30, stored.len() as u64, 1, 1)
    );
    assert_eq!((stats.buffered_bytes(), stats.buffer_capacity(), stats.mean_batch_bytes() / 1000), (0, 1_000_000, 10));
    let mut consumer = target.reader([0]).build().await.unwrap();
    take(&mut consumer, 30).await;
    assert!(
        consumer.stats().fetched_bytes() == stats.compressed_bytes() && stats.compressed_bytes() < stats.bytes() / 10
    );
    let latency = stats.requests().latency(ApiKey::PRODUCE).unwrap();
    assert_eq!((latency.count(), latency.max().as_secs(), latency.quantile(0.5).as_millis()), (5, 1, 0));
    assert!(
        target.client.stats().latency(ApiKey::METADATA).is_some()
            && target.client.stats().latency(ApiKey::PRODUCE).is_none()
    );

    target.broker().inject(Fault::on(ApiKey::PRODUCE).lose_reply());
    producer.send(target.record()).await.unwrap();
    assert_eq!((producer.stats().requests().failed_requests(), producer.stats().requests().connections()), (1, 2));
}

#[tokio::test(start_paused = true)]
async fn a_consumers_lag_falls_as_it_reads_and_rises_as_others_write() {
    let target = Target::in_memory().await;
    target.create(2, &[]).await;
    target.fill(0, 0..30).await;
    target.broker().inject(Fault::on(ApiKey::FETCH).lose_reply());
    let mut consumer =
        target.member().set("max.poll.records", 10).set("enable.auto.commit", false).build().await.unwrap();
    let records = consumer.poll().await.unwrap();
    let commits_before = consumer.stats().commits();
    consumer.commit(&records).await.unwrap();
    target.fill(1, 0..5).await;
    sleep(SECOND).await;
    let stats = consumer.stats();
    assert_eq!(Vec::from_iter(stats.lags().map(|(partition, lag)| (partition.partition(), lag))), [(0, 20), (1, 5)]);
    assert_eq!(
        (stats.records(), stats.rebalances(), stats.commits() - commits_before, stats.fetch_errors()),
        (10, 1, 1, 1)
    );
    assert!(stats.buffered_bytes() > 0);

    read(&mut consumer, 25).await;
    let stats = consumer.handle().stats();
    assert_eq!((stats.records(), stats.total_lag(), stats.buffered_bytes()), (35, 0, 0));
}

#[tokio::test(start_paused = true)]
async fn queues_bytes_brokers_and_the_members_id_are_in_the_snapshot() {
    let target = Target::in_memory().await;
    target.create(2, &[]).await;
    let producer = target.producer(&[]).await;
    let slow = target.broker().inject(Fault::on(ApiKey::PRODUCE).delay(10 * SECOND));
    for _ in 0..4 {
        producer.enqueue(target.record().partition(0).value([7; 1000])).await.unwrap();
    }
    sleep(SECOND).await;
    let waiting = producer.stats();
    assert_eq!((slow.hits(), waiting.queued_records(), waiting.queued_batches()), (1, 4, 1));
    assert_eq!(waiting.requests().requests_in_flight(), 1);
    producer.flush().await.unwrap();
    let done = producer.stats();
    assert_eq!((done.queued_records(), done.requests().requests_in_flight()), (0, 0));
    let [broker] = done.requests().brokers().collect::<Vec<_>>()[..] else { panic!("{done:?}") };
    assert_eq!((broker.node_id(), broker.latency().max().as_secs()), (Some(1), 10));
    assert_eq!(broker.sent_bytes(), done.requests().sent_bytes());
    assert!((4000..4300).contains(&broker.sent_bytes()) && (1..200).contains(&broker.received_bytes()));
    assert_eq!((broker.connections(), broker.open_connections(), broker.timed_out_requests()), (1, 1, 0));
    assert!(broker.answers().any(|answers| answers == (ApiKey::PRODUCE, 1)));
    assert_eq!((broker.last_received_at().unwrap() - broker.last_sent_at().unwrap()).as_secs(), 10);

    let mut stream = target.member().set("max.poll.records", 1).build().await.unwrap().into_stream();
    let _unacknowledged = stream.recv().await.unwrap();
    let stats = stream.handle().stats();
    assert_eq!((stats.assigned_partitions(), stats.unacknowledged_messages(), stats.buffered_records()), (2, 1, 3));
    assert!(stats.requests().received_bytes() > 4000);
    let (_, first) = stats.partitions().next().unwrap();
    assert_eq!([first.log_start_offset(), first.fetch_offset(), first.high_watermark()], [0, 4, 4].map(Some));
    assert_eq!((first.buffered_records(), first.leader_id()), (3, Some(1)));
    let group = target.client.admin().describe_group(&target.group).await.unwrap();
    assert_eq!(stats.member_id(), Some(group.members()[0].id()));
}

#[tokio::test(start_paused = true)]
async fn the_counters_reach_a_metrics_recorder() {
    let recorder = DebuggingRecorder::new();
    let (_guard, target) = (metrics::set_default_local_recorder(&recorder), Target::in_memory().await);
    target.create(1, &[]).await;
    target.fill(0, 0..30).await;
    let mut consumer = target.member().set("max.poll.records", 10).build().await.unwrap();
    read(&mut consumer, 10).await;
    sleep(2 * SECOND).await;

    let series = recorder.snapshotter().snapshot().into_vec().into_iter().map(|(key, _, _, value)| {
        let labels = key.key().labels().map(|label| label.value());
        let value = match value {
            DebugValue::Counter(count) => count as f64,
            DebugValue::Gauge(level) => level.0,
            DebugValue::Histogram(samples) => samples.len() as f64,
        };
        (format!("{} {}", key.key().name(), Vec::from_iter(labels).join(" ")), value)
    });
    let (series, Target { topic, group, .. }) = (BTreeMap::from_iter(series), &target);
    for (name, expected) in [
        ("messaging.client.sent.messages kafka ottla producer".to_owned(), 30.0),
        ("ottla.request.duration kafka ottla producer Produce".to_owned(), 1.0),
        ("ottla.buffer.bytes kafka ottla producer".to_owned(), 0.0),
        (format!("messaging.client.consumed.messages kafka ottla consumer {group}"), 10.0),
        (format!("ottla.consumer.lag kafka ottla consumer {group} {topic} 0"), 20.0),
        (format!("ottla.consumer.rebalances kafka ottla consumer {group}"), 1.0),
    ] {
        assert_eq!(series.get(&name), Some(&expected), "{name} in {series:#?}");
    }
    let manual = include_str!("../../docs/observability.md");
    assert_eq!(
        series.keys().find(|series| !manual.contains(&format!("`{}`", series.split(' ').next().unwrap()))),
        None
    );
}

#[tokio::test(start_paused = true)]
async fn spans_have_the_fields_of_the_messaging_conventions() {
    let (log, target) = (Log::start(), Target::in_memory().await);
    target.create(1, &[]).await;
    target.broker().inject(Fault::on(ApiKey::PRODUCE).error(ErrorCode::NOT_ENOUGH_REPLICAS));
    target.fill(0, 0..3).await;
    let mut consumer = target.member().set("enable.auto.commit", false).build().await.unwrap();
    let records = consumer.poll().await.unwrap();
    consumer.commit(&records).await.unwrap();
    consumer.close().await.unwrap();

    let (name, group) = (format!("otel.name=send {}", target.topic), format!("consumer.group.name={:?}", target.group));
    let sent = ["send{", "messaging.system=\"kafka\"", &name, "partition.id=0", "message_count=3", "server.port=9092"];
    for words in [
        &[&sent[..], &["error.type=\"NOT_ENOUGH_REPLICAS\""]].concat()[..],
        &[&sent[..], &["messaging.kafka.offset=0"]].concat(),
        &["poll{", "messaging.operation.type=\"receive\"", &group, "message_count=3"],
    ] {
        assert_eq!(log.lines_with(words).len(), 1, "{words:?} in {:#?}", log.lines_with(&["ottla::messaging"]));
    }
    assert!(!log.lines_with(&["commit{", "messaging.operation.type=\"settle\"", &group]).is_empty());
}

#[tokio::test(start_paused = true)]
async fn trace_context_travels_with_a_record_and_reaches_a_runners_span() {
    let (log, target) = (Log::start(), Target::in_memory().await);
    let (first, second) = (TraceContext::new(1, 2, false).unwrap().with_state("a=1"), PARENT.parse().unwrap());
    let producer = target.producer(&[]).await;
    producer.send(target.record().trace_context(&first)).await.unwrap();
    producer.send(target.record().trace_context(&first).trace_context(&second)).await.unwrap();
    producer.send(target.record().header("traceparent", [0xff])).await.unwrap();
    let contexts = Vec::from_iter(target.contents(0).await.iter().map(TraceContext::of));
    assert_eq!(contexts, [Some(first), Some(second), None]);

    let runner = target.member().build().await.unwrap().into_runner().shutdown_on(sleep(5 * SECOND));
    let handler = |_| async {
        tracing::info!("handling");
        Ok::<_, ottla::Error>(())
    };
    runner.run(handler).await.unwrap();
    assert_eq!(
        log.lines_with(&["process{", "messaging.kafka.offset=1", &format!("traceparent={PARENT}"), "handling"]).len(),
        1
    );
}

/// Over ten minutes: after 10, 30, 70, 150 and 310 seconds.
const WARNINGS: usize = 5;

#[tokio::test(start_paused = true)]
async fn a_stuck_producer_and_consumer_each_say_why_ever_more_rarely_however_many_partitions_there_are() {
    let (log, target) = (Log::start(), Target::in_memory().await);
    target.create(4, &[]).await;
    let (producer, mut consumer) =
        (target.producer(&[("delivery.timeout.ms", "900000")]).await, target.reader(0..4).build().await.unwrap());
    sleep(60 * SECOND).await;
    let faults = [(ApiKey::PRODUCE, ErrorCode::NOT_ENOUGH_REPLICAS), (ApiKey::FETCH, ErrorCode::KAFKA_STORAGE_ERROR)];
    let faults = faults.map(|(api, error)| target.broker().inject(Fault::on(api).error(error).until_released()));
    for partition in 0..4 {
        producer.enqueue(target.record().partition(partition).value("1")).await.unwrap();
    }
    sleep(9 * SECOND).await;
    assert_eq!(log.lines_with(&["WARN"]), [""; 0]);
    sleep(591 * SECOND).await;
    faults.iter().for_each(|fault| fault.release());
    read(&mut consumer, 4).await;
    sleep(600 * SECOND).await;
    assert_eq!(log.lines_with(&["WARN", "the producer makes no progress", "min.insync.replicas"]).len(), WARNINGS);
    assert_eq!(
        log.lines_with(&["WARN", "the consumer makes no progress", "KAFKA_STORAGE_ERROR", "partitions=4"]).len(),
        WARNINGS
    );
    assert_eq!(log.lines_with(&["WARN"]).len(), 2 * WARNINGS);
}

#[tokio::test(start_paused = true)]
async fn waiting_for_a_topic_or_for_any_broker_is_warned_of_too() {
    let log = Log::start();
    let target = Target::on(Broker::builder().set("auto.create.topics.enable", false).start().await.unwrap()).await;
    let producer = target.producer(&[]).await;
    futures::future::join_all((0..50).map(|_| producer.send(target.record()))).await;
    assert_eq!(log.lines_with(&["WARN", "the producer makes no progress", "UNKNOWN_TOPIC_OR_PARTITION"]).len(), 2);

    let reader = target.reader([0]);
    drop((producer, target));
    let _consumer = reader.build().await.unwrap();
    sleep(20 * SECOND).await;
    assert_eq!(log.lines_with(&["WARN", "the consumer makes no progress", "is not running"]).len(), 1);
}
