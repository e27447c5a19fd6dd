//! The entry point: settings and metadata that producers and consumers share.

use std::{sync::Arc, time::Duration};

use ottla_transport::{Address, Endpoint, EndpointParts};

use crate::{
    Admin, ConsumerBuilder, Error, ErrorKind, ProducerBuilder, Result, Sasl, SaslPlugin, ShareConsumerBuilder, Tls,
    context::ClientContext,
    security::{self, Security, SecurityOptions},
    settings::{self, Config, Role, Settings, setting_methods},
    telemetry::RequestStats,
};

/// A handle to one Kafka cluster, from which producers and consumers are built. It is cheap to clone.
///
/// Producers and consumers keep what they need of it, so it may be dropped before them.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let broker = ottla_broker::Broker::start().await?;
/// let client = ottla::Client::connect(broker.endpoint()).await?; // or "host:9092,host2:9092"
/// let producer = client.producer().build().await?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Client(Arc<ClientContext>);

impl Client {
    /// Connects with the default settings. It fails if no address answers, and says why for each.
    pub async fn connect(endpoint: impl Into<Endpoint>) -> Result<Self> {
        Self::builder().endpoint(endpoint).connect().await
    }

    /// Starts a client that has settings, or that must be built while Kafka is down.
    pub fn builder() -> ClientBuilder {
        ClientBuilder { endpoint: None, settings: Settings::default(), security: SecurityOptions::default() }
    }

    /// Starts a producer, which inherits this client's settings.
    pub fn producer(&self) -> ProducerBuilder {
        ProducerBuilder::new(self.0.clone())
    }

    /// Starts a consumer, which inherits this client's settings.
    pub fn consumer(&self) -> ConsumerBuilder {
        ConsumerBuilder::new(self.0.clone())
    }

    /// Starts a member of a share group, which takes records as jobs from a queue. It inherits this client's settings.
    pub fn share_consumer(&self) -> ShareConsumerBuilder {
        ShareConsumerBuilder::new(self.0.clone())
    }

    /// The calls that manage topics, settings, groups and offsets.
    pub fn admin(&self) -> Admin {
        Admin::new(self.0.clone())
    }

    /// Checks that some broker answers now, as a readiness probe needs. It tries each address once.
    pub async fn ping(&self) -> Result<()> {
        let timeout = self.0.config.network.api_timeout;
        match tokio::time::timeout(timeout, self.0.brokers.ping()).await {
            Ok(answer) => answer.map(drop),
            Err(_) => Err(Error::new(
                ErrorKind::Timeout,
                format!("no broker answered within {timeout:?} (default.api.timeout.ms)"),
            )),
        }
    }

    /// The counters of the connections that it shares, for metadata and lookups. Producers and consumers have their own.
    pub fn stats(&self) -> RequestStats {
        self.0.config.network.meter.requests()
    }
}

/// Builds a [`Client`]. It takes producers' and consumers' settings too, and they inherit their part.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), ottla::Error> {
/// let client = ottla::Client::builder()
///     .set("bootstrap.servers", "localhost:9092")
///     .client_id("billing")
///     .set("compression.type", "lz4")
///     .build() // succeeds whether or not Kafka is up
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use = "a builder does nothing until it is built"]
pub struct ClientBuilder {
    endpoint: Option<Endpoint>,
    settings: Settings,
    security: SecurityOptions,
}

impl ClientBuilder {
    /// Where the cluster is. This takes the place of `bootstrap.servers`, so a test can redirect a service's settings.
    pub fn endpoint(mut self, endpoint: impl Into<Endpoint>) -> Self {
        self.endpoint = Some(endpoint.into());
        self
    }

    /// Encrypts every connection, whatever `security.protocol` says. What `tls` sets wins over the `ssl.*` settings.
    pub fn tls(mut self, tls: Tls) -> Self {
        self.security.use_tls(tls);
        self
    }

    /// Logs in on every connection, whatever `security.protocol` says. It takes the place of the `sasl.*` settings.
    pub fn sasl(mut self, sasl: Sasl) -> Self {
        self.security.use_sasl(sasl);
        self
    }

    /// Lets `plugin` read the `sasl.*` settings, so that a file that names a vendor's Java classes works unchanged.
    /// Plugins are asked in the order in which they were added.
    pub fn sasl_plugin(mut self, plugin: impl SaslPlugin) -> Self {
        self.security.add_plugin(Arc::new(plugin));
        self
    }

    setting_methods! {
        /// The name by which brokers' logs and quotas know this client. The default is `ottla`.
        client_id(id: &str) = "client.id";
        /// How long a broker may stay silent on a request before its connection is given up. The default is 30 s.
        request_timeout(timeout: Duration) = "request.timeout.ms";
        /// The deadline of calls such as `commit`, `ping` and those of [`Admin`]. The default is 60 s.
        api_timeout(timeout: Duration) = "default.api.timeout.ms";
        /// How long one attempt to connect may take. The default is 10 s.
        connect_timeout(timeout: Duration) = "socket.connection.setup.timeout.ms";
        /// The wait before a failed request is tried again. It doubles with each failure. The default is 100 ms.
        retry_backoff(wait: Duration) = "retry.backoff.ms";
        /// The longest wait before a failed request is tried again. The default is 1 s.
        retry_backoff_max(wait: Duration) = "retry.backoff.max.ms";
        /// The wait after a failed attempt to connect. It doubles with each failure. The default is 50 ms.
        reconnect_backoff(wait: Duration) = "reconnect.backoff.ms";
        /// The longest wait after a failed attempt to connect. The default is 1 s.
        reconnect_backoff_max(wait: Duration) = "reconnect.backoff.max.ms";
        /// How long an unused connection stays open. The default is 9 minutes, and zero is for ever.
        connections_max_idle(idle: Duration) = "connections.max.idle.ms";
        /// Whether TCP probes idle connections. The default is true.
        keepalive(enabled: bool) = "socket.keepalive.enable";
        /// How often to look for new partitions and leaders when nothing fails. The default is 5 minutes.
        metadata_max_age(age: Duration) = "metadata.max.age.ms";
        /// Whether using a missing topic asks the broker to create it. The default is true. Once the client has seen a
        /// topic, only a send to it creates it again.
        allow_auto_create_topics(allow: bool) = "allow.auto.create.topics";
    }

    /// Checks the settings and builds the client, with no IO but reading certificates. It connects when it is first used.
    pub async fn build(self) -> Result<Client> {
        let mut config = Config::default();
        let mut problems = self.settings.apply(&mut config, Role::Client);
        let endpoint = self.endpoint.or_else(|| config.bootstrap_servers.clone().map(Endpoint::from));
        let located =
            endpoint.map(EndpointParts::of).ok_or("no address: call endpoint(), or set bootstrap.servers".to_owned());
        let (security, protocol) =
            Security::new(config.take_security_settings(), self.security, located.as_ref().ok(), &mut problems);
        let config = config.for_client(security);
        let located = located.and_then(|parts| {
            let addresses = security::strip_prefixes(&parts.bootstrap_servers, protocol)?;
            Ok((Address::parse_list(&addresses).map_err(|cause| cause.to_string())?, parts))
        });
        let located = located.map_err(|problem| problems.push(problem)).ok();
        let (bootstrap, EndpointParts { connector, clock, .. }) = settings::checked(located, problems)?;

        Ok(Client(ClientContext::start(config, bootstrap, connector, clock)))
    }

    /// Builds the client, and fails unless a broker answers.
    pub async fn connect(self) -> Result<Client> {
        let client = self.build().await?;
        client.ping().await?;
        Ok(client)
    }
}
