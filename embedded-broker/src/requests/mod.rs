//! The APIs that are served, one file each, and the one path that every request takes: decode, faults, ACLs, serve,
//! account. That path is [`answer_as`].
//!
//! Every API is served at all the versions that its declaration in `ottla-protocol` covers. It implements [`Serve`] in
//! its own file, and says in [`acls`] which ACLs it needs.

mod acls;
mod add_offsets_to_txn;
mod add_partitions_to_txn;
mod alter_client_quotas;
mod alter_configs;
mod alter_partition_reassignments;
mod alter_replica_log_dirs;
mod alter_user_scram_credentials;
mod api_versions;
mod consumer_group_describe;
mod consumer_group_heartbeat;
mod create_acls;
mod create_partitions;
mod create_topics;
mod delegation_tokens;
mod delete_acls;
mod delete_groups;
mod delete_records;
mod delete_topics;
mod describe_acls;
mod describe_client_quotas;
mod describe_cluster;
mod describe_configs;
mod describe_groups;
mod describe_log_dirs;
mod describe_producers;
mod describe_quorum;
mod describe_topic_partitions;
mod describe_transactions;
mod describe_user_scram_credentials;
mod elect_leaders;
mod end_txn;
mod fetch;
mod find_coordinator;
mod heartbeat;
mod incremental_alter_configs;
mod init_producer_id;
mod join_group;
mod leave_group;
mod list_config_resources;
mod list_groups;
mod list_offsets;
mod list_partition_reassignments;
mod list_transactions;
mod metadata;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod offset_for_leader_epoch;
mod produce;
mod quotas;
mod sasl_authenticate;
mod sasl_handshake;
mod share_acknowledge;
mod share_fetch;
mod share_group_describe;
mod share_group_heartbeat;
mod share_group_offsets;
mod sync_group;
mod txn_offset_commit;
mod unregister_broker;
mod update_features;
mod write_txn_markers;

use std::{
    collections::BTreeSet,
    ops::RangeInclusive,
    sync::{Arc, atomic::AtomicI64},
};

use bytes::Bytes;
use ottla_protocol::{
    ApiKey, ErrorCode, Uuid,
    frame::{Request, RequestHeader, Response, decode_request, encode_response},
    messages::{self, metadata::MetadataResponseBroker},
    wire::Chunks,
};

use crate::{
    faults::{FaultAction, SeenRequest},
    listeners::Peer,
    memory::FetchBudget,
    metadata::QuotaKind,
    node::Node,
    replication::{ReadBuffer, Validators},
    security::{ClientSession, Security},
    shares::ConnectionSessions,
    tasks::BoxFuture,
};

const MAX_TOPIC_NAME_BYTES: usize = 249;

/// One request's surroundings. A handler sees one node, and reaches anything else through its interconnect.
pub(crate) struct Call<'a> {
    pub(crate) node: &'a Arc<Node>,
    pub(crate) peer: &'a Peer,
    pub(crate) header: &'a RequestHeader,
    pub(crate) buffers: &'a mut Buffers,
    pub(crate) security: &'a Security,
    pub(crate) session: &'a mut ClientSession,
    pub(crate) share_sessions: &'a mut ConnectionSessions,
    /// The longest wait that this request has earned under any quota.
    pub(crate) mute_ms: &'a AtomicI64,
}

/// What a connection's requests use again, since making it anew costs more than they do.
pub(crate) struct Buffers {
    validators: Arc<Validators>,
    fetch_budget: FetchBudget,
    pub(crate) read_buffer: ReadBuffer,
}

impl Buffers {
    pub(crate) fn new(validators: Arc<Validators>, fetch_budget: FetchBudget) -> Self {
        Self { validators, read_buffer: ReadBuffer::new(fetch_budget.lease()), fetch_budget }
    }

    fn take_read_buffer(&mut self) -> ReadBuffer {
        std::mem::replace(&mut self.read_buffer, ReadBuffer::new(self.fetch_budget.lease()))
    }
}

