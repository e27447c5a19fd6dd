//! Metadata: the nodes and topics of the cluster. Asking about a topic can create it.

use std::sync::Arc;

use ottla_protocol::{
    ErrorCode, Uuid,
    frame::{Request, RequestHeader},
    messages::metadata::{
        MetadataRequest, MetadataRequestTopic, MetadataResponse, MetadataResponsePartition, MetadataResponseTopic,
    },
    validate_topic_name,
};

use super::{Call, Serve, keep_distinct};
use crate::{
    metadata::{MetadataImage, NO_LEADER, PartitionId, TopicImage},
    settings::{MAX_NEW_PARTITIONS, is_internal},
};

/// All that can be done, which the ACL check narrows to what the client may do. One bit stands for each ACL operation.
const TOPIC_OPERATIONS: i32 = 0b0_1101_1111_1000;
const CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;

impl Serve for MetadataRequest {
    async fn serve(self, call: &mut Call<'_>) -> MetadataResponse {
        let mut topics = Vec::new();
        let cluster = cluster(call);
        let image = call.node.image();
        // Version 0 has no null, and says "all" with an empty list.
        match self.topics.filter(|topics| !topics.is_empty() || call.version() > 0) {
            None => topics.extend(image.topics().map(|topic| describe(topic, &image))),
            Some(mut wanted) => {
                // An id decides alone, whatever name comes with it.
                keep_distinct(&mut wanted, |entry| {
                    (entry.name.clone().filter(|_| entry.topic_id.is_zero()), entry.topic_id)
                });
                let mut creatable = if self.allow_auto_topic_creation { MAX_NEW_PARTITIONS } else { 0 };
                for entry in wanted {
                    let found = find(call, &entry, &mut creatable).await;
                    topics.push(found.map_or_else(|error| failed(entry, error), |topic| describe(&topic, &image)));
                }
            }
        }
        if self.include_topic_authorized_operations {
            for topic in topics.iter_mut() {
                topic.topic_authorized_operations = TOPIC_OPERATIONS;
            }
        }
        let mut response = MetadataResponse { topics, ..cluster };
        if self.include_cluster_authorized_operations {
            response.cluster_authorized_operations = CLUSTER_OPERATIONS;
        }
        response
    }

    fn refuse(self, call: &Call<'_>, error: ErrorCode) -> MetadataResponse {
        let topics: Vec<_> = self.topics.into_iter().flatten().map(|entry| failed(entry, error)).collect();
        // An error about topics comes with the nodes. Any other is about the request as a whole.
        let whole = topics.is_empty() || error == ErrorCode::REBOOTSTRAP_REQUIRED;
        MetadataResponse { topics, error_code: if whole { error } else { ErrorCode::NONE }, ..cluster(call) }
    }

    fn topics(&self) -> impl Iterator<Item = (&str, Uuid)> {
        self.topics.iter().flatten().map(|entry| (entry.name.as_deref().unwrap_or_default(), entry.topic_id))
    }
}

/// The answer at the newest version, for the APIs that tell the same in another shape.
pub(super) async fn answer(request: MetadataRequest, call: &mut Call<'_>) -> MetadataResponse {
    let header = &RequestHeader { api_version: *MetadataRequest::VERSIONS.end(), ..call.header.clone() };
    let mut call =
        Call { header, buffers: call.buffers, session: call.session, share_sessions: call.share_sessions, ..*call };
    super::acls::serve(request, &mut call).await
}

fn cluster(call: &Call<'_>) -> MetadataResponse {
    let cluster_id = Some(call.node.image().cluster_id().to_string());
    MetadataResponse { brokers: call.brokers(), cluster_id, controller_id: call.node.id, ..Default::default() }
}

/// `creatable` counts down the partitions that this request may still create. The client asks again for the rest.
async fn find(
    call: &Call<'_>,
    entry: &MetadataRequestTopic,
    creatable: &mut usize,
) -> Result<Arc<TopicImage>, ErrorCode> {
    let node = call.node;
    let name = entry.name.as_deref().unwrap_or_default();
    let id = Some(entry.topic_id).filter(|id| !id.is_zero());
    let found = node.image().find(name, id).cloned();
    if found.is_ok() || id.is_some() {
        return found;
    }
    validate_topic_name(name).map_err(|_| ErrorCode::INVALID_TOPIC_EXCEPTION)?;
    let settings = node.settings();
    let new = if is_internal(name) {
        settings.coordinator_topic(name)
    } else {
        Some(settings.new_topic(name, settings.num_partitions))
    };
    let Some(new) = new.filter(|_| *creatable > 0 && settings.auto_create_topics) else { return found };
    *creatable = creatable.saturating_sub(settings.num_partitions as usize);
    node.interconnect.call_controller(|controller| controller.ensure_topic(new)).await.map_err(|refusal| {
        tracing::warn!("cannot create the topic {name} for a client that asked about it: {refusal}");
        refusal.code
    })
}

fn describe(topic: &TopicImage, image: &MetadataImage) -> MetadataResponseTopic {
    let is_offline = |node_id, index| {
        image.running_node(node_id).is_none_or(|node| node.offline.contains(&PartitionId { topic_id: topic.id, index }))
    };
    let partitions = (0..).zip(&topic.partitions).map(|(partition_index, partition)| MetadataResponsePartition {
        partition_index,
        leader_id: partition.leader,
        leader_epoch: partition.leader_epoch,
        replica_nodes: partition.replicas.clone(),
        isr_nodes: partition.in_sync.clone(),
        offline_replicas: partition
            .replicas
            .iter()
            .copied()
            .filter(|&node_id| is_offline(node_id, partition_index))
            .collect(),
        error_code: if partition.leader == NO_LEADER { ErrorCode::LEADER_NOT_AVAILABLE } else { ErrorCode::NONE },
    });
    MetadataResponseTopic {
        name: Some(topic.name.clone()),
        topic_id: topic.id,
        is_internal: is_internal(&topic.name),
        partitions: partitions.collect(),
        ..Default::default()
    }
}

fn failed(entry: MetadataRequestTopic, error_code: ErrorCode) -> MetadataResponseTopic {
    let name = entry.name.filter(|_| entry.topic_id.is_zero());
    MetadataResponseTopic { error_code, name, topic_id: entry.topic_id, ..Default::default() }
}
