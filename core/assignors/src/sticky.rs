//! Balance with little movement.
//!
//! Topics with the same subscribers form a pool, in which any partition can go to any of them. Every owner keeps what
//! it has, free partitions go to whoever has fewest, and then partitions move from the fullest member of a pool to the
//! emptiest. Each move lowers the sum of the squared loads, so this ends.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
};

use crate::Topic;

#[derive(Clone, Copy)]
struct Seat {
    topic: usize,
    partition: usize,
    /// An index into the pool's subscribers.
    holder: Option<usize>,
    /// Its holder had it before, so moving it has a cost.
    is_kept: bool,
}

struct Pool {
    subscribers: Vec<usize>,
    seats: Vec<Seat>,
}

/// Leaves no member with a partition that another subscriber, with at least two fewer, could take.
///
/// If all members read the same topics, no other such assignment moves fewer partitions. `members` is their number.
pub fn sticky(topics: &mut [Topic], members: usize) {
    if members == 1 {
        return topics.iter_mut().for_each(|topic| topic.owners.fill(topic.subscribers.first().copied()));
    }
    let mut loads = vec![0; members];
    let mut pools = pools_of(topics, &mut loads);
    // Those with the least choice choose first.
    pools.sort_by_key(|pool| pool.subscribers.len());
    pools.iter_mut().for_each(|pool| pool.fill(&mut loads));
    while pools.iter_mut().map(|pool| pool.level(&mut loads)).sum::<usize>() > 0 {}
    for Pool { subscribers, seats } in pools {
        for seat in seats {
            topics[seat.topic].owners[seat.partition] = seat.holder.map(|holder| subscribers[holder]);
        }
    }
}

fn pools_of(topics: &[Topic], loads: &mut [usize]) -> Vec<Pool> {
    let mut pools: BTreeMap<&[usize], Vec<Seat>> = BTreeMap::new();
    for (topic, Topic { subscribers, owners }) in topics.iter().enumerate() {
        let seats = pools.entry(subscribers).or_default();
        for (partition, owner) in owners.iter().enumerate() {
            let holder = owner.and_then(|owner| subscribers.binary_search(&owner).ok());
            holder.into_iter().for_each(|holder| loads[subscribers[holder]] += 1);
            seats.push(Seat { topic, partition, holder, is_kept: holder.is_some() });
        }
    }
    pools.into_iter().map(|(subscribers, seats)| Pool { subscribers: subscribers.to_vec(), seats }).collect()
}

impl Pool {
    fn emptiest_first(&self, loads: &[usize]) -> BinaryHeap<Reverse<(usize, usize)>> {
        self.subscribers.iter().enumerate().map(|(holder, &member)| Reverse((loads[member], holder))).collect()
    }

    fn fill(&mut self, loads: &mut [usize]) {
        let mut takers = self.emptiest_first(loads);
        for seat in self.seats.iter_mut().filter(|seat| seat.holder.is_none()) {
            let Some(mut taker) = takers.peek_mut() else { return };
            let Reverse((load, holder)) = &mut *taker;
            *load += 1;
            loads[self.subscribers[*holder]] += 1;
            seat.holder = Some(*holder);
        }
    }

    fn is_level(&self, loads: &[usize]) -> bool {
        let least = self.subscribers.iter().map(|&member| loads[member]).min().unwrap_or(0);
        self.seats.iter().filter_map(|seat| seat.holder).all(|holder| loads[self.subscribers[holder]] < least + 2)
    }

    /// Gives how many partitions moved.
    fn level(&mut self, loads: &mut [usize]) -> usize {
        if self.is_level(loads) {
            return 0;
        }
        // What costs nothing to move is last in its holder's list, and so is given up first. Within each kind the
        // order mixes the topics, so that a newcomer does not get one topic whole.
        let mut held = vec![Vec::new(); self.subscribers.len()];
        let mut order: Vec<usize> = (0..self.seats.len()).collect();
        order.sort_by_key(|&index| (!self.seats[index].is_kept, self.seats[index].partition));
        for index in order {
            self.seats[index].holder.into_iter().for_each(|holder| held[holder].push(index));
        }
        let mut takers = self.emptiest_first(loads);
        let mut givers: BinaryHeap<_> = takers.iter().map(|Reverse(entry)| *entry).collect();
        let mut moved = 0;
        while let (Some((most, giver)), Some(mut emptiest)) = (givers.pop(), takers.peek_mut()) {
            let Reverse((least, taker)) = &mut *emptiest;
            if most < *least + 2 {
                break;
            }
            let Some(index) = held[giver].pop() else { continue };
            self.seats[index] = Seat { holder: Some(*taker), is_kept: false, ..self.seats[index] };
            loads[self.subscribers[giver]] -= 1;
            loads[self.subscribers[*taker]] += 1;
            *least += 1;
            givers.push((most - 1, giver));
            moved += 1;
        }
        moved
    }
}
