//! Every API that is advertised is served at every version, and can be made to fail at each.

use std::collections::BTreeSet;

use ottla_broker::{Acl, AclOperation, AclResource, ApiKey, Broker, ErrorCode, Fault};
use ottla_protocol::{
    frame::{Request, Response},
    messages::{
        api_versions::ApiVersionsRequest, consumer_group_describe::ConsumerGroupDescribeRequest,
        consumer_group_heartbeat::ConsumerGroupHeartbeatRequest, create_delegation_token::CreateDelegationTokenRequest,
        delete_acls::DeleteAclsRequest, describe_cluster::DescribeClusterRequest,
        describe_delegation_token::DescribeDelegationTokenRequest, describe_groups::DescribeGroupsRequest,
        describe_transactions::DescribeTransactionsRequest,
        describe_user_scram_credentials::DescribeUserScramCredentialsRequest, elect_leaders::ElectLeadersRequest,
        expire_delegation_token::ExpireDelegationTokenRequest, init_producer_id::InitProducerIdRequest,
        join_group::JoinGroupRequest, list_config_resources::ListConfigResourcesRequest,
        list_groups::ListGroupsRequest, list_partition_reassignments::ListPartitionReassignmentsRequest,
        list_transactions::ListTransactionsRequest, metadata::MetadataRequest,
        renew_delegation_token::RenewDelegationTokenRequest,
    },
};

use crate::{SECOND, raw::*, start_plain};

/// Their responses have no throttle time.
const UNTHROTTLED: [ApiKey; 4] =
    [ApiKey::WRITE_TXN_MARKERS, ApiKey::DESCRIBE_QUORUM, ApiKey::SASL_HANDSHAKE, ApiKey::SASL_AUTHENTICATE];

struct Tour<'a> {
    broker: &'a Broker,
    /// One that has SASL and ACLs.
    secured: &'a Broker,
    raw: Raw,
    visited: BTreeSet<(ApiKey, i16)>,
}

