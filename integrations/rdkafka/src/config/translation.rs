//! From librdkafka's properties to Ottla's settings, with librdkafka's defaults where the two differ.

use std::collections::BTreeMap;

use super::NativeClientConfig;
use crate::types::RDKafkaType;

/// Ottla's default differs, so librdkafka's is passed on.
const WITH_DEFAULT: [&str; 8] = [
    "auto.offset.reset",
    "client.id",
    "max.poll.interval.ms",
    "partitioner",
    "queue.buffering.max.kbytes",
    "queue.buffering.max.ms",
    "queued.max.messages.kbytes",
    "socket.connection.setup.timeout.ms",
];

/// This crate obeys these itself, or they mean nothing without C.
const NOT_PASSED_ON: [&str; 22] = [
    "auto.commit.interval.ms",
    "client.software.name",
    "client.software.version",
    "debug",
    "delivery.report.only.error",
    "enable.auto.offset.store",
    "enable.sparse.connections",
    "log.connection.close",
    "log.queue",
    "log.thread.name",
    "log_level",
    "metadata.broker.list",
    // It is how long librdkafka's cache lasts. Ottla's setting of that name is `topic.metadata.refresh.interval.ms`.
    "metadata.max.age.ms",
    "metadata.request.timeout.ms",
    "queue.buffering.max.messages",
    "queued.min.messages",
    "request.timeout.ms",
    "socket.timeout.ms",
    "statistics.interval.ms",
    "sticky.partitioning.linger.ms",
    "test.mock.broker.rtt",
    "test.mock.num.brokers",
];

/// librdkafka looks for expired messages once a second, so programs set less and rely on that.
const SHORTEST_MESSAGE_TIMEOUT_MS: u64 = 1000;
/// How many records move from Ottla's buffer to this crate's queues at once.
const RECORDS_IN_A_POLL: usize = 5000;
/// Ottla counts it toward `message.max.bytes`, and librdkafka does not.
const BATCH_HEADER_BYTES: usize = 61;
/// The deadline of a producer's and an admin client's own waits. Each call here has a timeout of its own.
const A_DAY_MS: u64 = 86_400_000;

impl NativeClientConfig {
    /// The settings of an Ottla client that stands for one of this type.
    pub(crate) fn ottla_settings(&self, kind: RDKafkaType) -> BTreeMap<&'static str, String> {
        let mut settings = self.given.clone();
        settings.retain(|name, value| !NOT_PASSED_ON.contains(name) && !["", "inherit"].contains(&&**value));
        settings.extend(WITH_DEFAULT.map(|name| (name, self.text(name).to_owned())));
        settings.remove("transactional.id");
        let is_producer = kind == RDKafkaType::RD_KAFKA_PRODUCER;
        settings.entry("allow.auto.create.topics").or_insert(is_producer.to_string());
        settings.extend(if is_producer { self.producer_settings() } else { self.consumer_settings() });
        settings
    }

    pub(crate) fn transactional_id(&self) -> Option<&str> {
        self.given("transactional.id").filter(|id| !id.is_empty())
    }

    pub(crate) fn message_timeout_ms(&self) -> u64 {
        let is_limited_by_transaction = self.transactional_id().is_some() && self.given("message.timeout.ms").is_none();
        match self.value(if is_limited_by_transaction { "transaction.timeout.ms" } else { "message.timeout.ms" }) {
            0 => 0,
            timeout_ms => SHORTEST_MESSAGE_TIMEOUT_MS.max(timeout_ms),
        }
    }

    fn producer_settings(&self) -> Vec<(&'static str, String)> {
        let is_idempotent =
            self.given("enable.idempotence").map_or(self.transactional_id().is_some(), |on| on == "true");
        let max_batch_bytes = self.value::<usize>("message.max.bytes") + BATCH_HEADER_BYTES;
        let mut settings = vec![
            ("message.max.bytes", max_batch_bytes.to_string()),
            ("enable.idempotence", is_idempotent.to_string()),
            ("message.timeout.ms", self.message_timeout_ms().to_string()),
            ("request.timeout.ms", self.text("request.timeout.ms").to_owned()),
            ("max.block.ms", A_DAY_MS.to_string()),
            ("default.api.timeout.ms", A_DAY_MS.to_string()),
        ];
        // librdkafka takes a count of replicas, which Kafka has no way to ask for. All of them are at least as safe.
        if !is_idempotent && self.value::<i32>("request.required.acks") > 1 {
            settings.push(("request.required.acks", "all".to_owned()));
        }
        settings
    }

    fn consumer_settings(&self) -> Vec<(&'static str, String)> {
        let mut settings = vec![
            ("enable.auto.commit", "false".to_owned()),
            // An end moves the position past a transaction's marker, even if the program is not told of it.
            ("enable.partition.eof", "true".to_owned()),
            ("max.poll.records", RECORDS_IN_A_POLL.to_string()),
            ("request.timeout.ms", self.text("socket.timeout.ms").to_owned()),
        ];
        if self.text("group.protocol") == "classic" {
            settings.push(("partition.assignment.strategy", self.text("partition.assignment.strategy").to_owned()));
        }
        settings
    }
}

#[cfg(test)]
mod tests {
    use super::{super::properties, *};

    #[tokio::test]
    async fn ottla_takes_every_property_at_its_default() {
        let is_alias = |name| properties::find(name).is_some_and(|found| found.name() != name);
        let properties = properties::all().filter(|property| !is_alias(property.name()));
        let config = NativeClientConfig { given: properties.map(|it| (it.name(), it.default().to_owned())).collect() };
        for kind in [RDKafkaType::RD_KAFKA_PRODUCER, RDKafkaType::RD_KAFKA_CONSUMER] {
            let builder = ottla::Client::builder().set("bootstrap.servers", "127.0.0.1:1");
            builder.set_all(config.ottla_settings(kind)).build().await.unwrap();
        }
    }
}
