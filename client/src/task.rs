//! Background tasks that end with their owner, and waiting on state behind a lock.

use std::task::{Context, Poll};

use futures::future::BoxFuture;
use tokio::{sync::Notify, task::JoinHandle};

/// A task that is aborted when this is dropped.
#[derive(Debug)]
pub(crate) struct OwnedTask(JoinHandle<()>);

impl OwnedTask {
    pub(crate) fn spawn(task: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(spawn(Box::pin(task)))
    }
}

/// Tasks are boxed, since tokio copies one several times as it starts and has a copy of its own code for each type.
#[inline(never)]
pub(crate) fn spawn(task: BoxFuture<'static, ()>) -> JoinHandle<()> {
    tokio::spawn(task)
}

impl Drop for OwnedTask {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// A task's requests in flight. There is one or so for each broker, so each wake-up simply polls them all.
pub(crate) struct Errands<T>(Vec<BoxFuture<'static, T>>);

impl<T> Default for Errands<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Errands<T> {
    pub(crate) fn push(&mut self, errand: BoxFuture<'static, T>) {
        self.0.push(errand);
    }

    /// The outcome of the oldest that has finished.
    pub(crate) fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<T> {
        for index in 0..self.0.len() {
            if let Poll::Ready(outcome) = self.0[index].as_mut().poll(cx) {
                drop(self.0.remove(index));
                return Poll::Ready(outcome);
            }
        }
        Poll::Pending
    }
}

/// Calls `check` now and after every `notify_waiters` on `changed`, until it gives something. It is cancel-safe.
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
