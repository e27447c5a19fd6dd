//! The calls that go to each partition's leader: finding offsets, and deleting records.

use std::collections::BTreeMap;

use ottla_protocol::{
    ErrorCode, TopicPartition,
    messages::{
        delete_records::{DeleteRecordsPartition, DeleteRecordsRequest, DeleteRecordsTopic},
        list_offsets::{ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic},
    },
};

use super::{
    Admin, BrokerDescription, ClusterDescription, Outcomes, described,
    group_offsets::take_negative,
    non_negative,
    operation::{Answers, Operation, by_topic, check_code, keyed, metadata_request, refusal},
};
use crate::{Error, ErrorKind, IsolationLevel, Result};

/// Which of a partition's offsets to find.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OffsetQuery {
    /// The first offset that is kept.
    Earliest,
    /// The offset after the last record that a consumer with the client's `isolation.level` can read.
    Latest,
    /// The first record whose timestamp is at least this, in milliseconds since the Unix epoch.
    TimestampMs(i64),
    /// The record with the highest timestamp. It needs Kafka 3.0.
    MaxTimestamp,
    /// The first offset on the leader's own disk, which differs from the earliest under tiered storage. It needs
    /// Kafka 3.5.
    EarliestLocal,
    /// The last offset in tiered storage. It needs Kafka 3.9.
    LatestTiered,
}

impl OffsetQuery {
    /// The query as a request's timestamp. An older version of the request would take that for a time.
    fn encode(self, version: i16) -> Result<i64> {
        let (timestamp, first_version) = match self {
            Self::TimestampMs(..0) => return Err(Error::new(ErrorKind::InvalidInput, "the timestamp is negative")),
            Self::TimestampMs(timestamp) => (timestamp, 1),
            Self::Latest => (-1, 1),
            Self::Earliest => (-2, 1),
            Self::MaxTimestamp => (-3, 7),
            Self::EarliestLocal => (-4, 8),
            Self::LatestTiered => (-5, 9),
        };
        if version < first_version {
            return Err(Error::new(ErrorKind::Protocol, format!("the partition's leader is too old to find {self:?}")));
        }
        Ok(timestamp)
    }
}

described! {
    /// The answer to an [`OffsetQuery`].
    pub struct ListedOffset {
        /// The offset, or `None` if no record fits the query. Both ends of a partition always have one.
        offset: Option<i64>,
        /// The record's timestamp, for a query about time.
        timestamp_ms: Option<i64>,
        /// The leader epoch that the offset belongs to.
        leader_epoch: Option<i32>,
    }
}

impl Admin {
    /// Finds one offset in each partition.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let broker = ottla_broker::Broker::builder().topic("orders", 1).start().await?;
    /// # let admin = ottla::Client::connect(broker.endpoint()).await?.admin();
    /// use ottla::admin::OffsetQuery;
    ///
    /// for (partition, found) in admin.list_offsets([(("orders", 0), OffsetQuery::Latest)]).await {
    ///     println!("{partition} ends at {:?}", found?.offset());
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn list_offsets(
        &self,
        queries: impl IntoIterator<Item = (impl Into<TopicPartition>, OffsetQuery)>,
    ) -> Outcomes<TopicPartition, ListedOffset> {
        let operation = self.read_operation("find an offset in");
        operation.retry_each(keyed(queries), |queries| operation.list_offsets(queries)).await
    }

    /// Deletes each partition's records before an offset, and returns the offset at which it now starts.
    pub async fn delete_records(
        &self,
        before: impl IntoIterator<Item = (impl Into<TopicPartition>, i64)>,
    ) -> Outcomes<TopicPartition, i64> {
        let operation = &self.write_operation("delete records of");
        let ask = |leader, mut offsets: BTreeMap<TopicPartition, i64>| async move {
            let mut answers = take_negative(&mut offsets);
            let topics = by_topic(
                &offsets,
                |partition_index, &offset| DeleteRecordsPartition { partition_index, offset },
                |name, partitions| DeleteRecordsTopic { name, partitions },
            );
            let request = DeleteRecordsRequest { topics, timeout_ms: operation.timeout_ms() };
            for topic in operation.send(&leader, &request).await?.topics {
                answers.extend(topic.partitions.into_iter().map(|answer| {
                    let partition = TopicPartition::new(topic.name.as_str(), answer.partition_index);
                    (partition, check_leader_code(answer.error_code).map(|()| answer.low_watermark))
                }));
            }
            Ok(answers)
        };
        operation.retry_each(keyed(before), |offsets| operation.ask_leaders(offsets, ask)).await
    }
}

