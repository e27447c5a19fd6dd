//! What to ask each broker: a state machine that takes the state, the metadata and the time, and returns requests.
//!
//! A broker's share session has one request in flight, so an acknowledgement waits behind a fetch that is parked. And
//! the room that the program has is shared by all brokers, so a parked fetch keeps its part from the others. Hence:
//!
//! - While any broker has records, no fetch parks, and the other brokers are only asked now and then.
//! - Otherwise fetches park. They do so briefly where records are held, or if there is not room for one at each broker.
//! - A session that fails is given up with its connection, which makes the broker release its records.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use ottla_protocol::{
    ErrorCode, TopicPartition, Uuid,
    messages::{
        share_acknowledge::{AcknowledgePartition, AcknowledgeTopic, AcknowledgementBatch, ShareAcknowledgeRequest},
        share_fetch::{
            BATCH_OPTIMIZED, CLOSING_EPOCH, ForgottenTopic, OPENING_EPOCH, PartitionData, RECORD_LIMIT,
            ShareFetchRequest, ShareFetchResponse, next_epoch,
        },
    },
};
use ottla_transport::Address;
use tokio::time::Instant;

use super::{
    decode::Decoded,
    leases::{Grant, PartitionKey, Purpose, Shipment},
    state::{ShareConsumerState, SharedShareConsumer},
};
use crate::{
    Error, ErrorKind, Result,
    metadata::{Hints, Snapshot},
    net::ByNode,
    telemetry::{Count, Stall},
    time::{Alarm, Backoff, wire_ms},
};

/// A brief park, and the time between two looks at a broker that had nothing while another has records.
const SHORT_WAIT: Duration = Duration::from_millis(50);

/// How long a closing consumer waits for a parked fetch. It is well over the default `fetch.max.wait.ms`.
const LONGEST_UNPARKING: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(super) enum SessionRequest {
    Fetch(ShareFetchRequest),
    Acknowledge(ShareAcknowledgeRequest),
}

#[derive(Debug, Default)]
pub(super) struct Commands {
    pub(super) requests: Vec<(i32, Address, SessionRequest)>,
    /// The connections to close.
    pub(super) abandoned: Vec<Address>,
    pub(super) needs_metadata: bool,
    pub(super) hints: Hints,
    pub(super) alarm: Alarm,
    /// The consumer is closing, and every session is closed.
    pub(super) is_done: bool,
}

/// What a fetch asks for.
struct Asked {
    max_records: usize,
    whole_batches: bool,
    wait: Duration,
}

#[derive(Debug)]
struct InFlight {
    shipment: Shipment,
    epoch: i32,
    /// The most that it may acquire, if it is a fetch.
    max_records: Option<usize>,
}

/// One broker, as this member acquires from it.
#[derive(Debug)]
struct Session {
    address: Address,
    /// That of the next request.
    epoch: i32,
    /// The assigned partitions that the broker leads.
    wanted: BTreeMap<PartitionKey, TopicPartition>,
    /// The partitions that the broker's side of the session has.
    joined: BTreeMap<PartitionKey, TopicPartition>,
    /// Whether the two may differ.
    is_outdated: bool,
    in_flight: Option<InFlight>,
    /// Its last fetch acquired something.
    has_records: bool,
    fetched_at: Instant,
    /// It holds back fetches, and never acknowledgements.
    backoff: Backoff,
    /// Since when fetches fail, and why the last did.
    outage: Option<(Instant, Error)>,
}

impl Session {
    fn reset(&mut self) {
        self.epoch = OPENING_EPOCH;
        self.joined.clear();
        self.is_outdated = !self.wanted.is_empty();
        self.has_records = false;
    }

    fn fail(&mut self, error: Error, now: Instant) {
        self.backoff.fail(now);
        self.outage = Some((self.outage.take().map_or(now, |(since, _)| since), error));
    }
}

/// What `wanted` was last worked out from.
#[derive(Debug, PartialEq)]
struct Basis {
    assigned: Arc<Vec<PartitionKey>>,
    subscription: Arc<BTreeSet<Arc<str>>>,
    revision: u64,
}

pub(super) struct Sessions {
    shared: Arc<SharedShareConsumer>,
    sessions: ByNode<Session>,
    basis: Option<Basis>,
    /// Whether every assigned partition has a name and a leader.
    is_routed: bool,
    stall: Stall,
    /// When a closing consumer stops waiting for its parked fetches.
    hang_up_at: Option<Instant>,
    /// What responses have left for the next plan to hand over.
    commands: Commands,
}

