//! Applying what brokers answer to the cursors that still want it.

use std::time::Duration;

use ottla_protocol::{
    ErrorCode, TopicPartition,
    messages::{
        fetch::FetchResponse, list_offsets::ListOffsetsResponse, offset_for_leader_epoch::OffsetForLeaderEpochResponse,
    },
};
use tokio::time::Instant;

use super::{Planner, no_offset};
use crate::{
    Error, ErrorKind, IsolationLevel, OffsetReset, Result,
    consumer::{
        Seek, SkipReason,
        assignment::Assignment,
        cursor::{Cursor, Follower, Item, Source},
        fetch::{
            calls::{self, Answer, Ask},
            decode::{Decoded, Fetched},
            session,
        },
        offsets::Position,
    },
};

/// How long a leader that is older than a partition's position may call that out of range before it is believed. The
/// position's epoch can also come from another cluster or a deleted topic, and no metadata will then catch up with it.
const LONGEST_WAIT_FOR_NEWER_LEADER: Duration = Duration::from_secs(600);

impl Planner {
    pub(in crate::consumer::fetch) fn on_lookup(
        &mut self,
        node: i32,
        response: Result<ListOffsetsResponse>,
        assignment: &mut Assignment,
        now: Instant,
    ) {
        let asks = self.in_flight.lookups.remove(&node).unwrap_or_default();
        for (ask, found) in asks.iter().zip(calls::looked_up(&asks, response)) {
            let Some(cursor) = finish(&ask.partition, ask.token, ask.source, assignment) else { continue };
            match found {
                Ok(position) if position.offset >= 0 => self.on_found(&ask.partition, position, assignment),
                Ok(_) if matches!(ask.target, Seek::TimestampMs(_)) => cursor.source = Source::Lookup(Seek::End),
                Ok(_) => {
                    let error = Error::new(ErrorKind::Protocol, "its leader knows no offset to start from");
                    cursor.note_outage(&ask.partition, &error, now);
                }
                Err(error) => self.on_error(&ask.partition, error, assignment, now),
            }
        }
    }

    /// A lookup has found what the partition's source asked for.
    fn on_found(&self, partition: &TopicPartition, found: Position, assignment: &mut Assignment) {
        let Some(cursor) = assignment.cursors.get_mut(partition) else { return };
        let start = match cursor.source {
            Source::Reset(Some((offset, SkipReason::OutOfRange)))
                if self.config.offset_reset.is_none() && found.offset < offset =>
            {
                cursor.source = Source::PastEnd { offset, beginning: found.offset };
                return;
            }
            Source::PastEnd { offset, beginning } => {
                cursor.source = Source::Reset(Some((offset, SkipReason::OutOfRange)));
                if found.offset >= offset {
                    Position::at(offset)
                } else if cursor.was_sought {
                    found
                } else {
                    // The offset is from another log, so none of this one is known to have been read.
                    Position::at(beginning)
                }
            }
            _ => found,
        };
        assignment.start_at(partition, start);
    }

    pub(in crate::consumer::fetch) fn on_verification(
        &mut self,
        node: i32,
        response: Result<OffsetForLeaderEpochResponse>,
        assignment: &mut Assignment,
        now: Instant,
    ) {
        let asks = self.in_flight.verifications.remove(&node).unwrap_or_default();
        for (ask, end) in asks.iter().zip(calls::verified(&asks, response)) {
            let Some(cursor) = finish(&ask.partition, ask.token, ask.source, assignment) else { continue };
            let offset = ask.target.number();
            match end.map(|end| Some(cursor.epochs.agreed_until(end)).filter(|agreed| (0..offset).contains(agreed))) {
                Ok(Some(agreed)) => self.on_truncation(&ask.partition, offset, agreed, assignment),
                // A broker that does not serve the request cannot be held to it.
                Err(error) if error.kind() != ErrorKind::Protocol => {
                    self.on_error(&ask.partition, error, assignment, now)
                }
                _ => cursor.epochs.verified_in = Some(ask.leader_epoch),
            }
        }
    }

