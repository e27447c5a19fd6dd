//! AlterConfigs: replaces all the settings of a topic or a node. What the request leaves out goes back to its default.

use ottla_protocol::{
    ErrorCode, Uuid,
    messages::{
        alter_configs::{AlterConfigsRequest, AlterConfigsResponse},
        incremental_alter_configs::{AlterConfigsResource, AlterableConfig, IncrementalAlterConfigsRequest},
    },
};

use super::{
    Call, Serve,
    describe_configs::TOPIC,
    incremental_alter_configs::{Unmentioned, alter_each},
};
use crate::settings::SET;

fn as_changes(request: AlterConfigsRequest) -> IncrementalAlterConfigsRequest {
    let resources = request.resources.into_iter().map(|resource| {
        let configs = resource.configs.into_iter();
        let configs = configs.map(|set| AlterableConfig { name: set.name, config_operation: SET, value: set.value });
        AlterConfigsResource {
            resource_type: resource.resource_type,
            resource_name: resource.resource_name,
            configs: configs.collect(),
        }
    });
    IncrementalAlterConfigsRequest { resources: resources.collect(), validate_only: request.validate_only }
}

impl Serve for AlterConfigsRequest {
    async fn serve(self, call: &mut Call<'_>) -> AlterConfigsResponse {
        let responses = alter_each(call, &as_changes(self), Unmentioned::Deleted).await;
        AlterConfigsResponse { responses, ..Default::default() }
    }

    fn refuse(self, call: &Call<'_>, error: ErrorCode) -> AlterConfigsResponse {
        AlterConfigsResponse { responses: as_changes(self).refuse(call, error).responses, ..Default::default() }
    }

    fn topics(&self) -> impl Iterator<Item = (&str, Uuid)> {
        let topics = self.resources.iter().filter(|resource| resource.resource_type == TOPIC);
        topics.map(|resource| (resource.resource_name.as_str(), Uuid::ZERO))
    }
}
