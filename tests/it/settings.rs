use ottla::{Acks, Client, ErrorKind};
use ottla_broker::{ApiKey, Fault};
use ottla_tests::{Inspector, Target, read};

fn assert_names(error: ottla::Error, parts: &[&str]) {
    assert_eq!(error.kind(), ErrorKind::Settings);
    parts.iter().for_each(|part| assert!(error.to_string().contains(part), "{part:?} is not in: {error}"));
}

#[tokio::test(start_paused = true)]
async fn every_problem_is_reported_at_once_and_before_any_io() {
    let target = Target::in_memory().await;
    let requests = target.broker().inject(Fault::on_any().until_released());
    let builder =
        target.client.producer().set("lingre.ms", 5).set("batch.size", "big").set("compression.gzip.level", 12);
    let error = builder.set("transactional.id", "t").acks(Acks::Leader).idempotence(true).build().await.unwrap_err();
    let expected = [
        "5 problems",
        "did you mean \"linger.ms\"",
        "batch.size=big",
        "from 1 to 9",
        "call build_transactional()",
        "needs acks=all",
    ];
    assert_names(error, &expected);

    let builder = target.client.consumer().subscribe(["a b"]).auto_commit(true).set("heartbeat.interval.ms", 45_000);
    assert_names(builder.build().await.unwrap_err(), &["\"a b\"", "needs a group.id", "session.timeout.ms=45000"]);
    assert_eq!(requests.hits(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_client_needs_an_address_and_never_drops_security_silently() {
    assert_names(Client::builder().build().await.unwrap_err(), &["bootstrap.servers"]);
    assert_names(Client::connect("localhost:port").await.unwrap_err(), &["localhost:port", "not a number"]);
    let builder = Client::builder()
        .set("bootstrap.servers", "localhost")
        .set("security.protocol", "SASL_SSL")
        .set("sasl.password", "hunter2");
    assert!(!format!("{builder:?}").contains("hunter2"));
    assert_names(
        builder.properties_file("missing.properties").build().await.unwrap_err(),
        &["SASL needs sasl.mechanism", "missing.properties"],
    );
}

#[tokio::test(start_paused = true)]
async fn producers_and_consumers_inherit_their_part_of_a_file_and_may_override_it() {
    let target = Target::in_memory().await;
    let file = tempfile::NamedTempFile::new().unwrap();
    let content = "\u{feff}# shared\r\nbootstrap.servers=localhost:9092\r\nclient.id: billing \r\ncompression.codec=gzip\r\n\
                   key.serializer=x.Y\r\nsecurity.protocol=plaintext\r\ngroup.id=g\r\nauto.offset.reset=smallest";
    std::fs::write(&file, content).unwrap();
    let client = Client::builder().properties_file(&file).endpoint(&target.endpoint).connect().await.unwrap();
    let named = target.broker().inject(Fault::on(ApiKey::PRODUCE).client_id("billing").until_released());
    for builder in [client.producer(), client.producer().set("compression.type", "lz4").set("client.id", "other")] {
        builder.build().await.unwrap().send(target.record().value("1")).await.unwrap();
    }
    let batches = Inspector::connect(&target.endpoint).await.batches(&target.topic, 0).await;
    assert_eq!(
        batches.iter().map(|batch| batch.attributes.compression().unwrap().name()).collect::<Vec<_>>(),
        ["gzip", "lz4"]
    );
    assert_eq!(named.hits(), 1);
    assert_eq!(read(&mut client.consumer().subscribe([&target.topic]).build().await.unwrap(), 2).await, [1, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_setting_that_has_no_effect_is_warned_of_once_without_its_value() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let _guard =
        tracing::subscriber::set_default(tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).finish());
    let client = Client::builder().endpoint("localhost").set("ssl.key.password", "hunter2").build().await.unwrap();
    client.producer().build().await.unwrap();
    let logged = std::fs::read_to_string(&log).unwrap();
    assert!(logged.matches("ssl.key.password has no effect").count() == 1 && !logged.contains("hunter2"), "{logged}");
}
