//! Share groups: one member with its session on one connection, and the offset APIs.

use std::time::Duration;

pub use ottla_protocol::messages::share_acknowledge::AcknowledgeType;
use ottla_protocol::{
    ErrorCode, Uuid,
    messages::{
        alter_share_group_offsets::{
            AlterShareGroupOffsetsRequest, AlterShareGroupOffsetsRequestPartition, AlterShareGroupOffsetsRequestTopic,
        },
        delete_share_group_offsets::{DeleteShareGroupOffsetsRequest, DeleteShareGroupOffsetsRequestTopic},
        describe_share_group_offsets::{
            DescribeShareGroupOffsetsRequest, DescribeShareGroupOffsetsRequestGroup,
            DescribeShareGroupOffsetsRequestTopic,
        },
        share_acknowledge::{AcknowledgePartition, AcknowledgeTopic, AcknowledgementBatch, ShareAcknowledgeRequest},
        share_fetch::{RECORD_LIMIT, ShareFetchRequest, ShareFetchResponse},
        share_group_describe::ShareGroupDescribeRequest,
        share_group_heartbeat::ShareGroupHeartbeatRequest,
    },
};
use ottla_transport::Endpoint;

use super::Raw;

/// A first offset, a last one, and what is said of them.
pub type Said = (i64, i64, AcknowledgeType);

pub fn describe_share_group_request(group: &str) -> ShareGroupDescribeRequest {
    ShareGroupDescribeRequest { group_ids: vec![group.into()], include_authorized_operations: true }
}

/// For partition 0 of `topic`, or for all that the group has.
pub fn share_offsets_request(group: &str, topic: Option<&str>) -> DescribeShareGroupOffsetsRequest {
    let topics =
        topic.map(|it| vec![DescribeShareGroupOffsetsRequestTopic { topic_name: it.into(), partitions: vec![0] }]);
    DescribeShareGroupOffsetsRequest {
        groups: vec![DescribeShareGroupOffsetsRequestGroup { group_id: group.into(), topics }],
    }
}

pub fn alter_share_offset_request(
    group: &str,
    topic: &str,
    partition_index: i32,
    start_offset: i64,
) -> AlterShareGroupOffsetsRequest {
    let partitions = vec![AlterShareGroupOffsetsRequestPartition { partition_index, start_offset }];
    let topics = vec![AlterShareGroupOffsetsRequestTopic { topic_name: topic.into(), partitions }];
    AlterShareGroupOffsetsRequest { group_id: group.into(), topics }
}

pub fn delete_share_offsets_request(group: &str, topic: &str) -> DeleteShareGroupOffsetsRequest {
    let topics = vec![DeleteShareGroupOffsetsRequestTopic { topic_name: topic.into() }];
    DeleteShareGroupOffsetsRequest { group_id: group.into(), topics }
}

/// Each acquired offset with its delivery count, however the broker cut them into ranges.
pub fn acquired_in(response: &ShareFetchResponse) -> Vec<(i64, i16)> {
    let partitions = response.responses.iter().flat_map(|topic| &topic.partitions);
    let ranges = partitions.flat_map(|partition| &partition.acquired_records);
    ranges.flat_map(|it| (it.first_offset..=it.last_offset).map(|offset| (offset, it.delivery_count))).collect()
}

/// It reads partition 0 of one topic, on a cluster of one node.
pub struct ShareMember {
    pub raw: Raw,
    pub heartbeat: ShareGroupHeartbeatRequest,
    pub topic_id: Uuid,
    /// That of the next request. Making a request moves it on.
    pub session_epoch: i32,
}

impl ShareMember {
    pub async fn new(endpoint: impl Into<Endpoint>, group: &str, name: &str, topic: &str) -> Self {
        let mut raw = Raw::connect(endpoint).await;
        let heartbeat = ShareGroupHeartbeatRequest {
            group_id: group.into(),
            member_id: name.into(),
            subscribed_topic_names: Some(vec![topic.into()]),
            ..Default::default()
        };
        Self { topic_id: raw.topic(topic).await.topic_id, raw, heartbeat, session_epoch: 0 }
    }

    /// Heartbeats until it is given a partition, which Kafka prepares in the background.
    pub async fn join(&mut self) {
        loop {
            let response = self.raw.call(&self.heartbeat).await;
            assert_eq!(response.error_code, ErrorCode::NONE, "{response:?}");
            self.heartbeat.member_epoch = response.member_epoch;
            if response.assignment.is_some_and(|assignment| !assignment.topic_partitions.is_empty()) {
                return;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    pub fn leave_request(&self) -> ShareGroupHeartbeatRequest {
        ShareGroupHeartbeatRequest { member_epoch: -1, subscribed_topic_names: None, ..self.heartbeat.clone() }
    }

    pub fn acknowledge_request(&mut self, said: &[Said]) -> ShareAcknowledgeRequest {
        let batches = said.iter().map(|&(first_offset, last_offset, kind)| AcknowledgementBatch {
            first_offset,
            last_offset,
            acknowledge_types: vec![kind as i8],
        });
        let partitions = vec![AcknowledgePartition { partition_index: 0, acknowledgement_batches: batches.collect() }];
        self.session_epoch += 1;
        ShareAcknowledgeRequest {
            group_id: Some(self.heartbeat.group_id.clone()),
            member_id: Some(self.heartbeat.member_id.clone()),
            share_session_epoch: self.session_epoch - 1,
            is_renew_ack: said.iter().any(|(.., kind)| *kind == AcknowledgeType::Renew),
            topics: vec![AcknowledgeTopic { topic_id: self.topic_id, partitions }],
        }
    }

    /// It acquires exactly `max_records`, or waits a moment if there is none.
    pub fn fetch_request(&mut self, max_records: i32, said: &[Said]) -> ShareFetchRequest {
        let ShareAcknowledgeRequest { group_id, member_id, share_session_epoch, is_renew_ack, topics } =
            self.acknowledge_request(said);
        ShareFetchRequest {
            group_id,
            member_id,
            share_session_epoch,
            max_wait_ms: 300,
            min_bytes: 1,
            max_records,
            batch_size: max_records,
            share_acquire_mode: RECORD_LIMIT,
            is_renew_ack,
            topics,
            ..Default::default()
        }
    }

    /// Fetches until something is acquired. Kafka may answer a first fetch before it has loaded the partition.
    pub async fn acquire(&mut self, max_records: i32) -> Vec<(i64, i16)> {
        loop {
            let request = self.fetch_request(max_records, &[]);
            let response = self.raw.call(&request).await;
            assert_eq!(response.error_code, ErrorCode::NONE, "{response:?}");
            if let acquired @ [_, ..] = &acquired_in(&response)[..] {
                return acquired.to_vec();
            }
        }
    }

    pub async fn acknowledge(&mut self, said: &[Said]) -> ErrorCode {
        let request = self.acknowledge_request(said);
        let response = self.raw.call(&request).await;
        response.responses.first().map_or(response.error_code, |topic| topic.partitions[0].error_code)
    }
}
