//! Judges a history by what the client promises at its default settings. It knows nothing of the client or the broker.
//!
//! Once all is calm, every readable record must be processed and the group must commit to the end, with no long wait
//! between one step of that and the next. Only two kinds of record are excused: one that the program saw and polled
//! past, and one that was there before the group had an offset, as [`Starts`] works out.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use ottla::TopicPartition;

use super::{
    history::{Event, History, Stored, Value},
    starts::Starts,
};
use crate::violation::{Violation, require};

/// The longest time without progress. A member may block for `max.poll.interval.ms`, and a new partition may then take
/// `metadata.max.age.ms` to be found. Each is five minutes, and a dead member's session adds less than one.
pub(super) const PROGRESS_BOUND: Duration = Duration::from_secs(11 * 60);
/// The broker's `offsets.retention.minutes`. It is longer than a program that has dawdled stays out of its group while
/// it works through the rest of a poll, which is up to 500 records at a second each. Only a hang or a downtime outlasts it.
pub(super) const OFFSETS_RETENTION: Duration = Duration::from_secs(10 * 60);
/// How much of the retention an offset may have used up when the last member stops.
const OFFSET_AGE: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub(super) struct Verdict {
    pub(super) violations: Vec<Violation>,
    pub(super) demanded: usize,
    pub(super) polled_past: usize,
    pub(super) before_start: usize,
}

#[derive(Default)]
pub(super) struct Checker {
    starts: Starts,
    is_exactly_once: bool,
    sent_to: BTreeMap<Value, TopicPartition>,
    processed: BTreeSet<Value>,
    polled_past: BTreeSet<Value>,
    /// Retention has taken a partition's records below this offset.
    log_starts: BTreeMap<TopicPartition, i64>,

    offsets: BTreeMap<TopicPartition, i64>,
    /// When the last instance stopped, if none runs.
    down_since: Option<Duration>,
    is_hung: bool,

    /// The values below this one were sent before the first instance started.
    first_new_value: Option<Value>,
    /// Whether the group found its first offsets with nothing going wrong.
    opened_cleanly: bool,
    /// The first record that was seen although it is older than the group.
    replayed: Option<Value>,

    /// Every record that has been found in a log.
    found: BTreeSet<Value>,
    /// The readable records that are not processed yet.
    awaited: BTreeMap<Value, Stored>,
    /// The offsets that the group has yet to commit past.
    markers: BTreeMap<TopicPartition, i64>,
    /// The highest offsets in this calm. A group that goes back and forth makes no progress.
    highest: BTreeMap<TopicPartition, i64>,
    last_progress: Duration,

    verdict: Verdict,
}

pub(super) fn check(history: &History) -> Verdict {
    let mut checker = Checker::default();
    for (at, event) in history {
        checker.apply(*at, event);
    }
    checker.verdict
}

impl Checker {
    /// Whether the service has more to do before the round can end.
    pub(super) fn is_waiting(&self) -> bool {
        !self.awaited.is_empty() || !self.markers.is_empty()
    }

    pub(super) fn has_failed(&self) -> bool {
        !self.verdict.violations.is_empty()
    }

    pub(super) fn apply(&mut self, at: Duration, event: &Event) {
        if self.is_waiting() && at > self.last_progress + PROGRESS_BOUND {
            self.give_up(at);
        }
        if let Event::OffsetsSeen(offsets) = event {
            self.on_offsets(at, offsets);
        }
        self.starts.apply(at, event);
        match event {
            Event::Service { is_exactly_once, .. } => self.is_exactly_once = *is_exactly_once,
            Event::Deleting { topic } => {
                self.offsets.retain(|partition, _| partition.topic() != *topic);
                self.log_starts.retain(|partition, _| partition.topic() != *topic);
            }
            Event::Trimmed { partition, start } => {
                let known = self.log_starts.entry(partition.clone()).or_default();
                *known = (*start).max(*known);
            }
            Event::Sending { value, partition } => drop(self.sent_to.insert(*value, partition.clone())),
            Event::Started { .. } => {
                self.down_since = None;
                self.first_new_value.get_or_insert(self.sent_to.last_key_value().map_or(0, |(value, _)| value + 1));
                self.excuse_before_start();
            }
            Event::Stopped { .. } if !self.starts.has_instances() => self.down_since = Some(at),
            Event::Saw { value, .. } => self.on_seen(at, *value),
            Event::Processed { value } => self.on_processed(at, *value),
            Event::PolledPast { value } => {
                self.polled_past.insert(*value);
                self.on_done(at, *value);
            }
            Event::OpenedCleanly => {
                self.opened_cleanly = true;
                self.forbid_replay(at);
            }
            Event::Hung => self.is_hung = true,
            Event::Trouble => self.is_hung = false,
            Event::Calm => {
                self.highest.clear();
                self.last_progress = at;
            }
            Event::Readable(records) => records.iter().for_each(|record| self.demand(record)),
            Event::Marker(record) => {
                self.demand(record);
                self.markers.insert(record.partition.clone(), record.offset);
                self.last_progress = at;
            }
            Event::RoundOver => self.give_up(at),
            Event::Unexpected(what) => require!(self.verdict.violations, false, Unexpected, "at {at:?}, {what}"),
            _ => {}
        }
    }

