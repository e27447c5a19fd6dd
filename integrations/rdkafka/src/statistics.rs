//! The statistics that [`ClientContext::stats`](crate::ClientContext::stats) is given, in librdkafka's form.
//!
//! Ottla fills in the fields that are documented here. The others exist so that programs compile, and are zero or empty.

#![allow(missing_docs, reason = "a field that Ottla leaves empty has nothing to say")]

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

/// One client.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Statistics {
    /// Its `client.id`, its type and its number in the process.
    pub name: String,
    /// Its `client.id`.
    pub client_id: String,
    /// `producer` or `consumer`.
    #[serde(rename = "type")]
    pub client_type: String,
    /// The same as `age`.
    pub ts: i64,
    /// Seconds since the Unix epoch.
    pub time: i64,
    /// Microseconds since it was created.
    pub age: i64,
    /// The messages that wait for a consumer to poll.
    pub replyq: i64,
    /// The messages whose delivery has not been reported.
    pub msg_cnt: u64,
    /// Their size.
    pub msg_size: u64,
    /// The limit of `msg_cnt`.
    pub msg_max: u64,
    /// The limit of `msg_size`.
    pub msg_size_max: u64,
    /// Requests sent.
    pub tx: i64,
    /// Their size.
    pub tx_bytes: i64,
    /// Responses received.
    pub rx: i64,
    /// Their size.
    pub rx_bytes: i64,
    /// Messages delivered.
    pub txmsgs: i64,
    /// The size of their batches before compression.
    pub txmsg_bytes: i64,
    /// Messages consumed.
    pub rxmsgs: i64,
    /// The size of the batches that were fetched.
    pub rxmsg_bytes: i64,
    /// Each broker that it has talked to, by its `name`.
    pub brokers: HashMap<String, Broker>,
    /// The topics that it has sent to, or that it has partitions of.
    pub topics: HashMap<String, Topic>,
    /// A consumer's group.
    pub cgrp: Option<ConsumerGroup>,
    /// A transactional producer's state.
    pub eos: Option<ExactlyOnceSemantics>,
    pub simple_cnt: i64,
    pub metadata_cache_cnt: i64,
}

/// One broker.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Broker {
    /// `host:port/id`.
    pub name: String,
    /// Its id, or -1 for a bootstrap address.
    pub nodeid: i32,
    /// `host:port`.
    pub nodename: String,
    /// `learned`, or `configured` for a bootstrap address.
    pub source: String,
    /// `UP` while a connection is open. With none, `DOWN` if one has failed, and otherwise `INIT`.
    pub state: String,
    /// The requests that it has not answered yet.
    pub waitresp_cnt: i64,
    /// Requests sent.
    pub tx: u64,
    /// Their size.
    pub txbytes: u64,
    /// Those that timed out or lost their connection.
    pub txerrs: u64,
    /// Responses received.
    pub rx: u64,
    /// Their size.
    pub rxbytes: u64,
    /// The round trips since the last statistics, in microseconds.
    pub rtt: Option<Window>,
    /// Microseconds since a request was written, or -1.
    pub txidle: i64,
    /// The requests that timed out.
    pub req_timeouts: u64,
    /// Microseconds since a response was read, or -1.
    pub rxidle: i64,
    /// The answered requests, by the name of their API.
    pub req: HashMap<String, i64>,
    /// Attempts to connect.
    pub connects: Option<i64>,
    /// Connections that have ended.
    pub disconnects: Option<i64>,
    pub stateage: i64,
    pub outbuf_cnt: i64,
    pub outbuf_msg_cnt: i64,
    pub waitresp_msg_cnt: i64,
    pub txretries: u64,
    pub rxerrs: u64,
    pub rxcorriderrs: u64,
    pub rxpartial: u64,
    pub zbuf_grow: u64,
    pub buf_grow: u64,
    pub wakeups: Option<u64>,
    pub int_latency: Option<Window>,
    pub outbuf_latency: Option<Window>,
    pub throttle: Option<Window>,
    pub toppars: HashMap<String, TopicPartition>,
}

/// A distribution. Its count, sum, mean, extremes and percentiles are filled in.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Window {
    pub cnt: i64,
    pub sum: i64,
    pub avg: i64,
    pub min: i64,
    pub max: i64,
    pub p50: i64,
    pub p75: i64,
    pub p90: i64,
    pub p95: i64,
    pub p99: i64,
    pub p99_99: i64,
    pub stddev: i64,
    pub hdrsize: i64,
    pub outofrange: i64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct TopicPartition {
    pub topic: String,
    pub partition: i32,
}

/// One topic.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Topic {
    /// Its name.
    pub topic: String,
    /// Those of its partitions that are assigned, or have been sent to. Messages wait in -1 until the topic is known.
    pub partitions: HashMap<i32, Partition>,
    pub metadata_age: i64,
    pub batchsize: Window,
    pub batchcnt: Window,
}

