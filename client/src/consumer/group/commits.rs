//! The one queue that all of a consumer's commits go through, in order.
//!
//! An offset is sent only under the token that it was reached with, and only if it is above all that were committed
//! under that token. So a late commit can neither rewind a partition nor touch one that has moved. Only an offset that
//! the application names itself can go back.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
};

use ottla_protocol::{
    ErrorCode, TopicPartition, Uuid,
    messages::offset_commit::{
        OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic, OffsetCommitResponse,
    },
};
use tokio::time::Instant;

use super::membership::Membership;
use crate::{
    Error, ErrorKind, Result,
    consumer::{Offsets, assignment::Assignment, offsets::CommitOffset, state::Commit},
    net::{self, Answers, CallOptions},
    telemetry::{Count, Meter, messaging_span, record_failure},
    time::Alarm,
};

/// The last version that names topics instead of giving their ids.
const LAST_VERSION_WITH_NAMES: i16 = 9;

/// A place in the queue. It has been passed once all the commits before it are answered.
#[derive(Debug, Clone, Copy)]
pub(super) struct CommitNumber(u64);

/// One partition in an OffsetCommit.
#[derive(Debug)]
pub(super) struct SentOffset {
    offset: CommitOffset,
    topic_id: Uuid,
}

#[derive(Debug)]
struct QueuedCommit {
    offsets: Offsets,
    deadline: Instant,
    /// `None` for an automatic commit.
    reply: Option<tokio::sync::oneshot::Sender<Result<()>>>,
    /// What to report even if the rest succeeds.
    failure: Option<Error>,
    /// An attempt had no answer.
    may_be_stored: bool,
    span: tracing::Span,
}

#[derive(Debug, Default)]
pub(super) struct CommitQueue {
    queue: VecDeque<QueuedCommit>,
    /// The request in flight is for the first commit. That stops being so if the commit expires meanwhile.
    first_is_in_flight: bool,
    answered: u64,
    meter: Arc<Meter>,
    /// How the latest automatic commit ended.
    automatic_failure: Option<Error>,
}

