//! Running a handler on batches of a consumer's records, one batch at a time.
//!
//! The [`batcher`] decides what the next batch is. The loop here reads, calls the handler and runs the hooks.

mod attempt;
mod batcher;

use std::{fmt, future::poll_fn, pin::pin, time::Duration};

use tokio::time::Instant;

use self::{
    attempt::Verdict,
    batcher::{BatchLimits, Batcher},
};
use super::{
    Batch,
    options::{RunOptions, close_hooks, option_methods},
};
use crate::{
    BoxError, Consumer, Error, ErrorKind, Result,
    hooks::Hooks,
    time::{Alarm, FOREVER},
};

/// Gathers a consumer's records into batches, and runs an async handler on one batch at a time. A batch is committed
/// when its handler has returned `Ok`, and never before.
///
/// A batch is handled when it is full, when its first record has waited for [`max_wait`](Self::max_wait), when one of its
/// partitions is revoked, and when the sink stops.
///
/// An attempt fails if the handler returns an error, panics, or outlasts `max.poll.interval.ms`. It is then made again up
/// to [`retries`](Self::retries) times. After that the sink stops and gives the error. With
/// [`dead_letters`](Self::dead_letters) it halves the batch instead, until it has found the records that fail alone, and
/// sets only those aside. A [`HandlerError`](crate::HandlerError) chooses otherwise for one failure.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let broker = ottla_broker::Broker::start().await?;
/// # let client = ottla::Client::connect(broker.endpoint()).await?;
/// # let consumer = client.consumer().group("warehouse").subscribe(["clicks"]).build().await?;
/// # async fn insert(_: &[ottla::OwnedRecord]) -> std::io::Result<()> { Ok(()) }
/// # let ctrl_c = async {};
/// use std::time::Duration;
///
/// consumer.into_sink().max_records(5000).max_wait(Duration::from_secs(2)).retries(5).shutdown_on(ctrl_c)
///     .run(|batch| async move { insert(&batch).await })
///     .await?;
/// # Ok(()) }
/// ```
#[must_use = "a sink does nothing until it is run"]
pub struct Sink {
    consumer: Consumer,
    limits: BatchLimits,
    options: RunOptions,
    hooks: Hooks,
}

impl Consumer {
    /// Prepares to run a handler on batches of the records, as for bulk writes to a database.
    pub fn into_sink(self) -> Sink {
        let limits = BatchLimits { records: 1000, bytes: 8 << 20, wait: Duration::from_secs(1) };
        Sink { options: RunOptions::default(), hooks: Hooks::new(self.handle()), consumer: self, limits }
    }
}

impl Sink {
    /// The most records in a batch. The default is 1,000.
    pub fn max_records(self, records: usize) -> Self {
        Self { limits: BatchLimits { records, ..self.limits }, ..self }
    }

    /// The most bytes of keys, values and headers in a batch, unless one record has more. The default is 8 MiB.
    pub fn max_bytes(self, bytes: usize) -> Self {
        Self { limits: BatchLimits { bytes, ..self.limits }, ..self }
    }

    /// How long a batch's first record waits for more. The default is 1 s.
    pub fn max_wait(self, wait: Duration) -> Self {
        Self { limits: BatchLimits { wait: wait.min(FOREVER), ..self.limits }, ..self }
    }

    option_methods!();

