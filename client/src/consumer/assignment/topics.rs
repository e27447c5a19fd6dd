//! What a consumer remembers of topics beyond one assignment, and what follows when a topic is made again.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use ottla_protocol::{ErrorCode, TopicPartition, Uuid};
use tokio::time::Instant;

use super::Assignment;
use crate::{
    Error,
    consumer::{
        Offsets, SkipReason,
        cursor::{Cursor, Source},
    },
    metadata::{Snapshot, Topic},
};

/// For this long after a fetch or a look at the metadata, a topic is taken to be the same one.
const TOPIC_IS_CONFIRMED_FOR: Duration = Duration::from_secs(1);

#[derive(Debug)]
struct LastPosition {
    topic_id: Uuid,
    offset: i64,
}

#[derive(Debug, Default)]
pub(in crate::consumer) struct TopicHistory {
    /// The topics that the group had offsets for when this consumer began, and those that this one has read.
    read: BTreeSet<Arc<str>>,
    /// The group had offsets for some topic that a pattern matches.
    has_read_a_match: bool,
    /// The topics that an ACL has refused before any was read. Kafka leaves these out when it lists a group's offsets.
    hidden: BTreeSet<Arc<str>>,
    /// Those of them that can be seen now, so the group's offsets must be listed again.
    revealed: BTreeSet<Arc<str>>,
    /// Where partitions were when they were last assigned, so that a jump to a recreated topic can be reported.
    last_positions: BTreeMap<TopicPartition, LastPosition>,
    /// The topics whose refusal has been reported, and that have not worked since.
    refused: BTreeSet<Arc<str>>,
    unreported_refusals: VecDeque<Error>,
    /// Of the latest metadata that the cursors have followed.
    revision: u64,
    confirmed_at: Option<Instant>,
}

impl TopicHistory {
    pub(super) fn was_read(&self, topic: &str) -> bool {
        self.read.contains(topic)
    }

    pub(super) fn on_read(&mut self, topic: &str) {
        if !self.was_read(topic) {
            self.read.insert(topic.into());
        }
    }

    pub(in crate::consumer) fn has_read_a_match(&self) -> bool {
        self.has_read_a_match
    }

    pub(super) fn remember_position(&mut self, partition: &TopicPartition, cursor: &Cursor) {
        if let Some(position) = cursor.position {
            let last = LastPosition { topic_id: cursor.tenure.topic_id, offset: position.offset };
            self.last_positions.insert(partition.clone(), last);
        }
    }

    /// Where the partition was, if it was last read in an earlier topic than `topic`.
    pub(in crate::consumer) fn position_before(&mut self, partition: &TopicPartition, topic: &Topic) -> Option<i64> {
        let last = self.last_positions.remove(partition)?;
        topic.replaces(last.topic_id).then_some(last.offset)
    }

    /// Forgets the topics that are no longer subscribed to. Under a pattern they can come and go for years.
    pub(in crate::consumer) fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.read.retain(|topic| keep(topic));
        self.hidden.retain(|topic| keep(topic));
        self.refused.retain(|topic| keep(topic));
        self.last_positions.retain(|partition, _| keep(partition.topic()));
    }

    /// Has the application told of `error`, unless it has been told that `topic` is refused.
    pub(in crate::consumer) fn on_refused(&mut self, topic: &str, error: Error) {
        if error.code() == Some(ErrorCode::TOPIC_AUTHORIZATION_FAILED) {
            self.on_hidden(topic);
        }
        if !self.refused.contains(topic) {
            self.refused.insert(topic.into());
            self.unreported_refusals.push_back(error);
        }
    }

    pub(in crate::consumer) fn on_hidden(&mut self, topic: &str) {
        if !self.was_read(topic) {
            self.hidden.insert(topic.into());
        }
    }

    /// A partition of `topic` has no offset. Gives whether it is known if the group has read the topic's others.
    fn on_offset_missing(&mut self, topic: &str) -> bool {
        self.revealed.extend(self.hidden.take(topic));
        !self.revealed.contains(topic)
    }

    pub(in crate::consumer) fn has_revealed(&self) -> bool {
        !self.revealed.is_empty()
    }

    pub(in crate::consumer) fn on_recovered(&mut self, topic: &str) {
        self.refused.remove(topic);
    }

    pub(in crate::consumer) fn take_refusal(&mut self) -> Option<Error> {
        self.unreported_refusals.pop_front()
    }
}

