//! The task that does a share consumer's IO, for its [`ShareMember`] and its [`Sessions`].

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use ottla_protocol::messages::{
    share_acknowledge::ShareAcknowledgeResponse,
    share_fetch::{PartitionData, ShareFetchResponse, ShareFetchableTopicResponse},
};
use ottla_transport::Address;
use tokio::time::Instant;
use tracing::Instrument;

use super::{
    decode::{Decoded, Decoder},
    leases::PartitionKey,
    member::ShareMember,
    sessions::{SessionRequest, Sessions},
    state::SharedShareConsumer,
};
use crate::{
    Result,
    metadata::Watch,
    net::{CallOptions, Pool},
    telemetry::{Count, messaging_span, record_failure},
};

/// Leaving is a courtesy, so a coordinator that is down must not hold a shutdown up for longer than this.
const LONGEST_LEAVING: Duration = Duration::from_secs(5);

pub(super) struct ShareTask {
    shared: Arc<SharedShareConsumer>,
}

impl ShareTask {
    pub(super) fn new(shared: Arc<SharedShareConsumer>) -> Self {
        Self { shared }
    }

    /// Runs until the consumer is closed or dropped, and its sessions' closing and its leaving are done or given up.
    pub(super) async fn run(self) {
        let mut member = ShareMember::new(self.shared.clone());
        tokio::select! {
            biased;
            () = SessionDriver::new(self.shared.clone()).run() => {}
            never = member.run() => match never {},
        }
        let Some(close_by) = self.shared.lock().close_by() else { return };
        let _ = tokio::time::timeout_at(close_by.min(Instant::now() + LONGEST_LEAVING), member.leave()).await;
    }
}

/// However the task ends, nobody is left waiting for it.
impl Drop for ShareTask {
    fn drop(&mut self) {
        self.shared.lock().on_task_ended(&self.shared.network.meter);
    }
}

struct SessionDriver {
    shared: Arc<SharedShareConsumer>,
    sessions: Sessions,
    metadata: Watch,
    watched: Arc<BTreeSet<Arc<str>>>,
    decoder: Decoder,
    /// A session ends with its connection, and fetches park, so these connections are its own.
    pool: Pool,
    /// Each response comes with its node.
    in_flight: FuturesUnordered<BoxFuture<'static, (i32, Result<ShareFetchResponse>)>>,
}

impl SessionDriver {
    fn new(shared: Arc<SharedShareConsumer>) -> Self {
        Self {
            sessions: Sessions::new(shared.clone()),
            metadata: shared.context.metadata.watch(shared.network.auto_create_topics, shared.signals.sessions.clone()),
            watched: Arc::default(),
            decoder: Decoder::new(shared.config.max_decompressed_bytes, shared.config.check_crcs),
            pool: shared.context.new_pool(&shared.network),
            in_flight: FuturesUnordered::new(),
            shared,
        }
    }

    async fn run(mut self) {
        while self.metadata.check_alive().is_ok() {
            let snapshot = self.metadata.snapshot();
            let (mut commands, subscription, close_by) = {
                let mut state = self.shared.lock();
                let commands = self.sessions.plan(&mut state, &snapshot, Instant::now());
                state.publish(&self.shared.network.meter);
                (commands, state.subscription().clone(), state.close_by())
            };
            if commands.is_done || close_by.is_some_and(|at| commands.alarm.reached(at, Instant::now())) {
                return;
            }
            if !Arc::ptr_eq(&subscription, &self.watched) {
                self.metadata.edit_topics(|topics| topics.clone_from(&subscription));
                self.watched = subscription;
            }
            if commands.needs_metadata {
                self.metadata.refresh();
            }
            self.metadata.take_hints(commands.hints);
            for address in commands.abandoned {
                self.pool.discard(&address);
            }
            for (node, address, request) in commands.requests {
                self.in_flight.push(self.send(node, address, request).map(move |response| (node, response)).boxed());
            }
            tokio::select! {
                biased;
                Some((node, response)) = self.in_flight.next() => {
                    let decoded = response.as_ref().map(|response| self.decode(node, response)).unwrap_or_default();
                    self.sessions.on_response(node, response, decoded, &mut self.shared.lock(), Instant::now());
                }
                () = self.shared.signals.sessions.notified() => {}
                () = commands.alarm.ring() => {}
            }
        }
    }

    fn send(
        &self,
        node: i32,
        address: Address,
        request: SessionRequest,
    ) -> impl Future<Output = Result<ShareFetchResponse>> + use<> {
        let pool = self.pool.clone();
        let meter = &self.shared.network.meter;
        let span = match request {
            SessionRequest::Fetch(_) => messaging_span!("poll", "receive", "client", meter,),
            SessionRequest::Acknowledge(_) => messaging_span!("ack", "settle", "client", meter,),
        };
        let call = async move {
            match request {
                SessionRequest::Fetch(request) => {
                    let parks_for = Duration::from_millis(request.max_wait_ms.unsigned_abs().into());
                    pool.call_node(node, &address, &request, CallOptions { parks_for, ..CallOptions::default() }).await
                }
                SessionRequest::Acknowledge(request) => {
                    pool.call_node(node, &address, &request, CallOptions::default()).await.map(as_fetch_response)
                }
            }
        };
        call.instrument(span.clone()).inspect(move |response| {
            if let Err(error) = response {
                record_failure(&span, error);
            }
        })
    }

    /// Decodes the partitions that have acquired records, outside the lock.
    fn decode(&mut self, node: i32, response: &ShareFetchResponse) -> BTreeMap<PartitionKey, Decoded> {
        let mut decoded = BTreeMap::new();
        for topic in &response.responses {
            for data in topic.partitions.iter().filter(|data| !data.acquired_records.is_empty()) {
                let key = PartitionKey { topic_id: topic.topic_id, index: data.partition_index };
                let (Some(partition), Some(bytes)) = (self.sessions.name_of(node, key), &data.records) else {
                    continue;
                };
                self.shared.network.meter.add(Count::FetchedBytes, bytes.len() as u64);
                let mut acquired = data.acquired_records.clone();
                acquired.sort_by_key(|range| range.first_offset);
                decoded.insert(key, self.decoder.decode(partition, bytes, &acquired));
            }
        }
        decoded
    }
}

/// An answer to acknowledgements alone is one to a fetch that acquired nothing.
fn as_fetch_response(response: ShareAcknowledgeResponse) -> ShareFetchResponse {
    let topics = response.responses.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|data| PartitionData {
            partition_index: data.partition_index,
            acknowledge_error_code: data.error_code,
            acknowledge_error_message: data.error_message,
            current_leader: data.current_leader,
            ..Default::default()
        });
        ShareFetchableTopicResponse { topic_id: topic.topic_id, partitions: partitions.collect() }
    });
    ShareFetchResponse {
        error_code: response.error_code,
        error_message: response.error_message,
        responses: topics.collect(),
        node_endpoints: response.node_endpoints,
        ..Default::default()
    }
}
