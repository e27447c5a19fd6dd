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
    batch::{Batch, Numbering},
    completion::Outcome,
    identity::{Identities, Identity},
    ledger::Ledger,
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
pub(super) struct Books<'a> {
    pub(super) config: &'a ProducerConfig,
    pub(super) ledger: &'a mut Ledger,
    pub(super) identities: &'a mut Identities,
}

/// What a pipeline can send now.
#[derive(Debug)]
pub(super) enum Turn<'a> {
    Nothing,
    Own(&'a Batch),
    /// A new batch, if there is a ready one.
    New,
}

#[derive(Debug)]
pub(super) struct Pipeline {
    batches: VecDeque<Batch>,
    /// The numbering of the next batch to be numbered.
    next: Option<Numbering>,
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
        self.batches.iter().find(|batch| batch.ticket.id == id)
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
    pub(super) fn distrust(&mut self) {
        self.acknowledged_at = None;
    }

    /// What may go to `node` now. `identity` is the one for new sequences, or `None` without idempotence.
    pub(super) fn turn(&mut self, node: i32, identity: Option<Identity>, now: Instant, alarm: &mut Alarm) -> Turn<'_> {
        let may_send = if self.in_flight == 0 {
            for batch in self.batches.iter_mut().filter(|batch| batch.numbering_is_void) {
                batch.numbering = None;
                batch.numbering_is_void = false;
                batch.may_be_stored = false;
                batch.piece_of = None;
            }
            self.acknowledged_at = self.acknowledged_at.filter(|at| now < *at + TRUST_LASTS && node == self.node);
            node != self.node || self.backoff.is_over(now, alarm)
        } else {
            let is_trusted = self.next.is_some() && self.acknowledged_at.is_some();
            is_trusted && node == self.node && self.in_flight < BROKER_MEMORY_BATCHES
        };
        let unsent = self.batches.iter().find(|batch| !batch.in_flight);
        let needs_new_epoch =
            self.next.map(|next| next.identity) != identity && unsent.is_none_or(|batch| batch.numbering.is_none());
        if !may_send || (needs_new_epoch && self.in_flight > 0) {
            return Turn::Nothing;
        }
        unsent.map_or(Turn::New, Turn::Own)
    }

    pub(super) fn admit(&mut self, batch: Batch) {
        self.batches.push_back(batch);
    }

    /// Takes the turn that [`turn`](Self::turn) gave. Gives the batch's id and bytes.
    pub(super) fn launch(
        &mut self,
        node: i32,
        identity: Option<Identity>,
        compressor: &mut Compressor,
        max_bytes: usize,
    ) -> Option<(u64, Bytes)> {
        let batch = self.batches.iter_mut().find(|batch| !batch.in_flight)?;
        if let (None, Some(identity)) = (batch.numbering, identity) {
            let numbering = self.next.filter(|next| next.identity == identity).unwrap_or_else(|| {
                self.acknowledged_at = None;
                Numbering { identity, base_sequence: 0 }
            });
            batch.numbering = Some(numbering);
            self.next = Some(numbering.after(batch.record_count));
        }
        batch.in_flight = true;
        batch.launches += 1;
        self.in_flight += 1;
        self.node = node;
        Some((batch.ticket.id, batch.seal(compressor, max_bytes)))
    }

    /// Where the batch is that has come back, unless it expired in the meantime.
    fn land(&mut self, id: u64) -> Option<usize> {
        self.in_flight -= 1;
        let index = self.batches.iter().position(|batch| batch.ticket.id == id)?;
        self.batches[index].in_flight = false;
        Some(index)
    }

    pub(super) fn on_stored(&mut self, id: u64, outcome: Outcome, ledger: &mut Ledger, now: Instant) {
        let Some(index) = self.land(id) else { return };
        let Some(batch) = self.batches.remove(index) else { return };
        if index == 0 && !batch.numbering_is_void {
            (self.acknowledged_at, self.last_error) = (Some(now), None);
            self.backoff.reset();
        }
        // A broker that had the whole batch would have refused this piece, or answered with no offset.
        if batch.piece_of.is_some() && matches!(outcome, Outcome::Stored { base_offset: 0.., .. }) {
            for sibling in self.batches.iter_mut().filter(|next| next.piece_of == batch.piece_of && next.launches == 0)
            {
                sibling.may_be_stored = false;
                sibling.piece_of = None;
            }
        }
        ledger.resolve(batch.ticket, outcome);
    }

    /// Takes in a failed attempt. If it shows that the topic's batches must be smaller, gives a size to stay under.
    pub(super) fn on_failed(&mut self, id: u64, error: Error, books: &mut Books<'_>, now: Instant) -> Option<usize> {
        self.distrust();
        let index = self.land(id)?;
        let batch = &mut self.batches[index];
        batch.may_be_stored |= error.may_have_been_written();
        if index > 0 || batch.numbering_is_void {
            return None;
        }
        self.last_error = Some(error.clone());
        let (remedy, uncompressed_bytes) = (Remedy::of(&error), batch.uncompressed_bytes);
        let is_refused = !batch.may_be_stored;
        let may_retry = batch.failed_attempts < books.config.retries;
        batch.failed_attempts += 1;
        match remedy {
            Remedy::Split if batch.record_count > 1 => {
                let whole = if is_refused { self.withdraw_first(books.identities) } else { self.batches.pop_front() };
                let [first, second] = whole?.split(books.ledger);
                self.batches.push_front(second);
                self.batches.push_front(first);
                return (error.kind() == ErrorKind::RecordTooLarge).then_some(uncompressed_bytes / 2);
            }
            Remedy::Split => {
                self.pass_sequence_on();
                self.fail_first(error, books);
            }
            Remedy::Renumber if is_refused && may_retry && books.config.transactional_id.is_none() => {
                self.void_numbering(books.identities);
                self.backoff.fail(now);
            }
            Remedy::Retry if may_retry => self.backoff.fail(now),
            Remedy::Retry => {
                self.fail_first(error.context(format_args!("gave up after retries={}", books.config.retries)), books)
            }
            _ => self.fail_first(error, books),
        }
        None
    }

    /// Gives the sequence of a first piece that is refused for good to the piece behind it. After a gap, that one would
    /// be refused whether or not the whole batch is stored. Without the gap, it is refused only if the batch is stored.
    fn pass_sequence_on(&mut self) {
        if let [refused, next, ..] = self.batches.make_contiguous()
            && refused.launches == 1
            && refused.piece_of.is_some()
            && next.piece_of == refused.piece_of
        {
            next.numbering = refused.numbering;
        }
    }

    /// The first batch will not be stored under its numbering, and so the broker will refuse all after it too.
    fn void_numbering(&mut self, identities: &mut Identities) {
        // A transaction cannot change its epoch, so it uses the numbers again. The halves of a split batch have as
        // many records as it had, so each batch after them gets the very numbers that it had.
        if let Some(first) =
            self.first().and_then(|batch| batch.numbering).filter(|first| first.identity.is_transactional())
        {
            self.next = Some(first);
        }
        for batch in &mut self.batches {
            if let Some(numbering) = batch.numbering {
                identities.retire(numbering.identity);
                batch.numbering_is_void = true;
            }
        }
    }

    /// Takes out the first batch, which leaves a gap in the sequence if it was numbered.
    fn withdraw_first(&mut self, identities: &mut Identities) -> Option<Batch> {
        let first = self.batches.front()?;
        if let Some(numbering) = first.numbering {
            identities.retire(numbering.identity);
            if !first.may_be_stored && !first.in_flight {
                self.void_numbering(identities);
            }
            self.distrust();
        }
        self.batches.pop_front()
    }

    pub(super) fn fail_first(&mut self, error: Error, books: &mut Books<'_>) {
        if let Some(batch) = self.withdraw_first(books.identities) {
            books.ledger.fail(batch.ticket, error.possibly_written(batch.may_be_stored || batch.in_flight));
        }
    }
}

/// What might get a refused batch stored.
enum Remedy {
    Retry,
    Renumber,
    /// Some of its records are to blame, or its size.
    Split,
    None,
}

impl Remedy {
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
