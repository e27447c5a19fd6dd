//! Who may connect, and what each may do: TLS, SASL and ACLs.
//!
//! What is here is fixed when the broker starts. ACLs and SCRAM passwords change, so the controller keeps those.

mod authorizer;
mod client_settings;
mod gate;
mod lookup;
mod principals;
mod session;
#[cfg_attr(not(feature = "tls"), path = "tls_absent.rs")]
mod tls;
mod tokens;
mod wishes;

use std::sync::Arc;

pub(crate) use authorizer::{Access, Authorizer};
pub use client_settings::ClientSettings;
pub(crate) use gate::Gate;
use ottla_security::{SecurityProtocol, acl, scram};
use ottla_settings::Problems;
pub(crate) use session::Session;
pub use tokens::{TokenOwner, TokenValidator};
pub(crate) use wishes::Wishes;

use self::{lookup::Lookup, tls::Authority};
use crate::{
    Error,
    controller::Controller,
    settings::{ListenerSettings, Values},
};

/// The name under which settings reach the in-memory endpoint of a broker that has no listener.
const NO_LISTENER: &str = "plaintext";

#[derive(Debug)]
pub(crate) struct Security {
    /// Of each TCP listener. The in-memory endpoint has the first, which is there even if no listener is.
    gates: Vec<Arc<Gate>>,
    pub(crate) authorizer: Option<Authorizer>,
    wishes: Wishes,
    authority: Authority,
}

impl Security {
    pub(crate) fn new(
        wishes: Wishes,
        values: &Values,
        listeners: &[ListenerSettings],
        problems: &mut Problems,
    ) -> Self {
        let mut named: Vec<_> = listeners.iter().map(|listener| (listener.name.as_str(), listener.protocol)).collect();
        if named.is_empty() {
            named.push((NO_LISTENER, SecurityProtocol::default()));
        }
        // Listeners that the settings tell apart stay apart.
        let adds_tls = wishes.tls && !named.iter().any(|(_, protocol)| protocol.tls);
        let adds_sasl = wishes.has_logins() && !named.iter().any(|(_, protocol)| protocol.sasl);
        let addresses = listeners.iter().flat_map(|listener| listener.advertised.iter().chain([&listener.bind]));
        let authority = Authority::new(addresses.map(|address| address.host.to_string()));

        let (lookup, mut gates) = (Lookup::new(values), Vec::new());
        for (name, protocol) in named {
            let protocol = SecurityProtocol { tls: protocol.tls || adds_tls, sasl: protocol.sasl || adds_sasl };
            match Gate::new(protocol, &lookup.of_listener(name), &wishes, &authority) {
                Ok(gate) => gates.push(Arc::new(gate)),
                Err(problem) => problems.push(problem),
            }
        }
        let authorizer = Authorizer::new(&lookup, &wishes).map_err(|problem| problems.push(problem)).ok().flatten();
        if wishes.users.iter().any(|(name, password)| name.is_empty() || password.expose().is_empty()) {
            problems.push("a user needs a name and a password, and one is empty");
        }
        for rule in &wishes.acls {
            acl::check(rule).unwrap_or_else(|reason| problems.push(format!("the ACL [{rule}] is invalid: {reason}")));
        }
        if problems.is_empty() {
            lookup.warn_of_the_unread();
        }
        Self { gates, authorizer, wishes, authority }
    }

    /// That of a TCP listener, or with `None` of the in-memory endpoint.
    pub(crate) fn gate(&self, listener: Option<usize>) -> &Arc<Gate> {
        &self.gates[listener.unwrap_or(0)]
    }

    pub(crate) fn gates(&self) -> &[Arc<Gate>] {
        &self.gates
    }

    /// Stores the ACLs and the users' SCRAM passwords that the builder was given.
    pub(crate) async fn declare(&self, controller: &Controller) -> Result<(), Error> {
        if !self.wishes.acls.is_empty() {
            controller.create_acls(self.wishes.acls.clone()).await.map_err(Error::storage)?;
        }
        for hash in [scram::Hash::Sha256, scram::Hash::Sha512] {
            let is_offered = self.gates.iter().any(|gate| gate.offers(hash.mechanism()));
            for (user, password) in self.wishes.users.iter().filter(|_| is_offered) {
                let salt =
                    scram::nonce().map_err(|reason| Error::new(crate::ErrorKind::Internal, reason))?.into_bytes();
                let iterations = *scram::ITERATIONS.start();
                let salted = hash.salted_password(password, &salt, iterations);
                let credential = scram::Credential::new(hash, &salted, salt, iterations);
                controller.set_credential(user, hash, Some(credential)).await.map_err(Error::storage)?;
            }
        }
        Ok(())
    }
}
