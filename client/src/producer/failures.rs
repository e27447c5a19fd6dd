//! Failed batches that nobody awaited, kept for `flush`, `close` and `take_failures` to report.
//!
//! The list stays bounded even if the application never takes it, and no failed record drops out of its count.

use std::sync::Arc;

use super::completion::{Completion, Outcome};
use crate::Error;

/// Past this many failed batches, those that nobody can await any more are summed by topic and kind.
const LISTED_FAILURES: usize = 1024;

/// Chooses which of a failed batch's records to count: [`Completion::unclaimed`] or [`Completion::unreported`].
pub(super) type RecordCount = fn(&Completion) -> u32;

/// Records that failed with nobody awaiting them.
#[derive(Debug, Clone)]
pub struct Failure {
    topic: Arc<str>,
    records: u64,
    error: Error,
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

impl Failure {
    /// Returns `None` unless the batch failed and `count` finds records in it.
    fn of(completion: &Completion, count: RecordCount) -> Option<Self> {
        let Some(Outcome::Failed(error)) = completion.outcome() else { return None };
        let records = u64::from(count(completion));
        (records > 0).then(|| Self { topic: completion.topic().clone(), records, error: error.clone() })
    }

    fn can_merge_with(&self, other: &Self) -> bool {
        self.topic == other.topic
            && self.error.kind() == other.error.kind()
            && self.error.may_have_been_written() == other.error.may_have_been_written()
    }
}

#[derive(Debug)]
pub(super) struct Failures {
    batches: Vec<Arc<Completion>>,
    /// The length of `batches` at which it is compacted next.
    compact_at: usize,
    summed: Vec<Failure>,
}

impl Failures {
    pub(super) fn new() -> Self {
        Self { batches: Vec::new(), compact_at: LISTED_FAILURES, summed: Vec::new() }
    }

    pub(super) fn push(&mut self, completion: Arc<Completion>) {
        if self.batches.len() >= self.compact_at {
            self.compact();
        }
        self.batches.push(completion);
    }

    /// The failures that have not been taken yet.
    pub(super) fn list(&self, count: RecordCount) -> Vec<Failure> {
        let listed = self.batches.iter().filter_map(|completion| Failure::of(completion, count));
        self.summed.iter().cloned().chain(listed).collect()
    }

    pub(super) fn take(&mut self) -> Vec<Failure> {
        let mut taken = std::mem::take(&mut self.summed);
        // A batch that is still awaited stays, or its failure would be lost if the waiter were cancelled.
        self.batches.retain(|completion| {
            let failure = Failure::of(completion, Completion::unclaimed);
            let keep = failure.is_none() && completion.unreported() > 0;
            taken.extend(failure);
            keep
        });
        taken
    }

    /// Sums up the batches that no `Delivery` refers to any more.
    fn compact(&mut self) {
        self.batches.retain(|completion| {
            if Arc::strong_count(completion) > 1 {
                return completion.unreported() > 0;
            }
            if let Some(failure) = Failure::of(completion, Completion::unclaimed) {
                match self.summed.iter_mut().find(|sum| sum.can_merge_with(&failure)) {
                    Some(sum) => sum.records += failure.records,
                    None => self.summed.push(failure),
                }
            }
            false
        });
        self.compact_at = LISTED_FAILURES.max(2 * self.batches.len());
    }
}
