//! What changes for a member with time and with the application's calls, whether or not a request is in flight.

use std::time::Duration;

use tokio::{sync::oneshot, time::Instant};

use super::{Handover, Member, Phase, Protocol};
use crate::{
    Error, ErrorKind,
    consumer::{
        progress::Wait,
        state::{Commit, Mode, State},
    },
    metadata::Snapshot,
    time::Alarm,
};

/// How long a record may keep later ones from being committed before that is logged, and how often.
const HELD_BACK_WARNING: Duration = Duration::from_secs(60);

impl Member {
    /// Gives whether the requests in flight, if any, have lost their point and should be dropped.
    pub(in crate::consumer::group) fn tick(
        &mut self,
        state: &mut State,
        snapshot: &Snapshot,
        now: Instant,
        alarm: &mut Alarm,
    ) -> bool {
        state.commits.drain(..).for_each(|commit| self.commits.push(commit));
        let may_differ = |revision| revision != snapshot.revision && !self.subscription.patterns.is_empty();
        if snapshot.round >= self.first_round && self.topics.1.is_none_or(may_differ) {
            self.topics = (self.subscription.topics(snapshot), Some(snapshot.revision));
        }
        let mut interrupts = self.check_liveness(state, now, alarm);
        if interrupts {
            self.commits.interrupt();
        }
        if state.close_by.is_some() && !std::mem::replace(&mut self.is_closing, true) {
            self.commits.automatic_failure = None;
            self.auto_commit(state, now);
            self.commit_finished(state, now);
        }
        self.auto_commit_when_due(state, now, alarm);
        self.commits.settle(&mut state.assignment, &self.last_error, now, alarm);

        match (self.phase, state.close_by) {
            (_, Some(deadline)) => interrupts |= self.go_on_closing(state, alarm.reached(deadline, now)),
            (Phase::Stable, _) => self.rebalance(state, snapshot, now, alarm),
            (Phase::Resting { call }, _) if call < state.assignment.calls => self.phase = Phase::Joining,
            _ => {}
        }
        state.is_rebalancing = self.phase != Phase::Stable || self.handover.is_some();
        state.member_awaits_call =
            matches!(self.phase, Phase::Resting { .. }) || (state.mode == Mode::Polls && self.handover.is_some());
        interrupts
    }

    /// Loses the partitions if the coordinator has been silent, or the application has.
    fn check_liveness(&mut self, state: &mut State, now: Instant, alarm: &mut Alarm) -> bool {
        let Some(session_ends) = state.session_ends else { return false };
        let patience = self.config.max_poll_interval;
        if !self.config.is_max_poll_interval_set {
            state.note_iteration(now);
        }
        if !self.is_parked && alarm.reached(session_ends, now) {
            self.coordinator = None;
            self.lose(state, &"no heartbeat was answered within session.timeout.ms", Phase::Joining);
        } else if self.is_closing {
            return false;
        } else if state.mode != Mode::Runner && alarm.reached(state.idle_since.unwrap_or(now) + patience, now) {
            self.lose(state, &"the application did not poll within max.poll.interval.ms", Phase::Leaving);
        } else if self.handover.as_ref().is_some_and(|handover| alarm.reached(handover.deadline, now)) {
            self.lose(state, &"revoked partitions were not let go within max.poll.interval.ms", Phase::Leaving);
        }
        state.session_ends.is_none()
    }

    /// Takes a rebalance as far as it can go without a request.
    fn rebalance(&mut self, state: &mut State, snapshot: &Snapshot, now: Instant, alarm: &mut Alarm) {
        if self.handover.is_none() {
            let topics = &self.topics.0;
            match &mut self.protocol {
                Protocol::Classic(classic) if classic.must_rejoin || classic.is_outdated(topics, snapshot) => {
                    state.begin_revoking(|partition| classic.is_cooperative() && topics.contains(partition.topic()));
                }
                Protocol::Incremental(incremental) => {
                    let Some(partitions) = incremental.pending(snapshot) else { return };
                    if !state.begin_revoking(|partition| partitions.contains(partition)) {
                        tracing::info!(messaging.consumer.group.name = self.membership.group, ?partitions, "assigned");
                        incremental.on_taken_up();
                        state.assign(partitions);
                        return state.assignment.set_assigned_topics(&incremental.topic_ids());
                    }
                }
                _ => return,
            }
            self.begin_handover();
        }
        if self.go_on_handing_over(state, now, alarm) {
            match self.protocol {
                Protocol::Classic(_) => self.phase = Phase::Joining,
                _ => self.rebalance(state, snapshot, now, alarm),
            }
        }
    }

