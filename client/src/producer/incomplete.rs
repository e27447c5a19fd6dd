//! The account of every batch from its first record to its outcome: its memory, and whether its failure was seen.
//!
//! A batch holds a [`BatchHandle`], and the only way to be rid of one is [`IncompleteBatches::resolve`]. So memory is given back,
//! and deliveries are answered, on every path and exactly once.

use std::{collections::BTreeMap, sync::Arc};

use tokio::sync::Notify;

use super::{
    Failure,
    completion::{Completion, Outcome},
};
use crate::{
    Error,
    telemetry::{Count, Meter, Stall},
};

/// Past this many failed batches, those that nobody can await any more are summed by topic and kind.
const LISTED_FAILURES: usize = 1024;

#[derive(Debug)]
#[must_use]
pub(super) struct BatchHandle {
    pub(super) id: u64,
    pub(super) completion: Arc<Completion>,
    charged_bytes: usize,
}

impl BatchHandle {
    pub(super) fn charged_bytes(&self) -> usize {
        self.charged_bytes
    }
}

#[derive(Debug)]
pub(super) struct IncompleteBatches {
    /// Wakes the task that sends.
    pub(super) sender: Arc<Notify>,
    pub(super) meter: Arc<Meter>,
    /// For batches and callers alike, so that one outage gets one warning.
    pub(super) stall: Stall,
    free_bytes: usize,
    /// Whether memory was given back since the sender last told those who wait for it.
    pub(super) has_released: bool,
    /// Whether failures doom a transaction, instead of standing until they are taken.
    pub(super) is_transactional: bool,
    /// Why the current transaction cannot commit.
    pub(super) abort_reason: Option<Error>,
    last_id: u64,
    unresolved: BTreeMap<u64, Arc<Completion>>,
    failed: Vec<Arc<Completion>>,
    tidy_at: usize,
    summed: Vec<Failure>,
}

impl IncompleteBatches {
    pub(super) fn new(buffer_bytes: usize, sender: Arc<Notify>) -> Self {
        let (unresolved, failed, summed) = Default::default();
        Self {
            sender,
            meter: Arc::default(),
            stall: Stall::default(),
            free_bytes: buffer_bytes,
            has_released: false,
            is_transactional: false,
            abort_reason: None,
            last_id: 0,
            unresolved,
            failed,
            tidy_at: LISTED_FAILURES,
            summed,
        }
    }

    #[inline]
    pub(super) fn free_bytes(&self) -> usize {
        self.free_bytes
    }

    pub(super) fn is_settled(&self) -> bool {
        self.unresolved.is_empty()
    }

    /// Starts the account of a batch, with no memory yet.
    pub(super) fn open(&mut self, topic: &Arc<str>) -> BatchHandle {
        self.last_id += 1;
        let completion = Arc::new(Completion::new(topic.clone(), self.sender.clone()));
        self.unresolved.insert(self.last_id, completion.clone());
        BatchHandle { id: self.last_id, completion, charged_bytes: 0 }
    }

    /// Sets what a batch is charged, as far as there is memory.
    pub(super) fn charge(&mut self, handle: &mut BatchHandle, bytes: usize) {
        let available = self.free_bytes + handle.charged_bytes;
        handle.charged_bytes = bytes.min(available);
        self.free_bytes = available - handle.charged_bytes;
    }

    pub(super) fn resolve(&mut self, handle: BatchHandle, outcome: Outcome) {
        self.free_bytes += handle.charged_bytes;
        self.has_released = true;
        if let Some(completion) = self.unresolved.remove(&handle.id) {
            self.announce(completion, outcome);
        }
    }

    pub(super) fn fail(&mut self, handle: BatchHandle, error: Error) {
        self.resolve(handle, Outcome::Failed(error));
    }

    /// Fails whatever is left, when its tickets can no longer be reached.
    pub(super) fn fail_all(&mut self, error: &Error) {
        for completion in std::mem::take(&mut self.unresolved).into_values() {
            self.announce(completion, Outcome::Failed(error.clone()));
        }
    }

