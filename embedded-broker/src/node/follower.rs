//! Copying a partition from its leader, for the length of one leader epoch.
//!
//! The nodes share a process, so a follower calls the leader's replica where Kafka's would send it a Fetch. It first
//! cuts off what the leader never had (KIP-101), and reports its end only after that.

use std::sync::Arc;

use ottla_protocol::ErrorCode;
use ottla_storage::Log;
use tokio::sync::Notify;

use super::{Node, Replica, maintenance::FlushTimers, replica::Position};
use crate::error::Refusal;

pub(super) async fn follow(node: Arc<Node>, replica: Arc<Replica>, leader_id: i32, epoch: i32) {
    let copy_with_retries = async {
        loop {
            let leader = {
                // The leader learns of its epoch under the same lock as we did.
                let _image = node.controller.image();
                let leader = node.controller.running_node(leader_id);
                leader.and_then(|node| Some((node.replica(replica.topic_id, replica.partition.partition())?, node)))
            };
            if let Some((leader, leader_node)) = leader {
                let fetcher = ReplicaFetcher { node: &node, replica: &replica, leader_node, leader, epoch };
                let Err(refusal) = fetcher.run().await;
                tracing::debug!("node {} cannot copy {} for now: {refusal}", node.id, replica.partition);
            }
            node.environment.clock.sleep(node.settings().replication.fetch_backoff_ms).await;
        }
    };
    tokio::select! {
        biased;
        () = replica.epoch_ended(epoch) => {}
        _ = copy_with_retries => {}
    }
}

struct ReplicaFetcher<'a> {
    node: &'a Arc<Node>,
    replica: &'a Arc<Replica>,
    leader_node: Arc<Node>,
    leader: Arc<Replica>,
    epoch: i32,
}

impl ReplicaFetcher<'_> {
    async fn run(&self) -> Result<std::convert::Infallible, Refusal> {
        self.node.faults.follower_released(self.node.id).await;
        self.truncate().await?;
        let changed = Arc::new(Notify::new());
        loop {
            let theirs = self.leader.watch(&changed);
            self.node.faults.follower_released(self.node.id).await;
            if self.step(theirs).await? {
                // In memory nothing here waits, and catching up can take long.
                tokio::task::consume_budget().await;
            } else {
                changed.notified().await;
            }
        }
    }

    /// Cuts the log back to where its history and the leader's part.
    async fn truncate(&self) -> Result<(), Refusal> {
        // This leaves a log that was never used unopened. An epoch that it began empty goes with the first append.
        while self.replica.position().log_end > 0 {
            let latest = self.replica.in_epoch(self.epoch, |log, _| Ok(log.latest_epoch())).await?;
            let Some(latest) = latest else {
                // It was emptied and has copied nothing since, so nothing ties it to this leader's offsets.
                let start = self.leader.position().log_start;
                return self.replica.in_epoch(self.epoch, move |log, now_ms| log.reset(start, now_ms)).await;
            };
            let theirs = self.leader.in_epoch(self.epoch, move |log, _| Ok(log.end_offset_for_epoch(latest))).await?;
            let theirs = theirs.ok_or(ErrorCode::UNKNOWN_LEADER_EPOCH)?;
            let cut = move |log: &mut Log, now_ms| {
                let ours = log.end_offset_for_epoch(theirs.leader_epoch).map_or(i64::MAX, |end| end.end_offset);
                let offset = ours.min(theirs.end_offset);
                if offset < log.end_offset() {
                    tracing::info!(
                        "{} is cut from {} to {offset} to match its leader",
                        log.path().display(),
                        log.end_offset()
                    );
                }
                log.truncate(offset, now_ms)
            };
            self.replica.in_epoch(self.epoch, cut).await?;
            // Otherwise the leader never had our last epoch, and may lack the one before it too (KIP-279).
            if theirs.leader_epoch == latest {
                break;
            }
        }
        Ok(())
    }

    /// Does one thing that brings the two closer, if there is any.
    async fn step(&self, theirs: Position) -> Result<bool, Refusal> {
        let ours = self.replica.position();
        if ours.log_end < theirs.log_start {
            self.replica.in_epoch(self.epoch, move |log, now_ms| log.reset(theirs.log_start, now_ms)).await?;
            return Ok(true);
        }
        let has_copied = ours.log_end < theirs.log_end && self.copy(ours.log_end).await?;
        let ours = self.replica.position();
        if self.leader.report(self.node, self.epoch, ours.log_end).await? {
            self.leader_node.isr_change_is_due.notify_one();
        }
        let theirs = self.leader.position();
        let high_watermark = theirs.high_watermark.min(ours.log_end);
        let log_start = theirs.log_start.min(high_watermark);
        if theirs.leader_epoch == Some(self.epoch)
            && (ours.high_watermark < high_watermark || ours.log_start < log_start)
        {
            let adopt = move |log: &mut Log, now_ms| {
                log.set_high_watermark(high_watermark.max(log.high_watermark()));
                if log.start_offset() < log_start { log.delete_records(log_start, now_ms).map(drop) } else { Ok(()) }
            };
            self.replica.in_epoch(self.epoch, adopt).await?;
        }
        Ok(has_copied)
    }

    /// Returns whether to come back without waiting for the leader.
    async fn copy(&self, offset: i64) -> Result<bool, Refusal> {
        let max_bytes = self.node.settings().replication.fetch_max_bytes;
        let read = move |log: &mut Log, _| match offset < log.start_offset() {
            true => Ok(None),
            false => log.read(offset, log.end_offset(), max_bytes, true).map(Some),
        };
        let Some(read) = self.leader.in_epoch(self.epoch, read).await? else { return Ok(true) };
        if read.batches.is_empty() {
            return Ok(false);
        }
        // What was written after a hold began must not get through.
        self.node.faults.follower_released(self.node.id).await;
        let replica = self.replica.clone();
        let append = move |log: &mut Log, now_ms| {
            log.append_as_follower(&read.batches, now_ms)?;
            replica.note_appended(read.batches.len());
            Ok(FlushTimers::needed_by(log))
        };
        let needed = self.replica.in_epoch(self.epoch, append).await?;
        self.replica.schedule_flushes(needed);
        Ok(true)
    }
}
