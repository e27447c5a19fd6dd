//! A real `ottla broker` process on a data directory, killed without warning and short of file descriptors.
#![cfg(unix)]

use std::{collections::VecDeque, path::PathBuf, process::Stdio, time::Duration};

use ottla::{Client, Consumer, NewTopic, OffsetReset, Producer, Record};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    sync::watch,
};

/// Nothing here takes this long unless it hangs.
const DEADLINE: Duration = Duration::from_secs(240);

struct BrokerProcess {
    child: Child,
    address: String,
    directory: PathBuf,
    settings: &'static [&'static str],
}

impl BrokerProcess {
    async fn start(directory: PathBuf, address: &str, settings: &'static [&'static str]) -> Self {
        let mut command = Command::new("sh");
        command.args(["-c", r#"ulimit -n 1024 && exec "$@""#, "sh", env!("CARGO_BIN_EXE_ottla"), "broker"]);
        command.args(["--listen", address, "--data-dir"]).arg(&directory);
        command.args(settings.iter().flat_map(|setting| ["--override", setting]));
        let mut child = command.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next_line().await.unwrap();
        let address = line.expect("the broker did not start").strip_prefix("listening on ").unwrap().to_owned();
        Self { child, address, directory, settings }
    }

    async fn stop(&mut self, signal: Signal) {
        kill_process(Pid::from_raw(self.child.id().unwrap() as i32).unwrap(), signal).unwrap();
        assert_eq!(self.child.wait().await.unwrap().success(), signal != Signal::KILL);
    }

    async fn start_again(&mut self) {
        *self = Self::start(self.directory.clone(), &self.address, self.settings).await;
    }
}

async fn reader(address: &str, group: &str, topic: &str, partitions: i32) -> Consumer {
    let consumer = Client::connect(address).await.unwrap().consumer().group(group).set("enable.auto.commit", false);
    let partitions = (0..partitions).map(|partition| (topic, partition));
    consumer.assign(partitions).auto_offset_reset(OffsetReset::Earliest).build().await.unwrap()
}

const KILLS: usize = 20;
const KEYS: usize = 50;
const IN_FLIGHT: usize = 200;

fn value(number: usize) -> String {
    format!("{number:0100}")
}

/// Sends each number to both topics until `limit` is lowered to it, and counts the numbers that both acknowledged.
/// Each must get the offset that is its number, which a loss or a retry that was stored twice would upset.
async fn produce(producer: Producer, limit: watch::Receiver<usize>, acknowledged: watch::Sender<usize>) {
    let mut in_flight = VecDeque::new();
    for number in 0.. {
        let is_done = number >= *limit.borrow();
        for topic in ["events", "latest"].into_iter().filter(|_| !is_done) {
            let record = Record::to(topic).key((number % KEYS).to_string()).value(value(number));
            in_flight.push_back((number, producer.enqueue(record).await.unwrap()));
        }
        while in_flight.len() > if is_done { 0 } else { 2 * IN_FLIGHT } {
            for (number, delivery) in in_flight.drain(..2).collect::<Vec<_>>() {
                assert_eq!(delivery.await.unwrap().offset(), number as i64);
            }
            acknowledged.send_modify(|count| *count += 1);
        }
        if is_done {
            return;
        }
    }
}

async fn commit_for_ever(address: String, group: String, committed: watch::Sender<i64>) {
    let mut consumer = reader(&address, &group, "events", 1).await;
    while let Ok(records) = consumer.poll().await {
        for record in &records {
            if consumer.commit(&record).await.is_ok() {
                committed.send_replace(record.offset() + 1);
            }
        }
    }
}

/// Reads a topic to offset `count`, checks each record, and returns their numbers.
async fn numbers_in(address: &str, topic: &str, count: usize) -> Vec<usize> {
    let (mut consumer, mut numbers) = (reader(address, "check", topic, 1).await, Vec::new());
    while numbers.last() != Some(&(count - 1)) {
        for record in &consumer.poll().await.unwrap() {
            numbers.push(record.offset() as usize);
            assert_eq!(record.value(), Some(value(record.offset() as usize).as_bytes()));
        }
    }
    numbers
}

async fn kill_under_load(directory: PathBuf) {
    // Compaction and checkpoints run all the time, so that kills land in them too.
    let settings = &["log.cleaner.backoff.ms=5", "log.flush.offset.checkpoint.interval.ms=50"];
    let mut broker = BrokerProcess::start(directory, "127.0.0.1:0", settings).await;
    let client = Client::builder().endpoint(broker.address.as_str()).set("reconnect.backoff.max.ms", 50);
    let client = client.connect().await.unwrap();
    for (topic, policy) in [("events", "delete"), ("latest", "compact")] {
        let topic = NewTopic::new(topic).set("cleanup.policy", policy).set("internal.segment.bytes", 16_384);
        client.admin().create_topic(topic).await.unwrap();
    }
    // One producer lives through every kill, so its retries meet the recovered producer state.
    let producer = client.producer().set("batch.size", 2048).set("linger.ms", 0).build().await.unwrap();
    let ((limit, limited), (counter, mut acknowledged)) = (watch::channel(usize::MAX), watch::channel(0));
    let producing = tokio::spawn(produce(producer, limited, counter));

    let (mut random, mut commits) = (fastrand::Rng::with_seed(1), Vec::new());
    for round in 0..KILLS {
        // The committer dies with the broker, or its retry could cover up a lost commit.
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let (group, (sender, mut committed)) = (format!("round-{round}"), watch::channel(0));
        runtime.spawn(commit_for_ever(broker.address.clone(), group.clone(), sender));
        let target = *acknowledged.borrow() + IN_FLIGHT + random.usize(1..1000);
        let is_loaded = committed.wait_for(|&offset| offset > 0).await.is_ok()
            && acknowledged.wait_for(|&count| count >= target).await.is_ok();
        broker.stop(Signal::KILL).await;
        tokio::task::spawn_blocking(|| drop(runtime)).await.unwrap();
        assert!(is_loaded, "the load stopped in round {round}");
        commits.push((group, *committed.borrow()));
        broker.start_again().await;
    }
    limit.send_replace(0);
    producing.await.unwrap();

    let count = *acknowledged.borrow();
    assert!(numbers_in(&broker.address, "events", count).await.into_iter().eq(0..count));
    let latest = numbers_in(&broker.address, "latest", count).await;
    assert!(latest.len() < count && latest.ends_with(&Vec::from_iter(count - KEYS..count)));
    for (group, committed) in commits {
        let position = reader(&broker.address, &group, "events", 1).await.position(("events", 0)).await.unwrap();
        // The commit that was in flight may have been stored too.
        assert!((committed..=committed + 1).contains(&position), "{group} committed {committed} and is at {position}");
    }
}

#[tokio::test]
async fn twenty_kills_under_load_lose_no_acknowledged_record_or_commit_and_repeat_none() {
    let directory = tempfile::tempdir().unwrap();
    tokio::time::timeout(DEADLINE, kill_under_load(directory.path().into())).await.unwrap();
}

async fn use_ten_thousand_partitions(directory: PathBuf) {
    const PARTITIONS: i32 = 10_000;
    let mut broker = BrokerProcess::start(directory, "127.0.0.1:0", &[]).await;
    // Making this many directories can take a busy disk longer than the usual 30 seconds.
    let client = Client::builder().endpoint(broker.address.as_str()).set("request.timeout.ms", 100_000);
    let client = client.connect().await.unwrap();
    client.admin().create_topic(NewTopic::new("wide").partitions(PARTITIONS)).await.unwrap();
    let producer = client.producer().build().await.unwrap();
    for partition in 0..PARTITIONS {
        drop(producer.enqueue(Record::to("wide").partition(partition).value(partition.to_string())).await.unwrap());
    }
    producer.close().await.unwrap();

    broker.stop(Signal::KILL).await;
    broker.start_again().await;
    let (mut consumer, mut seen) = (reader(&broker.address, "check", "wide", PARTITIONS).await, Vec::new());
    while seen.len() < PARTITIONS as usize {
        for record in &consumer.poll().await.unwrap() {
            assert_eq!(record.value(), Some(record.partition().to_string().as_bytes()));
            seen.push(record.partition());
        }
    }
    seen.sort_unstable();
    assert!(seen.into_iter().eq(0..PARTITIONS));
    broker.stop(Signal::TERM).await;
}

#[tokio::test]
#[ignore = "makes and removes 60,000 files, which can take minutes"]
async fn ten_thousand_partitions_work_with_1024_file_descriptors() {
    let directory = tempfile::tempdir().unwrap();
    tokio::time::timeout(DEADLINE, use_ten_thousand_partitions(directory.path().into())).await.unwrap();
}
