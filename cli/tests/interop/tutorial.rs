//! `tests/interop/tutorial`, four ways: Kafka's tools and ours, each on Apache Kafka and on `ottla broker`.

use std::{path::Path, process::Stdio};

use regex_lite::Regex;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use crate::{
    OTTLA, assert_same_lines,
    outside::{kafka_address, kafka_directory, output_within},
};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/interop");

/// What differs between any two runs.
const VARYING: [&str; 5] = [
    r"(TopicId: )\S+",
    r"(CreateTime: ?)\d+",
    r"(producerId: |crc: )\d+",
    r"(console-consumer-)[0-9a-f-]{36}",
    r"(127\.0\.0\.1:)\d+  \(\d\) +",
];

/// With several nodes, each cluster places replicas in its own way.
const PLACEMENT: &str = r"(Leader: |Replicas: |Isr: |,)[123]\b";

async fn transcript(tools: &str, address: &str, nodes: u8, log_dir: &Path) -> String {
    let mut command = Command::new(format!("{FOLDER}/tutorial"));
    command.args([tools, address, "--replication-factor", &nodes.to_string(), "--log-dir"]).arg(log_dir);
    // It starts Java some fifty times.
    let mut text = output_within(std::time::Duration::from_secs(900), command, b"").await;
    for pattern in VARYING.into_iter().chain((nodes > 1).then_some(PLACEMENT)) {
        text = Regex::new(pattern).unwrap().replace_all(&text, "$1…").into_owned();
    }
    text
}

async fn on_our_broker(tools: &str, nodes: u8) -> String {
    let (directory, mut broker) = (tempfile::tempdir().unwrap(), Command::new(OTTLA));
    broker
        .args(["broker", "--listen", "127.0.0.1:0", "--nodes", &nodes.to_string(), "--data-dir"])
        .arg(directory.path());
    let mut broker = broker.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let ready = BufReader::new(broker.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    transcript(tools, ready.strip_prefix("listening on ").unwrap(), nodes, &directory.path().join("node-1")).await
}

async fn four_ways(nodes: u8) {
    let (theirs, log_dir) = (&format!("{FOLDER}/kafka"), &kafka_directory().join("1/data"));
    let on_kafka = async |tools| transcript(tools, &kafka_address(), nodes, log_dir).await;
    // The two on Kafka take turns, since they use the same names.
    let ((reference, ours_on_kafka), theirs_on_ours, ours_on_ours) = tokio::join!(
        async { (on_kafka(theirs).await, on_kafka(OTTLA).await) },
        on_our_broker(theirs, nodes),
        on_our_broker(OTTLA, nodes),
    );
    assert!(
        reference.contains("| Partition:1 | Offset:0 | traceId:abc-123,version:2 | ROOM-101 | TEST MSG\n"),
        "{reference}"
    );
    assert!(!reference.contains("\naccepted\n"), "{reference}");
    assert_same_lines("ottla on Kafka", &reference, &ours_on_kafka);
    assert_same_lines("Kafka's tools on ottla broker", &reference, &theirs_on_ours);
    assert_same_lines("ottla on ottla broker", &reference, &ours_on_ours);
}

#[tokio::test]
async fn a_tutorial_reads_the_same_four_ways() {
    four_ways(1).await;
}

mod three_nodes {
    #[tokio::test]
    async fn a_tutorial_with_three_replicas_reads_the_same_four_ways() {
        super::four_ways(3).await;
    }
}
