//! The waits. One may name a topic or a group that does not exist yet.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::inspection::Records;
use crate::broker::control::{
    api::{Api, Outcome},
    error::{CallError, Kind},
    kit::Loan,
};

/// How long to wait, in real milliseconds. 60,000 if it is left out.
#[derive(Deserialize, JsonSchema)]
struct Timeout(u64);

fn limit(timeout: Option<Timeout>) -> Duration {
    Duration::from_millis(timeout.map_or(60_000, |Timeout(ms)| ms))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WaitForRecords {
    topic: String,
    count: usize,
    timeout_ms: Option<Timeout>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WaitForCommit {
    group: String,
    topic: String,
    partition: i32,
    offset: i64,
    timeout_ms: Option<Timeout>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WaitForGroupInTopic {
    group: String,
    topic: String,
    timeout_ms: Option<Timeout>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WaitForStableGroup {
    group: String,
    members: usize,
    timeout_ms: Option<Timeout>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WaitForInSync {
    topic: String,
    partition: i32,
    nodes: Vec<i32>,
    timeout_ms: Option<Timeout>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WaitForReplication {
    timeout_ms: Option<Timeout>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WaitForHits {
    /// The id that `inject` gave.
    fault: usize,
    count: usize,
    timeout_ms: Option<Timeout>,
}

pub(super) fn add(api: &mut Api) {
    api.query("wait_for_records", "Waits until a topic has `count` committed records, and gives them.", records);
    api.action("wait_for_commit", "Waits until a group has committed past the record at `offset`.", commit);
    api.action("wait_for_zero_lag", "Waits until a group has committed past every readable record.", zero_lag);
    api.action("wait_for_drained", "Waits until a share group has finished with every record of a topic.", drained);
    api.action("wait_for_stable_group", "Waits until a group has `members`, each with its partitions.", stable_group);
    api.action("wait_for_in_sync", "Waits until exactly these nodes are a partition's in-sync replicas.", in_sync);
    api.action("wait_for_replication", "Waits until every running replica has caught up.", replication);
    api.action("wait_for_hits", "Waits until a fault has taken `count` requests.", hits);
}

async fn records(kit: Loan, wait: WaitForRecords) -> Outcome<Records> {
    Records::of(kit.broker().wait_for_records(&wait.topic, wait.count).within(limit(wait.timeout_ms)).await?)
}

async fn commit(kit: Loan, wait: WaitForCommit) -> Outcome<()> {
    let partition = (wait.topic.as_str(), wait.partition);
    Ok(kit.broker().wait_for_commit(&wait.group, partition, wait.offset).within(limit(wait.timeout_ms)).await?)
}

async fn zero_lag(kit: Loan, wait: WaitForGroupInTopic) -> Outcome<()> {
    Ok(kit.broker().wait_for_zero_lag(&wait.group, &wait.topic).within(limit(wait.timeout_ms)).await?)
}

async fn drained(kit: Loan, wait: WaitForGroupInTopic) -> Outcome<()> {
    Ok(kit.broker().wait_for_drained(&wait.group, &wait.topic).within(limit(wait.timeout_ms)).await?)
}

async fn stable_group(kit: Loan, wait: WaitForStableGroup) -> Outcome<()> {
    Ok(kit.broker().wait_for_stable_group(&wait.group, wait.members).within(limit(wait.timeout_ms)).await?)
}

async fn in_sync(kit: Loan, wait: WaitForInSync) -> Outcome<()> {
    let partition = (wait.topic.as_str(), wait.partition);
    Ok(kit.broker().wait_for_in_sync(partition, kit.nodes(wait.nodes)?).within(limit(wait.timeout_ms)).await?)
}

async fn replication(kit: Loan, wait: WaitForReplication) -> Outcome<()> {
    Ok(kit.broker().wait_for_replication().within(limit(wait.timeout_ms)).await?)
}

async fn hits(kit: Loan, WaitForHits { fault, count, timeout_ms }: WaitForHits) -> Outcome<()> {
    let handle = kit.fault(fault)?;
    let limit = limit(timeout_ms);
    tokio::time::timeout(limit, handle.wait_for_hits(count)).await.map_err(|_| {
        let message = format!("waited {limit:?} for {count} hit(s) of the fault {fault}, but it has {}", handle.hits());
        CallError::new(Kind::Timeout, message)
    })
}
