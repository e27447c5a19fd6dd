//! What the application and a share consumer's task share, and the one lock around it.

use std::{
    collections::BTreeSet,
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use ottla_protocol::{TopicPartition, Uuid, messages::share_acknowledge::AcknowledgeType, validate_topic_name};
use parking_lot::{Mutex, MutexGuard};
use tokio::{sync::Notify, time::Instant};

use super::{
    decode::Decoded,
    demand::Demand,
    leases::{Grant, HeldRecord, LeaseId, Leases, PartitionKey},
    outcome::Outcome,
};
use crate::{
    Error, ErrorKind, Result,
    context::ClientContext,
    settings::{ConsumerConfig, NetworkConfig},
    task::until,
    telemetry::{ConsumerGauges, ConsumerStats, Count, Meter},
    time::Alarm,
};

/// How long an acknowledgement that nobody awaits waits for others, or for a fetch to go with.
const LINGER: Duration = Duration::from_millis(5);

/// Checks the topics to subscribe to.
pub(super) fn subscription(topics: BTreeSet<Arc<str>>) -> Result<BTreeSet<Arc<str>>, String> {
    for topic in &topics {
        validate_topic_name(topic).map_err(|cause| cause.to_string())?;
    }
    if topics.is_empty() { Err("a share consumer needs a topic: call subscribe()".to_owned()) } else { Ok(topics) }
}

/// Whom a change of the state may concern. Each only schedules a task, so they are told under the lock.
#[derive(Debug, Default)]
pub(super) struct Signals {
    pub(super) sessions: Arc<Notify>,
    pub(super) member: Notify,
    application: Notify,
}

#[derive(Debug)]
pub(super) struct SharedShareConsumer {
    state: Mutex<ShareConsumerState>,
    pub(super) signals: Arc<Signals>,
    pub(super) context: Arc<ClientContext>,
    pub(super) config: ConsumerConfig,
    pub(super) network: NetworkConfig,
    pub(super) group: String,
    /// It stays the same when the member joins again.
    pub(super) member_id: String,
}

impl SharedShareConsumer {
    pub(super) fn new(
        context: Arc<ClientContext>,
        config: ConsumerConfig,
        network: NetworkConfig,
        group: String,
        topics: BTreeSet<Arc<str>>,
    ) -> Self {
        let signals = Arc::<Signals>::default();
        let state = Mutex::new(ShareConsumerState::new(&config, topics, signals.clone()));
        let member_id = Uuid(fastrand::u128(1 << 64..1 << 127)).to_string();
        Self { state, signals, context, config, network, group, member_id }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, ShareConsumerState> {
        self.state.lock()
    }

    /// Calls `check` now and after each change that concerns the application, until it returns something.
    pub(super) async fn until<T>(&self, mut check: impl FnMut(&mut ShareConsumerState) -> Option<T>) -> T {
        until(&self.signals.application, || check(&mut self.lock())).await
    }

    pub(super) fn stats(&self) -> ConsumerStats {
        let mut state = self.lock();
        state.publish(&self.network.meter);
        let gauges = ConsumerGauges {
            buffered_bytes: state.leases.waiting().map(|held| held.record.view().content_bytes()).sum(),
            buffered_records: state.leases.waiting().count(),
            unacknowledged_messages: state.leases.out_count(),
            assigned_partitions: state.assignment.len(),
            lags: Default::default(),
            partitions: Default::default(),
            member_id: state.member_epoch.map(|_| self.member_id.clone()),
            generation: state.member_epoch,
        };
        ConsumerStats::new(&self.network.meter, gauges)
    }
}

/// A call that waits for a message.
#[derive(Debug)]
struct Waiting {
    waker: Waker,
    room: Option<usize>,
}

#[derive(Debug)]
pub(super) struct ShareConsumerState {
    signals: Arc<Signals>,
    leases: Leases,
    demand: Demand,
    max_out: usize,
    renew_for: Duration,
    waiting: Option<Waiting>,
    /// The most messages out that any drain waits for.
    drain_to: Option<usize>,
    taken_count: u64,
    /// When the acknowledgements that are owed must go.
    send_by: Option<Instant>,
    subscription: Arc<BTreeSet<Arc<str>>>,
    /// What the coordinator has assigned.
    assigned: Arc<Vec<PartitionKey>>,
    member_epoch: Option<i32>,
    /// The part of that which the metadata can name.
    assignment: Vec<TopicPartition>,
    is_ready: bool,
    /// For the next call.
    error: Option<Error>,
    /// The last that was put there, so that one which repeats is given once.
    reported: Option<Error>,
    /// For every call from now on.
    failure: Option<Error>,
    close_by: Option<Instant>,
    close_error: Option<Error>,
    has_task_ended: bool,
}

/// The application's side.
impl ShareConsumerState {
    fn new(config: &ConsumerConfig, topics: BTreeSet<Arc<str>>, signals: Arc<Signals>) -> Self {
        Self {
            signals,
            leases: Leases::default(),
            demand: Demand::new(config.max_poll_records),
            max_out: config.max_unacknowledged(),
            renew_for: config.lock_renewal,
            waiting: None,
            drain_to: None,
            taken_count: 0,
            send_by: None,
            subscription: topics.into(),
            assigned: Arc::default(),
            member_epoch: None,
            assignment: Vec::new(),
            is_ready: false,
            error: None,
            reported: None,
            failure: None,
            close_by: None,
            close_error: None,
            has_task_ended: false,
        }
    }

    fn check_usable(&mut self) -> Result<()> {
        self.error.take().or_else(|| self.failure.clone()).map_or(Ok(()), Err)
    }

    pub(super) fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    pub(super) fn poll_take(
        &mut self,
        cx: &mut Context<'_>,
        room: Option<usize>,
    ) -> Poll<Result<(LeaseId, HeldRecord)>> {
        self.check_usable()?;
        if self.leases.out_count() < self.max_out
            && let Some(taken) = self.leases.take()
        {
            self.waiting = None;
            self.taken_count += 1;
            self.demand.on_taken();
            return Poll::Ready(Ok(taken));
        }
        self.demand.on_used_up(Instant::now());
        self.waiting = Some(Waiting { waker: cx.waker().clone(), room });
        self.signals.sessions.notify_one();
        Poll::Pending
    }

    pub(super) fn stop_waiting(&mut self) {
        self.waiting = None;
    }

    pub(super) fn settle(&mut self, lease: LeaseId, offset: i64, kind: AcknowledgeType) -> Arc<Outcome> {
        let was_full = self.leases.out_count() >= self.max_out;
        let (outcome, is_first) = self.leases.settle(lease, offset, kind);
        if is_first {
            self.send_by.get_or_insert_with(|| Instant::now() + LINGER);
        }
        if is_first || was_full {
            self.signals.sessions.notify_one();
        }
        if was_full || self.drain_to.take_if(|remaining| self.leases.out_count() <= *remaining).is_some() {
            self.wake_application();
        }
        outcome
    }

    /// Sends what is owed without waiting for more.
    pub(super) fn hurry(&mut self) {
        self.send_by = Some(Instant::now());
        self.signals.sessions.notify_one();
    }

    pub(super) fn is_lost(&self, lease: LeaseId) -> bool {
        self.leases.is_lost(lease)
    }

    pub(super) fn renew_until(&mut self, lease: LeaseId, at: Instant) {
        self.leases.renew_until(lease, at);
    }

    /// Whether at most `remaining` messages are out. If not, the application is woken once that is so.
    pub(super) fn is_drained_to(&mut self, remaining: usize) -> bool {
        let is_drained = self.leases.out_count() <= remaining;
        self.drain_to = self.drain_to.max((!is_drained).then_some(remaining));
        is_drained
    }

    pub(super) fn subscribe(&mut self, topics: BTreeSet<Arc<str>>) {
        self.subscription = topics.into();
        self.is_ready = false;
        self.signals.member.notify_one();
        self.signals.sessions.notify_one();
    }

    pub(super) fn assignment(&self) -> &[TopicPartition] {
        &self.assignment
    }

    pub(super) fn ready_assignment(&mut self) -> Result<Option<Vec<TopicPartition>>> {
        self.check_usable()?;
        Ok(self.is_ready.then(|| self.assignment.clone()))
    }

    pub(super) fn begin_closing(&mut self, deadline: Instant) {
        self.close_by.get_or_insert(deadline);
        self.waiting = None;
        self.signals.sessions.notify_one();
    }

    pub(super) fn close_outcome(&self) -> Option<Result<()>> {
        self.has_task_ended.then(|| self.close_error.clone().map_or(Ok(()), Err))
    }

    fn wake_application(&self) {
        self.signals.application.notify_waiters();
        if let Some(waiting) = &self.waiting {
            waiting.waker.wake_by_ref();
        }
    }
}

/// The task's side.
impl ShareConsumerState {
    pub(super) fn subscription(&self) -> &Arc<BTreeSet<Arc<str>>> {
        &self.subscription
    }

    pub(super) fn assigned(&self) -> &Arc<Vec<PartitionKey>> {
        &self.assigned
    }

    pub(super) fn on_heartbeat(&mut self, epoch: Option<i32>, assigned: Option<Vec<PartitionKey>>) {
        self.member_epoch = epoch;
        if let Some(assigned) = assigned {
            self.assigned = assigned.into();
            self.signals.sessions.notify_one();
        }
    }

    pub(super) fn set_assignment(&mut self, assignment: Vec<TopicPartition>) {
        self.assignment = assignment;
    }

    pub(super) fn set_ready(&mut self, is_ready: bool) {
        if !std::mem::replace(&mut self.is_ready, is_ready) && is_ready {
            self.signals.application.notify_waiters();
        }
    }

    pub(super) fn close_by(&self) -> Option<Instant> {
        self.close_by
    }

    pub(super) fn leases(&mut self) -> &mut Leases {
        &mut self.leases
    }

    /// How many records to acquire now.
    pub(super) fn room(&self) -> usize {
        match &self.waiting {
            Some(Waiting { room, .. }) if self.leases.waiting().next().is_none() => {
                self.demand.records(*room).min(self.max_out.saturating_sub(self.leases.out_count()))
            }
            _ => 0,
        }
    }

    /// Whether the broker may round the [`room`](Self::room) up to the end of a batch.
    pub(super) fn takes_whole_batches(&self) -> bool {
        self.waiting.as_ref().is_some_and(|waiting| self.demand.takes_whole_batches(waiting.room))
    }

    /// Whether acknowledgements that are owed should go now, even with no fetch.
    pub(super) fn is_sending_due(&self, now: Instant, alarm: &mut Alarm) -> bool {
        self.close_by.is_some() || self.send_by.is_none_or(|at| alarm.reached(at, now))
    }

    pub(super) fn on_nothing_owed(&mut self) {
        self.send_by = None;
    }

    pub(super) fn on_acquired(&mut self, grant: Grant, decoded: Decoded, now: Instant) {
        let Decoded { records, gaps, error } = decoded;
        if !records.is_empty() {
            self.demand.on_supplied(now);
        }
        self.leases.add(grant, records, gaps, now, self.renew_for);
        self.error = self.error.take().or(error);
        self.wake_application();
    }

    /// Has the next call fail, unless the application was told the same last time.
    pub(super) fn report(&mut self, error: Error) {
        let is_same = |last: &Error| (last.kind(), last.code()) == (error.kind(), error.code());
        if !self.reported.as_ref().is_some_and(is_same) {
            self.reported = Some(error.clone());
            self.error = Some(error);
            self.wake_application();
        }
    }

    /// Has every call fail.
    pub(super) fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
        self.wake_application();
    }

    /// Brings the counters up to date, and logs the acknowledgements that failed.
    pub(super) fn publish(&mut self, meter: &Meter) {
        let tally = self.leases.take_tally();
        meter.raise_to(Count::ConsumedRecords, self.taken_count);
        meter.add(Count::Commits, tally.stored);
        if let Some(error) = tally.failures.first() {
            meter.add(Count::CommitFailures, tally.failures.len() as u64);
            tracing::warn!(%error, "an acknowledgement failed");
            if self.close_by.is_some() {
                self.close_error.get_or_insert_with(|| error.clone());
            }
        }
    }

    pub(super) fn on_task_ended(&mut self, meter: &Meter) {
        self.leases.lose_all("the consumer is closed");
        self.publish(meter);
        self.has_task_ended = true;
        self.member_epoch = None;
        let closed = Error::new(ErrorKind::Closed, "the share consumer is closed");
        self.fail(if self.close_by.is_some() { closed } else { Error::task_ended("share consumer") });
    }
}
