//! The counters of one owner's connections to one broker.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use ottla_protocol::ApiKey;
use ottla_transport::Address;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{BrokerStats, Latency};

#[derive(Debug, Default)]
pub(crate) struct BrokerMeter {
    node_id: Mutex<Option<i32>>,
    sent_bytes: AtomicU64,
    received_bytes: AtomicU64,
    failed_requests: AtomicU64,
    requests_in_flight: AtomicU64,
    timed_out_requests: AtomicU64,
    connections: AtomicU64,
    failed_connections: AtomicU64,
    open_connections: AtomicU64,
    last_sent_at: Mutex<Option<Instant>>,
    last_received_at: Mutex<Option<Instant>>,
    answers: Mutex<BTreeMap<ApiKey, u64>>,
    latency: Mutex<Latency>,
}

/// A connection counts as open while this lives.
#[derive(Debug)]
pub(crate) struct OpenConnection(Arc<BrokerMeter>);

impl Drop for OpenConnection {
    fn drop(&mut self) {
        self.0.open_connections.fetch_sub(1, Relaxed);
    }
}

/// A request counts as in flight while this lives.
#[derive(Debug)]
pub(crate) struct InFlightRequest(Arc<BrokerMeter>);

impl Drop for InFlightRequest {
    fn drop(&mut self) {
        self.0.requests_in_flight.fetch_sub(1, Relaxed);
    }
}

impl BrokerMeter {
    pub(crate) fn set_node_id(&self, node_id: i32) {
        *self.node_id.lock() = Some(node_id);
    }

    pub(crate) fn on_attempt_to_connect(&self, has_succeeded: bool) {
        let count = if has_succeeded { &self.connections } else { &self.failed_connections };
        count.fetch_add(1, Relaxed);
    }

    pub(crate) fn begin_connection(self: &Arc<Self>) -> OpenConnection {
        self.open_connections.fetch_add(1, Relaxed);
        OpenConnection(self.clone())
    }

    pub(crate) fn begin_request(self: &Arc<Self>) -> InFlightRequest {
        self.requests_in_flight.fetch_add(1, Relaxed);
        InFlightRequest(self.clone())
    }

    pub(crate) fn on_sent(&self, bytes: u64) {
        self.sent_bytes.fetch_add(bytes, Relaxed);
        *self.last_sent_at.lock() = Some(Instant::now());
    }

    pub(crate) fn on_received(&self, bytes: u64) {
        self.received_bytes.fetch_add(bytes, Relaxed);
        *self.last_received_at.lock() = Some(Instant::now());
    }

    pub(crate) fn on_answered(&self, api: ApiKey, after: Duration) {
        *self.answers.lock().entry(api).or_default() += 1;
        self.latency.lock().record(after);
    }

    pub(crate) fn on_failed(&self, requests: u64, is_timeout: bool) {
        self.timed_out_requests.fetch_add(if is_timeout { requests } else { 0 }, Relaxed);
        self.failed_requests.fetch_add(requests, Relaxed);
    }

    pub(super) fn stats(&self, address: &Address) -> BrokerStats {
        BrokerStats {
            sent_bytes: self.sent_bytes.load(Relaxed),
            received_bytes: self.received_bytes.load(Relaxed),
            failed_requests: self.failed_requests.load(Relaxed),
            requests_in_flight: self.requests_in_flight.load(Relaxed),
            timed_out_requests: self.timed_out_requests.load(Relaxed),
            connections: self.connections.load(Relaxed),
            failed_connections: self.failed_connections.load(Relaxed),
            open_connections: self.open_connections.load(Relaxed),
            last_sent_at: *self.last_sent_at.lock(),
            last_received_at: *self.last_received_at.lock(),
            answers: self.answers.lock().clone(),
            address: address.to_string(),
            node_id: *self.node_id.lock(),
            latency: self.latency.lock().clone(),
        }
    }
}
