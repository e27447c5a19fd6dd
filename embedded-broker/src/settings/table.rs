//! Every topic and broker setting that Kafka 4.4 knows, and what this broker does with each.
//!
//! Broker settings that are never read need no type or default, so `unsupported.rs` lists those by name alone.

use super::definition::{Setting, Treatment, ValueType, int, long};
use super::security::{SECURITY_SETTINGS, is_security_setting};
use super::share::TAKES_DEAD_LETTERS;
use super::unsupported::{ALTERABLE, NO_THROTTLING, NO_TIERED_STORAGE, UNSUPPORTED};

const FOREVER: &str = "9223372036854775807";
const MINUTE_MS: i64 = 60_000;
const HOUR_MS: i64 = 60 * MINUTE_MS;

/// A topic setting, and the broker settings that give its default.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TopicSetting {
    pub(crate) setting: Setting,
    /// The broker setting of the same type and unit.
    pub(crate) broker_name: Option<&'static str>,
    /// Broker settings in coarser units, finest first, each with its unit in milliseconds.
    pub(crate) coarser: &'static [(&'static str, i64)],
}

const fn topic(name: &'static str, kind: ValueType, default: &'static str) -> TopicSetting {
    TopicSetting { setting: Setting::new(name, kind, default).dynamic(), broker_name: None, coarser: &[] }
}

impl TopicSetting {
    const fn inherits(self, broker_name: &'static str) -> Self {
        Self { broker_name: Some(broker_name), ..self }
    }

    const fn inherits_namesake(self) -> Self {
        self.inherits(self.setting.name)
    }

    const fn or_else(self, coarser: &'static [(&'static str, i64)]) -> Self {
        Self { coarser, ..self }
    }

    const fn treated(self, treatment: Treatment) -> Self {
        Self { setting: self.setting.treated(treatment), ..self }
    }

    pub(super) fn as_broker_setting(&self) -> Option<Setting> {
        // Kafka gives these no default of their own, so that the setting behind them shows through.
        let defers = !self.coarser.is_empty() || self.setting.name == "flush.ms";
        Some(Setting { name: self.broker_name?, default: self.setting.default.filter(|_| !defers), ..self.setting })
    }
}

/// Kafka 4 wants a segment of at least 1 MiB. We keep Kafka 3's limit, so that a test can roll with a few records.
const SEGMENT_BYTES: ValueType = int(14);
const CODECS: ValueType = ValueType::OneOf(&["uncompressed", "zstd", "lz4", "snappy", "gzip", "producer"]);

pub(super) const RACK_AWARE_SELECTOR: &str = "org.apache.kafka.common.replica.RackAwareReplicaSelector";

/// Kafka accepts this one but does not list it.
pub(crate) const INTERNAL_SEGMENT_BYTES: &str = "internal.segment.bytes";

