//! One consumer's life in its group: which request goes next, and what each answer and deadline changes.
//!
//! A partition is handed back only after the application has let go of it and its last commit is answered. It is
//! lost instead, with no commit, when the coordinator has or may have given it to someone else.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use ottla_protocol::messages::{
    consumer_group_heartbeat::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse},
    describe_groups::{DescribeGroupsRequest, DescribeGroupsResponse},
    heartbeat::{HeartbeatRequest, HeartbeatResponse},
    join_group::{JoinGroupRequest, JoinGroupResponse},
    leave_group::LeaveGroupRequest,
    offset_commit::{OffsetCommitRequest, OffsetCommitResponse},
    offset_fetch::{OffsetFetchRequest, OffsetFetchResponse},
    sync_group::{SyncGroupRequest, SyncGroupResponse},
};
use tokio::time::Instant;

use super::{
    classic::{self, Classic, Stage},
    commits::{self, Commits},
    incremental::{self, Incremental},
    keep_alive::KeepAlive,
    leader::{Assigned, Election},
    membership::Membership,
    starts,
};
use crate::{
    Error, GroupProtocol, Result,
    consumer::{state::State, subscription::Subscription},
    metadata::{Coordinated, Coordinator, Snapshot, Watch},
    net::CallOptions,
    settings::{ConsumerConfig, NetworkConfig},
    time::{Alarm, Backoff},
};

mod replies;
mod tick;

#[derive(Debug)]
pub(super) enum Request {
    FindCoordinator(Coordinated),
    Join(Coordinator, JoinGroupRequest),
    /// From fresh metadata for the group's topics, which stay watched.
    Assign(Election),
    Sync(Coordinator, SyncGroupRequest),
    Describe(Coordinator, DescribeGroupsRequest),
    Heartbeat(Coordinator, HeartbeatRequest),
    Leave(Coordinator, LeaveGroupRequest),
    ConsumerHeartbeat(Coordinator, ConsumerGroupHeartbeatRequest),
    Commit(Coordinator, OffsetCommitRequest, CallOptions),
    Starts(Coordinator, OffsetFetchRequest, CallOptions),
    /// Which topics the group has read before.
    GroupTopics(Coordinator, OffsetFetchRequest, CallOptions),
    KeepAliveFetch(Coordinator, OffsetFetchRequest, CallOptions),
    KeepAliveCommit(Coordinator, OffsetCommitRequest, CallOptions),
    /// Whether these topics are still the ones that the next commit's offsets were reached in.
    ConfirmTopics(BTreeSet<Arc<str>>),
}

#[derive(Debug)]
pub(super) enum Reply {
    FindCoordinator(Result<Coordinator>),
    Join(Result<JoinGroupResponse>),
    Assign(Result<Assigned>),
    Sync(Result<SyncGroupResponse>),
    Describe(Result<DescribeGroupsResponse>),
    Heartbeat(Result<HeartbeatResponse>),
    Leave,
    ConsumerHeartbeat(Result<ConsumerGroupHeartbeatResponse>),
    Commit(Result<OffsetCommitResponse>),
    Starts(Result<OffsetFetchResponse>),
    GroupTopics(Result<OffsetFetchResponse>),
    KeepAliveFetch(Result<OffsetFetchResponse>),
    KeepAliveCommit(Result<OffsetCommitResponse>),
    ConfirmTopics(Option<Arc<Snapshot>>),
}

#[derive(Debug)]
enum Protocol {
    /// It assigns by hand, and uses the group only to keep offsets.
    None,
    Classic(Classic),
    Incremental(Incremental),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// A cooperative member goes on reading meanwhile.
    Joining,
    Stable,
    /// Leaving is tried once. If it fails, the session times out.
    Leaving,
    /// Out of the group until a call after this one begins.
    Resting {
        call: u64,
    },
}

/// The wait for the application to let go of revoked partitions, and then for what it has processed to be committed.
#[derive(Debug)]
struct Handover {
    deadline: Instant,
    /// The number of the last commit to wait for.
    last_commit: Option<u64>,
}

#[derive(Debug)]
pub(in crate::consumer) struct Member {
    config: Arc<ConsumerConfig>,
    api_timeout: Duration,
    membership: Membership,
    protocol: Protocol,
    phase: Phase,
    handover: Option<Handover>,
    subscription: Subscription,
    /// The round of metadata that is needed before joining.
    first_round: u64,
    /// What the subscription comes to, and in which revision of the metadata.
    topics: (BTreeSet<Arc<str>>, Option<u64>),
    commits: Commits,
    /// `None` for a classic member with no pattern, whose group keeps its offsets for as long as it has members. A match
    /// leaves the subscription whenever an ACL hides it, and the age of its offsets then counts from their last commit.
    keep_alive: Option<KeepAlive>,
    /// The default reset policy must know which topics the group had read before this consumer joined. Asked any later,
    /// the first commits of a new group's other members would make its topics look read.
    needs_group_topics: bool,
    /// The application has been told of a refusal that is being tried again.
    has_reported_refusal: bool,
    is_closing: bool,
    /// The coordinator is holding a join or a sync, and does not count the time against the session.
    is_parked: bool,
    coordinator: Option<Coordinator>,
    backoff: Backoff,
    offsets_backoff: Backoff,
    last_error: Option<Error>,
    asked_starts: starts::Asked,
    /// When the latest heartbeat was sent.
    heartbeat_at: Instant,
    heartbeat_is_owed: bool,
    /// Attempts to join that were refused since the last that worked.
    refused_joins: u32,
    auto_commit_at: Instant,
    held_back_warned_at: Instant,
}

