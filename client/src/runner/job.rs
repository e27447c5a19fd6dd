//! One record in a runner, and what follows each attempt to handle it.

use std::{mem, time::Duration};

use ottla_protocol::consumed::OwnedRecord;
use tokio::time::Instant;
use tracing::{Instrument, Span};

use super::options::FailurePolicy;
use crate::{
    BoxError, Error, ErrorKind,
    consumer::{Message, MessageStatus},
    handler_error::{FailureKind, HandlerError, guarded},
    telemetry::{Meter, TraceContext, messaging_span, record_failure},
    time::{Alarm, Backoff},
};

/// About what a waiting job costs beside its record's content.
const JOB_OVERHEAD_BYTES: usize = 512;

/// A record to handle. Dropping it leaves the record for whoever reads the partition next.
#[derive(Debug)]
pub(super) struct Job {
    message: Message,
    retry: Option<Box<Retry>>,
    /// What it counts for in the budget of waiting jobs, or 0 if it is not counted.
    waiting_bytes: usize,
}

/// What a job keeps between attempts.
#[derive(Debug)]
pub(super) struct Retry {
    backoff: Backoff,
    retries_left: u32,
    span: Span,
}

/// How an attempt ended.
#[derive(Debug)]
pub(super) enum AttemptOutcome {
    /// The record was handled or stored as a dead letter, and is acknowledged.
    Done {
        record: OwnedRecord,
        took: Duration,
    },
    Retry(Job),
    /// Its partition had to move on.
    Cancelled(Job),
    /// The runner must stop.
    Failed(Job, Error),
}

/// What follows from an attempt that was not cancelled.
pub(super) enum Verdict {
    Acknowledge,
    Retry,
    /// That was the last attempt, and the record has nowhere to go.
    Unhandled(Error, Option<FailureKind>),
    Stop(Error),
}

impl Job {
    pub(super) fn new(message: Message) -> Self {
        Self { message, retry: None, waiting_bytes: 0 }
    }

    pub(super) fn record(&self) -> &OwnedRecord {
        self.message.record()
    }

    /// Jobs are numbered in the order in which their records were read.
    pub(super) fn number(&self) -> u64 {
        self.message.number()
    }

    pub(super) fn status(&self) -> MessageStatus {
        self.message.status()
    }

    /// When its backoff ends, or `None` before its first attempt.
    pub(super) fn retry_at(&self) -> Option<Instant> {
        self.retry.as_ref()?.backoff.until()
    }

    /// Prepares for a long wait, and gives the bytes that this adds to the budget.
    pub(super) fn begin_waiting(&mut self) -> usize {
        if self.waiting_bytes > 0 {
            return 0;
        }
        // Without a copy, one small record would keep a whole fetch response in memory.
        self.message.detach_record();
        self.waiting_bytes = JOB_OVERHEAD_BYTES + self.record().view().content_bytes();
        self.waiting_bytes
    }

    /// Gives the bytes that go back to the budget.
    pub(super) fn end_waiting(&mut self) -> usize {
        mem::take(&mut self.waiting_bytes)
    }

    /// Calls the handler once, and stores the dead letter if that was its last chance.
    pub(super) async fn attempt<F, E>(
        mut self,
        handler: &impl Fn(OwnedRecord) -> F,
        policy: &FailurePolicy,
        cancel_at: Option<Instant>,
    ) -> AttemptOutcome
    where
        F: Future<Output = Result<(), E>>,
        E: Into<BoxError>,
    {
        let began = Instant::now();
        let mut retry = match self.retry.take() {
            Some(retry) => *retry,
            None => Retry::new(policy, self.record(), self.message.meter()),
        };
        let span = retry.span.clone();
        let record = self.record().clone().with_attempt(retry.backoff.failures().saturating_add(1));
        let handling = async {
            let call = async { handler(record).await.map_err(Into::into) };
            match guarded(call, self.message.config().max_poll_interval).await {
                Ok(()) => Verdict::Acknowledge,
                Err(cause) => retry.on_failure(self.record(), cause, policy).await,
            }
        };
        let mut cancellation = Alarm::default();
        if let Some(at) = cancel_at {
            cancellation.set(at);
        }
        let verdict = tokio::select! {
            biased;
            verdict = handling.instrument(span.clone()) => Some(verdict),
            () = cancellation.ring() => None,
        };
        match verdict {
            Some(Verdict::Acknowledge) => {
                let record = self.record().clone();
                self.message.ack();
                AttemptOutcome::Done { record, took: began.elapsed() }
            }
            Some(Verdict::Retry) => {
                self.retry = Some(Box::new(retry));
                AttemptOutcome::Retry(self)
            }
            Some(Verdict::Unhandled(error, _) | Verdict::Stop(error)) => {
                record_failure(&span, &error);
                AttemptOutcome::Failed(self, error)
            }
            None => AttemptOutcome::Cancelled(self),
        }
    }
}

impl Retry {
    pub(super) fn new(policy: &FailurePolicy, record: &OwnedRecord, meter: &Meter) -> Self {
        let span = messaging_span!(
            "process", "process", "consumer", meter,
            otel.name = %format_args!("process {}", record.topic()),
            messaging.destination.name = record.topic(),
            messaging.destination.partition.id = %record.partition(),
            messaging.kafka.offset = record.offset(),
            traceparent = TraceContext::of(record).map(tracing::field::display),
        );
        Self { backoff: policy.backoff.clone(), retries_left: policy.retries, span }
    }

    pub(super) fn span(&self) -> &Span {
        &self.span
    }

    pub(super) fn backoff(&self) -> &Backoff {
        &self.backoff
    }

    /// Decides on a failed attempt, and stores the dead letter if that was the last.
    pub(super) async fn on_failure(
        &mut self,
        record: &OwnedRecord,
        cause: BoxError,
        policy: &FailurePolicy,
    ) -> Verdict {
        let partition = record.topic_partition();
        let offset = record.offset();
        let (nature, cause) = HandlerError::open(cause);
        let has_retry_left = nature.is_none() && self.retries_left > 0;
        if has_retry_left || nature == Some(FailureKind::Transient) {
            self.retries_left -= u32::from(has_retry_left);
            self.backoff.fail(Instant::now());
            let attempts = self.backoff.failures();
            tracing::warn!(%partition, offset, %cause, attempts, "a handler will be tried again");
            return Verdict::Retry;
        }
        let what = format!("the handler failed on {partition} at offset {offset}");
        let Some(dead_letters) = policy.dead_letters.as_ref().filter(|_| nature != Some(FailureKind::Fatal)) else {
            let error = Error::new(ErrorKind::Application, what).in_partition(partition);
            return Verdict::Unhandled(error.caused_by_boxed(cause), nature);
        };
        match dead_letters.set_aside(record, &what, cause).await {
            Ok(()) => Verdict::Acknowledge,
            Err(error) => Verdict::Stop(error),
        }
    }
}
