//! One service at the client's default settings. Its program fails, cancels, drops and dawdles, it is redeployed and
//! killed, and an operator changes its topics and its ACLs.

mod checker;
mod deployment;
mod history;
mod instance;
mod operator;
mod planted;
mod programs;
mod rounds;
mod starts;
mod world;

use std::sync::Mutex;

use self::{
    history::{History, Tally},
    programs::Program,
};
use crate::seeds;

/// The programs take turns, so that the default seeds run them all.
fn simulate(seed: u64) -> Result<History, String> {
    let program = Program::ALL[seed as usize % Program::ALL.len()];
    seeds::simulate(seed, async move || rounds::run(program).await)
}

#[test]
fn no_seed_breaks_a_promise() {
    let total = Mutex::new(Tally::default());
    seeds::assert_all_pass("services", |seed| {
        let history = simulate(seed)?;
        let verdict = checker::check(&history);
        total.lock().unwrap().add(&history, &verdict);
        Ok(verdict.violations)
    });
    println!("services: {:?}", total.lock().unwrap());
}

#[test]
fn a_seed_replays_exactly_and_another_differs() {
    seeds::assert_replays(|seed| simulate(seed).unwrap());
}