impl Member {
    /// With an empty `subscription`, it does not join.
    pub(in crate::consumer) fn new(
        group: String,
        subscription: Subscription,
        metadata: &Watch,
        config: Arc<ConsumerConfig>,
        network: &NetworkConfig,
    ) -> Self {
        let now = Instant::now();
        let protocol = match config.group_protocol {
            _ if subscription.is_empty() => Protocol::None,
            GroupProtocol::Classic => Protocol::Classic(Classic::new(&config)),
            GroupProtocol::Consumer => Protocol::Incremental(Incremental::default()),
        };
        let needs_metadata = matches!(protocol, Protocol::Incremental(_)) || !subscription.patterns.is_empty();
        let offsets_can_expire = !matches!(protocol, Protocol::Classic(_)) || !subscription.patterns.is_empty();
        Self {
            api_timeout: network.api_timeout,
            membership: Membership::new(group, config.instance_id.clone().filter(|_| !subscription.is_empty())),
            phase: if subscription.is_empty() { Phase::Stable } else { Phase::Joining },
            keep_alive: offsets_can_expire.then(|| KeepAlive::new(now)),
            needs_group_topics: config.commits_starts(),
            has_reported_refusal: false,
            protocol,
            handover: None,
            first_round: if needs_metadata { subscription.watch(metadata) } else { 0 },
            subscription,
            topics: Default::default(),
            commits: Commits::new(network.meter.clone()),
            is_closing: false,
            is_parked: false,
            coordinator: None,
            backoff: network.retry_backoff(),
            offsets_backoff: network.retry_backoff(),
            last_error: None,
            asked_starts: Vec::new(),
            heartbeat_at: now,
            heartbeat_is_owed: false,
            refused_joins: 0,
            auto_commit_at: now + config.auto_commit_interval,
            held_back_warned_at: now,
            config,
        }
    }

    /// Whether metadata should be asked for until some topic shows.
    pub(super) fn awaits_topics(&self) -> bool {
        match &self.protocol {
            Protocol::None => false,
            Protocol::Classic(classic) => classic.awaits_topics(),
            Protocol::Incremental(incremental) => incremental.awaits_topics(),
        }
    }

    pub(super) fn is_parked(&self) -> bool {
        self.is_parked
    }

    fn is_member(&self) -> bool {
        !matches!(self.protocol, Protocol::None)
    }

    fn heartbeat_is_due(&self, now: Instant, alarm: &mut Alarm) -> bool {
        let interval = match &self.protocol {
            Protocol::None => return false,
            Protocol::Classic(classic) if classic.must_check_owners() => return true,
            Protocol::Classic(_) => self.config.heartbeat_interval(),
            Protocol::Incremental(incremental) if incremental.has_news(&self.topics.0) => return true,
            Protocol::Incremental(incremental) => incremental.interval.min(self.config.session_timeout / 3),
        };
        self.heartbeat_is_owed || alarm.reached(self.heartbeat_at + interval, now)
    }

    /// The request about membership to send, given that none is in flight.
    pub(super) fn next(&mut self, state: &mut State, now: Instant, alarm: &mut Alarm) -> Option<Request> {
        let has_errand = match self.phase {
            Phase::Joining if self.needs_group_topics => false,
            Phase::Joining => !self.topics.0.is_empty() || !self.membership.member_id.is_empty(),
            Phase::Stable => self.heartbeat_is_due(now, alarm),
            Phase::Leaving => true,
            Phase::Resting { .. } => false,
        };
        let Some(to) = self.coordinator.clone() else {
            let is_needed = has_errand || self.has_offsets_work(state, now, alarm);
            return (is_needed && self.backoff.is_over(now, alarm))
                .then(|| Request::FindCoordinator(Coordinated::Group(self.membership.group.clone())));
        };
        if !has_errand || !self.backoff.is_over(now, alarm) {
            return None;
        }
        (self.heartbeat_at, self.heartbeat_is_owed) = (now, true);
        let Self { membership, config, topics: (topics, _), .. } = self;
        Some(match (&mut self.protocol, self.phase) {
            (Protocol::None, _) => return None,
            (Protocol::Incremental(_), Phase::Leaving) => {
                Request::ConsumerHeartbeat(to, incremental::leave(membership))
            }
            (Protocol::Incremental(incremental), _) => {
                Request::ConsumerHeartbeat(to, incremental.heartbeat(membership, topics, config))
            }
            (Protocol::Classic(_), Phase::Leaving) => Request::Leave(to, classic::leave(membership)),
            (Protocol::Classic(classic), Phase::Stable) if classic.must_check_owners() => {
                Request::Describe(to, classic::describe(membership))
            }
            (Protocol::Classic(_), Phase::Stable) => Request::Heartbeat(to, classic::heartbeat(membership)),
            (Protocol::Classic(classic), _) => {
                self.is_parked = true;
                match &classic.stage {
                    Stage::Assign(election) => Request::Assign(election.clone()),
                    Stage::Sync(assignments) => Request::Sync(to, classic.sync(membership, assignments)),
                    Stage::Join => match classic.join(membership, topics, state.assignment.partitions(), config) {
                        Ok(request) => Request::Join(to, request),
                        Err(error) => {
                            self.on_reply(Reply::Join(Err(error)), state, now);
                            return None;
                        }
                    },
                }
            }
        })
    }

