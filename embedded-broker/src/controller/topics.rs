//! Creating, growing and deleting topics, by Kafka's rules.

use std::{collections::BTreeSet, sync::Arc};

use ottla_protocol::{ErrorCode, Uuid, validate_topic_name};

use super::Controller;
use crate::{
    error::Refusal,
    metadata::{MetadataImage, MetadataRecord, Partition, RemoveTopicRecord, TopicImage},
    settings::{MAX_NEW_PARTITIONS, NewTopic, NodeSettings, Placement, is_internal},
};

/// Over all topics and nodes, so that a loop that creates topics is refused before it uses up the memory.
const MAX_REPLICAS: usize = 100_000;

impl Controller {
    /// The topic is ready for use when this returns. With `validate_only` it is described but not made.
    pub(crate) async fn create_topic(&self, new: NewTopic, validate_only: bool) -> Result<Arc<TopicImage>, Refusal> {
        let mut guard = self.lock().await;
        let topic = {
            let image = self.image();
            check_name(&image, &new.name)?;
            // Each topic starts where the others left off, so that those with one partition are spread too.
            let partitions = self.place(&image, new.placement, image.partition_count())?;
            if !is_internal(&new.name) {
                check_room(&image, &partitions)?;
            }
            TopicImage { id: self.environment.new_uuid(), name: new.name, settings: new.settings, partitions }
        };
        if validate_only {
            return Ok(Arc::new(topic));
        }
        let id = topic.id;
        guard.commit(topic.into_record()).await?;
        let topic = self.image().find("", Some(id))?.clone();
        tracing::debug!(topic = topic.name, partitions = topic.partitions.len(), "created a topic");
        Ok(topic)
    }

    /// Like `create_topic`, except that losing a race to create it is no error.
    pub(crate) async fn ensure_topic(&self, new: NewTopic) -> Result<Arc<TopicImage>, Refusal> {
        let name = new.name.clone();
        let created = self.create_topic(new, false).await;
        created.or_else(|refusal| self.image().topic(&name).cloned().ok_or(refusal))
    }

    pub(crate) async fn grow_topic(
        &self,
        name: &str,
        count: i32,
        assignments: Option<Vec<Vec<i32>>>,
        validate_only: bool,
    ) -> Result<(), Refusal> {
        let mut guard = self.lock().await;
        let topic = TopicImage::clone(self.image().find(name, None)?);
        let present = topic.partitions.len();
        let replication_factor = topic.replication_factor();
        let added = count.saturating_sub(present as i32);
        if added <= 0 {
            let message = if added == 0 {
                format!("Topic already has {present} partition(s).")
            } else {
                format!("The topic {name} currently has {present} partition(s); {count} would not be an increase.")
            };
            return Err(Refusal::new(ErrorCode::INVALID_PARTITIONS, message));
        }
        let placement = match assignments {
            None => Placement::Spread { partitions: added, replication_factor: replication_factor as i16 },
            Some(lists) if lists.len() != added as usize => {
                return Err(bad_assignment(format!(
                    "Attempted to add {added} additional partition(s), but only {} assignment(s) were specified.",
                    lists.len()
                )));
            }
            Some(lists) if lists.iter().any(|replicas| replicas.len() != replication_factor) => {
                return Err(bad_assignment(format!("each partition of {name} has {replication_factor} replicas")));
            }
            Some(lists) => Placement::Manual(lists),
        };
        let first =
            self.placement_order.iter().position(|&id| id == topic.partitions[0].replicas[0]).unwrap_or(0) + present;
        let added = self.place(&self.image(), placement, first)?;
        check_room(&self.image(), &added)?;
        let topic = TopicImage { partitions: [topic.partitions, added].concat(), ..topic };
        if validate_only { Ok(()) } else { guard.commit(topic.into_record()).await }
    }

    pub(crate) async fn delete_topic(&self, id: Uuid) -> Result<(), Refusal> {
        let mut guard = self.lock().await;
        let topic = self.image().find("", Some(id))?.clone();
        guard.commit(MetadataRecord::RemoveTopic(RemoveTopicRecord { id })).await?;
        tracing::debug!(topic = topic.name, "deleted a topic");
        Ok(())
    }

