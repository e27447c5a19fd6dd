//! The state machine for one consumer's life in its group.
//!
//! It does no IO. [`GroupMember::step`] takes the consumer's state, the metadata and the time, and returns
//! [`GroupCommands`]. [`GroupMember::on_response`] takes each response. It keeps these true:
//!
//! - At most one request about membership and one about offsets is in flight, so commits go on while a join is held.
//! - A partition is handed back only after the application has let go of it and its last commit is answered.
//! - A partition is lost instead, with no commit, when the coordinator has or may have given it to someone else.
//! - The consumer is in its group while it subscribes. It hands its partitions back before it joins or leaves for that.

use std::{collections::BTreeSet, fmt::Display, sync::Arc};

use ottla_protocol::{
    ErrorCode, TopicPartition,
    messages::{
        consumer_group_describe::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse},
        consumer_group_heartbeat::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse},
        describe_groups::{DescribeGroupsRequest, DescribeGroupsResponse},
        heartbeat::{HeartbeatRequest, HeartbeatResponse},
        join_group::{JoinGroupRequest, JoinGroupResponse},
        leave_group::LeaveGroupRequest,
        sync_group::{SyncGroupRequest, SyncGroupResponse},
    },
};
use tokio::time::Instant;

use super::{
    classic::{self, ClassicProtocol, JoinStage},
    commits::{CommitNumber, is_superseded},
    consumer_protocol::{self, ConsumerProtocol},
    leader::{GroupAssignment, PendingAssignment},
    membership::Membership,
    offset_requests::{Allowed, OffsetRequest, OffsetRequests, OffsetResponse},
    sharing::{self, Others, SharingCheck},
};
use crate::{
    Error, ErrorKind, GroupProtocol, Result,
    consumer::{
        ids::CallId,
        state::{ConsumerState, Generation, GroupStatus, Mode},
        subscription::Subscription,
    },
    metadata::{Coordinated, Coordinator, Snapshot},
    settings::{ConsumerConfig, NetworkConfig},
    time::{Alarm, Backoff},
};

/// A join takes a refusal or two in the normal course of things. More than this many in a row wait for a backoff.
const PROMPT_REJOINS: u32 = 3;

#[derive(Debug)]
pub(super) enum GroupRequest {
    FindCoordinator(Coordinated),
    Join(Coordinator, JoinGroupRequest),
    /// To assign, as the leader, from fresh metadata for the group's topics.
    Assign(PendingAssignment),
    Sync(Coordinator, SyncGroupRequest),
    Describe(Coordinator, DescribeGroupsRequest),
    DescribeConsumerGroup(Coordinator, ConsumerGroupDescribeRequest),
    Heartbeat(Coordinator, HeartbeatRequest),
    Leave(Coordinator, LeaveGroupRequest),
    ConsumerHeartbeat(Coordinator, ConsumerGroupHeartbeatRequest),
    Offsets(Coordinator, OffsetRequest),
}

#[derive(Debug)]
pub(super) enum GroupResponse {
    FindCoordinator(Result<Coordinator>),
    Join(Result<JoinGroupResponse>),
    Assign(Result<GroupAssignment>),
    Sync(Result<SyncGroupResponse>),
    Describe(Result<DescribeGroupsResponse>),
    DescribeConsumerGroup(Result<ConsumerGroupDescribeResponse>),
    Heartbeat(Result<HeartbeatResponse>),
    Leave,
    ConsumerHeartbeat(Result<ConsumerGroupHeartbeatResponse>),
    Offsets(OffsetResponse),
}

/// What the member's task must do now.
#[derive(Debug, Default)]
pub(super) struct GroupCommands {
    /// The requests in flight have lost their point. They must be dropped, with the connections to these coordinators.
    pub(super) abandoned: Option<Vec<Coordinator>>,
    pub(super) requests: Vec<GroupRequest>,
    pub(super) needs_metadata: bool,
    pub(super) alarm: Alarm,
    /// The consumer has closed.
    pub(super) is_done: bool,
}

#[derive(Debug)]
enum MemberProtocol {
    /// The application does not subscribe, and uses the group only to keep offsets.
    None,
    Classic(ClassicProtocol),
    Consumer(ConsumerProtocol),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum MemberPhase {
    /// A cooperative member goes on reading meanwhile.
    Joining,
    Stable,
    /// Leaving is tried once. If it fails, the session times out.
    Leaving,
    /// It is out of the group until a call begins that is later than this one.
    Resting(CallId),
    /// Another member has taken its instance id, and joining again would only fence that one in its turn.
    Fenced,
}

/// The wait for the application to let go of revoked partitions, and then for what it has processed to be committed.
#[derive(Debug)]
struct Handover {
    deadline: Instant,
    last_commit: Option<CommitNumber>,
    /// The consumer's count of revocations when that commit was queued. Any later one needs a commit of its own.
    revocation_count: u64,
}

/// A request that has not been answered.
#[derive(Debug)]
struct Unanswered {
    /// `None` if it did not go to the coordinator.
    to: Option<Coordinator>,
}

#[derive(Debug)]
pub(super) struct GroupMember {
    config: Arc<ConsumerConfig>,
    membership: Membership,
    protocol: MemberProtocol,
    phase: MemberPhase,
    handover: Option<Handover>,
    offsets: OffsetRequests,
    sharing_check: Option<SharingCheck>,
    /// It is leaving because the application has unsubscribed.
    is_unsubscribing: bool,
    is_closing: bool,

    coordinator: Option<Coordinator>,
    membership_request: Option<Unanswered>,
    offset_request: Option<Unanswered>,
    /// The coordinator is holding a join or a sync, and does not count the time against the session.
    is_parked: bool,
    /// When the latest heartbeat was sent.
    heartbeat_at: Instant,
    /// The last request about membership has not succeeded, or a commit was superseded, so a heartbeat is due at once.
    heartbeat_is_owed: bool,

