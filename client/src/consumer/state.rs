//! What the application, the fetcher and the group member share under one lock.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use ottla_protocol::TopicPartition;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot},
    time::Instant,
};

use super::{
    Assigned, Event, Lost, Offsets, Revoking,
    assignment::Assignment,
    cursor::{Source, Waiter},
    poll_size::PollSize,
};
use crate::{
    Error, ErrorKind, Result,
    context::ClientContext,
    net::Pool,
    settings::{ConsumerConfig, NetworkConfig},
    time::Alarm,
};

#[derive(Debug)]
pub(super) struct Shared {
    pub(super) state: Mutex<State>,
    pub(super) context: Arc<ClientContext>,
    pub(super) config: Arc<ConsumerConfig>,
    pub(super) network: NetworkConfig,
    /// For requests that never park. They are the client's connections, unless the consumer has its own `client.id`.
    pub(super) lookups: Pool,
    /// For every call that waits on the state.
    pub(super) application: Arc<Notify>,
    pub(super) fetcher: Arc<Notify>,
    pub(super) member: Arc<Notify>,
}

impl Shared {
    /// Makes a change that may concern anyone.
    pub(super) fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.lock());
        self.wake_application();
        self.fetcher.notify_one();
        self.member.notify_one();
        result
    }

    pub(super) fn wake_application(&self) {
        self.state.lock().wake_streams();
        self.application.notify_waiters();
    }
}

/// How the application takes its records.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Polls,
    /// As messages to acknowledge, from one stream or from one for each partition.
    Streams,
    /// As messages for a runner, which watches its handlers itself and so is never idle.
    Runner,
}

/// Something for the application that comes before any records.
#[derive(Debug)]
enum Notice {
    Revoking,
    Lost(Vec<TopicPartition>),
    Failed(Error),
    /// A broker refused something that the consumer tries again by itself.
    Refused(Error),
}

/// Offsets on their way to the coordinator.
#[derive(Debug)]
pub(super) struct Commit {
    pub(super) offsets: Offsets,
    pub(super) deadline: Instant,
    /// `None` for an automatic commit.
    pub(super) reply: Option<oneshot::Sender<Result<()>>>,
}

#[derive(Debug)]
pub(super) struct State {
    pub(super) assignment: Assignment,
    pub(super) mode: Mode,
    poll_size: PollSize,
    /// How far the application's loop over its last poll had got when that was last looked at.
    records_seen: usize,
    notices: VecDeque<Notice>,
    /// A rebalance has ended since the application last heard of one.
    pub(super) has_assignment_news: bool,
    /// The assignment is about to change.
    pub(super) is_rebalancing: bool,
    pub(super) rebalances: u64,
    /// The call that gave the revoking event, and whether that has been dropped.
    revoking: Option<(u64, Arc<AtomicBool>)>,
    /// Commits that the member has not taken yet.
    pub(super) commits: Vec<Commit>,
    /// An OffsetCommit is on its way, and could land after a transaction's later offsets.
    pub(super) is_committing: bool,
    /// The member id and generation that hold the assignment. They are empty and -1 outside a group.
    pub(super) membership: (String, i32),
    /// Since when the application has not been waiting for an event.
    pub(super) idle_since: Option<Instant>,
    /// The stream of all records, or the stream of streams.
    pub(super) stream: Waiter,
    /// The stream's last poll found nothing to return. Unlike its waker, this outlasts a wake-up that brings no record.
    pub(super) is_stream_pending: bool,
    /// How many messages are neither acknowledged nor dropped.
    pub(super) messages_out: usize,
    /// A partition's stream waits for the session to be renewed.
    pub(super) has_stalled_stream: bool,
    /// How many calls wait for records to be given or acknowledged.
    pub(super) progress_watchers: usize,
    /// The member is to be woken when the next call begins.
    pub(super) member_awaits_call: bool,
    /// The fetcher is to be woken when no more than this is buffered.
    pub(super) fetcher_awaits_bytes: Option<usize>,
    /// When the coordinator may count this member dead. No records are given after that.
    pub(super) session_ends: Option<Instant>,
    /// When closing is given up.
    pub(super) close_by: Option<Instant>,
    /// How closing went.
    pub(super) closed: Option<Result<()>>,
    /// Why the consumer is of no more use.
    pub(super) broken: Option<Error>,
}

impl State {
    pub(super) fn new(assignment: Assignment, poll_size: PollSize, now: Instant) -> Self {
        Self {
            assignment,
            mode: Mode::Polls,
            poll_size,
            records_seen: 0,
            notices: VecDeque::new(),
            has_assignment_news: false,
            is_rebalancing: false,
            rebalances: 0,
            revoking: None,
            commits: Vec::new(),
            is_committing: false,
            membership: (String::new(), -1),
            idle_since: Some(now),
            stream: Waiter::default(),
            messages_out: 0,
            has_stalled_stream: false,
            progress_watchers: 0,
            member_awaits_call: false,
            fetcher_awaits_bytes: None,
            is_stream_pending: false,
            session_ends: None,
            close_by: None,
            closed: None,
            broken: None,
        }
    }

