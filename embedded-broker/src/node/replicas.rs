//! The replicas that one node holds.

use std::{collections::BTreeMap, sync::Arc};

use ottla_protocol::Uuid;

use super::Replica;
use crate::{controller::TopicImage, settings::TopicSettings};

/// By topic id.
#[derive(Debug, Default)]
pub(super) struct Replicas(BTreeMap<Uuid, OfTopic>);

#[derive(Debug, Default)]
pub(super) struct OfTopic {
    /// A place for each partition.
    pub(super) places: Vec<Option<Arc<Replica>>>,
    pub(super) unmade: Option<Unmade>,
}

/// A new topic in memory whose partitions have one replica each. No log exists and nobody copies one, so until the topic
/// changes, a replica is made only when it is looked up. Most of those of `__consumer_offsets` never are.
#[derive(Debug)]
pub(super) struct Unmade {
    pub(super) topic: Arc<TopicImage>,
    pub(super) settings: Arc<TopicSettings>,
}

impl Replicas {
    pub(super) fn get(&self, topic_id: Uuid, partition: i32) -> Option<&Arc<Replica>> {
        self.0.get(&topic_id)?.places.get(usize::try_from(partition).ok()?)?.as_ref()
    }

    /// Those that are made.
    pub(super) fn iter(&self) -> impl Iterator<Item = &Arc<Replica>> {
        self.0.values().flat_map(|topic| &topic.places).flatten()
    }

    pub(super) fn of(&self, topic_id: Uuid) -> impl Iterator<Item = &Arc<Replica>> {
        self.0.get(&topic_id).map_or(&[][..], |topic| &topic.places).iter().flatten()
    }

    pub(super) fn topic(&mut self, topic_id: Uuid) -> Option<&mut OfTopic> {
        self.0.get_mut(&topic_id)
    }

    /// The same, with a place for each partition of `topic`.
    pub(super) fn places(&mut self, topic: &TopicImage) -> &mut OfTopic {
        let entry = self.0.entry(topic.id).or_default();
        entry.places.resize(entry.places.len().max(topic.partitions.len()), None);
        entry
    }

    /// No more replicas will be made.
    pub(super) fn close(&mut self) {
        self.0.values_mut().for_each(|topic| topic.unmade = None);
    }

    pub(super) fn remove(&mut self, replica: &Replica) {
        let Some(topic) = self.topic(replica.topic_id) else { return };
        topic.places.get_mut(replica.partition.partition() as usize).and_then(Option::take);
    }

    /// Forgets a topic that is deleted.
    pub(super) fn remove_topic(&mut self, topic_id: Uuid) {
        self.0.remove(&topic_id);
    }
}
