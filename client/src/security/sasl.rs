//! Who a client logs in as.

use std::{fmt, sync::Arc};

use ottla_security::{
    bearer,
    scram::{Hash, KeyCache},
};

use super::{Login, LoginProvider, TokenProvider};
use crate::SaslMechanism;

/// A SASL mechanism and its credentials, for [`ClientBuilder::sasl`](crate::ClientBuilder::sasl).
///
/// ```
/// use ottla::{Sasl, Token};
///
/// let fixed = Sasl::scram_sha_512("alice", "secret");
/// let renewed = Sasl::oauth_bearer(|| async { Ok(Token::new(std::fs::read_to_string("/run/token")?.trim())) });
/// ```
#[derive(Clone)]
#[must_use = "it does nothing until it is given to a ClientBuilder"]
pub struct Sasl {
    pub(crate) mechanism: SaslMechanism,
    pub(crate) source: CredentialSource,
    pub(crate) extensions: Vec<(String, String)>,
}

#[derive(Clone)]
pub(crate) enum CredentialSource {
    Logins(Arc<dyn LoginProvider>, Arc<KeyCache>),
    Tokens(Arc<dyn TokenProvider>),
}

impl Sasl {
    /// PLAIN, which sends the password itself. Use it with TLS.
    pub fn plain(user: impl Into<String>, password: impl Into<String>) -> Self {
        Self::with_logins(SaslMechanism::Plain, Login::new(user, password))
    }

    /// SCRAM-SHA-256.
    pub fn scram_sha_256(user: impl Into<String>, password: impl Into<String>) -> Self {
        Self::with_logins(SaslMechanism::ScramSha256, Login::new(user, password))
    }

    /// SCRAM-SHA-512.
    pub fn scram_sha_512(user: impl Into<String>, password: impl Into<String>) -> Self {
        Self::with_logins(SaslMechanism::ScramSha512, Login::new(user, password))
    }

    /// PLAIN or SCRAM, with a password that may change.
    pub fn with_logins(mechanism: SaslMechanism, logins: impl LoginProvider) -> Self {
        Self { mechanism, source: CredentialSource::Logins(Arc::new(logins), Arc::default()), extensions: Vec::new() }
    }

    /// OAUTHBEARER, which sends the token itself. Use it with TLS.
    pub fn oauth_bearer(tokens: impl TokenProvider) -> Self {
        Self {
            mechanism: SaslMechanism::OAuthBearer,
            source: CredentialSource::Tokens(Arc::new(tokens)),
            extensions: Vec::new(),
        }
    }

    /// Sends a name and a value with each token (KIP-342), such as Confluent Cloud's `logicalCluster`.
    pub fn extension(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.extensions.push((name.into(), value.into()));
        self
    }

    pub(crate) fn checked(self) -> Result<Self, String> {
        let takes_logins = self.mechanism == SaslMechanism::Plain || Hash::of(self.mechanism).is_some();
        if matches!(self.source, CredentialSource::Logins(..)) {
            if !takes_logins {
                return Err(format!("{} takes tokens: use Sasl::oauth_bearer", self.mechanism));
            }
            if !self.extensions.is_empty() {
                return Err("only OAUTHBEARER has extensions".to_owned());
            }
        }
        for (name, value) in &self.extensions {
            bearer::check_extension(name, value)?;
        }
        Ok(self)
    }
}

impl fmt::Debug for Sasl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sasl").field("mechanism", &self.mechanism).finish_non_exhaustive()
    }
}
