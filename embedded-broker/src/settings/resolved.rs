//! The settings that are obeyed, in the types in which they are used.

use std::{collections::BTreeMap, net::IpAddr, ops::RangeInclusive, time::Duration};

use ottla_protocol::compression::Compression;
use ottla_security::Secret;
use ottla_settings::{Problems, value::list};
use ottla_storage::LogConfig;

use super::{
    INTERNAL_SEGMENT_BYTES, Layers, MAX_NEW_PARTITIONS, NewTopic, OFFSETS_TOPIC, Placement, TRANSACTIONS_TOPIC, Values,
    definition::counts_by_address,
    share::ShareSettings,
    table::{RACK_AWARE_SELECTOR, broker_row, topic_row},
};

/// Kafka's wait before the first retention check.
const INITIAL_TASK_DELAY_MS: i64 = 30_000;

#[derive(Debug)]
pub(crate) struct NodeSettings {
    pub(crate) layers: Layers,
    pub(crate) node_id: i32,
    pub(crate) node_count: usize,
    pub(crate) rack: Option<String>,
    pub(crate) auto_create_topics: bool,
    pub(crate) delete_topics: bool,
    pub(crate) num_partitions: i32,
    pub(crate) replication_factor: i16,
    pub(crate) max_request_bytes: usize,
    /// For all large requests together.
    pub(crate) max_queued_bytes: usize,
    /// For the logs of a broker that has no data directory.
    pub(crate) max_memory_bytes: u64,
    /// `i64::MAX` is no limit.
    pub(crate) max_idle_ms: i64,
    pub(crate) connections: ConnectionSettings,
    pub(crate) quotas: QuotaSettings,
    /// `None` without `delegation.token.secret.key`, which turns delegation tokens on.
    pub(crate) tokens: Option<TokenSettings>,
    pub(crate) fetch_max_bytes: usize,
    pub(crate) first_retention_check_ms: i64,
    pub(crate) retention_check_interval_ms: i64,
    pub(crate) producer_check_interval_ms: i64,
    pub(crate) cleaner_enabled: bool,
    pub(crate) cleaner_backoff_ms: i64,
    pub(crate) checkpoint_interval_ms: i64,
    pub(crate) fetch_session_slots: usize,
    pub(crate) replication: ReplicationSettings,
    pub(crate) groups: GroupSettings,
    pub(crate) shares: ShareSettings,
    pub(crate) transactions: TransactionSettings,
}

#[derive(Debug)]
pub(crate) struct ConnectionSettings {
    pub(crate) max: usize,
    pub(crate) max_per_address: usize,
    pub(crate) max_by_address: BTreeMap<IpAddr, usize>,
    /// New connections in a second.
    pub(crate) max_rate: i32,
}

/// For how long a client that was idle may exceed its rate is that of Kafka's windows together.
#[derive(Debug)]
pub(crate) struct QuotaSettings {
    pub(crate) window_ms: i64,
    pub(crate) burst_ms: i64,
    pub(crate) mutation_burst_ms: i64,
}

#[derive(Debug)]
pub(crate) struct TokenSettings {
    pub(crate) secret_key: Secret,
    pub(crate) max_lifetime_ms: i64,
    pub(crate) renewal_ms: i64,
    pub(crate) check_interval_ms: i64,
}

#[derive(Debug)]
pub(crate) struct ReplicationSettings {
    pub(crate) max_lag_ms: i64,
    /// How long a node may be cut off from the controller before it is fenced.
    pub(crate) session_timeout_ms: i64,
    pub(crate) fetch_max_bytes: usize,
    pub(crate) fetch_backoff_ms: i64,
    /// How often partitions go back to their preferred leaders, if they do.
    pub(crate) rebalance_interval_ms: Option<i64>,
    /// Whether a consumer is sent to a follower in its own rack (KIP-392).
    pub(crate) is_rack_aware: bool,
}

#[derive(Debug)]
pub(crate) struct TransactionSettings {
    pub(crate) max_timeout_ms: i32,
    pub(crate) id_expiration_ms: i64,
}

