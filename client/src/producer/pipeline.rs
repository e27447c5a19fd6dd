//! One partition's batches from their first send to their outcome: sequences, retries and order.
//!
//! - Only one batch is in flight until one is acknowledged, and again after any error. Kafka accepts any first
//!   sequence from a producer that it does not know, so a second batch could overtake the first for good.
//! - Only the first batch is judged by its error. One behind it is sent again, to get a verdict of its own.
//! - A batch that may be stored keeps its sequences, even if it must be split, so the broker cannot store it twice.
//!   It is renumbered only once it is known not to be stored.

use std::{collections::VecDeque, time::Duration};

use bytes::Bytes;
use ottla_protocol::{ErrorCode, compression::Compressor};
use tokio::time::Instant;

use super::{
    batch::{Batch, BatchSequence},
    completion::Outcome,
    incomplete::IncompleteBatches,
    producer_id::{ProducerIdAndEpoch, ProducerIds},
};
use crate::{
    Error, ErrorKind,
    settings::ProducerConfig,
    time::{Alarm, Backoff},
};

/// A broker recognises a retry among this many of a producer's latest batches.
const BROKER_MEMORY_BATCHES: usize = 5;
/// Brokers forget idle producers, so an old acknowledgement no longer shows that ours knows us.
const TRUST_LASTS: Duration = Duration::from_secs(60);

/// What settling a batch touches outside its pipeline.
pub(super) struct PipelineContext<'a> {
    pub(super) config: &'a ProducerConfig,
    pub(super) incomplete: &'a mut IncompleteBatches,
    pub(super) producer_ids: &'a mut ProducerIds,
}

/// What a pipeline can send now.
#[derive(Debug)]
pub(super) enum NextBatch<'a> {
    Nothing,
    Admitted(&'a Batch),
    /// A new batch, if there is a ready one.
    New,
}

#[derive(Debug)]
pub(super) struct Pipeline {
    batches: VecDeque<Batch>,
    /// The numbering of the next batch to be numbered.
    next: Option<BatchSequence>,
    /// Requests in flight. It counts a batch that expired there, until its reply comes.
    in_flight: usize,
    node: i32,
    acknowledged_at: Option<Instant>,
    /// When the queue that its batches wait in last moved.
    progress_at: Option<Instant>,
    backoff: Backoff,
    pub(super) last_error: Option<Error>,
}

impl Pipeline {
    pub(super) fn new(backoff: Backoff) -> Self {
        Self {
            batches: VecDeque::new(),
            next: None,
            in_flight: 0,
            node: -1,
            acknowledged_at: None,
            progress_at: None,
            backoff,
            last_error: None,
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.batches.is_empty() && self.in_flight == 0
    }

    pub(super) fn first(&self) -> Option<&Batch> {
        self.batches.front()
    }

    pub(super) fn batch(&self, id: u64) -> Option<&Batch> {
        self.batches.iter().find(|batch| batch.handle.id == id)
    }

    /// Takes in when the leader last stored a batch of any partition. That brings this partition's turn nearer, unless
    /// its own batches are failing.
    pub(super) fn note_progress(&mut self, stored_at: Option<Instant>) {
        if self.last_error.is_none() {
            self.progress_at = self.progress_at.max(stored_at);
        }
    }

    /// Since when a batch that was begun at `created` has got no nearer to being stored.
    pub(super) fn stuck_since(&self, created: Instant) -> Instant {
        self.progress_at.map_or(created, |progress_at| progress_at.max(created))
    }

    /// The broker may know nothing of this producer any more.
    pub(super) fn reset_trust(&mut self) {
        self.acknowledged_at = None;
    }

    /// What may go to `node` now. `identity` is the one for new sequences, or `None` without idempotence.
    pub(super) fn next_batch(
        &mut self,
        node: i32,
        identity: Option<ProducerIdAndEpoch>,
        now: Instant,
        alarm: &mut Alarm,
    ) -> NextBatch<'_> {
        let may_send = if self.in_flight == 0 {
            for batch in self.batches.iter_mut().filter(|batch| batch.sequence_is_void) {
                batch.sequence = None;
                batch.sequence_is_void = false;
                batch.may_be_stored = false;
                batch.split_from = None;
            }
            self.acknowledged_at = self.acknowledged_at.filter(|at| now < *at + TRUST_LASTS && node == self.node);
            node != self.node || self.backoff.is_over(now, alarm)
        } else {
            let is_trusted = self.next.is_some() && self.acknowledged_at.is_some();
            is_trusted && node == self.node && self.in_flight < BROKER_MEMORY_BATCHES
        };
        let unsent = self.batches.iter().find(|batch| !batch.in_flight);
        let needs_new_epoch =
            self.next.map(|next| next.identity) != identity && unsent.is_none_or(|batch| batch.sequence.is_none());
        if !may_send || (needs_new_epoch && self.in_flight > 0) {
            return NextBatch::Nothing;
        }
        unsent.map_or(NextBatch::New, NextBatch::Admitted)
    }

