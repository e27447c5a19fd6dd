//! The checker itself is checked: each fault is planted in the history of a real run that passes, and must be named.

use std::{sync::LazyLock, time::Duration};

use super::{
    checker::check,
    history::{Event, History, Outcome, Stored, Value},
    simulate,
    world::SESSION,
};
use crate::violation::Kind;

static SOUND: LazyLock<History> = LazyLock::new(|| simulate(0).unwrap());

#[track_caller]
fn assert_caught(kind: Kind, plant: impl FnOnce(&mut History)) {
    assert!(check(&SOUND).is_empty());
    let mut history = SOUND.clone();
    plant(&mut history);
    let found = check(&history);
    assert!(found.iter().any(|violation| violation.kind == kind), "{kind:?} is not among {found:?}");
}

/// Makes the consumers and the processors agree with a changed log, so that only the change itself can be found.
fn reread(history: &mut History) {
    history.entries.retain(|(_, event)| !matches!(event, Event::Read { .. } | Event::Committed { .. }));
    let (at, consumer) = (history.entries.last().unwrap().0, u64::MAX);
    for (partition, log) in (0..).zip(&history.events) {
        history.entries.push((at, Event::Assigned { consumer, partition }));
        let reads =
            log.iter().map(|&Stored { offset, value }| (at, Event::Read { consumer, partition, offset, value }));
        history.entries.extend(reads);
    }
    history.copies = history.events.clone();
}

/// The places in partition 0 of the acknowledged values of the plain producer that has the most there.
fn acknowledged(history: &History) -> Vec<usize> {
    let place = |value| history.events[0].iter().position(|stored| stored.value == value);
    let is_acknowledged = |wanted| {
        let mut events = history.entries.iter().map(|(_, event)| event);
        events.any(|event| matches!(*event, Event::Sent { value, outcome: Outcome::Done(_) } if value == wanted))
    };
    let mut by_producer = std::collections::BTreeMap::<_, Vec<_>>::new();
    for (_, event) in &history.entries {
        if let Event::Sending { value, producer, transaction: None, .. } = *event {
            by_producer.entry(producer).or_default().extend(place(value).filter(|_| is_acknowledged(value)));
        }
    }
    by_producer.into_values().max_by_key(Vec::len).unwrap()
}

/// The values of a transaction of several records that ended so.
fn transaction(history: &History, wanted: Outcome<()>) -> Vec<Value> {
    let values_of = |id| {
        let sends = history.entries.iter().filter_map(move |(_, event)| match *event {
            Event::Sending { value, transaction, .. } if transaction == Some(id) => Some(value),
            _ => None,
        });
        Some(Vec::from_iter(sends)).filter(|values| values.len() > 1)
    };
    let ended = history.entries.iter().find_map(|(_, event)| match *event {
        Event::Ended { transaction, outcome } if outcome == wanted => values_of(transaction),
        _ => None,
    });
    ended.unwrap()
}

fn append(log: &mut Vec<Stored>, value: Value) {
    log.push(Stored { offset: log.last().unwrap().offset + 1, value });
}

/// The places in the history of three reads in a row, by one consumer of one partition.
fn three_reads(history: &History) -> usize {
    let reader = |(_, event): &(_, Event)| match *event {
        Event::Read { consumer, partition, .. } => Some((consumer, partition)),
        _ => None,
    };
    history
        .entries
        .windows(3)
        .position(|run| run.iter().all(|it| reader(it).is_some() && reader(it) == reader(&run[0])))
        .unwrap()
}

#[test]
fn rereading_plants_nothing() {
    let mut history = SOUND.clone();
    reread(&mut history);
    assert!(check(&history).is_empty());
}

#[test]
fn a_loss_is_caught() {
    assert_caught(Kind::Loss, |history| {
        let place = acknowledged(history)[0];
        history.events[0].remove(place);
        reread(history);
    });
    assert_caught(Kind::Loss, |history| history.copies[1].truncate(1));
    assert_caught(Kind::Loss, |history| {
        history.entries.retain(|(_, it)| !matches!(it, Event::Read { partition: 2, .. }))
    });
}

