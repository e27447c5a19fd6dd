//! ListConfigResources: the nodes and the topics, which are all that has settings here.

use ottla_protocol::{
    ErrorCode,
    messages::list_config_resources::{ConfigResource, ListConfigResourcesRequest, ListConfigResourcesResponse},
};

use super::{
    Call, Serve,
    describe_configs::{BROKER, TOPIC},
};

/// With loggers, subscriptions to client metrics, and groups.
const KNOWN_TYPES: [i8; 5] = [TOPIC, BROKER, 8, 16, 32];

impl Serve for ListConfigResourcesRequest {
    async fn serve(self, call: &mut Call<'_>) -> ListConfigResourcesResponse {
        if !self.resource_types.iter().all(|kind| KNOWN_TYPES.contains(kind)) {
            return self.refuse(call, ErrorCode::UNSUPPORTED_VERSION);
        }
        let nodes = call.node.image().running_ids().into_iter().map(|id| (BROKER, id.to_string()));
        let image = call.node.image();
        let resources = nodes.chain(image.topics().map(|topic| (TOPIC, topic.name.clone())));
        let is_wanted =
            |kind| call.version() > 0 && (self.resource_types.is_empty() || self.resource_types.contains(&kind));
        let wanted = resources.filter(|(kind, _)| is_wanted(*kind));
        let config_resources =
            wanted.map(|(resource_type, resource_name)| ConfigResource { resource_name, resource_type });
        ListConfigResourcesResponse { config_resources: config_resources.collect(), ..Default::default() }
    }

    fn refuse(self, _: &Call<'_>, error_code: ErrorCode) -> ListConfigResourcesResponse {
        ListConfigResourcesResponse { error_code, ..Default::default() }
    }
}
