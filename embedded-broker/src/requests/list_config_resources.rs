//! ListConfigResources: the nodes, their loggers, the topics, and the groups and subscriptions to client metrics that have settings.

use ottla_protocol::{
    ErrorCode,
    messages::list_config_resources::{ConfigResource, ListConfigResourcesRequest, ListConfigResourcesResponse},
};

use super::{Call, Serve};
use crate::settings::{BROKER_LOGGER, Scope};

impl Serve for ListConfigResourcesRequest {
    async fn serve(self, call: &mut Call<'_>) -> ListConfigResourcesResponse {
        if !self.resource_types.iter().all(|&kind| kind == BROKER_LOGGER || Scope::of_resource_type(kind).is_some()) {
            return self.refuse(call, ErrorCode::UNSUPPORTED_VERSION);
        }
        let image = call.node.image();
        let nodes = image.running_ids().into_iter();
        let nodes = nodes.flat_map(|id| [Scope::Broker as i8, BROKER_LOGGER].map(|kind| (kind, id.to_string())));
        let resources = nodes.chain(image.topics().map(|topic| (Scope::Topic as i8, topic.name.clone())));
        let resources = resources.chain(image.configured_resources().map(|(scope, name)| (*scope as i8, name.clone())));
        let is_wanted = |kind: i8| match call.version() {
            0 => kind == Scope::ClientMetrics as i8,
            _ => self.resource_types.is_empty() || self.resource_types.contains(&kind),
        };
        let wanted = resources.filter(|(kind, _)| is_wanted(*kind));
        let config_resources =
            wanted.map(|(resource_type, resource_name)| ConfigResource { resource_name, resource_type });
        ListConfigResourcesResponse { config_resources: config_resources.collect(), ..Default::default() }
    }

    fn refuse(self, _: &Call<'_>, error_code: ErrorCode) -> ListConfigResourcesResponse {
        ListConfigResourcesResponse { error_code, ..Default::default() }
    }
}
