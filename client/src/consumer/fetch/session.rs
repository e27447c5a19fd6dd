//! An incremental fetch session with one broker (KIP-227): a request lists only what has changed since the last.

use std::collections::BTreeMap;

use ottla_protocol::{ErrorCode, TopicPartition, Uuid, messages::fetch::FetchResponse};

use super::calls::Ask;
use crate::Result;

/// What the broker remembers of a partition: its topic's id, the offset and the leader epoch.
type Entry = (Uuid, i64, i32);

#[derive(Debug, Default)]
pub(super) struct Session {
    /// Zero while there is none.
    id: i32,
    /// Of the next request. Zero starts a new session, and closes the one with `id`.
    epoch: i32,
    entries: BTreeMap<TopicPartition, Entry>,
    by_name: bool,
    is_in_flight: bool,
}

/// What a request says about its session.
#[derive(Debug)]
pub(super) struct Delta<'a> {
    pub(super) id: i32,
    pub(super) epoch: i32,
    pub(super) changed: Vec<&'a Ask>,
    pub(super) forgotten: Vec<(TopicPartition, Uuid)>,
}

/// Whether an error concerns only the session, so that a full fetch can follow at once.
pub(super) fn is_lost(code: ErrorCode) -> bool {
    matches!(
        code,
        ErrorCode::FETCH_SESSION_ID_NOT_FOUND
            | ErrorCode::INVALID_FETCH_SESSION_EPOCH
            | ErrorCode::FETCH_SESSION_TOPIC_ID_ERROR
    )
}

impl Session {
    /// Begins a request for exactly `asks`.
    pub(super) fn begin<'a>(&mut self, asks: &'a [Ask], by_name: bool) -> Delta<'a> {
        let entry = |ask: &Ask| (ask.topic_id, ask.target.number(), ask.leader_epoch);
        let entries = asks.iter().map(|ask| (ask.partition.clone(), entry(ask))).collect();
        let mut earlier = std::mem::replace(&mut self.entries, entries);
        let is_replaced =
            |(partition, (id, ..)): (_, &Entry)| self.entries.get(partition).is_some_and(|new| new.0 != *id);
        // A request that was abandoned may or may not have changed the session.
        if self.is_in_flight || self.by_name != by_name || earlier.iter().any(is_replaced) {
            self.epoch = 0;
        }
        if self.epoch == 0 {
            earlier.clear();
        }
        (self.is_in_flight, self.by_name) = (true, by_name);
        let (mut changed, mut forgotten) = (Vec::new(), Vec::new());
        for ask in asks.iter().filter(|ask| earlier.get(&ask.partition) != Some(&entry(ask))) {
            changed.push(ask);
        }
        for (partition, (topic_id, ..)) in
            earlier.iter().filter(|(partition, _)| !self.entries.contains_key(*partition))
        {
            forgotten.push((partition.clone(), *topic_id));
        }
        Delta { id: self.id, epoch: self.epoch, changed, forgotten }
    }

    /// Ends the request. Gives whether it was incremental, so that its answer leaves out what has no news.
    pub(super) fn finish(&mut self, response: &Result<FetchResponse>) -> bool {
        let was_incremental = self.epoch != 0;
        self.is_in_flight = false;
        (self.id, self.epoch) = match response {
            Ok(response) if response.error_code == ErrorCode::FETCH_SESSION_ID_NOT_FOUND => (0, 0),
            Ok(response) if response.error_code.is_ok() && response.session_id != 0 => {
                (response.session_id, self.epoch.checked_add(1).unwrap_or(1))
            }
            // A broker that throttles a fetch answers it with nothing, and keeps the session as it was.
            Ok(response) if response.error_code.is_ok() && response.throttle_time_ms == 0 => (0, 0),
            _ => (self.id, 0),
        };
        was_incremental
    }

    /// Makes the next request a full one, which replaces whatever the broker remembers.
    pub(super) fn restart(&mut self) {
        self.epoch = 0;
    }
}
