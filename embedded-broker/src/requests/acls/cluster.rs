//! The ACL checks of the APIs that work on the cluster and on settings, and of those that are open to all.

use ottla_protocol::{
    ErrorCode,
    messages::{
        alter_client_quotas::AlterClientQuotasRequest, alter_configs::AlterConfigsRequest,
        alter_partition_reassignments::AlterPartitionReassignmentsRequest,
        alter_replica_log_dirs::AlterReplicaLogDirsRequest,
        alter_user_scram_credentials::AlterUserScramCredentialsRequest, api_versions::ApiVersionsRequest,
        create_acls::CreateAclsRequest, create_delegation_token::CreateDelegationTokenRequest,
        delete_acls::DeleteAclsRequest, describe_acls::DescribeAclsRequest,
        describe_client_quotas::DescribeClientQuotasRequest, describe_cluster::DescribeClusterRequest,
        describe_configs::DescribeConfigsRequest, describe_delegation_token::DescribeDelegationTokenRequest,
        describe_log_dirs::DescribeLogDirsRequest, describe_quorum::DescribeQuorumRequest,
        describe_user_scram_credentials::DescribeUserScramCredentialsRequest, elect_leaders::ElectLeadersRequest,
        expire_delegation_token::ExpireDelegationTokenRequest,
        incremental_alter_configs::IncrementalAlterConfigsRequest, list_config_resources::ListConfigResourcesRequest,
        list_partition_reassignments::ListPartitionReassignmentsRequest,
        renew_delegation_token::RenewDelegationTokenRequest, sasl_authenticate::SaslAuthenticateRequest,
        sasl_handshake::SaslHandshakeRequest, unregister_broker::UnregisterBrokerRequest,
        update_features::UpdateFeaturesRequest,
    },
};

use super::{Access, Authorize, Call, Serve, authorize, denial, on_cluster, require};
use crate::{
    AclOperation::{self, Alter, AlterConfigs, CreateTokens, Describe, DescribeConfigs, DescribeTokens},
    AclResourceType::{self, Cluster, DelegationToken, Group, Topic, User},
    requests::delegation_tokens::owner_of,
    settings::Scope,
};

authorize! {
    ApiVersionsRequest, |request, access|;
    SaslHandshakeRequest, |request, access|;
    SaslAuthenticateRequest, |request, access|;
    // Its handler asks Metadata, through Metadata's check.
    DescribeClusterRequest, |request, access|;

    // Only a token's owner and renewers may, which its handler checks.
    RenewDelegationTokenRequest, |request, access|;
    ExpireDelegationTokenRequest, |request, access|;

    DescribeClientQuotasRequest, |request, access| needs on_cluster(access, DescribeConfigs),;
    AlterClientQuotasRequest, |request, access| needs on_cluster(access, AlterConfigs),;
    UpdateFeaturesRequest, |request, access| needs on_cluster(access, Alter),;
    UnregisterBrokerRequest, |request, access| needs on_cluster(access, Alter),;
    DescribeAclsRequest, |request, access| needs on_cluster(access, Describe),;
    CreateAclsRequest, |request, access| needs on_cluster(access, Alter),;
    DeleteAclsRequest, |request, access| needs on_cluster(access, Alter),;
    DescribeUserScramCredentialsRequest, |request, access| needs on_cluster(access, Describe),;
    AlterUserScramCredentialsRequest, |request, access| needs on_cluster(access, Alter),;
    AlterPartitionReassignmentsRequest, |request, access| needs on_cluster(access, Alter),;
    AlterReplicaLogDirsRequest, |request, access| needs on_cluster(access, Alter),;
    DescribeLogDirsRequest, |request, access| needs on_cluster(access, Describe),;
    DescribeQuorumRequest, |request, access| needs on_cluster(access, Describe),;
    ListConfigResourcesRequest, |request, access| needs on_cluster(access, DescribeConfigs),;
    ListPartitionReassignmentsRequest, |request, access| needs on_cluster(access, Describe),;

    DescribeConfigsRequest, |request, access|
        each it in resources -> results: Cluster
            if settings(access, DescribeConfigs, it.resource_type, &it.resource_name),
        then |response| for it in &mut response.results {
            name_denial(it.resource_type, &mut it.error_code);
        },
    ;
    AlterConfigsRequest, |request, access|
        each it in resources -> responses: Cluster
            if settings(access, AlterConfigs, it.resource_type, &it.resource_name),
        then |response| for it in &mut response.responses {
            name_denial(it.resource_type, &mut it.error_code);
        },
    ;
    IncrementalAlterConfigsRequest, |request, access|
        each it in resources -> responses: Cluster
            if settings(access, AlterConfigs, it.resource_type, &it.resource_name),
        then |response| for it in &mut response.responses {
            name_denial(it.resource_type, &mut it.error_code);
        },
    ;
}

/// Settings that are not a topic's or a group's are the cluster's.
fn owner_of_settings(resource_type: i8) -> AclResourceType {
    match Scope::of_resource_type(resource_type) {
        Some(Scope::Topic) => Topic,
        Some(Scope::Group) => Group,
        _ => Cluster,
    }
}

fn settings(access: &Access<'_>, operation: AclOperation, resource_type: i8, name: &str) -> bool {
    match owner_of_settings(resource_type) {
        Cluster => on_cluster(access, operation).is_ok(),
        kind => require(access, operation, kind, name).is_ok(),
    }
}

fn name_denial(resource_type: i8, error: &mut ErrorCode) {
    if *error == denial(Cluster) {
        *error = denial(owner_of_settings(resource_type));
    }
}

impl Authorize for CreateDelegationTokenRequest {
    async fn authorize(self, call: &mut Call<'_>, access: &Access<'_>) -> Self::Response {
        let owner = owner_of(&self, call);
        let is_for_another = call.session.may_manage_tokens() && owner != call.session.principal();
        if is_for_another && !access.check(CreateTokens, User, &owner) {
            return self.refuse(call, ErrorCode::DELEGATION_TOKEN_AUTHORIZATION_FAILED);
        }
        self.serve(call).await
    }
}

impl Authorize for DescribeDelegationTokenRequest {
    async fn authorize(self, call: &mut Call<'_>, access: &Access<'_>) -> Self::Response {
        let mut response = self.serve(call).await;
        let principal = call.session.principal();
        let image = call.node.image();
        response.tokens.retain(|described| {
            image.access().tokens().get(&described.token_id).is_some_and(|token| {
                token.involves(&principal)
                    || access.may(Describe, DelegationToken, &token.id)
                    || access.may(DescribeTokens, User, &token.owner)
            })
        });
        response
    }
}

impl Authorize for ElectLeadersRequest {
    async fn authorize(mut self, call: &mut Call<'_>, access: &Access<'_>) -> Self::Response {
        let Err(error) = on_cluster(access, Alter) else { return self.serve(call).await };
        // The refusal of "all partitions" would list them.
        self.topic_partitions.get_or_insert_default();
        self.refuse(call, error)
    }
}
