//! A group of any kind, and what offsets, deadlines and deletion need to know of each.

use std::collections::BTreeSet;

use ottla_protocol::{ErrorCode, messages::list_groups::ListedGroup};

use super::{GroupContext, classic::ClassicGroup, consumer::ConsumerGroup, records::GroupRecord, share::ShareGroup};

/// A classic group becomes a consumer group when a member of that protocol joins, and a classic one again when only
/// classic members are left.
#[derive(Debug)]
pub(crate) enum Group {
    Classic(ClassicGroup),
    /// KIP-848.
    Consumer(ConsumerGroup),
    /// KIP-932. It never changes its kind.
    Share(ShareGroup),
}

/// Which of a group's offsets may expire.
#[derive(Debug)]
pub(super) enum OffsetExpiry {
    None,
    /// Age counts from `since_ms`, or else from each commit.
    All {
        since_ms: Option<i64>,
    },
    /// All but those of the topics that members subscribe to. Age counts from each commit.
    Except(BTreeSet<String>),
}

impl Group {
    pub(super) fn has_members(&self) -> bool {
        match self {
            Self::Classic(group) => group.has_members(),
            Self::Consumer(group) => group.has_members(),
            Self::Share(group) => group.has_members(),
        }
    }

    /// Whether nobody is in the group or about to be, so that it may expire. As in Kafka, a share group never does.
    pub(super) fn is_vacant(&self) -> bool {
        match self {
            Self::Classic(group) => group.is_vacant(),
            Self::Consumer(group) => !group.has_members(),
            Self::Share(_) => false,
        }
    }

    /// The topics whose offsets must not be deleted. `None` is every topic.
    pub(super) fn topics_in_use(&self) -> Result<Option<BTreeSet<String>>, ErrorCode> {
        match self {
            Self::Classic(group) => group.topics_in_use(),
            Self::Consumer(group) => Ok(group.topics_in_use()),
            Self::Share(_) => Err(ErrorCode::GROUP_ID_NOT_FOUND),
        }
    }

    pub(super) fn offset_expiry(&self) -> OffsetExpiry {
        match self {
            Self::Classic(group) => group.offset_expiry(),
            Self::Consumer(group) => group.topics_in_use().map_or(OffsetExpiry::None, OffsetExpiry::Except),
            Self::Share(_) => OffsetExpiry::None,
        }
    }

    pub(super) fn next_deadline_ms(&self, id: &str, context: &GroupContext) -> Option<i64> {
        match self {
            Self::Classic(group) => group.next_deadline_ms(),
            Self::Consumer(group) => group.next_deadline_ms(context.timing_of(id).session_timeout_ms),
            Self::Share(group) => group.next_deadline_ms(context.share_settings_of(id).session_timeout_ms),
        }
    }

    /// The records that delete a group that has no members, apart from its offsets.
    pub(super) fn tombstones(&self, id: &str) -> Vec<GroupRecord> {
        match self {
            Self::Classic(_) => vec![GroupRecord::Group(id.to_owned(), None)],
            Self::Consumer(_) => GroupRecord::of_consumer_group(id, ConsumerGroup::deletion()),
            Self::Share(group) => GroupRecord::of_share_group(id, group.deletion()),
        }
    }

    pub(super) fn listed(&self, id: &str) -> ListedGroup {
        match self {
            Self::Classic(group) => group.listed(),
            Self::Consumer(group) => group.listed(id),
            Self::Share(group) => group.listed(id),
        }
    }
}
