//! Fetch sessions (KIP-227): what each fetcher has asked for and been told, so that neither has to be repeated.
//!
//! A request is expanded to all the partitions of its session before it is served, and its response is then reduced to
//! what the fetcher does not know. The sessions of a node together stay within a number of slots and of bytes.

use std::collections::BTreeMap;

use ottla_protocol::{
    ErrorCode, Uuid,
    messages::fetch::{FetchPartition, FetchRequest, FetchResponse, FetchTopic, PartitionData},
};

const NO_SESSION: i32 = 0;
const FIRST_EPOCH: i32 = 0;
const FINAL_EPOCH: i32 = -1;
/// A session that has been idle for this long gives its slot to any new one.
const STALE_AFTER_MS: i64 = 120_000;
/// For all sessions of a node. A fetcher that would exceed it goes on without one.
const MAX_BYTES: usize = 64 << 20;

#[derive(Debug, Default)]
pub(crate) struct FetchSessions {
    sessions: BTreeMap<i32, FetchSession>,
    bytes: usize,
}

/// A request names its topics by name or by id, and leaves the other empty.
type TopicKey = (String, Uuid);

#[derive(Debug)]
struct FetchSession {
    next_epoch: i32,
    uses_topic_ids: bool,
    used_ms: i64,
    topics: BTreeMap<TopicKey, BTreeMap<i32, CachedPartition>>,
    /// The place at the back of the queue.
    next_rank: u64,
    bytes: usize,
}

#[derive(Debug)]
struct CachedPartition {
    wanted: FetchPartition,
    /// Partitions are read in this order. One that gives records goes to the back, so that none starves.
    rank: u64,
    /// What the fetcher was last sent.
    told: Option<SentOffsets>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct SentOffsets {
    high_watermark: i64,
    last_stable: i64,
    log_start: i64,
}

impl FetchSessions {
    /// Makes `request` name all of its partitions, and gives it the id of its session if it has or gets one.
    pub(crate) fn expand(
        &mut self,
        request: &mut FetchRequest,
        uses_topic_ids: bool,
        slots: usize,
        now_ms: i64,
        new_id: impl FnMut() -> i32,
    ) -> Result<(), ErrorCode> {
        if let FIRST_EPOCH | FINAL_EPOCH = request.session_epoch {
            self.take(std::mem::take(&mut request.session_id));
            if request.session_epoch == FIRST_EPOCH && !request.topics.is_empty() {
                let mut session = FetchSession {
                    next_epoch: 1,
                    uses_topic_ids,
                    used_ms: now_ms,
                    topics: BTreeMap::new(),
                    next_rank: 0,
                    bytes: 0,
                };
                session.update(request);
                request.session_id = self.admit(session, slots, new_id).unwrap_or(NO_SESSION);
            }
            return Ok(());
        }
        let session = self.sessions.get_mut(&request.session_id).ok_or(ErrorCode::FETCH_SESSION_ID_NOT_FOUND)?;
        if session.next_epoch != request.session_epoch {
            return Err(ErrorCode::INVALID_FETCH_SESSION_EPOCH);
        }
        if session.uses_topic_ids != uses_topic_ids {
            return Err(ErrorCode::FETCH_SESSION_TOPIC_ID_ERROR);
        }
        session.next_epoch = session.next_epoch.checked_add(1).unwrap_or(1);
        session.used_ms = now_ms;
        self.bytes -= session.bytes;
        session.update(request);
        self.bytes += session.bytes;
        if self.bytes > MAX_BYTES {
            self.take(request.session_id);
            return Err(ErrorCode::FETCH_SESSION_ID_NOT_FOUND);
        }
        request.topics = session.wanted();
        if request.topics.is_empty() {
            self.take(std::mem::take(&mut request.session_id));
        }
        Ok(())
    }

