//! What the clients did and saw in one run, and what the cluster held at its end.

use std::time::Duration;

/// Unique in a run, and rising for each producer.
pub(super) type Value = u64;
/// One life of a producer or consumer, or one transaction.
pub(super) type Id = u64;

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Event {
    Sending {
        value: Value,
        producer: Id,
        partition: i32,
        transaction: Option<Id>,
    },
    Sent {
        value: Value,
        outcome: Outcome<i64>,
    },
    Committing {
        transaction: Id,
    },
    Ended {
        transaction: Id,
        outcome: Outcome<()>,
    },
    Assigned {
        consumer: Id,
        partition: i32,
    },
    /// Revoked or lost.
    Released {
        consumer: Id,
        partition: i32,
    },
    Read {
        consumer: Id,
        partition: i32,
        offset: i64,
        value: Value,
    },
    /// The consumer was told that the group's offset is now this.
    Committed {
        partition: i32,
        offset: i64,
    },
    /// What a group's coordinator holds.
    OffsetSeen {
        group: &'static str,
        partition: i32,
        offset: i64,
    },
    /// A coordinator that was replaced, and does not know it, may just have renewed the consumer's session.
    HeardByDeposed {
        consumer: Id,
    },
    /// An error or event that no fault in the run accounts for.
    Unexpected(String),
    Fault(String),
    Note(String),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Outcome<T> {
    Done(T),
    Failed,
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Stored {
    pub(super) offset: i64,
    pub(super) value: Value,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct History {
    /// In the order in which they happened, each with the time since the start.
    pub(super) entries: Vec<(Duration, Event)>,
    /// No send may take longer to resolve.
    pub(super) send_deadline: Duration,
    /// The committed records of each partition that the producers write.
    pub(super) events: Vec<Vec<Stored>>,
    /// The committed records of the topic to which the processors copy those.
    pub(super) copies: Vec<Vec<Stored>>,
}

/// How much the runs did, by which to tell that they prove anything.
#[derive(Debug, Default)]
pub(super) struct Tally {
    runs: usize,
    faults: usize,
    /// Acknowledged, failed and unknown.
    sends: [usize; 3],
    /// Committed, aborted and unknown.
    transactions: [usize; 3],
    reads: usize,
    assignments: usize,
}

impl Tally {
    pub(super) fn add(&mut self, history: &History) {
        fn index<T>(outcome: &Outcome<T>) -> usize {
            match outcome {
                Outcome::Done(_) => 0,
                Outcome::Failed => 1,
                Outcome::Unknown => 2,
            }
        }
        self.runs += 1;
        for (_, event) in &history.entries {
            match event {
                Event::Fault(_) => self.faults += 1,
                Event::Sent { outcome, .. } => self.sends[index(outcome)] += 1,
                Event::Ended { outcome, .. } => self.transactions[index(outcome)] += 1,
                Event::Read { .. } => self.reads += 1,
                Event::Assigned { .. } => self.assignments += 1,
                _ => {}
            }
        }
    }
}
