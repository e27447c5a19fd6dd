//! A transactional producer's state, and the one request that it needs next.
//!
//! A transaction goes from `Idle` through `Open` to `Committing` or `Aborting`, and back to `Idle`. A commit that cannot
//! succeed turns into an abort. `Broken` is final. The machine does no IO, and has at most one request in flight.
//!
//! - A commit is reported as aborted only if no attempt at it can have been applied.
//! - Under the second version of the protocol (KIP-890) every transaction has its own epoch. Under the first, a new
//!   epoch is fetched after an abort, and after any request that went unanswered: that request may still arrive, and
//!   would otherwise act on the next transaction.
//! - A producer whose transactional id has expired is fenced. It cannot tell whether it was only idle, or was replaced
//!   by another whose work it would now repeat.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use ottla_protocol::{ErrorCode, TopicPartition};
use tokio::{sync::oneshot, time::Instant};

use super::{
    calls::{CoordinatorCall, CoordinatorReply, CoordinatorRequest, TransactionStep},
    pacing::Pacing,
};
use crate::{
    Error, ErrorKind, Result,
    metadata::{Coordinated, Coordinator},
    producer::{
        incomplete::IncompleteBatches,
        producer_id::{ProducerIdAndEpoch, ProducerProtocol},
    },
    telemetry::Stall,
    time::{Alarm, Backoff},
    transaction_offsets::{GroupOffsets, OffsetSource, TransactionOutcome},
};

/// The coordinator is busy with the last transaction's markers for only a moment, and that happens all the time.
const FIRST_BUSY_WAIT: Duration = Duration::from_millis(2);
const LONGEST_BUSY_WAIT: Duration = Duration::from_millis(200);

/// The caller of `commit` or `abort`.
#[derive(Debug)]
pub(super) struct EndWaiter {
    pub(super) reply: oneshot::Sender<Result<()>>,
    pub(super) deadline: Instant,
}

#[derive(Debug)]
enum Phase {
    Idle,
    Open,
    Committing,
    /// Holds the reason, if the application had asked for a commit.
    Aborting(Option<Error>),
    /// The producer is fenced, or its sender has ended.
    Broken(Error),
}

/// What one transaction has touched, and what it still has to tell its coordinators.
#[derive(Debug, Default)]
struct TransactionScope {
    /// Under the first version of the protocol, a partition or group must be added before it is written to.
    added_partitions: BTreeSet<TopicPartition>,
    wanted_partitions: BTreeSet<TopicPartition>,
    added_groups: BTreeSet<String>,
    /// Not yet stored.
    offsets: VecDeque<GroupOffsets>,
    /// The consumers that must hear how the transaction ends.
    sources: Vec<Arc<dyn OffsetSource>>,
    /// Some request may have opened the transaction at the coordinator.
    has_begun: bool,
    /// Some attempt to commit ended without a definite refusal.
    may_be_committed: bool,
}

impl TransactionScope {
    /// Tells the consumers whose offsets are in the transaction how it ends, unless they have been told.
    fn tell_consumers(&mut self, outcome: TransactionOutcome) {
        for source in self.sources.drain(..) {
            source.on_ended(outcome);
        }
    }
}

#[derive(Debug)]
struct InFlightCall {
    /// The coordinator that is being asked or looked up.
    of: Coordinated,
    /// `None` for a lookup.
    step: Option<TransactionStep>,
}

#[derive(Debug)]
pub(in crate::producer) struct TransactionMachine {
    transactional_id: String,
    timeout_ms: i32,
    phase: Phase,
    identity: Option<ProducerIdAndEpoch>,
    needs_new_epoch: bool,
    scope: TransactionScope,
    waiter: Option<EndWaiter>,
    coordinators: BTreeMap<Coordinated, Coordinator>,
    in_flight: Option<InFlightCall>,
    asked_at: Option<Instant>,
    pacing: Pacing,
    backoff: Backoff,
    busy_backoff: Backoff,
    last_error: Option<Error>,
    failing_since: Option<Instant>,
    stall: Stall,
    /// The first failure whose caller had stopped waiting.
    unreported_failure: Option<Error>,
}

