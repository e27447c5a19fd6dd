//! Deciding what to ask each broker. The [`answers`] are applied to the cursors.
//!
//! Each broker has at most one fetch in flight, for all of its partitions. Fetches start while at most half of the
//! budget is used, and together ask for the other half. What decompresses to more than fits waits, still compressed.

mod answers;

use std::{
    collections::{VecDeque, btree_map::Entry},
    sync::Arc,
    time::Duration,
};

use ottla_protocol::messages::{
    fetch::FetchRequest, list_offsets::ListOffsetsRequest, offset_for_leader_epoch::OffsetForLeaderEpochRequest,
};
use tokio::time::Instant;

use super::{
    calls::{self, Ask},
    decode::Fetched,
    session::Session,
    topics::Topics,
};
use crate::{
    Error, ErrorKind, OffsetReset,
    consumer::{
        Seek, SkipReason,
        assignment::Assignment,
        cursor::{Cursor, Source},
        state::{Mode, State},
    },
    metadata::{Hints, Snapshot},
    net::{ByNode, CallOptions},
    settings::ConsumerConfig,
    time::Alarm,
};

/// How long a stream may wait for want of budget before the partitions that fill it give some up.
const LONGEST_STARVATION: Duration = Duration::from_millis(500);

/// What the fetcher should do now.
#[derive(Debug, Default)]
pub(super) struct Plan {
    /// Nodes whose parked fetch is of no more use, and would delay the next.
    pub(super) abandoned: Vec<i32>,
    pub(super) fetches: Vec<(i32, FetchRequest, CallOptions)>,
    pub(super) lookups: Vec<(i32, ListOffsetsRequest)>,
    pub(super) ends: Vec<(i32, ListOffsetsRequest)>,
    pub(super) verifications: Vec<(i32, OffsetForLeaderEpochRequest)>,
    pub(super) needs_metadata: bool,
    pub(super) can_decode: bool,
    pub(super) alarm: Alarm,
}

#[derive(Debug, Default)]
struct Asks {
    fetches: ByNode<Vec<Ask>>,
    lookups: ByNode<Vec<Ask>>,
    verifications: ByNode<Vec<Ask>>,
}

#[derive(Debug)]
pub(super) struct Planner {
    config: Arc<ConsumerConfig>,
    /// How long a follower is fetched from before its leader is asked again.
    follower_lease: Duration,
    in_flight: Asks,
    sessions: ByNode<Session>,
    undecoded: VecDeque<Fetched>,
    served: u64,
    full_since: Option<Instant>,
    pub(super) needs_metadata: bool,
    pub(super) hints: Hints,
}

impl Planner {
    pub(super) fn new(config: Arc<ConsumerConfig>, follower_lease: Duration) -> Self {
        let (in_flight, sessions, undecoded, served, full_since, needs_metadata, hints) = Default::default();
        Self { config, follower_lease, in_flight, sessions, undecoded, served, full_since, needs_metadata, hints }
    }

    pub(super) fn plan(&mut self, state: &mut State, snapshot: &Snapshot, topics: &Topics, now: Instant) -> Plan {
        let mut plan = Plan { needs_metadata: std::mem::take(&mut self.needs_metadata), ..Plan::default() };
        if !topics.is_ready() {
            return plan;
        }
        let assignment = &mut state.assignment;
        let mut wanted = self.survey(assignment, snapshot, topics, now, &mut plan);
        if !self.in_flight.fetches.is_empty() && self.abandon(&wanted.fetches, assignment, &mut plan) {
            wanted = self.survey(assignment, snapshot, topics, now, &mut plan);
        }
        let Asks { mut fetches, lookups, verifications } = wanted;
        plan.lookups =
            launch(lookups, &mut self.in_flight.lookups, assignment, |asks| calls::look_up(asks, &self.config));
        plan.verifications = launch(verifications, &mut self.in_flight.verifications, assignment, calls::verify);

        let half_budget = self.config.prefetch_bytes / 2;
        if assignment.buffered_bytes > half_budget && !(fetches.is_empty() && self.undecoded.is_empty()) {
            self.make_room(state, now, &mut plan.alarm);
        }
        let assignment = &mut state.assignment;
        state.fetcher_awaits_bytes = Some(half_budget).filter(|half| assignment.buffered_bytes > *half);
        if state.fetcher_awaits_bytes.is_some() {
            return plan;
        }
        self.full_since = None;
        plan.can_decode = !self.undecoded.is_empty();
        if fetches.is_empty() {
            return plan;
        }
        // A fetch that started just before a lookup ended would park without that partition.
        let Asks { fetches: fetching, lookups, verifications } = &mut self.in_flight;
        fetches.retain(|node, _| {
            !plan.can_decode && ![&*fetching, lookups, verifications].iter().any(|asks| asks.contains_key(node))
        });
        let share = i32::try_from(half_budget / (fetches.len() + fetching.len()).max(1)).unwrap_or(i32::MAX);
        let max_bytes = share.max(self.config.fetch_min_bytes).min(self.config.fetch_max_bytes);
        // An answer that is still to come must find the session that it belongs to.
        self.sessions.retain(|node, _| snapshot.brokers.contains_key(node) || fetching.contains_key(node));
        for (node, mut asks) in fetches {
            asks.retain(|ask| {
                let cursor = assignment.cursors.get_mut(&ask.partition).filter(|cursor| cursor.source == ask.source);
                cursor.map(|cursor| (cursor.is_busy, cursor.is_fresh) = (true, false)).is_some()
            });
            if !asks.is_empty() {
                asks.sort_by_cached_key(|ask| assignment.cursors[&ask.partition].served);
                let session = self.sessions.entry(node).or_default();
                let (request, options) = calls::fetch(&asks, session, max_bytes, &self.config);
                plan.fetches.push((node, request, options));
                fetching.insert(node, asks);
            }
        }
        plan
    }

