//! How far a group is behind.

use std::{collections::BTreeMap, sync::Arc};

use ottla_protocol::{ErrorCode, TopicPartition};

use super::{Admin, CommittedOffset, MemberDescription, OffsetQuery, described};
use crate::Result;

/// One offline or deleted partition must not hide the lag of the others.
const NO_END_OFFSET: [ErrorCode; 2] = [ErrorCode::LEADER_NOT_AVAILABLE, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION];

described! {
    /// Where a group stands in one partition.
    pub struct PartitionLag {
        /// The partition.
        partition: TopicPartition => &TopicPartition = std::convert::identity,
        /// What the group has committed there.
        committed: Option<CommittedOffset> => Option<&CommittedOffset> = Option::as_ref,
        /// The partition's end under the client's `isolation.level`, unless it has no leader or was just deleted.
        end_offset: Option<i64>,
        /// The member that reads it now.
        owner: Option<Arc<MemberDescription>> => Option<&MemberDescription> = Option::as_deref,
    }
}

impl PartitionLag {
    /// How many offsets lie between the committed one and the end. It is negative if the commit is past the end.
    pub fn lag(&self) -> Option<i64> {
        Some(self.end_offset? - self.committed.as_ref()?.offset)
    }
}

impl Admin {
    /// Where a group stands in each partition that it has an offset in or is assigned, in order.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let broker = ottla_broker::Broker::builder().topic("orders", 1).start().await?;
    /// # let client = ottla::Client::connect(broker.endpoint()).await?;
    /// # client.admin().set_group_offsets("billing", [(("orders", 0), 0)]).await.all()?;
    /// # client.producer().build().await?.send(ottla::Record::to("orders")).await?;
    /// let behind: i64 = client.admin().group_lag("billing").await?.iter().filter_map(|at| at.lag()).sum();
    /// assert_eq!(behind, 1);
    /// # Ok(()) }
    /// ```
    pub async fn group_lag(&self, group: &str) -> Result<Vec<PartitionLag>> {
        let operation = &self.read_operation(format!("find the lag of group {group:?}"));
        let attempt = || async {
            let mut rows = BTreeMap::new();
            let blank = |partition: &TopicPartition| PartitionLag {
                partition: partition.clone(),
                committed: None,
                end_offset: None,
                owner: None,
            };
            for member in operation.describe_group(group.to_owned()).await?.members.into_iter().map(Arc::new) {
                for partition in &member.assignment {
                    rows.insert(partition.clone(), PartitionLag { owner: Some(member.clone()), ..blank(partition) });
                }
            }
            for (partition, committed) in operation.group_offsets(group).await? {
                rows.entry(partition).or_insert_with_key(blank).committed = Some(committed);
            }
            // After the offsets, or a busy group would seem to be past the end.
            let ends = rows.keys().map(|partition| (partition.clone(), OffsetQuery::Latest)).collect();
            for (partition, end) in operation.list_offsets(ends).await? {
                match (rows.get_mut(&partition), end) {
                    (Some(row), Ok(end)) => row.end_offset = end.offset,
                    (_, Err(error)) if !error.code().is_some_and(|code| NO_END_OFFSET.contains(&code)) => {
                        return Err(error);
                    }
                    _ => {}
                }
            }
            Ok(rows.into_values().collect())
        };
        operation.retry(attempt).await
    }
}
