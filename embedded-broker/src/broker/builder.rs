//! Describing a broker, and checking the whole description before any port or file is touched.

use std::{fmt, path::PathBuf, sync::Arc};

use ottla_settings::{Problems, properties, value::list};
use ottla_storage::DataDirectory;
use ottla_transport::Address;
use tempfile::TempDir;

use crate::{
    Acl, Broker, Error, ErrorKind, TokenValidator, Topic,
    clock::Clock,
    cluster::{ClusterConfig, Storage},
    environment::Environment,
    faults::Network,
    listeners::Listeners,
    producers::TransactionVersion,
    security::{Security, SecurityOptions},
    settings::{self, Layers, NodeSettings, Scope, Values},
};

const MAX_NODES: usize = 100;

/// Describes a [`Broker`]. Nothing is checked until [`start`](Self::start), which reports every mistake at once.
///
/// The typed methods win over [`set`](Self::set), which wins over a [file](Self::properties_file).
///
/// ```
/// use ottla_broker::Broker;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() {
/// let error = Broker::builder().set("num.partitons", 3).start().await.unwrap_err();
/// assert_eq!(error.to_string(), r#"unknown setting "num.partitons": did you mean "num.partitions"?"#);
/// # }
/// ```
#[derive(Clone, Default)]
#[must_use = "a builder does nothing until `start` is awaited"]
pub struct BrokerBuilder {
    defaults: Values,
    files: Vec<PathBuf>,
    settings: Values,
    listen: Option<String>,
    data_dir: Option<DataDir>,
    nodes: Option<usize>,
    racks: Vec<String>,
    topics: Vec<Topic>,
    transaction_version: Option<i16>,
    security: SecurityOptions,
}

#[derive(Debug, Clone)]
enum DataDir {
    At(PathBuf),
    Temporary,
}

impl BrokerBuilder {
    /// Runs a cluster of this many nodes, which replicate as Kafka's do. Their ids count up from `node.id`, or from 1,
    /// and their ports from those that are listened on.
    pub fn nodes(mut self, count: usize) -> Self {
        self.nodes = Some(count);
        self
    }

    /// Gives each node its `broker.rack`, in the order of their ids.
    pub fn racks(mut self, racks: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.racks = racks.into_iter().map(Into::into).collect();
        self
    }

    /// Also serves TCP at `HOST:PORT`, where port 0 picks a free one. It takes the place of the `listeners` setting,
    /// whose first listener lends it its name and so its security, and of a file's `advertised.listeners`.
    pub fn listen(mut self, address: impl ToString) -> Self {
        self.listen = Some(address.to_string());
        self
    }

    /// Keeps everything in this directory, which is created if need be. It takes the place of `log.dirs`.
    pub fn data_dir(mut self, path: impl Into<PathBuf>) -> Self {
        self.data_dir = Some(DataDir::At(path.into()));
        self
    }

    /// Keeps everything on disk, in a new directory that is removed once the broker has been dropped.
    pub fn temporary_data_dir(mut self) -> Self {
        self.data_dir = Some(DataDir::Temporary);
        self
    }

    /// Gives a broker setting by Kafka's name.
    pub fn set(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.settings.insert(name.into(), value.to_string());
        self
    }

    /// Calls [`set`](Self::set) with each name and value.
    pub fn set_all(self, settings: impl IntoIterator<Item = (impl Into<String>, impl ToString)>) -> Self {
        settings.into_iter().fold(self, |builder, (name, value)| builder.set(name, value))
    }

    /// Gives a broker setting the value that it has unless a file or [`set`](Self::set) gives it another.
    pub fn set_default(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.defaults.insert(name.into(), value.to_string());
        self
    }

    /// Reads settings from a `server.properties` file.
    pub fn properties_file(mut self, path: impl AsRef<std::path::Path>) -> Self {
        self.files.push(path.as_ref().to_owned());
        self
    }

    /// Short for [`declare`](Self::declare) of a topic that has only a name and a number of partitions.
    pub fn topic(self, name: impl Into<String>, partitions: i32) -> Self {
        self.declare(Topic::new(name).partitions(partitions))
    }

    /// Has the broker start with this topic. One that the data directory already holds keeps its replicas and records:
    /// it gets the settings, and is grown if it is smaller.
    pub fn declare(mut self, topic: Topic) -> Self {
        self.topics.push(topic);
        self
    }

