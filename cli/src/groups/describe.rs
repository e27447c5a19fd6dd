//! What `--describe` shows alike for both kinds of group.

use ottla::{TopicPartition, admin::GroupDescription};
use serde_json::{Value, json};

use crate::output::{joined, json_partition, or_dash};

/// Such as `a:0,1;b:2`.
pub(super) fn assignment(partitions: &[TopicPartition]) -> String {
    let topics = partitions.chunk_by(|a, b| a.topic() == b.topic());
    let topics =
        topics.map(|run| format!("{}:{}", run[0].topic(), joined(run.iter().map(TopicPartition::partition), ",")));
    or_dash(Some(joined(topics, ";")).filter(|text| !text.is_empty()))
}

pub(super) fn coordinator(group: &GroupDescription) -> String {
    let broker = group.coordinator();
    format!("{}:{}  ({})", broker.host(), broker.port(), broker.id())
}

pub(super) fn group_json(group: &GroupDescription, offsets: Option<Value>) -> Value {
    let partitions = |all: &[TopicPartition]| -> Value { all.iter().map(json_partition).collect() };
    let members = group.members().iter().map(|member| {
        json!({
            "consumer_id": member.id(),
            "group_instance_id": member.instance_id(),
            "client_id": member.client_id(),
            "host": member.host(),
            "epoch": member.epoch(),
            "assignment": partitions(member.assignment()),
            "target_assignment": member.target_assignment().map(partitions),
        })
    });
    let broker = group.coordinator();
    let mut object = json!({
        "group": group.id(),
        "type": group.group_type().to_string(),
        "state": group.state().to_string(),
        "assignment_strategy": group.assignor(),
        "epoch": group.epoch(),
        "coordinator": { "id": broker.id(), "host": broker.host(), "port": broker.port() },
        "members": members.collect::<Value>(),
    });
    if let Some(offsets) = offsets {
        object["offsets"] = offsets;
    }
    object
}
