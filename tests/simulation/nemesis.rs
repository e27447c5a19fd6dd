//! The faults of nodes, links and requests. All are ones under which Kafka keeps its promises.

use std::{collections::BTreeSet, time::Duration};

use ottla_broker::{ApiKey, Broker, ErrorCode, Fault, FaultHandle, Link, TopicPartition};
use tokio::time::Instant;

use crate::chance::{one_in, pause, pick};

const COORDINATOR_ERRORS: &[ErrorCode] =
    &[ErrorCode::NOT_COORDINATOR, ErrorCode::COORDINATOR_NOT_AVAILABLE, ErrorCode::COORDINATOR_LOAD_IN_PROGRESS];
const PRODUCE_ERRORS: &[ErrorCode] = &[
    ErrorCode::NOT_LEADER_OR_FOLLOWER,
    ErrorCode::NOT_ENOUGH_REPLICAS,
    ErrorCode::REQUEST_TIMED_OUT,
    ErrorCode::KAFKA_STORAGE_ERROR,
];
const FETCH_ERRORS: &[ErrorCode] =
    &[ErrorCode::NOT_LEADER_OR_FOLLOWER, ErrorCode::UNKNOWN_LEADER_EPOCH, ErrorCode::FETCH_SESSION_ID_NOT_FOUND];

const SESSION_ERRORS: &[ErrorCode] = &[
    ErrorCode::SHARE_SESSION_NOT_FOUND,
    ErrorCode::INVALID_SHARE_SESSION_EPOCH,
    ErrorCode::SHARE_SESSION_LIMIT_REACHED,
];

/// Each API with the errors that a healthy client can meet in it. Those that are named twice are hit twice as often.
type Apis = &'static [(ApiKey, &'static [ErrorCode])];

pub(crate) const SHARE_APIS: Apis = &[
    (ApiKey::PRODUCE, PRODUCE_ERRORS),
    (ApiKey::METADATA, &[ErrorCode::LEADER_NOT_AVAILABLE]),
    (ApiKey::FIND_COORDINATOR, &[ErrorCode::COORDINATOR_NOT_AVAILABLE]),
    (ApiKey::SHARE_GROUP_HEARTBEAT, COORDINATOR_ERRORS),
    (ApiKey::SHARE_FETCH, SESSION_ERRORS),
    (ApiKey::SHARE_FETCH, SESSION_ERRORS),
    (ApiKey::SHARE_ACKNOWLEDGE, SESSION_ERRORS),
    (ApiKey::SHARE_ACKNOWLEDGE, SESSION_ERRORS),
];

pub(crate) const CONSUMER_APIS: Apis = &[
    (ApiKey::PRODUCE, PRODUCE_ERRORS),
    (ApiKey::PRODUCE, PRODUCE_ERRORS),
    (ApiKey::PRODUCE, PRODUCE_ERRORS),
    (ApiKey::FETCH, FETCH_ERRORS),
    (ApiKey::LIST_OFFSETS, &[ErrorCode::NOT_LEADER_OR_FOLLOWER, ErrorCode::OFFSET_NOT_AVAILABLE]),
    (ApiKey::OFFSET_FOR_LEADER_EPOCH, &[ErrorCode::NOT_LEADER_OR_FOLLOWER, ErrorCode::UNKNOWN_LEADER_EPOCH]),
    (ApiKey::METADATA, &[ErrorCode::LEADER_NOT_AVAILABLE]),
    (ApiKey::FIND_COORDINATOR, &[ErrorCode::COORDINATOR_NOT_AVAILABLE]),
    (ApiKey::JOIN_GROUP, COORDINATOR_ERRORS),
    (ApiKey::SYNC_GROUP, COORDINATOR_ERRORS),
    (ApiKey::CONSUMER_GROUP_HEARTBEAT, COORDINATOR_ERRORS),
    (ApiKey::CONSUMER_GROUP_HEARTBEAT, COORDINATOR_ERRORS),
    (ApiKey::HEARTBEAT, COORDINATOR_ERRORS),
    (ApiKey::OFFSET_COMMIT, COORDINATOR_ERRORS),
    (ApiKey::OFFSET_FETCH, COORDINATOR_ERRORS),
    (ApiKey::INIT_PRODUCER_ID, COORDINATOR_ERRORS),
    (ApiKey::ADD_PARTITIONS_TO_TXN, COORDINATOR_ERRORS),
    (ApiKey::ADD_OFFSETS_TO_TXN, COORDINATOR_ERRORS),
    (ApiKey::TXN_OFFSET_COMMIT, COORDINATOR_ERRORS),
    (ApiKey::END_TXN, COORDINATOR_ERRORS),
    (ApiKey::END_TXN, COORDINATOR_ERRORS),
];

