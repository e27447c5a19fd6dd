//! Storing where a share group starts, before its first member joins.
//!
//! Kafka stores a start only with a partition's first acknowledgement. Until then it looks the start up again whenever
//! the last member has gone or the leader moves, and with `latest` that skips what was written meanwhile. A start can be
//! set only while the group has no members, so a member does that before it joins.
//!
//! Members that race here lose nothing. Each looks its offsets up before it sees that the group has none, and so before
//! any of them was ready.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use ottla_protocol::TopicPartition;

use super::state::SharedShareConsumer;
use crate::{
    ErrorKind, OffsetReset, Result,
    admin::{Admin, ResetTo, Resource, ShareOffset},
};

/// Between two attempts, or two looks for a topic that does not exist yet.
const PAUSE: Duration = Duration::from_millis(250);

/// Waits out whatever may pass. A refusal leaves the start to the broker, and the heartbeat reports its cause.
pub(super) async fn store_start(shared: &SharedShareConsumer) {
    let group = &shared.group;
    let mut start = Start { shared, admin: Admin::new(shared.context.clone()), awaited: BTreeSet::new() };
    while let Err(error) = start.store().await {
        match error.kind() {
            // A coordinator learns of a new topic a moment after other brokers.
            ErrorKind::UnknownTopicOrPartition => {}
            _ if error.is_retriable() => tracing::warn!(group, %error, "the share consumer cannot join yet"),
            ErrorKind::Authorization => {
                return tracing::warn!(group, %error, "the group's start cannot be stored, so a restart may skip records");
            }
            _ => return tracing::debug!(group, %error, "the share group's start is left as it is"),
        }
        tokio::time::sleep(PAUSE).await;
    }
}

struct Start<'a> {
    shared: &'a SharedShareConsumer,
    admin: Admin,
    /// The topics that did not exist when the consumer first looked.
    awaited: BTreeSet<Arc<str>>,
}

impl Start<'_> {
    async fn store(&mut self) -> Result<()> {
        let group = &self.shared.group;
        let stored = self.admin.share_group_offsets(group).await?;
        let mut partitions = self.partitions().await?;
        partitions.retain(|partition| !has_start(&stored, partition));
        if partitions.is_empty() {
            return Ok(());
        }
        let policy = self.policy().await?;
        let known_topics = BTreeSet::from_iter(stored.keys().map(TopicPartition::topic));
        let targets = partitions.into_iter().map(|partition| {
            let was_added = known_topics.contains(partition.topic()) && !stored.contains_key(&partition);
            let is_new = was_added || self.awaited.contains(partition.topic());
            (partition, if is_new { ResetTo::Earliest } else { policy })
        });
        let mut starts = self.admin.plan_offset_reset(group, Vec::from_iter(targets)).await.all()?;
        let stored = self.admin.share_group_offsets(group).await?;
        starts.retain(|partition, _| !has_start(&stored, partition));
        self.admin.set_share_group_offsets(group, starts).await.all().map(drop)
    }

    /// Those of the subscribed topics that exist, once any does.
    async fn partitions(&mut self) -> Result<Vec<TopicPartition>> {
        loop {
            let topics = self.shared.lock().subscription().clone();
            let mut partitions = Vec::new();
            for (name, described) in self.admin.describe_topics(topics.iter()).await {
                match described {
                    Ok(topic) => {
                        partitions
                            .extend(topic.partitions().iter().map(|it| TopicPartition::new(&*name, it.partition())));
                    }
                    Err(error) if error.kind() == ErrorKind::UnknownTopicOrPartition => {
                        if self.awaited.insert(name.into()) {
                            tracing::warn!(group = self.shared.group, %error, "the share consumer waits for a topic");
                        }
                    }
                    Err(error) => return Err(error),
                }
            }
            if !partitions.is_empty() {
                return Ok(partitions);
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// The group's `share.auto.offset.reset`.
    async fn policy(&self) -> Result<ResetTo> {
        let settings = self.admin.describe_settings(Resource::Group(self.shared.group.clone())).await?;
        let text =
            settings.iter().find(|setting| setting.name() == "share.auto.offset.reset").and_then(|it| it.value());
        Ok(match OffsetReset::parse(text.unwrap_or("latest")) {
            Ok(OffsetReset::Latest) => ResetTo::Latest,
            Ok(OffsetReset::ByDuration(ago)) => {
                let ago_ms = i64::try_from(ago.as_millis()).unwrap_or(i64::MAX);
                ResetTo::TimestampMs(self.shared.context.clock.now_ms().saturating_sub(ago_ms).max(0))
            }
            // A form that only the broker knows must not skip anything either.
            _ => ResetTo::Earliest,
        })
    }
}

fn has_start(stored: &BTreeMap<TopicPartition, ShareOffset>, partition: &TopicPartition) -> bool {
    stored.get(partition).is_some_and(|offset| offset.start_offset().is_some())
}
