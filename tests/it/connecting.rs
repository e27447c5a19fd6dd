//! Finding brokers, and saying why when that fails.

use std::{
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use ottla::{ByteStream, Client, Connector, Endpoint, ErrorKind, OffsetReset, Record};
use ottla_broker::{ApiKey, Broker, Fault};
use ottla_protocol::messages::{
    api_versions::ApiVersionsRequest, fetch::FetchRequest, metadata::MetadataRequest, produce::ProduceRequest,
};
use ottla_tests::{Tap, Target, read};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpSocket},
    time::Instant,
};

/// A port that is ours and refuses connections, for as long as the socket is kept.
fn closed_port() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    (socket, address)
}

/// A server that answers its first client with `reply`, and then hangs up or stays silent.
async fn impostor(reply: &'static [u8], hangs_up: bool) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(async move {
        let (mut stream, _) = listener.accept().await?;
        stream.read_buf(&mut Vec::with_capacity(1000)).await?;
        stream.write_all(reply).await?;
        if hangs_up { Ok(0) } else { stream.read_to_end(&mut Vec::new()).await }
    });
    address
}

#[tokio::test]
async fn unreachable_addresses_are_each_named_with_their_cause() {
    let ((_a, first), (_b, second)) = (closed_port(), closed_port());
    let error = Client::connect(format!("{first},{second}")).await.unwrap_err();
    assert_eq!((error.kind(), error.is_retriable()), (ErrorKind::Connection, true));
    assert!([&*first, &second, "refused"].iter().all(|part| error.to_string().contains(part)), "{error}");
    assert!(error.get_ref().is_some());
}