    pub(super) fn check_usable(&self) -> Result<()> {
        self.broken.clone().map_or(Ok(()), Err)
    }

    /// A background task has ended.
    pub(super) fn end(&mut self) {
        let error = match self.close_by {
            Some(_) => Error::new(ErrorKind::Closed, "the consumer is closed"),
            None => Error::task_ended("consumer"),
        };
        self.broken.get_or_insert(error);
    }

    /// The application asks for more, which is its word that it has finished with what it saw and dropped.
    pub(super) fn poll_on(&mut self, shared: &Shared, now: Instant) {
        if let Some(poll) = self.assignment.last_poll.take() {
            self.poll_size.on_processed(poll.seen(), now - poll.given_at());
            self.records_seen = 0;
        }
        if let Err(error) = self.assignment.on_polled_again() {
            self.report(error);
        }
        if self.assignment.rewind_failed_transactions() {
            shared.member.notify_one();
            shared.fetcher.notify_one();
        }
        self.wake_tasks(shared);
    }

    pub(super) fn begin_with_small_polls(&mut self) {
        self.poll_size.begin_small();
    }

    /// Counts the application as alive if its loop over the last poll has moved on.
    pub(super) fn note_iteration(&mut self, now: Instant) {
        if let Some(poll) = self.assignment.last_poll.as_ref().filter(|poll| poll.is_partly_iterated())
            && poll.seen() > self.records_seen
        {
            self.records_seen = poll.seen();
            self.idle_since = self.idle_since.and(Some(now));
        }
    }

    /// Passes on what brokers have refused. It is tried again, so a runner, which would stop, only logs it.
    pub(super) fn report_refusals(&mut self) {
        while let Some(error) = self.assignment.topics.take_refusal() {
            self.report_refusal(error);
        }
    }

    pub(super) fn report_refusal(&mut self, error: Error) {
        tracing::error!(%error, "the consumer was refused, and keeps trying");
        self.notices.push_back(Notice::Refused(error));
    }

    pub(super) fn begin_call(&mut self, shared: &Shared) {
        self.assignment.calls += 1;
        self.idle_since = None;
        if self.member_awaits_call {
            shared.member.notify_one();
        }
    }

    pub(super) fn wake_streams(&mut self) {
        // Nobody tells a stream that its caller has given up. If it is not polled after this, that has happened.
        if self.stream.wake() {
            self.idle_since.get_or_insert_with(Instant::now);
        }
        if std::mem::take(&mut self.has_stalled_stream) || self.broken.is_some() {
            for cursor in self.assignment.cursors.values_mut() {
                cursor.tenure.waiter.wake();
            }
        }
    }

    pub(super) fn is_session_over(&self, now: Instant) -> bool {
        self.session_ends.is_some_and(|end| end <= now)
    }

    /// The next event for the application, if there is one.
    pub(super) fn take(&mut self, shared: &Shared, now: Instant) -> Option<Result<Event>> {
        if let Err(error) = self.assignment.take_back_urgent() {
            self.report(error);
        }
        self.wake_tasks(shared);
        if let Some(notice) = self.take_notice(shared) {
            return Some(notice);
        }
        if self.is_session_over(now) {
            return None;
        }
        let event = self.assignment.take(self.poll_size.records(), now)?;
        self.after_taking(shared);
        Some(event)
    }

    /// The next event that is about the consumer as a whole.
    pub(super) fn take_notice(&mut self, shared: &Shared) -> Option<Result<Event>> {
        if let Err(error) = self.check_usable() {
            return Some(Err(error));
        }
        if self.mode == Mode::Runner {
            self.notices.retain(|notice| !matches!(notice, Notice::Refused(_)));
        }
        Some(Ok(match self.notices.pop_front() {
            Some(Notice::Lost(partitions)) => Event::Lost(Lost(partitions)),
            Some(Notice::Failed(error) | Notice::Refused(error)) => return Some(Err(error)),
            Some(Notice::Revoking) => Event::Revoking(Revoking {
                partitions: self
                    .assignment
                    .partitions_where(|cursor| cursor.tenure.is_revoking && cursor.tenure.is_announced),
                dropped: self.revoking.insert((self.assignment.calls, Arc::default())).1.clone(),
                member: shared.member.clone(),
            }),
            None if self.has_assignment_news && !self.is_session_over(Instant::now()) => {
                self.has_assignment_news = false;
                Event::Assigned(Assigned(self.announce()))
            }
            None => return None,
        }))
    }

