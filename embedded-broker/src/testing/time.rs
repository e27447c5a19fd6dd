//! Moving the broker's clock, and running its periodic work now.

use std::time::Duration;

use super::nodes::refused;
use crate::{Broker, Error, ErrorKind};

/// Far enough for any retention, and not so far that a timestamp overflows.
const MAX_STEP: Duration = Duration::from_secs(1000 * 365 * 86_400);

impl Broker {
    /// Moves the broker's clock forward at once. Tokio's clock, and so every client's timers, stay as they are.
    ///
    /// When this returns, followers that lag are out of sync, nodes that are cut off are fenced, and the sessions,
    /// transactions and record locks whose time is up have ended. That includes the sessions of live members, which join
    /// again. Retention and compaction begin in the background if they are due: to be sure that they are done, call [`run_retention`](Self::run_retention) or
    /// [`run_compaction`](Self::run_compaction).
    ///
    /// A client that came through [`endpoint`](Self::endpoint) stamps its records by this clock. One that came over TCP
    /// uses the system's, so its records look as much older.
    pub async fn advance_clock(&self, by: Duration) -> Result<(), Error> {
        if by > MAX_STEP {
            return Err(Error::new(
                ErrorKind::Refused,
                "the clock cannot be advanced by more than 1,000 years at once",
            ));
        }
        self.call(async move |shared| {
            let cluster = shared.cluster()?;
            shared.config.environment.clock.advance(by);
            cluster.controller.review_sessions().await.map_err(Error::storage)?;
            let nodes = cluster.connected_nodes();
            for node in &nodes {
                node.replicas.update_isr().await.map_err(Error::storage)?;
            }
            // A shard that cannot answer has moved, and its successor meets the deadlines when it has loaded.
            for node in &nodes {
                for shard in node.groups.shards() {
                    let _ = shard.ask(|_, _| ()).await;
                }
                for shard in node.transactions.shards() {
                    shard.finish_operations().await;
                }
                for partition in node.shares.all_in_use() {
                    let _ = partition.inspect().await;
                }
            }
            Ok(())
        })
        .await
    }

    /// Deletes what is past `retention.ms` or `retention.bytes`, on every replica that runs. As in Kafka, only whole
    /// segments go.
    pub async fn run_retention(&self) -> Result<(), Error> {
        self.call(async |shared| {
            for replica in shared.cluster()?.nodes().iter().flat_map(|node| node.replicas.used()) {
                let applied = replica.apply_retention().await;
                applied
                    .map_err(|refusal| refused(format!("cannot apply retention to {}", replica.partition), refusal))?;
            }
            Ok(())
        })
        .await
    }

    /// Compacts every compacted topic, on every replica that runs, however little of it is dirty. It closes the active
    /// segment first, so that the newest records are compacted too.
    ///
    /// `min.compaction.lag.ms` holds. A tombstone goes in the first run that is `delete.retention.ms` after the run
    /// that found it.
    pub async fn run_compaction(&self) -> Result<(), Error> {
        self.call(async |shared| {
            for replica in shared.cluster()?.nodes().iter().flat_map(|node| node.replicas.used()) {
                let compacted = replica.compact_everything().await;
                compacted.map_err(|refusal| refused(format!("cannot compact {}", replica.partition), refusal))?;
            }
            Ok(())
        })
        .await
    }
}
