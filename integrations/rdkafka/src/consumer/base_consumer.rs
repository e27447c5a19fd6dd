//! The consumer that blocks.

use std::{
    collections::BTreeMap,
    fmt,
    future::poll_fn,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Context, Poll},
    time::Duration,
};

use futures::{channel::oneshot, future::join_all};
use ottla::{ConsumerHandle, TopicPartition, telemetry::ConsumerStats};
use tokio::sync::mpsc;

use super::{
    CommitMode, Consumer, ConsumerContext, ConsumerGroupMetadata, DefaultConsumerContext, RebalanceProtocol,
    commits::Commit,
    driver::{Command, Driver, Snapshot},
    extras::Extras,
    inbox::{Event, SharedInbox},
    lookups,
};
use crate::{
    Offset, Statistics, TopicPartitionList,
    backend::creation_error,
    client::Client,
    config::{ClientConfig, FromClientConfig, FromClientConfigAndContext},
    error::{KafkaError, KafkaResult, code_of},
    message::BorrowedMessage,
    statistics::ConsumerGroup,
    types::{RDKafkaErrorCode, RDKafkaRespErr, RDKafkaType},
    util::Timeout,
    waiting::{Waiters, block_on, block_until},
};

/// What a consumer has only with a `group.id`.
struct Member {
    handle: ConsumerHandle,
    commands: mpsc::UnboundedSender<Command>,
}

/// A consumer that runs its hooks, and returns its messages, in [`poll`](Self::poll). Any thread may call it.
///
/// Dropping it blocks until it has run its last hooks, committed and left its group.
pub struct BaseConsumer<C = DefaultConsumerContext>
where
    C: ConsumerContext,
{
    inbox: Arc<SharedInbox>,
    member: Option<Member>,
    is_closed: AtomicBool,
    client: Client<C>,
}

/// One partition's own queue, as a poll names it.
pub(super) struct Split {
    id: TopicPartition,
    waiters: Arc<Waiters>,
}

impl FromClientConfig for BaseConsumer {
    fn from_config(config: &ClientConfig) -> KafkaResult<Self> {
        config.create_with_context(DefaultConsumerContext)
    }
}

impl<C: ConsumerContext> FromClientConfigAndContext<C> for BaseConsumer<C> {
    fn from_config_and_context(config: &ClientConfig, context: C) -> KafkaResult<Self> {
        let client = Client::new(config, config.create_native_config()?, RDKafkaType::RD_KAFKA_CONSUMER, context)?;
        let backend = client.backend();
        let config = &backend.config;
        let waiters = backend.notices.waiters().clone();
        let inbox = Arc::new(SharedInbox::new(
            waiters,
            config.value("enable.auto.offset.store"),
            config.value("enable.partition.eof"),
        ));
        let mut member = None;
        if !config.text("group.id").is_empty() {
            let consumer = block_on(backend.runtime.run(backend.client.consumer().build())).map_err(creation_error)?;
            let (commands, received) = mpsc::unbounded_channel();
            member = Some(Member { handle: consumer.handle(), commands });
            let _runtime = backend.runtime.handle().enter();
            let driver = Driver::new(consumer.handle(), Extras::new(backend.client.consumer()), inbox.clone(), config);
            backend.runtime.spawn(driver.run(consumer, received));
        }
        Ok(Self { inbox, member, is_closed: false.into(), client })
    }
}

