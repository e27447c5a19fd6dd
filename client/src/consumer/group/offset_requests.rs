//! The state machine for everything that a consumer asks its coordinator about offsets.
//!
//! It has at most one request in flight, so commits arrive in order. What goes next is, in this order:
//!
//! 1. the commit of a [keep-alive](super::keep_alive) round whose offsets have just been fetched,
//! 2. the list of the topics that the group has read, which the default reset policy needs before anything starts,
//! 3. the offsets of partitions that were just assigned, unless a queued commit is about to change them,
//! 4. the fetch that begins a keep-alive round,
//! 5. the first commit in the [queue](super::commits), once its topics are known to be the same ones still.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use ottla_protocol::messages::{
    offset_commit::{OffsetCommitRequest, OffsetCommitResponse},
    offset_fetch::{OffsetFetchRequest, OffsetFetchResponse},
};
use tokio::{sync::oneshot, time::Instant};

use super::{
    commits::{self, CommitQueue, SentOffset},
    keep_alive::KeepAlive,
    membership::Membership,
    offset_fetch::{self, FetchedOffsets, WantedOffset},
};
use crate::{
    Error, Result,
    consumer::{
        Offsets,
        assignment::{Assignment, FetchState, Partition},
        state::{Commit, ConsumerState, Mode},
    },
    metadata::Snapshot,
    net::CallOptions,
    settings::{ConsumerConfig, NetworkConfig},
    time::{Alarm, Backoff},
};

/// How long a record may keep later ones from being committed before that is logged, and how often.
const HELD_BACK_WARNING: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(super) enum OffsetRequest {
    Commit(OffsetCommitRequest, CallOptions),
    Fetch(OffsetFetchRequest, CallOptions),
    /// Whether these topics are still the ones that the next commit's offsets were reached in.
    DescribeTopics(BTreeSet<Arc<str>>),
}

#[derive(Debug)]
pub(super) enum OffsetResponse {
    Commit(Result<OffsetCommitResponse>),
    Fetch(Result<OffsetFetchResponse>),
    Topics(Option<Arc<Snapshot>>),
}

/// What the request in flight is for.
#[derive(Debug)]
enum OffsetPurpose {
    GroupTopics,
    Starts(Vec<WantedOffset>),
    KeepAliveFetch(Vec<WantedOffset>),
    KeepAliveCommit(Vec<SentOffset>),
    DescribeTopics,
    Commit(Vec<SentOffset>),
}

/// Which requests the member's place in its group allows, beside commits.
#[derive(Debug, Clone, Copy)]
pub(super) struct Allowed {
    pub(super) fetches: bool,
    pub(super) keep_alive: bool,
}

#[derive(Debug)]
pub(super) struct OffsetRequests {
    config: Arc<ConsumerConfig>,
    api_timeout: Duration,
    commits: CommitQueue,
    /// `None` while the group's offsets cannot expire.
    keep_alive: Option<KeepAlive>,
    /// The default reset policy must know which topics the group had read before this consumer joined. Asked any later,
    /// the first commits of a new group's other members would make its topics look read.
    needs_group_topics: bool,
    /// The application has been told that the list of those topics is refused.
    has_reported_refusal: bool,
    in_flight: Option<OffsetPurpose>,
    backoff: Backoff,
    auto_commit_at: Instant,
    held_back_warned_at: Instant,
}

impl OffsetRequests {
    pub(super) fn new(config: Arc<ConsumerConfig>, network: &NetworkConfig, now: Instant) -> Self {
        Self {
            api_timeout: network.api_timeout,
            commits: CommitQueue::new(network.meter.clone()),
            keep_alive: None,
            needs_group_topics: false,
            has_reported_refusal: false,
            in_flight: None,
            backoff: network.retry_backoff(),
            auto_commit_at: now + config.auto_commit_interval,
            held_back_warned_at: now,
            config,
        }
    }

