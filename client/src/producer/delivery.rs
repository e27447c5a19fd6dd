//! What a caller gets for a record: a future, and then where it was stored or why it was not.

use std::{
    fmt,
    pin::Pin,
    sync::{Arc, atomic::Ordering::SeqCst},
    task::{Context, Poll},
};

use super::completion::{Completion, CompletionWaiter, Outcome, RecordSlot};
use crate::{Error, Result};

/// The outcome of an enqueued record. Await it, or drop it: the record is sent either way.
///
/// If the record fails, [`flush`](crate::Producer::flush) reports that unless this is being or has been awaited, and
/// [`close`](crate::Producer::close) reports it unless this has returned it.
pub struct Delivery {
    waiter: CompletionWaiter,
    timestamp_ms: i64,
    index: u32,
    claim: Claim,
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
enum Claim {
    None,
    Waiting,
    Reported,
}

impl Delivery {
    #[inline]
    pub(super) fn new((completion, index): RecordSlot, timestamp_ms: i64) -> Self {
        Self { waiter: CompletionWaiter::new(completion), timestamp_ms, index, claim: Claim::None }
    }

    fn claim(&mut self) {
        if self.claim == Claim::None {
            self.claim = Claim::Waiting;
            self.waiter.completion.claimed.fetch_add(1, SeqCst);
            self.waiter.completion.mark_awaited();
        }
    }
}

impl Future for Delivery {
    type Output = Result<Stored>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<Stored>> {
        let this = self.get_mut();
        loop {
            match this.waiter.completion.outcome() {
                Some(&Outcome::Stored { partition, base_offset, append_time_ms }) => {
                    let offset = if base_offset < 0 { -1 } else { base_offset.saturating_add(this.index.into()) };
                    let timestamp_ms = if append_time_ms < 0 { this.timestamp_ms } else { append_time_ms };
                    this.claim = Claim::Reported;
                    return Poll::Ready(Ok(Stored { partition, offset, timestamp_ms }));
                }
                Some(Outcome::Failed(error)) => {
                    let error = error.clone();
                    this.claim();
                    if std::mem::replace(&mut this.claim, Claim::Reported) == Claim::Waiting {
                        this.waiter.completion.reported.fetch_add(1, SeqCst);
                    }
                    return Poll::Ready(Err(error));
                }
                Some(Outcome::Moved(pieces)) => {
                    let piece = &pieces[pieces.partition_point(|piece| piece.from <= this.index) - 1];
                    *this =
                        Self::new((piece.completion.clone(), this.index - piece.from + piece.to), this.timestamp_ms);
                }
                None => {
                    this.claim();
                    if !this.waiter.poll_resolved(cx) {
                        return Poll::Pending;
                    }
                }
            }
        }
    }
}

impl Drop for Delivery {
    #[inline]
    fn drop(&mut self) {
        if self.claim == Claim::Waiting {
            withdraw_claim(&self.waiter.completion);
        }
    }
}

#[cold]
fn withdraw_claim(completion: &Completion) {
    completion.claimed.fetch_sub(1, SeqCst);
    if let Some(Outcome::Failed(error)) = completion.outcome() {
        tracing::error!(messaging.destination.name = &*completion.topic, %error, "a record was not delivered, and its waiter left");
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery").field("topic", &self.waiter.completion.topic).finish_non_exhaustive()
    }
}

/// Where a record was stored.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Stored {
    partition: i32,
    offset: i64,
    timestamp_ms: i64,
}

impl Stored {
    /// The record's partition.
    pub fn partition(&self) -> i32 {
        self.partition
    }

    /// The record's offset, or -1 if the broker gave none, as with `acks=0`.
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// The record's timestamp, which is the broker's if the topic has `message.timestamp.type=LogAppendTime`.
    pub fn timestamp_ms(&self) -> i64 {
        self.timestamp_ms
    }
}

/// Records that failed with nobody awaiting them.
#[derive(Debug, Clone)]
pub struct Failure {
    pub(super) topic: Arc<str>,
    pub(super) records: u64,
    pub(super) error: Error,
}

impl Failure {
    /// The topic that they were for.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// How many records failed.
    pub fn records(&self) -> u64 {
        self.records
    }

    /// Why they failed, and whether they may have been written even so.
    pub fn error(&self) -> &Error {
        &self.error
    }
}
