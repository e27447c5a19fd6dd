//! The levels of a node's loggers (KIP-412). They are kept until the node stops, and have no effect.

use std::collections::BTreeMap;

use ottla_protocol::{ErrorCode, messages::incremental_alter_configs::AlterableConfig};

use super::alteration::{APPEND, DELETE, SET, SUBTRACT};
use crate::error::Refusal;

/// Kafka's type of resource for them.
pub(crate) const BROKER_LOGGER: i8 = 8;

const ROOT: &str = "root";
const LEVELS: [&str; 6] = ["DEBUG", "ERROR", "FATAL", "INFO", "TRACE", "WARN"];
/// Kafka has a logger for each of its classes. Any name in one of its packages counts as one here.
const PACKAGES: [&str; 2] = ["kafka.", "org.apache.kafka."];
/// Listed from the start, since `kafka-configs.sh` alters only a logger that is listed.
const LISTED: [&str; 14] = [
    "kafka",
    "kafka.authorizer.logger",
    "kafka.cluster.Partition",
    "kafka.controller",
    "kafka.network.RequestChannel$",
    "kafka.request.logger",
    "kafka.server.KafkaApis",
    "kafka.server.ReplicaManager",
    "org.apache.kafka",
    "org.apache.kafka.controller",
    "org.apache.kafka.coordinator.group",
    "org.apache.kafka.storage.internals.log.LogCleaner",
    "state.change.logger",
    ROOT,
];

/// Each logger with its own level, if it has one.
#[derive(Debug)]
pub(crate) struct Loggers(BTreeMap<String, Option<&'static str>>);

impl Default for Loggers {
    fn default() -> Self {
        Self(LISTED.into_iter().map(|name| (name.to_owned(), (name == ROOT).then_some("INFO"))).collect())
    }
}

impl Loggers {
    /// Each logger with its own level, or else that of its nearest parent.
    pub(crate) fn levels(&self) -> impl Iterator<Item = (&str, &'static str)> {
        self.0.keys().filter_map(|name| {
            let lineage = std::iter::successors(Some(name.as_str()), |name| Some(name.rsplit_once('.')?.0));
            Some((name.as_str(), lineage.chain([ROOT]).find_map(|name| *self.0.get(name)?)?))
        })
    }

    /// Makes all of the changes, or none.
    pub(crate) fn alter(&mut self, changes: &[AlterableConfig], validate_only: bool) -> Result<(), Refusal> {
        let levels = changes.iter().map(|change| self.check(change)).collect::<Result<Vec<_>, _>>()?;
        for (AlterableConfig { name, .. }, level) in changes.iter().zip(levels).filter(|_| !validate_only) {
            if level.is_some() {
                tracing::warn!(
                    "the level of the logger {name:.255} has no effect, because the program's tracing subscriber or \
                     --log-level decides what is logged"
                );
            }
            self.0.insert(name.clone(), level);
        }
        Ok(())
    }

    /// Returns the logger's own level after the change.
    fn check(&self, change: &AlterableConfig) -> Result<Option<&'static str>, Refusal> {
        let AlterableConfig { name, config_operation, value } = change;
        let bad_value = |message| Err(Refusal::new(ErrorCode::INVALID_CONFIG, message));
        let not_allowed = |what: &str| Err(Refusal::new(ErrorCode::INVALID_REQUEST, format!("{what} is not allowed")));
        let exists = self.0.contains_key(name) || PACKAGES.iter().any(|package| name.starts_with(package));
        match (*config_operation, LEVELS.into_iter().find(|level| value.as_deref() == Some(level))) {
            (SET | DELETE, _) if !exists => bad_value(format!("Logger {name} does not exist!")),
            (SET, None) => bad_value(format!(
                "Cannot set the log level of {name} to {} as it is not a supported log level. Valid log levels are {}",
                value.as_deref().unwrap_or("null"),
                LEVELS.join(", ")
            )),
            (SET, level) => Ok(level),
            (DELETE, _) if name == ROOT => not_allowed("Removing the log level of the root logger"),
            (DELETE, _) => Ok(None),
            (APPEND, _) => not_allowed("APPEND operation"),
            (SUBTRACT, _) => not_allowed("SUBTRACT operation"),
            (other, _) => not_allowed(&format!("Unknown operation type {other}")),
        }
    }
}