impl Sessions {
    pub(super) fn new(shared: Arc<SharedShareConsumer>) -> Self {
        Self {
            shared,
            sessions: ByNode::new(),
            basis: None,
            is_routed: false,
            stall: Stall::default(),
            hang_up_at: None,
            commands: Commands::default(),
        }
    }

    pub(super) fn plan(&mut self, state: &mut ShareConsumerState, snapshot: &Snapshot, now: Instant) -> Commands {
        state.leases().expire(now, &mut self.commands.alarm);
        let is_closing = state.close_by().is_some();
        if let Some(close_by) = state.close_by() {
            self.close(state, now);
            self.hang_up_if_due(state, close_by, now);
        } else {
            self.route(state, snapshot, now);
            self.renew(state, now);
            self.fetch(state, now);
            self.acknowledge(state, now);
            self.warn(now);
        }
        let is_needed = |session: &Session| session.epoch != OPENING_EPOCH || session.in_flight.is_some();
        self.sessions.retain(|_, session| is_needed(session) || (!is_closing && !session.wanted.is_empty()));
        let is_settled = |session: &Session| {
            let is_joining = session.in_flight.as_ref().is_some_and(|it| it.max_records == Some(0));
            !session.is_outdated && !is_joining && session.epoch != OPENING_EPOCH && session.outage.is_none()
        };
        state.set_ready(self.is_routed && !state.assignment().is_empty() && self.sessions.values().all(is_settled));
        self.commands.is_done = is_closing && self.sessions.is_empty();
        std::mem::take(&mut self.commands)
    }

    /// Gives each assigned partition to its leader's session.
    fn route(&mut self, state: &mut ShareConsumerState, snapshot: &Snapshot, now: Instant) {
        let is_same = |basis: &Basis| {
            Arc::ptr_eq(&basis.assigned, state.assigned())
                && Arc::ptr_eq(&basis.subscription, state.subscription())
                && basis.revision == snapshot.revision
        };
        if self.basis.as_ref().is_some_and(is_same) {
            return;
        }
        let (assigned, subscription) = (state.assigned().clone(), state.subscription().clone());
        let topics = subscription.iter().filter_map(|name| snapshot.topic(name).map(|topic| (topic.id, (name, topic))));
        let topics: BTreeMap<Uuid, _> = topics.collect();
        let mut wanted: ByNode<BTreeMap<PartitionKey, TopicPartition>> = ByNode::new();
        let mut assignment = Vec::new();
        for key in assigned.iter() {
            let Some((name, topic)) = topics.get(&key.topic_id) else { continue };
            let partition = TopicPartition::new((*name).clone(), key.index);
            if let Some(node) = topic.leader(key.index).and_then(|leader| leader.node) {
                wanted.entry(node).or_default().insert(*key, partition.clone());
            }
            assignment.push(partition);
        }
        assignment.sort();
        state.set_assignment(assignment);
        self.is_routed = wanted.values().map(BTreeMap::len).sum::<usize>() == assigned.len();
        self.commands.needs_metadata |= !self.is_routed;

        for node in wanted.keys() {
            self.sessions.entry(*node).or_insert_with(|| Session {
                address: snapshot.brokers[node].clone(),
                epoch: OPENING_EPOCH,
                wanted: BTreeMap::new(),
                joined: BTreeMap::new(),
                is_outdated: true,
                in_flight: None,
                has_records: false,
                fetched_at: now,
                backoff: self.shared.network.retry_backoff(),
                outage: None,
            });
        }
        for (node, session) in &mut self.sessions {
            session.wanted = wanted.remove(node).unwrap_or_default();
            session.is_outdated = session.wanted != session.joined;
            if session.wanted.is_empty() {
                session.has_records = false;
                session.outage = None;
            }
            let is_unopened = session.epoch == OPENING_EPOCH && session.in_flight.is_none();
            if let Some(address) = snapshot.brokers.get(node).filter(|_| is_unopened) {
                session.address = address.clone();
            }
        }
        self.basis = Some(Basis { assigned, subscription, revision: snapshot.revision });
    }

    fn idle_nodes(&self) -> Vec<i32> {
        self.sessions.iter().filter(|(_, session)| session.in_flight.is_none()).map(|(node, _)| *node).collect()
    }

    fn renew(&mut self, state: &mut ShareConsumerState, now: Instant) {
        for node in self.idle_nodes() {
            if state.leases().is_renewal_due(node, now, &mut self.commands.alarm) {
                self.send_acknowledgements(node, state.leases().ship(node, Purpose::Renewing, now), false);
            }
        }
    }

