//! Background tasks that end with their owner, and waiting on state behind a lock.

use tokio::{sync::Notify, task::JoinHandle};

/// A task that is aborted when this is dropped.
#[derive(Debug)]
pub(crate) struct OwnedTask(JoinHandle<()>);

impl OwnedTask {
    pub(crate) fn spawn(task: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(task))
    }
}

impl Drop for OwnedTask {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Calls `check` now and after every `notify_waiters` on `changed`, until it returns something. It is cancel-safe.
pub(crate) async fn until<T>(changed: &Notify, mut check: impl FnMut() -> Option<T>) -> T {
    loop {
        // Made before the check, so that a change right after the check is not missed.
        let notified = changed.notified();
        if let Some(found) = check() {
            return found;
        }
        notified.await;
    }
}