#[rustfmt::skip]
pub(crate) const TOPIC_SETTINGS: &[TopicSetting] = &[
    topic("cleanup.policy", ValueType::ListOf(&["compact", "delete"]), "delete").inherits("log.cleanup.policy"),
    topic("compression.gzip.level", ValueType::GzipLevel, "-1").inherits_namesake(),
    topic("compression.lz4.level", ValueType::Lz4Level, "9").inherits_namesake(),
    topic("compression.type", CODECS, "producer").inherits_namesake(),
    topic("compression.zstd.level", ValueType::Int { min: -131_072, max: 22 }, "3").inherits_namesake(),
    topic("delete.retention.ms", long(0), "86400000").inherits("log.cleaner.delete.retention.ms"),
    topic(TAKES_DEAD_LETTERS, ValueType::Boolean, "false"),
    topic("file.delete.delay.ms", long(0), "60000").inherits("log.segment.delete.delay.ms")
        .treated(Treatment::NoEffect("no reader outlives a deleted file, so files are removed at once")),
    topic("flush.messages", long(1), FOREVER).inherits("log.flush.interval.messages"),
    topic("flush.ms", long(0), FOREVER).inherits("log.flush.interval.ms")
        .or_else(&[("log.flush.scheduler.interval.ms", 1)]),
    topic("follower.replication.throttled.replicas", ValueType::List, "").treated(NO_THROTTLING),
    topic("index.interval.bytes", int(0), "4096").inherits("log.index.interval.bytes"),
    TopicSetting {
        setting: Setting::optional(INTERNAL_SEGMENT_BYTES, SEGMENT_BYTES).dynamic(), broker_name: None, coarser: &[],
    },
    topic("leader.replication.throttled.replicas", ValueType::List, "").treated(NO_THROTTLING),
    topic("local.retention.bytes", long(-2), "-2").inherits("log.local.retention.bytes").treated(NO_TIERED_STORAGE),
    topic("local.retention.ms", long(-2), "-2").inherits("log.local.retention.ms").treated(NO_TIERED_STORAGE),
    topic("max.compaction.lag.ms", long(1), FOREVER).inherits("log.cleaner.max.compaction.lag.ms"),
    topic("max.decompressed.message.bytes", ValueType::Int { min: 1, max: 2_147_483_639 }, "2147483639").inherits_namesake(),
    topic("max.message.bytes", int(0), "1048588").inherits("message.max.bytes"),
    topic("message.timestamp.after.max.ms", long(0), "3600000").inherits("log.message.timestamp.after.max.ms"),
    topic("message.timestamp.before.max.ms", long(0), FOREVER).inherits("log.message.timestamp.before.max.ms"),
    topic("message.timestamp.type", ValueType::OneOf(&["CreateTime", "LogAppendTime"]), "CreateTime")
        .inherits("log.message.timestamp.type"),
    topic("min.cleanable.dirty.ratio", ValueType::Ratio, "0.5").inherits("log.cleaner.min.cleanable.ratio"),
    topic("min.compaction.lag.ms", long(0), "0").inherits("log.cleaner.min.compaction.lag.ms"),
    topic("min.insync.replicas", int(1), "1").inherits_namesake(),
    topic("preallocate", ValueType::Boolean, "false").inherits("log.preallocate")
        .treated(Treatment::NoEffect("files grow as they are written")),
    topic("remote.copy.lag.bytes", long(-1), "-1").inherits("log.remote.copy.lag.bytes").treated(NO_TIERED_STORAGE),
    topic("remote.copy.lag.ms", long(-1), "0").inherits("log.remote.copy.lag.ms").treated(NO_TIERED_STORAGE),
    topic("remote.log.copy.disable", ValueType::Boolean, "false").treated(NO_TIERED_STORAGE),
    topic("remote.log.delete.on.disable", ValueType::Boolean, "false").treated(NO_TIERED_STORAGE),
    topic("remote.storage.enable", ValueType::Boolean, "false")
        .treated(Treatment::Refused { off: "false", reason: "there is no tiered storage" }),
    topic("retention.bytes", long(i64::MIN), "-1").inherits("log.retention.bytes"),
    topic("retention.ms", long(-1), "604800000").inherits("log.retention.ms")
        .or_else(&[("log.retention.minutes", MINUTE_MS), ("log.retention.hours", HOUR_MS)]),
    topic("segment.bytes", SEGMENT_BYTES, "1073741824").inherits("log.segment.bytes"),
    topic("segment.index.bytes", int(4), "10485760").inherits("log.index.size.max.bytes"),
    topic("segment.jitter.ms", long(0), "0").inherits("log.roll.jitter.ms")
        .or_else(&[("log.roll.jitter.hours", HOUR_MS)]),
    topic("segment.ms", long(1), "604800000").inherits("log.roll.ms").or_else(&[("log.roll.hours", HOUR_MS)]),
    topic("unclean.leader.election.enable", ValueType::Boolean, "false").inherits_namesake(),
];