    /// The `transaction.version` that clients are told to use: 2 as in Kafka 4, which is the default, or 1 as in
    /// Kafka 3. Requests of both versions are served either way.
    pub fn transaction_version(mut self, version: i16) -> Self {
        self.transaction_version = Some(version);
        self
    }

    /// Starts the broker. It serves requests from the moment that this returns.
    pub async fn start(self) -> Result<Broker, Error> {
        self.start_with(Clock::new()).await
    }

    pub(crate) async fn start_with(mut self, clock: Clock) -> Result<Broker, Error> {
        let mut problems = Problems::default();
        let values = Scope::Broker.check(self.entries(&mut problems), &mut problems);
        let listeners = settings::listeners(&values, &mut problems);
        let security = Security::new(self.security.clone(), &values, &listeners, &mut problems);
        let data_dir = self.data_dir.clone().or_else(|| log_dir(&values, &mut problems).map(DataDir::At));
        if matches!(&data_dir, Some(DataDir::At(path)) if path.as_os_str().is_empty()) {
            problems.push("the path of the data directory is empty");
        }
        let settings = self.node_settings(values, &mut problems);
        for topic in &mut self.topics {
            topic.check(&settings[0], &mut problems);
        }
        let transaction_version = self.checked_transaction_version(&mut problems);
        problems.into_result().map_err(|problems| Error::new(ErrorKind::Settings, problems))?;

        let (storage, temporary) = storage(data_dir)?;
        let environment = Environment::new(clock, matches!(storage, Storage::Disk(_)), temporary);
        let network = Arc::new(Network::new(environment.clock.clone()));
        let config = ClusterConfig {
            environment,
            faults: Arc::default(),
            network,
            finished_runs: Arc::default(),
            settings,
            transaction_version,
            storage,
        };
        let listeners = Listeners::bind(&listeners, &config.node_ids(), config.environment.is_on_disk()).await?;
        Broker::open(config, listeners, security.into(), self.topics).await
    }

    /// Returns each node's settings, which differ only in the id and the rack.
    fn node_settings(&self, values: Values, problems: &mut Problems) -> Vec<Arc<NodeSettings>> {
        let count = self.nodes.unwrap_or(1);
        if !(1..=MAX_NODES).contains(&count) {
            problems.push(format!("a broker has 1 to {MAX_NODES} nodes, not {count}"));
        } else if ![0, count].contains(&self.racks.len()) {
            problems.push(format!("{count} node(s) need one rack each, and {} are given", self.racks.len()));
        }
        let count = count.clamp(1, MAX_NODES);
        let common = NodeSettings::new(Layers::at_start(values), count);
        common.check_conflicts(problems);
        if common.node_id.checked_add(count as i32 - 1).is_none() {
            problems.bad_value("node.id", &common.node_id.to_string(), "too few ids follow it for the other nodes");
        }
        if count == 1 && self.racks.is_empty() {
            return vec![Arc::new(common)];
        }
        let of_node = |rank: usize| {
            let mut values = common.layers.start.clone();
            values.remove("broker.id");
            values.insert("node.id".into(), common.node_id.saturating_add(rank as i32).to_string());
            if let Some(rack) = self.racks.get(rank) {
                values.insert("broker.rack".into(), rack.clone());
            }
            Arc::new(NodeSettings::new(Layers::at_start(values), count))
        };
        (0..count).map(of_node).collect()
    }

    /// Every setting, from wherever it wins.
    fn entries(&self, problems: &mut Problems) -> Values {
        let mut entries = self.defaults.clone();
        for path in &self.files {
            entries.extend(properties::read(path).map_err(|problem| problems.push(problem)).unwrap_or_default());
        }
        if self.listen.is_some() && entries.remove("advertised.listeners").is_some() {
            tracing::warn!("the file's advertised.listeners has no effect, because another address is listened on");
        }
        entries.extend(self.settings.clone());
        let name = settings::first_listener_name(&entries).unwrap_or("PLAINTEXT").to_owned();
        match self.listen.as_deref().map(listen_address) {
            Some(Ok(address)) => drop(entries.insert("listeners".into(), format!("{name}://{address}"))),
            Some(Err(reason)) => problems.push(format!("cannot listen: {reason}")),
            None => {}
        }
        entries
    }

    fn checked_transaction_version(&self, problems: &mut Problems) -> Option<TransactionVersion> {
        match self.transaction_version? {
            1 => return Some(TransactionVersion::V1),
            2 => return Some(TransactionVersion::V2),
            other => problems.push(format!("the transaction version must be 1 or 2, not {other}")),
        }
        None
    }
}

