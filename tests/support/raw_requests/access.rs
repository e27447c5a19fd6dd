//! Logging in, and the ACLs that each API needs. The same table is held against our broker and Apache Kafka.

use std::{collections::BTreeSet, time::Duration};

use ottla_protocol::{
    ApiKey, ErrorCode, Uuid,
    batch::Attributes,
    frame::Request,
    messages::{
        add_offsets_to_txn::AddOffsetsToTxnRequest,
        add_partitions_to_txn::{AddPartitionsToTxnRequest, AddPartitionsToTxnTopic},
        alter_user_scram_credentials::{AlterUserScramCredentialsRequest, ScramCredentialUpsertion},
        consumer_group_describe::ConsumerGroupDescribeRequest,
        consumer_group_heartbeat::ConsumerGroupHeartbeatRequest,
        create_acls::CreateAclsRequest,
        delete_acls::DeleteAclsRequest,
        describe_acls::DescribeAclsRequest,
        describe_cluster::DescribeClusterRequest,
        describe_groups::DescribeGroupsRequest,
        describe_transactions::DescribeTransactionsRequest,
        describe_user_scram_credentials::DescribeUserScramCredentialsRequest,
        end_txn::EndTxnRequest,
        find_coordinator::FindCoordinatorRequest,
        heartbeat::HeartbeatRequest,
        init_producer_id::InitProducerIdRequest,
        join_group::JoinGroupRequest,
        leave_group::LeaveGroupRequest,
        list_config_resources::ListConfigResourcesRequest,
        list_groups::ListGroupsRequest,
        list_partition_reassignments::ListPartitionReassignmentsRequest,
        list_transactions::ListTransactionsRequest,
        metadata::MetadataRequest,
        produce::ProduceRequest,
        sasl_authenticate::SaslAuthenticateRequest,
        sasl_handshake::SaslHandshakeRequest,
        share_acknowledge::{AcknowledgeTopic, ShareAcknowledgeRequest},
        share_fetch::ShareFetchRequest,
        share_group_heartbeat::ShareGroupHeartbeatRequest,
        sync_group::SyncGroupRequest,
        txn_offset_commit::{TxnOffsetCommitRequest, TxnOffsetCommitRequestTopic},
    },
};
use ottla_security::acl::{
    Acl, AclFilter,
    AclOperation::{self, *},
    AclResource, AclResourceType, wire,
};

use super::*;

pub fn handshake_request(mechanism: &str) -> SaslHandshakeRequest {
    SaslHandshakeRequest { mechanism: mechanism.into() }
}

pub fn plain_request(user: &str, password: &str) -> SaslAuthenticateRequest {
    SaslAuthenticateRequest { auth_bytes: format!("\0{user}\0{password}").into() }
}

pub fn create_acls_request(acls: &[Acl]) -> CreateAclsRequest {
    CreateAclsRequest { creations: acls.iter().map(wire::creation).collect() }
}

pub fn acls_of(principal: &str) -> DescribeAclsRequest {
    wire::filter(&AclFilter::all().principal(principal))
}

pub fn set_password_request(user: &str, iterations: i32) -> AlterUserScramCredentialsRequest {
    let (salt, salted_password) = ("salt".into(), vec![7; 32].into());
    let upsertions =
        vec![ScramCredentialUpsertion { name: user.into(), mechanism: 1, iterations, salt, salted_password }];
    AlterUserScramCredentialsRequest { upsertions, deletions: Vec::new() }
}

impl Raw {
    /// With PLAIN. Gives the session's lifetime.
    pub async fn log_in(&mut self, user: &str, password: &str) -> Result<i64, ErrorCode> {
        assert_eq!(self.call(&handshake_request("PLAIN")).await.error_code, ErrorCode::NONE);
        let response = self.call(&plain_request(user, password)).await;
        if response.error_code.is_ok() { Ok(response.session_lifetime_ms) } else { Err(response.error_code) }
    }
}

type Right = (AclOperation, AclResource);

