//! How far one partition has been processed, as far as the consumer can tell.
//!
//! A poll's records count as processed when their [`poll_tracker`](crate::consumer::poll_tracker) says so or a commit covers them,
//! and a stream's record when it is acknowledged. Nothing passes what does not count, so a record is never committed
//! before it is done.

use std::collections::VecDeque;

use tokio::time::Instant;

use super::polled_records::{PolledRecords, Runs};
use crate::consumer::{
    ids::CallId,
    offsets::Position,
    poll_tracker::{ReturnReason, TaskOrThread},
};

/// What must happen before a position counts as processed.
#[derive(Debug)]
pub(super) enum Wait {
    Nothing,
    Poll(Box<PolledRecords>),
    /// The acknowledgement of a message that was given at this time.
    Ack(Instant),
    /// The message was dropped instead.
    Never,
}

impl Wait {
    fn is_over(&self) -> bool {
        match self {
            Self::Nothing => true,
            Self::Poll(records) => records.count_before_first_undone().is_none(),
            Self::Ack(_) | Self::Never => false,
        }
    }
}

/// A poll or a message that does not count as processed yet, with the position after it.
#[derive(Debug)]
struct Pending {
    position: Position,
    /// The number of the call that reached it. A poll or a message finds its entry by this.
    call: CallId,
    wait: Wait,
}

/// Where a partition must go back to, since records that it gave will not be processed.
#[derive(Debug)]
pub(super) struct Rewind {
    pub(super) to: Position,
    pub(super) reason: ReturnReason,
    /// All the records that were given from there on. If they are not at hand, they must be fetched again.
    pub(super) records: Option<Runs>,
}

#[derive(Debug, Default)]
pub(in crate::consumer) struct Progress {
    /// Oldest first.
    pending: VecDeque<Pending>,
    compact_at: usize,
    /// The call that gave the records just before the partition's position.
    last_call: Option<CallId>,
    processed: Option<Position>,
    /// The highest offset that the group is known to have under this token.
    committed: Option<i64>,
}

impl Progress {
    pub(super) fn reach(&mut self, position: Position, wait: Wait, call: CallId) {
        self.settle();
        if matches!(wait, Wait::Poll(_)) && self.pending.len() >= self.compact_at {
            self.compact();
        }
        match (wait, self.pending.back_mut()) {
            (Wait::Nothing, None) => self.processed = Some(position),
            (Wait::Nothing, Some(last)) => last.position = position,
            (wait, _) => {
                self.last_call = Some(call);
                self.pending.push_back(Pending { position, call, wait });
            }
        }
    }

    /// Forgets the polls and messages at the front that are done.
    pub(super) fn settle(&mut self) {
        self.pass_while(|pending| pending.wait.is_over());
    }

    fn pass_while(&mut self, is_done: impl Fn(&Pending) -> bool) {
        while let Some(pending) = self.pending.front().filter(|pending| is_done(pending)) {
            self.processed = Some(pending.position);
            self.pending.pop_front();
        }
    }

    /// Takes in the polls that are done, and the acknowledged records at the front of the next one.
    fn update(&mut self) {
        self.settle();
        self.pass_in_first_poll(PolledRecords::acked_count);
    }

    fn pass_in_first_poll(&mut self, count: impl FnOnce(&PolledRecords) -> usize) {
        if let Some(Pending { wait: Wait::Poll(records), .. }) = self.pending.front_mut()
            && let count @ 1.. = count(records)
        {
            records.pass(count);
            self.processed = Some(records.start());
        }
    }

    /// The application is committing `offset`, which is its word that the polled records before that are done.
    pub(super) fn cover(&mut self, offset: i64) {
        self.pass_while(|pending| matches!(pending.wait, Wait::Poll(_)) && pending.position.offset <= offset);
        self.pass_in_first_poll(|records| records.count_before(offset));
    }

    /// Behind a poll that is held for ever, those that are done need no entries of their own.
    fn compact(&mut self) {
        let mut kept: VecDeque<Pending> = VecDeque::new();
        for pending in self.pending.drain(..) {
            match kept.back_mut() {
                Some(last) if pending.wait.is_over() => last.position = pending.position,
                _ => kept.push_back(pending),
            }
        }
        self.compact_at = 2 * kept.len() + 16;
        self.pending = kept;
    }

    /// If the poll that `call` gave has a record that must be given again, forgets all that was given from there on.
    pub(super) fn take_back(&mut self, call: CallId, poller: TaskOrThread) -> Option<Rewind> {
        let index = self.find(call)?;
        let Pending { position, wait: Wait::Poll(polled), .. } = &mut self.pending[index] else { return None };
        let (count, reason) = polled.first_returned(poller)?;
        *position = polled.position_after(count);
        let is_latest = self.last_call.replace(call) == Some(call);
        let rewind = Rewind { to: *position, reason, records: Some(polled.split_off(count)).filter(|_| is_latest) };
        self.pending.truncate(index + 1);
        Some(rewind)
    }

    /// Where the partition will go back to at the next poll, if it will.
    pub(super) fn next_rewind(&self, poller: TaskOrThread) -> Option<Position> {
        self.pending.iter().find_map(|pending| {
            let Wait::Poll(polled) = &pending.wait else { return None };
            Some(polled.position_after(polled.first_returned(poller)?.0))
        })
    }

