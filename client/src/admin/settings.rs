//! Reading and changing the settings of topics and brokers.

use std::{collections::BTreeMap, fmt, time::Duration};

use futures::future::join_all;
use ottla_protocol::messages::{
    describe_configs::{DescribeConfigsRequest, DescribeConfigsResource, DescribeConfigsResourceResult},
    incremental_alter_configs::{AlterConfigsResource, AlterableConfig, IncrementalAlterConfigsRequest},
};
use ottla_settings::value::list;
use tokio::time::Instant;

use super::{
    Admin, BrokerDescription, ClusterDescription, Outcomes, described,
    operation::{Answers, Operation, check_code},
};
use crate::{Error, ErrorKind, Result};

/// How long to wait for an accepted change to show. It never will if somebody else has changed the setting since.
const SHOWS_WITHIN: Duration = Duration::from_secs(3);

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

/// Something that has settings.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Resource {
    /// The topic of this name.
    Topic(String),
    /// The broker with this id.
    Broker(i32),
    /// The values that every broker has unless it has its own.
    BrokerDefaults,
}

impl Resource {
    /// The topic of this name.
    pub fn topic(name: impl Into<String>) -> Self {
        Self::Topic(name.into())
    }

    /// The source of the values that are set on the resource itself.
    pub fn own_source(&self) -> SettingSource {
        match self {
            Self::Topic(_) => SettingSource::Topic,
            Self::Broker(_) => SettingSource::Broker,
            Self::BrokerDefaults => SettingSource::BrokerDefaults,
        }
    }

    fn type_and_name(&self) -> (i8, String) {
        match self {
            Self::Topic(name) => (2, name.clone()),
            Self::Broker(id) => (4, id.to_string()),
            Self::BrokerDefaults => (4, String::new()),
        }
    }

    /// Only a broker itself knows its own settings.
    fn responsible_broker<'a>(&self, cluster: &'a ClusterDescription) -> Result<&'a BrokerDescription> {
        let Self::Broker(id) = self else { return cluster.controlling_broker() };
        cluster.broker(*id).ok_or_else(|| {
            let up: Vec<_> = cluster.brokers.iter().map(BrokerDescription::id).collect();
            Error::new(ErrorKind::InvalidInput, format!("no such broker is up: there are only {up:?}"))
        })
    }
}

impl fmt::Debug for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Topic(name) => write!(f, "topic {name:?}"),
            Self::Broker(id) => write!(f, "broker {id}"),
            Self::BrokerDefaults => f.write_str("all brokers"),
        }
    }
}

/// Where a value comes from, with the strongest first. It prints as Kafka names it, such as `DYNAMIC_TOPIC_CONFIG`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SettingSource {
    /// It was set on the topic.
    Topic,
    /// It was altered for one broker.
    Broker,
    /// It was altered for all brokers.
    BrokerDefaults,
    /// The broker was started with it.
    Static,
    /// Nobody has set it.
    Default,
    /// A source that this release does not know.
    Unknown,
}

impl SettingSource {
    fn decode(code: i8) -> Self {
        match code {
            1 => Self::Topic,
            2 => Self::Broker,
            3 => Self::BrokerDefaults,
            4 => Self::Static,
            5 => Self::Default,
            _ => Self::Unknown,
        }
    }
}

impl fmt::Display for SettingSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Topic => "DYNAMIC_TOPIC_CONFIG",
            Self::Broker => "DYNAMIC_BROKER_CONFIG",
            Self::BrokerDefaults => "DYNAMIC_DEFAULT_BROKER_CONFIG",
            Self::Static => "STATIC_BROKER_CONFIG",
            Self::Default => "DEFAULT_CONFIG",
            Self::Unknown => "UNKNOWN",
        })
    }
}

described! {
    /// One setting of a topic or a broker.
    pub struct Setting {
        /// Its name.
        name: String => &str = String::as_str,
        /// Its value, unless it has none or is sensitive.
        value: Option<String> => Option<&str> = Option::as_deref,
        /// Where the value comes from.
        source: SettingSource,
        /// Whether it cannot change while the broker runs.
        is_read_only: bool,
        /// Whether it is a secret, which the broker does not show.
        is_sensitive: bool,
        /// Each value that applies to it, with the one that wins first.
        synonyms: Vec<SettingSynonym> => &[SettingSynonym] = Vec::as_slice,
    }

    /// A value that a [`Setting`] has from one source.
    pub struct SettingSynonym {
        /// The setting's name in that source, such as `log.retention.ms` for a topic's `retention.ms`.
        name: String => &str = String::as_str,
        /// The value, unless it is sensitive.
        value: Option<String> => Option<&str> = Option::as_deref,
        /// The source.
        source: SettingSource,
    }
}