impl TransactionMachine {
    pub(in crate::producer) fn new(transactional_id: String, timeout_ms: i32, backoff: Backoff) -> Self {
        Self {
            transactional_id,
            timeout_ms,
            phase: Phase::Idle,
            identity: None,
            needs_new_epoch: true,
            scope: TransactionScope::default(),
            waiter: None,
            coordinators: BTreeMap::new(),
            in_flight: None,
            asked_at: None,
            pacing: Pacing::default(),
            backoff,
            busy_backoff: Backoff::new(FIRST_BUSY_WAIT, LONGEST_BUSY_WAIT),
            last_error: None,
            failing_since: None,
            stall: Stall::default(),
            unreported_failure: None,
        }
    }

    pub(in crate::producer) fn identity(&self) -> Option<ProducerIdAndEpoch> {
        self.identity
    }

    /// Takes the failure of a commit that nobody awaited, if there is one and `filter` accepts it.
    pub(super) fn take_unreported_failure(&mut self, filter: impl FnOnce(&Error) -> bool) -> Option<Error> {
        self.unreported_failure.take_if(|error| filter(error))
    }

    pub(in crate::producer) fn last_error(&self) -> Option<Error> {
        self.last_error.clone()
    }

    /// Whether no transaction is open or ending.
    pub(in crate::producer) fn is_at_rest(&self) -> bool {
        matches!(self.phase, Phase::Idle | Phase::Broken(_))
    }

    /// Whether a transaction can begin, once that is known.
    pub(super) fn readiness(&self) -> Option<Result<()>> {
        match &self.phase {
            Phase::Broken(error) => Some(Err(error.clone())),
            Phase::Idle if !self.needs_new_epoch => Some(Ok(())),
            _ => None,
        }
    }

    pub(super) fn begin(&mut self, incomplete: &mut IncompleteBatches) {
        self.phase = Phase::Open;
        self.scope = TransactionScope::default();
        incomplete.on_begin();
    }

    pub(super) fn add_offsets(&mut self, offsets: GroupOffsets) {
        self.scope.sources.push(offsets.source.clone());
        if !offsets.topics.is_empty() {
            self.scope.offsets.push_back(offsets);
        }
    }

    pub(super) fn commit(&mut self, incomplete: &mut IncompleteBatches, waiter: EndWaiter) {
        incomplete.flush();
        self.end(Phase::Committing, Some(waiter));
    }

    /// Starts an abort, unless the transaction is already ending.
    pub(super) fn abort(&mut self, incomplete: &mut IncompleteBatches, waiter: Option<EndWaiter>) {
        if matches!(self.phase, Phase::Open) {
            incomplete.on_abort();
            self.scope.tell_consumers(TransactionOutcome::Aborted);
        }
        self.end(Phase::Aborting(None), waiter);
    }

    /// If the sender has ended, this drops `waiter`, and its caller sees the closed channel.
    fn end(&mut self, phase: Phase, waiter: Option<EndWaiter>) {
        if matches!(self.phase, Phase::Open) {
            self.phase = phase;
            self.waiter = waiter;
        }
    }

    /// The sender is gone.
    pub(in crate::producer) fn stop(&mut self, error: Error) {
        self.phase = Phase::Broken(error);
        self.waiter = None;
    }

    pub(super) fn is_second_version(&self) -> bool {
        self.identity.is_some_and(|identity| identity.protocol == ProducerProtocol::TransactionsV2)
    }

    /// Whether a batch may be sent to `partition` now. If it may not, the partition will be added, or `alarm` will ring.
    pub(in crate::producer) fn admits(&mut self, partition: &TopicPartition, now: Instant, alarm: &mut Alarm) -> bool {
        if !self.pacing.allows_write(now, alarm) {
            return false;
        }
        let is_admitted = self.is_second_version() || self.scope.added_partitions.contains(partition);
        if is_admitted {
            self.scope.has_begun = true;
        } else {
            self.scope.wanted_partitions.insert(partition.clone());
        }
        is_admitted
    }

