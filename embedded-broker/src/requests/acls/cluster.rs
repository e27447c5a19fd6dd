//! The ACL checks of the APIs that work on the cluster and on settings, and of those that are open to all.

use ottla_protocol::{
    ErrorCode,
    messages::{
        alter_configs::AlterConfigsRequest, alter_partition_reassignments::AlterPartitionReassignmentsRequest,
        alter_replica_log_dirs::AlterReplicaLogDirsRequest,
        alter_user_scram_credentials::AlterUserScramCredentialsRequest, api_versions::ApiVersionsRequest,
        create_acls::CreateAclsRequest, delete_acls::DeleteAclsRequest, describe_acls::DescribeAclsRequest,
        describe_cluster::DescribeClusterRequest, describe_configs::DescribeConfigsRequest,
        describe_log_dirs::DescribeLogDirsRequest, describe_quorum::DescribeQuorumRequest,
        describe_user_scram_credentials::DescribeUserScramCredentialsRequest, elect_leaders::ElectLeadersRequest,
        incremental_alter_configs::IncrementalAlterConfigsRequest, list_config_resources::ListConfigResourcesRequest,
        list_partition_reassignments::ListPartitionReassignmentsRequest, sasl_authenticate::SaslAuthenticateRequest,
        sasl_handshake::SaslHandshakeRequest,
    },
};

use super::{Access, Authorize, Call, Serve, authorize, denial, on_cluster, require};
use crate::{
    AclOperation::{self, Alter, AlterConfigs, Describe, DescribeConfigs},
    AclResourceType::{Cluster, Topic},
    requests::describe_configs::TOPIC,
};

authorize! {
    ApiVersionsRequest, |request, access|;
    SaslHandshakeRequest, |request, access|;
    SaslAuthenticateRequest, |request, access|;
    // Its handler asks Metadata, through Metadata's check.
    DescribeClusterRequest, |request, access|;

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

/// Settings that are not a topic's are the cluster's.
fn settings(access: &Access<'_>, operation: AclOperation, resource_type: i8, name: &str) -> bool {
    if resource_type == TOPIC { require(access, operation, Topic, name) } else { on_cluster(access, operation) }.is_ok()
}

fn name_denial(resource_type: i8, error: &mut ErrorCode) {
    if (resource_type, *error) == (TOPIC, denial(Cluster)) {
        *error = denial(Topic);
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
