//! What a node or the controller runs in: time, randomness, tasks, and the way to run storage work.

use std::{ops::Deref, sync::Arc};

use ottla_protocol::Uuid;
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::{
    runtime::Handle,
    sync::{Notify, RwLock, futures::OwnedNotified},
};

use crate::{Error, ErrorKind, clock::Clock, tasks::Tasks};

/// Clones are the same.
#[derive(Debug, Clone)]
pub(crate) struct Environment(Arc<EnvironmentParts>);

#[derive(Debug)]
pub(crate) struct EnvironmentParts {
    pub(crate) clock: Clock,
    pub(crate) tasks: Tasks,
    /// Only on disk. Each job in progress holds it for reading.
    disk_jobs: Option<Arc<RwLock<()>>>,
    common: Arc<Common>,
}

/// What siblings have in common, beside the clock.
#[derive(Debug)]
struct Common {
    runtime: Handle,
    random: Mutex<fastrand::Rng>,
    changed: Arc<Notify>,
    /// Removed when the last task or job that could write to it is gone.
    _temporary: Option<TempDir>,
}

impl Deref for Environment {
    type Target = EnvironmentParts;

    fn deref(&self) -> &EnvironmentParts {
        &self.0
    }
}

impl Environment {
    /// On the runtime of the caller.
    pub(crate) fn new(clock: Clock, on_disk: bool, temporary: Option<TempDir>) -> Self {
        let runtime = Handle::current();
        let random = Mutex::default();
        Self::of(clock, on_disk, Arc::new(Common { runtime, random, changed: Arc::default(), _temporary: temporary }))
    }

    /// One whose tasks and jobs can be stopped on their own.
    pub(crate) fn sibling(&self) -> Self {
        Self::of(self.clock.clone(), self.is_on_disk(), self.common.clone())
    }

    fn of(clock: Clock, on_disk: bool, common: Arc<Common>) -> Self {
        let tasks = Tasks::new(common.runtime.clone());
        Self(Arc::new(EnvironmentParts { clock, tasks, disk_jobs: on_disk.then(Arc::default), common }))
    }

    pub(crate) fn is_on_disk(&self) -> bool {
        self.disk_jobs.is_some()
    }

    /// Tells whoever waits for some state of the whole cluster that a log or the controller has changed.
    pub(crate) fn note_change(&self) {
        self.common.changed.notify_waiters();
    }

    pub(crate) fn next_change(&self) -> OwnedNotified {
        self.common.changed.clone().notified_owned()
    }

    /// Runs storage work: inline in memory, where a paused clock must see no other thread, and off the runtime on
    /// disk. A job that has begun runs to its end even if this is cancelled.
    pub(crate) async fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> T {
        let Some(jobs) = &self.disk_jobs else { return job() };
        let in_progress = (jobs.clone().read_owned().await, self.common.clone());
        let job = tokio::task::spawn_blocking(move || {
            let outcome = job();
            drop(in_progress);
            outcome
        });
        match job.await.map_err(|error| error.try_into_panic()) {
            Ok(outcome) => outcome,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and is about to drop this task too.
            Err(Err(_)) => std::future::pending().await,
        }
    }

    /// Ends every task, and waits for the jobs that they left behind.
    pub(crate) async fn stop(&self) -> Result<(), Error> {
        let stopped = self.tasks.stop().await;
        if let Some(jobs) = &self.disk_jobs {
            drop(jobs.write().await);
        }
        stopped.map_err(|panic| Error::caused_by(ErrorKind::Internal, "the broker has a bug", panic))
    }

    pub(crate) fn fork_random(&self) -> fastrand::Rng {
        self.common.random.lock().fork()
    }

    pub(crate) fn new_session_id(&self) -> i32 {
        self.common.random.lock().i32(1..)
    }

    /// An id whose text does not start with '-', which a command line would take for a flag.
    pub(crate) fn new_uuid(&self) -> Uuid {
        // The lowest ids are reserved, and one with its top bit clear starts with a letter.
        Uuid(self.common.random.lock().u128(1 << 64..1 << 127))
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[tokio::test]
    async fn storage_work_leaves_the_runtimes_thread_only_on_disk() {
        for on_disk in [false, true] {
            let worker = Environment::new(Clock::new(), on_disk, None).run(|| thread::current().id()).await;
            assert_eq!(worker != thread::current().id(), on_disk);
        }
    }
}
