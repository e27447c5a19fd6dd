//! The faults that are in force, and the handles that watch and end them.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
    pin::pin,
    sync::Arc,
};

use ottla_protocol::ApiKey;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Fault, FaultAction, SeenRequest, history::History, overrides::Overrides};
use crate::clock::Clock;

/// An injected [`Fault`]. Dropping the handle leaves the fault in force.
#[derive(Debug, Clone)]
pub struct FaultHandle(Arc<Injected>);

#[derive(Debug)]
struct Injected {
    fault: Fault,
    counts: Mutex<FaultCounts>,
    changed: Notify,
}

#[derive(Debug, Default)]
struct FaultCounts {
    let_through: usize,
    hits: usize,
    released: bool,
}

impl FaultHandle {
    /// Ends the fault, and with it the delay of every request that it holds.
    pub fn release(&self) {
        self.0.counts.lock().released = true;
        self.0.changed.notify_waiters();
    }

    /// How many requests the fault has taken. A request counts when it arrives, before any delay.
    pub fn hits(&self) -> usize {
        self.0.counts.lock().hits
    }

    /// Waits until [`hits`](Self::hits) is at least `count`.
    pub async fn wait_for_hits(&self, count: usize) {
        self.0.wait_until(|counts| counts.hits >= count).await;
    }
}

impl Injected {
    /// Holds a request that the fault has taken, for as long as it says.
    async fn effect(&self, clock: &Clock) -> FaultEffect {
        let Fault { delay, throttle, action, .. } = self.fault;
        if let Some(delay) = delay {
            tokio::select! {
                biased;
                () = self.wait_until(|counts| counts.released) => {}
                () = clock.sleep(delay.as_millis().try_into().unwrap_or(i64::MAX)) => {}
            }
        }
        FaultEffect {
            action,
            throttle_time_ms: throttle.unwrap_or_default().as_millis().try_into().unwrap_or(i32::MAX),
        }
    }

    async fn wait_until(&self, done: impl Fn(&FaultCounts) -> bool) {
        loop {
            let changed = pin!(self.changed.notified());
            if done(&self.counts.lock()) {
                return;
            }
            changed.await;
        }
    }

    fn is_over(&self) -> bool {
        let counts = self.counts.lock();
        counts.released || self.fault.times.is_some_and(|times| counts.hits >= times)
    }

    /// Counts a matching request, and says whether it is a hit.
    fn count(&self) -> bool {
        let mut counts = self.counts.lock();
        if counts.let_through < self.fault.after {
            counts.let_through += 1;
            return false;
        }
        counts.hits += 1;
        self.changed.notify_waiters();
        true
    }
}

/// The faults of one broker, in the order of their injection. They outlast a restart.
#[derive(Debug, Default)]
pub(crate) struct FaultInjector {
    injected: Mutex<Vec<Arc<Injected>>>,
    /// The nodes that copy nothing from their leaders.
    held_followers: Mutex<BTreeSet<i32>>,
    follower_released: Notify,
    version_caps: Mutex<BTreeMap<ApiKey, i16>>,
    history: Mutex<History>,
    overrides: Overrides,
}

/// What to do with a request, once any delay is over.
#[derive(Debug, Default)]
pub(crate) struct FaultEffect {
    pub(crate) action: FaultAction,
    pub(crate) throttle_time_ms: i32,
}

impl FaultInjector {
    pub(crate) fn inject(&self, fault: Fault) -> FaultHandle {
        let injected = Arc::new(Injected { fault, counts: Mutex::default(), changed: Notify::new() });
        self.injected.lock().push(injected.clone());
        FaultHandle(injected)
    }

    pub(crate) fn overrides(&self) -> &Overrides {
        &self.overrides
    }

    pub(crate) fn cap_version(&self, api: ApiKey, max_version: i16) {
        self.version_caps.lock().insert(api, max_version);
    }

    /// Returns what is left of the versions at which an API could be served.
    pub(crate) fn capped(&self, api: ApiKey, versions: RangeInclusive<i16>) -> RangeInclusive<i16> {
        *versions.start()..=*self.version_caps.lock().get(&api).unwrap_or(&i16::MAX).min(versions.end())
    }

    pub(crate) fn seen_requests(&self) -> Vec<SeenRequest> {
        self.history.lock().list()
    }

    pub(crate) fn clear_seen_requests(&self) {
        *self.history.lock() = History::default();
    }

    pub(crate) fn hold_follower(&self, node_id: i32) {
        self.held_followers.lock().insert(node_id);
    }

    pub(crate) fn release_follower(&self, node_id: i32) {
        self.held_followers.lock().remove(&node_id);
        self.follower_released.notify_waiters();
    }

    /// Waits for as long as the node is held back.
    pub(crate) async fn follower_released(&self, node_id: i32) {
        loop {
            let released = self.follower_released.notified();
            if !self.held_followers.lock().contains(&node_id) {
                return;
            }
            released.await;
        }
    }

    /// Records a request, and returns what the faults do to it. A fault with a delay holds the request here.
    pub(crate) async fn intercept(&self, request: SeenRequest, clock: &Clock) -> FaultEffect {
        let matched = self.first_match(&request);
        self.history.lock().push(request);
        match matched {
            Some(injected) => injected.effect(clock).await,
            None => FaultEffect::default(),
        }
    }

    /// Counts the request as a hit of every fault that only counts, and of the first that acts on it.
    fn first_match(&self, request: &SeenRequest) -> Option<Arc<Injected>> {
        let mut faults = self.injected.lock();
        faults.retain(|injected| !injected.is_over());
        let mut taker = None;
        for injected in faults.iter() {
            let fault = &injected.fault;
            let matches = fault.api.is_none_or(|api| api == request.api)
                && (fault.client_id.is_none() || fault.client_id.as_deref() == request.client_id())
                && fault.node_id.is_none_or(|id| id == request.node_id)
                && fault.topic.as_ref().is_none_or(|topic| request.topics.contains(topic));
            if matches && fault.only_counts() {
                injected.count();
            } else if matches && taker.is_none() && injected.count() {
                taker = Some(injected.clone());
            }
        }
        taker
    }
}