impl Assignment {
    /// Takes in the topics that the group had offsets for before this consumer began to read.
    pub(in crate::consumer) fn set_group_topics(&mut self, mut topics: BTreeSet<Arc<str>>, has_match: bool) {
        let revealed = std::mem::take(&mut self.topics.revealed);
        if revealed.is_empty() {
            self.topics.has_read_a_match = has_match;
        } else {
            // By now the other topics may have offsets only because this run has started them.
            topics.retain(|topic| revealed.contains(topic));
        }
        for (partition, cursor) in &mut self.cursors {
            cursor.tenure.topic_was_read |= topics.contains(partition.topic());
        }
        self.topics.read.extend(topics);
    }

    /// The group has no offset for a partition. If its topic was hidden, the partition asks again once it is known
    /// whether the group has read that topic.
    pub(in crate::consumer) fn start_without_offset(&mut self, partition: &TopicPartition) {
        if self.config.commits_starts() && !self.topics.on_offset_missing(partition.topic()) {
            return;
        }
        if let Some(cursor) = self.cursors.get_mut(partition) {
            cursor.source = Source::Reset(None);
        }
    }

    /// Restarts the partitions whose topic was made again. Offsets in a deleted topic say nothing about the new one.
    fn follow_topics(&mut self, snapshot: &Snapshot) {
        if snapshot.revision < self.topics.revision {
            return;
        }
        self.topics.revision = snapshot.revision;
        let mut restarts = Vec::new();
        for (partition, cursor) in &mut self.cursors {
            let Some(topic) = snapshot.topic(partition.topic()) else { continue };
            if !topic.replaces(cursor.tenure.topic_id) {
                continue;
            }
            // If only our metadata was old, the group may have read the new topic for long, and has offsets in it.
            // Under the consumer protocol, another member may read it before it is assigned here.
            let may_have_offsets = self.config.group.is_some() && !cursor.tenure.has_fetched && !cursor.was_sought;
            let source = if may_have_offsets || cursor.tenure.assigned_topic_id.is_some() {
                self.topics.remember_position(partition, cursor);
                Source::Committed
            } else {
                Source::Reset(cursor.position.map(|position| (position.offset, SkipReason::TopicRecreated)))
            };
            cursor.tenure.topic_id = topic.id;
            cursor.tenure.has_fetched = false;
            restarts.push((partition.clone(), source));
        }
        for (partition, source) in restarts {
            self.needs_offsets |= source == Source::Committed;
            let _ = self.follow_log(&partition, source);
        }
    }

    /// Notes by which id the coordinator has assigned each topic.
    pub(in crate::consumer) fn set_assigned_topics(&mut self, ids: &BTreeMap<Arc<str>, Uuid>) {
        for (partition, cursor) in &mut self.cursors {
            cursor.tenure.assigned_topic_id = ids.get(partition.topic()).copied();
        }
    }

    /// The topics of `offsets` that may have been made again unnoticed, since they have not been fetched lately.
    ///
    /// Older brokers, and all transactions, take offsets by the topic's name. One that was reached in a deleted topic
    /// would then make the group skip the new topic's first records.
    pub(in crate::consumer) fn unconfirmed_topics(&self, offsets: &Offsets, now: Instant) -> BTreeSet<Arc<str>> {
        let is_recent = |at: Option<Instant>| at.is_some_and(|at| now < at + TOPIC_IS_CONFIRMED_FOR);
        let is_unconfirmed = |partition: &&TopicPartition| {
            self.cursors.get(*partition).is_some_and(|cursor| {
                let is_fetching = is_recent(cursor.fetched_at) && cursor.outage.is_none();
                !is_fetching && !is_recent(self.topics.confirmed_at)
            })
        };
        let partitions = offsets.iter().map(|(partition, _)| partition);
        partitions.filter(is_unconfirmed).map(|partition| partition.topic().into()).collect()
    }

    /// Takes in fresh metadata. Without it, commits go ahead unconfirmed, since their coordinator may be well.
    pub(in crate::consumer) fn on_topics_confirmed(&mut self, snapshot: Option<&Snapshot>, now: Instant) {
        if let Some(snapshot) = snapshot {
            self.follow_topics(snapshot);
        }
        self.topics.confirmed_at = Some(now);
    }
}
