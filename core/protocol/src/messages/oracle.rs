//! Holds every declaration against the `kafka-protocol` crate, which is generated from Kafka's own definitions.

use std::fmt::Debug;

use bytes::{Buf, Bytes, BytesMut};
use kafka_protocol::{
    messages as theirs,
    protocol::{Decodable, Encodable, HeaderVersion, Message},
};

use crate::{
    frame::{self, Request, RequestHeader},
    wire::{
        Reader, Wire, Writer,
        sample::{Sample, Sampler},
    },
};

fn encode(message: &impl Wire, version: i16, flexible: bool) -> Bytes {
    let mut writer = Writer::new(version, flexible);
    message.encode(&mut writer);
    writer.finish().unwrap().into_bytes()
}

/// Random values must survive a trip through the oracle, and arrive there in the fields of the same names.
fn check_body<Ours, Theirs>(version: i16, flexible: bool)
where
    Ours: Wire + Sample + Debug + PartialEq + Default,
    Theirs: Decodable + Encodable + Message + Debug,
{
    let context = format!("{} v{version}", std::any::type_name::<Ours>());
    for seed in 0..8 {
        let mut sampler = Sampler { rng: fastrand::Rng::with_seed(seed), version, scalars: Vec::new() };
        let ours = Ours::sample(&mut sampler);
        let bytes = encode(&ours, version, flexible);
        assert_eq!(Ours::decode(&mut Reader::new(bytes.clone(), version, flexible)).as_ref(), Ok(&ours), "{context}");
        survives_damage::<Ours>(&bytes, version, flexible, &mut sampler.rng);
        if version > Theirs::VERSIONS.max {
            continue;
        }

        let mut rest = bytes.clone();
        let theirs = Theirs::decode(&mut rest, version).unwrap_or_else(|error| panic!("{context}: {error}"));
        assert!(rest.is_empty(), "{context} has trailing bytes");
        let mut again = BytesMut::new();
        theirs.encode(&mut again, version).unwrap();
        assert_eq!(again, bytes, "{context}");
        let shown = format!("{theirs:?}");
        for scalar in sampler.scalars {
            assert!(shown.contains(&scalar), "{context}: {scalar} is not in {shown}");
        }
    }
    if version <= Theirs::VERSIONS.max {
        let empty = Theirs::decode(&mut encode(&Ours::default(), version, flexible), version);
        assert!(empty.is_ok(), "{context} with nulls and defaults: {empty:?}");
    }
}

fn survives_damage<Ours: Wire>(bytes: &Bytes, version: i16, flexible: bool, rng: &mut fastrand::Rng) {
    for _ in 0..bytes.len().min(8) {
        let cut = bytes.slice(..rng.usize(..bytes.len()));
        assert!(Ours::decode(&mut Reader::new(cut, version, flexible)).is_err());
        let mut damaged = bytes.to_vec();
        damaged[rng.usize(..bytes.len())] = rng.u8(..);
        // Either outcome is right, as long as there is one.
        let _ = Ours::decode(&mut Reader::new(damaged.into(), version, flexible));
    }
}

fn check_headers<R: Request, TheirRequest: HeaderVersion, TheirResponse: HeaderVersion>(version: i16) {
    let flexible = version >= R::FLEXIBLE_FROM;
    let mut request = frame::encode_request(&R::default(), version, 7, "me").unwrap().into_bytes();
    assert_eq!(request.get_i32() as usize, request.len());
    let (ours, rest) = RequestHeader::decode(request.clone()).unwrap();
    assert_eq!((ours.api_key, ours.api_version, ours.correlation_id), (R::KEY, version, 7));
    frame::decode_request::<R>(rest, version).unwrap();
    let header = theirs::RequestHeader::decode(&mut request, TheirRequest::header_version(version)).unwrap();
    assert_eq!((header.request_api_key, header.client_id.as_deref()), (R::KEY.code(), Some("me")));
    assert_eq!(request, encode(&R::default(), version, flexible));

    let mut response = frame::encode_response::<R>(&Default::default(), version, 7).unwrap().into_bytes();
    assert_eq!(response.get_i32() as usize, response.len());
    frame::decode_response::<R>(response.clone(), version).unwrap();
    let header = theirs::ResponseHeader::decode(&mut response, TheirResponse::header_version(version)).unwrap();
    assert_eq!(header.correlation_id, 7);
    assert_eq!(response, encode(&R::Response::default(), version, flexible));
}

