//! The part of the table whose values the broker never reads: names, grouped by the reason.

use super::definition::{
    Setting,
    Treatment::{self, NoEffect, Refused},
    ValueType, int, long,
};

pub(super) const NO_THROTTLING: Treatment = NoEffect("replication is never throttled");
pub(super) const NO_TIERED_STORAGE: Treatment = NoEffect("there is no tiered storage");
pub(super) const NO_STREAMS_GROUPS: Treatment =
    NoEffect("classic, consumer and share groups are always served, and streams groups are not");
pub(super) const ASSIGNS_AT_ONCE: Treatment =
    NoEffect("a group's assignment and patterns are brought up to date at each heartbeat");
const UNLIMITED: &str = "9223372036854775807";
const DEFAULT_PRINCIPALS: &str = "org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder";

/// Each treatment, with the names that get it separated by white space.
pub(super) const UNSUPPORTED: &[(Treatment, &str)] = &[
    (
        Refused {
            off: "",
            reason: "the broker cannot load Java classes, and would run without the checks that this one makes",
        },
        "alter.config.policy.class.name client.quota.callback.class config.providers
         create.topic.policy.class.name",
    ),
    (Refused { off: "false", reason: "there is no tiered storage" }, "remote.log.storage.system.enable"),
    (Refused { off: "false", reason: "two-phase commit is not served" }, "transaction.two.phase.commit.enable"),
    (
        Refused { off: "", reason: "Kafka 3 has dropped it: set listeners and advertised.listeners" },
        "advertised.host.name advertised.port host.name port",
    ),
    (NoEffect("Kafka 3 has dropped it"), "quota.consumer.default quota.producer.default zookeeper.sync.time.ms"),
    (
        NoEffect("Kafka 4 has dropped it"),
        "alter.config.policy.kraft.compatibility.enable auto.include.jmx.reporter broker.id.generation.enable
         control.plane.listener.name controlled.shutdown.max.retries controlled.shutdown.retry.backoff.ms
         delegation.token.master.key eligible.leader.replicas.enable group.coordinator.new.enable group.share.enable
         group.share.max.groups inter.broker.protocol.version leader.imbalance.per.broker.percentage
         log.message.downconversion.enable log.message.format.version log.message.timestamp.difference.max.ms
         metadata.log.segment.min.bytes offsets.commit.required.acks password.encoder.cipher.algorithm
         password.encoder.iterations password.encoder.key.length password.encoder.keyfactory.algorithm
         password.encoder.old.secret password.encoder.secret reserved.broker.max.id zookeeper.clientCnxnSocket
         zookeeper.connect zookeeper.connection.timeout.ms zookeeper.max.in.flight.requests
         zookeeper.metadata.migration.enable zookeeper.metadata.migration.min.batch.size zookeeper.session.timeout.ms
         zookeeper.set.acl zookeeper.ssl.cipher.suites zookeeper.ssl.client.enable zookeeper.ssl.crl.enable
         zookeeper.ssl.enabled.protocols zookeeper.ssl.endpoint.identification.algorithm
         zookeeper.ssl.keystore.location zookeeper.ssl.keystore.password zookeeper.ssl.keystore.type
         zookeeper.ssl.ocsp.enable zookeeper.ssl.protocol zookeeper.ssl.truststore.location
         zookeeper.ssl.truststore.password zookeeper.ssl.truststore.type",
    ),
    (
        NO_TIERED_STORAGE,
        "follower.fetch.last.tiered.offset.enable remote.fetch.max.wait.ms remote.list.offsets.request.timeout.ms
         remote.log.index.file.cache.total.size.bytes remote.log.index.file.cache.ttl.ms
         remote.log.manager.copier.thread.pool.size remote.log.manager.copy.max.bytes.per.second
         remote.log.manager.copy.quota.window.num remote.log.manager.copy.quota.window.size.seconds
         remote.log.manager.expiration.thread.pool.size remote.log.manager.fetch.max.bytes.per.second
         remote.log.manager.fetch.quota.window.num remote.log.manager.fetch.quota.window.size.seconds
         remote.log.manager.follower.thread.pool.size remote.log.manager.task.interval.ms
         remote.log.manager.task.retry.backoff.max.ms remote.log.manager.task.retry.backoff.ms
         remote.log.manager.task.retry.jitter remote.log.manager.thread.pool.size
         remote.log.metadata.custom.metadata.max.bytes remote.log.metadata.manager.class.name
         remote.log.metadata.manager.class.path remote.log.metadata.manager.impl.prefix
         remote.log.metadata.manager.listener.name remote.log.reader.max.pending.tasks remote.log.reader.threads
         remote.log.storage.manager.class.name remote.log.storage.manager.class.path
         remote.log.storage.manager.impl.prefix",
    ),
    (
        NoEffect(
            "a share group's state is stored beside the group in __consumer_offsets, with no Java class to plug in",
        ),
        "group.share.assignors group.share.dlq.manager.class.name group.share.initialize.retry.interval.ms
         group.share.persister.class.name share.coordinator.append.linger.ms share.coordinator.cached.buffer.max.bytes
         share.coordinator.cold.partition.snapshot.interval.ms share.coordinator.load.buffer.size
         share.coordinator.snapshot.update.records.per.snapshot share.coordinator.state.topic.compression.codec
         share.coordinator.state.topic.min.isr share.coordinator.state.topic.num.partitions
         share.coordinator.state.topic.prune.interval.ms share.coordinator.state.topic.replication.factor
         share.coordinator.state.topic.segment.bytes share.coordinator.threads share.coordinator.write.timeout.ms
         share.fetch.purgatory.purge.interval.requests",
    ),
    (
        ASSIGNS_AT_ONCE,
        "group.consumer.assignment.interval.ms group.consumer.assignor.offload.enable
         group.consumer.max.assignment.interval.ms group.consumer.min.assignment.interval.ms
         group.consumer.regex.refresh.interval.ms group.share.assignment.interval.ms group.share.assignor.offload.enable
         group.share.max.assignment.interval.ms group.share.min.assignment.interval.ms",
    ),
    (
        NO_STREAMS_GROUPS,
        "group.coordinator.rebalance.protocols group.streams.acceptable.recovery.lag
         group.streams.assignment.interval.ms group.streams.assignor.offload.enable group.streams.assignors
         group.streams.heartbeat.interval.ms group.streams.initial.rebalance.delay.ms
         group.streams.max.assignment.interval.ms group.streams.max.heartbeat.interval.ms
         group.streams.max.session.timeout.ms group.streams.max.size group.streams.max.standby.replicas
         group.streams.max.warmup.replicas group.streams.min.assignment.interval.ms
         group.streams.min.heartbeat.interval.ms group.streams.min.session.timeout.ms
         group.streams.min.task.offset.interval.ms group.streams.num.standby.replicas
         group.streams.num.warmup.replicas group.streams.rack.aware.assignment.tags group.streams.session.timeout.ms
         group.streams.task.offset.interval.ms group.streams.topology.description.plugin.class",
    ),
    (
        NoEffect("a write never waits for the markers of the transaction before it"),
        "add.partitions.to.txn.retry.backoff.max.ms add.partitions.to.txn.retry.backoff.ms",
    ),
    (
        NoEffect("each transaction and transactional id has a timer of its own"),
        "transaction.abort.timed.out.transaction.cleanup.interval.ms
         transaction.remove.expired.transaction.cleanup.interval.ms",
    ),
    (NoEffect("every transactional write is verified"), "transaction.partition.verification.enable"),
    (NoEffect("the log is loaded a megabyte at a time"), "transaction.state.log.load.buffer.size"),
    (Refused { off: "", reason: "the broker cannot load Java classes" }, "ssl.engine.factory.class"),
    (Refused { off: DEFAULT_PRINCIPALS, reason: "the broker cannot load Java classes" }, "principal.builder.class"),
    (
        NoEffect("there is no Kerberos"),
        "sasl.kerberos.kinit.cmd sasl.kerberos.min.time.before.relogin
         sasl.kerberos.principal.to.local.rules sasl.kerberos.service.name sasl.kerberos.ticket.renew.jitter
         sasl.kerberos.ticket.renew.window.factor",
    ),
    (
        NoEffect("nodes reach each other without a listener, so they never log in"),
        "sasl.client.callback.handler.class sasl.login.callback.handler.class sasl.login.class
         sasl.login.connect.timeout.ms sasl.login.read.timeout.ms sasl.login.refresh.buffer.seconds
         sasl.login.refresh.min.period.seconds sasl.login.refresh.window.factor sasl.login.refresh.window.jitter
         sasl.login.retry.backoff.max.ms sasl.login.retry.backoff.ms sasl.mechanism.controller.protocol
         sasl.mechanism.inter.broker.protocol sasl.oauthbearer.assertion.algorithm
         sasl.oauthbearer.assertion.claim.aud sasl.oauthbearer.assertion.claim.exp.seconds
         sasl.oauthbearer.assertion.claim.iss sasl.oauthbearer.assertion.claim.jti.include
         sasl.oauthbearer.assertion.claim.nbf.seconds sasl.oauthbearer.assertion.claim.sub
         sasl.oauthbearer.assertion.file sasl.oauthbearer.assertion.private.key.file
         sasl.oauthbearer.assertion.private.key.passphrase sasl.oauthbearer.assertion.template.file
         sasl.oauthbearer.client.credentials.client.id sasl.oauthbearer.client.credentials.client.secret
         sasl.oauthbearer.jwt.retriever.class sasl.oauthbearer.scope sasl.oauthbearer.token.endpoint.url
         security.inter.broker.protocol ssl.endpoint.identification.algorithm",
    ),
    (
        NoEffect("TLS is rustls"),
        "security.providers ssl.allow.dn.changes ssl.allow.san.changes ssl.keymanager.algorithm
         ssl.provider ssl.secure.random.implementation ssl.trustmanager.algorithm",
    ),
    (
        NoEffect("the controller runs inside the broker, with no quorum"),
        "broker.heartbeat.interval.ms controlled.shutdown.enable
         controller.performance.always.log.threshold.ms controller.performance.sample.period.ms
         controller.quorum.append.linger.ms controller.quorum.auto.join.enable controller.quorum.bootstrap.servers
         controller.quorum.election.backoff.max.ms controller.quorum.election.timeout.ms
         controller.quorum.fetch.max.bytes controller.quorum.fetch.snapshot.max.bytes
         controller.quorum.fetch.timeout.ms controller.quorum.request.timeout.ms controller.quorum.retry.backoff.ms
         controller.quorum.voters
         controller.socket.timeout.ms early.start.listeners initial.broker.registration.timeout.ms
         internal.metadata.delete.delay.millis internal.metadata.log.segment.bytes
         internal.metadata.max.batch.size.in.bytes metadata.log.dir metadata.log.max.record.bytes.between.snapshots
         metadata.log.max.snapshot.interval.ms metadata.log.segment.bytes metadata.log.segment.ms
         metadata.max.idle.interval.ms metadata.max.retention.bytes metadata.max.retention.ms process.roles
         server.max.startup.time.ms",
    ),
    (
        NO_THROTTLING,
        "alter.log.dirs.replication.quota.window.num alter.log.dirs.replication.quota.window.size.seconds
         follower.replication.throttled.rate leader.replication.throttled.rate num.replica.alter.log.dirs.threads
         replica.alter.log.dirs.io.max.bytes.per.second replication.quota.window.num
         replication.quota.window.size.seconds",
    ),
    (
        NoEffect("the nodes share a process, and reach each other without connections"),
        "inter.broker.listener.name num.replica.fetchers replica.fetch.min.bytes replica.fetch.response.max.bytes
         replica.fetch.wait.max.ms replica.socket.receive.buffer.bytes replica.socket.timeout.ms request.timeout.ms
         socket.connection.setup.timeout.max.ms socket.connection.setup.timeout.ms",
    ),
    (NoEffect("high watermarks are saved with the other checkpoints"), "replica.high.watermark.checkpoint.interval.ms"),
    (NoEffect("an unclean election is held as soon as it is allowed"), "unclean.leader.election.interval.ms"),
    (
        NoEffect("there are no metrics"),
        "kafka.metrics.polling.interval.secs kafka.metrics.reporters metric.reporters metrics.num.samples
         metrics.recording.level metrics.sample.window.ms telemetry.max.bytes",
    ),
    (
        NoEffect("there is one data directory, and a failure in it takes only one replica offline"),
        "cordoned.log.dirs log.dir.failure.timeout.ms",
    ),
    (NoEffect("group records are stored uncompressed"), "offsets.topic.compression.codec"),
    (
        NoEffect("the APIs that it governs are not served"),
        "max.request.partition.size.limit unstable.api.versions.enable unstable.feature.versions.enable",
    ),
    (
        NoEffect("the operating system sizes socket buffers and queues"),
        "socket.listen.backlog.size socket.receive.buffer.bytes socket.send.buffer.bytes",
    ),
    (
        NoEffect("it tunes threads, queues or buffers that this broker does not have"),
        "background.threads delete.records.purgatory.purge.interval.requests fetch.purgatory.purge.interval.requests
         group.coordinator.append.linger.ms group.coordinator.background.threads
         group.coordinator.cached.buffer.max.bytes group.coordinator.threads log.cleaner.io.buffer.load.factor
         log.cleaner.io.max.bytes.per.second log.cleaner.threads num.io.threads num.network.threads
         num.recovery.threads.per.data.dir offsets.load.buffer.size producer.purgatory.purge.interval.requests
         queued.max.requests",
    ),
];

