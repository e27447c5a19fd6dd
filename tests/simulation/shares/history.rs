//! What a share group's members saw and said, and what the cluster held in the end.

use std::time::Duration;

use ottla::{OwnedRecord, TopicPartition};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub(super) partition: TopicPartition,
    pub(super) offset: i64,
}

impl Place {
    pub(super) fn of(record: &OwnedRecord) -> Self {
        Self { partition: record.topic_partition().clone(), offset: record.offset() }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Accept,
    Release,
    Reject,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Event {
    /// A program is given a record. Each delivery has an id of its own.
    Delivered {
        delivery: u64,
        record: Place,
    },
    /// The program is done with it. Dropping it, or closing its consumer, is a release.
    Ended {
        delivery: u64,
        verdict: Verdict,
    },
    /// The broker has confirmed that verdict. A runner does not tell.
    Confirmed {
        delivery: u64,
    },
    /// The partition's leader epoch has risen since the last event.
    Elected(TopicPartition),
    Unexpected(String),
    Note(String),
}

/// What was done to the cluster.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Trouble {
    None,
    Faults,
    /// Links are cut too, so that a leader may serve on after it has been replaced.
    Splits,
}

#[derive(Debug, Clone)]
pub(super) struct History {
    pub(super) trouble: Trouble,
    pub(super) entries: Vec<(Duration, Event)>,
    /// What a `read_committed` consumer can read.
    pub(super) written: Vec<Place>,
    /// The records that the broker wrote letters about.
    pub(super) dead_letters: Vec<Place>,
}
