//! The one outcome that all acknowledgements of a lease in one request share, and the errors that it can be.

use std::{
    sync::OnceLock,
    task::{Context, Poll, Waker},
};

use ottla_protocol::{ErrorCode, TopicPartition};
use parking_lot::Mutex;

use crate::{Error, ErrorKind, Result};

/// A broker that gives one of these has applied nothing. After any other error it may have.
const REFUSALS: [ErrorCode; 7] = [
    ErrorCode::INVALID_RECORD_STATE,
    ErrorCode::INVALID_REQUEST,
    ErrorCode::SHARE_SESSION_NOT_FOUND,
    ErrorCode::INVALID_SHARE_SESSION_EPOCH,
    ErrorCode::GROUP_AUTHORIZATION_FAILED,
    ErrorCode::TOPIC_AUTHORIZATION_FAILED,
    ErrorCode::UNKNOWN_TOPIC_ID,
];

#[derive(Debug, Default)]
pub(super) struct Outcome {
    result: OnceLock<Result<()>>,
    wakers: Mutex<Vec<Waker>>,
}

impl Outcome {
    pub(super) fn failed(error: Error) -> Self {
        Self { result: OnceLock::from(Err(error)), wakers: Mutex::default() }
    }

    pub(super) fn resolve(&self, result: Result<()>) {
        let _ = self.result.set(result);
        let wakers = std::mem::take(&mut *self.wakers.lock());
        for waker in wakers {
            waker.wake();
        }
    }

    pub(super) fn poll(&self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let mut wakers = self.wakers.lock();
        if let Some(result) = self.result.get() {
            return Poll::Ready(result.clone());
        }
        if !wakers.last().is_some_and(|last| last.will_wake(cx.waker())) {
            wakers.push(cx.waker().clone());
        }
        Poll::Pending
    }
}

/// For an acknowledgement that counts for nothing.
pub(super) fn lock_lost(partition: &TopicPartition, why: &str, cause: Option<Error>) -> Error {
    let message = format!("the lock on a record of {partition} is lost, so it may be delivered again: {why}");
    Error::new(ErrorKind::LockLost, message).after(cause).in_partition(partition)
}

/// For acknowledgements whose request failed with `cause`.
pub(super) fn after_failure(partition: &TopicPartition, cause: Error) -> Error {
    let may_be_applied = cause.code().map_or(cause.may_have_been_written(), |code| !REFUSALS.contains(&code));
    if !may_be_applied {
        return lock_lost(partition, "its acknowledgement failed", Some(cause));
    }
    let message = format!("an acknowledgement in {partition} may or may not have been stored");
    let error = Error::new(ErrorKind::AcknowledgementUnknown, message);
    error.after(Some(cause)).in_partition(partition).possibly_written(true)
}