    /// Takes in what the consumer reads now, and whether that lets its offsets expire.
    pub(super) fn follow(&mut self, assignment: &Assignment, offsets_can_expire: bool, now: Instant) {
        self.needs_group_topics = self.config.commits_starts() && assignment.topics().must_list();
        if offsets_can_expire != self.keep_alive.is_some() {
            self.keep_alive = offsets_can_expire.then(|| KeepAlive::new(now));
        }
    }

    pub(super) fn commits(&mut self) -> &mut CommitQueue {
        &mut self.commits
    }

    pub(super) fn needs_group_topics(&self) -> bool {
        self.needs_group_topics
    }

    pub(super) fn is_committing(&self) -> bool {
        matches!(self.in_flight, Some(OffsetPurpose::Commit(_) | OffsetPurpose::KeepAliveCommit(_)))
    }

    /// Delays the next request. Returns how many have failed in a row.
    pub(super) fn back_off(&mut self, now: Instant) -> u32 {
        self.backoff.fail(now);
        self.backoff.failures()
    }

    pub(super) fn reset_backoff(&mut self) {
        self.backoff.reset();
    }

    /// The request in flight was dropped.
    pub(super) fn interrupt(&mut self) {
        self.in_flight = None;
        self.commits.interrupt();
    }

    /// Queues an automatic commit if its interval has passed, if a sink asks for one, or if a partition has a new start.
    pub(super) fn auto_commit_when_due(&mut self, state: &mut ConsumerState, now: Instant, alarm: &mut Alarm) {
        let is_wished = !self.commits.has_automatic() && state.take_auto_commit_wish();
        let assignment = state.assignment_mut();
        let has_new_start = assignment.take_new_start();
        if !self.config.auto_commits() && !self.config.commits_starts() {
            return;
        }
        let is_due = self.auto_commit_at <= now;
        if is_due {
            self.auto_commit_at = now + self.config.auto_commit_interval;
            self.warn_if_held_back(assignment, now);
        }
        alarm.set(self.auto_commit_at);
        if has_new_start || is_wished || (is_due && !self.commits.has_automatic()) {
            self.auto_commit(assignment, now);
        }
    }

    /// Queues the starts that the group lacks and, under auto-commit, what has been processed or stored.
    fn auto_commit(&mut self, assignment: &mut Assignment, now: Instant) {
        let starts =
            assignment.offsets(|partition| Some(partition.offset_at(partition.group_offset().start_to_commit()?)));
        self.queue(starts, None, now);
        self.queue(assignment.due_for_auto_commit(), None, now);
    }

    /// Queues what a partition's next owner must find.
    pub(super) fn commit_for_handover(&mut self, state: &mut ConsumerState, now: Instant) {
        self.auto_commit(state.assignment_mut(), now);
        if state.mode() == Mode::Runner {
            // The records that are finished beyond the offset go in a commit of their own, so that a broker that
            // refuses the metadata still has the offset. With a reply that nobody awaits, its failure is only logged.
            let (reply, _) = oneshot::channel();
            self.queue(state.assignment().offsets(Partition::offset_listing_finished), Some(reply), now);
        }
    }

    fn queue(&mut self, offsets: Offsets, reply: Option<oneshot::Sender<Result<()>>>, now: Instant) {
        if !offsets.is_empty() {
            self.commits.push(Commit { offsets, deadline: now + self.api_timeout, reply });
        }
    }

    fn warn_if_held_back(&mut self, assignment: &Assignment, now: Instant) {
        for partition in assignment.iter().filter(|_| self.config.commits_processed()) {
            if let Some((since, reason)) = partition.progress().held_back_by()
                && now >= since.max(self.held_back_warned_at) + HELD_BACK_WARNING
            {
                tracing::warn!(partition = %partition.id(), held_for = ?(now - since), "auto-commit is held back: {reason}");
                self.held_back_warned_at = now;
            }
        }
    }

