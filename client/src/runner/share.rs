//! Running a handler on a share consumer's records, several at a time and in no order.

use std::{fmt, sync::Arc, time::Duration};

use ottla_protocol::consumed::OwnedRecord;
use tokio::{task::JoinSet, time::Instant};
use tracing::Instrument;

use super::{
    job::{Retry, Verdict},
    options::{FailurePolicy, RunOptions, check_concurrency, late_handlers, policy_methods},
};
use crate::{
    BoxError, Error, Result, ShareConsumer, ShareMessage,
    handler_error::{FailureKind, guarded_by},
    telemetry::record_failure,
    time::{Alarm, FOREVER},
};

/// Runs an async handler on a share consumer's records. A record is accepted when its handler returns `Ok`.
///
/// It acquires one record for each free slot, and no more. A record's lock is renewed for as long as its handler runs or
/// waits to be tried again, so a long job is not handed to a second worker.
///
/// An attempt fails if the handler returns an error, panics, or outlasts
/// [`renew_locks_for`](crate::ShareConsumerBuilder::renew_locks_for). It is then made again up to
/// [`retries`](Self::retries) times. After that the record goes to the [`dead_letters`](Self::dead_letters). With none,
/// the runner releases it, stops and gives the error, unless [`release_failures`](Self::release_failures) was called. A
/// [`HandlerError`](crate::HandlerError) chooses otherwise for one failure. [`OwnedRecord::attempt`] counts the
/// record's earlier deliveries too.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let broker = ottla_broker::Broker::start().await?;
/// # let client = ottla::Client::connect(broker.endpoint()).await?;
/// # async fn render(_: Option<&[u8]>) -> std::io::Result<()> { Ok(()) }
/// # let ctrl_c = async {};
/// let jobs = client.share_consumer().group("renderers").subscribe(["videos"]).build().await?;
/// jobs.into_runner().concurrency(8).retries(3).shutdown_on(ctrl_c)
///     .run(|record| async move { render(record.value()).await })
///     .await?;
/// # Ok(()) }
/// ```
#[must_use = "a runner does nothing until it is run"]
pub struct ShareRunner {
    consumer: ShareConsumer,
    concurrency: usize,
    releases_failures: bool,
    options: RunOptions,
}

impl ShareConsumer {
    /// Prepares to run a handler on the records, several at a time.
    pub fn into_runner(self) -> ShareRunner {
        ShareRunner { consumer: self, concurrency: 1, releases_failures: false, options: RunOptions::default() }
    }
}

impl ShareRunner {
    /// How many records are handled at a time, each in a task of its own. The default is 1.
    pub fn concurrency(self, concurrency: usize) -> Self {
        Self { concurrency, ..self }
    }

    /// Leaves a record whose last attempt has failed to the broker, and goes on. It is released, or rejected if the
    /// error is [permanent](crate::HandlerError::permanent).
    ///
    /// A released record comes again at once, and the broker gives up on it after `share.delivery.count.limit`
    /// deliveries. Unless the group has a dead-letter topic, it is then lost.
    pub fn release_failures(self) -> Self {
        Self { releases_failures: true, ..self }
    }

    policy_methods!();

