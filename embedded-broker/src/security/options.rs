//! The builder's calls that secure a broker.

use std::{fmt, sync::Arc};

use ottla_security::Secret;

use super::TokenValidator;
use crate::{Acl, BrokerBuilder};

/// What those calls asked for.
#[derive(Clone, Default)]
pub(crate) struct SecurityOptions {
    pub(super) tls: bool,
    pub(super) client_certificates: bool,
    pub(super) users: Vec<(String, Secret)>,
    /// Each with its user first.
    pub(super) tokens: Vec<(String, Secret)>,
    pub(super) validator: Option<Arc<dyn TokenValidator>>,
    pub(super) enforces_acls: bool,
    pub(super) acls: Vec<Acl>,
    pub(super) super_users: Vec<String>,
}

impl SecurityOptions {
    pub(super) fn has_tokens(&self) -> bool {
        !self.tokens.is_empty() || self.validator.is_some()
    }

    pub(super) fn has_logins(&self) -> bool {
        !self.users.is_empty() || self.has_tokens()
    }
}

impl fmt::Debug for SecurityOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tls, users, acls, .. } = self;
        f.debug_struct("Security").field("tls", tls).field("users", users).field("acls", acls).finish_non_exhaustive()
    }
}

/// Security. TLS and SASL are turned on for every listener and for the in-memory endpoint, unless the `listeners`
/// setting already says which listeners have them.
impl BrokerBuilder {
    /// Serves TLS, with a certificate from an authority that is made for this broker unless `ssl.keystore.*` gives
    /// one. [`Broker::client_settings`](crate::Broker::client_settings) trusts that authority.
    pub fn tls(mut self) -> Self {
        self.security.tls = true;
        self
    }

    /// As [`tls`](Self::tls), and every client must show a certificate. Without SASL, its subject is the principal.
    pub fn mutual_tls(mut self) -> Self {
        self.security.client_certificates = true;
        self.tls()
    }

    /// Adds a user for PLAIN and both SCRAM mechanisms, and makes every client log in.
    pub fn user(mut self, name: impl Into<String>, password: impl Into<String>) -> Self {
        let name = name.into();
        self.security.users.retain(|(known, _)| *known != name);
        self.security.users.push((name, password.into().into()));
        self
    }

    /// Accepts this OAUTHBEARER token as this user's, and makes every client log in.
    pub fn token(mut self, user: impl Into<String>, token: impl Into<String>) -> Self {
        self.security.tokens.push((user.into(), token.into().into()));
        self
    }

    /// Has your own code judge the OAUTHBEARER tokens that [`token`](Self::token) did not name, and makes every client
    /// log in.
    pub fn token_validator(mut self, validator: impl TokenValidator) -> Self {
        self.security.validator = Some(Arc::new(validator));
        self
    }

    /// Refuses whatever no ACL allows, as Kafka's `StandardAuthorizer` does.
    pub fn enforce_acls(mut self) -> Self {
        self.security.enforces_acls = true;
        self
    }

    /// Starts with this ACL, and [enforces](Self::enforce_acls) ACLs.
    pub fn acl(mut self, acl: Acl) -> Self {
        self.security.acls.push(acl);
        self.enforce_acls()
    }

    /// Lets a principal such as `User:admin` do anything, and [enforces](Self::enforce_acls) ACLs for all others.
    pub fn super_user(mut self, principal: impl Into<String>) -> Self {
        self.security.super_users.push(principal.into());
        self.enforce_acls()
    }
}