    /// Gives the response to an expanded request its session, and leaves out what the fetcher knows already.
    pub(crate) fn reduce(&mut self, session_id: i32, response: &mut FetchResponse) {
        response.session_id = session_id;
        let Some(session) = self.sessions.get_mut(&session_id) else { return };
        response.responses.retain_mut(|topic| {
            if let Some(cached) = session.topics.get_mut(&(topic.topic.clone(), topic.topic_id)) {
                topic.partitions.retain(|data| {
                    cached
                        .get_mut(&data.partition_index)
                        .is_none_or(|cached| cached.is_news(data, &mut session.next_rank))
                });
            }
            !topic.partitions.is_empty()
        });
    }

    fn take(&mut self, id: i32) -> Option<FetchSession> {
        self.sessions.remove(&id).inspect(|session| self.bytes -= session.bytes)
    }

    /// When there is no room, a session that is stale makes way, or else one that is smaller.
    fn admit(&mut self, session: FetchSession, slots: usize, new_id: impl FnMut() -> i32) -> Option<i32> {
        let has_room = |all: &Self| all.sessions.len() < slots && all.bytes + session.bytes <= MAX_BYTES;
        if !has_room(self) {
            let is_fresh = |other: &FetchSession| session.used_ms.saturating_sub(other.used_ms) < STALE_AFTER_MS;
            let may_go = self.sessions.iter().filter(|(_, other)| !is_fresh(other) || other.bytes < session.bytes);
            let (&id, _) = may_go.min_by_key(|(_, other)| (is_fresh(other), other.bytes))?;
            self.take(id);
        }
        let id =
            std::iter::repeat_with(new_id).find(|id| !self.sessions.contains_key(id)).filter(|_| has_room(self))?;
        self.bytes += session.bytes;
        self.sessions.insert(id, session);
        Some(id)
    }
}

impl FetchSession {
    fn update(&mut self, request: &FetchRequest) {
        for topic in &request.topics {
            let cached = self.topics.entry((topic.topic.clone(), topic.topic_id)).or_default();
            for wanted in &topic.partitions {
                self.next_rank += 1;
                let new = CachedPartition { wanted: wanted.clone(), rank: self.next_rank, told: None };
                cached.entry(wanted.partition).or_insert(new).wanted = wanted.clone();
            }
        }
        for topic in &request.forgotten_topics_data {
            if let Some(cached) = self.topics.get_mut(&(topic.topic.clone(), topic.topic_id)) {
                for index in &topic.partitions {
                    cached.remove(index);
                }
            }
        }
        self.topics.retain(|_, partitions| !partitions.is_empty());
        // Expanding can repeat a topic's name for each of its partitions.
        let cost = |name: &String| name.len() + size_of::<FetchTopic>() + size_of::<CachedPartition>();
        self.bytes = self.topics.iter().map(|((name, _), partitions)| partitions.len() * cost(name)).sum();
    }

    fn wanted(&self) -> Vec<FetchTopic> {
        let mut queue = Vec::new();
        for (key, partitions) in &self.topics {
            for cached in partitions.values() {
                queue.push((key, cached));
            }
        }
        queue.sort_unstable_by_key(|(_, cached)| cached.rank);
        let topics = queue.chunk_by(|a, b| std::ptr::eq(a.0, b.0)).map(|run| {
            let (topic, topic_id) = run[0].0.clone();
            FetchTopic { topic, topic_id, partitions: run.iter().map(|(_, cached)| cached.wanted.clone()).collect() }
        });
        topics.collect()
    }
}

impl CachedPartition {
    fn is_news(&mut self, data: &PartitionData, next_rank: &mut u64) -> bool {
        let has_records = data.records.as_ref().is_some_and(|records| !records.is_empty());
        if has_records {
            *next_rank += 1;
            self.rank = *next_rank;
        }
        let offsets = SentOffsets {
            high_watermark: data.high_watermark,
            last_stable: data.last_stable_offset,
            log_start: data.log_start_offset,
        };
        let told = std::mem::replace(&mut self.told, data.error_code.is_ok().then_some(offsets));
        has_records || told != Some(offsets) || data.preferred_read_replica >= 0 || data.diverging_epoch.epoch >= 0
    }
}