    fn wanted_starts(&self, state: &State, now: Instant, alarm: &mut Alarm) -> starts::Asked {
        if self.is_closing { Vec::new() } else { starts::wanted(&state.assignment, now, alarm) }
    }

    fn keep_alive_is_due(&self, now: Instant, alarm: &mut Alarm) -> bool {
        let may_commit = self.phase == Phase::Stable && !self.is_closing;
        may_commit && self.keep_alive.as_ref().is_some_and(|keep_alive| keep_alive.is_due(now, alarm))
    }

    fn wants_group_topics(&self) -> bool {
        self.needs_group_topics && !self.is_closing && !matches!(self.phase, Phase::Resting { .. })
    }

    fn has_offsets_work(&self, state: &State, now: Instant, alarm: &mut Alarm) -> bool {
        let has_work = !self.commits.is_empty()
            || self.wants_group_topics()
            || self.keep_alive_is_due(now, alarm)
            || !self.wanted_starts(state, now, alarm).is_empty();
        has_work && self.offsets_backoff.is_over(now, alarm)
    }

    /// The request about offsets to send, given that none is in flight.
    pub(super) fn next_for_offsets(&mut self, state: &mut State, now: Instant, alarm: &mut Alarm) -> Option<Request> {
        let fetched = self.keep_alive.as_mut().and_then(|keep_alive| keep_alive.take_fetched(&mut state.assignment));
        let to = self.coordinator.clone()?;
        if let Some(offsets) = fetched {
            let marks = commits::with_topic_ids(&offsets, &state.assignment);
            let (request, options) = commits::request(&marks, &self.membership);
            return Some(Request::KeepAliveCommit(to, request, options));
        }
        if !self.has_offsets_work(state, now, alarm) {
            return None;
        }
        let group = &self.membership.group;
        if self.wants_group_topics() {
            let (request, options) = starts::request_all(group);
            return Some(Request::GroupTopics(to, request, options));
        }
        self.asked_starts = self.wanted_starts(state, now, alarm);
        if !self.asked_starts.is_empty() {
            let partitions: Vec<_> = self.asked_starts.iter().map(|(partition, _)| partition.clone()).collect();
            let (request, options) = starts::request(&partitions, group, true);
            return Some(Request::Starts(to, request, options));
        }
        if self.keep_alive_is_due(now, alarm) {
            let quiet = self.keep_alive.as_mut()?.begin(&mut state.assignment, now, alarm);
            if !quiet.is_empty() {
                let (request, options) = starts::request(&quiet, group, true);
                return Some(Request::KeepAliveFetch(to, request, options));
            }
        }
        let unconfirmed = state.assignment.unconfirmed_topics(self.commits.next_offsets()?, now);
        if !unconfirmed.is_empty() {
            return Some(Request::ConfirmTopics(unconfirmed));
        }
        let (request, options) = self.commits.request(&self.membership, &state.assignment)?;
        Some(Request::Commit(to, request, options))
    }

    /// Gives up every partition with no hand-over, and whatever a join had achieved so far.
    fn lose(&mut self, state: &mut State, reason: &dyn std::fmt::Display, then: Phase) {
        self.lose_partitions(state, reason);
        match &mut self.protocol {
            Protocol::None => {}
            Protocol::Classic(classic) => classic.reset(),
            Protocol::Incremental(incremental) => *incremental = Incremental::default(),
        }
        (self.membership.generation, self.is_parked, self.phase) = (-1, false, then);
        let is_static_classic = self.membership.instance_id.is_some() && matches!(self.protocol, Protocol::Classic(_));
        // A static member that left would lose its place. It falls silent instead.
        if then == Phase::Leaving && (is_static_classic || self.membership.member_id.is_empty()) {
            self.rest(state);
        }
    }

    fn lose_partitions(&mut self, state: &mut State, reason: &dyn std::fmt::Display) {
        if !state.assignment.cursors.is_empty() {
            tracing::warn!(messaging.consumer.group.name = self.membership.group, %reason, "this member has lost its partitions");
        }
        state.lose();
        self.handover = None;
    }

    fn rest(&mut self, state: &State) {
        self.membership.member_id.clear();
        // A call that is waiting now counts as a later one.
        let call = state.assignment.calls.saturating_sub(u64::from(state.idle_since.is_none()));
        self.phase = Phase::Resting { call };
    }
}