    backoff: Backoff,
    last_error: Option<Error>,
    /// Attempts to join that were refused since the last that worked.
    refused_joins: u32,
    /// The application has been told of a refusal that is being tried again.
    has_reported_refusal: bool,
}

/// What changes with time and with the application's calls.
impl GroupMember {
    /// It joins once it finds that the consumer subscribes.
    pub(super) fn new(group: String, config: Arc<ConsumerConfig>, network: &NetworkConfig, now: Instant) -> Self {
        Self {
            membership: Membership::outside(group),
            protocol: MemberProtocol::None,
            phase: MemberPhase::Stable,
            handover: None,
            offsets: OffsetRequests::new(config.clone(), network, now),
            sharing_check: None,
            is_unsubscribing: false,
            is_closing: false,
            coordinator: None,
            membership_request: None,
            offset_request: None,
            is_parked: false,
            heartbeat_at: now,
            heartbeat_is_owed: false,
            backoff: network.retry_backoff(),
            last_error: None,
            refused_joins: 0,
            has_reported_refusal: false,
            config,
        }
    }

    pub(super) fn is_parked(&self) -> bool {
        self.is_parked
    }

    fn is_member(&self) -> bool {
        !matches!(self.protocol, MemberProtocol::None)
    }

    pub(super) fn step(&mut self, state: &mut ConsumerState, snapshot: &Snapshot, now: Instant) -> GroupCommands {
        let mut commands = GroupCommands::default();
        let mut alarm = Alarm::default();
        state.follow_metadata(snapshot, now);
        // A coordinator that has been replaced may go on answering, and knows nothing of the offsets in that transaction.
        self.coordinator = state.take_proven_coordinator().or(self.coordinator.take());
        for commit in state.take_commits() {
            self.offsets.commits().push(commit);
        }
        if self.check_liveness(state, now, &mut alarm) {
            self.abandon_requests(&mut commands);
        }
        if state.close_by().is_none() {
            // A commit that has just been answered makes room for the next.
            self.settle_commits(state, now, &mut alarm);
            self.offsets.auto_commit_when_due(state, now, &mut alarm);
        } else if !std::mem::replace(&mut self.is_closing, true) {
            self.offsets.commits().take_automatic_failure();
            self.offsets.commit_for_handover(state, now);
        }
        self.settle_commits(state, now, &mut alarm);

        match (self.phase, state.close_by()) {
            (_, Some(deadline)) => self.go_on_closing(state, alarm.reached(deadline, now), &mut commands),
            _ if self.is_member() != state.needs_membership() || !self.is_member() => {
                self.join_or_leave(state, now, &mut alarm);
            }
            (MemberPhase::Stable, _) => self.rebalance(state, snapshot, now, &mut alarm),
            (MemberPhase::Resting(call), _) if call < state.assignment().call() => self.phase = MemberPhase::Joining,
            _ => {}
        }
        self.offsets.follow(state.assignment(), self.offsets_can_expire(state.subscription()), now);
        self.check_share(state, now);
        commands.is_done = state.close_outcome().is_some();
        if !commands.is_done {
            commands.requests.extend(self.next_membership_request(state, now, &mut alarm));
            commands.requests.extend(self.next_offset_request(state, now, &mut alarm));
        }
        state.set_committing(self.offsets.is_committing());
        state.set_group_status(match self.phase {
            MemberPhase::Resting(_) => GroupStatus::Resting,
            _ if self.handover.is_some() => GroupStatus::HandingOver,
            MemberPhase::Stable if self.is_member() == state.needs_membership() => GroupStatus::Stable,
            _ => GroupStatus::Joining,
        });
        let needs_metadata = match &self.protocol {
            MemberProtocol::None => false,
            MemberProtocol::Classic(classic) => classic.awaits_topics(),
            MemberProtocol::Consumer(consumer) => consumer.awaits_topics(),
        };
        GroupCommands { needs_metadata, alarm, ..commands }
    }

    /// A classic group keeps the offsets of its topics for as long as it has members. But a pattern's match leaves the
    /// subscription whenever an ACL hides it, and the age of its offsets then counts from their last commit.
    fn offsets_can_expire(&self, subscription: &Subscription) -> bool {
        let is_classic = matches!(self.protocol, MemberProtocol::Classic(_));
        !subscription.is_empty() && (!is_classic || subscription.has_patterns())
    }

    /// Hands back what the application has given up, and then joins or leaves if it has subscribed or unsubscribed.
    fn join_or_leave(&mut self, state: &mut ConsumerState, now: Instant, alarm: &mut Alarm) {
        if state.is_revoking() && self.handover.is_none() {
            self.begin_handover(now);
        }
        if self.handover.is_some() && !self.go_on_handing_over(state, now, alarm) {
            return;
        }
        match self.phase {
            _ if !self.is_member() => {}
            // A join that is on its way could be served after the leaving, and would keep partitions for a session.
            MemberPhase::Joining | MemberPhase::Stable if self.membership_request.is_none() => {
                self.is_unsubscribing = true;
                self.membership.give_up_instance_id();
                self.lose(state, &"it has unsubscribed", MemberPhase::Leaving);
            }
            MemberPhase::Resting(_) => self.stay_outside(),
            _ => {}
        }
        if !self.is_member() && state.needs_membership() {
            self.membership = Membership::new(self.membership.group().to_owned(), self.config.instance_id.clone());
            self.protocol = match self.config.group_protocol {
                GroupProtocol::Classic => MemberProtocol::Classic(ClassicProtocol::new(&self.config)),
                GroupProtocol::Consumer => MemberProtocol::Consumer(ConsumerProtocol::default()),
            };
            self.phase = MemberPhase::Joining;
        }
    }

