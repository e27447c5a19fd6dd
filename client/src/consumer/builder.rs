//! A consumer's settings, and what it reads.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use ottla_protocol::{TopicPartition, validate_topic_name};
use ottla_settings::Problems;
use tokio::time::Instant;

use super::{
    Consumer,
    fetch::Fetcher,
    group::GroupTask,
    shared::SharedConsumer,
    state::ConsumerState,
    subscription::{self, Subscription},
    wakeups::Signals,
};
use crate::{
    GroupProtocol, IsolationLevel, OffsetReset, Result,
    assignor::{AnyAssignor, Assignor},
    context::ClientContext,
    settings::{self, Config, ConsumerConfig, Role, Settings, setting_methods},
    task::OwnedTask,
};

/// Builds a [`Consumer`]. It starts from its client's settings, and needs either [`subscribe`](Self::subscribe) with
/// a [`group`](Self::group), or [`assign`](Self::assign).
#[derive(Debug, Clone)]
#[must_use = "a builder does nothing until it is built"]
pub struct ConsumerBuilder {
    context: Arc<ClientContext>,
    settings: Settings,
    topics: BTreeSet<Arc<str>>,
    patterns: Vec<String>,
    partitions: BTreeSet<TopicPartition>,
    assignors: Vec<Arc<dyn AnyAssignor>>,
}

impl ConsumerBuilder {
    pub(crate) fn new(context: Arc<ClientContext>) -> Self {
        Self {
            context,
            settings: Settings::default(),
            topics: BTreeSet::new(),
            patterns: Vec::new(),
            partitions: BTreeSet::new(),
            assignors: Vec::new(),
        }
    }

    /// Reads these topics, sharing their partitions with the group's other members.
    pub fn subscribe(mut self, topics: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.topics.extend(topics.into_iter().map(|topic| topic.as_ref().into()));
        self
    }

    /// Reads every topic whose whole name matches a regular expression, such as `orders\..*`, beside any that are
    /// named. New topics are found within `metadata.max.age.ms`.
    pub fn subscribe_matching(mut self, pattern: impl Into<String>) -> Self {
        self.patterns.push(pattern.into());
        self
    }

    /// Offers the group an assignor. Those that are added this way take the place of the default ones, and are
    /// preferred in their order to any that `partition.assignment.strategy` names.
    pub fn assignor(mut self, assignor: impl Assignor) -> Self {
        self.assignors.push(Arc::new(assignor));
        self
    }

    /// Reads exactly these partitions, such as `[("orders", 0)]`. A group then serves only to keep offsets.
    pub fn assign(mut self, partitions: impl IntoIterator<Item = impl Into<TopicPartition>>) -> Self {
        self.partitions.extend(partitions.into_iter().map(Into::into));
        self
    }

    /// The group that shares the partitions and keeps the offsets.
    ///
    /// This is `group.id`.
    pub fn group(self, id: impl Into<String>) -> Self {
        self.set("group.id", id.into())
    }

    setting_methods! {
        /// Which protocol the group speaks. The default is the classic one.
        group_protocol(protocol: GroupProtocol) = "group.protocol";
        /// Makes the member static: if it restarts within its session, it gets its partitions back with no rebalance.
        instance_id(id: &str) = "group.instance.id";
        /// Where the consumer runs. Brokers with a rack-aware replica selector then send it to a replica there.
        rack(rack: &str) = "client.rack";
        /// How many of a stream's messages may wait for their acknowledgement. The default is 10,000.
        max_unacknowledged(records: usize) = "max.unacknowledged.records";
        /// Where to start with no committed offset, or with one that no longer exists. Unset, a group starts at the end of
        /// a topic that it has never read, and skips nothing after that.
        auto_offset_reset(reset: OffsetReset) = "auto.offset.reset";
        /// Whether processed records are committed without a call to `commit`. The default is true in a group.
        auto_commit(enabled: bool) = "enable.auto.commit";
        /// How often auto-commit stores its offsets. The default is 5 s.
        auto_commit_interval(interval: Duration) = "auto.commit.interval.ms";
        /// Which records of transactions are given. The default is only committed ones.
        isolation_level(level: IsolationLevel) = "isolation.level";
        /// How long the group waits for a silent member. The default is 45 s.
        session_timeout(timeout: Duration) = "session.timeout.ms";
        /// How often the member reports in, and so how soon it learns of a rebalance. The default is 3 s.
        heartbeat_interval(interval: Duration) = "heartbeat.interval.ms";
        /// How long the application may go without polling before the member leaves. The default is 5 minutes.
        max_poll_interval(interval: Duration) = "max.poll.interval.ms";
        /// The most records that one poll gives. Unset, it is 500, and shrinks if polls take too long.
        max_poll_records(records: usize) = "max.poll.records";
        /// How much data a broker gathers before it answers a fetch. The default is 1 byte.
        fetch_min_bytes(bytes: usize) = "fetch.min.bytes";
        /// How long a broker waits for that much. The default is 500 ms.
        fetch_max_wait(wait: Duration) = "fetch.max.wait.ms";
        /// The most data in one fetch, unless a single batch is larger. The default is 50 MiB.
        fetch_max_bytes(bytes: usize) = "fetch.max.bytes";
        /// The most data for one partition in one fetch, unless a single batch is larger. The default is 1 MiB.
        max_partition_fetch_bytes(bytes: usize) = "max.partition.fetch.bytes";
        /// How many KiB of decompressed records are held ahead of the application. The default is 16 MiB.
        prefetch_kib(kib: usize) = "queued.max.messages.kbytes";
        /// Whether each batch is checked against its CRC. The default is true.
        check_crcs(enabled: bool) = "check.crcs";
    }

