//! Following a consumer's topics as they appear, grow, and are made again.

use std::{collections::BTreeMap, sync::Arc};

use ottla_protocol::{ErrorCode, TopicPartition, Uuid};
use tokio::time::Instant;

use crate::{
    Error,
    consumer::{assignment::Assignment, subscription::Subscription},
    metadata::Snapshot,
};

#[derive(Debug, Default)]
struct Seen {
    /// How many partitions it had when the consumer first looked. `None` until a broker has told.
    first_partition_count: Option<usize>,
    /// Its id when it was first seen to exist.
    first_id: Option<Uuid>,
    /// It has been deleted and made again since then.
    is_recreated: bool,
    problem: Option<ErrorCode>,
}

#[derive(Debug)]
pub(super) struct Topics {
    subscription: Subscription,
    seen: BTreeMap<Arc<str>, Seen>,
    /// Older snapshots may describe a topic as another watcher saw it long ago.
    first_round: u64,
    reviewed_round: u64,
}

impl Topics {
    pub(super) fn new(subscription: Subscription, first_round: u64) -> Self {
        Self { subscription, seen: BTreeMap::new(), first_round, reviewed_round: 0 }
    }

    pub(super) fn is_ready(&self) -> bool {
        self.reviewed_round >= self.first_round
    }

    /// Whether a partition came to be after the consumer began, so that all of its records are new.
    pub(super) fn is_new(&self, partition: &TopicPartition) -> bool {
        let count = self.seen.get(partition.topic()).map_or(Some(0), |seen| seen.first_partition_count);
        count.is_some_and(|count| partition.partition() as usize >= count)
    }

    pub(super) fn is_recreated(&self, topic: &str) -> bool {
        self.seen.get(topic).is_some_and(|seen| seen.is_recreated)
    }

    pub(super) fn is_match(&self, topic: &str) -> bool {
        self.subscription.matches(topic)
    }

    /// Takes in a snapshot. Gives whether a topic is missing, and should be asked about again.
    pub(super) fn review(&mut self, snapshot: &Snapshot, assignment: &mut Assignment, now: Instant) -> bool {
        if snapshot.round >= self.first_round && snapshot.round > self.reviewed_round {
            // A topic that a pattern comes to match later is new from its first partition on.
            let first_partition_count = self.is_ready().then_some(0);
            let mut earlier = std::mem::take(&mut self.seen);
            // A match that has no leader yet cannot be subscribed to, but it must not pass for new later.
            let undescribed = snapshot.topics.iter().filter(|(name, topic)| topic.is_err() && self.is_match(name));
            let mut names = self.subscription.topics(snapshot);
            names.extend(undescribed.map(|(name, _)| name.clone()));
            for name in names {
                let mut seen = earlier.remove(&name).unwrap_or(Seen { first_partition_count, ..Seen::default() });
                seen.review(&name, snapshot, assignment);
                self.seen.insert(name, seen);
            }
            if !earlier.is_empty() {
                assignment.topics.retain(|topic| !earlier.contains_key(topic));
            }
            self.reviewed_round = snapshot.round;
            assignment.on_topics_confirmed(Some(snapshot), now);
        }
        self.seen.values().any(|seen| seen.problem.is_some())
    }
}

impl Seen {
    fn review(&mut self, name: &str, snapshot: &Snapshot, assignment: &mut Assignment) {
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
                    assignment.topics.on_recovered(name);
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
            Err(code) => {
                assignment.topics.on_refused(name, Error::refused(format_args!("topic {name:?}"), *code, None))
            }
        }
    }
}
