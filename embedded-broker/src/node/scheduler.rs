//! A node's background work, each kind on the schedule that Kafka's settings give it.

use std::sync::Arc;

use super::{Node, Replica};
use crate::{error::Refusal, settings::NodeSettings};

pub(super) fn start(node: &Arc<Node>) {
    let tasks = &node.environment.tasks;
    tasks.spawn(retain(node.clone()));
    tasks.spawn(expire_producers(node.clone()));
    tasks.spawn(remove_deleted_logs(node.clone()));
    if node.settings().cleaner_enabled {
        tasks.spawn(compact(node.clone()));
    }
    if node.settings().node_count > 1 {
        tasks.spawn(maintain_isr(node.clone()));
    }
    if node.environment.is_on_disk() {
        tasks.spawn(checkpoint(node.clone()));
    }
}

impl Node {
    /// Waits for an interval, which may be altered during the wait.
    async fn pause(&self, interval_ms: fn(&NodeSettings) -> i64) {
        let clock = &self.environment.clock;
        let since_ms = clock.now_ms();
        loop {
            let altered = self.settings_changed.notified();
            // An interval of zero must not spin.
            let until_ms = since_ms.saturating_add(interval_ms(&self.settings()).max(1));
            tokio::select! {
                biased;
                () = clock.sleep_until(until_ms) => return,
                () = altered => {}
            }
        }
    }

    /// Has the controller add the followers that have caught up, and drop those that lag.
    pub(crate) async fn update_isr(&self) -> Result<(), Refusal> {
        let propose = || {
            let behind_since_ms =
                self.environment.clock.now_ms().saturating_sub(self.settings().replication.max_lag_ms);
            self.replicas.read().iter().filter_map(|replica| replica.isr_change(behind_since_ms)).collect()
        };
        self.controller.alter_isr(propose).await
    }

    /// The replicas that ever had a record. The others need no upkeep, and may not even have a log yet.
    pub(crate) fn used_replicas(&self) -> Vec<Arc<Replica>> {
        self.replicas.read().iter().filter(|replica| replica.position().log_end > 0).cloned().collect()
    }
}

async fn maintain_isr(node: Arc<Node>) {
    loop {
        tokio::select! {
            biased;
            () = node.isr_change_is_due.notified() => {}
            () = node.pause(|settings| settings.replication.max_lag_ms / 2) => {}
        }
        // The followers of a node that has come back catch up together, and are then added in one decision.
        tokio::task::yield_now().await;
        // A failure is the journal's, which has logged it. The next round proposes the same.
        let _ = node.update_isr().await;
    }
}

async fn retain(node: Arc<Node>) {
    node.pause(|settings| settings.first_retention_check_ms).await;
    loop {
        for replica in node.used_replicas() {
            let _ = replica.apply_retention().await;
            tokio::task::consume_budget().await;
        }
        node.pause(|settings| settings.retention_check_interval_ms).await;
    }
}

async fn expire_producers(node: Arc<Node>) {
    loop {
        node.pause(|settings| settings.producer_check_interval_ms).await;
        for replica in node.used_replicas() {
            replica.expire_producers().await;
        }
    }
}

/// One log at a time, so that `log.cleaner.dedupe.buffer.size` bounds the node's memory for it.
async fn compact(node: Arc<Node>) {
    loop {
        node.pause(|settings| settings.cleaner_backoff_ms).await;
        for replica in node.used_replicas() {
            replica.compact().await;
        }
    }
}

async fn checkpoint(node: Arc<Node>) {
    loop {
        node.pause(|settings| settings.checkpoint_interval_ms).await;
        let directory = node.directory.clone();
        if let Err(error) = node.environment.run(move || directory.checkpoint()).await {
            tracing::error!("recovery after a crash will take longer: {error}");
        }
    }
}

/// Starts with what an earlier run left behind.
async fn remove_deleted_logs(node: Arc<Node>) {
    loop {
        let directory = node.directory.clone();
        if let Err(error) = node.environment.run(move || directory.remove_deleted()).await {
            tracing::error!("the files of a deleted topic stay until the next deletion or start: {error}");
        }
        node.has_deleted_logs.notified().await;
    }
}
