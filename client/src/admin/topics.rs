//! Listing and describing topics.

use std::{collections::BTreeMap, fmt};

use ottla_protocol::{
    Uuid,
    messages::{
        describe_topic_partitions::{DescribeTopicPartitionsRequest, TopicRequest},
        metadata::MetadataRequest,
    },
};

use super::{
    Admin, Outcomes, described, named, non_negative,
    operation::{Answers, Operation, check_code, metadata_request},
};
use crate::{Error, ErrorKind, Result};

/// Tells a topic from an earlier one of the same name. It prints as Kafka's tools print it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug)]
pub struct TopicId(Uuid);

impl TopicId {
    fn of(id: Uuid) -> Option<Self> {
        (!id.is_zero()).then_some(Self(id))
    }
}

impl fmt::Display for TopicId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

described! {
    /// A topic that exists.
    pub struct TopicListing {
        /// Its name.
        name: String => &str = String::as_str,
        /// Its id, if the cluster gives topics ids.
        id: Option<TopicId>,
        /// Whether Kafka itself keeps its state there.
        is_internal: bool,
    }

    /// A topic and where its partitions are.
    pub struct TopicDescription {
        /// Its name.
        name: String => &str = String::as_str,
        /// Its id, if the cluster gives topics ids.
        id: Option<TopicId>,
        /// Whether Kafka itself keeps its state there.
        is_internal: bool,
        /// Its partitions, in order.
        partitions: Vec<PartitionDescription> => &[PartitionDescription] = Vec::as_slice,
    }

    /// Which brokers hold a partition. Each is named by its id.
    pub struct PartitionDescription {
        /// The partition's number.
        partition: i32,
        /// The broker that takes its writes, unless the partition is offline.
        leader: Option<i32>,
        /// A number that rises with each change of leader.
        leader_epoch: Option<i32>,
        /// The brokers that it is assigned to. The first is the preferred leader.
        replicas: Vec<i32> => &[i32] = Vec::as_slice,
        /// The replicas that keep up with the leader (the ISR).
        in_sync_replicas: Vec<i32> => &[i32] = Vec::as_slice,
        /// The replicas whose broker or disk is down.
        offline_replicas: Vec<i32> => &[i32] = Vec::as_slice,
        /// The replicas outside the ISR that can lead without loss (the ELR of KIP-966). Older brokers do not say.
        eligible_leader_replicas: Option<Vec<i32>> => Option<&[i32]> = Option::as_deref,
        /// The replicas that left the ELR by stopping uncleanly. Older brokers do not say.
        last_known_eligible_leader_replicas: Option<Vec<i32>> => Option<&[i32]> = Option::as_deref,
    }
}

/// The two APIs that describe topics have the same fields, in types of their own.
macro_rules! description_of {
    ($topic:ident, |$partition:ident| $eligible:expr) => {{
        let partitions = $topic.partitions.into_iter().map(|$partition| {
            let (eligible_leader_replicas, last_known_eligible_leader_replicas) = $eligible;
            PartitionDescription {
                partition: $partition.partition_index,
                leader: non_negative($partition.leader_id),
                leader_epoch: non_negative($partition.leader_epoch),
                replicas: $partition.replica_nodes,
                in_sync_replicas: $partition.isr_nodes,
                offline_replicas: $partition.offline_replicas,
                eligible_leader_replicas,
                last_known_eligible_leader_replicas,
            }
        });
        let name = $topic.name.unwrap_or_default();
        let id = TopicId::of($topic.topic_id);
        let mut partitions: Vec<_> = partitions.collect();
        partitions.sort_by_key(PartitionDescription::partition);
        let description = TopicDescription { name: name.clone(), id, is_internal: $topic.is_internal, partitions };
        (name, check_code($topic.error_code, None).map(|()| description))
    }};
}

impl Admin {
    /// Every topic that the client may see, internal ones too, by name.
    pub async fn list_topics(&self) -> Result<Vec<TopicListing>> {
        let operation = self.read_operation("list topics");
        let everything = MetadataRequest { topics: None, ..metadata_request([]) };
        let topics = operation.retry(|| operation.metadata(&everything)).await?.topics.into_iter();
        let listings = topics.filter_map(|topic| {
            Some(TopicListing { name: topic.name?, id: TopicId::of(topic.topic_id), is_internal: topic.is_internal })
        });
        let mut listings: Vec<_> = listings.collect();
        listings.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(listings)
    }

    /// A topic's id and partitions. A missing topic gives [`ErrorKind::UnknownTopicOrPartition`], and is not created.
    pub async fn describe_topic(&self, topic: &str) -> Result<TopicDescription> {
        self.describe_topics([topic]).await.only()
    }

    /// [`describe_topic`](Self::describe_topic) for several topics.
    pub async fn describe_topics(
        &self,
        topics: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Outcomes<String, TopicDescription> {
        let operation = &self.read_operation("describe topic");
        let attempt = |names: BTreeMap<String, ()>| async move {
            match describe_by_pages(operation, &names).await {
                // The broker is older than this API.
                Err(error) if error.kind() == ErrorKind::Protocol => {
                    let topics = operation.metadata(&metadata_request(names.keys().map(String::as_str))).await?.topics;
                    Ok(topics.into_iter().map(|topic| description_of!(topic, |partition| (None, None))).collect())
                }
                described => described,
            }
        };
        operation.retry_each(named(topics), attempt).await
    }
}

async fn describe_by_pages(
    operation: &Operation,
    names: &BTreeMap<String, ()>,
) -> Result<Answers<String, TopicDescription>> {
    let topics = names.keys().map(|name| TopicRequest { name: name.clone() }).collect();
    let mut request = DescribeTopicPartitionsRequest { topics, ..Default::default() };
    let mut answers: Answers<String, TopicDescription> = Vec::new();
    loop {
        let page = operation.ask_any(&request).await?;
        for topic in page.topics {
            let answer =
                description_of!(topic, |partition| (partition.eligible_leader_replicas, partition.last_known_elr));
            match (answers.last_mut(), answer) {
                (Some((last, Ok(begun))), (name, Ok(rest))) if *last == name => {
                    begun.partitions.extend(rest.partitions)
                }
                (_, answer) => answers.push(answer),
            }
        }
        let Some(next) = page.next_cursor else { return Ok(answers) };
        let last = request.cursor.unwrap_or_default();
        if (&next.topic_name, next.partition_index) <= (&last.topic_name, last.partition_index) {
            return Err(Error::new(ErrorKind::Protocol, "the broker's pages of partitions go in a circle"));
        }
        request.topics.retain(|topic| topic.name >= next.topic_name);
        request.cursor = Some(next);
    }
}
