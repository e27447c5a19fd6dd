//! Settings by name: collected by the builders, and checked all at once before any IO.
//!
//! Every name that Kafka's Java client or librdkafka knows is obeyed ([`supported`], [`SecuritySettings`]), or else is without effect and
//! warned of, or refused ([`unsupported`]). Any other name is an error.

mod config;
mod offset_reset;
mod supported;
#[cfg(test)]
mod tests;
mod unsupported;

use std::{collections::BTreeMap, path::Path, time::Duration};

pub use config::{Acks, GroupProtocol, IsolationLevel, KeyHash, Keyless};
pub(crate) use config::{Config, ConsumerConfig, NetworkConfig, ProducerConfig};
pub use offset_reset::OffsetReset;
use ottla_settings::{Problems, properties};

use self::{supported::Scope, unsupported::Treatment};
use crate::{Error, ErrorKind, security::SecuritySettings};

/// What a builder builds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Client,
    Producer,
    Consumer,
    ShareConsumer,
}

/// Names and values as the user gave them.
#[derive(Clone, Default)]
pub(crate) struct Settings {
    entries: Vec<(String, String)>,
    problems: Problems,
}

impl Settings {
    /// A later value for the same name replaces an earlier one.
    pub(crate) fn set(&mut self, name: String, value: String) {
        self.entries.retain(|(earlier, _)| *earlier != name);
        self.entries.push((name, value));
    }

    pub(crate) fn load(&mut self, path: &Path) {
        match properties::read(path) {
            Ok(entries) => {
                for (name, value) in entries {
                    self.set(name, value);
                }
            }
            Err(problem) => self.problems.push(problem),
        }
    }

    /// Applies these on top of `config`, and returns everything that is wrong with them.
    pub(crate) fn apply(self, config: &mut Config, role: Role) -> Problems {
        let mut problems = self.problems;
        let mut seen: BTreeMap<&str, (&str, &str)> = BTreeMap::new();
        for (name, value) in &self.entries {
            let value = value.trim();
            if let Some(kept) = config.security.set(name, value) {
                let in_scope = if role == Role::Client { Ok(()) } else { Err(only_on_client(name)) };
                in_scope.and(kept).unwrap_or_else(|problem| problems.push(problem));
                continue;
            }
            let Some(setting) = supported::find(name) else {
                match unsupported::treatment(name, value) {
                    Some(Treatment::AsOttlaDoes) => {}
                    Some(Treatment::NoEffect(reason)) => tracing::warn!("the setting {name} has no effect: {reason}"),
                    Some(Treatment::Refused(reason)) => problems.bad_value(name, value, reason),
                    None => problems.unknown_name(
                        name,
                        supported::names().chain(SecuritySettings::names()).chain(unsupported::names()),
                    ),
                }
                continue;
            };
            if let Some((alias, other)) =
                seen.insert(setting.names[0], (name, value)).filter(|(_, other)| *other != value)
            {
                problems.push(format!("{alias}={other} and {name}={value} are two names for one setting"));
            }
            if let Err(reason) = (setting.apply)(config, value) {
                problems.bad_value(name, value, reason);
            }
            match (setting.scope, role) {
                (_, Role::Client) | (Scope::Any, _) | (Scope::Producer, Role::Producer) => {}
                (Scope::Consumer, Role::Consumer) | (Scope::ShareConsumer, Role::ShareConsumer) => {}
                (Scope::Client, _) => problems.push(only_on_client(name)),
                (Scope::Consumer, Role::ShareConsumer) => match unsupported::for_share_consumer(setting.names[0]) {
                    Treatment::AsOttlaDoes => {}
                    Treatment::NoEffect(reason) => tracing::warn!("the setting {name} has no effect: {reason}"),
                    Treatment::Refused(reason) => problems.bad_value(name, value, reason),
                },
                _ => tracing::warn!("the setting {name} has no effect on a {role:?}"),
            }
        }
        problems
    }
}

fn only_on_client(name: &str) -> String {
    format!("{name} is shared by a whole client: set it on Client::builder()")
}

/// Values are left out, since some are passwords.
impl std::fmt::Debug for Settings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.entries.iter().map(|(name, _)| name)).finish()
    }
}

/// Returns `made`, or an error that lists the problems. A caller that passes `None` has noted a problem.
pub(crate) fn checked<T>(made: Option<T>, problems: Problems) -> Result<T, Error> {
    made.filter(|_| problems.is_empty()).ok_or_else(|| Error::new(ErrorKind::Settings, problems.to_string()))
}

/// A typed builder method's argument, as the text of its setting.
pub(crate) trait SettingValue {
    fn text(self) -> String;
}

impl SettingValue for Duration {
    /// Rounded up, so that a short wait does not become none.
    fn text(self) -> String {
        self.as_nanos().div_ceil(1_000_000).to_string()
    }
}

macro_rules! displayed_values {
    ($($type:ty),*) => {$(
        impl SettingValue for $type {
            fn text(self) -> String {
                self.to_string()
            }
        }
    )*};
}

displayed_values!(bool, u32, i32, usize, &str, crate::Compression);

/// Declares `set`, `properties_file` and a typed method for each listed setting, on a builder with a `settings` field.
macro_rules! setting_methods {
    ($($(#[$doc:meta])* $method:ident($argument:ident: $type:ty) = $name:literal;)*) => {
        /// Sets a setting by its name in Kafka's Java client or in librdkafka. A bad name or value fails the build.
        pub fn set(mut self, name: impl Into<String>, value: impl ToString) -> Self {
            self.settings.set(name.into(), value.to_string());
            self
        }

        /// Calls [`set`](Self::set) with each name and value.
        pub fn set_all(self, settings: impl IntoIterator<Item = (impl Into<String>, impl ToString)>) -> Self {
            settings.into_iter().fold(self, |builder, (name, value)| builder.set(name, value))
        }

        /// Reads a `.properties` file now, and sets everything in it. A file that cannot be read fails the build.
        pub fn properties_file(mut self, path: impl AsRef<std::path::Path>) -> Self {
            self.settings.load(path.as_ref());
            self
        }

        $(
            $(#[$doc])*
            #[doc = concat!("\n\nThis is `", $name, "`.")]
            pub fn $method(self, $argument: $type) -> Self {
                self.set($name, $crate::settings::SettingValue::text($argument))
            }
        )*
    };
}
pub(crate) use setting_methods;