impl Operation {
    /// Makes one attempt to find offsets.
    pub(super) async fn list_offsets(
        &self,
        queries: BTreeMap<TopicPartition, OffsetQuery>,
    ) -> Result<Answers<TopicPartition, ListedOffset>> {
        let ask = |leader, queries: BTreeMap<TopicPartition, OffsetQuery>| async move {
            let version = self.version::<ListOffsetsRequest>(&leader).await?.unwrap_or_default();
            let mut timestamps = BTreeMap::new();
            let mut answers = Answers::new();
            for (partition, query) in queries {
                match query.encode(version) {
                    Ok(timestamp) => {
                        timestamps.insert(partition, timestamp);
                    }
                    Err(error) => answers.push((partition, Err(error))),
                }
            }
            let topics = by_topic(
                &timestamps,
                |partition_index, &timestamp| ListOffsetsPartition { partition_index, timestamp, ..Default::default() },
                |name, partitions| ListOffsetsTopic { name, partitions },
            );
            let isolation_level = i8::from(self.context().config.consumer.isolation == IsolationLevel::ReadCommitted);
            let request = ListOffsetsRequest { replica_id: -1, isolation_level, topics, timeout_ms: self.timeout_ms() };
            for topic in self.send(&leader, &request).await?.topics {
                answers.extend(topic.partitions.into_iter().map(|answer| {
                    let found = ListedOffset {
                        offset: non_negative(answer.offset),
                        timestamp_ms: non_negative(answer.timestamp),
                        leader_epoch: non_negative(answer.leader_epoch),
                    };
                    let partition = TopicPartition::new(topic.name.as_str(), answer.partition_index);
                    (partition, check_leader_code(answer.error_code).map(|()| found))
                }));
            }
            Ok(answers)
        };
        self.ask_leaders(queries, ask).await
    }

    /// Finds the partitions' leaders, and asks each about its own partitions.
    async fn ask_leaders<A: Clone, V, F: Future<Output = Result<Answers<TopicPartition, V>>>>(
        &self,
        items: BTreeMap<TopicPartition, A>,
        ask: impl Fn(BrokerDescription, BTreeMap<TopicPartition, A>) -> F,
    ) -> Result<Answers<TopicPartition, V>> {
        let metadata = self.metadata(&metadata_request(items.keys().map(TopicPartition::topic))).await?;
        let cluster = ClusterDescription::of(&metadata);
        let mut topics = BTreeMap::new();
        for topic in &metadata.topics {
            let leaders = topic.partitions.iter().map(|partition| (partition.partition_index, partition.leader_id));
            topics.insert(topic.name.as_deref(), (topic.error_code, leaders.collect::<BTreeMap<_, _>>()));
        }
        let leader_of = |partition: &TopicPartition| {
            let (code, leaders) = topics.get(&Some(partition.topic())).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
            let missing = if code.is_ok() { ErrorCode::UNKNOWN_TOPIC_OR_PARTITION } else { *code };
            cluster.broker(*leaders.get(&partition.partition()).ok_or(missing)?).ok_or(ErrorCode::LEADER_NOT_AVAILABLE)
        };
        let answers =
            self.ask_by_broker(items, |partition| leader_of(partition).map_err(|code| refusal(code, None)), ask).await;
        let located =
            answers.into_iter().map(|(at, outcome)| (at.clone(), outcome.map_err(|error| error.in_partition(&at))));
        Ok(located.collect())
    }
}

/// The metadata has just said that the partition exists, so a leader that does not know it lags, or has lost it.
fn check_leader_code(code: ErrorCode) -> Result<()> {
    let lags = code == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION;
    check_code(if lags { ErrorCode::NOT_LEADER_OR_FOLLOWER } else { code }, None)
}