    /// The leader's log differs from `agreed` on, and the partition has been fetched up to `offset`.
    fn on_truncation(&mut self, partition: &TopicPartition, offset: i64, agreed: i64, assignment: &mut Assignment) {
        let Some(cursor) = assignment.cursors.get_mut(partition) else { return };
        // If only prefetched records are gone, the reader has seen nothing wrong. The next verification tells.
        if let freed @ 1.. = cursor.evict(0) {
            assignment.buffered_bytes -= freed;
        } else if self.config.offset_reset == Some(OffsetReset::None) {
            assignment.fail(partition, no_offset(Some((agreed, SkipReason::Truncated))));
        } else {
            cursor.source = Source::Reset(Some((offset, SkipReason::Truncated)));
            assignment.start_at(partition, Position::at(agreed));
        }
    }

    pub(in crate::consumer::fetch) fn on_fetch(
        &mut self,
        node: i32,
        response: Result<FetchResponse>,
        assignment: &mut Assignment,
        now: Instant,
    ) {
        let asks = self.in_flight.fetches.remove(&node).unwrap_or_default();
        let session = self.sessions.entry(node).or_default();
        let is_incremental = session.finish(&response);
        let answers = calls::fetched(&asks, response, is_incremental, session, &mut self.hints);
        let mut recovered = Vec::new();
        for (Ask { partition, token, source, leader_epoch, .. }, answer) in asks.into_iter().zip(answers) {
            let (Some(cursor), Source::Offset(offset)) = (finish(&partition, token, source, assignment), source) else {
                continue;
            };
            let is_redirect =
                |answer: &Answer| answer.data.preferred_read_replica >= 0 && answer.data.preferred_read_replica != node;
            if answer.as_ref().is_ok_and(|answer| !answer.as_ref().is_some_and(is_redirect)) {
                cursor.fetched_at = Some(now);
                cursor.tenure.has_fetched = true;
                cursor.was_sought = false;
                recovered.extend(cursor.outage.take().map(|_| partition.clone()));
            }
            let error = match answer {
                Ok(None) => continue,
                Ok(Some(answer)) if is_redirect(&answer) => {
                    let data = answer.data;
                    let until = now + self.follower_lease;
                    cursor.follower = Some(Follower { node: data.preferred_read_replica, leader_epoch, until });
                    cursor.is_fresh = cursor.backoff.failures() == 0;
                    // The leader answers at once, so a follower that cannot be used must not make this spin.
                    if std::mem::replace(&mut cursor.was_redirected, true) {
                        let message = format!(
                            "its leader names the follower {}, which cannot be used",
                            data.preferred_read_replica
                        );
                        cursor.note_outage(&partition, &Error::new(ErrorKind::Connection, message), now);
                        self.needs_metadata = true;
                    }
                    continue;
                }
                Ok(Some(Answer { data, is_first })) => {
                    cursor.backoff.reset();
                    let is_stable =
                        self.config.isolation == IsolationLevel::ReadCommitted && data.last_stable_offset >= 0;
                    let end = if is_stable { data.last_stable_offset } else { data.high_watermark };
                    let has_moved = cursor.end.replace(end) != Some(end);
                    let blocked_since = cursor.blocked_since.filter(|_| !has_moved).unwrap_or(now);
                    cursor.blocked_since = (end < data.high_watermark).then_some(blocked_since);
                    let mut fetched = Fetched::new(partition, token, offset, data);
                    fetched.must_advance = is_first;
                    (cursor.is_busy, cursor.was_redirected) = (!fetched.is_finished(), false);
                    self.undecoded.extend(cursor.is_busy.then_some(fetched));
                    continue;
                }
                Err(error) if is_incremental && error.code().is_some_and(session::is_lost) => continue,
                Err(error) => error,
            };
            let outage_began = cursor.outage.as_ref().map_or(now, |(since, _)| *since);
            let is_deposed =
                cursor.epochs.are_ahead_of(leader_epoch) && now < outage_began + LONGEST_WAIT_FOR_NEWER_LEADER;
            // Only the leader's word counts on what is out of range: a follower may just be behind.
            match (cursor.follower.take(), error.code()) {
                _ if cursor.backoff.failures() == 0 && self.hints.has_leader_after(&partition, leader_epoch) => {
                    cursor.backoff.fail_without_waiting();
                    (cursor.is_fresh, self.needs_metadata) = (true, true);
                }
                (None, Some(ErrorCode::OFFSET_OUT_OF_RANGE)) => {
                    if !is_deposed {
                        cursor.source = Source::Reset(Some((offset, SkipReason::OutOfRange)));
                    }
                    cursor.note_outage(&partition, &error, now);
                    self.needs_metadata = true;
                }
                (Some(_), Some(ErrorCode::OFFSET_OUT_OF_RANGE)) => cursor.note_outage(&partition, &error, now),
                _ => self.on_error(&partition, error, assignment, now),
            }
        }
        for partition in recovered {
            assignment.topics.on_recovered(partition.topic());
        }
    }

