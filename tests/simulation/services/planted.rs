//! The checker itself is checked. Faults are planted in a real run that passes, and short histories show where each
//! excuse ends.

use std::{sync::LazyLock, time::Duration};

use ottla::TopicPartition;

use super::{
    checker::{OFFSETS_RETENTION, PROGRESS_BOUND, check},
    history::{Event, History, InstanceId, Stored, Value},
    simulate,
};
use crate::violation::Kind;

/// The first run that opens cleanly on records that are older than its group.
static SOUND: LazyLock<History> = LazyLock::new(|| {
    let is_apt = |history: &History| {
        let place = |wanted: fn(&Event) -> bool| history.iter().position(|(_, event)| wanted(event));
        let has_old_records =
            place(|it| matches!(it, Event::Sending { .. })) < place(|it| matches!(it, Event::Started { .. }));
        has_old_records && place(|it| *it == Event::OpenedCleanly).is_some()
    };
    (0..).map(|seed| simulate(seed).unwrap()).find(is_apt).unwrap()
});

fn kinds(history: &History) -> Vec<Kind> {
    let mut kinds = Vec::from_iter(check(history).violations.iter().map(|violation| violation.kind));
    kinds.dedup();
    kinds
}

#[track_caller]
fn assert_caught(kind: Kind, plant: impl FnOnce(&mut History)) {
    assert_eq!(kinds(&SOUND), []);
    let mut history = SOUND.clone();
    plant(&mut history);
    assert!(kinds(&history).contains(&kind), "{kind:?} is not among {:?}", kinds(&history));
}

/// Inserts an event behind the first one that is equal to `earlier`.
fn insert_after(history: &mut History, earlier: &Event, event: Event) {
    let index = history.iter().position(|(_, event)| event == earlier).unwrap();
    history.insert(index + 1, (history[index].0, event));
}

#[test]
fn a_record_that_is_committed_and_not_processed_is_caught() {
    assert_caught(Kind::Loss, |history| {
        let last_marker = history.iter().rev().find_map(|(_, event)| match event {
            Event::Marker(marker) => Some(marker.value),
            _ => None,
        });
        history.retain(|(_, event)| *event != Event::Processed { value: last_marker.unwrap() });
    });
}

#[test]
fn a_group_that_does_not_commit_is_caught() {
    assert_caught(Kind::Stall, |history| history.retain(|(_, event)| !matches!(event, Event::OffsetsSeen(_))));
}

#[test]
fn a_group_that_catches_up_too_late_is_caught() {
    assert_caught(Kind::Stall, |history| {
        let last_marker = history.iter().rposition(|(_, event)| matches!(event, Event::Marker(_))).unwrap();
        for (at, _) in &mut history[last_marker + 1..] {
            *at += PROGRESS_BOUND + Duration::from_secs(1);
        }
    });
}

#[test]
fn a_replay_is_caught() {
    assert_caught(Kind::Replay, |history| {
        insert_after(history, &Event::OpenedCleanly, Event::Saw { instance: 0, value: 0 })
    });
}

#[test]
fn an_offset_that_expires_under_a_member_is_caught() {
    assert_caught(Kind::OffsetExpired, |history| {
        insert_after(history, &Event::RoundOver, Event::OffsetsSeen([].into()))
    });
}

const TOPIC: &str = "orders.a";
const OTHER: &str = "orders.b";

/// A history that is written by hand, with a minute between its events.
struct Script(History);

impl Script {
    /// A topic of two partitions exists, and nothing has read it.
    fn new(has_pattern: bool) -> Self {
        let service = Event::Service { has_pattern, is_exactly_once: true };
        Self(vec![(Duration::ZERO, service)]).make(TOPIC, 2)
    }

    /// Instance 1 runs, and has committed the topic's starts.
    fn running(has_pattern: bool) -> Self {
        Self::new(has_pattern).start(1).commit(&[(TOPIC, 0), (TOPIC, 1)])
    }

    fn after(mut self, wait: Duration, event: Event) -> Self {
        self.0.push((self.0[self.0.len() - 1].0 + wait, event));
        self
    }

    fn then(self, event: Event) -> Self {
        self.after(Duration::from_secs(60), event)
    }

    fn make(self, topic: &'static str, partitions: i32) -> Self {
        self.then(Event::TopicHas { topic, partitions })
    }

    fn remake(self) -> Self {
        self.then(Event::Deleting { topic: TOPIC }).make(TOPIC, 2)
    }

    fn start(self, instance: InstanceId) -> Self {
        self.then(Event::Started { instance })
    }

