//! A client's own thread, on which all of Ottla's tasks run.
//!
//! There is one thread, so whatever a task does between two awaits is atomic for the others.

use std::{
    io,
    thread::{self, JoinHandle},
};

use futures::{FutureExt, channel::oneshot, future::BoxFuture};
use tokio::runtime::{Builder, Handle};
use tracing::Dispatch;

use crate::waiting::block_on;

/// Dropping it cancels its tasks, and waits until its thread has ended and so closed its sockets.
pub(crate) struct Runtime {
    handle: Handle,
    _thread: OwnedThread,
}

/// A thread that is told to end, and waited for, when this is dropped.
pub(crate) struct OwnedThread(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

impl OwnedThread {
    /// `run` must return soon after the future that it is given is ready.
    pub(crate) fn spawn(name: &str, run: impl FnOnce(oneshot::Receiver<()>) + Send + 'static) -> io::Result<Self> {
        let (alive, dropped) = oneshot::channel();
        let thread = thread::Builder::new().name(name.into()).spawn(|| run(dropped))?;
        Ok(Self(Some((alive, thread))))
    }
}

impl Drop for OwnedThread {
    fn drop(&mut self) {
        let Some((alive, thread)) = self.0.take() else { return };
        drop(alive);
        // A hook on the thread may drop its owner. If one has panicked, that was printed when it did.
        if thread.thread().id() != thread::current().id() {
            let _ = thread.join();
        }
    }
}

impl Runtime {
    /// What its tasks log goes to `logs`.
    pub(crate) fn start(logs: Dispatch) -> io::Result<Self> {
        let (started, handle) = oneshot::channel();
        // The runtime is built on its own thread, since dropping one inside another runtime panics.
        let run = move |dropped: oneshot::Receiver<()>| {
            let _logs = tracing::dispatcher::set_default(&logs);
            match Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => {
                    let _ = started.send(Ok(runtime.handle().clone()));
                    let _ = runtime.block_on(dropped);
                    runtime.shutdown_background();
                }
                Err(error) => _ = started.send(Err(error)),
            }
        };
        let thread = OwnedThread::spawn("ottla-rdkafka", run)?;
        Ok(Self { handle: block_on(handle).map_err(io::Error::other)??, _thread: thread })
    }

    pub(crate) fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Runs `task` for as long as the runtime lives.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.handle.spawn(task);
    }

    /// Begins `task` now. Dropping the result does not cancel it.
    pub(crate) fn run<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> BoxFuture<'static, T> {
        let (reply, output) = oneshot::channel();
        self.spawn(async move { _ = reply.send(task.await) });
        output.map(|output| output.expect("the client's task has panicked")).boxed()
    }
}

/// Polls `call` once now, since that is when one of Ottla's calls takes its place in line. Returns the rest of it.
pub(crate) fn begin<T: Send + 'static>(call: impl Future<Output = T> + Send + 'static) -> BoxFuture<'static, T> {
    let mut call = call.boxed();
    match (&mut call).now_or_never() {
        Some(output) => std::future::ready(output).boxed(),
        None => call,
    }
}
