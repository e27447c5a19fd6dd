//! Offsets that were committed inside a transaction, from their record until its marker.

use std::collections::BTreeMap;

use super::records::{OffsetCommitKey, OffsetCommitValue};

/// By group, topic and partition, and then in the order of the log.
#[derive(Debug, Default)]
pub(crate) struct PendingOffsets(BTreeMap<String, BTreeMap<(String, i32), Vec<Pending>>>);

#[derive(Debug)]
struct Pending {
    producer_id: i64,
    value: OffsetCommitValue,
    /// A later record for the partition has taken effect. Compaction keeps that one, so it must win here too.
    overtaken: bool,
}

impl PendingOffsets {
    pub(super) fn add(&mut self, key: OffsetCommitKey, producer_id: i64, value: OffsetCommitValue) {
        let queue = self.0.entry(key.group).or_default().entry((key.topic, key.partition)).or_default();
        queue.retain(|pending| pending.producer_id != producer_id);
        queue.push(Pending { producer_id, value, overtaken: false });
    }

    pub(crate) fn has(&self, group_id: &str, topic: &str, partition: i32) -> bool {
        self.0.get(group_id).is_some_and(|partitions| partitions.contains_key(&(topic.to_owned(), partition)))
    }

    pub(super) fn has_group(&self, group_id: &str) -> bool {
        self.0.contains_key(group_id)
    }

    pub(super) fn partitions_of(&self, group_id: &str) -> impl Iterator<Item = (&str, i32)> + use<'_> {
        self.0.get(group_id).into_iter().flatten().map(|((topic, partition), _)| (topic.as_str(), *partition))
    }

    /// Notes a commit from outside any transaction.
    pub(super) fn overtake(&mut self, key: &OffsetCommitKey) {
        let queue = self.0.get_mut(&key.group).and_then(|group| group.get_mut(&(key.topic.clone(), key.partition)));
        for pending in queue.into_iter().flatten() {
            pending.overtaken = true;
        }
    }

    pub(super) fn forget(&mut self, key: &OffsetCommitKey) {
        if let Some(partitions) = self.0.get_mut(&key.group) {
            partitions.remove(&(key.topic.clone(), key.partition));
            if partitions.is_empty() {
                self.0.remove(&key.group);
            }
        }
    }

    /// The keys whose offsets are all `doomed`, which is given the name of the topic too.
    pub(super) fn keys_where(&self, doomed: impl Fn(&str, &OffsetCommitValue) -> bool) -> Vec<OffsetCommitKey> {
        let mut keys = Vec::new();
        for (group, partitions) in &self.0 {
            for ((topic, partition), queue) in partitions {
                if queue.iter().all(|pending| doomed(topic, &pending.value)) {
                    keys.push(OffsetCommitKey { group: group.clone(), topic: topic.clone(), partition: *partition });
                }
            }
        }
        keys
    }

    /// Ends a producer's transaction, and gives the offsets that take effect.
    pub(super) fn end(&mut self, producer_id: i64, commit: bool) -> Vec<(OffsetCommitKey, OffsetCommitValue)> {
        let mut committed = Vec::new();
        self.0.retain(|group, partitions| {
            partitions.retain(|(topic, partition), queue| {
                let Some(index) = queue.iter().position(|pending| pending.producer_id == producer_id) else {
                    return true;
                };
                let ended = queue.remove(index);
                if commit && !ended.overtaken {
                    for earlier in queue[..index].iter_mut() {
                        earlier.overtaken = true;
                    }
                    let key = OffsetCommitKey { group: group.clone(), topic: topic.clone(), partition: *partition };
                    committed.push((key, ended.value));
                }
                !queue.is_empty()
            });
            !partitions.is_empty()
        });
        committed
    }
}
