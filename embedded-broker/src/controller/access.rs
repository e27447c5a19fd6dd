//! The decisions about ACLs and SCRAM credentials.

use ottla_protocol::ErrorCode;
use ottla_security::{
    acl::{Acl, AclFilter, wire},
    scram::{Credential, Hash},
};

use super::Controller;
use crate::{
    error::Refusal,
    metadata::{AclsRecord, CredentialRecord, MetadataRecord},
};

impl Controller {
    /// A rule that exists already is no error.
    pub(crate) async fn create_acls(&self, mut acls: Vec<Acl>) -> Result<(), Refusal> {
        let mut guard = self.lock().await;
        acls.retain(|acl| !self.image().access().has_acl(acl));
        let record = AclsRecord { added: acls.iter().map(wire::creation).collect(), removed: Vec::new() };
        if acls.is_empty() { Ok(()) } else { guard.commit(MetadataRecord::Acls(record)).await }
    }

    /// Returns the rules that were deleted.
    pub(crate) async fn delete_acls(&self, filter: AclFilter) -> Result<Vec<Acl>, Refusal> {
        let mut guard = self.lock().await;
        let acls: Vec<_> = self.image().access().acls().filter(|acl| filter.matches(acl)).cloned().collect();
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
            None if self.image().access().credential(user, hash).is_some() => removal,
            None => {
                let message = format!("the user has no password for {}", hash.mechanism());
                return Err(Refusal::new(ErrorCode::RESOURCE_NOT_FOUND, message));
            }
        };
        guard.commit(MetadataRecord::Credential(record)).await
    }
}
