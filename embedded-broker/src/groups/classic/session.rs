//! How a member stays in a group and how it goes: heartbeats, commits, leaving and timeouts.

use ottla_protocol::{
    ErrorCode,
    messages::{heartbeat::HeartbeatRequest, leave_group::MemberIdentity, offset_commit::OffsetCommitRequest},
};

use super::{ClassicGroup, ClassicMember, GroupState};
use crate::groups::GroupContext;

impl ClassicGroup {
    fn heard_from(&mut self, context: &GroupContext, member_id: &str) {
        if let Some(member) = self.members.get_mut(member_id) {
            member.last_heard_ms = context.now_ms;
        }
    }

    pub(in crate::groups) fn heartbeat(
        &mut self,
        context: &GroupContext,
        request: &HeartbeatRequest,
    ) -> Result<(), ErrorCode> {
        self.check_generation(&request.member_id, request.group_instance_id.as_deref(), request.generation_id)?;
        self.heard_from(context, &request.member_id);
        if self.state == GroupState::PreparingRebalance { Err(ErrorCode::REBALANCE_IN_PROGRESS) } else { Ok(()) }
    }

    /// Decides whether the sender may commit. A member's commit counts as a heartbeat.
    pub(in crate::groups) fn admit_commit(
        &mut self,
        context: &GroupContext,
        request: &OffsetCommitRequest,
    ) -> Result<(), ErrorCode> {
        let generation = request.generation_id_or_member_epoch;
        if generation < 0 && self.state == GroupState::Empty {
            // A consumer that assigns by hand, or an admin tool.
            return Ok(());
        }
        self.check_generation(&request.member_id, request.group_instance_id.as_deref(), generation)?;
        if self.state == GroupState::CompletingRebalance {
            return Err(ErrorCode::REBALANCE_IN_PROGRESS);
        }
        self.heard_from(context, &request.member_id);
        Ok(())
    }

    /// Decides whether a producer may commit. It need not name a member (KIP-447), and may commit during a rebalance.
    pub(in crate::groups) fn admit_transactional_commit(&self, request: &OffsetCommitRequest) -> Result<(), ErrorCode> {
        let generation = request.generation_id_or_member_epoch;
        let instance_id = request.group_instance_id.as_deref();
        let is_anonymous = request.member_id.is_empty() && instance_id.is_none();
        if generation < 0 && (is_anonymous || self.state == GroupState::Empty) {
            return Ok(());
        }
        self.check_generation(&request.member_id, instance_id, generation)
    }

    /// Returns one code for each of `leavers`.
    pub(in crate::groups) fn leave(
        &mut self,
        context: &mut GroupContext,
        leavers: &[MemberIdentity],
    ) -> Vec<ErrorCode> {
        let members_before = self.members.len();
        let codes = leavers.iter().map(|leaver| self.remove(leaver).err().unwrap_or_default()).collect();
        self.after_departures(context, members_before);
        codes
    }

    fn remove(&mut self, leaver: &MemberIdentity) -> Result<(), ErrorCode> {
        if self.promised_ids.remove(&leaver.member_id).is_some() {
            return Ok(());
        }
        let instance_id = leaver.group_instance_id.as_deref();
        let member_id = match instance_id {
            // An operator removes a static member by its instance id alone.
            Some(instance_id) if leaver.member_id.is_empty() => {
                self.holder_of(instance_id).cloned().unwrap_or_default()
            }
            _ => leaver.member_id.clone(),
        };
        self.check_member(&member_id, instance_id)?;
        if let Some(mut member) = self.members.remove(&member_id) {
            member.fail_parked(&member_id, ErrorCode::UNKNOWN_MEMBER_ID);
        }
        Ok(())
    }

    fn after_departures(&mut self, context: &mut GroupContext, members_before: usize) {
        // A rebalance may also have been waiting for a promised id that has now lapsed.
        if self.members.len() < members_before || self.state == GroupState::PreparingRebalance {
            self.rebalance(context);
        }
    }

    pub(in crate::groups) fn next_deadline_ms(&self) -> Option<i64> {
        let sessions = self.members.values().filter_map(ClassicMember::session_deadline_ms);
        sessions.chain(self.promised_ids.values().copied()).chain(self.phase_deadline_ms).min()
    }

    /// Acts on every deadline that has come.
    pub(in crate::groups) fn expire(&mut self, context: &mut GroupContext) {
        let now_ms = context.now_ms;
        let members_before = self.members.len();
        let syncs_are_due = self.state != GroupState::PreparingRebalance
            && self.phase_deadline_ms.take_if(|deadline| *deadline <= now_ms).is_some();
        self.promised_ids.retain(|_, deadline| *deadline > now_ms);
        self.members.retain(|id, member| {
            let silent = member.session_deadline_ms().is_some_and(|deadline| deadline <= now_ms);
            let expired = silent || (syncs_are_due && member.owes_sync);
            if expired {
                let missed = if silent { "heartbeat" } else { "SyncGroup" };
                tracing::info!(group = self.id, member = id, "removed a member that sent no {missed} in time");
            }
            !expired
        });
        self.after_departures(context, members_before);
        if self.state == GroupState::PreparingRebalance
            && self.phase_deadline_ms.is_some_and(|deadline| deadline <= now_ms)
        {
            self.join_deadline_passed(context);
        }
    }
}
