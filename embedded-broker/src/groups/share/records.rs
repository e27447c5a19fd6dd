//! The records of a share group in `__consumer_offsets`.
//!
//! Those of membership are Kafka's. Kafka keeps a group's progress in `__share_group_state`, behind a coordinator of its
//! own. Here it is a record beside the group's, so that resetting or deleting a group is one write to one log.

use bytes::Bytes;
use ottla_protocol::{
    Uuid, messages,
    wire::{DecodeError, EncodeError, encode_versioned},
};

use crate::{
    groups::records::{MemberKey, OffsetCommitKey, decode_flexible, encode_flexible},
    keyed_records,
    share_state::ShareState,
};

const PROFILE_TYPE: i16 = 10;
const GROUP_TYPE: i16 = 11;
const CURRENT_TYPE: i16 = 14;
/// Ours, and far from the numbers that Kafka counts up through.
const PROGRESS_TYPE: i16 = 1000;

messages! {
    pub(crate) struct ShareGroupValue {
        epoch: i32,
        metadata_hash: i64,
    }

    /// What a member says of itself.
    pub(crate) struct ShareMemberProfile {
        rack_id: Option<String>,
        client_id: String,
        client_host: String,
        subscribed_topic_names: Vec<String>,
    }

    pub(crate) struct ShareAssignment {
        member_epoch: i32,
        previous_member_epoch: i32,
        /// Always 0, which is stable, since a share group hands nothing over.
        state: i8,
        assigned_partitions: Vec<ottla_protocol::messages::share_group_heartbeat::TopicPartitions>,
    }

    /// How far the group has got in one partition, and which leader may say so.
    pub(crate) struct Progress {
        topic_id: Uuid,
        leader_epoch: i32,
        claim_id: i64,
        claim_sequence: i64,
        state: ShareState,
    }
}

/// One change to a share group. `None` deletes.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum ShareGroupRecord {
    Group(Option<ShareGroupValue>),
    Profile { member_id: String, value: Option<ShareMemberProfile> },
    Assignment { member_id: String, value: Option<ShareAssignment> },
    Progress { topic: String, partition: i32, value: Option<Progress> },
}

impl ShareGroupRecord {
    pub(in crate::groups) fn encode(&self, group: &String) -> Result<(Bytes, Option<Bytes>), EncodeError> {
        let of_member = |id: &String, kind| {
            encode_versioned(&MemberKey { group: group.clone(), member_id: id.clone() }, kind, false)
        };
        Ok(match self {
            Self::Group(value) => (encode_versioned(group, GROUP_TYPE, false)?, encode_flexible(value)?),
            Self::Profile { member_id, value } => (of_member(member_id, PROFILE_TYPE)?, encode_flexible(value)?),
            Self::Assignment { member_id, value } => (of_member(member_id, CURRENT_TYPE)?, encode_flexible(value)?),
            Self::Progress { topic, partition, value } => {
                let key = OffsetCommitKey { group: group.clone(), topic: topic.clone(), partition: *partition };
                (encode_versioned(&key, PROGRESS_TYPE, false)?, encode_flexible(value)?)
            }
        })
    }

    /// Returns the group's id too, or `None` for a type of record that is not one of these.
    pub(in crate::groups) fn decode(
        kind: i16,
        key: &[u8],
        value: Option<&[u8]>,
    ) -> Result<Option<(String, Self)>, DecodeError> {
        Ok(Some(match kind {
            GROUP_TYPE => (keyed_records::decode(key, None)?, Self::Group(decode_flexible(value)?)),
            PROFILE_TYPE => {
                let MemberKey { group, member_id } = keyed_records::decode(key, None)?;
                (group, Self::Profile { member_id, value: decode_flexible(value)? })
            }
            CURRENT_TYPE => {
                let MemberKey { group, member_id } = keyed_records::decode(key, None)?;
                (group, Self::Assignment { member_id, value: decode_flexible(value)? })
            }
            PROGRESS_TYPE => {
                let OffsetCommitKey { group, topic, partition } = keyed_records::decode(key, None)?;
                (group, Self::Progress { topic, partition, value: decode_flexible(value)? })
            }
            _ => return Ok(None),
        }))
    }

    pub(in crate::groups) fn is_deletion(&self) -> bool {
        matches!(
            self,
            Self::Group(None)
                | Self::Profile { value: None, .. }
                | Self::Assignment { value: None, .. }
                | Self::Progress { value: None, .. }
        )
    }
}