impl Call<'_> {
    fn version(&self) -> i16 {
        self.header.api_version
    }

    /// The client's id, as a group shows it.
    fn client_id(&self) -> String {
        self.header.client_id.as_deref().unwrap_or_default().to_owned()
    }

    /// The client's address, as a group shows it.
    fn client_host(&self) -> String {
        format!("/{}", self.peer.host)
    }

    /// `error`, or its older name if it is `PRODUCER_FENCED` and this version of the request predates that.
    fn fenced_from(&self, first_version: i16, error: ErrorCode) -> ErrorCode {
        let too_old = error == ErrorCode::PRODUCER_FENCED && self.version() < first_version;
        if too_old { ErrorCode::INVALID_PRODUCER_EPOCH } else { error }
    }

    /// Where this client reaches a node, if that runs.
    fn locate(&self, node_id: i32) -> Option<MetadataResponseBroker> {
        self.node.image().running_node(node_id)?;
        let rack = self.node.rack_of(node_id);
        let address = self.peer.route.address_of(node_id)?;
        Some(MetadataResponseBroker { node_id, host: address.host.to_string(), port: address.port.into(), rack })
    }

    /// The nodes that run.
    fn brokers(&self) -> Vec<MetadataResponseBroker> {
        self.node.image().running_ids().into_iter().filter_map(|node_id| self.locate(node_id)).collect()
    }

    /// The leader and epoch of a partition, for a client that came to the wrong node (KIP-951).
    fn leader_hint(&self, topic: &str, id: Option<Uuid>, partition: i32) -> Option<(i32, i32)> {
        let image = self.node.image();
        let partition = image.find(topic, id).ok()?.partition(partition).ok()?;
        Some((partition.leader, partition.leader_epoch))
    }

    /// `id`, if this version of the request names topics by id.
    fn id_from(&self, first_version: i16, id: Uuid) -> Option<Uuid> {
        (self.version() >= first_version).then_some(id)
    }
}

/// What the connection does next.
pub(crate) enum Answer {
    Frame(Chunks),
    Nothing,
    Close,
}

type FindError<R> = fn(&R) -> Option<ErrorCode>;

/// An API, implemented on its request.
trait Serve: Request {
    /// Whether the request can wait long for others. It must then be safe to cancel.
    const MAY_PARK: bool = false;

    /// Puts back what a session let the client leave out. It comes first, so that faults see all that is asked for.
    fn expand(&mut self, _: &Call<'_>) -> Result<(), ErrorCode> {
        Ok(())
    }

