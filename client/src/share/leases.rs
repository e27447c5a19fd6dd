//! The records that a share consumer holds, and the acknowledgements that it owes. It does no IO.
//!
//! A lease is the records of one partition that came in one response, whose locks therefore expire together. Each of
//! them waits to be taken, is out as a message, or is settled. What stays true:
//!
//! - An offset is acknowledged once, and only under the lease that acquired it. If it is acquired again first, the old
//!   lease is lost, so that an old message cannot release or reject what a new one holds.
//! - One expired lock makes a broker refuse all of a partition's acknowledgements. Each lease's are then sent again alone.
//! - Every [`Outcome`] that was handed out is resolved.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    sync::Arc,
    time::Duration,
};

use ottla_protocol::{
    ErrorCode, TopicPartition, Uuid,
    consumed::OwnedRecord,
    messages::share_acknowledge::{AcknowledgeType, AcknowledgementBatch},
};
use tokio::time::Instant;

use super::outcome::{Outcome, after_failure, lock_lost};
use crate::{Error, Result, time::Alarm};

/// A partition, as share requests name it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PartitionKey {
    pub(super) topic_id: Uuid,
    pub(super) index: i32,
}

/// Leases are numbered in the order in which they came.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LeaseId(u64);

#[derive(Debug)]
pub(super) struct HeldRecord {
    /// Its attempt is its delivery count.
    pub(super) record: OwnedRecord,
    pub(super) offset: i64,
}

/// Where a lease comes from, and for how long.
#[derive(Debug)]
pub(super) struct Grant {
    pub(super) node: i32,
    pub(super) key: PartitionKey,
    pub(super) partition: TopicPartition,
    pub(super) lock_duration: Duration,
}

#[derive(Debug)]
struct Lease {
    grant: Grant,
    /// When the last answer that locked it came. The broker's clock began a little earlier.
    locked_at: Instant,
    renew_until: Instant,
    waiting: VecDeque<HeldRecord>,
    /// The offsets of its messages, ascending.
    out: VecDeque<i64>,
    owed: Owed,
    is_in_flight: bool,
    goes_alone: bool,
    lost: Option<Error>,
}

/// Acknowledgements that have not been sent, or not been answered.
#[derive(Debug, Default)]
struct Owed {
    said: Vec<(Range<i64>, AcknowledgeType)>,
    outcomes: Vec<Arc<Outcome>>,
}

impl Owed {
    fn push(&mut self, offsets: Range<i64>, kind: AcknowledgeType) {
        match self.said.last_mut() {
            Some((last, last_kind)) if last.end == offsets.start && *last_kind == kind => last.end = offsets.end,
            _ => self.said.push((offsets, kind)),
        }
    }

    /// Whether a failure means that work is done again.
    fn finishes_a_record(&self) -> bool {
        self.said.iter().any(|(_, kind)| matches!(kind, AcknowledgeType::Accept | AcknowledgeType::Reject))
    }

    /// Returns the error, if it matters.
    fn resolve(self, result: Result<()>) -> Option<Error> {
        for outcome in &self.outcomes {
            outcome.resolve(result.clone());
        }
        result.err().filter(|_| self.finishes_a_record())
    }
}

impl Lease {
    fn holds_any_of(&self, offsets: &Range<i64>) -> bool {
        let first_out = self.out.get(self.out.partition_point(|offset| *offset < offsets.start));
        let first_waiting = self.waiting.get(self.waiting.partition_point(|held| held.offset < offsets.start));
        first_out.copied().into_iter().chain(first_waiting.map(|held| held.offset)).any(|offset| offset < offsets.end)
            || self.owed.said.iter().any(|(owed, _)| owed.start < offsets.end && offsets.start < owed.end)
    }

    fn half_time(&self) -> Instant {
        self.locked_at + self.grant.lock_duration / 2
    }

    fn is_renewable(&self) -> bool {
        self.lost.is_none() && !self.out.is_empty() && self.half_time() < self.renew_until
    }

    fn is_over(&self) -> bool {
        self.waiting.is_empty() && self.out.is_empty() && self.owed.said.is_empty() && !self.is_in_flight
    }
}

/// Which acknowledgements a request takes. Renewals go apart, since a group may forbid them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Settling,
    Renewing,
}

/// The acknowledgements of one request.
#[derive(Debug)]
pub(super) struct Shipment {
    purpose: Purpose,
    parts: BTreeMap<PartitionKey, Vec<(LeaseId, Owed)>>,
}

impl Shipment {
    pub(super) fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    pub(super) fn purpose(&self) -> Purpose {
        self.purpose
    }