    fn on_offsets(&mut self, at: Duration, offsets: &BTreeMap<TopicPartition, i64>) {
        let was_down = self.down_since.is_some_and(|since| at + OFFSET_AGE >= since + OFFSETS_RETENTION);
        for partition in self.offsets.keys().filter(|partition| !offsets.contains_key(partition)) {
            let what = format_args!("at {at:?}, the offset of {partition} is gone, and a member has run lately");
            require!(self.verdict.violations, was_down || self.is_hung, OffsetExpired, "{what}");
            self.starts.on_expired(partition);
        }
        self.offsets = offsets.clone();
        self.offsets.retain(|partition, _| self.starts.exists(partition));
        for (partition, &offset) in &self.offsets {
            if self.highest.get(partition).is_none_or(|highest| offset > *highest) {
                self.highest.insert(partition.clone(), offset);
                self.last_progress = at;
            }
        }
        self.markers.retain(|partition, marker| offsets.get(partition).is_none_or(|offset| offset <= marker));
    }

    fn on_seen(&mut self, at: Duration, value: Value) {
        let partition = &self.sent_to[&value];
        self.starts.on_record_given(partition, value);
        let is_old = self.first_new_value.is_some_and(|first| value < first);
        if is_old && self.replayed.is_none() && !self.starts.has_expired(partition) {
            self.replayed = Some(value);
            self.forbid_replay(at);
        }
    }

    fn forbid_replay(&mut self, at: Duration) {
        if let Some(value) = self.replayed {
            let what = format_args!("by {at:?}, the group has read {value} of {}", self.sent_to[&value]);
            require!(self.verdict.violations, !self.opened_cleanly, Replay, "{what}, which was there before it");
        }
    }

    fn on_processed(&mut self, at: Duration, value: Value) {
        let is_first = self.processed.insert(value);
        let may_repeat = !self.is_exactly_once || self.starts.has_expired(&self.sent_to[&value]);
        require!(self.verdict.violations, is_first || may_repeat, Duplicate, "{value} is in the output twice");
        // A slow program may be busy with a poll from a topic that has since been deleted.
        if is_first {
            self.last_progress = at;
        }
        self.on_done(at, value);
    }

    fn on_done(&mut self, at: Duration, value: Value) {
        if self.awaited.remove(&value).is_some() {
            self.last_progress = at;
        }
    }

    fn demand(&mut self, record: &Stored) {
        let Stored { partition, offset, value } = record;
        // A replica that missed a trim can bring records back, but those did not stay readable.
        let was_trimmed = self.log_starts.get(partition).is_some_and(|start| offset < start);
        if was_trimmed || !self.found.insert(*value) {
            return;
        }
        if self.starts.excuses(partition, *value) {
            self.verdict.before_start += 1;
        } else if self.polled_past.contains(value) {
            self.verdict.polled_past += 1;
        } else {
            self.verdict.demanded += 1;
            if !self.processed.contains(value) {
                self.awaited.insert(*value, record.clone());
            }
        }
    }

    fn excuse_before_start(&mut self) {
        self.awaited.retain(|value, record| !self.starts.excuses(&record.partition, *value));
    }

    /// Reports all that the service still owes.
    fn give_up(&mut self, at: Duration) {
        let found = &mut self.verdict.violations;
        let since = self.last_progress;
        for Stored { partition, offset, value } in std::mem::take(&mut self.awaited).into_values() {
            let committed = self.offsets.get(&partition);
            let what = format_args!("at {at:?}, {value} at {partition}@{offset} is not processed");
            if committed.is_some_and(|committed| *committed > offset) {
                require!(found, false, Loss, "{what}, and the group is at {committed:?}");
            } else {
                require!(found, false, Stall, "{what}, and the group is at {committed:?} since {since:?}");
            }
        }
        for (partition, marker) in std::mem::take(&mut self.markers) {
            let what = format_args!("at {at:?}, {partition}@{marker} is not committed");
            require!(
                found,
                false,
                Stall,
                "{what}, and the group is at {:?} since {since:?}",
                self.offsets.get(&partition)
            );
        }
    }
}
