//! Running a handler on a consumer's records: several at a time and each key in order, or in batches with a [`Sink`].

mod batch;
mod dead_letters;
mod job;
mod options;
mod scheduler;
mod share;
mod sink;

use std::{fmt, future::poll_fn, pin::pin, sync::Arc, time::Duration};

pub use batch::Batch;
pub use dead_letters::DeadLetters;
use ottla_protocol::consumed::OwnedRecord;
pub use share::ShareRunner;
pub use sink::Sink;
use tokio::{task::JoinSet, time::Instant};

use self::{
    job::AttemptOutcome,
    options::{RunOptions, check_concurrency, close_hooks, late_handlers, option_methods},
    scheduler::{Scheduler, Start},
};
use crate::{BoxError, Consumer, Error, Message, Result, hooks::Hooks};

/// Runs an async handler on a consumer's records. Records with the same key in a partition run one after another, in
/// order. A record is acknowledged when its handler returns `Ok`.
///
/// An attempt fails if the handler returns an error, panics, or outlasts `max.poll.interval.ms`. It is then made
/// again up to [`retries`](Self::retries) times. After that the record goes to the
/// [`dead_letters`](Self::dead_letters), or, with none, the runner stops and gives the error. A
/// [`HandlerError`](crate::HandlerError) chooses otherwise for one failure, and [`OwnedRecord::attempt`] tells
/// the handler which attempt it is making. During a backoff the record's key waits, and other keys use its slot.
///
/// A key that is stuck holds up only its own records, until `max.unacknowledged.records` follow it in its partition or
/// the waiting records take half of `queued.max.messages.kbytes`. Then that partition waits, and the others go on.
///
/// When it stops or a partition is revoked, the runner also handles the waiting records that hold the commit back, as many
/// as it expects to finish within the [`drain_timeout`](Self::drain_timeout).
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let broker = ottla_broker::Broker::start().await?;
/// # let client = ottla::Client::connect(broker.endpoint()).await?;
/// # let consumer = client.consumer().group("billing").subscribe(["orders"]).build().await?;
/// # async fn bill(_: Option<&[u8]>) -> std::io::Result<()> { Ok(()) }
/// # let ctrl_c = async {};
/// use ottla::DeadLetters;
///
/// let dead_letters = DeadLetters::new(client.producer().build().await?, "orders.dead");
/// consumer.into_runner().concurrency(32).retries(5).dead_letters(dead_letters).shutdown_on(ctrl_c)
///     .run(|record| async move { bill(record.value()).await })
///     .await?;
/// # Ok(()) }
/// ```
#[must_use = "a runner does nothing until it is run"]
pub struct Runner {
    consumer: Consumer,
    concurrency: usize,
    options: RunOptions,
    hooks: Hooks,
}

/// What a runner's loop waits for.
enum Input {
    Message(Message),
    Attempted(AttemptOutcome),
    /// A partition may have been paused, resumed, sought, revoked or lost.
    ConsumerChanged,
    Stop(Result<()>),
}

impl Consumer {
    /// Prepares to run a handler on the records, several at a time and each key in order.
    pub fn into_runner(self) -> Runner {
        Runner::new(self)
    }
}

impl Runner {
    fn new(consumer: Consumer) -> Self {
        Self { options: RunOptions::default(), hooks: Hooks::new(consumer.handle()), consumer, concurrency: 1 }
    }

    /// How many records are handled at a time, each in a task of its own. The default is 1.
    pub fn concurrency(self, concurrency: usize) -> Self {
        Self { concurrency, ..self }
    }

    option_methods!();

