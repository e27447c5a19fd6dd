//! The programs: a poll loop, a runner or a sink, each beside a task that keeps changing what it reads.

use std::{future::ready, sync::Arc, time::Duration};

use ottla::{Assigned, BoxError, Consumer, ConsumerHandle, ErrorKind, RecordRef, Revoked, TopicPartition, Topics};
use tokio::sync::watch;

use super::{
    history::{Event, Place, Program},
    world::{LONER, TOPICS, World, all_partitions},
};
use crate::chance::{millis, one_in, pause};

/// Runs one program after another in `group`, until the run is over.
pub(super) async fn keep_running(world: Arc<World>, group: &'static str) {
    while !world.run.is_over() {
        let program = Program { id: world.run.new_id(), group };
        let builder = world.consumer(program).await;
        let builder = if one_in(2) { builder.subscribe(TOPICS) } else { builder };
        let consumer = builder.build().await.unwrap();
        let handle = consumer.handle();
        let (stop, stopped) = watch::channel(());
        let running = Running { world: world.clone(), program };
        let changing = async {
            let outcome = change_at_random(&world, program, &handle).await;
            drop(stop);
            outcome
        };
        let (ran, changed) = tokio::join!(biased; running.run(consumer, stopped), changing);
        // In an outage, a commit at the close may time out.
        for error in [ran, changed].into_iter().filter_map(Result::err) {
            let is_excused = error.is_retriable() || error.kind() == ErrorKind::StaleOffsets;
            let text = format!("{program:?}: {error}");
            world.log(if is_excused { Event::Note(text) } else { Event::Unexpected(text) });
        }
    }
}

fn some_of<T>(all: impl IntoIterator<Item = T>) -> Vec<T> {
    all.into_iter().filter(|_| fastrand::bool()).collect()
}

/// Returns when the program is to stop.
async fn change_at_random(world: &World, program: Program, consumer: &ConsumerHandle) -> ottla::Result<()> {
    while !world.run.is_calm() {
        // Some changes come in the very moment of another.
        pause(0..=if one_in(3) { 0 } else { 3000 }).await;
        if one_in(25) {
            return Ok(());
        }
        let is_subscribed = !consumer.subscription().is_empty();
        let is_assigned = !is_subscribed && !consumer.assignment().is_empty();
        // A group's offsets can be committed from outside it only while it has no other member.
        if is_assigned || (program.group == LONER && !is_subscribed && fastrand::bool()) {
            change_partitions(consumer).await?;
        } else {
            change_topics(consumer).await?;
        }
        world.log(Event::Note(format!("{program:?} reads {:?} {:?}", consumer.subscription(), consumer.assignment())));
    }
    if consumer.subscription().is_empty() {
        consumer.unassign().await?;
    }
    consumer.subscribe(TOPICS).await?;
    while !world.run.is_over() {
        pause(500..=500).await;
    }
    Ok(())
}

async fn change_topics(consumer: &ConsumerHandle) -> ottla::Result<()> {
    match fastrand::u32(..6) {
        0 => consumer.subscribe(some_of(TOPICS)).await,
        1 => consumer.add_topics(Topics::matching(format!("[{}x]", some_of(TOPICS).concat()))).await,
        2 | 3 => consumer.add_topics(some_of(TOPICS)).await,
        4 => consumer.remove_topics(some_of(consumer.subscription().names())).await,
        _ => consumer.unsubscribe().await,
    }
}

async fn change_partitions(consumer: &ConsumerHandle) -> ottla::Result<()> {
    let outcome = match fastrand::u32(..5) {
        0 => consumer.assign(some_of(all_partitions())).await,
        1 | 2 => consumer.add_partitions(some_of(all_partitions())).await,
        3 => consumer.remove_partitions(some_of(consumer.assignment())).await,
        _ => consumer.unassign().await,
    };
    // In an outage, the partitions cannot be made sure of.
    outcome.or_else(|error| if error.kind() == ErrorKind::Timeout { Ok(()) } else { Err(error) })
}

#[derive(Clone)]
struct Running {
    world: Arc<World>,
    program: Program,
}

impl Running {
    async fn run(self, consumer: Consumer, mut stopped: watch::Receiver<()>) -> ottla::Result<()> {
        let stop = async move { drop(stopped.changed().await) };
        let (for_assigned, for_revoked) = (self.clone(), self.clone());
        let on_assigned = move |assigned: Assigned| {
            for_assigned.acquire(assigned.partitions());
            ready(Ok::<_, BoxError>(()))
        };
        let on_revoked = move |revoked: Revoked| {
            for_revoked.release(revoked.partitions());
            work()
        };
        // A poll loop hears nothing of the partitions that it assigns by hand, so it could not say which it has.
        match fastrand::u32(u32::from(self.program.group == LONER)..3) {
            0 => self.poll(consumer, stop).await,
            1 => {
                let runner = consumer.into_runner().on_assigned(on_assigned).on_revoked(on_revoked);
                let handler = move |record: ottla::OwnedRecord| {
                    self.process(record.view());
                    work()
                };
                runner.shutdown_on(stop).run(handler).await
            }
            _ => {
                let sink = consumer.into_sink().max_records(8).max_wait(millis(0..=2000));
                let handler = |batch: ottla::Batch| {
                    let fails = one_in(10);
                    for record in batch.iter().filter(|_| !fails) {
                        self.process(record.view());
                    }
                    async move { if fails { Err(ottla::HandlerError::transient("down").into()) } else { work().await } }
                };
                sink.on_assigned(on_assigned).on_revoked(on_revoked).shutdown_on(stop).run(handler).await
            }
        }
    }

    async fn poll(&self, mut consumer: Consumer, stop: impl Future<Output = ()>) -> ottla::Result<()> {
        let mut stop = std::pin::pin!(stop);
        loop {
            let event = tokio::select! {
                biased;
                () = &mut stop => return consumer.close_timeout(Duration::from_secs(10)).await,
                event = consumer.next_event() => event?,
            };
            match event {
                ottla::Event::Records(records) => {
                    for record in &records {
                        self.process(record);
                    }
                    pause(0..=100).await;
                }
                ottla::Event::Assigned(assigned) => self.acquire(assigned.partitions()),
                ottla::Event::Revoking(revoking) => self.release(revoking.partitions()),
                ottla::Event::Lost(lost) => self.release(lost.partitions()),
                other => self.world.log(Event::Unexpected(format!("{:?} got {other:?}", self.program))),
            }
        }
    }

    fn acquire(&self, partitions: &[TopicPartition]) {
        for partition in partitions {
            self.world.log(Event::Acquired { program: self.program, partition: partition.clone() });
        }
    }

    fn release(&self, partitions: &[TopicPartition]) {
        for partition in partitions {
            self.world.log(Event::Released { program: self.program, partition: partition.clone() });
        }
    }

    fn process(&self, record: RecordRef<'_>) {
        let record = Place { partition: record.topic_partition().clone(), offset: record.offset() };
        self.world.log(Event::Processed { program: self.program, record });
    }
}

async fn work() -> Result<(), BoxError> {
    pause(0..=20).await;
    Ok(())
}