#[derive(Debug, Clone)]
pub(crate) struct GroupSettings {
    pub(crate) session_timeouts_ms: RangeInclusive<i32>,
    pub(crate) initial_rebalance_delay_ms: i32,
    pub(crate) max_size: usize,
    pub(crate) consumer_max_size: usize,
    pub(crate) consumer_session_timeout_ms: i32,
    pub(super) consumer_heartbeat_interval_ms: i32,
    /// What a group's own settings may be.
    pub(super) consumer_session_timeouts_ms: RangeInclusive<i32>,
    pub(super) consumer_heartbeat_intervals_ms: RangeInclusive<i32>,
    /// Whether a classic group with members may become a consumer group, and the reverse.
    pub(crate) may_upgrade: bool,
    pub(crate) may_downgrade: bool,
    /// The first is the default.
    pub(crate) assignors: Vec<String>,
    pub(crate) offset_metadata_max_bytes: usize,
    pub(crate) commit_timeout_ms: i64,
    pub(crate) offsets_retention_ms: i64,
    pub(crate) offsets_retention_check_interval_ms: i64,
}

impl NodeSettings {
    pub(crate) fn new(layers: Layers, node_count: usize) -> Self {
        let retention_check_interval_ms: i64 = layers.get(broker_row!("log.retention.check.interval.ms"));
        let checkpoint_intervals = [
            broker_row!("log.flush.offset.checkpoint.interval.ms"),
            broker_row!("log.flush.start.offset.checkpoint.interval.ms"),
        ];
        let window_ms = layers.get::<i64>(broker_row!("quota.window.size.seconds")) * 1000;
        let mutation_window_ms = layers.get::<i64>(broker_row!("controller.quota.window.size.seconds")) * 1000;
        let secret_key = layers.optional::<String>(broker_row!("delegation.token.secret.key"));
        let migration = layers.get::<String>(broker_row!("group.consumer.migration.policy")).to_lowercase();
        Self {
            node_id: layers.optional(broker_row!("node.id")).or(layers.optional(broker_row!("broker.id"))).unwrap_or(1),
            node_count,
            rack: layers.optional(broker_row!("broker.rack")).filter(|rack: &String| !rack.is_empty()),
            auto_create_topics: layers.get(broker_row!("auto.create.topics.enable")),
            delete_topics: layers.get(broker_row!("delete.topic.enable")),
            num_partitions: layers.get(broker_row!("num.partitions")),
            replication_factor: layers.get(broker_row!("default.replication.factor")),
            max_request_bytes: layers.get(broker_row!("socket.request.max.bytes")),
            max_queued_bytes: layers
                .optional(broker_row!("queued.max.request.bytes"))
                .filter(|&bytes| bytes > 0)
                .unwrap_or(usize::MAX),
            max_memory_bytes: layers.get(broker_row!("ottla.memory.max.bytes")),
            max_idle_ms: Some(layers.get(broker_row!("connections.max.idle.ms")))
                .filter(|&ms| ms >= 0)
                .unwrap_or(i64::MAX),
            connections: ConnectionSettings {
                max: layers.get(broker_row!("max.connections")),
                max_per_address: layers.get(broker_row!("max.connections.per.ip")),
                max_by_address: counts_by_address(
                    &layers.get::<String>(broker_row!("max.connections.per.ip.overrides")),
                )
                .unwrap_or_default(),
                max_rate: layers.get(broker_row!("max.connection.creation.rate")),
            },
            quotas: QuotaSettings {
                window_ms,
                burst_ms: window_ms.saturating_mul((layers.get::<i64>(broker_row!("quota.window.num")) - 1).max(1)),
                mutation_burst_ms: mutation_window_ms
                    .saturating_mul(layers.get(broker_row!("controller.quota.window.num"))),
            },
            tokens: secret_key.filter(|key| !key.is_empty()).map(|key| TokenSettings {
                secret_key: key.into(),
                max_lifetime_ms: layers.get(broker_row!("delegation.token.max.lifetime.ms")),
                renewal_ms: layers.get(broker_row!("delegation.token.expiry.time.ms")),
                check_interval_ms: layers.get(broker_row!("delegation.token.expiry.check.interval.ms")),
            }),
            fetch_max_bytes: layers.get(broker_row!("fetch.max.bytes")),
            // Someone who asks for a check every second should not have to wait half a minute for the first.
            first_retention_check_ms: layers
                .optional(broker_row!("log.initial.task.delay.ms"))
                .unwrap_or(INITIAL_TASK_DELAY_MS.min(retention_check_interval_ms)),
            retention_check_interval_ms,
            producer_check_interval_ms: layers.get(broker_row!("producer.id.expiration.check.interval.ms")),
            cleaner_enabled: layers.get(broker_row!("log.cleaner.enable")),
            cleaner_backoff_ms: layers.get(broker_row!("log.cleaner.backoff.ms")),
            checkpoint_interval_ms: checkpoint_intervals
                .map(|setting| layers.get(setting))
                .into_iter()
                .fold(i64::MAX, i64::min),
            fetch_session_slots: layers.get(broker_row!("max.incremental.fetch.session.cache.slots")),
            replication: ReplicationSettings {
                max_lag_ms: layers.get(broker_row!("replica.lag.time.max.ms")),
                session_timeout_ms: layers.get(broker_row!("broker.session.timeout.ms")),
                fetch_max_bytes: layers.get(broker_row!("replica.fetch.max.bytes")),
                // No wait at all would spin on a failing disk.
                fetch_backoff_ms: layers.get::<i64>(broker_row!("replica.fetch.backoff.ms")).max(1),
                rebalance_interval_ms: (layers.get::<bool>(broker_row!("auto.leader.rebalance.enable"))).then(|| {
                    layers.get::<i64>(broker_row!("leader.imbalance.check.interval.seconds")).saturating_mul(1000)
                }),
                is_rack_aware: layers
                    .optional(broker_row!("replica.selector.class"))
                    .is_some_and(|it: String| it == RACK_AWARE_SELECTOR),
            },
            groups: GroupSettings {
                session_timeouts_ms: layers.get(broker_row!("group.min.session.timeout.ms"))
                    ..=layers.get(broker_row!("group.max.session.timeout.ms")),
                initial_rebalance_delay_ms: layers.get(broker_row!("group.initial.rebalance.delay.ms")),
                max_size: layers.get(broker_row!("group.max.size")),
                consumer_max_size: layers.get(broker_row!("group.consumer.max.size")),
                consumer_session_timeout_ms: layers.get(broker_row!("group.consumer.session.timeout.ms")),
                consumer_heartbeat_interval_ms: layers.get(broker_row!("group.consumer.heartbeat.interval.ms")),
                consumer_session_timeouts_ms: layers.get(broker_row!("group.consumer.min.session.timeout.ms"))
                    ..=layers.get(broker_row!("group.consumer.max.session.timeout.ms")),
                consumer_heartbeat_intervals_ms: layers.get(broker_row!("group.consumer.min.heartbeat.interval.ms"))
                    ..=layers.get(broker_row!("group.consumer.max.heartbeat.interval.ms")),
                may_upgrade: ["bidirectional", "upgrade"].contains(&migration.as_str()),
                may_downgrade: ["bidirectional", "downgrade"].contains(&migration.as_str()),
                assignors: ottla_settings::value::list(&layers.get::<String>(broker_row!("group.consumer.assignors")))
                    .map(String::from)
                    .collect(),
                offset_metadata_max_bytes: layers.get(broker_row!("offset.metadata.max.bytes")),
                commit_timeout_ms: layers.get(broker_row!("offsets.commit.timeout.ms")),
                offsets_retention_ms: layers.get::<i64>(broker_row!("offsets.retention.minutes")) * 60_000,
                offsets_retention_check_interval_ms: layers.get(broker_row!("offsets.retention.check.interval.ms")),
            },
            shares: ShareSettings::new(&layers),
            transactions: TransactionSettings {
                max_timeout_ms: layers.get(broker_row!("transaction.max.timeout.ms")),
                id_expiration_ms: layers.get(broker_row!("transactional.id.expiration.ms")),
            },
            layers,
        }
    }