    /// Runs until the shutdown signal, a record that fails for good, or an error that the consumer cannot retry by
    /// itself. Whichever it is, the runner then drains, commits what is done, and leaves the group.
    ///
    /// It fails with the first error, or with [`ErrorKind::Timeout`](crate::ErrorKind::Timeout) if draining took too long. Dropping the future
    /// cancels the handlers and closes the consumer in the background.
    pub async fn run<F, E>(self, handler: impl Fn(OwnedRecord) -> F + Send + Sync + 'static) -> Result<()>
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError>,
    {
        self.check()?;
        let Self { consumer, concurrency, options, mut hooks } = self;
        let RunOptions { policy, mut shutdown, drain_timeout } = options;
        let policy = Arc::new(policy);
        let handler = Arc::new(handler);
        let handle = consumer.handle();
        let mut stream = consumer.into_stream_for_runner();
        let mut scheduler = Scheduler::new(handle.config(), drain_timeout);
        let mut running = JoinSet::new();
        let mut consumer_changed = pin!(handle.changed());
        let mut result = Ok(());
        let stop_by = loop {
            let now = Instant::now();
            scheduler.tick(now);
            while running.len() < concurrency
                && let Some(Start { job, cancel_at }) = scheduler.start(now)
            {
                let policy = policy.clone();
                let handler = handler.clone();
                running.spawn(async move { job.attempt(&*handler, &policy, cancel_at).await });
            }
            match scheduler.stop_by() {
                Some(deadline) if running.is_empty() || deadline <= now => break deadline,
                Some(_) => {}
                None => hooks.begin_due(|partition| scheduler.is_idle(partition)),
            }
            let has_free_slot = running.len() < concurrency;
            let wants_message = scheduler.wants_message(has_free_slot, now);
            let next_message = poll_fn(|cx| stream.poll_recv(cx, |partition| scheduler.has_room_for(partition)));
            let input = tokio::select! {
                biased;
                () = &mut shutdown, if scheduler.stop_by().is_none() => Input::Stop(Ok(())),
                () = &mut consumer_changed => Input::ConsumerChanged,
                ended = hooks.ended() => match ended {
                    Ok(()) => continue,
                    Err(error) => Input::Stop(Err(error)),
                },
                // Before the outcomes, so that a new record can take its turn between retries.
                message = next_message, if wants_message => match message {
                    Ok(message) => Input::Message(message),
                    Err(error) => Input::Stop(Err(error)),
                },
                Some(ended) = running.join_next() => match ended {
                    Ok(outcome) => Input::Attempted(outcome),
                    Err(_) => Input::Stop(Err(Error::task_ended("runner"))),
                },
                () = scheduler.alarm(has_free_slot, now).ring() => continue,
            };
            let now = Instant::now();
            match input {
                Input::Message(message) if message.was_finished_before() => message.ack(),
                Input::Message(message) => scheduler.on_message(message, now),
                Input::Attempted(AttemptOutcome::Done { record, took }) => scheduler.on_done(&record, took, now),
                Input::Attempted(AttemptOutcome::Retry(job)) => scheduler.on_retry(job, now),
                Input::Attempted(AttemptOutcome::Cancelled(job)) => scheduler.on_unfinished(job, now),
                Input::Attempted(AttemptOutcome::Failed(job, error)) => {
                    result = result.and(Err(error));
                    scheduler.stop(now);
                    scheduler.on_unfinished(job, now);
                }
                Input::ConsumerChanged => {
                    consumer_changed.set(handle.changed());
                    let has_changed = handle.with_statuses(|status_of| scheduler.observe(status_of, now));
                    if has_changed {
                        scheduler.reconsider(now);
                    }
                }
                Input::Stop(reason) => {
                    result = result.and(reason);
                    scheduler.stop(now);
                }
            }
        };
        if !running.is_empty() {
            result = result.and(Err(late_handlers(running.len(), drain_timeout)));
        }
        running.shutdown().await;
        result = result.and(close_hooks(&mut hooks, stop_by).await);
        result.and(stream.close().await)
    }

    fn check(&self) -> Result<()> {
        check_concurrency(self.concurrency)?;
        self.options.check("runner", self.consumer.handle().config())
    }
}

impl fmt::Debug for Runner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runner")
            .field("consumer", &self.consumer)
            .field("concurrency", &self.concurrency)
            .finish_non_exhaustive()
    }
}
