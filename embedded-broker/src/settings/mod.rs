//! Kafka's broker, topic and group settings: which exist, which value wins, and their typed form.
//!
//! A value is checked against the table where it enters, and is kept as text in the form that Kafka shows.

mod alteration;
mod definition;
mod layers;
mod listeners;
mod loggers;
mod new_topic;
mod resolved;
mod resources;
mod security;
mod share;
mod table;
mod unsupported;

use std::collections::BTreeMap;

use ottla_settings::Problems;

pub(crate) use alteration::{Alteration, SET, check_topic_settings};
pub(crate) use definition::{Setting, ValueType};
pub(crate) use layers::{ConfigSource, ElectionRules, Layers, Synonym};
pub(crate) use listeners::{ListenerSettings, first_listener_name, listeners};
pub(crate) use loggers::{BROKER_LOGGER, Loggers};
pub(crate) use new_topic::{MAX_NEW_PARTITIONS, NewTopic, OFFSETS_TOPIC, Placement, TRANSACTIONS_TOPIC, is_internal};
pub(crate) use resolved::{GroupSettings, NodeSettings, TokenSettings, TopicSettings};
pub(crate) use resources::{GroupTiming, is_unlisted};
pub(crate) use security::is_security_setting;
pub(crate) use share::{ShareGroupSettings, ShareStart, TAKES_DEAD_LETTERS};
pub(crate) use table::{INTERNAL_SEGMENT_BYTES, TOPIC_SETTINGS, typed_broker_settings};

/// Checked values by name.
pub(crate) type Values = BTreeMap<String, String>;

/// Whose settings they are. The numbers are Kafka's types of resource.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Scope {
    Topic = 2,
    Broker = 4,
    ClientMetrics = 16,
    Group = 32,
}

impl Scope {
    pub(crate) fn of_resource_type(code: i8) -> Option<Self> {
        [Self::Topic, Self::Broker, Self::ClientMetrics, Self::Group].into_iter().find(|scope| *scope as i8 == code)
    }

    pub(crate) fn all(self) -> Vec<Setting> {
        match self {
            Self::Topic => TOPIC_SETTINGS.iter().map(|row| row.setting).collect(),
            Self::Broker => table::broker_settings().collect(),
            Self::ClientMetrics => resources::CLIENT_METRICS_SETTINGS.to_vec(),
            Self::Group => resources::GROUP_SETTINGS.to_vec(),
        }
    }

    pub(crate) fn find(self, name: &str) -> Option<Setting> {
        match self {
            Self::Broker => table::broker_setting(name),
            Self::Topic => table::topic_setting(name).map(|row| row.setting),
            Self::ClientMetrics | Self::Group => self.all().into_iter().find(|setting| setting.name == name),
        }
    }

    /// Finds a setting, or notes that nobody knows the name.
    pub(crate) fn require(self, name: &str, problems: &mut Problems) -> Option<Setting> {
        let found = self.find(name);
        if found.is_none() {
            self.note_unknown(name, problems);
        }
        found
    }

    fn note_unknown(self, name: &str, problems: &mut Problems) {
        // The nearest spelling would mislead someone who used the other scope's name.
        let as_topic_setting = table::topic_setting(name).and_then(|row| row.broker_name);
        let as_broker_setting = TOPIC_SETTINGS.iter().find(|row| row.broker_name == Some(name));
        match (self, as_topic_setting, as_broker_setting) {
            (Self::Broker, Some(ours), _) => {
                problems.push(format!("{name:?} is a topic setting: its broker-wide default is {ours:?}"));
            }
            (Self::Topic, _, Some(row)) => {
                problems.push(format!("{name:?} is a broker setting: on a topic it is {:?}", row.setting.name));
            }
            _ => problems.unknown_name(name, self.all().iter().map(|setting| setting.name)),
        }
    }

    /// Checks names and values, and returns the good ones. Each setting without effect is logged.
    pub(crate) fn check(self, entries: Values, problems: &mut Problems) -> Values {
        let mut values = Values::new();
        for (name, value) in entries {
            let Some(setting) = self.require(&name, problems) else { continue };
            match setting.check(&value) {
                Ok(value) => {
                    if let Some(warning) = setting.warning() {
                        tracing::warn!("{warning}");
                    }
                    values.insert(name, value);
                }
                Err(reason) => problems.bad_value(&name, &value, reason),
            }
        }
        values
    }
}