    /// Gives the partitions that the application has not been told of, and counts it as told.
    pub(super) fn announce(&mut self) -> Vec<TopicPartition> {
        let new = self.assignment.cursors.iter_mut().filter(|(_, cursor)| cursor.tenure.is_news());
        new.map(|(partition, cursor)| {
            cursor.tenure.is_announced = true;
            partition.clone()
        })
        .collect()
    }

    /// Wakes whoever waited for the application to take or acknowledge records.
    pub(super) fn after_taking(&mut self, shared: &Shared) {
        self.wake_tasks(shared);
        if self.progress_watchers > 0 {
            shared.application.notify_waiters();
        }
    }

    /// An attempt to take records can concern the fetcher or the member even if it gave none.
    pub(super) fn wake_tasks(&mut self, shared: &Shared) {
        let has_room = self.fetcher_awaits_bytes.take_if(|bytes| self.assignment.buffered_bytes <= *bytes).is_some();
        if has_room | std::mem::take(&mut self.assignment.has_hungry_stream) {
            shared.fetcher.notify_one();
        }
        if self.assignment.has_new_start {
            shared.member.notify_one();
        }
    }

    /// Reports something that the application must act on. One such error at a time is enough for each partition.
    pub(super) fn report(&mut self, error: Error) {
        tracing::error!(%error, "the consumer needs attention");
        if !self.failures().any(|earlier| earlier.partition() == error.partition()) {
            self.notices.push_back(Notice::Failed(error));
        }
    }

    /// The errors that were reported and have not been given yet.
    pub(super) fn failures(&self) -> impl Iterator<Item = &Error> {
        self.notices.iter().filter_map(|notice| match notice {
            Notice::Failed(error) => Some(error),
            Notice::Refused(error) if error.kind() == ErrorKind::Authorization && self.mode != Mode::Runner => {
                Some(error)
            }
            _ => None,
        })
    }

    /// Ends a rebalance, adding those of `partitions` that are new.
    pub(super) fn assign(&mut self, partitions: impl IntoIterator<Item = TopicPartition>) {
        self.assignment.add(partitions, Source::Committed);
        self.has_assignment_news = true;
        self.rebalances += 1;
    }

    /// Begins to hand back all but the partitions to keep. Gives whether there are any.
    pub(super) fn begin_revoking(&mut self, keep: impl Fn(&TopicPartition) -> bool) -> bool {
        self.assignment.begin_revoking(keep);
        // One that the application never heard of goes too, but only after its start has been committed.
        let revoking = self.assignment.cursors.values().filter(|cursor| cursor.tenure.is_revoking);
        let known = revoking.map(|cursor| cursor.tenure.is_announced).max();
        if known == Some(true) && self.mode == Mode::Polls {
            self.notices.push_back(Notice::Revoking);
        }
        if known.is_some() {
            self.has_assignment_news &= self.assignment.cursors.values().any(|cursor| cursor.tenure.is_news());
        }
        known.is_some()
    }

    /// Whether the application is done with the partitions that are being revoked.
    pub(super) fn has_let_go(&self) -> bool {
        let is_done =
            |(call, dropped): &(u64, Arc<AtomicBool>)| *call < self.assignment.calls && dropped.load(Ordering::SeqCst);
        let mut revoking = self.assignment.cursors.values().filter(|cursor| cursor.tenure.is_revoking);
        !self.notices.iter().any(|notice| matches!(notice, Notice::Revoking))
            && self.revoking.as_ref().is_none_or(is_done)
            && revoking.all(|cursor| cursor.tenure.stream.is_none() && !cursor.progress.awaits_acks())
    }

    /// Whether the hand-over must still wait for the start of a revoked partition to be found.
    pub(super) fn awaits_starts(&self, now: Instant, alarm: &mut Alarm) -> bool {
        let waiting = self.assignment.cursors.values().filter(|cursor| cursor.awaits_start() && cursor.is_active());
        waiting.filter_map(|cursor| cursor.tenure.awaits_start_until).any(|until| !alarm.reached(until, now))
    }

    pub(super) fn finish_revoking(&mut self) {
        self.notices.retain(|notice| !matches!(notice, Notice::Revoking));
        self.revoking = None;
        self.assignment.remove_where(|cursor| cursor.tenure.is_revoking);
    }

    /// Gives up every partition at once.
    pub(super) fn lose(&mut self) {
        let known = self.assignment.partitions_where(|cursor| cursor.tenure.is_announced);
        if !known.is_empty() && self.mode == Mode::Polls {
            self.notices.push_back(Notice::Lost(known));
        }
        self.assignment.remove_where(|_| true);
        self.finish_revoking();
        (self.has_assignment_news, self.session_ends) = (false, None);
    }
}
