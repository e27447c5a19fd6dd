//! The state of each record of one share-partition, from its start offset to the last one that was acquired.
//!
//! It does no IO. Inputs: batches that were read, acknowledgements, and the time. What stays true:
//!
//! - A record has at most one holder, and only its holder can acknowledge it.
//! - A request's acknowledgements take effect together or not at all.
//! - The start offset moves only over finished records.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use ottla_protocol::{
    ErrorCode,
    messages::{share_acknowledge::AcknowledgeType, share_fetch::AcquiredRecords},
};

use crate::{
    error::Refusal,
    settings::ShareGroupSettings,
    share_state::{DeliveryRun, DeliveryState, ShareState},
};

/// What a member says of some offsets.
#[derive(Debug, Clone)]
pub(crate) struct Acknowledgement {
    pub(crate) offsets: Range<i64>,
    pub(crate) kind: AcknowledgeType,
}

#[derive(Debug, Clone, PartialEq)]
struct Lock {
    holder: Arc<str>,
    expires_ms: i64,
}

/// How an offset has fared. It has a lock exactly while it is acquired.
#[derive(Debug, Clone, PartialEq)]
struct Delivery {
    state: DeliveryState,
    count: i16,
    lock: Option<Lock>,
}

impl Delivery {
    const NONE_YET: Self = Self { state: DeliveryState::Available, count: 0, lock: None };

    fn settle(&mut self, state: DeliveryState) {
        self.state = state;
        self.lock = None;
    }

    fn give_up(&mut self, settings: &ShareGroupSettings) {
        let has_dead_letters = settings.dead_letter_topic.is_some();
        self.settle(if has_dead_letters { DeliveryState::Archiving } else { DeliveryState::Archived });
    }

    fn release(&mut self, settings: &ShareGroupSettings) {
        if self.count >= settings.delivery_limit {
            self.give_up(settings)
        } else {
            self.settle(DeliveryState::Available)
        }
    }
}

/// The offsets that a fetch should read and acquire.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Wanted {
    pub(super) offsets: Range<i64>,
    /// Whether it may go on to the end of its last batch.
    pub(super) may_round_up: bool,
}

#[derive(Debug)]
pub(super) struct DeliveryWindow {
    start: i64,
    /// Each entry holds from its offset up to the next entry's, and no two neighbours are equal. The first is at the
    /// start, and the last is `NONE_YET`, for all that has never been acquired.
    runs: BTreeMap<i64, Delivery>,
    /// What the start has moved over since this was last taken.
    passed: Vec<DeliveryRun>,
    /// Rises with each change that must be stored. Those are also the changes that may let a waiting fetch go on.
    version: u64,
}

impl DeliveryWindow {
    pub(super) fn restore(stored: &ShareState) -> Self {
        let start = stored.start_offset;
        let mut window = Self { start, runs: [(start, Delivery::NONE_YET)].into(), passed: Vec::new(), version: 0 };
        for DeliveryRun { offsets, state, delivery_count } in stored.runs() {
            window.change(offsets, |delivery| *delivery = Delivery { state, count: delivery_count, lock: None });
        }
        window
    }

    pub(super) fn to_stored(&self) -> ShareState {
        let unlocked = self.runs().map(|run| match run.state {
            DeliveryState::Acquired => {
                DeliveryRun { state: DeliveryState::Available, delivery_count: run.delivery_count - 1, ..run }
            }
            _ => run,
        });
        let runs = unlocked.filter(|run| run.state != DeliveryState::Available || run.delivery_count > 0);
        ShareState { start_offset: self.start, runs: runs.map(Into::into).collect() }
    }

    pub(super) fn start(&self) -> i64 {
        self.start
    }

    pub(super) fn version(&self) -> u64 {
        self.version
    }

    pub(super) fn take_passed(&mut self) -> Vec<DeliveryRun> {
        std::mem::take(&mut self.passed)
    }

    /// From the start to the last offset that was ever acquired.
    pub(super) fn runs(&self) -> impl Iterator<Item = DeliveryRun> {
        let runs = self.within(self.start..self.end());
        runs.map(|(offsets, delivery)| DeliveryRun { offsets, state: delivery.state, delivery_count: delivery.count })
    }

    fn end(&self) -> i64 {
        self.runs.last_key_value().map_or(self.start, |(offset, _)| *offset)
    }

