//! What a consumer group's members subscribe to, and the assignment that they are all to reach.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{ConsumerMember, assignment::PartitionSet};
use crate::metadata::{MetadataImage, TopicImage, shape_hash};

/// The topics that exist and that some member reads.
pub(super) struct Subscriptions<'a> {
    /// Static members first, so that `range` gives them the same partitions after a restart.
    members: Vec<(&'a String, &'a ConsumerMember)>,
    topics: BTreeMap<&'a str, (&'a Arc<TopicImage>, BTreeSet<usize>)>,
}

impl<'a> Subscriptions<'a> {
    pub(super) fn of(
        members: impl Iterator<Item = (&'a String, &'a ConsumerMember)>,
        image: &'a MetadataImage,
    ) -> Self {
        let mut members: Vec<_> = members.collect();
        members.sort_by_key(|(id, member)| (member.profile.instance_id.is_none(), &member.profile.instance_id, *id));
        let mut matches: BTreeMap<&str, Vec<&Arc<TopicImage>>> = BTreeMap::new();
        let mut topics = BTreeMap::new();
        for (index, (_, member)) in members.iter().enumerate() {
            let matching = member.regex.as_ref().map(|regex| {
                let find = || image.topics().filter(|topic| regex.is_match(&topic.name)).collect();
                matches.entry(regex.as_str()).or_insert_with(find).clone()
            });
            let named = member.profile.subscribed_topic_names.iter().filter_map(|name| image.topic(name));
            for topic in named.chain(matching.into_iter().flatten()) {
                topics.entry(topic.name.as_str()).or_insert((topic, BTreeSet::new())).1.insert(index);
            }
        }
        Self { members, topics }
    }

    pub(super) fn topic_names(&self) -> BTreeSet<String> {
        self.topics.keys().map(|name| (*name).to_owned()).collect()
    }

    pub(super) fn hash(&self) -> i64 {
        shape_hash(self.topics.values().map(|(topic, _)| &***topic))
    }

    /// Each member's next target.
    pub(super) fn assign(
        &self,
        assignor: &str,
        earlier: &BTreeMap<String, PartitionSet>,
    ) -> BTreeMap<String, PartitionSet> {
        let held = self.members.iter().enumerate().filter_map(|(index, (id, _))| Some((index, earlier.get(*id)?)));
        let owners: BTreeMap<_, _> = held.flat_map(|(index, held)| held.iter().map(move |one| (*one, index))).collect();
        let mut topics = Vec::new();
        for (topic, subscribers) in self.topics.values() {
            let mut indexed = ottla_assignors::Topic::new(topic.partitions.len());
            for member in subscribers {
                indexed.subscribe(*member);
            }
            for ((_, partition), member) in owners.range((topic.id, 0)..=(topic.id, i32::MAX)) {
                indexed.set_owner(*partition as usize, *member);
            }
            topics.push(indexed);
        }
        match assignor {
            "range" => ottla_assignors::range(&mut topics),
            _ => ottla_assignors::sticky(&mut topics, self.members.len()),
        }
        let mut targets = vec![PartitionSet::new(); self.members.len()];
        for ((topic, _), assigned) in self.topics.values().zip(topics) {
            for (index, owner) in (0..).zip(assigned.into_owners()) {
                if let Some(owner) = owner {
                    targets[owner].insert((topic.id, index));
                }
            }
        }
        self.members.iter().map(|(id, _)| (*id).clone()).zip(targets).collect()
    }
}

/// The assignor that most members ask for, or else the broker's first.
pub(super) fn preferred_assignor<'a>(
    members: impl Iterator<Item = &'a ConsumerMember>,
    offered: &'a [String],
) -> &'a str {
    let mut votes: BTreeMap<&str, usize> = BTreeMap::new();
    for name in members.filter_map(|member| member.profile.server_assignor.as_deref()) {
        *votes.entry(name).or_default() += 1;
    }
    let most = votes.into_iter().max_by_key(|(_, count)| *count).map(|(name, _)| name);
    most.or(offered.first().map(String::as_str)).unwrap_or_default()
}
