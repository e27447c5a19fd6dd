//! What the coordinator's answers change for a member.

use std::collections::BTreeSet;

use ottla_protocol::{ErrorCode, TopicPartition, messages::offset_fetch::OffsetFetchResponse};
use tokio::time::Instant;

use super::{Member, Phase, Protocol, Reply};
use crate::{
    Error, ErrorKind, Result,
    consumer::{
        group::{
            classic::Stage,
            commits::{self, is_superseded},
            starts,
        },
        state::State,
    },
};

/// A join takes a refusal or two in the normal course of things. More than this many in a row wait for a backoff.
const PROMPT_REJOINS: u32 = 3;

impl Member {
    pub(in crate::consumer::group) fn on_reply(&mut self, reply: Reply, state: &mut State, now: Instant) {
        match reply {
            Reply::Commit(response) => {
                let is_member = self.is_member();
                let outcome = self.commits.on_response(response, &self.membership, is_member, &mut state.assignment);
                self.on_offsets_outcome(outcome, state, now);
            }
            Reply::Starts(response) => {
                let asked = std::mem::take(&mut self.asked_starts);
                let outcome = starts::on_response(asked, response, &self.membership.group, &mut state.assignment, now);
                self.needs_group_topics |= state.assignment.topics.has_revealed();
                self.on_offsets_outcome(outcome, state, now);
            }
            Reply::GroupTopics(response) => self.on_group_topics(response, state, now),
            Reply::KeepAliveFetch(response) => {
                let Some(keep_alive) = &mut self.keep_alive else { return };
                let outcome = keep_alive.on_fetched(response, &self.membership.group, &mut state.assignment);
                self.on_keep_alive_outcome(outcome, state, now);
            }
            Reply::KeepAliveCommit(response) => {
                self.on_keep_alive_outcome(commits::check(response, &self.membership), state, now);
            }
            Reply::ConfirmTopics(snapshot) => state.assignment.on_topics_confirmed(snapshot.as_deref(), now),
            Reply::FindCoordinator(Ok(coordinator)) => self.coordinator = Some(coordinator),
            _ if self.phase == Phase::Leaving => self.rest(state),
            reply => {
                if let Err(error) = self.on_membership_reply(reply, state, now) {
                    self.on_error(error, state, now);
                }
            }
        }
    }

    fn on_membership_reply(&mut self, reply: Reply, state: &mut State, now: Instant) -> Result<()> {
        match (reply, &mut self.protocol) {
            (Reply::FindCoordinator(found), _) => drop(found?),
            // Every first join is told to come again with an id (KIP-394), which is no failure.
            (Reply::Join(Ok(response)), _)
                if response.error_code == ErrorCode::MEMBER_ID_REQUIRED && self.refused_joins == 0 =>
            {
                (self.membership.member_id, self.is_parked, self.refused_joins) = (response.member_id, false, 1);
            }
            (Reply::Join(response), Protocol::Classic(classic)) => {
                if let Some(reason) = classic.on_join(response?, &mut self.membership)? {
                    self.lose_partitions(state, &reason);
                }
                self.renew_session(state, now);
            }
            (Reply::Assign(assigned), Protocol::Classic(classic)) => {
                classic.stage = Stage::Join;
                classic.on_assigned(assigned?);
            }
            (Reply::Sync(response), Protocol::Classic(classic)) => {
                classic.stage = Stage::Join;
                let partitions = classic.on_sync(response?, &self.membership)?;
                self.heartbeat_at = now;
                self.on_alive(state);
                self.offsets_backoff.reset();
                self.on_synced(partitions, state);
            }
            (Reply::Describe(response), Protocol::Classic(classic)) => classic.on_described(response),
            (Reply::Heartbeat(response), Protocol::Classic(classic)) => {
                match response?.error_code {
                    ErrorCode::REBALANCE_IN_PROGRESS => classic.must_rejoin = true,
                    code => self.membership.check("a heartbeat to", code)?,
                }
                if self.phase == Phase::Stable {
                    self.on_alive(state);
                }
            }
            (Reply::ConsumerHeartbeat(response), Protocol::Incremental(incremental)) => {
                incremental.on_heartbeat(response, &mut self.membership)?;
                self.on_alive(state);
            }
            _ => {}
        }
        Ok(())
    }

    /// The coordinator counts this member as in the group.
    fn on_alive(&mut self, state: &mut State) {
        // Counted from the sending, since the coordinator's own timer started no earlier.
        self.renew_session(state, self.heartbeat_at);
        self.has_reported_refusal = false;
        self.backoff.reset();
        (self.phase, self.is_parked, self.heartbeat_is_owed, self.refused_joins) = (Phase::Stable, false, false, 0);
    }

    fn renew_session(&self, state: &mut State, from: Instant) {
        state.session_ends = Some(from + self.config.session_timeout);
        state.membership.0.clone_from(&self.membership.member_id);
        state.membership.1 = self.membership.generation;
    }

    fn on_synced(&mut self, partitions: BTreeSet<TopicPartition>, state: &mut State) {
        tracing::info!(
            messaging.consumer.group.name = self.membership.group,
            generation = self.membership.generation,
            ?partitions,
            "assigned"
        );
        let adds = partitions.iter().any(|partition| !state.assignment.cursors.contains_key(partition));
        let revokes = state.begin_revoking(|partition| partitions.contains(partition));
        if revokes {
            self.begin_handover();
        }
        if adds || !revokes {
            state.assign(partitions);
        }
    }

