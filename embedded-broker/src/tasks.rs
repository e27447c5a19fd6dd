//! The owner of a running broker's tasks.

use std::{pin::Pin, sync::Arc};

use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::oneshot,
    task::{JoinError, JoinSet},
};

pub(crate) type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// Tasks that end together. Clones are the same set.
#[derive(Debug, Clone)]
pub(crate) struct Tasks(Arc<Mutex<Option<RunningTasks>>>);

#[derive(Debug)]
struct RunningTasks {
    /// The broker's own, whichever runtime or thread asks for a task.
    runtime: Handle,
    set: JoinSet<()>,
    first_panic: Option<JoinError>,
    /// Before the set is stopped, only the end of its runtime cancels a task.
    has_lost_task: bool,
}

impl RunningTasks {
    fn note(&mut self, outcome: Result<(), JoinError>) {
        self.has_lost_task |= outcome.as_ref().is_err_and(JoinError::is_cancelled);
        if let Some(panic) = outcome.err().filter(JoinError::is_panic) {
            tracing::error!("a task of the broker failed: {panic}");
            self.first_panic.get_or_insert(panic);
        }
    }
}

impl Tasks {
    pub(crate) fn new(runtime: Handle) -> Self {
        Self(Arc::new(Mutex::new(Some(RunningTasks {
            runtime,
            set: JoinSet::new(),
            first_panic: None,
            has_lost_task: false,
        }))))
    }

    /// Does nothing once the set has been stopped. Returns whether it and its runtime were still running.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) -> bool {
        let Some(running) = &mut *self.0.lock() else { return false };
        while let Some(outcome) = running.set.try_join_next() {
            running.note(outcome);
        }
        running.set.spawn_on(task, &running.runtime);
        !running.has_lost_task
    }

    /// Runs `work` as one of these tasks, so that cancelling the caller cannot leave it half done. `None` if it was
    /// stopped.
    pub(crate) async fn call<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> Option<T> {
        let (sender, outcome) = oneshot::channel();
        self.spawn(async move { drop(sender.send(work.await)) });
        outcome.await.ok()
    }

    /// Cancels every task, without waiting.
    pub(crate) fn abort(&self) {
        let running = self.0.lock().take();
        drop(running);
    }

    /// Cancels every task, and waits until each has let go of what it held. Fails if any ever panicked.
    pub(crate) async fn stop(&self) -> Result<(), JoinError> {
        let Some(mut running) = self.0.lock().take() else { return Ok(()) };
        running.set.abort_all();
        while let Some(outcome) = running.set.join_next().await {
            running.note(outcome);
        }
        running.first_panic.map_or(Ok(()), Err)
    }
}