impl Setting {
    fn of(entry: DescribeConfigsResourceResult) -> Self {
        let synonyms = entry.synonyms.into_iter().map(|synonym| SettingSynonym {
            name: synonym.name,
            value: synonym.value,
            source: SettingSource::decode(synonym.source),
        });
        Self {
            name: entry.name,
            value: entry.value,
            source: SettingSource::decode(entry.config_source),
            is_read_only: entry.read_only,
            is_sensitive: entry.is_sensitive,
            synonyms: synonyms.collect(),
        }
    }
}

/// Changes to one resource's settings, which take effect together or not at all. Other settings keep their values.
#[derive(Clone, Default, PartialEq)]
#[must_use = "nothing changes until Admin::alter_settings is called"]
pub struct SettingChanges(Vec<AlterableConfig>);

impl SettingChanges {
    /// No changes yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives a setting a value.
    pub fn set(self, name: impl Into<String>, value: impl ToString) -> Self {
        self.with(name.into(), SET, Some(value.to_string()))
    }

    /// Takes a setting's own value away, so that it inherits one again.
    pub fn delete(self, name: impl Into<String>) -> Self {
        self.with(name.into(), DELETE, None)
    }

    /// Adds an item to a setting that is a list.
    pub fn append(self, name: impl Into<String>, item: impl ToString) -> Self {
        self.with(name.into(), APPEND, Some(item.to_string()))
    }

    /// Takes an item out of a setting that is a list.
    pub fn subtract(self, name: impl Into<String>, item: impl ToString) -> Self {
        self.with(name.into(), SUBTRACT, Some(item.to_string()))
    }

    fn with(mut self, name: String, config_operation: i8, value: Option<String>) -> Self {
        self.0.push(AlterableConfig { name, config_operation, value });
        self
    }

    fn show_in(&self, settings: &[Setting], own: SettingSource) -> bool {
        self.0.iter().all(|change| {
            let setting = settings.iter().find(|setting| setting.name == change.name && setting.source == own);
            let Some(setting) = setting else { return change.config_operation == DELETE };
            let present = normalised(setting.value());
            let given = normalised(change.value.as_deref());
            match change.config_operation {
                DELETE => false,
                _ if setting.is_sensitive => true,
                APPEND => given.iter().all(|item| present.contains(item)),
                SUBTRACT => !given.iter().any(|item| present.contains(item)),
                _ => present == given,
            }
        })
    }
}

/// Values are left out, since some are passwords.
impl fmt::Debug for SettingChanges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|change| &change.name)).finish()
    }
}

/// A broker shows a value as it has parsed it, such as `0.5` for `.50`.
fn normalised(value: Option<&str>) -> Vec<String> {
    let normalise = |item: &str| item.parse::<f64>().map_or_else(|_| item.to_lowercase(), |number| number.to_string());
    list(value.unwrap_or_default()).map(normalise).collect()
}

impl Admin {
    /// Every setting of a topic or a broker, whether it is set or inherited, by name.
    pub async fn describe_settings(&self, resource: Resource) -> Result<Vec<Setting>> {
        self.describe_settings_of([resource]).await.only()
    }

    /// [`describe_settings`](Self::describe_settings) for several resources.
    pub async fn describe_settings_of(
        &self,
        resources: impl IntoIterator<Item = Resource>,
    ) -> Outcomes<Resource, Vec<Setting>> {
        let operation = &self.read_operation("describe the settings of");
        let ask = |broker, share: BTreeMap<Resource, ()>| async move {
            describe(operation, &broker, share.into_keys().collect()).await
        };
        let resources = resources.into_iter().map(|resource| (resource, ())).collect();
        operation.retry_each(resources, |resources| ask_responsible_brokers(operation, resources, ask)).await
    }

    /// Changes some settings of a topic or a broker, and waits up to 3 s more for every broker to show the change.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let broker = ottla_broker::Broker::builder().topic("orders", 1).start().await?;
    /// # let admin = ottla::Client::connect(broker.endpoint()).await?.admin();
    /// use ottla::admin::{Resource, SettingChanges};
    ///
    /// let changes = SettingChanges::new().set("retention.ms", 60_000).append("cleanup.policy", "compact");
    /// admin.alter_settings(Resource::topic("orders"), changes).await?;
    /// # Ok(()) }
    /// ```
    pub async fn alter_settings(&self, resource: Resource, changes: SettingChanges) -> Result<()> {
        self.alter_settings_of([(resource, changes)]).await.only()
    }