/// Polling.
impl<C: ConsumerContext> BaseConsumer<C> {
    /// Runs the hooks that are due, and returns the next message or error. It gives `None` after `timeout`, and at once
    /// after a rebalance unless there is no timeout.
    pub fn poll<T: Into<Timeout>>(&self, timeout: T) -> Option<KafkaResult<BorrowedMessage<'_>>> {
        self.poll_queue(None, timeout.into())
    }

    fn poll_queue(&self, split: Option<&Split>, timeout: Timeout) -> Option<KafkaResult<BorrowedMessage<'_>>> {
        // Most polls find a message, and need neither the time nor a waker.
        let mut taken = self.take(split);
        let deadline = if matches!(taken, Some(Event::Record(_))) { None } else { timeout.deadline() };
        loop {
            let event = taken.take().or_else(|| block_until(deadline, poll_fn(|cx| self.poll_take(split, cx))))?;
            let ends_poll = match event {
                Event::Assign(_) | Event::Revoke(..) => timeout != Timeout::Never,
                Event::Closed => true,
                _ => false,
            };
            let output = self.handle(event);
            if output.is_some() || ends_poll {
                return output;
            }
        }
    }

    pub(super) fn poll_take(&self, split: Option<&Split>, cx: &Context<'_>) -> Poll<Event> {
        let waiters = split.map_or(self.client.backend().notices.waiters(), |split| &split.waiters);
        waiters.poll(cx, || self.take(split))
    }

    #[inline]
    fn take(&self, split: Option<&Split>) -> Option<Event> {
        if split.is_none()
            && let Some(code) = self.client.serve_notices(|| self.statistics())
        {
            return Some(Event::Reported(code));
        }
        self.inbox.with(|inbox| inbox.take(split.map(|split| &split.id)))
    }

    /// Runs the event's hook, and returns what the program is to be given for it.
    #[inline]
    pub(super) fn handle(&self, event: Event) -> Option<KafkaResult<BorrowedMessage<'_>>> {
        let context = self.context();
        match event {
            Event::Record(record) => return Some(Ok(BorrowedMessage::consumed(record))),
            Event::PartitionEnd(partition) => return Some(Err(KafkaError::PartitionEOF(partition))),
            Event::Reported(code) => return Some(Err(KafkaError::MessageConsumption(code))),
            Event::Error(code, reason) => {
                context.error(KafkaError::Global(code), &reason);
                return Some(Err(KafkaError::MessageConsumption(code)));
            }
            Event::Fatal(code, reason) => {
                context.error(KafkaError::Global(code), &reason);
                self.client.backend().set_fatal_error(code, reason);
                return Some(Err(KafkaError::MessageConsumptionFatal(code)));
            }
            Event::Assign(mut list) => {
                context.rebalance(self, RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS, &mut list)
            }
            Event::Revoke(mut list, hold) => {
                context.rebalance(self, RDKafkaRespErr::RD_KAFKA_RESP_ERR__REVOKE_PARTITIONS, &mut list);
                let _ = self.tell(|driver| driver.on_revoked(hold));
            }
            Event::Committed(outcome, list) => context.commit_callback(outcome, &list),
            Event::ReadyToClose => _ = self.tell(Driver::finish_closing),
            Event::Closed => self.is_closed.store(true, SeqCst),
        }
        None
    }

    /// An endless iterator over what [`poll`](Self::poll) returns.
    pub fn iter(&self) -> Iter<'_, C> {
        Iter(self)
    }

    /// Gives a partition's messages a queue of their own, for another thread. The consumer must still be polled.
    pub fn split_partition_queue(self: &Arc<Self>, topic: &str, partition: i32) -> Option<PartitionQueue<C>> {
        let id = (partition >= 0).then(|| TopicPartition::new(topic, partition))?;
        let split = Split { waiters: self.inbox.with(|inbox| inbox.split(&id)), id };
        Some(PartitionQueue { consumer: self.clone(), split })
    }

    /// Begins to close. Poll until it is [`closed`](Self::closed).
    pub fn close_queue(&self) -> KafkaResult<()> {
        self.member().map_err(KafkaError::ConsumerQueueClose)?;
        self.inbox.with(|inbox| inbox.begin_closing());
        let _ = self.tell(Driver::begin_closing);
        Ok(())
    }

    /// Whether it has left its group for good.
    pub fn closed(&self) -> bool {
        self.is_closed.load(SeqCst)
    }

    /// Has `f` called, on any thread, whenever there comes to be something to poll. It must not call the consumer.
    pub fn set_nonempty_callback<F: Fn() + Send + Sync + 'static>(&mut self, f: F) {
        self.client.backend().notices.waiters().set_callback(Some(Arc::new(f)));
    }

    fn statistics(&self) -> Statistics {
        let backend = self.client.backend();
        let Ok(Snapshot { readers, last_rebalance }) = self.ask(|driver| driver.snapshot()) else {
            return backend.statistics(Statistics::default(), &[]);
        };
        let total = |figure: fn(&ConsumerStats) -> u64| readers.iter().map(figure).sum::<u64>() as i64;
        let fetched = BTreeMap::from_iter(readers.iter().flat_map(ConsumerStats::partitions));
        let topics = self.inbox.with(|inbox| inbox.statistics(&fetched));
        let partitions = || topics.values().flat_map(|topic| topic.partitions.values());
        let is_member = readers.iter().any(|stats| stats.member_id().is_some());
        let group = ConsumerGroup {
            state: if backend.is_reachable() { "up" } else { "wait-broker" }.to_owned(),
            join_state: if is_member { "steady" } else { "init" }.to_owned(),
            rebalance_cnt: total(ConsumerStats::rebalances),
            rebalance_age: last_rebalance.map_or(0, |last| last.at.into_std().elapsed().as_millis() as i64),
            rebalance_reason: last_rebalance.map_or("", |last| last.reason).to_owned(),
            assignment_size: partitions().count() as i32,
            ..ConsumerGroup::default()
        };
        let own = Statistics {
            replyq: partitions().map(|partition| partition.fetchq_cnt).sum(),
            rxmsgs: total(ConsumerStats::records),
            rxmsg_bytes: total(ConsumerStats::fetched_bytes),
            cgrp: Some(group),
            topics,
            ..Statistics::default()
        };
        backend.statistics(own, &Vec::from_iter(readers.iter().map(ConsumerStats::requests)))
    }
}

