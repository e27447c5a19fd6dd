//! ACLs and SCRAM credentials: their records, what those add up to, and the decisions that write them.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use ottla_protocol::{ErrorCode, messages, messages::create_acls::AclCreation};
use ottla_security::{
    acl::{Acl, AclFilter, wire},
    scram::{Credential, Hash},
};

use super::{Controller, records::MetadataRecord};
use crate::error::Refusal;

messages! {
    pub(crate) struct AclsRecord {
        added: Vec<AclCreation>,
        removed: Vec<AclCreation>,
    }

    /// One user's credential for one mechanism. No iterations remove it.
    pub(crate) struct CredentialRecord {
        user: String,
        mechanism: i8,
        iterations: i32,
        salt: Bytes,
        stored_key: Bytes,
        server_key: Bytes,
    }
}

impl AclsRecord {
    /// Skipping a rule that this release does not know could drop a denial.
    pub(super) fn check(&self) -> Result<(), String> {
        self.added.iter().chain(&self.removed).try_for_each(|rule| wire::from_creation(rule.clone()).map(drop))
    }
}

#[derive(Debug, Default)]
pub(crate) struct AccessImage {
    acls: BTreeSet<Acl>,
    credentials: BTreeMap<String, BTreeMap<Hash, Credential>>,
}

impl AccessImage {
    /// Sorted by resource.
    pub(crate) fn acls(&self) -> impl Iterator<Item = &Acl> {
        self.acls.iter()
    }

    /// By user. A user has at least one.
    pub(crate) fn credentials(&self) -> &BTreeMap<String, BTreeMap<Hash, Credential>> {
        &self.credentials
    }

    pub(crate) fn credential(&self, user: &str, hash: Hash) -> Option<&Credential> {
        self.credentials.get(user)?.get(&hash)
    }

    pub(super) fn replay_acls(&mut self, record: AclsRecord) {
        self.acls.extend(record.added.into_iter().flat_map(wire::from_creation));
        for acl in record.removed.into_iter().flat_map(wire::from_creation) {
            self.acls.remove(&acl);
        }
    }

    pub(super) fn replay_credential(&mut self, record: CredentialRecord) {
        let CredentialRecord { user, mechanism, iterations, salt, stored_key, server_key } = record;
        let Some(hash) = Hash::from_code(mechanism) else { return };
        let of_user = self.credentials.entry(user.clone()).or_default();
        of_user.remove(&hash);
        if let Ok(iterations @ 1..) = u32::try_from(iterations) {
            let (salt, stored_key, server_key) = (salt.into(), stored_key.into(), server_key.into());
            of_user.insert(hash, Credential { salt, iterations, stored_key, server_key });
        } else if of_user.is_empty() {
            self.credentials.remove(&user);
        }
    }
}

impl Controller {
    /// A rule that exists already is no error.
    pub(crate) async fn create_acls(&self, mut acls: Vec<Acl>) -> Result<(), Refusal> {
        let mut guard = self.lock().await;
        acls.retain(|acl| !self.image().access.acls.contains(acl));
        let record = AclsRecord { added: acls.iter().map(wire::creation).collect(), removed: Vec::new() };
        if acls.is_empty() { Ok(()) } else { guard.commit(MetadataRecord::Acls(record)).await }
    }

    /// Gives the rules that were deleted.
    pub(crate) async fn delete_acls(&self, filter: &AclFilter) -> Result<Vec<Acl>, Refusal> {
        let mut guard = self.lock().await;
        let acls: Vec<_> = self.image().access.acls().filter(|acl| filter.matches(acl)).cloned().collect();
        if !acls.is_empty() {
            let removed = acls.iter().map(wire::creation).collect();
            guard.commit(MetadataRecord::Acls(AclsRecord { added: Vec::new(), removed })).await?;
        }
        Ok(acls)
    }

    /// `None` removes the credential, which must exist.
    pub(crate) async fn set_credential(&self, user: &str, hash: Hash, new: Option<Credential>) -> Result<(), Refusal> {
        let mut guard = self.lock().await;
        let removal = CredentialRecord { user: user.to_owned(), mechanism: hash as i8, ..Default::default() };
        let record = match new {
            Some(Credential { salt, iterations, stored_key, server_key }) => CredentialRecord {
                iterations: iterations as i32,
                salt: salt.into(),
                stored_key: stored_key.into(),
                server_key: server_key.into(),
                ..removal
            },
            None if self.image().access.credential(user, hash).is_some() => removal,
            None => {
                let message = format!("the user has no password for {}", hash.mechanism());
                return Err(Refusal::new(ErrorCode::RESOURCE_NOT_FOUND, message));
            }
        };
        guard.commit(MetadataRecord::Credential(record)).await
    }
}
