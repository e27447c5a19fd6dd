//! What a consumer asks to read, and which topics that comes to as they appear, grow and are made again.
//!
//! A consumer has one subscription, which the fetcher and the group member both read. Its version rises whenever its
//! set of topics changes, and a member that joined under an older version must tell the coordinator.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use ottla_protocol::{ErrorCode, TopicPartition, Uuid};
use regex_lite::Regex;

use super::assignment::TopicHistory;
use crate::{
    Error,
    metadata::{Snapshot, Watch},
};

/// Compiles a pattern that must match a whole name, as in Java.
pub(super) fn compile(pattern: &str) -> Result<Regex, String> {
    // The pattern is compiled alone first, since a stray parenthesis could pair up with those that are added.
    let whole = Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")));
    whole.map_err(|cause| format!("the topic pattern {pattern:?} is not a regular expression: {cause}"))
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct SubscriptionVersion(u64);

/// What the consumer has seen of one topic.
#[derive(Debug, Default)]
struct SeenTopic {
    /// How many partitions it had when the consumer first looked. `None` until a broker has told.
    first_partition_count: Option<usize>,
    /// Its id when it was first seen to exist.
    first_id: Option<Uuid>,
    /// It has been deleted and made again since then.
    is_recreated: bool,
    problem: Option<ErrorCode>,
}

#[derive(Debug, Default)]
pub(super) struct Subscription {
    names: BTreeSet<Arc<str>>,
    patterns: Vec<Regex>,
    matches_internal: bool,
    /// The application assigns the partitions, and `names` are their topics.
    is_manual: bool,
    /// The topics that are named, whether or not they exist, and those that exist and match.
    topics: BTreeSet<Arc<str>>,
    version: SubscriptionVersion,
    seen: BTreeMap<Arc<str>, SeenTopic>,
    /// Older rounds of metadata may describe a topic as another watcher saw it long ago.
    first_round: u64,
    followed_round: Option<u64>,
}

impl Subscription {
    /// Subscribes to topics whose partitions a group shares out.
    pub(super) fn to_topics(names: BTreeSet<Arc<str>>, patterns: Vec<Regex>, matches_internal: bool) -> Self {
        Self { topics: names.clone(), names, patterns, matches_internal, ..Self::default() }
    }

    /// Follows the topics of partitions that the application assigns.
    pub(super) fn to_partitions(partitions: &BTreeSet<TopicPartition>) -> Self {
        let names = partitions.iter().map(|partition| partition.topic().into()).collect();
        Self { is_manual: true, ..Self::to_topics(names, Vec::new(), false) }
    }

    /// Has `metadata` describe the topics from now on.
    pub(super) fn watch(&mut self, metadata: &Watch) {
        self.first_round = metadata.edit_topics(|watched| watched.extend(self.names.iter().cloned()));
        if self.has_patterns() {
            self.first_round = metadata.watch_all();
        }
    }

    pub(super) fn is_manual(&self) -> bool {
        self.is_manual
    }

    pub(super) fn has_patterns(&self) -> bool {
        !self.patterns.is_empty()
    }

    pub(super) fn names(&self) -> &BTreeSet<Arc<str>> {
        &self.names
    }

    pub(super) fn topics(&self) -> &BTreeSet<Arc<str>> {
        &self.topics
    }

    pub(super) fn version(&self) -> SubscriptionVersion {
        self.version
    }

    /// Whether metadata has described the topics since the consumer began.
    pub(super) fn is_described(&self) -> bool {
        self.followed_round.is_some()
    }

    /// Whether some topic is missing or refused, so that metadata should be asked for again.
    pub(super) fn awaits_topics(&self) -> bool {
        self.seen.values().any(|seen| seen.problem.is_some())
    }

    pub(super) fn matches(&self, topic: &str) -> bool {
        self.patterns.iter().any(|pattern| pattern.is_match(topic))
    }

    /// Whether a partition came to be after the consumer began, so that all of its records are new.
    pub(super) fn is_new(&self, partition: &TopicPartition) -> bool {
        let count = self.seen.get(partition.topic()).map_or(Some(0), |seen| seen.first_partition_count);
        count.is_some_and(|count| partition.partition() as usize >= count)
    }

    pub(super) fn is_recreated(&self, topic: &str) -> bool {
        self.seen.get(topic).is_some_and(|seen| seen.is_recreated)
    }

    /// Takes in a snapshot. Returns whether it is from a round that had not been taken in.
    pub(super) fn follow(&mut self, snapshot: &Snapshot, history: &mut TopicHistory) -> bool {
        if snapshot.round < self.first_round || Some(snapshot.round) <= self.followed_round {
            return false;
        }
        let mut topics = self.names.clone();
        // A match that has no leader yet cannot be subscribed to, but it must not pass for new later.
        let mut undescribed = BTreeSet::new();
        if self.has_patterns() {
            for (name, topic) in snapshot.topics.iter().filter(|(name, _)| self.matches(name)) {
                match topic {
                    Ok(topic) if topic.is_internal && !self.matches_internal => {}
                    Ok(_) => _ = topics.insert(name.clone()),
                    Err(_) => _ = undescribed.insert(name.clone()),
                }
            }
        }

        // A topic that a pattern comes to match later is new from its first partition on.
        let first_partition_count = self.is_described().then_some(0);
        let mut earlier = std::mem::take(&mut self.seen);
        for name in topics.union(&undescribed) {
            let mut seen = earlier.remove(name).unwrap_or(SeenTopic { first_partition_count, ..SeenTopic::default() });
            seen.follow(name, snapshot, history);
            self.seen.insert(name.clone(), seen);
        }
        if !earlier.is_empty() {
            history.retain(|topic| !earlier.contains_key(topic));
        }

        if topics != self.topics {
            self.topics = topics;
            self.version.0 += 1;
        }
        self.followed_round = Some(snapshot.round);
        true
    }
}

impl SeenTopic {
    fn follow(&mut self, name: &str, snapshot: &Snapshot, history: &mut TopicHistory) {
        let Some(topic) = snapshot.topics.get(name) else { return };
        let earlier_problem = std::mem::replace(&mut self.problem, topic.as_ref().err().copied());
        match topic {
            Ok(topic) => {
                self.first_partition_count.get_or_insert(topic.leaders.len());
                // Without ids, only the time that it was missing shows that a topic is another one.
                let was_missing = earlier_problem == Some(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
                self.is_recreated |=
                    self.first_id.is_some_and(|id| topic.replaces(id) || (id.is_zero() && was_missing));
                self.first_id.get_or_insert(topic.id);
                if earlier_problem.is_some_and(|code| !code.is_retriable()) {
                    history.on_recovered(name);
                }
            }
            Err(code) if earlier_problem == Some(*code) => {}
            Err(code) if code.is_retriable() => {
                // Any other code, such as LEADER_NOT_AVAILABLE, leaves open whether the topic has old records.
                if *code == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION {
                    self.first_partition_count.get_or_insert(0);
                }
                tracing::warn!(topic = name, %code, "the consumer waits for a topic to exist");
            }
            Err(code) => history.on_refused(name, Error::refused(format_args!("topic {name:?}"), *code, None)),
        }
    }
}