/// Calling the driver.
impl<C: ConsumerContext> BaseConsumer<C> {
    fn member(&self) -> Result<&Member, RDKafkaErrorCode> {
        self.member.as_ref().ok_or(RDKafkaErrorCode::UnknownGroup)
    }

    fn tell(&self, command: impl FnOnce(&mut Driver) + Send + 'static) -> Result<(), RDKafkaErrorCode> {
        self.member()?.commands.send(Box::new(command)).map_err(|_| RDKafkaErrorCode::BrokerDestroy)
    }

    /// The driver never waits for a broker, so this returns soon.
    fn ask<T: Send + 'static>(
        &self,
        command: impl FnOnce(&mut Driver) -> T + Send + 'static,
    ) -> Result<T, RDKafkaErrorCode> {
        let (reply, answer) = oneshot::channel();
        self.tell(|driver| _ = reply.send(command(driver)))?;
        block_on(answer).map_err(|_| RDKafkaErrorCode::BrokerDestroy)
    }

    /// Unassigns everything first if `replaces`.
    fn add(&self, list: &TopicPartitionList, replaces: bool) -> KafkaResult<()> {
        let mut ids = list.ids();
        ids.sort();
        let has_repeat = ids.windows(2).any(|pair| pair[0] == pair[1]);
        if has_repeat || (!replaces && self.inbox.with(|inbox| ids.iter().any(|id| inbox.is_assigned(id)))) {
            let code = if has_repeat { RDKafkaErrorCode::InvalidArgument } else { RDKafkaErrorCode::Conflict };
            return Err(KafkaError::Subscription(code.short_name()));
        }
        let list = list.clone();
        let assigned = self.ask(move |driver| {
            if replaces {
                driver.unassign_all();
            }
            driver.assign(&list)
        });
        assigned.map_err(subscription_error)?.map_err(|error| KafkaError::Subscription(error.to_string()))
    }

    fn commit_offsets(&self, offsets: Vec<(TopicPartition, ottla::Offset)>, mode: CommitMode) -> KafkaResult<()> {
        let (reply, outcome) = matches!(mode, CommitMode::Sync).then(oneshot::channel).unzip();
        self.tell(|driver| driver.commit(Commit { offsets, reply })).map_err(KafkaError::ConsumerCommit)?;
        let Some(outcome) = outcome else { return Ok(()) };
        self.client
            .wait(None, outcome)
            .and_then(Result::ok)
            .unwrap_or(Err(KafkaError::ConsumerCommit(RDKafkaErrorCode::BrokerDestroy)))
    }

    fn store(&self, id: &TopicPartition, offset: ottla::Offset) -> KafkaResult<()> {
        let offset = Some(offset).filter(|offset| offset.next_offset() >= 0);
        self.inbox.with(|inbox| inbox.store(id, offset)).map_err(KafkaError::StoreOffset)
    }
}

