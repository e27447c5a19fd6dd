//! The writers. Each lives several lives, and ends one by closing, by being dropped or by crashing.

use std::sync::Arc;

use ottla::{Delivery, ErrorKind, Record, Stored, TransactionalProducer};
use tokio::task::JoinSet;

use super::{
    history::{Event, Id, Outcome, Value},
    world::{EVENTS, PARTITIONS, World},
};
use crate::chance::{one_in, pause, pick};

pub(super) fn sent(value: Value, result: &ottla::Result<Stored>) -> Event {
    let outcome = match result {
        Ok(stored) => Outcome::Done(stored.offset()),
        Err(error) if error.may_have_been_written() => Outcome::Unknown,
        Err(_) => Outcome::Failed,
    };
    Event::Sent { value, outcome }
}

/// The sends of one writer that have yet to resolve.
struct Sends {
    world: Arc<World>,
    pending: JoinSet<()>,
}

impl Sends {
    fn begin(&self, producer: Id, transaction: Option<Id>) -> (Value, Record<'static>) {
        let (value, partition) = (self.world.run.new_id(), fastrand::i32(0..PARTITIONS));
        self.world.log(Event::Sending { value, producer, partition, transaction });
        (value, Record::to(EVENTS).partition(partition).value(value.to_string()))
    }

    fn follow(&mut self, value: Value, enqueued: ottla::Result<Delivery>) {
        let world = self.world.clone();
        self.pending.spawn(async move { world.log(sent(value, &async { enqueued?.await }.await)) });
    }
}

pub(super) async fn idempotent(world: Arc<World>) {
    let mut sends = Sends { world: world.clone(), pending: JoinSet::new() };
    while !world.run.is_calm() {
        let (id, client) = world.client().await;
        // Small batches keep several requests in flight.
        let builder = client.producer().set("batch.size", pick(&[0, 100, 16_384])).set("linger.ms", pick(&[0, 20]));
        let producer = match builder.set("compression.type", pick(&["none", "lz4"])).build().await {
            Ok(producer) => producer,
            Err(error) => {
                world.tolerate(id, &error).await;
                continue;
            }
        };
        while !world.run.is_calm() && !one_in(30) {
            for _ in 0..fastrand::u32(1..=4) {
                let (value, record) = sends.begin(id, None);
                sends.follow(value, producer.enqueue(record).await);
            }
            pause(0..=700).await;
        }
        match fastrand::u32(..3) {
            0 if !world.run.is_calm() => world.kill(id),
            1 => drop(producer.close().await),
            _ => {}
        }
    }
    sends.pending.join_all().await;
}

pub(super) async fn transactional(world: Arc<World>, transactional_id: String) {
    let mut sends = Sends { world: world.clone(), pending: JoinSet::new() };
    while !world.run.is_calm() {
        let (id, client) = world.client().await;
        world.log(Event::Note(format!("client {id} is {transactional_id}")));
        let builder = client.producer().transactional_id(&transactional_id).set("batch.size", pick(&[0, 16_384]));
        let built = builder.set("transaction.timeout.ms", pick(&[20_000, 30_000])).build_transactional().await;
        let lived = async { transact(&world, id, built?, &mut sends).await };
        if let Err(error) = lived.await {
            world.tolerate(id, &error).await;
        }
    }
    sends.pending.join_all().await;
}

async fn transact(world: &World, id: Id, mut producer: TransactionalProducer, sends: &mut Sends) -> ottla::Result<()> {
    while !world.run.is_calm() {
        pause(0..=600).await;
        let open = match producer.begin().await {
            Err(error) if error.kind() == ErrorKind::Timeout => continue,
            begun => begun?,
        };
        let transaction = world.run.new_id();
        for _ in 0..fastrand::u32(0..=4) {
            let (value, record) = sends.begin(id, Some(transaction));
            sends.follow(value, open.enqueue(record).await);
            pause(0..=150).await;
        }
        let outcome = match fastrand::u32(..30) {
            0 => {
                world.kill(id);
                return Ok(());
            }
            1..=3 => {
                drop(open);
                Outcome::Failed
            }
            4..=8 => {
                let _ = open.abort().await;
                Outcome::Failed
            }
            _ => {
                world.log(Event::Committing { transaction });
                match open.commit().await {
                    Ok(()) => Outcome::Done(()),
                    Err(error) if error.kind() == ErrorKind::TransactionAborted => Outcome::Failed,
                    Err(_) => Outcome::Unknown,
                }
            }
        };
        world.log(Event::Ended { transaction, outcome });
    }
    producer.close().await
}