/// The cluster that is to fail, and what its faults depend on.
pub(crate) struct Target<'a> {
    pub(crate) broker: &'a Broker,
    /// Those whose leaders and replicas may move. They need not exist.
    pub(crate) partitions: Vec<TopicPartition>,
    /// The requests to disturb.
    pub(crate) apis: Apis,
    /// Every write is synced, so any number of nodes may crash.
    pub(crate) is_durable: bool,
    /// The clients' setting, which some delays outlast.
    pub(crate) request_timeout_ms: u64,
    /// Between one fault and the next.
    pub(crate) longest_pause_ms: u64,
    /// Puts a fault into the history.
    pub(crate) announce: Box<dyn Fn(String) + 'a>,
}

/// Told of a node with `true` before it is cut off from the controller, and with `false` once it is healed.
pub(crate) type OnStale<'a> = dyn Fn(i32, bool) + 'a;

struct Nemesis<'a> {
    target: Target<'a>,
    down: BTreeSet<i32>,
    held: BTreeSet<i32>,
    faults: Vec<FaultHandle>,
    /// A node has crashed and may lack records that only one other has, so a second crash could lose them.
    is_fragile: bool,
    /// `None` if no link is to be cut.
    on_stale: Option<&'a OnStale<'a>>,
    /// The nodes with a cut link.
    cut: BTreeSet<i32>,
}

/// Returns with everything healed.
pub(crate) async fn make_trouble(target: Target<'_>, until: Instant) {
    Nemesis::new(target).run(until).await;
}

/// Like [`make_trouble`], and it also cuts links and freezes nodes.
pub(crate) async fn make_trouble_with_splits<'a>(target: Target<'a>, until: Instant, on_stale: &'a OnStale<'a>) {
    Nemesis { on_stale: Some(on_stale), ..Nemesis::new(target) }.run(until).await;
}

impl<'a> Nemesis<'a> {
    fn new(target: Target<'a>) -> Self {
        Self {
            target,
            down: BTreeSet::new(),
            held: BTreeSet::new(),
            faults: Vec::new(),
            is_fragile: false,
            on_stale: None,
            cut: BTreeSet::new(),
        }
    }

    async fn run(mut self, until: Instant) {
        while Instant::now() < until {
            // Some faults come in the very moment of another.
            pause(0..=if one_in(5) { 0 } else { self.target.longest_pause_ms }).await;
            if self.on_stale.is_some() && one_in(4) { self.split().await } else { self.strike().await }
        }
        self.heal().await;
    }

    fn announce(&self, what: String) {
        (self.target.announce)(what);
    }

    fn note_stale(&self, node: i32, is_stale: bool) {
        self.on_stale.inspect(|on_stale| on_stale(node, is_stale));
    }

    fn any_node(&self) -> i32 {
        pick(&self.target.broker.node_ids())
    }

    fn any_partition(&self) -> TopicPartition {
        self.target.partitions[fastrand::usize(..self.target.partitions.len())].clone()
    }

    async fn strike(&mut self) {
        let (broker, node) = (self.target.broker, self.any_node());
        match fastrand::u32(..100) {
            0..12 => self.take_down(node).await,
            12..30 => {
                if let Some(node) = fastrand::choice(self.down.clone()) {
                    self.bring_up(node).await;
                }
            }
            30..36 => {
                self.announce(format!("node {node} is held back"));
                broker.hold_follower(node).unwrap();
                self.held.insert(node);
            }
            36..48 => {
                let partition = self.any_partition();
                // It may be out of sync, or the partition not made yet.
                if broker.move_leader(&partition, node).await.is_ok() {
                    self.announce(format!("node {node} leads {partition}"));
                }
            }
            48..52 => {
                let (partition, mut nodes) = (self.any_partition(), broker.node_ids());
                fastrand::shuffle(&mut nodes);
                nodes.truncate(3);
                if broker.reassign(&partition, nodes.clone()).await.is_ok() {
                    self.announce(format!("{partition} moves to {nodes:?}"));
                }
            }
            52..54 => {
                self.announce("the cluster restarts".into());
                broker.restart().await.unwrap();
                self.down.clear();
                std::mem::take(&mut self.cut).into_iter().for_each(|node| self.note_stale(node, false));
            }
            54..56 => broker.run_compaction().await.unwrap(),
            56..68 => self.ambush(node).await,
            68..88 => self.disturb_requests(node),
            _ => self.heal().await,
        }
    }

