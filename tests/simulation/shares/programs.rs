//! The members: a loop that hands messages to tasks, and a runner. Each is stopped and started again now and then.

use std::{sync::Arc, time::Duration};

use ottla::{BoxError, ErrorKind, HandlerError, OwnedRecord, ShareConsumer, ShareMessage};
use tokio::task::JoinSet;

use super::{
    history::{Event, Place, Verdict},
    world::{LOCK, RENEWAL, World},
};
use crate::chance::{millis, one_in, pause, pick};

/// Logs a delivery's beginning and its end, however that comes.
struct Work {
    world: Arc<World>,
    delivery: u64,
    verdict: Verdict,
}

impl Work {
    fn begin(world: &Arc<World>, record: &OwnedRecord) -> Self {
        let delivery = world.run.new_id();
        world.log(Event::Delivered { delivery, record: Place::of(record) });
        Self { world: world.clone(), delivery, verdict: Verdict::Release }
    }

    /// Most jobs are short. Some need their locks renewed, and a few outlast that.
    async fn finish(mut self) -> Verdict {
        let longest = match fastrand::u32(..100) {
            _ if self.world.run.is_calm() => Duration::ZERO,
            0 => RENEWAL + 2 * LOCK,
            1..6 => 2 * LOCK,
            6..50 => Duration::from_millis(200),
            _ => Duration::ZERO,
        };
        pause(0..=longest.as_millis() as u64).await;
        self.verdict =
            if one_in(6) { pick(&[Verdict::Release, Verdict::Release, Verdict::Reject]) } else { Verdict::Accept };
        self.verdict
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        self.world.log(Event::Ended { delivery: self.delivery, verdict: self.verdict });
    }
}

pub(super) async fn keep_running(world: Arc<World>) {
    while !world.run.is_over() {
        let consumer = world.consumer().await;
        let lifetime = millis(500..=20_000);
        let ended =
            if one_in(3) { run(&world, consumer, lifetime).await } else { receive(&world, consumer, lifetime).await };
        match ended {
            // Closing says so if an acknowledgement has failed.
            Err(error) if !matches!(error.kind(), ErrorKind::LockLost | ErrorKind::AcknowledgementUnknown) => {
                world.log(Event::Unexpected(error.to_string()));
            }
            _ => {}
        }
    }
}

async fn receive(world: &Arc<World>, mut consumer: ShareConsumer, lifetime: Duration) -> ottla::Result<()> {
    let mut jobs = JoinSet::new();
    let end = tokio::time::Instant::now() + lifetime;
    while let Ok(message) = tokio::time::timeout_at(end, consumer.recv()).await {
        let message = message?;
        let work = Work::begin(world, &message);
        jobs.spawn(settle(work, message));
        pause(0..=pick(&[0, 50])).await;
    }
    if one_in(2) {
        consumer.drain().await?;
        jobs.detach_all();
    }
    jobs.shutdown().await;
    if one_in(3) { Ok(()) } else { consumer.close().await }
}

async fn settle(work: Work, message: ShareMessage) {
    let (world, delivery) = (work.world.clone(), work.delivery);
    let outcome = match work.finish().await {
        Verdict::Accept => message.ack(),
        Verdict::Release => message.release(),
        Verdict::Reject => message.reject(),
    };
    // Awaiting it sends it at once, and otherwise it goes with others.
    pause(0..=pick(&[0, 20])).await;
    match outcome.await {
        Ok(()) => world.log(Event::Confirmed { delivery }),
        Err(error) if matches!(error.kind(), ErrorKind::LockLost | ErrorKind::AcknowledgementUnknown) => {}
        Err(error) => world.log(Event::Unexpected(error.to_string())),
    }
}

async fn run(world: &Arc<World>, consumer: ShareConsumer, lifetime: Duration) -> ottla::Result<()> {
    let runner = consumer.into_runner().concurrency(fastrand::usize(1..=6)).release_failures();
    let world = world.clone();
    let handler = move |record: OwnedRecord| {
        let work = Work::begin(&world, &record);
        async {
            match work.finish().await {
                Verdict::Accept => Ok(()),
                Verdict::Release => Err(BoxError::from("not now")),
                Verdict::Reject => Err(HandlerError::permanent("never").into()),
            }
        }
    };
    runner.shutdown_on(tokio::time::sleep(lifetime)).run(handler).await
}
