//! One partition's batches from their first send to their outcome: sequences, retries and order.
//!
//! - Only one batch is in flight until one is acknowledged, and again after any error. Kafka accepts any first
//!   sequence from a producer that it does not know, so a second batch could overtake the first for good.
//! - Only the first batch is judged by its error. One behind it is sent again, to get a verdict of its own.
//! - A batch that may be stored keeps its sequences, even if it must be split, so the broker cannot store it twice.
//!   It is renumbered only once it is known not to be stored.

use std::{collections::VecDeque, time::Duration};

use bytes::Bytes;
use ottla_protocol::{ErrorCode, Uuid, compression::Compressor};
use tokio::time::Instant;

use super::{
    batch::{Batch, BatchSequence},
    completion::Outcome,
    incomplete::{BatchId, IncompleteBatches},
    producer_id::{ProducerIdAndEpoch, ProducerIds},
};
use crate::{
    Error, ErrorKind,
    metadata::Topic,
    settings::ProducerConfig,
    time::{Alarm, Backoff},
};

/// A broker recognises a retry among this many of a producer's latest batches.
const BROKER_MEMORY_BATCHES: usize = 5;
/// Brokers forget idle producers, so an old acknowledgement no longer shows that ours knows us.
const TRUST_LASTS: Duration = Duration::from_secs(60);

/// What a pipeline needs from outside itself to fail or to split a batch.
pub(super) struct PipelineContext<'a> {
    pub(super) config: &'a ProducerConfig,
    pub(super) incomplete: &'a mut IncompleteBatches,
    pub(super) producer_ids: &'a mut ProducerIds,
}

/// What a pipeline can send now.
#[derive(Debug)]
pub(super) enum NextBatch<'a> {
    Nothing,
    /// A batch that is already in the pipeline: a retry, or half of a split batch.
    Admitted(&'a Batch),
    /// A new batch, if there is a ready one.
    New,
}

/// The pipelines of one topic, by partition.
#[derive(Debug, Default)]
pub(super) struct TopicPipelines {
    topic_id: Uuid,
    pipelines: Vec<Pipeline>,
}

impl TopicPipelines {
    pub(super) fn topic_id(&self) -> Uuid {
        self.topic_id
    }

    pub(super) fn pipelines(&self) -> &[Pipeline] {
        &self.pipelines
    }

    pub(super) fn pipelines_mut(&mut self) -> &mut [Pipeline] {
        &mut self.pipelines
    }

    pub(super) fn grow_to(&mut self, partition_count: usize, backoff: &Backoff) {
        if self.pipelines.len() < partition_count {
            self.pipelines.resize_with(partition_count, || Pipeline::new(backoff.clone()));
        }
    }

    /// Takes in the topic's id. Returns whether the topic was created again, so that its brokers know no sequences.
    pub(super) fn on_metadata(&mut self, metadata: &Topic) -> bool {
        let is_recreated = metadata.replaces(self.topic_id);
        if is_recreated {
            for pipeline in &mut self.pipelines {
                pipeline.reset_trust();
            }
        }
        self.topic_id = metadata.id;
        is_recreated
    }
}

#[derive(Debug)]
pub(super) struct Pipeline {
    batches: VecDeque<Batch>,
    /// The sequence that the next batch gets.
    next: Option<BatchSequence>,
    /// Requests in flight. It counts a batch that expired there, until its reply comes.
    in_flight: usize,
    node: i32,
    acknowledged_at: Option<Instant>,
    /// When the queue that its batches wait in last moved.
    progress_at: Option<Instant>,
    backoff: Backoff,
    last_error: Option<Error>,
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

    /// Why its first batch last failed, unless a batch has been stored since.
    pub(super) fn last_error(&self) -> Option<&Error> {
        self.last_error.as_ref()
    }

    /// Records when the leader last stored a batch of any partition. That counts as progress for this partition too,
    /// which waits for the same connection, unless its own batches are failing.
    pub(super) fn note_progress(&mut self, stored_at: Option<Instant>) {
        if self.last_error.is_none() {
            self.progress_at = self.progress_at.max(stored_at);
        }
    }

    /// Since when a batch that was created at `created` has made no progress.
    pub(super) fn stuck_since(&self, created: Instant) -> Instant {
        self.progress_at.map_or(created, |progress_at| progress_at.max(created))
    }