    /// A Produce request was answered.
    pub(in crate::producer) fn on_written(&mut self, now: Instant) {
        self.pacing.on_written(now);
    }

    /// The request to send now. `is_quiet` says that no Produce request is in flight.
    pub(in crate::producer) fn next(
        &mut self,
        incomplete: &mut IncompleteBatches,
        is_quiet: bool,
        now: Instant,
        alarm: &mut Alarm,
    ) -> Option<CoordinatorRequest> {
        if self.waiter.as_ref().is_some_and(|waiter| alarm.reached(waiter.deadline, now)) {
            self.time_out(incomplete);
        }
        if let (Phase::Committing, Some(abort_reason)) = (&self.phase, incomplete.abort_reason()) {
            self.phase = Phase::Aborting(Some(abort_reason.clone()));
        }
        if self.in_flight.is_some() {
            return None;
        }
        // The coordinator has no transaction to abort for an id that it has forgotten.
        if let (Phase::Aborting(_), Some(abort_reason)) = (&self.phase, incomplete.abort_reason())
            && abort_reason.code() == Some(ErrorCode::INVALID_PRODUCER_ID_MAPPING)
        {
            self.break_down(self.fenced(abort_reason.clone()));
        }
        // A write that arrived after the transaction's end would open one that nobody ends.
        let step = self.step(incomplete.abort_reason().is_some(), is_quiet && incomplete.is_empty())?;
        if !self.backoff.is_over(now, alarm) || !self.busy_backoff.is_over(now, alarm) {
            return None;
        }
        if matches!(step, TransactionStep::StoreOffsets(_)) && !self.pacing.allows_write(now, alarm) {
            return None;
        }
        let of = match &step {
            TransactionStep::StoreOffsets(offsets) => Coordinated::Group(offsets.group.clone()),
            _ => Coordinated::Transactions(self.transactional_id.clone()),
        };
        let Some(to) = self.coordinators.get(&of).cloned() else {
            self.in_flight = Some(InFlightCall { of: of.clone(), step: None });
            return Some(CoordinatorRequest::Find(of));
        };
        self.scope.has_begun = true;
        self.asked_at = Some(now);
        self.in_flight = Some(InFlightCall { of, step: Some(step.clone()) });
        Some(CoordinatorRequest::Take(
            step,
            CoordinatorCall { to, transactional_id: self.transactional_id.clone(), identity: self.identity },
        ))
    }

    fn step(&mut self, must_abort: bool, is_drained: bool) -> Option<TransactionStep> {
        let scope = &self.scope;
        match (&self.phase, scope.offsets.front()) {
            (Phase::Idle, _) => self.needs_new_epoch.then_some(TransactionStep::Init { timeout_ms: self.timeout_ms }),
            (Phase::Open | Phase::Committing, _) if !must_abort && !scope.wanted_partitions.is_empty() => {
                Some(TransactionStep::AddPartitions(scope.wanted_partitions.iter().cloned().collect()))
            }
            (Phase::Open | Phase::Committing, Some(offsets)) if !must_abort => {
                let is_added = self.is_second_version() || scope.added_groups.contains(&offsets.group);
                Some(if is_added {
                    TransactionStep::StoreOffsets(offsets.clone())
                } else {
                    TransactionStep::AddGroup(offsets.group.clone())
                })
            }
            (Phase::Committing | Phase::Aborting(_), _) if is_drained && scope.has_begun => {
                Some(TransactionStep::End { commit: matches!(self.phase, Phase::Committing) })
            }
            (Phase::Committing | Phase::Aborting(_), _) if is_drained => {
                self.conclude(Phase::Idle, None);
                self.step(must_abort, is_drained)
            }
            _ => None,
        }
    }