/// The broker settings that are obeyed, other than those that `TOPIC_SETTINGS` inherit in their own unit.
const BROKER_SETTINGS: &[Setting] = &[
    Setting::optional("advertised.listeners", ValueType::List),
    Setting::new("auto.create.topics.enable", ValueType::Boolean, "true"),
    Setting::new("auto.leader.rebalance.enable", ValueType::Boolean, "true"),
    Setting::optional("broker.id", int(0)),
    Setting::optional("broker.rack", ValueType::Text),
    Setting::new("broker.session.timeout.ms", int(1), "9000"),
    Setting::new("connections.max.idle.ms", long(i64::MIN), "600000"),
    Setting::optional("controller.listener.names", ValueType::List),
    Setting::new("controller.quota.window.num", int(1), "11"),
    Setting::new("controller.quota.window.size.seconds", int(1), "1"),
    Setting::new("default.replication.factor", ValueType::Int { min: 1, max: i16::MAX as i64 }, "1"),
    Setting::new("delegation.token.expiry.check.interval.ms", long(1), "3600000"),
    Setting::new("delegation.token.expiry.time.ms", long(1), "86400000"),
    Setting::new("delegation.token.max.lifetime.ms", long(1), "604800000"),
    Setting::optional("delegation.token.secret.key", ValueType::Opaque),
    Setting::new("delete.topic.enable", ValueType::Boolean, "true"),
    Setting::new("errors.deadletterqueue.auto.create.topics.enable", ValueType::Boolean, "false").dynamic(),
    Setting::new("errors.deadletterqueue.topic.name.prefix", ValueType::Text, "dlq.").dynamic(),
    Setting::new("fetch.max.bytes", int(1024), "57671680"),
    Setting::new("group.consumer.assignors", ValueType::List, "uniform,range"),
    Setting::new("group.consumer.heartbeat.interval.ms", int(1), "5000"),
    Setting::new("group.consumer.max.heartbeat.interval.ms", int(1), "15000"),
    Setting::new("group.consumer.max.session.timeout.ms", int(1), "60000"),
    Setting::new("group.consumer.max.size", int(1), "2147483647"),
    Setting::new("group.consumer.migration.policy", ValueType::Text, "bidirectional"),
    Setting::new("group.consumer.min.heartbeat.interval.ms", int(1), "5000"),
    Setting::new("group.consumer.min.session.timeout.ms", int(1), "45000"),
    Setting::new("group.consumer.session.timeout.ms", int(1), "45000"),
    Setting::new("group.initial.rebalance.delay.ms", int(0), "0"),
    Setting::new("group.max.session.timeout.ms", int(0), "1800000"),
    Setting::new("group.max.size", int(1), "2147483647"),
    Setting::new("group.min.session.timeout.ms", int(0), "6000"),
    Setting::new("group.share.delivery.count.limit", ValueType::Int { min: 2, max: 10 }, "5"),
    Setting::new("group.share.heartbeat.interval.ms", int(1), "5000"),
    Setting::new("group.share.max.delivery.count.limit", ValueType::Int { min: 5, max: 25 }, "10"),
    Setting::new("group.share.max.heartbeat.interval.ms", int(1), "15000"),
    Setting::new("group.share.max.partition.max.record.locks", ValueType::Int { min: 2000, max: 10_000 }, "4000"),
    Setting::new("group.share.max.record.lock.duration.ms", ValueType::Int { min: 30_000, max: 3_600_000 }, "60000"),
    Setting::new("group.share.max.session.timeout.ms", int(1), "60000"),
    Setting::new("group.share.max.share.sessions", int(1), "2000"),
    Setting::new("group.share.max.size", ValueType::Int { min: 1, max: 1000 }, "200"),
    Setting::new("group.share.min.delivery.count.limit", ValueType::Int { min: 2, max: 5 }, "2"),
    Setting::new("group.share.min.heartbeat.interval.ms", int(1), "5000"),
    Setting::new("group.share.min.partition.max.record.locks", ValueType::Int { min: 100, max: 2000 }, "100"),
    Setting::new("group.share.min.record.lock.duration.ms", ValueType::Int { min: 1000, max: 30_000 }, "15000"),
    Setting::new("group.share.min.session.timeout.ms", int(1), "45000"),
    Setting::new("group.share.partition.max.record.locks", ValueType::Int { min: 100, max: 10_000 }, "2000"),
    Setting::new("group.share.record.lock.duration.ms", ValueType::Int { min: 1000, max: 3_600_000 }, "30000"),
    Setting::new("group.share.session.timeout.ms", int(1), "45000"),
    Setting::new("leader.imbalance.check.interval.seconds", long(1), "300"),
    Setting::optional("listener.security.protocol.map", ValueType::Text),
    Setting::optional("listeners", ValueType::List),
    Setting::new("log.cleaner.backoff.ms", long(0), "15000").dynamic(),
    Setting::new("log.cleaner.dedupe.buffer.size", long(1024), "134217728").dynamic(),
    Setting::new("log.cleaner.enable", ValueType::Boolean, "true"),
    Setting::new("log.cleaner.io.buffer.size", int(0), "524288").dynamic(),
    Setting::optional("log.dir", ValueType::List),
    Setting::optional("log.dirs", ValueType::List),
    Setting::new("log.flush.offset.checkpoint.interval.ms", int(0), "60000"),
    Setting::new("log.flush.scheduler.interval.ms", long(0), FOREVER),
    Setting::new("log.flush.start.offset.checkpoint.interval.ms", int(0), "60000"),
    Setting::optional("log.initial.task.delay.ms", long(0)),
    Setting::new("log.retention.check.interval.ms", long(1), "300000"),
    Setting::new("log.retention.hours", int(-1), "168"),
    Setting::optional("log.retention.minutes", int(-1)),
    Setting::new("log.roll.hours", int(1), "168"),
    Setting::new("log.roll.jitter.hours", int(0), "0"),
    Setting::new("max.connection.creation.rate", int(0), "2147483647").dynamic(),
    Setting::new("max.connections", int(0), "10000").dynamic(),
    Setting::new("max.connections.per.ip", int(0), "2147483647").dynamic(),
    Setting::new("max.connections.per.ip.overrides", ValueType::CountsByAddress, "").dynamic(),
    Setting::new("max.incremental.fetch.session.cache.slots", int(0), "1000"),
    Setting::optional("node.id", int(0)),
    Setting::new("num.partitions", int(1), "1"),
    Setting::new("offset.metadata.max.bytes", int(0), "4096"),
    Setting::new("offsets.commit.timeout.ms", int(1), "5000"),
    Setting::new("offsets.retention.check.interval.ms", long(1), "600000"),
    Setting::new("offsets.retention.minutes", int(1), "10080"),
    Setting::new("offsets.topic.num.partitions", int(1), "50"),
    Setting::optional("offsets.topic.replication.factor", ValueType::Short { min: 1 }),
    Setting::new("offsets.topic.segment.bytes", SEGMENT_BYTES, "104857600"),
    // Kafka has no such setting, since it has no broker in memory.
    Setting::new("ottla.memory.max.bytes", long(1), "536870912").dynamic(),
    Setting::new("producer.id.expiration.check.interval.ms", int(1), "600000"),
    Setting::new("producer.id.expiration.ms", int(1), "86400000").dynamic(),
    Setting::new("queued.max.request.bytes", long(-1), "134217728"),
    Setting::new("quota.window.num", int(1), "11"),
    Setting::new("quota.window.size.seconds", int(1), "1"),
    Setting::new("replica.fetch.backoff.ms", int(0), "1000"),
    Setting::new("replica.fetch.max.bytes", int(0), "1048576"),
    Setting::new("replica.lag.time.max.ms", long(1), "30000"),
    Setting::optional("replica.selector.class", ValueType::OneOf(&[RACK_AWARE_SELECTOR])),
    Setting::new("socket.request.max.bytes", int(1), "104857600"),
    Setting::new("transaction.max.timeout.ms", int(1), "900000"),
    Setting::new("transaction.state.log.min.isr", int(1), "1"),
    Setting::new("transaction.state.log.num.partitions", int(1), "50"),
    Setting::optional("transaction.state.log.replication.factor", ValueType::Short { min: 1 }),
    Setting::new("transaction.state.log.segment.bytes", SEGMENT_BYTES, "104857600"),
    Setting::new("transactional.id.expiration.ms", int(1), "604800000"),
];

