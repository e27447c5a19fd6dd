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

#[derive(Debug)]
pub(super) struct Demand {
    records: usize,
    /// `max.poll.records`, if that is set.
    limit: Option<usize>,
    /// Since when the program has had records to take, and how many it has taken.
    supplied: Option<(Instant, usize)>,
}

impl Demand {
    pub(super) fn new(limit: Option<usize>) -> Self {
        Self { records: 1, limit, supplied: None }
    }

    /// How many to acquire for a caller that has `room`, or does not say.
    pub(super) fn records(&self, room: Option<usize>) -> usize {
        room.unwrap_or(self.records).min(self.limit.unwrap_or(MOST_RECORDS))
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
}
