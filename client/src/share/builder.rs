//! A share consumer's settings, and what it reads.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{
    ShareConsumer,
    state::{SharedShareConsumer, subscription},
    task::ShareTask,
};
use crate::{
    Result,
    context::ClientContext,
    metrics_push::MetricsPush,
    settings::{self, Config, Role, Settings, setting_methods},
    telemetry::RoleStats,
};

/// Builds a [`ShareConsumer`]. It starts from its client's settings, and needs a group and at least one topic.
#[derive(Debug, Clone)]
#[must_use = "a builder does nothing until it is built"]
pub struct ShareConsumerBuilder {
    context: Arc<ClientContext>,
    settings: Settings,
    topics: BTreeSet<Arc<str>>,
}

impl ShareConsumerBuilder {
    pub(crate) fn new(context: Arc<ClientContext>) -> Self {
        Self { context, settings: Settings::default(), topics: BTreeSet::new() }
    }

    /// Reads these topics, sharing their records with the group's other members.
    pub fn subscribe(mut self, topics: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.topics.extend(topics.into_iter().map(|topic| topic.as_ref().into()));
        self
    }

    /// The share group. No consumer group may have the same name.
    ///
    /// This is `group.id`.
    pub fn group(self, id: impl Into<String>) -> Self {
        self.set("group.id", id.into())
    }

    setting_methods! {
        /// For how long a message's lock is renewed. After that it expires, and the record goes to another member. It is
        /// also a runner's limit on one attempt. The default is 15 minutes, and zero renews nothing.
        renew_locks_for(time: Duration) = "share.lock.renewal.max.ms";
        /// The most records that are acquired at once. Unset, that follows how fast the program takes them, up to 10,000.
        max_poll_records(records: usize) = "max.poll.records";
        /// How many messages may be out before the consumer waits. The default is 10,000.
        max_unacknowledged(records: usize) = "max.unacknowledged.records";
        /// How long a broker may hold a fetch that finds no record. The default is 500 ms.
        fetch_max_wait(wait: Duration) = "fetch.max.wait.ms";
        /// The most data in one fetch, unless a single batch is larger. The default is 50 MiB.
        fetch_max_bytes(bytes: usize) = "fetch.max.bytes";
    }

    /// Checks the settings and starts the consumer, which joins its group in the background.
    pub async fn build(self) -> Result<ShareConsumer> {
        let context = self.context;
        let mut config = context.config.clone();
        let mut problems = self.settings.apply(&mut config, Role::ShareConsumer);
        let Config { network, consumer, .. } = config;
        if consumer.group.is_none() {
            problems.push("a share consumer needs a group: call group(), or set group.id");
        }
        if consumer.offset_reset.is_some() && problems.is_empty() {
            tracing::warn!(
                "the client's auto.offset.reset has no effect on a share group: set its share.auto.offset.reset"
            );
        }
        let topics = subscription(self.topics).map_err(|problem| problems.push(problem)).ok();
        let (group, topics) = settings::checked(consumer.group.clone().zip(topics), problems)?;

        let network = network.with_meter("share-consumer", Some(&group));
        let shared = Arc::new(SharedShareConsumer::new(context.clone(), consumer, network, group, topics));
        // The task outlives the consumer only to acknowledge and leave, and by no more than the deadline for closing.
        tokio::spawn(ShareTask::new(shared.clone()).run());
        let measured = shared.clone();
        let stats = move || RoleStats::Consumer(measured.stats());
        let metrics_push = MetricsPush::start(&context, &shared.network, shared.config.labels(), stats);
        Ok(ShareConsumer { shared, has_ended: false, _metrics_push: metrics_push })
    }
}