    fn stay_outside(&mut self) {
        self.membership = Membership::outside(self.membership.group().to_owned());
        self.protocol = MemberProtocol::None;
        self.phase = MemberPhase::Stable;
    }

    /// Goes on finding out whether the member has its whole share, while a call waits for that.
    fn check_share(&mut self, state: &mut ConsumerState, now: Instant) {
        let is_up_to_date = match &self.protocol {
            MemberProtocol::None => false,
            MemberProtocol::Classic(_) => true,
            MemberProtocol::Consumer(consumer) => !consumer.has_news(state.subscription()) && !consumer.awaits_topics(),
        };
        let is_at_rest = self.phase == MemberPhase::Stable && self.handover.is_none() && is_up_to_date;
        if !is_at_rest || !state.wants_share_confirmed() {
            self.sharing_check = None;
        } else if self.sharing_check.get_or_insert_with(|| SharingCheck::new(now)).is_settled(state, now) {
            self.sharing_check = None;
            state.confirm_share();
        }
    }

    fn abandon_requests(&mut self, commands: &mut GroupCommands) {
        let unanswered = [self.membership_request.take(), self.offset_request.take()];
        commands.abandoned.get_or_insert_default().extend(unanswered.into_iter().filter_map(|request| request?.to));
        self.offsets.interrupt();
    }

    fn settle_commits(&mut self, state: &mut ConsumerState, now: Instant, alarm: &mut Alarm) {
        self.offsets.commits().settle(state.assignment_mut(), self.last_error.as_ref(), now, alarm);
    }

    /// Loses the partitions if the coordinator has been silent, or the application has. Returns whether it did.
    fn check_liveness(&mut self, state: &mut ConsumerState, now: Instant, alarm: &mut Alarm) -> bool {
        let Some(session_ends) = state.session_ends() else { return false };
        let poll_deadline = (state.mode() != Mode::Runner)
            .then(|| state.check_idleness(now).unwrap_or(now) + self.config.max_poll_interval);
        if !self.is_parked && alarm.reached(session_ends, now) {
            self.coordinator = None;
            self.lose(state, &"no heartbeat was answered within session.timeout.ms", MemberPhase::Joining);
        } else if self.is_closing {
            return false;
        } else if poll_deadline.is_some_and(|deadline| alarm.reached(deadline, now)) {
            self.lose(state, &"the application did not poll within max.poll.interval.ms", MemberPhase::Leaving);
        } else if self.handover.as_ref().is_some_and(|handover| alarm.reached(handover.deadline, now)) {
            self.lose(state, &"revoked partitions were not let go within max.poll.interval.ms", MemberPhase::Leaving);
        }
        state.session_ends().is_none()
    }

    /// Takes a rebalance as far as it can go without a request.
    fn rebalance(&mut self, state: &mut ConsumerState, snapshot: &Snapshot, now: Instant, alarm: &mut Alarm) {
        if self.handover.is_none() {
            match &mut self.protocol {
                MemberProtocol::Classic(classic)
                    if state.is_revoking() || classic.must_rejoin(state.subscription(), snapshot) =>
                {
                    let kept =
                        if classic.is_cooperative() { state.subscription().topics().clone() } else { BTreeSet::new() };
                    state.begin_revoking(|partition| kept.contains(partition.topic()), now);
                }
                MemberProtocol::Consumer(consumer) => {
                    let Some(partitions) = consumer.pending(state, snapshot) else { return };
                    if !state.begin_revoking(|partition| partitions.contains(partition), now) {
                        tracing::info!(
                            messaging.consumer.group.name = self.membership.group(),
                            ?partitions,
                            "assigned"
                        );
                        consumer.on_taken_up();
                        state.assign(partitions);
                        return state.assignment_mut().set_assigned_topics(&consumer.topic_ids());
                    }
                }
                _ => return,
            }
            self.begin_handover(now);
        }
        if self.go_on_handing_over(state, now, alarm) {
            match self.protocol {
                MemberProtocol::Classic(_) => self.phase = MemberPhase::Joining,
                _ => self.rebalance(state, snapshot, now, alarm),
            }
        }
    }

    fn begin_handover(&mut self, now: Instant) {
        let deadline = now + self.config.max_poll_interval;
        self.handover = Some(Handover { deadline, last_commit: None, revocation_count: 0 });
    }

    /// Returns whether the hand-over is done.
    fn go_on_handing_over(&mut self, state: &mut ConsumerState, now: Instant, alarm: &mut Alarm) -> bool {
        let Some(handover) = self.handover.take() else { return false };
        let revocation_count = state.revocation_count();
        let mut last_commit = handover.last_commit.filter(|_| handover.revocation_count == revocation_count);
        if last_commit.is_none() && state.has_let_go(now, alarm) {
            self.offsets.commit_for_handover(state, now);
            self.settle_commits(state, now, alarm);
            last_commit = Some(self.offsets.commits().last_number());
        }
        if last_commit.is_some_and(|number| self.offsets.commits().has_answered(number)) {
            state.finish_revoking();
        } else {
            // Outside a group nothing happens at the deadline, so it must not go on ringing.
            alarm.reached(handover.deadline, now);
            self.handover = Some(Handover { last_commit, revocation_count, ..handover });
        }
        self.handover.is_none()
    }

