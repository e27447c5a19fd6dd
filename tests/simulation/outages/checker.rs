//! Judges a history by what Kafka promises. It knows nothing of the clients or the broker.
//!
//! Transactions of different producers may interleave, and markers leave gaps in offsets. Neither is a fault. Nor is it one
//! that a consumer reads another's partition within a session that a [deposed](super::deposed) coordinator has renewed.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    history::{Event, History, Id, Outcome, Stored, Value},
    world::SESSION,
};
use crate::violation::{Violation, require};

struct Send {
    began: Duration,
    producer: Id,
    partition: i32,
    transaction: Option<Id>,
    outcome: Option<Outcome<i64>>,
}

#[derive(Default)]
struct Transaction {
    values: Vec<Value>,
    /// The place in the history at which its commit began.
    commit_index: Option<usize>,
    outcome: Option<Outcome<()>>,
}

struct Checker<'a> {
    history: &'a History,
    sends: BTreeMap<Value, Send>,
    transactions: BTreeMap<Id, Transaction>,
    violations: Vec<Violation>,
}

pub(super) fn check(history: &History) -> Vec<Violation> {
    let mut checker =
        Checker { history, sends: BTreeMap::new(), transactions: BTreeMap::new(), violations: Vec::new() };
    checker.gather();
    checker.check_log();
    checker.check_reads();
    checker.check_offsets();
    checker.check_copies();
    checker.violations
}