    /// Runs until the shutdown signal, a record that fails for good, or an error that the consumer cannot retry by
    /// itself. Whichever it is, the runner then lets its handlers end, sends their acknowledgements and leaves the group.
    ///
    /// It fails with the first error, or with [`ErrorKind::Timeout`](crate::ErrorKind::Timeout) if the handlers took too
    /// long. Dropping the future cancels them, and closes the consumer in the background.
    pub async fn run<F, E>(self, handler: impl Fn(OwnedRecord) -> F + Send + Sync + 'static) -> Result<()>
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError> + 'static,
    {
        let Self { consumer, concurrency, releases_failures, options } = self;
        check_concurrency(concurrency)?;
        options.policy.check()?;
        let RunOptions { policy, mut shutdown, drain_timeout } = options;
        let (stop, is_stopping) = tokio::sync::watch::channel(false);
        let limit = Some(consumer.config().lock_renewal).filter(|limit| !limit.is_zero());
        let worker = Arc::new(Worker { handler, policy, releases_failures, limit, is_stopping });
        let mut running = JoinSet::new();
        let mut result = Ok(());
        let mut stop_by = Alarm::default();
        while !(*stop.borrow() && running.is_empty()) {
            let is_running = !*stop.borrow();
            let room = concurrency - running.len();
            let reason = tokio::select! {
                biased;
                () = &mut shutdown, if is_running => Ok(()),
                Some(ended) = running.join_next() => match ended {
                    Ok(Ok(())) => continue,
                    Ok(Err(error)) => Err(error),
                    Err(_) => Err(Error::task_ended("runner")),
                },
                message = consumer.recv_within(Some(room)), if is_running && room > 0 => match message {
                    Ok(message) => {
                        running.spawn(worker.clone().handle(message));
                        continue;
                    }
                    Err(error) => Err(error),
                },
                () = stop_by.ring() => {
                    result = result.and(Err(late_handlers(running.len(), drain_timeout)));
                    break;
                }
            };
            result = result.and(reason);
            stop_by.set(Instant::now() + drain_timeout);
            stop.send_replace(true);
        }
        running.shutdown().await;
        result.and(consumer.close().await)
    }
}

/// What all of a runner's jobs share.
struct Worker<H> {
    handler: H,
    policy: FailurePolicy,
    releases_failures: bool,
    /// The longest attempt. There is none if locks are not renewed.
    limit: Option<Duration>,
    is_stopping: tokio::sync::watch::Receiver<bool>,
}

impl<H, F, E> Worker<H>
where
    H: Fn(OwnedRecord) -> F,
    F: Future<Output = Result<(), E>>,
    E: Into<BoxError>,
{
    /// Makes attempts until the record is settled. An error stops the runner.
    async fn handle(self: Arc<Self>, message: ShareMessage) -> Result<()> {
        let mut retry = Retry::new(&self.policy, message.record(), message.meter());
        let span = retry.span().clone();
        loop {
            let verdict = self.attempt(&message, &mut retry).instrument(span.clone()).await;
            match verdict {
                Verdict::Acknowledge => drop(message.ack()),
                Verdict::Retry if self.wait_to_retry(&message, &retry).await => continue,
                Verdict::Retry => drop(message.release()),
                Verdict::Unhandled(error, nature) if self.releases_failures && nature != Some(FailureKind::Fatal) => {
                    record_failure(&span, &error);
                    tracing::warn!(%error, delivery_count = message.delivery_count(), "a record is left to the broker");
                    drop(if nature == Some(FailureKind::Permanent) { message.reject() } else { message.release() });
                }
                Verdict::Unhandled(error, _) | Verdict::Stop(error) => {
                    record_failure(&span, &error);
                    return Err(error);
                }
            }
            return Ok(());
        }
    }

    async fn attempt(&self, message: &ShareMessage, retry: &mut Retry) -> Verdict {
        message.keep_locked_for(self.limit.unwrap_or_default());
        let record =
            message.record().clone().with_attempt(message.delivery_count().saturating_add(retry.backoff().failures()));
        let call = async { (self.handler)(record).await.map_err(Into::into) };
        let Err(cause) = guarded_by(call, self.limit.unwrap_or(FOREVER), "share.lock.renewal.max.ms").await else {
            return Verdict::Acknowledge;
        };
        // The backoff or the dead letter needs the lock too.
        message.keep_locked_for(self.limit.unwrap_or_default());
        retry.on_failure(message.record(), cause, &self.policy).await
    }

    /// Returns whether the record is still worth another attempt after its backoff.
    async fn wait_to_retry(&self, message: &ShareMessage, retry: &Retry) -> bool {
        let mut is_stopping = self.is_stopping.clone();
        tokio::select! {
            biased;
            _ = is_stopping.wait_for(|is_stopping| *is_stopping) => false,
            () = retry.backoff().wait() => !message.is_lock_lost(),
        }
    }
}

impl fmt::Debug for ShareRunner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ShareRunner")
            .field("consumer", &self.consumer)
            .field("concurrency", &self.concurrency)
            .finish_non_exhaustive()
    }
}
