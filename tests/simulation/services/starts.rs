//! Which records a group may skip for want of an offset. This is the checker's model, and shares no code with the client.
//!
//! An instance that starts while the group has no offset in a topic cannot tell that topic from one that the group has
//! never read. It is *blind* to the topic's partitions, and may start them at their end. Every other instance must
//! start a partition without an offset at its beginning. A partition's excuse ends once it has an offset.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use ottla::TopicPartition;

use super::history::{Event, InstanceId, Value};

/// How long a new instance may take to look at the topics and the offsets, on a sound cluster.
const FIRST_LOOK: Duration = Duration::from_secs(2);
/// How long a request that a fault has caught may still hold its client up.
const AFTERMATH: Duration = Duration::from_secs(60);

struct Instance {
    /// Whatever happens until this time may have happened before the instance's first look.
    looks_until: Duration,
    blind_to: BTreeSet<TopicPartition>,
    /// The topics that were deleted since it started, of which its assignment may be out of date.
    deleted: BTreeSet<&'static str>,
}

struct Topic {
    partitions: i32,
    /// The values below this one were sent before the topic was made.
    first_value: Value,
}

#[derive(Default)]
pub(super) struct Starts {
    has_pattern: bool,
    topics: BTreeMap<&'static str, Topic>,
    instances: BTreeMap<InstanceId, Instance>,
    /// The partitions that have an offset, or for which the client has promised one.
    anchored: BTreeSet<TopicPartition>,
    /// Those whose offset has expired at some time. A record that is given may be from before that.
    expired: BTreeSet<TopicPartition>,
    /// A pattern does not match these for now, so their offsets say nothing about its other matches.
    hidden: BTreeSet<&'static str>,
    disturbed_until: Duration,
    next_value: Value,
    /// A partition's values below this one may be skipped.
    excused_below: BTreeMap<TopicPartition, Value>,
}

impl Starts {
    pub(super) fn excuses(&self, partition: &TopicPartition, value: Value) -> bool {
        self.excused_below.get(partition).is_some_and(|limit| value < *limit)
    }

    pub(super) fn exists(&self, partition: &TopicPartition) -> bool {
        self.topics.get(partition.topic()).is_some_and(|topic| partition.partition() < topic.partitions)
    }

    pub(super) fn has_instances(&self) -> bool {
        !self.instances.is_empty()
    }

    /// A partition's start is committed before any of its records is given.
    pub(super) fn on_record_given(&mut self, partition: &TopicPartition, value: Value) {
        let is_of_this_topic = self.topics.get(partition.topic()).is_some_and(|topic| value >= topic.first_value);
        if is_of_this_topic && !self.has_expired(partition) {
            self.anchor(partition);
        }
    }

    pub(super) fn on_expired(&mut self, partition: &TopicPartition) {
        self.anchored.remove(partition);
        self.expired.insert(partition.clone());
    }

    pub(super) fn has_expired(&self, partition: &TopicPartition) -> bool {
        self.expired.contains(partition)
    }

    pub(super) fn apply(&mut self, at: Duration, event: &Event) {
        match event {
            Event::Service { has_pattern, .. } => self.has_pattern = *has_pattern,
            Event::TopicHas { topic, partitions } => {
                let new = Topic { partitions: 0, first_value: self.next_value };
                self.topics.entry(topic).or_insert(new).partitions = *partitions;
            }
            Event::Deleting { topic } => self.forget(topic),
            Event::Disturbed(_) => {
                self.disturbed_until = Duration::MAX;
                for instance in self.instances.values_mut().filter(|instance| at <= instance.looks_until) {
                    instance.looks_until = Duration::MAX;
                }
            }
            Event::Hidden { topic } => drop(self.hidden.insert(topic)),
            Event::AclsRestored => self.hidden.clear(),
            Event::Calm => {
                self.disturbed_until = self.disturbed_until.min(at + AFTERMATH);
                for instance in self.instances.values_mut() {
                    instance.looks_until = instance.looks_until.min(at + AFTERMATH);
                }
            }
            Event::Started { instance } => {
                let looks_until = self.disturbed_until.max(at + FIRST_LOOK);
                let new = Instance { looks_until, blind_to: BTreeSet::new(), deleted: BTreeSet::new() };
                self.instances.insert(*instance, new);
            }
            Event::Stopped { instance, .. } => drop(self.instances.remove(instance)),
            Event::Assigned { instance, partitions } => {
                for partition in partitions {
                    if self.instances.get(instance).is_some_and(|it| !it.deleted.contains(partition.topic())) {
                        self.anchor(partition);
                    }
                }
            }
            Event::OffsetsSeen(offsets) => offsets.keys().for_each(|partition| self.anchor(partition)),
            Event::Sending { value, .. } => self.next_value = value + 1,
            _ => return,
        }
        self.blind_the_new(at);
        for partition in self.instances.values().flat_map(|instance| &instance.blind_to) {
            self.excused_below.insert(partition.clone(), self.next_value);
        }
    }

    fn anchor(&mut self, partition: &TopicPartition) {
        if self.exists(partition) && !self.anchored.contains(partition) {
            self.anchored.insert(partition.clone());
            for instance in self.instances.values_mut() {
                instance.blind_to.remove(partition);
            }
        }
    }

    /// Kafka deletes a group's offsets with their topic. An instance that runs knows that the next topic is new.
    fn forget(&mut self, topic: &'static str) {
        self.topics.remove(topic);
        self.anchored.retain(|partition| partition.topic() != topic);
        for instance in self.instances.values_mut() {
            instance.blind_to.retain(|partition| partition.topic() != topic);
            instance.deleted.insert(topic);
        }
    }

    fn blind_the_new(&mut self, at: Duration) {
        for instance in self.instances.values_mut().filter(|instance| at <= instance.looks_until) {
            for (&name, topic) in &self.topics {
                let is_visible_match = |other: &str| self.has_pattern && !self.hidden.contains(other);
                let is_known = self.anchored.iter().any(|it| it.topic() == name || is_visible_match(it.topic()));
                if !is_known {
                    instance.blind_to.extend((0..topic.partitions).map(|index| TopicPartition::new(name, index)));
                }
            }
        }
    }
}
