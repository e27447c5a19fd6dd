//! Managing a cluster: its topics, settings, groups, offsets, transactions, replicas and quotas.
//!
//! [`Client::admin`](crate::Client::admin) gives the [`Admin`]. A call on one item gives a [`Result`](crate::Result), and a call on several
//! gives [`Outcomes`], with a result for each.

mod acls;
mod cluster;
mod features;
mod group_offsets;
mod groups;
mod lag;
mod log_dirs;
mod members;
mod metadata;
mod offsets;
mod operation;
mod outcomes;
mod producers;
mod quorum;
mod quotas;
mod reassignments;
mod reset;
mod routing;
mod settings;
mod share_groups;
mod tokens;
mod topic_changes;
mod topics;
mod transactions;
mod users;
mod validation;

use std::sync::Arc;

pub use ottla_security::acl::{Acl, AclFilter, AclOperation, AclPermission, AclResource, AclResourceType};

pub use self::{
    cluster::{BrokerDescription, ClusterDescription, RegisteredBroker},
    features::{Feature, FeatureUpdate, Features},
    group_offsets::CommittedOffset,
    groups::{GroupDescription, GroupListing, GroupState, GroupType, MemberDescription},
    lag::PartitionLag,
    log_dirs::{LogDir, Replica, ReplicaLog},
    members::MemberName,
    metadata::ClusterMetadata,
    offsets::{ListedOffset, OffsetQuery},
    outcomes::Outcomes,
    producers::{OpenTransaction, ProducerDescription},
    quorum::{QuorumDescription, QuorumReplica},
    quotas::{QuotaChanges, QuotaEntity, QuotaName},
    reassignments::{Election, ElectionOutcome, Reassignment},
    reset::ResetTo,
    settings::{Resource, Setting, SettingChanges, SettingSource, SettingSynonym},
    share_groups::ShareOffset,
    tokens::{DelegationToken, NewDelegationToken, TokenDescription},
    topic_changes::{NewPartitions, NewTopic},
    topics::{PartitionDescription, TopicDescription, TopicId, TopicListing},
    transactions::{TransactionDescription, TransactionFilter, TransactionListing, TransactionState},
    users::{ScramCredential, ScramPassword},
    validation::Validator,
};
use crate::context::ClientContext;

/// Manages a cluster. It is cheap to clone. Each call retries within `default.api.timeout.ms`.
///
/// Every call can be cancelled. A change whose request has been sent may still be carried out.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let broker = ottla_broker::Broker::start().await?;
/// # let client = ottla::Client::connect(broker.endpoint()).await?;
/// use ottla::NewTopic;
///
/// let admin = client.admin();
/// admin.create_topic(NewTopic::new("orders").partitions(3).set("retention.ms", 60_000)).await?;
/// admin.create_partitions("orders", 6).await?;
/// assert_eq!(admin.describe_topic("orders").await?.partitions().len(), 6);
///
/// for (topic, deleted) in admin.delete_topics(["orders", "missing"]).await {
///     assert_eq!(deleted.is_ok(), topic == "orders");
/// }
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Admin {
    context: Arc<ClientContext>,
}

impl Admin {
    pub(crate) fn new(context: Arc<ClientContext>) -> Self {
        Self { context }
    }
}

/// Declares a struct with private fields, and a method that reads each: `field: Stored => Shown = how`.
macro_rules! described {
    ($(
        $(#[$meta:meta])*
        pub struct $name:ident {$($(#[$doc:meta])* $field:ident: $stored:ty $(=> $shown:ty = $show:expr)?,)*}
    )*) => {$(
        $(#[$meta])*
        #[derive(Debug, Clone, PartialEq, Eq)]
        pub struct $name {
            $(pub(super) $field: $stored,)*
        }

        impl $name {
            $($crate::admin::described!(@getter $(#[$doc])* $field: $stored $(=> $shown = $show)?);)*
        }
    )*};
    (@getter $(#[$doc:meta])* $field:ident: $stored:ty) => {
        $(#[$doc])*
        pub fn $field(&self) -> $stored {
            self.$field
        }
    };
    (@getter $(#[$doc:meta])* $field:ident: $stored:ty => $shown:ty = $show:expr) => {
        $(#[$doc])*
        pub fn $field(&self) -> $shown {
            $show(&self.$field)
        }
    };
}
use described;

/// Declares an enum whose variants print as their names, and are read from them in any case.
macro_rules! named_variants {
    ($($(#[$doc:meta])* pub enum $name:ident { $($(#[$variant_doc:meta])* $variant:ident,)* })*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)*
            /// The broker does not say, or says something that this release does not know.
            Unknown,
        }

        impl $name {
            fn decode(name: &str) -> Self {
                $(if name.eq_ignore_ascii_case(stringify!($variant)) {
                    return Self::$variant;
                })*
                Self::Unknown
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&format!("{self:?}"))
            }
        }
    )*};
}
use named_variants;

/// Makes the items of a call that takes only names, with no argument for each.
fn named(names: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<(String, ())> {
    names.into_iter().map(|name| (name.as_ref().to_owned(), ())).collect()
}

/// The protocol writes "none" as a negative number.
fn non_negative<T: Default + PartialOrd>(number: T) -> Option<T> {
    Some(number).filter(|number| *number >= T::default())
}