    /// The runs that meet `offsets`, cut to them.
    fn within(&self, offsets: Range<i64>) -> impl Iterator<Item = (Range<i64>, &Delivery)> {
        let first = self.runs.range(..=offsets.start).next_back().map_or(self.start, |(first, _)| *first);
        let ends = self.runs.range(first..).skip(1).map(|(next, _)| *next).chain([i64::MAX]);
        let runs = self.runs.range(first..).zip(ends);
        runs.map(move |((first, delivery), end)| (offsets.start.max(*first)..offsets.end.min(end), delivery))
            .take_while(|(offsets, _)| !offsets.is_empty())
    }

    /// Applies `change` to each run of these offsets, as far as they are not below the start.
    fn change(&mut self, offsets: Range<i64>, mut change: impl FnMut(&mut Delivery)) {
        let offsets = offsets.start.max(self.start)..offsets.end;
        if offsets.is_empty() {
            return;
        }
        for edge in [offsets.start, offsets.end] {
            if let Some((_, delivery)) = self.runs.range(..=edge).next_back() {
                self.runs.insert(edge, delivery.clone());
            }
        }
        for (_, delivery) in self.runs.range_mut(offsets.clone()) {
            change(delivery);
        }
        let mut previous = self.runs.range(..offsets.start).next_back().map(|(_, delivery)| delivery);
        let mut repeated = Vec::new();
        for (first, delivery) in self.runs.range(offsets.start..=offsets.end) {
            repeated.extend((previous.replace(delivery) == Some(delivery)).then_some(*first));
        }
        for first in repeated {
            self.runs.remove(&first);
        }
    }

    /// Changes the runs of `offsets` that are `affected` in a way that must be stored, and moves the start.
    fn settle(&mut self, offsets: Range<i64>, affected: impl Fn(&Delivery) -> bool, change: impl Fn(&mut Delivery)) {
        if !self.within(offsets.clone()).any(|(_, delivery)| affected(delivery)) {
            return;
        }
        self.change(offsets, |delivery| {
            if affected(delivery) {
                change(delivery);
            }
        });
        self.version += 1;
        loop {
            let Some(run) = self.runs().next().filter(|run| run.state.is_finished()) else { return };
            self.runs.pop_first();
            self.start = run.offsets.end;
            self.passed.push(run);
        }
    }

    /// Gives up on the offsets that nobody holds, because the log has no record there that the group may read.
    pub(super) fn archive(&mut self, offsets: Range<i64>) {
        self.settle(offsets, |it| it.state == DeliveryState::Available, |it| it.settle(DeliveryState::Archived));
    }

    /// What to read for up to `max_records` more records, if any can be acquired before `log_end`.
    pub(super) fn wanted(&self, max_records: i64, log_end: i64, settings: &ShareGroupSettings) -> Option<Wanted> {
        let limit = log_end.min(self.end().max(self.start.saturating_add(settings.max_locks)));
        let mut available = self.within(self.start..limit).filter(|(_, it)| it.state == DeliveryState::Available);
        let (first, delivery) = available.next().filter(|_| max_records > 0)?;
        let length = |offsets: &Range<i64>| offsets.end - offsets.start;
        if let Some(most) = throttled(delivery.count, length(&first), settings) {
            return Some(Wanted { offsets: first.start..first.start + most.min(max_records), may_round_up: false });
        }
        let mut wanted = Wanted { offsets: first.start..first.start, may_round_up: false };
        let mut left = max_records;
        for (offsets, delivery) in [(first, delivery)].into_iter().chain(available) {
            if left == 0 || throttled(delivery.count, 1, settings).is_some() {
                break;
            }
            let taken = left.min(length(&offsets));
            wanted.offsets.end = offsets.start + taken;
            left -= taken;
        }
        let mut later = self.within(wanted.offsets.end..self.end());
        wanted.may_round_up =
            !later.any(|(_, it)| it.state == DeliveryState::Available && throttled(it.count, 1, settings).is_some());
        Some(wanted)
    }

    /// Locks for `member` the offsets that are available among these.
    pub(super) fn acquire(&mut self, member: &Arc<str>, offsets: Range<i64>, expires_ms: i64) -> Vec<AcquiredRecords> {
        let available = self.within(offsets.clone()).filter(|(_, it)| it.state == DeliveryState::Available);
        let acquired = available.map(|(offsets, delivery)| AcquiredRecords {
            first_offset: offsets.start,
            last_offset: offsets.end - 1,
            delivery_count: delivery.count.saturating_add(1),
        });
        let acquired = acquired.collect();
        self.change(offsets, |delivery| {
            if delivery.state == DeliveryState::Available {
                let lock = Some(Lock { holder: member.clone(), expires_ms });
                *delivery = Delivery { state: DeliveryState::Acquired, count: delivery.count.saturating_add(1), lock };
            }
        });
        acquired
    }