#[tokio::test]
async fn a_server_that_is_not_kafka_is_called_that() {
    for (reply, hangs_up, cause) in [
        (&b"HTTP/1.1 400 Bad Request\r\n\r\n"[..], false, "HTTP"),
        (&[0x15, 3, 3, 0, 2, 2, 50], true, "TLS"),
        (&[0, 0, 0, 9, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 0x7f], false, "does not answer as a Kafka broker"),
        (b"", true, "is not a Kafka broker"),
    ] {
        let address = impostor(reply, hangs_up).await;
        let error = Client::connect(&address).await.unwrap_err().to_string();
        assert!(error.contains(&address) && error.contains(cause), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_server_fails_at_the_connect_timeout() {
    let broker = Broker::start().await.unwrap();
    broker.inject(Fault::on_any().delay(Duration::from_secs(1000)));
    let start = Instant::now();
    let error = Client::connect(broker.endpoint()).await.unwrap_err().to_string();
    assert_eq!(start.elapsed(), Duration::from_secs(10));
    assert!(error.contains("did not answer as Kafka"), "{error}");
}

#[tokio::test]
async fn one_good_address_among_dead_and_silent_ones_is_enough() {
    let broker = Broker::builder().listen("127.0.0.1:0").start().await.unwrap();
    let ((_socket, closed), silent) = (closed_port(), impostor(b"", false).await);
    let builder = Client::builder().endpoint(format!("{closed},{silent},{}", broker.bootstrap_servers()));
    builder.connect_timeout(Duration::from_secs(3600)).connect().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_client_built_while_kafka_is_down_works_once_it_is_up_and_redials_with_a_backoff() {
    let broker = Broker::start().await.unwrap();
    let outage = broker.inject(Fault::on_any().disconnect().until_released());
    let client = Client::builder()
        .endpoint(broker.endpoint())
        .reconnect_backoff_max(Duration::from_secs(8))
        .build()
        .await
        .unwrap();
    let producer = client.producer().build().await.unwrap();
    let builder = client.consumer().group("g").subscribe(["t"]).auto_offset_reset(OffsetReset::Earliest);
    let mut consumer = builder.build().await.unwrap();
    producer.try_enqueue(Record::to("t").value("1")).unwrap();
    assert_eq!(client.ping().await.unwrap_err().kind(), ErrorKind::Connection);
    assert!(consumer.poll_timeout(Duration::from_secs(30)).await.unwrap().is_empty());
    assert!((8..=14).contains(&outage.hits()), "{} attempts in 30 s", outage.hits());

    outage.release();
    client.ping().await.unwrap();
    assert_eq!(read(&mut consumer, 1).await, [1]);
}

#[tokio::test(start_paused = true)]
async fn an_advertised_address_that_is_wrong_is_named_in_the_timeout() {
    let target = Target::in_memory().await;
    let tap = Tap::new(&target.endpoint);
    tap.rewrite::<MetadataRequest>(|response| {
        (response.brokers[0].host, response.brokers[0].port) = ("kafka-in-docker".into(), 29092)
    });
    let producer = tap.client().connect().await.unwrap().producer().build().await.unwrap();
    let error = producer.send(target.record()).await.unwrap_err().to_string();
    assert!(error.contains("kafka-in-docker:29092") && error.contains("advertised.listeners"), "{error}");

    tap.rewrite::<MetadataRequest>(|_| {});
    producer.send(target.record()).await.unwrap();
}

/// Gives the name `kafka` whatever address it was last told.
#[derive(Debug, Clone, Default)]
struct Resolver(Arc<Mutex<String>>);

#[async_trait::async_trait]
impl Connector for Resolver {
    async fn connect(&self, host: &str, port: u16) -> io::Result<Box<dyn ByteStream>> {
        let current = self.0.lock().unwrap().clone();
        if host != "kafka" && format!("{host}:{port}") != current {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        Ok(Box::new(tokio::net::TcpStream::connect(current).await?))
    }
}

#[tokio::test]
async fn when_every_broker_moves_the_bootstrap_name_is_resolved_again() {
    let (directory, resolver) = (tempfile::tempdir().unwrap(), Resolver::default());
    let start = || Broker::builder().listen("127.0.0.1:0").data_dir(directory.path()).start();
    let broker = start().await.unwrap();
    *resolver.0.lock().unwrap() = broker.bootstrap_servers();
    let target = Target::at(Endpoint::from("kafka:1").with_connector(resolver.clone())).await;
    let (producer, mut consumer) = (target.producer(&[]).await, target.member().build().await.unwrap());
    producer.send(target.record().value("0")).await.unwrap();
    let records = consumer.poll().await.unwrap();

    broker.shutdown().await.unwrap();
    let moved = start().await.unwrap();
    *resolver.0.lock().unwrap() = moved.bootstrap_servers();
    assert_eq!(producer.send(target.record().value("1")).await.unwrap().offset(), 1);
    consumer.commit(&records).await.unwrap();
    assert_eq!(read(&mut consumer, 1).await, [1]);
}

#[tokio::test(start_paused = true)]
async fn idle_connections_close_on_time_and_open_again_when_needed() {
    let target = Target::in_memory().await;
    let tap = Tap::new(&target.endpoint);
    let client =
        tap.client().connections_max_idle(Duration::from_secs(20)).client_id("billing").connect().await.unwrap();
    let start = Instant::now();
    tap.all_closed().await;
    assert_eq!(start.elapsed(), Duration::from_secs(20));
    client.ping().await.unwrap();
    assert_eq!(tap.requests::<MetadataRequest>()[1].0.client_id.as_deref(), Some("billing"));
}

#[tokio::test(start_paused = true)]
async fn new_partitions_are_found_after_metadata_max_age() {
    let target = Target::in_memory().await;
    let client =
        Client::builder().endpoint(&target.endpoint).metadata_max_age(Duration::from_secs(40)).build().await.unwrap();
    let producer = client.producer().build().await.unwrap();
    assert_eq!(producer.partition_count(&target.topic).await.unwrap(), 1);
    target.client.admin().create_partitions(&target.topic, 2).await.unwrap();
    for (seconds, count) in [(39, 1), (2, 2)] {
        tokio::time::sleep(Duration::from_secs(seconds)).await;
        assert_eq!(producer.partition_count(&target.topic).await.unwrap(), count);
    }
}

#[tokio::test(start_paused = true)]
async fn the_main_job_works_with_every_api_capped_at_each_version() {
    for cap in 0..=18 {
        let target = Target::in_memory().await;
        let tap = Tap::new(&target.endpoint);
        tap.rewrite::<ApiVersionsRequest>(move |response| {
            for api in &mut response.api_keys {
                let oldest = if let ApiKey::PRODUCE
                | ApiKey::FETCH
                | ApiKey::METADATA
                | ApiKey::OFFSET_COMMIT
                | ApiKey::OFFSET_FETCH = api.api_key
                {
                    4
                } else {
                    2
                };
                api.max_version = api.max_version.min(cap.max(oldest));
            }
        });
        let client = tap.client().connect().await.unwrap();
        client.producer().build().await.unwrap().send(target.record()).await.unwrap();
        let builder =
            client.consumer().group(&target.group).subscribe([&target.topic]).auto_offset_reset(OffsetReset::Earliest);
        let mut consumer = builder.build().await.unwrap();
        let records = consumer.poll().await.unwrap();
        consumer.commit(&records).await.unwrap();
        consumer.close().await.unwrap();
        let versions =
            (tap.requests::<ProduceRequest>()[0].0.api_version, tap.requests::<FetchRequest>()[0].0.api_version);
        assert_eq!((versions, target.committed(0).await), ((cap.clamp(4, 13), cap.max(4)), Some(1)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_is_too_old_is_called_that() {
    let target = Target::in_memory().await;
    let tap = Tap::new(&target.endpoint);
    tap.rewrite::<ApiVersionsRequest>(|response| {
        response.api_keys.iter_mut().for_each(|api| api.max_version = api.max_version.min(2))
    });
    let error = tap
        .client()
        .connect()
        .await
        .unwrap()
        .producer()
        .build()
        .await
        .unwrap()
        .send(target.record())
        .await
        .unwrap_err();
    assert!(error.kind() == ErrorKind::Protocol && error.to_string().contains("no version of Produce"), "{error}");
}
