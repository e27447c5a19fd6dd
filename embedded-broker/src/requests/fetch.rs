//! Fetch: reads partitions, and waits for an append if they have too little.
//!
//! A request in a session gets its partitions from that, and its response is reduced last.

use std::{collections::BTreeSet, sync::Arc};

use bytes::Bytes;
use ottla_protocol::{
    ErrorCode, Uuid,
    messages::fetch::{
        EpochEndOffset, FetchPartition, FetchRequest, FetchResponse, FetchTopic, FetchableTopicResponse,
        LeaderIdAndEpoch, NodeEndpoint, PartitionData,
    },
};
use ottla_storage::EpochEnd;

use super::{Call, Serve};
use crate::{
    metadata::QuotaKind,
    node::fetch_sessions::Selection,
    replication::{PartitionRead, Position, ReadBuffer, ReadLimit, Replica, Watcher},
};

const FOLLOWERS_SERVE_FROM: i16 = 11;
const TOPIC_IDS_FROM: i16 = 13;
const LEADER_HINTS_FROM: i16 = 16;
const READ_COMMITTED: i8 = 1;
/// Kafka reports these for the request, and every other error for a partition.
const SESSION_ERRORS: [ErrorCode; 3] = [
    ErrorCode::FETCH_SESSION_ID_NOT_FOUND,
    ErrorCode::INVALID_FETCH_SESSION_EPOCH,
    ErrorCode::FETCH_SESSION_TOPIC_ID_ERROR,
];

impl Serve for FetchRequest {
    const MAY_PARK: bool = true;

    fn expand(&mut self, call: &Call<'_>) -> Result<(), ErrorCode> {
        let environment = &call.node.environment;
        let slots = call.node.settings().fetch_session_slots;
        let by_id = call.version() >= TOPIC_IDS_FROM;
        let now_ms = environment.clock.now_ms();
        call.node.fetch_sessions.lock().expand(self, by_id, slots, now_ms, || environment.new_session_id())
    }

    async fn serve(self, call: &mut Call<'_>) -> FetchResponse {
        let clock = &call.node.environment.clock;
        let deadline_ms = clock.after(self.max_wait_ms.into());
        let watcher = call.node.fetch_sessions.lock().watcher(self.session_id).unwrap_or_default();
        // Racks and overrides can change a partition's answer while its replica stays as it is.
        let needs_all = self.min_bytes > 1 || !self.rack_id.is_empty() || call.node.faults.overrides().change_fetches();
        let selection = if needs_all { Selection::All } else { Selection::Due };
        loop {
            let mut buffer = call.buffers.take_read_buffer();
            let from_session = call.node.fetch_sessions.lock().wanted(&self, selection);
            let mut attempt = FetchAttempt::new(call, &self, from_session.as_deref().unwrap_or(&self.topics), &watcher);
            let response = attempt.read_all(&mut buffer).await;
            if attempt.missing_bytes() == 0 || clock.now_ms() >= deadline_ms {
                if attempt.is_starved {
                    // An empty answer at once would have the consumer ask again at once.
                    clock.sleep_until(deadline_ms).await;
                }
                call.buffers.read_buffer = buffer;
                return finish(call, &self, response);
            }
            drop((response, buffer));
            tokio::select! {
                biased;
                () = attempt.worth_repeating() => {}
                () = clock.sleep_until(deadline_ms) => {}
            }
        }
    }

    fn refuse(self, call: &Call<'_>, error_code: ErrorCode) -> FetchResponse {
        if SESSION_ERRORS.contains(&error_code) || self.topics.is_empty() {
            return FetchResponse { error_code, ..Default::default() };
        }
        let from_session = call.node.fetch_sessions.lock().wanted(&self, Selection::All);
        let responses = from_session.as_ref().unwrap_or(&self.topics).iter().map(|topic| FetchableTopicResponse {
            partitions: topic.partitions.iter().map(|wanted| failed(wanted, error_code)).collect(),
            topic: topic.topic.clone(),
            topic_id: topic.topic_id,
        });
        finish(call, &self, FetchResponse { responses: responses.collect(), ..Default::default() })
    }

    fn bandwidth(_: usize, response: &FetchResponse) -> Option<(QuotaKind, usize)> {
        let partitions = response.responses.iter().flat_map(|topic| &topic.partitions);
        Some((QuotaKind::BytesFetched, partitions.flat_map(|data| &data.records).map(Bytes::len).sum()))
    }

    fn topics(&self) -> impl Iterator<Item = (&str, Uuid)> {
        self.topics.iter().map(|topic| (topic.topic.as_str(), topic.topic_id))
    }
}

