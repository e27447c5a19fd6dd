//! How many records to acquire for a program that does not say how many it has room for.
//!
//! A record that waits here is kept from every other member, and uses up a delivery if it is never taken. So the
//! consumer acquires what the program will soon take, judging by how fast it took the last ones.

use std::time::Duration;

use tokio::time::Instant;

/// How long the records of one fetch should last.
const SUPPLY_FOR: Duration = Duration::from_millis(250);
const GROWTH: usize = 4;
/// The most locks that a broker allows in one partition.
const MOST_RECORDS: usize = 10_000;
/// Fewer records than this may be taken at once by a program that only hands them on.
const FAIR_SAMPLE: usize = 1000;

#[derive(Debug)]
pub(super) struct Demand {
    records: usize,
    /// Whether the program would have taken more than can be asked for.
    is_insatiable: bool,
    /// `max.poll.records`, if that is set.
    limit: Option<usize>,
    /// Since when the program has had records to take, and how many it has taken.
    supplied: Option<(Instant, usize)>,
}

impl Demand {
    pub(super) fn new(limit: Option<usize>) -> Self {
        Self { records: 1, is_insatiable: false, limit, supplied: None }
    }

    /// How many to acquire for a caller that has `room`, or does not say.
    pub(super) fn records(&self, room: Option<usize>) -> usize {
        room.unwrap_or(self.records).min(self.limit.unwrap_or(MOST_RECORDS))
    }

    /// Whether to take batches to their ends. A broker sends whole batches in any case, so one that is acquired in parts
    /// is sent and checked once for each part.
    pub(super) fn takes_whole_batches(&self, room: Option<usize>) -> bool {
        self.is_insatiable && room.is_none() && self.limit.is_none()
    }

    pub(super) fn on_supplied(&mut self, now: Instant) {
        self.supplied.get_or_insert((now, 0));
    }

    pub(super) fn on_taken(&mut self) {
        if let Some((_, taken)) = &mut self.supplied {
            *taken += 1;
        }
    }

    /// The program asks for a record, and there is none left.
    pub(super) fn on_used_up(&mut self, now: Instant) {
        let Some((since, taken)) = self.supplied.take() else { return };
        let at_this_pace = taken as u128 * SUPPLY_FOR.as_nanos() / (now - since).as_nanos().max(1);
        let most = self.records.max(GROWTH * taken).min(MOST_RECORDS);
        self.records = at_this_pace.clamp(1, most as u128) as usize;
        self.is_insatiable = taken >= FAIR_SAMPLE && at_this_pace >= MOST_RECORDS as u128;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sizes(demand: &mut Demand, each: Duration, fetches: usize) -> Vec<usize> {
        let now = Instant::now();
        let fetch = |_| {
            let records = demand.records(None);
            demand.on_supplied(now);
            (0..records).for_each(|_| demand.on_taken());
            demand.on_used_up(now + each * records as u32);
            records
        };
        (0..fetches).map(fetch).collect()
    }

    #[test]
    fn it_grows_to_the_programs_pace_and_falls_at_once_when_that_slows() {
        let mut demand = Demand::new(None);
        assert_eq!(sizes(&mut demand, Duration::from_millis(5), 5), [1, 4, 16, 50, 50]);
        assert_eq!(sizes(&mut demand, Duration::from_secs(1), 3), [50, 1, 1]);
        assert_eq!(sizes(&mut Demand::new(Some(10)), Duration::ZERO, 4), [1, 4, 10, 10]);
    }

    #[test]
    fn only_a_program_that_is_fast_for_a_while_and_sets_no_limit_takes_whole_batches() {
        let mut demand = Demand::new(None);
        let fast = Duration::from_micros(10);
        sizes(&mut demand, fast, 5);
        assert!(!demand.takes_whole_batches(None));
        sizes(&mut demand, fast, 1);
        assert!(demand.takes_whole_batches(None) && !demand.takes_whole_batches(Some(5000)));
        sizes(&mut demand, Duration::from_micros(100), 1);
        assert!(!demand.takes_whole_batches(None));
    }
}