fn subscription_error(code: RDKafkaErrorCode) -> KafkaError {
    KafkaError::Subscription(code.label())
}

impl<C: ConsumerContext> Consumer<C> for BaseConsumer<C> {
    fn client(&self) -> &Client<C> {
        &self.client
    }

    fn group_metadata(&self) -> Option<ConsumerGroupMetadata> {
        self.member.as_ref()?.handle.group_metadata().map(ConsumerGroupMetadata)
    }

    fn subscribe(&self, topics: &[&str]) -> KafkaResult<()> {
        if topics.is_empty() {
            return Err(subscription_error(RDKafkaErrorCode::InvalidArgument));
        }
        let backend = self.client.backend();
        let subscription = Vec::from_iter(topics.iter().map(ToString::to_string));
        let topics = lookups::topics_of(&subscription, backend.config.text("group.protocol") == "consumer");
        let report_missing = lookups::report_missing(backend.client.admin(), topics.clone(), self.inbox.clone());
        let subscribed = self.ask(|driver| driver.subscribe(subscription, topics)).map_err(subscription_error)?;
        subscribed.map_err(|error| KafkaError::Subscription(error.to_string()))?;
        if !backend.config.value::<bool>("allow.auto.create.topics") {
            backend.runtime.spawn(report_missing);
        }
        Ok(())
    }

    fn unsubscribe(&self) {
        let _ = self.ask(Driver::unsubscribe);
    }

    fn assign(&self, assignment: &TopicPartitionList) -> KafkaResult<()> {
        self.add(assignment, true)
    }

    fn unassign(&self) -> KafkaResult<()> {
        self.ask(Driver::unassign_all).map_err(subscription_error)
    }

    fn incremental_assign(&self, assignment: &TopicPartitionList) -> KafkaResult<()> {
        self.add(assignment, false)
    }

    fn incremental_unassign(&self, assignment: &TopicPartitionList) -> KafkaResult<()> {
        let ids = assignment.ids();
        if !self.inbox.with(|inbox| ids.iter().all(|id| inbox.is_assigned(id))) {
            return Err(KafkaError::Subscription(RDKafkaErrorCode::InvalidArgument.short_name()));
        }
        self.ask(move |driver| driver.unassign(&ids)).map_err(subscription_error)
    }

    fn seek<T: Into<Timeout>>(&self, topic: &str, partition: i32, offset: Offset, timeout: T) -> KafkaResult<()> {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(topic, partition, offset)
            .map_err(|_| KafkaError::Seek("Local: Unrepresentable offset".into()))?;
        let code =
            self.seek_partitions(list, timeout)?.iter().find_map(|element| element.error().err()?.rdkafka_error_code());
        code.map_or(Ok(()), |code| Err(KafkaError::Seek(code.label())))
    }