    fn keep_alive_is_due(&self, allowed: Allowed, now: Instant, alarm: &mut Alarm) -> bool {
        allowed.keep_alive && self.keep_alive.as_ref().is_some_and(|keep_alive| keep_alive.is_due(now, alarm))
    }

    /// Whether a request would be sent now if the coordinator were known.
    pub(super) fn has_work(&self, assignment: &Assignment, allowed: Allowed, now: Instant, alarm: &mut Alarm) -> bool {
        let has_work = !self.commits.is_empty()
            || self.keep_alive_is_due(allowed, now, alarm)
            || (allowed.fetches && (self.needs_group_topics || !wanted_starts(assignment, now, alarm).is_empty()));
        has_work && self.backoff.is_over(now, alarm)
    }

    /// The request to send now, if any.
    pub(super) fn next(
        &mut self,
        membership: &Membership,
        assignment: &mut Assignment,
        allowed: Allowed,
        now: Instant,
        alarm: &mut Alarm,
    ) -> Option<OffsetRequest> {
        if self.in_flight.is_some() {
            return None;
        }
        let purpose = self.next_purpose(assignment, allowed, now, alarm)?;
        let request = match &purpose {
            OffsetPurpose::GroupTopics => offset_fetch::request(None, membership.group()).into(),
            OffsetPurpose::Starts(wanted) | OffsetPurpose::KeepAliveFetch(wanted) => {
                offset_fetch::request(Some(wanted), membership.group()).into()
            }
            OffsetPurpose::Commit(offsets) | OffsetPurpose::KeepAliveCommit(offsets) => {
                let (request, options) = commits::request(offsets, membership);
                OffsetRequest::Commit(request, options)
            }
            OffsetPurpose::DescribeTopics => {
                OffsetRequest::DescribeTopics(assignment.unconfirmed_topics(self.commits.next_offsets()?, now))
            }
        };
        self.in_flight = Some(purpose);
        Some(request)
    }

    fn next_purpose(
        &mut self,
        assignment: &mut Assignment,
        allowed: Allowed,
        now: Instant,
        alarm: &mut Alarm,
    ) -> Option<OffsetPurpose> {
        if let Some(offsets) = self.keep_alive.as_mut().and_then(|keep_alive| keep_alive.take_fetched(assignment)) {
            return Some(OffsetPurpose::KeepAliveCommit(SentOffset::all_of(&offsets, assignment)));
        }
        if !self.has_work(assignment, allowed, now, alarm) {
            return None;
        }
        if allowed.fetches {
            if self.needs_group_topics {
                return Some(OffsetPurpose::GroupTopics);
            }
            let mut starts = wanted_starts(assignment, now, alarm);
            if !starts.is_empty() {
                let committing = self.commits.partitions();
                starts.retain(|wanted| !committing.contains(&wanted.partition));
            }
            if !starts.is_empty() {
                return Some(OffsetPurpose::Starts(starts));
            }
        }
        if self.keep_alive_is_due(allowed, now, alarm) {
            let quiet = self.keep_alive.as_mut()?.begin(assignment, now, alarm);
            if !quiet.is_empty() {
                return Some(OffsetPurpose::KeepAliveFetch(quiet));
            }
        }
        let offsets = self.commits.next_offsets()?;
        if !assignment.unconfirmed_topics(offsets, now).is_empty() {
            return Some(OffsetPurpose::DescribeTopics);
        }
        let sent = SentOffset::all_of(offsets, assignment);
        self.commits.on_sent();
        Some(OffsetPurpose::Commit(sent))
    }