    /// Checks the settings and starts the consumer, which joins its group and fetches in the background.
    pub async fn build(self) -> Result<Consumer> {
        self.start(ConsumerConfig::check, None)
    }

    /// Builds a consumer whose offsets only transactions commit.
    pub(crate) async fn build_for_transactions(self, transaction_timeout: Duration) -> Result<Consumer> {
        self.start(ConsumerConfig::check_for_transactions, Some(transaction_timeout))
    }

    fn start(
        mut self,
        check: fn(&mut ConsumerConfig, &mut Problems),
        transaction_timeout: Option<Duration>,
    ) -> Result<Consumer> {
        let context = &self.context;
        let mut config = context.config.clone();
        let mut problems = std::mem::take(&mut self.settings).apply(&mut config, Role::Consumer);
        config.consumer.prefer_assignors(std::mem::take(&mut self.assignors));
        check(&mut config.consumer, &mut problems);
        let mut subscription = self.subscription(&config.consumer, &mut problems);
        let Config { network, consumer, .. } = settings::checked(Some(config), problems)?;
        let network = network.with_meter("consumer", consumer.group.as_deref());

        let config = Arc::new(consumer);
        let signals = Signals::default();
        let metadata = context.metadata.watch(false, signals.fetcher.clone());
        subscription.watch(&metadata);
        let backoff = network.retry_backoff();
        let mut state =
            ConsumerState::new(config.clone(), subscription, backoff, &signals, transaction_timeout, Instant::now());
        state.assign_by_hand(self.partitions);
        let shared = SharedConsumer::new(state, signals, context.clone(), config, network);

        if let Some(group) = shared.config.group.clone() {
            let metadata = context.metadata.watch(false, shared.signals.member.clone());
            let mut task = GroupTask::new(shared.clone(), group, metadata);
            // The task outlives the consumer only to commit and leave, and by no more than the deadline for closing.
            tokio::spawn(async move { task.run().await });
        }
        let mut fetcher = Fetcher::new(shared.clone(), metadata);
        Ok(Consumer::new(shared, OwnedTask::spawn(async move { fetcher.run().await })))
    }

    /// Notes what is wrong with what is to be read.
    fn subscription(&self, config: &ConsumerConfig, problems: &mut Problems) -> Subscription {
        match (self.topics.is_empty() && self.patterns.is_empty(), self.partitions.is_empty()) {
            (true, true) => problems.push("there is nothing to read: call subscribe() or assign()"),
            (false, false) => problems.push("subscribe() and assign() cannot be mixed"),
            (false, true) if config.group.is_none() => {
                problems.push("subscribe() needs a group: call group(), or assign() partitions")
            }
            _ => {}
        }
        for partition in self.partitions.iter().filter(|partition| partition.partition() < 0) {
            problems.push(format!("topic {:?} cannot have the partition {}", partition.topic(), partition.partition()));
        }
        let subscription = if self.partitions.is_empty() {
            let patterns = self.patterns.iter().map(|pattern| subscription::compile(pattern));
            let patterns = patterns.filter_map(|pattern| pattern.map_err(|problem| problems.push(problem)).ok());
            Subscription::to_topics(self.topics.clone(), patterns.collect(), !config.exclude_internal_topics)
        } else {
            Subscription::to_partitions(&self.partitions)
        };
        for cause in subscription.names().iter().filter_map(|name| validate_topic_name(name).err()) {
            problems.push(cause.to_string());
        }
        subscription
    }
}