    /// Notes the values that are good alone and cannot be obeyed together, or on so few nodes.
    pub(crate) fn check_conflicts(&self, problems: &mut Problems) {
        let layers = &self.layers;
        if layers.optional(broker_row!("broker.id")).is_some_and(|id: i32| id != self.node_id) {
            problems.push("broker.id and node.id are two names for one setting, and they differ");
        }
        if self.groups.consumer_heartbeat_interval_ms >= self.groups.consumer_session_timeout_ms {
            problems.push("group.consumer.heartbeat.interval.ms must be less than group.consumer.session.timeout.ms");
        }
        self.shares.check_group(&Values::new(), problems);
        let migration: String = layers.get(broker_row!("group.consumer.migration.policy"));
        if !self.groups.may_upgrade && !self.groups.may_downgrade && !migration.eq_ignore_ascii_case("disabled") {
            let reason = "expected one of bidirectional, upgrade, downgrade, disabled";
            problems.bad_value("group.consumer.migration.policy", &migration, reason);
        }
        let assignors = &self.groups.assignors;
        if assignors.is_empty() || assignors.iter().any(|name| name != "uniform" && name != "range") {
            problems.push("group.consumer.assignors must list uniform, range or both");
        }
        if self.groups.session_timeouts_ms.is_empty() {
            problems.push("group.min.session.timeout.ms is above group.max.session.timeout.ms");
        }
        for setting in
            [broker_row!("offsets.topic.replication.factor"), broker_row!("transaction.state.log.replication.factor")]
        {
            if let Some(factor) = layers.optional::<usize>(setting).filter(|&factor| factor > self.node_count) {
                let nodes =
                    if self.node_count == 1 { "is one node".into() } else { format!("are {} nodes", self.node_count) };
                let reason = format!("there {nodes}, so no client could ever find its coordinator");
                problems.bad_value(setting.name, &factor.to_string(), reason);
            }
        }
        for setting in [
            broker_row!("num.partitions"),
            broker_row!("offsets.topic.num.partitions"),
            broker_row!("transaction.state.log.num.partitions"),
        ] {
            if layers.get::<usize>(setting) > MAX_NEW_PARTITIONS {
                problems.bad_value(
                    setting.name,
                    &layers.get::<String>(setting),
                    format!("expected at most {MAX_NEW_PARTITIONS}"),
                );
            }
        }
        TopicSettings::new(layers, &Values::new()).check_conflicts(problems);
    }

