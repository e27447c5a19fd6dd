//! Properties under librdkafka's names, from which clients are made.

mod properties;
mod translation;

use std::{collections::BTreeMap, fmt, str::FromStr};

pub use crate::logs::RDKafkaLogLevel;
use crate::{
    context::ClientContext,
    error::{KafkaError, KafkaResult},
    logs,
    types::RDKafkaConfRes,
};

/// Properties that have been checked, one by one.
#[derive(Clone)]
pub struct NativeClientConfig {
    /// By the name that their aliases stand for.
    given: BTreeMap<&'static str, String>,
}

impl NativeClientConfig {
    /// A property's value, or its default.
    pub fn get(&self, key: &str) -> KafkaResult<String> {
        let unknown = || {
            let reason = "Unknown configuration name".to_owned();
            KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, reason, key.to_owned(), String::new())
        };
        Ok(self.text(properties::find(key).ok_or_else(unknown)?.name()).to_owned())
    }

    /// The value of a property that this crate names, or its default.
    pub(crate) fn text(&self, name: &str) -> &str {
        let default = || properties::find(name).expect("librdkafka has this property").default();
        self.given.get(name).map_or_else(default, String::as_str)
    }

    /// Like [`text`](Self::text), for a number or a boolean.
    pub(crate) fn value<T: FromStr<Err: fmt::Debug>>(&self, name: &str) -> T {
        self.text(name).parse().expect("the value was checked")
    }

    pub(crate) fn given(&self, name: &str) -> Option<&str> {
        self.given.get(name).map(String::as_str)
    }
}

impl fmt::Debug for NativeClientConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.given.keys()).finish()
    }
}

/// The properties for a client. They are checked when it is created.
#[derive(Clone)]
pub struct ClientConfig {
    properties: BTreeMap<String, String>,
    /// The most detailed level that reaches [`ClientContext::log`].
    pub log_level: RDKafkaLogLevel,
}

fn is_secret(name: &str) -> bool {
    ["password", "secret", "passphrase", "key.pem", "oauthbearer.config"].iter().any(|end| name.ends_with(end))
}

impl ClientConfig {
    /// No properties, and the level of the program's logger.
    pub fn new() -> Self {
        Self { properties: BTreeMap::new(), log_level: logs::program_level() }
    }

    /// Every property that was set, with passwords and keys hidden.
    pub fn config_map(&self) -> BTreeMap<&str, &str> {
        let shown = self
            .properties
            .iter()
            .map(|(name, value)| (&**name, if is_secret(name) { "[sanitized for safety]" } else { &**value }));
        shown.collect()
    }

    /// The value that was set under exactly this name.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.properties.get(key).map(String::as_str)
    }

    /// Sets a property.
    pub fn set<K: Into<String>, V: Into<String>>(&mut self, key: K, value: V) -> &mut Self {
        self.extend([(key.into(), value.into())]);
        self
    }

    /// Gives a property its default again.
    pub fn remove<'a>(&'a mut self, key: &str) -> &'a mut Self {
        self.properties.remove(key);
        self
    }

    /// Sets [`log_level`](Self::log_level).
    pub fn set_log_level(&mut self, log_level: RDKafkaLogLevel) -> &mut Self {
        self.log_level = log_level;
        self
    }

    /// Checks each property's name and value.
    pub fn create_native_config(&self) -> KafkaResult<NativeClientConfig> {
        let mut given = BTreeMap::new();
        for (name, value) in &self.properties {
            let refused = |verdict, reason| KafkaError::ClientConfig(verdict, reason, name.clone(), value.clone());
            let unknown = || {
                refused(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, format!("No such configuration property: \"{name}\""))
            };
            let property = properties::find(name).ok_or_else(unknown)?;
            let value =
                property.check(value).map_err(|reason| refused(RDKafkaConfRes::RD_KAFKA_CONF_INVALID, reason))?;
            given.insert(property.name(), value);
        }
        Ok(NativeClientConfig { given })
    }

    /// Creates a producer, a consumer or an admin client with the default hooks.
    pub fn create<T: FromClientConfig>(&self) -> KafkaResult<T> {
        T::from_config(self)
    }

    /// Creates one with the hooks of `context`.
    pub fn create_with_context<C: ClientContext, T: FromClientConfigAndContext<C>>(
        &self,
        context: C,
    ) -> KafkaResult<T> {
        T::from_config_and_context(self, context)
    }
}

impl Default for ClientConfig {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for ClientConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = self.config_map();
        shown.retain(|name, _| !is_secret(name));
        f.debug_struct("ClientConfig").field("log_level", &self.log_level).field("conf_map", &shown).finish()
    }
}

impl Extend<(String, String)> for ClientConfig {
    fn extend<I: IntoIterator<Item = (String, String)>>(&mut self, properties: I) {
        self.properties.extend(properties);
    }
}

impl FromIterator<(String, String)> for ClientConfig {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(properties: I) -> Self {
        Self { properties: properties.into_iter().collect(), ..Self::new() }
    }
}

/// A client that [`ClientConfig::create`] can make.
pub trait FromClientConfig: Sized {
    /// Makes it, with the default hooks.
    fn from_config(config: &ClientConfig) -> KafkaResult<Self>;
}

/// A client that [`ClientConfig::create_with_context`] can make.
pub trait FromClientConfigAndContext<C: ClientContext>: Sized {
    /// Makes it, with the hooks of `context`.
    fn from_config_and_context(config: &ClientConfig, context: C) -> KafkaResult<Self>;
}
