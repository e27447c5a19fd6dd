//! The keys and values of Kafka 4.4's coordinators, under Kafka's names and in Kafka's order, which the JSON shows.

use bytes::Bytes;
use ottla_protocol::{
    Uuid,
    wire::{NullableStruct, Reader, Wire, Writer, decode_versioned},
};

use super::json::{Context, Json, shown_messages};

/// Bytes that mean nothing to the coordinator, and hold a `T` if the group's members are consumers.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Embedded<T>(Bytes, std::marker::PhantomData<T>);

impl<T> Wire for Embedded<T> {
    fn encode(&self, writer: &mut Writer) {
        self.0.encode(writer);
    }

    fn read(reader: &mut Reader) -> Self {
        Self(Wire::read(reader), std::marker::PhantomData)
    }
}

impl<T: Wire + Json> Json for Embedded<T> {
    fn json(&self, context: Context) -> String {
        match decode_versioned::<T>(self.0.clone(), None) {
            Ok((version, message)) if context.of_consumers => message.json(Context { version, ..context }),
            _ => self.0.json(context),
        }
    }
}

/// A transaction's state, which is shown by name.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Status(i8);

impl Wire for Status {
    fn encode(&self, writer: &mut Writer) {
        self.0.encode(writer);
    }

    fn read(reader: &mut Reader) -> Self {
        Self(Wire::read(reader))
    }
}

impl Json for Status {
    fn json(&self, context: Context) -> String {
        const NAMES: &str =
            "Empty Ongoing PrepareCommit PrepareAbort CompleteCommit CompleteAbort Dead PrepareEpochFence";
        let name = usize::try_from(self.0).ok().and_then(|index| NAMES.split(' ').nth(index));
        name.unwrap_or("Unknown").to_owned().json(context)
    }
}

impl NullableStruct for ClassicMember {}

shown_messages! {
    struct OffsetKey {
        group: String,
        topic: String,
        partition: i32,
    }

    struct OffsetValue {
        offset: i64,
        leader_epoch: i32 [3..],
        metadata: String,
        commit_timestamp: i64,
        expire_timestamp: i64 [1..=1],
        topic_id: Uuid [4.., tag 0],
    }

    struct ClassicGroupKey {
        group: String,
    }

    struct ClassicGroupValue {
        protocol_type: String,
        generation: i32,
        protocol: Option<String>,
        leader: Option<String>,
        current_state_timestamp: i64 [2..],
        members: Vec<ClassicGroupMember>,
    }

    struct ClassicGroupMember {
        member_id: String,
        group_instance_id: Option<String> [3..],
        client_id: String,
        client_host: String,
        rebalance_timeout: i32 [1..],
        session_timeout: i32,
        subscription: Embedded<Subscription>,
        assignment: Embedded<Assignment>,
    }

    struct Subscription {
        topics: Vec<String>,
        user_data: Option<Bytes>,
        owned_partitions: Vec<NamedPartitions> [1..],
        generation_id: i32 [2..],
        rack_id: Option<String> [3..],
    }

    struct Assignment {
        assigned_partitions: Vec<NamedPartitions>,
        user_data: Option<Bytes>,
    }

    struct NamedPartitions {
        topic: String,
        partitions: Vec<i32>,
    }

    struct GroupKey {
        group_id: String,
    }

    struct MemberKey {
        group_id: String,
        member_id: String,
    }

    struct GroupEpochValue {
        epoch: i32,
        metadata_hash: i64 [0.., tag 0],
    }

    struct TopicsValue {
        topics: Vec<Topic>,
    }

    struct Topic {
        topic_id: Uuid,
        topic_name: String,
        num_partitions: i32,
        partition_metadata: Vec<PartitionRacks>,
    }

    struct PartitionRacks {
        partition: i32,
        racks: Vec<String>,
    }

    struct MemberValue {
        instance_id: Option<String>,
        rack_id: Option<String>,
        client_id: String,
        client_host: String,
        subscribed_topic_names: Vec<String>,
        subscribed_topic_regex: Option<String>,
        rebalance_timeout_ms: i32,
        server_assignor: Option<String>,
        classic_member_metadata: Option<ClassicMember> [0.., tag 0] = Some(ClassicMember::default()),
    }

    struct ClassicMember {
        session_timeout_ms: i32,
        supported_protocols: Vec<ClassicProtocol>,
    }

    struct ClassicProtocol {
        name: String,
        metadata: Bytes,
    }

    struct TargetEpochValue {
        assignment_epoch: i32,
        assignment_timestamp: i64 [0.., tag 0],
    }

    struct TargetValue {
        topic_partitions: Vec<Partitions>,
    }

    struct CurrentAssignmentValue {
        member_epoch: i32,
        previous_member_epoch: i32,
        state: i8,
        assigned_partitions: Vec<Partitions>,
        partitions_pending_revocation: Vec<Partitions>,
    }

    struct Partitions {
        topic_id: Uuid,
        partitions: Vec<i32>,
        assignment_epochs: Option<Vec<i32>> [0.., tag 0] = Some(Vec::new()),
    }

    struct PatternKey {
        group_id: String,
        regular_expression: String,
    }

    struct PatternValue {
        topics: Vec<String>,
        version: i64,
        timestamp: i64,
    }

    struct TransactionKey {
        transactional_id: String,
    }

    struct TransactionValue {
        producer_id: i64,
        previous_producer_id: i64 [1.., tag 0] = -1,
        next_producer_id: i64 [1.., tag 1] = -1,
        producer_epoch: i16,
        next_producer_epoch: i16 [1.., tag 3] = -1,
        transaction_timeout_ms: i32,
        transaction_status: Status,
        transaction_partitions: Option<Vec<TransactionPartitions>>,
        transaction_last_update_timestamp_ms: i64,
        transaction_start_timestamp_ms: i64,
        client_transaction_version: i16 [1.., tag 2],
    }

    struct TransactionPartitions {
        topic: String,
        partition_ids: Vec<i32>,
    }
}