    /// Where the entry of what `call` gave is, unless a seek or a commit has done away with it.
    fn find(&self, call: CallId) -> Option<usize> {
        match self.pending.front()? {
            first if first.call == call => Some(0),
            _ => self.pending.binary_search_by_key(&call, |pending| pending.call).ok(),
        }
    }

    pub(in crate::consumer) fn awaits(&self, call: CallId) -> bool {
        self.find(call).is_some()
    }

    /// Records what became of the message that `call` gave. Gives whether that still mattered.
    pub(super) fn resolve(&mut self, call: CallId, outcome: Wait) -> bool {
        let Some(index) = self.find(call) else { return false };
        self.pending[index].wait = outcome;
        self.settle();
        true
    }

    /// How many messages have been given since the last that counts as processed.
    pub(super) fn window(&self) -> usize {
        self.pending.len()
    }

    pub(super) fn awaits_acks(&self) -> bool {
        self.pending.iter().any(|pending| matches!(pending.wait, Wait::Ack(_)))
    }

    /// Forgets what lay above `offset`, to which the log has shrunk.
    pub(super) fn limited_to(mut self, offset: i64) -> Self {
        for pending in &mut self.pending {
            if let Wait::Poll(polled) = &mut pending.wait {
                polled.truncate(offset);
            }
        }
        let positions = self.pending.iter_mut().map(|pending| &mut pending.position).chain(&mut self.processed);
        for position in positions.filter(|position| position.offset > offset) {
            *position = Position::at(offset);
        }
        Self { committed: None, last_call: None, ..self }
    }

    /// What auto-commit should store now.
    pub(super) fn uncommitted(&mut self) -> Option<Position> {
        self.update();
        self.processed.filter(|position| self.advances_to(position.offset))
    }

    /// What the first record that is not processed waits for.
    pub(super) fn first_wait(&self) -> Option<&Wait> {
        self.pending.front().map(|pending| &pending.wait)
    }

    /// Since when later records have been kept from being committed, and why.
    pub(in crate::consumer) fn held_back_by(&self) -> Option<(Instant, &'static str)> {
        match self.first_wait().filter(|_| self.pending.len() > 1)? {
            Wait::Ack(since) => Some((*since, "an earlier message has not been acknowledged")),
            Wait::Poll(polled) if polled.count_before_first_undone().is_some() => Some((
                polled.tracker().given_at(),
                "an earlier poll's records, or an owned record from them, have not been dropped or acknowledged",
            )),
            _ => None,
        }
    }

    /// The position after the last record that counts as processed.
    pub(in crate::consumer) fn processed(&self) -> Option<Position> {
        self.processed
    }

    pub(in crate::consumer) fn committed(&self) -> Option<i64> {
        self.committed
    }

    pub(in crate::consumer) fn advances_to(&self, offset: i64) -> bool {
        self.committed.is_none_or(|committed| committed < offset)
    }

    pub(super) fn on_committed(&mut self, position: Position) {
        self.committed = self.committed.max(Some(position.offset));
        self.pass_while(|pending| pending.position.offset <= position.offset);
    }

    /// Takes the group's word for where the partition starts, or the application's for where the group now is.
    pub(super) fn set_committed(&mut self, position: Position) {
        self.committed = None;
        self.on_committed(position);
        self.processed = self.processed.filter(|processed| processed.offset <= position.offset).or(Some(position));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::consumer::poll_tracker::{ChangedPolls, PollTracker};

    #[test]
    fn polls_behind_a_held_one_wait_in_bounded_memory() {
        let mut progress = Progress::default();
        let changed = ChangedPolls::new(Arc::default());
        let mut call = CallId::default();
        let mut poll = |offset: i64| {
            let tracker = PollTracker::new(call.advance(), Instant::now(), Default::default(), 1, true, &changed);
            let records = PolledRecords::new(tracker.clone(), 0..1, Runs::new(), Position::at(offset));
            progress.reach(Position::at(offset + 1), Wait::Poll(Box::new(records)), call);
            tracker
        };
        let held = poll(0);
        for offset in 1..999 {
            poll(offset).ack();
        }
        assert!(progress.pending.len() < 40);
        assert_eq!(progress.uncommitted(), None);
        held.ack();
        assert_eq!(progress.uncommitted(), Some(Position::at(999)));
    }

    #[test]
    fn acks_in_any_order_commit_up_to_the_first_that_is_missing() {
        let position = |number: u64| Position::at(number as i64 * 10);
        for seed in 0..200 {
            let mut progress = Progress::default();
            let mut call = CallId::default();
            let mut missing = Vec::from_iter((0..20).map(|_| call.advance()));
            for call in &missing {
                progress.reach(position(call.number()), Wait::Ack(Instant::now()), *call);
            }
            fastrand::Rng::with_seed(seed).shuffle(&mut missing);
            while let Some(call) = missing.pop() {
                assert!(progress.resolve(call, Wait::Nothing));
                let done = missing.iter().min().map_or(20, |first| first.number() - 1);
                assert_eq!(progress.uncommitted(), (done > 0).then(|| position(done)), "seed {seed}");
            }
        }
    }
}
