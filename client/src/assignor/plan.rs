//! What an assignor decides, and the checks on it that keep a partition from having two owners.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use bytes::Bytes;
use ottla_protocol::{TopicPartition, messages::consumer_protocol::TopicPartitions};

use super::Group;

/// Who reads what. A partition that it leaves out is read by nobody.
#[derive(Debug, Clone, Default)]
pub struct Plan {
    shares: BTreeMap<String, Share>,
}

#[derive(Debug, Clone, Default)]
struct Share {
    partitions: Vec<TopicPartition>,
    user_data: Option<Bytes>,
}

/// The claim to a partition from the latest generation.
#[derive(Clone, Copy)]
struct LatestClaim<'a> {
    generation: i32,
    /// `None` if several members claim it in that generation.
    owner: Option<&'a str>,
}

impl Plan {
    /// A plan that gives nothing to anyone.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds to a member's partitions.
    pub fn give(&mut self, member_id: &str, partitions: impl IntoIterator<Item = impl Into<TopicPartition>>) {
        self.shares.entry(member_id.to_owned()).or_default().partitions.extend(partitions.into_iter().map(Into::into));
    }

    /// Sends bytes to a member, whose assignor finds them in [`LastAssignment`](super::LastAssignment).
    pub fn set_user_data(&mut self, member_id: &str, user_data: impl Into<Bytes>) {
        self.shares.entry(member_id.to_owned()).or_default().user_data = Some(user_data.into());
    }

    /// A member's partitions.
    pub fn partitions_of(&self, member_id: &str) -> &[TopicPartition] {
        self.shares.get(member_id).map_or(&[], |share| &share.partitions)
    }

    pub(crate) fn user_data_of(&self, member_id: &str) -> Option<Bytes> {
        self.shares.get(member_id)?.user_data.clone()
    }

    /// Says what is wrong with the plan, if anything is.
    pub(crate) fn check(&self, group: &Group) -> Result<(), String> {
        let members: BTreeMap<_, _> = group.members().iter().map(|member| (member.id(), member)).collect();
        let mut given = BTreeSet::new();
        for (id, share) in &self.shares {
            let member = members.get(id.as_str()).ok_or_else(|| format!("{id:?} is not a member"))?;
            for partition in &share.partitions {
                let count = group.topics.get(partition.topic()).copied().unwrap_or(0);
                if !(0..count).contains(&partition.partition()) {
                    return Err(format!("{partition} does not exist"));
                } else if !member.reads(partition.topic()) {
                    return Err(format!("{partition} is given to {id:?}, which does not subscribe to its topic"));
                } else if !given.insert(partition) {
                    return Err(format!("{partition} is given twice"));
                }
            }
        }
        Ok(())
    }

    /// Leaves out each partition that another member may still be reading. That member then lets go, and rejoins.
    pub(crate) fn hold_back_moves(&mut self, group: &Group) {
        let mut claims: HashMap<&TopicPartition, LatestClaim<'_>> = HashMap::new();
        for member in group.members() {
            let own = LatestClaim { generation: member.generation(), owner: Some(member.id()) };
            for partition in member.owned() {
                let claim = claims.entry(partition).or_insert(own);
                if claim.generation < own.generation {
                    *claim = own;
                } else if claim.generation == own.generation && claim.owner != own.owner {
                    claim.owner = None;
                }
            }
        }
        for (id, share) in &mut self.shares {
            share.partitions.retain(|partition| claims.get(partition).is_none_or(|claim| claim.owner == Some(id)));
        }
    }
}

/// Partitions in order and by topic, as subscriptions and assignments list them.
pub(crate) fn to_wire(partitions: &[TopicPartition]) -> Vec<TopicPartitions> {
    let mut sorted = partitions.to_vec();
    sorted.sort_unstable();
    let topics = sorted.chunk_by(|a, b| a.topic() == b.topic()).map(|partitions| TopicPartitions {
        topic: partitions[0].topic().to_owned(),
        partitions: partitions.iter().map(TopicPartition::partition).collect(),
    });
    topics.collect()
}

pub(crate) fn from_wire(topics: Vec<TopicPartitions>) -> impl Iterator<Item = TopicPartition> {
    topics.into_iter().flat_map(|TopicPartitions { topic, partitions }| {
        let topic: Arc<str> = topic.into();
        partitions.into_iter().map(move |partition| TopicPartition::new(topic.clone(), partition))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::assignor::{Assignor, CooperativeSticky, Member};

    #[tokio::test]
    async fn the_latest_claim_wins_and_a_claimed_partition_does_not_move_in_the_same_round() {
        let member = |id, owned: &[i32], generation| {
            Member::new(id, ["t"]).owning(owned.iter().map(|partition| ("t", *partition)), generation)
        };
        // `stale` missed the round that gave 0 to `a`. Nobody can tell whose 3 is.
        let members = [member("a", &[0, 1, 2, 3], 5), member("b", &[3], 5), member("stale", &[0], 4)];
        let group = Group::new([("t", 6)], members);
        let mut plan = CooperativeSticky::new().assign(&group).await.unwrap();
        plan.check(&group).unwrap();
        plan.hold_back_moves(&group);
        let given = |id| Vec::from_iter(plan.partitions_of(id).iter().map(TopicPartition::partition));
        assert_eq!(given("a"), [0, 1]);
        let mut others = [given("b"), given("stale")].concat();
        others.sort_unstable();
        assert_eq!(others, [4, 5]);
    }

    #[test]
    fn a_plan_that_cannot_be_followed_is_refused_with_the_reason() {
        let group = Group::new([("t", 1), ("u", 1)], [Member::new("a", ["t"])]);
        let cases: [(_, &[(&str, i32)], _); 4] = [
            ("b", &[], "not a member"),
            ("a", &[("t", 1)], "does not exist"),
            ("a", &[("u", 0)], "does not subscribe"),
            ("a", &[("t", 0), ("t", 0)], "twice"),
        ];
        for (id, partitions, reason) in cases {
            let mut plan = Plan::new();
            plan.give(id, partitions.iter().copied());
            assert!(plan.check(&group).unwrap_err().contains(reason), "{reason}");
        }
    }
}