/// A super user, and the user `probe` whose ACLs it keeps changing.
pub struct Probe {
    admin: Raw,
    user: Raw,
    visited: BTreeSet<ApiKey>,
}

fn topic(operation: AclOperation) -> Right {
    (operation, AclResource::topic("probed"))
}

fn group(operation: AclOperation) -> Right {
    (operation, AclResource::group("probers"))
}

fn transaction(operation: AclOperation) -> Right {
    (operation, AclResource::transactional_id("probing"))
}

fn cluster(operation: AclOperation) -> Right {
    (operation, AclResource::cluster())
}

impl Probe {
    /// Tries each API without each of its ACLs, and then with them all. Gives the APIs that it tried.
    pub async fn every_api(admin: Raw, user: Raw) -> BTreeSet<ApiKey> {
        let mut probe = Self { admin, user, visited: BTreeSet::new() };
        // Kafka's Metadata may not know the topic yet. It does by the time that it lists an ACL made after it.
        let topic_id = probe.admin.create("probed", 1, &[]).await;
        probe.records(topic_id).await;
        probe.groups().await;
        probe.share_groups(topic_id).await;
        probe.transactions().await;
        probe.topics().await;
        probe.cluster().await;
        probe.visited
    }

    async fn grant(&mut self, rights: &[Right]) {
        let acls = rights.iter().map(|(operation, resource)| Acl::allow("User:probe", *operation, resource.clone()));
        let acls = BTreeSet::from_iter(acls);
        self.admin.call(&DeleteAclsRequest { filters: vec![acls_of("User:probe")] }).await;
        // Kafka applies a change a moment after it has answered.
        self.until_granted(&BTreeSet::new()).await;
        if !acls.is_empty() {
            self.admin.call(&create_acls_request(&Vec::from_iter(acls.clone()))).await;
            self.until_granted(&acls).await;
        }
    }