    /// Drops each fetch that has lost all of its partitions, or that a newly assigned or sought one would wait behind.
    /// Gives whether there was one.
    fn abandon(&mut self, wanted: &ByNode<Vec<Ask>>, assignment: &mut Assignment, plan: &mut Plan) -> bool {
        self.in_flight.fetches.retain(|node, asks| {
            let is_in_the_way =
                wanted.get(node).is_some_and(|asks| asks.iter().any(|ask| assignment.cursors[&ask.partition].is_fresh));
            if !is_in_the_way && asks.iter().any(|ask| assignment.current(&ask.partition, ask.token).is_some()) {
                return true;
            }
            set_busy(asks, false, assignment);
            plan.abandoned.push(*node);
            false
        });
        !plan.abandoned.is_empty()
    }

    /// Takes budget from paused partitions, and from those whose streams are so slow that they starve another.
    fn make_room(&mut self, state: &mut State, now: Instant, alarm: &mut Alarm) {
        let Assignment { cursors, buffered_bytes, .. } = &mut state.assignment;
        let paused = cursors.values_mut().filter(|cursor| cursor.pause.is_some());
        *buffered_bytes -= paused.map(|cursor| cursor.evict(0)).sum::<usize>();

        if state.mode == Mode::Polls {
            return;
        }
        // The stream of all records starves if it waits although it may give more. A runner's always may.
        let may_give_more = state.mode == Mode::Runner || state.messages_out < self.config.max_unacknowledged;
        let is_wanted = |cursor: &Cursor| match cursor.tenure.stream {
            Some(_) => cursor.tenure.waiter.is_waiting(),
            None => state.is_stream_pending && may_give_more,
        };
        let is_starved = |cursor: &Cursor| cursor.items.is_empty() && cursor.pause.is_none() && is_wanted(cursor);
        let full_since = self.full_since.get_or_insert(now);
        if !alarm.reached(*full_since + LONGEST_STARVATION, now) {
            return;
        }
        *full_since = now;
        alarm.set(now + LONGEST_STARVATION);
        if cursors.values().any(is_starved) {
            let share = self.config.prefetch_bytes / 2 / cursors.len();
            for cursor in cursors.values_mut() {
                let freed = cursor.evict(share);
                cursor.is_lagging |= freed > 0;
                *buffered_bytes -= freed;
            }
        }
    }

