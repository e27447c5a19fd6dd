//! What one poll gives.

use std::{fmt, sync::Arc};

use ottla_protocol::{
    TopicPartition,
    consumed::{self, OwnedRecord, RecordRef, Run, RunIter, Tracker},
};

use super::{ids::PositionToken, offsets::Offsets, poll_tracker::PollTracker};

/// The records of one poll. Each partition's are together and in order. Iterate over `&records`.
///
/// They are views into the fetched batches. Auto-commit waits until they are done:
///
/// - In the task that polls, they are done once they are dropped and the consumer is polled again.
/// - In any other task, they are done only when they are [acknowledged](Self::ack) or a commit covers them.
///
/// If they are dropped after an iterator has yielded only some, the rest come again, with or without auto-commit. To
/// have them all again, call [`retry`](Self::retry).
#[derive(Default)]
#[must_use = "records that are dropped count as processed once the consumer is polled again"]
pub struct Records {
    runs: Vec<NumberedRun>,
    ends: Offsets,
    len: usize,
    /// `None` in the empty poll that `poll_timeout` gives.
    tracking: Option<Tracking>,
}

struct NumberedRun {
    /// The number of its first record in the poll.
    first: usize,
    run: Run,
}

struct Tracking {
    poll: Arc<PollTracker>,
    /// The poll's tracker, in the form in which owned records hold it.
    for_records: Arc<dyn Tracker>,
}

impl Drop for Tracking {
    fn drop(&mut self) {
        self.poll.on_poll_dropped();
    }
}

impl Records {
    pub(super) fn new(runs: impl Iterator<Item = Run>, ends: Offsets, tracker: Arc<PollTracker>) -> Self {
        let mut len = 0;
        let runs = runs.map(|run| {
            let first = len;
            len += run.len();
            NumberedRun { first, run }
        });
        let runs = runs.collect();
        Self { runs, ends, len, tracking: Some(Tracking { for_records: tracker.clone(), poll: tracker }) }
    }

    /// How many records there are.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none, which only `poll_timeout` can give.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The records.
    #[inline]
    pub fn iter(&self) -> RecordsIter<'_> {
        RecordsIter { counts: true, ..self.peek() }
    }

    /// The records, for a look that does not count as iterating: it changes nothing about which of them come again.
    #[inline]
    pub fn peek(&self) -> RecordsIter<'_> {
        let tracking = self.tracking.as_ref();
        if let Some(tracking) = tracking {
            tracking.poll.on_visited();
        }
        RecordsIter { runs: self.runs.iter(), current: None, number: 0, remaining: self.len, tracking, counts: false }
    }

    /// Marks all of these records as processed, so that auto-commit may store their offsets. A task that was handed
    /// the poll calls this when it has finished.
    pub fn ack(&self) {
        if let Some(tracking) = &self.tracking {
            tracking.poll.ack();
        }
    }

    /// [Acknowledges](Self::ack) the poll, and gives its records as runs that can be kept and read anywhere.
    ///
    /// This is for a program that queues records and commits their offsets itself. Nothing follows what becomes of them,
    /// so they cost less than those of [`RecordRef::to_owned`].
    pub fn into_acked_runs(self) -> impl Iterator<Item = RecordRun> {
        self.ack();
        self.runs.into_iter().filter(|numbered| !numbered.run.is_empty()).map(|numbered| RecordRun(numbered.run))
    }

    /// Gives the poll back. Each of its partitions goes back to its first record here that is neither committed nor
    /// acknowledged, so later polls' records come again too.
    ///
    /// ```
    /// # async fn save(_: &ottla::Records) -> std::io::Result<()> { Ok(()) }
    /// # async fn run(mut consumer: ottla::Consumer) -> ottla::Result<()> {
    /// loop {
    ///     let records = consumer.poll().await?;
    ///     if let Err(error) = save(&records).await {
    ///         eprintln!("will try again: {error}");
    ///         records.retry();
    ///         tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    ///     }
    /// }
    /// # }
    /// ```
    pub fn retry(&self) {
        if let Some(tracking) = &self.tracking {
            tracking.poll.retry();
        }
    }

    /// The offsets after the first `count` records, to commit the part of a poll that is done.
    pub fn offsets_after(&self, count: usize) -> Offsets {
        let mut offsets = Offsets::new();
        let mut remaining = count;
        for NumberedRun { run, .. } in &self.runs {
            if let Some(last) = run.iter().take(remaining).last() {
                offsets.pass(&last);
            }
            remaining = remaining.saturating_sub(run.len());
        }
        offsets
    }

    pub(super) fn tracker(&self) -> Option<&Arc<PollTracker>> {
        self.tracking.as_ref().map(|tracking| &tracking.poll)
    }

    /// The offsets after all of the records.
    pub(super) fn ends(&self) -> &Offsets {
        &self.ends
    }

    /// The offsets after the records that the application has seen, or `None` if it gave the poll back.
    pub(crate) fn offsets_seen(&self) -> Option<Offsets> {
        match self.tracker() {
            Some(poll) if poll.is_retried() => None,
            Some(poll) if poll.is_partly_iterated() && !poll.is_acked() => Some(self.offsets_after(poll.seen())),
            _ => Some(self.ends.clone()),
        }
    }

    /// Removes the partitions that fail `keep`, which is also given the token that they were read under.
    pub(super) fn retain(&mut self, keep: impl Fn(&TopicPartition, PositionToken) -> bool) {
        self.ends.retain(|end| keep(end.partition(), end.token()));
        let remains = |partition: &TopicPartition| self.ends.iter().any(|(kept, _)| kept == partition);
        self.runs.retain(|numbered| numbered.run.iter().next().is_some_and(|first| remains(first.topic_partition())));
        self.len = self.runs.iter().map(|numbered| numbered.run.len()).sum();
    }
}