impl Tour<'_> {
    /// Sends a request twice: first into a fault, which must not apply it, and then for good. Before that it
    /// goes to the secured broker, which must hang up on whoever has not logged in.
    async fn visit<R: Request>(&mut self, request: &R, version: i16) -> R::Response {
        let began = tokio::time::Instant::now();
        let answer = Raw::connect(self.secured.endpoint()).await.try_call_at(request, version).await;
        let is_open = [ApiKey::API_VERSIONS, ApiKey::SASL_HANDSHAKE].contains(&R::KEY);
        assert!(answer.is_some() == is_open && began.elapsed() < SECOND, "{} v{version}: {answer:?}", R::KEY);

        self.broker.inject(Fault::on(R::KEY).error(ErrorCode::NETWORK_EXCEPTION).throttle(SECOND));
        let refused = self.raw.call_at(request, version).await;
        assert!(format!("{refused:?}").contains("NETWORK_EXCEPTION"), "v{version}: {refused:?}");
        let has_throttle = version == *R::VERSIONS.end() && !UNTHROTTLED.contains(&R::KEY);
        assert!(!has_throttle || refused.throttle_time_ms() == 1000, "{refused:?}");

        let response = self.raw.call_at(request, version).await;
        let text = format!("{response:?}");
        assert_eq!(
            text.matches("error_code: NONE").count(),
            text.matches("error_code: ").count(),
            "v{version}: {text}"
        );
        self.visited.insert((R::KEY, version));
        response
    }

    async fn records(&mut self) {
        let id = self.raw.topic("t").await.topic_id;
        let mut produce = produce_request("t", batch(self.raw.now_ms(), &["k=v"]));
        produce.topic_data[0].topic_id = id;
        for (version, offset) in (3..=13).zip(0..) {
            assert_eq!(self.visit(&produce, version).await.responses[0].partition_responses[0].base_offset, offset);
        }
        let mut fetch = fetch_request("t", 10);
        fetch.topics[0].topic_id = id;
        for version in 4..=18 {
            assert_eq!(records_of(&self.visit(&fetch, version).await.responses[0].partitions[0]), ["10:k=v"]);
        }
        for version in 1..=11 {
            assert_eq!(
                self.visit(&list_offsets_request("t", LATEST), version).await.topics[0].partitions[0].offset,
                11
            );
        }
        for version in 2..=4 {
            assert_eq!(self.visit(&epoch_end_request("t", 0), version).await.topics[0].partitions[0].end_offset, 11);
        }
        for (version, offset) in (0..=2).zip(1..) {
            let deleted = self.visit(&delete_records_request("t", offset), version).await;
            assert_eq!(deleted.topics[0].partitions[0].low_watermark, offset);
        }
        for (version, id) in (0..=5).zip(0..) {
            assert_eq!(self.visit(&InitProducerIdRequest::default(), version).await.producer_id, id);
        }
    }

    async fn topics(&mut self) {
        for version in 0..=13 {
            let metadata = self.visit(&metadata_request("t", true), version).await;
            assert_eq!((metadata.brokers[0].node_id, metadata.topics[0].partitions[0].leader_id), (1, 1));
        }
        for version in 2..=7 {
            self.visit(&create_request(&format!("new-{version}"), 1, &[]), version).await;
        }
        for (version, count) in (0..=3).zip(2..) {
            self.visit(&grow_request("new-2", count), version).await;
            assert_eq!(self.raw.topic("new-2").await.partitions.len(), count as usize);
        }
        for version in 1..=6 {
            self.visit(&delete_request(&format!("new-{}", version + 1)), version).await;
        }
        assert_eq!(self.raw.call(&MetadataRequest::default()).await.topics.len(), 1);
        assert_eq!(self.visit(&page_request(&["t"], 10, None), 0).await.topics[0].partitions[0].leader_id, 1);
        for version in 0..=2 {
            assert_eq!(self.visit(&DescribeClusterRequest::default(), version).await.brokers[0].broker_id, 1);
            self.visit(&replace_request(TOPIC, "t", &["segment.ms=8000"]), version).await;
        }
        for version in 0..=1 {
            self.visit(&alter_request(TOPIC, "t", &[&format!("segment.ms=900{version}")]), version).await;
        }
        for version in 1..=4 {
            let configs = self.visit(&describe_request(TOPIC, "t"), version).await.results.remove(0).configs;
            assert!(configs.iter().any(|entry| entry.name == "segment.ms" && entry.value.as_deref() == Some("9001")));
        }
    }

    /// It leaves the topic "t" as it found it.
    async fn replicas(&mut self) {
        for version in 0..=1 {
            self.visit(&reassign_request("t", Some(vec![1])), version).await;
        }
        assert!(self.visit(&ListPartitionReassignmentsRequest::default(), 0).await.topics.is_empty());
        for version in 0..=2 {
            let everywhere = ElectLeadersRequest { topic_partitions: None, ..Default::default() };
            assert!(self.visit(&everywhere, version).await.replica_election_results[0].partition_result.is_empty());
        }
    }

    async fn directories(&mut self) {
        for version in 1..=5 {
            let directory = self.visit(&log_dirs_request("t", &[0]), version).await.results.remove(0);
            assert!(directory.topics[0].partitions[0].partition_size > 0);
            self.visit(&move_request("t", &[0], &directory.log_dir), version.min(2)).await;
        }
        for version in 0..=2 {
            let quorum = self.visit(&quorum_request("__cluster_metadata"), version).await.topics.remove(0);
            assert!(quorum.partitions[0].leader_id == 1 && quorum.partitions[0].high_watermark > 0);
        }
        for (version, names) in [(0, &[][..]), (1, &["1", "1", "t"])] {
            let listed = self.visit(&ListConfigResourcesRequest::default(), version).await.config_resources;
            assert!(listed.iter().map(|resource| &resource.resource_name).eq(names), "{listed:?}");
        }
    }

    async fn offsets(&mut self) {
        for version in 0..=6 {
            let found = self.visit(&find_request("g"), version).await;
            assert_eq!(found.coordinators.first().map_or(found.node_id, |found| found.node_id), 1);
        }
        let id = self.raw.topic("t").await.topic_id;
        for version in 2..=10 {
            let mut commit = commit_request("g", "t", version.into());
            commit.topics[0].topic_id = id;
            self.visit(&commit, version).await;
            assert_eq!(self.raw.committed("g", "t").await, i64::from(version));
        }
        let mut fetch = offset_fetch_request("g", Some("t"));
        fetch.groups[0].topics.as_mut().unwrap()[0].topic_id = id;
        for version in 1..=10 {
            assert!(format!("{:?}", self.visit(&fetch, version).await).contains("committed_offset: 10"));
        }
        for version in 0..=5 {
            assert_eq!(self.visit(&ListGroupsRequest::default(), version).await.groups[0].group_id, "g");
        }
        self.visit(&delete_offset_request("g", "t", 0), 0).await;
        for version in 0..=3 {
            assert_eq!(self.raw.committed("g", "t").await, -1);
            self.raw.call(&commit_request("g", "t", 1)).await;
            self.visit(&delete_group_request("g"), version).await;
        }
    }

    async fn transactions(&mut self) {
        let mut producer = Transactor::ready(self.broker.endpoint(), "tx", 1).await;
        for version in 0..=5 {
            self.visit(&producer.add_request("t", &[0]), version).await;
            self.visit(&producer.add_offsets_request("g"), version.min(4)).await;
            self.visit(&producer.offsets_request("g", "t", version.into()), version).await;
            assert_eq!(producer.produce("t", "k=v").await, ErrorCode::NONE);
            self.visit(&producer.end_request(COMMIT), version).await;
            assert_eq!(self.raw.committed("g", "t").await, i64::from(version));
        }
        let mut producer = Transactor::ready(self.broker.endpoint(), "tx", 2).await;
        let mut by_id = producer.offsets_request("g", "t", 6);
        by_id.topics[0].topic_id = self.raw.topic("t").await.topic_id;
        self.visit(&by_id, 6).await;
        producer.end(COMMIT).await;
        assert_eq!(self.raw.committed("g", "t").await, 6);
        for version in 1..=2 {
            self.visit(&abort_request("t", producer.producer_id, producer.epoch), version).await;
        }
        let described = self.visit(&DescribeTransactionsRequest { transactional_ids: vec!["tx".into()] }, 0).await;
        assert_eq!(described.transaction_states[0].transaction_state, "CompleteCommit");
        for version in 0..=2 {
            let listed = self.visit(&ListTransactionsRequest::default(), version).await;
            assert_eq!(listed.transaction_states[0].transactional_id, "tx");
        }
        let producers = self.visit(&producers_request("t"), 0).await;
        assert_eq!(producers.topics[0].partitions[0].active_producers[0].producer_id, producer.producer_id);
    }

    async fn consumer_group(&mut self, version: i16) {
        let join = ConsumerGroupHeartbeatRequest {
            group_id: format!("consumers-{version}"),
            member_id: "m".into(),
            rebalance_timeout_ms: 1000,
            subscribed_topic_names: Some(vec!["t".into()]),
            topic_partitions: Some(Vec::new()),
            ..Default::default()
        };
        assert_eq!(self.visit(&join, version).await.assignment.unwrap().topic_partitions.len(), 1);
        let describe = ConsumerGroupDescribeRequest { group_ids: vec![join.group_id], ..Default::default() };
        assert_eq!(self.visit(&describe, version).await.groups[0].group_state, "Stable");
    }

    async fn share_group(&mut self) {
        self.raw.create("jobs", 1, &[]).await;
        self.raw.store("jobs", &["a", "b", "c"]).await;
        self.visit(&alter_share_offset_request("sharers", "jobs", 0, 1), 0).await;
        let mut member = ShareMember::new(self.broker.endpoint(), "sharers", "m", "jobs").await;
        assert_eq!(self.visit(&member.heartbeat, 1).await.assignment.unwrap().topic_partitions.len(), 1);
        assert_eq!(self.visit(&describe_share_group_request("sharers"), 1).await.groups[0].group_state, "Stable");
        for version in 1..=2 {
            let fetched = self.visit(&member.fetch_request(10, &[]), version).await;
            assert_eq!(acquired_in(&fetched), [(1, version), (2, version)]);
            self.visit(&member.acknowledge_request(&[(1, 2, AcknowledgeType::Release)]), version).await;
            let described = self.visit(&share_offsets_request("sharers", None), version - 1).await;
            assert_eq!(described.groups[0].topics[0].partitions[0].start_offset, 1);
        }
        self.raw.call(&member.leave_request()).await;
        self.visit(&delete_share_offsets_request("sharers", "jobs"), 0).await;
    }

    /// It moves the tour to the secured broker.
    async fn security(&mut self) {
        self.broker = self.secured;
        for version in 0..=2 {
            self.raw = Raw::connect(self.broker.endpoint()).await;
            self.visit(&handshake_request("PLAIN"), 1).await;
            self.visit(&plain_request("admin", "secret"), version).await;
        }
        let acl = Acl::allow("User:a", AclOperation::Read, AclResource::topic("t"));
        for version in 1..=3 {
            self.visit(&create_acls_request(std::slice::from_ref(&acl)), version).await;
            assert_eq!(self.visit(&acls_of("User:a"), version).await.resources[0].resource_name, "t");
            let delete = DeleteAclsRequest { filters: vec![acls_of("User:a")] };
            assert_eq!(self.visit(&delete, version).await.filter_results[0].matching_acls.len(), 1);
        }
        self.visit(&set_password_request("b", 4096), 0).await;
        assert_eq!(self.visit(&DescribeUserScramCredentialsRequest::default(), 0).await.results[1].user, "b");
        for version in 0..=1 {
            self.visit(&quota_request(&["user=b"], "request_percentage", Some(50.0)), version).await;
            assert_eq!(self.visit(&quotas_of("user", 0, Some("b"), true), version).await.entries.unwrap().len(), 1);
        }
        for (version, level) in [(0, 1), (1, 0), (2, 0)] {
            self.visit(&feature_request("transaction.version", level, 2), version).await;
        }
        for version in 1..=3 {
            let hmac = self.visit(&CreateDelegationTokenRequest::default(), version).await.hmac;
            assert_eq!(self.visit(&DescribeDelegationTokenRequest::default(), version).await.tokens[0].hmac, hmac);
            self.visit(&RenewDelegationTokenRequest { hmac: hmac.clone(), renew_period_ms: -1 }, version.min(2)).await;
            self.visit(&ExpireDelegationTokenRequest { hmac, expiry_time_period_ms: -1 }, version.min(2)).await;
        }
        self.visit(&unregister_request(1), 0).await;
        self.visit(&handshake_request("PLAIN"), 0).await;
    }

    async fn membership(&mut self, version: i16) {
        let group = format!("group-{version}");
        let mut member = Member::new(self.broker.endpoint(), &group, "m").await;
        member.settle_alone().await;
        let rejoined = self.visit::<JoinGroupRequest>(&member.join, version).await;
        assert_eq!((rejoined.generation_id, rejoined.leader), (2, member.id()));
        member.generation = 2;
        assert_eq!(self.visit(&member.sync_request(&[(member.id(), "x")]), version.min(5)).await.assignment, "x");
        self.visit(&member.heartbeat_request(), version.min(4)).await;
        let describe = DescribeGroupsRequest { groups: vec![group.clone()], ..Default::default() };
        assert_eq!(self.visit(&describe, version.min(6)).await.groups[0].group_state, "Stable");
        self.visit(&member.leave_request(), version.min(5)).await;
        assert_eq!(self.raw.describe_group(&group).await.group_state, "Empty");
    }
}

