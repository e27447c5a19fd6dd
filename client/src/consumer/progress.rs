//! How far one partition has been processed, as far as the consumer can tell.
//!
//! A poll's records count as processed when their [`poll_tracker`](super::poll_tracker) says so or a commit covers them,
//! and a stream's record when it is acknowledged. Nothing passes what does not count, so a record is never committed
//! before it is done.

use std::collections::VecDeque;

use tokio::time::Instant;

use super::{
    offsets::Position,
    poll_tracker::{Caller, Return},
    polled_records::{PolledRecords, Runs},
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
            Self::Poll(records) => records.done_count().is_none(),
            Self::Ack(_) | Self::Never => false,
        }
    }
}

#[derive(Debug)]
struct Step {
    position: Position,
    /// The number of the call that reached it. A poll or a message finds its step by this.
    call: u64,
    wait: Wait,
}

/// Where a partition must go back to, since records that it gave will not be processed.
#[derive(Debug)]
pub(super) struct Rewind {
    pub(super) to: Position,
    pub(super) reason: Return,
    /// All the records that were given from there on. If they are not at hand, they must be fetched again.
    pub(super) records: Option<Runs>,
}

#[derive(Debug, Default)]
pub(super) struct Progress {
    /// Oldest first.
    pending: VecDeque<Step>,
    compact_at: usize,
    /// The call that gave the records just before the partition's position.
    last_call: Option<u64>,
    pub(super) processed: Option<Position>,
    /// The highest offset that the group is known to have under this token.
    committed: Option<i64>,
}

impl Progress {
    pub(super) fn reach(&mut self, position: Position, wait: Wait, call: u64) {
        self.settle();
        if matches!(wait, Wait::Poll(_)) && self.pending.len() >= self.compact_at {
            self.compact();
        }
        match (wait, self.pending.back_mut()) {
            (Wait::Nothing, None) => self.processed = Some(position),
            (Wait::Nothing, Some(last)) => last.position = position,
            (wait, _) => {
                self.last_call = Some(call);
                self.pending.push_back(Step { position, call, wait });
            }
        }
    }

    /// Forgets the polls and messages at the front that are done.
    pub(super) fn settle(&mut self) {
        self.pass_while(|step| step.wait.is_over());
    }

    fn pass_while(&mut self, is_done: impl Fn(&Step) -> bool) {
        while let Some(step) = self.pending.front().filter(|step| is_done(step)) {
            self.processed = Some(step.position);
            self.pending.pop_front();
        }
    }

    /// Takes in the polls that are done, and the acknowledged records at the front of the next one.
    fn update(&mut self) {
        self.settle();
        self.pass_in_first_poll(PolledRecords::acked_count);
    }

    fn pass_in_first_poll(&mut self, count: impl FnOnce(&PolledRecords) -> usize) {
        if let Some(Step { wait: Wait::Poll(records), .. }) = self.pending.front_mut()
            && let count @ 1.. = count(records)
        {
            records.pass(count);
            self.processed = Some(records.start());
        }
    }

    /// The application is committing `offset`, which is its word that the polled records before that are done.
    pub(super) fn cover(&mut self, offset: i64) {
        self.pass_while(|step| matches!(step.wait, Wait::Poll(_)) && step.position.offset <= offset);
        self.pass_in_first_poll(|records| records.count_before(offset));
    }

    /// Behind a poll that is held for ever, those that are done need no steps of their own.
    fn compact(&mut self) {
        let mut kept: VecDeque<Step> = VecDeque::new();
        for step in self.pending.drain(..) {
            match kept.back_mut() {
                Some(last) if step.wait.is_over() => last.position = step.position,
                _ => kept.push_back(step),
            }
        }
        self.compact_at = 2 * kept.len() + 16;
        self.pending = kept;
    }

