//! Kafka's `simple` assignor for share groups: balanced first, and then sticky.
//!
//! Every member gets a partition and every partition a member. With more members than partitions, each partition gets
//! the same number of members, which is the least that leaves no member out.

use std::collections::{BTreeMap, BTreeSet};

use crate::metadata::PartitionId;

pub(super) type Assignments = BTreeMap<String, BTreeSet<PartitionId>>;

/// Adds to `next` a share of `partitions` for each of `members`, which all subscribe to them.
pub(super) fn assign(members: &[&String], partitions: &[PartitionId], earlier: &Assignments, next: &mut Assignments) {
    let sharing = members.len().div_ceil(partitions.len());
    let places = sharing * partitions.len();
    let mut sharers: BTreeMap<PartitionId, usize> = partitions.iter().map(|partition| (*partition, 0)).collect();
    let mut by_load: Vec<(&String, Vec<PartitionId>)> = Vec::new();
    for &member in members {
        let held = earlier.get(member).into_iter().flatten().filter(|partition| sharers.contains_key(partition));
        by_load.push((member, held.copied().collect()));
    }
    // The larger quotas go to those who have the most, so that the fewest partitions move.
    by_load.sort_by_key(|(_, held)| std::cmp::Reverse(held.len()));
    let quota = |rank: usize| places / members.len() + usize::from(rank < places % members.len());

    for (rank, (_, held)) in by_load.iter_mut().enumerate() {
        held.retain(|partition| sharers[partition] < sharing);
        held.truncate(quota(rank));
        for partition in held {
            *sharers.entry(*partition).or_default() += 1;
        }
    }
    let mut least_shared: BTreeSet<(usize, PartitionId)> = sharers.into_iter().map(|(id, count)| (count, id)).collect();
    for (rank, (member, mut held)) in by_load.into_iter().enumerate() {
        while held.len() < quota(rank) {
            let is_open = |(count, id): &&(usize, PartitionId)| *count == 0 || (*count < sharing && !held.contains(id));
            let Some(&(count, partition)) = least_shared.iter().find(is_open) else { break };
            least_shared.remove(&(count, partition));
            least_shared.insert((count + 1, partition));
            held.push(partition);
        }
        next.entry(member.clone()).or_default().extend(held);
    }
}

#[cfg(test)]
mod tests {
    use ottla_protocol::Uuid;

    use super::*;

    fn assigned(members: usize, partitions: i32, earlier: &Assignments) -> Assignments {
        let members: Vec<_> = (0..members).map(|index| format!("m{index:02}")).collect();
        let partitions: Vec<_> = (0..partitions).map(|index| PartitionId { topic_id: Uuid(1), index }).collect();
        let mut next = Assignments::new();
        assign(&Vec::from_iter(&members), &partitions, earlier, &mut next);
        next
    }

    #[test]
    fn whatever_came_before_nobody_is_left_out_and_the_load_is_even() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut earlier = Assignments::new();
        for _ in 0..500 {
            let (members, partitions) = (random.usize(1..12), random.i32(1..12));
            let next = assigned(members, partitions, &earlier);
            let loads: BTreeSet<_> = next.values().map(BTreeSet::len).collect();
            assert!(next.len() == members && !loads.contains(&0), "{next:?}");
            assert!(loads.last().unwrap() - loads.first().unwrap() <= 1, "{next:?}");
            assert_eq!(BTreeSet::from_iter(next.values().flatten()).len(), partitions as usize, "{next:?}");
            earlier = next;
        }
    }

    #[test]
    fn a_new_member_takes_partitions_from_the_others_and_moves_none_between_them() {
        let before = assigned(3, 12, &Assignments::new());
        let after = assigned(4, 12, &before);
        assert!(before.iter().all(|(member, held)| after[member].is_subset(held) && after[member].len() == 3));
    }
}