#[tokio::test(start_paused = true)]
async fn exactly_what_is_advertised_is_served() {
    let (broker, raw) = start_plain().await;
    let secured = Broker::builder().user("admin", "secret").super_user("User:admin");
    let secured = secured.set("delegation.token.secret.key", "key").start().await.unwrap();
    let mut tour = Tour { broker: &broker, secured: &secured, raw, visited: BTreeSet::new() };
    let mut advertised = BTreeSet::new();
    for version in 0..=5 {
        let apis = tour.visit(&hello(), version).await.api_keys;
        advertised.extend(apis.iter().flat_map(|api| (api.min_version..=api.max_version).map(|v| (api.api_key, v))));
    }
    tour.records().await;
    tour.topics().await;
    tour.replicas().await;
    tour.directories().await;
    tour.offsets().await;
    tour.transactions().await;
    for version in 0..=1 {
        tour.consumer_group(version).await;
    }
    for version in 0..=9 {
        tour.membership(version).await;
    }
    tour.share_group().await;
    tour.security().await;
    // Kafka's quirk, on which older releases of librdkafka depend.
    tour.visited.extend((0..3).map(|version| (ApiKey::PRODUCE, version)));
    assert_eq!(tour.visited, advertised);
}

#[tokio::test(start_paused = true)]
async fn a_client_from_the_future_is_told_which_version_to_ask_at() {
    let (_broker, mut raw) = start_plain().await;
    raw.send_at(&hello(), 99).await;
    let answer = raw.try_receive_at::<ApiVersionsRequest>(0).await.unwrap();
    assert_eq!(answer.error_code, ErrorCode::UNSUPPORTED_VERSION);
    let [only] = &answer.api_keys[..] else { panic!("{answer:?}") };
    assert_eq!((only.api_key, only.min_version, only.max_version), (ApiKey::API_VERSIONS, 0, 5));
    assert_eq!(raw.call(&hello()).await.error_code, ErrorCode::NONE);
}

#[tokio::test(start_paused = true)]
async fn the_manual_lists_what_is_advertised() {
    let manual = include_str!("../../../docs/compatibility.md");
    let table = manual.split("\n## ").find(|section| section.starts_with("APIs and versions")).unwrap();
    let rows = table.lines().filter_map(|row| row.split('|').map(str::trim).nth(2).zip(row.split('|').nth(3)));
    let listed: BTreeSet<_> = rows.skip(2).map(|(api, versions)| format!("{api} {}", versions.trim())).collect();

    let (_broker, mut raw) = start_plain().await;
    let advertised = raw.call(&hello()).await.api_keys.into_iter().map(|api| {
        match (if api.api_key == ApiKey::PRODUCE { 3 } else { api.min_version }, api.max_version) {
            (first, last) if first == last => format!("{} {first}", api.api_key),
            (first, last) => format!("{} {first}-{last}", api.api_key),
        }
    });
    assert_eq!(Vec::from_iter(listed.symmetric_difference(&advertised.collect())), [""; 0]);
}
