//! The rules of the group coordinator, for one partition of `__consumer_offsets`. Nothing here does IO itself.
//!
//! [`GroupShard`] holds the groups and their offsets. A [`Group`] is a classic, a consumer or a share group.

mod classic;
mod consumer;
mod group;
mod pending;
mod records;
mod shard;
mod share;

pub(crate) use classic::{JoinAttempt, join_error, sync_error};
pub(crate) use consumer::Heartbeat;
pub(crate) use group::Group;
pub(crate) use records::OffsetCommitValue;
pub(crate) use shard::{Committer, GroupShard};
pub(crate) use share::{GroupProgress, ShareHeartbeat};

use crate::{
    coordinator::Context,
    settings::{GroupTiming, Scope, ShareGroupSettings},
};

pub(crate) type GroupContext<'a> = Context<'a, GroupShard>;

impl GroupContext<'_> {
    fn timing_of(&self, group_id: &str) -> GroupTiming {
        self.settings.groups.timing(self.image.resource_settings(Scope::Group, group_id))
    }

    pub(crate) fn share_settings_of(&self, group_id: &str) -> ShareGroupSettings {
        self.settings.shares.of_group(self.image.resource_settings(Scope::Group, group_id))
    }
}
