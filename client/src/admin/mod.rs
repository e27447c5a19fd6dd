//! Managing a cluster: its topics, settings, groups and offsets.
//!
//! [`Client::admin`](crate::Client::admin) gives the [`Admin`]. A call on one item gives a [`Result`](crate::Result), and a call on several
//! gives [`Outcomes`], with a result for each.

mod acls;
mod cluster;
mod group_offsets;
mod groups;
mod lag;
mod offsets;
mod operation;
mod outcomes;
mod reset;
mod settings;
mod topic_changes;
mod topics;
mod users;

use std::sync::Arc;

pub use ottla_security::acl::{Acl, AclFilter, AclOperation, AclPermission, AclResource, AclResourceType};

pub use self::{
    cluster::{BrokerDescription, ClusterDescription},
    group_offsets::CommittedOffset,
    groups::{GroupDescription, GroupListing, GroupState, GroupType, MemberDescription},
    lag::PartitionLag,
    offsets::{ListedOffset, OffsetQuery},
    outcomes::Outcomes,
    reset::ResetTo,
    settings::{Resource, Setting, SettingChanges, SettingSource, SettingSynonym},
    topic_changes::NewTopic,
    topics::{PartitionDescription, TopicDescription, TopicId, TopicListing},
    users::{ScramCredential, ScramPassword},
};
use crate::context::ClientContext;

/// Manages a cluster. It is cheap to clone. Each call retries within `default.api.timeout.ms`.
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

/// Pairs each name with nothing, for a call that takes no more than names.
fn named(names: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<(String, ())> {
    names.into_iter().map(|name| (name.as_ref().to_owned(), ())).collect()
}

/// The protocol writes "none" as a negative number.
fn non_negative<T: Default + PartialOrd>(number: T) -> Option<T> {
    Some(number).filter(|number| *number >= T::default())
}