    fn go_on_closing(&mut self, state: &mut ConsumerState, is_too_late: bool, commands: &mut GroupCommands) {
        if is_too_late {
            let error = Error::new(ErrorKind::Timeout, "cannot commit before the deadline for closing");
            self.offsets.commits().fail_all(&error.after(self.last_error.clone()));
        } else if !self.offsets.commits().is_empty() {
            return;
        } else if self.phase != MemberPhase::Leaving {
            // The partitions go first, so that leaving is not logged as their loss.
            state.lose();
            self.lose(state, &"it is closing", MemberPhase::Leaving);
            // Leaving must not wait behind a join that the coordinator holds.
            self.abandon_requests(commands);
        }
        if is_too_late || self.phase != MemberPhase::Leaving {
            state.finish_closing(self.offsets.commits().take_automatic_failure().map_or(Ok(()), Err));
        }
    }

    /// Gives up every partition with no hand-over, and whatever a join had achieved so far.
    fn lose(&mut self, state: &mut ConsumerState, reason: &dyn Display, then: MemberPhase) {
        self.lose_partitions(state, reason);
        match &mut self.protocol {
            MemberProtocol::None => {}
            MemberProtocol::Classic(classic) => classic.reset(),
            MemberProtocol::Consumer(consumer) => *consumer = ConsumerProtocol::default(),
        }
        self.membership.set_generation(-1);
        self.is_parked = false;
        self.phase = then;
        // A static member that left a classic group would lose its place. It falls silent instead.
        let keeps_place = self.membership.is_static() && matches!(self.protocol, MemberProtocol::Classic(_));
        if then == MemberPhase::Leaving && (keeps_place || self.membership.member_id().is_empty()) {
            self.rest(state);
        }
    }

    fn lose_partitions(&mut self, state: &mut ConsumerState, reason: &dyn Display) {
        if !state.group_partitions().is_empty() {
            let group = self.membership.group();
            tracing::warn!(messaging.consumer.group.name = group, %reason, "this member has lost its partitions");
        }
        state.lose();
        self.handover = None;
    }

    fn rest(&mut self, state: &ConsumerState) {
        self.membership.forget_member_id();
        self.phase = MemberPhase::Resting(state.last_ended_call());
        if std::mem::take(&mut self.is_unsubscribing) {
            self.stay_outside();
        }
    }
}

/// Which request goes next.
impl GroupMember {
    fn heartbeat_is_due(&self, subscription: &Subscription, now: Instant, alarm: &mut Alarm) -> bool {
        let interval = match &self.protocol {
            MemberProtocol::None => return false,
            MemberProtocol::Classic(classic) if classic.must_check_owners() => return true,
            MemberProtocol::Classic(_) => self.config.heartbeat_interval(),
            MemberProtocol::Consumer(consumer) if consumer.has_news(subscription) => return true,
            MemberProtocol::Consumer(consumer) => consumer.interval(now).min(self.config.session_timeout / 3),
        };
        self.heartbeat_is_owed || alarm.reached(self.heartbeat_at + interval, now)
    }

    fn can_join(&self, subscription: &Subscription) -> bool {
        // A pattern needs metadata to have topics, and the consumer protocol needs it to know their ids.
        let broker_assigns = matches!(self.protocol, MemberProtocol::Consumer(_));
        let needs_metadata = subscription.has_patterns() || broker_assigns;
        let may_get_any = !subscription.topics().is_empty() || broker_assigns;
        let is_ready = subscription.is_subscribed() && may_get_any && (subscription.is_current() || !needs_metadata);
        !self.offsets.needs_group_topics() && (is_ready || !self.membership.member_id().is_empty())
    }

    fn allowed_offset_requests(&self) -> Allowed {
        let is_out = matches!(self.phase, MemberPhase::Resting(_) | MemberPhase::Fenced);
        Allowed {
            fetches: !self.is_closing && !is_out,
            keep_alive: !self.is_closing && self.phase == MemberPhase::Stable,
        }
    }

    fn next_membership_request(
        &mut self,
        state: &mut ConsumerState,
        now: Instant,
        alarm: &mut Alarm,
    ) -> Option<GroupRequest> {
        if self.membership_request.is_some() {
            return None;
        }
        let is_due = match self.phase {
            MemberPhase::Joining => self.can_join(state.subscription()),
            MemberPhase::Stable => self.heartbeat_is_due(state.subscription(), now, alarm),
            MemberPhase::Leaving => true,
            MemberPhase::Resting(_) | MemberPhase::Fenced => false,
        };
        if !is_due && let Some(request) = self.next_sharing_request(now, alarm) {
            return Some(request);
        }
        let needs_coordinator = self.coordinator.is_none()
            && self.offsets.has_work(state.assignment(), self.allowed_offset_requests(), now, alarm);
        if !(is_due || needs_coordinator) || !self.backoff.is_over(now, alarm) {
            return None;
        }
        let request = match self.coordinator.clone() {
            None => GroupRequest::FindCoordinator(Coordinated::Group(self.membership.group().to_owned())),
            Some(to) => match self.request_for(to, state, now) {
                Ok(request) => request?,
                Err(error) => {
                    self.on_error(error, state, now);
                    return None;
                }
            },
        };
        let to = self.coordinator.clone().filter(|_| !matches!(request, GroupRequest::Assign(_)));
        self.membership_request = Some(Unanswered { to });
        Some(request)
    }

    fn next_sharing_request(&mut self, now: Instant, alarm: &mut Alarm) -> Option<GroupRequest> {
        self.sharing_check.as_ref().filter(|check| check.is_due(now, alarm))?;
        let to = self.coordinator.clone()?;
        self.membership_request = Some(Unanswered { to: Some(to.clone()) });
        Some(match self.protocol {
            MemberProtocol::Consumer(_) => {
                GroupRequest::DescribeConsumerGroup(to, sharing::describe_consumer_group(&self.membership))
            }
            _ => GroupRequest::Describe(to, classic::describe(&self.membership)),
        })
    }

