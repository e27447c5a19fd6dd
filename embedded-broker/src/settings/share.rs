//! The settings of share groups: the broker's, and one group's with its own laid over those.

use std::ops::RangeInclusive;

use ottla_settings::{Problems, value::iso_duration};

use super::{Layers, Values, definition::Setting, table::broker_row};

pub(super) const OFFSET_RESET: &str = "share.auto.offset.reset";
pub(super) const ISOLATION_LEVEL: &str = "share.isolation.level";
pub(super) const RENEWS: &str = "share.renew.acknowledge.enable";
pub(super) const DEAD_LETTER_TOPIC: &str = "errors.deadletterqueue.topic.name";
pub(super) const COPIES_DEAD_LETTERS: &str = "errors.deadletterqueue.copy.record.enable";
/// The topic setting without which a topic takes no dead letters.
pub(crate) const TAKES_DEAD_LETTERS: &str = "errors.deadletterqueue.group.enable";

/// The broker's.
#[derive(Debug)]
pub(crate) struct ShareSettings {
    pub(crate) max_group_size: usize,
    pub(crate) max_sessions: usize,
    pub(crate) dead_letter_prefix: String,
    pub(crate) creates_dead_letter_topics: bool,
    session_timeout_ms: Bounded,
    heartbeat_interval_ms: Bounded,
    lock_duration_ms: Bounded,
    delivery_limit: Bounded,
    max_locks: Bounded,
}

/// One group's.
#[derive(Debug, Clone)]
pub(crate) struct ShareGroupSettings {
    pub(crate) session_timeout_ms: i32,
    pub(crate) heartbeat_interval_ms: i32,
    pub(crate) lock_duration_ms: i32,
    pub(crate) delivery_limit: i16,
    /// The most offsets from a partition's start offset to its last acquired one.
    pub(crate) max_locks: i64,
    pub(crate) start: ShareStart,
    pub(crate) is_read_committed: bool,
    pub(crate) renews: bool,
    pub(crate) dead_letter_topic: Option<String>,
    pub(crate) copies_dead_letters: bool,
}

/// A value of `share.auto.offset.reset`.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) enum ShareStart {
    Earliest,
    #[default]
    Latest,
    AgoMs(i64),
}

impl ShareStart {
    fn parse(text: &str) -> Result<Self, String> {
        match (text, text.strip_prefix("by_duration:")) {
            ("earliest", _) => Ok(Self::Earliest),
            ("latest", _) => Ok(Self::Latest),
            (_, Some(ago)) => iso_duration(ago).map(|ago| Self::AgoMs(ago.as_millis().try_into().unwrap_or(i64::MAX))),
            _ => Err("expected earliest, latest, or such as by_duration:PT12H".to_owned()),
        }
    }
}

/// A number that a group may set for itself, within the broker's bounds.
#[derive(Debug)]
struct Bounded {
    /// The group's name for it.
    name: &'static str,
    default: i32,
    bounds: RangeInclusive<i32>,
}

impl Bounded {
    fn new(layers: &Layers, [default, min, max]: [&'static Setting; 3]) -> Self {
        let name = default.name.trim_start_matches("group.");
        Self { name, default: layers.get(default), bounds: layers.get(min)..=layers.get(max) }
    }

    fn set_in(&self, own: Option<&Values>) -> Option<i32> {
        own?.get(self.name)?.parse().ok()
    }

    /// A group's own value is kept within bounds that may have changed since it was set.
    fn value(&self, own: Option<&Values>) -> i32 {
        self.set_in(own).map_or(self.default, |value| value.max(*self.bounds.start()).min(*self.bounds.end()))
    }
}

impl ShareSettings {
    pub(super) fn new(layers: &Layers) -> Self {
        macro_rules! bounded {
            ($name:literal) => {{
                let default = broker_row!(concat!("group.share.", $name));
                let min = broker_row!(concat!("group.share.min.", $name));
                let max = broker_row!(concat!("group.share.max.", $name));
                Bounded::new(layers, [default, min, max])
            }};
        }
        Self {
            max_group_size: layers.get(broker_row!("group.share.max.size")),
            max_sessions: layers.get(broker_row!("group.share.max.share.sessions")),
            dead_letter_prefix: layers.get(broker_row!("errors.deadletterqueue.topic.name.prefix")),
            creates_dead_letter_topics: layers.get(broker_row!("errors.deadletterqueue.auto.create.topics.enable")),
            session_timeout_ms: bounded!("session.timeout.ms"),
            heartbeat_interval_ms: bounded!("heartbeat.interval.ms"),
            lock_duration_ms: bounded!("record.lock.duration.ms"),
            delivery_limit: bounded!("delivery.count.limit"),
            max_locks: bounded!("partition.max.record.locks"),
        }
    }

    /// For a group with these settings of its `own`.
    pub(crate) fn of_group(&self, own: Option<&Values>) -> ShareGroupSettings {
        let text = |name| own.and_then(|own| own.get(name)).map_or("", String::as_str);
        ShareGroupSettings {
            session_timeout_ms: self.session_timeout_ms.value(own),
            heartbeat_interval_ms: self.heartbeat_interval_ms.value(own),
            lock_duration_ms: self.lock_duration_ms.value(own),
            delivery_limit: self.delivery_limit.value(own).try_into().unwrap_or(i16::MAX),
            max_locks: self.max_locks.value(own).into(),
            start: own.and_then(|own| ShareStart::parse(own.get(OFFSET_RESET)?).ok()).unwrap_or_default(),
            is_read_committed: text(ISOLATION_LEVEL) == "read_committed",
            renews: text(RENEWS) != "false",
            dead_letter_topic: Some(text(DEAD_LETTER_TOPIC)).filter(|name| !name.is_empty()).map(str::to_owned),
            copies_dead_letters: text(COPIES_DEAD_LETTERS) == "true",
        }
    }

    /// Notes what is wrong with a group's own settings. With none, it checks the broker's.
    pub(super) fn check_group(&self, own: &Values, problems: &mut Problems) {
        let Self { session_timeout_ms, heartbeat_interval_ms, lock_duration_ms, delivery_limit, max_locks, .. } = self;
        for setting @ Bounded { name, bounds, .. } in
            [session_timeout_ms, heartbeat_interval_ms, lock_duration_ms, delivery_limit, max_locks]
        {
            if setting.set_in(Some(own)).is_some_and(|value| !bounds.contains(&value)) {
                problems.push(format!("{name} must be in the range {} to {} inclusive.", bounds.start(), bounds.end()));
            }
        }
        if session_timeout_ms.value(Some(own)) <= heartbeat_interval_ms.value(Some(own)) {
            problems.push(format!("{} must be greater than {}", session_timeout_ms.name, heartbeat_interval_ms.name));
        }
        if let Some(text) = own.get(OFFSET_RESET)
            && let Err(expected) = ShareStart::parse(text)
        {
            problems.bad_value(OFFSET_RESET, text, expected);
        }
        if own.get(DEAD_LETTER_TOPIC).is_some_and(|name| name.starts_with("__")) {
            problems.push(format!("{DEAD_LETTER_TOPIC}: DLQ topic name must not start with '__'"));
        }
    }
}
