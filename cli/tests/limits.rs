//! Each of the broker's limits, passed while its process may not have much memory. It must refuse, and serve on.
#![cfg(target_os = "linux")]

use std::process::Stdio;

use ottla::{Client, Compression, ErrorCode, NewTopic, Record};
use ottla_protocol::{
    compression,
    frame::encode_request,
    messages::{
        fetch::FetchRequest,
        produce::{PartitionProduceData, ProduceRequest},
    },
};
use ottla_raw_requests::*;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Lines},
    net::TcpStream,
    process::{Child, ChildStderr, Command},
    task::JoinSet,
};

/// Of the heap and every other private mapping that can be written.
const CAP_KIB: usize = 1 << 20;

struct Capped {
    process: Child,
    warnings: Lines<BufReader<ChildStderr>>,
    address: String,
}

impl Capped {
    async fn start(settings: &[&str]) -> Self {
        Self::start_with(&format!("-d {CAP_KIB}"), &[], settings).await
    }

    async fn start_with(limit: &str, options: &[&str], settings: &[&str]) -> Self {
        let mut command = Command::new("sh");
        command.args(["-c", &format!(r#"ulimit {limit} && exec "$@""#), "sh", env!("CARGO_BIN_EXE_ottla")]);
        command.args(["broker", "--listen", "127.0.0.1:0", "--topic", "t"]).env("TOKIO_WORKER_THREADS", "2");
        command.args(options).args(settings.iter().flat_map(|setting| ["--override", setting]));
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let line = BufReader::new(process.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
        let warnings = BufReader::new(process.stderr.take().unwrap()).lines();
        Self { process, warnings, address: line.strip_prefix("listening on ").unwrap().to_owned() }
    }

    async fn assert_warns_of(&mut self, text: &str) {
        let warning = self.warnings.next_line().await.unwrap().unwrap();
        assert!(warning.contains(text), "{warning}");
    }

    fn assert_stayed_small(&self) {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id().unwrap())).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        let peak_mib = peak.trim_end_matches("kB").trim().parse::<usize>().unwrap() >> 10;
        println!("at most {peak_mib} MiB resident");
        assert!(peak_mib < 600, "{peak_mib} MiB");
    }

    /// Sends one request on each of 40 connections at once, and returns the errors.
    async fn flood(&self, request: ProduceRequest) -> Vec<ErrorCode> {
        let mut senders = JoinSet::new();
        for _ in 0..40 {
            let mut raw = Raw::connect(&self.address).await;
            let request = request.clone();
            senders
                .spawn(async move { (raw.call(&request).await.responses[0].partition_responses[0].error_code, raw) });
        }
        // The connections stay open until all are answered, so memory that each kept would add up.
        senders.join_all().await.into_iter().map(|(code, _)| code).collect()
    }

    async fn assert_serves(&self) {
        assert_eq!(Raw::connect(&self.address).await.store("t", &["a"]).await, 0);
    }
}

#[tokio::test]
async fn a_frame_past_the_limit_closes_its_connection_and_claims_within_it_take_no_memory() {
    let mut broker = Capped::start(&[]).await;
    let mut claimants = Vec::new();
    for _ in 0..50 {
        let mut raw = Raw::connect(&broker.address).await;
        raw.send_bytes(&[&i32::to_be_bytes(100 << 20)[..], &[0; 10_000]].concat()[..]).await;
        claimants.push(raw);
    }
    let mut raw = Raw::connect(&broker.address).await;
    raw.send_bytes(&i32::to_be_bytes((100 << 20) + 1)[..]).await;
    assert_eq!(raw.next_frame().await, None);
    broker.assert_warns_of("the limit is 104857600 (socket.request.max.bytes)").await;
    broker.assert_serves().await;
}

#[tokio::test]
async fn a_batch_that_swells_past_the_limit_is_refused() {
    let broker = Capped::start(&[]).await;
    let builder = Client::connect(&broker.address).await.unwrap().producer().compression(Compression::Zstd);
    let producer = builder.max_request_size(1 << 30).buffer_memory(1 << 30).build().await.unwrap();
    let error = producer.send(Record::to("t").value(vec![0; 101 << 20])).await.unwrap_err();
    assert_eq!(error.code(), Some(ErrorCode::MESSAGE_TOO_LARGE));
    assert!(error.to_string().contains("104857600"), "{error}");
    broker.assert_serves().await;
}

#[tokio::test]
async fn partitions_past_the_limits_are_refused() {
    let broker = Capped::start(&[]).await;
    let admin = Client::connect(&broker.address).await.unwrap().admin();
    let create =
        |number: i32, partitions| admin.create_topic(NewTopic::new(format!("t{number}")).partitions(partitions));
    let error = create(0, i32::MAX).await.unwrap_err();
    assert!(error.to_string().contains("10000"), "{error}");
    for number in 0..10 {
        create(number, if number == 0 { 9_999 } else { 10_000 }).await.unwrap();
    }
    for error in [create(10, 1).await.unwrap_err(), admin.create_partitions("t", 2).await.unwrap_err()] {
        assert!(error.to_string().contains("1 more would pass its limit of 100000"), "{error}");
    }
    broker.assert_serves().await;
}

#[tokio::test]
async fn a_connection_past_the_limit_is_closed() {
    let mut broker = Capped::start(&["max.connections=2"]).await;
    let mut held = [Raw::connect(&broker.address).await, Raw::connect(&broker.address).await];
    for raw in &mut held {
        raw.call(&metadata_request("t", false)).await;
    }
    assert_eq!(Raw::connect(&broker.address).await.next_frame().await, None);
    broker.assert_warns_of("node 1 has 2 connections (max.connections)").await;
    assert_eq!(held[0].store("t", &["a"]).await, 0);
}

#[tokio::test]
async fn an_idle_connection_is_closed() {
    let broker = Capped::start(&["connections.max.idle.ms=1"]).await;
    assert_eq!(Raw::connect(&broker.address).await.next_frame().await, None);
}

#[tokio::test]
async fn idle_connections_leave_the_logs_their_file_descriptors() {
    let directory = tempfile::tempdir().unwrap();
    let mut broker = Capped::start_with("-n 256", &["--data-dir", directory.path().to_str().unwrap()], &[]).await;
    let mut raw = Raw::connect(&broker.address).await;
    let mut idle = Vec::new();
    for _ in 0..300 {
        idle.push(Raw::connect(&broker.address).await);
    }
    broker.assert_warns_of("the logs need the file descriptors that are left").await;
    raw.create("wide", 100, &[]).await;
    assert_eq!(raw.store("wide", &["a"]).await, 0);
}

async fn store_batches_that_swell(codec: compression::Compression) {
    let broker = Capped::start(&[]).await;
    let swelling = timed_batch(&[(0, &"0".repeat(90_000_000))], codec);
    assert_eq!(broker.flood(produce_request("t", swelling)).await, [ErrorCode::NONE; 40]);
    broker.assert_stayed_small();
}

#[tokio::test]
#[ignore = "it inflates 3.6 GB, which is slow in a debug build"]
async fn many_zstd_batches_that_swell_at_once_are_stored_in_bounded_memory() {
    store_batches_that_swell(compression::Compression::Zstd).await;
}

#[tokio::test]
#[ignore = "it inflates 3.6 GB, which is slow in a debug build"]
async fn many_gzip_batches_that_swell_at_once_are_stored_in_bounded_memory() {
    store_batches_that_swell(compression::Compression::Gzip).await;
}

/// Has 40 requests of 50 MB sent at once, each with a batch for this many partitions.
async fn store_large_requests(partitions: i32, settings: &[(&str, &str)]) {
    let directory = tempfile::tempdir().unwrap();
    let on_disk = ["--data-dir", directory.path().to_str().unwrap()];
    let broker = Capped::start_with(&format!("-d {CAP_KIB}"), &on_disk, &[]).await;
    let mut raw = Raw::connect(&broker.address).await;
    raw.create("large", partitions, settings).await;
    let value = "x".repeat(50_000_000 / partitions as usize);
    let mut request = produce_request("large", batch(raw.now_ms(), &[&value]));
    let first = request.topic_data[0].partition_data[0].clone();
    request.topic_data[0]
        .partition_data
        .extend((1..partitions).map(|index| PartitionProduceData { index, ..first.clone() }));
    assert_eq!(broker.flood(request).await, [ErrorCode::NONE; 40]);
    broker.assert_stayed_small();

    let logs = raw.call(&log_dirs_request("large", &Vec::from_iter(0..partitions))).await.results.remove(0);
    let sizes = Vec::from_iter(logs.topics[0].partitions.iter().map(|log| log.partition_size as usize));
    assert_eq!(sizes, vec![40 * first.records.unwrap().len(); partitions as usize]);
}

#[tokio::test]
async fn many_large_requests_at_once_are_stored_in_bounded_memory() {
    store_large_requests(50, &[]).await;
}

#[tokio::test]
#[ignore = "it writes another 2 GB"]
async fn many_large_batches_at_once_are_stored_in_bounded_memory() {
    store_large_requests(1, &[("max.message.bytes", "60000000")]).await;
}

#[tokio::test]
async fn consumers_that_stop_reading_take_bounded_memory_and_hold_up_no_other() {
    let broker = Capped::start(&[]).await;
    let mut raw = Raw::connect(&broker.address).await;
    let megabyte = batch(raw.now_ms(), &[&"x".repeat(1_000_000)]);
    for _ in 0..50 {
        assert_eq!(raw.produce("t", megabyte.clone()).await.error_code, ErrorCode::NONE);
    }
    let mut request = FetchRequest { max_bytes: 50 << 20, ..fetch_request("t", 0) };
    request.topics[0].partitions[0].partition_max_bytes = 50 << 20;
    let mut stalled = Vec::new();
    for _ in 0..50 {
        let mut consumer = TcpStream::connect(&broker.address).await.unwrap();
        consumer.write_all_buf(&mut encode_request(&request, 12, 1, "stalled").unwrap()).await.unwrap();
        // The response has been made once its length arrives.
        consumer.read_i32().await.unwrap();
        stalled.push(consumer);
    }
    assert!(!raw.fetch("t", 0).await.records.unwrap().is_empty());
    broker.assert_stayed_small();
}