    pub(super) fn admit(&mut self, batch: Batch) {
        self.batches.push_back(batch);
    }

    /// Takes the turn that [`next_batch`](Self::next_batch) gave. Gives the batch's id and bytes.
    pub(super) fn send(
        &mut self,
        node: i32,
        identity: Option<ProducerIdAndEpoch>,
        compressor: &mut Compressor,
        max_bytes: usize,
    ) -> Option<(u64, Bytes)> {
        let batch = self.batches.iter_mut().find(|batch| !batch.in_flight)?;
        if let (None, Some(identity)) = (batch.sequence, identity) {
            let sequence = self.next.filter(|next| next.identity == identity).unwrap_or_else(|| {
                self.acknowledged_at = None;
                BatchSequence { identity, base_sequence: 0 }
            });
            batch.sequence = Some(sequence);
            self.next = Some(sequence.after(batch.record_count));
        }
        batch.in_flight = true;
        batch.send_count += 1;
        self.in_flight += 1;
        self.node = node;
        Some((batch.handle.id, batch.seal(compressor, max_bytes)))
    }

    /// Where the batch is that has come back, unless it expired in the meantime.
    fn mark_answered(&mut self, id: u64) -> Option<usize> {
        self.in_flight -= 1;
        let index = self.batches.iter().position(|batch| batch.handle.id == id)?;
        self.batches[index].in_flight = false;
        Some(index)
    }

    pub(super) fn on_stored(&mut self, id: u64, outcome: Outcome, incomplete: &mut IncompleteBatches, now: Instant) {
        let Some(index) = self.mark_answered(id) else { return };
        let Some(batch) = self.batches.remove(index) else { return };
        if index == 0 && !batch.sequence_is_void {
            (self.acknowledged_at, self.last_error) = (Some(now), None);
            self.backoff.reset();
        }
        // A broker that had the whole batch would have refused this piece, or answered with no offset.
        if batch.split_from.is_some() && matches!(outcome, Outcome::Stored { base_offset: 0.., .. }) {
            for sibling in
                self.batches.iter_mut().filter(|next| next.split_from == batch.split_from && next.send_count == 0)
            {
                sibling.may_be_stored = false;
                sibling.split_from = None;
            }
        }
        incomplete.resolve(batch.handle, outcome);
    }

