//! What a topic is created from, and the names of the topics that the broker creates for itself.

use super::Values;

pub(crate) const OFFSETS_TOPIC: &str = "__consumer_offsets";
pub(crate) const TRANSACTIONS_TOPIC: &str = "__transaction_state";
const INTERNAL_TOPICS: [&str; 3] = [OFFSETS_TOPIC, TRANSACTIONS_TOPIC, "__share_group_state"];
/// Kafka's limit on the partitions that one request may create.
pub(crate) const MAX_NEW_PARTITIONS: usize = 10_000;

pub(crate) fn is_internal(topic: &str) -> bool {
    INTERNAL_TOPICS.contains(&topic)
}

#[derive(Debug)]
pub(crate) struct NewTopic {
    pub(crate) name: String,
    pub(crate) placement: Placement,
    /// Already checked.
    pub(crate) settings: Values,
}

#[derive(Debug)]
pub(crate) enum Placement {
    Spread {
        partitions: i32,
        replication_factor: i16,
    },
    /// The replicas of each partition, the preferred leader first.
    Manual(Vec<Vec<i32>>),
}