pub(crate) fn topic_setting(name: &str) -> Option<&'static TopicSetting> {
    TOPIC_SETTINGS.iter().find(|row| row.setting.name == name)
}

/// The broker settings that have a type and a default.
pub(crate) fn typed_broker_settings() -> impl Iterator<Item = Setting> {
    BROKER_SETTINGS
        .iter()
        .chain(SECURITY_SETTINGS)
        .copied()
        .chain(TOPIC_SETTINGS.iter().filter_map(TopicSetting::as_broker_setting))
}

pub(crate) fn broker_settings() -> impl Iterator<Item = Setting> {
    let unsupported = UNSUPPORTED.iter().flat_map(|&(treatment, names)| {
        names.split_whitespace().map(move |name| {
            let alterable = ALTERABLE.iter().find(|setting| setting.name == name).map(|setting| setting.dynamic());
            alterable.unwrap_or(Setting::optional(name, ValueType::Opaque)).treated(treatment)
        })
    });
    typed_broker_settings().chain(unsupported)
}

pub(crate) fn broker_setting(name: &str) -> Option<Setting> {
    broker_settings().find(|setting| setting.name == name).or_else(|| for_one_listener(name))
}

/// The row of a broker setting, found while compiling, so that a misspelt name does not build.
macro_rules! broker_row {
    ($name:expr) => {
        const { $crate::settings::table::known_broker_setting($name) }
    };
}

