//! Access rules.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use ottla_protocol::{
    frame::Request,
    messages::{create_acls::CreateAclsRequest, delete_acls::DeleteAclsRequest},
};
use ottla_security::acl::{self, Acl, AclFilter, wire};

use super::{
    Admin, Outcomes,
    operation::{Operation, check_code},
    outcomes::left_out,
};
use crate::{Error, ErrorKind, Result};

impl Admin {
    /// Adds a rule, which every broker enforces by the time this returns. One that exists already is no error.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let broker = ottla_broker::Broker::builder().super_user("User:ANONYMOUS").start().await?;
    /// # let admin = ottla::Client::connect(broker.endpoint()).await?.admin();
    /// use ottla::admin::{Acl, AclFilter, AclOperation, AclResource};
    ///
    /// let rule = Acl::allow("User:billing", AclOperation::Read, AclResource::topic("orders.").prefixed());
    /// admin.create_acl(rule.clone()).await?;
    /// assert_eq!(admin.list_acls(AclFilter::all().covering(AclResource::topic("orders.eu"))).await?, [rule.clone()]);
    /// assert_eq!(admin.delete_acls(AclFilter::all().principal("User:billing")).await?, [rule]);
    /// # Ok(()) }
    /// ```
    pub async fn create_acl(&self, acl: Acl) -> Result<()> {
        self.create_acls([acl]).await.only()
    }

    /// [`create_acl`](Self::create_acl) for several rules.
    pub async fn create_acls(&self, acls: impl IntoIterator<Item = Acl>) -> Outcomes<Acl> {
        let operation = &self.write_operation("create the ACL");
        let attempt = |acls: BTreeMap<Acl, ()>| async move {
            let mut valid = Vec::new();
            let mut answers = Vec::new();
            for rule in acls.into_keys() {
                match acl::check(&rule) {
                    Ok(()) => valid.push(rule),
                    Err(reason) => answers.push((rule, Err(Error::new(ErrorKind::InvalidInput, reason)))),
                }
            }
            if !valid.is_empty() {
                let request = CreateAclsRequest { creations: valid.iter().map(wire::creation).collect() };
                let results = operation.ask_controller(&request).await?.results.into_iter();
                answers.extend(
                    valid.into_iter().zip(results.map(|it| check_code(it.error_code, it.error_message.as_deref()))),
                );
            }
            Ok(answers)
        };
        let mut outcomes = operation.retry_each(acls.into_iter().map(|acl| (acl, ())).collect(), attempt).await;
        let created: Vec<_> = outcomes.iter().filter(|(_, it)| it.is_ok()).map(|(acl, _)| acl.clone()).collect();
        if let Err(error) = until_enforced(operation, &created, true).await {
            for acl in created {
                outcomes.fail(acl, error.clone());
            }
        }
        outcomes
    }

    /// The rules that a filter chooses, sorted by resource.
    pub async fn list_acls(&self, filter: AclFilter) -> Result<Vec<Acl>> {
        let operation = self.read_operation("list ACLs");
        let request = wire::filter(&filter);
        let list = || async {
            let response = operation.ask_any(&request).await?;
            check_code(response.error_code, response.error_message.as_deref())?;
            wire::from_descriptions(&response.resources).map_err(unreadable)
        };
        operation.retry(list).await.map(sorted)
    }

    /// Deletes the rules that a filter chooses, or one [`Acl`], and returns what was deleted.
    pub async fn delete_acls(&self, filter: impl Into<AclFilter>) -> Result<Vec<Acl>> {
        let operation = self.write_operation("delete ACLs");
        let filters = vec![wire::filter(&filter.into())];
        let request = DeleteAclsRequest { filters };
        let delete = || async {
            let result = operation.ask_controller(&request).await?.filter_results.pop().ok_or_else(left_out)?;
            check_code(result.error_code, result.error_message.as_deref())?;
            let deleted = result.matching_acls.into_iter().map(|acl| {
                check_code(acl.error_code, acl.error_message.as_deref())?;
                wire::from_deletion(acl).map_err(unreadable)
            });
            deleted.collect::<Result<Vec<_>>>().map_err(|error| error.possibly_written(true))
        };
        let deleted = sorted(operation.retry(delete).await?);
        until_enforced(&operation, &deleted, false).await.map(|()| deleted)
    }
}

fn sorted(mut acls: Vec<Acl>) -> Vec<Acl> {
    acls.sort();
    acls
}

fn unreadable(reason: String) -> Error {
    Error::new(ErrorKind::Protocol, format!("the broker has a rule that this release cannot read: {reason}"))
}

async fn until_enforced(operation: &Operation, acls: &[Acl], are_present: bool) -> Result<()> {
    let filter = match acls {
        [] => return Ok(()),
        [only] => only.clone().into(),
        _ => AclFilter::all(),
    };
    // A refusal comes from a change that took away our own right to look.
    operation
        .until_every_broker(&wire::filter(&filter), |view| {
            let listed = wire::from_descriptions(&view.resources).ok().filter(|_| view.error_code.is_ok());
            listed
                .map(BTreeSet::from_iter)
                .is_none_or(|listed| acls.iter().all(|acl| listed.contains(acl) == are_present))
        })
        .await
}

impl Operation {
    pub(super) async fn ask_controller<R: Request>(&self, request: &R) -> Result<R::Response> {
        self.send(self.cluster().await?.controlling_broker()?, request).await
    }

    /// Waits until the answer of every broker that is up `shows` a change that was accepted.
    pub(super) async fn until_every_broker<R: Request>(
        &self,
        request: &R,
        shows: impl Fn(&R::Response) -> bool,
    ) -> Result<()> {
        let look = || async {
            let brokers = self.cluster().await?.brokers;
            let views = join_all(brokers.iter().map(|broker| self.send(broker, request))).await;
            let not_yet =
                || Error::new(ErrorKind::Timeout, "the change was accepted, and does not show on every broker yet");
            views.iter().flatten().all(&shows).then_some(()).ok_or_else(not_yet)
        };
        match self.retry(look).await {
            // Whoever has deleted their own password cannot look.
            Err(error) if error.kind() == ErrorKind::Authentication => Ok(()),
            shown => shown.map_err(|error| error.possibly_written(true)),
        }
    }
}
