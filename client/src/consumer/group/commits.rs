//! The one queue that all of a consumer's commits go through, in order.
//!
//! An offset is sent only under the token that it was reached with, and only if it is above all that were committed
//! under that token. So a late commit can neither rewind a partition nor touch one that has moved. Only an offset that
//! the application names itself can go back.

use std::{collections::VecDeque, sync::Arc};

use ottla_protocol::{
    ErrorCode, Uuid,
    messages::offset_commit::{
        OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic, OffsetCommitResponse,
    },
};
use tokio::time::Instant;

use super::membership::Membership;
use crate::{
    Error, ErrorKind, Result,
    consumer::{Offsets, assignment::Assignment, offsets::Mark, state::Commit},
    net::{self, CallOptions},
    telemetry::{Count, Meter, messaging_span, record_failure},
    time::Alarm,
};

/// The last version that names topics instead of giving their ids.
const LAST_VERSION_WITH_NAMES: i16 = 9;

#[derive(Debug)]
struct Queued {
    commit: Commit,
    /// What to report even if the rest succeeds.
    failure: Option<Error>,
    /// An attempt had no answer.
    may_be_stored: bool,
    span: tracing::Span,
}

#[derive(Debug, Default)]
pub(super) struct Commits {
    queue: VecDeque<Queued>,
    /// What the request in flight carries, each with its topic's id. It is from the first commit unless that expired.
    in_flight: Vec<(Mark, Uuid)>,
    first_is_in_flight: bool,
    answered: u64,
    meter: Arc<Meter>,
    /// How the latest automatic commit ended.
    pub(super) automatic_failure: Option<Error>,
}

