use fastrand::Rng;

use super::*;

/// Runs `check` on seeded groups whose partitions have arbitrary owners.
fn for_groups(same_subscriptions: bool, check: impl Fn(Vec<Topic>, usize, u64)) {
    for seed in 0..2000 {
        let mut random = Rng::with_seed(seed);
        let members = random.usize(1..8);
        let topics = (0..random.usize(0..6)).map(|_| {
            let subscribers = (0..members).filter(|_| same_subscriptions || random.bool()).collect();
            let hoarders = random.usize(1..=members);
            let owners = (0..random.usize(0..20)).map(|_| (random.u8(..4) > 0).then(|| random.usize(..hoarders)));
            Topic { subscribers, owners: owners.collect() }
        });
        check(topics.collect(), members, seed);
    }
}

fn loads(topics: &[Topic], members: usize) -> Vec<usize> {
    let mut loads = vec![0; members];
    topics.iter().flat_map(|topic| topic.owners.iter().flatten()).for_each(|&owner| loads[owner] += 1);
    loads
}

fn spread(loads: impl IntoIterator<Item = usize> + Clone) -> usize {
    loads.clone().into_iter().max().unwrap_or(0) - loads.into_iter().min().unwrap_or(0)
}

fn owners(topics: &[Topic]) -> Vec<Option<usize>> {
    topics.iter().flat_map(|topic| topic.owners.clone()).collect()
}

fn moves(before: &[Topic], after: &[Topic]) -> usize {
    owners(before).into_iter().zip(owners(after)).filter(|(old, new)| old.is_some() && old != new).count()
}

#[test]
fn every_assignor_gives_each_partition_to_a_subscriber() {
    let assignors: [fn(&mut [Topic], usize); 3] = [|topics, _| range(topics), |topics, _| round_robin(topics), sticky];
    for assign in assignors {
        for_groups(false, |mut topics, members, seed| {
            assign(&mut topics, members);
            for Topic { subscribers, owners } in &topics {
                let is_right =
                    |owner: &Option<usize>| owner.map_or(subscribers.is_empty(), |o| subscribers.contains(&o));
                assert!(owners.iter().all(is_right), "seed {seed}: {topics:?}");
            }
        });
    }
}

#[test]
fn range_balances_each_topic_in_consecutive_runs() {
    for_groups(false, |mut topics, members, seed| {
        range(&mut topics);
        for topic in topics.chunks(1) {
            let loads = loads(topic, members);
            let shares: Vec<_> = topic[0].subscribers.iter().map(|&member| loads[member]).collect();
            assert!(topic[0].owners.is_sorted() && shares.is_sorted_by(|a, b| a >= b), "seed {seed}");
            assert!(spread(shares) <= 1, "seed {seed}");
        }
    });
}

#[test]
fn round_robin_balances_members_that_read_the_same_topics() {
    for_groups(true, |mut topics, members, seed| {
        round_robin(&mut topics);
        assert!(spread(loads(&topics, members)) <= 1, "seed {seed}");
    });
}

#[test]
fn sticky_leaves_no_useful_move_and_keeps_a_balanced_assignment() {
    for_groups(false, |mut topics, members, seed| {
        sticky(&mut topics, members);
        let loads = loads(&topics, members);
        for Topic { subscribers, owners } in &topics {
            let could_move = |&owner: &usize| subscribers.iter().any(|&other| loads[other] + 2 <= loads[owner]);
            assert!(!owners.iter().flatten().any(could_move), "seed {seed}: {topics:?}");
        }
        let mut again = topics.clone();
        sticky(&mut again, members);
        assert_eq!(moves(&topics, &again), 0, "seed {seed}");
    });
}

#[test]
fn sticky_moves_the_least_possible_among_members_that_read_the_same_topics() {
    for_groups(true, |before, members, seed| {
        let mut after = before.clone();
        sticky(&mut after, members);
        // At best, the members that had most get the larger quota, and lose only what exceeds it.
        let total = owners(&before).len();
        let mut had = loads(&before, members);
        had.sort_by(|a, b| b.cmp(a));
        let quota = |rank: usize| total / members + usize::from(rank < total % members);
        let least: usize = had.iter().enumerate().map(|(rank, had)| had.saturating_sub(quota(rank))).sum();
        assert_eq!(moves(&before, &after), least, "seed {seed}");
        assert!(spread(loads(&after, members)) <= 1, "seed {seed}");
    });
}

#[test]
fn sticky_settles_when_a_partition_must_be_free_for_a_round_before_it_moves() {
    for (same_subscriptions, most_rounds) in [(true, 2), (false, 5)] {
        for_groups(same_subscriptions, |mut held, members, seed| {
            let settles = (0..most_rounds).any(|_| {
                let mut wanted = held.clone();
                sticky(&mut wanted, members);
                let is_settled = moves(&held, &wanted) == 0;
                for (held, wanted) in held.iter_mut().zip(wanted) {
                    for (owner, next) in held.owners.iter_mut().zip(wanted.owners) {
                        *owner = next.filter(|next| owner.is_none_or(|owner| owner == *next));
                    }
                }
                is_settled
            });
            assert!(settles, "seed {seed}");
        });
    }
}
