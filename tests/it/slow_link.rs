//! A link of 100 KB/s, on which requests take longer than `request.timeout.ms` and still make progress.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use ottla::{ByteStream, Client, Connector, ErrorKind, Event, Producer};
use ottla_broker::{ApiKey, Broker, Fault};
use ottla_protocol::ErrorCode;
use ottla_tests::{Log, Target};
use ottla_transport::EndpointParts;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    sync::Mutex,
    time::{Instant, sleep},
};

const BYTES_PER_MS: usize = 100;
const PACKET_BYTES: usize = 4000;
/// A socket buffer that takes a whole request at once, so that writing shows nothing of its progress.
const LARGE_BUFFER_BYTES: usize = 8 << 20;
const SMALL_BUFFER_BYTES: usize = 256 << 10;

/// One direction of the link, which all connections share.
#[derive(Debug, Default)]
struct Wire {
    turn: Mutex<()>,
    carried_bytes: AtomicUsize,
}

impl Wire {
    async fn carry(&self, mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
        let mut packet = vec![0; PACKET_BYTES];
        while let count @ 1.. = from.read(&mut packet).await? {
            let turn = self.turn.lock().await;
            sleep(Duration::from_millis(count.div_ceil(BYTES_PER_MS) as u64)).await;
            drop(turn);
            self.carried_bytes.fetch_add(count, Relaxed);
            to.write_all(&packet[..count]).await?;
        }
        Ok(())
    }
}

#[derive(Debug, Clone)]
struct SlowLink {
    network: Arc<dyn Connector>,
    buffer_bytes: usize,
    up: Arc<Wire>,
    down: Arc<Wire>,
}

#[async_trait::async_trait]
impl Connector for SlowLink {
    async fn connect(&self, host: &str, port: u16) -> io::Result<Box<dyn ByteStream>> {
        let (from_broker, to_broker) = tokio::io::split(self.network.connect(host, port).await?);
        let (ours, theirs) = tokio::io::duplex(self.buffer_bytes);
        let (from_client, to_client) = tokio::io::split(ours);
        let link = self.clone();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = link.up.carry(from_client, to_broker) => {}
                _ = link.down.carry(from_broker, to_client) => {}
            }
        });
        Ok(Box::new(theirs))
    }
}

async fn behind_slow_link(target: &Target, buffer_bytes: usize) -> (Client, SlowLink) {
    let network = EndpointParts::of(target.endpoint.clone()).connector.unwrap();
    let link = SlowLink { network, buffer_bytes, up: Arc::default(), down: Arc::default() };
    let client = Client::connect(target.endpoint.clone().with_connector(link.clone())).await.unwrap();
    (client, link)
}

async fn enqueue_megabytes(target: &Target, producer: &Producer, partitions: i32, megabytes: i32) {
    for number in 0..megabytes * 1000 {
        producer.enqueue(target.record().partition(number % partitions).value([0; 1000])).await.unwrap();
    }
}

/// Sends through a slow link, and checks that every record is stored and that none went twice.
async fn send_megabytes(nodes: usize, partitions: i32, buffer_bytes: usize, megabytes: i32) {
    let target = Target::on(Broker::builder().nodes(nodes).start().await.unwrap()).await;
    target.create(partitions, &[]).await;
    let (client, link) = behind_slow_link(&target, buffer_bytes).await;
    let producer = client.producer().build().await.unwrap();
    enqueue_megabytes(&target, &producer, partitions, megabytes).await;
    producer.close().await.unwrap();
    assert_eq!(target.broker().records(&target.topic).await.unwrap().len(), megabytes as usize * 1000);
    let carried_bytes = link.up.carried_bytes.load(Relaxed);
    assert!(carried_bytes < megabytes as usize * 1_030_000, "{carried_bytes}");
}

#[tokio::test(start_paused = true)]
async fn requests_that_wait_behind_others_in_the_sockets_buffer_do_not_time_out() {
    send_megabytes(1, 1, LARGE_BUFFER_BYTES, 8).await;
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_still_being_written_does_not_time_out() {
    // Four brokers share the link, so each request takes 40 s.
    send_megabytes(4, 4, SMALL_BUFFER_BYTES, 8).await;
}

#[tokio::test(start_paused = true)]
async fn a_backlog_that_outlasts_the_default_delivery_timeout_is_delivered_without_a_warning() {
    let log = Log::start();
    // Each partition has one batch, so the last ones see only other partitions' progress for three minutes.
    send_megabytes(1, 50, SMALL_BUFFER_BYTES, 20).await;
    assert_eq!(log.lines_with(&["makes no progress"]), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_delivery_timeout_that_is_set_is_kept_whatever_the_progress() {
    let target = Target::in_memory().await;
    let (client, _link) = behind_slow_link(&target, SMALL_BUFFER_BYTES).await;
    let producer = client.producer().delivery_timeout(Duration::from_secs(25)).build().await.unwrap();
    enqueue_megabytes(&target, &producer, 1, 4).await;
    let start = Instant::now();
    assert_eq!(producer.flush().await.unwrap_err().kind(), ErrorKind::Timeout);
    assert_eq!(start.elapsed().as_secs_f64().round(), 25.0);
}

#[tokio::test(start_paused = true)]
async fn a_partition_that_keeps_failing_times_out_while_its_broker_stores_others() {
    let target = Target::in_memory().await;
    let healthy = target.create_other(1).await;
    let refusal = Fault::on(ApiKey::PRODUCE).topic(&target.topic).error(ErrorCode::NOT_ENOUGH_REPLICAS);
    target.broker().inject(refusal.until_released());
    let producer = target.producer(&[]).await;
    let start = Instant::now();
    let failing = async { (producer.send(target.record()).await.unwrap_err().kind(), start.elapsed().as_secs()) };
    let others = async {
        for _ in 0..15 {
            sleep(Duration::from_secs(10)).await;
            producer.send(ottla::Record::to(&healthy)).await.unwrap();
        }
    };
    assert_eq!(tokio::join!(failing, others).0, (ErrorKind::Timeout, 120));
}

#[tokio::test(start_paused = true)]
async fn a_member_downloads_a_slow_response_once_and_keeps_its_partitions() {
    let target = Target::in_memory().await;
    target.create(8, &[]).await;
    let producer = target.producer(&[]).await;
    enqueue_megabytes(&target, &producer, 8, 8).await;
    producer.close().await.unwrap();

    let (client, link) = behind_slow_link(&target, SMALL_BUFFER_BYTES).await;
    let builder = client.consumer().group(&target.group).subscribe([&target.topic]);
    let mut consumer = builder.set("auto.offset.reset", "earliest").build().await.unwrap();
    let reading = async {
        let mut count = 0;
        while count < 8000 {
            match consumer.next_event().await.unwrap() {
                Event::Records(records) => count += records.len(),
                Event::Assigned(_) => {}
                other => panic!("{other:?}"),
            }
        }
    };
    Target::run(reading).await;
    let carried_bytes = link.down.carried_bytes.load(Relaxed);
    assert!(carried_bytes < 8_300_000, "{carried_bytes}");
}