    /// Makes sure that the current transaction cannot commit. Gives `error`, marked as having done that.
    pub(super) fn require_abort(&mut self, error: Error) -> Error {
        let error = error.dooming_transaction();
        if self.abort_reason.is_none() {
            self.abort_reason = Some(error.clone());
            self.sender.notify_one();
        }
        error
    }

    fn announce(&mut self, completion: Arc<Completion>, mut outcome: Outcome) {
        if let Outcome::Failed(_) = outcome {
            self.meter.add(Count::FailedRecords, completion.records().into());
        }
        match &mut outcome {
            Outcome::Failed(error) if self.is_transactional => *error = self.require_abort(error.clone()),
            Outcome::Stored { .. } => {}
            Outcome::Moved(pieces) if completion.is_flushed() => {
                pieces.iter().for_each(|piece| piece.completion.mark_flushed())
            }
            Outcome::Moved(_) => {}
            Outcome::Failed(error) => {
                if let records @ 1.. = completion.unclaimed() {
                    tracing::error!(messaging.destination.name = &*completion.topic, records, %error, "records were not delivered");
                }
                self.tidy();
                self.failed.push(completion.clone());
            }
        }
        completion.resolve(outcome);
    }

    /// Makes every unresolved batch ready, and gives what to wait for.
    pub(super) fn flush(&self) -> Vec<Arc<Completion>> {
        self.unresolved.values().inspect(|completion| completion.mark_flushed()).cloned().collect()
    }

    /// The failures that are not yet taken, of as many records of each batch as `count` gives.
    pub(super) fn failures(&self, count: fn(&Completion) -> u32) -> impl Iterator<Item = Failure> {
        self.summed
            .iter()
            .cloned()
            .chain(self.failed.iter().filter_map(move |completion| failure_of(completion, count)))
    }

    pub(super) fn take_failures(&mut self) -> Vec<Failure> {
        let mut taken = std::mem::take(&mut self.summed);
        // One that is still being awaited stays, in case its waiter is cancelled before it looks.
        self.failed.retain(|completion| {
            let failure = failure_of(completion, Completion::unclaimed);
            let keep = failure.is_none() && completion.unreported() > 0;
            taken.extend(failure);
            keep
        });
        taken
    }

    /// Keeps the list of failures bounded for an application that never takes them.
    fn tidy(&mut self) {
        if self.failed.len() < self.tidy_at {
            return;
        }
        let Self { failed, summed, .. } = self;
        failed.retain(|completion| {
            if Arc::strong_count(completion) > 1 {
                return completion.unreported() > 0;
            }
            if let Some(failure) = failure_of(completion, Completion::unclaimed) {
                let key = |failure: &Failure| {
                    (failure.topic.clone(), failure.error.kind(), failure.error.may_have_been_written())
                };
                match summed.iter_mut().find(|sum| key(sum) == key(&failure)) {
                    Some(sum) => sum.records += failure.records,
                    None => summed.push(failure),
                }
            }
            false
        });
        self.tidy_at = LISTED_FAILURES.max(2 * self.failed.len());
    }
}

/// The failure of as many records of a batch as `count` gives, if it gives any.
fn failure_of(completion: &Completion, count: fn(&Completion) -> u32) -> Option<Failure> {
    match (completion.outcome(), count(completion)) {
        (Some(Outcome::Failed(error)), records @ 1..) => {
            Some(Failure { topic: completion.topic.clone(), records: records.into(), error: error.clone() })
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    #[test]
    fn failures_that_are_never_taken_stay_bounded_and_keep_their_count() {
        let mut incomplete = IncompleteBatches::new(0, Arc::default());
        for _ in 0..5000 {
            let handle = incomplete.open(&"t".into());
            handle.completion.set_records(2);
            incomplete.fail(handle, Error::new(ErrorKind::Timeout, "late"));
        }
        let failures = incomplete.take_failures();
        assert!(failures.len() <= LISTED_FAILURES + 1);
        assert_eq!(failures.iter().map(Failure::records).sum::<u64>(), 10_000);
    }
}
