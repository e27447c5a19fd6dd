//! What a client needs to get into a secured broker.

use std::net::SocketAddr;

use super::Broker;
use crate::{ClientSettings, Error};

impl Broker {
    /// Settings for the first listener or the in-memory endpoint, as the first [user](crate::BrokerBuilder::user).
    ///
    /// With mutual TLS and no users, the certificate is for `CN=client`. No setting holds a token, so a client that
    /// uses OAUTHBEARER adds its own.
    pub fn client_settings(&self) -> Result<ClientSettings, Error> {
        let security = &self.0.security;
        security.client_settings(self.bootstrap_servers(), security.first_user())
    }

    /// Settings for the first listener or the in-memory endpoint, as this user.
    ///
    /// With mutual TLS and no SASL any name will do, and the principal is `User:CN=name`.
    pub fn client_settings_for(&self, user: &str) -> Result<ClientSettings, Error> {
        self.0.security.client_settings(self.bootstrap_servers(), Some(user))
    }

    /// The [`local_addresses`](Self::local_addresses) at which a client needs no password, token or
    /// certificate.
    pub fn open_addresses(&self) -> Vec<SocketAddr> {
        let with_security = self.local_addresses().into_iter().zip(self.0.security.listeners().iter().cycle());
        with_security.filter(|(_, listener)| !listener.authenticates()).map(|(address, _)| address).collect()
    }
}