    /// The request that the member's phase calls for.
    fn request_for(&mut self, to: Coordinator, state: &ConsumerState, now: Instant) -> Result<Option<GroupRequest>> {
        self.heartbeat_at = now;
        self.heartbeat_is_owed = true;
        let Self { membership, config, .. } = self;
        let subscription = state.subscription();
        Ok(Some(match (&mut self.protocol, self.phase) {
            (MemberProtocol::None, _) => return Ok(None),
            (MemberProtocol::Consumer(_), MemberPhase::Leaving) => {
                GroupRequest::ConsumerHeartbeat(to, consumer_protocol::leave(membership))
            }
            (MemberProtocol::Consumer(consumer), _) => {
                GroupRequest::ConsumerHeartbeat(to, consumer.heartbeat(membership, subscription, config, now))
            }
            (MemberProtocol::Classic(_), MemberPhase::Leaving) => GroupRequest::Leave(to, classic::leave(membership)),
            (MemberProtocol::Classic(classic), MemberPhase::Stable) if classic.must_check_owners() => {
                GroupRequest::Describe(to, classic::describe(membership))
            }
            (MemberProtocol::Classic(_), MemberPhase::Stable) => {
                GroupRequest::Heartbeat(to, classic::heartbeat(membership))
            }
            (MemberProtocol::Classic(classic), _) => {
                self.is_parked = true;
                match classic.stage() {
                    JoinStage::Join => GroupRequest::Join(
                        to,
                        classic.join(membership, subscription, state.group_partitions(), config)?,
                    ),
                    JoinStage::Assign(pending) => GroupRequest::Assign(pending.clone()),
                    JoinStage::Sync(assignments) => GroupRequest::Sync(to, classic.sync(membership, assignments)),
                }
            }
        }))
    }

    fn next_offset_request(
        &mut self,
        state: &mut ConsumerState,
        now: Instant,
        alarm: &mut Alarm,
    ) -> Option<GroupRequest> {
        let to = self.coordinator.clone()?;
        let allowed = self.allowed_offset_requests();
        let request = self.offsets.next(&self.membership, state.assignment_mut(), allowed, now, alarm)?;
        let is_for_coordinator = !matches!(request, OffsetRequest::DescribeTopics(_));
        self.offset_request = Some(Unanswered { to: is_for_coordinator.then(|| to.clone()) });
        Some(GroupRequest::Offsets(to, request))
    }
}

/// What the coordinator's responses change.
impl GroupMember {
    pub(super) fn on_response(&mut self, response: GroupResponse, state: &mut ConsumerState, now: Instant) {
        if let GroupResponse::Offsets(response) = response {
            self.offset_request = None;
            match self.offsets.on_response(response, &self.membership, state, now) {
                Some(Ok(())) => self.on_offsets_answered(),
                Some(Err(error)) => self.on_offsets_error(error, state, now),
                None => {}
            }
            return;
        }
        self.membership_request = None;
        match response {
            GroupResponse::FindCoordinator(Ok(coordinator)) => self.coordinator = Some(coordinator),
            _ if self.phase == MemberPhase::Leaving => self.rest(state),
            response => {
                if let Err(error) = self.on_membership_response(response, state, now) {
                    self.on_error(error, state, now);
                }
            }
        }
    }

