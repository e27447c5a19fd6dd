//! Settings in their typed form, with their defaults and the rules between them.

use std::{sync::Arc, time::Duration};

use ottla_protocol::compression::{Compression, Compressor};
use ottla_settings::{Problems, value};
use ottla_transport::TcpConnector;

use super::{OffsetReset, SettingValue};
use crate::{
    assignor::{AnyAssignor, CooperativeSticky, Range},
    known_cluster::KnownCluster,
    security::{Security, SecuritySettings},
    telemetry::Meter,
    time::Backoff,
};

/// Declares an enum whose variants are the values of a setting. A variant's first spelling is Kafka's.
macro_rules! choices {
    ($($(#[$doc:meta])* pub enum $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $($text:literal)|+,)* })*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)*
        }

        impl $name {
            pub(super) fn parse(text: &str) -> Result<Self, String> {
                value::one_of(text, &[$($(($text, Self::$variant),)+)*])
            }
        }

        impl SettingValue for $name {
            fn text(self) -> String {
                match self {
                    $(Self::$variant => [$($text),+][0].to_owned(),)*
                }
            }
        }
    )*};
}

choices! {
    /// Who must have a record before its send succeeds.
    pub enum Acks {
        /// Every in-sync replica.
        #[default]
        All = "all" | "-1",
        /// The leader alone. The record is lost if the leader fails before it is copied.
        Leader = "1",
        /// Nobody: a send succeeds once it is written to the socket, and learns no offset.
        None = "0",
    }

    /// How a key picks its partition.
    pub enum KeyHash {
        /// As the Java client does. Only a null key is keyless.
        #[default]
        Murmur2 = "murmur2_random",
        /// As librdkafka does by default. An empty key is keyless too.
        Crc32 = "consistent_random",
        /// As sarama does by default. Only a null key is keyless.
        Fnv1a = "fnv1a_random",
        /// Every record is treated as keyless.
        Ignore = "random",
    }

    /// Where keyless records go. Either way they avoid partitions that have no leader.
    pub enum Keyless {
        /// To one partition until it has a batch's worth, and then to another, favouring short queues (KIP-794).
        #[default]
        Sticky = "sticky",
        /// To each partition in turn.
        RoundRobin = "round-robin",
    }

    /// How a group's members agree on who reads what.
    pub enum GroupProtocol {
        /// One member assigns, and all take part in each rebalance. Every Kafka has it.
        #[default]
        Classic = "classic",
        /// The broker assigns, and only the members concerned notice a rebalance (KIP-848). It needs Kafka 4.0.
        Consumer = "consumer",
    }

    /// Which records of transactions a consumer sees.
    pub enum IsolationLevel {
        /// Only those that were committed.
        #[default]
        ReadCommitted = "read_committed",
        /// Also those that are aborted or still open.
        ReadUncommitted = "read_uncommitted",
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Config {
    pub(crate) bootstrap_servers: Option<String>,
    /// The security settings as text. Building the client takes them, and puts the result in `network`.
    pub(super) security: SecuritySettings,
    pub(crate) network: NetworkConfig,
    pub(crate) producer: ProducerConfig,
    pub(crate) consumer: ConsumerConfig,
}

impl Config {
    pub(crate) fn take_security_settings(&mut self) -> SecuritySettings {
        std::mem::take(&mut self.security)
    }

    /// Notes the conflicts between a consumer's settings.
    pub(crate) fn check_consumer(&mut self, problems: &mut Problems) {
        self.consumer.check(problems);
    }

    /// Makes these the settings of a processor's input, and notes their conflicts.
    pub(crate) fn check_for_transactions(&mut self, problems: &mut Problems) {
        self.consumer.check_for_transactions(problems);
    }

    /// Makes these the settings of a table, and notes their conflicts. A client's `group.id` is meant for its other
    /// consumers. A topic that the table created would not be compacted.
    pub(crate) fn check_for_table(&mut self, problems: &mut Problems) {
        self.network.auto_create_topics = false;
        self.consumer.group = None;
        self.consumer.instance_id = None;
        self.consumer.auto_commit = None;
        self.consumer.offset_reset = Some(OffsetReset::Earliest);
        self.consumer.check(problems);
    }

    /// Completes a client's settings with its TLS and SASL setup and its own counters.
    pub(crate) fn for_client(self, security: Security) -> Self {
        let network = NetworkConfig { security: Arc::new(security), ..self.network };
        Self { network: network.with_meter("client", None), ..self }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct NetworkConfig {
    pub(crate) client_id: String,
    pub(crate) request_timeout: Duration,
    pub(crate) api_timeout: Duration,
    pub(crate) setup_timeout: Duration,
    pub(crate) max_idle: Duration,
    pub(crate) max_response_bytes: usize,
    pub(crate) retry_backoff: Duration,
    pub(crate) retry_backoff_max: Option<Duration>,
    pub(crate) reconnect_backoff: Duration,
    pub(crate) reconnect_backoff_max: Option<Duration>,
    pub(crate) metadata_max_age: Duration,
    pub(crate) rebootstrap: bool,
    pub(crate) rebootstrap_trigger: Duration,
    pub(crate) checks_cluster: bool,
    pub(crate) pushes_metrics: bool,
    pub(crate) auto_create_topics: bool,
    pub(crate) tcp: TcpConnector,
    pub(crate) security: Arc<Security>,
    pub(crate) cluster: Arc<KnownCluster>,
    /// The counters of the client, producer or consumer that these settings were resolved for.
    pub(crate) meter: Arc<Meter>,
}

impl Default for NetworkConfig {
    fn default() -> Self {
        Self {
            client_id: "ottla".to_owned(),
            request_timeout: Duration::from_secs(30),
            api_timeout: Duration::from_secs(60),
            setup_timeout: Duration::from_secs(10),
            max_idle: Duration::from_secs(540),
            max_response_bytes: 256 << 20,
            retry_backoff: Duration::from_millis(100),
            retry_backoff_max: None,
            reconnect_backoff: Duration::from_millis(50),
            reconnect_backoff_max: None,
            metadata_max_age: Duration::from_secs(300),
            rebootstrap: true,
            rebootstrap_trigger: Duration::from_secs(300),
            checks_cluster: true,
            pushes_metrics: true,
            auto_create_topics: true,
            tcp: TcpConnector { keepalive: true, ..TcpConnector::default() },
            security: Arc::default(),
            cluster: Arc::default(),
            meter: Arc::default(),
        }
    }
}

/// An unset maximum is a second, unless that would cut the first wait short.
fn backoff(initial: Duration, max: Option<Duration>) -> Backoff {
    Backoff::new(initial, max.unwrap_or(initial.max(Duration::from_secs(1))))
}

impl NetworkConfig {
    /// Starts new counters for a `client`, a `producer` or a `consumer`.
    pub(crate) fn with_meter(self, role: &'static str, group: Option<&str>) -> Self {
        Self { meter: Arc::new(Meter::new(role, &self.client_id, group)), ..self }
    }

    pub(crate) fn retry_backoff(&self) -> Backoff {
        backoff(self.retry_backoff, self.retry_backoff_max)
    }

    pub(crate) fn reconnect_backoff(&self) -> Backoff {
        backoff(self.reconnect_backoff, self.reconnect_backoff_max)
    }
}

const DEFAULT_MAX_REQUEST_BYTES: usize = 1 << 20;
/// With its header, a request stays under 1,000,000 bytes. Azure Event Hubs hangs up on one of the default
/// `max.request.size`.
const AUTOMATIC_REQUEST_BYTES: usize = 990_000;

#[derive(Debug, Clone)]
pub(crate) struct ProducerConfig {
    pub(crate) acks: Acks,
    pub(super) idempotence: Option<bool>,
    pub(crate) transactional_id: Option<String>,
    pub(crate) transaction_timeout: Duration,
    /// `None` is `auto`.
    pub(crate) batch_bytes: Option<usize>,
    pub(crate) batch_records: i32,
    /// `None` is `auto`.
    pub(crate) linger: Option<Duration>,
    pub(crate) buffer_bytes: usize,
    pub(crate) max_block: Duration,
    pub(crate) max_request_bytes: usize,
    pub(super) delivery_timeout: Option<Duration>,
    pub(crate) retries: u32,
    pub(crate) max_in_flight: usize,
    pub(crate) topic_max_idle: Duration,
    pub(super) compression: Compression,
    /// By codec.
    pub(super) compression_levels: [Option<i32>; 5],
    /// librdkafka's one level, for whichever codec is chosen.
    pub(super) compression_level: Option<i32>,
    pub(super) key_hash: KeyHash,
    pub(super) ignore_keys: bool,
    /// Whether a key that would be keyless is hashed as an empty one.
    pub(crate) hash_missing_keys: bool,
    pub(crate) keyless: Keyless,
    pub(crate) adaptive_partitioning: bool,
}

impl Default for ProducerConfig {
    fn default() -> Self {
        Self {
            acks: Acks::All,
            idempotence: None,
            transactional_id: None,
            transaction_timeout: Duration::from_secs(60),
            batch_bytes: None,
            batch_records: i32::MAX,
            linger: None,
            buffer_bytes: 32 << 20,
            max_block: Duration::from_secs(60),
            max_request_bytes: DEFAULT_MAX_REQUEST_BYTES,
            delivery_timeout: None,
            retries: u32::MAX,
            max_in_flight: 5,
            topic_max_idle: Duration::from_secs(300),
            compression: Compression::None,
            compression_levels: [None; 5],
            compression_level: None,
            key_hash: KeyHash::Murmur2,
            ignore_keys: false,
            hash_missing_keys: false,
            keyless: Keyless::Sticky,
            adaptive_partitioning: true,
        }
    }
}

impl ProducerConfig {
    pub(crate) fn is_idempotent(&self) -> bool {
        self.idempotence.unwrap_or(self.acks == Acks::All && self.retries > 0)
    }

    /// The size at which a batch stops lingering, and a sticky partition is left.
    #[inline]
    pub(crate) fn ready_bytes(&self) -> usize {
        self.batch_bytes.unwrap_or(16 << 10)
    }

    /// The size that a batch of several records may not pass.
    pub(crate) fn batch_limit_bytes(&self) -> usize {
        self.batch_bytes.unwrap_or(AUTOMATIC_REQUEST_BYTES).min(self.max_request_bytes)
    }

    /// The size that several batches may not pass in one request, with their framing. Only a user who sizes both
    /// batches and requests lifts it.
    pub(crate) fn wire_limit_bytes(&self) -> usize {
        let is_lifted = self.batch_bytes.is_some() && self.max_request_bytes > DEFAULT_MAX_REQUEST_BYTES;
        if is_lifted { usize::MAX } else { AUTOMATIC_REQUEST_BYTES }
    }

    pub(crate) fn delivery_timeout(&self) -> Duration {
        self.delivery_timeout.unwrap_or(Duration::from_secs(120))
    }

    /// Whether the delivery timeout starts again whenever the queue that a batch waits in moves. Only an unset one does.
    pub(crate) fn delivery_timeout_follows_progress(&self) -> bool {
        self.delivery_timeout.is_none()
    }

    pub(crate) fn longest_linger(&self) -> Duration {
        self.linger.unwrap_or(Duration::from_millis(5))
    }

    pub(crate) fn key_hash(&self) -> KeyHash {
        if self.ignore_keys { KeyHash::Ignore } else { self.key_hash }
    }

    /// Notes the conflicts between settings, and returns the compressor if its settings are sound.
    pub(crate) fn check(&self, is_transactional: bool, problems: &mut Problems) -> Option<Compressor> {
        match (is_transactional, self.transactional_id.is_some()) {
            (false, true) => problems.push("transactional.id is set: call build_transactional() instead of build()"),
            (true, false) => problems.push("build_transactional() needs a transactional.id"),
            (true, true) if !self.is_idempotent() => {
                problems.push("transactional.id needs acks=all, retries and idempotence")
            }
            _ => {}
        }
        if self.idempotence == Some(true) && self.acks != Acks::All {
            problems.push(format!("enable.idempotence=true needs acks=all, and acks is {}", self.acks.text()));
        }
        if self.idempotence == Some(true) && self.retries == 0 {
            problems.push("enable.idempotence=true needs retries above 0");
        }
        if let Some(linger) = self.linger.filter(|linger| *linger >= self.delivery_timeout()) {
            let timeout = self.delivery_timeout().text();
            problems.push(format!("linger.ms={} must be less than delivery.timeout.ms={timeout}", linger.text()));
        }
        let level = self.compression_levels[self.compression as usize].or(self.compression_level);
        let compressor = Compressor::new(self.compression, level);
        compressor.map_err(|cause| problems.bad_value("compression.type", self.compression.name(), cause)).ok()
    }
}

#[derive(Debug, Clone)]
pub(crate) struct ConsumerConfig {
    pub(crate) group: Option<String>,
    pub(crate) instance_id: Option<String>,
    pub(crate) group_protocol: GroupProtocol,
    /// In order of preference. With none, the defaults apply.
    pub(crate) assignors: Vec<Arc<dyn AnyAssignor>>,
    pub(crate) remote_assignor: Option<String>,
    pub(crate) rack: Option<String>,
    pub(crate) exclude_internal_topics: bool,
    /// Unset, it is never less than a sink's batch.
    pub(crate) max_unacknowledged: Option<usize>,
    /// Unset, a group starts at the end of a topic that it has never read, and skips nothing after that.
    pub(crate) offset_reset: Option<OffsetReset>,
    pub(super) auto_commit: Option<bool>,
    /// Auto-commit sends what has been processed, and not what the application stores.
    pub(crate) stores_offsets: bool,
    pub(crate) reports_ends: bool,
    pub(crate) auto_commit_interval: Duration,
    pub(crate) isolation: IsolationLevel,
    pub(crate) session_timeout: Duration,
    pub(super) heartbeat_interval: Option<Duration>,
    pub(crate) max_poll_interval: Duration,
    pub(crate) is_max_poll_interval_set: bool,
    /// Unset, polls shrink to fit their time limit.
    pub(crate) max_poll_records: Option<usize>,
    pub(crate) fetch_min_bytes: i32,
    pub(crate) fetch_max_bytes: i32,
    pub(crate) partition_fetch_bytes: i32,
    pub(crate) fetch_max_wait: Duration,
    pub(crate) prefetch_bytes: usize,
    pub(crate) max_decompressed_bytes: usize,
    pub(crate) check_crcs: bool,
    /// A share consumer may be given more than it asks for, up to the end of a batch. Unset, its pace decides.
    pub(crate) acquires_whole_batches: Option<bool>,
    /// For how long a share consumer renews a message's lock.
    pub(crate) lock_renewal: Duration,
}

impl Default for ConsumerConfig {
    fn default() -> Self {
        Self {
            group: None,
            instance_id: None,
            group_protocol: GroupProtocol::Classic,
            assignors: Vec::new(),
            remote_assignor: None,
            rack: None,
            exclude_internal_topics: true,
            max_unacknowledged: None,
            offset_reset: None,
            auto_commit: None,
            stores_offsets: true,
            reports_ends: false,
            auto_commit_interval: Duration::from_secs(5),
            isolation: IsolationLevel::ReadCommitted,
            session_timeout: Duration::from_secs(45),
            heartbeat_interval: None,
            max_poll_interval: Duration::from_secs(300),
            is_max_poll_interval_set: false,
            max_poll_records: None,
            fetch_min_bytes: 1,
            fetch_max_bytes: 50 << 20,
            partition_fetch_bytes: 1 << 20,
            fetch_max_wait: Duration::from_millis(500),
            prefetch_bytes: 16 << 20,
            max_decompressed_bytes: 256 << 20,
            check_crcs: true,
            acquires_whole_batches: None,
            lock_renewal: Duration::from_secs(15 * 60),
        }
    }
}

impl ConsumerConfig {
    pub(crate) fn auto_commits(&self) -> bool {
        self.group.is_some() && self.auto_commit != Some(false)
    }

    /// Whether auto-commit sends the offsets of the records that are done.
    pub(crate) fn commits_processed(&self) -> bool {
        self.auto_commits() && self.stores_offsets
    }

    #[inline]
    pub(crate) fn max_unacknowledged(&self) -> usize {
        self.max_unacknowledged.unwrap_or(10_000)
    }

    /// Whose metrics are pushed, under the names that KIP-714 gives.
    pub(crate) fn labels(&self) -> Vec<(&'static str, String)> {
        let labels = [("group_id", &self.group), ("group_instance_id", &self.instance_id), ("client_rack", &self.rack)];
        labels.into_iter().filter_map(|(name, value)| Some((name, value.clone()?))).collect()
    }

    /// Whether a start that `auto.offset.reset` left to us is committed, with or without auto-commit.
    pub(crate) fn commits_starts(&self) -> bool {
        self.group.is_some() && self.offset_reset.is_none()
    }

    pub(crate) fn heartbeat_interval(&self) -> Duration {
        self.heartbeat_interval.unwrap_or(Duration::from_secs(3).min(self.session_timeout / 3))
    }

    /// Offers `assignors` ahead of those that the settings name.
    pub(crate) fn prefer_assignors(&mut self, assignors: Vec<Arc<dyn AnyAssignor>>) {
        self.assignors.splice(..0, assignors);
    }

    /// The defaults, in a group.
    #[cfg(test)]
    pub(crate) fn for_test_group(group: &str) -> Self {
        Self { group: Some(group.to_owned()), ..Self::default() }
    }

    pub(crate) fn offered_assignors(&self) -> Vec<Arc<dyn AnyAssignor>> {
        if self.assignors.is_empty() {
            return vec![Arc::new(CooperativeSticky::new()), Arc::new(Range::new())];
        }
        self.assignors.clone()
    }

    /// Turns auto-commit off for a processor's input, and notes the settings that conflict with transactions or each other.
    fn check_for_transactions(&mut self, problems: &mut Problems) {
        if self.auto_commit.replace(false) == Some(true) {
            problems.push("enable.auto.commit=true would commit a processor's input outside its transactions");
        }
        if self.isolation != IsolationLevel::ReadCommitted {
            problems.push("isolation.level=read_uncommitted would let a processor commit the results of aborted input");
        }
        if self.group.is_none() {
            problems.push("a processor's input needs a group to keep its offsets");
        }
        self.check(problems);
    }

    /// Notes the conflicts between settings.
    fn check(&self, problems: &mut Problems) {
        if self.auto_commit == Some(true) && self.group.is_none() {
            problems.push("enable.auto.commit=true needs a group.id to commit for");
        }
        if self.heartbeat_interval() >= self.session_timeout {
            let heartbeat = self.heartbeat_interval().text();
            let session = self.session_timeout.text();
            problems.push(format!("heartbeat.interval.ms={heartbeat} must be less than session.timeout.ms={session}"));
        }
        if self.instance_id.is_some() && self.group.is_none() {
            problems.push("group.instance.id needs a group.id");
        }
        self.check_protocol(problems);
    }

    fn check_protocol(&self, problems: &mut Problems) {
        let is_classic = self.group_protocol == GroupProtocol::Classic;
        if is_classic && self.remote_assignor.is_some() {
            problems.push("group.remote.assignor needs group.protocol=consumer");
        }
        if !is_classic && !self.assignors.is_empty() {
            problems.push(
                "under group.protocol=consumer the broker assigns: set group.remote.assignor, and no \
                 partition.assignment.strategy or assignor()",
            );
        }
        if !is_classic && self.heartbeat_interval.is_some() {
            problems.push(
                "under group.protocol=consumer the broker's group.consumer.heartbeat.interval.ms takes the place of \
                 heartbeat.interval.ms",
            );
        }
        for (index, assignor) in self.assignors.iter().enumerate() {
            if self.assignors[..index].iter().any(|earlier| earlier.protocol() == assignor.protocol()) {
                problems.push(format!("the assignor {:?} is listed twice", assignor.protocol()));
            }
        }
    }
}