    pub(super) fn begin_handover(&mut self) {
        let deadline = Instant::now() + self.config.max_poll_interval;
        self.handover = Some(Handover { deadline, last_commit: None });
    }

    /// Gives whether the hand-over is done.
    fn go_on_handing_over(&mut self, state: &mut State, now: Instant, alarm: &mut Alarm) -> bool {
        let Some(Handover { deadline, mut last_commit }) = self.handover.take() else { return false };
        if last_commit.is_none() && state.has_let_go() && !state.awaits_starts(now, alarm) {
            self.auto_commit(state, now);
            self.commit_finished(state, now);
            self.commits.settle(&mut state.assignment, &self.last_error, now, alarm);
            last_commit = Some(self.commits.last_number());
        }
        if last_commit.is_some_and(|number| self.commits.has_answered(number)) {
            state.finish_revoking();
        } else {
            alarm.set(deadline);
            self.handover = Some(Handover { deadline, last_commit });
        }
        self.handover.is_none()
    }

    fn auto_commit_when_due(&mut self, state: &mut State, now: Instant, alarm: &mut Alarm) {
        let has_new_start = std::mem::take(&mut state.assignment.has_new_start);
        if !(self.config.auto_commits() || self.config.commits_starts()) || self.is_closing {
            return;
        }
        let is_due = self.auto_commit_at <= now;
        if is_due {
            self.auto_commit_at = now + self.config.auto_commit_interval;
            self.warn_if_held_back(state, now);
        }
        alarm.set(self.auto_commit_at);
        if has_new_start || (is_due && !self.commits.has_automatic()) {
            self.auto_commit(state, now);
        }
    }

    /// Commits the starts that the group lacks and, under auto-commit, what has been processed.
    fn auto_commit(&mut self, state: &mut State, now: Instant) {
        let deadline = now + self.api_timeout;
        let starts = state.assignment.starts_to_commit();
        if !starts.is_empty() {
            self.commits.push(Commit { offsets: starts, deadline, reply: None });
        }
        let offsets = state.assignment.uncommitted();
        if self.config.auto_commits() && !offsets.is_empty() {
            self.commits.push(Commit { offsets, deadline, reply: None });
        }
    }

    /// Tells a partition's next owner which records a runner has finished beyond the offset. This is a commit of its
    /// own, so that a broker that refuses the metadata still has the offset. Its failure is only logged.
    fn commit_finished(&mut self, state: &State, now: Instant) {
        let offsets = state.assignment.offsets_listing_finished();
        if state.mode == Mode::Runner && !offsets.is_empty() {
            let (reply, _) = oneshot::channel();
            self.commits.push(Commit { offsets, deadline: now + self.api_timeout, reply: Some(reply) });
        }
    }

    fn warn_if_held_back(&mut self, state: &State, now: Instant) {
        for (partition, cursor) in state.assignment.cursors.iter().filter(|_| self.config.auto_commits()) {
            let (since, reason) = match cursor.progress.held_back_by() {
                Some(Wait::Ack(since)) => (*since, "an earlier message has not been acknowledged"),
                Some(Wait::Poll(polled)) if polled.done_count().is_some() => (
                    polled.tracker().given_at(),
                    "an earlier poll's records, or an owned record from them, have not been dropped or acknowledged",
                ),
                _ => continue,
            };
            if now >= since.max(self.held_back_warned_at) + HELD_BACK_WARNING {
                tracing::warn!(%partition, held_for = ?(now - since), "auto-commit is held back: {reason}");
                self.held_back_warned_at = now;
            }
        }
    }

    /// Gives whether the requests in flight should be dropped, so that leaving does not wait behind them.
    fn go_on_closing(&mut self, state: &mut State, is_too_late: bool) -> bool {
        if is_too_late {
            let error = Error::new(ErrorKind::Timeout, "cannot commit before the deadline for closing");
            self.commits.fail_all(&error.after(self.last_error.clone()));
        } else if !self.commits.is_empty() {
            return false;
        }
        let leaves = matches!(self.phase, Phase::Joining | Phase::Stable | Phase::Resting { .. }) && !is_too_late;
        if leaves {
            state.lose();
            self.lose(state, &"it is closing", Phase::Leaving);
        }
        if is_too_late || self.phase != Phase::Leaving {
            state.closed = Some(self.commits.automatic_failure.take().map_or(Ok(()), Err));
        }
        leaves
    }
}
