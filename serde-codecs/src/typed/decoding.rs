//! Decoding records, and telling a bad record from a failure that is no fault of its own.

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use ottla::{BoxError, HandlerError, OwnedRecord, RecordRef, Records};

use super::{BadRecord, Codecs, Decoded, DecodedRecords, MAX_PREPARATIONS, Received};
use crate::{Context, Decode, Error, ErrorKind, Part, Result};

/// The result of one attempt to decode a record.
pub(super) type Attempt<K, V> = Result<KeyAndValue<K, V>, PartError>;

pub(super) struct KeyAndValue<K, V> {
    key: Option<K>,
    value: Option<V>,
}

/// Why the key or the value did not decode.
pub(super) struct PartError {
    part: Part,
    cause: Error,
}

pub(super) fn must_prepare<K, V>(attempt: &Attempt<K, V>) -> bool {
    attempt.as_ref().is_err_and(|error| error.cause.kind() == ErrorKind::NotReady)
}

/// Fails if the attempt failed for a reason outside the record, such as an outage of the registry. Such a record must
/// be tried again, and not be skipped as a bad one.
#[inline]
pub(super) fn check_codec_worked<K, V>(attempt: &Attempt<K, V>) -> Result<()> {
    match attempt {
        Err(PartError { cause, .. }) if !cause.is_bad_record() => Err(cause.clone()),
        _ => Ok(()),
    }
}

/// What a runner, a sink or a table does about a failure that is no record's fault: it waits, or it stops.
pub(super) fn for_handler(error: Error) -> HandlerError {
    if error.is_retriable() { HandlerError::transient(error) } else { HandlerError::fatal(error) }
}

#[inline]
pub(super) fn attach<K, V, R>(attempt: Attempt<K, V>, raw: R) -> Result<Decoded<K, V, R>, BadRecord<R>> {
    match attempt {
        Ok(KeyAndValue { key, value }) => Ok(Decoded { key, value, raw }),
        Err(PartError { part, cause }) => Err(BadRecord { raw, part, cause }),
    }
}

#[cold]
fn locate(error: Error, part: Part, record: &RecordRef<'_>) -> PartError {
    let partition = record.topic_partition();
    let offset = record.offset();
    let error = error.at(partition, offset);
    let cause = error.context(format_args!("cannot decode the {part} of {partition} at offset {offset}"));
    PartError { part, cause }
}

impl<K: Decode, V: Decode> Codecs<K, V> {
    /// Decodes one plain record. The outer error is no fault of the record's, as when the registry is down.
    pub async fn decode(&self, record: impl Into<OwnedRecord>) -> Result<Received<K::Value, V::Value>> {
        let record = record.into();
        let attempt = self.attempt(&record.view()).await;
        check_codec_worked(&attempt).map(|()| attach(attempt, record))
    }

    /// Decodes a plain poll, such as a [`Step`](ottla::Step)'s. The error is no fault of any record's.
    pub async fn decode_all(&self, records: &Records) -> Result<DecodedRecords<K::Value, V::Value>> {
        let mut received = Vec::new();
        self.decode_rest(records, &mut received).await.map(|()| DecodedRecords(received))
    }

    /// Turns a handler of decoded records into one for [`Runner::run`](ottla::Runner::run) or
    /// [`ShareRunner::run`](ottla::ShareRunner::run).
    ///
    /// A bad record goes to the runner's dead letters with no retry, or stops the runner if it has none. An outage of
    /// the registry is waited out, and any other failure of it stops the runner. Neither makes a dead letter.
    pub fn handler<H, F, E>(
        &self,
        handler: H,
    ) -> impl Fn(OwnedRecord) -> BoxFuture<'static, Result<(), BoxError>> + Send + Sync + use<K, V, H, F, E>
    where
        H: Fn(Decoded<K::Value, V::Value>) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let shared = Arc::new((self.clone(), handler));
        move |record| {
            let shared = shared.clone();
            let handled = async move {
                let (codecs, handler) = &*shared;
                let received = codecs.decode(record).await.map_err(for_handler)?;
                let decoded = received.map_err(|bad| HandlerError::permanent(bad.cause))?;
                handler(decoded).await.map_err(Into::into)
            };
            handled.boxed()
        }
    }

    /// Goes on from where `received` ends, so it can be cancelled and called again.
    pub(super) async fn decode_rest(
        &self,
        records: &Records,
        received: &mut Vec<Received<K::Value, V::Value>>,
    ) -> Result<()> {
        received.reserve(records.len() - received.len());
        for record in records.peek().skip(received.len()) {
            let mut attempt = self.attempt_now(&record);
            if must_prepare(&attempt) {
                attempt = self.attempt(&record).await;
            }
            check_codec_worked(&attempt)?;
            received.push(attach(attempt, record.to_owned()));
        }
        // The application may well skip these, and they must not vanish without a trace.
        let mut bad = received.iter().filter_map(|record| record.as_ref().err());
        if let Some(first) = bad.next() {
            tracing::warn!(count = bad.count() + 1, %first, "a poll has records that do not decode");
        }
        Ok(())
    }

    #[inline]
    pub(super) fn attempt_now(&self, record: &RecordRef<'_>) -> Attempt<K::Value, V::Value> {
        let key = record.key().map(|bytes| self.0.key.decode(Context::key_of(record), bytes));
        let key = key.transpose().map_err(|error| locate(error, Part::Key, record))?;
        let value = record.value().map(|bytes| self.0.value.decode(Context::value_of(record), bytes));
        let value = value.transpose().map_err(|error| locate(error, Part::Value, record))?;
        Ok(KeyAndValue { key, value })
    }

    pub(super) async fn attempt(&self, record: &RecordRef<'_>) -> Attempt<K::Value, V::Value> {
        for _ in 0..MAX_PREPARATIONS {
            let part = match self.attempt_now(record) {
                Err(PartError { part, cause }) if cause.kind() == ErrorKind::NotReady => part,
                attempt => return attempt,
            };
            let preparing = match part {
                Part::Key => self.0.key.prepare_to_decode(Context::key_of(record), record.key().unwrap_or_default()),
                Part::Value => {
                    self.0.value.prepare_to_decode(Context::value_of(record), record.value().unwrap_or_default())
                }
            };
            preparing.await.map_err(|error| locate(error, part, record))?;
        }
        self.attempt_now(record)
    }
}