    pub(super) fn batches(&self) -> impl Iterator<Item = (PartitionKey, Vec<AcknowledgementBatch>)> {
        self.parts.iter().map(|(key, leases)| {
            let mut said = Vec::from_iter(leases.iter().flat_map(|(_, owed)| owed.said.iter().cloned()));
            said.sort_unstable_by_key(|(offsets, _)| offsets.start);
            let mut merged = Owed::default();
            for (offsets, kind) in said {
                merged.push(offsets, kind);
            }
            let batches = merged.said.into_iter().map(|(offsets, kind)| AcknowledgementBatch {
                first_offset: offsets.start,
                last_offset: offsets.end - 1,
                acknowledge_types: vec![kind as i8],
            });
            (*key, batches.collect())
        })
    }
}

/// What became of acknowledgements since this was last taken.
#[derive(Debug, Default)]
pub(super) struct Tally {
    pub(super) stored: u64,
    pub(super) failures: Vec<Error>,
}

#[derive(Debug, Default)]
pub(super) struct Leases {
    leases: BTreeMap<LeaseId, Lease>,
    last_id: LeaseId,
    /// The leases that may have records to take, oldest first.
    to_take: VecDeque<LeaseId>,
    out_count: usize,
    tally: Tally,
}

impl Leases {
    pub(super) fn out_count(&self) -> usize {
        self.out_count
    }

    pub(super) fn waiting(&self) -> impl Iterator<Item = &HeldRecord> {
        self.to_take.iter().filter_map(|id| self.leases.get(id)).flat_map(|lease| &lease.waiting)
    }

    pub(super) fn take_tally(&mut self) -> Tally {
        std::mem::take(&mut self.tally)
    }

    pub(super) fn is_lost(&self, id: LeaseId) -> bool {
        self.leases.get(&id).is_none_or(|lease| lease.lost.is_some())
    }

    fn on(&self, node: i32) -> impl Iterator<Item = &Lease> {
        self.leases.values().filter(move |lease| lease.grant.node == node && lease.lost.is_none())
    }

    pub(super) fn has_any_on(&self, node: i32) -> bool {
        self.on(node).next().is_some()
    }

    /// The partitions in which acknowledgements are owed to a node.
    pub(super) fn owed_to(&self, node: i32) -> impl Iterator<Item = PartitionKey> {
        self.on(node).filter(|lease| !lease.owed.said.is_empty()).map(|lease| lease.grant.key)
    }

    pub(super) fn is_renewal_due(&self, node: i32, now: Instant, alarm: &mut Alarm) -> bool {
        let due_at = self.on(node).filter(|lease| lease.is_renewable()).map(Lease::half_time).min();
        due_at.is_some_and(|at| alarm.reached(at, now))
    }

    /// Loses the leases whose offsets a broker has handed out anew, since their locks must have expired.
    pub(super) fn supersede(&mut self, key: PartitionKey, acquired: &[Range<i64>]) {
        let is_superseded =
            |lease: &Lease| lease.grant.key == key && acquired.iter().any(|offsets| lease.holds_any_of(offsets));
        self.lose(is_superseded, "it expired", None);
    }

    pub(super) fn add(
        &mut self,
        grant: Grant,
        records: VecDeque<HeldRecord>,
        gaps: Vec<Range<i64>>,
        now: Instant,
        renew_for: Duration,
    ) {
        let said = gaps.into_iter().map(|gap| (gap, AcknowledgeType::Gap)).collect();
        let lease = Lease {
            grant,
            locked_at: now,
            renew_until: now + renew_for,
            waiting: records,
            out: VecDeque::new(),
            owed: Owed { said, outcomes: Vec::new() },
            is_in_flight: false,
            goes_alone: false,
            lost: None,
        };
        self.last_id.0 += 1;
        self.to_take.push_back(self.last_id);
        self.leases.insert(self.last_id, lease);
    }

    /// The oldest record that waits, which is out from now on.
    pub(super) fn take(&mut self) -> Option<(LeaseId, HeldRecord)> {
        loop {
            let id = *self.to_take.front()?;
            if let Some(lease) = self.leases.get_mut(&id)
                && let Some(held) = lease.waiting.pop_front()
            {
                lease.out.push_back(held.offset);
                self.out_count += 1;
                return Some((id, held));
            }
            self.to_take.pop_front();
        }
    }

    /// Ends a message. Returns its outcome, and whether it is the first that its lease owes.
    pub(super) fn settle(&mut self, id: LeaseId, offset: i64, kind: AcknowledgeType) -> (Arc<Outcome>, bool) {
        let lease = self.leases.get_mut(&id).expect("a lease stays while it has a message out");
        if let Ok(index) = lease.out.binary_search(&offset) {
            lease.out.remove(index);
            self.out_count -= 1;
        }
        let is_first = lease.owed.outcomes.is_empty();
        lease.owed.push(offset..offset + 1, kind);
        if let Some(error) = lease.lost.clone() {
            self.tally.failures.extend(std::mem::take(&mut lease.owed).resolve(Err(error.clone())));
            return (Arc::new(Outcome::failed(error)), true);
        }
        if is_first {
            lease.owed.outcomes.push(Arc::default());
        }
        (lease.owed.outcomes[0].clone(), is_first)
    }

