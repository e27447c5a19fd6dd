//! The records of `__consumer_offsets`, in Kafka's format.
//!
//! A key starts with the record's type and a value with its version. A null value is a tombstone.

use bytes::Bytes;
use ottla_protocol::{
    Uuid, messages,
    wire::{DecodeError, EncodeError, Wire, encode_versioned},
};

use super::{consumer::ConsumerGroupRecord, share::ShareGroupRecord};
use crate::keyed_records::{self, record_type};

const LEGACY_OFFSET_TYPE: i16 = 0;
const OFFSET_TYPE: i16 = 1;
const GROUP_TYPE: i16 = 2;
/// The first flexible version, of an offset's value and of a group's.
const FLEXIBLE_FROM: i16 = 4;

messages! {
    pub(crate) struct MemberKey {
        group: String,
        member_id: String,
    }

    pub(crate) struct OffsetCommitKey {
        group: String,
        topic: String,
        partition: i32,
    }

    pub(crate) struct OffsetCommitValue {
        offset: i64,
        leader_epoch: i32 [3..] = -1,
        metadata: String,
        commit_timestamp: i64,
        expire_timestamp: i64 [1..=1] = -1,
        topic_id: Uuid [4.., tag 0],
    }

    pub(crate) struct GroupMetadataValue {
        protocol_type: String,
        generation: i32,
        protocol: Option<String>,
        leader: Option<String>,
        current_state_timestamp: i64 [2..] = -1,
        members: Vec<MemberMetadata>,
    }

    pub(crate) struct MemberMetadata {
        member_id: String,
        group_instance_id: Option<String> [3..],
        client_id: String,
        client_host: String,
        rebalance_timeout: i32 [1..] = -1,
        session_timeout: i32,
        subscription: Bytes,
        assignment: Bytes,
    }
}

/// One change to a shard's durable state. `None` deletes.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum GroupRecord {
    Offset(OffsetCommitKey, Option<OffsetCommitValue>),
    Group(String, Option<GroupMetadataValue>),
    Consumer(String, ConsumerGroupRecord),
    Share(String, ShareGroupRecord),
}

impl GroupRecord {
    pub(super) fn of_consumer_group(id: &str, changes: impl IntoIterator<Item = ConsumerGroupRecord>) -> Vec<Self> {
        changes.into_iter().map(|change| Self::Consumer(id.to_owned(), change)).collect()
    }

    pub(super) fn of_share_group(id: &str, changes: impl IntoIterator<Item = ShareGroupRecord>) -> Vec<Self> {
        changes.into_iter().map(|change| Self::Share(id.to_owned(), change)).collect()
    }

    /// The key and value, at the versions that Kafka 4 writes.
    pub(super) fn encode(&self) -> Result<(Bytes, Option<Bytes>), EncodeError> {
        let (key, value) = match self {
            Self::Offset(key, value) => {
                let value = value.as_ref().map(|value| {
                    // Only version 1 has room for the expiry that old clients ask for.
                    let version = if value.expire_timestamp == -1 { 4 } else { 1 };
                    encode_versioned(value, version, version >= FLEXIBLE_FROM)
                });
                (encode_versioned(key, OFFSET_TYPE, false), value)
            }
            Self::Group(id, value) => {
                (encode_versioned(id, GROUP_TYPE, false), value.as_ref().map(|value| encode_versioned(value, 3, false)))
            }
            Self::Consumer(id, change) => return change.encode(id),
            Self::Share(id, change) => return change.encode(id),
        };
        Ok((key?, value.transpose()?))
    }

    /// `None` is a type of record that belongs to another kind of group.
    pub(super) fn decode(key: &[u8], value: Option<&[u8]>) -> Result<Option<Self>, DecodeError> {
        Ok(match record_type(key)? {
            LEGACY_OFFSET_TYPE | OFFSET_TYPE => Some(Self::Offset(
                keyed_records::decode(key, None)?,
                value.map(|value| keyed_records::decode(value, Some(FLEXIBLE_FROM))).transpose()?,
            )),
            GROUP_TYPE => Some(Self::Group(
                keyed_records::decode(key, None)?,
                value.map(|value| keyed_records::decode(value, Some(FLEXIBLE_FROM))).transpose()?,
            )),
            kind => match ConsumerGroupRecord::decode(kind, key, value)? {
                Some((id, change)) => Some(Self::Consumer(id, change)),
                None => ShareGroupRecord::decode(kind, key, value)?.map(|(id, change)| Self::Share(id, change)),
            },
        })
    }
}

/// Encodes a value that has only version 0, which is flexible.
pub(super) fn encode_flexible(value: &Option<impl Wire>) -> Result<Option<Bytes>, EncodeError> {
    value.as_ref().map(|value| encode_versioned(value, 0, true)).transpose()
}

pub(super) fn decode_flexible<T: Wire>(value: Option<&[u8]>) -> Result<Option<T>, DecodeError> {
    value.map(|value| keyed_records::decode(value, Some(0))).transpose()
}
