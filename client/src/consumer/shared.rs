//! What the application, the fetcher and the group member share, and the one lock around its state.

use std::{
    ops::{Deref, DerefMut},
    sync::Arc,
};

use parking_lot::{Mutex, MutexGuard};

use super::{
    state::ConsumerState,
    wakeups::{Signals, Task},
};
use crate::{
    context::ClientContext,
    net::Pool,
    settings::{ConsumerConfig, NetworkConfig},
    task::until,
};

#[derive(Debug)]
pub(super) struct SharedConsumer {
    state: Mutex<ConsumerState>,
    pub(super) signals: Signals,
    pub(super) context: Arc<ClientContext>,
    pub(super) config: Arc<ConsumerConfig>,
    pub(super) network: NetworkConfig,
    /// For requests that never park. They are the client's connections, unless the consumer has its own `client.id`.
    pub(super) lookups: Pool,
}

impl SharedConsumer {
    pub(super) fn new(
        state: ConsumerState,
        signals: Signals,
        context: Arc<ClientContext>,
        config: Arc<ConsumerConfig>,
        network: NetworkConfig,
    ) -> Arc<Self> {
        let has_own_id = network.client_id != context.config.network.client_id;
        let lookups = if has_own_id { context.new_pool(&network) } else { context.brokers.pool.clone() };
        Arc::new(Self { state: Mutex::new(state), signals, context, config, network, lookups })
    }

    #[inline]
    pub(super) fn lock(&self) -> StateGuard<'_> {
        StateGuard { state: Some(self.state.lock()), signals: &self.signals, awake: None }
    }

    /// Locks the state for a background task, which need not be woken by its own changes.
    pub(super) fn lock_for(&self, task: Task) -> StateGuard<'_> {
        StateGuard { state: Some(self.state.lock()), signals: &self.signals, awake: Some(task) }
    }

    /// Calls `check` now and after each change that concerns the application, until it returns something.
    pub(super) async fn until<T>(&self, mut check: impl FnMut(&mut ConsumerState) -> Option<T>) -> T {
        until(&self.signals.application, || check(&mut self.lock())).await
    }
}

/// The locked state. Dropping it unlocks, and then wakes whomever the changes concern.
pub(super) struct StateGuard<'a> {
    /// `None` only during the drop.
    state: Option<MutexGuard<'a, ConsumerState>>,
    signals: &'a Signals,
    awake: Option<Task>,
}

impl Deref for StateGuard<'_> {
    type Target = ConsumerState;

    #[inline]
    fn deref(&self) -> &ConsumerState {
        self.state.as_ref().expect("the state is locked until the guard is dropped")
    }
}

impl DerefMut for StateGuard<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut ConsumerState {
        self.state.as_mut().expect("the state is locked until the guard is dropped")
    }
}

impl Drop for StateGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(wakeups) = self.state.take().and_then(|mut state| state.take_wakeups()) {
            wakeups.fire(self.signals, self.awake);
        }
    }
}
