//! The settings of a group, and those of a subscription to client metrics (KIP-714).

use ottla_settings::Problems;

use super::{
    GroupSettings, Values,
    definition::{Setting, Treatment, ValueType, int, long},
    share,
    unsupported::{ASSIGNS_AT_ONCE, NO_STREAMS_GROUPS},
};

const SESSION_TIMEOUT: &str = "consumer.session.timeout.ms";
const HEARTBEAT_INTERVAL: &str = "consumer.heartbeat.interval.ms";
const NO_TELEMETRY: Treatment = Treatment::NoEffect("the broker collects no metrics from clients");

const fn unused(name: &'static str, kind: ValueType, default: &'static str, treatment: Treatment) -> Setting {
    Setting::new(name, kind, default).dynamic().treated(treatment)
}

/// Each inherits the broker setting that has `group.` before its name, if there is one.
#[rustfmt::skip]
pub(super) const GROUP_SETTINGS: &[Setting] = &[
    unused("consumer.assignment.interval.ms", int(0), "1000", ASSIGNS_AT_ONCE),
    unused("consumer.assignor.offload.enable", ValueType::Boolean, "true", ASSIGNS_AT_ONCE),
    Setting::new(HEARTBEAT_INTERVAL, int(1), "5000").dynamic(),
    Setting::new(SESSION_TIMEOUT, int(1), "45000").dynamic(),
    Setting::new(share::COPIES_DEAD_LETTERS, ValueType::Boolean, "false").dynamic(),
    Setting::new(share::DEAD_LETTER_TOPIC, ValueType::Text, "").dynamic(),
    unused("share.assignment.interval.ms", int(0), "1000", ASSIGNS_AT_ONCE),
    unused("share.assignor.offload.enable", ValueType::Boolean, "true", ASSIGNS_AT_ONCE),
    Setting::new(share::OFFSET_RESET, ValueType::Text, "latest").dynamic(),
    Setting::new("share.delivery.count.limit", int(2), "5").dynamic(),
    Setting::new("share.heartbeat.interval.ms", int(1), "5000").dynamic(),
    Setting::new(share::ISOLATION_LEVEL, ValueType::OneOf(&["read_committed", "read_uncommitted"]), "read_uncommitted").dynamic(),
    Setting::new("share.partition.max.record.locks", int(100), "2000").dynamic(),
    Setting::new("share.record.lock.duration.ms", int(1000), "30000").dynamic(),
    Setting::new(share::RENEWS, ValueType::Boolean, "true").dynamic(),
    Setting::new("share.session.timeout.ms", int(1), "45000").dynamic(),
    unused("streams.acceptable.recovery.lag", long(0), "10000", NO_STREAMS_GROUPS),
    unused("streams.assignment.interval.ms", int(0), "1000", NO_STREAMS_GROUPS),
    Setting::optional("streams.assignor.name", ValueType::Text).dynamic().treated(NO_STREAMS_GROUPS),
    unused("streams.assignor.offload.enable", ValueType::Boolean, "true", NO_STREAMS_GROUPS),
    unused("streams.heartbeat.interval.ms", int(1), "5000", NO_STREAMS_GROUPS),
    unused("streams.initial.rebalance.delay.ms", int(0), "3000", NO_STREAMS_GROUPS),
    unused("streams.num.standby.replicas", int(0), "0", NO_STREAMS_GROUPS),
    unused("streams.num.warmup.replicas", int(0), "2", NO_STREAMS_GROUPS),
    unused("streams.rack.aware.assignment.tags", ValueType::List, "", NO_STREAMS_GROUPS),
    unused("streams.session.timeout.ms", int(1), "45000", NO_STREAMS_GROUPS),
    unused("streams.task.offset.interval.ms", int(1), "60000", NO_STREAMS_GROUPS),
];

pub(super) const CLIENT_METRICS_SETTINGS: &[Setting] = &[
    unused("interval.ms", ValueType::Int { min: 100, max: 3_600_000 }, "300000", NO_TELEMETRY),
    unused("match", ValueType::List, "", NO_TELEMETRY),
    unused("metrics", ValueType::List, "", NO_TELEMETRY),
];

/// Kafka accepts some of a group's settings, and lists them only once they are set.
pub(crate) fn is_unlisted(name: &str) -> bool {
    name.ends_with(".assignor.offload.enable")
        || ["streams.acceptable.recovery.lag", "streams.num.warmup.replicas", "streams.task.offset.interval.ms"]
            .contains(&name)
}

/// The timing of one group under the consumer protocol.
#[derive(Debug, Clone, Copy)]
pub(crate) struct GroupTiming {
    pub(crate) session_timeout_ms: i32,
    pub(crate) heartbeat_interval_ms: i32,
}

impl GroupSettings {
    /// For a group with these settings of its `own`. They are kept within bounds that may have changed since.
    pub(crate) fn timing(&self, own: Option<&Values>) -> GroupTiming {
        let value = |name, bounds: &std::ops::RangeInclusive<i32>| {
            let wanted: i32 = own?.get(name)?.parse().ok()?;
            Some(wanted.max(*bounds.start()).min(*bounds.end()))
        };
        GroupTiming {
            session_timeout_ms: value(SESSION_TIMEOUT, &self.consumer_session_timeouts_ms)
                .unwrap_or(self.consumer_session_timeout_ms),
            heartbeat_interval_ms: value(HEARTBEAT_INTERVAL, &self.consumer_heartbeat_intervals_ms)
                .unwrap_or(self.consumer_heartbeat_interval_ms),
        }
    }

    pub(super) fn check_group(&self, own: &Values, problems: &mut Problems) {
        let bounded = [
            (SESSION_TIMEOUT, &self.consumer_session_timeouts_ms),
            (HEARTBEAT_INTERVAL, &self.consumer_heartbeat_intervals_ms),
        ];
        for (name, bounds) in bounded {
            if own.get(name).and_then(|value| value.parse().ok()).is_some_and(|value| !bounds.contains(&value)) {
                problems.push(format!("{name} must be in the range {} to {} inclusive.", bounds.start(), bounds.end()));
            }
        }
        let timing = self.timing(Some(own));
        if timing.session_timeout_ms <= timing.heartbeat_interval_ms {
            problems.push(format!("{SESSION_TIMEOUT} must be greater than {HEARTBEAT_INTERVAL}"));
        }
    }
}
