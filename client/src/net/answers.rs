//! Finding what a response says of each partition in its request.

use std::collections::BTreeMap;

use ottla_protocol::{TopicPartition, Uuid};

/// A response's answers by topic and partition. It gives each topic's name or its id, according to its version.
pub(crate) struct Answers<'a, A>(BTreeMap<(&'a str, Uuid, i32), &'a A>);

impl<'a, A> Answers<'a, A> {
    /// Takes the name, the id and the answers of each topic.
    pub(crate) fn new(
        topics: impl IntoIterator<Item = (&'a str, Uuid, &'a [A])>,
        partition_of: impl Fn(&A) -> i32,
    ) -> Self {
        let mut by_partition = BTreeMap::new();
        for (name, id, answers) in topics {
            by_partition.extend(answers.iter().map(|answer| ((name, id, partition_of(answer)), answer)));
        }
        Self(by_partition)
    }

    pub(crate) fn get(&self, partition: &'a TopicPartition, topic_id: Uuid) -> Option<&'a A> {
        let keys = [("", topic_id, partition.partition()), (partition.topic(), Uuid::ZERO, partition.partition())];
        keys.iter().find_map(|key| self.0.get(key).copied())
    }
}