    /// If the poll that `call` gave has a record that must be given again, forgets all that was given from there on.
    pub(super) fn take_back(&mut self, call: u64, poller: Caller) -> Option<Rewind> {
        let index = self.find(call)?;
        let Step { position, wait: Wait::Poll(polled), .. } = &mut self.pending[index] else { return None };
        let (count, reason) = polled.first_returned(poller)?;
        *position = polled.position_after(count);
        let is_latest = self.last_call.replace(call) == Some(call);
        let rewind = Rewind { to: *position, reason, records: Some(polled.split_off(count)).filter(|_| is_latest) };
        self.pending.truncate(index + 1);
        Some(rewind)
    }

    /// Where the partition will go back to at the next poll, if it will.
    pub(super) fn next_rewind(&self, poller: Caller) -> Option<Position> {
        self.pending.iter().find_map(|step| {
            let Wait::Poll(polled) = &step.wait else { return None };
            Some(polled.position_after(polled.first_returned(poller)?.0))
        })
    }

    /// Where the step of what `call` gave is, unless a seek or a commit has done away with it.
    fn find(&self, call: u64) -> Option<usize> {
        match self.pending.front()? {
            first if first.call == call => Some(0),
            _ => self.pending.binary_search_by_key(&call, |step| step.call).ok(),
        }
    }

    pub(super) fn awaits(&self, call: u64) -> bool {
        self.find(call).is_some()
    }

    /// Records what became of the message that `call` gave. Gives whether that still mattered.
    pub(super) fn resolve(&mut self, call: u64, outcome: Wait) -> bool {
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
        self.pending.iter().any(|step| matches!(step.wait, Wait::Ack(_)))
    }

    /// Forgets what lay above `offset`, to which the log has shrunk.
    pub(super) fn limited_to(mut self, offset: i64) -> Self {
        for step in &mut self.pending {
            if let Wait::Poll(polled) = &mut step.wait {
                polled.truncate(offset);
            }
        }
        let positions = self.pending.iter_mut().map(|step| &mut step.position).chain(&mut self.processed);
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
        self.pending.front().map(|step| &step.wait)
    }

    /// What keeps later records from being committed.
    pub(super) fn held_back_by(&self) -> Option<&Wait> {
        self.first_wait().filter(|_| self.pending.len() > 1)
    }

    pub(super) fn committed(&self) -> Option<i64> {
        self.committed
    }

    pub(super) fn advances_to(&self, offset: i64) -> bool {
        self.committed.is_none_or(|committed| committed < offset)
    }

    pub(super) fn on_committed(&mut self, position: Position) {
        self.committed = self.committed.max(Some(position.offset));
        self.pass_while(|step| step.position.offset <= position.offset);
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
        let mut poll = |call: u64| {
            let tracker = PollTracker::new(call, Instant::now(), Default::default(), 1, true, &changed);
            let records = PolledRecords::new(tracker.clone(), 0..1, Runs::new(), Position::at(call as i64 - 1));
            progress.reach(Position::at(call as i64), Wait::Poll(Box::new(records)), call);
            tracker
        };
        let held = poll(1);
        for call in 2..1000 {
            poll(call).ack();
        }
        assert!(progress.pending.len() < 40);
        assert_eq!(progress.uncommitted(), None);
        held.ack();
        assert_eq!(progress.uncommitted(), Some(Position::at(999)));
    }

    #[test]
    fn acks_in_any_order_commit_up_to_the_first_that_is_missing() {
        for seed in 0..200 {
            let mut progress = Progress::default();
            let position = |call: u64| Position::at(call as i64 * 10);
            (1..=20).for_each(|call| progress.reach(position(call), Wait::Ack(Instant::now()), call));
            let mut missing = Vec::from_iter(1..=20);
            fastrand::Rng::with_seed(seed).shuffle(&mut missing);
            while let Some(call) = missing.pop() {
                assert!(progress.resolve(call, Wait::Nothing));
                let done = missing.iter().min().map_or(20, |first| first - 1);
                assert_eq!(progress.uncommitted(), (done > 0).then(|| position(done)), "seed {seed}");
            }
        }
    }
}
