//! The snapshots.

use std::collections::BTreeMap;

use ottla_protocol::{ApiKey, TopicPartition};
use tokio::time::Instant;

use super::{Count, Latency, Meter};

/// Declares a snapshot with a method that reads each number.
macro_rules! snapshots {
    ($($(#[$meta:meta])* pub struct $name:ident { $($(#[$doc:meta])* $number:ident,)* } + { $($field:ident: $type:ty),* })*) => {$(
        $(#[$meta])*
        #[derive(Debug, Clone, PartialEq, Eq)]
        pub struct $name {
            $(pub(super) $number: u64,)*
            $(pub(super) $field: $type,)*
        }

        impl $name {
            $(
                $(#[$doc])*
                pub fn $number(&self) -> u64 {
                    self.$number
                }
            )*
        }
    )*};
}

snapshots! {
    /// What has happened on the connections of one producer or consumer, or on those that a client shares.
    pub struct RequestStats {
        /// Connections that were opened.
        connections,
        /// Attempts to open one that failed, for any reason from the network to the password.
        failed_connections,
        /// SASL sessions that were renewed.
        reauthentications,
        /// Requests that timed out or lost their connection.
        failed_requests,
        /// The size of the requests that were written. Handshakes and TLS's own bytes are not counted.
        sent_bytes,
        /// The size of the responses that were read.
        received_bytes,
        /// Requests that are queued or written now, and not yet answered.
        requests_in_flight,
    } + { latencies: BTreeMap<ApiKey, Latency>, brokers: Vec<BrokerStats> }

    /// The part of a [`RequestStats`] that concerns one broker.
    pub struct BrokerStats {
        /// The size of the requests that were written to it.
        sent_bytes,
        /// The size of its responses.
        received_bytes,
        /// Requests that timed out or lost their connection.
        failed_requests,
        /// Requests that it has not answered yet.
        requests_in_flight,
        /// Those of the failed requests that timed out, or waited behind one that did.
        timed_out_requests,
        /// Connections that were opened.
        connections,
        /// Attempts to open one that failed.
        failed_connections,
        /// Connections that are open now.
        open_connections,
    } + {
        address: String,
        node_id: Option<i32>,
        latency: Latency,
        answers: BTreeMap<ApiKey, u64>,
        last_sent_at: Option<Instant>,
        last_received_at: Option<Instant>
    }

    /// The part of a [`ConsumerStats`] that concerns one assigned partition.
    pub struct PartitionStats {
        /// Its decompressed bytes that are fetched now and not yet given.
        buffered_bytes,
        /// The records that those hold.
        buffered_records,
    } + { fetch_offset: Option<i64>, end_offset: Option<i64>, last_fetch: Option<LastFetch> }

    /// What a producer has done so far.
    pub struct ProducerStats {
        /// Records that were acknowledged, or with `acks=0` written.
        records,
        /// The batches that held them.
        batches,
        /// The size of those batches before compression.
        bytes,
        /// Their size as they were sent.
        compressed_bytes,
        /// How often a batch was sent again.
        retries,
        /// Records that were enqueued and then failed for good.
        failed_records,
        /// Records that are enqueued now, and have no outcome yet.
        queued_records,
        /// The batches that hold them.
        queued_batches,
        /// How much of `buffer.memory` is in use now.
        buffered_bytes,
        /// `buffer.memory`.
        buffer_capacity,
    } + { requests: RequestStats }

    /// What a consumer has done so far.
    pub struct ConsumerStats {
        /// Records that were given to the application.
        records,
        /// The size of the batches that were fetched, as they were sent.
        fetched_bytes,
        /// Fetches that failed, and partitions' errors in the others. Most are retried.
        fetch_errors,
        /// Commits that succeeded, automatic ones included.
        commits,
        /// Commits that failed for good.
        failed_commits,
        /// Rebalances that ended with an assignment for this member.
        rebalances,
        /// The decompressed bytes that are fetched now and not yet given.
        buffered_bytes,
        /// The records that those hold.
        buffered_records,
        /// The messages of a stream, a runner or a sink that are given now and not yet acknowledged.
        unacknowledged_messages,
        /// How many partitions it has now.
        assigned_partitions,
    } + {
        lags: BTreeMap<TopicPartition, i64>,
        partitions: BTreeMap<TopicPartition, PartitionStats>,
        member_id: Option<String>,
        generation: Option<i32>,
        requests: RequestStats
    }
}

impl RequestStats {
    /// The times of one API's requests, if any was answered. Those of Fetch and JoinGroup include the broker's wait.
    pub fn latency(&self, api: ApiKey) -> Option<&Latency> {
        self.latencies.get(&api)
    }

    /// The request times of every API that was used.
    pub fn latencies(&self) -> impl Iterator<Item = (ApiKey, &Latency)> {
        self.latencies.iter().map(|(api, latency)| (*api, latency))
    }

    /// The figures of each address that was connected to.
    pub fn brokers(&self) -> impl Iterator<Item = &BrokerStats> {
        self.brokers.iter()
    }
}

impl BrokerStats {
    /// Its `host:port`.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Its node id. There is none if it was only used as any broker, as a bootstrap address is.
    pub fn node_id(&self) -> Option<i32> {
        self.node_id
    }

    /// The times of the requests that it has answered, of every API.
    pub fn latency(&self) -> &Latency {
        &self.latency
    }

    /// How many requests of each API it has answered.
    pub fn answers(&self) -> impl Iterator<Item = (ApiKey, u64)> {
        self.answers.iter().map(|(api, count)| (*api, *count))
    }

    /// When a request was last written to it.
    pub fn last_sent_at(&self) -> Option<Instant> {
        self.last_sent_at
    }

    /// When it last answered one.
    pub fn last_received_at(&self) -> Option<Instant> {
        self.last_received_at
    }
}

/// What the last answer to a partition's fetch has told.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct LastFetch {
    pub(crate) node_id: i32,
    pub(crate) leader_id: Option<i32>,
    pub(crate) log_start_offset: i64,
    pub(crate) high_watermark: i64,
}

impl PartitionStats {
    pub(crate) fn new(
        buffered_bytes: usize,
        buffered_records: usize,
        fetch_offset: Option<i64>,
        end_offset: Option<i64>,
        last_fetch: Option<LastFetch>,
    ) -> Self {
        let [buffered_bytes, buffered_records] = [buffered_bytes as u64, buffered_records as u64];
        Self { buffered_bytes, buffered_records, fetch_offset, end_offset, last_fetch }
    }

    /// Where its next fetch starts, once that is known.
    pub fn fetch_offset(&self) -> Option<i64> {
        self.fetch_offset
    }

    /// Where it was last seen to end, at the consumer's isolation level.
    pub fn end_offset(&self) -> Option<i64> {
        self.end_offset
    }

    /// Where it began at the last fetch.
    pub fn log_start_offset(&self) -> Option<i64> {
        self.last_fetch.map(|fetch| fetch.log_start_offset)
    }

    /// Where it was last seen to end, counting open transactions.
    pub fn high_watermark(&self) -> Option<i64> {
        self.last_fetch.map(|fetch| fetch.high_watermark).max(self.end_offset)
    }

    /// The broker that answered the last fetch, which is its leader or a follower.
    pub fn node_id(&self) -> Option<i32> {
        self.last_fetch.map(|fetch| fetch.node_id)
    }

    /// The broker that last answered a fetch as its leader.
    pub fn leader_id(&self) -> Option<i32> {
        self.last_fetch?.leader_id
    }
}

/// What a producer holds at one moment.
#[derive(Debug)]
pub(crate) struct ProducerGauges {
    pub(crate) queued_records: u64,
    pub(crate) queued_batches: usize,
    pub(crate) buffered_bytes: usize,
    pub(crate) buffer_capacity: usize,
}

/// What a consumer holds and is at one moment.
#[derive(Debug)]
pub(crate) struct ConsumerGauges {
    pub(crate) buffered_bytes: usize,
    pub(crate) buffered_records: usize,
    pub(crate) unacknowledged_messages: usize,
    pub(crate) assigned_partitions: usize,
    pub(crate) lags: BTreeMap<TopicPartition, i64>,
    pub(crate) partitions: BTreeMap<TopicPartition, PartitionStats>,
    pub(crate) member_id: Option<String>,
    pub(crate) generation: Option<i32>,
}

impl ProducerStats {
    pub(crate) fn new(meter: &Meter, gauges: ProducerGauges) -> Self {
        Self {
            records: meter.get(Count::SentRecords),
            batches: meter.get(Count::SentBatches),
            bytes: meter.get(Count::SentBytes),
            compressed_bytes: meter.get(Count::SentWireBytes),
            retries: meter.get(Count::Retries),
            failed_records: meter.get(Count::FailedRecords),
            queued_records: gauges.queued_records,
            queued_batches: gauges.queued_batches as u64,
            buffered_bytes: gauges.buffered_bytes as u64,
            buffer_capacity: gauges.buffer_capacity as u64,
            requests: meter.requests(),
        }
    }

    /// The average size of a batch before compression.
    pub fn mean_batch_bytes(&self) -> u64 {
        self.bytes / self.batches.max(1)
    }

    /// Its own connections, which carry its batches and its transactions.
    pub fn requests(&self) -> &RequestStats {
        &self.requests
    }
}

impl ConsumerStats {
    pub(crate) fn new(meter: &Meter, gauges: ConsumerGauges) -> Self {
        Self {
            records: meter.get(Count::ConsumedRecords),
            fetched_bytes: meter.get(Count::FetchedBytes),
            fetch_errors: meter.get(Count::FetchErrors),
            commits: meter.get(Count::Commits),
            failed_commits: meter.get(Count::CommitFailures),
            rebalances: meter.get(Count::Rebalances),
            buffered_bytes: gauges.buffered_bytes as u64,
            buffered_records: gauges.buffered_records as u64,
            unacknowledged_messages: gauges.unacknowledged_messages as u64,
            assigned_partitions: gauges.assigned_partitions as u64,
            lags: gauges.lags,
            partitions: gauges.partitions,
            member_id: gauges.member_id,
            generation: gauges.generation,
            requests: meter.requests(),
        }
    }

    /// For each assigned partition that has been fetched, the offsets from its position to where it ended then.
    ///
    /// Nothing is fetched for a partition that is paused, or while the prefetch buffer is full, so there the true lag
    /// can be higher. [`Consumer::lag`](crate::Consumer::lag) asks the broker.
    pub fn lags(&self) -> impl Iterator<Item = (&TopicPartition, i64)> {
        self.lags.iter().map(|(partition, lag)| (partition, *lag))
    }

    /// The figures of each assigned partition.
    pub fn partitions(&self) -> impl Iterator<Item = (&TopicPartition, &PartitionStats)> {
        self.partitions.iter()
    }

    /// The id by which its group knows it, while it is a member.
    pub fn member_id(&self) -> Option<&str> {
        self.member_id.as_deref()
    }

    /// Its generation under the classic protocol, or its member epoch under the consumer protocol.
    pub fn generation(&self) -> Option<i32> {
        self.generation
    }

    /// The sum of the [`lags`](Self::lags).
    pub fn total_lag(&self) -> i64 {
        self.lags.values().fold(0, |sum, lag| sum.saturating_add(*lag))
    }

    /// Its own connections, which carry its fetches and its group's requests.
    pub fn requests(&self) -> &RequestStats {
        &self.requests
    }
}
