//! The join phase: from the event that ends a generation to the start of the next.

use ottla_protocol::ErrorCode;

use super::{ClassicGroup, GroupState, InitialDelay};
use crate::groups::GroupContext;

impl ClassicGroup {
    /// Starts a rebalance, or ends the one under way if it waits for nobody any more.
    pub(super) fn rebalance(&mut self, context: &mut GroupContext) {
        if self.state != GroupState::PreparingRebalance {
            self.prepare_rebalance(context);
        }
        let all_joined = self.members.values().all(|member| member.parked_join.is_some());
        if all_joined && self.promised_ids.is_empty() && self.initial_delay.is_none() {
            self.end_join_phase(context);
        }
    }

    fn prepare_rebalance(&mut self, context: &mut GroupContext) {
        self.is_storing_assignment = false;
        self.answer_parked_syncs(context, Err(ErrorCode::REBALANCE_IN_PROGRESS));
        let limit_ms = context.after(self.rebalance_timeout_ms());
        self.phase_deadline_ms = Some(limit_ms);
        if self.state == GroupState::Empty && context.settings.groups.initial_rebalance_delay_ms > 0 {
            self.initial_delay = Some(InitialDelay { newcomer: false, limit_ms });
            self.phase_deadline_ms = Some(context.after(context.settings.groups.initial_rebalance_delay_ms));
        }
        self.enter(GroupState::PreparingRebalance, context.now_ms);
    }

    fn rebalance_timeout_ms(&self) -> i32 {
        self.members.values().map(|member| member.rebalance_timeout_ms).max().unwrap_or(0)
    }

    pub(super) fn join_deadline_passed(&mut self, context: &mut GroupContext) {
        match self.initial_delay.take() {
            Some(InitialDelay { newcomer: true, limit_ms }) if context.now_ms < limit_ms => {
                self.initial_delay = Some(InitialDelay { newcomer: false, limit_ms });
                self.phase_deadline_ms =
                    Some(context.after(context.settings.groups.initial_rebalance_delay_ms).min(limit_ms));
            }
            _ => self.end_join_phase(context),
        }
    }

    fn end_join_phase(&mut self, context: &mut GroupContext) {
        // A static member keeps its place until its session ends, whether or not it rejoined.
        self.members.retain(|_, member| member.parked_join.is_some() || member.instance_id.is_some());
        if self.members.is_empty() {
            return self.become_empty(context);
        }
        // At least a millisecond, so that a timeout of zero cannot make the timer spin.
        self.phase_deadline_ms = Some(context.after(self.rebalance_timeout_ms().max(1)));
        let rejoined = || self.members.iter().filter(|(_, member)| member.parked_join.is_some()).map(|(id, _)| id);
        let Some(leader) = rejoined().find(|id| self.is_leader(id)).or_else(|| rejoined().next()) else {
            // Only absent static members are left, and none of them can assign.
            return;
        };
        self.leader = Some(leader.clone());
        self.generation = self.generation.wrapping_add(1);
        self.protocol = self.elect_protocol();
        self.enter(GroupState::CompletingRebalance, context.now_ms);
        let mut replies = Vec::new();
        for (id, member) in &mut self.members {
            member.owes_sync = true;
            member.assignment = Default::default();
            if let Some(reply) = member.parked_join.take() {
                member.last_heard_ms = context.now_ms;
                replies.push((id.clone(), reply));
            }
        }
        for (id, reply) in replies {
            reply.send(self.joined(&id));
        }
        tracing::debug!(group = self.id, self.generation, members = self.members.len(), "a generation began");
    }

    fn become_empty(&mut self, context: &mut GroupContext) {
        self.generation = self.generation.wrapping_add(1);
        self.protocol = None;
        self.leader = None;
        self.phase_deadline_ms = None;
        self.enter(GroupState::Empty, context.now_ms);
        context.append(vec![self.record(|_, _| Default::default())]);
    }

    pub(super) fn all_support(&self, protocol: &str) -> bool {
        self.members.values().all(|member| member.supports(protocol))
    }

    /// Each member votes for its favourite among the protocols that all support. The leader's order breaks a tie.
    pub(super) fn elect_protocol(&self) -> Option<String> {
        let leader = self.members.get(self.leader.as_ref()?)?;
        let candidates = leader.protocols.iter().map(|protocol| &protocol.name).filter(|name| self.all_support(name));
        let mut votes: Vec<(&String, usize)> = candidates.map(|name| (name, 0)).collect();
        for member in self.members.values() {
            let mut preferences = member.protocols.iter();
            let choice = preferences.find_map(|protocol| votes.iter().position(|(name, _)| **name == protocol.name))?;
            votes[choice].1 += 1;
        }
        // `max_by_key` keeps the last of equals.
        votes.into_iter().rev().max_by_key(|&(_, count)| count).map(|(name, _)| name.clone())
    }
}
