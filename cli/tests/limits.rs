//! Each of the broker's limits, passed while its process may not have much memory. It must refuse, and serve on.
#![cfg(target_os = "linux")]

use std::process::Stdio;

use ottla::{Client, Compression, ErrorCode, NewTopic, Record};
use ottla_raw_requests::*;
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{Child, ChildStderr, Command},
};

/// Of the heap and every other private mapping that can be written.
const CAP_KIB: usize = 1 << 20;

struct Capped {
    _process: Child,
    warnings: Lines<BufReader<ChildStderr>>,
    address: String,
}

impl Capped {
    async fn start(settings: &[&str]) -> Self {
        let mut command = Command::new("sh");
        command.args(["-c", &format!(r#"ulimit -d {CAP_KIB} && exec "$@""#), "sh", env!("CARGO_BIN_EXE_ottla")]);
        command.args(["broker", "--listen", "127.0.0.1:0", "--topic", "t"]).env("TOKIO_WORKER_THREADS", "2");
        command.args(settings.iter().flat_map(|setting| ["--override", setting]));
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let line = BufReader::new(process.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
        let warnings = BufReader::new(process.stderr.take().unwrap()).lines();
        Self { _process: process, warnings, address: line.strip_prefix("listening on ").unwrap().to_owned() }
    }

    async fn assert_warns_of(&mut self, text: &str) {
        let warning = self.warnings.next_line().await.unwrap().unwrap();
        assert!(warning.contains(text), "{warning}");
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