    /// [`alter_settings`](Self::alter_settings) for several resources.
    pub async fn alter_settings_of(
        &self,
        changes: impl IntoIterator<Item = (Resource, SettingChanges)>,
    ) -> Outcomes<Resource> {
        let mut changes: Vec<_> = changes.into_iter().collect();
        let operation = &self.write_operation("alter the settings of");
        let ask = |broker, share| async move { alter(operation, &broker, share).await };
        let outcomes =
            operation.retry_each(changes.clone(), |changes| ask_responsible_brokers(operation, changes, ask)).await;

        changes.retain(|(resource, _)| outcomes.get(resource).is_some_and(Result::is_ok));
        let deadline = operation.deadline().min(Instant::now() + SHOWS_WITHIN);
        let waiting = self.read_operation("wait for").with_deadline(deadline);
        let _shown = waiting.retry_each(changes, |changes| check_visible(&waiting, changes)).await;
        outcomes
    }
}

/// Asks about each resource at the broker that is responsible for it.
async fn ask_responsible_brokers<A: Clone, V, F: Future<Output = Result<Answers<Resource, V>>>>(
    operation: &Operation,
    items: BTreeMap<Resource, A>,
    ask: impl Fn(BrokerDescription, BTreeMap<Resource, A>) -> F,
) -> Result<Answers<Resource, V>> {
    let cluster = operation.cluster().await?;
    Ok(operation.ask_by_broker(items, |resource| resource.responsible_broker(&cluster), ask).await)
}

async fn describe(
    operation: &Operation,
    broker: &BrokerDescription,
    resources: Vec<Resource>,
) -> Result<Answers<Resource, Vec<Setting>>> {
    let mut asked: BTreeMap<_, _> =
        resources.into_iter().map(|resource| (resource.type_and_name(), resource)).collect();
    let resources = asked.keys().cloned().map(|(resource_type, resource_name)| DescribeConfigsResource {
        resource_type,
        resource_name,
        configuration_keys: None,
    });
    let request =
        DescribeConfigsRequest { resources: resources.collect(), include_synonyms: true, ..Default::default() };
    let answers = operation.send(broker, &request).await?.results.into_iter().filter_map(|result| {
        let mut settings: Vec<_> = result.configs.into_iter().map(Setting::of).collect();
        settings.sort_by(|a, b| a.name.cmp(&b.name));
        let outcome = check_code(result.error_code, result.error_message.as_deref()).map(|()| settings);
        Some((asked.remove(&(result.resource_type, result.resource_name))?, outcome))
    });
    Ok(answers.collect())
}

async fn alter(
    operation: &Operation,
    broker: &BrokerDescription,
    changes: BTreeMap<Resource, SettingChanges>,
) -> Result<Answers<Resource, ()>> {
    let mut asked = BTreeMap::new();
    let mut request = IncrementalAlterConfigsRequest::default();
    for (resource, SettingChanges(configs)) in changes {
        let (resource_type, resource_name) = resource.type_and_name();
        asked.insert(resource.type_and_name(), resource);
        request.resources.push(AlterConfigsResource { resource_type, resource_name, configs });
    }
    let answers = operation.send(broker, &request).await?.responses.into_iter().filter_map(|result| {
        let outcome = check_code(result.error_code, result.error_message.as_deref());
        Some((asked.remove(&(result.resource_type, result.resource_name))?, outcome))
    });
    Ok(answers.collect())
}

/// Asks every broker whether it shows the changes. One that cannot say is not waited for.
async fn check_visible(
    operation: &Operation,
    changes: BTreeMap<Resource, SettingChanges>,
) -> Result<Answers<Resource, ()>> {
    let brokers = operation.cluster().await?.brokers;
    let views = brokers.iter().map(|broker| {
        let known = changes.keys().filter(|resource| !matches!(resource, Resource::Broker(id) if *id != broker.id));
        describe(operation, broker, known.cloned().collect())
    });
    let mut answers: BTreeMap<_, _> = changes.keys().map(|resource| (resource.clone(), Ok(()))).collect();
    for (resource, settings) in join_all(views).await.into_iter().flatten().flatten() {
        if settings.is_ok_and(|settings| !changes[&resource].show_in(&settings, resource.own_source())) {
            answers.insert(resource, Err(Error::new(ErrorKind::Timeout, "the change does not show yet")));
        }
    }
    Ok(answers.into_iter().collect())
}
