//! The settings that Kafka's Java client or librdkafka knows, and that Ottla does not obey.

pub(super) enum Treatment {
    /// The value asks for what Ottla does anyway.
    AsOttlaDoes,
    NoEffect(&'static str),
    /// The value asks for a guarantee that Ottla cannot give.
    Refused(&'static str),
}

pub(super) fn treatment(name: &str, value: &str) -> Option<Treatment> {
    if let Some((_, allowed, reason)) = ONE_VALUE_ONLY.iter().find(|(known, ..)| *known == name) {
        return Some(if value.eq_ignore_ascii_case(allowed) {
            Treatment::AsOttlaDoes
        } else {
            Treatment::Refused(reason)
        });
    }
    // A managed service hands out one file for its brokers and its registry.
    if ["schema.registry.", "basic.auth.", "bearer.auth."].iter().any(|prefix| name.starts_with(prefix)) {
        return Some(Treatment::NoEffect("it is for a Schema Registry client"));
    }
    let group = NO_EFFECT.iter().find(|(_, names)| names.split(' ').any(|known| known == name));
    group.map(|(reason, _)| Treatment::NoEffect(reason))
}

/// What a share consumer does with one of a consumer's settings.
pub(super) fn for_share_consumer(name: &str) -> Treatment {
    match name {
        "group.id" | "client.rack" | "check.crcs" | "max.decompressed.message.bytes" => Treatment::AsOttlaDoes,
        "fetch.min.bytes" | "fetch.max.bytes" | "fetch.max.wait.ms" => Treatment::AsOttlaDoes,
        "max.poll.records" | "max.unacknowledged.records" => Treatment::AsOttlaDoes,
        "auto.offset.reset" => {
            Treatment::Refused("set share.auto.offset.reset on the group, with Admin or `ottla configs`")
        }
        "isolation.level" => {
            Treatment::Refused("set share.isolation.level on the group, with Admin or `ottla configs`")
        }
        "enable.auto.commit" | "group.instance.id" | "group.protocol" | "partition.assignment.strategy" => {
            Treatment::Refused("it is for consumer groups, and this is a share group")
        }
        "session.timeout.ms" | "heartbeat.interval.ms" => {
            Treatment::Refused("a share group has its own setting for it")
        }
        "max.poll.interval.ms" => Treatment::NoEffect("share.lock.renewal.max.ms limits how long a message is held"),
        _ => Treatment::NoEffect("a share consumer has no use for it"),
    }
}

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    ONE_VALUE_ONLY.iter().map(|(name, ..)| *name).chain(NO_EFFECT.iter().flat_map(|(_, names)| names.split(' ')))
}

/// A name, the one value that it may have, and why.
const ONE_VALUE_ONLY: &[(&str, &str, &str)] = &[
    ("sasl.login.class", "", "Ottla cannot load Java classes: use a LoginProvider or TokenProvider"),
    ("ssl.engine.factory.class", "", "TLS is rustls, which takes its keys from files or settings"),
    ("ssl.engine.location", "", "TLS is rustls, which takes its keys from files or settings"),
    ("ssl.curves.list", "", "rustls chooses the curves"),
    ("ssl.sigalgs.list", "", "rustls chooses the signature algorithms"),
    ("transaction.two.phase.commit.enable", "false", "Ottla has no two-phase commit"),
    ("group.protocol.type", "consumer", "Ottla's groups are consumer groups"),
    ("offset.store.method", "broker", "offsets are stored by the broker"),
    ("enable.gapless.guarantee", "false", "await each send, or flush and stop at the first failure"),
    ("queuing.strategy", "fifo", "records are sent in order"),
    ("interceptor.classes", "", "Ottla cannot load Java classes"),
    ("config.providers", "", "Ottla does not expand variables: set the values themselves"),
    ("plugin.library.paths", "", "Ottla cannot load librdkafka's plugins"),
    ("topic.blacklist", "", "leave those topics out of the subscription"),
    ("bootstrap.controllers", "", "Ottla talks to brokers: set bootstrap.servers"),
];

/// A reason, and the names that have no effect for that reason.
const NO_EFFECT: &[(&str, &str)] = &[
    (
        "a Kerberos ticket is fetched when a connection needs one, from the ticket cache or with the keytab",
        "sasl.kerberos.kinit.cmd sasl.kerberos.min.time.before.relogin sasl.kerberos.ticket.renew.jitter \
         sasl.kerberos.ticket.renew.window.factor",
    ),
    (
        "a token is fetched when a connection needs one, and retried with the connection",
        "sasl.login.refresh.buffer.seconds sasl.login.refresh.min.period.seconds sasl.login.refresh.window.factor \
         sasl.login.refresh.window.jitter sasl.login.retry.backoff.max.ms sasl.login.retry.backoff.ms",
    ),
    (
        "it is the broker that validates tokens",
        "sasl.oauthbearer.allow.unverified.audience sasl.oauthbearer.allow.unverified.issuer \
         sasl.oauthbearer.clock.skew.seconds sasl.oauthbearer.expected.audience sasl.oauthbearer.expected.issuer \
         sasl.oauthbearer.jwks.endpoint.refresh.ms sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms \
         sasl.oauthbearer.jwks.endpoint.retry.backoff.ms sasl.oauthbearer.jwks.endpoint.url \
         sasl.oauthbearer.jwt.validator.class sasl.oauthbearer.scope.claim.name sasl.oauthbearer.sub.claim.name",
    ),
    (
        "TLS is rustls",
        "security.providers ssl.ca.certificate.stores ssl.certificate.verify_cb ssl.engine.id \
         ssl.keymanager.algorithm ssl.provider ssl.providers ssl.secure.random.implementation \
         ssl.trustmanager.algorithm ssl_ca ssl_certificate ssl_engine_callback_data ssl_key",
    ),
    ("keys and values are bytes", "key.deserializer key.serializer value.deserializer value.serializer"),
    (
        "it is a pointer in librdkafka's C interface",
        "background_event_cb closesocket_cb connect_cb consume_cb default_topic_conf dr_cb dr_msg_cb enabled_events \
         error_cb interceptors log_cb msg_order_cmp oauthbearer_token_refresh_cb offset_commit_cb opaque open_cb \
         partitioner_cb rebalance_cb resolve_cb socket_cb stats_cb throttle_cb",
    ),
    (
        "Ottla reports through stats(), and the tracing and metrics crates",
        "auto.include.jmx.reporter debug log.connection.close log.queue log.thread.name log_level \
         metric.reporters metrics.num.samples metrics.recording.level metrics.sample.window.ms statistics.interval.ms",
    ),
    (
        "buffers are bounded in bytes, by buffer.memory and queued.max.messages.kbytes",
        "queue.buffering.max.messages queued.min.messages",
    ),
    ("it belongs to a feature that Ottla does not have", "partitioner.availability.timeout.ms partitioner.rack.aware"),
    ("a share consumer accepts only the messages that are acknowledged", "share.acknowledgement.mode"),
    (
        "it tunes a part of another client that works differently here",
        "api.version.fallback.ms api.version.request api.version.request.timeout.ms bootstrap.resolve.timeout.ms \
         broker.address.family broker.address.ttl broker.version.fallback builtin.features client.dns.lookup \
         consume.callback.max.messages coordinator.query.interval.ms delivery.report.only.error enable.random.seed \
         fetch.error.backoff.ms fetch.queue.backoff.ms internal.termination.signal message.copy.max.bytes \
         offset.store.path offset.store.sync.interval.ms \
         produce.offset.report queue.buffering.backpressure.threshold reconnect.backoff.jitter.ms \
         socket.blocking.max.ms socket.connection.setup.timeout.max.ms socket.max.fails \
         sticky.partitioning.linger.ms topic.metadata.propagation.max.ms topic.metadata.refresh.fast.cnt \
         topic.metadata.refresh.fast.interval.ms topic.metadata.refresh.sparse \
         buffer.memory.allocation.strategy internal.auto.downgrade.txn.commit internal.leave.group.on.close \
         internal.throw.on.fetch.stable.offset.unsupported",
    ),
];
