//! What the service, its operator and the producer did in one run, and what the cluster was seen to hold.

use std::{collections::BTreeMap, time::Duration};

use ottla::TopicPartition;

use super::checker::Verdict;

/// A record's content. It is unique in a run, and rises in the order of sending.
pub(super) type Value = u64;
/// One process of the service, from its start to its end.
pub(super) type InstanceId = u64;

/// In the order in which they happened, each with the time since the start.
pub(super) type History = Vec<(Duration, Event)>;

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Event {
    /// The first event of every run.
    Service {
        has_pattern: bool,
        is_exactly_once: bool,
    },

    /// A topic was made, or has grown, and has this many partitions now.
    TopicHas {
        topic: &'static str,
        partitions: i32,
    },
    /// This is logged before the topic goes.
    Deleting {
        topic: &'static str,
    },
    /// A replica has dropped the records before `start`.
    Trimmed {
        partition: TopicPartition,
        start: i64,
    },
    /// A node or a request fails, or an ACL is taken away. That may last until the next [`Event::Calm`].
    Disturbed(String),
    /// The service may no longer describe a topic, so it cannot see the group's offsets in it either.
    Hidden {
        topic: &'static str,
    },
    /// Every ACL is as it was at first.
    AclsRestored,
    Sending {
        value: Value,
        partition: TopicPartition,
    },
    /// All that the group's coordinator holds at this moment.
    OffsetsSeen(BTreeMap<TopicPartition, i64>),

    Started {
        instance: InstanceId,
    },
    /// `wait_until_assigned` gave these.
    Assigned {
        instance: InstanceId,
        partitions: Vec<TopicPartition>,
    },
    Stopped {
        instance: InstanceId,
        how: String,
    },
    Saw {
        instance: InstanceId,
        value: Value,
    },
    /// The record has had its effect.
    Processed {
        value: Value,
    },
    /// The program failed on a record that it saw, kept it, and polls again.
    PolledPast {
        value: Value,
    },

    /// Nothing has gone wrong from the service's first start until now.
    OpenedCleanly,
    /// Every record that the program takes now blocks it until the next [`Event::Trouble`], so it may leave its group.
    Hung,
    Trouble,
    /// The cluster is healed, the ACLs are back, and the program no longer fails.
    Calm,
    /// The logs hold these, so the service must process them.
    Readable(Vec<Stored>),
    /// The last record of its partition. The service must process it, and commit past it.
    Marker(Stored),
    /// The service has had its time to catch up.
    RoundOver,

    /// An error that nothing in the run accounts for.
    Unexpected(String),
    Note(String),
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Stored {
    pub(super) partition: TopicPartition,
    pub(super) offset: i64,
    pub(super) value: Value,
}

pub(super) fn value_of(bytes: Option<&[u8]>) -> Value {
    ottla_tests::text(bytes).parse().unwrap()
}

/// How much the runs did, by which to tell that they prove anything.
#[derive(Debug, Default)]
pub(super) struct Tally {
    runs: usize,
    minutes: u64,
    instances: usize,
    deletions: usize,
    disturbances: usize,
    /// The records that the checker demanded.
    demanded: usize,
    /// Those that it excused because the program polled past them.
    polled_past: usize,
    /// Those that it excused because the group had no offset.
    before_start: usize,
}

impl Tally {
    pub(super) fn add(&mut self, history: &History, verdict: &Verdict) {
        self.runs += 1;
        self.minutes += history.last().map_or(0, |(at, _)| at.as_secs() / 60);
        self.demanded += verdict.demanded;
        self.polled_past += verdict.polled_past;
        self.before_start += verdict.before_start;
        for (_, event) in history {
            match event {
                Event::Started { .. } => self.instances += 1,
                Event::Deleting { .. } => self.deletions += 1,
                Event::Disturbed(_) => self.disturbances += 1,
                _ => {}
            }
        }
    }
}