    fn on_group_topics(&mut self, response: Result<OffsetFetchResponse>, state: &mut State, now: Instant) {
        match response.and_then(|response| Ok(starts::Answers::of(&response, &self.membership.group)?.topics())) {
            Ok(topics) => {
                let has_match = topics.iter().any(|topic| self.subscription.matches(topic));
                state.assignment.set_group_topics(topics, has_match);
                self.needs_group_topics = false;
                self.has_reported_refusal = false;
                self.on_offsets_outcome(Ok(()), state, now);
            }
            Err(error) if error.is_retriable() => self.on_offsets_outcome(Err(error), state, now),
            Err(error) => {
                self.report_once(&error, state);
                self.offsets_backoff.fail(now);
                self.note_failure(error, self.offsets_backoff.failures());
            }
        }
    }

    fn on_keep_alive_outcome(&mut self, outcome: Result<()>, state: &mut State, now: Instant) {
        if let Err(error) = &outcome {
            tracing::debug!(messaging.consumer.group.name = self.membership.group, %error, "offsets were not renewed");
        }
        self.on_offsets_outcome(outcome, state, now);
    }

    fn report_once(&mut self, error: &Error, state: &mut State) {
        if !std::mem::replace(&mut self.has_reported_refusal, true) {
            state.report_refusal(error.clone());
        }
    }

    fn on_offsets_outcome(&mut self, outcome: Result<()>, state: &mut State, now: Instant) {
        let Err(error) = outcome else {
            self.offsets_backoff.reset();
            self.last_error = None;
            if !self.is_member() {
                self.backoff.reset();
            }
            return;
        };
        if error.code() == Some(ErrorCode::FENCED_INSTANCE_ID) {
            return self.on_fenced(error, state);
        } else if is_superseded(&error) && self.is_member() {
            // The commit may only have crossed a rebalance. A heartbeat tells whether the partitions are lost.
            self.heartbeat_is_owed = true;
        } else if error.is_retriable() {
            self.doubt_coordinator(&error);
        } else {
            // The commit carries this error to whoever asked for it.
            return;
        }
        self.offsets_backoff.fail(now);
        self.note_failure(error, self.offsets_backoff.failures());
    }

    fn on_error(&mut self, error: Error, state: &mut State, now: Instant) {
        self.is_parked = false;
        if self.phase == Phase::Joining && !error.is_retriable() {
            self.refused_joins += 1;
            if self.refused_joins > PROMPT_REJOINS {
                self.back_off(error.clone(), now);
            }
        }
        match error.code().unwrap_or_default() {
            ErrorCode::MEMBER_ID_REQUIRED => {}
            ErrorCode::REBALANCE_IN_PROGRESS if state.session_ends.is_some() => self.renew_session(state, now),
            ErrorCode::REBALANCE_IN_PROGRESS => {}
            ErrorCode::FENCED_INSTANCE_ID => self.on_fenced(error, state),
            code @ (ErrorCode::UNKNOWN_MEMBER_ID | ErrorCode::ILLEGAL_GENERATION | ErrorCode::FENCED_MEMBER_EPOCH) => {
                if code == ErrorCode::UNKNOWN_MEMBER_ID {
                    self.membership.member_id.clear();
                }
                self.lose(state, &error, Phase::Joining);
            }
            ErrorCode::UNRELEASED_INSTANCE_ID if self.holder_may_be_dead(now) => self.back_off(error, now),
            // A group that is deleted, or turns to the other protocol, has forgotten its members.
            ErrorCode::GROUP_ID_NOT_FOUND if self.phase == Phase::Stable => self.lose(state, &error, Phase::Joining),
            // These concern one topic or one moment. If they last, the session ends, and the partitions are lost then.
            ErrorCode::TOPIC_AUTHORIZATION_FAILED | ErrorCode::UNKNOWN_SERVER_ERROR => {
                if error.kind() == ErrorKind::Authorization {
                    // The answer does not say which topic it is about.
                    self.subscription.names.iter().for_each(|topic| state.assignment.topics.on_hidden(topic));
                }
                self.report_once(&error, state);
                self.back_off(error, now);
            }
            _ if error.is_retriable() => {
                self.doubt_coordinator(&error);
                self.back_off(error, now);
            }
            _ => {
                self.commits.fail_all(&error);
                if self.is_member() {
                    self.lose(state, &error, Phase::Resting { call: state.assignment.calls });
                }
                let is_too_old =
                    error.kind() == ErrorKind::Protocol && matches!(self.protocol, Protocol::Incremental(_));
                state.report(match error.clone() {
                    error if is_too_old => error.context("group.protocol=consumer needs Kafka 4.0 or later"),
                    error => error,
                });
                self.back_off(error, now);
            }
        }
    }

    /// A static member that crashed keeps its instance id until its session ends, and its successor waits that out.
    fn holder_may_be_dead(&mut self, now: Instant) -> bool {
        let Protocol::Incremental(incremental) = &mut self.protocol else { return false };
        incremental.refused_for(now) <= self.config.session_timeout
    }

    /// Joining again would only fence the other member in its turn.
    fn on_fenced(&mut self, error: Error, state: &mut State) {
        let error = Error::new(ErrorKind::Fenced, "this consumer has been replaced").after(Some(error));
        self.commits.fail_all(&error);
        self.lose(state, &error, Phase::Resting { call: u64::MAX });
        self.membership.member_id.clear();
        state.broken = Some(error);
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
        let group = &self.membership.group;
        if attempts >= 8 && attempts.is_power_of_two() {
            tracing::warn!(messaging.consumer.group.name = group, %error, attempts, "the group's coordinator cannot be used");
        } else {
            tracing::debug!(messaging.consumer.group.name = group, %error, "a group request will be tried again");
        }
        self.last_error = Some(error);
    }
}