    /// Offsets below the start are ignored, since retention may have moved it.
    pub(super) fn acknowledge(
        &mut self,
        member: &str,
        acknowledgements: &[Acknowledgement],
        settings: &ShareGroupSettings,
        now_ms: i64,
    ) -> Result<(), Refusal> {
        for Acknowledgement { offsets, kind } in acknowledgements {
            self.check(member, offsets.clone())?;
            if *kind == AcknowledgeType::Renew && !settings.renews {
                return Err(Refusal::new(ErrorCode::INVALID_RECORD_STATE, "The group does not allow renewing locks."));
            }
        }
        for Acknowledgement { offsets, kind } in acknowledgements.iter().cloned() {
            let all = |_: &Delivery| true;
            match kind {
                AcknowledgeType::Accept => self.settle(offsets, all, |it| it.settle(DeliveryState::Acknowledged)),
                AcknowledgeType::Gap => self.settle(offsets, all, |it| it.settle(DeliveryState::Archived)),
                AcknowledgeType::Reject => self.settle(offsets, all, |it| it.give_up(settings)),
                AcknowledgeType::Release => self.settle(offsets, all, |it| it.release(settings)),
                AcknowledgeType::Renew => self.change(offsets, |delivery| {
                    if let Some(lock) = &mut delivery.lock {
                        lock.expires_ms = now_ms.saturating_add(settings.lock_duration_ms.into());
                    }
                }),
            }
        }
        Ok(())
    }

    fn check(&self, member: &str, offsets: Range<i64>) -> Result<(), Refusal> {
        let is_held = |delivery: &Delivery| delivery.lock.as_ref().is_some_and(|lock| *lock.holder == *member);
        if offsets.end <= self.start {
            Ok(())
        } else if offsets.end > self.end() && self.end() > self.start {
            Err(Refusal::new(ErrorCode::INVALID_REQUEST, "The last offset in request is past acquired records."))
        } else if self.within(offsets).all(|(_, delivery)| is_held(delivery)) {
            Ok(())
        } else {
            Err(Refusal::new(ErrorCode::INVALID_RECORD_STATE, "The member does not hold the lock of the record."))
        }
    }

    /// Releases all that a member holds.
    pub(super) fn release_held_by(&mut self, member: &str, settings: &ShareGroupSettings) {
        self.release_where(|lock| *lock.holder == *member, settings);
    }

    pub(super) fn expire_locks(&mut self, now_ms: i64, settings: &ShareGroupSettings) {
        self.release_where(|lock| lock.expires_ms <= now_ms, settings);
    }

    fn release_where(&mut self, is_released: impl Fn(&Lock) -> bool, settings: &ShareGroupSettings) {
        self.settle(self.start..self.end(), |it| it.lock.as_ref().is_some_and(&is_released), |it| it.release(settings));
    }

    /// `i64::MAX` if there is no lock.
    pub(super) fn next_expiry_ms(&self) -> i64 {
        self.runs.values().filter_map(|it| Some(it.lock.as_ref()?.expires_ms)).min().unwrap_or(i64::MAX)
    }

    /// The first records that wait to become dead letters.
    pub(super) fn next_to_archive(&self) -> Option<DeliveryRun> {
        self.runs().find(|run| run.state == DeliveryState::Archiving)
    }

    pub(super) fn on_archived(&mut self, offsets: Range<i64>) {
        self.settle(offsets, |it| it.state == DeliveryState::Archiving, |it| it.settle(DeliveryState::Archived));
    }
}

/// How many of `length` records may be delivered together, if they have been delivered so often that there is a limit.
///
/// One bad record would otherwise use up the deliveries of all that are fetched with it. So each further delivery takes
/// half as many, and a record's last is for it alone.
fn throttled(deliveries: i16, length: i64, settings: &ShareGroupSettings) -> Option<i64> {
    let limit = settings.delivery_limit;
    let halvings = u32::try_from(deliveries - (limit - limit / 2).max(2)).ok()? + 1;
    Some(if deliveries >= limit - 1 { 1 } else { length.checked_shr(halvings).unwrap_or(0).max(1) })
}

#[cfg(test)]
mod tests {
    use AcknowledgeType::{Accept, Reject, Release, Renew};
    use DeliveryState::{Acknowledged, Acquired, Archived, Archiving, Available};

    use super::*;
    use crate::settings::{Layers, NodeSettings};

    fn settings() -> ShareGroupSettings {
        NodeSettings::new(Layers::default(), 1).shares.of_group(None)
    }

    fn window() -> DeliveryWindow {
        DeliveryWindow::restore(&ShareState::starting_at(0))
    }

