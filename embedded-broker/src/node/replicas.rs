//! The replicas that one node holds.

use std::{collections::BTreeMap, sync::Arc};

use ottla_protocol::Uuid;

use super::Replica;
use crate::controller::TopicImage;

/// By topic id.
#[derive(Debug, Default)]
pub(super) struct Replicas(BTreeMap<Uuid, Vec<Option<Arc<Replica>>>>);

impl Replicas {
    pub(super) fn get(&self, topic_id: Uuid, partition: i32) -> Option<&Arc<Replica>> {
        self.0.get(&topic_id)?.get(usize::try_from(partition).ok()?)?.as_ref()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Arc<Replica>> {
        self.0.values().flatten().flatten()
    }

    pub(super) fn of(&self, topic_id: Uuid) -> impl Iterator<Item = &Arc<Replica>> {
        self.0.get(&topic_id).into_iter().flatten().flatten()
    }

    /// A place for each partition of `topic`.
    pub(super) fn places(&mut self, topic: &TopicImage) -> &mut [Option<Arc<Replica>>] {
        let places = self.0.entry(topic.id).or_default();
        places.resize(places.len().max(topic.partitions.len()), None);
        places
    }

    pub(super) fn remove(&mut self, replica: &Replica) {
        let Some(topic) = self.0.get_mut(&replica.topic_id) else { return };
        topic.get_mut(replica.partition.partition() as usize).and_then(Option::take);
    }

    /// Forgets a topic that is deleted.
    pub(super) fn remove_topic(&mut self, topic_id: Uuid) {
        self.0.remove(&topic_id);
    }
}
