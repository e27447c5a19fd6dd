//! Share groups on a partition's leader (KIP-932): members' sessions, and the records that they acquire.
//!
//! A member has one [`ShareSession`] on each node. A session holds a [`SharePartition`] for each partition that it has
//! used, and those are shared by the group's members. When a session ends, so do its member's locks.

mod acquisition;
mod dead_letters;
mod partition;
mod session;
mod window;

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

pub(crate) use acquisition::{Acquired, Acquisition};
use ottla_protocol::ErrorCode;
use parking_lot::Mutex;
pub(crate) use partition::{LiveState, SharePartition};
pub(crate) use session::{ConnectionSessions, SessionKey, ShareSession};
pub(crate) use window::Acknowledgement;

use crate::{
    metadata::PartitionId,
    node_context::NodeContext,
    replication::ReplicaManager,
    share_state::{FinishedRuns, SharePartitionKey},
};

type GroupAndPartition = (Arc<str>, PartitionId);

/// One node's share sessions and share-partitions.
#[derive(Debug)]
pub(crate) struct Shares {
    node: Arc<NodeContext>,
    replicas: Arc<ReplicaManager>,
    finished: Arc<FinishedRuns>,
    /// The connection that opened a session owns it.
    sessions: Mutex<BTreeMap<SessionKey, Weak<ShareSession>>>,
    /// The sessions that use a partition own it.
    partitions: Mutex<BTreeMap<GroupAndPartition, Weak<SharePartition>>>,
}

impl Shares {
    pub(crate) fn new(node: Arc<NodeContext>, replicas: Arc<ReplicaManager>, finished: Arc<FinishedRuns>) -> Self {
        Self { node, replicas, finished, sessions: Mutex::default(), partitions: Mutex::default() }
    }

    /// A group's share-partition, if any session uses it.
    pub(crate) fn in_use(&self, group: &str, id: PartitionId) -> Option<Arc<SharePartition>> {
        self.partitions.lock().get(&(group.into(), id))?.upgrade().filter(|partition| partition.is_current())
    }

    pub(crate) fn all_in_use(&self) -> Vec<Arc<SharePartition>> {
        self.partitions.lock().values().filter_map(Weak::upgrade).collect()
    }

    /// A group's share-partition, which is started if need be. Fails unless this node leads the partition.
    fn partition(&self, group: &Arc<str>, id: PartitionId) -> Result<Arc<SharePartition>, ErrorCode> {
        let replica = self.replicas.leader("", Some(id.topic_id), id.index)?;
        let mut partitions = self.partitions.lock();
        let entry = partitions.entry((group.clone(), id)).or_default();
        if let Some(partition) = entry.upgrade().filter(|partition| partition.is_current()) {
            partition.attach();
            return Ok(partition);
        }
        let key =
            SharePartitionKey { group: group.clone(), partition: replica.partition.clone(), topic_id: id.topic_id };
        let partition = Arc::new(SharePartition::spawn(self.node.clone(), key, replica, self.finished.clone())?);
        *entry = Arc::downgrade(&partition);
        Ok(partition)
    }

    /// Lets go of a session's partitions, and forgets those that no other session uses.
    fn let_go(&self, group: &Arc<str>, used: BTreeMap<PartitionId, Arc<SharePartition>>) {
        let mut partitions = self.partitions.lock();
        for (id, partition) in used {
            drop(partition);
            let key = (group.clone(), id);
            if partitions.get(&key).is_some_and(|partition| partition.strong_count() == 0) {
                partitions.remove(&key);
            }
        }
    }
}