    fn seek_partitions<T: Into<Timeout>>(
        &self,
        list: TopicPartitionList,
        timeout: T,
    ) -> KafkaResult<TopicPartitionList> {
        let mut sought = Vec::new();
        let mut seeks = Vec::new();
        for element in list.iter() {
            if self.inbox.with(|inbox| inbox.is_assigned(element.id())) {
                seeks.push((element.id().clone(), element.offset().as_seek().unwrap_or(ottla::Seek::Committed)));
                sought.push(element);
            } else {
                element.resolve(Err(RDKafkaErrorCode::State));
            }
        }
        let begun = self.ask(|driver| Vec::from_iter(seeks.into_iter().map(|(id, to)| driver.seek(id, to))));
        let begun = begun.map_err(|code| KafkaError::Seek(code.label()))?;
        let timeout = timeout.into();
        if timeout != Timeout::After(Duration::ZERO) {
            let timed_out = || KafkaError::Seek(RDKafkaErrorCode::OperationTimedOut.label());
            for (element, outcome) in
                sought.iter().zip(self.client.call(timeout, join_all(begun)).ok_or_else(timed_out)?)
            {
                element.resolve(outcome.map(|()| element.offset()).map_err(|error| code_of(&error)));
            }
        }
        drop(sought);
        Ok(list)
    }

    fn commit(&self, list: &TopicPartitionList, mode: CommitMode) -> KafkaResult<()> {
        self.commit_offsets(
            list.iter().filter_map(|element| Some((element.id().clone(), element.to_commit()?))).collect(),
            mode,
        )
    }

    fn commit_consumer_state(&self, mode: CommitMode) -> KafkaResult<()> {
        self.commit_offsets(self.inbox.with(|inbox| inbox.uncommitted()), mode)
    }

    fn commit_message(&self, message: &BorrowedMessage<'_>, mode: CommitMode) -> KafkaResult<()> {
        self.commit_offsets(vec![message.next_place()], mode)
    }

    fn store_offset(&self, topic: &str, partition: i32, offset: i64) -> KafkaResult<()> {
        self.store(&TopicPartition::new(topic, partition), ottla::Offset::new(offset.saturating_add(1)))
    }

    fn store_offset_from_message(&self, message: &BorrowedMessage<'_>) -> KafkaResult<()> {
        let (id, offset) = message.next_place();
        self.store(&id, offset)
    }

    fn store_offsets(&self, tpl: &TopicPartitionList) -> KafkaResult<()> {
        if self.inbox.with(|inbox| inbox.stores_on_poll()) {
            return Err(KafkaError::StoreOffset(RDKafkaErrorCode::InvalidArgument));
        }
        // As in librdkafka, it fails only if none could be stored.
        let mut outcome = None::<Result<(), RDKafkaErrorCode>>;
        for element in tpl.iter() {
            let stored = self.inbox.with(|inbox| inbox.store(element.id(), element.to_commit()));
            element.resolve(stored.map(|()| element.offset()));
            outcome = Some(outcome.map_or(stored, |earlier| earlier.or(stored)));
        }
        outcome.unwrap_or(Ok(())).map_err(KafkaError::StoreOffset)
    }

    fn subscription(&self) -> KafkaResult<TopicPartitionList> {
        let topics = self.ask(|driver| driver.subscription()).map_err(KafkaError::MetadataFetch)?;
        Ok(topics.into_iter().map(|topic| (topic, -1, Offset::Invalid)).collect())
    }

    fn assignment(&self) -> KafkaResult<TopicPartitionList> {
        self.member().map(|_| self.inbox.with(|inbox| inbox.assignment())).map_err(KafkaError::MetadataFetch)
    }

    fn assignment_lost(&self) -> bool {
        self.ask(|driver| driver.is_lost()) == Ok(true)
    }

    fn committed<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<TopicPartitionList> {
        self.committed_offsets(self.assignment()?, timeout)
    }

    fn committed_offsets<T: Into<Timeout>>(
        &self,
        tpl: TopicPartitionList,
        timeout: T,
    ) -> KafkaResult<TopicPartitionList> {
        let consumer = self.member().map_err(KafkaError::MetadataFetch)?.handle.clone();
        self.client
            .look_up(timeout.into(), move |_| lookups::committed(consumer.clone(), tpl.clone()))
            .map_err(KafkaError::MetadataFetch)
    }

