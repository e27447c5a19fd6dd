//! The TLS settings of a registry client. They mean what they mean for Kafka connections.

use ottla_security::{
    settings::{Setting, TLS_NAMES},
    tls::{self, TlsSettings, rustls::ClientConfig},
};

/// By their Java names, in the order in which they were set.
#[derive(Clone, Default)]
pub(super) struct RegistryTls(Vec<(&'static str, Setting)>);

/// The two ways to give one thing, as text or in a file. Setting one unsets the other.
const ALTERNATIVES: [[&str; 2]; 3] = [
    ["ssl.truststore.certificates", "ssl.truststore.location"],
    ["ssl.keystore.certificate.chain", "ssl.certificate.location"],
    ["ssl.keystore.key", "ssl.key.location"],
];

impl RegistryTls {
    pub(super) fn names() -> impl Iterator<Item = &'static str> {
        TLS_NAMES.iter().copied().flatten().copied()
    }

    /// Returns whether `name` is a TLS setting.
    pub(super) fn set(&mut self, name: &str, value: &str) -> bool {
        let Some(aliases) = TLS_NAMES.iter().find(|aliases| aliases.contains(&name)) else { return false };
        self.insert(aliases[0], Setting { name: name.to_owned(), value: value.trim().into() });
        true
    }

    /// Errors name the text by its `description`.
    pub(super) fn set_pem(&mut self, name: &'static str, description: &str, pem: &[u8]) {
        self.insert(name, Setting { name: description.to_owned(), value: String::from_utf8_lossy(pem).into() });
    }

    fn insert(&mut self, name: &'static str, setting: Setting) {
        let replaced = ALTERNATIVES.into_iter().find(|pair| pair.contains(&name)).unwrap_or([name; 2]);
        self.0.retain(|(other, _)| !replaced.contains(other));
        self.0.push((name, setting));
    }

    /// Those that also apply to an OAuth issuer, by their Java names.
    ///
    /// Confluent's Java client reaches the issuer with the registry's settings, and its Python client with none of them.
    /// A CA under Python's name therefore leaves the issuer to the system's certificates.
    pub(super) fn for_issuer(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let is_pythons = self.0.iter().any(|(_, setting)| setting.name == "ssl.ca.location");
        self.0.iter().filter(move |_| !is_pythons).map(|(name, setting)| (*name, setting.value.expose()))
    }

    pub(super) fn client_config(&self, uses_https: bool) -> Result<ClientConfig, String> {
        let find = |wanted| self.0.iter().find(|(name, _)| *name == wanted).map(|(_, setting)| setting.clone());
        let settings = TlsSettings::collect(find);
        if uses_https {
            settings.client_config()
        } else if settings.has_authorities() || settings.has_identity() {
            Err("certificates are set, but no URL begins with https://".into())
        } else {
            tls::unused_client_config()
        }
    }
}
