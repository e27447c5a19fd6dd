//! How a node serves the calls of the controller and of other nodes.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use ottla_protocol::TopicPartition;
use ottla_storage::Origin;

use super::Node;
use crate::{
    error::Refusal,
    interconnect::{EpochQuery, EpochReply, NodeApi, ReplicaFetch, ReplicaFetchReply, TransactionQuery},
    metadata::{LogEnd, MetadataDelta, MetadataImage, PartitionId},
    producers::{PartitionCheck, TransactionMarker, TransactionVersion},
    replication::Validators,
    settings::OFFSETS_TOPIC,
    share_state::{Claim, SharePartitionKey, ShareState},
    transactions::Operation,
};

#[async_trait]
impl NodeApi for Node {
    async fn apply_metadata(self: Arc<Self>, image: Arc<MetadataImage>, delta: MetadataDelta) -> Result<(), Refusal> {
        let previous = self.image();
        // The controller gives up on a call when its link is cut, so a later one can overtake it.
        if image.version() < previous.version() {
            return Ok(());
        }
        let begins_to_run = image.is_running(self.run()) && !previous.is_running(self.run());
        // A delta says nothing about the snapshots that this node has missed.
        let is_next = image.version() == previous.version() + 1;
        let delta = if is_next && !begins_to_run { delta } else { MetadataDelta::Everything };

        let mut touched = Vec::new();
        self.apply(&image, || touched = self.replicas.apply(&image, &delta));
        self.replicas.update_logs(&touched).await;
        if begins_to_run {
            self.replicas.start_scheduler();
        }
        match delta {
            MetadataDelta::TopicRemoved(id) => {
                self.drop_orphaned_offsets(previous.topic_by_id(id).map(|topic| topic.name.clone())).await;
            }
            MetadataDelta::Everything => self.drop_orphaned_offsets(None).await,
            _ => {}
        }
        self.groups.load(&touched);
        self.transactions.load(&touched);
        Ok(())
    }

    async fn log_ends(self: Arc<Self>) -> Result<BTreeMap<PartitionId, LogEnd>, Refusal> {
        Ok(self.replicas.all().iter().map(|replica| (replica.id(), replica.position().end())).collect())
    }

    async fn end_of_epoch(self: Arc<Self>, query: EpochQuery) -> Result<EpochReply, Refusal> {
        self.replicas.get(query.partition)?.answer_epoch_query(query).await
    }

    async fn fetch(self: Arc<Self>, fetch: ReplicaFetch) -> Result<ReplicaFetchReply, Refusal> {
        self.replicas.serve_fetch(fetch).await
    }

    async fn check_transaction(self: Arc<Self>, query: TransactionQuery) -> Result<(), Refusal> {
        let TransactionQuery { transactional_id, producer, partition, check } = query;
        let operation = match check {
            PartitionCheck::Add => {
                Operation::Add { producer, partitions: vec![partition], version: TransactionVersion::V2 }
            }
            PartitionCheck::Verify | PartitionCheck::VerifyForOldClient => Operation::Verify { producer, partition },
        };
        self.transaction_shard(&transactional_id)?.run(&transactional_id, operation).await?;
        Ok(())
    }

    async fn write_marker(
        self: Arc<Self>,
        partition: TopicPartition,
        marker: TransactionMarker,
        deadline_ms: i64,
    ) -> Result<(), Refusal> {
        let replica = self.replicas.find(partition.topic(), None, partition.partition())?;
        if partition.topic() == OFFSETS_TOPIC {
            // The group coordinator must replay the marker, by which pending offsets take effect or are dropped.
            let shard = self.groups.shard_of(replica)?;
            return Ok(shard.submit(move |_, context, reply| context.append_marker(marker, reply)).await??);
        }
        let epoch = replica.leading_epoch()?;
        let batch = marker.to_batch(self.environment.clock.time_of_day_ms());
        let appended = replica.append(epoch, batch, Origin::Coordinator, None).await?;
        Ok(replica.replicated(epoch, appended.last_offset + 1, deadline_ms).await?)
    }

    async fn high_watermark(self: Arc<Self>, partition: PartitionId) -> Result<i64, Refusal> {
        Ok(self.replicas.leader("", Some(partition.topic_id), partition.index)?.position().high_watermark)
    }

    async fn claim_share_state(
        self: Arc<Self>,
        key: Arc<SharePartitionKey>,
        leader_epoch: i32,
    ) -> Result<(Claim, ShareState), Refusal> {
        let shard = self.groups.shard_for(&key.group)?;
        shard.submit(move |shard, context, reply| shard.claim_share_state(context, &key, leader_epoch, reply)).await?
    }

    async fn store_share_state(
        self: Arc<Self>,
        key: Arc<SharePartitionKey>,
        claim: Claim,
        state: ShareState,
    ) -> Result<(), Refusal> {
        let shard = self.groups.shard_for(&key.group)?;
        shard.submit(move |shard, context, reply| shard.store_share_state(context, &key, claim, state, reply)).await?
    }

    async fn append_dead_letters(self: Arc<Self>, partition: TopicPartition, batch: Bytes) -> Result<(), Refusal> {
        let replica = self.replicas.leader(partition.topic(), None, partition.partition())?;
        let epoch = replica.leading_epoch()?;
        replica.check_in_sync_replicas(epoch)?;
        self.replicas.check_room(batch.len())?;
        let clock = &self.environment.clock;
        let checked = Validators::new(batch.len()).check(batch, &replica.settings(), clock.time_of_day_ms()).await;
        let appended = replica.append(epoch, checked.map_err(|it| it.refusal)?, Origin::Client, None).await?;
        let deadline_ms = clock.after(self.settings().groups.commit_timeout_ms);
        Ok(replica.replicated(epoch, appended.last_offset + 1, deadline_ms).await?)
    }
}

impl Node {
    /// Deletes the offsets of a topic that is gone, or with `None` of all such. It must not wait for replication: that
    /// may need an in-sync set to shrink, and the controller decides nothing while a snapshot is being applied.
    async fn drop_orphaned_offsets(&self, topic: Option<String>) {
        for shard in self.groups.shards() {
            let topic = topic.clone();
            let dropped = shard.submit(move |shard, context, reply| {
                shard.drop_orphaned_offsets(context, topic.as_deref());
                context.after_appends(|_, _| reply.send(()));
            });
            // A shard that has stopped does this when it is loaded again.
            let _ = dropped.await;
        }
    }
}
