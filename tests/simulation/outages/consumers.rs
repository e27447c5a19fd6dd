//! The readers: a group that records what it is given, and one that copies the topic exactly once.

use std::{sync::Arc, time::Duration};

use ottla::{Client, Consumer, ConsumerBuilder, OffsetReset, Processor, Record, Records};
use tokio::time::timeout;

use super::{
    history::{Event, Id, Value},
    world::{COPIERS, COPIES, EVENTS, READERS, SESSION, World},
};
use crate::chance::{one_in, pause, pick};

/// How often a reader looks whether the run is over. The wait that it cancels must lose nothing.
const PATIENCE: Duration = Duration::from_millis(1500);

pub(super) fn value_of(bytes: Option<&[u8]>) -> Value {
    ottla_tests::text(bytes).parse().unwrap()
}

fn member(world: &World, client: &Client, group: &str) -> ConsumerBuilder {
    let builder = client.consumer().group(group).subscribe([EVENTS]).auto_offset_reset(OffsetReset::Earliest);
    let builder = builder.set("session.timeout.ms", SESSION.as_millis()).set("fetch.max.wait.ms", 2000);
    let builder = builder.set("max.poll.interval.ms", 15_000).set("max.poll.records", pick(&[3, 500]));
    match world.shape.assignor {
        Some(assignor) => builder.set("partition.assignment.strategy", assignor).set("heartbeat.interval.ms", 1000),
        None => builder.set("group.protocol", "consumer"),
    }
}

pub(super) async fn reader(world: Arc<World>) {
    while !world.run.is_over() {
        let (id, client) = world.client().await;
        let commits_itself = one_in(2);
        let builder = member(&world, &client, READERS).set("enable.auto.commit", !commits_itself);
        match builder.set("auto.commit.interval.ms", 1000).build().await {
            Ok(consumer) => read(&world, id, consumer, commits_itself).await,
            Err(error) => world.tolerate(id, &error).await,
        }
        pause(0..=2000).await;
    }
}

async fn read(world: &World, consumer: Id, mut member: Consumer, commits_itself: bool) {
    let log_each = |partitions: &[ottla::TopicPartition], event: fn(Id, i32) -> Event| {
        partitions.iter().for_each(|partition| world.log(event(consumer, partition.partition())));
    };
    let released = |consumer, partition| Event::Released { consumer, partition };
    while !world.run.is_over() && (world.run.is_calm() || !one_in(30)) {
        let Ok(event) = timeout(PATIENCE, member.next_event()).await else { continue };
        match event {
            Ok(ottla::Event::Records(records)) => {
                for record in &records {
                    let (partition, offset, value) = (record.partition(), record.offset(), value_of(record.value()));
                    world.log(Event::Read { consumer, partition, offset, value });
                }
                // Now and then it stalls for longer than it may.
                pause(if !world.run.is_calm() && one_in(200) { 16_000..=17_000 } else { 0..=50 }).await;
                if commits_itself {
                    commit(world, &member, &records).await;
                }
            }
            Ok(ottla::Event::Assigned(it)) => {
                log_each(it.partitions(), |consumer, partition| Event::Assigned { consumer, partition })
            }
            Ok(ottla::Event::Revoking(it)) => log_each(it.partitions(), released),
            Ok(ottla::Event::Lost(it)) => log_each(it.partitions(), released),
            other => world.log(Event::Unexpected(format!("consumer {consumer} got {other:?}"))),
        }
    }
    match fastrand::u32(..3) {
        0 if !world.run.is_calm() => world.kill(consumer),
        1 => drop(member.close().await),
        _ => {}
    }
}

async fn commit(world: &World, member: &Consumer, records: &Records) {
    if let Err(error) = member.commit(records).await {
        return world.log(Event::Note(error.to_string()));
    }
    for record in records {
        world.log(Event::Committed { partition: record.partition(), offset: record.next_offset() });
    }
}

pub(super) async fn copier(world: Arc<World>, transactional_id: String) {
    while !world.run.is_over() {
        let (id, client) = world.client().await;
        world.log(Event::Note(format!("client {id} is {transactional_id}")));
        if let Err(error) = copy(&world, id, &client, &transactional_id).await {
            world.tolerate(id, &error).await;
        }
    }
}

async fn copy(world: &World, id: Id, client: &Client, transactional_id: &str) -> ottla::Result<()> {
    let output = client.producer().transactional_id(transactional_id).set("transaction.timeout.ms", 20_000);
    let mut processor = Processor::new(member(world, client, COPIERS), output.build_transactional().await?).await?;
    while !world.run.is_over() {
        let Ok(step) = timeout(PATIENCE, processor.next_step()).await else { continue };
        let step = step?;
        for record in step.records() {
            step.enqueue(Record::to(COPIES).partition(record.partition()).value(record.value())).await?;
        }
        pause(0..=400).await;
        match fastrand::u32(..30) {
            0 if !world.run.is_calm() => {
                world.kill(id);
                return Ok(());
            }
            1..=3 => drop(step),
            _ => drop(step.commit().await?),
        }
    }
    processor.close().await
}