/// Security. TLS and SASL are turned on for every listener and for the in-memory endpoint, unless the `listeners`
/// setting already says which listeners have them.
impl BrokerBuilder {
    /// Serves TLS, with a certificate from an authority that is made for this broker unless `ssl.keystore.*` gives
    /// one. [`Broker::client_settings`](crate::Broker::client_settings) trusts that authority.
    pub fn tls(mut self) -> Self {
        self.security.enable_tls();
        self
    }

    /// Serves [TLS](Self::tls), and makes every client show a certificate. Without SASL, its subject is the principal.
    pub fn mutual_tls(mut self) -> Self {
        self.security.require_client_certificates();
        self.tls()
    }

    /// Adds a user for PLAIN and both SCRAM mechanisms, and makes every client log in.
    pub fn user(mut self, name: impl Into<String>, password: impl Into<String>) -> Self {
        self.security.add_user(name.into(), password.into().into());
        self
    }

    /// Accepts this OAUTHBEARER token as this user's, and makes every client log in.
    pub fn token(mut self, user: impl Into<String>, token: impl Into<String>) -> Self {
        self.security.add_token(user.into(), token.into().into());
        self
    }

    /// Has your own code judge the OAUTHBEARER tokens that [`token`](Self::token) did not name, and makes every client
    /// log in.
    pub fn token_validator(mut self, validator: impl TokenValidator) -> Self {
        self.security.set_token_validator(Arc::new(validator));
        self
    }

    /// Refuses whatever no ACL allows, as Kafka's `StandardAuthorizer` does.
    pub fn enforce_acls(mut self) -> Self {
        self.security.enforce_acls();
        self
    }

    /// Starts with this ACL, and [enforces](Self::enforce_acls) ACLs.
    pub fn acl(mut self, acl: Acl) -> Self {
        self.security.add_acl(acl);
        self.enforce_acls()
    }

    /// Lets a principal such as `User:admin` do anything, and [enforces](Self::enforce_acls) ACLs for all others.
    pub fn super_user(mut self, principal: impl Into<String>) -> Self {
        self.security.add_super_user(principal.into());
        self.enforce_acls()
    }
}

fn storage(data_dir: Option<DataDir>) -> Result<(Storage, Option<TempDir>), Error> {
    Ok(match data_dir {
        None => (Storage::Memory(DataDirectory::in_memory()), None),
        // A restart must find the same directory even if the program has changed its own since.
        Some(DataDir::At(path)) => (Storage::Disk(std::path::absolute(&path).unwrap_or(path)), None),
        Some(DataDir::Temporary) => {
            let failed = |cause| Error::caused_by(ErrorKind::Storage, "cannot make a temporary directory", cause);
            let directory = TempDir::with_prefix("ottla-").map_err(failed)?;
            (Storage::Disk(directory.path().to_owned()), Some(directory))
        }
    })
}

fn listen_address(text: &str) -> Result<Address, String> {
    // A resolver would take a number alone for an IP address.
    match text.trim().trim_start_matches(':').parse::<u16>() {
        Ok(port) => {
            Err(format!("{text:?} has no host: use 127.0.0.1:{port}, or 0.0.0.0:{port} for other machines too"))
        }
        Err(_) => text.trim().parse::<Address>().map_err(|reason| reason.to_string()),
    }
}

fn log_dir(values: &Values, problems: &mut Problems) -> Option<PathBuf> {
    let (name, paths) = values.get_key_value("log.dirs").or(values.get_key_value("log.dir"))?;
    if list(paths).count() != 1 {
        problems.bad_value(name, paths, "expected one directory");
    } else if paths.starts_with(['"', '\'', '~']) {
        // It would become a directory of that very name, under the working directory.
        problems.bad_value(name, paths, "no shell reads this, so write the path in full and without quotes");
    }
    list(paths).next().map(PathBuf::from)
}

/// It shows no values, since a file made for Kafka may hold passwords.
impl fmt::Debug for BrokerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BrokerBuilder")
            .field("defaults", &self.defaults.keys())
            .field("files", &self.files)
            .field("settings", &self.settings.keys())
            .field("listen", &self.listen)
            .field("data_dir", &self.data_dir)
            .field("nodes", &self.nodes)
            .field("racks", &self.racks)
            .field("topics", &self.topics)
            .field("transaction_version", &self.transaction_version)
            .field("security", &self.security)
            .finish()
    }
}
