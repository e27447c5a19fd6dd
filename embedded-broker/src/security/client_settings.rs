//! The settings that get a client into a secured broker.

use ottla_security::{SaslMechanism, Secret, SecurityProtocol, jaas};

use super::Security;
use crate::{Error, ErrorKind};

/// Whom a client certificate is made for when the broker has no users.
const DEFAULT_CLIENT: &str = "client";

/// Names and values for a client of one broker: its address, the authority to trust, and a user's credentials.
///
/// They are in the Java client's form, which Ottla's client takes too, until
/// [`for_librdkafka`](Self::for_librdkafka) is called. `Debug` hides the secrets.
#[derive(Debug, Clone)]
pub struct ClientSettings {
    bootstrap_servers: String,
    protocol: SecurityProtocol,
    authority: Option<String>,
    identity: Option<(String, Secret)>,
    login: Option<Login>,
    is_for_librdkafka: bool,
}

#[derive(Debug, Clone)]
struct Login {
    mechanism: SaslMechanism,
    user: String,
    password: Secret,
}

impl Security {
    /// The first user that the builder added, or else the first in `sasl.jaas.config`.
    pub(crate) fn first_user(&self) -> Option<&str> {
        let in_settings = self.listener(None).sasl.iter().flat_map(|sasl| sasl.passwords.keys());
        self.options.users.iter().map(|(user, _)| user).chain(in_settings).next().map(String::as_str)
    }

    pub(crate) fn client_settings(
        &self,
        bootstrap_servers: String,
        user: Option<&str>,
    ) -> Result<ClientSettings, Error> {
        let listener = self.listener(None);
        let internal = |reason| Error::new(ErrorKind::Internal, reason);
        let login = listener.sasl.as_ref().zip(user).map(|(sasl, user)| {
            // A user of `sasl.jaas.config` has a password for PLAIN alone.
            let has_scram = self.options.users.iter().any(|(known, _)| known == user);
            let fits =
                |it: &SaslMechanism| *it == SaslMechanism::Plain || (has_scram && *it != SaslMechanism::OAuthBearer);
            let mechanism = sasl.mechanisms.iter().map(|(mechanism, _)| *mechanism).find(fits);
            let login = mechanism.zip(sasl.passwords.get(user)).map(|(mechanism, password)| Login {
                mechanism,
                user: user.to_owned(),
                password: password.clone(),
            });
            login.ok_or_else(|| {
                Error::new(ErrorKind::Refused, format!("the broker started with no password for {user:?}"))
            })
        });
        let authority = listener.tls.as_ref().filter(|tls| tls.is_generated).map(|_| self.authority.certificate());
        let issue = |_| self.authority.issue(user.unwrap_or(DEFAULT_CLIENT), Vec::new());
        Ok(ClientSettings {
            bootstrap_servers,
            protocol: listener.protocol(),
            authority: authority.transpose().map_err(internal)?,
            identity: listener
                .tls
                .as_ref()
                .filter(|tls| tls.trusts_generated)
                .map(issue)
                .transpose()
                .map_err(internal)?,
            login: login.transpose()?,
            is_for_librdkafka: false,
        })
    }
}

impl ClientSettings {
    /// Presents the password by this mechanism, instead of the first that the listener offers.
    #[must_use]
    pub fn mechanism(mut self, mechanism: SaslMechanism) -> Self {
        if let Some(login) = &mut self.login {
            login.mechanism = mechanism;
        }
        self
    }

    /// Uses librdkafka's names, as kcat and the clients built on it need.
    #[must_use]
    pub fn for_librdkafka(self) -> Self {
        Self { is_for_librdkafka: true, ..self }
    }

    /// The certificate of the authority that the broker made, as PEM.
    pub fn ca_pem(&self) -> Option<&str> {
        self.authority.as_deref()
    }

    /// The content of a `client.properties` file, secrets included.
    pub fn to_properties(&self) -> String {
        let line = |(name, value): (String, String)| {
            let mut line = format!("{name}=");
            for (index, c) in value.chars().enumerate() {
                match c {
                    '\\' => line += r"\\",
                    '\n' => line += r"\n",
                    ' '..='~' if (index, c) != (0, ' ') => line.push(c),
                    // Java reads these files as Latin-1.
                    _ => {
                        for unit in c.encode_utf16(&mut [0; 2]).iter() {
                            line += &format!("\\u{unit:04x}");
                        }
                    }
                }
            }
            line + "\n"
        };
        self.into_iter().map(line).collect()
    }
}

impl IntoIterator for &ClientSettings {
    type Item = (String, String);
    type IntoIter = std::vec::IntoIter<(String, String)>;

    fn into_iter(self) -> Self::IntoIter {
        let mut entries = Vec::new();
        let mut add = |java: &str, librdkafka: &str, value: &str| {
            let name = if self.is_for_librdkafka { librdkafka } else { java };
            entries.extend((!name.is_empty()).then(|| (name.to_owned(), value.to_owned())));
        };
        add("bootstrap.servers", "bootstrap.servers", &self.bootstrap_servers);
        add("security.protocol", "security.protocol", self.protocol.name());
        if let Some(authority) = &self.authority {
            add("ssl.truststore.type", "", "PEM");
            add("ssl.truststore.certificates", "ssl.ca.pem", authority);
        }
        if let Some((certificate, key)) = &self.identity {
            add("ssl.keystore.type", "", "PEM");
            add("ssl.keystore.certificate.chain", "ssl.certificate.pem", certificate);
            add("ssl.keystore.key", "ssl.key.pem", key.expose());
        }
        if let Some(Login { mechanism, user, password }) = &self.login {
            let module = if *mechanism == SaslMechanism::Plain { "plain.Plain" } else { "scram.Scram" };
            let options = format!("username={} password={}", jaas::quote(user), jaas::quote(password.expose()));
            add("sasl.mechanism", "sasl.mechanism", mechanism.name());
            add(
                "sasl.jaas.config",
                "",
                &format!("org.apache.kafka.common.security.{module}LoginModule required {options};"),
            );
            add("", "sasl.username", user);
            add("", "sasl.password", password.expose());
        }
        entries.into_iter()
    }
}

impl IntoIterator for ClientSettings {
    type Item = (String, String);
    type IntoIter = std::vec::IntoIter<(String, String)>;

    fn into_iter(self) -> Self::IntoIter {
        (&self).into_iter()
    }
}