    /// Places new partitions, of which the first is led from this place in the ring.
    fn place(&self, image: &MetadataImage, placement: Placement, first: usize) -> Result<Vec<Arc<Partition>>, Refusal> {
        let registered =
            Vec::from_iter(self.placement_order.iter().copied().filter(|id| image.node_ids().contains(id)));
        let (up, down): (Vec<i32>, Vec<i32>) = registered.iter().partition(|&&id| image.running_node(id).is_some());
        let lists = match placement {
            Placement::Manual(lists) => {
                check_count(lists.len())?;
                lists.iter().try_for_each(|replicas| check_replicas(image, replicas, lists[0].len()))?;
                lists
            }
            Placement::Spread { partitions, replication_factor } => {
                let count = usize::try_from(partitions).unwrap_or(0);
                let copies = usize::try_from(replication_factor).unwrap_or(0);
                // Kafka looks at the sign of the factor, then at the count, then at whether the factor can be met.
                if copies > 0 {
                    check_count(count)?;
                }
                if !(1..=registered.len()).contains(&copies) {
                    return Err(bad_factor(replication_factor, registered.len()));
                }
                // As in Kafka, a node that is down gets a replica only where the others are too few.
                let replicas = |index: usize| {
                    let (before, from) = up.split_at(index % up.len().max(1));
                    from.iter().chain(before).chain(&down).copied().take(copies).collect()
                };
                (first..first + count).map(replicas).collect()
            }
        };
        let partition = |replicas: Vec<i32>| {
            let in_sync: Vec<i32> = replicas.iter().copied().filter(|id| up.contains(id)).collect();
            let leader = *in_sync.first().ok_or_else(|| bad_assignment(format!("none of {replicas:?} is running")))?;
            Ok(Arc::new(Partition { leader, in_sync, replicas, ..Default::default() }))
        };
        lists.into_iter().map(partition).collect()
    }
}

fn check_name(image: &MetadataImage, name: &str) -> Result<(), Refusal> {
    validate_topic_name(name).map_err(Refusal::from)?;
    if name == "__cluster_metadata" {
        return Err(Refusal::new(ErrorCode::INVALID_REQUEST, "the name __cluster_metadata is reserved"));
    }
    if image.topic(name).is_some() {
        return Err(Refusal::new(ErrorCode::TOPIC_ALREADY_EXISTS, format!("Topic '{name}' already exists.")));
    }
    // Kafka's metrics cannot tell '.' from '_', so it allows only one of two names that differ in nothing else.
    let unify = |byte: u8| if byte == b'.' { b'_' } else { byte };
    let collides = |other: &str| other.len() == name.len() && other.bytes().map(unify).eq(name.bytes().map(unify));
    match name.contains(['.', '_']).then(|| image.topics().find(|topic| collides(&topic.name))).flatten() {
        Some(other) => Err(Refusal::new(
            ErrorCode::INVALID_TOPIC_EXCEPTION,
            format!(
                "Topic '{name}' collides with existing topic: {}. '.' and '_' count as the same character",
                other.name
            ),
        )),
        None => Ok(()),
    }
}

fn bad_assignment(message: String) -> Refusal {
    Refusal::new(ErrorCode::INVALID_REPLICA_ASSIGNMENT, message)
}

fn check_count(partitions: usize) -> Result<(), Refusal> {
    match partitions {
        0 => Err(Refusal::new(
            ErrorCode::INVALID_PARTITIONS,
            "Number of partitions was set to an invalid non-positive value.",
        )),
        1..=MAX_NEW_PARTITIONS => Ok(()),
        _ => Err(Refusal::new(
            ErrorCode::POLICY_VIOLATION,
            format!("{partitions} partitions are too many: at most {MAX_NEW_PARTITIONS} can be created at once"),
        )),
    }
}

fn check_room(image: &MetadataImage, new: &[Arc<Partition>]) -> Result<(), Refusal> {
    let present = image.replica_count();
    let added: usize = new.iter().map(|partition| partition.replicas.len()).sum();
    if present + added <= MAX_REPLICAS {
        return Ok(());
    }
    let message = format!(
        "the broker holds {present} partition replicas, and {added} more would pass its limit of {MAX_REPLICAS}"
    );
    Err(Refusal::new(ErrorCode::POLICY_VIOLATION, message))
}

fn bad_factor(factor: i16, nodes: usize) -> Refusal {
    let message = match factor {
        ..=0 => "Replication factor must be larger than 0, or -1 to use the default value.".to_owned(),
        _ => {
            format!(
                "Unable to replicate the partition {factor} time(s): The target replication factor of {factor} cannot \
                 be reached because only {nodes} broker(s) are registered."
            )
        }
    };
    Refusal::new(ErrorCode::INVALID_REPLICATION_FACTOR, message)
}

/// The first node of each rack, then the second of each, and so on.
pub(super) fn placement_order(nodes: &[Arc<NodeSettings>]) -> Vec<i32> {
    let rank_in_rack = |index: usize| nodes[..index].iter().filter(|other| other.rack == nodes[index].rack).count();
    let mut order: Vec<usize> = (0..nodes.len()).collect();
    order.sort_by_key(|&index| rank_in_rack(index));
    order.into_iter().map(|index| nodes[index].node_id).collect()
}

pub(super) fn check_replicas(image: &MetadataImage, replicas: &[i32], expected: usize) -> Result<(), Refusal> {
    if let Some(unknown) = replicas.iter().find(|id| !image.node_ids().contains(id)) {
        return Err(bad_assignment(format!(
            "The manual partition assignment includes broker {unknown}, but no such broker is registered."
        )));
    }
    if replicas.is_empty() || replicas.len() != expected || BTreeSet::from_iter(replicas).len() != expected {
        return Err(bad_assignment("every partition needs the same number of replicas, on different nodes".into()));
    }
    Ok(())
}
