//! The application's own errors, and how it tells Ottla what to do about one.

use std::{fmt, panic::AssertUnwindSafe, time::Duration};

use futures::FutureExt;

/// Any error, as the application's own code gives it to Ottla.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// An error that says what should follow it, for a [`Runner`](crate::Runner)'s or a [`Sink`](crate::Sink)'s handler to
/// return or for [`Transaction::fail`](crate::Transaction::fail). It must be the outermost error, and prints as its cause.
///
/// ```
/// use ottla::{BoxError, HandlerError, OwnedRecord};
///
/// async fn handle(record: OwnedRecord) -> Result<(), BoxError> {
///     let name = std::str::from_utf8(record.value().unwrap_or_default()).map_err(HandlerError::permanent)?;
///     tokio::net::lookup_host(name).await.map(drop).map_err(HandlerError::transient)?;
///     Ok(())
/// }
/// ```
#[derive(Debug)]
pub struct HandlerError {
    kind: FailureKind,
    cause: BoxError,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FailureKind {
    Transient,
    Permanent,
    Fatal,
}

impl HandlerError {
    /// Something else is down. A runner tries again for as long as it takes, beside its `retries`.
    pub fn transient(cause: impl Into<BoxError>) -> Self {
        Self { kind: FailureKind::Transient, cause: cause.into() }
    }

    /// The record itself is at fault. A runner takes this attempt as the last.
    pub fn permanent(cause: impl Into<BoxError>) -> Self {
        Self { kind: FailureKind::Permanent, cause: cause.into() }
    }

    /// No record could succeed. A runner stops, with no retry and no dead letter.
    pub fn fatal(cause: impl Into<BoxError>) -> Self {
        Self { kind: FailureKind::Fatal, cause: cause.into() }
    }

    /// The error that this one wraps, to downcast.
    pub fn get_ref(&self) -> &(dyn std::error::Error + Send + Sync + 'static) {
        &*self.cause
    }

    /// Takes the wrapper off `error`, if it has one.
    pub(crate) fn open(error: BoxError) -> (Option<FailureKind>, BoxError) {
        error.downcast::<Self>().map_or_else(|error| (None, error), |this| (Some(this.kind), this.cause))
    }
}

impl fmt::Display for HandlerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.fmt(f)
    }
}

impl std::error::Error for HandlerError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.cause.source()
    }
}

/// Turns a panic or a hang of `call` into an error.
pub(crate) async fn guarded(call: impl Future<Output = Result<(), BoxError>>, limit: Duration) -> Result<(), BoxError> {
    guarded_by(call, limit, "max.poll.interval.ms").await
}

/// Like [`guarded`], for a `limit` that comes from another `setting`.
pub(crate) async fn guarded_by(
    call: impl Future<Output = Result<(), BoxError>>,
    limit: Duration,
    setting: &str,
) -> Result<(), BoxError> {
    match tokio::time::timeout(limit, AssertUnwindSafe(call).catch_unwind()).await {
        Ok(Ok(outcome)) => outcome,
        Ok(Err(panic)) => {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Err(format!("it panicked: {}", text.unwrap_or("with no message")).into())
        }
        Err(_) => Err(format!("it did not end within {limit:?} ({setting})").into()),
    }
}