impl<'a> IntoIterator for &'a Records {
    type Item = RecordRef<'a>;
    type IntoIter = RecordsIter<'a>;

    #[inline]
    fn into_iter(self) -> RecordsIter<'a> {
        self.iter()
    }
}

impl fmt::Debug for Records {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.peek()).finish()
    }
}

/// Consecutive records of one partition, from [`Records::into_acked_runs`]. It keeps their batch in memory.
#[derive(Clone)]
pub struct RecordRun(Run);

impl RecordRun {
    /// The partition that they are from.
    pub fn topic_partition(&self) -> &TopicPartition {
        self.0.partition()
    }

    /// The size of the records that are left. It counts any that follow them in their batch too.
    pub fn max_bytes(&self) -> usize {
        self.0.remaining_bytes()
    }
}

impl Iterator for RecordRun {
    type Item = OwnedRecord;

    #[inline]
    fn next(&mut self) -> Option<OwnedRecord> {
        self.0.pop_front().map(|(record, _)| record)
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.0.len(), Some(self.0.len()))
    }
}

impl ExactSizeIterator for RecordRun {}

impl fmt::Debug for RecordRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecordRun").field("partition", self.topic_partition()).field("len", &self.len()).finish()
    }
}

/// An iterator over [`Records`]. It is `Send`, so a loop over it may await.
#[derive(Clone)]
pub struct RecordsIter<'a> {
    runs: std::slice::Iter<'a, NumberedRun>,
    current: Option<RunIter<'a>>,
    /// The number of the next record of `current`.
    number: usize,
    remaining: usize,
    tracking: Option<&'a Tracking>,
    /// Whether the records that it yields count as seen by the application.
    counts: bool,
}

impl<'a> Iterator for RecordsIter<'a> {
    type Item = RecordRef<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<RecordRef<'a>> {
        self.remaining = self.remaining.checked_sub(1)?;
        let tracking = self.tracking?;
        loop {
            if let Some(record) = self.current.as_mut().and_then(Iterator::next) {
                let number = self.number;
                self.number += 1;
                if self.counts {
                    tracking.poll.reach(number);
                }
                return Some(consumed::track(record, &tracking.for_records, number));
            }
            let next = self.runs.next()?;
            self.current = Some(next.run.iter());
            self.number = next.first;
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.remaining, Some(self.remaining))
    }
}

impl ExactSizeIterator for RecordsIter<'_> {}

impl fmt::Debug for RecordsIter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecordsIter").field("remaining", &self.remaining).finish_non_exhaustive()
    }
}
