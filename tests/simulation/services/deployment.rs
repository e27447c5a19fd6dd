//! Keeping the service's instances running, as an orchestrator does: it restarts those that exit, and redeploys.

use std::{sync::Arc, time::Duration};

use ottla::{BoxError, TopicPartition};
use ottla_broker::Fault;
use tokio::{
    sync::mpsc,
    task::{JoinHandle, JoinSet},
    time::{sleep, timeout},
};

use super::{
    history::Event,
    instance::Instance,
    operator::FEWEST_PARTITIONS,
    world::{Subscription, World},
};
use crate::chance::{millis, pick};

/// How long an instance has from the signal to stop until it is killed.
const GRACE: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Copy)]
enum Ending {
    /// The program is asked to stop, and closes its consumer.
    Signal,
    /// Its tasks are cancelled, so its consumer is dropped and closes in the background.
    Cancel,
    /// It is cut off first, so it can neither commit nor leave its group.
    Kill,
}

enum Order {
    Restart {
        downtime: Duration,
    },
    /// Restart only if the instance was not assigned all of its share of the partitions.
    Reassign,
}

pub(super) struct Deployment {
    slots: Vec<mpsc::UnboundedSender<Order>>,
    supervisors: JoinSet<()>,
}

impl Deployment {
    /// The instances start within `spread_ms` of each other.
    pub(super) fn start(world: &Arc<World>, spread_ms: u64) -> Self {
        let mut deployment = Self { slots: Vec::new(), supervisors: JoinSet::new() };
        for index in 0..world.shape.instances {
            let (sender, orders) = mpsc::unbounded_channel();
            deployment.slots.push(sender);
            deployment.supervisors.spawn(Slot { world: world.clone(), index, orders }.supervise(millis(0..=spread_ms)));
        }
        deployment
    }

    pub(super) fn restart_one(&self, downtime: Duration) {
        let _ = self.slots[fastrand::usize(..self.slots.len())].send(Order::Restart { downtime });
    }

    pub(super) fn restart_all(&self, downtime: Duration) {
        for slot in &self.slots {
            let _ = slot.send(Order::Restart { downtime });
        }
    }

    /// A program that assigns partitions itself learns of new ones only when it starts.
    pub(super) fn take_up_new_partitions(&self) {
        for slot in &self.slots {
            let _ = slot.send(Order::Reassign);
        }
    }

    pub(super) async fn stop(self) {
        drop(self.slots);
        self.supervisors.join_all().await;
    }
}

/// The place of one instance, which its successors take in turn.
struct Slot {
    world: Arc<World>,
    index: usize,
    orders: mpsc::UnboundedReceiver<Order>,
}

impl Slot {
    async fn supervise(mut self, mut downtime: Duration) {
        loop {
            let next = tokio::select! {
                biased;
                order = self.orders.recv() => match order {
                    Some(Order::Restart { downtime }) => Some(downtime),
                    Some(Order::Reassign) => Some(Duration::ZERO),
                    None => None,
                },
                () = sleep(downtime) => self.run_instance().await,
            };
            let Some(next) = next else { return };
            downtime = next;
        }
    }

    /// Gives the time until the next instance starts, or `None` at the end of the run.
    async fn run_instance(&mut self) -> Option<Duration> {
        self.world.look_at_offsets().await;
        let share = self.share();
        let instance = Instance::new(self.world.clone(), self.index, share.clone());
        self.world.log(Event::Started { instance: instance.id() });
        let mut task = tokio::spawn(self.world.shape.program.run(instance.clone()));
        let downtime = loop {
            tokio::select! {
                biased;
                exit = &mut task => {
                    self.world.log(Event::Stopped { instance: instance.id(), how: format!("it exits: {}", describe(exit)) });
                    return Some(millis(100..=10_000));
                }
                order = self.orders.recv() => match order {
                    Some(Order::Restart { downtime }) => break Some(downtime),
                    Some(Order::Reassign) if self.share().iter().all(|partition| share.contains(partition)) => {}
                    Some(Order::Reassign) => break Some(Duration::ZERO),
                    None => break None,
                },
            }
        };
        let how = self.end(&instance, task).await;
        self.world.log(Event::Stopped { instance: instance.id(), how });
        downtime
    }

    async fn end(&self, instance: &Instance, mut task: JoinHandle<Result<(), BoxError>>) -> String {
        let mut ending = pick(&[Ending::Signal, Ending::Signal, Ending::Cancel, Ending::Kill]);
        self.world.log(Event::Note(format!("instance {} is to end by {ending:?}", instance.id())));
        if let Ending::Signal = ending {
            instance.signal();
            match timeout(GRACE, &mut task).await {
                Ok(exit) => return format!("{ending:?}: {}", describe(exit)),
                Err(_) => ending = Ending::Kill,
            }
        }
        if let Ending::Kill = ending {
            self.world.broker.inject(Fault::on_any().client_id(instance.client_id()).disconnect().until_released());
        }
        task.abort();
        format!("{ending:?}: {}", describe(task.await))
    }

    /// The partitions that this slot reads, if the program assigns them itself.
    fn share(&self) -> Vec<TopicPartition> {
        let shape = &self.world.shape;
        let mut share = Vec::new();
        for &topic in shape.topics.iter().filter(|_| shape.subscription == Subscription::Assignment) {
            let count = self.world.partition_count(topic).unwrap_or(FEWEST_PARTITIONS);
            let indexes = (self.index as i32..count).step_by(shape.instances);
            share.extend(indexes.map(|index| TopicPartition::new(topic, index)));
        }
        share
    }
}

fn describe(exit: Result<Result<(), BoxError>, tokio::task::JoinError>) -> String {
    match exit {
        Ok(Ok(())) => "done".into(),
        Ok(Err(error)) => error.to_string(),
        Err(error) if error.is_cancelled() => "cancelled".into(),
        // No program lets a panic of its own escape, so this one is the client's.
        Err(error) => std::panic::resume_unwind(error.into_panic()),
    }
}
