//! The two kinds of group, each of which has a command that leaves the other's groups alone.

use std::fmt;

use ottla::{
    Admin,
    admin::{GroupDescription, GroupListing, GroupType},
};

use crate::failure::Result;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Consumer,
    Share,
}

impl Kind {
    /// Leaves out the groups of Kafka Connect, Kafka Streams and the like.
    pub(super) async fn list(self, admin: &Admin) -> Result<Vec<GroupListing>> {
        let mut groups = admin.list_groups().await?;
        groups.retain(|group| match group.group_type() {
            GroupType::Share => self == Self::Share,
            GroupType::Classic | GroupType::Consumer => {
                self == Self::Consumer && ["", "consumer"].contains(&group.protocol_type())
            }
            _ => false,
        });
        Ok(groups)
    }

    /// Fails for a group that is the other command's.
    pub(super) fn check(self, group: GroupDescription) -> Result<GroupDescription> {
        let actual = if group.group_type() == GroupType::Share { Self::Share } else { Self::Consumer };
        if actual != self {
            return Err(format!("group {:?} is not a {self} group: use `ottla {actual}-groups`", group.id()).into());
        }
        Ok(group)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Consumer => "consumer",
            Self::Share => "share",
        })
    }
}
