//! A share consumer's place in its group. Records are locked by sessions and not by membership, so a member that is
//! fenced only joins again, and keeps what it holds.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc, time::Duration};

use ottla_protocol::{
    ErrorCode,
    messages::share_group_heartbeat::{JOIN_EPOCH, LEAVE_EPOCH, ShareGroupHeartbeatRequest},
};
use tokio::time::Instant;

use super::{leases::PartitionKey, start::store_start, state::SharedShareConsumer};
use crate::{
    Error, ErrorKind, Result,
    metadata::{Coordinated, Coordinator},
    net::{CallOptions, Pool},
    telemetry::Count,
    time::Backoff,
};

/// Kafka assigns a topic only once it has prepared the group's state for it, which takes a moment and not the five
/// seconds between heartbeats. So a member that has just subscribed asks again after this, and then ever more slowly.
const FIRST_WAIT: Duration = Duration::from_millis(50);

pub(super) struct ShareMember {
    shared: Arc<SharedShareConsumer>,
    pool: Pool,
    coordinator: Option<Coordinator>,
    epoch: i32,
    has_stored_start: bool,
    /// The subscription that the coordinator is known to have.
    told: Option<Arc<BTreeSet<Arc<str>>>>,
    /// The longest wait before the next heartbeat, while some topic is not assigned yet.
    impatience: Duration,
    backoff: Backoff,
}

impl ShareMember {
    pub(super) fn new(shared: Arc<SharedShareConsumer>) -> Self {
        Self {
            pool: shared.context.new_pool(&shared.network),
            coordinator: None,
            epoch: JOIN_EPOCH,
            has_stored_start: false,
            told: None,
            impatience: FIRST_WAIT,
            backoff: shared.network.retry_backoff(),
            shared,
        }
    }

    /// Stays in the group until it is cancelled.
    pub(super) async fn run(&mut self) -> Infallible {
        loop {
            match self.heartbeat().await {
                Ok(wait) => {
                    self.backoff.reset();
                    let _ = tokio::time::timeout(wait, self.shared.signals.member.notified()).await;
                }
                Err(error) if is_unsupported(&error) => {
                    let message = "the cluster has no share groups: they need Kafka 4.2, and the feature share.version";
                    self.shared.lock().fail(Error::new(ErrorKind::Protocol, message).after(Some(error)));
                    return std::future::pending().await;
                }
                Err(error) => {
                    self.on_error(error);
                    self.backoff.wait().await;
                }
            }
        }
    }

    /// Returns how long to wait before the next.
    async fn heartbeat(&mut self) -> Result<Duration> {
        let shared = &self.shared;
        let coordinator = match self.coordinator.clone() {
            Some(coordinator) => coordinator,
            None => shared.context.brokers.clone().coordinator(Coordinated::Group(shared.group.clone())).await?,
        };
        self.coordinator = Some(coordinator.clone());
        let connection = self.pool.connect_to_node(coordinator.node, &coordinator.address).await?;
        if connection.version_of::<ShareGroupHeartbeatRequest>().is_none() {
            return Err(Error::refused("ShareGroupHeartbeat", ErrorCode::UNSUPPORTED_VERSION, None));
        }
        if !self.has_stored_start {
            store_start(shared).await;
            self.has_stored_start = true;
        }
        let topics = shared.lock().subscription().clone();
        // Whatever becomes of this request, the coordinator may or may not have what it says.
        let is_full = self.told.take().is_none_or(|told| told != topics);
        let request = ShareGroupHeartbeatRequest {
            rack_id: shared.config.rack.clone().filter(|_| is_full),
            subscribed_topic_names: is_full.then(|| topics.iter().map(ToString::to_string).collect()),
            ..self.request(self.epoch)
        };
        let response = coordinator.call(self.pool.clone(), request, CallOptions::default()).await?;
        if !response.error_code.is_ok() {
            let what = format_args!("to have a member in the share group {:?}", shared.group);
            return Err(Error::refused(what, response.error_code, response.error_message.as_deref()));
        }

        self.epoch = response.member_epoch;
        let assigned = response.assignment.map(|assignment| {
            let topics = assignment.topic_partitions.into_iter();
            let keys = topics.flat_map(|it| {
                it.partitions.into_iter().map(move |index| PartitionKey { topic_id: it.topic_id, index })
            });
            BTreeSet::from_iter(keys).into_iter().collect::<Vec<_>>()
        });
        let mut state = shared.lock();
        let assigned = assigned.filter(|assigned| *assigned != **state.assigned());
        shared.network.meter.add(Count::Rebalances, assigned.is_some().into());
        state.on_heartbeat(Some(self.epoch), assigned);
        let has_every_topic = state.assigned().chunk_by(|a, b| a.topic_id == b.topic_id).count() >= topics.len();
        self.told = Some(topics);

        let interval = Duration::from_millis(response.heartbeat_interval_ms.max(1).unsigned_abs().into());
        self.impatience = if is_full { FIRST_WAIT } else { (2 * self.impatience).min(interval) };
        Ok(if has_every_topic && !is_full { interval } else { self.impatience.min(interval) })
    }

    fn request(&self, member_epoch: i32) -> ShareGroupHeartbeatRequest {
        let group_id = self.shared.group.clone();
        let member_id = self.shared.member_id.clone();
        ShareGroupHeartbeatRequest { group_id, member_id, member_epoch, ..Default::default() }
    }

    fn on_error(&mut self, error: Error) {
        self.backoff.fail(Instant::now());
        let is_fenced = matches!(
            error.code(),
            Some(ErrorCode::FENCED_MEMBER_EPOCH | ErrorCode::UNKNOWN_MEMBER_ID | ErrorCode::GROUP_ID_NOT_FOUND)
        );
        // To a member that joins, GROUP_ID_NOT_FOUND says that the name is another kind of group's.
        if is_fenced && self.epoch != JOIN_EPOCH {
            self.epoch = JOIN_EPOCH;
            self.shared.lock().on_heartbeat(None, None);
        } else if error.is_retriable() {
            self.coordinator = None;
            if self.backoff.failures() >= 8 && self.backoff.failures().is_power_of_two() {
                tracing::warn!(group = self.shared.group, %error, "the share consumer cannot reach its coordinator");
            }
        } else {
            self.shared.lock().report(error);
        }
    }

    /// Makes one attempt to leave. If it fails, the member's session times out.
    pub(super) async fn leave(&self) {
        if let Some(coordinator) = self.coordinator.clone().filter(|_| !self.shared.lock().has_failed()) {
            let _ = coordinator.call(self.pool.clone(), self.request(LEAVE_EPOCH), CallOptions::default()).await;
        }
    }
}

fn is_unsupported(error: &Error) -> bool {
    error.code() == Some(ErrorCode::UNSUPPORTED_VERSION)
}
