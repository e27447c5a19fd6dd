//! The settings that Ottla obeys, under Kafka's name and then librdkafka's.

use std::{sync::Arc, time::Duration};

use ottla_protocol::compression::{self, Compression};
use ottla_settings::value::{boolean, list, milliseconds, number, one_of};

use super::{Acks, Config, GroupProtocol, IsolationLevel, KeyHash, Keyless, OffsetReset, ProducerConfig};
use crate::{
    assignor::{self, AnyAssignor},
    time::FOREVER,
};

/// Which builders a setting means something to. `Client::builder()` takes them all, and passes them on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    /// Shared by all of a client's producers and consumers.
    Client,
    /// A producer or consumer may have its own value.
    Any,
    Producer,
    /// A share consumer obeys some of these too.
    Consumer,
    ShareConsumer,
}

pub(super) struct SupportedSetting {
    pub(super) names: &'static [&'static str],
    pub(super) scope: Scope,
    pub(super) apply: fn(&mut Config, &str) -> Result<(), String>,
}

pub(super) fn find(name: &str) -> Option<&'static SupportedSetting> {
    SETTINGS.iter().find(|setting| setting.names.contains(&name))
}

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    SETTINGS.iter().flat_map(|setting| setting.names).copied()
}

/// `scope: "name" | "alias" => field = value;`, where the value is an expression of the setting's text.
macro_rules! settings {
    (|$config:ident, $text:ident| $($scope:ident: $($name:literal)|+ => $apply:expr;)*) => {
        static SETTINGS: &[SupportedSetting] = &[$(SupportedSetting {
            names: &[$($name),+],
            scope: Scope::$scope,
            apply: |$config, $text| {
                $apply;
                Ok(())
            },
        }),*];
    };
}