/// Those of the settings above that Kafka lets one alter while it runs. They are stored and shown, so they need a type.
pub(super) const ALTERABLE: &[Setting] = &[
    Setting::new("background.threads", int(1), "10"),
    Setting::new("cordoned.log.dirs", ValueType::List, ""),
    Setting::new("follower.fetch.last.tiered.offset.enable", ValueType::Boolean, "false"),
    Setting::new("follower.replication.throttled.rate", long(0), UNLIMITED),
    Setting::new("group.consumer.assignment.interval.ms", int(0), "1000"),
    Setting::new("group.consumer.assignor.offload.enable", ValueType::Boolean, "true"),
    Setting::new("group.coordinator.cached.buffer.max.bytes", int(524_288), "1048588"),
    Setting::new("group.share.assignment.interval.ms", int(0), "1000"),
    Setting::new("group.share.assignor.offload.enable", ValueType::Boolean, "true"),
    Setting::new("group.streams.assignment.interval.ms", int(0), "1000"),
    Setting::new("group.streams.assignor.offload.enable", ValueType::Boolean, "true"),
    Setting::new("leader.replication.throttled.rate", long(0), UNLIMITED),
    Setting::new("log.cleaner.io.buffer.load.factor", ValueType::Double, "0.9"),
    Setting::new("log.cleaner.io.max.bytes.per.second", ValueType::Double, "1.7976931348623157E308"),
    Setting::new("log.cleaner.threads", int(0), "1"),
    Setting::new("metric.reporters", ValueType::List, ""),
    Setting::new("num.io.threads", int(1), "8"),
    Setting::new("num.network.threads", int(1), "3"),
    Setting::new("num.recovery.threads.per.data.dir", int(1), "2"),
    Setting::new("num.replica.fetchers", int(1), "1"),
    Setting::new("remote.fetch.max.wait.ms", int(1), "500"),
    Setting::new("remote.list.offsets.request.timeout.ms", long(1), "30000"),
    Setting::new("remote.log.index.file.cache.total.size.bytes", long(1), "1073741824"),
    Setting::new("remote.log.manager.copier.thread.pool.size", int(1), "10"),
    Setting::new("remote.log.manager.copy.max.bytes.per.second", long(1), UNLIMITED),
    Setting::new("remote.log.manager.expiration.thread.pool.size", int(1), "10"),
    Setting::new("remote.log.manager.fetch.max.bytes.per.second", long(1), UNLIMITED),
    Setting::new("remote.log.manager.follower.thread.pool.size", int(1), "2"),
    Setting::new("remote.log.reader.threads", int(1), "10"),
    Setting::new("replica.alter.log.dirs.io.max.bytes.per.second", long(0), UNLIMITED),
    Setting::new("share.coordinator.cached.buffer.max.bytes", int(524_288), "1048588"),
    Setting::new("transaction.partition.verification.enable", ValueType::Boolean, "true"),
];