    /// Runs until the shutdown signal, a batch that fails for good, or an error that the consumer cannot retry by itself.
    /// It then handles what it has gathered, unless a batch has failed, commits what is done, and leaves the group.
    ///
    /// It fails with the first error, or with [`ErrorKind::Timeout`] if the last batch took too long. Dropping the future
    /// cancels the handler and closes the consumer in the background.
    pub async fn run<F, E>(self, mut handler: impl FnMut(Batch) -> F) -> Result<()>
    where
        F: Future<Output = Result<(), E>>,
        E: Into<BoxError>,
    {
        self.check()?;
        let Self { consumer, limits, options, mut hooks } = self;
        let RunOptions { policy, mut shutdown, drain_timeout } = options;
        let handle = consumer.handle();
        handle.allow_batches_of(limits.records);
        let mut stream = consumer.into_stream_for_runner();
        let mut batcher = Batcher::new(limits);
        let mut stop = Stop { drain_timeout, deadline: None, result: Ok(()) };
        let mut consumer_changed = pin!(handle.changed());
        let stop_by = loop {
            let mut alarm = Alarm::default();
            if let Some(mut piece) = batcher.next(stop.deadline.is_some(), Instant::now(), &mut alarm) {
                let verdict = {
                    let mut attempt = pin!(piece.attempt(&mut handler, &policy, &handle));
                    loop {
                        tokio::select! {
                            biased;
                            () = &mut shutdown, if stop.deadline.is_none() => stop.begin(Ok(())),
                            ended = hooks.ended() => stop.begin_if_failed(ended),
                            verdict = &mut attempt => break verdict,
                            () = stop.alarm().ring() => break Verdict::Stop(stop.late()),
                        }
                    }
                };
                match verdict {
                    Verdict::Acknowledge => {
                        piece.acknowledge();
                        handle.auto_commit_soon();
                    }
                    Verdict::Retry => batcher.on_retry(piece),
                    Verdict::Split => batcher.on_split(piece),
                    Verdict::Stop(error) => {
                        stop.begin(Err(error));
                        batcher.release_all();
                    }
                }
                // A handler that fails at once, with no backoff, must still let other tasks run.
                tokio::task::coop::consume_budget().await;
                continue;
            }
            if let Some(deadline) = stop.deadline {
                break deadline;
            }
            hooks.begin_due(|partition| !batcher.holds(partition));
            let wants_message = batcher.wants_message();
            let next_message = poll_fn(|cx| stream.poll_recv(cx, |_| true));
            tokio::select! {
                biased;
                () = &mut shutdown => stop.begin(Ok(())),
                () = &mut consumer_changed => {
                    consumer_changed.set(handle.changed());
                    handle.with_statuses(|status_of| batcher.observe(status_of));
                }
                ended = hooks.ended() => stop.begin_if_failed(ended),
                message = next_message, if wants_message => match message {
                    Ok(message) if message.was_finished_before() => message.ack(),
                    Ok(message) => batcher.on_message(message, Instant::now()),
                    Err(error) => stop.begin(Err(error)),
                },
                () = alarm.ring() => {}
            }
        };
        let result = stop.result.and(close_hooks(&mut hooks, stop_by).await);
        result.and(stream.close().await)
    }

    fn check(&self) -> Result<()> {
        if self.limits.records == 0 {
            return Err(Error::new(ErrorKind::Settings, "a sink's max_records must be at least 1"));
        }
        self.options.check("sink", self.consumer.handle().config())
    }
}

/// Whether the sink is stopping, and why.
struct Stop {
    drain_timeout: Duration,
    deadline: Option<Instant>,
    result: Result<()>,
}

impl Stop {
    fn begin(&mut self, reason: Result<()>) {
        self.deadline.get_or_insert_with(|| Instant::now() + self.drain_timeout);
        if self.result.is_ok() {
            self.result = reason;
        }
    }

    fn begin_if_failed(&mut self, outcome: Result<()>) {
        if outcome.is_err() {
            self.begin(outcome);
        }
    }

    fn alarm(&self) -> Alarm {
        let mut alarm = Alarm::default();
        if let Some(deadline) = self.deadline {
            alarm.set(deadline);
        }
        alarm
    }

    fn late(&self) -> Error {
        Error::new(ErrorKind::Timeout, format!("the handler did not end within {:?} of the stop", self.drain_timeout))
    }
}

impl fmt::Debug for Sink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sink").field("consumer", &self.consumer).field("limits", &self.limits).finish_non_exhaustive()
    }
}
