//! IncrementalAlterConfigs: changes some settings of a topic, a node or a group. Each resource changes wholly or not at all.

use ottla_protocol::{
    ErrorCode, Uuid,
    messages::incremental_alter_configs::{
        AlterConfigsResource, AlterConfigsResourceResponse, IncrementalAlterConfigsRequest,
        IncrementalAlterConfigsResponse,
    },
};

use super::{
    Call, Serve,
    describe_configs::{Resource, TOPIC},
    repeated,
};
use crate::{error::Refusal, settings::Alteration};

/// What becomes of the settings that a resource has and the request does not name.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unmentioned {
    Kept,
    Deleted,
}

impl Serve for IncrementalAlterConfigsRequest {
    async fn serve(self, call: &mut Call<'_>) -> IncrementalAlterConfigsResponse {
        let responses = alter_each(call, &self, Unmentioned::Kept).await;
        IncrementalAlterConfigsResponse { responses, ..Default::default() }
    }

    fn refuse(self, _: &Call<'_>, error: ErrorCode) -> IncrementalAlterConfigsResponse {
        let responses = self.resources.iter().map(|resource| entry(resource, Err(error.into())));
        IncrementalAlterConfigsResponse { responses: responses.collect(), ..Default::default() }
    }

    fn topics(&self) -> impl Iterator<Item = (&str, Uuid)> {
        let topics = self.resources.iter().filter(|resource| resource.resource_type == TOPIC);
        topics.map(|resource| (resource.resource_name.as_str(), Uuid::ZERO))
    }
}

fn invalid(message: String) -> Refusal {
    Refusal::new(ErrorCode::INVALID_REQUEST, message)
}

pub(super) async fn alter_each(
    call: &Call<'_>,
    request: &IncrementalAlterConfigsRequest,
    unmentioned: Unmentioned,
) -> Vec<AlterConfigsResourceResponse> {
    let repeated = repeated(request.resources.iter().map(|resource| (resource.resource_type, &resource.resource_name)));
    let mut responses = Vec::new();
    for resource in &request.resources {
        let outcome = if repeated.contains(&(resource.resource_type, &resource.resource_name)) {
            Err(invalid("the request names this resource twice".into()))
        } else {
            alter(call, resource, unmentioned, request.validate_only).await
        };
        responses.push(entry(resource, outcome));
    }
    responses
}

async fn alter(
    call: &Call<'_>,
    resource: &AlterConfigsResource,
    unmentioned: Unmentioned,
    validate_only: bool,
) -> Result<(), Refusal> {
    if let Some(name) = repeated(resource.configs.iter().map(|change| &change.name)).first() {
        return Err(invalid(format!("the request changes {name} twice")));
    }
    let alteration = Alteration {
        changes: resource.configs.clone(),
        keeps_others: unmentioned == Unmentioned::Kept,
        broker_settings: call.node.settings().layers.clone(),
        validate_only,
    };
    let interconnect = &call.node.interconnect;
    match Resource::parse(call, resource.resource_type, &resource.resource_name)? {
        Resource::Topic(name) => {
            interconnect
                .call_controller(|controller| controller.alter_topic_settings(name.to_owned(), alteration))
                .await
        }
        Resource::Broker(node_id) => {
            interconnect.call_controller(|controller| controller.alter_broker_settings(node_id, alteration)).await
        }
        Resource::Loggers if unmentioned == Unmentioned::Deleted => {
            Err(invalid("Unknown resource type 8: only IncrementalAlterConfigs alters loggers".into()))
        }
        Resource::Loggers => call.node.loggers.lock().alter(&resource.configs, validate_only),
        Resource::Other(scope, name) => {
            interconnect.call_controller(|it| it.alter_resource_settings(scope, name.to_owned(), alteration)).await
        }
    }
}

fn entry(resource: &AlterConfigsResource, outcome: Result<(), Refusal>) -> AlterConfigsResourceResponse {
    let (error_code, error_message) = Refusal::fields(outcome);
    let resource_type = resource.resource_type;
    let resource_name = resource.resource_name.clone();
    AlterConfigsResourceResponse { error_code, error_message, resource_type, resource_name }
}
