//! The part of the statistics that every client has: who it is, and what has passed between it and each broker.

use std::{
    collections::{BTreeMap, HashMap},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::{Duration, Instant},
};

use ottla::telemetry::{BrokerStats, Latency};
use parking_lot::Mutex;

use crate::{
    statistics::{Broker, Statistics, Window},
    types::RDKafkaType,
    util::current_time_millis,
};

/// Programs key their metrics by a client's name, so librdkafka numbers the clients of a process.
static CLIENT_COUNT: AtomicUsize = AtomicUsize::new(0);

pub(super) struct Reporter {
    name: String,
    client_id: String,
    client_type: &'static str,
    started: Instant,
    /// Each address's round trips at the last report, since a window covers only the time after that.
    reported_latencies: Mutex<BTreeMap<String, Latency>>,
}

fn micros(duration: Duration) -> i64 {
    duration.as_micros() as i64
}

impl Reporter {
    pub(super) fn new(client_id: &str, kind: RDKafkaType) -> Self {
        let client_type = if kind == RDKafkaType::RD_KAFKA_PRODUCER { "producer" } else { "consumer" };
        Self {
            name: format!("{client_id}#{client_type}-{}", CLIENT_COUNT.fetch_add(1, Relaxed) + 1),
            client_id: client_id.to_owned(),
            client_type,
            started: Instant::now(),
            reported_latencies: Mutex::default(),
        }
    }

    /// Ottla has several connections to one broker. Their counts are added up, and the round trips are those of the first.
    pub(super) fn complete<'a>(
        &self,
        own: Statistics,
        connections: impl Iterator<Item = &'a BrokerStats>,
        is_reachable: bool,
    ) -> Statistics {
        let mut by_address = BTreeMap::<&str, Vec<&BrokerStats>>::new();
        for stats in connections {
            by_address.entry(stats.address()).or_default().push(stats);
        }
        let latencies = by_address.iter().map(|(address, parts)| ((*address).to_owned(), parts[0].latency().clone()));
        let earlier = std::mem::replace(&mut *self.reported_latencies.lock(), latencies.collect());
        let brokers = by_address.iter().map(|(address, parts)| broker(parts, earlier.get(*address), is_reachable));
        let brokers = HashMap::from_iter(brokers.map(|broker| (broker.name.clone(), broker)));
        let total = |figure: fn(&Broker) -> u64| brokers.values().map(figure).sum::<u64>() as i64;
        let age = micros(self.started.elapsed());
        Statistics {
            name: self.name.clone(),
            client_id: self.client_id.clone(),
            client_type: self.client_type.to_owned(),
            ts: age,
            time: current_time_millis() / 1000,
            age,
            tx: total(|broker| broker.tx),
            tx_bytes: total(|broker| broker.txbytes),
            rx: total(|broker| broker.rx),
            rx_bytes: total(|broker| broker.rxbytes),
            brokers,
            ..own
        }
    }
}

fn broker(parts: &[&BrokerStats], earlier: Option<&Latency>, is_reachable: bool) -> Broker {
    let total = |figure: fn(&BrokerStats) -> u64| parts.iter().copied().map(figure).sum::<u64>();
    let idle = |last: fn(&BrokerStats) -> Option<tokio::time::Instant>| {
        parts.iter().copied().filter_map(last).max().map_or(-1, |at| micros(at.into_std().elapsed()))
    };
    let address = parts[0].address();
    let node_id = parts.iter().find_map(|stats| stats.node_id());
    let answered = total(|stats| stats.latency().count());
    let mut by_api = HashMap::new();
    for (api, count) in parts.iter().flat_map(|stats| stats.answers()) {
        *by_api.entry(api.to_string()).or_default() += count as i64;
    }
    let state = match (total(BrokerStats::open_connections), total(BrokerStats::failed_connections)) {
        (1.., _) => "UP",
        (0, 0) if is_reachable => "INIT",
        _ => "DOWN",
    };
    Broker {
        name: format!("{address}/{}", node_id.map_or("bootstrap".to_owned(), |id| id.to_string())),
        nodeid: node_id.unwrap_or(-1),
        nodename: address.to_owned(),
        source: if node_id.is_some() { "learned" } else { "configured" }.to_owned(),
        state: state.to_owned(),
        waitresp_cnt: total(BrokerStats::requests_in_flight) as i64,
        tx: answered + total(BrokerStats::failed_requests) + total(BrokerStats::requests_in_flight),
        txbytes: total(BrokerStats::sent_bytes),
        txerrs: total(BrokerStats::failed_requests),
        txidle: idle(BrokerStats::last_sent_at),
        req_timeouts: total(BrokerStats::timed_out_requests),
        rx: answered,
        rxbytes: total(BrokerStats::received_bytes),
        rxidle: idle(BrokerStats::last_received_at),
        req: by_api,
        connects: Some((total(BrokerStats::connections) + total(BrokerStats::failed_connections)) as i64),
        disconnects: Some(total(BrokerStats::connections).saturating_sub(total(BrokerStats::open_connections)) as i64),
        rtt: Some(window(&parts[0].latency().since(earlier))),
        ..Broker::default()
    }
}

fn window(latency: &Latency) -> Window {
    let [min, p50, p75, p90, p95, p99, p99_99] =
        [0.0, 0.5, 0.75, 0.9, 0.95, 0.99, 0.9999].map(|share| micros(latency.quantile(share)));
    let [sum, avg, max] = [latency.total(), latency.mean(), latency.max()].map(micros);
    Window { cnt: latency.count() as i64, sum, avg, min, max, p50, p75, p90, p95, p99, p99_99, ..Window::default() }
}