    fn acknowledge(&mut self, state: &mut ShareConsumerState, now: Instant) {
        for node in self.idle_nodes() {
            let owes = state.leases().owed_to(node).next().is_some();
            if owes && state.is_sending_due(now, &mut self.commands.alarm) {
                self.send_acknowledgements(node, state.leases().ship(node, Purpose::Settling, now), false);
            }
        }
        if self.sessions.keys().all(|node| state.leases().owed_to(*node).next().is_none()) {
            state.on_nothing_owed();
        }
    }

    fn close(&mut self, state: &mut ShareConsumerState, now: Instant) {
        for node in self.idle_nodes() {
            if self.sessions[&node].epoch != OPENING_EPOCH {
                let shipment = state.leases().ship(node, Purpose::Settling, now);
                // A refusal could not be tried again lease by lease in a session that is closed.
                let is_last = shipment.is_empty();
                self.send_acknowledgements(node, shipment, is_last);
            }
        }
    }

    /// Kafka notices a hang-up only when the parked fetch ends. Until then the session can acquire records, and if another
    /// member opens one first, the broker misses a move of the group's offsets. So hanging up is the last resort.
    fn hang_up_if_due(&mut self, state: &mut ShareConsumerState, close_by: Instant, now: Instant) {
        // The other half of the time is for leaving the group.
        let due = *self.hang_up_at.get_or_insert_with(|| now + LONGEST_UNPARKING.min((close_by - now) / 2));
        if !self.commands.alarm.reached(due, now) {
            return;
        }
        self.sessions.retain(|node, session| {
            let is_parked = |it: &InFlight| it.max_records.is_some() && it.shipment.is_empty();
            let is_abandoned = session.in_flight.as_ref().is_some_and(is_parked) && !state.leases().has_any_on(*node);
            self.commands.abandoned.extend(is_abandoned.then(|| session.address.clone()));
            !is_abandoned
        });
    }

    fn send_acknowledgements(&mut self, node: i32, shipment: Shipment, closes: bool) {
        let Some(session) = self.sessions.get_mut(&node) else { return };
        let epoch = if closes { CLOSING_EPOCH } else { session.epoch };
        let request = ShareAcknowledgeRequest {
            group_id: Some(self.shared.group.clone()),
            member_id: Some(self.shared.member_id.clone()),
            share_session_epoch: epoch,
            is_renew_ack: shipment.purpose() == Purpose::Renewing,
            topics: by_topic(shipment.batches().collect()),
        };
        session.in_flight = Some(InFlight { shipment, epoch, max_records: None });
        self.commands.requests.push((node, session.address.clone(), SessionRequest::Acknowledge(request)));
    }

    fn fetch(&mut self, state: &mut ShareConsumerState, now: Instant) {
        let room = state.room();
        let whole_batches = self.shared.config.acquires_whole_batches.unwrap_or(state.takes_whole_batches());
        let reserved: usize = self.sessions.values().filter_map(|it| it.in_flight.as_ref()?.max_records).sum();
        let is_busy = self.sessions.values().any(|session| session.has_records);
        let has_room_at_each = room >= self.sessions.values().filter(|session| !session.wanted.is_empty()).count();
        let alarm = &mut self.commands.alarm;
        let mut candidates = Vec::new();
        for (node, session) in &self.sessions {
            // A fetch would make a partition that it only acknowledges in join the session.
            let may_fetch = session.in_flight.is_none()
                && state.leases().owed_to(*node).all(|key| session.wanted.contains_key(&key))
                && session.backoff.is_over(now, alarm);
            let may_have_records = !session.wanted.is_empty()
                && room > reserved
                && (!is_busy || session.has_records || alarm.reached(session.fetched_at + SHORT_WAIT, now));
            // A fetch for no record makes the leader fix a new group's start.
            let must_join = !session.wanted.is_empty() && (session.is_outdated || session.outage.is_some());
            if may_fetch && (may_have_records || must_join) {
                candidates.push((!may_have_records, session.fetched_at, *node));
            }
        }
        candidates.sort_unstable();
        let mut free = room.saturating_sub(reserved);
        let mut sharers = candidates.iter().filter(|(gets_nothing, ..)| !gets_nothing).count();
        for (_, _, node) in candidates {
            let max_records = if sharers > 0 { free.div_ceil(sharers) } else { 0 };
            free -= max_records;
            sharers = sharers.saturating_sub(1);
            let session = &self.sessions[&node];
            let is_joining = session.is_outdated || session.outage.is_some();
            if max_records == 0 && !is_joining {
                continue;
            }
            let shipment = state.leases().ship(node, Purpose::Settling, now);
            let wait = if is_busy || is_joining || !shipment.is_empty() {
                Duration::ZERO
            } else if has_room_at_each && !state.leases().has_any_on(node) {
                self.shared.config.fetch_max_wait
            } else {
                self.shared.config.fetch_max_wait.min(SHORT_WAIT)
            };
            self.send_fetch(node, shipment, Asked { max_records, whole_batches, wait }, now);
        }
    }

