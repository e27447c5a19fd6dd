//! A share group's promises, checked against a history.
//!
//! A program cannot tell when a fault has cost it a lock. So where there were faults, only a delivery whose verdict the
//! broker confirmed is known to have held its record to the end. Where there were none, every delivery did.
//!
//! Like Kafka, the broker also confirms whatever is said of a record that is already behind the group's start offset.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    history::{Event, History, Place, Trouble, Verdict},
    world::{LOCK, RENEWAL, REQUEST_TIMEOUT_MS},
};
use crate::violation::{Violation, require};

/// A record that was acquired can be this long on its way to a program.
const IN_TRANSIT: Duration = LOCK.saturating_add(Duration::from_millis(REQUEST_TIMEOUT_MS + 1000));

/// An event's place in the history, and its time.
#[derive(Debug, Clone, Copy)]
struct Moment {
    index: usize,
    time: Duration,
}

#[derive(Debug)]
struct Delivery {
    id: u64,
    began: Moment,
    ended: Option<(Moment, Verdict)>,
    confirmed: Option<Moment>,
}

impl Delivery {
    fn is_accepted(&self) -> bool {
        self.ended.is_some_and(|(_, verdict)| verdict == Verdict::Accept)
    }

    /// Whether its confirmation shows that it held the record, which no later delivery can have finished by then.
    fn has_held(&self, later: &[Self], is_dead_letter: bool) -> bool {
        let Some(confirmed) = self.confirmed else { return false };
        let may_have_finished = |other: &Self| {
            let is_final =
                |(ended, verdict): (Moment, Verdict)| ended.index < confirmed.index && verdict != Verdict::Release;
            other.began.index < confirmed.index && (is_dead_letter || other.ended.is_some_and(is_final))
        };
        !later.iter().any(may_have_finished)
    }

    /// Whether its confirmation shows that it was acquired after `earlier` was. It does not if the lead may have gone to
    /// `earlier`'s broker and come back, while this one waited in its consumer under the first leader's lock.
    fn has_held_after(&self, earlier: &Self, record: &Place, history: &History) -> bool {
        let Some(confirmed) = self.confirmed else { return false };
        let has_election = |entries: &[(Duration, Event)]| {
            let elected = Event::Elected(record.partition.clone());
            entries.iter().any(|(time, event)| *event == elected && *time + LOCK >= self.began.time)
        };
        let (before, after) = history.entries[..confirmed.index].split_at(earlier.began.index);
        !(has_election(before) && has_election(after))
    }

    fn was_out_at(&self, moment: Moment) -> bool {
        self.ended.is_none_or(|(ended, _)| moment.index < ended.index)
    }
}

pub(super) fn check(history: &History) -> Vec<Violation> {
    let mut violations = Vec::new();
    for (_, event) in &history.entries {
        require!(violations, !matches!(event, Event::Unexpected(_)), Unexpected, "{event:?}");
    }
    let deliveries = deliveries_of(history);
    let written = BTreeSet::from_iter(&history.written);
    for record in &history.written {
        let is_processed = deliveries.get(record).is_some_and(|all| all.iter().any(Delivery::is_accepted));
        require!(violations, is_processed || history.dead_letters.contains(record), Loss, "{record:?}");
    }
    for (record, all) in &deliveries {
        require!(violations, written.contains(record), AbortedRead, "{record:?}");
        let is_dead_letter = history.dead_letters.contains(record);
        for (index, first) in all.iter().enumerate() {
            let later = &all[index + 1..];
            let has_held = first.has_held(later, is_dead_letter);
            for second in later {
                let pair = format!("deliveries {} and {} of {record:?}", first.id, second.id);
                let has_held = [has_held, second.has_held_after(first, record, history)];
                require!(violations, !overlap(first, second, has_held, history.trouble), TwoOwners, "{pair}");
                require!(violations, !follows_accept(first, second, has_held, history.trouble), Duplicate, "{pair}");
            }
        }
    }
    violations
}

fn overlap(first: &Delivery, second: &Delivery, [first_held, second_held]: [bool; 2], trouble: Trouble) -> bool {
    let is_renewed = trouble == Trouble::None && second.began.time < first.began.time + RENEWAL;
    first.was_out_at(second.began) && (is_renewed || (first_held && second_held))
}

fn follows_accept(first: &Delivery, second: &Delivery, [first_held, second_held]: [bool; 2], trouble: Trouble) -> bool {
    let Some(confirmed) = first.confirmed.filter(|_| first.is_accepted()) else { return false };
    let is_after = first_held || second.began.index > confirmed.index;
    let is_fresh = match trouble {
        Trouble::None => true,
        Trouble::Faults => second_held || second.began.time > confirmed.time + IN_TRANSIT,
        Trouble::Splits => second_held,
    };
    is_after && is_fresh
}

/// Each record's, in the order in which they began.
fn deliveries_of(history: &History) -> BTreeMap<&Place, Vec<Delivery>> {
    let mut by_id = BTreeMap::new();
    for (index, (time, event)) in history.entries.iter().enumerate() {
        let moment = Moment { index, time: *time };
        match event {
            Event::Delivered { delivery: id, record } => {
                by_id.insert(*id, (record, Delivery { id: *id, began: moment, ended: None, confirmed: None }));
            }
            Event::Ended { delivery, verdict } => by_id.get_mut(delivery).unwrap().1.ended = Some((moment, *verdict)),
            Event::Confirmed { delivery } => by_id.get_mut(delivery).unwrap().1.confirmed = Some(moment),
            Event::Elected(_) | Event::Unexpected(_) | Event::Note(_) => {}
        }
    }
    let mut by_record = BTreeMap::<_, Vec<Delivery>>::new();
    for (record, delivery) in by_id.into_values() {
        by_record.entry(record).or_default().push(delivery);
    }
    by_record
}