impl Commits {
    pub(super) fn new(meter: Arc<Meter>) -> Self {
        Self { meter, ..Self::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Commits are numbered from 1.
    pub(super) fn last_number(&self) -> u64 {
        self.answered + self.queue.len() as u64
    }

    pub(super) fn has_answered(&self, number: u64) -> bool {
        self.answered >= number
    }

    pub(super) fn has_automatic(&self) -> bool {
        self.queue.iter().any(|queued| queued.commit.reply.is_none())
    }

    pub(super) fn push(&mut self, commit: Commit) {
        let span = messaging_span!("commit", "settle", "client", self.meter,);
        self.queue.push_back(Queued { commit, failure: None, may_be_stored: false, span });
    }

    /// The request in flight was dropped, so its commit must be sent again.
    pub(super) fn interrupt(&mut self) {
        if std::mem::take(&mut self.first_is_in_flight)
            && let Some(first) = self.queue.front_mut()
        {
            first.may_be_stored = true;
        }
    }

    /// Answers the commits at the front that have nothing left to send, or no time left.
    pub(super) fn settle(
        &mut self,
        assignment: &mut Assignment,
        cause: &Option<Error>,
        now: Instant,
        alarm: &mut Alarm,
    ) {
        while let Some(first) = self.queue.front_mut() {
            if !self.first_is_in_flight {
                first.drop_settled(assignment);
            }
            if !first.commit.offsets.0.is_empty() {
                if !alarm.reached(first.commit.deadline, now) {
                    return;
                }
                first.failure = Some(
                    Error::new(ErrorKind::Timeout, "cannot commit within default.api.timeout.ms").after(cause.clone()),
                );
            }
            self.answer_first();
        }
    }

    pub(super) fn fail_all(&mut self, error: &Error) {
        while let Some(first) = self.queue.front_mut() {
            first.failure = Some(error.clone());
            self.answer_first();
        }
    }

    fn answer_first(&mut self) {
        self.interrupt();
        let Some(Queued { commit, failure, may_be_stored, span }) = self.queue.pop_front() else { return };
        self.answered += 1;
        self.meter.add(if failure.is_none() { Count::Commits } else { Count::CommitFailures }, 1);
        failure.iter().for_each(|error| record_failure(&span, error));
        let failure = failure.map(|error| error.possibly_written(may_be_stored));
        let unheard = match commit.reply {
            Some(reply) => reply.send(failure.map_or(Ok(()), Err)).err().and_then(Result::err),
            None => {
                // A deleted topic has nothing left to resume.
                self.automatic_failure = failure.filter(|error| error.kind() != ErrorKind::UnknownTopicOrPartition);
                self.automatic_failure.clone()
            }
        };
        if let Some(error) = unheard {
            tracing::warn!(%error, "offsets were not committed");
        }
    }

    /// The offsets that the next request will carry.
    pub(super) fn next_offsets(&self) -> Option<&Offsets> {
        self.queue.front().map(|first| &first.commit.offsets)
    }

    pub(super) fn request(
        &mut self,
        membership: &Membership,
        assignment: &Assignment,
    ) -> Option<(OffsetCommitRequest, CallOptions)> {
        self.in_flight = with_topic_ids(self.next_offsets()?, assignment);
        self.first_is_in_flight = true;
        Some(request(&self.in_flight, membership))
    }

    /// Takes in an answer. Offsets that may still succeed stay queued. Gives the error that the member should act on.
    pub(super) fn on_response(
        &mut self,
        response: Result<OffsetCommitResponse>,
        membership: &Membership,
        is_member: bool,
        assignment: &mut Assignment,
    ) -> Result<()> {
        let mut first = self.queue.front_mut().filter(|_| std::mem::take(&mut self.first_is_in_flight));
        let (mut outcome, mut unsettled) = (Ok(()), Vec::new());
        for (mark, topic_id) in self.in_flight.drain(..) {
            let code = response.as_ref().map(|response| code_for(response, &mark, topic_id)).map_err(Error::clone);
            let Err(error) = code.and_then(|code| match code {
                ErrorCode::NONE => Ok(()),
                code => Err(membership.refusal(&format!("to commit {} for", mark.partition), code, None)),
            }) else {
                assignment.on_committed(&mark);
                continue;
            };
            let is_deleted = error.kind() == ErrorKind::UnknownTopicOrPartition;
            if let Some(first) = &mut first {
                first.may_be_stored |= error.may_have_been_written();
                if (error.is_retriable() && !is_deleted) || (is_member && is_superseded(&error)) {
                    unsettled.push(mark);
                } else {
                    if !is_deleted {
                        assignment.on_commit_refused(&mark, &error);
                    }
                    first
                        .failure
                        .get_or_insert_with(|| error.clone().stale_if_superseded().in_partition(&mark.partition));
                }
            }
            outcome = if is_deleted { outcome } else { Err(error) };
        }
        if let Some(first) = first {
            first.commit.offsets.0 = unsettled.into();
        }
        outcome
    }
}

pub(super) fn with_topic_ids(offsets: &Offsets, assignment: &Assignment) -> Vec<(Mark, Uuid)> {
    let topic_id =
        |mark: &Mark| assignment.cursors.get(&mark.partition).map_or(Uuid::ZERO, |cursor| cursor.tenure.topic_id);
    offsets.0.iter().map(|mark| (mark.clone(), topic_id(mark))).collect()
}

pub(super) fn request(marks: &[(Mark, Uuid)], membership: &Membership) -> (OffsetCommitRequest, CallOptions) {
    let partition = |(mark, _): &(Mark, Uuid)| OffsetCommitRequestPartition {
        partition_index: mark.partition.partition(),
        committed_offset: mark.offset.position.offset,
        committed_leader_epoch: mark.offset.position.leader_epoch,
        committed_metadata: Some(mark.offset.metadata().to_owned()),
    };
    let topic = |(mark, topic_id): &(Mark, Uuid), partitions| OffsetCommitRequestTopic {
        name: mark.partition.topic().to_owned(),
        topic_id: *topic_id,
        partitions,
    };
    let request = OffsetCommitRequest {
        group_id: membership.group.clone(),
        generation_id_or_member_epoch: membership.generation,
        member_id: membership.member_id.clone(),
        group_instance_id: membership.instance_id.clone(),
        topics: net::by_topic(marks, |(mark, _)| mark.partition.topic(), partition, topic),
        ..Default::default()
    };
    // By id, offsets of a deleted topic cannot land on the one that took its name.
    let has_ids = marks.iter().all(|(_, topic_id)| !topic_id.is_zero());
    (request, if has_ids { CallOptions::default() } else { CallOptions::up_to(LAST_VERSION_WITH_NAMES) })
}

/// Gives the first error in the answer to a commit that is not in the queue.
pub(super) fn check(response: Result<OffsetCommitResponse>, membership: &Membership) -> Result<()> {
    let response = response?;
    let mut answers = response.topics.iter().flat_map(|topic| &topic.partitions);
    answers.try_for_each(|answer| membership.check("to renew the offsets of", answer.error_code))
}

/// Whether a commit was refused for the generation or the member id that it carried.
pub(super) fn is_superseded(error: &Error) -> bool {
    error.code() == Some(ErrorCode::GROUP_ID_NOT_FOUND)
        || error.clone().stale_if_superseded().kind() == ErrorKind::StaleOffsets
}

fn code_for(response: &OffsetCommitResponse, mark: &Mark, topic_id: Uuid) -> ErrorCode {
    let topics = response
        .topics
        .iter()
        .filter(|topic| net::is_same_topic((mark.partition.topic(), topic_id), (&topic.name, topic.topic_id)));
    let answer =
        topics.flat_map(|topic| &topic.partitions).find(|answer| answer.partition_index == mark.partition.partition());
    answer.map_or(ErrorCode::NETWORK_EXCEPTION, |answer| answer.error_code)
}

impl Queued {
    /// Leaves out the offsets that are stale, and those that the group already has or has passed.
    fn drop_settled(&mut self, assignment: &mut Assignment) {
        let is_automatic = self.commit.reply.is_none();
        self.commit.offsets.0.retain(|Mark { partition, offset, token, is_explicit }| {
            if is_automatic && assignment.in_open_transactions.contains(partition) {
                return false;
            }
            match assignment.current(partition, *token) {
                Some(cursor) => {
                    // New metadata is worth storing with the same offset.
                    let reach = offset.position.offset.saturating_add(offset.metadata.is_some().into());
                    *is_explicit || cursor.progress.advances_to(reach)
                }
                None => {
                    if !is_automatic {
                        self.failure.get_or_insert_with(|| Error::stale_offsets(partition));
                    }
                    false
                }
            }
        });
    }
}