    /// Takes in a failed attempt. If it shows that the topic's batches must be smaller, gives a size to stay under.
    pub(super) fn on_failed(
        &mut self,
        id: u64,
        error: Error,
        context: &mut PipelineContext<'_>,
        now: Instant,
    ) -> Option<usize> {
        self.reset_trust();
        let index = self.mark_answered(id)?;
        let batch = &mut self.batches[index];
        batch.may_be_stored |= error.may_have_been_written();
        if index > 0 || batch.sequence_is_void {
            return None;
        }
        self.last_error = Some(error.clone());
        let (recovery, uncompressed_bytes) = (Recovery::of(&error), batch.uncompressed_bytes);
        let is_refused = !batch.may_be_stored;
        let may_retry = batch.failed_attempts < context.config.retries;
        batch.failed_attempts += 1;
        match recovery {
            Recovery::Split if batch.record_count > 1 => {
                let whole =
                    if is_refused { self.withdraw_first(context.producer_ids) } else { self.batches.pop_front() };
                let [first, second] = whole?.split(context.incomplete);
                self.batches.push_front(second);
                self.batches.push_front(first);
                return (error.kind() == ErrorKind::RecordTooLarge).then_some(uncompressed_bytes / 2);
            }
            Recovery::Split => {
                self.pass_sequence_on();
                self.fail_first(error, context);
            }
            Recovery::Renumber if is_refused && may_retry && context.config.transactional_id.is_none() => {
                self.void_sequences(context.producer_ids);
                self.backoff.fail(now);
            }
            Recovery::Retry if may_retry => self.backoff.fail(now),
            Recovery::Retry => self
                .fail_first(error.context(format_args!("gave up after retries={}", context.config.retries)), context),
            _ => self.fail_first(error, context),
        }
        None
    }

    /// Gives the sequence of a first piece that is refused for good to the piece behind it. After a gap, that one would
    /// be refused whether or not the whole batch is stored. Without the gap, it is refused only if the batch is stored.
    fn pass_sequence_on(&mut self) {
        if let [refused, next, ..] = self.batches.make_contiguous()
            && refused.send_count == 1
            && refused.split_from.is_some()
            && next.split_from == refused.split_from
        {
            next.sequence = refused.sequence;
        }
    }

    /// The first batch will not be stored under its numbering, and so the broker will refuse all after it too.
    fn void_sequences(&mut self, producer_ids: &mut ProducerIds) {
        // A transaction cannot change its epoch, so it uses the numbers again. The halves of a split batch have as
        // many records as it had, so each batch after them gets the very numbers that it had.
        if let Some(first) =
            self.first().and_then(|batch| batch.sequence).filter(|first| first.identity.is_transactional())
        {
            self.next = Some(first);
        }
        for batch in &mut self.batches {
            if let Some(sequence) = batch.sequence {
                producer_ids.retire(sequence.identity);
                batch.sequence_is_void = true;
            }
        }
    }

    /// Takes out the first batch, which leaves a gap in the sequence if it was numbered.
    fn withdraw_first(&mut self, producer_ids: &mut ProducerIds) -> Option<Batch> {
        let first = self.batches.front()?;
        if let Some(sequence) = first.sequence {
            producer_ids.retire(sequence.identity);
            if !first.may_be_stored && !first.in_flight {
                self.void_sequences(producer_ids);
            }
            self.reset_trust();
        }
        self.batches.pop_front()
    }

    pub(super) fn fail_first(&mut self, error: Error, context: &mut PipelineContext<'_>) {
        if let Some(batch) = self.withdraw_first(context.producer_ids) {
            context.incomplete.fail(batch.handle, error.possibly_written(batch.may_be_stored || batch.in_flight));
        }
    }
}

/// What might get a refused batch stored.
enum Recovery {
    Retry,
    Renumber,
    /// Some of its records are to blame, or its size.
    Split,
    None,
}

impl Recovery {
    fn of(error: &Error) -> Self {
        match error.code().unwrap_or_default() {
            ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER
            | ErrorCode::UNKNOWN_PRODUCER_ID
            | ErrorCode::INVALID_PRODUCER_EPOCH => Self::Renumber,
            ErrorCode::MESSAGE_TOO_LARGE
            | ErrorCode::RECORD_LIST_TOO_LARGE
            | ErrorCode::INVALID_RECORD
            | ErrorCode::INVALID_TIMESTAMP => Self::Split,
            _ if error.is_retriable() => Self::Retry,
            _ => Self::None,
        }
    }
}

#[cfg(test)]
#[path = "pipeline_tests.rs"]
mod tests;