/// The row of a topic setting, found while compiling.
macro_rules! topic_row {
    ($name:expr) => {
        const { $crate::settings::table::known_topic_setting($name) }
    };
}
pub(super) use {broker_row, topic_row};

pub(super) const fn known_broker_setting(name: &str) -> &'static Setting {
    let mut index = 0;
    while !BROKER_SETTINGS[index].name.eq_ignore_ascii_case(name) {
        index += 1;
    }
    &BROKER_SETTINGS[index]
}

pub(super) const fn known_topic_setting(name: &str) -> &'static TopicSetting {
    let mut index = 0;
    while !TOPIC_SETTINGS[index].setting.name.eq_ignore_ascii_case(name) {
        index += 1;
    }
    &TOPIC_SETTINGS[index]
}

/// `listener.name.<listener>.[<mechanism>.]<setting>` narrows a network or security setting to one listener.
fn for_one_listener(name: &str) -> Option<Setting> {
    let (_listener, rest) = name.strip_prefix("listener.name.")?.split_once('.')?;
    let without_mechanism = rest.split_once('.').map(|(_mechanism, setting)| setting);
    let is_for_network =
        |name| ["max.connections", "max.connection.creation.rate", "num.network.threads"].contains(&name);
    broker_settings()
        .filter(|it| matches!(it.kind, ValueType::Opaque) || is_security_setting(it.name) || is_for_network(it.name))
        .find(|setting| setting.name == rest || Some(setting.name) == without_mechanism)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::settings::Scope;

    #[test]
    fn every_default_passes_its_own_check_unchanged() {
        for setting in
            [Scope::Broker, Scope::Topic, Scope::Group, Scope::ClientMetrics].into_iter().flat_map(Scope::all)
        {
            if let Some(default) = setting.default {
                assert_eq!(setting.check(default).as_deref(), Ok(default), "{}", setting.name);
            }
        }
    }

    #[test]
    fn no_broker_setting_has_two_rows() {
        let mut seen = BTreeSet::new();
        for setting in broker_settings() {
            assert!(seen.insert(setting.name), "{}", setting.name);
        }
    }
}