    fn offsets_for_timestamp<T: Into<Timeout>>(&self, timestamp: i64, timeout: T) -> KafkaResult<TopicPartitionList> {
        let mut times = self.assignment()?;
        times.set_all_offsets(Offset::Offset(timestamp))?;
        self.offsets_for_times(times, timeout)
    }

    fn offsets_for_times<T: Into<Timeout>>(
        &self,
        timestamps: TopicPartitionList,
        timeout: T,
    ) -> KafkaResult<TopicPartitionList> {
        self.client
            .look_up(timeout.into(), move |admin| lookups::by_time(admin, timestamps.clone()))
            .map_err(KafkaError::MetadataFetch)
    }

    fn position(&self) -> KafkaResult<TopicPartitionList> {
        self.member().map(|_| self.inbox.with(|inbox| inbox.positions())).map_err(KafkaError::MetadataFetch)
    }

    fn pause(&self, partitions: &TopicPartitionList) -> KafkaResult<()> {
        let ids = partitions.ids();
        self.ask(|driver| driver.pause(ids)).map_err(|code| KafkaError::PauseResume(code.label()))
    }

    fn resume(&self, partitions: &TopicPartitionList) -> KafkaResult<()> {
        let ids = partitions.ids();
        self.ask(move |driver| driver.resume(&ids)).map_err(|code| KafkaError::PauseResume(code.label()))
    }

    fn rebalance_protocol(&self) -> RebalanceProtocol {
        self.ask(|driver| driver.protocol()).unwrap_or(RebalanceProtocol::None)
    }
}

impl<C: ConsumerContext> Drop for BaseConsumer<C> {
    fn drop(&mut self) {
        self.client.backend().notices.waiters().set_callback(None);
        if self.close_queue().is_ok() {
            while !self.closed() {
                self.poll(Timeout::Never);
            }
        }
    }
}

impl<C: ConsumerContext> fmt::Debug for BaseConsumer<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let group = self.client.backend().config.given("group.id");
        f.debug_struct("BaseConsumer").field("client", &self.client).field("group_id", &group).finish()
    }
}

/// What [`BaseConsumer::iter`] returns.
#[derive(Debug)]
pub struct Iter<'a, C: ConsumerContext>(&'a BaseConsumer<C>);

impl<'a, C: ConsumerContext> Iterator for Iter<'a, C> {
    type Item = KafkaResult<BorrowedMessage<'a>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.poll(Timeout::Never)
    }
}

impl<'a, C: ConsumerContext> IntoIterator for &'a BaseConsumer<C> {
    type Item = KafkaResult<BorrowedMessage<'a>>;
    type IntoIter = Iter<'a, C>;

    fn into_iter(self) -> Iter<'a, C> {
        Iter(self)
    }
}

/// One partition's messages. It keeps its consumer alive.
///
/// If it is dropped, they are held back until the partition is assigned again.
pub struct PartitionQueue<C: ConsumerContext> {
    pub(super) split: Split,
    pub(super) consumer: Arc<BaseConsumer<C>>,
}

impl<C: ConsumerContext> PartitionQueue<C> {
    /// The next message or error, or `None` after `timeout`.
    pub fn poll<T: Into<Timeout>>(&self, timeout: T) -> Option<KafkaResult<BorrowedMessage<'_>>> {
        self.consumer.poll_queue(Some(&self.split), timeout.into())
    }

    /// See [`BaseConsumer::set_nonempty_callback`].
    pub fn set_nonempty_callback<F: Fn() + Send + Sync + 'static>(&mut self, f: F) {
        self.split.waiters.set_callback(Some(Arc::new(f)));
    }
}

impl<C: ConsumerContext> Drop for PartitionQueue<C> {
    fn drop(&mut self) {
        self.split.waiters.set_callback(None);
    }
}

impl<C: ConsumerContext> fmt::Debug for PartitionQueue<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PartitionQueue").field(&self.split.id).finish()
    }
}
