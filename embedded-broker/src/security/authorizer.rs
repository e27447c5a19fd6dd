//! Whether the ACLs let a principal do something, by the rules of Kafka's `StandardAuthorizer`.

use std::{net::IpAddr, sync::Arc};

use ottla_protocol::Uuid;
use ottla_security::acl::CLUSTER_NAME;

use super::{SecurityOptions, lookup::SecurityValues};
use crate::{Acl, AclOperation, AclPermission, AclResourceType, node_context::NodeContext};

#[derive(Debug)]
pub(crate) struct Authorizer {
    super_users: Vec<String>,
    /// Whether a resource that no ACL covers is open to everybody.
    is_open_by_default: bool,
}

impl Authorizer {
    pub(super) fn new(settings: &SecurityValues<'_>, options: &SecurityOptions) -> Result<Option<Self>, String> {
        match settings.get("authorizer.class.name").map(|class| (class, class.rsplit('.').next())) {
            None if !options.enforces_acls => return Ok(None),
            None | Some((_, Some("StandardAuthorizer" | "AclAuthorizer"))) => {}
            Some((class, _)) => {
                return Err(format!(
                    "authorizer.class.name={class}: not supported, because the broker cannot load Java classes. It has \
                     org.apache.kafka.metadata.authorizer.StandardAuthorizer built in"
                ));
            }
        }
        let listed = settings.get("super.users").unwrap_or_default().split(';').map(|user| user.trim().to_owned());
        let super_users: Vec<_> = listed.filter(|user| !user.is_empty()).chain(options.super_users.clone()).collect();
        if let Some(user) = super_users.iter().find(|user| !user.contains(':')) {
            return Err(format!("the super user {user:?} has no type: write \"User:{user}\""));
        }
        Ok(Some(Self {
            super_users,
            is_open_by_default: settings.get("allow.everyone.if.no.acl.found") == Some("true"),
        }))
    }

    pub(crate) fn access<'a>(&'a self, node: &'a NodeContext, principal: Arc<str>, host: IpAddr) -> Access<'a> {
        let is_super_user = self.super_users.iter().any(|user| **user == *principal);
        Access { authorizer: self, node, principal, host, is_super_user }
    }
}

/// What one client may do.
pub(crate) struct Access<'a> {
    authorizer: &'a Authorizer,
    node: &'a NodeContext,
    principal: Arc<str>,
    host: IpAddr,
    is_super_user: bool,
}

impl Access<'_> {
    /// For what the client did not ask for by name, so a denial is not logged.
    pub(crate) fn may(&self, operation: AclOperation, kind: AclResourceType, name: &str) -> bool {
        if self.is_super_user {
            return true;
        }
        let image = self.node.image();
        let covers = |acl: &&Acl| acl.resource().resource_type() == kind && acl.resource().covers(name);
        let mut is_covered = false;
        let mut is_allowed = false;
        for acl in image.access().acls().filter(covers) {
            is_covered = true;
            match acl.permission() {
                _ if !self.is_subject_to(acl) => {}
                AclPermission::Allow => is_allowed |= implies(acl.operation(), operation),
                _ if [operation, AclOperation::All].contains(&acl.operation()) => return false,
                _ => {}
            }
        }
        is_allowed || (!is_covered && self.authorizer.is_open_by_default)
    }

    fn is_subject_to(&self, acl: &Acl) -> bool {
        [&*self.principal, "User:*"].contains(&acl.principal())
            && (acl.host() == "*" || acl.host().parse() == Ok(self.host))
    }

    /// For what the client asked for. A denial is logged, so that whoever tests a setup sees which ACL is missing.
    pub(crate) fn check(&self, operation: AclOperation, kind: AclResourceType, name: &str) -> bool {
        let is_allowed = self.may(operation, kind, name);
        if !is_allowed {
            tracing::info!("{:?} at {} may not {operation:?} the {kind:?} {name:.255?}", self.principal, self.host);
        }
        is_allowed
    }

    /// A topic by its id, or by its name if the id is zero. An unknown id passes, for the handler to report.
    pub(crate) fn topic(&self, operation: AclOperation, name: &str, id: Uuid) -> bool {
        let name = if id.is_zero() { Some(name.to_owned()) } else { self.name_of(id) };
        name.is_none_or(|name| self.check(operation, AclResourceType::Topic, &name))
    }

    pub(crate) fn name_of(&self, topic_id: Uuid) -> Option<String> {
        self.node.image().find("", Some(topic_id)).ok().map(|topic| topic.name.clone())
    }

    pub(crate) fn may_on_cluster(&self, operation: AclOperation) -> bool {
        self.may(operation, AclResourceType::Cluster, CLUSTER_NAME)
    }

    pub(crate) fn may_create(&self, topic: &str) -> bool {
        self.may_on_cluster(AclOperation::Create) || self.check(AclOperation::Create, AclResourceType::Topic, topic)
    }

    /// Whether there is any topic that it may write to (KIP-679).
    pub(crate) fn may_write_somewhere(&self) -> bool {
        let acls: Vec<_> = self.node.image().access().acls().filter(|acl| self.is_subject_to(acl)).cloned().collect();
        // No ACL has the empty name, so that stands for a topic that none names.
        let mut names = acls.iter().map(|acl| acl.resource().name()).chain([""]);
        names.any(|name| self.may(AclOperation::Write, AclResourceType::Topic, name))
    }

    /// Clears the bits of the operations that it may not do, in a response's `authorized_operations`.
    pub(crate) fn narrow(&self, operations: &mut i32, kind: AclResourceType, name: &str) {
        use AclOperation::*;
        const NOT_ASKED_FOR: i32 = i32::MIN;
        let all = [
            Read,
            Write,
            Create,
            Delete,
            Alter,
            Describe,
            ClusterAction,
            DescribeConfigs,
            AlterConfigs,
            IdempotentWrite,
        ];
        for operation in all {
            if *operations != NOT_ASKED_FOR && !self.may(operation, kind, name) {
                *operations &= !(1 << operation as i32);
            }
        }
    }
}

fn implies(allowed: AclOperation, wanted: AclOperation) -> bool {
    use AclOperation::*;
    allowed == wanted
        || matches!(
            (allowed, wanted),
            (All, _) | (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs)
        )
}
