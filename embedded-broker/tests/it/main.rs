//! The broker as a client sees it, through raw requests. `tests/interop/fidelity.rs` compares it with Apache Kafka.

mod authentication;
mod authorization;
mod connections;
mod delegation_tokens;
mod deletion;
mod disk;
mod faults;
mod features;
mod fetch;
mod fetch_sessions;
mod groups;
mod leadership;
mod lifecycle;
mod loss;
mod migration;
mod network;
mod offsets;
mod produce;
mod quotas;
mod replication;
mod retention;
mod settings;
mod shares;
mod testing;
mod tokens;
mod topics;
mod transaction_logs;
mod transactional_offsets;
mod transactions;
mod unregistering;
mod versions;

use std::time::Duration;

use ottla_broker::{Broker, BrokerBuilder, Endpoint, OwnedRecord, Topic};
use ottla_raw_requests::{self as raw, Raw};
use ottla_transport::EndpointParts;

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const T0: (&str, i32) = ("t", 0);

/// Starts a broker with the one-partition topic "t", and connects to it.
async fn start(builder: BrokerBuilder) -> (Broker, Raw) {
    let broker = builder.set_default("connections.max.idle.ms", -1).topic("t", 1).start().await.unwrap();
    let raw = Raw::connect(broker.endpoint()).await;
    (broker, raw)
}

async fn start_plain() -> (Broker, Raw) {
    start(Broker::builder()).await
}

/// Starts three nodes with the one-partition topic "t" on all of them, and connects to node 1, which leads it.
async fn cluster(builder: BrokerBuilder, settings: &[(&str, &str)]) -> (Broker, Raw) {
    let topic = settings.iter().fold(Topic::new("t"), |topic, (name, value)| topic.set(*name, value));
    let broker = builder.nodes(3).set_default("connections.max.idle.ms", -1).declare(topic).start().await.unwrap();
    let raw = node(&broker, 1).await;
    (broker, raw)
}

fn endpoint_of(broker: &Broker, node_id: i32) -> Endpoint {
    let parts = EndpointParts::of(broker.endpoint());
    let bootstrap_servers = parts.bootstrap_servers.split(',').nth(node_id as usize - 1).unwrap().into();
    EndpointParts { bootstrap_servers, ..parts }.into_endpoint()
}

async fn node(broker: &Broker, node_id: i32) -> Raw {
    Raw::connect(endpoint_of(broker, node_id)).await
}

fn texts(records: Vec<OwnedRecord>) -> Vec<String> {
    records.iter().map(|record| record.value().unwrap_or(b"null").escape_ascii().to_string()).collect()
}

async fn restart(broker: &Broker) -> Raw {
    broker.restart().await.unwrap();
    Raw::connect(broker.endpoint()).await
}

/// Moves a paused clock on, which it does only once every task has done what it can.
async fn pass(time: Duration) {
    tokio::time::sleep(time).await;
}

fn live_tasks() -> usize {
    tokio::runtime::Handle::current().metrics().num_alive_tasks()
}
