//! What the builder's calls that secure a broker have asked for.

use std::{fmt, sync::Arc};

use ottla_security::Secret;

use super::TokenValidator;
use crate::Acl;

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
    pub(crate) fn enable_tls(&mut self) {
        self.tls = true;
    }

    pub(crate) fn require_client_certificates(&mut self) {
        self.client_certificates = true;
    }

    /// Replaces any earlier user of that name.
    pub(crate) fn add_user(&mut self, name: String, password: Secret) {
        self.users.retain(|(known, _)| *known != name);
        self.users.push((name, password));
    }

    pub(crate) fn add_token(&mut self, user: String, token: Secret) {
        self.tokens.push((user, token));
    }

    pub(crate) fn set_token_validator(&mut self, validator: Arc<dyn TokenValidator>) {
        self.validator = Some(validator);
    }

    pub(crate) fn enforce_acls(&mut self) {
        self.enforces_acls = true;
    }

    pub(crate) fn add_acl(&mut self, acl: Acl) {
        self.acls.push(acl);
    }

    pub(crate) fn add_super_user(&mut self, principal: String) {
        self.super_users.push(principal);
    }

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
