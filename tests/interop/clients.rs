//! Other people's clients, unmodified, on our broker. Each has a program in `clients/` that makes the same tour:
//!
//! 1. It creates the topic `tour`, grows it and alters its retention, and prints what it then sees.
//! 2. It produces 30 records with a key and a header, and consumes, prints and commits them in the group `tour`.
//! 3. It prints the group's offsets and the list of groups, and deletes the group and the topic.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::Stdio,
};

use ottla::{Client, Consumer, OffsetReset, Record};
use ottla_broker::Broker;
use ottla_tests::{Target, text};
use tokio::process::Command;

use crate::outside::{kafka_address, kafka_tool, output_of};

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("interop/clients")
}

pub(crate) fn command(program: impl AsRef<Path>, directory: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(program.as_ref());
    command.current_dir(folder().join(directory)).args(arguments);
    command
}

pub(crate) async fn java(source: &str) -> Command {
    let classpath = output_of(kafka_tool(["classpath"]), b"").await;
    let flags = ["-XX:TieredStopAtLevel=1", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"];
    command("java", ".", &[flags[0], flags[1], "-cp", classpath.trim(), source])
}

fn python(source: &str) -> Command {
    command(folder().join("../python"), "python", &[source])
}

/// Runs a program with the broker's address and then `arguments`, and gives the groups that it leaves behind.
async fn tour(mut program: Command, arguments: &[&str]) -> Vec<String> {
    // Without automatic creation, only the client's own request can have made the topic.
    let broker = Broker::builder().listen("127.0.0.1:0").set("auto.create.topics.enable", false).start().await.unwrap();
    program.arg(broker.bootstrap_servers()).args(arguments);
    let output = output_of(program, b"").await;

    let mut expected = Vec::from(["partitions 3", "retention 7200000", "group tour"].map(String::from));
    expected.extend((0..30).map(|n| format!("record {} {} key-{n} value-{n} from=tour", n % 3, n / 3)));
    expected.extend((0..3).map(|partition| format!("committed {partition} 10")));
    let mut printed: Vec<_> = output.lines().collect();
    printed.sort_unstable();
    expected.sort_unstable();
    assert_eq!(printed, expected);

    let admin = Client::connect(broker.endpoint()).await.unwrap().admin();
    assert!(admin.list_topics().await.unwrap().iter().all(|topic| topic.is_internal()));
    admin.list_groups().await.unwrap().iter().map(|group| group.id().to_owned()).collect()
}

async fn whole_tour(program: Command, arguments: &[&str]) {
    assert_eq!(tour(program, arguments).await, [""; 0]);
}

#[tokio::test]
async fn the_java_client() {
    whole_tour(java("Tour.java").await, &[]).await;
}

#[tokio::test]
async fn librdkafka() {
    whole_tour(python("tour_librdkafka.py"), &[]).await;
}

#[tokio::test]
async fn kafka_python() {
    whole_tour(python("tour_kafka_python.py"), &[]).await;
}

#[tokio::test]
async fn aiokafka() {
    assert_eq!(tour(python("tour_aiokafka.py"), &[]).await, ["tour"]);
}

#[tokio::test]
async fn aiokafka_does_more_than_the_tour_as_on_kafka() {
    let broker = Broker::builder().listen("127.0.0.1:0").start().await.unwrap();
    for address in [kafka_address(), broker.bootstrap_servers()] {
        let mut cases = python("aiokafka_cases.py");
        cases.arg(address);
        assert_eq!(output_of(cases, b"").await.lines().count(), 11);
    }
}

#[tokio::test]
async fn franz_go() {
    whole_tour(command("go", "go", &["run", "./franz"]), &[]).await;
}

/// sarama picks its versions by the release that it is told to assume. These are an old default and a current release.
#[tokio::test]
async fn sarama() {
    for release in ["2.1.0", "4.0.0"] {
        whole_tour(command("go", "go", &["run", "./sarama"]), &[release]).await;
    }
}

#[tokio::test]
async fn kafkajs() {
    output_of(command("npm", "node", &["ci", "--silent", "--omit=dev"]), b"").await;
    whole_tour(command("node", "node", &["tour.mjs"]), &[]).await;
}

/// Keeps each word's last committed count, until they add up to `words`.
async fn counts_at(consumer: &mut Consumer, counts: &mut BTreeMap<String, i64>, words: i64) {
    while counts.values().sum::<i64>() < words {
        for record in &consumer.poll().await.unwrap() {
            let count = i64::from_be_bytes(record.value().unwrap().try_into().unwrap());
            let earlier = counts.insert(text(record.key()).to_owned(), count);
            assert!(earlier < Some(count), "{record:?} went from {earlier:?} to {count}");
        }
    }
}

#[tokio::test]
async fn kafka_streams_counts_words_exactly_once_across_a_kill() {
    let broker = Broker::builder().listen("127.0.0.1:0").topic("lines", 2).topic("counts", 1).start().await.unwrap();
    let client = Client::connect(broker.endpoint()).await.unwrap();
    let producer = client.producer().build().await.unwrap();
    let builder = client.consumer().assign([("counts", 0)]).auto_offset_reset(OffsetReset::Earliest);
    let (mut consumer, mut counts) = (builder.build().await.unwrap(), BTreeMap::new());
    let send_lines = async || {
        for partition in (0..2).cycle().take(100) {
            producer.send(Record::to("lines").partition(partition).value("to be or not to be")).await.unwrap();
        }
    };
    // Each run starts without local state, so the second must restore its counts from the changelog.
    let mut run_until = async |words| {
        let (state, mut command) = (tempfile::tempdir().unwrap(), java("WordCount.java").await);
        command.arg(broker.bootstrap_servers()).arg(state.path()).stdin(Stdio::piped()).kill_on_drop(true);
        // A process that is killed leaves its copy of RocksDB behind.
        let mut streams = command.env("ROCKSDB_SHAREDLIB_DIR", state.path()).spawn().unwrap();
        let _open = streams.stdin.take();
        send_lines().await;
        tokio::select! {
            ended = streams.wait() => panic!("Kafka Streams ended with {ended:?}"),
            () = counts_at(&mut consumer, &mut counts, words) => {}
        }
        // So that it dies with work in hand.
        send_lines().await;
        streams.kill().await.unwrap();
        counts.clone()
    };
    Target::run(async {
        run_until(600).await;
        let expected = [("be", 600), ("not", 300), ("or", 300), ("to", 600)];
        assert_eq!(run_until(1800).await, expected.map(|(word, count)| (word.to_owned(), count)).into());
    })
    .await;
}