    fn time_out(&mut self, incomplete: &mut IncompleteBatches) {
        let late = Error::new(ErrorKind::Timeout, "it did not end within max.block.ms").after(self.last_error());
        let is_asking =
            matches!(self.in_flight, Some(InFlightCall { step: Some(TransactionStep::End { commit: true }), .. }));
        let result = match &self.phase {
            // The commit goes on, since turning back now could contradict one that was applied.
            Phase::Committing if is_asking || self.scope.may_be_committed => unknown(late),
            Phase::Committing => aborted(incomplete.require_abort(late)),
            Phase::Aborting(Some(reason)) => aborted(reason.clone()),
            _ => late.context("the transaction will never commit, but its abort is not confirmed"),
        };
        self.answer(Err(result));
    }

    /// Ends the transaction and tells its caller. `refusal` is the coordinator's answer, unless it agreed.
    fn conclude(&mut self, then: Phase, refusal: Option<Error>) {
        let is_fenced = refusal.as_ref().is_some_and(Error::is_fenced);
        let is_broken = matches!(then, Phase::Broken(_));
        self.scope.tell_consumers(match (&self.phase, &refusal) {
            (Phase::Committing, None) => TransactionOutcome::Committed,
            _ if self.scope.may_be_committed => TransactionOutcome::Unknown,
            _ => TransactionOutcome::Aborted,
        });
        let result = match (std::mem::replace(&mut self.phase, then), refusal) {
            (Phase::Committing, Some(refusal)) if self.scope.may_be_committed => Err(unknown(refusal)),
            (Phase::Committing, Some(refusal)) => Err(aborted(refusal)),
            (Phase::Aborting(Some(_)), Some(refusal)) if is_fenced => Err(aborted(refusal)),
            (Phase::Aborting(Some(reason)), _) => Err(aborted(reason)),
            (Phase::Aborting(None), Some(refusal)) if is_broken => Err(refusal),
            _ => Ok(()),
        };
        self.answer(result);
    }

    fn answer(&mut self, result: Result<()>) {
        match (self.waiter.take(), result) {
            (Some(waiter), result) => {
                if let Err(Err(error)) = waiter.reply.send(result) {
                    tracing::error!(transactional_id = self.transactional_id, %error, "a transaction failed, and nobody awaited it");
                    self.unreported_failure.get_or_insert(error);
                }
            }
            (None, Err(error)) => {
                tracing::warn!(transactional_id = self.transactional_id, %error, "a transaction ended late")
            }
            (None, Ok(())) => {}
        }
    }

    pub(in crate::producer) fn on_reply(
        &mut self,
        reply: CoordinatorReply,
        incomplete: &mut IncompleteBatches,
        now: Instant,
    ) {
        let Some(InFlightCall { of, step }) = self.in_flight.take() else { return };
        let error = match (reply, step.as_ref()) {
            (CoordinatorReply::Found(Ok(coordinator)), _) => {
                self.coordinators.insert(of, coordinator);
                return;
            }
            (CoordinatorReply::Taken(Ok(identity)), Some(step)) => return self.on_success(step, identity, now),
            (CoordinatorReply::Taken(Ok(_)), None) => return,
            (CoordinatorReply::Found(Err(error)) | CoordinatorReply::Taken(Err(error)), _) => error,
        };
        tracing::debug!(transactional_id = self.transactional_id, ?step, %error, "a transaction's request failed");
        self.needs_new_epoch |= error.may_have_been_written() && !self.is_second_version();
        if let Some(TransactionStep::End { commit: true }) = step {
            self.scope.may_be_committed |= may_follow_a_decision(&error);
        }
        match error.code() {
            Some(ErrorCode::CONCURRENT_TRANSACTIONS) => self.busy_backoff.fail(now),
            Some(ErrorCode::UNKNOWN_SERVER_ERROR) if matches!(step, Some(TransactionStep::End { .. })) => {
                self.backoff.fail(now)
            }
            code if error.is_retriable() => {
                if code != Some(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS) {
                    self.coordinators.remove(&of);
                }
                self.backoff.fail(now);
            }
            _ => return self.on_refusal(step, &of, error, incomplete),
        }
        let since = *self.failing_since.get_or_insert(now);
        if self.stall.is_due(since, now, &mut Alarm::default()) {
            let waited = now - since;
            tracing::warn!(transactional_id = self.transactional_id, ?waited, %error, "a transaction makes no progress");
        }
        self.last_error = Some(error);
    }

