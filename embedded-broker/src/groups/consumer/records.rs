//! The records of a consumer group in `__consumer_offsets`, in Kafka's format.

use bytes::Bytes;
use ottla_protocol::{
    Uuid, messages,
    messages::join_group::JoinGroupRequestProtocol,
    wire::{DecodeError, EncodeError, encode_versioned},
};

use crate::{
    groups::records::{MemberKey, decode_flexible, encode_flexible},
    keyed_records,
};

const GROUP_TYPE: i16 = 3;
const PROFILE_TYPE: i16 = 5;
const TARGET_EPOCH_TYPE: i16 = 6;
const TARGET_TYPE: i16 = 7;
const CURRENT_TYPE: i16 = 8;

messages! {
    pub(crate) struct GroupValue {
        epoch: i32,
        metadata_hash: i64 [0.., tag 0],
    }

    /// What a member says of itself.
    pub(crate) struct MemberProfile {
        instance_id: Option<String>,
        rack_id: Option<String>,
        client_id: String,
        client_host: String,
        subscribed_topic_names: Vec<String>,
        subscribed_topic_regex: Option<String>,
        rebalance_timeout_ms: i32 = -1,
        server_assignor: Option<String>,
        classic: ClassicProfile [0.., tag 0],
    }

    /// What a member that speaks the classic protocol said in its JoinGroup.
    pub(crate) struct ClassicProfile {
        /// Kafka's struct can be null, which a byte before it says.
        is_present: bool,
        session_timeout_ms: i32,
        protocols: Vec<JoinGroupRequestProtocol>,
    }

    pub(crate) struct TargetEpochValue {
        assignment_epoch: i32,
    }

    pub(crate) struct TargetValue {
        topic_partitions: Vec<StoredPartitions>,
    }

    pub(crate) struct CurrentValue {
        member_epoch: i32,
        previous_member_epoch: i32,
        state: i8,
        assigned_partitions: Vec<StoredPartitions>,
        partitions_pending_revocation: Vec<StoredPartitions>,
    }

    pub(crate) struct StoredPartitions {
        topic_id: Uuid,
        partitions: Vec<i32>,
        assignment_epochs: Option<Vec<i32>> [0.., tag 0],
    }
}

/// One change to a consumer group. `None` deletes. All but the first and third name a member.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum ConsumerGroupRecord {
    Group(Option<GroupValue>),
    MemberProfile(String, Option<MemberProfile>),
    TargetEpoch(Option<TargetEpochValue>),
    Target(String, Option<TargetValue>),
    CurrentAssignment(String, Option<CurrentValue>),
}

impl ConsumerGroupRecord {
    pub(in crate::groups) fn encode(&self, group: &String) -> Result<(Bytes, Option<Bytes>), EncodeError> {
        let of_member = |id: &String, kind| {
            encode_versioned(&MemberKey { group: group.clone(), member_id: id.clone() }, kind, false)
        };
        Ok(match self {
            Self::Group(value) => (encode_versioned(group, GROUP_TYPE, false)?, encode_flexible(value)?),
            Self::TargetEpoch(value) => (encode_versioned(group, TARGET_EPOCH_TYPE, false)?, encode_flexible(value)?),
            Self::MemberProfile(id, value) => (of_member(id, PROFILE_TYPE)?, encode_flexible(value)?),
            Self::Target(id, value) => (of_member(id, TARGET_TYPE)?, encode_flexible(value)?),
            Self::CurrentAssignment(id, value) => (of_member(id, CURRENT_TYPE)?, encode_flexible(value)?),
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
            TARGET_EPOCH_TYPE => (keyed_records::decode(key, None)?, Self::TargetEpoch(decode_flexible(value)?)),
            PROFILE_TYPE | TARGET_TYPE | CURRENT_TYPE => {
                let MemberKey { group, member_id } = keyed_records::decode(key, None)?;
                match kind {
                    PROFILE_TYPE => (group, Self::MemberProfile(member_id, decode_flexible(value)?)),
                    TARGET_TYPE => (group, Self::Target(member_id, decode_flexible(value)?)),
                    _ => (group, Self::CurrentAssignment(member_id, decode_flexible(value)?)),
                }
            }
            _ => return Ok(None),
        }))
    }

    pub(in crate::groups) fn is_deletion(&self) -> bool {
        matches!(
            self,
            Self::Group(None)
                | Self::TargetEpoch(None)
                | Self::MemberProfile(_, None)
                | Self::Target(_, None)
                | Self::CurrentAssignment(_, None)
        )
    }

    pub(super) fn removal_of(member_id: &str) -> [Self; 3] {
        let id = || member_id.to_owned();
        [Self::CurrentAssignment(id(), None), Self::Target(id(), None), Self::MemberProfile(id(), None)]
    }
}