impl CommitQueue {
    pub(super) fn new(meter: Arc<Meter>) -> Self {
        Self { meter, ..Self::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub(super) fn last_number(&self) -> CommitNumber {
        CommitNumber(self.answered + self.queue.len() as u64)
    }

    pub(super) fn has_answered(&self, number: CommitNumber) -> bool {
        self.answered >= number.0
    }

    pub(super) fn has_automatic(&self) -> bool {
        self.queue.iter().any(|queued| queued.reply.is_none())
    }

    /// The partitions that a queued commit has an offset for.
    pub(super) fn partitions(&self) -> BTreeSet<&TopicPartition> {
        self.queue.iter().flat_map(|queued| queued.offsets.iter().map(|(partition, _)| partition)).collect()
    }

    pub(super) fn take_automatic_failure(&mut self) -> Option<Error> {
        self.automatic_failure.take()
    }

    pub(super) fn push(&mut self, Commit { offsets, deadline, reply }: Commit) {
        let span = messaging_span!("commit", "settle", "client", self.meter,);
        self.queue.push_back(QueuedCommit { offsets, deadline, reply, failure: None, may_be_stored: false, span });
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
        cause: Option<&Error>,
        now: Instant,
        alarm: &mut Alarm,
    ) {
        while let Some(first) = self.queue.front_mut() {
            if !self.first_is_in_flight {
                first.drop_settled(assignment);
            }
            if !first.offsets.is_empty() {
                if !alarm.reached(first.deadline, now) {
                    return;
                }
                let timeout = Error::new(ErrorKind::Timeout, "cannot commit within default.api.timeout.ms");
                first.failure = Some(timeout.after(cause.cloned()));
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
        let Some(QueuedCommit { reply, failure, may_be_stored, span, .. }) = self.queue.pop_front() else { return };
        self.answered += 1;
        self.meter.add(if failure.is_none() { Count::Commits } else { Count::CommitFailures }, 1);
        if let Some(error) = &failure {
            record_failure(&span, error);
        }
        let failure = failure.map(|error| error.possibly_written(may_be_stored));
        let unheard = match reply {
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
        self.queue.front().map(|first| &first.offsets)
    }

    /// The [`next_offsets`](Self::next_offsets) have been sent.
    pub(super) fn on_sent(&mut self) {
        self.first_is_in_flight = true;
    }

    /// Takes in a response. Offsets that may still succeed stay queued. Returns the error that the member should act on.
    pub(super) fn on_response(
        &mut self,
        sent: Vec<SentOffset>,
        response: Result<OffsetCommitResponse>,
        membership: &Membership,
        is_member: bool,
        assignment: &mut Assignment,
        now: Instant,
    ) -> Result<()> {
        let mut first = self.queue.front_mut().filter(|_| std::mem::take(&mut self.first_is_in_flight));
        let mut outcome = Ok(());
        let mut unsettled = Vec::new();
        for (answer, sent) in outcomes(&sent, &response, membership).into_iter().zip(sent) {
            // Under a later generation, an unchecked offset of a partition that has moved would undo its new owner's.
            let may_rejoin =
                is_member && (!sent.offset.is_unchecked() || assignment.get(sent.offset.partition()).is_some());
            let partition = assignment.owner_of(&sent.offset);
            let Err(error) = answer else {
                if let Some(mut partition) = partition {
                    partition.on_committed(&sent.offset);
                }
                continue;
            };
            let is_deleted = error.kind() == ErrorKind::UnknownTopicOrPartition;
            if let Some(first) = &mut first {
                first.may_be_stored |= error.may_have_been_written();
                if (error.is_retriable() && !is_deleted) || (may_rejoin && is_superseded(&error)) {
                    unsettled.push(sent.offset);
                } else {
                    if let Some(mut partition) = partition.filter(|_| !is_deleted) {
                        partition.on_commit_refused(&error, now);
                    }
                    let failure = || error.clone().stale_if_superseded().in_partition(sent.offset.partition());
                    first.failure.get_or_insert_with(failure);
                }
            }
            if !is_deleted {
                outcome = Err(error);
            }
        }
        if let Some(first) = first {
            first.offsets = Offsets::from_commits(unsettled);
        }
        outcome
    }
}

impl QueuedCommit {
    /// Leaves out the offsets that are stale, and those that the group already has or has passed.
    fn drop_settled(&mut self, assignment: &mut Assignment) {
        let is_automatic = self.reply.is_none();
        self.offsets.retain(|offset| {
            if is_automatic && assignment.is_in_open_transaction(offset.partition()) {
                return false;
            }
            if offset.is_unchecked() {
                return true;
            }
            let Some(partition) = assignment.owner_of(offset) else {
                if !is_automatic {
                    self.failure.get_or_insert_with(|| Error::stale_offsets(offset.partition()));
                }
                return false;
            };
            offset.is_explicit() || partition.progress().advances_to(offset.reach())
        });
    }
}

impl SentOffset {
    pub(super) fn all_of(offsets: &Offsets, assignment: &Assignment) -> Vec<Self> {
        let sent = offsets.commits().iter().map(|offset| {
            let topic_id = assignment.get(offset.partition()).map_or(Uuid::ZERO, |it| it.ownership().topic_id());
            Self { offset: offset.clone(), topic_id }
        });
        sent.collect()
    }

    fn topic(&self) -> &str {
        self.offset.partition().topic()
    }
}

/// What `response` says of each offset.
pub(super) fn outcomes(
    offsets: &[SentOffset],
    response: &Result<OffsetCommitResponse>,
    membership: &Membership,
) -> Vec<Result<()>> {
    let topics = match response {
        Ok(response) => response.topics.iter().map(|topic| (&*topic.name, topic.topic_id, &*topic.partitions)),
        Err(error) => return vec![Err(error.clone()); offsets.len()],
    };
    let answers = Answers::new(topics, |answer| answer.partition_index);
    let outcomes = offsets.iter().map(|SentOffset { offset, topic_id }| {
        let partition = offset.partition();
        match answers.get(partition, *topic_id).map_or(ErrorCode::NETWORK_EXCEPTION, |answer| answer.error_code) {
            ErrorCode::NONE => Ok(()),
            code => Err(membership.refusal(&format!("to commit {partition} for"), code, None)),
        }
    });
    outcomes.collect()
}

pub(super) fn request(offsets: &[SentOffset], membership: &Membership) -> (OffsetCommitRequest, CallOptions) {
    let partition = |SentOffset { offset, .. }: &SentOffset| OffsetCommitRequestPartition {
        partition_index: offset.partition().partition(),
        committed_offset: offset.position().offset,
        committed_leader_epoch: offset.position().leader_epoch,
        committed_metadata: Some(offset.metadata().to_owned()),
    };
    let topic = |first: &SentOffset, partitions| OffsetCommitRequestTopic {
        name: first.topic().to_owned(),
        topic_id: first.topic_id,
        partitions,
    };
    let request = OffsetCommitRequest {
        group_id: membership.group().to_owned(),
        generation_id_or_member_epoch: membership.generation(),
        member_id: membership.member_id().to_owned(),
        group_instance_id: membership.instance_id(),
        topics: net::by_topic(offsets, SentOffset::topic, partition, topic),
        ..Default::default()
    };
    // By id, offsets of a deleted topic cannot land on the one that took its name.
    let has_ids = offsets.iter().all(|sent| !sent.topic_id.is_zero());
    (request, if has_ids { CallOptions::default() } else { CallOptions::up_to(LAST_VERSION_WITH_NAMES) })
}

/// Whether a commit was refused for the generation or the member id that it carried.
pub(super) fn is_superseded(error: &Error) -> bool {
    error.code() == Some(ErrorCode::GROUP_ID_NOT_FOUND)
        || error.clone().stale_if_superseded().kind() == ErrorKind::StaleOffsets
}