    /// Takes in a response. If it came from the coordinator, this returns the error that the member should act on.
    pub(super) fn on_response(
        &mut self,
        response: OffsetResponse,
        membership: &Membership,
        state: &mut ConsumerState,
        now: Instant,
    ) -> Option<Result<()>> {
        let is_member = membership.is_wanted();
        match (self.in_flight.take()?, response) {
            (OffsetPurpose::Commit(sent), OffsetResponse::Commit(response)) => {
                Some(self.commits.on_response(sent, response, membership, is_member, state.assignment_mut(), now))
            }
            (OffsetPurpose::KeepAliveCommit(sent), OffsetResponse::Commit(response)) => {
                Some(commits::outcomes(&sent, &response, membership).into_iter().collect())
            }
            (purpose, OffsetResponse::Fetch(response)) => {
                let wanted = match &purpose {
                    OffsetPurpose::Starts(wanted) | OffsetPurpose::KeepAliveFetch(wanted) => &wanted[..],
                    _ => &[],
                };
                let fetched = FetchedOffsets::of(&response, wanted, membership.group());
                Some(self.on_fetched(&purpose, fetched, state, now))
            }
            (_, OffsetResponse::Topics(snapshot)) => {
                state.assignment_mut().confirm_topics(snapshot.as_deref(), now);
                None
            }
            (_, OffsetResponse::Commit(_)) => None,
        }
    }

    fn on_fetched(
        &mut self,
        purpose: &OffsetPurpose,
        fetched: Result<FetchedOffsets<'_>>,
        state: &mut ConsumerState,
        now: Instant,
    ) -> Result<()> {
        match (purpose, fetched) {
            (_, Err(error)) if error.is_retriable() => return Err(error),
            (OffsetPurpose::Starts(wanted), fetched) => {
                on_starts_fetched(wanted, &fetched, state.assignment_mut(), now);
                if let Some(keep_alive) = &mut self.keep_alive
                    && fetched.is_ok_and(|fetched| fetched.has_any())
                {
                    keep_alive.on_resumed(now);
                }
            }
            (OffsetPurpose::GroupTopics, Ok(fetched)) => {
                let topics = fetched.topics();
                let has_match = topics.iter().any(|topic| state.subscription().matches(topic));
                state.assignment_mut().on_group_topics(topics, has_match);
                self.has_reported_refusal = false;
            }
            (OffsetPurpose::GroupTopics, Err(error)) => {
                if !std::mem::replace(&mut self.has_reported_refusal, true) {
                    state.report_refusal(error.clone());
                }
                self.backoff.fail(now);
                return Err(error);
            }
            (OffsetPurpose::KeepAliveFetch(wanted), Ok(fetched)) => {
                if let Some(keep_alive) = &mut self.keep_alive {
                    keep_alive.on_fetched(wanted, &fetched, state.assignment_mut());
                }
            }
            (_, fetched) => return fetched.map(drop),
        }
        Ok(())
    }
}

impl From<(OffsetFetchRequest, CallOptions)> for OffsetRequest {
    fn from((request, options): (OffsetFetchRequest, CallOptions)) -> Self {
        Self::Fetch(request, options)
    }
}

/// The partitions that wait for the group's offset, and may ask for it now.
fn wanted_starts(assignment: &Assignment, now: Instant, alarm: &mut Alarm) -> Vec<WantedOffset> {
    let waiting = assignment.iter().filter(|partition| {
        partition.cursor().state() == FetchState::AwaitsGroupOffset
            && partition.is_active()
            && !partition.ownership().is_for_another_topic()
            && partition.cursor().may_retry(now, alarm)
    });
    waiting.map(WantedOffset::of).collect()
}

fn on_starts_fetched(
    wanted: &[WantedOffset],
    fetched: &Result<FetchedOffsets<'_>>,
    assignment: &mut Assignment,
    now: Instant,
) {
    for WantedOffset { partition: id, token, .. } in wanted {
        let Some(mut partition) = assignment.current(id, *token).filter(|partition| partition.is_active()) else {
            continue;
        };
        match fetched.as_ref().map_err(Error::clone).and_then(|fetched| fetched.committed(id)) {
            Ok(offset) => partition.on_group_offset(offset),
            Err(error) if error.is_retriable() => partition.on_failure(&error, now),
            Err(error) => partition.on_refused(error, now),
        }
    }
}
