//! One process of the service: its client, the work that it does on a record, and what it does about errors.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use ottla::{BoxError, Client, Consumer, ConsumerBuilder, ConsumerHandle, ErrorKind, Records, TopicPartition};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{
    history::{Event, InstanceId, Value, value_of},
    programs::Program,
    world::{GROUP, PATTERN, SERVICE, Subscription, World},
};
use crate::chance::{millis, one_in, pause};

/// Longer than the default `max.poll.interval.ms`.
const DAWDLE: Duration = Duration::from_secs(310);

pub(super) struct Instance {
    world: Arc<World>,
    id: InstanceId,
    slot: usize,
    /// What it reads under [`Subscription::Assignment`].
    share: Vec<TopicPartition>,
    is_signalled: watch::Sender<bool>,
    /// The record that the program failed on, and will pass if it polls again.
    given_up: Mutex<Option<Value>>,
}

impl Instance {
    pub(super) fn new(world: Arc<World>, slot: usize, share: Vec<TopicPartition>) -> Arc<Self> {
        let id = world.new_id();
        Arc::new(Self { world, id, slot, share, is_signalled: watch::Sender::new(false), given_up: Mutex::default() })
    }

    pub(super) fn id(&self) -> InstanceId {
        self.id
    }

    pub(super) fn client_id(&self) -> String {
        format!("instance-{}", self.id)
    }

    pub(super) fn transactional_id(&self) -> String {
        format!("slot-{}", self.slot)
    }

    pub(super) async fn connect(&self) -> ottla::Result<Client> {
        self.world.client(SERVICE).set("client.id", self.client_id()).build().await
    }

    /// Says what to read, and leaves every other setting at its default.
    pub(super) fn consumer(&self, client: &Client) -> ConsumerBuilder {
        let shape = &self.world.shape;
        let builder = client.consumer().group(GROUP);
        match shape.subscription {
            Subscription::Names => builder.group_protocol(shape.protocol).subscribe(shape.topics),
            Subscription::Pattern => builder.group_protocol(shape.protocol).subscribe_matching(PATTERN),
            Subscription::Assignment => builder.assign(self.share.clone()),
        }
    }

    /// Logs the first assignment, after which nothing that is sent to those partitions may be skipped.
    pub(super) async fn report_assignment(self: Arc<Self>, consumer: ConsumerHandle) {
        if let Ok(partitions) = consumer.wait_until_assigned().await {
            self.world.log(Event::Assigned { instance: self.id, partitions });
        }
    }

    pub(super) fn signal(&self) {
        self.is_signalled.send_replace(true);
    }

    pub(super) fn is_signalled(&self) -> bool {
        *self.is_signalled.borrow()
    }

    /// Gives `None` once the instance is asked to stop.
    pub(super) async fn unless_signalled<T>(&self, call: impl Future<Output = T>) -> Option<T> {
        let mut is_signalled = self.is_signalled.subscribe();
        tokio::select! {
            biased;
            _ = is_signalled.wait_for(|is_signalled| *is_signalled) => None,
            output = call => Some(output),
        }
    }

    /// Whether to do something awkward now. A program does so only while there is trouble.
    pub(super) fn misbehaves(&self, odds: u32) -> bool {
        self.world.is_troubled() && one_in(odds)
    }

    /// Works on a record, which may fail or take far too long. The work has no effect yet.
    pub(super) async fn work_on(&self, bytes: Option<&[u8]>) -> Result<Value, BoxError> {
        let shape = &self.world.shape;
        let value = value_of(bytes);
        self.world.log(Event::Saw { instance: self.id, value });
        let hung_until = self.world.hung_until();
        if Instant::now() < hung_until {
            sleep_until(hung_until).await;
        } else if self.misbehaves(600) {
            self.world.log(Event::Note(format!("instance {} dawdles", self.id)));
            sleep(DAWDLE).await;
        } else if shape.is_slow {
            sleep(Duration::from_millis(if shape.program == Program::Processor { 150 } else { 1000 })).await;
        } else if self.misbehaves(3) {
            pause(0..=2000).await;
        }
        if self.misbehaves(shape.failure_odds) {
            return Err(format!("the work on {value} fails").into());
        }
        Ok(value)
    }

    /// Works on a record, and has its effect.
    pub(super) async fn process(&self, bytes: Option<&[u8]>) -> Result<(), BoxError> {
        let value = self.work_on(bytes).await?;
        self.world.log(Event::Processed { value });
        Ok(())
    }

    /// Notes that the program means to go on without this record.
    pub(super) fn give_up_on(&self, bytes: Option<&[u8]>) {
        *self.given_up.lock().unwrap() = Some(value_of(bytes));
    }

    /// The next poll, or `None` once the instance is asked to stop. Now and then it cancels a call and makes it again.
    pub(super) async fn poll(&self, consumer: &mut Consumer) -> Result<Option<Records>, BoxError> {
        while !self.is_signalled() {
            if let Some(value) = self.given_up.lock().unwrap().take() {
                self.world.log(Event::PolledPast { value });
            }
            let patience = if self.misbehaves(3) { millis(0..=500) } else { Duration::MAX };
            match self.unless_signalled(timeout(patience, consumer.poll())).await {
                Some(Ok(Ok(records))) => return Ok(Some(records)),
                Some(Ok(Err(error))) => self.on_error(error).await?,
                Some(Err(_)) | None => {}
            }
        }
        Ok(None)
    }

    /// Passes an error of the client's on, or logs it and waits a little.
    pub(super) async fn on_error(&self, error: ottla::Error) -> Result<(), BoxError> {
        self.note_error(&error);
        if self.world.shape.exits_on_error || error.is_fenced() {
            return Err(error.into());
        }
        pause(0..=1000).await;
        Ok(())
    }

    pub(super) fn note_error(&self, error: &ottla::Error) {
        use ErrorKind::{Authentication, Closed, CorruptBatch, InvalidInput, NoOffset, Protocol, Settings};
        let text = format!("instance {} gets {:?}: {error}", self.id, error.kind());
        let is_unexpected = matches!(
            error.kind(),
            Authentication | Closed | CorruptBatch | InvalidInput | NoOffset | Protocol | Settings
        );
        self.world.log(if is_unexpected { Event::Unexpected(text) } else { Event::Note(text) });
    }
}