/// One partition. An offset that is not known is -1001, and a lag -1.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Partition {
    /// Its number.
    pub partition: i32,
    /// It is assigned.
    pub desired: bool,
    /// `active`, `stopped` while it is paused, or `none` in a producer.
    pub fetch_state: String,
    /// Its messages that wait for a poll.
    pub fetchq_cnt: i64,
    /// The offset after the last message that a poll returned.
    pub app_offset: i64,
    /// The offset that the next commit would send.
    pub stored_offset: i64,
    /// The offset that this consumer last committed.
    pub committed_offset: i64,
    /// Its high watermark.
    pub hi_offset: i64,
    /// Its end, at the consumer's isolation level.
    pub ls_offset: i64,
    /// From the committed offset to the end.
    pub consumer_lag: i64,
    /// From the stored offset to the end.
    pub consumer_lag_stored: i64,
    /// The broker that a consumer reads it from, or -1.
    pub broker: i32,
    /// Its leader as a consumer last found it, or -1.
    pub leader: i32,
    /// Its messages whose delivery has not been reported.
    pub msgq_cnt: i64,
    /// Their size.
    pub msgq_bytes: u64,
    /// About the size of the messages that wait for a poll.
    pub fetchq_size: u64,
    /// Where the next fetch starts.
    pub next_offset: i64,
    /// Its end when a poll last reached that.
    pub eof_offset: i64,
    /// Its first offset.
    pub lo_offset: i64,
    /// Messages delivered.
    pub txmsgs: u64,
    /// The size of their keys and values.
    pub txbytes: u64,
    /// The messages that polls have returned since it was assigned.
    pub rxmsgs: u64,
    /// The size of their keys and values.
    pub rxbytes: u64,
    /// The messages that were accepted for it, or returned from it.
    pub msgs: u64,
    pub unknown: bool,
    pub xmit_msgq_cnt: i64,
    pub xmit_msgq_bytes: u64,
    pub query_offset: i64,
    pub rx_ver_drops: u64,
    pub msgs_inflight: i64,
    pub next_ack_seq: i64,
    pub next_err_seq: i64,
    pub acked_msgid: u64,
}

/// A consumer's group.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ConsumerGroup {
    /// `up`, or `wait-broker` while the client can reach no broker.
    pub state: String,
    /// `steady` for a member, and otherwise `init`.
    pub join_state: String,
    /// The rebalances that ended with an assignment.
    pub rebalance_cnt: i64,
    /// How many partitions are assigned.
    pub assignment_size: i32,
    /// Milliseconds since the last rebalance, or 0.
    pub rebalance_age: i64,
    /// `assign` or `revoke` for the last one, or `lost`.
    pub rebalance_reason: String,
    pub stateage: i64,
}

/// A producer's transactions.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ExactlyOnceSemantics {
    /// `Init`, `WaitPID`, `Ready`, `InTransaction`, `CommittingTransaction`, `AbortingTransaction`, `AbortableError` or `FatalError`.
    pub txn_state: String,
    /// Whether a message may be sent now.
    pub txn_may_enq: bool,
    pub idemp_state: String,
    pub idemp_stateage: i64,
    pub txn_stateage: i64,
    pub producer_id: i64,
    pub producer_epoch: i64,
    pub epoch_cnt: i64,
}

/// What stands for an offset that is not known.
pub(crate) const NO_OFFSET: i64 = -1001;

impl Partition {
    /// A partition of which nothing is known.
    pub(crate) fn blank(partition: i32) -> Self {
        Self {
            partition,
            broker: -1,
            leader: -1,
            fetch_state: "none".to_owned(),
            query_offset: NO_OFFSET,
            next_offset: NO_OFFSET,
            app_offset: NO_OFFSET,
            stored_offset: NO_OFFSET,
            committed_offset: NO_OFFSET,
            eof_offset: NO_OFFSET,
            lo_offset: NO_OFFSET,
            hi_offset: NO_OFFSET,
            ls_offset: NO_OFFSET,
            consumer_lag: -1,
            consumer_lag_stored: -1,
            ..Self::default()
        }
    }
}

/// Sorts partitions into their topics, whose names they come with.
pub(crate) fn by_topic<'a>(partitions: impl IntoIterator<Item = (&'a str, Partition)>) -> HashMap<String, Topic> {
    let mut topics = HashMap::<String, Topic>::new();
    for (name, partition) in partitions {
        let topic =
            topics.entry(name.to_owned()).or_insert_with(|| Topic { topic: name.to_owned(), ..Topic::default() });
        topic.partitions.insert(partition.partition, partition);
    }
    topics
}