    fn on_success(&mut self, step: &TransactionStep, identity: Option<ProducerIdAndEpoch>, now: Instant) {
        self.backoff.reset();
        self.busy_backoff.reset();
        self.last_error = None;
        self.failing_since = None;
        self.identity = identity.or(self.identity);
        match step {
            TransactionStep::Init { .. } => self.needs_new_epoch = false,
            TransactionStep::AddPartitions(partitions) => {
                self.scope.added_partitions.extend(partitions.iter().cloned());
                self.scope.wanted_partitions.retain(|partition| !self.scope.added_partitions.contains(partition));
            }
            TransactionStep::AddGroup(group) => {
                self.scope.added_groups.insert(group.clone());
            }
            TransactionStep::StoreOffsets(_) => {
                self.scope.offsets.pop_front();
                self.pacing.on_written(now);
            }
            TransactionStep::End { commit } => {
                if self.is_second_version() {
                    self.pacing.on_ended(self.asked_at.unwrap_or(now), now);
                }
                // Records that an abort dropped leave gaps in the sequences.
                self.needs_new_epoch |= !commit && identity.is_none();
                self.conclude(Phase::Idle, None);
            }
        }
    }

    fn on_refusal(
        &mut self,
        step: Option<TransactionStep>,
        of: &Coordinated,
        error: Error,
        incomplete: &mut IncompleteBatches,
    ) {
        let is_fenced = error.is_fenced() || error.code() == Some(ErrorCode::INVALID_PRODUCER_EPOCH);
        let is_ending = matches!(self.phase, Phase::Aborting(_)) || self.scope.may_be_committed;
        match step {
            // Asking for a new epoch while the transaction is still open would fence this very producer.
            Some(TransactionStep::End { commit: true }) if !is_fenced && !self.scope.may_be_committed => {
                self.phase = Phase::Aborting(Some(error));
            }
            Some(TransactionStep::End { .. }) if !is_fenced => {
                self.needs_new_epoch = true;
                self.conclude(Phase::Idle, Some(error));
            }
            Some(TransactionStep::End { .. } | TransactionStep::Init { .. }) => {
                self.break_down(if is_fenced { self.fenced(error) } else { error })
            }
            None if matches!(of, Coordinated::Transactions(_)) && (is_ending || self.is_at_rest()) => {
                self.break_down(error)
            }
            // The abort will show whether the producer is fenced too.
            _ => {
                incomplete.require_abort(error);
            }
        }
    }

    fn break_down(&mut self, error: Error) {
        self.conclude(Phase::Broken(error.clone()), Some(error));
    }

    fn fenced(&self, cause: Error) -> Error {
        let message = format!(
            "this producer is fenced: another has started with transactional id {:?}, a transaction outlasted \
             transaction.timeout.ms, or the id went unused for the broker's transactional.id.expiration.ms",
            self.transactional_id
        );
        Error::new(ErrorKind::Fenced, message).after(Some(cause))
    }
}

/// A coordinator writes its decision first and then waits for its followers, so it can fail with the decision made.
fn may_follow_a_decision(error: &Error) -> bool {
    match error.code() {
        Some(ErrorCode::UNKNOWN_SERVER_ERROR) => true,
        Some(code) => code.is_retriable() || code.name().is_none(),
        None => error.may_have_been_written(),
    }
}

fn aborted(cause: Error) -> Error {
    Error::ended_transaction(ErrorKind::TransactionAborted, "the transaction is aborted", cause)
}

fn unknown(cause: Error) -> Error {
    Error::ended_transaction(ErrorKind::TransactionUnknown, "the transaction may or may not have committed", cause)
}
