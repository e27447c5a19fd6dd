//! The task that drives one shard: it feeds it requests and the time, and stores and replays what it writes.
//!
//! A write is answered, and the next event taken, when the high watermark has passed it or its time is up. So the
//! state can be ahead of what is replicated, and an answer that reveals it waits in [`ShardHandle::ask_replicated`].

use std::{mem, sync::Arc};

use ottla_protocol::ErrorCode;
use tokio::sync::mpsc::{self, error::TrySendError};

use super::{
    Context, GroupShard,
    context::{Content, Reply, Waiting, Write},
    records::GroupRecord,
};
use crate::{
    clock::Clock,
    controller::Controller,
    coordination::{self, CoordinatorLog},
    error::Refusal,
    keyed_records::{self, Entry},
    node::{Node, Replica},
    settings::GroupSettings,
    transactions::TransactionMarker,
};

/// A connection has one request at a time here, so this only bounds what those that have gone left behind.
const QUEUED_EVENTS: usize = 32;

type Event = Box<dyn FnOnce(&mut GroupShard, &mut Context) + Send>;

#[derive(Debug, Clone)]
pub(crate) struct ShardHandle {
    events: mpsc::Sender<Event>,
    coordinator_log: CoordinatorLog,
}

impl ShardHandle {
    /// The shard ends with its tenure, and whoever waits for it then gets `NOT_COORDINATOR`.
    pub(super) fn spawn(node: &Node, coordinator_log: CoordinatorLog, loaded: Option<GroupShard>) -> Self {
        let (sender, events) = mpsc::channel(QUEUED_EVENTS);
        let mut driver = Driver {
            shard: GroupShard::default(),
            coordinator_log: coordinator_log.clone(),
            controller: node.controller.clone(),
            clock: node.environment.clock.clone(),
            settings: node.settings().groups.clone(),
            random: node.environment.fork_random(),
        };
        node.environment.tasks.spawn(coordinator_log.clone().bound(async move {
            let replica = &driver.coordinator_log.replica;
            driver.shard = match loaded {
                Some(shard) => shard,
                None => match replay_log(replica, driver.clock.now_ms()).await {
                    Ok(shard) => shard,
                    Err(refusal) => {
                        return tracing::error!("cannot load the groups of {}: {refusal}", replica.partition);
                    }
                },
            };
            driver.run(events).await;
        }));
        Self { events: sender, coordinator_log }
    }

    pub(super) fn is_active(&self) -> bool {
        self.coordinator_log.is_current() && !self.events.is_closed()
    }

    /// Like [`ask`](Self::ask), for an answer that no failover may undo.
    pub(crate) async fn ask_replicated<T: Send + 'static>(
        &self,
        event: impl FnOnce(&mut GroupShard, &mut Context) -> T + Send + 'static,
    ) -> Result<T, ErrorCode> {
        let (answer, deadline_ms) = self
            .ask(|shard, context| {
                (event(shard, context), context.now_ms.saturating_add(context.settings.commit_timeout_ms))
            })
            .await?;
        self.coordinator_log.replicated_to_end(deadline_ms).await.map(|()| answer)
    }

    /// Gives the shard a turn, in which or after which it sends the answer.
    pub(crate) async fn submit<T: Send + 'static>(
        &self,
        event: impl FnOnce(&mut GroupShard, &mut Context, Reply<T>) + Send + 'static,
    ) -> Result<T, ErrorCode> {
        let (reply, answer) = Reply::channel();
        if let Err(TrySendError::Full(event)) =
            self.events.try_send(Box::new(move |shard, context| event(shard, context, reply)))
        {
            // An event that is not taken is dropped with its reply, which the wait below notices.
            let _ = Box::pin(self.events.send(event)).await;
        }
        answer.await.map_err(|_| ErrorCode::NOT_COORDINATOR)
    }

    /// The same for an answer that the turn itself gives. It is sent once what the turn wrote is stored.
    pub(crate) async fn ask<T: Send + 'static>(
        &self,
        event: impl FnOnce(&mut GroupShard, &mut Context) -> T + Send + 'static,
    ) -> Result<T, ErrorCode> {
        let (answer, wrote) = self
            .submit(|shard, context, reply| {
                let answer = event(shard, context);
                reply.send((answer, !context.writes.is_empty()));
            })
            .await?;
        if wrote {
            self.submit(|_, _, reply| reply.send(())).await?;
        }
        Ok(answer)
    }

    /// Stores a marker, by which the offsets of that transaction take effect or are dropped.
    pub(crate) async fn end_transaction(&self, marker: TransactionMarker) -> Result<(), ErrorCode> {
        let write =
            move |reply| Write { content: Content::Marker(marker), then: Waiting::TransactionCoordinator(reply) };
        self.submit(move |_, context, reply| context.writes.push(write(reply))).await?
    }

    /// Deletes the offsets of topics that are gone.
    pub(crate) async fn drop_orphaned_offsets(&self, controller: Arc<Controller>) {
        // A shard that has stopped does this when it is loaded again.
        let _ = self.ask(move |shard, context| shard.drop_orphaned_offsets(context, &controller.image())).await;
    }
}