fn finish(call: &Call<'_>, request: &FetchRequest, mut response: FetchResponse) -> FetchResponse {
    call.node.fetch_sessions.lock().reduce(request, &mut response);
    let mut leaders = BTreeSet::new();
    for topic in response.responses.iter_mut().filter(|_| call.version() >= LEADER_HINTS_FROM) {
        let is_misdirected = |code| matches!(code, ErrorCode::NOT_LEADER_OR_FOLLOWER | ErrorCode::FENCED_LEADER_EPOCH);
        for data in topic.partitions.iter_mut().filter(|data| is_misdirected(data.error_code)) {
            if let Some((leader_id, leader_epoch)) = call.leader_hint("", Some(topic.topic_id), data.partition_index) {
                data.current_leader = LeaderIdAndEpoch { leader_id, leader_epoch };
                leaders.insert(leader_id);
            }
        }
    }
    let located = leaders.into_iter().filter_map(|id| call.locate(id));
    let endpoints = located.map(|it| NodeEndpoint { node_id: it.node_id, host: it.host, port: it.port, rack: it.rack });
    FetchResponse { node_endpoints: endpoints.collect(), ..response }
}

/// One reading of a request's partitions.
struct FetchAttempt<'a> {
    call: &'a Call<'a>,
    request: &'a FetchRequest,
    topics: &'a [FetchTopic],
    watcher: &'a Arc<Watcher>,
    max_bytes: usize,
    read_bytes: usize,
    /// Waiting would not improve the answer: it has an error, or a partition has more than fits in it.
    urgent: bool,
    /// There are records, and no memory for any of them.
    is_starved: bool,
    /// Each replica that was read to its end, with its position at the time.
    drained: Vec<(Arc<Replica>, Position)>,
}

/// Where a partition's read goes in the response, and the offset at which it would be complete.
struct Place {
    topic: usize,
    partition: usize,
    end_offset: i64,
}

impl<'a> FetchAttempt<'a> {
    fn new(call: &'a Call<'a>, request: &'a FetchRequest, topics: &'a [FetchTopic], watcher: &'a Arc<Watcher>) -> Self {
        let max_bytes = size(request.max_bytes).min(call.node.settings().fetch_max_bytes).min(call.max_fetch_bytes());
        Self {
            call,
            request,
            topics,
            watcher,
            max_bytes,
            read_bytes: 0,
            urgent: false,
            is_starved: false,
            drained: Vec::new(),
        }
    }

    fn missing_bytes(&self) -> u64 {
        let wanted = size(self.request.min_bytes).min(self.max_bytes.max(1));
        let has_partitions = !self.drained.is_empty() || self.request.session_id != 0;
        if self.urgent || !has_partitions { 0 } else { wanted.saturating_sub(self.read_bytes) as u64 }
    }

    /// Waits until enough has been appended, so that a large `min_bytes` does not cost a read for every append.
    async fn worth_repeating(&self) {
        loop {
            self.watcher.notified().await;
            let progress = self.drained.iter().map(|(replica, seen)| match replica.watch(self.watcher) {
                now if now.leader_epoch == seen.leader_epoch => now.progress - seen.progress,
                _ => u64::MAX,
            });
            // A single byte may also come from a partition of the session that was not due.
            if self.missing_bytes() == 1 || progress.fold(0, u64::saturating_add) >= self.missing_bytes() {
                return;
            }
        }
    }

    async fn read_all(&mut self, buffer: &mut ReadBuffer) -> FetchResponse {
        let mut response = FetchResponse::default();
        let mut wanted_reads = Vec::new();
        let mut places = Vec::new();
        for topic in self.topics {
            let id = self.call.id_from(TOPIC_IDS_FROM, topic.topic_id);
            let mut partitions = Vec::with_capacity(topic.partitions.len());
            for wanted in &topic.partitions {
                let examined = self.examine(&topic.topic, id, wanted).await;
                self.urgent |= examined.is_err();
                let (data, wanted_read) = examined.unwrap_or_else(|error| (failed(wanted, error), None));
                if let Some(wanted_read) = wanted_read {
                    let end_offset = wanted_read.offsets.end;
                    places.push(Place { topic: response.responses.len(), partition: partitions.len(), end_offset });
                    wanted_reads.push(wanted_read);
                }
                partitions.push(data);
            }
            response.responses.push(FetchableTopicResponse {
                topic: topic.topic.clone(),
                topic_id: topic.topic_id,
                partitions,
            });
        }
        let list_aborted = self.request.isolation_level == READ_COMMITTED;
        // The first batch of a response is sent whatever its size, or the consumer could never pass it (KIP-74).
        let limit = ReadLimit { max_bytes: self.max_bytes, at_least_one: true, list_aborted };
        let reads = self.call.node.replicas.read_all(wanted_reads, limit, buffer).await;
        self.is_starved = !reads.is_empty() && buffer.is_overdrawn();
        for (Place { topic, partition, end_offset }, read) in places.into_iter().zip(reads) {
            let data = &mut response.responses[topic].partitions[partition];
            self.urgent |= !read.as_ref().is_ok_and(|read| read.next_offset >= end_offset);
            match read {
                Ok(read) => {
                    self.read_bytes += read.batches.len();
                    data.records = Some(read.batches);
                    data.aborted_transactions = list_aborted.then_some(read.aborted);
                }
                Err(refusal) => *data = failed(&self.topics[topic].partitions[partition], refusal.code),
            }
        }
        response
    }

