//! SyncGroup: the leader's assignment is stored, and then handed to each member.

use std::collections::BTreeMap;

use ottla_protocol::{
    ErrorCode,
    messages::sync_group::{SyncGroupRequest, SyncGroupResponse},
};

use super::{ClassicGroup, GroupState};
use crate::{coordinator::Reply, groups::GroupContext};

pub(crate) fn sync_error(error_code: ErrorCode) -> SyncGroupResponse {
    SyncGroupResponse { error_code, ..Default::default() }
}

impl ClassicGroup {
    pub(in crate::groups) fn sync(
        &mut self,
        context: &mut GroupContext,
        request: SyncGroupRequest,
        reply: Reply<SyncGroupResponse>,
    ) {
        if let Err(error) = self.check_sync(&request) {
            return reply.send(sync_error(error));
        }
        if let Some(member) = self.members.get_mut(&request.member_id) {
            member.owes_sync = false;
            if let Some(superseded) = member.parked_sync.replace(reply) {
                superseded.send(sync_error(ErrorCode::REBALANCE_IN_PROGRESS));
            }
        }
        if self.state == GroupState::Stable {
            self.answer_parked_syncs(context, Ok(()));
        } else if self.is_leader(&request.member_id) && !self.is_storing_assignment {
            let assignments: BTreeMap<_, _> =
                request.assignments.into_iter().map(|entry| (entry.member_id, entry.assignment)).collect();
            let record = self.record(|id, _| assignments.get(id).cloned().unwrap_or_default());
            self.is_storing_assignment = true;
            let group_id = self.id.clone();
            let generation = self.generation;
            context.append_then(vec![record], move |shard, context, outcome| {
                shard.with_classic(&group_id, |group| group.on_assignment_stored(context, generation, outcome));
            });
        }
    }

    fn check_sync(&self, request: &SyncGroupRequest) -> Result<(), ErrorCode> {
        self.check_generation(&request.member_id, request.group_instance_id.as_deref(), request.generation_id)?;
        let differs = |claimed: &Option<String>, actual: &Option<String>| claimed.is_some() && claimed != actual;
        if differs(&request.protocol_type, &self.protocol_type) || differs(&request.protocol_name, &self.protocol) {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        if self.state == GroupState::PreparingRebalance { Err(ErrorCode::REBALANCE_IN_PROGRESS) } else { Ok(()) }
    }

    /// Hands out the assignment of `generation` now that it is replicated, or starts over because it could not be.
    fn on_assignment_stored(&mut self, context: &mut GroupContext, generation: i32, outcome: Result<(), ErrorCode>) {
        // A rebalance that began meanwhile has answered whoever waited.
        if generation != self.generation || !self.is_storing_assignment {
            return;
        }
        self.is_storing_assignment = false;
        self.answer_parked_syncs(context, outcome);
        match outcome {
            Ok(()) => self.enter(GroupState::Stable, context.now_ms),
            Err(_) => self.rebalance(context),
        }
    }

    pub(super) fn answer_parked_syncs(&mut self, context: &GroupContext, outcome: Result<(), ErrorCode>) {
        for member in self.members.values_mut() {
            let Some(reply) = member.parked_sync.take() else { continue };
            member.last_heard_ms = context.now_ms;
            reply.send(outcome.map_or_else(sync_error, |()| SyncGroupResponse {
                protocol_type: self.protocol_type.clone(),
                protocol_name: self.protocol.clone(),
                assignment: member.assignment.clone(),
                ..Default::default()
            }));
        }
    }
}