#[test]
fn a_duplicate_is_caught() {
    assert_caught(Kind::Duplicate, |history| {
        let value = history.events[0][0].value;
        append(&mut history.events[1], value);
        reread(history);
    });
    assert_caught(Kind::Duplicate, |history| append(&mut history.copies[0], SOUND.copies[0][0].value));
}

#[test]
fn a_reordering_is_caught() {
    assert_caught(Kind::Reordering, |history| {
        let (places, log) = (acknowledged(history), &mut history.events[0]);
        (log[places[0]].value, log[places[1]].value) = (log[places[1]].value, log[places[0]].value);
        reread(history);
    });
    assert_caught(Kind::Reordering, |history| history.copies[0].swap(0, 1));
}

#[test]
fn an_aborted_read_is_caught() {
    let value = transaction(&SOUND, Outcome::Failed)[0];
    assert_caught(Kind::AbortedRead, |history| append(&mut history.events[0], value));
    assert_caught(Kind::AbortedRead, |history| {
        let index = three_reads(history);
        let Event::Read { value: read, .. } = &mut history.entries[index].1 else { unreachable!() };
        *read = value;
    });
}

#[test]
fn a_torn_or_early_transaction_is_caught() {
    let value = transaction(&SOUND, Outcome::Done(()))[0];
    assert_caught(Kind::TornTransaction, |history| {
        history.events.iter_mut().for_each(|log| log.retain(|it| it.value != value))
    });
    assert_caught(Kind::TornTransaction, |history| {
        history.entries.sort_by_key(|(_, event)| matches!(event, Event::Committing { .. }));
    });
}

#[test]
fn a_consumer_that_skips_or_shares_its_partition_is_caught() {
    let index = three_reads(&SOUND);
    assert_caught(Kind::Jump, |history| drop(history.entries.remove(index + 1)));
    assert_caught(Kind::TwoOwners, |history| {
        let (at, Event::Read { partition, offset, value, .. }) = history.entries[index] else { unreachable!() };
        let consumer = u64::MAX;
        let intruder = [Event::Assigned { consumer, partition }, Event::Read { consumer, partition, offset, value }];
        history.entries.splice(index + 1..index + 1, intruder.map(|event| (at, event)));
    });
}

#[test]
fn a_second_reader_is_excused_only_within_a_session_that_a_deposed_coordinator_gave_it() {
    let is_caught = |misled, since: Duration| {
        let mut history = SOUND.clone();
        reread(&mut history);
        let heard_at = history.entries.last().unwrap().0;
        let read = |consumer, place: usize| {
            let Stored { offset, value } = history.events[0][place];
            Event::Read { consumer, partition: 0, offset, value }
        };
        let [first, second] = [1, 2].map(|consumer| Event::Assigned { consumer, partition: 0 });
        let interleaved = [first, second, read(1, 0), read(2, 0), read(1, 1)];
        history.entries.push((heard_at, Event::HeardByDeposed { consumer: misled }));
        history.entries.extend(interleaved.map(|event| (heard_at + since, event)));
        check(&history).iter().any(|violation| violation.kind == Kind::TwoOwners)
    };
    let just_within = SESSION - Duration::from_millis(1);
    assert!(!is_caught(1, just_within) && !is_caught(2, just_within));
    assert!(is_caught(1, SESSION) && is_caught(2, SESSION) && is_caught(3, Duration::ZERO));
}

#[test]
fn an_offset_that_goes_back_and_a_send_that_hangs_are_caught() {
    let at = SOUND.entries.last().unwrap().0;
    let seen = Event::OffsetSeen { group: super::world::READERS, partition: 0, offset: 0 };
    assert_caught(Kind::OffsetWentBack, |history| history.entries.push((at, seen)));
    assert_caught(Kind::Resolution, |history| {
        history.entries.retain(|(_, event)| !matches!(event, Event::Sent { .. }))
    });
}