impl Checker<'_> {
    fn gather(&mut self) {
        let found = &mut self.violations;
        for (index, (at, event)) in self.history.entries.iter().enumerate() {
            match *event {
                Event::Sending { value, producer, partition, transaction } => {
                    self.sends.insert(value, Send { began: *at, producer, partition, transaction, outcome: None });
                    if let Some(id) = transaction {
                        self.transactions.entry(id).or_default().values.push(value);
                    }
                }
                Event::Sent { value, outcome } => {
                    let send = self.sends.get_mut(&value).expect("a send is logged when it starts");
                    require!(found, send.outcome.replace(outcome).is_none(), Resolution, "{value} resolved twice");
                    let took = *at - send.began;
                    require!(found, took <= self.history.send_deadline, Resolution, "{value} took {took:?}");
                }
                Event::Committing { transaction } => {
                    self.transactions.entry(transaction).or_default().commit_index = Some(index);
                }
                Event::Ended { transaction, outcome } => {
                    self.transactions.entry(transaction).or_default().outcome = Some(outcome);
                }
                Event::Unexpected(ref what) => require!(found, false, Unexpected, "at {at:?}, {what}"),
                _ => {}
            }
        }
        for (value, send) in &self.sends {
            require!(found, send.outcome.is_some(), Resolution, "{value} never resolved");
        }
    }

    /// Why a value must not be seen by a `read_committed` reader, if so.
    fn forbids(&self, value: Value) -> Option<&'static str> {
        let Some(send) = self.sends.get(&value) else { return Some("was never sent") };
        match send.transaction.map(|id| &self.transactions[&id]) {
            _ if send.outcome == Some(Outcome::Failed) => Some("failed"),
            Some(Transaction { commit_index: None, .. }) => Some("is in a transaction that was never committed"),
            Some(Transaction { outcome: Some(Outcome::Failed), .. }) => Some("is in an aborted transaction"),
            _ => None,
        }
    }

    fn check_log(&mut self) {
        let (mut places, mut found) = (BTreeMap::new(), Vec::new());
        for (partition, log) in (0..).zip(&self.history.events) {
            let mut latest = BTreeMap::new();
            for &Stored { offset, value } in log {
                let earlier = places.insert(value, (partition, offset));
                require!(found, earlier.is_none(), Duplicate, "{value} is at {earlier:?} and at {partition}@{offset}");
                let reason = self.forbids(value);
                require!(found, reason.is_none(), AbortedRead, "{value} is at {partition}@{offset}, and {reason:?}");
                let before = self.sends.get(&value).and_then(|send| latest.insert(send.producer, value));
                require!(found, before <= Some(value), Reordering, "{value} is behind {before:?} in {partition}");
            }
        }
        for (value, send) in &self.sends {
            let place = places.get(value);
            let transaction = send.transaction.map(|id| &self.transactions[&id]);
            let is_owed = match transaction {
                Some(transaction) => transaction.outcome == Some(Outcome::Done(())),
                None => matches!(send.outcome, Some(Outcome::Done(_))),
            };
            require!(found, place.is_some() || !is_owed, Loss, "{value} was acknowledged, and is not in the log");
            if let (Some(Outcome::Done(offset)), Some(&place)) = (send.outcome, place) {
                let told = (send.partition, offset);
                require!(found, place == told, Conflict, "{value} was acknowledged at {told:?}, and is at {place:?}");
            }
        }
        for (id, Transaction { values, .. }) in &self.transactions {
            let visible = values.iter().filter(|value| places.contains_key(value)).count();
            let is_whole = visible == 0 || visible == values.len();
            require!(found, is_whole, TornTransaction, "{visible} of {values:?} are visible, in transaction {id}");
        }
        self.violations.extend(found);
    }

    fn check_reads(&mut self) {
        /// One consumer's hold on one partition.
        struct Tenancy {
            /// The place in the log of what it read last.
            last: Option<usize>,
            /// What the group had been told is committed, when it began.
            floor: i64,
        }
        let (mut tenancies, mut last_reader, mut found) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
        let (mut committed, mut delivered) = (BTreeMap::new(), BTreeSet::new());
        let mut misled_until = BTreeMap::new();
        for (index, (at, event)) in self.history.entries.iter().enumerate() {
            let (consumer, partition, offset, value) = match *event {
                Event::Read { consumer, partition, offset, value } => (consumer, partition, offset, value),
                Event::Assigned { consumer, partition } => {
                    let floor = committed.get(&partition).copied().unwrap_or(0);
                    tenancies.insert((consumer, partition), Tenancy { last: None, floor });
                    continue;
                }
                Event::Released { consumer, partition } => {
                    tenancies.remove(&(consumer, partition));
                    continue;
                }
                Event::Committed { partition, offset } => {
                    committed.insert(partition, offset);
                    continue;
                }
                Event::HeardByDeposed { consumer } => {
                    misled_until.insert(consumer, *at + SESSION);
                    continue;
                }
                _ => continue,
            };
            let what = format_args!("at {at:?}, consumer {consumer} read {value} at {partition}@{offset}");
            let reason = self.forbids(value);
            require!(found, reason.is_none(), AbortedRead, "{what}, which {reason:?}");
            let transaction = self.sends.get(&value).and_then(|send| send.transaction);
            let commit_index = transaction.and_then(|id| self.transactions[&id].commit_index);
            require!(found, commit_index < Some(index), TornTransaction, "{what}, before its commit");
            let log = &self.history.events[partition as usize];
            let place = log.binary_search_by_key(&offset, |stored| stored.offset).ok();
            let stored = place.map(|place| log[place].value);
            require!(found, stored == Some(value), Conflict, "{what}, where the log has {stored:?}");
            delivered.insert(value);

            let is_misled = misled_until.get(&consumer).is_some_and(|until| at < until);
            let (before, was_misled) = last_reader.insert(partition, (consumer, is_misled)).unzip();
            let Some(tenancy) = tenancies.get_mut(&(consumer, partition)) else {
                require!(found, false, TwoOwners, "{what}, without having the partition");
                continue;
            };
            match std::mem::replace(&mut tenancy.last, place) {
                None => require!(found, offset >= tenancy.floor, OffsetWentBack, "{what}, below {}", tenancy.floor),
                Some(last) => {
                    let is_excused = is_misled || was_misled == Some(true);
                    require!(
                        found,
                        before == Some(consumer) || is_excused,
                        TwoOwners,
                        "{what}, between reads of {before:?}"
                    );
                    require!(found, place == Some(last + 1), Jump, "{what}, after offset {}", log[last].offset);
                }
            }
        }
        for Stored { offset, value } in self.history.events.iter().flatten() {
            require!(found, delivered.contains(value), Loss, "no consumer got {value}, at offset {offset}");
        }
        self.violations.extend(found);
    }

    fn check_offsets(&mut self) {
        let mut latest = BTreeMap::new();
        for (at, event) in &self.history.entries {
            if let Event::OffsetSeen { group, partition, offset } = *event {
                let before = latest.insert((group, partition), offset);
                let what = format_args!("at {at:?}, {group} has {offset} for {partition}, after {before:?}");
                require!(self.violations, before <= Some(offset), OffsetWentBack, "{what}");
            }
        }
    }

    /// Exactly-once processing leaves each partition's copy equal to it.
    fn check_copies(&mut self) {
        let found = &mut self.violations;
        for (partition, (events, copies)) in self.history.events.iter().zip(&self.history.copies).enumerate() {
            let [events, copies] = [events, copies].map(|log| Vec::from_iter(log.iter().map(|stored| stored.value)));
            let (wanted, copied) = (BTreeSet::from_iter(&events), BTreeSet::from_iter(&copies));
            let (missing, extra) = (wanted.difference(&copied).next(), copied.difference(&wanted).next());
            require!(found, missing.is_none(), Loss, "{missing:?} of partition {partition} was not copied");
            require!(found, extra.is_none(), AbortedRead, "{extra:?} was copied, and is not in partition {partition}");
            require!(
                found,
                copied.len() == copies.len(),
                Duplicate,
                "a value of partition {partition} was copied twice"
            );
            let is_comparable = wanted == copied && events.len() == copies.len();
            require!(found, !is_comparable || events == copies, Reordering, "the copy of {partition} is out of order");
        }
    }
}