    /// What could be asked now.
    fn survey(
        &self,
        assignment: &mut Assignment,
        snapshot: &Snapshot,
        topics: &Topics,
        now: Instant,
        plan: &mut Plan,
    ) -> Asks {
        let (mut wanted, mut stranded) = (Asks::default(), Vec::new());
        for (partition, cursor) in &mut assignment.cursors {
            if cursor.is_busy || !cursor.is_active() || !cursor.backoff.is_over(now, &mut plan.alarm) {
                continue;
            }
            let topic = snapshot.topic(partition.topic());
            if let Some(topic) = topic {
                if cursor.tenure.topic_id.is_zero() {
                    cursor.tenure.topic_id = topic.id;
                }
                if cursor.tenure.is_for_another_topic() {
                    continue;
                }
                if cursor.source == Source::Reset(None)
                    && let Some(offset) = assignment.topics.position_before(partition, topic)
                {
                    cursor.source = Source::Reset(Some((offset, SkipReason::TopicRecreated)));
                }
            }
            let mut target = match (cursor.source, self.config.offset_reset) {
                (Source::Offset(offset), _) if cursor.wants_records() => Seek::Offset(offset),
                (Source::Offset(_) | Source::Committed, _) => continue,
                (Source::Lookup(target), _) => target,
                (Source::PastEnd { .. }, _) => Seek::End,
                (Source::Reset(None), None) => {
                    let name = partition.topic();
                    let is_missed = topics.is_new(partition)
                        || topics.is_recreated(name)
                        || cursor.tenure.topic_was_read
                        || (assignment.topics.has_read_a_match() && topics.is_match(name));
                    if is_missed { Seek::Beginning } else { Seek::End }
                }
                (Source::Reset(None | Some((_, SkipReason::TopicRecreated))), Some(OffsetReset::Latest))
                    if topics.is_new(partition) =>
                {
                    Seek::Beginning
                }
                (Source::Reset(_), Some(OffsetReset::Latest)) => Seek::End,
                (Source::Reset(_), None | Some(OffsetReset::Earliest)) => Seek::Beginning,
                (Source::Reset(lost), Some(OffsetReset::None)) => {
                    stranded.push((partition.clone(), no_offset(lost)));
                    continue;
                }
            };
            let leader = topic.and_then(|topic| topic.leader(partition.partition()));
            let (Some(topic), Some(leader), Some(mut node)) = (topic, leader, leader.and_then(|leader| leader.node))
            else {
                plan.needs_metadata = true;
                let missing = match snapshot.topics.get(partition.topic()) {
                    Some(Err(code)) if !code.is_retriable() => Error::refused(format_args!("{partition}"), *code, None),
                    _ => Error::new(ErrorKind::UnknownTopicOrPartition, "it does not exist, or has no leader"),
                };
                cursor.note_outage(partition, &missing, now);
                cursor.backoff.arm(&mut plan.alarm);
                continue;
            };
            cursor.follower = cursor.follower.filter(|follower| {
                follower.leader_epoch == leader.epoch
                    && now < follower.until
                    && snapshot.brokers.contains_key(&follower.node)
            });
            let asks = match target {
                Seek::Offset(offset) => match cursor.epochs.in_doubt(offset, leader.epoch) {
                    Some(epoch) => {
                        target = Seek::OffsetWithEpoch(offset, epoch);
                        &mut wanted.verifications
                    }
                    None => {
                        node = cursor.follower.map_or(node, |follower| follower.node);
                        &mut wanted.fetches
                    }
                },
                _ => &mut wanted.lookups,
            };
            let Cursor { token, source, .. } = *cursor;
            let (partition, topic_id, leader_epoch) = (partition.clone(), topic.id, leader.epoch);
            asks.entry(node).or_default().push(Ask { partition, topic_id, leader_epoch, token, source, target });
        }
        stranded.into_iter().for_each(|(partition, error)| assignment.fail(&partition, error));
        wanted
    }
}

/// The requests for those nodes that have none of this kind in flight.
fn launch<R>(
    wanted: ByNode<Vec<Ask>>,
    in_flight: &mut ByNode<Vec<Ask>>,
    assignment: &mut Assignment,
    request: impl Fn(&[Ask]) -> R,
) -> Vec<(i32, R)> {
    let mut requests = Vec::new();
    for (node, asks) in wanted {
        if let Entry::Vacant(vacant) = in_flight.entry(node) {
            set_busy(&asks, true, assignment);
            requests.push((node, request(&asks)));
            vacant.insert(asks);
        }
    }
    requests
}

fn set_busy(asks: &[Ask], is_busy: bool, assignment: &mut Assignment) {
    for ask in asks {
        assignment.current(&ask.partition, ask.token).into_iter().for_each(|cursor| cursor.is_busy = is_busy);
    }
}

fn no_offset(lost: Option<(i64, SkipReason)>) -> Error {
    let what = match lost {
        None => "it has no committed offset".to_owned(),
        Some((offset, SkipReason::OutOfRange)) => format!("offset {offset} is out of its range"),
        Some((offset, SkipReason::Truncated)) => format!("its log was truncated, and differs from offset {offset} on"),
        Some((offset, SkipReason::TopicRecreated)) => {
            format!("its topic was deleted at offset {offset} and made again")
        }
    };
    Error::new(ErrorKind::NoOffset, format!("{what}, and auto.offset.reset is none"))
}