    /// Goes back to one batch in flight, because the broker may have forgotten this producer.
    fn reset_trust(&mut self) {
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
            for batch in &mut self.batches {
                batch.clear_void_sequence();
            }
            self.acknowledged_at = self.acknowledged_at.filter(|at| now < *at + TRUST_LASTS && node == self.node);
            node != self.node || self.backoff.is_over(now, alarm)
        } else {
            let is_trusted = self.next.is_some() && self.acknowledged_at.is_some();
            is_trusted && node == self.node && self.in_flight < BROKER_MEMORY_BATCHES
        };
        let unsent = self.batches.iter().find(|batch| !batch.is_in_flight());
        let needs_new_epoch =
            self.next.map(|next| next.identity) != identity && unsent.is_none_or(|batch| batch.sequence().is_none());
        if !may_send || (needs_new_epoch && self.in_flight > 0) {
            return NextBatch::Nothing;
        }
        unsent.map_or(NextBatch::New, NextBatch::Admitted)
    }

    pub(super) fn admit(&mut self, batch: Batch) {
        self.batches.push_back(batch);
    }

    /// Marks the batch that [`next_batch`](Self::next_batch) allowed as in flight, and returns it with its bytes.
    pub(super) fn send(
        &mut self,
        node: i32,
        identity: Option<ProducerIdAndEpoch>,
        compressor: &mut Compressor,
        max_bytes: usize,
    ) -> Option<(&Batch, Bytes)> {
        let batch = self.batches.iter_mut().find(|batch| !batch.is_in_flight())?;
        if let (None, Some(identity)) = (batch.sequence(), identity) {
            let sequence = self.next.filter(|next| next.identity == identity).unwrap_or_else(|| {
                self.acknowledged_at = None;
                BatchSequence { identity, base_sequence: 0 }
            });
            batch.set_sequence(Some(sequence));
            self.next = Some(sequence.after(batch.record_count()));
        }
        batch.mark_sent();
        self.in_flight += 1;
        self.node = node;
        let bytes = batch.seal(compressor, max_bytes);
        Some((batch, bytes))
    }

    /// Returns the answered batch's position, or `None` if it expired while it was in flight.
    fn mark_answered(&mut self, id: BatchId) -> Option<usize> {
        self.in_flight -= 1;
        let index = self.batches.iter().position(|batch| batch.id() == id)?;
        self.batches[index].mark_answered();
        Some(index)
    }

    pub(super) fn on_stored(
        &mut self,
        id: BatchId,
        outcome: Outcome,
        incomplete: &mut IncompleteBatches,
        now: Instant,
    ) {
        let Some(index) = self.mark_answered(id) else { return };
        let Some(batch) = self.batches.remove(index) else { return };
        if index == 0 && !batch.is_sequence_void() {
            self.acknowledged_at = Some(now);
            self.last_error = None;
            self.backoff.reset();
        }
        // A broker that had the whole batch would have refused this piece, or answered with no offset.
        if batch.split_from().is_some() && matches!(outcome, Outcome::Stored { base_offset: 0.., .. }) {
            for sibling in
                self.batches.iter_mut().filter(|next| next.split_from() == batch.split_from() && next.send_count() == 0)
            {
                sibling.mark_not_stored();
            }
        }
        incomplete.resolve(batch.into_handle(), outcome);
    }

    /// Takes in a failed attempt. If it shows that the topic's batches must be smaller, gives a size to stay under.
    pub(super) fn on_failed(
        &mut self,
        id: BatchId,
        error: Error,
        context: &mut PipelineContext<'_>,
        now: Instant,
    ) -> Option<usize> {
        self.reset_trust();
        let index = self.mark_answered(id)?;
        let batch = &mut self.batches[index];
        if error.may_have_been_written() {
            batch.mark_possibly_stored();
        }
        if index > 0 || batch.is_sequence_void() {
            return None;
        }
        self.last_error = Some(error.clone());
        let recovery = Recovery::of(&error);
        let uncompressed_bytes = batch.uncompressed_bytes();
        let is_refused = !batch.may_be_stored();
        let may_retry = batch.failed_attempts() < context.config.retries;
        batch.count_failure();
        match recovery {
            Recovery::Split if batch.record_count() > 1 => {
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

    /// Hands the sequence of a refused piece of a split batch to the piece behind it.
    ///
    /// After a gap, the broker would refuse that piece whether or not it has the whole batch. Without the gap, a refusal
    /// shows that it has the whole batch.
    fn pass_sequence_on(&mut self) {
        if let [refused, next, ..] = self.batches.make_contiguous()
            && refused.send_count() == 1
            && refused.split_from().is_some()
            && next.split_from() == refused.split_from()
        {
            next.set_sequence(refused.sequence());
        }
    }

    /// The first batch will not be stored under its sequence, and so the broker will refuse all after it too.
    fn void_sequences(&mut self, producer_ids: &mut ProducerIds) {
        // A transaction cannot change its epoch, so it uses the numbers again. The halves of a split batch have as
        // many records as it had, so each batch after them gets the very numbers that it had.
        if let Some(first) =
            self.first().and_then(|batch| batch.sequence()).filter(|first| first.identity.is_transactional())
        {
            self.next = Some(first);
        }
        for batch in &mut self.batches {
            if let Some(sequence) = batch.sequence() {
                producer_ids.retire(sequence.identity);
                batch.void_sequence();
            }
        }
    }

    /// Takes out the first batch, which leaves a gap in the sequence if it was numbered.
    fn withdraw_first(&mut self, producer_ids: &mut ProducerIds) -> Option<Batch> {
        let first = self.batches.front()?;
        if let Some(sequence) = first.sequence() {
            producer_ids.retire(sequence.identity);
            if !first.may_be_stored() && !first.is_in_flight() {
                self.void_sequences(producer_ids);
            }
            self.reset_trust();
        }
        self.batches.pop_front()
    }

    pub(super) fn fail_first(&mut self, error: Error, context: &mut PipelineContext<'_>) {
        if let Some(batch) = self.withdraw_first(context.producer_ids) {
            let error = error.possibly_written(batch.may_be_stored() || batch.is_in_flight());
            context.incomplete.fail(batch.into_handle(), error);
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
mod tests;
