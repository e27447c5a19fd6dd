//! What has become of each record in a share group.

use std::{collections::BTreeMap, sync::Arc};

use ottla_protocol::{ErrorCode, consumed::OwnedRecord};

use super::{
    inspection::{ask_group, leaders},
    nodes::refused,
};
use crate::{
    Broker, DeliveryState, Error,
    cluster::Cluster,
    error::Refusal,
    groups::{GroupContext, GroupShard},
    replication::Replica,
    share_state::{DeliveryRun, FinishedRuns, NO_START, SharePartitionKey, ShareState},
    shares::LiveState,
};

/// A record and its state in one share group, from [`Broker::share_records`].
#[derive(Debug, Clone)]
pub struct ShareRecord {
    record: OwnedRecord,
    state: DeliveryState,
    delivery_count: u32,
}

impl ShareRecord {
    /// The record.
    pub fn record(&self) -> &OwnedRecord {
        &self.record
    }

    /// What has become of it.
    pub fn state(&self) -> DeliveryState {
        self.state
    }

    /// How often it has been acquired. It is 0 for one that is [`Passed`](DeliveryState::Passed).
    pub fn delivery_count(&self) -> u32 {
        self.delivery_count
    }
}

impl Broker {
    /// Each record of a topic that a share group can read, with its state in that group, by partition and then by offset.
    ///
    /// It fails unless the group has subscribed to the topic, or has been given offsets in it.
    pub async fn share_records(&self, group: &str, topic: &str) -> Result<Vec<ShareRecord>, Error> {
        let group = group.to_owned();
        let topic = topic.to_owned();
        self.call(async move |shared| {
            let found = share_records(&*shared.cluster()?, &shared.config.finished_runs, &group, &topic).await;
            found.map_err(|refusal| refused(format!("cannot show {topic} as the group {group} sees it"), refusal))
        })
        .await
    }
}

/// One partition, as a group's coordinator has stored it.
pub(super) struct StoredPartition {
    pub(super) leader: Arc<Replica>,
    pub(super) state: ShareState,
    pub(super) is_read_committed: bool,
}

/// Each partition of a topic. One that the group does not know yet has no start.
pub(super) async fn stored(cluster: &Cluster, group: &str, topic: &str) -> Result<Vec<StoredPartition>, Refusal> {
    let leaders = leaders(cluster, topic)?;
    let name = topic.to_owned();
    let list = move |shard: &GroupShard, context: &GroupContext, group: &str| {
        let partitions = shard.share_group(group).ok()?.progress().partitions_of(context.image.topic(&name)?);
        let states = BTreeMap::from_iter(partitions.map(|(index, progress)| (index, progress.state.clone())));
        (!states.is_empty()).then(|| (states, context.share_settings_of(group).is_read_committed))
    };
    let unknown = || Refusal::new(ErrorCode::GROUP_ID_NOT_FOUND, "no share group of that name reads it");
    let (mut states, is_read_committed) = ask_group(cluster, group, list).await?.ok_or_else(unknown)?;
    let partitions = leaders.into_iter().map(|leader| {
        let state = states.remove(&leader.partition.partition()).unwrap_or_default();
        StoredPartition { leader, state, is_read_committed }
    });
    Ok(partitions.collect())
}

async fn share_records(
    cluster: &Cluster,
    finished: &FinishedRuns,
    group: &str,
    topic: &str,
) -> Result<Vec<ShareRecord>, Refusal> {
    let mut all = Vec::new();
    for StoredPartition { leader, state, is_read_committed } in stored(cluster, group, topic).await? {
        let stored = LiveState { start_offset: state.start_offset, runs: state.runs().collect() };
        let LiveState { start_offset, runs } = live(cluster, group, &leader).await.unwrap_or(stored);
        let position = leader.position();
        let readable = position.log_start..position.visible_end(is_read_committed);
        let records = leader.records(readable, is_read_committed, usize::MAX).await?.into_iter().map(|record| {
            let is_passed = start_offset != NO_START && record.offset() < start_offset;
            let state = if is_passed { DeliveryState::Passed } else { DeliveryState::Available };
            ShareRecord { record, state, delivery_count: 0 }
        });
        let mut records = Vec::from_iter(records);

        let key =
            SharePartitionKey { group: group.into(), partition: leader.partition.clone(), topic_id: leader.topic_id };
        let remembered = finished.of(&key).into_iter();
        let passed =
            remembered.map(|run| DeliveryRun { offsets: run.offsets.start..run.offsets.end.min(start_offset), ..run });
        for DeliveryRun { offsets, state, delivery_count } in passed.chain(runs) {
            let first = records.partition_point(|it| it.record.offset() < offsets.start);
            for shown in records[first..].iter_mut().take_while(|it| it.record.offset() < offsets.end) {
                shown.state = state;
                shown.delivery_count = delivery_count.unsigned_abs().into();
            }
        }
        all.extend(records);
    }
    Ok(all)
}

/// The state on the partition's leader, if a session uses it there.
async fn live(cluster: &Cluster, group: &str, leader: &Replica) -> Option<LiveState> {
    let partition = &leader.partition;
    let node_id = cluster.controller.image().leader_of(partition.topic(), partition.partition()).ok()?;
    let in_use = cluster.node(node_id)?.shares.in_use(group, leader.id())?;
    in_use.inspect().await.ok()
}