    impl DeliveryWindow {
        fn fetch(&mut self, member: &str, max_records: i64) -> Vec<(i64, i64, i16)> {
            let Some(wanted) = self.wanted(max_records, 10_000, &settings()) else { return Vec::new() };
            let acquired = self.acquire(&member.into(), wanted.offsets, 30_000);
            acquired.into_iter().map(|it| (it.first_offset, it.last_offset, it.delivery_count)).collect()
        }

        fn say(&mut self, member: &str, said: &[(Range<i64>, AcknowledgeType)]) -> Result<(), ErrorCode> {
            let said = Vec::from_iter(said.iter().cloned().map(|(offsets, kind)| Acknowledgement { offsets, kind }));
            Ok(self.acknowledge(member, &said, &settings(), 20_000)?)
        }

        fn outline(&self) -> Vec<(Range<i64>, DeliveryState)> {
            self.runs().map(|run| (run.offsets, run.state)).collect()
        }
    }

    #[test]
    fn the_start_moves_over_finished_records_and_released_ones_come_first() {
        let mut window = window();
        assert_eq!(window.fetch("a", 5), [(0, 4, 1)]);
        assert_eq!(window.fetch("b", 5), [(5, 9, 1)]);
        window.say("a", &[(0..2, Accept), (2..3, Release), (3..5, Reject)]).unwrap();
        assert_eq!(window.outline(), [(2..3, Available), (3..5, Archived), (5..10, Acquired)]);
        assert_eq!(window.fetch("b", 3), [(2, 2, 2), (10, 11, 1)]);
        window.say("b", &[(2..3, Accept), (5..12, Accept)]).unwrap();
        assert_eq!(window.to_stored(), ShareState::starting_at(12));
    }

    #[test]
    fn one_record_that_the_member_does_not_hold_undoes_its_whole_request() {
        let mut window = window();
        window.fetch("a", 2);
        window.fetch("b", 2);
        assert_eq!(window.say("a", &[(0..2, Accept), (2..3, Accept)]), Err(ErrorCode::INVALID_RECORD_STATE));
        assert_eq!(window.say("a", &[(0..2, Accept), (4..5, Accept)]), Err(ErrorCode::INVALID_REQUEST));
        assert_eq!(window.outline(), [(0..2, Acquired), (2..4, Acquired)]);
    }

    #[test]
    fn a_lock_expires_unless_it_is_renewed_and_is_never_stored() {
        let mut window = window();
        window.fetch("a", 3);
        window.say("a", &[(1..2, Renew), (2..3, Accept)]).unwrap();
        window.expire_locks(30_000, &settings());
        assert_eq!(window.outline(), [(0..1, Available), (1..2, Acquired), (2..3, Acknowledged)]);
        assert_eq!(window.next_expiry_ms(), 50_000);
        assert_eq!(DeliveryWindow::restore(&window.to_stored()).fetch("b", 3), [(0, 0, 2), (1, 1, 1), (3, 3, 1)]);
    }

    #[test]
    fn one_slow_record_stops_its_partition_at_the_limit_of_locks() {
        let mut window = window();
        assert_eq!(window.fetch("a", 5000), [(0, 1999, 1)]);
        window.say("a", &[(1..2000, Accept)]).unwrap();
        assert_eq!(window.fetch("a", 1), []);
        window.say("a", &[(0..1, Accept)]).unwrap();
        assert_eq!(window.fetch("a", 1), [(2000, 2000, 1)]);
    }

    #[test]
    fn repeated_deliveries_shrink_and_end_alone_at_the_limit() {
        let mut window = window();
        for expected in [(0, 7, 1), (0, 7, 2), (0, 7, 3), (0, 3, 4), (0, 0, 5)] {
            assert_eq!(window.fetch("a", 8), [expected]);
            window.release_held_by("a", &settings());
        }
        assert_eq!(window.take_passed(), [DeliveryRun { offsets: 0..1, state: Archived, delivery_count: 5 }]);
    }

    #[test]
    fn a_dead_letter_holds_the_start_until_it_is_written_even_across_a_restart() {
        let settings = ShareGroupSettings { dead_letter_topic: Some("dlq.t".into()), ..settings() };
        let mut window = window();
        window.fetch("a", 2);
        window.acknowledge("a", &[Acknowledgement { offsets: 0..2, kind: Reject }], &settings, 0).unwrap();
        let mut window = DeliveryWindow::restore(&window.to_stored());
        assert_eq!(window.outline(), [(0..2, Archiving)]);
        window.on_archived(0..2);
        assert_eq!(window.start(), 2);
    }
}