    /// A limit on connections that `listener.name.<listener>.` narrows to one listener.
    pub(crate) fn listener_limit<T: std::str::FromStr>(&self, listener: &str, name: &str) -> Option<T> {
        let name = format!("listener.name.{}.{name}", listener.to_lowercase());
        self.layers.broker_sources(&name, None).next()?.value.parse().ok()
    }

    /// As many replicas as there are nodes, up to three.
    pub(crate) fn safe_factor(&self) -> i16 {
        self.node_count.min(3) as i16
    }

    pub(crate) fn new_topic(&self, name: &str, partitions: i32) -> NewTopic {
        let placement = Placement::Spread { partitions, replication_factor: self.replication_factor };
        NewTopic { name: name.to_owned(), placement, settings: Values::new() }
    }

    /// A coordinator's topic starts with its own settings whoever creates it, or retention would delete its state.
    pub(crate) fn initial_settings(&self, name: &str) -> Values {
        self.coordinator_topic(name).map(|topic| topic.settings).unwrap_or_default()
    }

    /// `None` unless a coordinator keeps its state in a topic of this name.
    pub(crate) fn coordinator_topic(&self, name: &str) -> Option<NewTopic> {
        let layers = &self.layers;
        let (partitions, factor, segment_bytes, compression) = match name {
            OFFSETS_TOPIC => (
                broker_row!("offsets.topic.num.partitions"),
                broker_row!("offsets.topic.replication.factor"),
                broker_row!("offsets.topic.segment.bytes"),
                "producer",
            ),
            TRANSACTIONS_TOPIC => (
                broker_row!("transaction.state.log.num.partitions"),
                broker_row!("transaction.state.log.replication.factor"),
                broker_row!("transaction.state.log.segment.bytes"),
                "uncompressed",
            ),
            _ => return None,
        };
        let replication_factor = layers.optional(factor).unwrap_or(self.safe_factor());
        let placement = Placement::Spread { partitions: layers.get(partitions), replication_factor };
        let mut settings = Values::new();
        settings.insert("cleanup.policy".into(), "compact".into());
        settings.insert("compression.type".into(), compression.into());
        settings.insert("segment.bytes".into(), layers.get(segment_bytes));
        if name == TRANSACTIONS_TOPIC {
            settings.insert("min.insync.replicas".into(), layers.get(broker_row!("transaction.state.log.min.isr")));
        }
        Some(NewTopic { name: name.into(), placement, settings })
    }
}

#[derive(Debug)]
pub(crate) struct TopicSettings {
    pub(crate) log: LogConfig,
    /// The codec to store with, and its level. `None` keeps the producer's.
    pub(crate) compression: Option<(Compression, Option<i32>)>,
    pub(crate) max_message_bytes: usize,
    pub(crate) max_decompressed_record_bytes: usize,
    pub(crate) log_append_time: bool,
    pub(crate) timestamp_before_max_ms: i64,
    pub(crate) timestamp_after_max_ms: i64,
    pub(crate) min_in_sync_replicas: usize,
}