    fn on_error(&mut self, partition: &TopicPartition, error: Error, assignment: &mut Assignment, now: Instant) {
        let will_pass = match error.code() {
            Some(ErrorCode::CORRUPT_MESSAGE) => return assignment.fail(partition, error),
            Some(ErrorCode::UNKNOWN_SERVER_ERROR) => true,
            // A password that is being changed is no news for the application.
            _ => error.is_retriable() || error.kind() == ErrorKind::Authentication,
        };
        self.needs_metadata = true;
        match assignment.cursors.get_mut(partition) {
            Some(cursor) if will_pass => cursor.note_outage(partition, &error, now),
            _ => assignment.on_refused(partition, error, now),
        }
    }

    /// The next answer to decode, and the room for it.
    pub(in crate::consumer::fetch) fn next_to_decode(
        &mut self,
        assignment: &mut Assignment,
    ) -> Option<(Fetched, usize)> {
        let room_bytes = self.config.prefetch_bytes.checked_sub(assignment.buffered_bytes).filter(|room| *room > 0)?;
        while let Some(fetched) = self.undecoded.pop_front() {
            if let Some(cursor) = finish(&fetched.partition, fetched.token, Source::Offset(fetched.offset), assignment)
                && cursor.pause.is_none()
            {
                cursor.is_busy = true;
                return Some((fetched, room_bytes));
            }
        }
        None
    }

    pub(in crate::consumer::fetch) fn on_decoded(
        &mut self,
        fetched: Fetched,
        decoded: Decoded,
        assignment: &mut Assignment,
    ) {
        let partition = &fetched.partition;
        let Some(cursor) = finish(partition, fetched.token, Source::Offset(decoded.from_offset), assignment) else {
            return;
        };
        cursor.source = Source::Offset(fetched.offset);
        cursor.is_busy = !fetched.is_finished();
        let mut from_offset = decoded.from_offset;
        for (_, end) in &decoded.batches {
            cursor.epochs.note(end.leader_epoch, std::mem::replace(&mut from_offset, end.offset));
        }
        if !decoded.batches.is_empty() {
            self.served += 1;
            cursor.served = self.served;
        }
        for (records, end) in decoded.batches {
            match records {
                Some(records) => assignment.push(partition, Item::Records(records)),
                None => assignment.pass(partition, end),
            }
        }
        if let Some(error) = decoded.error {
            assignment.fail(partition, error);
        }
        if !fetched.is_finished() {
            self.undecoded.push_back(fetched);
        }
    }
}

/// Ends a cursor's wait for an answer. Gives the cursor if it still wants what was asked.
fn finish<'a>(
    partition: &TopicPartition,
    token: u64,
    source: Source,
    assignment: &'a mut Assignment,
) -> Option<&'a mut Cursor> {
    let cursor = assignment.current(partition, token)?;
    cursor.is_busy = false;
    (cursor.source == source && (!cursor.tenure.is_revoking || cursor.awaits_start())).then_some(cursor)
}
