//! Producers, transactions, a group and exactly-once processors, on a cluster whose nodes, links and requests fail.

mod checker;
mod consumers;
mod deposed;
mod history;
mod planted;
mod producers;
mod world;

use std::sync::Mutex;

use self::history::{History, Tally};
use crate::seeds;

fn simulate(seed: u64) -> Result<History, String> {
    seeds::simulate(seed, world::run)
}

#[test]
fn no_seed_breaks_a_promise() {
    let total = Mutex::new(Tally::default());
    seeds::assert_all_pass("outages", |seed| {
        let history = simulate(seed)?;
        total.lock().unwrap().add(&history);
        Ok(checker::check(&history))
    });
    println!("outages: {:?}", total.lock().unwrap());
}

#[test]
fn a_seed_replays_exactly_and_another_differs() {
    seeds::assert_replays(|seed| simulate(seed).unwrap().entries);
}