struct Driver {
    shard: GroupShard,
    coordinator_log: CoordinatorLog,
    controller: Arc<Controller>,
    clock: Clock,
    settings: GroupSettings,
    random: fastrand::Rng,
}

impl Driver {
    async fn run(&mut self, mut events: mpsc::Receiver<Event>) {
        let controller = self.controller.clone();
        if self.coordinator_log.replica.position().log_end > 0 {
            // A crash may have come between a topic's deletion and that of its offsets.
            self.handle(|shard, context| shard.drop_orphaned_offsets(context, &controller.image())).await;
            self.handle(GroupShard::schedule_all).await;
        }
        let mut retention_check_ms = self.clock.after(self.settings.offsets_retention_check_interval_ms);
        let clock = self.clock.clone();
        loop {
            let wake_at_ms = self.shard.wake_at_ms().unwrap_or(i64::MAX).min(retention_check_ms);
            let event = tokio::select! {
                biased;
                event = events.recv() => match event {
                    Some(event) => Some(event),
                    None => return,
                },
                () = clock.sleep_until(wake_at_ms) => None,
            };
            // Before the event, so that a steady stream of requests cannot hold a deadline off.
            if wake_at_ms <= clock.now_ms() {
                self.handle(GroupShard::expire).await;
                if retention_check_ms <= clock.now_ms() {
                    self.handle(|shard, context| shard.expire_offsets(context)).await;
                    retention_check_ms = clock.after(self.settings.offsets_retention_check_interval_ms);
                }
            }
            if let Some(event) = event {
                self.handle(event).await;
            }
        }
    }

    fn context(&mut self, event: impl FnOnce(&mut GroupShard, &mut Context)) -> Vec<Write> {
        let (now_ms, settings, random) = (self.clock.now_ms(), &self.settings, &mut self.random);
        let max_batch_bytes = self.coordinator_log.replica.settings().max_message_bytes;
        let mut context = Context { now_ms, settings, max_batch_bytes, random, writes: Vec::new() };
        event(&mut self.shard, &mut context);
        context.writes
    }

    async fn handle(&mut self, event: impl FnOnce(&mut GroupShard, &mut Context)) {
        let mut writes = self.context(event);
        while !writes.is_empty() {
            for Write { content, then } in mem::take(&mut writes) {
                let outcome = self.store(content).await;
                writes.extend(self.context(|shard, context| shard.finish(context, then, outcome)));
            }
        }
    }

    async fn store(&mut self, content: Content) -> Result<(), ErrorCode> {
        let now_ms = self.clock.time_of_day_ms();
        let (batch, within) = match &content {
            Content::Records(records, _) if records.is_empty() => return Ok(()),
            Content::Records(records, within) => {
                let producer = within.as_ref().map(|verification| verification.producer);
                (keyed_records::batch_within(producer, records.iter().map(GroupRecord::encode), now_ms), within.clone())
            }
            Content::Marker(marker) => (Ok(marker.to_batch(now_ms)), None),
        };
        self.coordinator_log.append(batch.map_err(|_| ErrorCode::UNKNOWN_SERVER_ERROR)?, within).await?;
        match content {
            Content::Records(records, within) => {
                let transaction = within.map(|verification| verification.producer.id);
                records.into_iter().for_each(|record| self.shard.replay(record, transaction, now_ms));
            }
            Content::Marker(marker) => self.shard.replay_marker(marker.producer.id, marker.marker.commit, now_ms),
        }
        self.coordinator_log.replicated_to_end(self.clock.after(self.settings.commit_timeout_ms)).await
    }
}

/// The shard that a partition's log adds up to.
pub(super) async fn replay_log(replica: &Arc<Replica>, now_ms: i64) -> Result<GroupShard, Refusal> {
    let mut shard = GroupShard::default();
    let visit = |entry: Entry<'_>| {
        match entry {
            Entry::Record { key, value, transaction } => {
                let record = GroupRecord::decode(key, value).map_err(|error| error.to_string())?;
                record.into_iter().for_each(|record| shard.replay(record, transaction, now_ms));
            }
            Entry::Marker { producer_id, commit } => shard.replay_marker(producer_id, commit, now_ms),
        }
        Ok(())
    };
    coordination::replay(replica, visit).await?;
    Ok(shard)
}