    fn replica(
        &self,
        name: &str,
        id: Option<Uuid>,
        wanted: &FetchPartition,
    ) -> Result<(Arc<Replica>, Position), ErrorCode> {
        let replica = self.call.node.replicas.find(name, id, wanted.partition)?;
        // Taken first, so that an epoch that ends after the check ends the wait too.
        let position = replica.watch(self.watcher);
        replica.check_leader_epoch(wanted.current_leader_epoch)?;
        if self.call.version() < FOLLOWERS_SERVE_FROM {
            replica.leading_epoch()?;
        }
        if self.request.replica_id.max(self.request.replica_state.replica_id) >= 0 {
            // Only a follower gives its node id, and no follower reaches us through a listener.
            return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER);
        }
        let limits = self.call.node.faults.overrides().follower_offsets(&replica.partition);
        let limits = limits.filter(|_| replica.leading_epoch().is_err());
        Ok((replica, limits.map_or(position, |offsets| position.within(&offsets))))
    }

    /// The in-sync follower in the consumer's rack that has the most, unless the leader is there too (KIP-392).
    fn nearer_replica(&self, replica: &Replica, offset: i64) -> Option<i32> {
        let node = self.call.node;
        if let Some(chosen) = node.faults.overrides().read_replica(&replica.partition) {
            let may_redirect = self.call.version() >= FOLLOWERS_SERVE_FROM && replica.leading_epoch().is_ok();
            return (may_redirect && chosen != node.id).then_some(chosen);
        }
        let rack = Some(self.request.rack_id.as_str()).filter(|rack| !rack.is_empty())?;
        let settings = node.settings();
        if !settings.replication.is_rack_aware || node.rack_of(node.id).as_deref() == Some(rack) {
            return None;
        }
        let image = node.image();
        let partition = image.topic_by_id(replica.topic_id)?.partition(replica.partition.partition()).ok()?;
        let candidates = replica.followers().ok()?.into_iter().filter(|follower| {
            partition.in_sync.contains(&follower.node_id)
                && image.running_node(follower.node_id).is_some()
                && node.rack_of(follower.node_id).as_deref() == Some(rack)
                && (follower.log_start..=follower.log_end).contains(&offset)
        });
        candidates.max_by_key(|follower| (follower.log_end, follower.node_id)).map(|follower| follower.node_id)
    }

    /// A partition's answer without its records, and what there is to read for it.
    async fn examine(
        &mut self,
        name: &str,
        id: Option<Uuid>,
        wanted: &FetchPartition,
    ) -> Result<(PartitionData, Option<PartitionRead>), ErrorCode> {
        let (replica, position) = self.replica(name, id, wanted)?;
        let offset = wanted.fetch_offset;
        let committed = self.request.isolation_level == READ_COMMITTED;
        let data = PartitionData {
            high_watermark: position.high_watermark,
            last_stable_offset: position.last_stable,
            log_start_offset: position.log_start,
            aborted_transactions: committed.then(Vec::new),
            ..failed(wanted, ErrorCode::NONE)
        };
        if let Some(preferred_read_replica) = self.nearer_replica(&replica, offset) {
            self.urgent = true;
            return Ok((PartitionData { preferred_read_replica, ..data }, None));
        }
        if let Some(diverging) = divergence(&replica, wanted).await?.filter(|_| offset >= position.log_start) {
            self.urgent = true;
            return Ok((PartitionData { diverging_epoch: diverging, ..data }, None));
        }
        if !(position.log_start..=position.log_end).contains(&offset) {
            return Err(ErrorCode::OFFSET_OUT_OF_RANGE);
        }
        let offsets = offset..position.visible_end(committed);
        let max_bytes = size(wanted.partition_max_bytes);
        let wanted_read = (!offsets.is_empty()).then(|| PartitionRead { replica: replica.clone(), offsets, max_bytes });
        self.drained.push((replica, position));
        Ok((data, wanted_read))
    }
}

/// Where the fetcher's history parts from ours, if it says which epoch it read last (KIP-595).
async fn divergence(replica: &Arc<Replica>, wanted: &FetchPartition) -> Result<Option<EpochEndOffset>, ErrorCode> {
    if wanted.last_fetched_epoch < 0 {
        return Ok(None);
    }
    let EpochEnd { leader_epoch: epoch, end_offset } =
        replica.end_of_epoch(wanted.last_fetched_epoch).await?.ok_or(ErrorCode::OFFSET_OUT_OF_RANGE)?;
    let diverges = epoch < wanted.last_fetched_epoch || end_offset < wanted.fetch_offset;
    Ok(diverges.then_some(EpochEndOffset { epoch, end_offset }))
}

fn size(bytes: i32) -> usize {
    bytes.try_into().unwrap_or(0)
}

fn failed(wanted: &FetchPartition, error_code: ErrorCode) -> PartitionData {
    // Some clients cannot read null records.
    let records = Some(Bytes::new());
    let unknown = [ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, ErrorCode::UNKNOWN_TOPIC_ID].contains(&error_code);
    let aborted_transactions = unknown.then(Vec::new);
    PartitionData {
        partition_index: wanted.partition,
        error_code,
        aborted_transactions,
        high_watermark: -1,
        records,
        ..Default::default()
    }
}