    async fn split(&mut self) {
        let broker = self.target.broker;
        let node = self.any_node();
        let other = self.any_node();
        match fastrand::u32(..10) {
            0..3 => {
                self.announce(format!("node {node} is isolated"));
                self.note_stale(node, true);
                broker.isolate(node).await.unwrap();
            }
            3..5 => {
                self.announce(format!("node {node} freezes"));
                self.note_stale(node, true);
                broker.freeze(node).await.unwrap();
            }
            5..9 => {
                let link = pick(&[Link::Controller, Link::Nodes, Link::Node(other), Link::Clients]);
                self.announce(format!("node {node} is cut from {link:?}"));
                if link == Link::Controller {
                    self.note_stale(node, true);
                }
                broker.cut(node, link).await.unwrap();
            }
            _ => return self.reconnect(node).await,
        }
        self.cut.insert(node);
        // Most cuts must outlast a session, or no node would ever be replaced while it runs.
        pause(0..=pick(&[0, 3000, 8000])).await;
    }

    async fn reconnect(&mut self, node: i32) {
        if self.cut.remove(&node) {
            self.announce(format!("node {node} is healed"));
            self.target.broker.heal(node).await.unwrap();
            self.note_stale(node, false);
        }
    }

    /// On a paused clock a request takes no time, so a fault that comes by the clock never lands inside one. This waits
    /// for a request, and lets it get a random number of steps ahead.
    async fn ambush(&mut self, node: i32) {
        let (broker, (api, _)) = (self.target.broker, pick(self.target.apis));
        let tripwire = broker.inject(Fault::on(api).node(node));
        let is_sprung = tokio::time::timeout(Duration::from_millis(500), tripwire.wait_for_hits(1)).await.is_ok();
        tripwire.release();
        if is_sprung {
            for _ in 0..fastrand::u32(..4) {
                tokio::task::yield_now().await;
            }
            // The request's own node, or one that it waits for.
            let victim = if one_in(3) { self.any_node() } else { node };
            self.take_down(victim).await;
            if one_in(2) {
                self.bring_up(victim).await;
            }
        }
    }

    async fn take_down(&mut self, node: i32) {
        let broker = self.target.broker;
        if self.is_fragile && self.down.is_empty() && self.cut.is_empty() {
            self.is_fragile = broker.wait_for_replication().within(Duration::ZERO).await.is_err();
        }
        if !self.down.insert(node) {
            return;
        }
        if one_in(2) && !self.is_fragile {
            self.announce(format!("node {node} crashes"));
            broker.crash_node(node).await.unwrap();
            self.is_fragile = !self.target.is_durable;
        } else {
            self.announce(format!("node {node} stops"));
            broker.stop_node(node).await.unwrap();
        }
    }

    async fn bring_up(&mut self, node: i32) {
        self.reconnect(node).await;
        self.announce(format!("node {node} starts"));
        self.target.broker.start_node(node).await.unwrap();
        self.down.remove(&node);
    }

    fn disturb_requests(&mut self, node: i32) {
        let (api, errors) = pick(self.target.apis);
        let fault = if one_in(3) { Fault::on(api).node(node) } else { Fault::on(api) }.times(fastrand::usize(1..=4));
        // Kafka cannot tell a commit that its client gave up on from a new one, and lets it move the offset back.
        let outlasts_client = api != ApiKey::OFFSET_COMMIT && one_in(2);
        let delay_ms =
            if outlasts_client { self.target.request_timeout_ms + fastrand::u64(..3000) } else { fastrand::u64(..800) };
        let fault = match fastrand::u32(..10) {
            0..2 => fault.error(pick(errors)),
            2 => fault.disconnect(),
            3..6 => fault.lose_reply(),
            6..8 => fault.delay(Duration::from_millis(delay_ms)),
            8 => fault.throttle(Duration::from_millis(300)),
            // The node is cut off from its clients, and not from the other nodes.
            _ => Fault::on_any().node(node).disconnect().times(30),
        };
        self.announce(format!("{fault:?}"));
        self.faults.push(self.target.broker.inject(fault));
    }

    async fn heal(&mut self) {
        tracing::info!("all is healed");
        self.faults.drain(..).for_each(|fault| fault.release());
        std::mem::take(&mut self.held).into_iter().for_each(|node| self.target.broker.release_follower(node).unwrap());
        for node in self.cut.clone() {
            self.reconnect(node).await;
        }
        for node in self.down.clone() {
            self.bring_up(node).await;
        }
    }
}
