//! A broker on a thread and a runtime of its own.

use std::{ops::Deref, sync::mpsc, thread};

use tokio::{runtime::Handle, sync::oneshot};

use crate::{Broker, BrokerBuilder, Error, ErrorKind, clock::Clock};

/// A [`Broker`] on its own thread, from [`BrokerBuilder::start_on_thread`]. It has all the calls of one.
///
/// A client that blocks cannot stall it, and it outlives the runtime of any one test, so tests can share it in a
/// `static`. Its clock is never paused. Dropping it ends the thread, and waits for that only if there is a data
/// directory to let go of.
///
/// ```
/// use ottla_broker::Broker;
///
/// let broker = Broker::builder().nodes(3).listen("127.0.0.1:0").topic("orders", 1).start_on_thread()?;
/// let servers = broker.bootstrap_servers(); // for a blocking client
/// broker.block_on(broker.crash_node(1))?;
/// assert_eq!(broker.partition(("orders", 0))?.leader(), Some(2));
/// # Ok::<(), ottla_broker::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "the broker stops when it is dropped"]
pub struct BrokerThread {
    // The broker is dropped first, while its runtime still runs.
    broker: Broker,
    host: HostThread,
}

#[derive(Debug)]
struct HostThread {
    runtime: Handle,
    /// The thread ends when this is dropped.
    keep_running: Option<oneshot::Sender<()>>,
    /// Only if it is to be waited for.
    thread: Option<thread::JoinHandle<()>>,
}

impl BrokerBuilder {
    /// Starts the broker on a thread of its own, and blocks until it serves. It needs no runtime, and does no harm
    /// inside one.
    pub fn start_on_thread(self) -> Result<BrokerThread, Error> {
        let no_thread = |cause| Error::caused_by(ErrorKind::Internal, "cannot start the broker's thread", cause);
        let (report, started) = mpsc::channel();
        let (keep_running, ended) = oneshot::channel::<()>();
        let run = move || match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => runtime.block_on(async {
                let broker = self.start_with(Clock::never_paused()).await;
                if report.send(broker.map(|broker| (broker, Handle::current()))).is_ok() {
                    let _ = ended.await;
                }
            }),
            Err(cause) => drop(report.send(Err(no_thread(cause)))),
        };
        let thread = thread::Builder::new().name("ottla-broker".into()).spawn(run).map_err(no_thread)?;
        let panicked = |_| Error::new(ErrorKind::Internal, "the broker's thread panicked while it started");
        let (broker, runtime) = started.recv().map_err(panicked)??;
        let thread = broker.data_dir().is_some().then_some(thread);
        Ok(BrokerThread { broker, host: HostThread { runtime, keep_running: Some(keep_running), thread } })
    }
}

impl BrokerThread {
    /// Runs one of the broker's async calls from code that is not async.
    ///
    /// # Panics
    ///
    /// Inside an async runtime, where the call can simply be awaited.
    pub fn block_on<F: IntoFuture>(&self, call: F) -> F::Output {
        self.host.runtime.block_on(call.into_future())
    }

    /// Does what [`Broker::shutdown`] does, and blocks until it is done. It does no harm inside a runtime.
    pub fn shutdown(self) -> Result<(), Error> {
        let Self { broker, host } = self;
        let (report, closed) = mpsc::channel();
        host.runtime.spawn(async move { report.send(broker.shutdown().await) });
        closed.recv().unwrap_or_else(|_| Err(Error::new(ErrorKind::Internal, "the broker's thread has ended")))
    }
}

impl Deref for BrokerThread {
    type Target = Broker;

    fn deref(&self) -> &Broker {
        &self.broker
    }
}

impl Drop for HostThread {
    fn drop(&mut self) {
        self.keep_running.take();
        // A test binary exits right after its last test, and would leave a temporary directory behind.
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
