//! Creating, growing and deleting topics.
//!
//! The controller acknowledges a change before the brokers have heard of it, so each call then waits until they have.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use futures::future::join_all;
use ottla_protocol::{
    ErrorCode, TopicPartition, Uuid,
    messages::{
        create_partitions::{CreatePartitionsRequest, CreatePartitionsTopic},
        create_topics::{CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig, CreateTopicsRequest},
        delete_topics::{DeleteTopicState, DeleteTopicsRequest},
        metadata::MetadataResponseTopic,
    },
};

use super::{
    Admin, OffsetQuery, Outcomes, named,
    operation::{Answers, Operation, check_code, metadata_request},
};
use crate::{Error, ErrorKind, Result};

/// Far more than any broker creates at once. It bounds what an answer can make us allocate.
const MAX_AWAITED_PARTITIONS: i32 = 1 << 20;

/// A topic to create. What is not set is the broker's default.
#[derive(Debug, Clone)]
#[must_use = "a topic exists only once Admin::create_topic is called"]
pub struct NewTopic(CreatableTopic);

impl NewTopic {
    /// A topic of this name.
    pub fn new(name: impl Into<String>) -> Self {
        Self(CreatableTopic { name: name.into(), num_partitions: -1, replication_factor: -1, ..Default::default() })
    }

    /// How many partitions it has.
    pub fn partitions(mut self, count: i32) -> Self {
        self.0.num_partitions = count;
        self
    }

    /// On how many brokers each partition is kept.
    pub fn replication_factor(mut self, count: i16) -> Self {
        self.0.replication_factor = count;
        self
    }

    /// The brokers of each partition, with its preferred leader first. This takes the place of both counts.
    pub fn replicas(mut self, partitions: impl IntoIterator<Item = impl IntoIterator<Item = i32>>) -> Self {
        let assignments = (0..).zip(partitions).map(|(partition_index, brokers)| CreatableReplicaAssignment {
            partition_index,
            broker_ids: brokers.into_iter().collect(),
        });
        self.0.assignments = assignments.collect();
        self
    }

    /// Sets a topic setting, such as `cleanup.policy`. The broker checks it.
    pub fn set(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        let name = name.into();
        self.0.configs.retain(|earlier| earlier.name != name);
        self.0.configs.push(CreatableTopicConfig { name, value: Some(value.to_string()) });
        self
    }
}

/// What a change makes of a topic.
#[derive(Debug, Clone, PartialEq)]
enum Expected {
    /// These partitions are new, and can be used.
    Partitions(Range<i32>),
    /// A send to a deleted topic may create it again, under another id. So may a consumer whose client never saw it.
    Gone(Uuid),
}

impl Expected {
    fn shows_in(&self, topic: &MetadataResponseTopic) -> bool {
        match self {
            // Whoever may change a topic and not describe it has nothing to wait for.
            _ if topic.error_code == ErrorCode::TOPIC_AUTHORIZATION_FAILED => true,
            Self::Partitions(new) => {
                let led = topic.partitions.iter().filter(|partition| partition.leader_id >= 0);
                led.filter(|partition| new.contains(&partition.partition_index)).count() == new.len()
            }
            Self::Gone(id) => !topic.error_code.is_ok() || topic.topic_id != *id,
        }
    }
}

impl Admin {
    /// Creates a topic, which can be used as soon as this returns.
    ///
    /// If it exists, the error's code is [`ErrorCode::TOPIC_ALREADY_EXISTS`].
    pub async fn create_topic(&self, topic: NewTopic) -> Result<()> {
        self.create_topics([topic]).await.only()
    }

    /// [`create_topic`](Self::create_topic) for several topics.
    pub async fn create_topics(&self, topics: impl IntoIterator<Item = NewTopic>) -> Outcomes<String> {
        let operation = &self.write_operation("create topic");
        let attempt = |topics: BTreeMap<String, CreatableTopic>| async move {
            let topics = topics.into_values().collect();
            let timeout_ms = operation.timeout_ms();
            let request = CreateTopicsRequest { topics, timeout_ms, validate_only: false };
            let response = operation.send(operation.cluster().await?.controlling_broker()?, &request).await?;
            let answers = response.topics.into_iter().map(|topic| {
                let expected = Expected::Partitions(0..topic.num_partitions.clamp(1, MAX_AWAITED_PARTITIONS));
                (topic.name, check_code(topic.error_code, topic.error_message.as_deref()).map(|()| expected))
            });
            Ok(answers.collect())
        };
        let topics = topics.into_iter().map(|topic| (topic.0.name.clone(), topic.0)).collect();
        wait_until_visible(operation, operation.retry_each(topics, attempt).await).await
    }

    /// Grows a topic to `total` partitions. Keys will then map to other partitions than before.
    pub async fn create_partitions(&self, topic: &str, total: i32) -> Result<()> {
        self.create_partitions_of([(topic, total)]).await.only()
    }

