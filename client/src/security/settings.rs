//! The unparsed security settings. The code that uses a setting removes it, so that the rest can be logged as unused.

use std::collections::BTreeMap;

use ottla_security::{Secret, SecurityProtocol};

/// Each setting under the Java client's name, and then under librdkafka's if that differs.
const NAMES: &[&[&str]] = &[
    &["security.protocol"],
    &["ssl.truststore.location", "ssl.ca.location"],
    &["ssl.truststore.certificates", "ssl.ca.pem"],
    &["ssl.truststore.type"],
    &["ssl.keystore.location"],
    &["ssl.keystore.type"],
    &["ssl.keystore.certificate.chain", "ssl.certificate.pem"],
    &["ssl.keystore.key", "ssl.key.pem"],
    &["ssl.certificate.location"],
    &["ssl.key.location"],
    &["ssl.key.password"],
    &["ssl.crl.location"],
    &["ssl.endpoint.identification.algorithm"],
    &["enable.ssl.certificate.verification"],
    &["ssl.enabled.protocols"],
    &["ssl.protocol"],
    &["ssl.cipher.suites"],
    &["sasl.mechanism", "sasl.mechanisms"],
    &["sasl.jaas.config"],
    &["sasl.username"],
    &["sasl.password"],
    &["sasl.login.callback.handler.class"],
    &["sasl.login.connect.timeout.ms"],
    &["sasl.login.read.timeout.ms"],
    &["sasl.oauthbearer.method"],
    &["sasl.oauthbearer.grant.type"],
    &["sasl.oauthbearer.token.endpoint.url"],
    &["sasl.oauthbearer.client.credentials.client.id", "sasl.oauthbearer.client.id"],
    &["sasl.oauthbearer.client.credentials.client.secret", "sasl.oauthbearer.client.secret"],
    &["sasl.oauthbearer.scope"],
    &["sasl.oauthbearer.extensions"],
    &["sasl.oauthbearer.header.urlencode"],
    &["sasl.oauthbearer.config"],
    &["enable.sasl.oauthbearer.unsecure.jwt"],
    &["https.ca.location"],
    &["https.ca.pem"],
];

/// The settings that nothing has taken yet, by their Java names.
#[derive(Debug, Clone, Default)]
pub(crate) struct SecuritySettings(BTreeMap<&'static str, Entry>);

#[derive(Debug, Clone)]
pub(super) struct Entry {
    /// The name that the user wrote, which errors should quote.
    pub(super) name: &'static str,
    pub(super) value: Secret,
}

impl SecuritySettings {
    pub(crate) fn names() -> impl Iterator<Item = &'static str> {
        NAMES.iter().copied().flatten().copied()
    }

    /// Stores a value. Returns `None` if the name is not a security setting.
    pub(crate) fn set(&mut self, name: &str, value: &str) -> Option<Result<(), String>> {
        let aliases = NAMES.iter().find(|aliases| aliases.contains(&name))?;
        let name = *aliases.iter().find(|alias| **alias == name)?;
        Some(match self.0.insert(aliases[0], Entry { name, value: value.into() }) {
            Some(earlier) if earlier.name != name && earlier.value.expose() != value => {
                Err(format!("{} and {name} are two names for one setting, and their values differ", earlier.name))
            }
            _ => Ok(()),
        })
    }

    pub(super) fn replace(&mut self, name: &'static str, value: Secret) {
        self.0.insert(name, Entry { name, value });
    }

    pub(super) fn take_even_if_empty(&mut self, name: &str) -> Option<Entry> {
        debug_assert!(NAMES.iter().any(|names| names[0] == name), "{name}");
        self.0.remove(name)
    }

    /// Removes a setting. An empty value counts as unset.
    pub(super) fn take_named(&mut self, name: &str) -> Option<Entry> {
        self.take_even_if_empty(name).filter(|entry| !entry.value.expose().is_empty())
    }

    pub(super) fn secret(&mut self, name: &str) -> Option<Secret> {
        self.take_named(name).map(|entry| entry.value)
    }

    pub(super) fn text(&mut self, name: &str) -> Option<String> {
        self.secret(name).map(|value| value.expose().to_owned())
    }

    /// An error quotes the value, so this is not for secrets.
    pub(super) fn parsed<T>(
        &mut self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, String> {
        let Some(Entry { name, value }) = self.take_named(name) else { return Ok(None) };
        parse(value.expose()).map(Some).map_err(|reason| format!("{name}={}: {reason}", value.expose()))
    }

    pub(super) fn warn_of_unused(self, protocol: SecurityProtocol) {
        for Entry { name, .. } in self.0.into_values().filter(|entry| !entry.value.expose().is_empty()) {
            let is_on = if name.contains("ssl.") { protocol.tls } else { protocol.sasl };
            if is_on {
                tracing::warn!("the setting {name} has no effect: this way of authenticating does not use it");
            } else {
                tracing::warn!("the setting {name} has no effect: security.protocol is {}", protocol.name());
            }
        }
    }
}