    fn send_fetch(&mut self, node: i32, shipment: Shipment, asked: Asked, now: Instant) {
        let Asked { max_records, whole_batches, wait } = asked;
        let Some(session) = self.sessions.get_mut(&node) else { return };
        let mut named: BTreeMap<_, _> = shipment.batches().collect();
        let mut forgotten = BTreeMap::<Uuid, Vec<i32>>::new();
        if std::mem::take(&mut session.is_outdated) {
            for key in session.wanted.keys().filter(|key| !session.joined.contains_key(key)) {
                named.entry(*key).or_default();
            }
            for key in session.joined.keys().filter(|key| !session.wanted.contains_key(key)) {
                forgotten.entry(key.topic_id).or_default().push(key.index);
            }
            session.joined = session.wanted.clone();
        }
        let config = &self.shared.config;
        let forgotten = forgotten.into_iter().map(|(topic_id, partitions)| ForgottenTopic { topic_id, partitions });
        let records = i32::try_from(max_records).unwrap_or(i32::MAX);
        let request = ShareFetchRequest {
            group_id: Some(self.shared.group.clone()),
            member_id: Some(self.shared.member_id.clone()),
            share_session_epoch: session.epoch,
            max_wait_ms: wire_ms(wait),
            min_bytes: config.fetch_min_bytes,
            max_bytes: config.fetch_max_bytes,
            max_records: records,
            batch_size: records,
            share_acquire_mode: if whole_batches { BATCH_OPTIMIZED } else { RECORD_LIMIT },
            is_renew_ack: false,
            topics: by_topic(named),
            forgotten_topics_data: forgotten.collect(),
        };
        session.in_flight = Some(InFlight { shipment, epoch: session.epoch, max_records: Some(max_records) });
        if max_records > 0 {
            session.fetched_at = now;
        }
        self.commands.requests.push((node, session.address.clone(), SessionRequest::Fetch(request)));
    }

    fn warn(&mut self, now: Instant) {
        let outages = self.sessions.iter().filter_map(|(node, session)| Some((node, session.outage.as_ref()?)));
        if let Some((node, (since, error))) = outages.min_by_key(|(_, (since, _))| *since)
            && self.stall.is_due(*since, now, &mut self.commands.alarm)
        {
            tracing::warn!(node, waited = ?(now - *since), %error, "the share consumer makes no progress");
        }
    }

    /// The name of a partition that a node's response may have records of.
    pub(super) fn name_of(&self, node: i32, key: PartitionKey) -> Option<&TopicPartition> {
        self.sessions.get(&node)?.joined.get(&key)
    }