    fn serve(self, call: &mut Call<'_>) -> impl Future<Output = Self::Response> + Send;

    /// The response that refuses the whole request.
    fn refuse(self, call: &Call<'_>, error: ErrorCode) -> Self::Response;

    /// The topics that the request names, each by name or by id.
    fn topics(&self) -> impl Iterator<Item = (&str, Uuid)> {
        std::iter::empty()
    }

    /// The quota on bandwidth that it counts against, and with how many bytes.
    fn bandwidth(_request_bytes: usize, _: &Self::Response) -> Option<(QuotaKind, usize)> {
        None
    }

    /// For a request that gets no reply: how to find an error in the response.
    fn unanswered(&self) -> Option<FindError<Self::Response>> {
        None
    }
}

/// Boxed, or every connection would carry the state of the largest handler.
type Handler = for<'a, 'b> fn(&'a mut Call<'b>, Bytes) -> BoxFuture<'a, Result<Answer, String>>;

macro_rules! served {
    ($($module:ident::$request:ident,)*) => {
        const SERVED: &[(ApiKey, RangeInclusive<i16>)] =
            &[$((messages::$module::$request::KEY, messages::$module::$request::VERSIONS),)*];

        pub(crate) fn may_park(api: ApiKey) -> bool {
            $((messages::$module::$request::MAY_PARK && api == messages::$module::$request::KEY))||*
        }

        fn handler(api: ApiKey) -> Option<(RangeInclusive<i16>, Handler)> {
            match api {
                $(messages::$module::$request::KEY => Some((
                    messages::$module::$request::VERSIONS,
                    |call, body| Box::pin(answer_as::<messages::$module::$request>(call, body)),
                )),)*
                _ => None,
            }
        }
    };
}

served! {
    produce::ProduceRequest,
    fetch::FetchRequest,
    list_offsets::ListOffsetsRequest,
    metadata::MetadataRequest,
    offset_commit::OffsetCommitRequest,
    offset_fetch::OffsetFetchRequest,
    find_coordinator::FindCoordinatorRequest,
    join_group::JoinGroupRequest,
    heartbeat::HeartbeatRequest,
    leave_group::LeaveGroupRequest,
    sync_group::SyncGroupRequest,
    describe_groups::DescribeGroupsRequest,
    list_groups::ListGroupsRequest,
    consumer_group_heartbeat::ConsumerGroupHeartbeatRequest,
    consumer_group_describe::ConsumerGroupDescribeRequest,
    api_versions::ApiVersionsRequest,
    sasl_handshake::SaslHandshakeRequest,
    sasl_authenticate::SaslAuthenticateRequest,
    create_acls::CreateAclsRequest,
    describe_acls::DescribeAclsRequest,
    delete_acls::DeleteAclsRequest,
    describe_user_scram_credentials::DescribeUserScramCredentialsRequest,
    alter_user_scram_credentials::AlterUserScramCredentialsRequest,
    create_topics::CreateTopicsRequest,
    delete_topics::DeleteTopicsRequest,
    delete_records::DeleteRecordsRequest,
    init_producer_id::InitProducerIdRequest,
    offset_for_leader_epoch::OffsetForLeaderEpochRequest,
    add_partitions_to_txn::AddPartitionsToTxnRequest,
    add_offsets_to_txn::AddOffsetsToTxnRequest,
    end_txn::EndTxnRequest,
    txn_offset_commit::TxnOffsetCommitRequest,
    describe_configs::DescribeConfigsRequest,
    alter_configs::AlterConfigsRequest,
    alter_replica_log_dirs::AlterReplicaLogDirsRequest,
    describe_log_dirs::DescribeLogDirsRequest,
    create_partitions::CreatePartitionsRequest,
    delete_groups::DeleteGroupsRequest,
    incremental_alter_configs::IncrementalAlterConfigsRequest,
    elect_leaders::ElectLeadersRequest,
    alter_partition_reassignments::AlterPartitionReassignmentsRequest,
    list_partition_reassignments::ListPartitionReassignmentsRequest,
    offset_delete::OffsetDeleteRequest,
    describe_quorum::DescribeQuorumRequest,
    describe_cluster::DescribeClusterRequest,
    describe_producers::DescribeProducersRequest,
    describe_transactions::DescribeTransactionsRequest,
    list_transactions::ListTransactionsRequest,
    list_config_resources::ListConfigResourcesRequest,
    describe_topic_partitions::DescribeTopicPartitionsRequest,
    alter_client_quotas::AlterClientQuotasRequest,
    describe_client_quotas::DescribeClientQuotasRequest,
    create_delegation_token::CreateDelegationTokenRequest,
    renew_delegation_token::RenewDelegationTokenRequest,
    expire_delegation_token::ExpireDelegationTokenRequest,
    describe_delegation_token::DescribeDelegationTokenRequest,
    update_features::UpdateFeaturesRequest,
    unregister_broker::UnregisterBrokerRequest,
    write_txn_markers::WriteTxnMarkersRequest,
    share_group_heartbeat::ShareGroupHeartbeatRequest,
    share_group_describe::ShareGroupDescribeRequest,
    share_fetch::ShareFetchRequest,
    share_acknowledge::ShareAcknowledgeRequest,
    describe_share_group_offsets::DescribeShareGroupOffsetsRequest,
    alter_share_group_offsets::AlterShareGroupOffsetsRequest,
    delete_share_group_offsets::DeleteShareGroupOffsetsRequest,
}

/// An error is a request that cannot be answered at all, which costs the client its connection.
pub(crate) async fn answer(mut call: Call<'_>, body: Bytes) -> Result<Answer, String> {
    let &RequestHeader { api_key, api_version, correlation_id, .. } = call.header;
    let (versions, handler) = handler(api_key).ok_or_else(|| format!("{api_key} is not served"))?;
    let versions = call.node.faults.capped(api_key, versions);
    if versions.contains(&api_version) {
        handler(&mut call, body).await
    } else if api_key == ApiKey::API_VERSIONS {
        let too_new = api_versions::too_new(&call);
        encode::<messages::api_versions::ApiVersionsRequest>(&too_new, 0, correlation_id)
    } else {
        Err(format!("{api_key} is served at versions {versions:?}, not at {api_version}"))
    }
}

/// The path of every request.
async fn answer_as<R: acls::Authorize>(call: &mut Call<'_>, body: Bytes) -> Result<Answer, String> {
    // 1. Decode.
    let request_bytes = body.len();
    let mut request = decode_request::<R>(body, call.version())
        .map_err(|error| format!("{} v{}: {error}", R::KEY, call.version()))?;
    let expanded = request.expand(call);
    let find_error = request.unanswered();

    // 2. Faults.
    let seen = describe(&request, call);
    let fault = call.node.faults.intercept(seen, &call.node.environment.clock).await;
    let mut response = match (fault.action, expanded) {
        (FaultAction::Disconnect, _) => return Ok(Answer::Close),
        (FaultAction::Error(error), _) | (_, Err(error)) => request.refuse(call, error),
        // 3. ACLs, and 4. serve what they allow.
        (FaultAction::Serve | FaultAction::LoseReply, Ok(())) => quotas::serve_timed(request, call).await,
    };

    // 5. Account: say how long the client must hold back, and reply if it expects a reply.
    if let Some((kind, bytes)) = R::bandwidth(request_bytes, &response) {
        call.charge(kind, bytes as f64);
    }
    response.set_throttle_time_ms(fault.throttle_time_ms.max(call.throttle_time_ms()));
    if fault.action == FaultAction::LoseReply {
        return Ok(Answer::Close);
    }
    let Some(find_error) = find_error else {
        return encode::<R>(&response, call.version(), call.header.correlation_id);
    };
    match find_error(&response) {
        // Closing is the only way to tell the client, and makes it refresh its metadata.
        Some(error) => Err(format!("a {} that expects no reply failed with {error}", R::KEY)),
        None => Ok(Answer::Nothing),
    }
}

/// A request as faults match it, and as [`Broker::requests`](crate::Broker::requests) lists it.
fn describe(request: &impl Serve, call: &Call<'_>) -> SeenRequest {
    let image = call.node.image();
    let mut topics = BTreeSet::new();
    for (name, id) in request.topics() {
        if let Ok(topic) = image.find("", Some(id)) {
            topics.insert(topic.name.as_str());
        } else if (1..=MAX_TOPIC_NAME_BYTES).contains(&name.len()) {
            // A longer name belongs to no topic, and would push other requests out of the history.
            topics.insert(name);
        }
    }
    SeenRequest {
        api: call.header.api_key,
        version: call.version(),
        node_id: call.node.id,
        client_id: call.header.client_id.clone(),
        topics: topics.into_iter().map(str::to_owned).collect(),
    }
}

fn encode<R: Request>(response: &R::Response, version: i16, correlation_id: i32) -> Result<Answer, String> {
    let frame = encode_response::<R>(response, version, correlation_id);
    frame.map(Answer::Frame).map_err(|error| format!("cannot encode the reply to {}: {error}", R::KEY))
}

/// A topic's name for each of its partitions to carry. One that is too long stays so, but cheap to compare and quote.
fn shared_name(name: &str) -> Arc<str> {
    format!("{name:.250}").into()
}

/// The items that occur more than once. Kafka refuses those, since their answers could not be told apart.
fn repeated<T: Ord + Clone>(items: impl IntoIterator<Item = T>) -> BTreeSet<T> {
    let mut seen = BTreeSet::new();
    items.into_iter().filter(|item| !seen.insert(item.clone())).collect()
}

/// Drops all but the first of each item. Answering them all would let a small request ask for a huge response.
fn keep_distinct<T, K: Ord>(items: &mut Vec<T>, key: impl Fn(&T) -> K) {
    if items.len() > 1 {
        let mut seen = BTreeSet::new();
        items.retain(|item| seen.insert(key(item)));
    }
}
