//! Messages for the program's own partitioner.
//!
//! That need not be `'static`, so it cannot be given to Ottla's producer. It is called here instead, on the program's
//! threads, and messages wait here until their topic's partitions are known.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{Partitioner, parcel::Parcel};
use crate::{backend::Backend, message::Sent, waiting::Waiters};

/// How soon a topic is described again while it, or a leader of one of its partitions, is missing.
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// Whether each partition has a leader. It is empty until the topic is known.
type Leaders = Arc<Mutex<Vec<bool>>>;

struct Topic<D> {
    leaders: Leaders,
    /// Each with the time at which it was sent.
    waiting: VecDeque<(Instant, Parcel<D>)>,
}

pub(super) enum Placed<D> {
    Ready(Parcel<D>),
    Expired(Parcel<D>),
}

pub(super) struct Placement<D> {
    topics: BTreeMap<Arc<str>, Topic<D>>,
    asks_about_keyless: bool,
    timeout: Duration,
}

impl<D> Placement<D> {
    pub(super) fn new(backend: &Backend) -> Self {
        let timeout_ms = Some(backend.config.message_timeout_ms()).filter(|ms| *ms > 0).unwrap_or(u64::MAX);
        let asks_about_keyless = backend.config.value::<u32>("sticky.partitioning.linger.ms") == 0;
        Self { topics: BTreeMap::new(), asks_about_keyless, timeout: Duration::from_millis(timeout_ms) }
    }

    /// Even a message that names its partition waits here, so that it cannot overtake an earlier one.
    pub(super) fn push(&mut self, parcel: Parcel<D>, backend: &Backend) {
        let topic = self.topics.entry(parcel.message().topic.into()).or_insert_with_key(|name| {
            let leaders = Leaders::default();
            let interval_ms =
                u64::try_from(backend.config.value::<i64>("topic.metadata.refresh.interval.ms")).unwrap_or(u64::MAX);
            let interval = Duration::from_millis(interval_ms).max(RETRY_INTERVAL);
            backend.runtime.spawn(follow(backend.client.admin(), name.clone(), leaders.clone(), interval));
            backend.runtime.spawn(remind(leaders.clone(), backend.notices.waiters().clone()));
            Topic { leaders, waiting: VecDeque::new() }
        });
        topic.waiting.push_back((Instant::now(), parcel));
    }

    /// The messages that can now go on, in order.
    pub(super) fn take_placed(&mut self, partitioner: &impl Partitioner) -> Vec<Placed<D>> {
        let mut placed = Vec::new();
        for topic in self.topics.values_mut().filter(|topic| !topic.waiting.is_empty()) {
            let leaders = topic.leaders.lock();
            if leaders.is_empty() {
                let expired = topic.waiting.partition_point(|(since, _)| since.elapsed() >= self.timeout);
                placed.extend(topic.waiting.drain(..expired).map(|(_, parcel)| Placed::Expired(parcel)));
                continue;
            }
            for (_, mut parcel) in topic.waiting.drain(..) {
                let message = parcel.message();
                if message.partition < 0 && (message.key.is_some() || self.asks_about_keyless) {
                    let partition = choose(partitioner, &message, &leaders);
                    parcel = parcel.placed_in(partition);
                }
                placed.push(Placed::Ready(parcel));
            }
        }
        placed
    }

    pub(super) fn take_all(&mut self) -> Vec<Parcel<D>> {
        self.topics.values_mut().flat_map(|topic| topic.waiting.drain(..)).map(|(_, parcel)| parcel).collect()
    }
}

fn choose(partitioner: &impl Partitioner, message: &Sent<'_>, leaders: &[bool]) -> i32 {
    let is_available = |partition| usize::try_from(partition).is_ok_and(|index| leaders.get(index) == Some(&true));
    let count = leaders.len() as i32;
    // A choice of no partition fails the message, and does not leave it to the default partitioner.
    Some(partitioner.partition(message.topic, message.key, count, is_available))
        .filter(|it| *it >= 0)
        .unwrap_or(i32::MAX)
}

async fn follow(admin: ottla::Admin, name: Arc<str>, leaders: Leaders, interval: Duration) {
    loop {
        let metadata = admin.metadata(Some(&name)).await;
        let topic = metadata.as_ref().ok().and_then(|metadata| metadata.topics().get(&*name)?.as_ref().ok());
        if let Some(topic) = topic {
            *leaders.lock() = topic.partitions().iter().map(|partition| partition.leader().is_some()).collect();
        }
        let is_whole = topic.is_some() && !leaders.lock().contains(&false);
        tokio::time::sleep(if is_whole { interval } else { RETRY_INTERVAL }).await;
    }
}

/// Has whoever polls look at the waiting messages, until their topic is known.
async fn remind(leaders: Leaders, waiters: Arc<Waiters>) {
    let mut is_known = false;
    while !is_known {
        tokio::time::sleep(Duration::from_millis(10)).await;
        is_known = !leaders.lock().is_empty();
        waiters.wake();
    }
}