    /// [`create_partitions`](Self::create_partitions) for several topics.
    pub async fn create_partitions_of(
        &self,
        totals: impl IntoIterator<Item = (impl AsRef<str>, i32)>,
    ) -> Outcomes<String> {
        let operation = &self.write_operation("grow topic");
        let attempt = |totals: BTreeMap<String, i32>| async move {
            let before = describe(operation, &totals).await?;
            let topics = totals.iter().map(|(name, &count)| CreatePartitionsTopic {
                name: name.clone(),
                count,
                assignments: None,
            });
            let request = CreatePartitionsRequest {
                topics: topics.collect(),
                timeout_ms: operation.timeout_ms(),
                validate_only: false,
            };
            let response = operation.send(operation.cluster().await?.controlling_broker()?, &request).await?;
            let answers = response.results.into_iter().filter_map(|topic| {
                let had = before.get(&topic.name).map_or(0, |topic| topic.partitions.len() as i32);
                let expected = Expected::Partitions(had..*totals.get(&topic.name)?);
                Some((topic.name, check_code(topic.error_code, topic.error_message.as_deref()).map(|()| expected)))
            });
            Ok(answers.collect())
        };
        let totals = totals.into_iter().map(|(name, total)| (name.as_ref().to_owned(), total)).collect();
        wait_until_visible(operation, operation.retry_each(totals, attempt).await).await
    }

    /// Deletes a topic with its records.
    pub async fn delete_topic(&self, topic: &str) -> Result<()> {
        self.delete_topics([topic]).await.only()
    }

    /// [`delete_topic`](Self::delete_topic) for several topics.
    pub async fn delete_topics(&self, topics: impl IntoIterator<Item = impl AsRef<str>>) -> Outcomes<String> {
        let operation = &self.write_operation("delete topic");
        let attempt = |names: BTreeMap<String, ()>| async move {
            let before = describe(operation, &names).await?;
            let topics = names.keys().map(|name| DeleteTopicState { name: Some(name.clone()), topic_id: Uuid::ZERO });
            let request = DeleteTopicsRequest {
                topics: topics.collect(),
                topic_names: names.into_keys().collect(),
                timeout_ms: operation.timeout_ms(),
            };
            let response = operation.send(operation.cluster().await?.controlling_broker()?, &request).await?;
            let answers = response.responses.into_iter().filter_map(|topic| {
                let name = topic.name?;
                let expected = Expected::Gone(before.get(&name).map_or(topic.topic_id, |topic| topic.topic_id));
                Some((name, check_code(topic.error_code, topic.error_message.as_deref()).map(|()| expected)))
            });
            Ok(answers.collect())
        };
        wait_until_visible(operation, operation.retry_each(named(topics), attempt).await).await
    }
}

async fn describe<A>(
    operation: &Operation,
    topics: &BTreeMap<String, A>,
) -> Result<BTreeMap<String, MetadataResponseTopic>> {
    let described = operation.metadata(&metadata_request(topics.keys().map(String::as_str))).await?.topics;
    Ok(described.into_iter().filter_map(|topic| Some((topic.name.clone()?, topic))).collect())
}

async fn wait_until_visible(operation: &Operation, accepted: Outcomes<String, Expected>) -> Outcomes<String> {
    let expected = accepted.iter().filter_map(|(name, outcome)| Some((name.clone(), outcome.clone().ok()?))).collect();
    let shown = operation.retry_each(expected, |expected| check_visible(operation, expected)).await;
    operation.context().metadata.invalidate();
    // The controller has accepted these changes, even if they do not show in time.
    let shown = shown.into_iter().map(|(name, outcome)| (name, outcome.map_err(|error| error.possibly_written(true))));
    Outcomes::new(shown.collect()).with_errors_of(accepted)
}

async fn check_visible(operation: &Operation, expected: BTreeMap<String, Expected>) -> Result<Answers<String, ()>> {
    let request = metadata_request(expected.keys().map(String::as_str));
    let brokers = operation.cluster().await?.brokers;
    // A broker that is down learns of the change before it serves again.
    let views = join_all(brokers.iter().map(|broker| operation.send(broker, &request))).await;
    let topics = views.into_iter().flatten().flat_map(|view| view.topics);
    let lags = |topic: &MetadataResponseTopic| {
        topic.name.as_ref().and_then(|name| expected.get(name)).is_some_and(|expected| !expected.shows_in(topic))
    };
    let mut lagging: BTreeSet<String> = topics.filter(lags).filter_map(|topic| topic.name).collect();

    // A broker names itself as the leader a moment before it has opened the log.
    let mut new = BTreeMap::new();
    for (name, expected) in expected.iter().filter(|(name, _)| !lagging.contains(*name)) {
        if let Expected::Partitions(indexes) = expected {
            new.extend(indexes.clone().map(|index| (TopicPartition::new(name.as_str(), index), OffsetQuery::Earliest)));
        }
    }
    if !new.is_empty() {
        let unready = operation.list_offsets(new).await?.into_iter();
        let unready = unready.filter(|(_, outcome)| outcome.as_ref().is_err_and(Error::is_retriable));
        lagging.extend(unready.map(|(partition, _)| partition.topic().to_owned()));
    }
    let not_yet = Error::new(ErrorKind::Timeout, "the change was accepted, and does not show on every broker yet");
    let outcome = |name: &String| if lagging.contains(name) { Err(not_yet.clone()) } else { Ok(()) };
    Ok(expected.keys().map(|name| (name.clone(), outcome(name))).collect())
}