    async fn until_granted(&mut self, acls: &BTreeSet<Acl>) {
        for _ in 0..2000 {
            let listed = wire::from_descriptions(&self.admin.call(&acls_of("User:probe")).await.resources).unwrap();
            if BTreeSet::from_iter(listed) == *acls {
                return;
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        panic!("the ACLs never became {acls:?}");
    }

    async fn needs<R: Request>(&mut self, request: &R, rights: &[Right]) -> R::Response {
        self.needs_at(request, usual_version::<R>(), rights).await
    }

    async fn needs_at<R: Request>(&mut self, request: &R, version: i16, rights: &[Right]) -> R::Response {
        for (index, (operation, resource)) in rights.iter().enumerate() {
            // The lesser right that nearly every other implies must not be enough either.
            let mut others = rights.to_vec();
            others[index].0 = if *operation == Describe { DescribeConfigs } else { Describe };
            self.grant(&others).await;
            let expected = match resource.resource_type() {
                AclResourceType::Topic => "TOPIC_AUTHORIZATION_FAILED",
                AclResourceType::Group => "GROUP_AUTHORIZATION_FAILED",
                AclResourceType::TransactionalId => "TRANSACTIONAL_ID_AUTHORIZATION_FAILED",
                _ => "CLUSTER_AUTHORIZATION_FAILED",
            };
            let answer = format!("{:?}", self.user.call_at(request, version).await);
            assert!(answer.contains(expected), "v{version} without {operation:?} on {resource}: {answer}");
        }
        self.grant(rights).await;
        let response = self.user.call_at(request, version).await;
        assert!(!format!("{response:?}").contains("AUTHORIZATION_FAILED"), "v{version} with {rights:?}: {response:?}");
        self.visited.insert(R::KEY);
        response
    }

    /// For an API that refuses nobody, and leaves out what they may not see.
    async fn shows<R: Request>(&mut self, request: &R, text: &str, rights: &[Right]) {
        for (rights, is_shown) in [(&rights[1..], false), (rights, true)] {
            self.grant(rights).await;
            let answer = format!("{:?}", self.user.call(request).await);
            assert_eq!(answer.contains(text), is_shown, "{text} with {rights:?}: {answer}");
        }
        self.visited.insert(R::KEY);
    }

    async fn records(&mut self, id: Uuid) {
        let mut produce = produce_request("probed", batch(self.admin.now_ms(), &["k=v"]));
        let mut fetch = fetch_request("probed", 0);
        (produce.topic_data[0].topic_id, fetch.topics[0].topic_id) = (id, id);
        for (version, offset) in [(12, 0), (13, 1)] {
            let stored = self.needs_at(&produce, version, &[topic(Write)]).await;
            assert_eq!(stored.responses[0].partition_responses[0].base_offset, offset, "a refused record was stored");
            self.needs_at(&fetch, version, &[topic(Read)]).await;
        }
        self.needs(&list_offsets_request("probed", LATEST), &[topic(Describe)]).await;
        self.needs(&epoch_end_request("probed", 0), &[topic(Describe)]).await;
        self.needs(&producers_request("probed"), &[topic(Read)]).await;
        self.needs(&delete_records_request("probed", 1), &[topic(Delete)]).await;
        self.needs(&InitProducerIdRequest::default(), &[cluster(IdempotentWrite)]).await;
        self.grant(&[topic(Write)]).await;
        assert_ne!(
            self.user.call(&InitProducerIdRequest::default()).await.error_code,
            ErrorCode::CLUSTER_AUTHORIZATION_FAILED
        );
    }

    async fn groups(&mut self) {
        let id = || "probers".to_owned();
        self.admin.find_coordinator("probers").await;
        for version in [3, 6] {
            self.needs_at(&find_request("probers"), version, &[group(Describe)]).await;
        }
        // This waits for the coordinator to be loaded.
        self.admin.committed("probers", "probed").await;
        self.needs(&commit_request("probers", "probed", 4242), &[group(Read), topic(Read)]).await;
        for version in [7, 9] {
            let fetch = offset_fetch_request("probers", Some("probed"));
            self.needs_at(&fetch, version, &[group(Describe), topic(Describe)]).await;
        }
        self.shows(&offset_fetch_request("probers", None), "4242", &[topic(Describe), group(Describe)]).await;
        self.shows(&ListGroupsRequest::default(), "probers", &[group(Describe)]).await;
        self.shows(&ListGroupsRequest::default(), "probers", &[cluster(Describe)]).await;
        self.needs(&DescribeGroupsRequest { groups: vec![id()], ..Default::default() }, &[group(Describe)]).await;
        self.needs(&ConsumerGroupDescribeRequest { group_ids: vec![id()], ..Default::default() }, &[group(Describe)])
            .await;
        self.needs(&delete_offset_request("probers", "probed", 0), &[group(Delete), topic(Read)]).await;
        self.needs(&delete_group_request("probers"), &[group(Delete)]).await;
        self.needs(&JoinGroupRequest { group_id: id(), ..Default::default() }, &[group(Read)]).await;
        self.needs_at(&SyncGroupRequest { group_id: id(), ..Default::default() }, 4, &[group(Read)]).await;
        self.needs(&HeartbeatRequest { group_id: id(), ..Default::default() }, &[group(Read)]).await;
        self.needs_at(&LeaveGroupRequest { group_id: id(), ..Default::default() }, 2, &[group(Read)]).await;
        let subscribed_topic_names = Some(vec!["probed".into()]);
        let heartbeat = ConsumerGroupHeartbeatRequest { group_id: id(), subscribed_topic_names, ..Default::default() };
        self.needs(&heartbeat, &[group(Read), topic(Describe)]).await;
    }

    async fn share_groups(&mut self, topic_id: Uuid) {
        let group = |operation| (operation, AclResource::group("sharers"));
        let heartbeat = ShareGroupHeartbeatRequest {
            group_id: "sharers".into(),
            subscribed_topic_names: Some(vec!["probed".into()]),
            member_id: "probe".into(),
            member_epoch: 7,
            ..Default::default()
        };
        self.needs(&heartbeat, &[group(Read), topic(Describe)]).await;
        self.needs(&describe_share_group_request("sharers"), &[group(Describe)]).await;
        self.needs(&alter_share_offset_request("sharers", "probed", 0, 1), &[group(Read), topic(Read)]).await;
        self.needs(&share_offsets_request("sharers", Some("probed")), &[group(Describe), topic(Describe)]).await;
        self.shows(&share_offsets_request("sharers", None), "probed", &[topic(Describe), group(Describe)]).await;

        let (group_id, member_id) = (Some("sharers".to_owned()), Some("probe".to_owned()));
        let topics = vec![AcknowledgeTopic { topic_id, partitions: vec![Default::default()] }];
        let fetch =
            ShareFetchRequest { group_id, member_id, topics, max_records: 1, batch_size: 1, ..Default::default() };
        self.needs(&fetch, &[group(Read), topic(Read)]).await;
        let ShareFetchRequest { group_id, member_id, mut topics, .. } = fetch;
        topics[0].partitions[0].acknowledgement_batches.push(Default::default());
        topics[0].partitions[0].acknowledgement_batches[0].acknowledge_types.push(AcknowledgeType::Accept as i8);
        let acknowledge =
            ShareAcknowledgeRequest { group_id, member_id, topics, share_session_epoch: 1, is_renew_ack: false };
        self.needs(&acknowledge, &[group(Read), topic(Read)]).await;
        self.needs(&delete_share_offsets_request("sharers", "probed"), &[group(Delete), topic(Read)]).await;
    }

    async fn transactions(&mut self) {
        let (id, group_id) = (|| "probing".to_owned(), || "probers".to_owned());
        self.needs(&FindCoordinatorRequest { key_type: 1, ..find_request("probing") }, &[transaction(Describe)]).await;
        let init = InitProducerIdRequest {
            transactional_id: Some(id()),
            transaction_timeout_ms: 60_000,
            ..Default::default()
        };
        self.needs(&init, &[transaction(Write)]).await;
        for _ in 0..600 {
            if self.admin.call(&init).await.error_code.is_ok() {
                break;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        self.shows(&ListTransactionsRequest::default(), "probing", &[transaction(Describe)]).await;
        self.needs(&DescribeTransactionsRequest { transactional_ids: vec![id()] }, &[transaction(Describe)]).await;

        let add = AddPartitionsToTxnRequest {
            v3_and_below_transactional_id: id(),
            v3_and_below_topics: vec![AddPartitionsToTxnTopic { name: "probed".into(), partitions: vec![0] }],
            ..Default::default()
        };
        self.needs_at(&add, 3, &[transaction(Write), topic(Write)]).await;
        let add = AddOffsetsToTxnRequest { transactional_id: id(), group_id: group_id(), ..Default::default() };
        self.needs(&add, &[transaction(Write), group(Read)]).await;
        let topics = vec![TxnOffsetCommitRequestTopic {
            name: "probed".into(),
            partitions: vec![Default::default()],
            ..Default::default()
        }];
        let commit =
            TxnOffsetCommitRequest { transactional_id: id(), group_id: group_id(), topics, ..Default::default() };
        self.needs_at(&commit, 3, &[transaction(Write), group(Read), topic(Read)]).await;
        let records = sequenced(batch(self.admin.now_ms(), &["k=v"]), 4242, 0, 0);
        let records = edited(records, |header| header.attributes.0 |= Attributes::TRANSACTIONAL);
        let produce = ProduceRequest { transactional_id: Some(id()), ..produce_request("probed", records) };
        self.needs(&produce, &[transaction(Write), topic(Write)]).await;
        self.needs(&abort_request("not-probed", 1, 0), &[cluster(Alter)]).await;
        self.needs(&EndTxnRequest { transactional_id: id(), ..Default::default() }, &[transaction(Write)]).await;
    }

    async fn topics(&mut self) {
        self.needs(&metadata_request("probed", false), &[topic(Describe)]).await;
        self.shows(&MetadataRequest { topics: None, ..Default::default() }, "probed", &[topic(Describe)]).await;
        self.needs(&page_request(&["probed"], 10, None), &[topic(Describe)]).await;
        self.shows(&page_request(&[], 2000, None), "probed", &[topic(Describe)]).await;
        self.needs(&describe_request(TOPIC, "probed"), &[topic(DescribeConfigs)]).await;
        self.needs(&alter_request(TOPIC, "probed", &["segment.ms=9000"]), &[topic(AlterConfigs)]).await;
        self.needs(&replace_request(TOPIC, "probed", &[]), &[topic(AlterConfigs)]).await;
        let grown = self.needs(&grow_request("probed", 2), &[topic(Alter)]).await;
        assert_eq!(grown.results[0].error_code, ErrorCode::NONE, "a refused request grew the topic");

        let new = |operation| (operation, AclResource::topic("probed-").prefixed());
        let created = self.needs(&create_request("probed-new", 1, &[]), &[new(Create), new(DescribeConfigs)]).await;
        assert_eq!(created.topics[0].name, "probed-new");
        let deleted = self.needs(&delete_request("probed-new"), &[new(Delete)]).await;
        assert_eq!(deleted.responses[0].error_code, ErrorCode::NONE, "a refused request deleted the topic");
        self.needs(&metadata_request("probed-by-asking", true), &[new(Create), new(Describe)]).await;
    }

    async fn cluster(&mut self) {
        let describe = DescribeClusterRequest { include_cluster_authorized_operations: true, ..Default::default() };
        self.shows(&describe, &format!("operations: {} ", 1 << Describe as i32), &[cluster(Describe)]).await;
        self.needs(&describe_request(BROKER, "1"), &[cluster(DescribeConfigs)]).await;
        self.needs(&alter_request(BROKER, "", &["log.cleaner.backoff.ms=15000"]), &[cluster(AlterConfigs)]).await;
        self.needs(&describe_request(LOGGERS, "1"), &[cluster(DescribeConfigs)]).await;
        self.needs(&alter_request(LOGGERS, "1", &["none=INFO"]), &[cluster(AlterConfigs)]).await;
        self.needs(&unregister_request(99), &[cluster(Alter)]).await;
        self.needs(&log_dirs_request("probed", &[0]), &[cluster(Describe)]).await;
        self.needs(&move_request("probed", &[0], "/elsewhere"), &[cluster(Alter)]).await;
        self.needs(&quorum_request("__cluster_metadata"), &[cluster(Describe)]).await;
        self.needs(&ListConfigResourcesRequest::default(), &[cluster(DescribeConfigs)]).await;
        self.needs(&elect_request("probed", 0), &[cluster(Alter)]).await;
        self.needs(&reassign_request("probed", Some(vec![1])), &[cluster(Alter)]).await;
        self.needs(&ListPartitionReassignmentsRequest::default(), &[cluster(Describe)]).await;
        self.needs(&create_acls_request(&[Acl::allow("User:other", Read, topic(Read).1)]), &[cluster(Alter)]).await;
        self.needs(&acls_of("User:other"), &[cluster(Describe)]).await;
        self.needs(&DeleteAclsRequest { filters: vec![acls_of("User:other")] }, &[cluster(Alter)]).await;
        self.needs(&quota_request(&["user=other"], "request_percentage", None), &[cluster(AlterConfigs)]).await;
        self.needs(&quotas_of("user", 2, None, false), &[cluster(DescribeConfigs)]).await;
        self.needs(&feature_request("group.version", 1, 1), &[cluster(Alter)]).await;
        self.needs(&describe_request(GROUP, "probers"), &[group(DescribeConfigs)]).await;
        self.needs(&alter_request(GROUP, "probers", &["consumer.session.timeout.ms"]), &[group(AlterConfigs)]).await;
        self.needs(&set_password_request("other", 4096), &[cluster(Alter)]).await;
        self.needs(&DescribeUserScramCredentialsRequest { users: Some(Vec::new()) }, &[cluster(Describe)]).await;
    }
}
