//! A share group whose members accept, release, reject, dawdle and stop at random, on a cluster that fails.

mod checker;
mod history;
mod programs;
mod world;

use self::history::{Event, History, Trouble, Verdict};
use crate::{seeds, violation::Kind};

fn simulate(seed: u64) -> Result<History, String> {
    let trouble = [Trouble::None, Trouble::Faults, Trouble::Splits, Trouble::Faults][seed as usize % 4];
    seeds::simulate(seed, async move || world::run(trouble).await)
}

#[test]
fn no_seed_breaks_a_promise() {
    seeds::assert_all_pass("shares", |seed| Ok(checker::check(&simulate(seed)?)));
}

#[test]
fn a_seed_replays_exactly_and_another_differs() {
    seeds::assert_replays(|seed| simulate(seed).unwrap().entries);
}

#[test]
fn every_check_can_fail() {
    for sound in [0, 1, 2].map(|seed| simulate(seed).unwrap()) {
        assert!(checker::check(&sound).is_empty());
        let position = |wanted: &dyn Fn(&Event) -> bool| sound.entries.iter().position(|(_, event)| wanted(event));
        let is_confirmed = |delivery| position(&|event| *event == Event::Confirmed { delivery }).is_some();
        let is_accept =
            |it: &Event| matches!(*it, Event::Ended { delivery, verdict: Verdict::Accept } if is_confirmed(delivery));
        let ended = position(&is_accept).unwrap();
        let Event::Ended { delivery: accepted, .. } = sound.entries[ended].1 else { unreachable!() };
        let began = position(&|event| matches!(event, Event::Delivered { delivery, .. } if *delivery == accepted));
        let (time, Event::Delivered { record, .. }) = sound.entries[began.unwrap()].clone() else { unreachable!() };
        let delivery = u64::MAX;
        let again =
            [Event::Delivered { delivery, record: record.clone() }, Event::Confirmed { delivery }].map(|it| (time, it));

        let finds = |kind, plant: &dyn Fn(&mut History)| {
            let mut history = sound.clone();
            plant(&mut history);
            assert!(checker::check(&history).iter().any(|violation| violation.kind == kind), "{kind:?}");
        };
        finds(Kind::Loss, &|history| history.dead_letters.clear());
        finds(Kind::Loss, &|history| history.written.push(history::Place { offset: i64::MAX, ..record.clone() }));
        finds(Kind::AbortedRead, &|history| history.written.retain(|written| *written != record));
        finds(Kind::TwoOwners, &|history| drop(history.entries.splice(ended..ended, again.clone())));
        finds(Kind::Duplicate, &|history| history.entries.extend(again.clone()));
        finds(Kind::Unexpected, &|history| history.entries.push((time, Event::Unexpected("an error".into()))));
    }
}