settings! { |c, text|
    Client: "bootstrap.servers" | "metadata.broker.list" => c.bootstrap_servers = Some(text.to_owned());
    Client: "metadata.max.age.ms" | "topic.metadata.refresh.interval.ms" => c.network.metadata_max_age = or_never(text, "-1")?;
    Client: "metadata.recovery.strategy" => c.network.rebootstrap = one_of(text, &[("rebootstrap", true), ("none", false)])?;
    Client: "metadata.recovery.rebootstrap.trigger.ms" => c.network.rebootstrap_trigger = wait(text)?;
    Client: "metadata.cluster.check.enable" => c.network.checks_cluster = boolean(text)?;

    Any: "client.id" => c.network.client_id = wire_string(text)?;
    Any: "request.timeout.ms" | "socket.timeout.ms" => c.network.request_timeout = timeout(text)?;
    Any: "default.api.timeout.ms" => c.network.api_timeout = timeout(text)?;
    Any: "socket.connection.setup.timeout.ms" => c.network.setup_timeout = timeout(text)?;
    Any: "connections.max.idle.ms" => c.network.max_idle = or_never(if text == "0" { "-1" } else { text }, "-1")?;
    Any: "retry.backoff.ms" => c.network.retry_backoff = wait(text)?;
    Any: "retry.backoff.max.ms" => c.network.retry_backoff_max = Some(wait(text)?);
    Any: "reconnect.backoff.ms" => c.network.reconnect_backoff = wait(text)?;
    Any: "reconnect.backoff.max.ms" => c.network.reconnect_backoff_max = Some(wait(text)?);
    Any: "allow.auto.create.topics" => c.network.auto_create_topics = boolean(text)?;
    Any: "enable.metrics.push" => c.network.pushes_metrics = boolean(text)?;
    Any: "receive.message.max.bytes" => c.network.max_response_bytes = size(text, 1000)?;
    Any: "socket.keepalive.enable" => c.network.tcp.keepalive = boolean(text)?;
    Any: "socket.nagle.disable" => c.network.tcp.nagle = !boolean(text)?;
    Any: "send.buffer.bytes" | "socket.send.buffer.bytes" => c.network.tcp.send_buffer_bytes = socket_buffer(text)?;
    Any: "receive.buffer.bytes" | "socket.receive.buffer.bytes" => c.network.tcp.receive_buffer_bytes = socket_buffer(text)?;

    Producer: "acks" | "request.required.acks" => c.producer.acks = Acks::parse(text)?;
    Producer: "enable.idempotence" => c.producer.idempotence = Some(boolean(text)?);
    Producer: "transactional.id" => c.producer.transactional_id = Some(name(text)?);
    Producer: "transaction.timeout.ms" => c.producer.transaction_timeout = timeout(text)?;
    Producer: "batch.size" => c.producer.batch_bytes = or_auto(text, |text| size(text, 0))?;
    Producer: "batch.num.messages" => c.producer.batch_records = number(text, 1..=i32::MAX)?;
    Producer: "linger.ms" | "queue.buffering.max.ms" => c.producer.linger = or_auto(text, fractional_wait)?;
    Producer: "buffer.memory" => c.producer.buffer_bytes = number(text, 1..=isize::MAX as usize)?;
    Producer: "queue.buffering.max.kbytes" => c.producer.buffer_bytes = size(text, 1)?.saturating_mul(1024);
    Producer: "max.block.ms" => c.producer.max_block = wait(text)?;
    Producer: "max.request.size" | "message.max.bytes" => c.producer.max_request_bytes = size(text, 1)?;
    Producer: "delivery.timeout.ms" | "message.timeout.ms" => c.producer.delivery_timeout = or_auto(text, delivery_timeout)?;
    Producer: "retries" | "message.send.max.retries" => c.producer.retries = number(text, 0..=u32::MAX)?;
    Producer: "max.in.flight.requests.per.connection" | "max.in.flight" => c.producer.max_in_flight = size(text, 1)?;
    Producer: "metadata.max.idle.ms" => c.producer.topic_max_idle = long_wait(text, 5000)?;
    Producer: "compression.type" | "compression.codec" => c.producer.compression = text.parse::<Compression>().map_err(|expected| expected.to_string())?;
    Producer: "compression.gzip.level" => set_level(&mut c.producer, Compression::Gzip, text)?;
    Producer: "compression.lz4.level" => set_level(&mut c.producer, Compression::Lz4, text)?;
    Producer: "compression.zstd.level" => set_level(&mut c.producer, Compression::Zstd, text)?;
    Producer: "compression.level" => c.producer.compression_level = Some(number(text, -131_072..=22)?).filter(|level| *level != -1);
    Producer: "partitioner" => set_partitioner(&mut c.producer, text)?;
    Producer: "partitioner.class" => set_partitioner_class(&mut c.producer, text)?;
    Producer: "partitioner.keyless" => c.producer.keyless = Keyless::parse(text)?;
    Producer: "partitioner.ignore.keys" => c.producer.ignore_keys = boolean(text)?;
    Producer: "partitioner.adaptive.partitioning.enable" => c.producer.adaptive_partitioning = boolean(text)?;

    Consumer: "group.id" => c.consumer.group = Some(name(text)?);
    Consumer: "auto.offset.reset" => c.consumer.offset_reset = Some(OffsetReset::parse(text)?);
    Consumer: "enable.auto.commit" | "auto.commit.enable" => c.consumer.auto_commit = Some(boolean(text)?);
    Consumer: "enable.auto.offset.store" => c.consumer.stores_offsets = boolean(text)?;
    Consumer: "enable.partition.eof" => c.consumer.reports_ends = boolean(text)?;
    Consumer: "auto.commit.interval.ms" => c.consumer.auto_commit_interval = timeout(text)?;
    Consumer: "isolation.level" => c.consumer.isolation = IsolationLevel::parse(text)?;
    Consumer: "session.timeout.ms" => c.consumer.session_timeout = timeout(text)?;
    Consumer: "heartbeat.interval.ms" => c.consumer.heartbeat_interval = Some(timeout(text)?);
    Consumer: "max.poll.interval.ms" => (c.consumer.max_poll_interval, c.consumer.is_max_poll_interval_set) = (timeout(text)?, true);
    Consumer: "max.poll.records" => c.consumer.max_poll_records = Some(size(text, 1)?);
    Consumer: "fetch.min.bytes" => c.consumer.fetch_min_bytes = number(text, 0..=i32::MAX)?;
    Consumer: "fetch.max.bytes" => c.consumer.fetch_max_bytes = number(text, 0..=i32::MAX)?;
    Consumer: "max.partition.fetch.bytes" | "fetch.message.max.bytes" => c.consumer.partition_fetch_bytes = number(text, 0..=i32::MAX)?;
    Consumer: "fetch.max.wait.ms" | "fetch.wait.max.ms" => c.consumer.fetch_max_wait = milliseconds(text, 0..=MAX_WIRE_MS)?;
    Consumer: "queued.max.messages.kbytes" => c.consumer.prefetch_bytes = size(text, 1)?.saturating_mul(1024);
    Consumer: "max.decompressed.message.bytes" => c.consumer.max_decompressed_bytes = size(text, 1)?;
    Consumer: "check.crcs" => c.consumer.check_crcs = boolean(text)?;
    Consumer: "partition.assignment.strategy" => c.consumer.assignors = assignors(text)?;
    Consumer: "group.protocol" => c.consumer.group_protocol = GroupProtocol::parse(text)?;
    Consumer: "group.remote.assignor" => c.consumer.remote_assignor = optional(text)?;
    Consumer: "group.instance.id" => c.consumer.instance_id = optional(text)?;
    Consumer: "client.rack" => c.consumer.rack = optional(text)?;
    Consumer: "exclude.internal.topics" => c.consumer.exclude_internal_topics = boolean(text)?;
    Consumer: "max.unacknowledged.records" => c.consumer.max_unacknowledged = Some(size(text, 1)?);

    ShareConsumer: "share.acquire.mode" => c.consumer.acquires_whole_batches = Some(one_of(text, &[("batch_optimized", true), ("record_limit", false)])?);
    ShareConsumer: "share.lock.renewal.max.ms" => c.consumer.lock_renewal = wait(text)?;
}

