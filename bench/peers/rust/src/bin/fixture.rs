//! What a broker costs a test: the time of a whole fixture, against krafka's `FakeBroker`, and the memory of idle ones.
//!
//! `cargo run --release --manifest-path bench/peers/rust/Cargo.toml --features with-ottla --bin fixture`
//!
//! A fixture starts a broker in memory, makes a topic, sends a record, and reads it in a group, each side with its own
//! client at its defaults, except that krafka does not linger. Its broker is timed both over TCP and in memory. They
//! take turns and the medians are shown, so that other load on the machine falls on all.

use std::{
    error::Error,
    time::{Duration, Instant},
};

use krafka::testing::FakeBroker;
use ottla::{Client, OffsetReset, Record};
use ottla_broker::Broker;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const ROUNDS: usize = 2000;
const IDLE_BROKERS: usize = 1000;

/// Gives the broker too, after its clients have closed. That is not timed.
async fn ottla(nodes: usize) -> Result<(Duration, Broker)> {
    let began = Instant::now();
    let broker = Broker::builder().nodes(nodes).topic("orders", 1).start().await?;
    let client = Client::connect(broker.endpoint()).await?;
    let producer = client.producer().build().await?;
    producer.send(Record::to("orders").key("k").value("v")).await?;
    let builder = client.consumer().group("billing").subscribe(["orders"]);
    let mut consumer = builder.auto_offset_reset(OffsetReset::Earliest).build().await?;
    let records = consumer.poll().await?;
    let took = began.elapsed();
    assert_eq!(records.iter().next().and_then(|record| record.value()), Some(&b"v"[..]));
    consumer.close().await?;
    producer.close().await?;
    Ok((took, broker))
}

async fn krafka(in_memory: bool) -> Result<Duration> {
    let began = Instant::now();
    let broker = if in_memory { FakeBroker::start_in_memory(1) } else { FakeBroker::start().await? };
    broker.create_topic("orders", 1);
    let client = broker.kafka().connect().await?;
    let producer = client.producer().linger(Duration::ZERO).build().await?;
    _ = producer.send(krafka::Record::new("orders", "v").key("k")).await?;
    let builder = client.consumer("billing").auto_offset_reset(krafka::consumer::AutoOffsetReset::Earliest);
    let consumer = builder.build().await?;
    consumer.subscribe(["orders"]).await?;
    let record = consumer.recv().await?;
    let took = began.elapsed();
    assert_eq!(record.and_then(|record| record.value).as_deref(), Some(&b"v"[..]));
    consumer.close().await?;
    producer.close().await?;
    Ok(took)
}

/// On a new runtime of one thread, as under `#[tokio::test]`.
fn in_a_test<T>(test: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(test)
}

fn resident_mb() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).ok_or("no VmRSS in /proc/self/status")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0 / 1e6)
}

fn main() -> Result<()> {
    let mut times = [const { Vec::new() }; 4];
    for _ in 0..ROUNDS {
        times[0].push(in_a_test(krafka(false))?);
        times[1].push(in_a_test(ottla(1))?.0);
        times[2].push(in_a_test(krafka(true))?);
        times[3].push(in_a_test(ottla(3))?.0);
    }
    let ms = times.map(|mut times| times.select_nth_unstable(ROUNDS / 2).1.as_secs_f64() * 1000.0);
    let names = ["FakeBroker::start", "Ottla, 1 node", "FakeBroker::start_in_memory", "Ottla, 3 nodes"];
    for (name, median) in names.into_iter().zip(ms) {
        println!("{name:<28} {median:6.3} ms, {:.2} and {:.2} of krafka's two", median / ms[0], median / ms[2]);
    }
    // The smaller first, since memory that is freed stays resident.
    for nodes in [1, 3] {
        in_a_test(async {
            let mut brokers = Vec::new();
            for _ in 0..IDLE_BROKERS {
                brokers.push(ottla(nodes).await?.1);
            }
            println!(
                "{IDLE_BROKERS} idle brokers of {nodes} node(s), each after a fixture: {:.0} MB resident",
                resident_mb()?
            );
            Ok(())
        })?;
    }
    Ok(())
}