impl TopicSettings {
    pub(crate) fn new(layers: &Layers, own: &Values) -> Self {
        let text = |row| layers.topic_value(row, own).0.unwrap_or_default();
        let compression = match &*text(topic_row!("compression.type")) {
            "uncompressed" => Some(Compression::None),
            codec => codec.parse().ok(),
        };
        let level = |codec| match codec {
            Compression::Gzip => Some(layers.get_for_topic(topic_row!("compression.gzip.level"), own)),
            Compression::Lz4 => Some(layers.get_for_topic(topic_row!("compression.lz4.level"), own)),
            Compression::Zstd => Some(layers.get_for_topic(topic_row!("compression.zstd.level"), own)),
            _ => None,
        };
        Self {
            log: log_config(layers, own),
            compression: compression.map(|codec| (codec, level(codec))),
            max_message_bytes: layers.get_for_topic(topic_row!("max.message.bytes"), own),
            max_decompressed_record_bytes: layers.get_for_topic(topic_row!("max.decompressed.message.bytes"), own),
            log_append_time: text(topic_row!("message.timestamp.type")) == "LogAppendTime",
            timestamp_before_max_ms: layers.get_for_topic(topic_row!("message.timestamp.before.max.ms"), own),
            timestamp_after_max_ms: layers.get_for_topic(topic_row!("message.timestamp.after.max.ms"), own),
            min_in_sync_replicas: layers.get_for_topic(topic_row!("min.insync.replicas"), own),
        }
    }

    pub(super) fn check_conflicts(&self, problems: &mut Problems) {
        if self.log.max_compaction_lag.is_some_and(|max_lag| max_lag < self.log.min_compaction_lag) {
            problems.push("min.compaction.lag.ms is above max.compaction.lag.ms");
        }
        if !cfg!(feature = "zstd") && matches!(self.compression, Some((Compression::Zstd, _))) {
            problems.bad_value("compression.type", "zstd", "this needs the cargo feature `zstd`, which is turned off");
        }
    }
}

fn log_config(layers: &Layers, own: &Values) -> LogConfig {
    let number = |row| layers.get_for_topic::<u64>(row, own);
    let duration = |row| Duration::from_millis(number(row));
    // Kafka says "no limit" with a negative number for some settings, and with the largest one for others.
    let limit = |row| u64::try_from(layers.get_for_topic::<i64>(row, own)).ok().filter(|&n| n != i64::MAX as u64);
    let mut delete = false;
    let mut compact = false;
    for policy in list(&layers.topic_value(topic_row!("cleanup.policy"), own).0.unwrap_or_default()) {
        delete |= policy == "delete";
        compact |= policy == "compact";
    }
    let internal_segment_bytes = own.get(INTERNAL_SEGMENT_BYTES).and_then(|bytes| bytes.parse().ok());
    LogConfig {
        segment_bytes: internal_segment_bytes.unwrap_or_else(|| number(topic_row!("segment.bytes"))),
        segment_age: duration(topic_row!("segment.ms")),
        segment_jitter: duration(topic_row!("segment.jitter.ms")),
        segment_index_bytes: number(topic_row!("segment.index.bytes")),
        index_interval_bytes: number(topic_row!("index.interval.bytes")),
        flush_messages: limit(topic_row!("flush.messages")),
        flush_interval: limit(topic_row!("flush.ms")).map(Duration::from_millis),
        delete,
        retention: limit(topic_row!("retention.ms")).map(Duration::from_millis),
        retention_bytes: limit(topic_row!("retention.bytes")),
        compact,
        delete_retention: duration(topic_row!("delete.retention.ms")),
        min_cleanable_dirty_ratio: layers.get_for_topic(topic_row!("min.cleanable.dirty.ratio"), own),
        min_compaction_lag: duration(topic_row!("min.compaction.lag.ms")),
        max_compaction_lag: limit(topic_row!("max.compaction.lag.ms")).map(Duration::from_millis),
        dedupe_buffer_bytes: layers.get(broker_row!("log.cleaner.dedupe.buffer.size")),
        compaction_step_bytes: layers.get(broker_row!("log.cleaner.io.buffer.size")),
        producer_expiration: Duration::from_millis(layers.get(broker_row!("producer.id.expiration.ms"))),
    }
}