const MAX_WIRE_MS: u64 = i32::MAX as u64;

/// A time that may go on the wire.
fn timeout(text: &str) -> Result<Duration, String> {
    milliseconds(text, 1..=MAX_WIRE_MS)
}

fn long_wait(text: &str, min_ms: u64) -> Result<Duration, String> {
    milliseconds(text, min_ms..=u64::MAX)
        .map(|wait| wait.min(FOREVER))
        .map_err(|_| format!("expected a whole number of milliseconds, {min_ms} or more"))
}

fn wait(text: &str) -> Result<Duration, String> {
    long_wait(text, 0)
}

/// librdkafka allows a fraction of a millisecond here.
fn fractional_wait(text: &str) -> Result<Duration, String> {
    let ms = number(text, 0.0..=MAX_WIRE_MS as f64).map_err(|expected| format!("{expected}, in milliseconds"))?;
    Ok(Duration::from_micros((ms * 1000.0).round() as u64))
}

fn or_never(text: &str, never: &str) -> Result<Duration, String> {
    if text == never { Ok(FOREVER) } else { wait(text).map_err(|expected| format!("{expected}, or {never} for never")) }
}

fn delivery_timeout(text: &str) -> Result<Duration, String> {
    or_never(text, "0")
}

fn or_auto<T>(text: &str, parse: impl Fn(&str) -> Result<T, String>) -> Result<Option<T>, String> {
    if text.eq_ignore_ascii_case("auto") {
        return Ok(None);
    }
    parse(text).map(Some).map_err(|expected| format!("{expected}, or auto"))
}

fn size(text: &str, min: usize) -> Result<usize, String> {
    number(text, min..=i32::MAX as usize)
}

/// Java leaves the size to the system at -1, and librdkafka at 0.
fn socket_buffer(text: &str) -> Result<Option<u32>, String> {
    Ok(u32::try_from(number(text, -1..=i32::MAX)?).ok().filter(|bytes| *bytes > 0))
}

fn wire_string(text: &str) -> Result<String, String> {
    if text.len() > i16::MAX as usize { Err("it is longer than 32,767 bytes".to_owned()) } else { Ok(text.to_owned()) }
}

fn name(text: &str) -> Result<String, String> {
    if text.is_empty() { Err("it cannot be empty".to_owned()) } else { wire_string(text) }
}

fn optional(text: &str) -> Result<Option<String>, String> {
    Ok(Some(wire_string(text)?).filter(|text| !text.is_empty()))
}

fn set_level(config: &mut ProducerConfig, codec: Compression, text: &str) -> Result<(), String> {
    config.compression_levels[codec as usize] = match compression::levels(codec) {
        Some((range, _)) if (codec, text) != (Compression::Gzip, "-1") => Some(number(text, range)?),
        _ => None,
    };
    Ok(())
}

/// librdkafka's names. Without `_random`, a missing key is hashed like any other.
fn set_partitioner(config: &mut ProducerConfig, text: &str) -> Result<(), String> {
    (config.key_hash, config.hash_missing_keys) = match KeyHash::parse(&format!("{text}_random")) {
        Ok(hash) => (hash, true),
        Err(_) => (KeyHash::parse(text)?, false),
    };
    Ok(())
}

/// A Java class's name, with or without its package.
fn class_name(text: &str) -> &str {
    text.strip_prefix("org.apache.kafka.").and_then(|rest| rest.rsplit('.').next()).unwrap_or(text)
}

fn set_partitioner_class(config: &mut ProducerConfig, text: &str) -> Result<(), String> {
    let classes = [
        ("DefaultPartitioner", (KeyHash::Murmur2, Keyless::Sticky)),
        ("RoundRobinPartitioner", (KeyHash::Ignore, Keyless::RoundRobin)),
        ("UniformStickyPartitioner", (KeyHash::Ignore, Keyless::Sticky)),
    ];
    (config.key_hash, config.keyless) = one_of(class_name(text), &classes)
        .map_err(|expected| format!("{expected}; for your own, implement ottla::Partitioner"))?;
    Ok(())
}

fn assignors(text: &str) -> Result<Vec<Arc<dyn AnyAssignor>>, String> {
    const EXPECTED: &str = "expected a list of range, roundrobin, sticky and cooperative-sticky; for your own, \
                            implement ottla::assignor::Assignor";
    let found: Option<Vec<_>> = list(text).map(|name| assignor::by_name(class_name(name))).collect();
    found.filter(|found| !found.is_empty()).ok_or_else(|| EXPECTED.to_owned())
}