macro_rules! agree {
    ($($module:ident: $request:ident $response:ident,)*) => {$(
        #[test]
        fn $module() {
            use super::$module::{$request, $response};
            assert_eq!($request::KEY.code(), <theirs::$request as kafka_protocol::protocol::Request>::KEY);
            assert_eq!(*$request::VERSIONS.start(), theirs::$request::VERSIONS.min);
            for version in $request::VERSIONS {
                let flexible = version >= $request::FLEXIBLE_FROM;
                check_body::<$request, theirs::$request>(version, flexible);
                check_body::<$response, theirs::$response>(version, flexible);
                check_headers::<$request, theirs::$request, theirs::$response>(version);
            }
        }
    )*};
}

agree! {
    add_offsets_to_txn: AddOffsetsToTxnRequest AddOffsetsToTxnResponse,
    add_partitions_to_txn: AddPartitionsToTxnRequest AddPartitionsToTxnResponse,
    alter_client_quotas: AlterClientQuotasRequest AlterClientQuotasResponse,
    alter_configs: AlterConfigsRequest AlterConfigsResponse,
    alter_partition_reassignments: AlterPartitionReassignmentsRequest AlterPartitionReassignmentsResponse,
    alter_replica_log_dirs: AlterReplicaLogDirsRequest AlterReplicaLogDirsResponse,
    alter_share_group_offsets: AlterShareGroupOffsetsRequest AlterShareGroupOffsetsResponse,
    alter_user_scram_credentials: AlterUserScramCredentialsRequest AlterUserScramCredentialsResponse,
    api_versions: ApiVersionsRequest ApiVersionsResponse,
    consumer_group_describe: ConsumerGroupDescribeRequest ConsumerGroupDescribeResponse,
    consumer_group_heartbeat: ConsumerGroupHeartbeatRequest ConsumerGroupHeartbeatResponse,
    create_acls: CreateAclsRequest CreateAclsResponse,
    create_delegation_token: CreateDelegationTokenRequest CreateDelegationTokenResponse,
    create_partitions: CreatePartitionsRequest CreatePartitionsResponse,
    create_topics: CreateTopicsRequest CreateTopicsResponse,
    delete_acls: DeleteAclsRequest DeleteAclsResponse,
    delete_groups: DeleteGroupsRequest DeleteGroupsResponse,
    delete_records: DeleteRecordsRequest DeleteRecordsResponse,
    delete_share_group_offsets: DeleteShareGroupOffsetsRequest DeleteShareGroupOffsetsResponse,
    delete_topics: DeleteTopicsRequest DeleteTopicsResponse,
    describe_acls: DescribeAclsRequest DescribeAclsResponse,
    describe_client_quotas: DescribeClientQuotasRequest DescribeClientQuotasResponse,
    describe_cluster: DescribeClusterRequest DescribeClusterResponse,
    describe_configs: DescribeConfigsRequest DescribeConfigsResponse,
    describe_delegation_token: DescribeDelegationTokenRequest DescribeDelegationTokenResponse,
    describe_groups: DescribeGroupsRequest DescribeGroupsResponse,
    describe_log_dirs: DescribeLogDirsRequest DescribeLogDirsResponse,
    describe_producers: DescribeProducersRequest DescribeProducersResponse,
    describe_quorum: DescribeQuorumRequest DescribeQuorumResponse,
    describe_share_group_offsets: DescribeShareGroupOffsetsRequest DescribeShareGroupOffsetsResponse,
    describe_topic_partitions: DescribeTopicPartitionsRequest DescribeTopicPartitionsResponse,
    describe_transactions: DescribeTransactionsRequest DescribeTransactionsResponse,
    describe_user_scram_credentials: DescribeUserScramCredentialsRequest DescribeUserScramCredentialsResponse,
    elect_leaders: ElectLeadersRequest ElectLeadersResponse,
    end_txn: EndTxnRequest EndTxnResponse,
    expire_delegation_token: ExpireDelegationTokenRequest ExpireDelegationTokenResponse,
    fetch: FetchRequest FetchResponse,
    find_coordinator: FindCoordinatorRequest FindCoordinatorResponse,
    get_telemetry_subscriptions: GetTelemetrySubscriptionsRequest GetTelemetrySubscriptionsResponse,
    heartbeat: HeartbeatRequest HeartbeatResponse,
    incremental_alter_configs: IncrementalAlterConfigsRequest IncrementalAlterConfigsResponse,
    init_producer_id: InitProducerIdRequest InitProducerIdResponse,
    join_group: JoinGroupRequest JoinGroupResponse,
    leave_group: LeaveGroupRequest LeaveGroupResponse,
    list_config_resources: ListConfigResourcesRequest ListConfigResourcesResponse,
    list_groups: ListGroupsRequest ListGroupsResponse,
    list_offsets: ListOffsetsRequest ListOffsetsResponse,
    list_partition_reassignments: ListPartitionReassignmentsRequest ListPartitionReassignmentsResponse,
    list_transactions: ListTransactionsRequest ListTransactionsResponse,
    metadata: MetadataRequest MetadataResponse,
    offset_commit: OffsetCommitRequest OffsetCommitResponse,
    offset_delete: OffsetDeleteRequest OffsetDeleteResponse,
    offset_fetch: OffsetFetchRequest OffsetFetchResponse,
    offset_for_leader_epoch: OffsetForLeaderEpochRequest OffsetForLeaderEpochResponse,
    produce: ProduceRequest ProduceResponse,
    push_telemetry: PushTelemetryRequest PushTelemetryResponse,
    renew_delegation_token: RenewDelegationTokenRequest RenewDelegationTokenResponse,
    sasl_authenticate: SaslAuthenticateRequest SaslAuthenticateResponse,
    sasl_handshake: SaslHandshakeRequest SaslHandshakeResponse,
    share_acknowledge: ShareAcknowledgeRequest ShareAcknowledgeResponse,
    share_fetch: ShareFetchRequest ShareFetchResponse,
    share_group_describe: ShareGroupDescribeRequest ShareGroupDescribeResponse,
    share_group_heartbeat: ShareGroupHeartbeatRequest ShareGroupHeartbeatResponse,
    sync_group: SyncGroupRequest SyncGroupResponse,
    txn_offset_commit: TxnOffsetCommitRequest TxnOffsetCommitResponse,
    unregister_broker: UnregisterBrokerRequest UnregisterBrokerResponse,
    update_features: UpdateFeaturesRequest UpdateFeaturesResponse,
    write_txn_markers: WriteTxnMarkersRequest WriteTxnMarkersResponse,
}

