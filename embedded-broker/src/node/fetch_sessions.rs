//! Fetch sessions (KIP-227): what each fetcher has asked for and been told, so that neither has to be repeated.
//!
//! A request is expanded to name all the topics of its session, so that faults and ACLs see them. Of those that it may
//! read, only the partitions that are due are read, and the response is then reduced to what the fetcher does not know.
//!
//! A partition is due from when a request names it or its replica changes, until a read finds the fetcher at its end.
//! So a fetch costs the same however many quiet partitions its session has.
//!
//! The sessions of a node together stay within a number of slots and of bytes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use ottla_protocol::{
    ErrorCode, Uuid,
    messages::fetch::{FetchPartition, FetchRequest, FetchResponse, FetchTopic, PartitionData},
};

use crate::replication::Watcher;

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
    topics: BTreeMap<TopicKey, CachedTopic>,
    /// Watches the replica of each partition that is not due.
    watcher: Arc<Watcher>,
    /// The place at the back of the queue.
    next_rank: u64,
    bytes: usize,
}

#[derive(Debug, Default)]
struct CachedTopic {
    partitions: BTreeMap<i32, CachedPartition>,
    due: BTreeSet<i32>,
}

/// Which of a session's partitions to list.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Selection {
    All,
    Due,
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
    /// Gives `request` the id of its session, if it has or gets one. If it is incremental, it then names all topics of the
    /// session and no partition: [`wanted`](Self::wanted) lists those.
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
                    watcher: Arc::default(),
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
        session.next_epoch = epoch_after(session.next_epoch);
        session.used_ms = now_ms;
        self.bytes -= session.bytes;
        session.update(request);
        self.bytes += session.bytes;
        if self.bytes > MAX_BYTES {
            self.take(request.session_id);
            return Err(ErrorCode::FETCH_SESSION_ID_NOT_FOUND);
        }
        let topics = session.topics.keys().cloned();
        request.topics =
            topics.map(|(topic, topic_id)| FetchTopic { topic, topic_id, partitions: Vec::new() }).collect();
        if request.topics.is_empty() {
            self.take(std::mem::take(&mut request.session_id));
        }
        Ok(())
    }

    /// What must watch each replica that is read for a session, from before it is read.
    pub(crate) fn watcher(&self, session_id: i32) -> Option<Arc<Watcher>> {
        Some(self.sessions.get(&session_id)?.watcher.clone())
    }

    /// The session's partitions in the topics of `request`, in the order in which to read them. `None` unless it is
    /// incremental, and its session still exists.
    pub(crate) fn wanted(&mut self, request: &FetchRequest, selection: Selection) -> Option<Vec<FetchTopic>> {
        let session = self.sessions.get_mut(&request.session_id).filter(|_| request.session_epoch > FIRST_EPOCH)?;
        session.follow_changes();
        Some(session.wanted(&request.topics, selection))
    }

    /// Gives the response to an expanded request its session, and leaves out what the fetcher knows already.
    pub(crate) fn reduce(&mut self, request: &FetchRequest, response: &mut FetchResponse) {
        response.session_id = request.session_id;
        let Some(session) = self.sessions.get_mut(&request.session_id) else { return };
        // A later request may have been told of a change that this one has not read.
        let is_latest = session.next_epoch == epoch_after(request.session_epoch);
        response.responses.retain_mut(|topic| {
            if let Some(CachedTopic { partitions, due }) =
                session.topics.get_mut(&(topic.topic.clone(), topic.topic_id))
            {
                topic.partitions.retain(|data| {
                    let Some(cached) = partitions.get_mut(&data.partition_index) else { return true };
                    if is_latest && cached.is_at_end(data) {
                        due.remove(&data.partition_index);
                    } else {
                        due.insert(data.partition_index);
                    }
                    cached.is_news(data, &mut session.next_rank)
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

fn epoch_after(epoch: i32) -> i32 {
    epoch.checked_add(1).unwrap_or(1)
}

impl FetchSession {
    fn update(&mut self, request: &FetchRequest) {
        for topic in &request.topics {
            let cached = self.topics.entry((topic.topic.clone(), topic.topic_id)).or_default();
            for wanted in &topic.partitions {
                self.next_rank += 1;
                let new = CachedPartition { wanted: wanted.clone(), rank: self.next_rank, told: None };
                cached.partitions.entry(wanted.partition).or_insert(new).wanted = wanted.clone();
                cached.due.insert(wanted.partition);
            }
        }
        for topic in &request.forgotten_topics_data {
            if let Some(cached) = self.topics.get_mut(&(topic.topic.clone(), topic.topic_id)) {
                for index in &topic.partitions {
                    cached.partitions.remove(index);
                    cached.due.remove(index);
                }
            }
        }
        self.topics.retain(|_, cached| !cached.partitions.is_empty());
        // Listing the partitions can repeat a topic's name for each.
        let cost = |name: &String| name.len() + size_of::<FetchTopic>() + size_of::<CachedPartition>();
        self.bytes = self.topics.iter().map(|((name, _), cached)| cached.partitions.len() * cost(name)).sum();
    }

    /// Makes the partitions due whose replicas have changed.
    fn follow_changes(&mut self) {
        for (partition, id) in self.watcher.take_changed() {
            let key = if self.uses_topic_ids { (String::new(), id) } else { (partition.topic().into(), Uuid::ZERO) };
            if let Some(cached) = self.topics.get_mut(&key)
                && cached.partitions.contains_key(&partition.partition())
            {
                cached.due.insert(partition.partition());
            }
        }
    }

    fn wanted(&self, topics: &[FetchTopic], selection: Selection) -> Vec<FetchTopic> {
        let mut queue = Vec::new();
        for topic in topics {
            let Some((key, cached)) = self.topics.get_key_value(&(topic.topic.clone(), topic.topic_id)) else {
                continue;
            };
            match selection {
                Selection::All => queue.extend(cached.partitions.values().map(|partition| (key, partition))),
                Selection::Due => queue.extend(cached.due.iter().map(|index| (key, &cached.partitions[index]))),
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
    /// Whether reading it again would give the same answer, until its replica changes.
    fn is_at_end(&self, data: &PartitionData) -> bool {
        let is_redirected = data.preferred_read_replica >= 0 || data.diverging_epoch.epoch >= 0;
        data.error_code.is_ok() && self.wanted.fetch_offset >= data.high_watermark && !is_redirected
    }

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
