//! Requests about groups, and a member that sends them on its own connection.

use bytes::Bytes;
use ottla_protocol::{
    ErrorCode,
    messages::{
        consumer_protocol::ConsumerProtocolSubscription, describe_groups::*, find_coordinator::*, heartbeat::*,
        join_group::*, leave_group::*, offset_commit::*, offset_fetch::*, sync_group::*,
    },
    wire::encode_versioned,
};
use ottla_transport::Endpoint;

use super::Raw;

pub const SESSION_TIMEOUT_MS: i32 = 45_000;
pub const REBALANCE_TIMEOUT_MS: i32 = 60_000;

pub fn find_request(group: &str) -> FindCoordinatorRequest {
    FindCoordinatorRequest { key: group.into(), key_type: 0, coordinator_keys: vec![group.into()] }
}

/// Each protocol carries a subscription to `topic`.
pub fn protocols(names: &[&str], topic: &str) -> Vec<JoinGroupRequestProtocol> {
    let subscription = ConsumerProtocolSubscription { topics: vec![topic.into()], ..Default::default() };
    let metadata = encode_versioned(&subscription, 0, false).unwrap();
    names.iter().map(|&name| JoinGroupRequestProtocol { name: name.into(), metadata: metadata.clone() }).collect()
}

/// From outside the group, for partition 0.
pub fn commit_request(group: &str, topic: &str, committed_offset: i64) -> OffsetCommitRequest {
    let partitions = vec![OffsetCommitRequestPartition { committed_offset, ..Default::default() }];
    let topics = vec![OffsetCommitRequestTopic { name: topic.into(), partitions, ..Default::default() }];
    OffsetCommitRequest { group_id: group.into(), topics, ..Default::default() }
}

/// For partition 0, or with no topic for everything. Good at every version.
pub fn offset_fetch_request(group: &str, topic: Option<&str>) -> OffsetFetchRequest {
    let single = |name: &str| vec![OffsetFetchRequestTopic { name: name.into(), partition_indexes: vec![0] }];
    let batched = |name: &str| {
        vec![OffsetFetchRequestTopics { name: name.into(), partition_indexes: vec![0], ..Default::default() }]
    };
    let groups =
        vec![OffsetFetchRequestGroup { group_id: group.into(), topics: topic.map(batched), ..Default::default() }];
    OffsetFetchRequest { group_id: group.into(), topics: topic.map(single), groups, require_stable: true }
}

impl Raw {
    pub async fn find_coordinator(&mut self, group: &str) -> ErrorCode {
        self.call(&find_request(group)).await.coordinators[0].error_code
    }

    pub async fn commit(&mut self, group: &str, topic: &str, offset: i64) -> ErrorCode {
        self.find_coordinator(group).await;
        self.call(&commit_request(group, topic, offset)).await.topics[0].partitions[0].error_code
    }

    pub async fn committed(&mut self, group: &str, topic: &str) -> i64 {
        let group = self.call(&offset_fetch_request(group, Some(topic))).await.groups.remove(0);
        assert_eq!(group.error_code, ErrorCode::NONE);
        group.topics[0].partitions[0].committed_offset
    }

    pub async fn describe_group(&mut self, group: &str) -> DescribedGroup {
        self.call(&DescribeGroupsRequest { groups: vec![group.into()], ..Default::default() }).await.groups.remove(0)
    }
}

pub struct Member {
    pub raw: Raw,
    /// What it joins with, which holds its ids too.
    pub join: JoinGroupRequest,
    pub generation: i32,
    protocol: Option<String>,
}

impl Member {
    pub async fn new(endpoint: impl Into<Endpoint>, group: &str, name: &str) -> Self {
        let mut raw = Raw::connect(endpoint).await;
        raw.client_id = name.into();
        assert_eq!(raw.find_coordinator(group).await, ErrorCode::NONE);
        let join = JoinGroupRequest {
            group_id: group.into(),
            session_timeout_ms: SESSION_TIMEOUT_MS,
            rebalance_timeout_ms: REBALANCE_TIMEOUT_MS,
            protocol_type: "consumer".into(),
            protocols: protocols(&["range"], "t"),
            ..Default::default()
        };
        Self { raw, join, generation: -1, protocol: None }
    }