    /// Takes the response to a node's request, with its records decoded. That to a ShareAcknowledge has a fetch's shape.
    pub(super) fn on_response(
        &mut self,
        node: i32,
        response: Result<ShareFetchResponse>,
        mut decoded: BTreeMap<PartitionKey, Decoded>,
        state: &mut ShareConsumerState,
        now: Instant,
    ) {
        let Some(session) = self.sessions.get_mut(&node) else { return };
        let Some(InFlight { shipment, epoch, max_records }) = session.in_flight.take() else { return };
        let response = response.and_then(|response| match response.error_code {
            ErrorCode::NONE => Ok(response),
            code => Err(Error::refused("a share session's request", code, response.error_message.as_deref())),
        });
        let response = match response {
            Ok(response) => response,
            Err(error) => {
                state.leases().on_answered(shipment, |_| Err(error.clone()), now);
                state.leases().lose_from(node, None, &error);
                session.reset();
                session.fail(error.clone(), now);
                self.commands.abandoned.push(session.address.clone());
                return self.on_error(error, state);
            }
        };
        session.epoch = next_epoch(epoch);
        let partitions = response.responses.iter().flat_map(|topic| {
            topic.partitions.iter().map(|it| (PartitionKey { topic_id: topic.topic_id, index: it.partition_index }, it))
        });
        let partitions: BTreeMap<_, _> = partitions.collect();
        state.leases().on_answered(shipment, |key| acknowledgement_outcome(partitions.get(&key).copied()), now);

        let mut errors = Vec::new();
        let has_records = !decoded.is_empty();
        for (key, data) in partitions {
            let moved = [data.error_code, data.acknowledge_error_code].into_iter().find(|code| has_moved(*code));
            if let Some(code) = moved {
                state.leases().lose_from(node, Some(key), &Error::refused("its partition", code, None));
            }
            let Some(partition) = session.joined.get(&key).cloned() else { continue };
            if moved.is_some() {
                let leader = &data.current_leader;
                self.commands.hints.add_leader(partition.clone(), key.topic_id, leader.leader_id, leader.leader_epoch);
            }
            if !data.error_code.is_ok() {
                let what = format_args!("to fetch {partition}");
                errors.push(
                    Error::refused(what, data.error_code, data.error_message.as_deref()).in_partition(&partition),
                );
            }
            if let Some(decoded) = decoded.remove(&key) {
                let ranges = data.acquired_records.iter().map(|it| it.first_offset..it.last_offset.saturating_add(1));
                state.leases().supersede(key, &Vec::from_iter(ranges));
                let lock_duration = Duration::from_millis(response.acquisition_lock_timeout_ms.unsigned_abs().into());
                state.on_acquired(Grant { node, key, partition, lock_duration }, decoded, now);
            }
        }
        for endpoint in &response.node_endpoints {
            self.commands.hints.add_broker(endpoint.node_id, &endpoint.host, endpoint.port);
        }
        if let Some(max_records) = max_records {
            session.has_records = has_records || (max_records == 0 && session.has_records);
            match errors.first().filter(|_| !has_records) {
                Some(error) => session.fail(error.clone(), now),
                None => {
                    session.backoff.reset();
                    session.outage = None;
                }
            }
        }
        if epoch == CLOSING_EPOCH {
            session.reset();
        }
        for error in errors {
            self.on_error(error, state);
        }
    }

    fn on_error(&mut self, error: Error, state: &mut ShareConsumerState) {
        self.shared.network.meter.add(Count::FetchErrors, 1);
        self.commands.needs_metadata = true;
        // Kafka gives UNKNOWN_SERVER_ERROR while a group's state is being prepared or moved.
        let may_pass = error.is_retriable()
            || error.kind() == ErrorKind::UnknownTopicOrPartition
            || error.code() == Some(ErrorCode::UNKNOWN_SERVER_ERROR);
        if !may_pass {
            state.report(error);
        }
    }
}

fn has_moved(code: ErrorCode) -> bool {
    matches!(code, ErrorCode::NOT_LEADER_OR_FOLLOWER | ErrorCode::FENCED_LEADER_EPOCH)
}

fn acknowledgement_outcome(data: Option<&PartitionData>) -> Result<()> {
    match data {
        Some(data) if data.acknowledge_error_code.is_ok() => Ok(()),
        Some(data) => Err(Error::refused("it", data.acknowledge_error_code, data.acknowledge_error_message.as_deref())),
        None => Err(Error::new(ErrorKind::Protocol, "the broker's answer leaves it out").possibly_written(true)),
    }
}

fn by_topic(partitions: BTreeMap<PartitionKey, Vec<AcknowledgementBatch>>) -> Vec<AcknowledgeTopic> {
    let mut topics: BTreeMap<Uuid, Vec<AcknowledgePartition>> = BTreeMap::new();
    for (key, acknowledgement_batches) in partitions {
        let partition = AcknowledgePartition { partition_index: key.index, acknowledgement_batches };
        topics.entry(key.topic_id).or_default().push(partition);
    }
    topics.into_iter().map(|(topic_id, partitions)| AcknowledgeTopic { topic_id, partitions }).collect()
}

/// However the task ends, no acknowledgement in flight is left without its outcome.
impl Drop for Sessions {
    fn drop(&mut self) {
        let mut state = self.shared.lock();
        let unanswered = Error::new(ErrorKind::Timeout, "the consumer was closed first").possibly_written(true);
        for InFlight { shipment, .. } in self.sessions.values_mut().filter_map(|session| session.in_flight.take()) {
            state.leases().on_answered(shipment, |_| Err(unanswered.clone()), Instant::now());
        }
    }
}