    pub(super) fn renew_until(&mut self, id: LeaseId, at: Instant) {
        if let Some(lease) = self.leases.get_mut(&id) {
            lease.renew_until = lease.renew_until.max(at);
        }
    }

    /// Releases the records that have waited for half of their lock, and loses the leases whose lock has run out.
    pub(super) fn expire(&mut self, now: Instant, alarm: &mut Alarm) {
        for lease in self.leases.values_mut().filter(|lease| !lease.waiting.is_empty()) {
            if alarm.reached(lease.half_time(), now) {
                for held in std::mem::take(&mut lease.waiting) {
                    lease.owed.push(held.offset..held.offset + 1, AcknowledgeType::Release);
                }
            }
        }
        let has_expired =
            |lease: &Lease| !lease.is_in_flight && alarm.reached(lease.locked_at + lease.grant.lock_duration, now);
        self.lose(has_expired, "it expired (share.record.lock.duration.ms, share.lock.renewal.max.ms)", None);
    }

    /// Loses what came from a node, or from one partition there.
    pub(super) fn lose_from(&mut self, node: i32, key: Option<PartitionKey>, cause: &Error) {
        let is_from = |lease: &Lease| lease.grant.node == node && key.is_none_or(|key| key == lease.grant.key);
        self.lose(is_from, "its broker no longer holds it", Some(cause.clone()));
    }

    pub(super) fn lose_all(&mut self, why: &str) {
        self.lose(|_| true, why, None);
    }

    fn lose(&mut self, mut is_lost: impl FnMut(&Lease) -> bool, why: &str, cause: Option<Error>) {
        self.leases.retain(|_, lease| {
            if lease.lost.is_none() && is_lost(lease) {
                let error = lock_lost(&lease.grant.partition, why, cause.clone());
                self.tally.failures.extend(std::mem::take(&mut lease.owed).resolve(Err(error.clone())));
                lease.waiting.clear();
                lease.lost = Some(error);
            }
            !lease.is_over()
        });
    }

    /// Takes what is to be sent to a node, which has no other request in flight.
    pub(super) fn ship(&mut self, node: i32, purpose: Purpose, now: Instant) -> Shipment {
        let mut parts: BTreeMap<PartitionKey, Vec<(LeaseId, Owed)>> = BTreeMap::new();
        let mut closed = Vec::new();
        for (id, lease) in self.leases.iter_mut().filter(|(_, lease)| lease.grant.node == node) {
            let key = lease.grant.key;
            let is_due = match purpose {
                Purpose::Settling => !lease.owed.said.is_empty(),
                Purpose::Renewing => lease.is_renewable() && lease.half_time() <= now,
            };
            if !is_due || closed.contains(&key) || (lease.goes_alone && parts.contains_key(&key)) {
                continue;
            }
            closed.extend(lease.goes_alone.then_some(key));
            let mut owed = Owed::default();
            match purpose {
                Purpose::Settling => owed = std::mem::take(&mut lease.owed),
                Purpose::Renewing => {
                    for &offset in &lease.out {
                        owed.push(offset..offset + 1, AcknowledgeType::Renew);
                    }
                }
            }
            lease.is_in_flight = true;
            parts.entry(key).or_default().push((*id, owed));
        }
        Shipment { purpose, parts }
    }

    /// Takes a broker's answer for each partition of a shipment.
    pub(super) fn on_answered(
        &mut self,
        shipment: Shipment,
        answer: impl Fn(PartitionKey) -> Result<()>,
        now: Instant,
    ) {
        for (key, leases) in shipment.parts {
            let answer = answer(key);
            let has_a_bad_lock =
                answer.as_ref().is_err_and(|error| error.code() == Some(ErrorCode::INVALID_RECORD_STATE));
            let is_shared_refusal = has_a_bad_lock && leases.len() > 1;
            self.tally.stored += u64::from(answer.is_ok() && shipment.purpose == Purpose::Settling);
            for (id, owed) in leases {
                let Some(lease) = self.leases.get_mut(&id) else { continue };
                lease.is_in_flight = false;
                lease.goes_alone |= is_shared_refusal;
                match (shipment.purpose, answer.clone()) {
                    (Purpose::Renewing, Ok(())) => lease.locked_at = now,
                    (Purpose::Renewing, Err(_)) if is_shared_refusal => {}
                    (Purpose::Renewing, Err(error)) => {
                        tracing::warn!(partition = %lease.grant.partition, %error, "a lock cannot be renewed");
                        // It may still be good until it expires, as in a group that forbids renewal.
                        lease.renew_until = lease.locked_at;
                    }
                    (Purpose::Settling, Err(_)) if is_shared_refusal && lease.lost.is_none() => {
                        lease.owed.said.extend(owed.said);
                        lease.owed.outcomes.extend(owed.outcomes);
                    }
                    (Purpose::Settling, answer) => {
                        let result = answer.map_err(|cause| after_failure(&lease.grant.partition, cause));
                        self.tally.failures.extend(owed.resolve(result));
                    }
                }
            }
        }
    }
}