    fn stop(self, instance: InstanceId) -> Self {
        self.then(Event::Stopped { instance, how: String::new() })
    }

    fn commit(self, partitions: &[(&str, i32)]) -> Self {
        self.then(Event::OffsetsSeen(partitions.iter().map(|&partition| (partition.into(), 0)).collect()))
    }

    fn send(self, value: Value, partition: (&str, i32)) -> Self {
        self.then(Event::Sending { value, partition: partition.into() })
    }

    /// What the checker finds if the last record that was sent is readable, and nothing more happens.
    fn ends_in(self) -> Vec<Kind> {
        let last = self.0.iter().rev().find_map(|(_, event)| match event {
            Event::Sending { value, partition } => {
                Some(Stored { partition: partition.clone(), offset: 0, value: *value })
            }
            _ => None,
        });
        kinds(&self.then(Event::Calm).then(Event::Readable(Vec::from_iter(last))).then(Event::RoundOver).0)
    }

    #[track_caller]
    fn assert_owed(self) {
        assert_eq!(self.ends_in(), [Kind::Stall]);
    }

    #[track_caller]
    fn assert_excused(self) {
        assert_eq!(self.ends_in(), []);
    }
}

#[test]
fn a_new_group_is_excused_until_it_has_promised_a_start() {
    let started = || Script::new(false).start(1);
    Script::new(false).send(1, (TOPIC, 0)).start(1).assert_excused();
    started().send(1, (TOPIC, 0)).assert_excused();
    started().commit(&[(TOPIC, 0)]).send(1, (TOPIC, 0)).assert_owed();
    let assigned = Event::Assigned { instance: 1, partitions: vec![TopicPartition::new(TOPIC, 0)] };
    started().then(assigned).send(1, (TOPIC, 0)).assert_owed();
    started().send(1, (TOPIC, 0)).then(Event::Saw { instance: 1, value: 1 }).send(2, (TOPIC, 0)).assert_owed();
}

#[test]
fn a_topic_that_is_made_again_is_excused_only_to_an_instance_that_starts_before_it_has_an_offset() {
    let remade = || Script::running(false).remake().send(1, (TOPIC, 1));
    remade().assert_owed();
    remade().stop(1).start(2).assert_excused();
    remade().commit(&[(TOPIC, 0)]).stop(1).start(2).assert_owed();
}

#[test]
fn a_new_partition_or_match_is_owed_across_a_restart() {
    Script::running(false).stop(1).make(TOPIC, 3).send(1, (TOPIC, 2)).start(2).assert_owed();
    let other_topic = |has_pattern| Script::running(has_pattern).stop(1).make(OTHER, 2).send(1, (OTHER, 0)).start(2);
    other_topic(true).assert_owed();
    other_topic(false).assert_excused();
    let hidden = || Script::running(true).stop(1).then(Event::Hidden { topic: TOPIC });
    hidden().make(OTHER, 2).send(1, (OTHER, 0)).start(2).assert_excused();
    hidden().make(TOPIC, 3).send(1, (TOPIC, 2)).start(2).assert_owed();
}

#[test]
fn offsets_may_expire_only_after_a_long_downtime() {
    let expired_after = |downtime| {
        let stopped = Script::running(false).stop(1).send(1, (TOPIC, 0));
        stopped.after(downtime, Event::OffsetsSeen([].into())).start(2)
    };
    expired_after(OFFSETS_RETENTION).assert_excused();
    assert_eq!(expired_after(OFFSETS_RETENTION / 2).ends_in(), [Kind::OffsetExpired]);
}

#[test]
fn a_record_that_was_seen_is_owed_until_it_is_processed_polled_past_or_trimmed() {
    let seen = || Script::running(false).send(1, (TOPIC, 0)).then(Event::Saw { instance: 1, value: 1 });
    seen().assert_owed();
    seen().then(Event::Processed { value: 1 }).assert_excused();
    seen().then(Event::PolledPast { value: 1 }).assert_excused();
    seen().then(Event::Trimmed { partition: TopicPartition::new(TOPIC, 0), start: 1 }).assert_excused();
    seen().then(Event::Trimmed { partition: TopicPartition::new(TOPIC, 0), start: 0 }).assert_owed();
}

#[test]
fn a_result_that_is_committed_twice_is_caught() {
    let processed = Script::running(false).send(1, (TOPIC, 0)).then(Event::Processed { value: 1 });
    assert_eq!(processed.then(Event::Processed { value: 1 }).ends_in(), [Kind::Duplicate]);
}