    pub fn id(&self) -> String {
        self.join.member_id.clone()
    }

    /// Gets an id if it needs one, and sends the JoinGroup that parks.
    pub async fn begin_join(&mut self) {
        if self.join.member_id.is_empty() && self.join.group_instance_id.is_none() {
            let first = self.raw.call(&self.join).await;
            assert_eq!(first.error_code, ErrorCode::MEMBER_ID_REQUIRED);
            self.join.member_id = first.member_id;
        }
        self.raw.send(&self.join).await;
    }

    pub async fn end_join(&mut self) -> JoinGroupResponse {
        let mut joined = self.raw.receive::<JoinGroupRequest>().await;
        if joined.error_code.is_ok() {
            self.join.member_id.clone_from(&joined.member_id);
            (self.generation, self.protocol) = (joined.generation_id, joined.protocol_name.clone());
        }
        joined.members.sort_by_key(|member| member.member_id.clone());
        joined
    }

    pub async fn join(&mut self) -> JoinGroupResponse {
        self.begin_join().await;
        self.end_join().await
    }

    /// Pairs of member id and assignment.
    pub fn sync_request(&self, assignments: &[(String, &'static str)]) -> SyncGroupRequest {
        let assignments = assignments.iter().map(|(member_id, assignment)| SyncGroupRequestAssignment {
            member_id: member_id.clone(),
            assignment: Bytes::from_static(assignment.as_bytes()),
        });
        SyncGroupRequest {
            group_id: self.join.group_id.clone(),
            generation_id: self.generation,
            member_id: self.id(),
            group_instance_id: self.join.group_instance_id.clone(),
            protocol_type: Some(self.join.protocol_type.clone()),
            protocol_name: self.protocol.clone(),
            assignments: assignments.collect(),
        }
    }

    pub async fn sync(&mut self, assignments: &[(String, &'static str)]) -> SyncGroupResponse {
        self.raw.call(&self.sync_request(assignments)).await
    }

    /// Becomes the only member of a stable group, and is assigned "all".
    pub async fn settle_alone(&mut self) {
        assert_eq!(self.join().await.members.len(), 1);
        assert_eq!(self.sync(&[(self.id(), "all")]).await.assignment, "all");
    }

    pub fn heartbeat_request(&self) -> HeartbeatRequest {
        let SyncGroupRequest { group_id, generation_id, member_id, group_instance_id, .. } = self.sync_request(&[]);
        HeartbeatRequest { group_id, generation_id, member_id, group_instance_id }
    }

    pub async fn heartbeat(&mut self) -> ErrorCode {
        self.raw.call(&self.heartbeat_request()).await.error_code
    }

    /// Sends heartbeats until another connection's JoinGroup has arrived.
    pub async fn await_rebalance(&mut self) {
        for _ in 0..100_000 {
            match self.heartbeat().await {
                ErrorCode::NONE => {}
                error => return assert_eq!(error, ErrorCode::REBALANCE_IN_PROGRESS),
            }
        }
        panic!("no rebalance began");
    }

    pub async fn commit(&mut self, topic: &str, offset: i64) -> ErrorCode {
        let request = OffsetCommitRequest {
            generation_id_or_member_epoch: self.generation,
            member_id: self.id(),
            group_instance_id: self.join.group_instance_id.clone(),
            ..commit_request(&self.join.group_id, topic, offset)
        };
        self.raw.call(&request).await.topics[0].partitions[0].error_code
    }

    /// Good at every version.
    pub fn leave_request(&self) -> LeaveGroupRequest {
        let group_instance_id = self.join.group_instance_id.clone();
        let members = vec![MemberIdentity { member_id: self.id(), group_instance_id, reason: None }];
        LeaveGroupRequest { group_id: self.join.group_id.clone(), member_id: self.id(), members }
    }

    pub async fn leave(&mut self) -> LeaveGroupResponse {
        self.raw.call(&self.leave_request()).await
    }
}