    fn on_membership_response(
        &mut self,
        response: GroupResponse,
        state: &mut ConsumerState,
        now: Instant,
    ) -> Result<()> {
        match (response, &mut self.protocol) {
            (GroupResponse::FindCoordinator(found), _) => drop(found?),
            // Every first join is told to come again with an id (KIP-394), which is no failure.
            (GroupResponse::Join(Ok(response)), _)
                if response.error_code == ErrorCode::MEMBER_ID_REQUIRED && self.refused_joins == 0 =>
            {
                self.membership.set_member_id(response.member_id);
                self.is_parked = false;
                self.refused_joins = 1;
            }
            (GroupResponse::Join(response), MemberProtocol::Classic(classic)) => {
                if let Some(reason) = classic.on_join(response?, &mut self.membership)? {
                    self.lose_partitions(state, &reason);
                }
                self.renew_session(state, now, now);
            }
            (GroupResponse::Assign(assignment), MemberProtocol::Classic(classic)) => classic.on_assigned(assignment)?,
            // It may have been held up on its way back, while the session ran out and the partitions went to others.
            // Asked again, the coordinator answers at once.
            (GroupResponse::Sync(Ok(response)), _)
                if response.error_code.is_ok() && now > self.heartbeat_at + self.config.session_timeout / 2 => {}
            (GroupResponse::Sync(response), MemberProtocol::Classic(classic)) => {
                let partitions = classic.on_sync(response, &self.membership)?;
                self.on_alive(state, now);
                self.offsets.reset_backoff();
                self.on_synced(partitions, state, now);
            }
            (GroupResponse::Describe(response), MemberProtocol::Classic(classic)) if classic.must_check_owners() => {
                classic.on_described(response);
            }
            (GroupResponse::Describe(response), _) => {
                let others = response.map(|response| Others::in_classic_group(response, &self.membership));
                self.on_others_described(others, now);
            }
            (GroupResponse::DescribeConsumerGroup(response), _) => {
                let others = response.map(|response| Others::in_consumer_group(response, &self.membership));
                self.on_others_described(others, now);
            }
            (GroupResponse::Heartbeat(response), MemberProtocol::Classic(classic)) => {
                match response?.error_code {
                    ErrorCode::REBALANCE_IN_PROGRESS => classic.on_rebalance_begun(),
                    code => self.membership.check("a heartbeat to", code)?,
                }
                if self.phase == MemberPhase::Stable {
                    self.on_alive(state, now);
                }
            }
            (GroupResponse::ConsumerHeartbeat(response), MemberProtocol::Consumer(consumer)) => {
                let is_member = consumer.on_heartbeat(response, &mut self.membership)?;
                if is_member {
                    self.on_alive(state, now);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn on_others_described(&mut self, others: Result<Others>, now: Instant) {
        if let Some(check) = &mut self.sharing_check {
            check.on_answer(others.unwrap_or(Others::Unknown), now);
        }
    }

    /// The coordinator counts this member as in the group.
    fn on_alive(&mut self, state: &mut ConsumerState, now: Instant) {
        // The session is counted from the sending, since the coordinator's own timer started no earlier.
        self.renew_session(state, self.heartbeat_at, now);
        self.phase = MemberPhase::Stable;
        self.is_parked = false;
        self.heartbeat_is_owed = false;
        self.backoff.reset();
        self.refused_joins = 0;
        self.has_reported_refusal = false;
    }

    fn renew_session(&self, state: &mut ConsumerState, from: Instant, now: Instant) {
        let generation =
            Generation { member_id: self.membership.member_id().to_owned(), id: self.membership.generation() };
        state.renew_session(generation, from + self.config.session_timeout, now);
    }

    fn on_synced(&mut self, partitions: BTreeSet<TopicPartition>, state: &mut ConsumerState, now: Instant) {
        tracing::info!(
            messaging.consumer.group.name = self.membership.group(),
            generation = self.membership.generation(),
            ?partitions,
            "assigned"
        );
        let adds = partitions.iter().any(|partition| state.assignment().get(partition).is_none());
        let revokes = state.begin_revoking(|partition| partitions.contains(partition), now);
        if revokes && self.handover.is_none() {
            self.begin_handover(now);
        }
        if adds || !revokes {
            state.assign(partitions);
        }
    }

    fn on_offsets_answered(&mut self) {
        self.offsets.reset_backoff();
        self.last_error = None;
        if !self.is_member() {
            self.backoff.reset();
        }
    }

    fn on_offsets_error(&mut self, error: Error, state: &mut ConsumerState, now: Instant) {
        if error.code() == Some(ErrorCode::FENCED_INSTANCE_ID) {
            return self.on_fenced(error, state);
        } else if is_superseded(&error) && self.is_member() {
            // The commit may only have crossed a rebalance. A heartbeat tells whether the partitions are lost.
            self.heartbeat_is_owed = true;
        } else if error.is_retriable() {
            self.doubt_coordinator(&error);
        } else {
            // Whoever asked for the request has been told.
            return tracing::debug!(messaging.consumer.group.name = self.membership.group(), %error, "offsets were refused");
        }
        let attempts = self.offsets.back_off(now);
        self.note_failure(error, attempts);
    }

    fn on_error(&mut self, error: Error, state: &mut ConsumerState, now: Instant) {
        self.is_parked = false;
        if self.phase == MemberPhase::Joining && !error.is_retriable() {
            self.refused_joins += 1;
            if self.refused_joins > PROMPT_REJOINS {
                self.back_off(error.clone(), now);
            }
        }
        match error.code().unwrap_or_default() {
            // These belong to a join. After a heartbeat, asking again at once would only get the same answer.
            ErrorCode::MEMBER_ID_REQUIRED | ErrorCode::REBALANCE_IN_PROGRESS if self.phase == MemberPhase::Stable => {
                self.back_off(error, now);
            }
            ErrorCode::MEMBER_ID_REQUIRED => {}
            ErrorCode::REBALANCE_IN_PROGRESS if state.session_ends().is_some() => self.renew_session(state, now, now),
            ErrorCode::REBALANCE_IN_PROGRESS => {}
            ErrorCode::FENCED_INSTANCE_ID => self.on_fenced(error, state),
            code @ (ErrorCode::UNKNOWN_MEMBER_ID | ErrorCode::ILLEGAL_GENERATION | ErrorCode::FENCED_MEMBER_EPOCH) => {
                if code == ErrorCode::UNKNOWN_MEMBER_ID {
                    self.membership.forget_member_id();
                }
                self.lose(state, &error, MemberPhase::Joining);
            }
            ErrorCode::UNRELEASED_INSTANCE_ID if self.holder_may_be_dead(now) => self.back_off(error, now),
            // A group that is deleted, or turns to the other protocol, has forgotten its members.
            ErrorCode::GROUP_ID_NOT_FOUND if self.phase == MemberPhase::Stable => {
                self.lose(state, &error, MemberPhase::Joining);
            }
            // These concern one topic or one moment. If they last, the session ends, and the partitions are lost then.
            ErrorCode::TOPIC_AUTHORIZATION_FAILED | ErrorCode::UNKNOWN_SERVER_ERROR => {
                if error.kind() == ErrorKind::Authorization {
                    state.on_topics_hidden();
                }
                if !std::mem::replace(&mut self.has_reported_refusal, true) {
                    state.report_refusal(error.clone());
                }
                self.back_off(error, now);
            }
            _ if error.is_retriable() => {
                self.doubt_coordinator(&error);
                self.back_off(error, now);
            }
            _ => self.on_refused(error, state, now),
        }
    }

    /// The group will not have this member. It tries again when the application, which is told, polls again.
    fn on_refused(&mut self, error: Error, state: &mut ConsumerState, now: Instant) {
        self.offsets.commits().fail_all(&error);
        if self.is_member() {
            // An ACL can come back while the application is busy, and the offsets of a group without members expire.
            let may_pass = error.kind() == ErrorKind::Authorization;
            let then = if may_pass { MemberPhase::Joining } else { MemberPhase::Resting(state.assignment().call()) };
            self.lose(state, &error, then);
        }
        let is_too_old = error.kind() == ErrorKind::Protocol && matches!(self.protocol, MemberProtocol::Consumer(_));
        state.report(match error.clone() {
            error if is_too_old => error.context("group.protocol=consumer needs Kafka 4.0 or later"),
            error => error,
        });
        self.back_off(error, now);
    }

    /// A static member that crashed keeps its instance id until its session ends, and its successor waits that out.
    fn holder_may_be_dead(&mut self, now: Instant) -> bool {
        let MemberProtocol::Consumer(consumer) = &mut self.protocol else { return false };
        consumer.refused_for(now) <= self.config.session_timeout
    }

    fn on_fenced(&mut self, error: Error, state: &mut ConsumerState) {
        let error = Error::new(ErrorKind::Fenced, "this consumer has been replaced").after(Some(error));
        self.offsets.commits().fail_all(&error);
        self.lose(state, &error, MemberPhase::Fenced);
        self.membership.forget_member_id();
        state.break_down(error);
    }

    fn doubt_coordinator(&mut self, error: &Error) {
        if error.code() != Some(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS) {
            self.coordinator = None;
        }
    }

    fn back_off(&mut self, error: Error, now: Instant) {
        self.backoff.fail(now);
        self.note_failure(error, self.backoff.failures());
    }

    fn note_failure(&mut self, error: Error, attempts: u32) {
        let group = self.membership.group();
        if attempts >= 8 && attempts.is_power_of_two() {
            tracing::warn!(messaging.consumer.group.name = group, %error, attempts, "the group's coordinator cannot be used");
        } else {
            tracing::debug!(messaging.consumer.group.name = group, %error, "a group request will be tried again");
        }
        self.last_error = Some(error);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use ottla_protocol::messages::{
        consumer_protocol::ConsumerProtocolAssignment,
        offset_commit::{OffsetCommitResponse, OffsetCommitResponsePartition, OffsetCommitResponseTopic},
        offset_fetch::{OffsetFetchResponse, OffsetFetchResponsePartition, OffsetFetchResponseTopic},
    };
    use ottla_transport::Address;

    use super::*;
    use crate::{
        assignor,
        consumer::{Event, changes::Starts, group::leader::encode, offsets::Position, subscription::Interest},
    };

    /// A classic member at the default settings, which reads the topic `t` and does not lead.
    struct Stepper {
        member: GroupMember,
        state: ConsumerState,
        now: Instant,
    }

    fn id() -> TopicPartition {
        TopicPartition::new("t", 0)
    }

    impl Stepper {
        /// A member that has been assigned partition 0, and has started it at the group's offset 5.
        fn stable() -> Self {
            let config = Arc::new(ConsumerConfig::for_test_group("g"));
            let interest = Interest::in_topics(["t"].into()).unwrap();
            let now = Instant::now();
            let member = GroupMember::new("g".to_owned(), config.clone(), &NetworkConfig::default(), now);
            let mut stepper =
                Self { member, state: ConsumerState::for_test(&config, interest, Starts::new(), now), now };

            assert_eq!(stepper.step_after(0), ["FindCoordinator"]);
            stepper.respond(GroupResponse::FindCoordinator(Ok(Coordinator { node: 1, address: Address::new("h", 1) })));
            assert_eq!(stepper.step_after(0), ["OffsetFetch"], "it learns what the group has read before it joins");
            stepper.respond(offset_fetched(5));
            stepper.rejoin(1, &[id()]);
            assert_eq!(stepper.step_after(0), ["OffsetFetch"]);
            stepper.respond(offset_fetched(5));
            assert!(matches!(stepper.poll(), Some(Event::Assigned(_))));
            assert!(stepper.step_after(0).is_empty());
            stepper
        }

        /// The commands after so many seconds, by name.
        fn step_after(&mut self, seconds: u64) -> Vec<&'static str> {
            self.now += Duration::from_secs(seconds);
            let commands = self.member.step(&mut self.state, &Snapshot::for_test("t", 1), self.now);
            let requests = commands.requests.iter().map(|request| match request {
                GroupRequest::FindCoordinator(_) => "FindCoordinator",
                GroupRequest::Join(..) => "Join",
                GroupRequest::Sync(..) => "Sync",
                GroupRequest::Heartbeat(..) => "Heartbeat",
                GroupRequest::Leave(..) => "Leave",
                GroupRequest::Offsets(_, OffsetRequest::Fetch(..)) => "OffsetFetch",
                GroupRequest::Offsets(_, OffsetRequest::Commit(..)) => "OffsetCommit",
                GroupRequest::Offsets(_, OffsetRequest::DescribeTopics(_)) => "Metadata",
                other => panic!("{other:?}"),
            });
            let abandons = commands.abandoned.is_some_and(|coordinators| !coordinators.is_empty());
            abandons
                .then_some("abandon")
                .into_iter()
                .chain(requests)
                .chain(commands.is_done.then_some("done"))
                .collect()
        }

        fn respond(&mut self, response: GroupResponse) {
            self.member.on_response(response, &mut self.state, self.now);
        }

        fn rejoin(&mut self, generation_id: i32, partitions: &[TopicPartition]) {
            self.join(generation_id);
            self.sync(partitions);
        }

        fn join(&mut self, generation_id: i32) {
            assert_eq!(self.step_after(0), ["Join"]);
            self.respond(GroupResponse::Join(Ok(JoinGroupResponse {
                generation_id,
                protocol_name: Some("cooperative-sticky".to_owned()),
                leader: "another".to_owned(),
                member_id: "this".to_owned(),
                ..Default::default()
            })));
            assert_eq!(self.step_after(0), ["Sync"]);
        }

        fn sync(&mut self, partitions: &[TopicPartition]) {
            let assigned =
                ConsumerProtocolAssignment { assigned_partitions: assignor::to_wire(partitions), user_data: None };
            let assignment = encode(&assigned).unwrap();
            self.respond(GroupResponse::Sync(Ok(SyncGroupResponse { assignment, ..Default::default() })));
        }

        fn heartbeat_after(&mut self, seconds: u64, error_code: ErrorCode) {
            assert_eq!(self.step_after(seconds), ["Heartbeat"]);
            self.respond(GroupResponse::Heartbeat(Ok(HeartbeatResponse { error_code, ..Default::default() })));
        }

        /// Expects a commit, which first makes sure that its topic is the same one.
        fn commit(&mut self) {
            assert_eq!(self.step_after(0), ["Metadata"]);
            self.respond(GroupResponse::Offsets(OffsetResponse::Topics(None)));
            assert_eq!(self.step_after(0), ["OffsetCommit"]);
            let partitions = vec![OffsetCommitResponsePartition::default()];
            let topics = vec![OffsetCommitResponseTopic { name: "t".to_owned(), partitions, ..Default::default() }];
            let response = OffsetCommitResponse { topics, ..Default::default() };
            self.respond(GroupResponse::Offsets(OffsetResponse::Commit(Ok(response))));
        }

        fn poll(&mut self) -> Option<Event> {
            self.state.begin_call();
            let event = self.state.take_event(self.now);
            self.state.end_call(self.now);
            event.map(Result::unwrap)
        }

        fn process_until(&mut self, offset: i64) {
            self.state.assignment_mut().named(&id()).unwrap().pass(Position::at(offset));
        }
    }

    fn offset_fetched(committed_offset: i64) -> GroupResponse {
        let partitions = vec![OffsetFetchResponsePartition { committed_offset, ..Default::default() }];
        let topics = vec![OffsetFetchResponseTopic { name: "t".to_owned(), partitions }];
        GroupResponse::Offsets(OffsetResponse::Fetch(Ok(OffsetFetchResponse { topics, ..Default::default() })))
    }

    #[test]
    fn a_revoked_partition_goes_only_after_the_application_has_let_go_and_its_commit_is_answered() {
        let mut stepper = Stepper::stable();
        stepper.heartbeat_after(3, ErrorCode::REBALANCE_IN_PROGRESS);
        stepper.rejoin(2, &[]);
        stepper.process_until(9);
        let revoking = stepper.poll();
        assert!(matches!(revoking, Some(Event::Revoking(_))) && stepper.step_after(0).is_empty());
        drop(revoking);
        assert!(stepper.step_after(0).is_empty(), "the application has not called again");

        assert!(stepper.poll().is_none());
        stepper.commit();
        assert_eq!(stepper.state.assignment().len(), 1);
        assert_eq!(stepper.step_after(0), ["Join"]);
        assert!(stepper.state.assignment().is_empty());
    }

    #[test]
    fn an_assignment_that_comes_late_counts_only_once_it_is_given_again() {
        let mut stepper = Stepper::stable();
        let both = [id(), TopicPartition::new("t", 1)];
        stepper.heartbeat_after(3, ErrorCode::REBALANCE_IN_PROGRESS);
        stepper.join(2);
        stepper.now += Duration::from_secs(50);
        stepper.sync(&both);
        assert_eq!((stepper.step_after(0), stepper.state.assignment().len()), (vec!["Sync"], 1));
        stepper.sync(&both);
        assert_eq!(stepper.state.assignment().len(), 2);
    }

    #[test]
    fn a_silent_coordinator_costs_the_partitions_at_the_end_of_the_session() {
        let mut stepper = Stepper::stable();
        assert_eq!(stepper.step_after(3), ["Heartbeat"]);
        assert!(stepper.step_after(41).is_empty());
        assert_eq!(stepper.step_after(1), ["abandon", "FindCoordinator"]);
        assert!(matches!(stepper.poll(), Some(Event::Lost(_))));
    }

    #[test]
    fn an_idle_application_leaves_and_rejoins_at_its_next_poll() {
        let mut stepper = Stepper::stable();
        for _ in 0..9 {
            stepper.heartbeat_after(30, ErrorCode::NONE);
        }
        assert_eq!(stepper.step_after(30), ["Leave"]);
        stepper.respond(GroupResponse::Leave);
        assert!(stepper.step_after(60).is_empty());
        assert!(matches!(stepper.poll(), Some(Event::Lost(_))));
        stepper.rejoin(3, &[id()]);
    }

    #[test]
    fn unsubscribing_hands_back_commits_and_leaves_and_subscribing_joins_again() {
        let mut stepper = Stepper::stable();
        stepper.heartbeat_after(3, ErrorCode::NONE);
        stepper.process_until(9);
        stepper.state.change_interest(Interest::default(), Starts::new(), stepper.now);
        assert!(stepper.step_after(0).is_empty());
        assert!(matches!(stepper.poll(), Some(Event::Revoking(_))) && stepper.poll().is_none());
        stepper.commit();
        assert_eq!(stepper.step_after(0), ["Leave"]);
        stepper.respond(GroupResponse::Leave);
        assert!(stepper.step_after(600).is_empty() && stepper.poll().is_none());

        stepper.state.change_interest(Interest::in_topics(["t"].into()).unwrap(), Starts::new(), stepper.now);
        assert_eq!(stepper.step_after(0), ["OffsetFetch"]);
        stepper.respond(offset_fetched(9));
        stepper.rejoin(3, &[id()]);
    }

    #[test]
    fn closing_commits_and_then_leaves() {
        let mut stepper = Stepper::stable();
        stepper.heartbeat_after(3, ErrorCode::NONE);
        stepper.process_until(9);
        stepper.state.begin_closing(stepper.now + Duration::from_secs(30));
        stepper.commit();
        assert_eq!(stepper.step_after(0), ["Leave"]);
        stepper.respond(GroupResponse::Leave);
        assert_eq!(stepper.step_after(0), ["done"]);
    }
}
