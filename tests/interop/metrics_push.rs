//! Our statistics, pushed to an Apache Kafka that has a reporter plugin (KIP-714). It is one beside the shared one.

use std::path::Path;

use ottla_tests::{Target, read, scenarios::eventually};
use tokio::process::Command;

use crate::{
    outside::{kafka_tool, output_of},
    own_kafka::OwnKafka,
};

struct Reporting(OwnKafka);

impl Reporting {
    async fn start() -> Self {
        let kafka = OwnKafka::new();
        let files = kafka.directory().to_str().unwrap();
        let mut javac = Command::new("javac");
        javac.args(["-proc:none", "-cp", output_of(kafka_tool(["classpath"]), b"").await.trim(), "-d", files]);
        javac.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("interop/MetricsLog.java"));
        output_of(javac, b"").await;
        let log = format!("metrics.log.file={files}/metrics");
        let settings = ["metric.reporters=MetricsLog", "offsets.topic.num.partitions=1", &log];
        kafka.start(&[("KAFKA_PLUGINS", files)], settings).await;
        Self(kafka)
    }

    async fn ask_for(&self, prefixes: &str) {
        let mut configs = kafka_tool(["configs", "--bootstrap-server", &self.0.address(0), "--alter"]);
        configs.args(["--entity-type", "client-metrics", "--entity-name", "all", "--add-config"]);
        configs.arg(format!("interval.ms=200,metrics=[{prefixes}]"));
        output_of(configs, b"").await;
    }

    /// Each line that has all of these words, without `org.apache.kafka.`.
    fn lines(&self, words: &[&str]) -> Vec<String> {
        let text = std::fs::read_to_string(self.0.directory().join("metrics")).unwrap_or_default();
        let lines = text.lines().filter(|line| words.iter().all(|word| line.contains(word)));
        lines.map(|line| line.replace("org.apache.kafka.", "")).collect()
    }

    async fn wait_for(&self, words: &[&str]) {
        eventually(async || !self.lines(words).is_empty()).await;
    }

    fn sum(&self, name: &str) -> u64 {
        self.lines(&[name, "DELTA"]).iter().map(|line| line.split(' ').nth(1).unwrap().parse::<u64>().unwrap()).sum()
    }
}

#[tokio::test]
async fn a_reporter_gets_what_it_asks_for_and_the_deltas_add_up() {
    let kafka = Reporting::start().await;
    kafka.ask_for("org.apache.kafka.producer.").await;
    let target = Target::at(kafka.0.address(0)).await;
    Target::run(async {
        target.create(1, &[]).await;
        let mut consumer = target.member().rack("east").build().await.unwrap();
        let producer = target.producer(&[]).await;
        let silent = target.producer(&[("enable.metrics.push", "false")]).await;
        silent.send(target.record().value("0")).await.unwrap();
        producer.send(target.record().value("1")).await.unwrap();
        kafka.wait_for(&["producer.node.request.latency.max", "GAUGE node_id=1"]).await;
        producer.send(target.record().value("2")).await.unwrap();
        assert_eq!(read(&mut consumer, 3).await, [0, 1, 2]);
        assert_eq!(kafka.lines(&["consumer."]), Vec::<String>::new());

        // The clients learn of a change when their next push is refused.
        kafka.ask_for("org.apache.kafka.producer.record.,org.apache.kafka.consumer.").await;
        let member = format!("group_member_id={}", consumer.stats().member_id().unwrap());
        let group = format!("group_id={}", target.group);
        kafka.wait_for(&["consumer.coordinator.assigned.partitions 1.0", &member, &group, "client_rack=east"]).await;
        let consumed = "consumer.fetch.manager.records.consumed.total";
        let consumed_before = kafka.sum(consumed);
        producer.send(target.record().value("3")).await.unwrap();
        assert_eq!(read(&mut consumer, 1).await, [3]);
        consumer.close().await.unwrap();
        kafka.wait_for(&[consumed, " last"]).await;
        assert_eq!(kafka.sum(consumed), consumed_before + 1);
        eventually(async || kafka.sum("producer.record.send.total") >= 3).await;
        assert_eq!(kafka.sum("producer.record.send.total"), 3);
    })
    .await;
}