#[test]
fn consumer_protocol() {
    use super::consumer_protocol::{ConsumerProtocolAssignment, ConsumerProtocolSubscription};
    for version in 0..=3 {
        check_body::<ConsumerProtocolSubscription, theirs::ConsumerProtocolSubscription>(version, false);
        check_body::<ConsumerProtocolAssignment, theirs::ConsumerProtocolAssignment>(version, false);
    }
}

#[test]
fn unknown_tagged_fields_are_skipped() {
    let bytes = Bytes::from_static(&[0, 0, 0, 9, 0, 27, 1, 42, 3, 1, 2, 3]);
    let response = super::heartbeat::HeartbeatResponse::decode(&mut Reader::new(bytes, 4, true)).unwrap();
    assert_eq!((response.throttle_time_ms, response.error_code.code()), (9, 27));
}

#[test]
fn a_claimed_length_allocates_nothing() {
    let bytes = Bytes::from_static(&[0x7f, 0xff, 0xff, 0xff, 0, 0]);
    let error = super::metadata::MetadataRequest::decode(&mut Reader::new(bytes, 1, false)).unwrap_err();
    assert_eq!(error.to_string(), "a length exceeds the message at MetadataRequest.topics");
}

#[test]
fn tiny_elements_cannot_swell_into_gigabytes() {
    let count = 8 << 20;
    let mut bytes = i32::to_be_bytes(count).to_vec();
    bytes.resize(4 + 2 * count as usize, 0);
    let error = super::metadata::MetadataRequest::decode(&mut Reader::new(bytes.into(), 1, false)).unwrap_err();
    assert!(error.to_string().contains("too many array elements"), "{error}");
}

#[test]
fn a_string_that_the_protocol_cannot_carry_is_an_error() {
    let request = super::heartbeat::HeartbeatRequest { group_id: "g".repeat(40_000), ..Default::default() };
    assert!(frame::encode_request(&request, 0, 0, "").is_err());
}
