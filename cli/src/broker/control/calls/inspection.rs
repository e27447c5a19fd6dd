//! Looking at records, offsets, partitions and addresses.

use std::collections::BTreeMap;

use ottla_broker::{OwnedRecord, TopicPartition};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::broker::{
    control::{
        api::{Api, Nothing, Outcome},
        error::{CallError, Kind, blame},
        kit::Loan,
    },
    json::Data,
    topics::Header,
};

/// The most that the records of one reply may add up to, with `RECORD_OVERHEAD_BYTES` for each and for each header.
const MAX_REPLY_BYTES: usize = 128 << 20;
const RECORD_OVERHEAD_BYTES: usize = 100;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct OfTopic {
    topic: String,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Partition {
    topic: String,
    partition: i32,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Replica {
    pub(super) topic: String,
    pub(super) partition: i32,
    pub(super) node: i32,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct OfGroup {
    group: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct OfGroupInTopic {
    group: String,
    topic: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct OfTransaction {
    transactional_id: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct OfClient {
    /// The first user if it is left out.
    user: Option<String>,
    /// Whether to use librdkafka's names instead of Java's.
    #[serde(default)]
    librdkafka: bool,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Records {
    /// By partition, and then by offset.
    records: Vec<Record>,
}

#[derive(Serialize, JsonSchema)]
struct Record {
    partition: i32,
    offset: i64,
    timestamp_ms: i64,
    key: Data,
    value: Data,
    headers: Vec<Header>,
}

#[derive(Serialize, JsonSchema)]
struct ShareRecords {
    /// By partition, and then by offset.
    records: Vec<ShareRecord>,
}

#[derive(Serialize, JsonSchema)]
struct ShareRecord {
    record: Record,
    /// One of `available`, `acquired`, `acknowledged`, `archiving`, `archived` and `passed`.
    state: String,
    delivery_count: u32,
}

#[derive(Serialize, JsonSchema)]
struct Offsets {
    offsets: Vec<Offset>,
}

#[derive(Serialize, JsonSchema)]
struct Offset {
    topic: String,
    partition: i32,
    offset: i64,
}

#[derive(Serialize, JsonSchema)]
struct PartitionState {
    /// Null if no node can lead it.
    leader: Option<i32>,
    leader_epoch: i32,
    /// The preferred leader is the first.
    replicas: Vec<i32>,
    in_sync_replicas: Vec<i32>,
    high_watermark: Option<i64>,
    /// The log of each replica that runs.
    logs: Vec<Log>,
}

#[derive(Serialize, JsonSchema)]
struct Log {
    node: i32,
    start: i64,
    end: i64,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Cluster {
    bootstrap_servers: String,
    /// The ids of the nodes, whether they run or not.
    nodes: Vec<i32>,
    /// Null if the data is in memory.
    data_dir: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct ClientSettings {
    settings: BTreeMap<String, String>,
}

pub(super) fn add(api: &mut Api) {
    api.query("records", "What a `read_committed` consumer would read of a topic.", records);
    api.query("all_records", "What a `read_uncommitted` consumer would read of a topic.", all_records);
    api.query("replica_records", "One node's log of a partition, replicated or not.", replica_records);
    api.query("share_records", "Each record of a topic, with its state in a share group.", share_records);
    api.query("group_offsets", "A group's committed offsets.", group_offsets);
    api.query("partition", "A partition's leader, replicas and offsets.", partition);
    api.query("group_partition", "The partition whose leader coordinates a group.", group_partition);
    api.query("transaction_partition", "The partition whose leader coordinates a producer.", transaction_partition);
    api.query("client_settings", "What a client needs to get in, with any certificate and password.", client_settings);
    api.query("cluster", "The nodes and their addresses.", |kit, Nothing {}| async move { Ok(Cluster::of(&kit)) });
}

async fn records(kit: Loan, OfTopic { topic }: OfTopic) -> Outcome<Records> {
    Records::of(kit.broker().records(&topic).await.map_err(blame("topic"))?)
}

async fn all_records(kit: Loan, OfTopic { topic }: OfTopic) -> Outcome<Records> {
    Records::of(kit.broker().all_records(&topic).await.map_err(blame("topic"))?)
}

async fn replica_records(kit: Loan, Replica { topic, partition, node }: Replica) -> Outcome<Records> {
    let partition = kit.partition(&topic, partition)?;
    Records::of(kit.broker().replica_records(partition, kit.node("node", node)?).await.map_err(blame("node"))?)
}

async fn share_records(kit: Loan, OfGroupInTopic { group, topic }: OfGroupInTopic) -> Outcome<ShareRecords> {
    let found = kit.broker().share_records(&group, &topic).await?;
    let Records { records } = Records::of(found.iter().map(|it| it.record().clone()).collect())?;
    let records = records.into_iter().zip(found).map(|(record, it)| {
        let state = format!("{:?}", it.state()).to_lowercase();
        ShareRecord { record, state, delivery_count: it.delivery_count() }
    });
    Ok(ShareRecords { records: records.collect() })
}

async fn group_offsets(kit: Loan, OfGroup { group }: OfGroup) -> Outcome<Offsets> {
    let offsets = kit.broker().group_offsets(&group).await?.into_iter();
    let offsets = offsets.map(|(at, offset)| Offset { topic: at.topic().into(), partition: at.partition(), offset });
    Ok(Offsets { offsets: offsets.collect() })
}

async fn partition(kit: Loan, Partition { topic, partition }: Partition) -> Outcome<PartitionState> {
    let state = kit.broker().partition(kit.partition(&topic, partition)?)?;
    let log = |&node: &i32| Some(Log { node, start: state.log_start(node)?, end: state.log_end(node)? });
    Ok(PartitionState {
        leader: state.leader(),
        leader_epoch: state.leader_epoch(),
        replicas: state.replicas().into(),
        in_sync_replicas: state.in_sync_replicas(),
        high_watermark: state.high_watermark(),
        logs: state.replicas().iter().filter_map(log).collect(),
    })
}

async fn group_partition(kit: Loan, OfGroup { group }: OfGroup) -> Outcome<Partition> {
    Ok(kit.broker().group_partition(&group)?.into())
}

async fn transaction_partition(kit: Loan, request: OfTransaction) -> Outcome<Partition> {
    Ok(kit.broker().transaction_partition(&request.transactional_id)?.into())
}

async fn client_settings(kit: Loan, OfClient { user, librdkafka }: OfClient) -> Outcome<ClientSettings> {
    let settings = match user {
        Some(user) => kit.broker().client_settings_for(&user).map_err(blame("user"))?,
        None => kit.broker().client_settings()?,
    };
    let settings = if librdkafka { settings.for_librdkafka() } else { settings };
    Ok(ClientSettings { settings: settings.into_iter().collect() })
}

impl Records {
    pub(super) fn of(records: Vec<OwnedRecord>) -> Outcome<Self> {
        let length = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
        let size = |record: &OwnedRecord| {
            let headers = record.headers().map(|it| RECORD_OVERHEAD_BYTES + it.key().len() + length(it.value()));
            RECORD_OVERHEAD_BYTES + length(record.key()) + length(record.value()) + headers.sum::<usize>()
        };
        if records.iter().map(size).sum::<usize>() > MAX_REPLY_BYTES {
            let reason = format!("its records have more than {} MiB: read them with a consumer", MAX_REPLY_BYTES >> 20);
            return Err(CallError::new(Kind::Refused, reason).about("topic"));
        }
        let record = |record: OwnedRecord| Record {
            partition: record.partition(),
            offset: record.offset(),
            timestamp_ms: record.timestamp_ms(),
            key: record.key().into(),
            value: record.value().into(),
            headers: record.headers().map(|it| Header { key: it.key().into(), value: it.value().into() }).collect(),
        };
        Ok(Self { records: records.into_iter().map(record).collect() })
    }
}

impl Cluster {
    pub(super) fn of(kit: &Loan) -> Self {
        let broker = kit.broker();
        let data_dir = broker.data_dir().map(|path| path.display().to_string());
        Self { bootstrap_servers: broker.bootstrap_servers(), nodes: broker.node_ids(), data_dir }
    }
}

impl From<TopicPartition> for Partition {
    fn from(name: TopicPartition) -> Self {
        Self { topic: name.topic().into(), partition: name.partition() }
    }
}
